//! Tools.

pub mod text;
