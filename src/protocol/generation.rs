//! What one round of an evolution found.

use serde::{Deserialize, Serialize};

use super::{Rev, Verdict};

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

/// How something is doing, from best to worst, as a gardener would say it. The word always stands beside plain ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Rating {
    /// It succeeded. Of a hypothesis: it won.
    Bloom,
    /// It is on its way. Of a hypothesis: it beat its parent, but not the winner.
    Grow,
    /// It needs attention. Of a hypothesis: its gain did not beat the noise.
    Wilt,
    /// It failed. Of a hypothesis: it broke something, or changed what it may not.
    #[default]
    Frost,
}

impl From<Verdict> for Rating {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Verified => Self::Bloom,
            Verdict::Unverified => Self::Grow,
            Verdict::Interrupted | Verdict::NeedsConsent => Self::Wilt,
            Verdict::Failed | Verdict::Aborted | Verdict::Unreachable => Self::Frost,
        }
    }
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
