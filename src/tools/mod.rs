//! What an agent can do, and the one gate that every call passes.
//!
//! A tool is an argument struct, whose doc comments are its schema, and one function. It reaches files and processes
//! only through the [`Call`] that it is handed, which is where role, scope, mode, sandbox and journal apply.

mod audit;
mod change;
mod code;
mod commons;
mod consent;
mod desk;
mod files;
mod gate;
mod hooks;
mod knowledge;
mod lsp;
pub mod mcp;
mod presets;
pub mod reference;
mod registry;
mod scopes;
mod search;
mod shelf;
mod shell;
mod site;
pub mod text;
mod toolbox;
mod turn;

pub use change::Change;
pub use commons::Commons;
pub use consent::{Consent, SAID_NO};
pub use desk::Desk;
pub use gate::{Call, Gate, Order, Permit};
pub use knowledge::WORKING_MEMORY;
pub use registry::{Class, Listing, Registered, Registry, Tool, listed, spec};
pub use scopes::Scopes;
pub use shelf::Shelf;
pub use site::Site;
pub use toolbox::Toolbox;
