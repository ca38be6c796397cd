//! Walks a tree, sorts its files by what becomes of them, and stores those that changed.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use git2::{ObjectType, Oid};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Project;
use super::disk::{self, FILE_BYTES};
use super::store::{Entry, Files, Kind, Paths, State, Store, covers};
use super::watch::Watch;
use crate::safety::{MAX_DEPTH, Stamp};
use crate::supervise::in_parallel;

const FILES: usize = 1_000_000;
const TREE_BYTES: u64 = 8 << 30;
const PRIVATE_FILE_BYTES: u64 = 1 << 20;
const PRIVATE_BYTES: u64 = 64 << 20;
/// How much is read before any of it is stored.
const BATCH_BYTES: u64 = 8 << 20;
/// Reading this much again costs less than writing the stat cache.
const REREAD_BYTES: u64 = 64 << 10;
const ADVICE: &str = "list the bulk in .gitignore, or start in a subfolder";

/// What tools rewrite as they run. It is left out even where it was committed, or no two changes would merge.
pub const LITTER: &[&str] = &[
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".coverage",
    ".nyc_output",
    ".DS_Store",
];
/// Folders that count as ignored with no `.gitignore`: a suffix of the name, and a file that must be beside or in it.
const GENERATED: &[(&str, &str)] = &[
    ("node_modules", ""),
    (".egg-info", ""),
    (".tox", ""),
    (".nox", ""),
    ("target", "../Cargo.toml"),
    ("target", "../pom.xml"),
    ("coverage", "lcov-report"),
    ("coverage", "coverage-final.json"),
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

/// What a walk carries along.
struct Trail<'a> {
    rules: Vec<Gitignore>,
    found: Vec<Found>,
    watch: Option<&'a mut Watch>,
}

impl<'a> Scan<'a> {
    /// Of the tree at `root`, which was given nothing beside its files.
    pub fn new(project: &'a Project, root: &'a Path, tracked: &'a Paths) -> Self {
        static NONE: Paths = Paths::new();
        Self { project, root, tracked, seeded: &NONE }
    }

    /// Everything in the tree but `.git`, or `only` what is at, above and under some paths.
    pub fn list(&self, only: Option<&Paths>, watch: Option<&mut Watch>) -> Result<Vec<Found>> {
        let rules = self.project.repository().map(|repository| repository.outer_rules()).unwrap_or_default();
        let mut trail = Trail { rules, found: Vec::new(), watch };
        let walked = self.walk(Path::new(""), false, only, &mut trail);
        walked.with_context(|| format!("cannot take a snapshot of {}", self.root.display()))?;
        Ok(trail.found)
    }

