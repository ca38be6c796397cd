//! Reads the prompt that agents share once, and copies it to each slot of foxden's own server.

use std::collections::HashSet;

use tokio::sync::Mutex;

use super::Server;
use crate::llm::{Backend, Request};

/// A larger opening would make a file of gigabytes.
const LONGEST: u64 = 8192;
const FILE: &str = "prefix";

/// Fills slots that have not been used. A failure costs only the reading that it would have saved.
pub struct Primer {
    server: Server,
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
        Self { server: server.clone(), state: Mutex::default() }
    }

    /// Prepares the slot of `request`, which `conversation` is about to send.
    pub async fn prime(&self, backend: &Backend, conversation: u64, request: &Request) {
        let Some(slot) = request.slot else { return };
        let mut state = self.state.lock().await;
        let opening = request.messages.len() == 1 && request.prefill.is_none() && request.estimate() <= LONGEST;
        // The first conversation is a lone agent or the planner. The second is the first of several alike.
        if opening && *state.first.get_or_insert(conversation) != conversation && state.saved.is_none() {
            let read = Request { max_tokens: Some(1), slot: Some(0), caller: None, ..request.clone() };
            let is_read = backend.chat(&read, &mut |_| {}).await.is_ok();
            state.saved = Some(is_read && self.server.slot(0, "save", FILE).await);
            state.used.insert(0);
        }
        if state.used.insert(slot) && state.saved == Some(true) {
            self.server.slot(slot, "restore", FILE).await;
        }
    }
}

impl Drop for Primer {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.server.slot_folder.join(FILE));
    }
}
