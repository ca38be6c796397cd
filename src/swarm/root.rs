//! The root supervisor. It only supervises: it restarts its three children, and ends the run if that does not help.

use std::collections::HashMap;
use std::time::Instant;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::coordinator::{self, Coordinator};
use crate::journal::JournalActor;
use crate::pool::PoolActor;
use crate::protocol::{Event, Summary, Verdict};
use crate::supervise::{Budget, Exit, Link};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Child {
    Journal,
    Pool,
    Coordinator,
}

/// The top of a run's tree.
pub struct Root {
    pub coordinator: Coordinator,
    pub link: Link<coordinator::Request>,
    /// Journaled before any other child starts.
    pub opening: Event,
}

#[derive(Default)]
pub struct State {
    children: HashMap<ActorId, Child>,
    restarts: HashMap<Child, Budget>,
}

/// The only message: the opening event is in the journal.
pub struct Opened;

impl Root {
    async fn start(
        &self,
        child: Child,
        myself: &ActorRef<Opened>,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (crew, root) = (&self.coordinator.crew, myself.get_cell());
        let commons = &crew.commons;
        let id = match child {
            Child::Journal => {
                let (journal, state, run) =
                    (commons.journal.clone(), commons.project.state(), commons.charter.run.clone());
                Actor::spawn_linked(None, JournalActor { journal, state, run }, (), root).await?.0.get_id()
            }
            Child::Pool => Actor::spawn_linked(None, PoolActor(crew.pool.clone()), (), root).await?.0.get_id(),
            Child::Coordinator => {
                let (coordinator, _) = Actor::spawn_linked(None, self.coordinator.clone(), (), root).await?;
                self.link.set(coordinator.clone());
                coordinator.get_id()
            }
        };
        state.children.insert(id, child);
        Ok(())
    }

    /// Ends the run without the journal, which may be what is broken. All that it holds can be resumed.
    fn abort(&self, myself: &ActorRef<Opened>, reason: String) {
        let commons = &self.coordinator.crew.commons;
        let run = commons.charter.run.clone();
        commons.journal.show(Event::Ended(Summary { run, verdict: Verdict::Aborted, reason, ..Summary::default() }));
        myself.stop(None);
    }
}

impl Actor for Root {
    type Msg = Opened;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Opened>, (): ()) -> Result<State, ActorProcessingErr> {
        let mut state = State::default();
        self.start(Child::Journal, &myself, &mut state).await?;
        // The root never waits for the journal, or it could not restart it.
        let (journal, opening) = (self.coordinator.crew.commons.journal.clone(), self.opening.clone());
        tokio::spawn(async move {
            journal.record(opening).await;
            let _ = myself.cast(Opened);
        });
        Ok(state)
    }

    async fn handle(&self, myself: ActorRef<Opened>, _: Opened, state: &mut State) -> Result<(), ActorProcessingErr> {
        self.start(Child::Pool, &myself, state).await?;
        self.start(Child::Coordinator, &myself, state).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Opened>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let Some(Exit { actor, crash }) = Exit::of(event) else { return Ok(()) };
        let (Some(child), Some(reason)) = (state.children.remove(&actor), crash) else {
            myself.stop(None);
            return Ok(());
        };
        let actor = format!("{child:?}").to_lowercase();
        let Some(delay) = state.restarts.entry(child).or_default().spend(Instant::now()) else {
            self.abort(&myself, format!("the {actor} keeps failing: {reason}"));
            return Ok(());
        };
        tokio::time::sleep(delay).await;
        if let Err(error) = self.start(child, &myself, state).await {
            self.abort(&myself, format!("the {actor} cannot be restarted after \"{reason}\": {error}"));
        }
        let journal = self.coordinator.crew.commons.journal.clone();
        tokio::spawn(async move { journal.record(Event::Restarted { actor, reason }).await });
        Ok(())
    }
}
