//! The coordinator's side: offers a writer's turn to the workers, journals what they do, and takes in the result.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, Notify, oneshot};
use tokio::time::timeout;

use super::broker::Broker;
use super::post::{Log, Post};
use super::roll::{self, remark};
use super::story::Story;
use super::wire::{Order, Word, fresh, is_step_of, plain};
use crate::agent::{Crew, report_on, vet};
use crate::config::{Config, Safety, SwarmSettings};
use crate::protocol::{Assignment, Charter, Event, Halt, Outcome, Rev, Verdict};
use crate::supervise::blocking;
use crate::swarm::Remote;
use crate::tools::Commons;

/// How long a log goes unread when nothing says that it has grown.
const POLL: Duration = Duration::from_secs(1);

/// Sends a run's writers to workers. Put it in [`Launch::remote`](crate::swarm::Launch::remote).
pub struct Dispatcher {
    broker: Broker,
    /// Held while an order is written, so that a bundle that several need is sent once.
    desk: Mutex<()>,
    news: Notify,
}

/// One agent's turn.
struct Turn<'a> {
    crew: &'a Crew,
    commons: &'a Commons,
    post: Post,
    assignment: Assignment,
    story: Story,
}

impl Dispatcher {
    /// A dispatcher for one run at a time.
    pub fn new(broker: Broker) -> Self {
        Self { broker, desk: Mutex::default(), news: Notify::new() }
    }

    fn post(&self, commons: &Commons) -> Post {
        Post { broker: self.broker.clone(), run: commons.charter.run.clone() }
    }

    async fn see_through(&self, mut turn: Turn<'_>) -> Result<()> {
        let journal = &turn.commons.journal;
        turn.story.catch_up(journal);
        loop {
            let Some(order) = turn.story.order.take() else {
                let _desk = self.desk.lock().await;
                let reason = |error| format!("cannot hand work to {}: {error:#}", self.broker.address);
                turn.offer().await.map_err(|error| Halt { verdict: Verdict::Aborted, reason: reason(error) })?;
                self.news.notify_one();
                continue;
            };
            match turn.follow(&order).await.map_err(Halt::within) {
                Ok(end) => {
                    journal.record(end).await;
                    return Ok(());
                }
                Err(Ok(halt)) => return Err(halt.into()),
                Err(Err(why)) => {
                    remark(turn.commons, &format!("{} is offered again: {why:#}", turn.assignment.task.id)).await
                }
            }
        }
    }
}

impl Remote for Dispatcher {
    fn address(&self) -> String {
        self.broker.address.clone()
    }

    fn attend<'a>(&'a self, commons: &'a Commons) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Some(warning) = self.broker.exposure() {
                commons.journal.note(warning).await;
            }
            if let Err(error) = roll::call(&self.post(commons), &self.news, commons).await {
                let reason = format!("cannot call for workers: {error}");
                commons.journal.record(Event::Halted { verdict: Verdict::Aborted, reason }).await;
            }
        })
    }

    fn turn<'a>(&'a self, crew: &'a Crew, assignment: Assignment) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let story = Story::new(&assignment).context("only an agent with a worktree can work elsewhere")?;
            let (commons, post) = (&*crew.commons, self.post(&crew.commons));
            self.see_through(Turn { crew, commons, post, assignment, story }).await
        })
    }

    fn wind_up<'a>(&'a self, commons: &'a Commons) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.post(commons).close().await })
    }
}

