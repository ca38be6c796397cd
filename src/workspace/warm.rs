//! Gives a new worktree what builds need and snapshots lack: dependencies, build outputs and generated files.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use globset::{Glob, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::disk::{self, FILE_BYTES};
use super::scan::{Class, Found, holds};
use super::store::Paths;
use crate::safety::{Guard, Mount};

/// Ignored folders of other people's code. So is any Python environment.
const DEPENDENCIES: &[&str] = &["node_modules", "vendor", "deps", "Pods", ".yarn", ".bundle"];
/// Ignored folders of what was built from the project's own code.
const OUTPUTS: &[&str] = &["target", "build", "_build", ".build", ".next", ".gradle", "dist-newstyle", "zig-cache"];
/// Build folders with one of these name the user's sources by absolute path, so a copy would build those.
const TIED_TO_ITS_PATH: &[&str] = &["CMakeCache.txt", "build.ninja"];
/// Any other ignored folder is copied if it has at most this many files, and [`FILE_BYTES`] in all.
const SMALL_FOLDER: usize = 2000;
/// The most that a worktree gets of such folders and of ignored files.
const GENERATED_BYTES: u64 = 256 << 20;
/// Each huge file is a mount, and each mount slows every command.
const HUGE_FILES: usize = 64;
/// What must stay free on the disk.
const RESERVE: u64 = 256 << 20;

/// What a worktree was given beside its snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seeds {
    /// None of it is the agent's work, whatever happens to the ignore rules.
    pub all: Paths,
    overlays: Vec<OsString>,
    read_only: Vec<OsString>,
}

impl Seeds {
    /// The mounts that bring in from `root` what was not copied.
    pub fn mounts(&self, root: &Path, home: &Path) -> Vec<Mount> {
        let overlays = self.overlays.iter().enumerate().map(|(number, path)| {
            let [upper, work] = layers(home, number);
            (path, Mount::Overlay { lower: root.join(path), upper, work, to: root.join(path) })
        });
        let bind = |path| (path, Mount::Bind { from: root.join(path), to: root.join(path), writable: false });
        let mounts = overlays.chain(self.read_only.iter().map(bind));
        mounts.filter(|(path, _)| disk::open(root, path).is_ok()).map(|(_, mount)| mount).collect()
    }
}

/// When the user last built in a shared output folder, judged by the folders near its top.
pub fn built_at(root: &Path, seeds: &Seeds) -> Option<SystemTime> {
    let outputs = seeds.overlays.iter().map(|path| root.join(path)).filter(|path| is_one_of(OUTPUTS, path));
    let folders =
        outputs.flat_map(|path| walk(&path, Some(3))).filter(|it| it.file_type().is_some_and(|it| it.is_dir()));
    folders.filter_map(|folder| folder.metadata().ok()?.modified().ok()).max()
}

/// Fills one new worktree.
pub struct Seeder<'a> {
    pub guard: &'a Guard,
    pub home: &'a Path,
    pub tree: &'a Path,
    /// Whether commands see the tree at the project's own path.
    pub mounted: bool,
}

