//! One order on a worker: claims it, takes the agent's turn in a run of its own, and reports to the order's log.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_nats::jetstream::AckKind;
use futures_util::StreamExt;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::post::{Delivery, Log, Post};
use super::wire::{Order, Word, fresh, is_step_of};
use super::worker::{Scratch, Worker};
use crate::agent::{Role, checks_for, report_on};
use crate::config::{AgentSettings, Config};
use crate::protocol::{Answer, Assignment, Command, Entry, Event, Outcome, Report, Rev, Span, Stop};
use crate::supervise::blocking;
use crate::swarm::{Launch, Run, history};
use crate::tools::Commons;
use crate::workspace::Workspace;

/// The heartbeats within one redelivery time.
const BEATS: u32 = 5;
/// How often a turn that has nothing to report looks whether it is still wanted.
const GLANCE: Duration = Duration::from_secs(1);
const STOPPING: &str = "it is shutting down";
const OVERTAKEN: &str = "the order was withdrawn, or has gone to another worker";
const NOBODY: &str = "Nobody can be asked on a worker. Do without it.";

/// An order that this worker has claimed.
pub struct Errand {
    worker: Arc<Worker>,
    scratch: Arc<Scratch>,
    log: Log,
}

/// A turn that is under way.
struct Begun {
    run: Run,
    agent: String,
    /// The order's base as it came, and without the files that this worker's rules deny.
    sent: Rev,
    base: Rev,
}

impl Errand {
    /// Sees an order through. If it cannot even say why not, the broker delivers the order again.
    pub async fn run(worker: Arc<Worker>, scratch: Arc<Scratch>, post: Post, delivery: Delivery) {
        let Delivery { message, redelivery } = delivery;
        let (log, pulse) = (post.log(&String::from_utf8_lossy(&message.payload), 0), message.clone());
        let heart = AbortOnDropHandle::new(tokio::spawn(async move {
            while pulse.ack_with(AckKind::Progress).await.is_ok() {
                sleep(redelivery / BEATS).await;
            }
        }));
        let (mut errand, mut run) = (Self { worker, scratch, log }, None);
        match errand.conclude(&mut run).await {
            Ok(()) => drop(message.ack().await),
            Err(error) if errand.check_claim().await.is_ok() => errand.fail("cannot report on", &error),
            Err(_) => errand.worker.say(format!("dropped a task of run {}: {OVERTAKEN}", post.run)),
        }
        drop(heart);
        if let Some(run) = run {
            let _ = run.close().await;
        }
    }

    /// Leaves the order's log with an ending, if it has none. The agent's run is left in `slot`, to be put away after.
    async fn conclude(&mut self, slot: &mut Option<Run>) -> Result<()> {
        let Some(end) = self.log.end().await? else { return Ok(()) };
        self.log.position = end.saturating_sub(1);
        if !matches!(self.log.next().await?, Some(Word::Offered | Word::Claimed(_) | Word::Event(_))) {
            return Ok(());
        }
        self.log.append(&Word::Claimed(self.worker.name.clone())).await?;
        let ending = match self.work(slot).await {
            Ok(ending) => ending,
            Err(error) => {
                self.check_claim().await?;
                self.fail("hands back", &error);
                Word::HandedBack(format!("{error:#}"))
            }
        };
        self.log.append(&ending).await
    }

    fn fail(&self, how: &str, error: &anyhow::Error) {
        let (run, hopeless) = (&self.log.post.run, self.scratch.mismatch.get().is_some_and(|found| !found.is_empty()));
        self.worker.say(format!("{how} a task of run {run}: {error:#}"));
        self.worker.strike(run, format!("{error:#}"), hopeless);
    }

    async fn work(&mut self, slot: &mut Option<Run>) -> Result<Word> {
        let worker = self.worker.clone();
        let begun = worker.stopping.run_until_cancelled(begin(&worker, &self.scratch, &self.log)).await;
        let Begun { run, agent, sent, base } = begun.context(STOPPING)??;
        let workspace = run.commons().workspace.clone();
        match self.attend(slot.insert(run), &agent, &base).await? {
            Outcome::Change(change) => {
                let after = change.span.map_or_else(|| base.clone(), |span| span.after);
                // The files that were withheld from the agent must not look deleted.
                let bundle = blocking(|| workspace.bundle(&workspace.merge(&base, &sent, &after)?.rev, Some(&sent)))?;
                let name = fresh();
                self.log.post.put(&name, &bundle).await?;
                Ok(Word::Done(name))
            }
            Outcome::Stopped(stop) => {
                ensure!(!matches!(stop, Stop::Model(_)) || worker.model_answers().await, stop);
                Ok(Word::Stopped(stop))
            }
            Outcome::Plan(_) | Outcome::Vote(_) => bail!("a worker only writes"),
        }
    }

