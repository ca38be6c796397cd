//! Finds a project's checks, runs them, and judges what they show.

mod compare;
mod detect;
mod fetch;
mod ledger;
mod litter;
mod python;
mod run;
mod runners;
#[cfg(test)]
mod tests;
mod turns;
mod weaken;

pub use detect::{detect, node as node_tests, node_manager, package};
pub use fetch::{fetch, is_manifest};
pub use ledger::Ledger;
pub use litter::Litter;
pub use python::{IN_VIRTUALENV, commands as python_tests, venv};
pub use run::{interpret, run};
pub use turns::in_turn;
pub use weaken::{Edited, Harm, Weakening, is_test, weakened};

/// The commands of a project's checks: those that are set, or else those that are detected.
pub fn commands(project: &crate::config::Project) -> Vec<String> {
    match &project.config.checks[..] {
        [] => detect(&project.root).into_iter().map(|check| check.command).collect(),
        commands => commands.into(),
    }
}
