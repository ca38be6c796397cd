//! Starts `llama-server`, and sees that it never outlives foxden.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{sleep, timeout};

use super::gguf;
use super::machine::{Layout, Machine, Shape};
use crate::config::Secret;

const POLL: Duration = Duration::from_millis(50);
/// Time enough to read the largest model from a slow disk.
const LOAD_TIME: Duration = Duration::from_secs(900);

/// Everything needed to start a server. Every start has the same address and key, so clients survive a restart.
#[derive(Clone, Debug)]
pub struct Launch {
    program: PathBuf,
    model: PathBuf,
    shape: Shape,
    machine: Machine,
    args: Vec<String>,
    port: u16,
    key: Secret,
}

/// A running `llama-server`. It is killed when the last clone is dropped, and when foxden dies in any way.
#[derive(Clone, Debug)]
pub struct Server {
    /// Owns the process, and gives the account of its end.
    life: Shared<BoxFuture<'static, String>>,
    client: reqwest::Client,
    /// Where it saves the state of a slot.
    pub(super) slot_folder: PathBuf,
    root: String,
    key: Secret,
}

impl Launch {
    pub(super) fn new(program: PathBuf, model: PathBuf, machine: Machine, args: Vec<String>) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        Ok(Self { program, shape: gguf::shape(&model)?, model, machine, args, port, key: Secret::random()? })
    }

    /// The GGUF file.
    pub fn model_path(&self) -> &Path {
        &self.model
    }

    /// Starts a server for up to `agents` conversations at once, and waits until its model is loaded.
    ///
    /// Its output replaces the file `log`.
    pub async fn start(&self, agents: usize, log: &Path) -> Result<Server> {
        // A server that was just killed frees the port in a moment. Any other owner must not be taken for ours.
        let port_is_free = async {
            while TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).is_err() {
                sleep(POLL).await;
            }
        };
        let waited = timeout(Duration::from_secs(5), port_is_free).await.ok();
        waited.with_context(|| format!("another program took port {} from llama-server; run again", self.port))?;

        let slot_folder = log.with_extension("slots");
        fs::create_dir_all(&slot_folder).with_context(|| format!("cannot create {}", slot_folder.display()))?;
        let mut process = Process::spawn(&self.program, log, |command| {
            self.configure(command.arg("--slot-save-path").arg(&slot_folder), agents)
        })?;
        let root = format!("http://{}:{}", Ipv4Addr::LOCALHOST, self.port);
        let client = crate::llm::http_client().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(5));
        // It closes idle connections, and a request that races the close is lost.
        let client = client.pool_max_idle_per_host(0).build()?;
        let healthy = async {
            while !client.get(format!("{root}/health")).send().await.is_ok_and(|reply| reply.status().is_success()) {
                sleep(POLL).await;
            }
        };
        tokio::select! {
            (_, account) = process.wait() => bail!(account),
            loaded = timeout(LOAD_TIME, healthy) => {
                ensure!(loaded.is_ok(), process.account("did not load its model in time"));
            }
        }
        let life = async move { process.wait().await.1 }.boxed().shared();
        Ok(Server { life, client, slot_folder, root, key: self.key.clone() })
    }

    fn configure<'a>(&self, command: &'a mut Command, agents: usize) -> &'a mut Command {
        // These are meant for the user's own server, and could turn on its tools or move its routes.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LLAMA_ARG_")) {
            command.env_remove(name);
        }
        let Layout { slots, window } = self.machine.layout(&self.shape, agents);
        command
            // Not an argument, which every user of the machine could read.
            .env("LLAMA_API_KEY", &self.key.0)
            // Two caches in RAM whose defaults can exceed it. As variables, because older builds lack the flags.
            .env("LLAMA_ARG_CACHE_RAM", ((self.machine.ram >> 20) / 8).min(8192).to_string())
            .env("LLAMA_ARG_CTX_CHECKPOINTS", "4")
            .arg("--model")
            .arg(&self.model)
            .arg("--alias")
            .arg(self.model.file_stem().unwrap_or_default())
            // With a stated number of slots each has its own KV buffer. In a shared one they crowd each other out.
            .args(["--parallel", &slots.to_string(), "--ctx-size", &(slots * window).to_string()])
            .args(["--jinja", "--offline"])
            // The last of a repeated flag wins, so the user's can change anything but the address.
            .args(&self.args)
            .args(["--host", &Ipv4Addr::LOCALHOST.to_string(), "--port", &self.port.to_string()])
    }
}

impl Server {
    /// The base of its OpenAI-compatible API, ending in `/v1`.
    pub fn url(&self) -> String {
        format!("{}/v1", self.root)
    }

    /// The key that its requests need.
    pub fn key(&self) -> Secret {
        self.key.clone()
    }

    /// Waits until it ends, and says how, with the end of its log. Safe to cancel.
    pub async fn exited(&self) -> String {
        self.life.clone().await
    }

    pub(super) fn is_running(&self) -> bool {
        self.exited().now_or_never().is_none()
    }

    /// Has it `save` a slot's state to `file`, or `restore` it from there. Says whether it did.
    pub(super) async fn slot(&self, slot: usize, action: &str, file: &str) -> bool {
        let post = self.client.post(format!("{}/slots/{slot}?action={action}", self.root)).bearer_auth(&self.key.0);
        let post = post.timeout(Duration::from_secs(60)).json(&serde_json::json!({ "filename": file }));
        post.send().await.is_ok_and(|reply| reply.status().is_success())
    }
}

/// Becomes the program in its arguments, after leaving a watcher that kills their process group when standard input
/// closes. The kernel closes it however foxden ends. Unlike `PDEATHSIG`, this does not depend on Linux or on the life
/// of the thread that spawned it.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;

/// A program that writes to a log and dies with this value.
#[derive(Debug)]
pub(super) struct Process {
    pub child: Child,
    name: String,
    log: PathBuf,
    _tether: Option<ChildStdin>,
}

impl Process {
    pub fn spawn(program: &Path, log: &Path, configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self> {
        let file = log.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(log));
        let file = file.with_context(|| format!("cannot write the log {}", log.display()))?;
        let mut command = Command::new("/bin/sh");
        configure(command.args(["-c", TETHER, "sh"]).arg(program));
        // Its own group also keeps from it the Ctrl-C that only interrupts a turn.
        command.process_group(0).kill_on_drop(true).stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(file);
        let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().display().to_string();
        Ok(Self { _tether: child.stdin.take(), child, name, log: log.into() })
    }

    /// Whether it succeeded, and an account of its end.
    pub async fn wait(&mut self) -> (bool, String) {
        match self.child.wait().await {
            Ok(status) => (status.success(), self.account(&format!("stopped ({status})"))),
            Err(error) => (false, self.account(&format!("was lost ({error})"))),
        }
    }

    fn account(&self, event: &str) -> String {
        let mut end = Vec::new();
        let _ = File::open(&self.log).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4096)))?;
            file.read_to_end(&mut end)
        });
        let end = String::from_utf8_lossy(&end);
        let lines: Vec<_> = end.lines().collect();
        let end = lines[lines.len().saturating_sub(12)..].join("\n");
        format!("{} {event}. The end of {}:\n{end}", self.name, self.log.display())
    }
}
