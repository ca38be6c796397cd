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

pub use detect::detect;
pub use fetch::{fetch, is_manifest};
pub use ledger::Ledger;
pub use run::run;
pub use turns::in_turn;
pub use weaken::{Edited, Harm, Weakening, is_test, weakened};
