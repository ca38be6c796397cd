//! Says when a run is over, and how it went.

use super::Board;
use super::card::{Card, Stage};
use crate::config::Mode;
use crate::protocol::{Report, Shape, Summary, TaskSummary, Verdict, clip};

impl Board {
    /// The report, once there is nothing more to do.
    pub fn summary(&self) -> Option<Summary> {
        let mut summary = Summary { tasks: self.task_summaries(), ..self.tally.clone() };
        if let Some(delivery) = &self.delivery {
            (summary.branch, summary.files) = (delivery.branch.clone(), delivery.files.clone());
        }
        (summary.verdict, summary.reason) = match (&self.delivery, self.cards.first()) {
            (None, Some(Card { winner: Some((_, change)), .. })) if self.shape == Shape::Solo => {
                summary.answer.clone_from(&change.summary);
                self.judge(&change.report)
            }
            (None, Some(Card { stage: Stage::Failed(reason), .. })) if self.shape == Shape::Solo => {
                (Verdict::Failed, reason.clone())
            }
            _ if let Some(result) = self.flow.as_ref().and_then(|flow| flow.result()) => match result {
                Ok(outputs) => {
                    let rows = outputs.iter().map(|(name, value)| format!("{name}: {value}"));
                    (summary.answer, summary.outputs) = (rows.collect::<Vec<_>>().join("\n"), outputs);
                    (Verdict::Unverified, "the workflow is done, and only its own steps have checked it".into())
                }
                Err((_, why)) => (Verdict::Failed, clip(&why, 2_000)),
            },
            (None, _) if self.plan_is_the_answer() => {
                let rows =
                    self.cards.iter().map(|Card { task, .. }| format!("{} ({}): {}", task.id, task.role, task.goal));
                (summary.answer, summary.tasks) = (rows.collect::<Vec<_>>().join("\n"), Vec::new());
                self.judge(&Report::default())
            }
            (None, _) => self.halt.clone()?,
            (Some(delivery), _) => {
                let landed = |card: &Card| card.stage == Stage::Landed;
                let later = || self.cards.iter().filter(|card| landed(card) && !card.replanned);
                let made_good = |card: &Card| card.replanned && later().any(|other| other.task.overlaps(&card.task));
                let failed = self.cards.iter().filter(|card| !landed(card) && !made_good(card)).count();
                match &delivery.withheld {
                    Some(why) if !self.landings.is_empty() => (Verdict::Failed, format!("nothing was applied: {why}")),
                    _ if failed > 0 => {
                        (Verdict::Failed, format!("{failed} of {} tasks did not land", self.cards.len()))
                    }
                    _ => self.judge(&delivery.report),
                }
            }
        };
        Some(summary)
    }

    pub(super) fn task_summaries(&self) -> Vec<TaskSummary> {
        let summary = |card: &Card| {
            let note = match (&card.stage, &card.winner) {
                (Stage::Failed(reason), _) => reason,
                (Stage::Landed, Some((_, change))) if change.span.is_none() => "changed nothing",
                (Stage::Landed, _) if !card.reviewed => "not reviewed",
                (Stage::Landed, _) => "",
                _ if card.is_running() => "under way",
                _ => "not started",
            };
            TaskSummary { id: card.task.id.clone(), landed: card.stage == Stage::Landed, note: note.into() }
        };
        self.cards.iter().filter(|_| self.shape != Shape::Solo).map(summary).collect()
    }

    /// The verdict on finished work. Only the project's own checks can verify it, not those that a model wrote.
    fn judge(&self, report: &Report) -> (Verdict, String) {
        let own = Report(report.0.iter().filter(|result| self.checks.contains(&result.command)).cloned().collect());
        let commands = self.checks.iter().map(|command| format!("`{command}`")).collect::<Vec<_>>().join(" and ");
        match own.0.len() {
            _ if self.mode == Mode::Plan => (Verdict::Unverified, "plan mode changes and checks nothing".into()),
            _ if !report.ok() => (Verdict::Failed, report.explain()),
            0 if self.chat && !self.checks.is_empty() => (Verdict::Unverified, "nothing was changed".into()),
            0 => (Verdict::Unverified, "this project has no checks; name one with --check".into()),
            _ if !own.proves() => (Verdict::Unverified, format!("{commands} ran no tests")),
            count => (Verdict::Verified, format!("{commands} {}", if count == 1 { "passes" } else { "pass" })),
        }
    }
}
