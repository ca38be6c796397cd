//! The coordinator's mind: a state machine from events to decisions and jobs, with no actors, model or disk.
//!
//! [`Board::apply`] folds the journal. [`Board::decide`] gives the next event that follows from it, and [`Board::jobs`]
//! the work that should be running. Neither knows what is running already, so a restart needs no special case.

mod card;
mod decide;
mod flow;
mod report;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use card::{Card, Seat, Stage, Status};
pub use decide::MAIN;
pub use flow::{StepJob, Work};

use crate::config::{Mode, Style, SwarmSettings};
use crate::protocol::{
    Assignment, Bar, Change, Charter, Duty, Event, FileChange, Outcome, Report, Rev, Shape, Span, Summary, Task,
    Verdict,
};

/// Work for a child of the coordinator. Each ends by journaling an event that makes it unwanted.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// An agent's turn, with its rank in the pool.
    Turn(Box<Assignment>, u32),
    /// Work for the merge queue.
    Chore(Box<Chore>),
    /// Work on a step of a workflow.
    Step(StepJob),
}

/// What the merge queue can be asked to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    /// Snapshot the user's tree and check it.
    Baseline,
    /// Plan from the failing checks, since the Architect cannot.
    Split(Tip),
    /// Merge these changes onto the tip, where the `landed` tasks' checks must go on passing.
    Land { tip: Tip, landed: Vec<Task>, batch: Vec<Candidate> },
    /// Publish the landings, each with its message, and apply them to the user's tree unless `withheld`.
    Deliver { base: Rev, tip: Tip, landings: Vec<(Rev, String)>, withheld: Option<String> },
}

/// A snapshot with what the checks showed on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tip {
    pub rev: Rev,
    pub report: Report,
}

/// An approved change that waits to land.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub task: Task,
    pub author: String,
    pub change: Change,
}

/// What became of the landed work.
#[derive(Debug, Default)]
struct Delivery {
    branch: Option<String>,
    files: Vec<FileChange>,
    report: Report,
    withheld: Option<String>,
}

/// All that the coordinator knows of a run.
#[derive(Debug)]
pub struct Board {
    goal: String,
    shape: Shape,
    pub mode: Mode,
    settings: SwarmSettings,
    /// The commands that the user's project, rather than a model, is judged by.
    checks: Vec<String>,
    /// Whether the Architect starts before the baseline is known, as it does in a vast tree.
    pub plans_early: bool,
    /// Unknown until the pool has a backend.
    style: Option<Style>,
    /// Whether an agent has given up on tools. One may have had a bad start, so only a second decides for the run.
    doubted: bool,
    /// Whether the writers use the models of workers, which say nothing of the run's own.
    has_workers: bool,
    base: Option<Tip>,
    tip: Option<Tip>,
    architects: Vec<Seat>,
    cards: Vec<Card>,
    plans: usize,
    agents: usize,
    landings: Vec<(String, Rev)>,
    delivery: Option<Delivery>,
    halt: Option<(Verdict, String)>,
    /// Whether the run is a conversation, in which the one agent takes turn after turn.
    chat: bool,
    /// Whether the user has said something there that the agent has yet to hear.
    unheard: bool,
    /// Whether the run, or a conversation's turn, is over.
    pub ended: bool,
    paused: HashSet<String>,
    flow: Option<flow::Progress>,
    /// The role for a task that is the whole goal, if not the usual one.
    role: Option<String>,
    /// The parts of the summary that add up as the run goes.
    tally: Summary,
}

