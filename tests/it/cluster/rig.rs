//! A real `nats-server`, workers with their own homes, and a scripted team.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// A process that writes to a log, and is killed on drop.
pub struct Daemon {
    child: Child,
    log: PathBuf,
    pub den: Den,
}

impl Daemon {
    fn start(den: Den, mut command: Command) -> Self {
        let log = den.home.join("log");
        let file = File::create(&log).unwrap();
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log, den }
    }

    /// A worker for one task at a time, in an empty folder.
    pub fn worker(name: &str, model: &Model, args: &[&str]) -> Self {
        Self::worker_in(Den::folder(&[]), name, model, args)
    }

    pub fn worker_in(den: Den, name: &str, model: &Model, args: &[&str]) -> Self {
        let mut command = den.command(&["worker", "--name", name, "--endpoint", &model.url]);
        command.args(args).args(if args.contains(&"-n") { &[][..] } else { &["-n", "1"] });
        let worker = Self::start(den, command);
        worker.wait_for("is ready");
        worker
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_for(&self, words: &str) {
        eventually(&format!("{} has `{words}`", self.log.display()), || {
            let log = self.log();
            assert!(!log.contains("error: "), "{log}");
            log.contains(words)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Nats {
    pub url: String,
    pub port: u16,
    args: Vec<String>,
    server: Daemon,
}

impl Nats {
    /// A server with JetStream on loopback.
    pub fn start() -> Option<Self> {
        Self::with("127.0.0.1", &["-js"])
    }

    pub fn with(host: &str, args: &[&str]) -> Option<Self> {
        installed("nats-server")?;
        let (den, port) = (Den::folder(&[]), TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().port());
        let own = ["-a", host, "-p", &port.to_string(), "-sd", den.root.to_str().unwrap()].map(String::from);
        let args: Vec<_> = own.into_iter().chain(args.iter().map(ToString::to_string)).collect();
        let server = Daemon::start(den, Self::command(&args));
        server.wait_for("Server is ready");
        Some(Self { url: format!("nats://{host}:{port}"), port, args, server })
    }

    pub fn flag(&self) -> [&str; 2] {
        ["--nats", &self.url]
    }

    /// Kills the server, does something `meanwhile`, and starts it again.
    pub fn restart(&mut self, meanwhile: impl FnOnce(&Self)) {
        self.server.signal(Signal::KILL);
        self.server.exit_code();
        meanwhile(self);
        self.server.child = Self::command(&self.args).stderr(File::create(&self.server.log).unwrap()).spawn().unwrap();
        eventually("the server listens again", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn store(&self) -> PathBuf {
        self.server.den.root.join("jetstream")
    }

    pub fn streams(&self) -> usize {
        fs::read_dir(self.store().join("$G/streams")).map_or(0, Iterator::count)
    }

    fn command(args: &[String]) -> Command {
        let mut command = Command::new("nats-server");
        command.args(args);
        command
    }
}

/// A place where requests wait until the test lets them go on.
#[derive(Clone, Default)]
pub struct Hold(Arc<(AtomicUsize, AtomicBool)>);

impl Hold {
    pub fn wait(&self) {
        self.0.0.fetch_add(1, SeqCst);
        eventually("the test goes on", || self.0.1.load(SeqCst));
    }

    pub fn wait_for(&self, count: usize) {
        eventually("the workers are in mid-task", || self.0.0.load(SeqCst) >= count);
    }

    pub fn release(&self) {
        self.0.1.store(true, SeqCst);
    }
}

/// The coordinator's model, which plans a task for each id's own file and approves.
pub fn leader(ids: &[&str]) -> Model {
    let tasks: Vec<Value> = ids.iter().map(|id| task(id, &[&format!("{id}.txt")], &[])).collect();
    Model::new(move |request| if request.role == "architect" { plan(&tasks) } else { approve() })
}

pub fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

/// A worker's model, which adds the line `mark` to its task's file and then waits at the `hold`.
pub fn marker(mark: &'static str, hold: Option<&Hold>) -> Model {
    let hold = hold.cloned();
    Model::new(move |request| match request.step {
        0 => shell(&format!("echo {mark} >> {}.txt", request.task)),
        _ => {
            hold.iter().for_each(Hold::wait);
            done()
        }
    })
}

/// A project whose tasks are redelivered after this many seconds.
pub fn project(redelivery: u32) -> Den {
    let den = Den::repo(&[]);
    den.configure(&format!("[swarm]\nredelivery_secs = {redelivery}"));
    den
}

pub fn swarm<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["-y", "multi-chat", "-n", "8", "Do the work"], more].concat()
}

/// Reads the events of `live` up to the first that holds `words`.
pub fn until(live: &mut Live, words: &str) {
    while !live.event().unwrap_or_else(|| panic!("the run ended without `{words}`")).to_string().contains(words) {}
}

/// The tasks that the journal has as landed, in order of their names.
pub fn landed(den: &Den) -> Vec<String> {
    let events = journal(den, &["--json"]).events("landed");
    let landings = events.iter().flat_map(|event| event["landings"].as_array().unwrap());
    let mut tasks: Vec<String> = landings.map(|landing| landing[0].as_str().unwrap().into()).collect();
    tasks.sort();
    tasks
}

/// The journal of the project's one run.
pub fn journal(den: &Den, args: &[&str]) -> Ran {
    den.foxden(&[&["journal", &den.foxden(&["journal"]).stdout[..8]], args].concat()).exits(0)
}
