//! Walks a tree, sorts its files by what becomes of them, and stores those that changed.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use git2::Oid;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Project;
use super::disk::{self, FILE_BYTES};
use super::store::{Entry, Kind, Paths, State, Store, covers};

const FILES: usize = 1_000_000;
const TREE_BYTES: u64 = 8 << 30;
const PRIVATE_FILE_BYTES: u64 = 1 << 20;
const PRIVATE_BYTES: u64 = 64 << 20;
const ADVICE: &str = "list the bulk in .gitignore, or start in a subfolder";

/// What tools rewrite as they run. It is left out even where it was committed, or no two changes would merge.
pub const LITTER: &[&str] =
    &["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".DS_Store"];
/// Folders that count as ignored with no `.gitignore`: a suffix of the name, and a file that must be beside or in it.
const GENERATED: &[(&str, &str)] = &[
    ("node_modules", ""),
    (".egg-info", ""),
    (".tox", ""),
    (".nox", ""),
    ("target", "../Cargo.toml"),
    ("target", "../pom.xml"),
    ("", "pyvenv.cfg"),
    ("", "CACHEDIR.TAG"),
];

/// What becomes of a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    /// Agents see and change it.
    Source,
    /// Ignored by git, or generated. A folder of this class was not entered.
    Ignored,
    /// Agents may not read it.
    Denied,
    /// Nobody needs it, or it cannot be read.
    Litter,
}

/// A file, or a folder that was not entered.
pub struct Found {
    pub path: OsString,
    pub class: Class,
    pub meta: Metadata,
}

/// A walk over the user's tree or a worktree.
pub struct Scan<'a> {
    pub project: &'a Project,
    pub root: &'a Path,
    /// Files that count though an ignore rule matches them.
    pub tracked: &'a Paths,
    /// Paths that count as ignored whatever the rules say.
    pub seeded: &'a Paths,
}

impl Scan<'_> {
    /// Everything in the tree but `.git`.
    pub fn list(&self) -> Result<Vec<Found>> {
        let mut rules = self.project.repository().map(|repository| repository.outer_rules()).unwrap_or_default();
        let mut found = Vec::new();
        let walked = self.walk(Path::new(""), false, &mut rules, &mut found);
        walked.with_context(|| format!("cannot take a snapshot of {}", self.root.display()))?;
        Ok(found)
    }

    fn walk(&self, folder: &Path, ignored: bool, rules: &mut Vec<Gitignore>, found: &mut Vec<Found>) -> Result<()> {
        let user_root = self.project.guard.root();
        let mut entries = fs::read_dir(self.root.join(folder))?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        let depth = rules.len();
        rules.extend(read_rules(&self.root.join(folder).join(".gitignore"), &user_root.join(folder)));
        for entry in entries {
            let (name, meta) = match entry.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                meta => (entry.file_name(), meta?),
            };
            let (path, is_dir) = (folder.join(&name), meta.is_dir());
            if name.eq_ignore_ascii_case(".git") || is_dir && entry.path() == self.project.state {
                continue;
            }
            ensure!(found.len() < FILES, "it holds more than {FILES} files; {ADVICE}");
            let whole = user_root.join(&path);
            let rule = rules.iter().rev().map(|rules| rules.matched(&whole, is_dir)).find(|rule| !rule.is_none());
            let ignored = ignored
                || rule.is_some_and(|rule| rule.is_ignore())
                || self.seeded.contains(path.as_os_str())
                || is_dir && is_generated(&entry.path());
            let mut class = match () {
                () if is_litter(&name) || !(is_dir || meta.is_file() || meta.is_symlink()) => Class::Litter,
                // A folder is denied if whatever is in it would be: one named `.env` is only a Python environment.
                () if self.project.guard.denies(&if is_dir { path.join("_") } else { path.clone() }) => Class::Denied,
                () if ignored && !self.tracked.contains(path.as_os_str()) => Class::Ignored,
                () => Class::Source,
            };
            if is_dir && class != Class::Litter && (!ignored || class == Class::Denied || holds(self.tracked, &path)) {
                match self.walk(&path, ignored, rules, found) {
                    Ok(()) if class != Class::Ignored => continue,
                    Ok(()) => {}
                    Err(error) if error.downcast_ref().is_some_and(is_out_of_reach) => class = Class::Litter,
                    Err(error) => return Err(error),
                }
            }
            found.push(Found { path: path.into(), class, meta });
        }
        rules.truncate(depth);
        Ok(())
    }

    /// Stores what was `found`, reading only files that the stat cache at `cache` does not vouch for.
    pub fn record(&self, store: &mut Store, found: &[Found], cache: &Path) -> Result<State> {
        let fits = |file: &&Found| file.class == Class::Source && file.meta.len() <= FILE_BYTES;
        let bytes: u64 = found.iter().filter(fits).map(|file| file.meta.len()).sum();
        ensure!(bytes <= TREE_BYTES, "{} holds more than {} GiB; {ADVICE}", self.root.display(), TREE_BYTES >> 30);

        let (known, now) = (read_cache(cache), SystemTime::now());
        let (mut state, mut vouched, mut budget) = (State::default(), HashMap::new(), PRIVATE_BYTES);
        for file @ Found { path, class, meta } in found {
            let small = !meta.is_dir() && meta.len() <= PRIVATE_FILE_BYTES;
            let (objects, files) = match class {
                Class::Source if fits(&file) => (&mut store.shared, &mut state.files),
                Class::Denied if small => (&mut store.private, &mut state.private),
                Class::Ignored if small && meta.len() <= budget => {
                    budget -= meta.len();
                    (&mut store.private, &mut state.private)
                }
                _ => {
                    state.unseen.insert(path.clone());
                    continue;
                }
            };
            // Of a worktree only the work is kept: the rest of it is not the user's to lose.
            if *class != Class::Source && self.root != self.project.guard.root() {
                continue;
            }
            let stamp = file.stamp();
            let entry = match known.get(&stamp) {
                Some(&id) => Entry { id, kind: Kind::of(meta) },
                None => match disk::read(self.root, path) {
                    Ok(Some((kind, bytes))) => Entry { id: objects.blob(bytes)?, kind },
                    Ok(None) => continue,
                    Err(error) if is_out_of_reach(&error) => {
                        state.unseen.insert(path.clone());
                        continue;
                    }
                    Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
                },
            };
            files.insert(path.clone(), entry);
            vouched.extend(file.is_settled(now).then_some((stamp, entry.id)));
        }
        if vouched != known {
            store.flush()?;
            let records = vouched.iter().flat_map(|(stamp, id)| [&stamp.to_le_bytes(), id.as_bytes()].concat());
            disk::write_durably(cache, &records.collect::<Vec<_>>())?;
        }
        Ok(state)
    }
}

