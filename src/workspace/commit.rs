//! Commits a run's changes on the user's branch, and none of the user's own, even in the same file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::repository::{Branch, Repository, git, line, run};
use super::store::{Change, Entry, Store};
use super::{Workspace, names};
use crate::protocol::Span;

/// Files that show a merge or the like to be under way, which a commit would cut across.
const UNDER_WAY: [&str; 5] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

/// A file before and after an unbroken series of a run's changes.
type Edit = (Option<Entry>, Option<Entry>);

impl Workspace {
    /// Makes what `spans` did to `files` in HEAD and in the index, so that the user's work stays staged or unstaged.
    ///
    /// Gives the commit, if there was anything in it, and the files whose change makes no sense without the user's.
    pub fn commit(
        &self,
        spans: &[Span],
        files: &BTreeSet<String>,
        message: &str,
    ) -> Result<(Option<String>, Vec<String>)> {
        let repository = self.0.repository().context("this folder is not in a git repository")?;
        let (Repository { root, top, own, .. }, head, mut store) = (repository, repository.head(), self.store()?);
        ensure!(!UNDER_WAY.iter().any(|name| own.join(name).exists()), "a merge or a rebase is under way");
        let mut histories = BTreeMap::<OsString, Vec<Edit>>::new();
        for span in spans {
            let changes = store.changes(&span.before, &span.after)?.into_iter();
            for Change { path, from, to } in changes.filter(|it| files.contains(&*it.path.to_string_lossy())) {
                let edits = histories.entry(path).or_default();
                let from = edits.pop_if(|last| last.1 == from).map_or(from, |last| last.0);
                edits.extend((from != to).then_some((from, to)));
            }
        }
        let (mut committed, mut staged, mut left) = (Vec::new(), Vec::new(), Vec::new());
        // A submodule's file would take the place of the submodule.
        let is_foreign = |path: &Path| {
            path.ancestors().any(|folder| folder != Path::new("") && root.join(folder).join(".git").exists())
        };
        for (path, edits) in
            histories.into_iter().filter(|(path, edits)| !edits.is_empty() && !is_foreign(path.as_ref()))
        {
            let mut replayed = |place| replay(repository, &mut store, place, &path, &edits);
            match (replayed("HEAD:./")?, replayed(":./")?) {
                (Some(in_head), Some(in_index)) => {
                    committed.push(in_head);
                    staged.push(in_index);
                }
                _ => left.push(path),
            }
        }
        store.flush()?;
        let mut branch = Branch::new(repository, &store, &self.0.state, head.clone())?;
        let (clean, tree) = (branch.tree()?, branch.stage(&committed).and_then(|()| branch.tree())?);
        if tree == clean {
            return Ok((None, names(left)));
        }
        let mut commit = git(top);
        if line(git(top).args(["var", "GIT_COMMITTER_IDENT"]), b"").is_err() {
            commit.args(["-c", "user.name=foxden", "-c", "user.email=foxden@localhost"]);
        }
        commit.args(["commit-tree", "--no-gpg-sign", &tree]).args(head.iter().flat_map(|parent| ["-p", parent]));
        let commit = line(&mut commit, message.replace('\0', "").as_bytes())?;
        branch.index = own.join("index");
        branch.stage(&staged)?;
        let old = head.as_deref().unwrap_or_default();
        run(git(top).args(["update-ref", "-m", "foxden: auto-commit", "HEAD", &commit, old]), b"")?;
        Ok((Some(commit), names(left)))
    }
}

/// The change that makes `edits` in the version of `path` that git has at `place`, unless they do not fit there.
fn replay(
    repo: &Repository,
    store: &mut Store,
    place: &str,
    path: &OsString,
    edits: &[Edit],
) -> Result<Option<Change>> {
    let name = OsString::from_iter([place.as_ref(), path.as_os_str()]);
    let mut text = run(git(&repo.root).args(["cat-file", "--filters"]).arg(name), b"").ok();
    let read = |entry: Option<Entry>| entry.map(|entry| store.read(entry)).transpose();
    let last = edits.last().and_then(|edit| edit.1);
    // An agent may have staged or committed it already.
    if text != read(last)? {
        for &(from, to) in edits {
            text = match (read(from)?, read(to)?, text) {
                (from, to, text) if from == text => to,
                (Some(from), Some(to), Some(text)) if let Some(text) = carry(&from, &to, &text) => Some(text),
                _ => return Ok(None),
            };
        }
    }
    let entry = |(text, last)| anyhow::Ok(Entry { id: store.shared.blob(text)?, ..last });
    Ok(Some(Change { path: path.clone(), from: None, to: text.zip(last).map(entry).transpose()? }))
}

/// Makes in `target` the change from `from` to `to`, if it has the lines concerned. Unlike a merge, this does not
/// mind if their neighbours differ.
fn carry(from: &[u8], to: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    let [from, to, mut target] =
        [from, to, target].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let mut places = vec![None; from.len()];
    for same in capture_diff_slices(Algorithm::Myers, &from, &target).iter().filter(|op| op.tag() == DiffTag::Equal) {
        same.old_range().zip(same.new_range()).for_each(|(line, place)| places[line] = Some(place));
    }
    let end = target.len();
    for op in capture_diff_slices(Algorithm::Myers, &from, &to).iter().rev().filter(|op| op.tag() != DiffTag::Equal) {
        let old = op.old_range();
        let before_next = places.get(old.start).map_or(Some(end), |place| *place);
        let after_last = old.start.checked_sub(1).map_or(Some(0), |line| Some(places[line]? + 1));
        let start = if old.is_empty() { after_last.or(before_next) } else { before_next }?;
        let range = start..start + old.len();
        (target.get(range.clone())? == &from[old]).then(|| target.splice(range, to[op.new_range()].to_vec()))?;
    }
    target.iter().rev().skip(1).all(|line| line.ends_with(b"\n")).then(|| target.concat())
}
