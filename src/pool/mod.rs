//! Pool.

pub mod engine;
