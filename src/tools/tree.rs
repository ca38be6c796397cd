//! Journals the changes to the user's tree as a chain of spans, even while calls overlap, so that `undo` can walk it.

use std::time::SystemTime;

use anyhow::{Context, Result};

use super::Commons;
use crate::protocol::flow::is_within;
use crate::protocol::{Effect, Event, Rev, Span};
use crate::supervise::blocking;

/// The calls that are changing the user's tree now, and the snapshot up to which the journal accounts for them.
#[derive(Clone, Default)]
pub(super) struct Changing {
    calls: Vec<(String, Effect)>,
    since: Option<Rev>,
    /// When the first of them that is a command began.
    began: Option<SystemTime>,
}

impl Commons {
    /// Journals that `agent` is about to change the user's tree, and gives the tree before, unless that is `known`.
    pub async fn begin_change(&self, agent: &str, effect: Effect, known: Option<Rev>) -> Result<Rev> {
        let mut changing = self.changing.lock().await;
        changing.calls.retain(|(other, _)| other != agent);
        let before = match changing.since.clone().filter(|_| !changing.calls.is_empty()).or(known) {
            Some(before) => before,
            None => blocking(|| self.workspace.snapshot()).context("cannot take a snapshot for undo")?,
        };
        if matches!(effect, Effect::Command) && changing.began.is_none() {
            changing.began = Some(self.workspace.clock()?);
        }
        changing.calls.push((agent.into(), effect.clone()));
        changing.since = Some(before.clone());
        self.journal.record(Event::Calling { agent: agent.into(), effect, before: Some(before.clone()) }).await;
        Ok(before)
    }

    /// Journals what has become of the user's tree since `before`, through a call of `agent` or else the harness.
    pub async fn end_change(&self, agent: Option<&str>, before: Rev) -> Result<()> {
        let mut changing = self.changing.lock().await;
        let before = changing.since.clone().filter(|_| !changing.calls.is_empty()).unwrap_or(before);
        let after = blocking(|| self.workspace.snapshot())?;
        if agent.is_none() && before == after {
            return Ok(());
        }
        changing.calls.retain(|(other, _)| Some(&**other) != agent);
        changing.since = Some(after.clone());
        let began = if changing.calls.is_empty() { changing.began.take() } else { changing.began };
        if let Some(began) = began.filter(|_| before != after) {
            blocking(|| self.workspace.note_arrivals(&before, &after, began))?;
        }
        // What the harness finds changed while a call is under way may be that call's work.
        let agent = agent.map(String::from).or_else(|| Some(changing.calls.last()?.0.clone()));
        self.journal.record(Event::Touched { agent, span: Span { before, after: after.clone() } }).await;
        // After a kill, the journal must still show that the tree was being changed.
        if let Some((agent, effect)) = changing.calls.last().cloned() {
            self.journal.record(Event::Calling { agent, effect, before: Some(after) }).await;
        }
        Ok(())
    }

    /// Ends the changes of `step`, and of the steps in it, whose calls were cut short.
    pub async fn abandon_changes(&self, step: &str) -> Result<()> {
        let Changing { calls, since, .. } = self.changing.lock().await.clone();
        for ((agent, _), since) in calls.iter().filter(|(agent, _)| is_within(agent, step)).zip(since.iter().cycle()) {
            self.end_change(Some(agent), since.clone()).await?;
        }
        Ok(())
    }
}
