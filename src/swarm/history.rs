//! What can be done with a run that is not live: taking it back, and deleting its record.

use std::borrow::Borrow;

use anyhow::{Result, bail, ensure};

use crate::config::Project;
use crate::journal::{RunLock, Store};
use crate::protocol::{Entry, Event, Rev, Span};
use crate::safety::Guard;
use crate::workspace::{Undo, Workspace};

/// The user's tree before a call whose end was never recorded.
pub(super) fn cut_off(entries: &[impl Borrow<Entry>]) -> Option<Rev> {
    let last = entries.iter().rev().find_map(|entry| match &entry.borrow().event {
        Event::Calling { before: Some(before), .. } => Some(Some(before.clone())),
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

/// Takes back what `run` did to the user's tree from step `from` on, and gives the files that were restored.
///
/// If the run was killed inside a call, that call's changes cannot be told from the user's later ones; `force` takes
/// back both.
pub fn undo(project: &Project, run: &str, from: usize, force: bool) -> Result<Vec<String>> {
    let _lock = RunLock::take(&project.state(), run)?;
    let (entries, workspace) = (Store::open(&project.state())?.entries(run, 0)?, workspace(project, run)?);
    let last = steps(&entries).last().map_or(0, |(step, _)| step);
    ensure!(from <= last.max(1), "run {run} has only {last} steps");
    let touched = steps(&entries).filter_map(|(step, entry)| match &entry.event {
        Event::Touched { span: Span { before, after }, .. } if step >= from => Some((before.clone(), after.clone())),
        _ => None,
    });
    let mut spans: Vec<(Rev, Rev)> = touched.collect();
    if let Some(before) = cut_off(&entries) {
        let now = workspace.snapshot()?;
        let unclear: Vec<String> = workspace.changes(&before, &now)?.into_iter().map(|file| file.path).collect();
        ensure!(
            force || unclear.is_empty(),
            "run {run} was killed in the middle of a call, so either it or you changed {}. \
             Nothing was undone; pass --force to take those changes back too",
            unclear.join(", ")
        );
        spans.extend(force.then_some((before, now)));
    }
    match workspace.undo_all(&spans)? {
        Undo::Restored(files) => Ok(files),
        Undo::Refused(files) => {
            bail!("nothing was undone, because you have edited these files since: {}", files.join(", "))
        }
    }
}

/// Deletes all runs but the latest `keep` and those that are live, with their snapshots, and gives their ids.
pub fn prune(project: &Project, keep: usize) -> Result<Vec<String>> {
    let (state, mut pruned) = (project.state(), Vec::new());
    let store = Store::open(&state)?;
    for run in store.runs()?.into_iter().rev().skip(keep).map(|record| record.charter.run) {
        let Ok(lock) = RunLock::take(&state, &run) else { continue };
        let workspace = workspace(project, &run)?;
        workspace.clear()?;
        store.delete(&run)?;
        workspace.forget()?;
        lock.discard(&state, &run)?;
        pruned.push(run);
    }
    store.shrink()?;
    Workspace::collect_garbage(&state)?;
    Ok(pruned)
}

fn workspace(project: &Project, run: &str) -> Result<Workspace> {
    Workspace::open(&Guard::new(&project.root, &project.config.safety, &project.dirs)?, &project.state(), run)
}
