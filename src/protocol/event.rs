//! Everything that happens in a run. Actors fold these events into their state, and front ends draw them.

use serde::{Deserialize, Serialize};

use super::{
    Assignment, Check, Delta, FileChange, Message, Outcome, Question, Reply, Report, Rev, Seen, Span, Summary, Task,
    ToolCall, Verdict,
};
use crate::config::{Config, Style};

/// An event with its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Milliseconds since 1970.
    pub at: i64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self { at: jiff::Timestamp::now().as_millisecond(), event }
    }
}

/// What a run was asked to do: all that `resume` needs besides later events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    /// The run's id.
    pub run: String,
    /// The user's task.
    pub goal: String,
    /// Pictures that go with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<super::Image>,
    /// How it is organised.
    pub shape: Shape,
    /// Set if the run is a conversation, to the name that it can be taken up by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Its steps, if it is a workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<std::sync::Arc<super::flow::Flow>>,
    /// Set if it is a step of a workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// The address of the broker through which its writers go to workers, without credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<String>,
    /// What judges the result.
    pub checks: Vec<Check>,
    /// The project's `AGENTS.md` when the run began.
    pub guidance: String,
    /// Its settings.
    pub config: Config,
}

/// The workflow that a run is a step of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    /// That run's id.
    pub run: String,
    /// The role that the step asks for.
    pub role: Option<String>,
}

/// How a run is organised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// One agent, in the user's tree.
    Solo,
    /// Attempts at one task race in worktrees, and the checks choose.
    Race,
    /// Planned, written in worktrees, judged and merged.
    Swarm,
    /// Agents try hypotheses in worktrees, and a measurement chooses.
    Evolution,
    /// No agent: the front end makes the calls.
    Desk,
    /// The steps of a workflow.
    Workflow,
    /// One agent's turn, for a run on another machine.
    Errand,
}

/// An effect that is about to happen, with what a restart needs to tell whether it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A command starts.
    Command,
    /// Files are replaced by content with these digests.
    Write(Seen),
}

/// What a tool call gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    /// What the model is told.
    pub text: String,
    /// Whether the call failed or was refused.
    pub failed: bool,
    /// The files that the model now knows.
    #[serde(skip_serializing_if = "Seen::is_empty")]
    pub seen: Seen,
    /// Set by a call that ends the agent's turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