    fn walk(&self, folder: &Path, ignored: bool, only: Option<&Paths>, trail: &mut Trail) -> Result<()> {
        let (user_root, here) = (self.project.guard.root(), self.root.join(folder));
        ensure!(folder.iter().count() < MAX_DEPTH, "its folders are nested over {MAX_DEPTH} deep; {ADVICE}");
        let mut entries = Vec::new();
        if let Some(paths) = only {
            let names =
                within(paths, folder).filter_map(|path| Path::new(path).strip_prefix(folder).ok()?.iter().next());
            let names = names.collect::<BTreeSet<_>>().into_iter();
            entries.extend(names.map(|name| (name.to_owned(), here.join(name).symlink_metadata())));
        } else {
            trail.watch.iter_mut().for_each(|watch| watch.add(self.root, folder));
            for entry in fs::read_dir(&here)? {
                entries.push(entry.map(|entry| (entry.file_name(), entry.metadata()))?);
            }
            entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        }
        let depth = trail.rules.len();
        trail.rules.extend(read_rules(&here.join(".gitignore"), &user_root.join(folder)));
        for (name, meta) in entries {
            let meta = match meta {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                meta => meta?,
            };
            let (path, is_dir, Trail { rules, found, .. }) = (folder.join(&name), meta.is_dir(), &*trail);
            if name.eq_ignore_ascii_case(".git") || is_dir && here.join(&name) == self.project.state {
                continue;
            }
            ensure!(found.len() < FILES, "it holds more than {FILES} files; {ADVICE}");
            let whole = user_root.join(&path);
            let rule = rules.iter().rev().map(|rules| rules.matched(&whole, is_dir)).find(|rule| !rule.is_none());
            let ignored = ignored
                || rule.is_some_and(|rule| rule.is_ignore())
                || self.seeded.contains(path.as_os_str())
                || is_dir && is_generated(&here.join(&name));
            let mut class = match () {
                () if is_litter(&name) || !(is_dir || meta.is_file() || meta.is_symlink()) => Class::Litter,
                // A folder is denied if whatever is in it would be: one named `.env` is only a Python environment.
                () if self.project.guard.denies(&if is_dir { path.join("_") } else { path.clone() }) => Class::Denied,
                () if ignored && !self.tracked.contains(path.as_os_str()) => Class::Ignored,
                () => Class::Source,
            };
            if is_dir && class != Class::Litter && (!ignored || class == Class::Denied || holds(self.tracked, &path)) {
                match self.walk(&path, ignored, only.filter(|only| !only.contains(path.as_os_str())), trail) {
                    Ok(()) if class != Class::Ignored => continue,
                    Ok(()) => {}
                    Err(error) if error.downcast_ref().is_some_and(is_out_of_reach) => class = Class::Litter,
                    Err(error) => return Err(error),
                }
            }
            trail.found.push(Found { path: path.into(), class, meta });
        }
        trail.rules.truncate(depth);
        Ok(())
    }

    /// Stores what was `found`, reading only files that the stat cache at `cache` does not vouch for.
    pub fn record(&self, store: &mut Store, found: &[Found], cache: Option<&Path>) -> Result<State> {
        let fits = |file: &&Found| file.class == Class::Source && file.meta.len() <= FILE_BYTES;
        let bytes: u64 = found.iter().filter(fits).map(|file| file.meta.len()).sum();
        ensure!(bytes <= TREE_BYTES, "{} holds more than {} GiB; {ADVICE}", self.root.display(), TREE_BYTES >> 30);

        let (known, now) = (cache.map(read_cache).unwrap_or_default(), SystemTime::now());
        let (mut state, mut budget, mut entries, mut unread) =
            (State::default(), PRIVATE_BYTES, Vec::new(), Vec::new());
        for file @ Found { path, class, meta } in found {
            let small = !meta.is_dir() && meta.len() <= PRIVATE_FILE_BYTES;
            match class {
                Class::Source if fits(&file) => {}
                Class::Denied if small => {}
                Class::Ignored if small && meta.len() <= budget => budget -= meta.len(),
                _ => {
                    state.unseen.insert(path.clone());
                    continue;
                }
            }
            // Of a worktree only the work is kept: the rest of it is not the user's to lose.
            if *class == Class::Source || self.root == self.project.guard.root() {
                match known.get(&file.stamp()) {
                    Some(&id) => entries.push((file, Entry { id, kind: Kind::of(meta) })),
                    None => unread.push(file),
                }
            }
        }
        let news: u64 = unread.iter().filter(|file| file.is_settled(now)).map(|file| file.cost()).sum();
        entries.extend(self.read(store, &unread, &mut state.unseen)?);
        let (sources, private): (Vec<_>, _) = entries.iter().partition(|(file, _)| file.class == Class::Source);
        let is_closed = |meta: &Metadata| meta.mode() & 0o077 == 0;
        // Under a closed root, the files are out of reach whatever their own modes.
        if !is_closed(&self.root.metadata()?) {
            let closed = entries.iter().filter(|(file, _)| is_closed(&file.meta));
            state.closed.extend(closed.map(|(file, _)| file.path.clone()));
        }
        [state.files, state.private] =
            [sources, private].map(|entries| entries.iter().map(|(file, entry)| (file.path.clone(), *entry)).collect());
        if let Some(cache) = cache.filter(|_| news > REREAD_BYTES) {
            store.flush()?;
            let settled = entries.iter().filter(|(file, _)| file.is_settled(now));
            write_cache(cache, settled.map(|(file, entry)| (file.stamp(), entry.id)))?;
        }
        Ok(state)
    }

