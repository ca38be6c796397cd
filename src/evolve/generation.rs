//! Takes an evolution on from its journal: has hypotheses made and judged, and commits the winners.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::arena::{Arena, loads};
use super::fence::Fence;
use super::fitness::{Fitness, Reading};
use super::{log, tuning};
use crate::agent::report_on;
use crate::config::{EvolutionSettings, MAX_AGENTS, Style};
use crate::protocol::{Assignment, Duty, Event, Generation, Halt, Hypothesis, Outcome, Rev, Task, Verdict, clip};
use crate::supervise::blocking;
use crate::tools::{Commons, Site};

/// What an evolution would do.
#[derive(Debug, Serialize)]
pub struct Prospect {
    /// Its settings.
    #[serde(flatten)]
    pub settings: EvolutionSettings,
    /// What a better tree does.
    pub wish: String,
    /// The files that agents are pointed at.
    pub files: Vec<String>,
}

struct Evolution<'a> {
    commons: &'a Commons,
    settings: &'a EvolutionSettings,
    arena: Arena<'a>,
    files: Vec<String>,
}

/// Leads the run to its end.
pub async fn lead(commons: Arc<Commons>) {
    let ending = async { Evolution::new(&commons, &blocking(|| commons.workspace.snapshot())?)?.run().await };
    let aborted = |error: anyhow::Error| Halt { verdict: Verdict::Aborted, reason: format!("{error:#}") };
    let Halt { verdict, reason } = ending.await.unwrap_or_else(|error| Halt::within(error).unwrap_or_else(aborted));
    commons.journal.record(Event::Halted { verdict, reason }).await;
}

impl Prospect {
    /// Checks the settings against the user's tree, and runs nothing.
    pub fn of(commons: &Commons) -> Result<Self> {
        let Evolution { settings, arena, files, .. } =
            Evolution::new(commons, &blocking(|| commons.workspace.snapshot())?)?;
        Ok(Self { settings: settings.clone(), wish: arena.fitness.wish(), files })
    }
}

impl<'a> Evolution<'a> {
    fn new(commons: &'a Commons, rev: &Rev) -> Result<Self> {
        let (settings, checks) = (&commons.charter.config.evolution, &commons.charter.checks);
        let limits = [
            ("generations", settings.generations, 1..=1_000),
            ("population", settings.population, 1..=MAX_AGENTS),
            ("repeats", settings.repeats, 4..=100),
        ];
        for (name, count, range) in limits {
            ensure!(range.contains(&count), "{name} must be from {} to {}, not {count}", range.start(), range.end());
        }
        settings.config_keys.iter().try_for_each(|name| tuning::key(name).map(drop))?;
        let (fitness, mut files) = (Fitness::new(settings, checks)?, blocking(|| commons.workspace.files(rev))?);
        let commands: Vec<&str> = checks.iter().map(|check| &*check.command).chain([&*fitness.command]).collect();
        let fence = Fence::new(settings, &commons.project.root, &files, &commands);
        files.retain(|path| fence.invites(path) && !fitness.is_eval());
        Ok(Self { commons, settings, arena: Arena { commons, fitness, fence }, files })
    }

    async fn run(&self) -> Result<Halt> {
        let Commons { journal, workspace, .. } = self.commons;
        let mut bases = self.find(|event| match event {
            Event::Baseline { rev, .. } => Some(rev.clone()),
            _ => None,
        });
        let base = if bases.is_empty() { blocking(|| workspace.snapshot())? } else { bases.remove(0) };
        let mut past = self.find(|event| match event {
            Event::Evolved(generation) => Some(generation.clone()),
            _ => None,
        });
        loop {
            let blooms: Vec<_> = past.iter().filter_map(commit).collect();
            let branch = if blooms.is_empty() { None } else { blocking(|| workspace.publish(&base, &blooms))? };
            if past.len() < self.settings.generations {
                let generation = self.generation(&past, blooms.last().map_or(&base, |(rev, _)| rev)).await?;
                journal.record(Event::Evolved(generation.clone())).await;
                log::end(self.commons, &generation)?;
                past.push(generation);
                continue;
            }
            let Some(branch) = branch else {
                let reason = "no hypothesis beat its parent, so nothing was committed".into();
                return Ok(Halt { verdict: Verdict::Unverified, reason });
            };
            // No winner fails a test that its parent passed.
            let proven = report_on(self.commons, &base).is_some_and(|report| report.proves());
            let (bloomed, all) = (blooms.len(), past.len());
            let reason = format!("{bloomed} of {all} generations bloomed; the commits are on the branch {branch}");
            return Ok(Halt { verdict: if proven { Verdict::Verified } else { Verdict::Unverified }, reason });
        }
    }

    async fn generation(&self, past: &[Generation], rev: &Rev) -> Result<Generation> {
        let (commons, number, parent) = (self.commons, past.len() + 1, self.arena.parent(rev).await?);
        if report_on(commons, rev).is_none() {
            commons.journal.record(Event::Baseline { rev: rev.clone(), report: parent.report.clone() }).await;
        }
        log::start(commons, number)?;
        let (wish, Reading { value, printed }) = (self.arena.fitness.wish(), &parent.reading);
        let briefing = format!("{wish}. It now gives {value:.4}, and prints:\n{printed}\n\n{}", history(past));
        let turns = past.len() * self.settings.population..number * self.settings.population;
        for turn in turns.clone().filter(|turn| !self.tunes(*turn)) {
            self.assign(turn, rev, &briefing).await?;
        }
        let mut hypotheses = Vec::new();
        for turn in turns.clone() {
            hypotheses.push(if self.tunes(turn) { self.tune(turn, rev).await? } else { self.outcome(turn).await? });
        }
        let fitness = self.arena.judge(parent, &mut hypotheses, |at| !self.tunes(turns.start + at)).await?;
        Ok(Generation { number, fitness, hypotheses })
    }

