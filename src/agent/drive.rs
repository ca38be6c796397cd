//! The agent loop: take the step that the state calls for, journal what came of it, fold, and go round.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ractor::ActorCell;

use super::state::{State, Step};
use super::watch::out_of_time;
use super::{Crew, Role};
use crate::pool::Lease;
use crate::protocol::{Assignment, Duty, Event, Outcome, Seen, Stop, ToolCall, standing};
use crate::supervise::failpoint;
use crate::tools::{Gate, Order, Toolbox};

/// An agent at work.
pub(super) struct Agent {
    pub crew: Arc<Crew>,
    pub role: Role,
    pub gate: Arc<Gate>,
    pub lease: Lease,
    pub state: State,
    toolbox: Toolbox,
}

/// Works on `assignment` from wherever the journal has got to, until the turn ends.
///
/// `cell` is the agent's own actor, `rank` its priority in the pool, and `keep` is held while any part of it lives.
pub async fn live(
    crew: Arc<Crew>,
    assignment: Assignment,
    rank: u32,
    cell: ActorCell,
    keep: Arc<dyn Send + Sync>,
) -> Result<()> {
    let commons = crew.commons.clone();
    let role = crew.roles.get(&assignment.role)?.clone();
    let gate = Arc::new(Gate::new(commons.clone(), assignment.clone(), crew.roles.permit(&role, &assignment.duty)));
    let toolbox = Toolbox::spawn(cell, gate.clone(), keep.clone()).await?;
    let lease =
        commons.pool.lease(rank).about(&assignment.task.goal, matches!(assignment.duty, Duty::Write { attempt: 1.. }));
    let state = State::new(assignment, commons.config().agent.clone(), &commons.charter);
    let mut agent = Agent { lease, crew, role, gate, state, toolbox };
    let mut position = 0;
    loop {
        standing(commons.journal.read(&mut position)).iter().for_each(|entry| agent.state.apply(entry));
        failpoint("agent");
        let step = agent.state.next();
        let budget =
            commons.config().agent.time_budget_secs.filter(|_| !matches!(step, Step::Finish(_) | Step::Submit));
        let left =
            budget.map_or(Duration::MAX, |secs| Duration::from_secs(secs).saturating_sub(agent.state.watch.worked));
        let event = match step {
            Step::Rest => return Ok(()),
            step => match tokio::time::timeout(left, agent.take(step)).await {
                Ok(event) => event?,
                Err(_) => Some(agent.stop(out_of_time(budget.unwrap_or_default()))),
            },
        };
        if let Some(event) = event {
            if let Event::Checked { report, objection, .. } = &event
                && (objection.is_some() || !report.0.is_empty())
            {
                agent.lease.checked(objection.is_none());
            }
            commons.journal.record(event).await;
        }
    }
}

impl Agent {
    /// Takes one step, and gives the event that says how it went, unless that is in the journal already.
    async fn take(&mut self, step: Step) -> Result<Option<Event>> {
        Ok(Some(match step {
            Step::Brief => self.brief().await?,
            Step::Ask => self.ask().await?,
            Step::Sample => self.sample().await?,
            Step::Call(call) => return self.call(call).await.map(|()| None),
            Step::Tell(text) => self.tell(text, Seen::new()),
            Step::Hear => Event::Heard { agent: self.id() },
            Step::Shorten => self.shorten().await,
            Step::Verify => self.verify().await?,
            Step::Revert => self.revert().await?,
            Step::Restyle(otherwise) => match self.restyle().await? {
                Some(event) => event,
                None => return Box::pin(self.take(*otherwise)).await,
            },
            Step::Rework(reason, rebase) => self.rework(reason, rebase).await?,
            Step::Submit => self.finish(Outcome::Change(self.change()?)),
            Step::Finish(outcome) => self.finish(outcome),
            Step::Rest => return Ok(None),
        }))
    }

    async fn call(&self, call: ToolCall) -> Result<()> {
        // The results of one reply share the room, so that a batch of reads cannot overflow the window.
        let batch = self.state.last_reply().map_or(0, |reply| reply.calls.len()).max(2);
        let cap = (self.share(3).await / batch).clamp(1_000, 40_000);
        self.toolbox.call(Order { call, cap, seen: self.state.seen.clone(), begun: self.state.begun.clone() }).await
    }

    /// The bytes of text that fill about one in `parts` of the model's window.
    pub async fn share(&self, parts: usize) -> usize {
        usize::try_from(self.crew.commons.pool.info().await.window).unwrap_or(usize::MAX).saturating_mul(3) / parts
    }

    pub fn id(&self) -> String {
        self.state.assignment.agent.clone()
    }

    pub fn tell(&self, text: String, seen: Seen) -> Event {
        Event::Told { agent: self.id(), text: self.crew.commons.masker.mask(&text).into(), seen }
    }

    pub fn stop(&self, stop: Stop) -> Event {
        self.finish(Outcome::Stopped(stop))
    }

    fn finish(&self, outcome: Outcome) -> Event {
        Event::Finished { agent: self.id(), outcome }
    }
}
