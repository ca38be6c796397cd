//! Asks the user, one question at a time, through whichever front end is listening.

use dashmap::{DashMap, DashSet};
use tokio::sync::{Mutex, oneshot};

use super::Commons;
use crate::config::Mode;
use crate::journal::Journal;
use crate::protocol::{Answer, Asking, Event, Halt, Question, Task, Verdict};

/// What a model is told when the user refuses.
pub const SAID_NO: &str = "the user said no";

/// A run's open questions.
pub struct Consent {
    journal: Journal,
    /// The number of questions so far, locked while one is open.
    asked: Mutex<u64>,
    open: DashMap<u64, oneshot::Sender<Answer>>,
    /// The rules that the user has said always to.
    granted: DashSet<String>,
    /// Whether the user has let the harness run its own commands in an incomplete sandbox.
    pub(super) unsandboxed_checks: tokio::sync::OnceCell<()>,
}

impl Consent {
    pub(super) fn new(journal: Journal) -> Self {
        let (asked, open, granted, unsandboxed_checks) = Default::default();
        Self { journal, asked, open, granted, unsandboxed_checks }
    }

    /// Passes on the front end's answer.
    pub fn answer(&self, id: u64, answer: Answer) {
        if let Some((_, asker)) = self.open.remove(&id) {
            let _ = asker.send(answer);
        }
    }

    /// Waits for the user's answer, unless they have already said always.
    pub async fn ask(&self, question: Question) -> Answer {
        let mut asked = self.asked.lock().await;
        let rule = if let Asking::Consent { rule } = &question.asking { rule.clone() } else { None };
        if rule.as_ref().is_some_and(|rule| self.granted.contains(rule)) {
            return Answer::Always;
        }
        *asked += 1;
        let (asker, answer) = oneshot::channel();
        self.open.insert(*asked, asker);
        self.journal.show(Event::Asked { id: *asked, question });
        let answer = answer.await.unwrap_or(Answer::Nobody);
        rule.filter(|_| answer == Answer::Always).map(|rule| self.granted.insert(rule));
        answer
    }
}

impl Commons {
    /// Lets the user approve or amend the `tasks` that `actor` planned, if the front end offers that and the mode asks.
    ///
    /// An amendment comes back to them until `validate` takes it. The inner error is what they want changed.
    pub async fn review(
        &self,
        actor: &str,
        mut tasks: Vec<Task>,
        validate: impl Fn(Vec<Task>) -> Result<Vec<Task>, String>,
    ) -> Result<Result<Vec<Task>, String>, Halt> {
        if !self.reviews_plans || !matches!(self.mode(), Mode::Normal | Mode::AutoEdit) {
            return Ok(Ok(tasks));
        }
        let (planned, mut detail) = (tasks.clone(), String::new());
        loop {
            let (agent, action, asking) =
                (actor.into(), "start this plan".into(), Asking::Plan { tasks: tasks.clone() });
            match self.consent.ask(Question { agent, action, detail, asking }).await {
                Answer::No(wish) | Answer::Words(wish) if wish.trim().is_empty() => {
                    return Err(Halt { verdict: Verdict::Interrupted, reason: "you turned the plan down".into() });
                }
                Answer::No(wish) | Answer::Words(wish) => return Ok(Err(self.masker.mask(&wish).into())),
                Answer::Plan(amended) => tasks = amended,
                Answer::Yes | Answer::Always | Answer::Nobody => {}
            }
            if tasks == planned {
                return Ok(Ok(tasks));
            }
            tasks.iter_mut().for_each(|task| task.goal = self.masker.mask(&task.goal).into());
            match validate(tasks.clone()) {
                Ok(tasks) => return Ok(Ok(tasks)),
                Err(fault) => detail = fault,
            }
        }
    }

    /// Asks whether `actor` may do `action`. The inner error is the user's no.
    ///
    /// `rule` is what they may allow for the rest of the run, and `bypass` says how to go unasked.
    pub async fn ask(
        &self,
        actor: &str,
        action: &str,
        detail: &str,
        rule: Option<String>,
        bypass: &str,
    ) -> anyhow::Result<Result<(), String>> {
        let question = Question {
            agent: actor.into(),
            action: self.masker.mask(action).into(),
            detail: self.masker.mask(detail).into(),
            asking: Asking::Consent { rule: rule.map(|rule| self.masker.mask(&rule).into()) },
        };
        let answer = self.consent.ask(question).await;
        let (decision, result) = match answer {
            Answer::Yes | Answer::Always | Answer::Plan(_) => ("approved by the user", Ok(Ok(()))),
            Answer::No(why) | Answer::Words(why) => {
                ("refused by the user", Ok(Err(format!("{SAID_NO}. {why}").trim_end().into())))
            }
            Answer::Nobody => {
                let reason = format!("foxden needs consent to {action}, and has no terminal to ask on; {bypass}");
                ("nobody to ask", Err(Halt { verdict: Verdict::NeedsConsent, reason }.into()))
            }
        };
        self.audit(actor, "consent", action.into(), decision)?;
        result
    }
}
