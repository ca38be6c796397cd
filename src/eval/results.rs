//! What an evaluation found, and how sure that is. No I/O.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::grade::POINTS;
use crate::protocol::{Rating, Usage};

/// The normal deviate of a 95% interval.
const Z: f64 = 1.96;

/// Who is scored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contender {
    /// One foxden agent.
    Run,
    /// A foxden swarm of at most so many.
    Swarm(usize),
    /// Any other agent, as a shell command.
    Command(String),
}

/// What an evaluation was asked to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// Who is scored.
    pub agent: Contender,
    /// The words that chose the scenarios.
    pub scenarios: Vec<String>,
    /// Trials of each scenario.
    pub rounds: u32,
    /// Trials at once.
    pub parallel: usize,
    /// The time that one trial gets.
    pub timeout_secs: u64,
}

impl Setup {
    /// The time that one trial gets unless the user says otherwise.
    pub const TIMEOUT_SECS: u64 = 1_800;
}

/// One go at one scenario.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    /// Its name.
    pub scenario: String,
    /// Counted from 1.
    pub round: u32,
    /// From 0 to 100: the sum of the three parts.
    pub score: u32,
    /// The score as a word.
    pub rating: Rating,
    /// The points for the hidden tests, or the mutants.
    pub hidden: u32,
    /// The points for the visible tests.
    pub visible: u32,
    /// The points for exiting with 0 in time.
    pub exit: u32,
    /// Whether it was stopped.
    pub timed_out: bool,
    /// How long the agent took, without the grading.
    pub seconds: f64,
    /// Its tokens, if the agent was foxden.
    pub usage: Option<Usage>,
}

/// An evaluation, finished or not. This is the JSON report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    /// What was asked.
    pub setup: Setup,
    /// The model, if the agent was foxden.
    pub model: Option<String>,
    /// The trials that have finished.
    pub trials: Vec<Trial>,
}

/// A summary of some trials.
#[derive(Debug, Default, Serialize)]
pub struct Reliability {
    /// How many there were.
    pub trials: usize,
    /// How many got all the points for the hidden tests.
    pub solved: usize,
    /// Wilson's 95% interval for the share solved.
    pub interval: [f64; 2],
    /// The mean score.
    pub score: f64,
    /// The square of that mean's standard error; zero for one trial.
    pub variance: f64,
    /// Their time in all.
    pub seconds: f64,
    /// Their tokens in all.
    pub usage: Usage,
}

impl Results {
    /// The trials of one scenario.
    pub fn of<'a>(&'a self, scenario: &'a str) -> impl Iterator<Item = &'a Trial> {
        self.trials.iter().filter(move |trial| trial.scenario == scenario)
    }

    /// Each scenario that has been tried, by name, with how it went.
    pub fn by_scenario(&self) -> std::collections::BTreeMap<&str, Reliability> {
        self.trials.iter().map(|trial| (&*trial.scenario, self.of(&trial.scenario).collect())).collect()
    }

    /// How all trials went.
    pub fn overall(&self) -> Reliability {
        self.trials.iter().collect()
    }

    /// What fell from `baseline` by more than the rounds' scatter explains, with both means: single scenarios, and `all`
    /// for those that the two share.
    pub fn regressions<'a>(&'a self, baseline: &Self) -> Vec<(&'a str, f64, f64)> {
        let before = baseline.by_scenario();
        let pair = |(name, now): (&'a str, Reliability)| {
            before.get(name).map(|was| (name, [was.score, now.score, was.variance + now.variance]))
        };
        let pairs: Vec<_> = self.by_scenario().into_iter().filter_map(pair).collect();
        let count = pairs.len() as f64;
        let [was, now, scatter] = [0, 1, 2].map(|at| pairs.iter().map(|(_, pair)| pair[at]).sum::<f64>() / count);
        // A few rounds can agree by luck, so no scenario counts as steadier than the mean. And among many, one falls by
        // luck, so the bar rises with their number, as in Bonferroni's correction.
        let bar = |variance: f64| (Z + 0.35 * count.ln()) * variance.max(scatter).sqrt();
        let fallen = pairs.iter().filter(|(_, [was, now, variance])| was - now > bar(*variance));
        let all = (count > 1.0 && was - now > Z * (scatter / count).sqrt()).then_some(("all", was, now));
        fallen.map(|&(name, [was, now, _])| (name, was, now)).chain(all).collect()
    }
}

impl<'a> FromIterator<&'a Trial> for Reliability {
    fn from_iter<I: IntoIterator<Item = &'a Trial>>(trials: I) -> Self {
        let (trials, mut all): (Vec<_>, _) = (trials.into_iter().collect(), Self::default());
        let n = trials.len().max(1) as f64;
        for trial in &trials {
            all.trials += 1;
            all.solved += usize::from(trial.hidden == POINTS[0]);
            all.seconds += trial.seconds;
            all.usage += trial.usage.unwrap_or_default();
        }
        all.score = trials.iter().map(|trial| f64::from(trial.score)).sum::<f64>() / n;
        let squares: f64 = trials.iter().map(|trial| (f64::from(trial.score) - all.score).powi(2)).sum();
        all.variance = squares / (n - 1.0).max(1.0) / n;
        let solved = all.solved as f64;
        let reach = Z * (solved * (n - solved) / n + Z * Z / 4.0).sqrt();
        all.interval = [-reach, reach].map(|side| ((solved + Z * Z / 2.0 + side) / (n + Z * Z)).clamp(0.0, 1.0));
        all
    }
}

/// The word for a score.
pub fn rating(score: f64) -> Rating {
    let steps = [(85.0, Rating::Bloom), (60.0, Rating::Grow), (30.0, Rating::Wilt)];
    steps.iter().find(|(least, _)| score >= *least).map_or(Rating::Frost, |step| step.1)
}

impl fmt::Display for Reliability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { score, solved, trials, seconds, usage, .. }, [low, high]) =
            (self, self.interval.map(|end| end * 100.0));
        write!(f, "{score:3.0} {:<5} {seconds:5.0} s", rating(*score))?;
        if *trials > 1 {
            write!(f, ", solved {solved} of {trials} ({low:.0}% to {high:.0}%)")?;
        }
        if usage.prompt > 0 {
            write!(f, ", {} tokens in ({} cached), {} out", usage.prompt, usage.cached.unwrap_or(0), usage.completion)?;
        }
        Ok(())
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run => f.write_str("foxden run"),
            Self::Swarm(agents) => write!(f, "foxden multi-chat -n {agents}"),
            Self::Command(command) => f.write_str(command),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn luck_is_seldom_a_regression_and_a_broad_fall_almost_always_is() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut solving = |share: f64| {
            let setup = Setup { agent: Contender::Run, scenarios: vec![], rounds: 5, parallel: 1, timeout_secs: 1 };
            let score = |at: u32| Trial {
                scenario: (at % 24).to_string(),
                score: 100 * u32::from(random.f64() < share),
                ..Trial::default()
            };
            Results { setup, model: None, trials: (0..120).map(score).collect() }
        };
        let mut alarms = |was, now| (0..100).filter(|_| !solving(now).regressions(&solving(was)).is_empty()).count();
        assert!(alarms(0.5, 0.5) <= 10 && alarms(0.9, 0.6) >= 98);
    }
}
