//! A supervised swarm of coding agents for local models.
//!
//! Load a [`config::Project`], start a [`swarm::Run`] with a [`swarm::Launch`], and read its [`protocol::Event`]s until
//! the last, which holds the [`protocol::Summary`]. A run needs Tokio's multi-threaded runtime.
//!
//! `examples/swarm.rs` is a whole program that does so, with a role and a tool of its own. Run it with
//! `cargo run --example swarm -- FOLDER TASK`.
//!
//! | To | Use |
//! |---|---|
//! | Add a tool | Implement [`tools::Tool`], and put [`tools::Registered::of`] it in [`swarm::Launch::tools`] |
//! | Add a role | Put an [`agent::Role`] in [`swarm::Launch::roles`] |
//! | Answer a question, steer an agent or stop a run | [`swarm::Run::send`] a [`protocol::Command`] |
//! | Chat | [`swarm::Conversation`] |
//! | Call tools with no agent | [`swarm::Run::desk`] |
//! | Run a workflow | [`workflow::load`], then [`swarm::Launch::workflow`] |
//! | Take a run up again, or back | [`swarm::Launch::resume`], [`swarm::history::undo`] |
//!
//! In the source, the modules are listed from the top of the import order down: each imports only those in the groups
//! after its own.

/// A regular expression, compiled on first use.
macro_rules! re {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*COMPILED
    }};
}

/// Gives `has` back. If it is false, a test that needs `what` fails in CI, and elsewhere says that it skipped.
#[cfg(test)]
fn available(has: bool, what: &str) -> bool {
    if !has {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "this test needs {what}");
        // Written past the test harness, which hides what a passing test prints.
        std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: a test needs {what}\n").as_bytes())
            .unwrap();
    }
    has
}

pub mod cli;

pub mod serve;

pub mod doctor;
pub mod ui;

pub mod evolve;

pub mod cluster;
pub mod eval;
pub mod workflow;

pub mod swarm;

pub mod telemetry;

pub mod agent;

pub mod tools;

pub mod provision;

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
