//! One task's way from open to landed or failed, and the agents that it meets.

use std::collections::BTreeMap;

use super::Candidate;
use crate::protocol::{Assignment, Change, Duty, Event, Outcome, Stop, Task, Vote};

/// An agent's place on the board.
#[derive(Debug)]
pub struct Seat {
    pub assignment: Assignment,
    pub status: Status,
}

#[derive(Debug, PartialEq)]
pub enum Status {
    Working,
    Done(Outcome),
    /// Its work no longer matters: it lost a race, or voted on an earlier change.
    Dismissed,
}

#[derive(Debug, PartialEq)]
pub enum Stage {
    /// Waiting for its dependencies or an agent, or being written.
    Open,
    Judging,
    Queued,
    Landed,
    Failed(String),
}

/// A task on the board.
#[derive(Debug)]
pub struct Card {
    pub task: Task,
    /// The length of the longest path of tasks that starts here.
    pub rank: u32,
    pub stage: Stage,
    pub seats: Vec<Seat>,
    /// The author and the change that won, unless it has been returned since.
    pub winner: Option<(String, Change)>,
    /// Why it was returned, each time, and whether by the merge queue.
    pub returns: Vec<(String, bool)>,
    /// Each role's latest vote, on this change or an earlier one.
    pub votes: BTreeMap<String, Vote>,
    /// Whether an attempt at it has gone wrong, which makes a race worth its cost.
    pub missed: bool,
    pub reviewed: bool,
    /// Whether a later plan has been made.
    pub replanned: bool,
}

impl Card {
    pub fn new(task: Task, rank: u32) -> Self {
        let (seats, returns) = (Vec::new(), Vec::new());
        Self {
            task,
            rank,
            stage: Stage::Open,
            seats,
            winner: None,
            returns,
            votes: BTreeMap::new(),
            missed: false,
            reviewed: false,
            replanned: false,
        }
    }

    pub fn apply(&mut self, event: &Event) {
        let seat = event.agent().and_then(|agent| self.seats.iter().position(|seat| seat.assignment.agent == agent));
        let id = &self.task.id;
        match (event, seat) {
            (Event::Finished { agent, outcome }, Some(seat)) if self.seats[seat].status == Status::Working => {
                self.seats[seat].status = Status::Done(outcome.clone());
                self.missed |= matches!(outcome, Outcome::Stopped(_)) && self.stage == Stage::Open;
                if let Outcome::Vote(vote) = outcome {
                    self.votes.insert(self.seats[seat].assignment.role.clone(), vote.clone());
                } else if let Outcome::Change(change) = outcome {
                    self.dismiss(|seat| seat.status == Status::Working);
                    (self.stage, self.winner) = (Stage::Judging, Some((agent.clone(), change.clone())));
                }
            }
            (Event::Reverted { .. } | Event::Sampled { edit: Err(_), .. }, Some(_)) => self.missed = true,
            // A worker's change may be turned down just as its race is lost.
            (Event::Returned { reason, rebase, .. }, Some(seat)) if self.seats[seat].status != Status::Dismissed => {
                self.dismiss(|seat| matches!(seat.assignment.duty, Duty::Judge { .. }));
                self.seats[seat].status = Status::Working;
                self.returns.push((reason.clone(), rebase.is_some()));
                (self.stage, self.winner, self.missed) = (Stage::Open, None, false);
            }
            (Event::Widened { task, path }, _) if task == id => self.task.files.push(path.clone()),
            (Event::Approved { task, reviewed }, _) if task == id => {
                (self.stage, self.reviewed) = (Stage::Queued, *reviewed)
            }
            (Event::Landed { landings, .. }, _) if landings.iter().any(|(task, _)| task == id) => {
                self.stage = Stage::Landed
            }
            (Event::Failed { task, reason }, _) if task == id => {
                self.dismiss(|seat| seat.status == Status::Working);
                self.stage = Stage::Failed(reason.clone());
            }
            _ => {}
        }
    }

    /// Sets its agent to work again, on a conversation's next turn.
    pub fn reopen(&mut self) {
        (self.stage, self.winner, self.missed) = (Stage::Open, None, false);
        self.seats.iter_mut().for_each(|seat| seat.status = Status::Working);
    }

    pub fn is_running(&self) -> bool {
        !self.seats.is_empty() && !matches!(self.stage, Stage::Landed | Stage::Failed(_))
    }

    pub fn writers(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| matches!(seat.assignment.duty, Duty::Write { .. }))
    }

    pub fn working(&self) -> usize {
        self.seats.iter().filter(|seat| seat.status == Status::Working).count()
    }

    /// Why each failed attempt stopped.
    pub fn stops(&self) -> Vec<&Stop> {
        let stops = self.writers().filter_map(|seat| match &seat.status {
            Status::Done(Outcome::Stopped(stop)) => Some(stop),
            _ => None,
        });
        stops.collect()
    }

    /// The seat of the judge with `role` on the present change.
    pub fn judge(&self, role: &str) -> Option<&Seat> {
        let judges = self.seats.iter().filter(|seat| matches!(seat.assignment.duty, Duty::Judge { .. }));
        judges.filter(|seat| seat.status != Status::Dismissed).find(|seat| seat.assignment.role == role)
    }

    pub fn vote(&self, role: &str) -> Option<&Vote> {
        match &self.judge(role)?.status {
            Status::Done(Outcome::Vote(vote)) => Some(vote),
            _ => None,
        }
    }

    pub fn candidate(&self) -> Option<Candidate> {
        let (author, change) = self.winner.clone().filter(|_| self.stage == Stage::Queued)?;
        Some(Candidate { task: self.task.clone(), author, change })
    }

    pub fn retired(&self) -> impl Iterator<Item = &str> {
        let may_return = |seat: &Seat| self.is_running() && matches!(seat.status, Status::Done(Outcome::Change(_)));
        let retired = self.seats.iter().filter(move |seat| seat.status != Status::Working && !may_return(seat));
        retired.map(|seat| seat.assignment.agent.as_str())
    }

    fn dismiss(&mut self, which: impl Fn(&Seat) -> bool) {
        self.seats.iter_mut().filter(|seat| which(seat)).for_each(|seat| seat.status = Status::Dismissed);
    }
}
