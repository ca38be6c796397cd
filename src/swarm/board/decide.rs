//! The coordinator's rules: when to plan, whom to start on what, how votes count, and when a task has failed.

use std::cmp::Reverse;

use super::Board;
use super::card::{Card, Stage, Status};
use crate::config::{Consensus, Mode, Style};
use crate::protocol::{Assignment, Duty, Event, Outcome, Rev, Shape, Stop, Task};

/// The id of a task that is the whole goal.
pub const MAIN: &str = "main";
/// The id of the task that is added when every task has landed and the checks still fail.
const REPAIR: &str = "final-checks";
/// Times that votes, and apart from them the merge queue, may send one task back.
const RETURNS: usize = 3;
/// Attempts that race after the first ones have failed.
const RETRIES: usize = 2;

impl Board {
    /// The next decision. Each is journaled and applied before the next is asked for.
    pub fn decide(&self) -> Option<Event> {
        if self.ended {
            return self.unheard.then_some(Event::Resumed);
        }
        if self.shape == Shape::Errand {
            return None;
        }
        if let Some(flow) = &self.flow {
            return flow.decide().filter(|_| self.halt.is_none());
        }
        if self.plans_early && self.halt.is_none() && self.style == Some(Style::Tools) && self.agents + self.plans == 0
        {
            return Some(self.architect(String::new()));
        }
        let ready = self.halt.is_none() && self.style.is_some() && (self.shape == Shape::Solo || self.base.is_some());
        if !ready || self.plan_is_the_answer() {
            return None;
        }
        self.cards.iter().find_map(|card| self.settle(card)).or_else(|| self.plan()).or_else(|| self.staff())
    }

    /// In plan mode, a swarm stops once it has a plan.
    pub(super) fn plan_is_the_answer(&self) -> bool {
        self.mode == Mode::Plan && self.shape == Shape::Swarm && self.plans > 0
    }

    /// Moves a task on, if its agents have said enough.
    fn settle(&self, card: &Card) -> Option<Event> {
        let fail = |reason| Some(Event::Failed { task: card.task.id.clone(), reason });
        match (&card.stage, card.returns.last(), card.stops().last()) {
            (Stage::Judging, ..) if self.shape != Shape::Solo => self.count_votes(card),
            (Stage::Open, Some((reason, by)), _)
                if card.returns.iter().filter(|(_, other)| other == by).count() >= RETURNS =>
            {
                fail(format!("sent back {RETURNS} times. {reason}"))
            }
            (Stage::Open, _, Some(stop)) if card.working() == 0 && self.openings(card) == 0 => fail(stop.to_string()),
            _ => None,
        }
    }

    fn count_votes(&self, card: &Card) -> Option<Event> {
        let (author, change) = card.winner.as_ref()?;
        let votes = change.judges.iter().filter_map(|judge| {
            // Only a yes lifts a veto.
            let standing = card.votes.get(&judge.role).filter(|vote| judge.veto && !vote.approve);
            Some((judge, card.vote(&judge.role).or(standing)?))
        });
        let (yes, no): (Vec<_>, Vec<_>) = votes.partition(|(_, vote)| vote.approve);
        let vetoed = no.iter().any(|(judge, _)| judge.veto);
        if change.judges.iter().any(|judge| card.judge(&judge.role).is_none_or(|seat| seat.status == Status::Working)) {
            return None;
        }
        let carried = match self.settings.consensus {
            Consensus::Majority => yes.len() > no.len(),
            Consensus::Unanimous => false,
            Consensus::Any => !yes.is_empty(),
        };
        if no.is_empty() || carried && !vetoed {
            let reviewed = !yes.is_empty() && yes.len() + no.len() == change.judges.len();
            return Some(Event::Approved { task: card.task.id.clone(), reviewed });
        }
        let reasons = no.iter().map(|(judge, vote)| {
            format!(
                "The {} {} your change: {}",
                judge.role,
                if judge.veto { "judge vetoed" } else { "rejected" },
                vote.reason
            )
        });
        Some(Event::Returned { agent: author.clone(), reason: reasons.collect::<Vec<_>>().join("\n"), rebase: None })
    }

    /// Gets the run its first plan, and another when it has come to a stand.
    fn plan(&self) -> Option<Event> {
        let whole = |id, goal: String| {
            let task = Task::whole(id, goal);
            Some(Event::Planned { tasks: vec![Task { role: self.role.clone().unwrap_or(task.role), ..task }] })
        };
        match self.architects.last().map(|seat| &seat.status) {
            Some(Status::Working) => return None,
            Some(Status::Done(Outcome::Plan(plan))) => {
                return Some(Event::Planned { tasks: plan.clone().into_tasks() });
            }
            _ if self.plans > 0 => {}
            _ if self.shape != Shape::Swarm => return whole(MAIN, self.goal.clone()),
            _ => return (!self.architect_gave_up()).then(|| self.architect(String::new())),
        }
        if self.cards.iter().any(|card| card.is_running() || self.can_start(card)) {
            return None;
        }
        // Whatever is still open waits for a task that failed.
        if let Some(blocked) = self.cards.iter().find(|card| card.stage == Stage::Open) {
            if self.architects.len() == 1 && self.style == Some(Style::Tools) {
                let rows = self.task_summaries().into_iter().map(|task| match task.landed {
                    true => format!("- {} has landed.\n", task.id),
                    false => format!("- {} has not: {}\n", task.id, task.note),
                });
                return Some(self.architect(format!(
                    "The first plan is stuck:\n{}Plan only what is left.",
                    rows.collect::<String>()
                )));
            }
            let missing = blocked.task.depends_on.iter().find(|id| !self.has_landed(id))?;
            return Some(Event::Failed {
                task: blocked.task.id.clone(),
                reason: format!("it needs `{missing}`, which did not land"),
            });
        }
        let all_landed = self.cards.iter().all(|card| card.stage == Stage::Landed);
        let failing = self.tip.as_ref().is_some_and(|tip| !tip.report.ok());
        (all_landed && failing && !self.has_landed(REPAIR))
            .then(|| whole(REPAIR, "The planned work has landed, but the checks still fail. Make them pass.".into()))?
    }

