//! The `[evolution]` table.

use serde::{Deserialize, Serialize};

/// What `evolve` may change, and how it tells better from worse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EvolutionSettings {
    /// Rounds of hypotheses.
    pub generations: usize,
    /// Hypotheses in each.
    pub population: usize,
    /// Times that each, and its parent, is measured.
    pub repeats: usize,
    /// A command, or `eval` with its scenarios. Unset: `eval small` if there are only `config_keys`, else the checks.
    pub fitness: Option<String>,
    /// What counts as better. Unset: less time, for a command that prints no number.
    pub aim: Option<Aim>,
    /// Globs of the files that may change. With none here or in the next three, all that are not protected.
    pub targets: Vec<String>,
    /// More targets.
    pub prompt_logic: Vec<String>,
    /// More targets.
    pub tool_code: Vec<String>,
    /// More targets.
    pub cognitive: Vec<String>,
    /// Numbers in the project's config that may be tuned.
    pub config_keys: Vec<String>,
    /// Globs of files that must not change, on top of the built-in ones.
    pub protected: Vec<String>,
}

impl Default for EvolutionSettings {
    fn default() -> Self {
        let [targets, prompt_logic, tool_code, cognitive, config_keys, protected] = Default::default();
        Self {
            generations: 3,
            population: 4,
            repeats: 6,
            fitness: None,
            aim: None,
            targets,
            prompt_logic,
            tool_code,
            cognitive,
            config_keys,
            protected,
        }
    }
}

impl EvolutionSettings {
    /// The targets from all four lists.
    pub fn all_targets(&self) -> Vec<String> {
        [&self.targets, &self.prompt_logic, &self.tool_code, &self.cognitive].into_iter().flatten().cloned().collect()
    }
}

/// What a fitness command should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// Take less time.
    Time,
    /// Print a higher number, on a line of its own.
    Max,
    /// Print a lower number, on a line of its own.
    Min,
}
