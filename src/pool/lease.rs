//! One conversation's claim on a backend, and its requests with their retries and escalation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Pool;
use super::actor::Request as ToPool;
use super::admission::{Bid, Outcome, Served};
use super::members::Member;
use super::quality;
use super::route::{Candidate, Note, Ranking, Topic};
use crate::config::Mode;
use crate::llm::{Error, ErrorKind, Extras, Request};
use crate::protocol::{Delta, Reply, Usage};

/// A backend that failed is avoided for this many times the first wait between tries.
const REST: u64 = 20;
/// An account that is out of credit is avoided this many times as long.
const QUOTA: u32 = 60;
/// The most replies that the quality gate asks for, and the most tries that a relayed request gets in all.
const ATTEMPTS: u32 = 3;
/// The longest that a relayed request waits to try again. Past that, its own program decides.
const RELAY_WAIT: Duration = Duration::from_secs(2);

/// A conversation's place in the pool. Dropping it, as a crash does, gives the place up.
pub struct Lease {
    pool: Pool,
    id: u64,
    rank: u32,
    /// The backend that holds its cache, and the messages in its last answered request.
    home: Option<(usize, usize)>,
    topic: Topic,
    /// Whether a model has failed at its work.
    escalated: bool,
    /// The model of its last reply, if the pool knows that model.
    author: Option<Candidate>,
}

/// Keeps an agent on the list of those that wait, until it is admitted or dies.
struct Queued<'a>(&'a Pool, String);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.queued.remove(&self.1);
    }
}

/// A reply, and how it came about.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The reply.
    pub reply: Reply,
    /// What a relayed request wants besides.
    pub extras: Extras,
    /// The model that wrote it.
    pub model: String,
    /// The requests that it took.
    pub attempts: u32,
    /// Why it fails the quality gate, if no attempt passed.
    pub flaw: Option<&'static str>,
    /// The time until its first token, and from then until its last.
    pub times: [Duration; 2],
}

/// Hears the pieces of a reply, each with the model that writes it.
pub type Listener<'a> = dyn FnMut(&str, Delta) + Send + 'a;

impl Pool {
    /// Whether the request of the agent with this id is waiting for its turn.
    pub fn holds_back(&self, agent: &str) -> bool {
        self.queued.contains(agent)
    }

    /// Opens a conversation. Of those that have not started, a higher `rank` goes first.
    pub fn lease(&self, rank: u32) -> Lease {
        let (pool, id) = (self.clone(), fastrand::u64(..));
        Lease { pool, id, rank, home: None, topic: Topic::default(), escalated: false, author: None }
    }

    /// Posts `body`, which is no chat, to the backend that serves its `model` when that has room. A `path` such as
    /// `/infill` starts at the server's root, and one such as `embeddings` at its API. The request is not retried.
    ///
    /// The error is a [`Halt`](crate::protocol::Halt) if there is no backend, else an [`Error`].
    pub async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.ready().await?;
        let (lease, member) = (self.lease(0), self.choices(body["model"].as_str()).await.swap_remove(0));
        self.link.call(|reply| ToPool::Admit(lease.id, None, vec![(member.index, member.limits())], reply)).await;
        Ok(member.backend.post(path, body).await?)
    }
}

impl Lease {
    /// The same conversation, routed as work on `task`. `failed`: an earlier attempt at that did not succeed.
    pub fn about(mut self, task: &str, failed: bool) -> Self {
        (self.topic, self.escalated) = (Topic::of(task), failed);
        self
    }

    /// Gives the place up until the next request, which still goes to the same backend.
    pub fn step_aside(&self) {
        self.pool.link.cast(ToPool::Release(self.id));
    }

    /// Takes the verdict of the checks on the conversation's work. After a failure, its model is chosen afresh.
    pub fn checked(&mut self, passed: bool) {
        if self.pool.has_choice() {
            self.judge(passed);
            crate::supervise::blocking(|| self.pool.ledger.save());
        }
    }

    fn judge(&mut self, passed: bool) {
        if let Some(author) = self.author.clone() {
            self.pool.ledger.note(Note::Outcome(author, self.topic.clone(), passed));
        }
        if !passed && self.pool.has_choice() {
            (self.escalated, self.author) = (true, None);
        }
    }

    /// Sends `request` when its turn comes, and again, there or elsewhere, while the failure is one that passes.
    pub async fn ask(&mut self, request: &mut Request, on: &mut (dyn FnMut(Delta) + Send)) -> Result<Reply, Error> {
        Ok(self.answer(request, &mut |_, delta| on(delta)).await?.reply)
    }