    fn architect(&self, history: String) -> Event {
        let landed = self.landings.iter().map(|(id, _)| id.clone()).collect();
        let task = Task { role: "architect".into(), ..Task::whole("plan", &self.goal) };
        self.assign("architect", &task, Duty::Plan { landed }, self.tip_rev(), history)
    }

    /// Starts one agent, if there is room: a judge, else a first writer on the longest path, else a racer.
    fn staff(&self) -> Option<Event> {
        let architects = self.architects.iter().filter(|seat| seat.status == Status::Working).count();
        if architects + self.cards.iter().map(Card::working).sum::<usize>() >= self.settings.agents {
            return None;
        }
        for card in self.cards.iter().filter(|card| card.stage == Stage::Judging) {
            let (_, change) = card.winner.as_ref()?;
            if let (Some(judge), Some(span)) =
                (change.judges.iter().find(|judge| card.judge(&judge.role).is_none()), &change.span)
            {
                let earlier = card.returns.last().map(|(why, _)| format!("The author was last told: {why}"));
                let summary = (!change.summary.is_empty()).then(|| format!("The author says: {}", change.summary));
                let history = earlier.into_iter().chain(summary).collect::<Vec<_>>().join("\n\n");
                let duty = Duty::Judge { base: span.before.clone() };
                return Some(self.assign(&judge.role, &card.task, duty, Some(span.after.clone()), history));
            }
        }
        let open = self.cards.iter().filter(|card| self.can_start(card));
        let card = open.min_by_key(|card| (card.working(), Reverse(card.rank)))?;
        let history =
            card.stops().last().map(|stop| format!("An earlier attempt was thrown away: {stop}")).unwrap_or_default();
        let duty = Duty::Write { attempt: u32::try_from(card.writers().count()).unwrap_or(u32::MAX) };
        Some(self.assign(&card.task.role, &card.task, duty, self.tip_rev(), history))
    }

    fn can_start(&self, card: &Card) -> bool {
        // A running task may have widened its scope onto this one's files. Tasks that the coordinator planned rewrite
        // single functions, so they can share a file.
        let clashes = |other: &Card| {
            other.is_running() && other.task.overlaps(&card.task) && other.task.bar == Default::default()
        };
        card.stage == Stage::Open
            && self.openings(card) > 0
            && card.task.depends_on.iter().all(|id| self.has_landed(id))
            && (card.is_running() || !self.cards.iter().any(clashes))
    }

    /// How many more agents may start on a task now.
    fn openings(&self, card: &Card) -> usize {
        let stops = card.stops();
        let first = if card.returns.is_empty() { self.settings.attempts } else { 1 };
        let allowed = match (self.shape, self.style) {
            // Trying again would spend again what the user capped.
            _ if stops.iter().any(|stop| matches!(stop, Stop::Budget(_))) => 0,
            // There, a stall means that nothing points at code, which is the same for every attempt.
            (_, Some(Style::Rewrite)) if stops.iter().any(|stop| matches!(stop, Stop::Stalled(_))) => 0,
            (Shape::Solo, _) => 1 + usize::from(!self.chat && matches!(stops[..], [Stop::Crashed(_)])),
            _ if !card.missed => first,
            (_, Some(Style::Rewrite)) => self.settings.agents.max(first + RETRIES),
            // Each of these burns many requests, and a model that ends so twice will do it a third time.
            _ if stops.iter().any(|stop| matches!(stop, Stop::Loop(_) | Stop::Stalled(_))) => first + 1,
            _ => first + RETRIES,
        };
        allowed.saturating_sub(card.working() + stops.len())
    }

    fn assign(&self, role: &str, task: &Task, duty: Duty, start: Option<Rev>, history: String) -> Event {
        let style = self.style.filter(|_| matches!(duty, Duty::Write { .. })).unwrap_or(Style::Tools);
        let agent = format!("{role}-{}", self.agents + 1);
        Event::Assigned(Box::new(Assignment {
            agent,
            role: role.into(),
            task: task.clone(),
            duty,
            start,
            style,
            history,
        }))
    }

    fn tip_rev(&self) -> Option<Rev> {
        self.tip.as_ref().map(|tip| tip.rev.clone())
    }

    fn has_landed(&self, id: &str) -> bool {
        self.landings.iter().any(|(landed, _)| landed == id)
    }
}
