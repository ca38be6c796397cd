//! An actor whose whole life is one future, so that `kill` cancels it and a panic reaches its supervisor.

use futures_util::future::BoxFuture;
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};

/// Runs `life`, which is given its own cell to link children to, as a child of `supervisor`.
pub async fn spawn_worker<F>(
    supervisor: ActorCell,
    life: impl FnOnce(ActorCell) -> F + Send + 'static,
) -> Result<ActorCell, SpawnErr>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let life: Life = Box::new(|cell| Box::pin(life(cell)));
    let (worker, _) = Actor::spawn_linked(None, Worker, life, supervisor).await?;
    Ok(worker.get_cell())
}

type Life = Box<dyn FnOnce(ActorCell) -> BoxFuture<'static, anyhow::Result<()>> + Send>;

struct Worker;

/// The reason with which a worker stops when its life returns `Ok`.
pub const DONE: &str = "done";

impl Actor for Worker {
    type Msg = Life;
    type State = ();
    type Arguments = Life;

    async fn pre_start(&self, myself: ActorRef<Life>, life: Life) -> Result<(), ActorProcessingErr> {
        Ok(myself.cast(life).map_err(|error| error.to_string())?)
    }

    async fn handle(&self, myself: ActorRef<Life>, life: Life, (): &mut ()) -> Result<(), ActorProcessingErr> {
        life(myself.get_cell()).await.map_err(|error| format!("{error:#}"))?;
        myself.stop(Some(DONE.into()));
        Ok(())
    }
}

/// A child's end, as its supervisor hears of it.
pub struct Exit {
    /// The child.
    pub actor: ActorId,
    /// What went wrong, unless it is a worker that finished.
    pub crash: Option<String>,
}

impl Exit {
    /// The exit that `event` reports, if it reports one.
    pub fn of(event: SupervisionEvent) -> Option<Self> {
        let (cell, crash) = match event {
            SupervisionEvent::ActorFailed(cell, error) => (cell, Some(error.to_string())),
            SupervisionEvent::ActorTerminated(cell, _, reason) if reason.as_deref() == Some(DONE) => (cell, None),
            SupervisionEvent::ActorTerminated(cell, _, reason) => {
                (cell, Some(reason.unwrap_or_else(|| "stopped".into())))
            }
            _ => return None,
        };
        Some(Self { actor: cell.get_id(), crash })
    }
}
