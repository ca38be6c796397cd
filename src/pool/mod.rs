//! The one door to the model: every request waits here for its turn on a GPU, and is retried from here.

mod actor;
mod admission;
mod alone;
mod connect;
pub mod engine;
mod lease;
mod members;
pub mod metrics;
mod quality;
mod rental;
pub mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use actor::PoolActor;
pub use admission::Load;
pub use engine::Engine;
pub use lease::{Answer, Lease, Listener};
use members::{Duty, Member, Members};
pub use metrics::Gauges;
pub use rental::{Rental, Rentals};
use tokio::sync::watch;

use crate::config::Project;
use crate::journal::Journal;
use crate::llm::{Info, Request};
use crate::protocol::{Event, Halt, Verdict};
use crate::supervise::Link;

/// A run's pool. It works once its [`PoolActor`] runs and it is [`ready`](Self::ready).
#[derive(Clone)]
pub struct Pool {
    link: Link<actor::Request>,
    /// Empty until a server is found, and while foxden's own is restarting.
    members: watch::Sender<Members>,
    dial: watch::Sender<Dial>,
    /// By backend, as of the actor's last message.
    loads: watch::Sender<BTreeMap<usize, Load>>,
    metrics: Arc<metrics::Metrics>,
    /// The agents whose requests wait for their turn.
    queued: Arc<dashmap::DashSet<String>>,
    /// What routing has learnt.
    pub ledger: Arc<route::Ledger>,
    engine: Engine,
    project: Arc<Project>,
    journal: Journal,
}

/// Whether the pool should have backends. It looks for none until it is asked to.
#[derive(Clone, Debug, Default, PartialEq)]
enum Dial {
    #[default]
    Idle,
    Wanted,
    Failed(String),
}

impl Pool {
    /// A pool for the backends that `project` configures, or else for one that it finds or gets from `engine`.
    pub fn new(project: Arc<Project>, journal: Journal, engine: Engine) -> Self {
        Self {
            link: Link::default(),
            members: watch::Sender::default(),
            dial: watch::Sender::default(),
            loads: watch::Sender::default(),
            metrics: Arc::default(),
            queued: Arc::default(),
            ledger: Arc::new(route::Ledger::of(&project.dirs)),
            engine,
            project,
            journal,
        }
    }

    /// The same pool for another run, whose `journal` is told of its own requests' retries.
    pub fn lend(&self, journal: Journal) -> Self {
        Self { journal, ..self.clone() }
    }

    /// Connects, unless that has been done, and gives what is known of the backend or why there is none.
    pub async fn ready(&self) -> Result<Info, Halt> {
        self.dial.send_replace(Dial::Wanted);
        tokio::select! {
            biased;
            info = self.info() => Ok(info),
            halt = self.failure() => Err(halt),
        }
    }

    /// Connects, tells the journal what was found, and halts the run once there is no backend to be had.
    pub async fn attend(&self) {
        if let Ok(info) = self.ready().await {
            self.journal.record(connect::announcement(info, &self.project.config)).await;
        }
        let Halt { verdict, reason } = self.failure().await;
        self.journal.record(Event::Halted { verdict, reason }).await;
    }

    async fn failure(&self) -> Halt {
        let mut changes = self.dial.subscribe();
        loop {
            if let Dial::Failed(reason) = changes.borrow_and_update().clone() {
                return Halt { verdict: Verdict::Unreachable, reason };
            }
            let _ = changes.changed().await;
        }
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

    /// Every model that can be asked for by name now: each backend's own, and the others that a local one lists.
    pub fn models(&self) -> Vec<Info> {
        let members = self.members.borrow();
        let mut models: Vec<_> = members.0.iter().map(|member| member.backend.info()).collect();
        for member in members.0.iter().filter(|member| !member.candidate.hosted) {
            models
                .extend(member.backend.listed.iter().map(|name| Info { model: name.clone(), ..member.backend.info() }));
        }
        let mut names = std::collections::HashSet::new();
        models.retain(|info| names.insert(info.model.clone()));
        models
    }

    /// Shows `text` to the user.
    pub fn say(&self, text: String) {
        self.journal.show(Event::Note { text });
    }

    /// Whether there are several models to route between.
    fn has_choice(&self) -> bool {
        let members = self.members.borrow();
        let mut models =
            members.0.iter().filter(|member| member.duty != Duty::Named).map(|member| &member.candidate.model);
        models.next().is_some_and(|first| models.any(|model| model != first))
    }

    /// Whether `request` could go to a model that is not among the `spent`.
    fn has_other(&self, request: &Request, spent: &[String]) -> bool {
        let choices = self.members.borrow().choices(None);
        request.model.is_none() && choices.iter().any(|member| !spent.contains(&member.candidate.model))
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