impl Seeder<'_> {
    /// Brings in what is wanted of the user's tree, as `found`, around the `sources` that are there already.
    pub fn seed(&self, found: &[Found], sources: &Paths, copy: &[String]) -> Result<Seeds> {
        let (mut seeds, mut budget, mut copied) = (Seeds::default(), GENERATED_BYTES, false);
        for Found { path: name, class, meta } in found {
            let (path, from) = (Path::new(name), self.guard.root().join(name));
            let huge = *class == Class::Source && meta.len() > FILE_BYTES;
            if !(huge || *class == Class::Ignored) || sources.contains(name) {
                continue;
            }
            let shared = meta.is_dir()
                && (is_one_of(DEPENDENCIES, path) || is_one_of(OUTPUTS, path) || from.join("pyvenv.cfg").exists());
            // A mount would hide the sources in its folder.
            let mountable = self.mounted && !holds(sources, path);
            if shared && mountable && self.make_room(path) {
                let folders = layers(self.home, seeds.overlays.len()).into_iter().chain([self.tree.join(path)]);
                folders.into_iter().try_for_each(fs::create_dir)?;
                seeds.overlays.push(name.clone());
            } else if huge && mountable && seeds.read_only.len() < HUGE_FILES && self.make_room(path) {
                File::create_new(self.tree.join(path))?;
                seeds.read_only.push(name.clone());
            } else if shared || huge && !self.mounted {
                if self.mounted || !TIED_TO_ITS_PATH.iter().any(|sign| from.join(sign).exists()) {
                    self.copy(&self.list(path, false).collect::<Vec<_>>())?;
                    copied = true;
                }
            } else {
                let files: Vec<_> = self.list(path, false).take(SMALL_FOLDER + 1).collect();
                let bytes: u64 = files.iter().map(|(_, meta)| meta.len()).sum();
                if files.len() <= SMALL_FOLDER && bytes <= FILE_BYTES.min(budget) {
                    budget -= bytes;
                    self.copy(&files)?;
                }
            }
            seeds.all.insert(name.clone());
        }
        for path in self.wanted(found, copy)?.into_iter().filter(|path| !sources.contains(path)) {
            self.copy(&self.list(path.as_ref(), true).collect::<Vec<_>>())?;
            seeds.all.extend((!holds(sources, path.as_ref())).then_some(path));
        }
        if copied {
            disk::sync_disk(self.tree)?;
        }
        Ok(seeds)
    }

    /// Fails unless the disk has room for `bytes` more.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(self.tree)?;
        let (free, needed) = (disk.f_bavail.saturating_mul(disk.f_frsize), bytes.saturating_add(RESERVE));
        ensure!(
            free >= needed,
            "it needs {} MiB and the disk has {} MiB free; free some space, use fewer agents, or move FOXDEN_HOME",
            needed >> 20,
            free >> 20
        );
        Ok(())
    }

    /// The paths that the user's copy list names.
    fn wanted(&self, found: &[Found], copy: &[String]) -> Result<Paths> {
        let (mut globs, mut paths) = (GlobSetBuilder::new(), Paths::new());
        for item in copy {
            let path: PathBuf = Path::new(item).components().filter(|part| *part != Component::CurDir).collect();
            let inside = path.components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
            ensure!(inside && path != Path::new(""), "`copy` lists {item:?}; name files inside the project");
            globs.add(Glob::new(&path.to_string_lossy()).context("`copy` lists a bad pattern")?);
            paths.extend(disk::parent(self.guard.root(), path.as_os_str(), false).is_ok().then(|| path.into()));
        }
        let globs = globs.build()?;
        paths.extend(found.iter().map(|file| file.path.clone()).filter(|path| globs.is_match(path)));
        paths.retain(|path| found.iter().all(|file| file.path != *path || file.class != Class::Source));
        paths.retain(|path| self.guard.root().join(path).symlink_metadata().is_ok());
        Ok(paths)
    }

    /// The user's files and links at or under `path`.
    fn list(&self, path: &Path, denied_too: bool) -> impl Iterator<Item = (PathBuf, Metadata)> {
        let root = self.guard.root();
        let is_link = root.join(path).is_symlink();
        let files = walk(&root.join(path), is_link.then_some(0)).filter_map(move |entry| {
            Some((entry.path().strip_prefix(root).ok()?.to_owned(), entry.path().symlink_metadata().ok()?))
        });
        files.filter(move |(path, meta)| {
            (meta.is_file() || meta.is_symlink()) && (denied_too || !self.guard.denies(path))
        })
    }

    /// Makes the folder for `path`, and says whether the path is free and has no link on the way.
    fn make_room(&self, path: &Path) -> bool {
        disk::parent(self.tree, path.as_os_str(), true).is_ok() && self.tree.join(path).symlink_metadata().is_err()
    }

    /// Copies `files` with their times, by reflink where the disk can.
    fn copy(&self, files: &[(PathBuf, Metadata)]) -> Result<()> {
        let (root, mut checked) = (self.guard.root(), false);
        for (path, meta) in files.iter().filter(|(path, _)| self.make_room(path)) {
            let (from, to) = (root.join(path), self.tree.join(path));
            if let Ok(target) = fs::read_link(&from) {
                let moved = target.strip_prefix(root).ok().filter(|_| !self.mounted).map(|rest| self.tree.join(rest));
                std::os::unix::fs::symlink(moved.unwrap_or(target), to)?;
                continue;
            }
            // The user's own build may have taken the file away since.
            let Ok(mut source) = File::open(&from) else { continue };
            if !self.mounted && meta.len() < 1 << 20 && names_its_project(path) {
                let pattern = regex::bytes::Regex::new(&format!(r"{}\b", regex::escape(&root.to_string_lossy())))?;
                let tree = regex::bytes::NoExpand(self.tree.as_os_str().as_bytes());
                let bytes = fs::read(&from)?;
                fs::write(
                    &to,
                    if bytes.contains(&0) { bytes.as_slice().into() } else { pattern.replace_all(&bytes, tree) },
                )?;
            } else if checked || reflink_copy::reflink(&from, &to).is_err() {
                if !std::mem::replace(&mut checked, true) {
                    self.check_room(files.iter().map(|(_, meta)| meta.len()).sum())?;
                }
                std::io::copy(&mut source, &mut File::create(&to)?)?;
            }
            let file = File::open(&to)?;
            file.set_modified(meta.modified()?)?;
            file.set_permissions(meta.permissions())?;
        }
        Ok(())
    }
}

/// Whether a copy of this file would lead back to the user's tree: a launcher, or the trace of an editable install.
fn names_its_project(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.parent().is_some_and(|folder| is_one_of(&["bin", ".bin"], folder))
        || name.ends_with(".pth")
        || name.ends_with(".egg-link")
        || name.starts_with('_') && name.contains("editable") && name.ends_with(".py")
}

fn layers(home: &Path, number: usize) -> [PathBuf; 2] {
    ["upper", "work"].map(|layer| home.join(format!("{layer}{number}")))
}

fn is_one_of(names: &[&str], path: &Path) -> bool {
    names.iter().any(|name| path.ends_with(name))
}

fn walk(path: &Path, depth: Option<usize>) -> impl Iterator<Item = ignore::DirEntry> + use<> {
    let mut walk = ignore::WalkBuilder::new(path);
    walk.standard_filters(false).max_depth(depth).filter_entry(|it| it.file_name() != "__pycache__").build().flatten()
}
