//! An agent's tool mailbox: a child actor, so that a tool's panic is supervised and a killed agent's command dies.

use std::sync::Arc;

use anyhow::{Context, Result};
use ractor::ActorCell;
use tokio::sync::{mpsc, oneshot};

use super::{Gate, Order};
use crate::supervise::{failpoint, spawn_worker};

/// The way to an agent's toolbox actor.
pub struct Toolbox(mpsc::UnboundedSender<(Order, oneshot::Sender<Result<()>>)>);

impl Toolbox {
    /// Starts a toolbox as a child of `agent`. It holds `keep` until it is quite dead.
    pub async fn spawn(agent: ActorCell, gate: Arc<Gate>, keep: Arc<dyn Send + Sync>) -> Result<Self> {
        let (mailbox, mut orders) = mpsc::unbounded_channel();
        let toolbox = Self(mailbox);
        let life = |_| async move {
            // In this order, so that the gate goes first, with the processes that it holds.
            let (_keep, gate) = (keep, gate);
            while let Some((order, reply)) = orders.recv().await {
                failpoint("toolbox");
                let _ = reply.send(gate.pass(order).await.map(drop));
            }
            Ok(())
        };
        spawn_worker(agent, life).await?;
        Ok(toolbox)
    }

    /// Runs a call. Its result is in the journal when this returns.
    pub async fn call(&self, order: Order) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((order, reply));
        answer.await.context("its toolbox crashed")?
    }
}