    /// The same in full. A reply that fails the quality gate is asked for again: of another model if there is one, and
    /// of the same one only for a relayed request, since an agent has better remedies.
    pub async fn answer(&mut self, request: &mut Request, on: &mut Listener<'_>) -> Result<Answer, Error> {
        let (relayed, streams) = request.relayed.as_ref().map_or((false, false), |relayed| (true, relayed.streams));
        let (mut attempts, mut failures, mut tried, mut spent, mut flawed) = (0, 0, Vec::new(), Vec::new(), None);
        loop {
            let (asked, mut shown) = (Instant::now(), false);
            let member = self.admit(request, &spent, &tried).await?;
            let on = &mut |model: &str, delta| {
                shown |= streams && !matches!(delta, Delta::Prefill { .. });
                on(model, delta);
            };
            let sent = self.send(&member, request, asked.elapsed(), on).await;
            // A full cache is the pool's own misjudgement.
            attempts += u32::from(!matches!(sent, Err(Error { kind: ErrorKind::CacheFull, .. })));
            let is_last = relayed && (shown || attempts >= ATTEMPTS);
            let error = match sent {
                Ok(answer) => {
                    let answer = Answer { attempts, ..answer };
                    spent.push(answer.model.clone());
                    let again = answer.flaw.filter(|_| !is_last && spent.len() < ATTEMPTS as usize);
                    let again = again.filter(|_| relayed || self.pool.has_other(request, &spent));
                    // For an agent, success is what the checks say.
                    if relayed || answer.flaw.is_some() && self.pool.has_choice() {
                        self.judge(answer.flaw.is_none());
                    }
                    let Some(flaw) = again else { return Ok(answer) };
                    self.pool.say(format!("asking again, as the reply of {} fails the gate: {flaw}", answer.model));
                    flawed = Some(answer);
                    continue;
                }
                Err(error) => error,
            };
            tried.push(member.index);
            let mut moves = false;
            if let Some(rest) = self.rest(&error, request) {
                member.rest(rest, matches!(error.kind, ErrorKind::RateLimit { after: Some(_) }));
                let others = self.pool.choices(request.model.as_deref()).await;
                moves = others.iter().any(|other| !tried.contains(&other.index));
                // One that has failed before is still a better bet than one that is out for long.
                let is_out = others.iter().all(|other| other.index != member.index);
                if !moves && is_out && failures < self.pool.project.config.retry.max_retries {
                    (moves, failures) = (true, failures + 1);
                }
            } else if relayed && matches!(error.kind, ErrorKind::Overflow { .. }) && request.model.is_none() {
                let (others, window) = (self.pool.choices(None).await, member.backend.info().window);
                moves = others.iter().any(|other| other.backend.info().window > window);
                request.prompt_tokens = Some(window);
            }
            if moves && !is_last {
                self.home = None;
                self.pool.say(format!("trying another backend: {error}"));
                continue;
            }
            let wait = self.back_off(&error, failures).filter(|wait| !is_last && (!relayed || *wait <= RELAY_WAIT));
            let Some(wait) = wait else { return flawed.filter(|_| !shown).ok_or(error) };
            self.pool.say(format!("trying again in {wait:.1?}: {error}"));
            failures += 1;
            tokio::time::sleep(wait).await;
        }
    }

    /// Waits for a place: at home if the request may go there, else wherever the best model has room first.
    async fn admit(&self, request: &mut Request, spent: &[String], tried: &[usize]) -> Result<Arc<Member>, Error> {
        let _queued = request.caller.as_ref().map(|caller| {
            self.pool.queued.insert(caller.id.clone());
            Queued(&self.pool, caller.id.clone())
        });
        let start = Request { system: request.system.clone(), tools: request.tools.clone(), ..Request::default() };
        let shares = request.relayed.as_ref().is_none_or(|relayed| relayed.shares_opening);
        let bid = Bid {
            tokens: request.prompt_tokens.unwrap_or_else(|| request.estimate()),
            shared: if shares { start.estimate() } else { 0 },
            continues: self.home.is_some_and(|(_, messages)| request.messages.len() > messages),
            rank: self.rank,
        };
        loop {
            let mut choices = self.pool.choices(request.model.as_deref()).await;
            if request.relayed.is_some() {
                Member::open_to_requests(&mut choices, RELAY_WAIT)?;
            }
            // When all are resting, one that has not failed this request yet is the better bet.
            if choices.iter().any(|member| !tried.contains(&member.index)) {
                choices.retain(|member| member.is_well() || !tried.contains(&member.index));
            }
            let ranking = self.narrow(&mut choices, request, bid.tokens, spent);
            let limits = || choices.iter().map(|member| (member.index, member.limits())).collect();
            let (index, slot) = self.pool.link.call(|reply| ToPool::Admit(self.id, Some(bid), limits(), reply)).await;
            request.slot = slot;
            // The backend may have failed, or been restarted, during the wait.
            let choices = self.pool.choices(request.model.as_deref()).await;
            if let Some(member) = choices.into_iter().find(|member| member.index == index) {
                if let Some(ranking) = ranking {
                    self.pool.ledger.note(Note::Choice(member.candidate.model.clone(), ranking));
                }
                return Ok(member);
            }
        }
    }

