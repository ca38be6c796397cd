//! Programs that outlive a call: in the background, or on a terminal that the model types into.

mod ports;
mod session;
mod terminal;

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use ports::Ports;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use session::{Session, Sessions};

use super::registry::plain;
use super::{Call, Class, Registered, Tool, listing};

const MAX_RUNNING: usize = 32;
const MAX_WAIT_SECS: u64 = 3_600;

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<terminal::Shell>("pty_shell", Class::Changes),
        Registered::of::<Start>("process_start", Class::Changes),
        Registered::of::<Logs>("process_logs", Class::Reads),
        Registered::of::<Stop>("process_stop", Class::Changes),
        Registered::of::<List>("process_list", Class::Reads),
        Registered::of::<Port>("port_check", Class::Reads),
    ]
}

/// Whether `done` comes true within `secs`. It is tried at least once.
pub(super) async fn within<F: Future<Output = bool>>(secs: u64, mut done: impl FnMut() -> F) -> bool {
    let deadline = Instant::now() + Duration::from_secs(secs.min(MAX_WAIT_SECS));
    while !done().await {
        if Instant::now() >= deadline {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
    true
}

/// A process's number or name.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Id(#[schemars(with = "String")] Value);

impl Id {
    fn text(&self) -> String {
        plain(&self.0)
    }
}

async fn start(
    call: &mut Call<'_>,
    id: Option<&Id>,
    command: &str,
    network: bool,
    screen: Option<[NonZero<u16>; 2]>,
) -> Result<Arc<Session>> {
    let contained = call.gate.commons.config().safety.container.is_some();
    ensure!(!contained, "under [safety.container], nothing outlives its call; use shell_exec");
    let mark = call.kept::<Ports>().open(&call.gate.site().await?.sandbox)?;
    let (cleared, sessions) = (call.clear(command, network, false).await?, call.kept::<Sessions>());
    let mut sessions = sessions.lock().await;
    let number = sessions.iter().filter_map(|session| session.id.parse::<u32>().ok()).max().unwrap_or(0);
    let id = id.map_or_else(|| (u64::from(number) + 1).to_string(), Id::text);
    let running: Vec<_> = sessions.iter().filter(|session| session.is_running()).collect();
    ensure!(running.len() < MAX_RUNNING, "{MAX_RUNNING} processes are running; stop one with process_stop");
    ensure!(running.iter().all(|session| session.id != id), "process {id} is running; stop it, or use another `id`");
    // Those that have ended keep their logs, up to a point.
    let oldest = sessions.iter().find(|session| sessions.len() >= 2 * MAX_RUNNING && !session.is_running());
    let oldest = oldest.map(|session| session.id.clone());
    sessions.retain(|session| session.id != id && Some(&session.id) != oldest.as_ref());
    let session = Arc::new(Session::start(id, command.into(), cleared, screen, mark)?);
    sessions.push(session.clone());
    Ok(session)
}

/// The process with this id, or else the latest.
async fn find(call: &Call<'_>, id: Option<&Id>) -> Result<Arc<Session>> {
    let (sessions, id) = (call.kept::<Sessions>(), id.map(Id::text));
    let found = sessions.lock().await.iter().rfind(|session| id.as_ref().is_none_or(|id| *id == session.id)).cloned();
    found.with_context(|| format!("there is no process with the `id` {}; see process_list", id.unwrap_or_default()))
}

/// The last `lines` of a process's output, and its status.
fn tail(call: &Call<'_>, session: &Session, lines: usize) -> String {
    // Masked whole, since a key can span lines.
    let log = call.gate.commons.masker.mask(&session.state.borrow().since(0)).into_owned();
    let from = log.rmatch_indices('\n').nth(lines.saturating_sub(1)).map_or(0, |(at, _)| at + 1);
    format!("{}\n{}", &log[from..], session.status()).trim_start_matches('\n').into()
}

/// Start a dev server, watcher or other long-running command in the background
#[derive(Deserialize, JsonSchema)]
struct Start {
    command: String,
    /// A name for it
    #[serde(alias = "name")]
    id: Option<Id>,
    /// Wait until it listens on this port
    port: Option<u16>,
    /// Wait until it prints this
    wait_for: Option<String>,
    timeout_secs: Option<u64>,
    /// true to allow it. Your commands and tools reach its ports without
    #[serde(default)]
    network: bool,
}

impl Tool for Start {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let ports = call.kept::<Ports>();
        if let Some(port) = self.port {
            // The old server would answer for the new one, which fails.
            ensure!(ports.connect(port).await.is_none(), "a process of yours has port {port}; stop that first");
        }
        let session = start(call, self.id.as_ref(), &self.command, self.network, None).await?;
        let ready = || async {
            let printed = self.wait_for.as_ref().is_none_or(|text| session.state.borrow().since(0).contains(text));
            printed && if let Some(port) = self.port { ports.connect(port).await.is_some() } else { true }
        };
        // With nothing to wait for, a second shows whether it fails at once.
        let waits = self.port.is_some() || self.wait_for.is_some();
        let secs = if waits { self.timeout_secs.unwrap_or(60) } else { 1 };
        within(secs, || async { !session.is_running() || waits && ready().await }).await;
        let report = tail(call, &session, 20);
        ensure!(ready().await, "it did not get ready\n{report}");
        call.finding(!session.has_failed(), report)
    }
}

/// Read the latest output (logs) of a background process or server
#[derive(Deserialize, JsonSchema)]
struct Logs {
    #[serde(alias = "name")]
    id: Option<Id>,
    /// How many, from the end
    #[serde(alias = "tail")]
    lines: Option<usize>,
}

impl Tool for Logs {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        Ok(tail(call, &*find(call, self.id.as_ref()).await?, self.lines.unwrap_or(100)))
    }
}

/// Stop (kill) a background process or server that you started
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stop {
    #[serde(alias = "name")]
    id: Option<Id>,
}

impl Tool for Stop {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let session = find(call, self.id.as_ref()).await?;
        session.stop().await;
        Ok(format!("Stopped.\n{}", tail(call, &session, 5)))
    }
}

/// List your background processes and terminals, and which are still running
#[derive(Deserialize, JsonSchema)]
struct List {}

impl Tool for List {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let sessions = call.kept::<Sessions>().lock().await.clone();
        let rows = sessions.iter().map(|session| format!("{} {}", session.status(), session.command));
        Ok(listing::all(rows, "You have started no process."))
    }
}

/// Check whether a port is open, in use or free: is the server listening?
#[derive(Deserialize, JsonSchema)]
struct Port {
    port: u16,
    /// How long to wait for it to open
    #[serde(default)]
    timeout_secs: u64,
}

impl Tool for Port {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (Self { port, timeout_secs }, ports) = (self, call.kept::<Ports>());
        let state = match within(timeout_secs, || async { ports.connect(port).await.is_some() }).await {
            true => "open: a process of yours is listening",
            false if ports::listeners(port).is_empty() => "closed: it is free",
            false => "in use outside the sandbox, by a program that you did not start. Inside, you can still bind it",
        };
        Ok(format!("Port {port} is {state}."))
    }
}
