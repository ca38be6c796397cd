//! Which files of a tree may be read, and which of them have changed.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, mpsc};

use ignore::{DirEntry, WalkState};
use parking_lot::Mutex;

use crate::safety::{Access, Guard};
use crate::workspace::{LARGE, Paths, Watch, affected, covers, holds, is_generated, settled_stamp};

/// Larger files are data, not source.
const MAX_BYTES: u64 = 4 << 20;

/// What became of a file. The values are those of the Language Server Protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is new.
    Created = 1,
    /// It may have been written to.
    Modified = 2,
    /// It is gone, or has become ignored.
    Deleted = 3,
}

/// The files of one tree, less those that are ignored, generated or denied. Everything here blocks.
pub struct Files {
    pub(super) guard: Guard,
    /// By path from the root. A file that was written a moment ago has no stamp yet.
    pub(super) stamps: HashMap<String, Option<u64>>,
    watch: Option<Arc<Mutex<Watch>>>,
}

impl Files {
    /// The tree of `guard`, with no file known yet.
    pub fn new(guard: Guard) -> Self {
        Self { guard, stamps: HashMap::new(), watch: None }
    }

    /// The paths that were there at the last call of [`Self::changes`].
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.stamps.keys().map(String::as_str)
    }

    /// A file's text, unless it is gone, binary or denied.
    pub fn text(&self, path: &str) -> Option<String> {
        let file = self.guard.resolve(&format!("./{path}"), Access::Read).ok()?;
        file.absolute().metadata().ok().filter(|meta| meta.is_file() && meta.len() <= MAX_BYTES)?;
        decode(&std::fs::read(file.absolute()).ok()?)
    }

    /// What has changed since the last call. From the second on, a large tree is watched instead of walked.
    pub fn changes(&mut self) -> Vec<(String, Change)> {
        let touched = self.watch.as_ref().and_then(|watch| watch.lock().changed()).map(affected);
        let touched = touched.filter(|paths| !paths.contains(Path::new("").as_os_str())).map(Arc::new);
        if touched.as_ref().is_some_and(|paths| paths.is_empty()) {
            return Vec::new();
        } else if self.watch.is_none() && self.stamps.len() >= LARGE {
            self.watch = Some(Arc::new(Mutex::new(Watch::new())));
        }
        let found = self.list(touched.clone());
        let was_sought = |path: &str| touched.as_ref().is_none_or(|paths| is_under(paths, path));
        let mut before: HashMap<_, _> = self.stamps.extract_if(|path, _| was_sought(path)).collect();
        let mut changes = Vec::new();
        self.stamps.reserve(found.len());
        for (path, stamp) in found {
            let old = before.remove(&path);
            let change = if old.is_some() { Change::Modified } else { Change::Created };
            changes.extend((old != Some(stamp) || stamp.is_none()).then(|| (path.clone(), change)));
            self.stamps.insert(path, stamp);
        }
        changes.extend(before.into_keys().map(|path| (path, Change::Deleted)));
        changes
    }

    /// Every file, or `only` those at and under some paths, with its stamp.
    fn list(&self, only: Option<Arc<Paths>>) -> Vec<(String, Option<u64>)> {
        let (guard, watch, root) = (&self.guard, self.watch.clone(), self.guard.root().to_owned());
        let wanted = move |path: &Path, is_dir: bool| {
            let sought = only.as_ref().is_none_or(|only| covers(only, path.as_os_str()) || holds(only, path));
            let wanted = sought && !(is_dir && path != Path::new("") && is_generated(&root.join(path)));
            if let Some(watch) = watch.as_ref().filter(|_| wanted && is_dir) {
                watch.lock().add(&root, path);
            }
            wanted
        };
        // A walk does not ask about its own start.
        wanted(Path::new(""), true);
        let stamp = &|entry: DirEntry| {
            let path = guard.relative(entry.path());
            entry.file_type().filter(|kind| kind.is_file() && guard.allows(path))?;
            let meta = entry.metadata().ok().filter(|meta| meta.len() <= MAX_BYTES)?;
            Some((path.to_str()?.to_owned(), settled_stamp(path, meta)))
        };
        let (sender, found) = mpsc::channel();
        guard.walk(guard.root(), wanted).build_parallel().run(|| {
            Box::new(|entry| {
                entry.ok().and_then(stamp).map(|file| sender.send(file));
                WalkState::Continue
            })
        });
        found.try_iter().collect()
    }
}

/// [`covers`], but quick where it is asked of every file and few paths have changed.
fn is_under(paths: &Paths, path: &str) -> bool {
    let may_be = paths.len() > 8 || paths.iter().any(|start| path.as_bytes().starts_with(start.as_encoded_bytes()));
    may_be && covers(paths, path.as_ref())
}

/// The text of a file in UTF-8, UTF-16 or Latin-1, without its BOM. `None` if it is binary.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let text = crate::config::decode(bytes);
    (!text.contains('\0')).then(|| text.into())
}