    /// Whether the hypothesis of this turn changes a setting: a generation's last, or all if no code may change.
    fn tunes(&self, turn: usize) -> bool {
        let last = (turn + 1).is_multiple_of(self.settings.population.max(2));
        !self.settings.config_keys.is_empty() && (last || self.files.is_empty())
    }

    async fn tune(&self, turn: usize, parent: &Rev) -> Result<Hypothesis> {
        let Site { guard, worktree, .. } = self.arena.enter("tuning", parent).await?.site;
        let nth = if self.files.is_empty() { turn } else { turn / self.settings.population.max(2) };
        let hypothesis = tuning::mutate(self.commons.config(), guard.root(), nth)?;
        let rev = worktree.map(|worktree| blocking(|| worktree.snapshot())).transpose()?;
        Ok(Hypothesis { hypothesis, applied: true, rev, ..Hypothesis::default() })
    }

    /// Has the coordinator set an agent to work, unless it did before a restart.
    async fn assign(&self, turn: usize, parent: &Rev, briefing: &str) -> Result<()> {
        ensure!(!self.files.is_empty(), "no file may change: each is protected, or is not among the targets");
        let style =
            self.wait(|event| if let Event::Connected { style, .. } = event { Some(*style) } else { None }).await;
        let (agent, file, population) = (agent(turn), &self.files[turn % self.files.len()], self.settings.population);
        // A model that has tools finds the place itself, unless the user has named some.
        let pointed = style == Style::Rewrite || !self.settings.all_targets().is_empty();
        let goal = &self.commons.charter.goal;
        let task = Task {
            id: format!("gen{}-{}", turn / population + 1, turn % population + 1),
            role: "coder".into(),
            goal: if pointed { format!("{goal}\nLook in {file} first.") } else { goal.clone() },
            files: pointed.then(|| file.clone()).into_iter().collect(),
            ..Task::default()
        };
        let rules = "Try one idea; other agents try others. Change only existing code, and no test, benchmark or build \
            file. Begin your last answer with one line that names the idea.";
        let (duty, history) = (Duty::Write { attempt: turn.try_into()? }, format!("{rules}\n{briefing}"));
        if self.find(|event| event.agent().filter(|id| *id == agent).map(drop)).is_empty() {
            let assignment =
                Assignment { agent, role: task.role.clone(), task, duty, start: Some(parent.clone()), style, history };
            self.commons.journal.record(Event::Assigned(Box::new(assignment))).await;
        }
        Ok(())
    }

    /// What the agent of this turn hands back.
    async fn outcome(&self, turn: usize) -> Result<Hypothesis> {
        let (id, workspace) = (agent(turn), &self.commons.workspace);
        let outcome = self
            .wait(|event| match event {
                Event::Finished { agent, outcome } if *agent == id => Some(outcome.clone()),
                _ => None,
            })
            .await;
        blocking(|| workspace.remove_worktree(&id))?;
        let checked = self.find(|event| match event {
            Event::Checked { agent, report, .. } if *agent == id => Some(report.clone()),
            _ => None,
        });
        let mut hypothesis = Hypothesis {
            hypothesis: format!("The attempt of {id}"),
            reason: "it changed nothing".into(),
            ..Hypothesis::default()
        };
        match outcome {
            Outcome::Change(change) => {
                let Some(span) = change.span else { return Ok(hypothesis) };
                let files: Vec<_> = blocking(|| workspace.changes(&span.before, &span.after))?
                    .into_iter()
                    .map(|file| file.path)
                    .collect();
                let said = change.summary.lines().next().map(|line| line.chars().take(60).collect());
                hypothesis.hypothesis =
                    self.commons.masker.mask(&said.unwrap_or_else(|| format!("Rewrite {}", files.join(", ")))).into();
                (hypothesis.applied, hypothesis.rev) = (true, Some(span.after));
            }
            Outcome::Stopped(stop) => {
                hypothesis.reason = clip(&stop.to_string(), 600);
                hypothesis.applied = checked.iter().any(|report| !report.ok());
                hypothesis.compiled = hypothesis.applied && checked.last().is_some_and(loads);
            }
            Outcome::Plan(_) | Outcome::Vote(_) => {}
        }
        Ok(hypothesis)
    }

    fn find<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> Vec<T> {
        self.commons.journal.read(&mut 0).iter().filter_map(|entry| pick(&entry.event)).collect()
    }

    async fn wait<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> T {
        let (journal, mut position) = (&self.commons.journal, 0);
        loop {
            if let Some(found) = journal.read(&mut position).iter().find_map(|entry| pick(&entry.event)) {
                return found;
            }
            journal.longer_than(position).await;
        }
    }
}

fn agent(turn: usize) -> String {
    format!("coder-{}", turn + 1)
}

/// The tree of a generation's winner, with its commit message.
fn commit(generation: &Generation) -> Option<(Rev, String)> {
    let Hypothesis { rev, hypothesis, reason, .. } = generation.winner()?;
    Some((rev.clone()?, format!("Gen {} BLOOM: {hypothesis}\n\n{reason}", generation.number)))
}

/// What the latest hypotheses were and how they did, for the next ones.
fn history(past: &[Generation]) -> String {
    let rows = past.iter().rev().flat_map(|generation| &generation.hypotheses).take(16);
    let rows: String =
        rows.map(|it| format!("\n- {}: {}; {}", it.hypothesis, it.rating, clip(&it.reason, 160))).collect();
    if rows.is_empty() { rows } else { format!("Tried before, where only a BLOOM was kept:{rows}") }
}
