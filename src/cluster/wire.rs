//! What coordinators and workers say to each other, as JSON.

use serde::{Deserialize, Serialize};

use crate::protocol::{Assignment, Charter, Event, Report, Rev, Stop, Task};

/// Events and checks change from one version to the next, so only equal versions work together.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The subject on which runs call for workers.
pub const CALLS: &str = "foxden.calls";

/// A run's call, or a worker's answer. Its shape is the one thing that all versions share.
#[derive(Deserialize)]
pub struct Hello {
    /// The run's id, or the worker's name.
    pub name: String,
    pub version: String,
    /// Why this worker takes no more of the calling run's orders.
    #[serde(default)]
    pub refusal: Option<String>,
}

/// One turn of one agent.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// With only those settings that belong to the task.
    pub charter: Charter,
    pub assignment: Assignment,
    /// Its role, as the coordinator has it.
    pub brief: String,
    pub tools: Vec<String>,
    pub writes: Vec<String>,
    /// The tasks that have been planned, and those that own their files now.
    pub planned: Vec<Task>,
    pub running: Vec<Task>,
    /// The agent's earlier turns.
    pub history: Vec<Event>,
    /// The run's first snapshot, on which the bundles of the others build. A bundle is named after its snapshot.
    pub origin: Rev,
    /// What the change is measured from, and what the checks showed there.
    pub base: Rev,
    pub report: Report,
    /// The agent's files so far.
    pub work: Rev,
}

/// One message of an order's log.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    /// The first.
    Offered,
    /// This worker takes the order. What others wrote before is void.
    Claimed(String),
    /// The turn goes on.
    Event(Box<Event>),
    /// It ended with the files in the bundle of this name, which builds on the order's base.
    Done(String),
    /// It ended with nothing usable.
    Stopped(Stop),
    /// The worker cannot finish, for this reason, which is no fault of the task.
    HandedBack(String),
    /// The coordinator wants no more of it.
    Withdrawn,
    /// A word that was too large for a message, and is the object of this name.
    Stored(String),
}

impl Hello {
    /// This program's, under `name`.
    pub fn encode(name: &str, refusal: Option<String>) -> String {
        serde_json::json!({"name": name, "version": VERSION, "refusal": refusal}).to_string()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let Self { name, version, refusal } = serde_json::from_slice(bytes).ok()?;
        Some(Self { name: plain(&name), version: plain(&version), refusal })
    }
}

/// What is fit to print of a name.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric() || "-_.+".contains(*c)).take(64).collect()
}

/// An id that nothing else has.
pub fn fresh() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Whether `event` is one that the turn of `agent` on a worker adds to the coordinator's journal.
///
/// None of these ends a turn, decides anything or speaks of the user's tree.
pub fn is_step_of(agent: &str, event: &Event) -> bool {
    let is_step = matches!(
        event,
        Event::Told { .. }
            | Event::Heard { .. }
            | Event::Replied { .. }
            | Event::Sampled { .. }
            | Event::Calling { before: None, .. }
            | Event::Called { .. }
            | Event::Checked { .. }
            | Event::Reverted { .. }
            | Event::Compacted { .. }
            | Event::Restyled { .. }
    );
    is_step && event.agent() == Some(agent)
}
