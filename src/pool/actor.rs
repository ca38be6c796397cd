//! The actor that runs [`Admission`] against the clock, and supervises the backend's connection.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};

use super::admission::{Admission, Bid, Limits};
use super::{Pool, connect};
use crate::llm::Info;
use crate::protocol::Event;
use crate::supervise::{Budget, Exit, failpoint, spawn_worker};

/// What the pool's actor can be told. A number names a conversation.
pub enum Request {
    Connected(Info),
    /// Answered with a slot when the request may be sent.
    Admit(u64, Bid, RpcReplyPort<usize>),
    Finished(u64),
    CacheFull,
    Release(u64),
    Tick,
}

/// The actor behind a [`Pool`].
pub struct PoolActor(pub Pool);

pub struct State {
    admission: Admission,
    waiting: HashMap<u64, RpcReplyPort<usize>>,
    started: Instant,
    alarm: Option<Duration>,
    restarts: Budget,
}

impl PoolActor {
    async fn connect(&self, myself: &ActorRef<Request>) -> Result<(), ActorProcessingErr> {
        let pool = self.0.clone();
        spawn_worker(myself.get_cell(), |_| connect::life(pool)).await?;
        Ok(())
    }
}

impl Actor for PoolActor {
    type Msg = Request;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Request>, (): ()) -> Result<State, ActorProcessingErr> {
        self.0.backend.send_replace(None);
        self.0.link.set(myself.clone());
        self.connect(&myself).await?;
        Ok(State {
            admission: Admission::new(Limits { slots: 1, tokens: u64::MAX }),
            waiting: HashMap::new(),
            started: Instant::now(),
            alarm: None,
            restarts: Budget::default(),
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Request>,
        request: Request,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        failpoint("pool");
        let (admission, now) = (&mut state.admission, state.started.elapsed());
        match request {
            Request::Connected(Info { slots, cache_tokens, .. }) => {
                admission.set_limits(Limits {
                    slots: slots.unwrap_or(usize::MAX),
                    tokens: cache_tokens.unwrap_or(u64::MAX),
                });
            }
            Request::Admit(id, bid, reply) => {
                admission.bid(id, bid, now);
                state.waiting.insert(id, reply);
            }
            Request::Finished(id) => admission.finished(id, now),
            Request::CacheFull => admission.shrink(),
            Request::Release(id) => {
                admission.release(id);
                state.waiting.remove(&id);
            }
            Request::Tick => state.alarm = None,
        }
        for (id, slot) in admission.grants(now) {
            if state.waiting.remove(&id).is_none_or(|reply| reply.send(slot).is_err()) {
                admission.finished(id, now);
            }
        }
        if let Some(at) = admission.next_change(now).filter(|_| state.alarm.is_none()) {
            state.alarm = Some(at);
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
