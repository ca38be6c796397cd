//! A run as a front end holds it: commands go in, events come out.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ractor::{Actor, ActorCell};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::coordinator::{Coordinator, Request};
use super::root::{Root, aborted};
use crate::agent::{Crew, Roles};
use crate::checks;
use crate::config::{Mode, Project};
use crate::journal::{Journal, JournalActor, RunLock, Store};
use crate::pool::Pool;
use crate::protocol::{Charter, Check, Command, Entry, Event, Image, Shape, Verdict};
use crate::supervise::Link;
use crate::tools::Commons;

/// A live run. It needs Tokio's multi-threaded runtime, and dropping it kills every actor and command.
pub struct Run {
    commons: Arc<Commons>,
    coordinator: Link<Request>,
    events: mpsc::UnboundedReceiver<Arc<Entry>>,
    root: ActorCell,
    life: Option<JoinHandle<()>>,
    ended: bool,
}

impl Run {
    /// Starts work on `goal`, with `images` to look at.
    pub async fn start(project: Project, shape: Shape, goal: &str, images: Vec<Image>) -> Result<Self> {
        ensure!(!goal.trim().is_empty(), "the task is empty; say what should be done");
        let config = project.config.clone();
        let checks = match &config.checks[..] {
            [] => checks::detect(&project.root),
            commands => commands.iter().map(|command| Check { command: command.clone() }).collect(),
        };
        let races = shape == Shape::Solo && config.swarm.attempts > 1 && config.mode != Mode::Plan;
        let charter = Charter {
            run: std::iter::repeat_with(|| fastrand::digit(16)).take(8).collect(),
            goal: goal.trim().into(),
            shape: if races { Shape::Race } else { shape },
            guidance: String::new(),
            images,
            checks,
            config,
        };
        let (lock, store) = (RunLock::take(&project.state(), &charter.run)?, Store::open(&project.state())?);
        Self::launch(project, charter, Vec::new(), store, lock).await
    }

    /// Carries on with the run that has this id, under its own settings and checks.
    pub async fn resume(mut project: Project, run: &str) -> Result<Self> {
        let (lock, store) = (RunLock::take(&project.state(), run)?, Store::open(&project.state())?);
        let past = store.entries(run, 0)?;
        let Some(Event::Started(charter)) = past.first().map(|entry| entry.event.clone()) else {
            anyhow::bail!("the journal has no run {run}");
        };
        project.adopt(&charter.config)?;
        let only_plans = project.config.mode == Mode::Plan && charter.config.mode != Mode::Plan;
        ensure!(!only_plans, "run {run} changes files, so it cannot be resumed in plan mode");
        Self::launch(project, *charter, past, store, lock).await
    }

    async fn launch(
        mut project: Project,
        charter: Charter,
        past: Vec<Entry>,
        store: Store,
        lock: RunLock,
    ) -> Result<Self> {
        project.config.safety.container.iter().try_for_each(crate::safety::validate)?;
        let roles = Roles::load(&mut project)?;
        let ((sender, events), is_new) = (mpsc::unbounded_channel(), past.is_empty());
        let (project, journal) = (Arc::new(project), Journal::new(past, sender));
        project.warnings.iter().for_each(|text| journal.show(Event::Note { text: text.clone() }));
        let mut commons = Commons::new(project.clone(), charter, journal.clone())?;
        if is_new {
            commons.complete_charter()?;
        }
        let opening = if is_new { Event::Started(Box::new(commons.charter.clone())) } else { Event::Resumed };
        let commons = Arc::new(commons);
        let crew = Arc::new(Crew::new(commons.clone(), Pool::new(project, journal), roles));
        store.append(&lock, fastrand::i64(..), &opening.into())?;
        let (journal, link) =
            (JournalActor { journal: commons.journal.clone(), lock: Arc::new(lock) }, Link::default());
        let root = Root { journal, coordinator: Coordinator { crew, lanes: Arc::default() }, link: link.clone() };
        let (root, life) = Actor::spawn(None, root, ()).await?;
        Ok(Self { commons, coordinator: link, events, root: root.get_cell(), life: Some(life), ended: false })
    }

    /// The next event. The last is [`Event::Ended`], and by the `None` after it the run can be resumed.
    pub async fn next(&mut self) -> Option<Arc<Entry>> {
        let entry = loop {
            let Some(life) = &mut self.life else { break self.events.try_recv().ok() };
            tokio::select! {
                biased;
                entry = self.events.recv(), if !self.ended => break entry,
                _ = life => self.life = None,
            }
        };
        if self.ended {
            return None;
        }
        let reason = "foxden's root supervisor crashed; set FOXDEN_DEBUG=1 to see where";
        let entry = entry.unwrap_or_else(|| Arc::new(aborted(&self.commons.charter, reason.into()).into()));
        self.ended = matches!(entry.event, Event::Ended(_));
        Some(entry)
    }

    /// Gives the run an order.
    pub fn send(&self, command: Command) {
        match command {
            Command::Answer(id, answer) => self.commons.consent.answer(id, answer),
            Command::Kill(agent) => self.coordinator.cast(Request::Kill(agent)),
            Command::Interrupt => {
                let reason = "stopped at your request".into();
                self.commons.journal.post(Event::Halted { verdict: Verdict::Interrupted, reason });
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.root.kill();
    }
}
