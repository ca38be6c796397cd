//! A place where work happens: the user's tree, or a private worktree.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Commons;
use crate::checks;
use crate::config::Mode;
use crate::protocol::{Check, Event, Halt, Report, Rev, Span, Verdict};
use crate::safety::{Access, Guard, Job, Output, Sandbox};
use crate::supervise::blocking;
use crate::workspace::Worktree;

/// Who the audit log says ran foxden's own commands.
const HARNESS: &str = "harness";

/// A tree, with the path rules and the sandbox that confine work to it.
pub struct Site {
    /// Its path rules.
    pub guard: Guard,
    /// Its worktree, unless it is the user's own tree.
    pub worktree: Option<Worktree>,
    pub(super) sandbox: Sandbox,
    /// Whether a command has run that may have changed ignored files.
    pub(super) stirred: AtomicBool,
}

impl Commons {
    /// The user's own tree.
    pub fn home(&self) -> Site {
        Site { guard: self.guard.clone(), worktree: None, sandbox: self.sandbox.clone(), stirred: false.into() }
    }

    /// The worktree called `name`, as it was left, or else new at `start`.
    pub async fn worktree(&self, name: &str, start: &Rev) -> Result<Site> {
        let swarm = &self.config().swarm;
        let worktree = blocking(|| self.workspace.worktree(name, start, &swarm.copy, self.sandbox.can_mount()));
        // Neither the model nor a restart can cure this, and the user can.
        let worktree = worktree.map_err(|error| Halt { verdict: Verdict::Aborted, reason: format!("{error:#}") })?;
        let guard = self.guard.moved_to(worktree.path());
        let sandbox = self.sandbox.for_worktree(&guard, worktree.mounts());
        if !swarm.copy.is_empty() {
            self.masker.learn(blocking(|| guard.copied_secrets()));
        }
        if let Some(command) = swarm.setup.as_deref().filter(|_| worktree.is_new() && self.mode() != Mode::Plan) {
            self.allow_own_commands().await?;
            self.audit(HARNESS, "setup", command.into(), "allowed")?;
            let (command, timeout) = (&self.unmasked(command)?, self.check_timeout());
            let output =
                sandbox.run(Job { command, timeout, network: true, read_only: false, keep: 2_000, env: &[] }).await?;
            let reason = format!("the worktree setup command `{command}` failed:\n{}", output.text);
            let reason = self.masker.mask(&reason).into();
            ensure!(output.ok(), Halt { verdict: Verdict::Aborted, reason });
            blocking(|| worktree.mark_set_up())?;
        }
        Ok(Site { guard, sandbox, worktree: Some(worktree), stirred: false.into() })
    }

    /// The worktree called `name`, with the files of `rev` whatever it held before.
    pub async fn worktree_at(&self, name: &str, rev: &Rev) -> Result<Site> {
        let site = self.worktree(name, rev).await?;
        site.worktree.iter().try_for_each(|worktree| blocking(|| worktree.reset(rev)))?;
        Ok(site)
    }

    /// Runs `checks` at `site`, after fetching the dependencies that it lacks.
    pub async fn check(&self, site: &Site, checks: &[Check]) -> Result<Report> {
        if checks.is_empty() {
            return Ok(Report::default());
        }
        self.allow_own_commands().await?;
        let stand_in = self.stand_in_for(site).await?;
        let site = stand_in.as_ref().unwrap_or(site);
        self.fetch(site).await?;
        let Some(worktree) = &site.worktree else { return self.run_in_place(site, checks).await };
        // This is also when a worktree notices that the user has built meanwhile, which outdates its shared outputs.
        let tree = blocking(|| worktree.snapshot())?;
        let run = async {
            let report = self.run(site, checks).await?;
            blocking(|| self.tidy(worktree, &tree))?;
            Ok(report)
        };
        // What a command left in ignored files is never delivered, so a report that may rest on it is not shared.
        let stirred = site.stirred.load(Relaxed);
        if stirred && blocking(|| worktree.has_hidden_files())? {
            run.await
        } else {
            self.ledger.report(&tree, checks, stirred, run).await
        }
    }

    /// Runs a command of the harness's own at `site`, and gives its output with the time that it took.
    pub async fn measure(&self, site: &Site, command: &str) -> Result<(Output, Duration)> {
        self.allow_own_commands().await?;
        self.audit(HARNESS, "measure", command.into(), "allowed")?;
        let env = &[("PYTHONDONTWRITEBYTECODE", "1"), ("CARGO_NET_OFFLINE", "true"), ("NO_COLOR", "1")];
        let (script, timeout) =
            (format!("{}; {}", checks::IN_VIRTUALENV, self.unmasked(command)?), self.check_timeout());
        let started = Instant::now();
        let output = site
            .sandbox
            .run(Job { command: &script, timeout, network: false, read_only: false, keep: 1 << 20, env })
            .await?;
        let took = started.elapsed();
        Ok((Output { text: self.masker.mask(&output.text).into(), ..output }, took))
    }

    /// Takes back what the checks wrote in a worktree that was `tree`, and learns which files they create.
    fn tidy(&self, worktree: &Worktree, tree: &Rev) -> Result<()> {
        worktree.overlook_oversized()?;
        let written = self.workspace.changes(tree, &worktree.snapshot()?)?;
        let before = if written.is_empty() { HashSet::new() } else { HashSet::from_iter(self.workspace.files(tree)?) };
        for file in written.iter().filter(|file| !before.contains(&file.path)) {
            self.check_outputs.insert(file.path.clone());
        }
        if written.is_empty() { Ok(()) } else { worktree.reset(tree) }
    }

