//! What an agent can do, and the one gate that every call passes.
//!
//! A tool is an argument struct, whose doc comments are its schema, and one function. It reaches files and processes
//! only through the [`Call`] that it is handed, which is where role, scope, mode, sandbox and journal apply.

mod ask;
mod audit;
mod auto_commit;
mod browser;
mod change;
mod code;
mod commons;
mod consent;
mod desk;
mod desktop;
mod edits;
mod files;
mod finder;
mod folders;
mod gate;
mod github;
mod hooks;
mod keys;
mod knowledge;
mod listing;
mod lsp;
pub mod mcp;
mod presets;
mod process;
mod programs;
pub mod reference;
mod registry;
mod scopes;
mod search;
mod shelf;
mod shell;
mod site;
pub mod text;
mod toolbox;
mod tree;
mod turn;
mod venture;
mod visual;
mod web;

pub use change::Change;
pub use commons::Commons;
pub use consent::{Consent, SAID_NO};
pub use desk::Desk;
pub use gate::{Call, Gate, Order, Permit, STDERR_FOLLOWS};
pub use knowledge::WORKING_MEMORY;
pub(crate) use registry::{Arguments, parse, spec_of};
pub use registry::{Class, Listing, Registered, Registry, Tool, listed, spec};
pub use scopes::Scopes;
pub use shelf::Shelf;
pub use site::Site;
pub use toolbox::Toolbox;
