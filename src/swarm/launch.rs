//! Brings a run to life: writes its charter or reads it back, and starts its tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ractor::Actor;
use tokio::sync::mpsc;

use super::coordinator::Coordinator;
use super::root::Root;
use super::{Remote, Run};
use crate::agent::{Crew, Role, Roles};
use crate::checks;
use crate::config::{Mode, Project};
use crate::journal::{Journal, JournalActor, RunLock, Store};
use crate::pool::{Engine, Pool};
use crate::protocol::flow::Flow;
use crate::protocol::{Charter, Check, Entry, Event, Image, Parent, Report, Shape, Verdict};
use crate::supervise::{Link, blocking};
use crate::telemetry::Observer;
use crate::tools::mcp::Servers;
use crate::tools::{Commons, Registered};

/// All that a run may start with besides its goal.
pub struct Launch {
    /// The folder and the settings.
    pub project: Project,
    /// Pictures that go with the goal.
    pub images: Vec<Image>,
    /// Another live run's pool, so that the two take turns on the GPU. Unset: the run has its own.
    pub pool: Option<Pool>,
    /// Keeps the `llama-server` that the run may start. With a clone, a later run finds it running.
    pub engine: Engine,
    /// The project's MCP servers, if they are to outlive the run. Unset: the run has its own.
    pub servers: Option<Arc<Servers>>,
    /// Tools to add to the built-in ones.
    pub tools: Vec<Registered>,
    /// Whether the front end takes [`Asking::Plan`](crate::protocol::Asking::Plan). Unset: a plan starts unasked.
    pub reviews_plans: bool,
    /// Roles to add to the built-in ones and the user's, by name.
    pub roles: Vec<(String, Role)>,
    /// Where a swarm's writers work. Unset: here.
    pub remote: Option<Arc<dyn Remote>>,
    /// The id that a new run gets.
    pub(super) id: String,
    pub(super) flow: Option<Arc<Flow>>,
    pub(super) parent: Option<Parent>,
    /// The name of the conversation that the run is. Its tree then stays up between turns.
    pub(super) session: Option<String>,
    /// Set for a proposal: the texts that stand in for files in its worktree.
    pub(super) drafts: Option<BTreeMap<String, String>>,
    /// For a resumed run, the commands in today's settings. They may have the secrets that the journal's lack.
    pub(super) commands: Vec<String>,
}

impl Launch {
    /// A plain run in `project`.
    pub fn new(project: Project) -> Self {
        Self {
            project,
            images: Vec::new(),
            pool: None,
            engine: Engine::default(),
            servers: None,
            tools: Vec::new(),
            reviews_plans: false,
            session: None,
            drafts: None,
            commands: Vec::new(),
            roles: Vec::new(),
            remote: None,
            id: new_id(),
            flow: None,
            parent: None,
        }
    }

    /// Starts work on `goal`.
    pub async fn start(mut self, shape: Shape, goal: &str) -> Result<Run> {
        ensure!(!goal.trim().is_empty(), "the task is empty; say what should be done");
        ensure!(shape != Shape::Workflow || self.flow.is_some(), "start a workflow with `Launch::workflow`");
        ensure!(shape == Shape::Swarm || self.remote.is_none(), "only a swarm has workers");
        let config = self.project.config.clone();
        let races = config.swarm.attempts > 1 && config.mode != Mode::Plan && self.session.is_none();
        let charter = Charter {
            run: self.id.clone(),
            flow: self.flow.take(),
            parent: self.parent.take(),
            broker: self.remote.as_ref().map(|remote| remote.address()),
            goal: goal.trim().into(),
            shape: if races && shape == Shape::Solo { Shape::Race } else { shape },
            session: self.session.clone(),
            guidance: String::new(),
            images: std::mem::take(&mut self.images),
            checks: self.checks(),
            config,
        };
        let (lock, store) = self.open(&charter.run)?;
        self.launch(charter, Vec::new(), store, lock).await
    }

    /// Starts a workflow, such as one from [`workflow::load`](crate::workflow::load).
    pub async fn workflow(self, flow: Flow) -> Result<Run> {
        let goal = format!("Run the workflow {}", flow.name);
        Self { flow: Some(flow.into()), ..self }.start(Shape::Workflow, &goal).await
    }

    /// Takes one turn for the run that has this `charter`, under this project's settings. `past` assigns the agent.
    pub(crate) async fn errand(self, charter: Charter, past: Vec<Event>) -> Result<Run> {
        let (parent, config) = (Some(Parent { run: charter.run, role: None }), self.project.config.clone());
        let charter = Charter { run: self.id.clone(), shape: Shape::Errand, parent, broker: None, config, ..charter };
        let (lock, store) = self.open(&charter.run)?;
        let past: Vec<_> =
            [Event::Started(Box::new(charter.clone()))].into_iter().chain(past).map(Entry::from).collect();
        blocking(|| past.iter().try_for_each(|entry| store.append(&lock, fastrand::i64(..), entry).map(drop)))?;
        self.launch(charter, past, store, lock).await
    }

