//! What an agent is given, and what it hands back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Plan, Report, Rev, Task};
use crate::config::Style;

/// The files that an agent has been shown, each with the digest of the bytes it saw.
pub type Seen = BTreeMap<String, String>;

/// One agent's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The agent's id, such as `coder-3`.
    pub agent: String,
    /// Its role.
    pub role: String,
    /// The task that it does or judges.
    pub task: Task,
    /// What it must hand back.
    pub duty: Duty,
    /// Where its private worktree starts. Without one, it works in the user's tree.
    pub start: Option<Rev>,
    /// How it begins working with its model.
    pub style: Style,
    /// What went before that it should know, such as why an earlier attempt failed.
    pub history: String,
}

/// What an agent must hand back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// A plan for whatever these landed tasks have not done.
    Plan {
        /// Their ids.
        landed: Vec<String>,
    },
    /// A change that passes the checks.
    Write {
        /// How many agents were given this task before.
        attempt: u32,
    },
    /// A vote on the difference from `base` to the assignment's start.
    Judge {
        /// What the author started from.
        base: Rev,
    },
}

/// How an agent's turn ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The Architect's plan.
    Plan(Plan),
    /// A judge's vote.
    Vote(Vote),
    /// Work that met its task's bar.
    Change(Change),
    /// Nothing usable. For a judge, that is an abstention.
    Stopped(Stop),
}

/// Work that met its task's bar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The agent's last words.
    pub summary: String,
    /// The checks on the changed tree.
    pub report: Report,
    /// The change itself, if it was made in a worktree and is not empty.
    pub span: Option<Span>,
    /// The roles that must vote on it.
    pub judges: Vec<Judge>,
}

/// The difference between two snapshots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The earlier one.
    pub before: Rev,
    /// The later one.
    pub after: Rev,
}

/// A role that votes on a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judge {
    /// Its name.
    pub role: String,
    /// Whether its no decides alone.
    pub veto: bool,
}

/// A judge's word on a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    /// Yes or no.
    pub approve: bool,
    /// Why.
    pub reason: String,
}

/// Why an agent stopped without finishing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Its work was turned down too often; holds the last reason.
    #[error("the checks did not accept the work. {0}")]
    Rejected(String),
    /// It repeated itself after a warning.
    #[error("stuck in a loop: {0}")]
    Loop(String),
    /// It kept replying with nothing that can be used.
    #[error("stalled: {0}")]
    Stalled(String),
    /// It used up the named budget.
    #[error("{0}")]
    Budget(String),
    /// The server would not answer its request.
    #[error("the model server failed: {0}")]
    Model(String),
    /// It crashed more often than its restart budget allows.
    #[error("crashed too often: {0}")]
    Crashed(String),
}
