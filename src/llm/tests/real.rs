//! Real llama-server and real Ollama, with the small model that `FOXDEN_TEST_GGUF` names.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::*;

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
    let Some(model) = std::env::var("FOXDEN_TEST_GGUF").ok().filter(|_| which::which(program).is_ok()) else {
        let needs = format!("needs {program} on PATH and a model in FOXDEN_TEST_GGUF");
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "{needs}");
        // Written past the test harness, which hides what a passing test prints.
        writeln!(std::io::stderr(), "SKIPPED: a test {needs}").unwrap();
        return None;
    };
    Some((model, std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()))
}

fn asking(text: &str) -> Request {
    Request { messages: vec![Message::user(text)], max_tokens: Some(6), temperature: Some(0.0), ..Request::default() }
}

/// What both servers must do, given a window of 1024.
async fn exercise(backend: &Backend) {
    let info = backend.info();
    assert_eq!((info.window, info.native_tools), (1024, false));
    assert!(info.parameters > Some(1_000_000));

    let mut shown = String::new();
    let mut show = |delta| shown.extend(if let Delta::Text(text) = delta { Some(text) } else { None });
    let reply = backend.chat(&asking("Tell a long story."), &mut show).await.unwrap();
    assert_eq!((reply.finish, reply.usage.completion, reply.text.trim()), (Finish::Length, 6, shown.trim()));

    let reply =
        ask(backend, &Request { must_call: Some(vote()), max_tokens: Some(60), ..asking("Vote.") }).await.unwrap();
    assert!(reply.calls.first().is_some_and(|call| call.arguments["approve"].is_boolean()), "{reply:?}");

    let mut oversized = asking("Remember this task.");
    oversized.messages.extend([Message::Assistant(Reply::default()), Message::user(" hello".repeat(3000))]);
    let error = ask(backend, &oversized).await.unwrap_err();
    assert!(matches!(error.kind, ErrorKind::Overflow { .. }), "{error:?}");
}

#[tokio::test]
async fn llama_server_answers_caches_and_refuses_an_oversized_prompt() {
    let Some((model, port)) = prepare("llama-server") else { return };
    let flags = ["--offline", "-np", "2", "-c", "2048", "-t", "1", "--port", &port.to_string(), "-m", &model];
    let (mut server, address) = (Running::start(Command::new("llama-server").args(flags)), format!("127.0.0.1:{port}"));
    server.listening(&address).await;
    let backend = Backend::connect(&address, &Config::default()).await.unwrap();
    let info = backend.info();
    assert_eq!((info.server, info.slots, info.cache_tokens, info.pin_slots), ("llama.cpp", Some(2), Some(2048), true));
    exercise(&backend).await;

    for prefill in ["```python\ndef add(a, b):", "```python\ndef add(a, b):\n    c = a + b\n"] {
        let request = Request { prefill: Some(prefill.into()), ..asking("Write add in Python.") };
        let text = ask(&backend, &request).await.unwrap().text;
        assert!(
            text.starts_with(prefill) && text.len() > prefill.len() && text.matches("def add").count() == 1,
            "{text:?}"
        );
    }

    let mut request = Request { slot: Some(1), max_tokens: Some(2), tools: [].into(), ..request() };
    let mut progress = false;
    let first = backend.chat(&request, &mut |delta| progress |= matches!(delta, Delta::Prefill { .. })).await.unwrap();
    request.messages.extend([Message::Assistant(first.clone()), Message::user("Go on.")]);
    assert!(progress && ask(&backend, &request).await.unwrap().usage.cached >= Some(first.usage.prompt));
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
        Backend::connect(&address, &with_model("absent")).await.unwrap_err().message.contains("ollama pull absent")
    );
    let backend = Backend::find(&addresses, &Config { context_length: Some(1024), ..Config::default() }).await.unwrap();
    assert_eq!((backend.info().server, &*backend.info().model), ("Ollama", "small:latest"));
    exercise(&backend).await;
}
