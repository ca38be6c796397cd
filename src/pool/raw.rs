//! Requests that are no chat, such as infill and embeddings.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Pool;

impl Pool {
    /// Posts `body`, with the key, to the backend that serves its `model`. A `path` such as `/infill` starts at the
    /// server's root, and one such as `embeddings` at its API. The request takes no turn and is not retried.
    ///
    /// The error is a [`Halt`](crate::protocol::Halt) if there is no backend, else an [`llm::Error`](crate::llm::Error).
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.ready().await?;
        let members = self.choices(body["model"].as_str()).await;
        Ok(members.first().context("there is no backend")?.backend.post(path, body).await?)
    }
}
