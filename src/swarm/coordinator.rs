//! The actor that makes the world match the [`Board`]: journals its decisions, starts and stops its jobs, restarts them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use dashmap::DashMap;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::board::{Board, Job};
use super::{Remote, history, merge_queue, step};
use crate::agent::{self, Crew};
use crate::journal::Journal;
use crate::protocol::{Duty, Event, Halt, Outcome, Shape, Stop, Verdict};
use crate::supervise::{Budget, DONE, Exit, blocking, failpoint, spawn_worker};

/// What the coordinator can be told.
pub enum Request {
    /// The journal has grown.
    Wake,
    /// Kill the agent with this id.
    Kill(String),
}

/// A run's coordinator.
#[derive(Clone)]
pub struct Coordinator {
    pub crew: Arc<Crew>,
    /// Where the writers work, if not here.
    pub remote: Option<Arc<dyn Remote>>,
    /// Whether the tree stays up when a turn ends, for the next.
    pub lingers: bool,
    /// A lock for each child's name. A kill takes a moment, and a successor must not start within it.
    pub lanes: Arc<DashMap<String, Arc<Mutex<()>>>>,
}

pub struct State {
    board: Board,
    position: usize,
    children: HashMap<String, ActorCell>,
    restarts: HashMap<String, Budget>,
    /// How long each crashed child's successor waits before it begins.
    delays: HashMap<String, Duration>,
    swept: HashSet<String>,
    _alarm: AbortOnDropHandle<()>,
    attendance: Option<AbortOnDropHandle<()>>,
}

impl State {
    fn catch_up(&mut self, journal: &Journal) {
        journal.read(&mut self.position).iter().for_each(|entry| self.board.apply(&entry.event));
    }
}

impl Coordinator {
    async fn reconcile(&self, myself: &ActorRef<Request>, state: &mut State) -> Result<()> {
        let commons = &self.crew.commons;
        state.board.mode = commons.mode();
        loop {
            state.catch_up(&commons.journal);
            if state.board.ended && !self.lingers {
                myself.stop(Some(DONE.into()));
                return Ok(());
            }
            let Some(decision) = state.board.decide() else { break };
            commons.journal.record(decision).await;
            failpoint("coordinator");
        }
        if state.board.ended {
            return Ok(());
        }
        if let Some(summary) = state.board.summary() {
            state.children.clear();
            state.attendance = None;
            myself.get_children().iter().for_each(ActorCell::kill);
            self.wind_up().await;
            if commons.charter.shape != Shape::Desk && commons.charter.parent.is_none() && !summary.verdict.resumable()
            {
                commons.stop_hooks(&summary).await;
            }
            // The children's last words count too.
            state.catch_up(&commons.journal);
            commons.journal.record(Event::Ended(state.board.summary().unwrap_or(summary))).await;
            return Ok(());
        }
        commons.scopes.update(state.board.running());
        let jobs = state.board.jobs();
        // The merge queue is left to finish: its chore changes as its own landings are journaled.
        let wanted = |name: &String| name == merge_queue::NAME || jobs.iter().any(|job| name_of(job) == name);
        state.children.extract_if(|name, _| !wanted(name)).for_each(|(_, child)| child.kill());
        for job in jobs {
            let agents = state.children.keys().filter(|name| *name != merge_queue::NAME).count();
            let room = !matches!(job, Job::Turn(..)) || agents < commons.config().swarm.agents;
            if room && !state.children.contains_key(name_of(&job)) {
                let delay = state.delays.remove(name_of(&job));
                state.children.insert(name_of(&job).into(), self.start(myself, job, delay).await?);
            }
        }
        for agent in state.board.retired().filter(|agent| state.swept.insert((*agent).into())) {
            let (workspace, lane, agent) = (commons.workspace.clone(), self.lane(agent), agent.to_owned());
            let sweep = |_| async move {
                let _lane = lane.lock().await;
                blocking(|| workspace.remove_worktree(&agent))
            };
            spawn_worker(myself.get_cell(), sweep).await?;
        }
        Ok(())
    }

