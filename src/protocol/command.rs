//! What a front end can tell a run, and what a run can ask of the user.

use serde::{Deserialize, Serialize};

/// An order from a front end.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Answers the [`Event::Asked`](super::Event::Asked) with this id.
    Answer(u64, Answer),
    /// Kills the agent with this id. Its supervisor brings it back.
    Kill(String),
    /// Stops the run so that it can be resumed.
    Interrupt,
}

/// Something that needs the user's consent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// What would happen, such as "edit src/lib.rs".
    pub action: String,
    /// The diff or the command.
    pub detail: String,
}

/// The user's answer to a [`Question`].
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Go ahead.
    Yes,
    /// Do not, for this reason, which may be empty.
    No(String),
    /// There is nobody to ask.
    Nobody,
}
