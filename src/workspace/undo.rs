//! Takes changes to the user's tree back, and never deletes the only copy of a file that they had before.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use anyhow::Result;

use super::disk::{self, Owner};
use super::store::{Change, Paths, SHARED, State};
use super::{Workspace, names};
use crate::protocol::{Halt, Rev, Verdict};

const BEFORE_UNDO: &str = "before-undo";

/// How an undo ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Undo {
    /// These files are as they were. The list is empty if all of them were so already.
    Restored(Vec<String>),
    /// The user has edited these files since. Nothing was written.
    Refused(Vec<String>),
}

impl Workspace {
    /// Takes back exactly what changed between two snapshots of the user's tree.
    pub fn undo(&self, before: &Rev, after: &Rev) -> Result<Undo> {
        self.undo_all(&[(before.clone(), after.clone())])
    }

    /// Takes back several steps, given oldest first: all of them or none. What the user did between them stays.
    pub fn undo_all(&self, spans: &[(Rev, Rev)]) -> Result<Undo> {
        let (_turn, store, guard) = (self.take_turn()?, self.store()?, &self.0.guard);
        let (mut histories, mut closed) = (BTreeMap::<_, Vec<_>>::new(), Paths::new());
        for (before, after) in spans {
            let arrivals = self.arrivals(before, after)?;
            closed.extend(store.hidden(before)?.closed);
            for change in store.undoable(before, after)?.into_iter().filter(|it| !arrivals.contains(&it.path)) {
                histories.entry(change.path).or_default().push((change.from, change.to));
            }
        }
        let (mut changes, mut edited) = (Vec::new(), Vec::new());
        let is_forbidden = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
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
                Err(error) if error.downcast_ref().is_some_and(is_forbidden) => {
                    let reason = format!(
                        "nothing was undone, as {} cannot be read; change its or its folder's mode",
                        path.display()
                    );
                    return Err(Halt { verdict: Verdict::Aborted, reason }.into());
                }
                _ => edited.push(path),
            }
        }
        edited.extend(disk::obstacles(guard.root(), &changes));
        if !edited.is_empty() {
            return Ok(Undo::Refused(names(edited)));
        }
        if !changes.is_empty() {
            disk::ensure_writable(guard.root(), &changes)?;
            store.shared.set_ref(BEFORE_UNDO, &self.snapshot()?)?;
            disk::apply(&store, guard.root(), &changes, Owner::User(guard, &closed))?;
        }
        Ok(Undo::Restored(names(changes.into_iter().map(|change| change.path))))
    }

    /// The command that prints a FILE as it was just before the last undo.
    pub fn before_undo(&self) -> Result<Option<String>> {
        let store = shlex::try_quote(&self.0.state.join(SHARED).to_string_lossy())?.into_owned();
        Ok(self.store()?.shared.get_ref(BEFORE_UNDO).map(|rev| format!("git --git-dir {store} show {rev}:FILE")))
    }

    /// The time that a file would get now. The disk's clock lags behind the system's.
    pub fn clock(&self) -> Result<SystemTime> {
        Ok(tempfile::tempfile_in(&self.0.state)?.metadata()?.modified()?)
    }

    /// Records the files that a command, which `began` then and has just ended, moved in from where `before` did not
    /// look, such as an ignored folder. They seem new but are older than the command, and undo has nothing to put back.
    pub fn note_arrivals(&self, before: &Rev, after: &Rev, began: SystemTime) -> Result<()> {
        let mut store = self.store()?;
        let changes = store.undoable(before, after)?;
        let known: HashSet<_> = changes.iter().filter_map(|change| Some(change.from?.id)).collect();
        let some_went = changes.iter().any(|change| change.to.is_none());
        let is_old = |time: io::Result<SystemTime>| time.is_ok_and(|time| time < began);
        let arrival = |change: Change| {
            let meta = self.0.guard.root().join(&change.path).symlink_metadata().ok()?;
            // A file that was moved and then edited may be any of those that went.
            let is_kept = known.contains(&change.to?.id) || some_went && !is_old(meta.modified());
            (!is_kept && meta.nlink() == 1 && is_old(meta.created().or(meta.modified()))).then_some(change.path)
        };
        let unseen: Paths = changes.into_iter().filter(|change| change.from.is_none()).filter_map(arrival).collect();
        if !unseen.is_empty() {
            let list = store.save(&State { unseen, ..State::default() })?;
            store.shared.set_ref(&arrivals_ref(before, after), &list)?;
        }
        Ok(())
    }

    /// The files that [`Self::note_arrivals`] recorded, which undo leaves where they are.
    pub fn arrivals(&self, before: &Rev, after: &Rev) -> Result<Paths> {
        let store = self.store()?;
        store
            .shared
            .get_ref(&arrivals_ref(before, after))
            .map_or(Ok(Paths::new()), |list| Ok(store.load(&list)?.unseen))
    }
}

fn arrivals_ref(before: &Rev, after: &Rev) -> String {
    format!("arrivals/{before}-{after}")
}
