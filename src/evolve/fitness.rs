//! Measures trees, and says which differences are more than noise.

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;

use super::tuning;
use crate::config::{Aim, EvolutionSettings, Project};
use crate::eval::{Contender, Field, Results, Scenario, Setup};
use crate::protocol::{Check, clip};
use crate::tools::{Commons, Site};

/// The least share of the parent's time that counts as a gain. Two copies of one program can differ by less.
const LEAST_SPEED_UP: f64 = 0.03;

/// A way to measure a tree.
pub struct Fitness {
    /// The command, or `eval` and its scenarios.
    pub command: String,
    aim: Option<Aim>,
}

/// One measurement.
pub struct Reading {
    pub value: f64,
    /// What the command printed.
    pub printed: String,
}

impl Fitness {
    /// The one that `settings` names, or else the obvious one.
    pub fn new(settings: &EvolutionSettings, checks: &[Check]) -> Result<Self> {
        let (command, aim) = match &settings.fitness {
            Some(command) => (command.clone(), settings.aim),
            None if settings.all_targets().is_empty() && !settings.config_keys.is_empty() => {
                ("eval small".into(), None)
            }
            None => (checks.iter().map(|check| &*check.command).collect::<Vec<_>>().join(" && "), Some(Aim::Time)),
        };
        ensure!(!command.trim().is_empty(), "there is nothing to measure; name a command with --fitness");
        let fitness = Self { command, aim };
        let tunes = !settings.config_keys.is_empty();
        ensure!(
            tunes || !fitness.is_eval(),
            "`eval` measures settings, so list some as `config_keys` under `[evolution]`"
        );
        Ok(if fitness.is_eval() { Self { aim: Some(Aim::Max), ..fitness } } else { fitness })
    }

    /// Whether it scores foxden under the tree's settings, rather than running a command.
    pub fn is_eval(&self) -> bool {
        self.command.split_whitespace().next() == Some("eval")
    }

    /// What a better tree does.
    pub fn wish(&self) -> String {
        let better = match self.aim {
            None | Some(Aim::Time) => "take less time",
            Some(Aim::Max) => "give a higher number",
            Some(Aim::Min) => "give a lower number",
        };
        format!("`{}` should {better}", self.command)
    }

    /// One reading of the tree at `site`. The inner error is the tree's own fault.
    pub async fn read(&self, commons: &Commons, site: &Site) -> Result<Result<Reading, String>> {
        if self.is_eval() {
            return Ok(Ok(Reading { value: self.evaluate(commons, site).await?, printed: String::new() }));
        }
        let (output, took) = commons.measure(site, &self.command).await?;
        let text = clip(output.text.trim(), 1_500);
        // Warnings may follow the number.
        let last = output.text.lines().rev().find_map(|line| line.trim().parse::<f64>().ok());
        Ok(match (self.aim, last.filter(|number| number.is_finite())) {
            _ if !output.ok() => Err(format!("`{}` failed: {text}", self.command)),
            (None | Some(Aim::Time), _) => Ok(Reading { value: took.as_secs_f64(), printed: text }),
            (_, Some(value)) => Ok(Reading { value, printed: text }),
            (_, None) => Err(format!("no line that `{}` prints is a number: {text}", self.command)),
        })
    }

    /// Fails if what the parent `printed` leaves open which way is better.
    pub fn understand(&self, printed: &str) -> Result<()> {
        if self.aim.is_none() && printed.lines().last().is_some_and(|line| line.trim().parse::<f64>().is_ok()) {
            bail!("`{}` prints a number; say what is better with --aim max, --aim min or --aim time", self.command);
        }
        Ok(())
    }

    /// How much better `child` is than `parent` at the median, if each of its readings beats each of the parent's.
    ///
    /// With six of each, that happens by chance once in 924 times, whatever the noise looks like.
    pub fn gain(&self, parent: &[f64], child: &[f64]) -> Option<f64> {
        let sign = if self.aim == Some(Aim::Max) { 1.0 } else { -1.0 };
        let least = if matches!(self.aim, None | Some(Aim::Time)) { LEAST_SPEED_UP * median(parent) } else { 0.0 };
        let apart = child.iter().all(|own| parent.iter().all(|other| sign * own > sign * other));
        Some(sign * (median(child) - median(parent))).filter(|gain| apart && *gain > least)
    }

    async fn evaluate(&self, commons: &Commons, site: &Site) -> Result<f64> {
        let mut project = Project::clone(&commons.project);
        project.config = tuning::applied(&project.config, site.guard.root())?;
        let scenarios: Vec<String> = self.command.split_whitespace().skip(1).map(String::from).collect();
        let (chosen, parallel) = (Scenario::select(&project, &scenarios)?, project.config.swarm.agents);
        let setup = Setup { agent: Contender::Run, scenarios, rounds: 1, parallel, timeout_secs: Setup::TIMEOUT_SECS };
        let mut results = Results { setup, model: None, trials: Vec::new() };
        let (field, logs) = (Field::new(project, commons.pool.clone(), chosen)?, tempfile::tempdir()?);
        results.trials = field.trials(&results, logs.path()).try_collect().await.context("`eval` failed")?;
        Ok(results.overall().score)
    }
}

/// The middle of some readings.
pub fn median(readings: &[f64]) -> f64 {
    let mut sorted = readings.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_alone_almost_never_wins_and_a_real_gain_almost_always_does() {
        let (fitness, mut random) = (Fitness { command: String::new(), aim: None }, fastrand::Rng::with_seed(7));
        let mut readings = |seconds: f64| [(); 6].map(|()| seconds * (1.0 + random.f64().powi(3)));
        let mut wins =
            |seconds| (0..2_000).filter(|_| fitness.gain(&readings(1.0), &readings(seconds)).is_some()).count();
        assert!(wins(1.0) <= 6 && wins(1.2) == 0 && wins(0.5) == 2_000);
    }
}
