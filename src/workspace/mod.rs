//! Snapshots of the user's tree, private worktrees, merging, delivery and undo.
//!
//! Everything here blocks, and can be repeated after a crash at any point. Only [`Workspace::publish`] and
//! [`Workspace::commit`] write to the user's repository, and only delivery and undo write to their files. Their index
//! and HEAD move only for the commit that they asked for.

mod bundle;
mod commit;
mod deliver;
mod disk;
mod merge;
mod repository;
mod scan;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod undo;
mod warm;
mod watch;
mod worktree;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};

pub use self::deliver::Delivery;
pub(crate) use self::disk::{FILE_BYTES, write_durably};
pub use self::merge::Merged;
use self::repository::Repository;
pub use self::repository::commit_times;
pub(crate) use self::scan::{affected, is_generated, settled_stamp};
use self::snapshot::Latest;
use self::store::Store;
pub(crate) use self::store::{Paths, covers};
pub use self::undo::Undo;
pub use self::worktree::Worktree;
pub(crate) use self::{scan::holds, watch::Watch};
use crate::config::digest;
use crate::protocol::Rev;
use crate::safety::Guard;

/// From this many files on, the user's tree is watched and worktrees are reused.
pub(crate) const LARGE: usize = 500;

/// A file's bytes before and after a change, where it has any.
pub type Sides = [Option<Vec<u8>>; 2];

/// One run's view of a project's files. Clones are cheap.
#[derive(Clone)]
pub struct Workspace(Arc<Project>);

struct Project {
    guard: Guard,
    state: PathBuf,
    /// The run's id, fit to name a file or a ref.
    run: String,
    repository: OnceLock<Option<Repository>>,
    latest: Mutex<Latest>,
    /// Held for reading while a worktree is being removed.
    retiring: RwLock<()>,
    glance: OnceLock<Option<Vec<String>>>,
}

impl Project {
    fn repository(&self) -> Option<&Repository> {
        self.repository.get_or_init(|| Repository::find(self.guard.root())).as_ref()
    }
}

impl Workspace {
    /// The project at the guard's root, with `state` as its state folder. Nothing is scanned yet.
    pub fn open(guard: &Guard, state: &Path, run: &str) -> Result<Self> {
        store::lock_file(state, "store.lock")?;
        let (guard, state, run) = (guard.clone(), state.canonicalize()?, file_name(run));
        let (repository, latest, retiring, glance) = Default::default();
        Ok(Self(Arc::new(Project { guard, state, run, repository, latest, retiring, glance })))
    }

    /// Whether the files that agents see are the same in both.
    pub fn same(&self, a: &Rev, b: &Rev) -> Result<bool> {
        let store = self.store()?;
        Ok(store.commit(a)?.tree_id() == store.commit(b)?.tree_id())
    }

    /// The bytes of the file at `path`, or the target of a link.
    pub fn read(&self, rev: &Rev, path: &str) -> Result<Option<Vec<u8>>> {
        let store = self.store()?;
        let found = store.commit(rev)?.tree()?.get_path(path.as_ref()).ok();
        let file = found.filter(|entry| entry.kind() == Some(git2::ObjectType::Blob));
        file.map(|file| store.read(store::Entry { id: file.id(), kind: store::Kind::File })).transpose()
    }

    /// Each path that differs, with its bytes in `from` and in `to`.
    pub fn sides(&self, from: &Rev, to: &Rev) -> Result<Vec<(String, Sides)>> {
        let store = self.store()?;
        let read = |entry: Option<store::Entry>| entry.map(|entry| store.read(entry)).transpose();
        let changes = store.changes(from, to)?.into_iter();
        changes.map(|it| Ok((it.path.to_string_lossy().into(), [read(it.from)?, read(it.to)?]))).collect()
    }

    /// What gives the text of any file of `rev`, for much less than [`Self::read`] when there are many.
    pub fn reader(&self, rev: &Rev) -> Result<impl Fn(&str) -> Result<String> + use<>> {
        let store = self.store()?;
        let files = store.load(rev)?.files;
        Ok(move |path: &str| {
            let bytes = files.get(OsStr::new(path)).map(|entry| store.read(*entry)).transpose()?;
            Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into())
        })
    }

    /// `rev` with these texts in place of its own files at their paths.
    pub fn overlay(&self, rev: &Rev, texts: &BTreeMap<String, String>) -> Result<Rev> {
        let mut store = self.store()?;
        let mut state = store.load(rev)?;
        for (path, text) in texts {
            let id = store.shared.blob(text.as_bytes().into())?;
            state.files.entry(path.into()).or_insert(store::Entry { id, kind: store::Kind::File }).id = id;
        }
        store.save(&state)
    }

    /// Whether `rev` has any of `paths`, among the files that agents see or those that are kept for undo alone.
    pub fn keeps_any(&self, rev: &Rev, paths: &[&str]) -> Result<bool> {
        let state = self.store()?.load(rev)?;
        let mut paths = paths.iter().map(OsStr::new);
        Ok(paths.any(|path| state.files.contains_key(path) || state.private.contains_key(path)))
    }

    /// The paths of all files, in order.
    pub fn files(&self, rev: &Rev) -> Result<Vec<String>> {
        Ok(names(self.store()?.load(rev)?.files.into_keys()))
    }

    /// Drops the run's worktrees and private refs, after which it cannot be resumed or undone. Its branch stays.
    pub fn forget(&self) -> Result<()> {
        self.clear()?;
        *self.0.latest.lock() = Latest::default();
        self.store()?.forget()
    }

    /// Frees the space of forgotten runs in the state folder `state`. Live runs are safe, and wait for it.
    pub fn collect_garbage(state: &Path) -> Result<()> {
        Store::collect_garbage(state)
    }

    fn store(&self) -> Result<Store> {
        Store::open(&self.0.state, &self.0.run)
    }
}

/// `name` if it is fit to name a file and a ref, else something like it that is, and that no other name shares.
fn file_name(name: &str) -> String {
    let plain: String = name.chars().filter(|&it| it.is_ascii_alphanumeric() || "-_".contains(it)).take(60).collect();
    if plain == name && !name.is_empty() { plain } else { format!("{plain}+{}", &digest(name.as_bytes())[..12]) }
}

fn names(paths: impl IntoIterator<Item = OsString>) -> Vec<String> {
    paths.into_iter().map(|path| path.to_string_lossy().into()).collect()
}
