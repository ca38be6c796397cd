//! `mcp-server`, `acp` and telemetry, each against the official client or decoder for its protocol.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::routing::post;
use serde_json::{Value, json};

use crate::support::{
    CALC, Den, Model, Nap, Ran, Reply, Request, approve, call, done, fix_calc, installed, plan, task,
};

fn python() -> Option<PathBuf> {
    installed(&std::env::var("FOXDEN_TEST_PYTHON").unwrap_or("the Python that FOXDEN_TEST_PYTHON names".into()))
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers").join(name)
}

fn fed(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

/// A team, or one agent, that does what the last request says.
fn obey(request: &Request, nap: &str) -> Reply {
    match request.role.as_str() {
        "architect" => plan(&[task("sum", &["calc.py"], &[])]),
        "reviewer" => approve(),
        _ if request.news.contains("Goodbye") => done(),
        _ if request.news.contains("Nap") => {
            Reply { text: "Napping.".into(), ..call("shell_exec", json!({"command": nap})) }
        }
        _ if request.news.contains("Fix add") => fix_calc(),
        _ if request.news.ends_with("Echo") => call("mcp_all_echo", json!({"message": "hello"})),
        _ => done(),
    }
}

/// Runs a client in a project whose test fails, and gives the model that foxden used.
fn drive(python: &Path, client: &str) -> Model {
    let (den, nap) = (Den::repo(&CALC), Nap::unique());
    den.write(".env", "A_KEY=hunter2-hunter2-77\n");
    let command = nap.0.clone();
    let model = Model::new(move |request| obey(request, &command));
    let mut python = Command::new(python);
    python.arg(script(client)).args([env!("CARGO_BIN_EXE_foxden"), &model.url]);
    fed(python.current_dir(&den.root).env("FOXDEN_HOME", &den.home), b"").exits(0);
    nap.wait_until_gone();
    model
}

#[test]
fn the_official_mcp_client_uses_guarded_tools_and_hands_work_to_a_swarm() {
    let Some(python) = python() else { return };
    assert!(drive(&python, "mcp_client.py").told("reviewer").contains("a + b"));
}

#[test]
fn the_official_acp_sdk_holds_a_conversation_and_loads_it_again() {
    let Some(python) = installed("mcp-server-everything").and(python()) else { return };
    let last = drive(&python, "acp_client.py").requests().pop().unwrap();
    let history = last.body["messages"].to_string();
    for words in ["data:image/png;base64,aGk=", "Echo: hello", "A swarm worked on"] {
        assert!(history.contains(words), "`{words}` is not in {history}");
    }
}

#[test]
fn protocol_commands_survive_garbage_write_only_json_and_exit_when_their_input_closes() {
    let den = Den::folder(&[("foxden.toml", "no_such_setting = 1")]);
    let mcp = json!({"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}});
    for (command, greeting) in [("mcp-server", mcp), ("acp", json!({"protocolVersion": 1}))] {
        assert_eq!(den.foxden(&[command]).exits(0).stdout, "");
        let request = |id, method, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let (first, second) = (request(1, "initialize", greeting), request(2, "no/such", json!({})));
        let input = [b"junk\n\xff\xfe\n[1]\n", format!("{first}\n{{\"id\":\n{second}\n").as_bytes()].concat();
        let ran = fed(&mut den.command(&[command]), &input).exits(0);
        let lines: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let answer = |id| lines.iter().find(|line| line["id"] == id).unwrap_or_else(|| panic!("{}", ran.text));
        assert!(answer(1)["result"].to_string().contains("foxden"));
        assert_eq!(answer(2)["error"]["code"], -32601);
    }
}

#[test]
fn the_registry_manifest_names_this_version() {
    let manifest: Value = serde_json::from_str(include_str!("../../editors/acp/foxden/agent.json")).unwrap();
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
}

/// The spans of a swarm's run. `table` adds to `[telemetry]`.
fn spans(python: &Path, table: &str) -> Vec<Value> {
    let (den, received) = (Den::repo(&CALC), Arc::new(Mutex::new(Vec::new())));
    let store = received.clone();
    // Protobuf messages that are joined decode as one.
    let receive = post(async move |headers: HeaderMap, body: Bytes| {
        store.lock().unwrap().extend(Some(body).filter(|_| headers["x-key"] == "open-sesame").unwrap());
    });
    let model = Model::with(131_072, Router::new().route("/v1/traces", receive), |request| obey(request, ""));
    let collector = model.url.trim_end_matches("/v1");
    den.configure(&format!("[telemetry]\notlp_endpoint = '{collector}'\nheaders.x-key = 'open-sesame'\n{table}"));
    let ran = den.with(&model, &["-y", "--json", "multi-chat", "Fix add"]).exits(0);
    assert!(!ran.text.contains("open-sesame") && !ran.text.contains("collector"), "{}", ran.text);
    let decoded = fed(Command::new(python).arg(script("spans.py")), &received.lock().unwrap()).exits(0);
    serde_json::from_str(&decoded.stdout).unwrap()
}

#[test]
fn a_run_is_one_trace_of_nested_spans_with_no_prompt_text() {
    let Some(python) = python() else { return };
    let spans = spans(&python, "");
    let path = |span: &Value| {
        let line = std::iter::successors(Some(span), |span| spans.iter().find(|other| other["id"] == span["parent"]));
        line.map(|span| span["name"].as_str().unwrap()).collect::<Vec<_>>().join(" < ")
    };
    let paths: Vec<String> = spans.iter().map(path).collect();
    for wanted in [
        "chat scripted < step < invoke_agent architect < task plan < run",
        "execute_tool file_edit < step < invoke_agent coder < task sum < run",
        "checks < invoke_agent coder < task sum < run",
        "execute_tool vote < step < invoke_agent reviewer < task sum < run",
    ] {
        assert!(paths.iter().any(|path| path == wanted), "`{wanted}` is not in {paths:#?}");
    }
    assert_eq!(spans.iter().filter(|span| span["parent"] == "").count(), 1, "{paths:#?}");
    for span in &spans {
        assert_eq!((&span["trace"], &span["service.name"]), (&spans[0]["trace"], &json!("foxden")));
        for parent in spans.iter().filter(|other| other["id"] == span["parent"]) {
            let times = [&parent["start"], &span["start"], &span["end"], &parent["end"]].map(Value::as_u64);
            assert!(times.is_sorted(), "{span} is not within {parent}");
        }
    }
    let chat = spans.iter().find(|span| span["gen_ai.operation.name"] == "chat").unwrap();
    assert_eq!((&chat["gen_ai.usage.output_tokens"], &chat["gen_ai.provider.name"]), (&json!("20"), &json!("vllm")));
    let all = json!(spans).to_string();
    assert!(["Fix add", "Do sum", "a + b", "calc.py"].iter().all(|words| !all.contains(words)), "{all}");
}

#[test]
fn spans_hold_what_was_said_on_request() {
    let Some(python) = python() else { return };
    let all = json!(spans(&python, "capture_content = true")).to_string();
    assert!(["Fix add", "a + b", "Done."].iter().all(|words| all.contains(words)), "{all}");
}

#[test]
fn a_collector_that_never_answers_costs_one_warning() {
    let (den, model) = (Den::repo(&CALC), Model::steps(vec![fix_calc()]));
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut run = den.command(&["--endpoint", &model.url, "-y", "run", "Fix add"]);
    let ran = fed(run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", mute.local_addr().unwrap())), b"");
    assert_eq!(ran.exits(0).text.matches("telemetry collector").count(), 1);
}

#[test]
fn promtool_accepts_the_metrics_of_a_live_run() {
    let Some(promtool) = installed("promtool") else { return };
    let (den, page) = (Den::repo(&CALC), Arc::new(Mutex::new(String::new())));
    let (address, scraped) = (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(), page.clone());
    den.configure(&format!("[telemetry]\nmetrics_address = '{address}'"));
    let model = Model::new(move |request| {
        if request.role == "reviewer" {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_string(&mut scraped.lock().unwrap()).unwrap();
        }
        obey(request, "")
    });
    den.with(&model, &["-y", "multi-chat", "Fix add"]).exits(0);
    let page = page.lock().unwrap().split_once("\r\n\r\n").unwrap().1.to_owned();
    fed(Command::new(promtool).args(["check", "metrics"]), page.as_bytes()).exits(0);
    for line in [
        "foxden_agents_active{role=\"reviewer\"} 1",
        "foxden_tasks{state=\"running\"} 1",
        "foxden_agent_tool_calls_total{tool=\"file_edit\",outcome=\"ok\"} 1",
        "foxden_merge_queue_depth 0",
        "foxden_pool_requests_total{",
    ] {
        assert!(page.contains(line), "`{line}` is not in:\n{page}");
    }
}
