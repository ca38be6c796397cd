//! Agent.

pub mod rewrite;