    /// Deletes from `site` the files that checks are known to create, except those to `keep`.
    pub fn sweep(&self, site: &Site, keep: impl Fn(&str) -> Result<bool>) -> Result<()> {
        for path in self.check_outputs.iter().map(|path| path.clone()).collect::<Vec<_>>() {
            let file = site.guard.resolve(&path, Access::Write).ok().filter(|file| file.relative() == path);
            if let Some(file) = file.filter(|file| file.absolute().is_file())
                && !keep(&path)?
            {
                std::fs::remove_file(file.absolute())?;
            }
        }
        Ok(())
    }

    /// Runs checks in the user's tree. Once the run has changed that, what they write is its to undo as well.
    async fn run_in_place(&self, site: &Site, checks: &[Check]) -> Result<Report> {
        let before = blocking(|| self.has_touched().then(|| self.workspace.snapshot()).transpose())?;
        let report = self.run(site, checks).await?;
        if let Some(before) = before {
            self.end_change(None, before).await?;
        }
        Ok(report)
    }

    fn has_touched(&self) -> bool {
        self.journal.read(&mut 0).iter().any(|entry| matches!(entry.event, Event::Touched { .. }))
    }

    async fn run(&self, site: &Site, checks: &[Check]) -> Result<Report> {
        checks.iter().try_for_each(|check| self.audit(HARNESS, "check", check.command.as_str().into(), "allowed"))?;
        let mut plain = checks.to_vec();
        // A check that a model wrote gets no secrets.
        for check in plain.iter_mut().filter(|check| self.charter.checks.contains(check)) {
            check.command = self.unmasked(&check.command)?;
        }
        let mut report = checks::run(&site.sandbox, &plain, self.check_timeout()).await?;
        for (result, check) in report.0.iter_mut().zip(checks) {
            result.command.clone_from(&check.command);
            // The names of parametrised tests hold their arguments.
            let failures = result.failures.iter_mut().flat_map(|failure| [&mut failure.test, &mut failure.detail]);
            failures.chain([&mut result.excerpt]).for_each(|text| *text = self.masker.mask(text).into());
            result.passed = result.passed.iter().map(|test| self.masker.mask(test).into()).collect();
        }
        Ok(report)
    }

    /// A worktree to check in place of the user's tree, for as long as they have approved no change to that.
    async fn stand_in_for(&self, site: &Site) -> Result<Option<Site>> {
        if site.worktree.is_some() || self.mode() != Mode::Normal || self.has_touched() {
            return Ok(None);
        }
        let rev = blocking(|| self.workspace.snapshot())?;
        self.worktree_at("unchanged", &rev).await.map(Some)
    }

    /// Fetches the dependencies that `site` lacks, since commands have no network to do it themselves.
    pub(super) async fn fetch(&self, site: &Site) -> Result<()> {
        // A manifest that a model wrote could name any host, so that is the network on request: yolo only.
        if self.mode() < Mode::Yolo && blocking(|| self.manifests_changed(site))? {
            return Ok(());
        }
        for warning in checks::fetch(&site.sandbox, site.guard.root()).await {
            self.journal.note(self.masker.mask(&warning)).await;
        }
        Ok(())
    }

    fn manifests_changed(&self, site: &Site) -> Result<bool> {
        let origin = self.journal.read(&mut 0).iter().find_map(|entry| match &entry.event {
            Event::Baseline { rev, .. } | Event::Touched { span: Span { before: rev, .. }, .. } => Some(rev.clone()),
            _ => None,
        });
        let Some(origin) = origin else { return Ok(false) };
        let now = site.worktree.as_ref().map_or_else(|| self.workspace.snapshot(), Worktree::snapshot)?;
        Ok(self.workspace.changes(&origin, &now)?.iter().any(|file| checks::is_manifest(&file.path)))
    }

    /// What the sandbox cannot enforce here, unless that is nothing or the user has opted out of being asked.
    pub(super) fn gaps(&self) -> Option<String> {
        let gaps = self.sandbox.gaps();
        (!gaps.is_empty() && !self.config().safety.allow_unsandboxed).then(|| gaps.join("; "))
    }

    pub(super) async fn allow_own_commands(&self) -> Result<()> {
        let Some(gaps) = self.gaps() else { return Ok(()) };
        let ask = || async {
            let commands: Vec<&str> = self.charter.checks.iter().map(|check| check.command.as_str()).collect();
            let action = format!("run the checks in an incomplete sandbox ({gaps})");
            let answer = self.ask(HARNESS, &action, &commands.join("\n"), None, UNSANDBOXED).await?;
            answer.map_err(|reason| anyhow::Error::from(Halt { verdict: Verdict::NeedsConsent, reason }))
        };
        self.consent.unsandboxed_checks.get_or_try_init(ask).await.copied()
    }

    fn check_timeout(&self) -> Duration {
        Duration::from_secs(self.config().agent.check_timeout_secs)
    }
}

/// How to stop being asked about an incomplete sandbox.
pub(super) const UNSANDBOXED: &str = "set `allow_unsandboxed = true` under `[safety]` to go ahead unasked";
