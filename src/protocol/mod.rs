//! The words that every other module speaks: plain data, no I/O.
//!
//! Whatever is serialisable here can end up in the journal, so its shape is part of the store's format.

mod check;
mod command;
mod event;
pub mod flow;
mod generation;
mod message;
mod plan;
mod rev;
mod roster;
mod summary;
mod work;

pub use check::{Check, CheckResult, Failure, Report};
pub use command::{Answer, Asking, Choices, Command, Question};
pub use event::{Charter, Effect, Entry, Event, Parent, Shape, ToolResult, standing};
pub use generation::{Generation, Hypothesis, Rating};
pub use message::{
    ASIDES, Delta, Finish, Image, Message, Reasoning, Reply, ToolCall, ToolSpec, Usage, clip, own_words,
};
pub use plan::{Bar, MAX_TASKS, Plan, Task, covers};
pub use rev::{FileChange, Rev};
pub use roster::{Roster, Standing};
pub use summary::{Halt, Summary, TaskSummary, Verdict};
pub use work::{Assignment, Change, Duty, Judge, Outcome, Seen, Span, Stop, Vote};
