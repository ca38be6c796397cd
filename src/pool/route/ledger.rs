//! What routing has learnt, in one file that all of a user's runs and gateways add to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Candidate, Ranking, Topic};
use crate::config::Dirs;

/// What is left of an outcome's weight after each later one of its type, so that a model can be judged afresh.
const FADING: f64 = 0.98;
/// The outcomes that the first guess at a model counts for.
const PRIOR: f64 = 4.0;
/// The most that a little-tried model gains while work of a type is failing.
const CURIOSITY: f64 = 0.5;
/// Notes within this time share one write.
const BATCH: Duration = Duration::from_millis(25);

/// One model's outcomes at one type of task.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Tally {
    passed: u64,
    failed: u64,
    /// These three fade: the number of outcomes, of failures, and of successes beyond those expected.
    weight: f64,
    failures: f64,
    surprise: f64,
}

/// What is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Learnt {
    /// By type of task, and then by model.
    outcomes: BTreeMap<String, BTreeMap<String, Tally>>,
    /// The model that was chosen last, and why.
    choice: Option<(String, Ranking)>,
    saved_tokens: u64,
}

/// Something to learn.
#[derive(Clone, Debug)]
pub enum Note {
    /// Whether a model managed some work.
    Outcome(Candidate, Topic, bool),
    /// A model was chosen.
    Choice(String, Ranking),
    /// The gateway spared a model this many tokens.
    Saved(u64),
}

impl Learnt {
    /// Takes `note` into account.
    pub fn apply(&mut self, note: &Note) {
        match note {
            Note::Outcome(candidate, topic, passed) => {
                let models = self.outcomes.entry(topic.kind.clone()).or_default();
                for Tally { weight, failures, surprise, .. } in models.values_mut() {
                    [weight, failures, surprise].into_iter().for_each(|sum| *sum *= FADING);
                }
                let tally = models.entry(candidate.model.clone()).or_default();
                *(if *passed { &mut tally.passed } else { &mut tally.failed }) += 1;
                tally.weight += 1.0;
                tally.failures += f64::from(!passed);
                tally.surprise += f64::from(*passed) - candidate.chance(topic.level);
            }
            Note::Choice(model, ranking) => self.choice = Some((model.clone(), ranking.clone())),
            Note::Saved(tokens) => self.saved_tokens += tokens,
        }
    }

    /// What outcomes add to a model's chance at a `kind` of task, and what trying it could teach.
    pub(super) fn weights(&self, kind: &str, model: &str) -> (f64, f64) {
        let Some(models) = self.outcomes.get(kind) else { return (0.0, 0.0) };
        let (all, failures) = models.values().fold((PRIOR, 0.0), |sum, it| (sum.0 + it.weight, sum.1 + it.failures));
        let own = models.get(model).copied().unwrap_or_default();
        (own.surprise / (PRIOR + own.weight), CURIOSITY * (failures / all / (1.0 + own.weight)).sqrt())
    }

    /// The last choice, the outcomes and the savings, in words. Empty if there are none.
    pub fn explain(&self) -> String {
        let choice = self.choice.iter().map(|(model, ranking)| format!("Routing: last chose {model} for {ranking}"));
        let outcomes = self.outcomes.iter().map(|(kind, models)| {
            let each =
                models.iter().map(|(model, it)| format!("{model} passed {} of {}", it.passed, it.passed + it.failed));
            format!("Outcomes of {kind} tasks: {}", each.collect::<Vec<_>>().join(", "))
        });
        let saved =
            (self.saved_tokens > 0).then(|| format!("Tokens saved by the gateway: about {}", self.saved_tokens));
        choice.chain(outcomes).chain(saved).collect::<Vec<_>>().join("\n")
    }
}

/// The file, which is not touched until it is needed.
pub struct Ledger {
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    learnt: Option<Learnt>,
    unsaved: Vec<Note>,
}

impl Ledger {
    /// The user's ledger.
    pub fn of(dirs: &Dirs) -> Self {
        Self { path: dirs.state.join("routing.json"), state: Mutex::default() }
    }

    /// Looks at what is known.
    pub fn read<T>(&self, with: impl FnOnce(&Learnt) -> T) -> T {
        with(self.state.lock().learnt.get_or_insert_with(|| self.load()))
    }

    /// Learns `note` now, and writes it soon.
    pub fn note(self: &Arc<Self>, note: Note) {
        let mut state = self.state.lock();
        state.learnt.get_or_insert_with(|| self.load()).apply(&note);
        state.unsaved.push(note);
        if state.unsaved.len() == 1 {
            let ledger = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(BATCH).await;
                tokio::task::spawn_blocking(move || ledger.save());
            });
        }
    }

    /// Adds this process's notes to the file, and takes up those of others.
    pub fn save(&self) {
        // Routing works without the file, so no request fails over it.
        let _ = self.merge();
    }

    fn merge(&self) -> io::Result<()> {
        let turn = fs::create_dir_all(self.path.with_file_name(""))
            .and_then(|()| fs::File::create(self.path.with_extension("lock")));
        let turn = turn.and_then(|file| file.lock().map(|()| file));
        let (notes, _turn) = (std::mem::take(&mut self.state.lock().unsaved), turn?);
        if notes.is_empty() {
            return Ok(());
        }
        let (mut learnt, draft) = (self.load(), self.path.with_extension("new"));
        notes.iter().for_each(|note| learnt.apply(note));
        fs::write(&draft, serde_json::to_vec(&learnt)?)?;
        fs::rename(draft, &self.path)?;
        let mut state = self.state.lock();
        state.unsaved.iter().for_each(|note| learnt.apply(note));
        state.learnt = Some(learnt);
        Ok(())
    }

    fn load(&self) -> Learnt {
        fs::read(&self.path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }
}
