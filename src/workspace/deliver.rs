//! Delivers a result to the user's tree.

use std::fs::File;

use anyhow::Result;

use super::disk::{self, Owner};
use super::merge::merge_into;
use super::store::{changes, lock_file};
use super::{Workspace, names};
use crate::protocol::Rev;

/// How a delivery ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The result is in the user's tree.
    Applied {
        /// The tree just before.
        before: Rev,
        /// The tree just after.
        after: Rev,
    },
    /// The user has changed these files too, or has something in their way. Nothing was written.
    Conflict(Vec<String>),
}

impl Workspace {
    /// Writes `base` to `result` into the user's tree, uncommitted, merged with whatever they changed meanwhile.
    ///
    /// It happens once: a second call finishes what a crash cut short, and gives the same answer.
    pub fn deliver(&self, base: &Rev, result: &Rev) -> Result<Delivery> {
        let (_turn, mut store, guard) = (self.take_turn()?, self.store()?, &self.0.guard);
        let [begun, done] = ["begun", "done"].map(|stage| format!("delivery/{base}-{result}/{stage}"));
        let before = match store.shared.get_ref(&begun) {
            Some(before) => before,
            None => self.snapshot()?,
        };
        if let Some(after) = store.shared.get_ref(&done) {
            return Ok(Delivery::Applied { before, after });
        }
        let mut state = store.load(&before)?;
        let theirs = state.files.clone();
        let mut conflicts = merge_into(&mut store, &mut state.files, base, result)?;
        let changes = changes(&theirs, &state.files);
        if conflicts.is_empty() {
            conflicts = disk::obstacles(guard.root(), &changes);
        }
        if !conflicts.is_empty() {
            return Ok(Delivery::Conflict(names(conflicts)));
        }
        disk::ensure_writable(guard.root(), &changes)?;
        let after = store.save(&state)?;
        store.shared.set_ref(&begun, &before)?;
        disk::apply(&store, guard.root(), &changes, Owner::User(guard, &Default::default()))?;
        store.shared.set_ref(&done, &after)?;
        Ok(Delivery::Applied { before, after })
    }

    /// Waits until no other process is writing to the user's tree.
    pub(super) fn take_turn(&self) -> Result<File> {
        let lock = lock_file(&self.0.state, "tree.lock")?;
        lock.lock()?;
        Ok(lock)
    }
}