/// Something that happened. The last three kinds are shown but never journaled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's line explains its fields")]
pub enum Event {
    /// The first event of every run.
    Started(Box<Charter>),
    /// The run goes on: in a new process, or with a conversation's next turn.
    Resumed,
    /// The pool has a backend, whose model is expected to manage `style`.
    Connected { server: String, url: String, model: String, window: u64, style: Style },
    /// The checks on the user's tree before any work.
    Baseline { rev: Rev, report: Report },
    /// These tasks replace all that have not started.
    Planned { tasks: Vec<Task> },
    /// An agent begins.
    Assigned(Box<Assignment>),
    /// An agent's turn waits for a worker, as this `order`.
    Offered { agent: String, order: String },
    /// A worker took it, at the place `claim` in the order's log. What another did in this turn is void.
    Placed { agent: String, worker: String, claim: u64 },
    /// The harness said something to an agent's model.
    Told { agent: String, text: String, seen: Seen },
    /// The user said something to an agent: a correction while it works, or a conversation's next request.
    Said {
        agent: String,
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<super::Image>,
    },
    /// What the user has said became part of the agent's conversation.
    Heard { agent: String },
    /// The user asked for an agent's conversation to be made shorter.
    Shorten { agent: String },
    /// The user paused an agent, or let it go on.
    Paused { agent: String, paused: bool },
    /// The user named this point of a conversation.
    Marked { name: String },
    /// A conversation went back to when only `keep` entries were [`standing`].
    Rewound { keep: usize },
    /// An agent's model answered.
    Replied { agent: String, reply: Reply },
    /// In the rewrite style, the model's code became `edit`, or could not be used for the reason given.
    Sampled { agent: String, reply: Reply, edit: Result<ToolCall, String> },
    /// The agent's current call is about to take effect; in the user's tree, `before` is its snapshot.
    Calling { agent: String, effect: Effect, before: Option<Rev> },
    /// The agent's current call ended.
    Called { agent: String, call: String, tool: String, result: ToolResult },
    /// The user's tree was changed: by an agent's call, or else by the harness.
    Touched { agent: Option<String>, span: Span },
    /// A task took over a file that was not among its own.
    Widened { task: String, path: String },
    /// The checks ran on an agent's tree, which was `rev`. Without an `objection`, the work is accepted.
    Checked { agent: String, rev: Option<Rev>, report: Report, objection: Option<String> },
    /// An agent's last sample was taken back.
    Reverted { agent: String },
    /// An agent's conversation was replaced by a shorter one.
    Compacted { agent: String, messages: Vec<Message> },
    /// An agent changed how it works with its model.
    Restyled { agent: String, style: Style },
    /// An agent's turn ended.
    Finished { agent: String, outcome: Outcome },
    /// The votes let a task's change go to the merge queue.
    Approved { task: String, reviewed: bool },
    /// A change goes back to its author, whose worktree is first moved to `rebase`.
    Returned { agent: String, reason: String, rebase: Option<Span> },
    /// These tasks' changes were merged, giving a snapshot each, and the last of those was checked.
    Landed { landings: Vec<(String, Rev)>, report: Report },
    /// An evolution's hypotheses have been judged.
    Evolved(super::Generation),
    /// A task failed for good.
    Failed { task: String, reason: String },
    /// The landed work was put on `branch` and offered to the user's tree, where the checks gave `report`.
    Delivered { branch: Option<String>, files: Vec<FileChange>, report: Report, withheld: Option<String> },
    /// An attempt at a workflow's step begins. `step` is its id, after those of the steps that it runs in.
    StepBegan { step: String, kind: String },
    /// It ended, with its `output` or with why it failed.
    StepEnded { step: String, ending: super::flow::Ending, output: String },
    /// The `auto-commit` hook put the changes so far on the user's branch.
    Committed { commit: String },
    /// A supervisor brought an actor back.
    Restarted { actor: String, reason: String },
    /// Something that the user should know.
    Note { text: String },
    /// The run cannot go on for now.
    Halted { verdict: Verdict, reason: String },
    /// The last event, unless the run is resumed. A conversation has one for each turn.
    Ended(Summary),
    /// A piece of an agent's reply.
    Streamed { agent: String, delta: Delta },
    /// A download has `done` of `total` bytes.
    Downloading { name: String, done: u64, total: u64 },
    /// The run waits for [`Command::Answer`](super::Command::Answer) with this `id`.
    Asked { id: u64, question: Question },
}

impl Event {
    /// The agent whose own history this event is part of.
    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::Assigned(assignment) => Some(&assignment.agent),
            Self::Touched { agent, .. } => agent.as_deref(),
            Self::Offered { agent, .. }
            | Self::Placed { agent, .. }
            | Self::Told { agent, .. }
            | Self::Said { agent, .. }
            | Self::Heard { agent }
            | Self::Shorten { agent }
            | Self::Paused { agent, .. }
            | Self::Replied { agent, .. }
            | Self::Sampled { agent, .. }
            | Self::Calling { agent, .. }
            | Self::Called { agent, .. }
            | Self::Checked { agent, .. }
            | Self::Reverted { agent }
            | Self::Compacted { agent, .. }
            | Self::Restyled { agent, .. }
            | Self::Finished { agent, .. }
            | Self::Returned { agent, .. }
            | Self::Streamed { agent, .. } => Some(agent),
            _ => None,
        }
    }
}

/// The entries that no [`Event::Rewound`] has taken back.
pub fn standing<E: std::borrow::Borrow<Entry>>(entries: Vec<E>) -> Vec<E> {
    entries.into_iter().fold(Vec::new(), |mut standing, entry| {
        match entry.borrow().event {
            Event::Rewound { keep } => standing.truncate(keep),
            _ => standing.push(entry),
        }
        standing
    })
}
