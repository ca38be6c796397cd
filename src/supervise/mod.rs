//! The little that ractor leaves to its users: addresses that outlive a restart, restart budgets, and workers.

mod budget;
mod chaos;
mod link;
mod parallel;
mod worker;

pub use budget::Budget;
pub use chaos::failpoint;
pub use link::Link;
pub use parallel::in_parallel;
/// Runs blocking work without leaving the actor's own task, so that a killed actor's work never outlives it.
pub use tokio::task::block_in_place as blocking;
pub use worker::{DONE, Exit, spawn_worker};
