//! Finds a project's checks, runs them, and judges what they show.

/// A regular expression, compiled on first use.
macro_rules! re {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*COMPILED
    }};
}

mod compare;
mod detect;
mod fetch;
mod python;
mod run;
mod runners;
#[cfg(test)]
mod tests;
mod weaken;

pub use detect::detect;
pub use fetch::{fetch, is_manifest};
pub use run::run;
pub use weaken::{Edited, Harm, Weakening, is_test, weakened};
