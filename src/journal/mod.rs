//! What foxden keeps about a project: the events of its runs, and what agents learnt there.
//!
//! An event is on disk before [`Journal::record`] returns, and nobody hears of it sooner.

mod actor;
mod answers;
mod lock;
mod memory;
mod store;

pub use actor::{Journal, JournalActor};
pub use answers::Answers;
pub use lock::RunLock;
pub use memory::{Memory, MemoryKind, Recollection};
pub(crate) use store::open as open_database;
pub use store::{RunRecord, Store};
