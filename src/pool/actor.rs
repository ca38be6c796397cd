//! The actor that runs each backend's [`Admission`] against the clock, and supervises their connections.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};

use super::admission::{Admission, Bid, Grant, Limits, Outcome};
use super::{Pool, connect};
use crate::protocol::Event;
use crate::supervise::{Budget, Exit, failpoint, spawn_worker};

/// Names a backend, with the slot to use there.
type Place = (usize, Option<usize>);

/// What the pool's actor can be told. The first number names a conversation.
pub enum Request {
    /// Queues at each of these backends, and is answered by the first that has room. With no bid, it is a one-off.
    Admit(u64, Option<Bid>, Vec<(usize, Limits)>, RpcReplyPort<Place>),
    Finished(u64, Outcome),
    Release(u64),
    Tick,
}

/// The actor behind a [`Pool`].
pub struct PoolActor(pub Pool);

#[derive(Default)]
pub struct State {
    backends: BTreeMap<usize, Admission>,
    waiting: HashMap<u64, RpcReplyPort<Place>>,
    /// When the first message came.
    started: Option<Instant>,
    alarm: Duration,
    restarts: Budget,
}

impl State {
    /// Sends off all that can go, each to the least loaded backend that takes it.
    fn dispatch(&mut self, now: Duration) {
        loop {
            let mut backends: Vec<_> = self.backends.iter_mut().collect();
            backends.sort_by_key(|(_, admission)| admission.load().residents);
            let next = backends.into_iter().find_map(|(index, admission)| Some((*index, admission.grant(now)?)));
            let Some((index, Grant { id, slot })) = next else { return };
            let sent = self.waiting.remove(&id).is_some_and(|reply| reply.send((index, slot)).is_ok());
            self.release(id, now, |other| sent && other == index);
        }
    }

    fn release(&mut self, id: u64, now: Duration, keep: impl Fn(usize) -> bool) {
        self.backends.iter_mut().filter(|(index, _)| !keep(**index)).for_each(|(_, other)| other.release(id, now));
    }
}

impl PoolActor {
    async fn connect(&self, myself: &ActorRef<Request>) -> Result<(), ActorProcessingErr> {
        let pool = self.0.clone();
        pool.members.send_replace(Default::default());
        spawn_worker(myself.get_cell(), |_| connect::life(pool)).await?;
        Ok(())
    }
}

impl Actor for PoolActor {
    type Msg = Request;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Request>, (): ()) -> Result<State, ActorProcessingErr> {
        self.connect(&myself).await?;
        self.0.link.set(myself);
        Ok(State::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Request>,
        request: Request,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        failpoint("pool");
        let now = state.started.get_or_insert_with(Instant::now).elapsed();
        match request {
            Request::Admit(id, bid, choices, reply) => {
                state.release(id, now, |index| choices.iter().any(|(choice, _)| *choice == index));
                for (index, limits) in choices {
                    let admission = state.backends.entry(index).or_default();
                    admission.publish(limits);
                    match bid {
                        Some(bid) => admission.bid(id, bid, now),
                        None => admission.bid_once(id),
                    }
                }
                state.waiting.insert(id, reply);
            }
            Request::Finished(id, outcome) => state.backends.values_mut().for_each(|a| a.finished(id, outcome, now)),
            Request::Release(id) => {
                state.release(id, now, |_| false);
                state.waiting.remove(&id);
            }
            Request::Tick => {}
        }
        state.dispatch(now);
        self.0.loads.send_replace(state.backends.iter().map(|(index, admission)| (*index, admission.load())).collect());
        let next = state.backends.values().filter_map(|admission| admission.next_change(now)).min();
        if let Some(at) = next.filter(|at| state.alarm <= now || *at < state.alarm) {
            state.alarm = at;
            myself.send_after(at - now, || Request::Tick);
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Request>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let Some(Exit { crash: Some(reason), .. }) = Exit::of(event) else { return Ok(()) };
        let delay = state.restarts.spend(Instant::now()).ok_or_else(|| reason.clone())?;
        self.0.journal.record(Event::Restarted { actor: "engine".into(), reason }).await;
        tokio::time::sleep(delay).await;
        self.connect(&myself).await
    }
}