    /// Carries on with the run that has this id. It keeps its own settings and checks, unless it is a conversation.
    pub async fn resume(mut self, run: &str) -> Result<Run> {
        let (lock, store) = self.open(run)?;
        let past = store.entries(run, 0)?;
        let Some(Event::Started(mut charter)) = past.first().map(|entry| entry.event.clone()) else {
            bail!("the journal has no run {run}");
        };
        ensure!(charter.shape != Shape::Desk, "run {run} was calls made by hand, so there is nothing to resume");
        let is_written = past.iter().any(|entry| matches!(&entry.event, Event::Ended(end) if end.has_landed_all()));
        match (&charter.broker, &self.remote) {
            (Some(broker), None) if !is_written => {
                bail!("run {run} has its workers at {broker}; `foxden resume {run}` reaches them")
            }
            (None, Some(_)) => bail!("run {run} began without workers, so it cannot be resumed with them"),
            _ => {}
        }
        self.commands.extend(self.project.config.commands().map(|command| command.clone()));
        if self.session.is_some() {
            charter.checks = self.checks();
        } else {
            self.project.adopt(&charter.config)?;
            let only_plans = self.project.config.mode == Mode::Plan && charter.config.mode != Mode::Plan;
            ensure!(!only_plans, "run {run} changes files, so it cannot be resumed in plan mode");
        }
        self.launch(*charter, past, store, lock).await
    }

    fn open(&self, run: &str) -> Result<(RunLock, Store)> {
        let state = self.project.state();
        Ok((RunLock::take(&state, run)?, Store::open(&state)?))
    }

    fn checks(&self) -> Vec<Check> {
        let commands = if self.drafts.is_some() { Vec::new() } else { checks::commands(&self.project) };
        commands.into_iter().map(|command| Check { command }).collect()
    }

    async fn launch(self, charter: Charter, past: Vec<Entry>, store: Store, lock: RunLock) -> Result<Run> {
        let Self { mut project, pool, servers, tools, roles: added, remote, session, drafts, commands, .. } = self;
        project.config.safety.container.iter().try_for_each(crate::safety::validate)?;
        let roles = Roles::load(&mut project)?.with(added);
        let (is_new, lingers, borrows_pool) = (past.is_empty(), session.is_some(), pool.is_some());
        let resumption = if lingers { closing_of_turn(&past) } else { vec![Event::Resumed] };
        let (sender, events) = mpsc::unbounded_channel();
        let (project, journal) = (Arc::new(project), Journal::new(past, sender));
        project.warnings.iter().for_each(|text| journal.show(Event::Note { text: text.clone() }));
        let own = || Pool::new(project.clone(), journal.clone(), self.engine);
        let pool = pool.map_or_else(own, |pool| pool.lend(journal.clone()));
        let mut commons = Commons::new(project, charter, journal.clone(), pool)?;
        commands.iter().for_each(|command| commons.masker.learn_command(command));
        commons.servers = servers.unwrap_or(commons.servers);
        commons.reviews_plans = self.reviews_plans;
        tools.into_iter().for_each(|tool| commons.tools.add(tool));
        commons.idle_hooks().for_each(|text| journal.show(Event::Note { text }));
        if is_new {
            commons.complete_charter()?;
        }
        let mut opening = if is_new { vec![Event::Started(Box::new(commons.charter.clone()))] } else { resumption };
        if let (Some(drafts), workspace) = (drafts, &commons.workspace) {
            let rev = blocking(|| workspace.overlay(&workspace.snapshot()?, &drafts))?;
            opening.push(Event::Baseline { rev, report: Report::default() });
        }
        for event in opening {
            store.append(&lock, fastrand::i64(..), &event.into())?;
        }
        let (commons, link) = (Arc::new(commons), Link::default());
        let crew = Arc::new(Crew::new(commons.clone(), roles));
        let observer = Observer::new(crew.clone());
        let root = Root {
            journal: JournalActor { journal, lock: Arc::new(lock) },
            coordinator: Coordinator { crew, remote, lingers, lanes: Arc::default() },
            link: link.clone(),
            borrows_pool,
        };
        let (root, life) = Actor::spawn(None, root, ()).await?;
        Ok(Run::new(commons, link, events, root.get_cell(), life, lingers, observer))
    }
}

/// Eight random hex digits.
pub(super) fn new_id() -> String {
    std::iter::repeat_with(|| fastrand::digit(16)).take(8).collect()
}

/// What ends a conversation's last turn, if it was cut off. Taking a conversation up sets nobody to work.
pub(super) fn closing_of_turn(past: &[Entry]) -> Vec<Event> {
    let ended = past.iter().rev().find_map(|entry| match entry.event {
        Event::Ended(_) => Some(true),
        Event::Resumed | Event::Said { .. } | Event::Shorten { .. } => Some(false),
        _ => None,
    });
    let halted = Event::Halted { verdict: Verdict::Interrupted, reason: "the last turn was cut off".into() };
    if ended == Some(true) { Vec::new() } else { vec![Event::Resumed, halted] }
}
