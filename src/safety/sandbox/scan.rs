//! Finds the denied files and the repositories in a tree, listing again only the folders that changed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::safety::Guard;
use crate::safety::guard::{DEPENDENCIES, real};

/// Files of one denied folder that are checked for hard links.
const LINK_CHECKS: usize = 1000;

/// What a scan found, as paths outside the sandbox.
#[derive(Debug, Default)]
pub(super) struct Found {
    /// With symlinks resolved.
    pub(super) denied: BTreeSet<PathBuf>,
    /// Folders with a `.git` in them.
    pub(super) repos: BTreeSet<PathBuf>,
}

/// Remembers each folder's listing for as long as the folder's change time stays the same.
#[derive(Debug, Default)]
pub(super) struct Scanner {
    listings: HashMap<PathBuf, Listing>,
    /// The repositories of the first scan. Later ones are the commands' own, to set up and to delete.
    repos: Option<BTreeSet<PathBuf>>,
}

#[derive(Debug, Default)]
struct Listing {
    /// Inode and change time. `None` if the folder could change again within the same tick of the clock.
    stamp: Option<(u64, i64, i64)>,
    denied: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    repo: bool,
}

impl Scanner {
    pub(super) fn scan(&mut self, guard: &Guard, tops: BTreeSet<PathBuf>) -> Found {
        let (mut found, mut fresh) = (Found::default(), HashMap::with_capacity(self.listings.len()));
        let (denied, mut queue): (Vec<_>, Vec<_>) = tops.into_iter().partition(|top| denies(guard, top));
        found.denied.extend(denied);
        while let Some(folder) = queue.pop() {
            let Some(meta) = folder.symlink_metadata().ok().filter(Metadata::is_dir) else { continue };
            if fresh.contains_key(&folder) {
                continue;
            }
            let stamp = (meta.ino(), meta.ctime(), meta.ctime_nsec());
            let known = self.listings.remove(&folder).filter(|listing| listing.stamp == Some(stamp));
            let listing = known.unwrap_or_else(|| list(guard, &folder, has_settled(&meta).then_some(stamp)));
            found.denied.extend(listing.denied.iter().map(|path| real(path)));
            found.repos.extend(listing.repo.then(|| folder.clone()));
            queue.extend(listing.folders.iter().cloned());
            fresh.insert(folder, listing);
        }
        self.listings = fresh;
        let first = self.repos.get_or_insert_with(|| found.repos.clone());
        found.repos.retain(|top| first.contains(top) || top == guard.root());
        let virtualenv =
            |path: &Path| path.is_dir() && !denies(guard, &path.join("x")) && path.join("pyvenv.cfg").exists();
        found.denied.retain(|path| path.exists() && !guard.root().starts_with(path) && !virtualenv(path));
        let links = self.hard_links(&found.denied);
        found.denied.extend(links);
        found
    }

    /// Other names of denied files. Such files are rare, so the full walk that finds the names is too.
    fn hard_links(&self, denied: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let shared = |path: &Path| {
            let meta = path.symlink_metadata().ok().filter(|meta| meta.is_file() && meta.nlink() > 1)?;
            Some((meta.dev(), meta.ino()))
        };
        let within = |path| ignore::WalkBuilder::new(path).standard_filters(false).build().flatten().take(LINK_CHECKS);
        let inodes: HashSet<_> = denied.iter().flat_map(within).filter_map(|entry| shared(entry.path())).collect();
        if inodes.is_empty() {
            return Vec::new();
        }
        let files = self.listings.keys().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        files.filter(|path| shared(path).is_some_and(|inode| inodes.contains(&inode))).collect()
    }
}

/// Dependencies and build output are large, and hold none of the user's keys.
pub(super) fn is_skipped(folder: &Path) -> bool {
    DEPENDENCIES.iter().any(|name| folder.ends_with(name))
        || folder.ends_with("target") && folder.join("CACHEDIR.TAG").exists()
}

fn denies(guard: &Guard, path: &Path) -> bool {
    guard.denies(path.strip_prefix(guard.root()).or(path.strip_prefix(guard.project())).unwrap_or(path))
}

fn has_settled(meta: &Metadata) -> bool {
    let tick = Duration::from_millis(if meta.ctime_nsec() == 0 { 2000 } else { 20 });
    let changed = SystemTime::UNIX_EPOCH + Duration::new(meta.ctime().max(0) as u64, meta.ctime_nsec() as u32);
    changed.elapsed().is_ok_and(|age| age > tick)
}

fn list(guard: &Guard, folder: &Path, stamp: Option<(u64, i64, i64)>) -> Listing {
    let mut listing = Listing { stamp, ..Listing::default() };
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return Listing::default(),
        // What cannot be checked is hidden whole.
        Err(_) => return Listing { denied: vec![folder.into()], ..Listing::default() },
    };
    for entry in entries.flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if name == ".git" {
            listing.repo = true;
        } else if denies(guard, &path) {
            listing.denied.push(path);
        } else if is_dir && !is_skipped(&path) {
            listing.folders.push(path);
        }
    }
    listing
}
