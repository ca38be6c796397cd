//! The Chrome DevTools Protocol over a pipe: calls, and the events that matter to a model.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dashmap::{DashMap, DashSet};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, oneshot};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::llm::{from_javascript, string};
use crate::protocol::clip;
use crate::safety::{Access, Guard};
use crate::tools::registry::plain;

/// How long the browser gets to answer.
pub const PATIENCE: Duration = Duration::from_secs(90);
const MAX_MESSAGE: usize = 128 << 20;
const MAX_NOTES: usize = 10;
/// Chromium sees no network in the sandbox, and pages that ask would wait for one.
const ONLINE: &str = "Object.defineProperty(Navigator.prototype, 'onLine', {get: () => true})";

pub struct Cdp {
    /// Whether the user has let the pages use the network.
    pub online: AtomicBool,
    /// The frames that are loading. A tab's own has the tab's id.
    pub loading: DashSet<Value>,
    /// The session of each tab, by its id.
    pub sessions: DashMap<Value, Value>,
    pub closed: CancellationToken,
    notes: parking_lot::Mutex<Vec<String>>,
    pipe: Mutex<OwnedWriteHalf>,
    sent: AtomicU64,
    waiting: DashMap<u64, oneshot::Sender<Value>>,
    guard: Guard,
    /// Where the browser sees the guard's root.
    root: PathBuf,
}

impl Cdp {
    pub fn new(pipe: OwnedWriteHalf, guard: Guard, root: PathBuf) -> Self {
        let (online, loading, sessions, closed, notes, sent, waiting) = Default::default();
        Self { online, loading, sessions, closed, notes, pipe: pipe.into(), sent, waiting, guard, root }
    }

    /// Calls a method of the tab with this `session`, or else of the browser.
    pub async fn call(&self, session: Option<&Value>, method: &str, params: Value) -> Result<Value> {
        let answer = tokio::time::timeout(PATIENCE, self.post(session, method, params).await?);
        let answer = self
            .closed
            .run_until_cancelled(answer)
            .await
            .context("the browser has ended, or sent over 128 MiB at once; call again")?;
        let mut answer = answer.ok().context("the page does not answer; close_tab ends it")??;
        if let Some(error) = answer["error"]["message"].as_str() {
            bail!("the browser says: {error}");
        }
        Ok(answer["result"].take())
    }

    async fn post(&self, session: Option<&Value>, method: &str, params: Value) -> Result<oneshot::Receiver<Value>> {
        let (id, (waiter, answer)) = (self.sent.fetch_add(1, Relaxed) + 1, oneshot::channel());
        let mut message = json!({"id": id, "method": method, "params": params});
        session.into_iter().for_each(|session| message["sessionId"] = session.clone());
        self.waiting.insert(id, waiter);
        self.pipe.lock().await.write_all(format!("{message}\0").as_bytes()).await?;
        Ok(answer)
    }

    /// Keeps something that happened for the next result.
    pub fn note(&self, text: String) {
        let (mut notes, text) = (self.notes.lock(), clip(&text, 400));
        if notes.len() < MAX_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }

    pub fn take_notes(&self) -> String {
        self.notes.lock().drain(..).map(|note| format!("\n[{note}]")).collect()
    }

    pub async fn listen(self: Arc<Self>, pipe: OwnedReadHalf) {
        let mut messages = FramedRead::new(pipe, AnyDelimiterCodec::new_with_max_length(vec![0], vec![0], MAX_MESSAGE));
        while let Some(Ok(bytes)) = messages.next().await {
            let message: Value = from_javascript(&bytes).unwrap_or_default();
            match message["id"].as_u64().and_then(|id| self.waiting.remove(&id)) {
                Some((_, waiter)) => drop(waiter.send(message)),
                None => drop(self.on_event(&message).await),
            }
        }
        self.closed.cancel();
    }

    async fn on_event(&self, event: &Value) -> Result<()> {
        let (session, params) = (event.get("sessionId"), &event["params"]);
        match string(&event["method"]) {
            // A new tab waits to be set up, so that not even a popup can open a dialog that nobody sees.
            "Target.attachedToTarget" => {
                for (method, arguments) in [
                    ("Page.enable", json!({})),
                    ("Runtime.enable", json!({})),
                    ("Page.addScriptToEvaluateOnNewDocument", json!({"source": ONLINE})),
                    viewport(1280, 800),
                    ("Runtime.runIfWaitingForDebugger", json!({})),
                ] {
                    self.post(params.get("sessionId"), method, arguments).await?;
                }
                self.sessions.insert(params["targetInfo"]["targetId"].clone(), params["sessionId"].clone());
            }
            "Target.detachedFromTarget" => drop(self.sessions.remove(&params["targetId"])),
            "Page.frameStartedLoading" => drop(self.loading.insert(params["frameId"].clone())),
            "Page.frameStoppedLoading" => drop(self.loading.remove(&params["frameId"])),
            "Runtime.exceptionThrown" => self.note(format!("page error: {}", thrown(&params["exceptionDetails"]))),
            "Runtime.consoleAPICalled" if params["type"] == "error" => {
                self.note(format!("console.error: {}", shown(&params["args"][0])));
            }
            "Page.javascriptDialogOpening" => {
                self.note(format!("accepted a dialog: {}", params["message"]));
                self.post(session, "Page.handleJavaScriptDialog", json!({"accept": true})).await?;
            }
            "Fetch.requestPaused" => {
                let allowed = self.may_read(string(&params["request"]["url"]));
                let allowed = allowed.inspect_err(|error| self.note(format!("refused: {error:#}"))).is_ok();
                let method = if allowed { "Fetch.continueRequest" } else { "Fetch.failRequest" };
                self.post(session, method, json!({"requestId": params["requestId"], "errorReason": "AccessDenied"}))
                    .await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Holds a `file:` URL to the rules of the file tools.
    fn may_read(&self, url: &str) -> Result<()> {
        let path = Url::parse(url)?.to_file_path().ok().context("that file is on another machine")?;
        let path = path.strip_prefix(&self.root).unwrap_or(&path).to_str().context("that path is not UTF-8")?;
        ensure!(!self.guard.resolve(path, Access::Read)?.absolute().is_dir(), "{url} is a folder; use file_read");
        Ok(())
    }
}

/// The call that sets a tab's size.
pub fn viewport(width: u16, height: u16) -> (&'static str, Value) {
    let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
    ("Emulation.setDeviceMetricsOverride", metrics)
}

/// A JavaScript value as text.
pub fn shown(object: &Value) -> String {
    plain(object.get("value").or(object.get("description")).unwrap_or(&object["type"]))
}

/// An exception's message, and the first place in its stack.
pub fn thrown(details: &Value) -> String {
    let text = shown(&details["exception"]);
    text.lines().take(2).map(str::trim).filter(|line| !line.contains("<anonymous>")).collect::<Vec<_>>().join(" ")
}
