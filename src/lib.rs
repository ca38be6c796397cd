//! A supervised swarm of coding agents for local models.
//!
//! Load a [`config::Project`], start a [`swarm::Run`], and read its [`protocol::Event`]s. The modules are listed from
//! the top of the import order down: each imports only those in the groups after its own.

/// A regular expression, compiled on first use.
macro_rules! re {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*COMPILED
    }};
}

pub mod cli;

pub mod doctor;
pub mod serve;
pub mod ui;

pub mod swarm;

pub mod agent;

pub mod tools;

pub mod pool;

pub mod checks;

pub mod code;

pub mod journal;
pub mod llm;
pub mod workspace;

pub mod safety;
pub mod supervise;

pub mod protocol;

pub mod config;
