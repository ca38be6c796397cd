//! One conversation's claim on the backend, and its requests with their retries.

use std::time::Duration;

use super::Pool;
use super::actor::Request as ToPool;
use super::admission::Bid;
use crate::config::Mode;
use crate::llm::{Error, ErrorKind, Request};
use crate::protocol::{Delta, Event, Reply};

/// A conversation's place in the pool. Dropping it, as a crash does, gives the place up.
pub struct Lease {
    pool: Pool,
    id: u64,
    rank: u32,
}

impl Pool {
    /// Opens a conversation. Of those that have not started, a higher `rank` goes first.
    pub fn lease(&self, rank: u32) -> Lease {
        Lease { pool: self.clone(), id: fastrand::u64(..), rank }
    }
}

impl Lease {
    /// Sends `request` when its turn comes, and again while the failure is one that passes.
    pub async fn ask(&mut self, request: &mut Request, on: &mut (dyn FnMut(Delta) + Send)) -> Result<Reply, Error> {
        let bid = Bid { tokens: request.prompt_tokens.unwrap_or_else(|| request.estimate()), rank: self.rank };
        let mut failures = 0;
        loop {
            let slot = self.pool.link.call(|reply| ToPool::Admit(self.id, bid, reply)).await;
            let backend = self.pool.backend().await;
            request.slot = backend.info().pin_slots.then_some(slot);
            let answer = backend.chat(request, on).await;
            if answer.as_ref().is_err_and(|error| error.kind == ErrorKind::CacheFull) {
                self.pool.link.cast(ToPool::CacheFull);
            }
            self.pool.link.cast(ToPool::Finished(self.id));
            let Some(wait) = answer.as_ref().err().and_then(|error| self.back_off(error, failures)) else {
                return answer;
            };
            if let Err(error) = answer {
                self.pool.journal.show(Event::Note { text: format!("trying again in {wait:.1?}: {error}") });
            }
            failures += 1;
            tokio::time::sleep(wait).await;
        }
    }

    /// How long to wait before trying again, if that can help.
    fn back_off(&self, error: &Error, failures: u32) -> Option<Duration> {
        let config = &self.pool.project.config;
        let asked = match error.kind {
            ErrorKind::RateLimit { after } | ErrorKind::Busy { after } => after,
            ErrorKind::Unreachable | ErrorKind::Interrupted | ErrorKind::CacheFull => None,
            ErrorKind::Overflow { .. }
            | ErrorKind::TooLarge
            | ErrorKind::Quota
            | ErrorKind::Auth
            | ErrorKind::Fatal => {
                return None;
            }
        };
        let doubled = config.retry.base_delay_ms.saturating_mul(1 << failures.min(20)).min(config.retry.max_delay_ms);
        // Jitter keeps agents that failed together from coming back together.
        let own = Duration::from_millis(fastrand::u64(doubled / 2..=doubled));
        (failures < config.retry.max_retries || config.mode == Mode::Daemon)
            .then_some(asked.unwrap_or_default().max(own))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.link.cast(ToPool::Release(self.id));
    }
}
