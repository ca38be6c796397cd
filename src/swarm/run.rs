//! A run as a front end holds it: commands go in, events come out.

use std::sync::Arc;

use anyhow::Result;
use ractor::ActorCell;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::coordinator::Request;
use super::history;
use super::root::aborted;
use crate::journal::{RunLock, Store};
use crate::protocol::{Command, Entry, Event, Shape, Verdict};
use crate::supervise::Link;
use crate::telemetry::Observer;
use crate::tools::{Commons, Desk};

/// A live run. It needs Tokio's multi-threaded runtime, and dropping it kills every actor and command.
pub struct Run {
    commons: Arc<Commons>,
    coordinator: Link<Request>,
    events: mpsc::UnboundedReceiver<Arc<Entry>>,
    root: ActorCell,
    life: Option<JoinHandle<()>>,
    lingers: bool,
    ended: bool,
    observer: Observer,
    _connection: Option<AbortOnDropHandle<()>>,
}

impl Run {
    pub(super) fn new(
        commons: Arc<Commons>,
        coordinator: Link<Request>,
        events: mpsc::UnboundedReceiver<Arc<Entry>>,
        root: ActorCell,
        life: JoinHandle<()>,
        lingers: bool,
        observer: Observer,
    ) -> Self {
        // At a desk and in a workflow, a model or an MCP server is looked for only by a tool that needs it.
        let connect =
            async |commons: Arc<Commons>| drop(tokio::join!(stay_connected(commons.clone()), commons.muster("")));
        let connection = (!matches!(commons.charter.shape, Shape::Desk | Shape::Workflow))
            .then(|| tokio::spawn(connect(commons.clone())));
        let _connection = connection.map(AbortOnDropHandle::new);
        Self { commons, coordinator, events, root, life: Some(life), lingers, ended: false, observer, _connection }
    }

    /// The run's shared services.
    pub fn commons(&self) -> &Arc<Commons> {
        &self.commons
    }

    /// A way for `name` to call tools as part of this run. Its questions come as [`Event::Asked`].
    pub fn desk(&self, name: &str) -> Desk {
        Desk::new(self.commons.clone(), name)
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
        self.observer.hear(&entry);
        if let Event::Ended(summary) = &entry.event {
            self.ended = !self.lingers || summary.verdict == Verdict::Aborted;
            if self.ended && self.lingers {
                self.root.stop(None);
            }
        }
        Some(entry)
    }

    /// Gives the run an order.
    pub fn send(&self, command: Command) {
        let Commons { journal, consent, choices, masker, .. } = &*self.commons;
        match command {
            Command::Answer(id, answer) => consent.answer(id, answer),
            Command::Steer(agent, text) => {
                journal.post(Event::Said { agent, text: masker.mask(&text).into(), images: Vec::new() })
            }
            Command::Pause(agent, paused) => journal.post(Event::Paused { agent, paused }),
            Command::Kill(agent) => self.coordinator.cast(Request::Kill(agent)),
            Command::Choose(chosen) => drop(choices.send_replace(chosen)),
            Command::Interrupt => {
                let reason = "stopped at your request".into();
                journal.post(Event::Halted { verdict: Verdict::Interrupted, reason });
            }
        }
    }

    /// Ends a run that does not end by itself, such as a [`Shape::Desk`]. The journal keeps it only if there is something to undo.
    pub async fn close(mut self) -> Result<()> {
        let reason = "no agent made these calls, and no check ran".into();
        self.commons.journal.post(Event::Halted { verdict: Verdict::Unverified, reason });
        while self.next().await.is_some() {}
        let (state, run) = (self.commons.project.state(), &self.commons.charter.run);
        let store = Store::open(&state)?;
        if !history::changed_files(&store.entries(run, 0)?) {
            self.commons.workspace.forget()?;
            store.delete(run)?;
            // The journal's actor may hold the lock for a moment more, and a lock file that stays does no harm.
            RunLock::take(&state, run).into_iter().try_for_each(RunLock::discard)?;
        }
        Ok(())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.root.kill();
    }
}

/// Has the pool connect, and try again with each turn that follows a failure.
async fn stay_connected(commons: Arc<Commons>) {
    let (journal, mut position) = (&commons.journal, 0);
    loop {
        commons.pool.attend().await;
        let is_turning_point = |entry: &Arc<Entry>| matches!(entry.event, Event::Halted { .. } | Event::Resumed);
        while journal
            .read(&mut position)
            .into_iter()
            .rfind(is_turning_point)
            .is_none_or(|it| it.event != Event::Resumed)
        {
            journal.longer_than(position).await;
        }
    }
}
