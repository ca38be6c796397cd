//! foxden as a server for other programs. Each writes nothing but its protocol to standard output.

pub mod acp;
pub mod gateway;
pub mod lsp;
pub mod mcp;
mod prose;
