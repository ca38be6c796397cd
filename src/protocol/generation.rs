//! What one round of an evolution found.

use serde::{Deserialize, Serialize};

use super::Rev;

/// One round of hypotheses, each tried against the same parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// Counted from 1.
    pub number: usize,
    /// The parent's median fitness.
    pub fitness: f64,
    /// What became of each.
    pub hypotheses: Vec<Hypothesis>,
}

/// One idea, and how far it got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hypothesis {
    /// The idea, in a line.
    pub hypothesis: String,
    /// Whether it changed anything.
    pub applied: bool,
    /// Whether the changed code loads.
    pub compiled: bool,
    /// Whether every test that passed before still does.
    pub tests_passed: bool,
    /// How it did.
    pub rating: Rating,
    /// Why.
    pub reason: String,
    /// Its median fitness, if it got as far as being measured.
    pub fitness: Option<f64>,
    /// The tree with it.
    pub rev: Option<Rev>,
}

/// How something did, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Rating {
    /// A hypothesis that won.
    Bloom,
    /// One that beat its parent, but not the winner.
    Grow,
    /// One whose gain did not beat the noise.
    Wilt,
    /// One that broke something or changed what it may not.
    #[default]
    Frost,
}

impl std::fmt::Display for Rating {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["BLOOM", "GROW", "WILT", "FROST"][*self as usize])
    }
}

impl Generation {
    /// The hypothesis that becomes the next parent.
    pub fn winner(&self) -> Option<&Hypothesis> {
        self.hypotheses.iter().find(|hypothesis| hypothesis.rating == Rating::Bloom)
    }
}
