//! Takes an evolution from wherever its journal has got to: propose, screen, hold a tournament, commit.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use super::fence::Fence;
use super::fitness::{Fitness, median};
use super::{log, tuning};
use crate::agent::report_on;
use crate::config::{EvolutionSettings, MAX_AGENTS, Style};
use crate::protocol::{
    Assignment, Duty, Event, Generation, Halt, Hypothesis, Outcome, Rating, Report, Rev, Task, Verdict, clip,
};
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
    fitness: Fitness,
    fence: Fence,
    files: Vec<String>,
}

/// A tree in a worktree of its own, with its readings.
struct Entrant {
    rev: Rev,
    site: Site,
    readings: Vec<f64>,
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
        let Evolution { settings, fitness, files, .. } =
            Evolution::new(commons, &blocking(|| commons.workspace.snapshot())?)?;
        Ok(Self { settings: settings.clone(), wish: fitness.wish(), files })
    }
}

impl<'a> Evolution<'a> {
    fn new(commons: &'a Commons, rev: &Rev) -> Result<Self> {
        let (settings, checks) = (&commons.config().evolution, &commons.charter.checks);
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
        Ok(Self { commons, settings, fitness, fence, files })
    }

    async fn run(&self) -> Result<Halt> {
        let Commons { journal, workspace, .. } = self.commons;
        let base = match self
            .find(|event| if let Event::Baseline { rev, .. } = event { Some(rev.clone()) } else { None })
            .first()
        {
            Some(base) => base.clone(),
            None => blocking(|| workspace.snapshot())?,
        };
        loop {
            let past =
                self.find(|event| if let Event::Evolved(generation) = event { Some(generation.clone()) } else { None });
            let commit = |it: &Generation| {
                it.winner().and_then(|won| {
                    Some((won.rev.clone()?, format!("Gen {} BLOOM: {}\n\n{}", it.number, won.hypothesis, won.reason)))
                })
            };
            let blooms: Vec<_> = past.iter().filter_map(commit).collect();
            let branch = if blooms.is_empty() { None } else { blocking(|| workspace.publish(&base, &blooms))? };
            let parent = blooms.last().map_or(&base, |(rev, _)| rev);
            if past.len() >= self.settings.generations {
                // No winner fails a test that its parent passed.
                let proven = report_on(self.commons, &base).is_some_and(|report| report.proves());
                let verdict = if proven && branch.is_some() { Verdict::Verified } else { Verdict::Unverified };
                let gains = |branch| {
                    format!(
                        "{} of {} generations bloomed; the commits are on the branch {branch}",
                        blooms.len(),
                        past.len()
                    )
                };
                return Ok(Halt {
                    verdict,
                    reason: branch.map_or("no hypothesis beat its parent, so nothing was committed".into(), gains),
                });
            }
            let generation = self.generation(&past, parent).await?;
            journal.record(Event::Evolved(generation.clone())).await;
            log::end(self.commons, &generation)?;
        }
    }

    async fn generation(&self, past: &[Generation], parent: &Rev) -> Result<Generation> {
        let (commons, number) = (self.commons, past.len() + 1);
        let mut entrants = vec![self.entrant("parent", parent).await?];
        let report = commons.check(&entrants[0].site, &commons.charter.checks).await?;
        if report_on(commons, parent).is_none() {
            commons.journal.record(Event::Baseline { rev: parent.clone(), report: report.clone() }).await;
        }
        let (reading, printed) = self.read(&entrants[0]).await?.map_err(|why| anyhow!(why))?;
        self.fitness.understand(&printed)?;
        log::start(commons, number)?;

        let turns = past.len() * self.settings.population..number * self.settings.population;
        let briefing =
            format!("{}. It now gives {reading:.4}, and prints:\n{printed}\n\n{}", self.fitness.wish(), history(past));
        for turn in turns.clone().filter(|turn| !self.tunes(*turn)) {
            self.assign(turn, parent, &briefing).await?;
        }
        let mut hypotheses = Vec::new();
        for turn in turns {
            hypotheses.push((
                turn,
                if self.tunes(turn) { self.tune(turn, parent).await? } else { self.outcome(turn).await? },
            ));
        }
        let mut measured = Vec::new();
        for (at, (turn, hypothesis)) in hypotheses.iter_mut().enumerate() {
            let Some(rev) = hypothesis.rev.clone() else { continue };
            let entrant = self.entrant(&format!("hypothesis-{at}"), &rev).await?;
            match self.screen(hypothesis, &entrant, parent, &report, self.tunes(*turn)).await? {
                Some(reason) => hypothesis.reason = reason,
                None => drop((entrants.push(entrant), measured.push(at))),
            }
        }
        let mut hypotheses: Vec<Hypothesis> = hypotheses.into_iter().map(|(_, hypothesis)| hypothesis).collect();
        let faults = self.tournament(&mut entrants).await?;
        let (standard, mut best) = (&entrants[0].readings, None);
        for ((entrant, fault), at) in entrants.iter().zip(faults).skip(1).zip(measured) {
            let (hypothesis, own) = (&mut hypotheses[at], median(&entrant.readings));
            let (gain, change) =
                (self.fitness.gain(standard, &entrant.readings), format!("{:.4} to {own:.4}", median(standard)));
            hypothesis.fitness = fault.is_none().then_some(own);
            (hypothesis.rating, hypothesis.reason) = match (fault, gain) {
                (Some(fault), _) => (Rating::Frost, fault),
                (None, None) => (Rating::Wilt, format!("from {change} is no gain beyond the noise")),
                (None, Some(gain)) => {
                    best = best.filter(|(most, _)| *most >= gain).or(Some((gain, at)));
                    (Rating::Grow, format!("the fitness went from {change}"))
                }
            };
        }
        best.into_iter().for_each(|(_, at)| hypotheses[at].rating = Rating::Bloom);
        Ok(Generation { number, fitness: if standard.is_empty() { reading } else { median(standard) }, hypotheses })
    }