impl Board {
    pub fn new(charter: &Charter, mode: Mode, settings: SwarmSettings) -> Self {
        Self {
            goal: charter.goal.clone(),
            shape: charter.shape,
            checks: charter.checks.iter().map(|check| check.command.clone()).collect(),
            tally: Summary { run: charter.run.clone(), ..Summary::default() },
            mode,
            settings,
            plans_early: false,
            style: None,
            doubted: false,
            has_workers: charter.broker.is_some(),
            base: None,
            tip: None,
            architects: Vec::new(),
            cards: Vec::new(),
            plans: 0,
            agents: 0,
            landings: Vec::new(),
            delivery: None,
            halt: None,
            chat: charter.session.is_some(),
            unheard: false,
            ended: false,
            paused: HashSet::new(),
            flow: charter.flow.as_ref().map(|flow| flow::Progress::new(flow, Default::default(), String::new())),
            role: charter.parent.as_ref().and_then(|parent| parent.role.clone()),
        }
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Resumed => {
                self.flow.iter_mut().for_each(flow::Progress::retake);
                (self.halt, self.ended, self.paused) = Default::default();
                if std::mem::take(&mut self.unheard) {
                    self.cards.iter_mut().for_each(Card::reopen);
                }
            }
            // Words that came too late for a turn begin the next, unless the user stopped it.
            Event::Ended(_) => (self.ended, self.unheard) = (true, self.unheard && self.halt.is_none()),
            Event::Said { .. } | Event::Shorten { .. } => self.unheard = self.chat,
            Event::Heard { .. } => self.unheard = false,
            Event::Paused { agent, paused: true } => drop(self.paused.insert(agent.clone())),
            Event::Paused { agent, .. } => drop(self.paused.remove(agent)),
            Event::Halted { verdict: Verdict::Unreachable, .. } if self.only_delivery_is_left() => {}
            Event::Halted { verdict, reason } => drop(self.halt.get_or_insert((*verdict, reason.clone()))),
            Event::Connected { style, .. } => drop(self.style.get_or_insert(*style)),
            Event::Restyled { .. } if self.has_workers => {}
            Event::Restyled { style, .. } if std::mem::replace(&mut self.doubted, true) => self.style = Some(*style),
            // An evolution assigns its own agents, so it never has a plan to make.
            Event::Baseline { .. } if self.shape == Shape::Evolution => {}
            // A lone agent works in place, unless it was given a snapshot to start from.
            Event::Baseline { rev, report } if self.shape != Shape::Solo || self.agents == 0 => {
                self.base = Some(Tip { rev: rev.clone(), report: report.clone() });
                self.tip.clone_from(&self.base);
            }
            Event::StepBegan { .. } | Event::StepEnded { .. } => self.flow.iter_mut().for_each(|it| it.apply(event)),
            Event::Planned { tasks } => self.planned(tasks),
            Event::Assigned(assignment) => {
                self.agents += 1;
                let seat = Seat { assignment: (**assignment).clone(), status: Status::Working };
                match self.card(&assignment.task.id) {
                    Some(card) if !matches!(assignment.duty, Duty::Plan { .. }) => card.seats.push(seat),
                    _ => self.architects.push(seat),
                }
            }
            Event::Replied { reply, .. } | Event::Sampled { reply, .. } => {
                self.tally.steps += 1;
                self.tally.usage += reply.usage;
            }
            Event::Finished { agent, outcome } => {
                // Its first word counts: it may crash for the last time just after finishing.
                let working = self.architects.iter_mut().filter(|seat| seat.status == Status::Working);
                let architect = working.filter(|seat| seat.assignment.agent == *agent);
                architect.for_each(|seat| seat.status = Status::Done(outcome.clone()));
            }
            Event::Landed { landings, report } => {
                self.landings.extend(landings.iter().cloned());
                self.tip = landings.last().map(|(_, rev)| Tip { rev: rev.clone(), report: report.clone() });
            }
            Event::Delivered { branch, files, report, withheld } => {
                let (branch, files, report, withheld) =
                    (branch.clone(), files.clone(), report.clone(), withheld.clone());
                self.delivery = Some(Delivery { branch, files, report, withheld });
            }
            _ => {}
        }
        self.cards.iter_mut().for_each(|card| card.apply(event));
    }

    /// What should be running now, the most urgent first.
    pub fn jobs(&self) -> Vec<Job> {
        if let Some(flow) = &self.flow {
            return flow.jobs().map(Job::Step).collect();
        }
        let architects = self.architects.iter().map(|seat| (seat, 0));
        let seats =
            architects.chain(self.cards.iter().flat_map(|card| card.seats.iter().map(|seat| (seat, card.rank))));
        let turns =
            seats.filter(|(seat, _)| seat.status == Status::Working && !self.paused.contains(&seat.assignment.agent));
        // A second attempt at a task matters less than a first attempt at any.
        let rank =
            |seat: &Seat, rank| if matches!(seat.assignment.duty, Duty::Write { attempt: 1.. }) { 0 } else { rank };
        let turns = turns.map(|(seat, path)| Job::Turn(Box::new(seat.assignment.clone()), rank(seat, path)));
        self.chore().map(|chore| Job::Chore(Box::new(chore))).into_iter().chain(turns).collect()
    }

    /// The tasks that own their files now.
    pub fn running(&self) -> impl Iterator<Item = &Task> {
        // An errand's plan holds the tasks that are running elsewhere.
        let cards = self.cards.iter().filter(|card| card.is_running() || self.shape == Shape::Errand);
        // A task that must make every check pass is the only one running, so it has no scope to keep to.
        cards.filter(|card| card.task.bar != Bar::Green).map(|card| &card.task)
    }

    /// The agents whose worktrees will not be needed again.
    pub fn retired(&self) -> impl Iterator<Item = &str> {
        self.cards.iter().flat_map(Card::retired)
    }

    fn chore(&self) -> Option<Chore> {
        if !matches!(self.shape, Shape::Swarm | Shape::Race) {
            return None;
        }
        let (Some(base), Some(tip)) = (&self.base, self.tip.clone()) else { return Some(Chore::Baseline) };
        if self.plans == 0 {
            return self.architect_gave_up().then_some(Chore::Split(tip));
        }
        let batch: Vec<Candidate> = self.cards.iter().filter_map(Card::candidate).collect();
        let landed = || self.cards.iter().filter(|card| card.stage == Stage::Landed).map(|card| card.task.clone());
        if !batch.is_empty() {
            return Some(Chore::Land { tip, landed: landed().collect(), batch });
        }
        if !self.settled() || self.delivery.is_some() {
            return None;
        }
        let proven = tip.report.ok() || tip.report.fixed(&base.report) > 0 || landed().any(|task| task.check.is_some());
        let withheld = (!proven).then(|| "the checks still fail, and nothing shows that the landed work helps".into());
        let message = |id: &String| landed().find(|task| task.id == *id).map(|task| commit_message(&task));
        let landings = self.landings.iter().map(|(id, rev)| (rev.clone(), message(id).unwrap_or_default())).collect();
        Some(Chore::Deliver { base: base.rev.clone(), tip, landings, withheld })
    }

    fn only_delivery_is_left(&self) -> bool {
        matches!(self.chore(), Some(Chore::Deliver { .. })) && self.decide().is_none()
    }

    /// Whether the first plan has to come from the failing checks.
    fn architect_gave_up(&self) -> bool {
        let stopped = |seat: &Seat| matches!(seat.status, Status::Done(Outcome::Stopped(_)));
        self.architects.last().map_or(self.style == Some(Style::Rewrite), stopped)
    }

    /// Whether every task has landed or failed.
    fn settled(&self) -> bool {
        self.plans > 0 && self.cards.iter().all(|card| matches!(card.stage, Stage::Landed | Stage::Failed(_)))
    }

    fn planned(&mut self, tasks: &[Task]) {
        self.plans += 1;
        self.architects.iter_mut().for_each(|seat| seat.status = Status::Dismissed);
        self.cards.retain(|card| card.stage != Stage::Open && tasks.iter().all(|task| task.id != card.task.id));
        self.cards.iter_mut().for_each(|card| card.replanned = true);
        let mut cards: Vec<Card> = Vec::new();
        for task in tasks.iter().rev() {
            let longest =
                cards.iter().filter(|card| card.task.depends_on.contains(&task.id)).map(|card| card.rank).max();
            cards.push(Card::new(task.clone(), longest.unwrap_or(0) + 1));
        }
        self.cards.extend(cards.into_iter().rev());
    }

    fn card(&mut self, id: &str) -> Option<&mut Card> {
        self.cards.iter_mut().find(|card| card.task.id == id)
    }
}

/// The task's id and goal, with the goal in the body if it is too long for a subject.
fn commit_message(Task { id, goal, .. }: &Task) -> String {
    let subject = format!("{id}: {goal}");
    if subject.len() <= 72 && !goal.contains('\n') { subject } else { format!("{id}\n\n{goal}") }
}

impl Candidate {
    /// The change, unless it is empty.
    pub fn span(&self) -> Option<&Span> {
        self.change.span.as_ref()
    }
}
