//! How a run ended.

use serde::{Deserialize, Serialize};

use super::{FileChange, Usage};

/// The one word for how a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The checks pass on the tree that the user has.
    Verified,
    /// The work is done, but no check could show that it is right.
    Unverified,
    /// The work is not done, or the checks fail.
    #[default]
    Failed,
    /// foxden itself could not go on, as on a full disk.
    Aborted,
    /// The model could not be reached.
    Unreachable,
    /// Consent was needed and there was no terminal.
    NeedsConsent,
    /// The user stopped it.
    Interrupted,
}

impl Verdict {
    /// The program's exit code.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Verified | Self::Unverified => 0,
            Self::Failed | Self::Aborted => 1,
            Self::Unreachable => 4,
            Self::NeedsConsent => 6,
            Self::Interrupted => 130,
        }
    }

    /// Whether `resume` has anything left to do.
    pub fn resumable(self) -> bool {
        !matches!(self, Self::Verified | Self::Unverified | Self::Failed)
    }

    /// The verdict in plain words.
    pub fn label(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Unverified => "unverified",
            Self::Failed => "not done",
            Self::Aborted => "aborted",
            Self::Unreachable => "model unreachable",
            Self::NeedsConsent => "needs consent",
            Self::Interrupted => "interrupted",
        }
    }
}

/// An error that stops the whole run for now, rather than crashing the actor that met it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Halt {
    /// How the run ends.
    pub verdict: Verdict,
    /// What happened, and what to do.
    pub reason: String,
}

impl Halt {
    /// The halt that `error` is or calls for. A full disk halts the run, since restarting an actor cannot cure it.
    pub fn within(error: anyhow::Error) -> Result<Self, anyhow::Error> {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        let cause = error.root_cause();
        // libgit2 hands on only the system's words.
        let full =
            cause.downcast_ref::<std::io::Error>().is_some_and(|io| matches!(io.kind(), StorageFull | QuotaExceeded))
                || cause.downcast_ref::<git2::Error>().is_some_and(|git| git.message().contains("No space left"));
        if full { Ok(Self { verdict: Verdict::Aborted, reason: format!("{error:#}") }) } else { error.downcast() }
    }
}

/// The report on a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The run's id.
    pub run: String,
    /// How it ended.
    pub verdict: Verdict,
    /// Why.
    pub reason: String,
    /// A single agent's last words.
    pub answer: String,
    /// A workflow's outputs.
    #[serde(skip_serializing_if = "super::flow::Vars::is_empty")]
    pub outputs: super::flow::Vars,
    /// What became of each task of a swarm.
    pub tasks: Vec<TaskSummary>,
    /// What was delivered to the user's tree.
    pub files: Vec<FileChange>,
    /// The branch with the swarm's commits.
    pub branch: Option<String>,
    /// Model replies, all agents together.
    pub steps: u64,
    /// Their tokens.
    pub usage: Usage,
}

impl Summary {
    /// Whether a swarm has landed all of its tasks, so that no writer is needed any more.
    pub fn has_landed_all(&self) -> bool {
        !self.tasks.is_empty() && self.tasks.iter().all(|task| task.landed)
    }
}

/// What became of one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSummary {
    /// Its id.
    pub id: String,
    /// Whether its change was merged.
    pub landed: bool,
    /// Why not, or what else to know about it.
    pub note: String,
}
