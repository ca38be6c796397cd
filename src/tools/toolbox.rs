//! An agent's tool mailbox: a child actor, so that a tool's panic is supervised and a killed agent's command dies.

use std::sync::Arc;

use anyhow::{Context, Result};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::{Gate, Order};
use crate::supervise::failpoint;

/// The way to an agent's toolbox actor.
pub struct Toolbox(ActorRef<Request>);

type Request = (Order, oneshot::Sender<Result<()>>);

impl Toolbox {
    /// Starts a toolbox as a child of `agent`. It holds `keep` until it is quite dead.
    pub async fn spawn(agent: ActorCell, gate: Arc<Gate>, keep: Arc<dyn Send + Sync>) -> Result<Self> {
        let (actor, _) = Actor::spawn_linked(None, ToolboxActor { gate, _keep: keep }, (), agent).await?;
        Ok(Self(actor))
    }

    /// Runs a call. Its result is in the journal when this returns.
    pub async fn call(&self, order: Order) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.cast((order, reply));
        answer.await.context("its toolbox crashed")?
    }
}

struct ToolboxActor {
    gate: Arc<Gate>,
    _keep: Arc<dyn Send + Sync>,
}

impl Actor for ToolboxActor {
    type Msg = Request;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Request>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Request>,
        (order, reply): Request,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        failpoint("toolbox");
        let _ = reply.send(self.gate.pass(order).await.map(drop));
        Ok(())
    }
}
