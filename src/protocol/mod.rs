//! The words that every other module speaks: plain data, no I/O.
//!
//! Whatever is serialisable here can end up in the journal, so its shape is part of the store's format.

mod check;
mod message;
mod rev;

pub use check::{Check, CheckResult, Failure, Report};
pub use message::{Delta, Finish, Image, Message, Reasoning, Reply, ToolCall, ToolSpec, Usage};
pub use rev::{FileChange, Rev};
