//! The `auto-commit` preset: commits what the agents changed, and nothing of the user's.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Commons;
use crate::protocol::{Event, standing};
use crate::supervise::blocking;

impl Commons {
    /// Commits what the run has changed since its last commit, in the files that agents changed.
    pub(super) async fn auto_commit(&self) -> Result<()> {
        let (mut request, mut spans, mut files) = (&self.charter.goal, Vec::new(), BTreeSet::new());
        let (entries, mut between_turns) = (standing(self.journal.read(&mut 0)), false);
        for entry in &entries {
            match &entry.event {
                Event::Committed { .. } => (spans, files) = Default::default(),
                Event::Ended(_) => between_turns = true,
                Event::Said { text, .. } if std::mem::take(&mut between_turns) => request = text,
                Event::Delivered { files: delivered, .. } => files.extend(delivered.iter().map(|it| it.path.clone())),
                Event::Touched { agent, span } => {
                    if agent.is_some() {
                        let changes = blocking(|| self.workspace.changes(&span.before, &span.after))?;
                        files.extend(changes.into_iter().map(|file| file.path));
                    }
                    spans.push(span.clone());
                }
                _ => {}
            }
        }
        if files.is_empty() {
            return Ok(());
        }
        let subject: String = request.lines().next().unwrap_or_default().chars().take(72).collect();
        let message = format!("{subject}\n\nMade by foxden in run {}.\n", self.charter.run);
        let (commit, left) = blocking(|| self.workspace.commit(&spans, &files, &message))?;
        if !left.is_empty() {
            let text = format!("auto-commit leaves out {}: the change rests on your uncommitted work", left.join(", "));
            self.journal.note(text).await;
        }
        if let Some(commit) = commit {
            self.journal.record(Event::Committed { commit }).await;
        }
        Ok(())
    }
}
