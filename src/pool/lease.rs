//! One conversation's claim on a backend, and its requests with their retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Pool;
use super::actor::Request as ToPool;
use super::admission::{Bid, Outcome, Served};
use super::members::Member;
use crate::config::Mode;
use crate::llm::{Error, ErrorKind, Request};
use crate::protocol::{Delta, Event, Reply, Usage};

/// A backend that failed is avoided for this many times the first wait between tries.
const REST: u64 = 20;

/// A conversation's place in the pool. Dropping it, as a crash does, gives the place up.
pub struct Lease {
    pool: Pool,
    id: u64,
    rank: u32,
    /// The backend that holds its cache, and the messages in its last answered request.
    home: Option<(usize, usize)>,
}

/// Keeps an agent on the list of those that wait, until it is admitted or dies.
struct Queued<'a>(&'a Pool, String);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.queued.remove(&self.1);
    }
}

impl Pool {
    /// Whether the request of the agent with this id is waiting for its turn.
    pub fn holds_back(&self, agent: &str) -> bool {
        self.queued.contains(agent)
    }

    /// Opens a conversation. Of those that have not started, a higher `rank` goes first.
    pub fn lease(&self, rank: u32) -> Lease {
        Lease { pool: self.clone(), id: fastrand::u64(..), rank, home: None }
    }
}

impl Lease {
    /// Sends `request` when its turn comes, and again, there or elsewhere, while the failure is one that passes.
    pub async fn ask(&mut self, request: &mut Request, on: &mut (dyn FnMut(Delta) + Send)) -> Result<Reply, Error> {
        let (mut failures, mut tried) = (0, Vec::new());
        loop {
            let asked = Instant::now();
            let member = self.admit(request).await;
            let error = match self.send(&member, request, asked.elapsed(), on).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            tried.push(member.index);
            let text = |what: &str| Event::Note { text: format!("{what}: {error}") };
            if let Some(rest) = self.rest(&error) {
                member.rest(rest);
                let others = self.pool.choices(request.model.as_deref()).await;
                if others.iter().any(|other| !tried.contains(&other.index)) {
                    self.home = None;
                    self.pool.journal.show(text("trying another backend"));
                    continue;
                }
            }
            let Some(wait) = self.back_off(&error, failures) else { return Err(error) };
            self.pool.journal.show(text(&format!("trying again in {wait:.1?}")));
            failures += 1;
            tokio::time::sleep(wait).await;
        }
    }

    /// Waits for a place: at home if the request may go there, else wherever there is room first.
    async fn admit(&self, request: &mut Request) -> Arc<Member> {
        let _queued = request.caller.as_ref().map(|caller| {
            self.pool.queued.insert(caller.id.clone());
            Queued(&self.pool, caller.id.clone())
        });
        let start = Request { system: request.system.clone(), tools: request.tools.clone(), ..Request::default() };
        let bid = Bid {
            tokens: request.prompt_tokens.unwrap_or_else(|| request.estimate()),
            shared: start.estimate(),
            continues: self.home.is_some_and(|(_, messages)| request.messages.len() > messages),
            rank: self.rank,
        };
        loop {
            let mut choices = self.pool.choices(request.model.as_deref()).await;
            let is_home = |member: &Arc<Member>| self.home.is_some_and(|(index, _)| index == member.index);
            if choices.iter().any(|member| is_home(member) && member.is_well()) {
                choices.retain(is_home);
            }
            let limits = || choices.iter().map(|member| (member.index, member.limits())).collect();
            let (index, slot) = self.pool.link.call(|reply| ToPool::Admit(self.id, bid, limits(), reply)).await;
            request.slot = slot;
            // The backend may have failed, or been restarted, during the wait.
            let choices = self.pool.choices(request.model.as_deref()).await;
            if let Some(member) = choices.into_iter().find(|member| member.index == index) {
                return member;
            }
        }
    }

    async fn send(
        &mut self,
        member: &Member,
        request: &Request,
        waited: Duration,
        on: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, Error> {
        if let Some(primer) = &member.primer {
            primer.prime(&member.backend, self.id, request).await;
        }
        let (sent, mut first_token) = (Instant::now(), None);
        let mut timed = |delta| {
            first_token.get_or_insert_with(|| sent.elapsed());
            on(delta);
        };
        let answer = member.backend.chat(request, &mut timed).await;
        let usage = answer.as_ref().ok().map(|reply| reply.usage);
        self.pool.metrics.count(&member.backend.info(), usage, waited, sent.elapsed());
        let outcome = match answer.as_ref().map(|reply| reply.usage).map_err(|error| error.kind) {
            Ok(Usage { prompt, cached, completion }) => {
                self.home = Some((member.index, request.messages.len()));
                let first_token = first_token.unwrap_or_else(|| sent.elapsed());
                Outcome::Served(Served { prompt, cached, completion, first_token })
            }
            Err(ErrorKind::CacheFull) => Outcome::CacheFull,
            Err(ErrorKind::Busy { .. } | ErrorKind::RateLimit { .. }) => Outcome::Busy,
            Err(_) => Outcome::Failed,
        };
        self.pool.link.cast(ToPool::Finished(self.id, outcome));
        answer
    }

    /// How long to avoid a backend after `error`, if another might do better.
    fn rest(&self, error: &Error) -> Option<Duration> {
        let usual = Duration::from_millis(self.pool.project.config.retry.base_delay_ms.saturating_mul(REST));
        match error.kind {
            ErrorKind::RateLimit { after } | ErrorKind::Busy { after } => Some(after.unwrap_or(usual)),
            ErrorKind::Overflow { .. } | ErrorKind::CacheFull | ErrorKind::Fatal => None,
            _ => Some(usual),
        }
    }

    /// How long to wait before trying again, if that can help.
    fn back_off(&self, error: &Error, failures: u32) -> Option<Duration> {
        let config = &self.pool.project.config;
        let asked = match error.kind {
            ErrorKind::RateLimit { after } | ErrorKind::Busy { after } => after,
            ErrorKind::Unreachable | ErrorKind::Interrupted | ErrorKind::CacheFull => None,
            _ => return None,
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
