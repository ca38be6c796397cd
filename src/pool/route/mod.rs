//! Which model gets which work: the least costly one that is likely to manage it.
//!
//! A model's skill and the work's difficulty give a first guess at that, and outcomes correct the guess.

mod ledger;
mod topic;

use std::fmt;

pub use ledger::{Learnt, Ledger, Note};
use serde::{Deserialize, Serialize};
pub use topic::{Level, Topic};

use crate::llm::Info;

/// What a point of skill costs in time or money, against the chance of success.
const COST: f64 = 0.3;
/// The same for leaving the machine.
const HOSTED_COST: f64 = 0.05;
/// Models of one skill share the work while their scores are this close.
const CLOSE: f64 = 0.1;
/// Words in a model's name that say how it compares with its siblings.
const HINTS: [(f64, &[&str]); 2] = [
    (-0.25, &["nano", "tiny", "mini", "small", "lite", "flash", "haiku", "fast", "cheap", "weak"]),
    (0.2, &["big", "large", "max", "pro", "opus", "strong"]),
];

/// A model that could take some work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// Its name.
    pub model: String,
    /// How able it is, from 0 to 1.
    pub skill: f64,
    /// Whether someone else runs it.
    pub hosted: bool,
}

impl Candidate {
    /// The model of `info`. Without a `skill`, it is judged by its size, or else by its name.
    pub fn of(info: Info, skill: Option<f64>) -> Self {
        let name = info.model.to_lowercase();
        let words = || name.split(|c: char| !c.is_alphanumeric() && c != '.');
        let named = words().find_map(|word| match word.strip_suffix('m') {
            Some(millions) => millions.parse::<f64>().ok().map(|millions| millions / 1e3),
            None => word.strip_suffix('b')?.parse().ok(),
        });
        let billions = info.parameters.map(|count| count as f64 / 1e9).or(named).filter(|size| size.is_normal());
        let hint = HINTS.iter().find(|(_, hints)| words().any(|word| hints.contains(&word))).map_or(0.0, |(by, _)| *by);
        let guess = billions.map_or(hint + if info.hosted { 0.9 } else { 0.5 }, |size| 0.2 + 0.12 * size.ln());
        Self { skill: skill.unwrap_or(guess).clamp(0.0, 1.0), hosted: info.hosted, model: info.model }
    }

    /// The chance that it manages work of this `level`, before any outcome is known.
    pub fn chance(&self, level: Level) -> f64 {
        let demand = [0.0, 0.4, 0.8][level as usize];
        1.0 / (1.0 + (6.0 * (demand - self.skill) - 1.5).exp())
    }
}

/// A model's place in a ranking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The model.
    #[serde(flatten)]
    pub candidate: Candidate,
    /// What outcomes add to its chance.
    pub learnt: f64,
    /// Its chance, with what was learnt and what a trial could teach, less its cost.
    pub score: f64,
}

/// The models in order for some work, best first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    /// The work.
    pub topic: Topic,
    /// Whether a model has failed at it, which makes it count as hard.
    pub escalated: bool,
    /// The models.
    pub standings: Vec<Standing>,
    /// The models that are out of the running, each with the reason.
    pub left_out: Vec<(String, String)>,
}

impl Learnt {
    /// Ranks `candidates` for work on `topic`.
    pub fn rank(&self, topic: &Topic, escalated: bool, candidates: Vec<Candidate>) -> Ranking {
        let level = if escalated { Level::Hard } else { topic.level };
        let stays_local = level == Level::Easy && candidates.iter().any(|candidate| !candidate.hosted);
        let (away, candidates): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| stays_local && it.hosted);
        let standings = candidates.into_iter().map(|candidate| {
            let (learnt, promise) = self.weights(&topic.kind, &candidate.model);
            let cost = COST * candidate.skill + if candidate.hosted { HOSTED_COST } else { 0.0 };
            Standing { score: candidate.chance(level) + learnt + promise - cost, learnt, candidate }
        });
        let mut standings: Vec<_> = standings.collect();
        standings.sort_by(|a, b| b.score.total_cmp(&a.score));
        let left_out = away.into_iter().map(|it| (it.model, "easy work stays local".into())).collect();
        Ranking { topic: topic.clone(), escalated, standings, left_out }
    }
}

impl Ranking {
    /// Whether `model` is the best, or so like the best that it may as well share the work.
    pub fn favours(&self, model: &str) -> bool {
        let mut own = self.standings.iter().filter(|standing| standing.candidate.model == model);
        own.any(|Standing { candidate, score, .. }| {
            let best = &self.standings[0];
            (best.candidate.skill - candidate.skill).abs() < 0.02 && best.score - score < CLOSE
        })
    }
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.topic, if self.escalated { ", taken as hard after a failure" } else { "" })?;
        for Standing { candidate: Candidate { model, skill, hosted }, learnt, score } in &self.standings {
            let place = if *hosted { "hosted" } else { "local" };
            write!(f, "\n  {model}: score {score:.2} (skill {skill:.2}, learnt {learnt:+.2}, {place})")?;
        }
        self.left_out.iter().try_for_each(|(model, why)| write!(f, "\n  {model}: left out, as {why}"))
    }
}
