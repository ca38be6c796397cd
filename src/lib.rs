//! A supervised swarm of coding agents for local models.

pub mod agent;
pub mod checks;
pub mod code;
pub mod config;
pub mod llm;
pub mod pool;
pub mod protocol;
pub mod safety;
pub mod tools;
pub mod workspace;
