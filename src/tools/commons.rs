//! What all of a run's tools share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use dashmap::DashSet;
use tokio::sync::watch;

use super::audit::Audit;
use super::hooks::Hooks;
use super::mcp::Servers;
use super::{Consent, Registry, Scopes, Shelf};
use crate::checks::Ledger;
use crate::config::{Config, Mode, Project, read_text};
use crate::journal::{Journal, Memory};
use crate::pool::Pool;
use crate::protocol::{Charter, Choices, Halt, Verdict, clip};
use crate::safety::{Guard, Masker, Sandbox, names_key};
use crate::workspace::Workspace;

/// The most of `AGENTS.md` that goes into every prompt.
const MAX_GUIDANCE: usize = 32_000;

/// A run's shared services.
pub struct Commons {
    /// The user's folder and the run's settings.
    pub project: Arc<Project>,
    /// What the run was asked.
    pub charter: Charter,
    /// Its events.
    pub journal: Journal,
    /// The settings that the user can change while it is live.
    pub choices: watch::Sender<Choices>,
    /// The way to the model.
    pub pool: Pool,
    /// Its tools.
    pub tools: Registry,
    /// Its MCP servers, whose tools join the others at [`Self::muster`].
    pub servers: Arc<Servers>,
    /// What tools keep for as long as it is live.
    pub shelf: Shelf,
    /// Its snapshots and worktrees.
    pub workspace: Workspace,
    /// The project's episodic memory.
    pub memory: Memory,
    /// Hides secrets from the model and the logs.
    pub masker: Masker,
    /// The way to ask the user.
    pub consent: Consent,
    /// Whether the front end lets the user approve or amend a plan.
    pub reviews_plans: bool,
    /// Which task owns which files.
    pub scopes: Scopes,
    pub(super) guard: Guard,
    pub(super) sandbox: Sandbox,
    pub(super) audit: Audit,
    pub(super) hooks: Hooks,
    pub(super) changing: tokio::sync::Mutex<super::tree::Changing>,
    pub(super) ledger: Ledger,
    /// The files that checks have been seen to create, such as object files that git does not ignore.
    pub(super) check_outputs: DashSet<String>,
}

impl Commons {
    /// Sets up the services, touching as little of the disk as it can.
    pub fn new(project: Arc<Project>, mut charter: Charter, journal: Journal, pool: Pool) -> Result<Self> {
        let (config, state) = (&project.config, project.state());
        for name in config.backends.iter().filter_map(|backend| backend.api_key_env.as_ref()) {
            ensure!(names_key(name), "api_key_env: end `{name}` with _KEY or _TOKEN, so that commands never get it");
        }
        let hooks = Hooks::new(&project);
        let guard = Guard::of(&project)?.locking(hooks.controls(&project));
        let servers = Servers::new(&project);
        let masker = Masker::of(&project, Some(&guard));
        masker.learn(servers.secrets());
        for command in charter.config.commands().chain(charter.checks.iter_mut().map(|check| &mut check.command)) {
            masker.learn_command(command);
            *command = masker.mask(command).into();
        }
        Ok(Self {
            workspace: Workspace::open(&guard, &state, &charter.run)?,
            sandbox: Sandbox::new(&guard, &config.safety, &project.dirs),
            memory: Memory::of(&state),
            masker,
            consent: Consent::new(journal.clone()),
            reviews_plans: false,
            scopes: Scopes::default(),
            audit: Audit::new(&state, &charter.run),
            ledger: Ledger::default(),
            check_outputs: DashSet::new(),
            choices: watch::Sender::new(config.into()),
            tools: Registry::default(),
            shelf: Shelf::default(),
            servers,
            pool,
            guard,
            hooks,
            changing: Default::default(),
            charter,
            journal,
            project,
        })
    }

    /// Completes a new run's charter with the project's `AGENTS.md`, and masks the secrets in that and in what it is given.
    pub fn complete_charter(&mut self) -> Result<()> {
        let (root, name) = (self.guard.root(), Path::new("AGENTS.md"));
        // A cloned repository can make it a link to anything.
        let readable = |path: &PathBuf| {
            path.is_file() && path.strip_prefix(root).is_ok_and(|it| !self.guard.denies(it) && !self.guard.denies(name))
        };
        let guidance = root.join(name).canonicalize().ok().filter(readable).map(|path| read_text(&path));
        let guidance = guidance.transpose().context("cannot read AGENTS.md")?.unwrap_or_default();
        self.charter.guidance = clip(&self.masker.mask(&guidance), MAX_GUIDANCE);
        self.charter.flow = self.masker.mask_within(&self.charter.flow)?;
        self.charter.goal = self.masker.mask(&self.charter.goal).into();
        Ok(())
    }

    /// One of the user's own commands, with the secrets that the journal lacks.
    pub fn unmasked(&self, command: &str) -> Result<String> {
        let command = self.masker.unmask(command).into_owned();
        let reason =
            format!("the secret in `{command}` is not journaled; give `resume` the same --check or config as before");
        ensure!(Masker::placeholders(&command).next().is_none(), Halt { verdict: Verdict::Aborted, reason });
        Ok(command)
    }

    /// What needs the user's consent now.
    pub fn mode(&self) -> Mode {
        self.choices.borrow().mode
    }

    /// The run's settings.
    pub fn config(&self) -> &Config {
        &self.project.config
    }
}
