//! Finds a project's checks, runs them, and judges what they show.

mod compare;
mod detect;
mod fetch;
mod ledger;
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
pub use python::{commands as python_tests, venv};
pub use run::{interpret, run};
pub use turns::in_turn;
pub use weaken::{Edited, Harm, Weakening, is_test, weakened};
