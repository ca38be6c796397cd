//! What a front end can tell a run, and what a run can ask of the user.

use serde::{Deserialize, Serialize};

use super::Task;
use crate::config::{Config, Mode, Thinking};

/// An order from a front end.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Answers the [`Event::Asked`](super::Event::Asked) with this id.
    Answer(u64, Answer),
    /// Tells the agent with this id something, which it hears before its next step.
    Steer(String, String),
    /// Stops the agent with this id where it is, or lets it go on.
    Pause(String, bool),
    /// Kills the agent with this id. Its supervisor brings it back.
    Kill(String),
    /// Changes these settings from the next step on.
    Choose(Choices),
    /// Stops the run, or a conversation's turn, so that it can be resumed.
    Interrupt,
}

/// The settings that can change while a run is live.
#[derive(Clone, Debug, PartialEq)]
pub struct Choices {
    /// What needs consent.
    pub mode: Mode,
    /// A model to ask for in place of the backend's own.
    pub model: Option<String>,
    /// Whether the model reasons before it answers.
    pub thinking: Option<Thinking>,
}

impl From<&Config> for Choices {
    fn from(config: &Config) -> Self {
        Self { mode: config.mode, model: None, thinking: config.thinking }
    }
}

/// Something that a run cannot decide alone. Only one is open at a time, and it lapses when its asker stops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Who asks.
    pub agent: String,
    /// What would happen, such as "edit src/lib.rs", or the question itself.
    pub action: String,
    /// The unified diff or the command.
    pub detail: String,
    /// What kind of answer it wants.
    #[serde(flatten)]
    pub asking: Asking,
}

/// The kinds of [`Question`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Asking {
    /// Yes or no.
    Consent {
        /// What [`Answer::Always`] allows for the rest of the run, such as "run `cargo test`".
        rule: Option<String>,
    },
    /// [`Answer::Words`].
    Words,
    /// Yes, no with what to change, or [`Answer::Plan`].
    Plan {
        /// What would start.
        tasks: Vec<Task>,
    },
}

/// The user's answer to a [`Question`].
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Go ahead.
    Yes,
    /// Go ahead, and do not ask again about what the question's rule covers.
    Always,
    /// Do not, for this reason, which may be empty.
    No(String),
    /// What the user typed.
    Words(String),
    /// Go ahead with these tasks instead.
    Plan(Vec<Task>),
    /// There is nobody to ask.
    Nobody,
}
