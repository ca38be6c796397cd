//! A run: the supervision tree, and the coordinator that takes a goal to a verified change.
//!
//! ```text
//! Root ─┬─ Journal
//!       ├─ Pool ── Engine
//!       └─ Coordinator ─┬─ MergeQueue
//!                       ├─ Step               (one for each of a workflow's steps at work)
//!                       └─ Agent ── Toolbox   (one pair for each turn at work)
//! ```

mod board;
mod conversation;
mod coordinator;
pub mod history;
mod launch;
mod merge_queue;
mod proposal;
mod remote;
mod root;
mod run;
mod step;

pub use conversation::Conversation;
pub use launch::Launch;
pub use proposal::Proposal;
pub use remote::Remote;
pub use run::Run;
