//! The one door to the model: every request waits here for its turn on the GPU, and is retried from here.

mod actor;
mod admission;
mod connect;
pub mod engine;
mod lease;

use std::sync::Arc;

pub use actor::PoolActor;
pub use lease::Lease;
use tokio::sync::watch;

use crate::config::Project;
use crate::journal::Journal;
use crate::llm::{Backend, Info};
use crate::supervise::Link;

/// A run's pool. It works once its [`PoolActor`] runs.
#[derive(Clone)]
pub struct Pool {
    link: Link<actor::Request>,
    /// Empty until a server is found, and while foxden's own is restarting.
    backend: watch::Sender<Option<Arc<Backend>>>,
    project: Arc<Project>,
    journal: Journal,
}

impl Pool {
    /// A pool for the backend that `project` configures, or else for one that it finds or starts.
    pub fn new(project: Arc<Project>, journal: Journal) -> Self {
        Self { link: Link::default(), backend: watch::Sender::new(None), project, journal }
    }

    /// What is known of the backend, once there is one.
    pub async fn info(&self) -> Info {
        self.backend().await.info()
    }

    async fn backend(&self) -> Arc<Backend> {
        let mut changes = self.backend.subscribe();
        loop {
            if let Some(backend) = changes.borrow_and_update().clone() {
                return backend;
            }
            let _ = changes.changed().await;
        }
    }
}
