//! Asks the user, one question at a time, through whichever front end is listening.

use dashmap::{DashMap, DashSet};
use tokio::sync::{Mutex, oneshot};

use super::Commons;
use crate::journal::Journal;
use crate::protocol::{Answer, Asking, Event, Halt, Question, Verdict};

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