    /// Leaves in `choices` those that the request should queue at, and gives the ranking if it took one.
    fn narrow(
        &self,
        choices: &mut Vec<Arc<Member>>,
        request: &Request,
        tokens: u64,
        spent: &[String],
    ) -> Option<Ranking> {
        let is_home = |member: &Member| self.home.is_some_and(|(index, _)| index == member.index) && member.is_well();
        let routed = request.model.is_none() && (request.relayed.is_some() || self.pool.has_choice());
        let mut ranking = None;
        if routed {
            let mut left_out = self.pool.members.borrow().left_out(choices);
            let mut prefer = |why: &str, keeps: &dyn Fn(&Member) -> bool| {
                if choices.iter().any(|member| keeps(member)) {
                    let out = choices.extract_if(.., |member| !keeps(member));
                    left_out.extend(out.map(|member| (member.candidate.model.clone(), why.into())));
                }
            };
            prefer("its window is too small", &|member| member.backend.info().window > tokens);
            prefer("it has just failed", &|member| !spent.contains(&member.candidate.model));
            if self.author.is_none() || !choices.iter().any(|member| is_home(member)) {
                let candidates = choices.iter().map(|member| member.candidate.clone()).collect();
                let mut ranked = self.pool.ledger.read(|learnt| learnt.rank(&self.topic, self.escalated, candidates));
                choices.retain(|member| ranked.favours(&member.candidate.model));
                ranked.left_out.append(&mut left_out);
                ranking = Some(ranked);
            }
        }
        if choices.iter().any(|member| is_home(member)) {
            choices.retain(|member| is_home(member));
        }
        ranking
    }

    async fn send(
        &mut self,
        member: &Member,
        request: &Request,
        waited: Duration,
        on: &mut Listener<'_>,
    ) -> Result<Answer, Error> {
        if let Some(primer) = member.primer.as_ref().filter(|_| request.relayed.is_none()) {
            primer.prime(&member.backend, self.id, request).await;
        }
        let model = request.model.as_ref().unwrap_or(&member.candidate.model);
        // Blanks are held back until more follows, so that a reply of nothing else can still be replaced.
        let (sent, mut first_token, mut blanks) =
            (Instant::now(), None, request.relayed.as_ref().map(|_| String::new()));
        let mut timed = |delta| {
            first_token.get_or_insert_with(|| sent.elapsed());
            match (delta, &mut blanks) {
                (Delta::Text(text), Some(held)) if text.trim().is_empty() => *held += &text,
                (Delta::Text(text), Some(_)) => on(model, Delta::Text(blanks.take().unwrap_or_default() + &text)),
                (delta, _) => on(model, delta),
            }
        };
        let exchanged = member.backend.exchange(request, &mut timed).await;
        let (took, usage) = (sent.elapsed(), exchanged.as_ref().map(|(reply, _)| reply.usage));
        let first_token = first_token.unwrap_or(took);
        self.pool.metrics.count(&member.backend.info(), usage.ok(), waited, took);
        let outcome = match usage.map_err(|error| error.kind) {
            Ok(Usage { prompt, cached, completion }) => {
                self.home = Some((member.index, request.messages.len()));
                self.author = (*model == member.candidate.model).then(|| member.candidate.clone());
                Outcome::Served(Served { prompt, cached, completion, first_token })
            }
            Err(ErrorKind::CacheFull) => Outcome::CacheFull,
            Err(ErrorKind::Busy { .. } | ErrorKind::RateLimit { .. }) => Outcome::Busy,
            Err(_) => Outcome::Failed,
        };
        self.pool.link.cast(ToPool::Finished(self.id, outcome));
        let (reply, extras) = exchanged?;
        let capped = request.max_tokens.or(self.pool.project.config.max_tokens).is_some();
        let flaw = quality::flaw(request, &reply, &extras, capped);
        Ok(Answer { reply, extras, model: model.clone(), attempts: 1, flaw, times: [first_token, took - first_token] })
    }

    /// How long to avoid a backend after `error`, if another might do better.
    fn rest(&self, error: &Error, request: &Request) -> Option<Duration> {
        let usual = Duration::from_millis(self.pool.project.config.retry.base_delay_ms.saturating_mul(REST));
        match error.kind {
            ErrorKind::RateLimit { after } | ErrorKind::Busy { after } => Some(after.unwrap_or(usual)),
            ErrorKind::Quota => Some(usual.saturating_mul(QUOTA)),
            // The backend has lost its own model, or has no room for it.
            ErrorKind::Fatal if request.model.is_none() && matches!(error.status, Some(404 | 500..)) => {
                Some(usual.saturating_mul(QUOTA))
            }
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
        self.step_aside();
    }
}
