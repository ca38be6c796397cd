//! The one door to the model: every request waits here for its turn on a GPU, and is retried from here.

mod actor;
mod admission;
mod connect;
pub mod engine;
mod lease;
mod members;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use actor::PoolActor;
pub use lease::Lease;
use members::{Member, Members};
use tokio::sync::watch;

use crate::config::Project;
use crate::journal::Journal;
use crate::llm::Info;
use crate::supervise::Link;

/// A run's pool. It works once its [`PoolActor`] runs.
#[derive(Clone)]
pub struct Pool {
    link: Link<actor::Request>,
    /// Empty until a server is found, and while foxden's own is restarting.
    members: watch::Sender<Members>,
    project: Arc<Project>,
    journal: Journal,
}

impl Pool {
    /// A pool for the backends that `project` configures, or else for one that it finds or starts.
    pub fn new(project: Arc<Project>, journal: Journal) -> Self {
        Self { link: Link::default(), members: watch::Sender::default(), project, journal }
    }

    /// What is known of the backend, once there is one. Of several, the one with the smallest window.
    pub async fn info(&self) -> Info {
        loop {
            let infos = self.choices(None).await.into_iter().map(|member| member.backend.info());
            if let Some(info) = infos.min_by_key(|info| info.window) {
                return info;
            }
        }
    }

    /// The backends that a request for `model` may go to, once there are any.
    async fn choices(&self, model: Option<&str>) -> Vec<Arc<Member>> {
        let mut changes = self.members.subscribe();
        loop {
            let choices = changes.borrow_and_update().choices(model);
            if !choices.is_empty() {
                return choices;
            }
            let _ = changes.changed().await;
        }
    }
}
