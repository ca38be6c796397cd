//! Judges a generation's hypotheses against their parent: the fence, the checks, then a tournament.

use anyhow::{Context, Result, anyhow, ensure};

use super::fence::Fence;
use super::fitness::{Fitness, Reading, median};
use crate::protocol::{Hypothesis, Rating, Report, Rev, clip};
use crate::supervise::blocking;
use crate::tools::{Commons, Site};

/// What trees are judged by.
pub struct Arena<'a> {
    pub commons: &'a Commons,
    pub fitness: Fitness,
    pub fence: Fence,
}

/// A tree in a worktree of its own, with its readings.
pub struct Entrant {
    pub rev: Rev,
    pub site: Site,
    readings: Vec<f64>,
    /// Why a reading failed.
    fault: Option<String>,
}

/// The tree to beat.
pub struct Parent {
    entrant: Entrant,
    pub report: Report,
    pub reading: Reading,
}

impl Arena<'_> {
    /// Checks and measures the tree that a generation starts from.
    pub async fn parent(&self, rev: &Rev) -> Result<Parent> {
        let entrant = self.enter("parent", rev).await?;
        let report = self.commons.check(&entrant.site, &self.commons.charter.checks).await?;
        ensure!(loads(&report), "the tests do not load, so they would catch no breakage. {}", report.explain());
        let reading = self.read(&entrant).await?.map_err(|why| anyhow!(why))?;
        self.fitness.understand(&reading.printed)?;
        Ok(Parent { entrant, report, reading })
    }

    /// Rates `hypotheses`, and gives the parent's fitness. Those that foxden made itself are not `fenced`.
    pub async fn judge(
        &self,
        parent: Parent,
        hypotheses: &mut [Hypothesis],
        fenced: impl Fn(usize) -> bool,
    ) -> Result<f64> {
        let (mut entrants, mut survivors) = (Vec::new(), Vec::new());
        for (at, hypothesis) in hypotheses.iter_mut().enumerate() {
            let Some(rev) = &hypothesis.rev else { continue };
            let entrant = self.enter(&format!("hypothesis-{at}"), rev).await?;
            match self.screen(hypothesis, &entrant, &parent, fenced(at)).await? {
                Some(reason) => hypothesis.reason = reason,
                None => {
                    entrants.push(entrant);
                    survivors.push(hypothesis);
                }
            }
        }
        if entrants.is_empty() {
            return Ok(parent.reading.value);
        }
        entrants.insert(0, parent.entrant);
        self.tournament(&mut entrants).await?;
        let Entrant { readings: standard, fault, .. } = entrants.remove(0);
        fault.map_or(Ok(()), |fault| Err(anyhow!(fault)))?;
        let gains = survivors.into_iter().zip(entrants).filter_map(|(hypothesis, entrant)| {
            self.rate(hypothesis, entrant, &standard).map(|gain| (gain, hypothesis))
        });
        if let Some((_, winner)) = gains.min_by(|a, b| b.0.total_cmp(&a.0)) {
            winner.rating = Rating::Bloom;
        }
        Ok(median(&standard))
    }

    /// `rev` in a fresh worktree.
    pub async fn enter(&self, name: &str, rev: &Rev) -> Result<Entrant> {
        // An earlier tenant's ignored files must not count for this one.
        blocking(|| self.commons.workspace.remove_worktree(name))?;
        let site = self.commons.worktree_at(name, rev).await?;
        Ok(Entrant { rev: rev.clone(), site, readings: Vec::new(), fault: None })
    }

    /// Why a hypothesis is not worth measuring. Its first reading, which warms caches and builds, is not kept.
    async fn screen(
        &self,
        hypothesis: &mut Hypothesis,
        entrant: &Entrant,
        parent: &Parent,
        fenced: bool,
    ) -> Result<Option<String>> {
        let (commons, Entrant { rev, site, .. }) = (self.commons, entrant);
        let breach = || self.fence.breach(&commons.workspace, &parent.entrant.rev, rev, site.guard.root());
        if fenced && let Some(breach) = blocking(breach)? {
            return Ok(Some(breach));
        }
        let report = commons.check(site, &commons.charter.checks).await?;
        let broken = report.regressions(&parent.report);
        (hypothesis.compiled, hypothesis.tests_passed) = (loads(&report), broken.is_empty());
        Ok(if broken.is_empty() { self.read(entrant).await?.err() } else { Some(clip(&broken.join(" "), 600)) })
    }

    /// Measures all in turn, forwards and then backwards, so that drift favours none.
    async fn tournament(&self, entrants: &mut [Entrant]) -> Result<()> {
        let mut order = Vec::from_iter(entrants);
        for _ in 0..self.commons.config().evolution.repeats {
            for entrant in &mut order {
                match self.read(entrant).await? {
                    Ok(reading) => entrant.readings.push(reading.value),
                    Err(fault) => entrant.fault = Some(fault),
                }
            }
            order.reverse();
        }
        Ok(())
    }

    /// Notes how `entrant` did against the parent's readings, and gives its gain, if it has one.
    fn rate(&self, hypothesis: &mut Hypothesis, entrant: Entrant, standard: &[f64]) -> Option<f64> {
        if let Some(fault) = entrant.fault {
            hypothesis.reason = fault;
            return None;
        }
        let (own, gain) = (median(&entrant.readings), self.fitness.gain(standard, &entrant.readings));
        let change = format!("from {:.4} to {own:.4}", median(standard));
        hypothesis.fitness = Some(own);
        (hypothesis.rating, hypothesis.reason) = match gain {
            Some(_) => (Rating::Grow, format!("the fitness went {change}")),
            None => (Rating::Wilt, format!("{change} is no gain beyond the noise")),
        };
        gain
    }

    /// One reading. Code that rewrites the benchmark as it runs gets none.
    async fn read(&self, Entrant { rev, site, .. }: &Entrant) -> Result<Result<Reading, String>> {
        let (reading, workspace) = (self.fitness.read(self.commons, site).await?, &self.commons.workspace);
        let worktree = site.worktree.as_ref().context("an entrant has a worktree")?;
        let mut written = blocking(|| workspace.changes(rev, &worktree.snapshot()?))?.into_iter().map(|file| file.path);
        let was_there = |path: &String| workspace.read(rev, path).is_ok_and(|bytes| bytes.is_some());
        let tampered = written.find(|path| self.fence.protects(path) && was_there(path));
        blocking(|| worktree.reset(rev))?;
        Ok(tampered.map_or(reading, |path| Err(format!("running it changed {path}, which is protected"))))
    }
}

/// Whether all of the code compiles or imports.
pub fn loads(report: &Report) -> bool {
    !report.failures().any(|failure| failure.is_suite())
}
