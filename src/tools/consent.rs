//! Asks the user, one question at a time, through whichever front end is listening.

use dashmap::DashMap;
use tokio::sync::{Mutex, oneshot};

use super::Commons;
use crate::journal::Journal;
use crate::protocol::{Answer, Event, Halt, Question, Verdict};

/// A run's open questions.
pub struct Consent {
    journal: Journal,
    /// The number of questions so far, locked while one is open.
    asked: Mutex<u64>,
    open: DashMap<u64, oneshot::Sender<Answer>>,
    /// Whether the user has let the harness run its own commands in an incomplete sandbox.
    pub(super) unsandboxed_checks: tokio::sync::OnceCell<()>,
}

impl Consent {
    pub(super) fn new(journal: Journal) -> Self {
        Self { journal, asked: Mutex::new(0), open: DashMap::new(), unsandboxed_checks: Default::default() }
    }

    /// Passes on the front end's answer.
    pub fn answer(&self, id: u64, answer: Answer) {
        if let Some((_, asker)) = self.open.remove(&id) {
            let _ = asker.send(answer);
        }
    }

    async fn ask(&self, question: Question) -> Answer {
        let mut asked = self.asked.lock().await;
        *asked += 1;
        let (asker, answer) = oneshot::channel();
        self.open.insert(*asked, asker);
        self.journal.show(Event::Asked { id: *asked, question });
        answer.await.unwrap_or(Answer::Nobody)
    }
}

impl Commons {
    /// Asks whether `actor` may do `action`. The inner error is the user's no; `bypass` says how to go unasked.
    pub async fn ask(
        &self,
        actor: &str,
        action: &str,
        detail: &str,
        bypass: &str,
    ) -> anyhow::Result<Result<(), String>> {
        let question = Question { action: action.into(), detail: self.masker.mask(detail).into() };
        let answer = self.consent.ask(question).await;
        let (decision, result) = match answer {
            Answer::Yes => ("approved by the user", Ok(Ok(()))),
            Answer::No(why) => ("refused by the user", Ok(Err(format!("the user said no. {why}").trim_end().into()))),
            Answer::Nobody => {
                let reason = format!("foxden needs consent to {action}, and has no terminal to ask on; {bypass}");
                ("nobody to ask", Err(Halt { verdict: Verdict::NeedsConsent, reason }.into()))
            }
        };
        self.audit(actor, "consent", action.into(), decision)?;
        result
    }
}
