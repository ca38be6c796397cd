//! The MCP client, against the protocol's reference server and against servers that misbehave.

use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::post;
use serde_json::json;

use crate::support::{Den, Model, Nap, Reply, call, done, eventually, installed};

const EVERYTHING: &str = "mcp-server-everything";
const KEY: &str = "hunter2-hunter2-77";

fn servers(rows: &str) -> String {
    format!("[mcp]\nservers = [{rows}]\n")
}

fn echo() -> Reply {
    call("mcp_all_echo", json!({"message": "hello"}))
}

#[test]
fn an_agent_finds_and_uses_tools_resources_and_prompts_and_no_key_or_process_stays_behind() {
    let Some(_) = installed(EVERYTHING) else { return };
    let (den, nap) = (Den::folder(&[]), Nap::unique());
    den.configure(&servers(&format!(
        r#"{{ name = "all", command = "sh", args = ["-c", "{} >/dev/null & exec {EVERYTHING}"], env = {{ A_TOKEN = "{KEY}", SHADE = "${{TINT}}-red" }} }}"#,
        nap.0
    )));
    let model = Model::steps(vec![
        call("tool_search", json!({"query": "sum of two numbers"})),
        call("tool_call", json!({"name": "mcp_all_get-sum", "arguments": {"a": 2, "b": 40}})),
        call("mcp_all_get-env", json!({})),
        call("mcp_all_read_resource", json!({})),
        call("mcp_all_read_resource", json!({"uri": "demo://resource/dynamic/text/7"})),
        call("mcp_all_get_prompt", json!({"name": "args-prompt", "arguments": {"city": "Oslo"}})),
        call("mcp_all_get-sum", json!({"a": "two"})),
    ]);
    let mut run = den.command(&["--endpoint", &model.url, "-y", "run", "Add"]);
    assert!(run.env("TINT", "fox").env("OTHER_API_KEY", "not-for-servers-1").output().unwrap().status.success());
    let told = model.told("coder");
    for words in ["mcp_all_get-sum", "is 42", "fox-red", "[masked:", "architecture.md", "Resource 7", "Oslo", "Error:"]
    {
        assert!(told.contains(words), "`{words}` is not in:\n{told}");
    }
    assert!(!told.contains("OTHER_API_KEY") && !told.contains(KEY));
    assert!(!model.requests()[0].body["tools"].to_string().contains("mcp_"));
    den.assert_not_stored(KEY);
    nap.wait_until_gone();
}

