//! What the journal says of an agent that works on workers: a fold, so that a coordinator can take it up anywhere.

use std::sync::Arc;

use super::wire::is_step_of;
use crate::journal::Journal;
use crate::protocol::{Assignment, Entry, Event, Outcome, Span};

/// An agent's past turns, and how far the present one has got.
pub struct Story {
    agent: String,
    /// How much of the journal it has taken in.
    position: usize,
    pub past: Vec<Arc<Entry>>,
    /// What the user has said in this turn.
    pub said: Vec<Arc<Entry>>,
    /// What the latest worker has done in it. That is void if another takes over, as its files are out of reach.
    pub steps: Vec<Arc<Entry>>,
    /// What the change is measured from, and the agent's files as this turn found them.
    pub span: Span,
    /// The order for this turn.
    pub order: Option<String>,
    /// The worker that has it, and the place of its claim in the order's log.
    pub claim: Option<(String, u64)>,
}

impl Story {
    /// The story of an agent that works in a worktree, before its first event.
    pub fn new(assignment: &Assignment) -> Option<Self> {
        let start = assignment.start.as_ref()?;
        let (position, past, said, steps, order, claim) = Default::default();
        let (agent, span) = (assignment.agent.clone(), Span { before: start.clone(), after: start.clone() });
        Some(Self { agent, position, past, said, steps, span, order, claim })
    }

    pub fn catch_up(&mut self, journal: &Journal) {
        journal.read(&mut self.position).into_iter().for_each(|entry| self.apply(entry));
    }

    /// All of the agent's events that stand.
    pub fn whole(&self) -> Vec<Arc<Entry>> {
        [&self.past[..], &self.said, &self.steps].concat()
    }

    fn apply(&mut self, entry: Arc<Entry>) {
        if entry.event.agent() != Some(&self.agent) {
            return;
        }
        match &entry.event {
            Event::Offered { order, .. } => (self.order, self.claim, self.steps) = (Some(order.clone()), None, vec![]),
            Event::Placed { worker, claim, .. } => (self.claim, self.steps) = (Some((worker.clone(), *claim)), vec![]),
            Event::Said { .. } => self.said.push(entry),
            Event::Finished { outcome: Outcome::Change(change), .. } => {
                self.span.after = change.span.as_ref().map_or(&self.span.before, |span| &span.after).clone();
            }
            Event::Returned { rebase, .. } => {
                rebase.iter().for_each(|span| self.span = span.clone());
                self.order = None;
                self.past.extend(self.said.drain(..).chain(self.steps.drain(..)).chain([entry]));
            }
            event if is_step_of(&self.agent, event) => self.steps.push(entry),
            _ => {}
        }
    }
}
