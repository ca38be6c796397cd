//! Calls that no agent makes: a person's, or another program's. They pass the same gate.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::sync::Mutex;

use super::gate::Caller;
use super::{Call, Class, Commons, Gate, Order, Permit};
use crate::config::Style;
use crate::protocol::{Assignment, Duty, Seen, Task, ToolCall, ToolResult};

/// The most bytes that a result may have.
const CAP: usize = 200_000;

/// A way to call tools in the user's tree.
pub struct Desk {
    gate: Gate,
    /// The files that the caller knows.
    seen: Mutex<Seen>,
    /// Held by a call that may change something, so that `undo` can tell one from the next.
    turn: Mutex<()>,
}

impl Desk {
    /// A desk for the caller that the journal and the audit log know as `name`.
    pub fn new(commons: Arc<Commons>, name: &str) -> Self {
        let assignment = Assignment {
            agent: name.into(),
            role: name.into(),
            task: Task::whole(name, &commons.charter.goal),
            duty: Duty::Write { attempt: 0 },
            start: None,
            style: Style::Tools,
            history: String::new(),
        };
        let permit = Permit { tools: vec!["**".into()], writes: vec!["**".into()], assigns: Vec::new() };
        let mut gate = Gate::new(commons, assignment, permit);
        gate.caller = Caller::Program;
        Self { gate, seen: Mutex::default(), turn: Mutex::default() }
    }

    /// The same desk for a person, to whom every file counts as read.
    pub fn by_hand(mut self) -> Self {
        self.gate.caller = Caller::Person;
        self
    }

    /// The same desk for a step of a workflow.
    pub fn for_step(mut self) -> Self {
        self.gate.caller = Caller::Step;
        self
    }

    /// The services of the run that it belongs to.
    pub fn commons(&self) -> &Arc<Commons> {
        &self.gate.commons
    }

    /// Runs `call`. A refusal or a failure is a result; the error is a [`Halt`](crate::protocol::Halt) or a broken disk.
    pub async fn call(&self, call: ToolCall) -> Result<ToolResult> {
        let reads = self.commons().tools.resolve(&call).is_ok_and(|(tool, _)| tool.class == Class::Reads);
        let _turn = if reads { None } else { Some(self.turn.lock().await) };
        let seen = self.seen.lock().await.clone();
        let result = self.gate.pass(Order { call, seen, cap: CAP, begun: None }).await?;
        self.seen.lock().await.extend(result.seen.clone());
        Ok(result)
    }
}

impl Call<'_> {
    /// What a command said. To an agent a failing test is news like any other, but a caller at a desk wants to know.
    pub(super) fn finding(&self, ok: bool, text: String) -> Result<String> {
        ensure!(ok || self.gate.caller == Caller::Agent, text);
        Ok(text)
    }
}