    /// Stores `files`, which are read and hashed on every core. Those that cannot be read become `unseen`.
    fn read<'f>(&self, store: &mut Store, files: &[&'f Found], unseen: &mut Paths) -> Result<Vec<(&'f Found, Entry)>> {
        let (mut entries, mut bytes, root) = (Vec::new(), 0, self.root);
        let has_room = |_: &&Found, next: &&Found| {
            bytes = Some(bytes + next.cost()).filter(|bytes| *bytes < BATCH_BYTES).unwrap_or(0);
            bytes > 0
        };
        for batch in files.chunk_by(has_room) {
            for (&file, read) in batch.iter().zip(in_parallel(batch, |file| disk::read_entry(root, &file.path))) {
                match read {
                    Ok(Some((entry, bytes))) => {
                        let objects = if file.class == Class::Source { &mut store.shared } else { &mut store.private };
                        objects.add(entry.id, ObjectType::Blob, bytes)?;
                        entries.push((file, entry));
                    }
                    Ok(None) => {}
                    Err(error) if is_out_of_reach(&error) => drop(unseen.insert(file.path.clone())),
                    Err(error) => return Err(error).with_context(|| format!("cannot read {}", file.path.display())),
                }
            }
        }
        Ok(entries)
    }
}

/// Starts the stat cache of a tree that has just been given `files`, and that nothing else has written to.
pub fn vouch(found: &[Found], files: &Files, cache: &Path) -> Result<()> {
    let now = SystemTime::now();
    let settled = found.iter().filter(|file| file.is_settled(now));
    write_cache(cache, settled.filter_map(|file| Some((file.stamp(), files.get(&file.path)?.id))))
}

/// `changed`, and the paths whose class may have changed with them.
pub fn affected(mut changed: Paths) -> Paths {
    for path in changed.clone() {
        let (Some(folder), Some(name)) = (Path::new(&path).parent(), Path::new(&path).file_name()) else { continue };
        for (generated, sign) in GENERATED.iter().chain([&("", ".gitignore")]) {
            changed.extend(match sign.strip_prefix("../") {
                Some(sign) => (name == sign).then(|| folder.join(generated).into()),
                None => (name == *sign).then(|| folder.into()),
            });
        }
    }
    changed
}

/// A number that changes whenever the file at `path` does, unless that was written too lately to promise it.
pub fn settled_stamp(path: &Path, meta: Metadata) -> Option<u64> {
    let file = Found { path: path.into(), class: Class::Source, meta };
    file.is_settled(SystemTime::now()).then(|| file.stamp())
}

impl Found {
    /// The work of reading it, in bytes. Opening a file counts as a page.
    fn cost(&self) -> u64 {
        self.meta.len() + 4096
    }

    fn stamp(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.path, self.class, Stamp::of(&self.meta)).hash(&mut hasher);
        hasher.finish()
    }

    fn is_settled(&self, now: SystemTime) -> bool {
        Stamp::of(&self.meta).is_settled(now)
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

fn write_cache(path: &Path, records: impl IntoIterator<Item = (u64, Oid)>) -> Result<()> {
    let records = records.into_iter().flat_map(|(stamp, id)| [&stamp.to_le_bytes(), id.as_bytes()].concat());
    disk::write_durably(path, &records.collect::<Vec<_>>())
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
    within(paths, folder).next().is_some()
}

fn within<'a>(paths: &'a Paths, folder: &Path) -> impl Iterator<Item = &'a OsString> + use<'a> {
    let prefix = folder.join("").into_os_string();
    paths.range(prefix.clone()..).take_while(move |path| path.as_bytes().starts_with(prefix.as_bytes()))
}

/// Whether a file or folder of this name is [`LITTER`], or one of our own temporary files.
pub fn is_litter(name: &OsStr) -> bool {
    LITTER.iter().any(|litter| name == *litter) || name.as_bytes().starts_with(b".foxden-")
}

/// Whether a folder counts as ignored with no rule that says so.
pub fn is_generated(folder: &Path) -> bool {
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
