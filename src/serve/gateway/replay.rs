//! Answers a repeated request from the journal.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::http::StatusCode;
use axum::http::request::Parts;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use super::guard::header;
use super::{Fault, Fields};
use crate::config::{Dirs, digest};
use crate::journal::Answers;
use crate::supervise::blocking;

/// The answers to requests that had an idempotency key.
pub struct Replays {
    answers: Answers,
    /// By key, for the requests in hand.
    turns: Mutex<HashMap<String, Weak<Turn<()>>>>,
}

/// The sole right to answer under one key.
pub struct Claim {
    answers: Answers,
    key: String,
    request: String,
    /// The answer that was given before.
    pub earlier: Option<String>,
    _turn: OwnedMutexGuard<()>,
}

fn broken(error: anyhow::Error) -> Fault {
    Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "journal_failed", format!("{error:#}"))
}

impl Replays {
    pub fn new(dirs: &Dirs) -> Self {
        Self { answers: Answers::of(&dirs.state), turns: Mutex::default() }
    }

    /// Claims the request's key, if it has one, once no other request with that key is in hand.
    pub async fn claim(&self, head: &Parts, body: &Fields) -> Result<Option<Claim>, Fault> {
        let key = ["idempotency-key", "x-idempotency-key"].iter().find_map(|name| header(&head.headers, name));
        let Some(key) = key.map(|key| digest(key.as_bytes())) else { return Ok(None) };
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(key.clone(), Arc::downgrade(&turn));
            turn
        };
        let _turn = turn.lock_owned().await;
        let mut request = json!([head.uri.path(), body]);
        request.sort_all_objects();
        let request = digest(request.to_string().as_bytes());
        let (asked, earlier) = blocking(|| self.answers.find(&key)).map_err(broken)?.unzip();
        if asked.is_some_and(|asked| asked != request) {
            let message = "This Idempotency-Key was used for another request. Give each request its own.";
            return Err(Fault::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", message));
        }
        Ok(Some(Claim { answers: self.answers.clone(), key, request, earlier, _turn }))
    }
}

impl Claim {
    /// Makes `answer` durable.
    pub fn keep(self, answer: &str) -> Result<(), Fault> {
        blocking(|| self.answers.add(&self.key, &self.request, answer)).map_err(broken)
    }
}
