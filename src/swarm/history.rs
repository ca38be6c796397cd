//! What can be done with a run that is not live: taking it back, and deleting its record.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::config::Project;
use crate::journal::{RunLock, Store};
use crate::protocol::{Entry, Event, Rev};
use crate::safety::Guard;
use crate::workspace::{Undo, Workspace};

/// What an undo did.
#[derive(Debug, Default)]
pub struct Undone {
    /// The files that are as they were again.
    pub restored: Vec<String>,
    /// The files that were left alone, since either a call that was cut off or the user changed them.
    pub unclear: BTreeSet<String>,
    /// The files that were left where a command moved them, since no snapshot has them in their old place.
    pub moved: BTreeSet<String>,
    /// The command that prints a file as it was just before, if anything was restored.
    pub kept: Option<String>,
}

impl Undone {
    /// What the user must know besides the files restored and unclear. Each line starts with a line break.
    pub fn notes(&self) -> String {
        let moved = self.moved.iter().map(|file| format!("\n{file} stays: it was moved there from an ignored place."));
        let kept = "\nYour files from just before are kept, with any edit that you made while a command or check ran:";
        moved.chain(self.kept.iter().map(|command| format!("{kept}\n  {command}"))).collect()
    }
}

/// One change to the user's tree.
struct Touch {
    step: usize,
    before: Rev,
    /// Unknown if the run was killed during it.
    after: Option<Rev>,
    /// Whether foxden was down for part of it, so that it may hold the user's edits too.
    blurred: bool,
}

/// The agent of a call whose end was never recorded, and the user's tree before it.
pub(super) fn cut_off(entries: &[Arc<Entry>]) -> Option<(String, Rev)> {
    let last = entries.iter().rev().find_map(|entry| match &entry.event {
        Event::Calling { agent, before: Some(before), .. } => Some(Some((agent.clone(), before.clone()))),
        Event::Touched { .. } => Some(None),
        _ => None,
    });
    last.flatten()
}

/// Each entry with the number of its step, which counts the model's replies from 1.
pub fn steps(entries: &[Entry]) -> impl Iterator<Item = (usize, &Entry)> {
    entries.iter().scan(0, |step, entry| {
        *step += usize::from(matches!(entry.event, Event::Replied { .. } | Event::Sampled { .. }));
        Some((*step, entry))
    })
}

fn touches(entries: &[Entry]) -> Vec<Touch> {
    let mut touches: Vec<Touch> = Vec::new();
    for (step, entry) in steps(entries) {
        let touch = |before: &Rev, after| Touch { step, before: before.clone(), after, blurred: false };
        match (&entry.event, touches.last_mut().filter(|touch| touch.after.is_none())) {
            (Event::Resumed, Some(open)) => open.blurred = true,
            (Event::Touched { span, .. }, Some(open)) => open.after = Some(span.after.clone()),
            (Event::Touched { span, .. }, None) => touches.push(touch(&span.before, Some(span.after.clone()))),
            (Event::Calling { before: Some(before), .. }, open) => {
                open.into_iter().for_each(|open| open.after = Some(before.clone()));
                touches.push(touch(before, None));
            }
            _ => {}
        }
    }
    touches
}

/// Whether a run with these entries changed the user's tree, or may have.
pub fn changed_files(entries: &[Entry]) -> bool {
    touches(entries).iter().any(|touch| touch.after.as_ref() != Some(&touch.before))
}

/// Takes back what `run` did to the user's tree from step `from` on.
///
/// If the run was killed inside a call, that call's changes cannot be told from the user's later ones. Both stay,
/// unless `force` takes back both.
pub fn undo(project: &Project, run: &str, from: usize, force: bool) -> Result<Undone> {
    let _lock = RunLock::take(&project.state(), run)?;
    let (entries, workspace) = (Store::open(&project.state())?.entries(run, 0)?, workspace(project, run)?);
    let last = steps(&entries).last().map_or(0, |(step, _)| step);
    ensure!(from <= last.max(1), "run {run} has only {last} steps");
    take_back(&workspace, &entries, from, force)
}

/// Takes back what `entries` did to the user's tree from step `from` on.
pub(super) fn take_back(workspace: &Workspace, entries: &[Entry], from: usize, force: bool) -> Result<Undone> {
    let changed = |before: &Rev, after: &Rev| {
        anyhow::Ok(workspace.changes(before, after)?.into_iter().map(|file| file.path).collect::<BTreeSet<_>>())
    };
    let (mut spans, mut unclear, mut origin) = (Vec::new(), BTreeSet::new(), None);
    for Touch { before, after, blurred, .. } in touches(entries).into_iter().filter(|touch| touch.step >= from) {
        origin.get_or_insert_with(|| before.clone());
        let sure = force || after.is_some() && !blurred;
        let after = after.map_or_else(|| workspace.snapshot(), Ok)?;
        if sure { spans.push((before, after)) } else { unclear.extend(changed(&before, &after)?) }
    }
    let restored = match workspace.undo_all(&spans)? {
        Undo::Restored(files) => files,
        Undo::Refused(files) if files.iter().all(|file| unclear.contains(file)) => bail!(
            "nothing was undone, because either you or a call that was cut off changed these files: {}. \
             --force takes back those changes too",
            files.join(", ")
        ),
        Undo::Refused(files) => {
            bail!("nothing was undone, because you have edited these files since: {}", files.join(", "))
        }
    };
    if let Some(origin) = origin.filter(|_| !unclear.is_empty()) {
        unclear = &unclear & &changed(&origin, &workspace.snapshot()?)?;
    }
    let mut moved = BTreeSet::new();
    for (before, after) in &spans {
        moved.extend(workspace.arrivals(before, after)?.iter().map(|path| path.display().to_string()));
    }
    let kept = workspace.before_undo()?.filter(|_| !restored.is_empty());
    Ok(Undone { restored, unclear, moved, kept })
}

/// Deletes all runs but the latest `keep` and those that are live, with their snapshots, and gives their ids.
pub fn prune(project: &Project, keep: usize) -> Result<Vec<String>> {
    let (state, mut pruned) = (project.state(), Vec::new());
    let store = Store::open(&state)?;
    for run in store.runs()?.into_iter().rev().skip(keep).map(|record| record.charter.run) {
        let Ok(lock) = RunLock::take(&state, &run) else { continue };
        // The record goes last, so that the next prune finishes what a crash cuts short.
        workspace(project, &run)?.forget()?;
        store.delete(&run)?;
        lock.discard()?;
        pruned.push(run);
    }
    store.shrink()?;
    Workspace::collect_garbage(&state)?;
    Ok(pruned)
}

/// The snapshots and worktrees of `run`.
pub fn workspace(project: &Project, run: &str) -> Result<Workspace> {
    Workspace::open(&Guard::of(project)?, &project.state(), run)
}