    async fn start(&self, myself: &ActorRef<Request>, job: Job, delay: Option<Duration>) -> Result<ActorCell> {
        let (crew, remote, lane) = (self.crew.clone(), self.remote.clone(), self.lane(name_of(&job)));
        let life = move |cell| async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            let (journal, lane) = (crew.commons.journal.clone(), Arc::new(lane.lock_owned().await));
            journal.settle().await;
            let worked = match job {
                Job::Turn(assignment, rank) => match remote.filter(|_| matches!(assignment.duty, Duty::Write { .. })) {
                    Some(remote) => remote.turn(&crew, *assignment).await,
                    None => agent::live(crew, *assignment, rank, cell, lane).await,
                },
                Job::Chore(chore) => merge_queue::work(&crew.commons, *chore).await,
                Job::Step(job) => step::work(&crew.commons, job).await,
            };
            match worked.map_err(Halt::within) {
                Err(Ok(Halt { verdict, reason })) => journal.record(Event::Halted { verdict, reason }).await,
                Err(Err(crash)) => return Err(crash),
                Ok(()) => {}
            }
            Ok(())
        };
        Ok(spawn_worker(myself.get_cell(), life).await?)
    }

    /// Waits for the children to die, and puts their work away.
    async fn wind_up(&self) {
        let commons = &self.crew.commons;
        self.quiet().await;
        while let Some((agent, before)) = history::cut_off(&commons.journal.read(&mut 0))
            && commons.end_change(Some(&agent), before).await.is_ok()
        {}
        if let Err(error) = blocking(|| commons.workspace.clear()) {
            commons.journal.note(format!("some worktrees could not be removed: {error:#}")).await;
        }
        if let Some(remote) = &self.remote
            && let Err(error) = remote.wind_up(commons).await
        {
            commons.journal.note(format!("the run's streams stay on the broker until they expire: {error}")).await;
        }
    }

    /// Waits until no child of this or an earlier coordinator is alive, and all that they said is in the journal.
    async fn quiet(&self) {
        for lane in self.lanes.iter().map(|lane| lane.clone()).collect::<Vec<_>>() {
            drop(lane.lock().await);
        }
        self.crew.commons.journal.settle().await;
    }

    fn lane(&self, name: &str) -> Arc<Mutex<()>> {
        self.lanes.entry(name.into()).or_default().clone()
    }
}

fn name_of(job: &Job) -> &str {
    match job {
        Job::Turn(assignment, _) => &assignment.agent,
        Job::Chore(_) => merge_queue::NAME,
        Job::Step(job) => &job.key,
    }
}

impl Actor for Coordinator {
    type Msg = Request;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Request>, (): ()) -> Result<State, ActorProcessingErr> {
        let (commons, journal) = (&self.crew.commons, self.crew.commons.journal.clone());
        let alarm = tokio::spawn(async move {
            let mut length = 0;
            while myself.cast(Request::Wake).is_ok() {
                length = journal.longer_than(length).await;
            }
        });
        let mut board = Board::new(&commons.charter, commons.mode(), commons.config().swarm.clone());
        board.plans_early = commons.charter.shape == Shape::Swarm && blocking(|| commons.workspace.glance()).is_some();
        let attend = async |remote: Arc<dyn Remote>, crew: Arc<Crew>| remote.attend(&crew.commons).await;
        let attendance = self.remote.clone().map(|remote| tokio::spawn(attend(remote, self.crew.clone())));
        Ok(State {
            board,
            position: 0,
            children: HashMap::new(),
            restarts: HashMap::new(),
            delays: HashMap::new(),
            swept: HashSet::new(),
            _alarm: AbortOnDropHandle::new(alarm),
            attendance: attendance.map(AbortOnDropHandle::new),
        })
    }

    async fn post_start(&self, _: ActorRef<Request>, _: &mut State) -> Result<(), ActorProcessingErr> {
        self.quiet().await;
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Request>,
        request: Request,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match request {
            Request::Wake => self.reconcile(&myself, state).await?,
            Request::Kill(agent) => state.children.get(&agent).into_iter().for_each(ActorCell::kill),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Request>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let Some(Exit { actor, crash }) = Exit::of(event) else { return Ok(()) };
        let Some((name, _)) = state.children.extract_if(|_, child| child.get_id() == actor).next() else {
            return Ok(());
        };
        if let Some(reason) = crash {
            let delay = state.restarts.entry(name.clone()).or_default().spend(Instant::now());
            state.delays.extend(delay.map(|delay| (name.clone(), delay)));
            let event = match delay {
                Some(_) => Event::Restarted { actor: name, reason },
                None if name == merge_queue::NAME || self.crew.commons.charter.flow.is_some() => {
                    Event::Halted { verdict: Verdict::Aborted, reason }
                }
                None => Event::Finished { agent: name, outcome: Outcome::Stopped(Stop::Crashed(reason)) },
            };
            self.crew.commons.journal.record(event).await;
        }
        Ok(self.reconcile(&myself, state).await?)
    }
}
