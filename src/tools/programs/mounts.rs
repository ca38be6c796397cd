//! What a container gets to see of the tree: mounts with the denied paths blanked out, and copies to build from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;
use tempfile::TempDir;

use crate::config::read_text;
use crate::safety::SafePath;
use crate::supervise::blocking;
use crate::tools::Call;

/// What is mounted over a denied file.
pub(super) const NOTHING: &str = "/dev/null";

/// A path of the host's in a container.
#[derive(Debug, PartialEq)]
pub(super) struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

impl Call<'_> {
    /// What is mounted over a denied folder.
    pub(super) fn empty_folder(&self) -> Result<PathBuf> {
        let path = self.gate.commons.project.state().join("empty");
        Ok(fs::create_dir_all(&path).map(|()| path)?)
    }

    /// What to mount for `volume`, which is `PATH:/target[:ro]` with a path from the folder `base`.
    pub(super) async fn binds(&self, volume: &str, base: &Path) -> Result<Vec<Bind>> {
        let Some(parts) = re!(r"^([^:$~][^:$]*):(/[^:$]*)(?::(ro|rw))?$").captures(volume) else {
            bail!("`{volume}` is not PATH:/target or PATH:/target:ro");
        };
        let read_only = parts.get(3).is_some_and(|mode| mode.as_str() == "ro");
        self.confine(&base.join(&parts[1]), parts[2].as_ref(), read_only).await
    }

    /// The mount of `source`, then those that blank out its denied paths and lock what may only be read.
    pub(super) async fn confine(&self, source: &Path, target: &Path, read_only: bool) -> Result<Vec<Bind>> {
        let (guard, empty) = (&self.gate.site().await?.guard, self.empty_folder()?);
        let source = self.readable(&source.to_string_lossy()).await?.absolute().to_owned();
        ensure!(source.exists(), "{} does not exist", source.display());
        let (mut binds, mut pending) = (Vec::<Bind>::new(), vec![(source.clone(), read_only)]);
        while let Some((path, mut locked)) = pending.pop() {
            let (kind, target) =
                (path.symlink_metadata()?.file_type(), target.iter().chain(path.strip_prefix(&source)?));
            let name = guard.relative(&path);
            let is_hidden = guard.denies(name) || !(kind.is_dir() || kind.is_file() && guard.allows(&path));
            if kind.is_symlink() {
                continue;
            } else if is_hidden {
                let source = if kind.is_dir() { empty.clone() } else { NOTHING.into() };
                binds.push(Bind { source, target: target.collect(), read_only: true });
                continue;
            }
            let locks = !locked && guard.locks(name);
            locked |= locks;
            if locks || path == source {
                binds.push(Bind { source: path.clone(), target: target.collect(), read_only: locked });
            }
            if kind.is_dir() {
                pending.extend(blocking(|| fs::read_dir(&path))?.flatten().map(|entry| (entry.path(), locked)));
            }
        }
        Ok(binds)
    }

    /// A copy of `folder` to build from, without `.git` and what the path rules hide.
    pub(super) async fn stage(&self, folder: &SafePath) -> Result<TempDir> {
        let (guard, top) = (self.gate.site().await?.guard.clone(), folder.absolute().to_owned());
        let copy = tempfile::tempdir_in(self.gate.commons.project.state())?;
        // Only to save time: the engine applies these rules itself, and is the one to judge their exceptions.
        let (mut unused, rules) =
            (GitignoreBuilder::new(&top), read_text(&top.join(".dockerignore")).unwrap_or_default());
        for rule in rules.lines().filter(|rule| !rules.contains('!') && !rule.contains("ocker") && rule.len() > 2) {
            unused.add_line(None, &format!("/{}", rule.trim().trim_start_matches('/'))).ok();
        }
        let (unused, mut walk) = (unused.build()?, WalkBuilder::new(&top));
        walk.standard_filters(false).filter_entry(move |entry| {
            let (path, is_dir) = (entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()));
            let shown = guard.allows(path) || is_dir && !guard.denies(guard.relative(path));
            shown && entry.file_name() != ".git" && !(is_dir && unused.matched(path, true).is_ignore())
        });
        let put = |entry: Result<ignore::DirEntry, _>| {
            let from = entry?.into_path();
            let to = copy.path().join(from.strip_prefix(&top)?);
            anyhow::Ok(match from.symlink_metadata()?.file_type() {
                kind if kind.is_dir() => fs::create_dir(to),
                kind if kind.is_symlink() => std::os::unix::fs::symlink(from.read_link()?, to),
                kind if kind.is_file() => fs::copy(from, to).map(drop),
                _ => Ok(()),
            }?)
        };
        blocking(|| walk.build().skip(1).try_for_each(put)).context("cannot copy the folder to build")?;
        Ok(copy)
    }
}
