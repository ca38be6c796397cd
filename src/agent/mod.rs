//! One conversation, one role, one task.
//!
//! An agent's `State` is a fold over the journal and names its next step; [`live`] takes that step and journals what
//! came of it. So a first start, a restart after a panic, rework after a rejection and `resume` are the same code.

mod ask;
mod brief;
mod compact;
mod drive;
mod leave;
pub mod rewrite;
mod roles;
mod sample;
mod state;
mod verify;
mod watch;

use std::sync::Arc;

pub use drive::live;
pub use roles::{Role, Roles};
pub use verify::{checks_for, objection, report_on, vet};

use crate::llm::HiddenTools;
use crate::protocol::{Shape, ToolSpec};
use crate::tools::{Commons, Listing, listed};

/// What all of a run's agents share.
pub struct Crew {
    /// The run's services.
    pub commons: Arc<Commons>,
    /// The roles that agents can have.
    pub roles: Roles,
    /// The start of every prompt. It is the same for every agent, so that the server computes it once.
    system: Arc<str>,
    tools: Arc<[ToolSpec]>,
    unlisted: HiddenTools,
}

impl Crew {
    /// Fixes the system text and the tool list for the whole run.
    pub fn new(commons: Arc<Commons>, roles: Roles) -> Self {
        let swarm = listed(Listing::InSwarms).filter(|_| commons.charter.shape == Shape::Swarm);
        let tools = listed(Listing::Always).chain(swarm).collect();
        let system = brief::system(&commons.charter.guidance).into();
        let run = Arc::downgrade(&commons);
        let unlisted = HiddenTools::new(move || {
            run.upgrade().iter().flat_map(|run| run.tools.unlisted()).map(|tool| tool.spec.clone()).collect()
        });
        Self { commons, roles, system, tools, unlisted }
    }
}
