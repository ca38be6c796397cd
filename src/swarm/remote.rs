//! The seam through which a run's writers can work on other machines.

use anyhow::Result;
use futures_util::future::BoxFuture;

use crate::agent::Crew;
use crate::protocol::Assignment;
use crate::tools::Commons;

/// A place other than this process where writers take their turns.
pub trait Remote: Send + Sync {
    /// Where `resume` finds it again. This is journaled, so it holds no secret.
    fn address(&self) -> String;

    /// Runs for as long as the coordinator does.
    fn attend<'a>(&'a self, commons: &'a Commons) -> BoxFuture<'a, ()>;

    /// Does what [`live`](crate::agent::live) does: takes the turn from wherever the journal has got to, to its end.
    fn turn<'a>(&'a self, crew: &'a Crew, assignment: Assignment) -> BoxFuture<'a, Result<()>>;

    /// Removes what the run has left there.
    fn wind_up<'a>(&'a self, commons: &'a Commons) -> BoxFuture<'a, Result<()>>;
}
