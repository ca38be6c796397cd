//! Checks, and the evidence that running them gives.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A shell command that judges a tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// Run by the shell at the project's root.
    pub command: String,
}

/// What one check showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    /// The [`Check::command`] that ran.
    pub command: String,
    /// Whether it exited with 0 and reported no failure.
    pub ok: bool,
    /// How many tests ran, if the output is a known test runner's.
    pub tests_run: Option<u32>,
    /// The tests that passed, where the runner names them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<String>,
    /// The tests that failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// Whether it failed before reaching every test: a crash, a timeout, or a runner that stops at the first failure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut_short: bool,
    /// A few kilobytes of output for a model or a person, failures first. Empty when `ok`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub excerpt: String,
}

/// One failing test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The runner's name for it, the same from run to run.
    pub test: String,
    /// Its own part of the output: the assertion and the trace, with paths relative to the project.
    pub detail: String,
}

impl Failure {
    /// Ends the name of a failure that is no single test, but a file or package that does not compile or import.
    pub const SUITE: &str = " (does not load)";

    /// Whether this stands for a whole file or package, whose tests never ran.
    pub fn is_suite(&self) -> bool {
        self.test.ends_with(Self::SUITE)
    }
}

/// The results of all of a run's checks on one tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Report(pub Vec<CheckResult>);

impl Report {
    /// Whether no check failed. True of an empty report: see [`Report::proves`].
    pub fn ok(&self) -> bool {
        self.0.iter().all(|result| result.ok)
    }

    /// Whether the checks passed and that means something: a check that ran zero tests proves nothing.
    pub fn proves(&self) -> bool {
        self.ok() && self.0.iter().any(|result| result.tests_run != Some(0))
    }

    /// Every failing test.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.0.iter().flat_map(|result| &result.failures)
    }

    /// The failing checks with their output, for a model or a person.
    pub fn explain(&self) -> String {
        let failed = self.0.iter().filter(|result| !result.ok);
        failed.map(|result| format!("`{}` fails:\n{}", result.command, result.excerpt)).collect::<Vec<_>>().join("\n\n")
    }
}