    /// Passes on the events of `run` until the turn of `agent` ends.
    async fn attend(&mut self, run: &mut Run, agent: &str, base: &Rev) -> Result<Outcome> {
        let (mut said, mut steered, mut glances) = (self.log.listen("said").await?, 0, interval(GLANCE));
        glances.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let entry = tokio::select! {
                entry = run.next() => entry.context("its run has ended")?,
                Some(message) = said.next() => {
                    // Each message has all that the user has said in this turn.
                    let all: Vec<Entry> = serde_json::from_slice(&message.payload).unwrap_or_default();
                    for entry in all.into_iter().skip(steered) {
                        let Event::Said { text, .. } = entry.event else { break };
                        run.send(Command::Steer(agent.into(), text));
                        steered += 1;
                    }
                    continue;
                }
                _ = glances.tick() => {
                    self.check_claim().await?;
                    continue;
                }
                () = self.worker.stopping.cancelled() => bail!(STOPPING),
            };
            if let Event::Checked { report, .. } = &entry.event {
                let vouched = self.vouch_for(report, run.commons(), base);
                self.worker.stopping.run_until_cancelled(vouched).await.context(STOPPING)??;
            }
            match &entry.event {
                Event::Finished { outcome, .. } => return Ok(outcome.clone()),
                Event::Ended(summary) => bail!("{}", summary.reason),
                Event::Asked { id, .. } => run.send(Command::Answer(*id, Answer::No(NOBODY.into()))),
                Event::Streamed { delta, .. } => self.log.whisper("live", serde_json::to_vec(delta)?).await,
                event if is_step_of(agent, event) || matches!(event, Event::Note { .. } | Event::Widened { .. }) => {
                    let _ = self.worker.front_end.send(entry.clone());
                    self.log.append(&Word::Event(Box::new(event.clone()))).await?;
                }
                _ => {}
            }
        }
    }

    /// Fails if this machine, rather than the agent, is why `report` is worse than the coordinator's on `base`.
    async fn vouch_for(&self, report: &Report, commons: &Commons, base: &Rev) -> Result<()> {
        let known = report_on(commons, base).unwrap_or_default();
        if report.regressions(&known).is_empty() {
            return Ok(());
        }
        let compare = || async {
            let own = commons.check(&commons.worktree("baseline", base).await?, &checks_for(commons, [])).await?;
            let found = own.regressions(&known);
            anyhow::Ok(if found.is_empty() { found } else { [found, vec![own.explain()]].concat() })
        };
        let mismatch = self.scratch.mismatch.get_or_try_init(compare).await?;
        ensure!(mismatch.is_empty(), "this machine lacks something that the checks need. {}", mismatch.join(" "));
        Ok(())
    }

    async fn check_claim(&self) -> Result<()> {
        ensure!(self.log.end().await? == Some(self.log.position), OVERTAKEN);
        Ok(())
    }
}

/// Fetches an order with its files, and sets its agent to work.
async fn begin(worker: &Worker, scratch: &Scratch, log: &Log) -> Result<Begun> {
    let order: Order = serde_json::from_slice(&log.post.get(&log.order).await?)?;
    let (agent, task) = (order.assignment.agent.clone(), order.assignment.task.clone());
    worker.say(format!("takes {} of run {}, as {agent}", task.id, log.post.run));
    let mut project = scratch.project.clone();
    adopt(&mut project.config, &order.charter.config);
    let workspace = history::workspace(&project, "bundles")?;
    fetch(&log.post, scratch, &workspace, &order).await?;
    let admitted = |rev| blocking(|| workspace.shareable(rev));
    let (origin, base, work) = (admitted(&order.origin)?, admitted(&order.base)?, admitted(&order.work)?);

    // A later turn begins with the return of the change, which is made to bring the agent's files with it.
    let mut history = order.history;
    for event in &mut history {
        if let Event::Returned { rebase, .. } = event {
            *rebase = Some(Span { before: base.clone(), after: work.clone() });
        }
    }
    let mut running = order.running;
    running.extend(running.iter().all(|other| other.id != task.id).then_some(task));
    let style = project.config.agent.style.unwrap_or(order.assignment.style);
    let mut role = Role::new("", &order.brief);
    (role.tools, role.writes) = (order.tools, order.writes);
    let mut launch = Launch::new(project);
    (launch.pool, launch.roles) = (Some(worker.pool.clone()), vec![(order.assignment.role.clone(), role)]);
    let opening = [
        // The first baseline is the user's own tree: only its manifests may be fetched unasked.
        Event::Baseline { rev: origin, report: Report::default() },
        Event::Baseline { rev: base.clone(), report: order.report },
        Event::Planned { tasks: order.planned },
        Event::Planned { tasks: running },
        Event::Assigned(Box::new(Assignment { start: Some(base.clone()), style, ..order.assignment })),
    ];
    let run = launch.errand(order.charter, opening.into_iter().chain(history).collect()).await?;
    Ok(Begun { run, agent, sent: order.base, base })
}

/// Gets the snapshots of `order` that earlier orders have not brought.
async fn fetch(post: &Post, scratch: &Scratch, workspace: &Workspace, order: &Order) -> Result<()> {
    let (_turn, origin) = (scratch.fetching.lock().await, &order.origin);
    for (rev, since) in [(origin, None), (&order.base, Some(origin)), (&order.work, Some(origin))] {
        if !blocking(|| workspace.has(rev)) {
            let bundle = post.get(&rev.0).await?;
            ensure!(blocking(|| workspace.unbundle(&bundle, since))? == *rev, "the bundle {rev} holds other files");
        }
    }
    Ok(())
}

/// Adds a task's settings to a worker's `own`. They can narrow what the worker allows, and never widen it.
fn adopt(own: &mut Config, task: &Config) {
    own.mode = own.mode.min(task.mode);
    own.agent = AgentSettings { style: own.agent.style.or(task.agent.style), ..task.agent.clone() };
    own.safety.denied_paths.extend(task.safety.denied_paths.clone());
    own.swarm.setup = own.swarm.setup.take().or_else(|| task.swarm.setup.clone());
}