impl Found {
    /// Changes whenever the file does. The time of the last status change is in it, as no program can set that back.
    fn stamp(&self) -> u64 {
        let (meta, mut hasher) = (&self.meta, DefaultHasher::new());
        let times = (meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec());
        (&self.path, self.class, meta.ino(), meta.len(), meta.mode(), times).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether a write after `now` must change the stamp. One within the same tick of the disk's clock would not.
    fn is_settled(&self, now: SystemTime) -> bool {
        let changed = Duration::new(self.meta.ctime().unsigned_abs(), self.meta.ctime_nsec() as u32);
        let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2500 } else { 50 });
        now.duration_since(UNIX_EPOCH).is_ok_and(|now| changed + tick < now)
    }
}

/// A stat cache is a run of records: a stamp of 8 bytes, then an id of 20.
fn read_cache(path: &Path) -> HashMap<u64, Oid> {
    let record = |record: &[u8]| {
        let (stamp, id) = record.split_first_chunk()?;
        Some((u64::from_le_bytes(*stamp), Oid::from_bytes(id).ok()?))
    };
    fs::read(path).unwrap_or_default().chunks_exact(28).filter_map(record).collect()
}

/// The ignore rules in `file`, for paths under `folder`. As in git, a bad line is passed over and a link is not followed.
pub fn read_rules(file: &Path, folder: &Path) -> Option<Gitignore> {
    file.symlink_metadata().ok().filter(Metadata::is_file)?;
    let mut rules = GitignoreBuilder::new(folder);
    rules.add(file);
    rules.build().ok()
}

/// Whether any of `paths` lies in `folder`.
pub fn holds(paths: &Paths, folder: &Path) -> bool {
    let prefix = folder.join("").into_os_string();
    paths.range(prefix.clone()..).next().is_some_and(|path| path.as_bytes().starts_with(prefix.as_bytes()))
}

/// Whether a file or folder of this name is [`LITTER`], or one of our own temporary files.
pub fn is_litter(name: &OsStr) -> bool {
    LITTER.iter().any(|litter| name == *litter) || name.as_bytes().starts_with(b".foxden-")
}

fn is_generated(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().as_bytes();
    let is_named = |pattern: &str| {
        name == pattern.as_bytes() || !pattern.starts_with(char::is_alphabetic) && name.ends_with(pattern.as_bytes())
    };
    GENERATED.iter().any(|(pattern, sign)| is_named(pattern) && folder.join(sign).exists())
}

fn is_out_of_reach(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound | ErrorKind::FileTooLarge)
}

impl State {
    /// Whether it is certain that there was no file at `path`.
    pub fn lacks(&self, path: &OsStr) -> bool {
        !(self.files.contains_key(path) || self.private.contains_key(path) || covers(&self.unseen, path))
    }
}
