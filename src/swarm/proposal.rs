//! A change that one agent works out in a private worktree, and that is handed back instead of applied.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::Launch;
use crate::protocol::{Answer, Command, Event, Outcome, Shape, Span};
use crate::supervise::blocking;

/// The files that would change, each with its bytes before and after. `None` stands for no file.
pub type Proposal = BTreeMap<String, [Option<Vec<u8>>; 2]>;

impl Launch {
    /// Has an agent work on `goal` in a copy of the tree in which `drafts` stand in for the files at their paths.
    ///
    /// No check runs, nothing is asked of the user, and nothing of the run is kept. It stops early when `stop` ends.
    pub async fn propose(
        mut self,
        goal: &str,
        drafts: BTreeMap<String, String>,
        stop: impl Future,
    ) -> Result<Proposal> {
        (self.drafts, self.project.config.swarm.attempts) = (Some(drafts), 1);
        let (mut run, mut stop) = (self.start(Shape::Solo, goal).await?, std::pin::pin!(stop));
        let (mut span, mut why, mut stopping) = (None, String::new(), false);
        loop {
            let entry = tokio::select! {
                entry = run.next() => entry,
                _ = &mut stop, if !stopping => {
                    stopping = true;
                    run.send(Command::Interrupt);
                    continue;
                }
            };
            match entry.as_ref().map(|entry| &entry.event) {
                Some(Event::Asked { id, .. }) => run.send(Command::Answer(*id, Answer::No("Do without it.".into()))),
                Some(Event::Finished { outcome: Outcome::Change(change), .. }) => {
                    (span, why) = (change.span.clone(), format!("the agent changed nothing. {}", change.summary));
                }
                Some(Event::Ended(summary)) if why.is_empty() => why.clone_from(&summary.reason),
                Some(_) => {}
                None => break,
            }
        }
        let workspace = &run.commons().workspace;
        let proposal = blocking(|| {
            let Some(Span { before, after }) = &span else { bail!(why) };
            workspace.sides(before, after).map(BTreeMap::from_iter)
        });
        run.close().await.and(proposal)
    }
}
