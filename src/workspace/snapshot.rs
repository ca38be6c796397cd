//! Snapshots of the user's tree. Each builds on the one before, so that it costs by what changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use super::repository::Repository;
use super::scan::{Found, Scan, affected, is_generated};
use super::store::{CACHES, Paths, State, Store, covers};
use super::watch::Watch;
use super::{LARGE, Workspace, names};
use crate::protocol::Rev;

/// The first snapshot of more files than this takes long enough to be felt.
const VAST: usize = 5000;
/// After this many whole scans, a watch pays off even on a small tree.
const SCANS: usize = 4;

/// The latest snapshot, and what tells how the tree has moved on from it.
#[derive(Default)]
pub struct Latest {
    /// Without its source files, which only the store needs to hold.
    snapshot: Option<(Rev, State)>,
    /// The repository's stamp when git was asked for `head` and `tracked`.
    asked: Option<u64>,
    head: Option<String>,
    tracked: Paths,
    /// How many paths the last whole scan found.
    size: usize,
    /// Whole scans that found no hard link, which could be written through from where no watch sees it.
    scans: usize,
    watch: Option<Watch>,
}

impl Latest {
    /// Asks git again, if the repository has changed.
    fn consult(&mut self, repository: Option<&Repository>) -> Result<()> {
        let Some(repository) = repository else { return Ok(()) };
        let stamp = Some(repository.stamp());
        if self.asked != stamp {
            (self.head, self.tracked) = (repository.head(), repository.tracked()?);
            (self.asked, self.snapshot) = (stamp, None);
        }
        Ok(())
    }
}

impl Workspace {
    /// The user's tree now, with uncommitted and untracked files. It is kept until the run is forgotten.
    ///
    /// Small ignored and denied files are kept too, for undo alone. Two snapshots are `==` only if those agree as well.
    pub fn snapshot(&self) -> Result<Rev> {
        let latest = &mut *self.0.latest.lock();
        latest.consult(self.0.repository())?;
        // Taken out, so that after a failure the next snapshot looks at everything.
        let (last, changed) = (latest.snapshot.take(), latest.watch.as_mut().and_then(Watch::changed));
        let changed = changed.map(affected).filter(|paths| !paths.contains(Path::new("").as_os_str()));
        let amended = match last.zip(changed) {
            Some((last, changed)) if changed.is_empty() => Some(last),
            Some((last, changed)) => self.amend(latest, last, &changed)?,
            None => None,
        };
        let (rev, mut state) = match amended {
            Some(amended) => amended,
            None => {
                let mut store = self.store()?;
                let (_, state) = self.scan_with(latest, &mut store)?;
                (store.save(&state)?, state)
            }
        };
        state.files.clear();
        latest.snapshot = Some((rev.clone(), state));
        Ok(rev)
    }

    /// Roughly the files of a tree so vast that nobody should wait for its snapshot; of any other, `None`.
    pub fn glance(&self) -> Option<&[String]> {
        let (root, repository) = (self.0.guard.root(), self.0.repository());
        let paths = self.0.glance.get_or_init(|| {
            let mut paths = repository.and_then(|repository| repository.tracked().ok()).unwrap_or_default();
            if paths.is_empty() {
                let mut walk = ignore::WalkBuilder::new(root);
                let is_file = |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
                walk.require_git(false).filter_entry(move |entry| is_file(entry) || !is_generated(entry.path()));
                let files = walk.build().flatten().filter(is_file).take(VAST * 10);
                paths.extend(files.filter_map(|file| Some(file.path().strip_prefix(root).ok()?.into())));
            }
            (paths.len() > VAST).then(|| names(paths))
        });
        paths.as_deref()
    }

    /// Lists and stores all of the user's tree.
    pub(super) fn scan(&self, store: &mut Store) -> Result<(Vec<Found>, State)> {
        let latest = &mut *self.0.latest.lock();
        latest.consult(self.0.repository())?;
        self.scan_with(latest, store)
    }

    fn scan_with(&self, latest: &mut Latest, store: &mut Store) -> Result<(Vec<Found>, State)> {
        let cache = self.0.state.join(CACHES).join("project");
        if let Some(packs) = self.0.repository().and_then(Repository::packs)
            && latest.size == 0
            && !cache.exists()
        {
            store.shared.borrow(&packs)?;
        }
        // Giving up a watch takes the kernel longer than looking at a small tree a few times does.
        if latest.watch.is_none() && (latest.size.max(latest.tracked.len()) >= LARGE || latest.scans >= SCANS) {
            (latest.watch, latest.snapshot) = (Some(Watch::new()), None);
        }
        let scan = Scan::new(&self.0, self.0.guard.root(), &latest.tracked);
        let found = scan.list(None, latest.watch.as_mut())?;
        latest.size = found.len();
        latest.scans += usize::from(!found.iter().any(is_linked));
        let state = State { head: latest.head.clone(), ..scan.record(store, &found, Some(&cache))? };
        Ok((found, state))
    }

    /// The `last` snapshot with the `changed` paths as they are now, unless others may have changed with them.
    fn amend(&self, latest: &mut Latest, last: (Rev, State), changed: &Paths) -> Result<Option<(Rev, State)>> {
        let scan = Scan::new(&self.0, self.0.guard.root(), &latest.tracked);
        let mut found = scan.list(Some(changed), latest.watch.as_mut())?;
        found.retain(|file| covers(changed, &file.path));
        // The kernel names only the hard link that was written through.
        if found.iter().any(is_linked) {
            return Ok(None);
        }
        let ((rev, mut state), mut store) = (last, self.store()?);
        let fresh = scan.record(&mut store, &found, None)?;
        state.files = store.without(&rev, changed)?;
        state.files.extend(fresh.files);
        state.private.retain(|path, _| !covers(changed, path));
        state.private.extend(fresh.private);
        for (paths, fresh) in [(&mut state.unseen, fresh.unseen), (&mut state.closed, fresh.closed)] {
            paths.retain(|path| !covers(changed, path));
            paths.extend(fresh);
        }
        Ok(Some((store.save(&state)?, state)))
    }
}

fn is_linked(file: &Found) -> bool {
    file.meta.is_file() && file.meta.nlink() > 1
}
