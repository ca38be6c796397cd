//! A pool that belongs to no run.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ractor::Actor;
use tokio::sync::mpsc;

use super::{Engine, Pool, PoolActor};
use crate::config::Project;
use crate::journal::{Journal, JournalActor, RunLock};
use crate::protocol::{Entry, Event, Verdict};

impl Pool {
    /// Starts a pool that connects at once and lasts until the program ends. Gives its events too, which are journaled
    /// only in the folder `scratch`. The last is `Halted`, if it has to give up.
    pub async fn alone(project: Project, scratch: &Path) -> Result<(Self, mpsc::UnboundedReceiver<Arc<Entry>>)> {
        let (front_end, events) = mpsc::unbounded_channel();
        let journal = Journal::new(Vec::new(), front_end);
        let pool = Self::new(Arc::new(project), journal.clone(), Engine::default());
        Actor::spawn(None, JournalActor { journal, lock: RunLock::take(scratch, "pool")?.into() }, ()).await?;
        let (_, life) = Actor::spawn(None, PoolActor(pool.clone()), ()).await?;
        let attended = pool.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = attended.attend() => {}
                _ = life => {
                    let reason = "the model server keeps stopping; its log is in the folder that `foxden config` names".into();
                    attended.journal.show(Event::Halted { verdict: Verdict::Unreachable, reason });
                }
            }
        });
        Ok((pool, events))
    }
}
