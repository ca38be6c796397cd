//! The two ways in which the user's files change: delivery of a result, and undo.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::Result;

use super::disk::{self, Owner};
use super::merge::merge_into;
use super::store::{Change, Files, State, changes, lock_file};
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

/// How an undo ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Undo {
    /// These files are as they were. The list is empty if all of them were so already.
    Restored(Vec<String>),
    /// The user has edited these files since. Nothing was written.
    Refused(Vec<String>),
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
        let after = store.save(&state)?;
        store.shared.set_ref(&begun, &before)?;
        disk::apply(&store, guard.root(), &changes, Owner::User(guard))?;
        store.shared.set_ref(&done, &after)?;
        Ok(Delivery::Applied { before, after })
    }

    /// Takes back exactly what changed between two snapshots of the user's tree.
    pub fn undo(&self, before: &Rev, after: &Rev) -> Result<Undo> {
        self.undo_all(&[(before.clone(), after.clone())])
    }

    /// Takes back several steps, given oldest first: all of them or none. What the user did between them stays.
    pub fn undo_all(&self, spans: &[(Rev, Rev)]) -> Result<Undo> {
        let (_turn, store, guard) = (self.take_turn()?, self.store()?, &self.0.guard);
        let everything =
            |state: &State| state.files.clone().into_iter().chain(state.private.clone()).collect::<Files>();
        let mut histories = BTreeMap::<_, Vec<_>>::new();
        for (before, after) in spans {
            let before = store.load(before)?;
            for change in changes(&everything(&before), &everything(&store.load(after)?)) {
                // A file that only came into view, as when an ignore rule goes, is not the step's to take back.
                if change.from.is_some() || before.lacks(&change.path) {
                    histories.entry(change.path).or_default().push((change.from, change.to));
                }
            }
        }
        let (mut changes, mut edited) = (Vec::new(), Vec::new());
        for (path, history) in histories {
            let (first, now) = (history[0].0, disk::look(guard.root(), &path));
            // A step that has been taken back already, by the user or by the run, is passed over.
            let rewind = |now| {
                let mut steps = history.iter().rev().skip_while(|(_, to)| *to != now);
                steps.try_fold(now, |now, (from, to)| (*to == now || *from == now).then_some(*from))
            };
            match now {
                Ok(now) if now == first => {}
                Ok(now) if rewind(now) == Some(first) => changes.push(Change { path, from: now, to: first }),
                _ => edited.push(path),
            }
        }
        edited.extend(disk::obstacles(guard.root(), &changes));
        if !edited.is_empty() {
            return Ok(Undo::Refused(names(edited)));
        }
        if !changes.is_empty() {
            store.shared.set_ref("before-undo", &self.snapshot()?)?;
            disk::apply(&store, guard.root(), &changes, Owner::User(guard))?;
        }
        Ok(Undo::Restored(names(changes.into_iter().map(|change| change.path))))
    }

    /// Waits until no other process is writing to the user's tree.
    fn take_turn(&self) -> Result<File> {
        let lock = lock_file(&self.0.state, "tree.lock")?;
        lock.lock()?;
        Ok(lock)
    }
}
