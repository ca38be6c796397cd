//! The root supervisor. It only supervises: it restarts its three children, and ends the run if that does not help.

use std::collections::HashMap;
use std::time::Instant;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::coordinator::{self, Coordinator};
use crate::journal::JournalActor;
use crate::pool::PoolActor;
use crate::protocol::{Charter, Event, Summary, Verdict};
use crate::supervise::{Budget, Exit, Link, failpoint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Child {
    Journal,
    Pool,
    Coordinator,
}

/// The top of a run's tree.
pub struct Root {
    pub journal: JournalActor,
    pub coordinator: Coordinator,
    pub link: Link<coordinator::Request>,
    /// Whether the pool's actor belongs to another run's tree.
    pub borrows_pool: bool,
}

#[derive(Default)]
pub struct State {
    children: HashMap<ActorId, Child>,
    restarts: HashMap<Child, Budget>,
}

impl Root {
    async fn start(&self, child: Child, myself: &ActorRef<()>, state: &mut State) -> Result<(), ActorProcessingErr> {
        let (crew, root) = (&self.coordinator.crew, myself.get_cell());
        let id = match child {
            Child::Journal => Actor::spawn_linked(None, self.journal.clone(), (), root).await?.0.get_id(),
            Child::Pool => Actor::spawn_linked(None, PoolActor(crew.commons.pool.clone()), (), root).await?.0.get_id(),
            Child::Coordinator => {
                let (coordinator, _) = Actor::spawn_linked(None, self.coordinator.clone(), (), root).await?;
                self.link.set(coordinator.clone());
                coordinator.get_id()
            }
        };
        state.children.insert(id, child);
        Ok(())
    }

    /// Restarts a child that crashed, or says why that is of no use.
    async fn restart(
        &self,
        child: Child,
        reason: String,
        myself: &ActorRef<()>,
        state: &mut State,
    ) -> Result<(), String> {
        let actor = format!("{child:?}").to_lowercase();
        let delay = state.restarts.entry(child).or_default().spend(Instant::now());
        let delay = delay.ok_or_else(|| format!("the {actor} keeps failing: {reason}"))?;
        // The root never waits for the journal, or it could not restart it. It posts first, since the successor may
        // end the run at once.
        self.journal.journal.post(Event::Restarted { actor: actor.clone(), reason: reason.clone() });
        tokio::time::sleep(delay).await;
        let started = self.start(child, myself, state).await;
        started.map_err(|error| format!("the {actor} cannot be restarted after \"{reason}\": {error}"))
    }
}

impl Actor for Root {
    type Msg = ();
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<State, ActorProcessingErr> {
        let mut state = State::default();
        for child in [Child::Journal, Child::Pool, Child::Coordinator] {
            if child != Child::Pool || !self.borrows_pool {
                self.start(child, &myself, &mut state).await?;
            }
        }
        Ok(state)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        failpoint("root");
        let Some(Exit { actor, crash }) = Exit::of(event) else { return Ok(()) };
        if let (Some(child), Some(reason)) = (state.children.remove(&actor), crash) {
            let Err(reason) = self.restart(child, reason, &myself, state).await else { return Ok(()) };
            self.journal.journal.show(aborted(&self.coordinator.crew.commons.charter, reason));
        }
        myself.stop(None);
        Ok(())
    }
}

/// The end of a run whose tree gave way. It is only shown, as the journal may be what is broken.
pub fn aborted(charter: &Charter, reason: String) -> Event {
    Event::Ended(Summary { run: charter.run.clone(), verdict: Verdict::Aborted, reason, ..Summary::default() })
}
