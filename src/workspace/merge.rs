//! Three-way merges and diffs of stored states, in memory.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use git2::{MergeFileInput, MergeFileOptions, Patch};

use super::store::{Change, Entry, Files, Kind, State, Store};
use super::{Workspace, names};
use crate::protocol::{FileChange, Rev};

const OURS: &str = "current";
const THEIRS: &str = "your change";

/// The outcome of a merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Merged {
    /// Both sides together. Text in conflict is between markers; of any other conflict, the side that has a file wins.
    pub rev: Rev,
    /// The files in conflict.
    pub conflicts: Vec<String>,
}

impl Workspace {
    /// Adds to `ours` what `theirs` changed since `base`. Markers call them "current" and "your change".
    pub fn merge(&self, base: &Rev, ours: &Rev, theirs: &Rev) -> Result<Merged> {
        let mut store = self.store()?;
        let mut files = store.load(ours)?.files;
        let conflicts = merge_into(&mut store, &mut files, base, theirs)?;
        Ok(Merged { rev: store.save(&State { files, ..State::default() })?, conflicts: names(conflicts) })
    }

    /// Those of `paths` that still hold conflict markers of [`Self::merge`] in `rev`.
    pub fn unresolved(&self, rev: &Rev, paths: &[String]) -> Result<Vec<String>> {
        let markers = [format!("<<<<<<< {OURS}"), format!(">>>>>>> {THEIRS}")];
        let (text, mut unresolved) = (self.reader(rev)?, Vec::new());
        for path in paths {
            if text(path)?.lines().any(|line| markers.iter().any(|marker| line == marker)) {
                unresolved.push(path.clone());
            }
        }
        Ok(unresolved)
    }

    /// The files that differ, in path order. A renamed file is one removed and one added.
    pub fn changes(&self, from: &Rev, to: &Rev) -> Result<Vec<FileChange>> {
        self.patches(from, to, |change, patch| {
            let (_, added, removed) = patch.line_stats()?;
            Ok(FileChange { path: change.path.to_string_lossy().into(), added, removed })
        })
    }

    /// A unified diff, for reading. Ignored and denied files are never in it.
    pub fn diff(&self, from: &Rev, to: &Rev) -> Result<String> {
        let files = self.patches(from, to, |change, patch| {
            let path = change.path.display();
            let side = |entry: Option<Entry>, side| entry.map_or("/dev/null".into(), |_| format!("{side}/{path}"));
            let mut text = format!("diff --git a/{path} b/{path}\n");
            match [change.from, change.to].map(|entry| entry.map(|entry| entry.kind as u32)) {
                [None, Some(new)] => writeln!(text, "new file mode {new:o}")?,
                [Some(old), None] => writeln!(text, "deleted file mode {old:o}")?,
                [Some(old), Some(new)] if old != new => writeln!(text, "old mode {old:o}\nnew mode {new:o}")?,
                _ => {}
            }
            writeln!(text, "--- {}\n+++ {}", side(change.from, 'a'), side(change.to, 'b'))?;
            patch.print(&mut |_, _, line| {
                let content = String::from_utf8_lossy(line.content());
                match line.origin() {
                    'F' => {}
                    'B' => text += "Binary files differ\n",
                    sign @ (' ' | '+' | '-') => text += &format!("{sign}{content}"),
                    _ => text += &content,
                }
                true
            })?;
            Ok(text)
        });
        Ok(files?.concat())
    }

    fn patches<T>(&self, from: &Rev, to: &Rev, each: impl Fn(&Change, &mut Patch) -> Result<T>) -> Result<Vec<T>> {
        let store = self.store()?;
        let patch = |change: &Change| {
            let (old, new) = (bytes(&store, change.from)?, bytes(&store, change.to)?);
            each(change, &mut Patch::from_buffers(&old, None, &new, None, None)?)
        };
        store.changes(from, to)?.iter().map(patch).collect()
    }
}

/// Adds to `files` what `theirs` changed since `base`, and returns the paths in conflict.
pub fn merge_into(store: &mut Store, files: &mut Files, base: &Rev, theirs: &Rev) -> Result<Vec<OsString>> {
    let mut conflicts = Vec::new();
    for Change { path, from, to } in store.changes(base, theirs)? {
        let (entry, clean) = match (files.remove(&path), to) {
            (ours, _) if ours == from || ours == to => (to, true),
            (Some(ours), Some(theirs)) => merge_file(store, from, ours, theirs).map(|(it, clean)| (Some(it), clean))?,
            (ours, theirs) => (ours.or(theirs), false),
        };
        files.extend(entry.map(|entry| (path.clone(), entry)));
        conflicts.extend((!clean).then_some(path));
    }
    // One side may have made a file where the other made a folder. The file steps aside.
    let folders = files.keys().flat_map(|path| Path::new(path).ancestors().skip(1)).map(Path::as_os_str);
    for path in folders.filter(|path| files.contains_key(*path)).map(OsString::from).collect::<Vec<_>>() {
        if let Some(entry) = files.remove(&path) {
            files.insert([path.clone(), "~file".into()].into_iter().collect(), entry);
            conflicts.push(path);
        }
    }
    conflicts.sort();
    conflicts.dedup();
    Ok(conflicts)
}

/// Merges two versions of one file, and says whether that went cleanly.
fn merge_file(store: &mut Store, base: Option<Entry>, ours: Entry, theirs: Entry) -> Result<(Entry, bool)> {
    let kind = if base.is_some_and(|base| base.kind == theirs.kind) { ours.kind } else { theirs.kind };
    if ours.kind == Kind::Link || theirs.kind == Kind::Link {
        return Ok((theirs, false));
    }
    match base.map(|base| base.id) {
        base if base == Some(ours.id) || ours.id == theirs.id => return Ok((Entry { kind, ..theirs }, true)),
        base if base == Some(theirs.id) => return Ok((Entry { kind, ..ours }, true)),
        _ => {}
    }
    let sides = [bytes(store, base)?, store.read(ours)?, store.read(theirs)?];
    if sides.iter().any(|bytes| bytes.contains(&0)) {
        return Ok((theirs, false));
    }
    let mut inputs = [(); 3].map(|()| MergeFileInput::new());
    for (input, bytes) in inputs.iter_mut().zip(&sides) {
        input.content(bytes);
    }
    let mut options = MergeFileOptions::new();
    options.our_label(OURS)?.their_label(THEIRS)?;
    let merged = git2::merge_file(&inputs[0], &inputs[1], &inputs[2], Some(&mut options))?;
    Ok((Entry { id: store.shared.blob(merged.content().into())?, kind }, merged.is_automergeable()))
}

fn bytes(store: &Store, entry: Option<Entry>) -> Result<Vec<u8>> {
    entry.map_or(Ok(Vec::new()), |entry| store.read(entry))
}