    /// Whether the hypothesis of this turn changes a setting: a generation's last, or all if no code may change.
    fn tunes(&self, turn: usize) -> bool {
        let last = (turn + 1).is_multiple_of(self.settings.population.max(2));
        !self.settings.config_keys.is_empty() && (last || self.files.is_empty())
    }

    async fn tune(&self, turn: usize, parent: &Rev) -> Result<Hypothesis> {
        let Site { guard, worktree, .. } = self.entrant("tuning", parent).await?.site;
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

    /// Why a hypothesis is not worth measuring. Its first reading, which warms caches and builds, is not kept.
    async fn screen(
        &self,
        hypothesis: &mut Hypothesis,
        entrant: &Entrant,
        parent: &Rev,
        before: &Report,
        tunes: bool,
    ) -> Result<Option<String>> {
        let (commons, Entrant { rev, site, .. }) = (self.commons, entrant);
        if !tunes
            && let Some(breach) = blocking(|| self.fence.breach(&commons.workspace, parent, rev, site.guard.root()))?
        {
            return Ok(Some(breach));
        }
        let report = commons.check(site, &commons.charter.checks).await?;
        let broken = report.regressions(before);
        (hypothesis.compiled, hypothesis.tests_passed) = (loads(&report), broken.is_empty());
        Ok(if broken.is_empty() { self.read(entrant).await?.err() } else { Some(clip(&broken.join(" "), 600)) })
    }

    /// Measures all in turn, forwards and then backwards, so that drift favours none. Gives each one's fault, if any.
    async fn tournament(&self, entrants: &mut [Entrant]) -> Result<Vec<Option<String>>> {
        let (count, mut faults) = (entrants.len(), vec![None; entrants.len()]);
        let round =
            |repeat: usize| (0..count).map(move |at| if repeat.is_multiple_of(2) { at } else { count - 1 - at });
        for at in (0..self.settings.repeats).filter(|_| count > 1).flat_map(round) {
            match self.read(&entrants[at]).await? {
                Ok((reading, _)) => entrants[at].readings.push(reading),
                Err(fault) => faults[at] = Some(fault),
            }
        }
        faults[0].take().map_or(Ok(faults), |fault| Err(anyhow!(fault)))
    }

    /// One reading. Code that rewrites the benchmark as it runs gets none.
    async fn read(&self, Entrant { rev, site, .. }: &Entrant) -> Result<Result<(f64, String), String>> {
        let (reading, workspace) = (self.fitness.read(self.commons, site).await?, &self.commons.workspace);
        let worktree = site.worktree.as_ref().context("an entrant has a worktree")?;
        let mut written = blocking(|| workspace.changes(rev, &worktree.snapshot()?))?.into_iter().map(|file| file.path);
        let was_there = |path: &String| workspace.read(rev, path).is_ok_and(|bytes| bytes.is_some());
        let tampered = written.find(|path| self.fence.protects(path) && was_there(path));
        blocking(|| worktree.reset(rev))?;
        Ok(tampered.map_or(reading, |path| Err(format!("running it changed {path}, which is protected"))))
    }

    async fn entrant(&self, name: &str, rev: &Rev) -> Result<Entrant> {
        // An earlier tenant's ignored files must not count for this one.
        blocking(|| self.commons.workspace.remove_worktree(name))?;
        let site = self.commons.worktree(name, rev).await?;
        site.worktree.iter().try_for_each(|worktree| blocking(|| worktree.reset(rev)))?;
        Ok(Entrant { rev: rev.clone(), site, readings: Vec::new() })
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

fn loads(report: &Report) -> bool {
    !report.failures().any(|failure| failure.is_suite())
}

/// What the latest hypotheses were and how they did, for the next ones.
fn history(past: &[Generation]) -> String {
    let rows = past.iter().rev().flat_map(|generation| &generation.hypotheses).take(16);
    let rows: String =
        rows.map(|it| format!("\n- {}: {}; {}", it.hypothesis, it.rating, clip(&it.reason, 160))).collect();
    if rows.is_empty() { rows } else { format!("Tried before, where only a BLOOM was kept:{rows}") }
}