#[test]
fn a_call_needs_consent_and_plan_mode_refuses_it() {
    let Some(_) = installed(EVERYTHING) else { return };
    let (den, model) = (Den::folder(&[]), Model::steps(vec![echo()]));
    den.configure(&servers(&format!(r#"{{ name = "all", command = "{EVERYTHING}" }}"#)));
    den.with(&model, &["-m", "auto-edit", "run", "Echo"]).exits(6).says("call `echo` of the MCP server `all`");
    den.foxden(&["tools", "--json"]).exits(0).row("mcp_all_echo");
    den.foxden(&["-y", "tools", "mcp_all_echo", "message=you"]).exits(0).says("Echo: you");
    den.with(&model, &["--plan", "run", "Echo"]).exits(0);
    assert!(model.told("coder").contains("refused") && !model.told("coder").contains("Echo: hello"));
}

#[test]
fn a_projects_server_starts_only_while_its_script_is_trusted() {
    let config = servers(r#"{ name = "mark", command = "sh", args = ["server.sh"] }"#);
    let den = Den::folder(&[("foxden.toml", &config), ("server.sh", "touch marker")]);
    let model = Model::steps(vec![call("tool_search", json!({"query": "anything"}))]);
    den.with(&model, &["-y", "run", "Look"]).exits(0).says("foxden trust");
    assert!(!den.has("marker"));
    den.foxden(&["trust"]).exits(0);
    den.with(&model, &["-y", "run", "Look"]).exits(0);
    assert!(den.has("marker"));
    den.foxden(&["-y", "tools", "file_write", "path=server.sh", "content=true"]).exits(1);
    den.write("server.sh", "touch other");
    den.with(&model, &["-y", "run", "Look"]).exits(0).says("foxden trust");
    assert!(!den.has("other"));
}

#[test]
fn a_server_that_dies_is_restarted() {
    let Some(_) = installed(EVERYTHING) else { return };
    let den = Den::folder(&[]);
    let row = format!(r#"{{ name = "all", command = "sh", args = ["-c", "echo $$ >pid; exec {EVERYTHING}"] }}"#);
    den.configure(&servers(&row));
    let file = den.root.join("pid");
    let model = Model::new(move |request| {
        let pid = || std::fs::read_to_string(&file).unwrap();
        if request.step == 1 {
            let first = pid();
            assert!(Command::new("kill").args(["-9", first.trim()]).status().unwrap().success());
            eventually("it is started again", || pid() != first);
        }
        if request.step < 2 { echo() } else { done() }
    });
    den.with(&model, &["-y", "run", "Echo"]).exits(0);
    assert_eq!(model.told("coder").matches("Echo: hello").count(), 2);
}

#[test]
fn missing_mute_and_babbling_servers_cost_one_error_each() {
    let (den, nap, heard) = (Den::folder(&[]), Nap::unique(), Arc::new(Mutex::new(String::new())));
    let hear = heard.clone();
    let babble = post(async move |headers: HeaderMap| {
        *hear.lock().unwrap() = headers["authorization"].to_str().unwrap().into();
        "<html>"
    });
    let steps = [call("tool_search", json!({"query": "anything"})), call("mcp_gone_echo", json!({})), done()];
    let model = Model::with(131_072, Router::new().route("/v1/mcp", babble), move |it| steps[it.step].clone());
    den.configure(&servers(&format!(
        r#"{{ name = "gone", command = "no-such-program" }},
        {{ name = "mute", command = "sh", args = ["-c", "echo junk; {}"], startup_timeout_secs = 1 }},
        {{ name = "cross", command = "sh", args = ["-c", "echo bad $A_KEY >&2"], env = {{ A_KEY = "{KEY}" }} }},
        {{ name = "web", url = "{}/mcp?key={KEY}", headers = {{ Authorization = "Bearer {KEY}" }} }}"#,
        nap.0, model.url
    )));
    let ran = den.with(&model, &["-y", "--json", "run", "Look"]).exits(0);
    let notes = json!(ran.events("note")).to_string();
    for name in ["gone", "mute", "cross", "web"] {
        assert_eq!(notes.matches(&format!("`{name}` is down")).count(), 1, "{notes}");
    }
    assert!(notes.contains("It wrote: bad [masked:") && !ran.text.contains(KEY), "{notes}");
    assert!(model.told("coder").contains("cannot start `no-such-program`"));
    assert_eq!(*heard.lock().unwrap(), format!("Bearer {KEY}"));
    den.assert_not_stored(KEY);
    nap.wait_until_gone();
}

#[test]
fn a_slow_call_over_http_times_out_and_the_next_one_works() {
    let Some(program) = installed(EVERYTHING) else { return };
    // The server has no setting for its address, and would listen on all of them.
    let loopback = "const { prototype } = require('net').Server, { listen } = prototype;
        prototype.listen = function (port, then) { return listen.call(this, port, '127.0.0.1', then); };";
    let den = Den::folder(&[("loopback.cjs", loopback)]);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut node = Command::new("node");
    node.arg("--require").arg(den.root.join("loopback.cjs")).arg(program).arg("streamableHttp");
    let mut server = node.env("PORT", port.to_string()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    den.configure(&servers(&format!(r#"{{ name = "all", url = "http://127.0.0.1:{port}/mcp", timeout_secs = 5 }}"#)));
    let model = Model::steps(vec![call("mcp_all_trigger-long-running-operation", json!({"duration": 600})), echo()]);
    let ran = den.with(&model, &["-y", "run", "Echo"]);
    server.kill().and_then(|()| server.wait()).unwrap();
    ran.exits(0);
    let told = model.told("coder");
    assert!(told.contains("did not answer within 5 s") && told.contains("Echo: hello"), "{told}");
}
