//! Reads the prompt that agents share once, and copies it to each slot of foxden's own server.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::Mutex;

use super::Server;
use crate::config::Secret;
use crate::llm::{Backend, Request};

/// A larger opening would make a file of gigabytes.
const LONGEST: u64 = 8192;
const FILE: &str = "prefix";

/// Fills slots that have not been used. A failure costs only the reading that it would have saved.
pub struct Primer {
    root: String,
    key: Secret,
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    first: Option<u64>,
    saved: Option<bool>,
    used: HashSet<usize>,
}

impl Primer {
    /// A primer for `server`.
    pub fn new(server: &Server) -> Self {
        let root = server.url().trim_end_matches("/v1").into();
        Self { root, key: server.key(), folder: server.slot_folder().into(), state: Mutex::default() }
    }

    /// Prepares the slot of `request`, which `conversation` is about to send.
    pub async fn prime(&self, backend: &Backend, conversation: u64, request: &Request) {
        let Some(slot) = request.slot else { return };
        let mut state = self.state.lock().await;
        let opening = request.messages.len() == 1 && request.prefill.is_none() && request.estimate() <= LONGEST;
        // The first conversation is a lone agent or the planner. The second is the first of several alike.
        if opening && *state.first.get_or_insert(conversation) != conversation && state.saved.is_none() {
            let read = Request { max_tokens: Some(1), slot: Some(0), caller: None, ..request.clone() };
            state.saved = Some(backend.chat(&read, &mut |_| {}).await.is_ok() && self.act(0, "save").await.is_ok());
            state.used.insert(0);
        }
        if state.used.insert(slot) && state.saved == Some(true) {
            let _ = self.act(slot, "restore").await;
        }
    }

    async fn act(&self, slot: usize, action: &str) -> reqwest::Result<()> {
        let client =
            crate::llm::http_client().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(60)).build()?;
        let post = client.post(format!("{}/slots/{slot}?action={action}", self.root)).bearer_auth(&self.key.0);
        post.json(&serde_json::json!({ "filename": FILE })).send().await?.error_for_status().map(drop)
    }
}

impl Drop for Primer {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.folder.join(FILE));
    }
}