impl Turn<'_> {
    /// Puts the turn on the queue. The journal hears of it last: an order that it lacks is only never read.
    async fn offer(&mut self) -> Result<()> {
        let (commons, id) = (self.commons, fresh());
        self.story.catch_up(&commons.journal);
        self.post.open(Duration::from_secs(commons.config().swarm.redelivery_secs.clamp(1, 3600))).await?;
        let (mut origin, mut planned) = (None, Vec::new());
        for entry in commons.journal.read(&mut 0) {
            match &entry.event {
                Event::Baseline { rev, .. } => origin = origin.or(Some(rev.clone())),
                Event::Planned { tasks } => planned.extend(tasks.clone()),
                _ => {}
            }
        }
        let (span, role) = (&self.story.span, self.crew.roles.get(&self.assignment.role)?);
        let origin = self.share(origin.as_ref().unwrap_or(&span.before), None).await?;
        let order = Order {
            charter: Charter { config: portable(commons)?, ..commons.charter.clone() },
            assignment: self.assignment.clone(),
            brief: role.brief.clone(),
            tools: role.tools.clone(),
            writes: role.writes.clone(),
            running: commons.scopes.running(),
            history: self.story.past.iter().map(|entry| entry.event.clone()).collect(),
            report: report_on(commons, &span.before).unwrap_or_default(),
            base: self.share(&span.before, Some(&origin)).await?,
            work: self.share(&span.after, Some(&origin)).await?,
            planned,
            origin,
        };
        self.post.put(&id, &serde_json::to_vec(&order)?).await?;
        self.post.enqueue(&id).await?;
        commons.journal.record(Event::Offered { agent: self.assignment.agent.clone(), order: id }).await;
        self.story.catch_up(&commons.journal);
        Ok(())
    }

    /// Makes sure that the broker has a bundle of `rev`, and gives the id under which it travels.
    async fn share(&self, rev: &Rev, since: Option<&Rev>) -> Result<Rev> {
        let workspace = &self.commons.workspace;
        let rev = blocking(|| workspace.shareable(rev))?;
        if !self.post.has(&rev.0).await {
            self.post.put(&rev.0, &blocking(|| workspace.bundle(&rev, since))?).await?;
        }
        Ok(rev)
    }

    /// Journals the log of `order` from where the journal has got to, and gives the event that ends the turn.
    async fn follow(&mut self, order: &str) -> Result<Event> {
        let (journal, agent) = (&self.commons.journal, self.assignment.agent.clone());
        let (mut worker, claim) = self.story.claim.clone().unwrap_or_default();
        let (mut log, mut known) = (self.post.log(order, claim), self.story.steps.len());
        let (_wanted, mut live) = (withdraw_on_drop(log.clone()), log.listen("live").await?);
        loop {
            let word = log.next().await?;
            self.story.catch_up(journal);
            match word {
                Some(Word::Offered) => {}
                Some(Word::Claimed(name)) => {
                    (worker, known) = (plain(&name), 0);
                    let (agent, worker) = (agent.clone(), worker.clone());
                    journal.record(Event::Placed { agent, worker, claim: log.position }).await;
                }
                Some(Word::Event(event)) if known > 0 => known -= usize::from(is_step_of(&agent, &event)),
                Some(Word::Event(event)) => self.admit(&worker, self.commons.masker.mask_within(&*event)?).await,
                Some(Word::Done(bundle)) => {
                    return self.receive(&bundle).await.with_context(|| format!("refused the result of {worker}"));
                }
                Some(Word::Stopped(stop)) => {
                    return Ok(Event::Finished {
                        agent,
                        outcome: Outcome::Stopped(self.commons.masker.mask_within(&stop)?),
                    });
                }
                Some(Word::HandedBack(why)) => bail!("worker {worker} handed it back: {why}"),
                Some(Word::Withdrawn | Word::Stored(_)) => bail!("its order was withdrawn"),
                None => {
                    ensure!(log.end().await?.is_some(), "the broker no longer has its order");
                    if !self.story.said.is_empty() {
                        log.whisper("said", serde_json::to_vec(&self.story.said)?).await;
                    }
                    // The pieces of a reply come this way, and an empty message when the log has grown.
                    let pieces = async {
                        while let Some(message) = live.next().await
                            && let Ok(delta) = serde_json::from_slice(&message.payload)
                        {
                            journal.show(Event::Streamed { agent: agent.clone(), delta });
                        }
                    };
                    let _ = timeout(POLL, pieces).await;
                }
            }
        }
    }

    /// Journals an event from `worker`, if it is one that a worker may report.
    async fn admit(&self, worker: &str, event: Event) {
        let (Commons { journal, scopes, .. }, Assignment { agent, task, .. }) = (self.commons, &self.assignment);
        let stands = match &event {
            Event::Note { text } => return remark(self.commons, &format!("worker {worker}: {text}")).await,
            Event::Widened { task: claimant, path } => *claimant == task.id && scopes.claim(claimant, path) == Ok(true),
            event => is_step_of(agent, event),
        };
        if stands {
            journal.record(event).await;
        }
    }

    async fn receive(&self, bundle: &str) -> Result<Event> {
        let (bundle, story) = (self.post.get(bundle).await?, &self.story);
        blocking(|| {
            let rev = self.commons.workspace.unbundle(&bundle, Some(&story.span.before))?;
            let rev = self.commons.workspace.without_ignored(&story.span.before, &rev)?;
            vet(self.crew, &self.assignment, &story.whole(), rev)
        })
    }
}

/// The settings that belong to the task. Servers, keys, hooks and the sandbox are each machine's own.
fn portable(commons: &Commons) -> Result<Config> {
    let config = commons.config();
    let setup = config.swarm.setup.as_ref().map(|command| commons.unmasked(command)).transpose()?;
    Ok(Config {
        mode: config.mode,
        agent: config.agent.clone(),
        swarm: SwarmSettings { setup, ..SwarmSettings::default() },
        safety: Safety { denied_paths: config.safety.denied_paths.clone(), ..Safety::default() },
        ..Config::default()
    })
}

/// Stops the worker once the turn is dropped, as it is when it loses a race. A `kill -9` leaves the worker at work.
fn withdraw_on_drop(log: Log) -> oneshot::Sender<()> {
    let (wanted, dropped) = oneshot::channel();
    tokio::spawn(async move {
        let _ = dropped.await;
        log.withdraw().await
    });
    wanted
}
