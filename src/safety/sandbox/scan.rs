//! Finds the denied files and the repositories in a tree, listing again only the folders that changed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::safety::guard::{DEPENDENCIES, real};
use crate::safety::{Guard, Stamp};

/// Files of one denied folder that are checked for hard links.
const LINK_CHECKS: usize = 1000;
/// Folders outside the project that `denied_paths` may have searched before each command.
const MAX_OUTSIDE: usize = 20_000;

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
    /// `None` if the folder could change again within the same tick of the clock.
    stamp: Option<Stamp>,
    denied: Vec<PathBuf>,
    repo: bool,
}

impl Scanner {
    /// Searches `tops`, and again what earlier scans searched, where an unchanged folder costs only a `stat`.
    /// There is no limit on the folders in `top`.
    pub(super) fn scan(&mut self, guard: &Guard, top: &Path, tops: BTreeSet<PathBuf>) -> io::Result<Found> {
        let (denied, mut queue): (Vec<_>, Vec<_>) = tops.into_iter().partition(|top| denies(guard, top));
        let changed = |folder: &PathBuf, listing: &mut Listing| {
            !folder.symlink_metadata().is_ok_and(|meta| listing.stamp == Some(Stamp::of(&meta)))
        };
        let changed = self.listings.extract_if(changed).map(|(folder, _)| folder);
        // A link may have taken the place of a folder above.
        queue.extend(changed.filter(|folder| real(folder) == *folder));
        let mut outside = 0;
        while let Some(folder) = queue.pop() {
            outside += usize::from(!folder.starts_with(top));
            if outside > MAX_OUTSIDE {
                self.listings.clear();
                let advice = "name the folders to deny, with no wildcard above them";
                return Err(io::Error::other(format!(
                    "safety.denied_paths spans over {MAX_OUTSIDE} folders outside the project; {advice}"
                )));
            }
            if !self.listings.contains_key(&folder) {
                self.listings.extend(list(guard, &folder, &mut queue).map(|listing| (folder, listing)));
            }
        }
        let mut found = Found { denied: denied.into_iter().collect(), ..Found::default() };
        for (folder, listing) in self.listings.iter().filter(|(_, listing)| listing.repo || !listing.denied.is_empty())
        {
            found.denied.extend(listing.denied.iter().map(|path| real(path)));
            found.repos.extend(listing.repo.then(|| folder.clone()));
        }
        let first = self.repos.get_or_insert_with(|| found.repos.clone());
        found.repos.retain(|top| first.contains(top));
        let virtualenv =
            |path: &Path| path.is_dir() && !denies(guard, &path.join("x")) && path.join("pyvenv.cfg").exists();
        found.denied.retain(|path| path.exists() && !guard.root().starts_with(path) && !virtualenv(path));
        let links = self.hard_links(&found.denied);
        found.denied.extend(links);
        Ok(found)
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

/// Lists `folder`, if it is one, and adds the folders in it to `queue`.
fn list(guard: &Guard, folder: &Path, queue: &mut Vec<PathBuf>) -> Option<Listing> {
    let stamp = Stamp::of(&folder.symlink_metadata().ok().filter(fs::Metadata::is_dir)?);
    let mut listing = Listing { stamp: stamp.is_settled(SystemTime::now()).then_some(stamp), ..Listing::default() };
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        // What cannot be checked is hidden whole.
        Err(_) => return Some(Listing { denied: vec![folder.into()], ..Listing::default() }),
    };
    for entry in entries.flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if name == ".git" {
            listing.repo = true;
        } else if denies(guard, &path) {
            listing.denied.push(path);
        } else if is_dir && !is_skipped(&path) {
            queue.push(path);
        }
    }
    Some(listing)
}
