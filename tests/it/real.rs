//! Real llama-server and real Ollama, with the small model that `FOXDEN_TEST_GGUF` names.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use foxden::config::Config;
use foxden::llm::{Backend, Error, ErrorKind, Request};
use foxden::protocol::{Delta, Finish, Message, Reply, ToolSpec};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::support::{CALC, Den, Ran, available, eventually};

/// A server and whatever it starts, killed on drop.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    async fn listening(&mut self, address: &str) {
        while tokio::net::TcpStream::connect(address).await.is_err() {
            assert_eq!(self.0.try_wait().unwrap(), None, "the server stopped");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// The model and a free port, if `program` can be tested here.
fn prepare(program: &str) -> Option<(String, u16)> {
    let model = std::env::var("FOXDEN_TEST_GGUF").ok().filter(|_| which::which(program).is_ok());
    available(model.is_some(), &format!("{program} on PATH and a model in FOXDEN_TEST_GGUF"));
    Some((model?, std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()))
}

fn asking(text: &str) -> Request {
    Request { messages: vec![Message::user(text)], max_tokens: Some(6), temperature: Some(0.0), ..Request::default() }
}

async fn ask(backend: &Backend, request: &Request) -> Result<Reply, Error> {
    backend.chat(request, &mut |_| {}).await
}

/// What both servers must do, given a window of 2048.
async fn exercise(backend: &Backend) {
    let info = backend.info();
    assert_eq!((info.window, info.native_tools), (2048, false));
    assert!(info.parameters > Some(1_000_000));

    let mut shown = String::new();
    let mut show = |delta| shown.extend(if let Delta::Text(text) = delta { Some(text) } else { None });
    let reply = backend.chat(&asking("Tell a long story."), &mut show).await.unwrap();
    assert_eq!((reply.finish, reply.usage.completion, reply.text.trim()), (Finish::Length, 6, shown.trim()));

    let properties = json!({"approve": {"type": "boolean"}});
    let parameters =
        json!({"type": "object", "properties": properties, "required": ["approve"], "additionalProperties": false});
    let vote = ToolSpec { name: "vote".into(), description: "Judge the change".into(), parameters };
    let reply =
        ask(backend, &Request { must_call: Some(vote), max_tokens: Some(60), ..asking("Vote.") }).await.unwrap();
    assert!(reply.calls.first().is_some_and(|call| call.arguments["approve"].is_boolean()), "{reply:?}");

    let mut oversized = asking("Remember this task.");
    oversized.messages.extend([Message::Assistant(Reply::default()), Message::user(" hello".repeat(3000))]);
    let error = ask(backend, &oversized).await.unwrap_err();
    assert!(matches!(error.kind, ErrorKind::Overflow { .. }), "{error:?}");
}

/// The same through the program, whose model must take a `step`. Gives what `llm-doctor` says of the cache.
fn drive(address: &str, settings: &str, step: &str) -> Value {
    let den = Den::folder(&CALC);
    den.configure(&format!("endpoint = \"{address}\"\n{settings}"));
    let ran = den.foxden(&["--json", "-y", "run", "Fix add"]);
    assert!(matches!(ran.code, Some(0 | 1)) && !ran.events(step).is_empty(), "{}", ran.text);
    assert!(!ran.text.contains("trying again") && !ran.text.contains(" answered "), "{}", ran.text);

    let doctor = den.foxden(&["llm-doctor", "--json"]).exits(0);
    assert_eq!((&doctor.row("window")["value"], &doctor.row("template")["status"]), (&json!(2048.0), &json!("ok")));
    assert!(doctor.row("decode")["value"].as_f64() > Some(0.0) && doctor.row("tool calling")["fix"].is_string());

    den.configure(&format!("endpoint = \"{address}\"\ncontext_length = 2048\n[agent]\nstyle = \"tools\""));
    let ran = den.foxden(&["--json", "run", &" hello".repeat(3000)]).exits(1).says("larger context");
    assert!(ran.events("replied").is_empty());
    doctor.row("cache")
}

#[tokio::test]
async fn the_official_clients_work_through_the_gateway_onto_llama_server() {
    let Some((model, port)) = prepare("llama-server") else { return };
    let flags = ["--offline", "-np", "1", "-c", "1024", "-t", "1", "--port", &port.to_string(), "-m", &model];
    let (mut server, address) = (Running::start(Command::new("llama-server").args(flags)), format!("127.0.0.1:{port}"));
    server.listening(&address).await;
    let den = Den::folder(&[]);
    let served = den.serve("", &["--endpoint", &address]);
    eventually("the model is loaded", || served.get("/health").json(200)["status"] == "ok");
    crate::gateway::run_clients(&served, "real");
}

#[tokio::test]
async fn llama_server_answers_caches_and_refuses_an_oversized_prompt() {
    let Some((model, port)) = prepare("llama-server") else { return };
    let flags = ["--offline", "-np", "2", "-c", "4096", "-t", "1", "--port", &port.to_string(), "-m", &model];
    let (mut server, address) = (Running::start(Command::new("llama-server").args(flags)), format!("127.0.0.1:{port}"));
    server.listening(&address).await;
    let backend = Backend::connect(&address, &Config::default()).await.unwrap();
    let info = backend.info();
    assert_eq!((info.server, info.slots, info.cache_tokens, info.pin_slots), ("llama.cpp", Some(2), Some(4096), true));
    exercise(&backend).await;

    for prefill in ["```python\ndef add(a, b):", "```python\ndef add(a, b):\n    c = a + b\n"] {
        let request = Request { prefill: Some(prefill.into()), ..asking("Write add in Python.") };
        let text = ask(&backend, &request).await.unwrap().text;
        assert!(
            text.starts_with(prefill) && text.len() > prefill.len() && text.matches("def add").count() == 1,
            "{text:?}"
        );
    }

    let mut request = Request { slot: Some(1), max_tokens: Some(2), ..asking("Name a river.") };
    let mut progress = false;
    let first = backend.chat(&request, &mut |delta| progress |= matches!(delta, Delta::Prefill { .. })).await.unwrap();
    request.messages.extend([Message::Assistant(first.clone()), Message::user("Go on.")]);
    assert!(progress && ask(&backend, &request).await.unwrap().usage.cached >= Some(first.usage.prompt));

    let cache = drive(&address, "[agent]\nmax_iterations = 1", "sampled");
    assert_eq!(cache["status"], "ok", "{cache}");
}

#[tokio::test]
async fn ollama_answers_and_refuses_an_oversized_prompt() {
    let Some((model, port)) = prepare("ollama") else { return };
    let (home, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{port}"));
    let ollama = |arguments: &[&str]| {
        let mut command = Command::new("ollama");
        command.args(arguments).current_dir(home.path()).env("HOME", home.path()).env_remove("OLLAMA_MODELS");
        command.env("OLLAMA_HOST", &address).env("OLLAMA_NO_CLOUD", "1");
        command
    };
    let mut server = Running::start(&mut ollama(&["serve"]));
    server.listening(&address).await;
    let addresses = [address.clone()];
    assert!(Backend::find(&addresses, &Config::default()).await.is_none());
    let model = std::path::absolute(model).unwrap();
    std::fs::write(home.path().join("Modelfile"), format!("FROM {}\nPARAMETER num_thread 1\n", model.display()))
        .unwrap();
    assert!(ollama(&["create", "small"]).output().unwrap().status.success());

    assert!(
        Backend::connect(&address, &Config { model: Some("absent".into()), ..Config::default() })
            .await
            .unwrap_err()
            .message
            .contains("ollama pull absent")
    );
    let backend = Backend::find(&addresses, &Config { context_length: Some(2048), ..Config::default() }).await.unwrap();
    assert_eq!((backend.info().server, &*backend.info().model), ("Ollama", "small:latest"));
    exercise(&backend).await;
    let settings = "context_length = 2048\nslots = 1\nmax_tokens = 8\n[agent]\nmax_iterations = 2\nstyle = \"tools\"";
    drive(&address, settings, "replied");
    let den = Den::folder(&[]);
    crate::gateway::run_clients(&den.serve("context_length = 2048", &["--endpoint", &address]), "real");
}

/// A project in which foxden starts a server of its own, and each such server adds its process id to `server.pids`.
fn with_own_server() -> Option<Den> {
    let (model, _) = prepare("llama-server")?;
    let den = Den::folder(&[]);
    den.write_home("server", "#!/bin/sh\necho $$ >>\"$0.pids\"\nexec llama-server \"$@\"\n");
    let program = den.home.join("server");
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
    let model = std::path::absolute(model).unwrap();
    den.configure(&format!(
        "max_tokens = 4\n[agent]\nstyle = \"tools\"\nmax_iterations = 1\n[engine]\ndiscover = []\n\
         program = {program:?}\nmodel = {model:?}\nargs = [\"-t\", \"1\", \"-np\", \"1\", \"-c\", \"2048\"]"
    ));
    Some(den)
}

#[test]
fn one_server_of_foxdens_own_lasts_through_all_goals_and_conversations() {
    for (command, lines) in [("multi-chat", "Say hello\nSay more\n"), ("chat", "Say hello\n/clear\nSay more\n")] {
        let Some(den) = with_own_server() else { return };
        den.write_home("lines", lines);
        let mut command = den.command(&["--json", "-y", command]);
        let ran = Ran::from(command.stdin(std::fs::File::open(den.home.join("lines")).unwrap()).output().unwrap());
        assert_eq!(ran.events("connected").len(), 2, "{}", ran.text);
        assert_eq!(std::fs::read_to_string(den.home.join("server.pids")).unwrap().lines().count(), 1);
    }
}

#[test]
fn foxden_starts_restarts_and_stops_its_own_llama_server() {
    let Some(den) = with_own_server() else { return };
    let latest = || {
        let pids = std::fs::read_to_string(den.home.join("server.pids")).unwrap();
        Pid::from_raw(pids.lines().last().unwrap().parse().unwrap()).unwrap()
    };
    let mut foxden = Running(den.command(&["--json", "run", "Say hello"]).process_group(0).spawn().unwrap());
    let (mut killed, mut kinds) = (None, Vec::new());
    for line in BufReader::new(foxden.0.stdout.take().unwrap()).lines() {
        let kind = serde_json::from_str::<Value>(&line.unwrap()).unwrap()["type"].take();
        if kind == "connected" && killed.is_none() {
            kill_process(*killed.insert(latest()), Signal::KILL).unwrap();
        }
        kinds.push(kind);
    }
    let since_restart: Vec<_> = kinds.iter().skip_while(|kind| *kind != "restarted").collect();
    assert!(since_restart.contains(&&json!("replied")) && killed != Some(latest()), "{kinds:?}");
    // A process that has ended may be listed until something reaps it.
    eventually("the server has stopped", || {
        let ps = Command::new("ps").args(["-o", "stat=", "-p", &latest().as_raw_nonzero().to_string()]).output();
        matches!(ps.unwrap().stdout.trim_ascii().first(), None | Some(b'Z'))
    });
}
