//! Snapshots as git bundles, for another machine. A bundle holds one tree and no history, and its sender is not trusted.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use git2::{ObjectType, Oid, Repository};
use ignore::gitignore::Gitignore;

use super::Workspace;
use super::disk::FILE_BYTES;
use super::scan::read_rules;
use super::store::{Change, Entry, Files, Kind, SHARED, State};
use crate::protocol::Rev;

const SIGNATURE: &str = "# v2 git bundle\n";
/// A few bytes of a pack can stand for a tree of any size, so these bound what it unfolds to.
const MAX_ENTRIES: usize = 2_000_000;
const MAX_BYTES: u64 = 8 << 30;
const MAX_PATH_BYTES: usize = 4096;

impl Workspace {
    /// `rev` with no trace of denied or ignored files. Equal files give the same id on every machine.
    pub fn shareable(&self, rev: &Rev) -> Result<Rev> {
        let mut store = self.store()?;
        let mut files = store.load(rev)?.files;
        files.retain(|path, _| !self.0.guard.denies(path.as_ref()));
        store.save(&State { files, ..State::default() })
    }

    /// Whether the store has `rev`.
    pub fn has(&self, rev: &Rev) -> bool {
        self.store().is_ok_and(|store| store.commit(rev).is_ok())
    }

    /// The [shareable](Self::shareable) snapshot `rev` as a bundle, without what its receiver has from `since`.
    pub fn bundle(&self, rev: &Rev, since: Option<&Rev>) -> Result<Vec<u8>> {
        let (store, repository) = (self.store()?, Repository::open_bare(self.0.state.join(SHARED))?);
        let (commit, mut pack, mut header) = (store.commit(rev)?, repository.packbuilder()?, SIGNATURE.to_owned());
        if let Some(since) = since {
            let (tree, changes) = (commit.tree()?, store.changes(since, rev)?);
            let paths = changes.iter().flat_map(|change| Path::new(&change.path).ancestors());
            let changed = paths.filter_map(|path| Some(tree.get_path(path).ok()?.id()));
            [commit.id(), tree.id()].into_iter().chain(changed).try_for_each(|id| pack.insert_object(id, None))?;
            header += &format!("-{since}\n");
        } else {
            pack.insert_commit(commit.id())?;
        }
        let mut bytes = format!("{header}{rev} refs/heads/work\n\n").into_bytes();
        pack.foreach(|part| bytes.write_all(part).is_ok())?;
        Ok(bytes)
    }

    /// Stores the files of `bundle`, which builds on `since`. Nothing else in it is kept.
    pub fn unbundle(&self, bundle: &[u8], since: Option<&Rev>) -> Result<Rev> {
        let (tip, pack) = split(bundle).context("it is not a git bundle")?;
        let (mut store, quarantine) = (self.store()?, tempfile::tempdir_in(&self.0.state)?);
        let repository = Repository::init_bare(quarantine.path())?;
        let objects = repository.odb()?;
        let mut writer = objects.packwriter()?;
        writer.write_all(pack)?;
        writer.commit()?;
        objects.add_disk_alternate(&self.0.state.join(SHARED).join("objects").to_string_lossy())?;

        let known = since.map(|since| store.load(since)).transpose()?.unwrap_or_default().files;
        let (files, mut total) = (files_of(&repository, repository.find_commit(tip)?.tree_id())?, 0);
        for (path, entry) in files.iter().filter(|(path, entry)| known.get(*path) != Some(*entry)) {
            let size = objects.read_header(entry.id)?.0 as u64;
            total += size;
            ensure!(size <= FILE_BYTES && total <= MAX_BYTES, "with {}, it holds too much", path.display());
            store.shared.blob(repository.find_blob(entry.id)?.content().into())?;
        }
        store.save(&State { files, ..State::default() })
    }

    /// What the change from `from` to `to` does that the path rules would have refused here, in words for its author.
    pub fn trespasses(&self, from: &Rev, to: &Rev) -> Result<Vec<String>> {
        let (store, guard, mut found) = (self.store()?, &self.0.guard, Vec::new());
        let is_open = |path: &Path| guard.allows(path) && !guard.locks(path);
        for Change { path, to, .. } in store.changes(from, to)? {
            if !is_open(path.as_ref()) {
                found.push(format!("The project's path rules do not let {} be changed; restore it.", path.display()));
            } else if let Some(link) = to.filter(|entry| entry.kind == Kind::Link)
                && !destination(path.as_ref(), &store.read(link)?).is_some_and(|to| is_open(&to))
            {
                found.push(format!("{} links to a denied path or out of the project; remove it.", path.display()));
            }
        }
        Ok(found)
    }

    /// `rev` without the files that are new since `base` and that rules from outside the tree, which no worker has, ignore.
    pub fn without_ignored(&self, base: &Rev, rev: &Rev) -> Result<Rev> {
        let (root, mut store) = (self.0.guard.root(), self.store()?);
        let outer = self.0.repository().map(|repository| repository.outer_rules()).unwrap_or_default();
        let is_ignored = |path: &Path| {
            let folders = path.ancestors().skip(1).map(|folder| root.join(folder));
            let own = Vec::from_iter(folders.filter_map(|folder| read_rules(&folder.join(".gitignore"), &folder)));
            let whole = root.join(path);
            let rule = |rules: &Gitignore| {
                let found = whole.starts_with(rules.path()).then(|| rules.matched_path_or_any_parents(&whole, false));
                found.filter(|found| !found.is_none()).map(|found| found.is_ignore())
            };
            own.iter().find_map(rule).is_none() && outer.iter().rev().find_map(rule) == Some(true)
        };
        let mut state = store.load(rev)?;
        for change in store.changes(base, rev)?.iter().filter(|it| it.from.is_none() && is_ignored(it.path.as_ref())) {
            state.files.remove(&change.path);
        }
        store.save(&state)
    }
}

/// A bundle's commit and its pack.
fn split(bundle: &[u8]) -> Option<(Oid, &[u8])> {
    let rest = bundle.strip_prefix(SIGNATURE.as_bytes())?;
    let (header, pack) = rest.split_at(rest.windows(2).position(|pair| pair == b"\n\n")?);
    let (tip, _) = str::from_utf8(header).ok()?.lines().last()?.split_once(' ')?;
    Some((tip.parse().ok()?, &pack[2..]))
}

/// The files of `tree`, if it is one that a scan of a folder could have given.
fn files_of(repository: &Repository, tree: Oid) -> Result<Files> {
    let (mut files, mut folders, mut entries) = (Files::new(), vec![(PathBuf::new(), tree)], 0);
    while let Some((folder, tree)) = folders.pop() {
        for entry in &repository.find_tree(tree)? {
            let (name, id) = (entry.name_bytes(), entry.id());
            let path = folder.join(OsStr::from_bytes(name));
            let is_special = matches!(&*name.to_ascii_lowercase(), b"" | b"." | b".." | b".git");
            let is_sound = !is_special && !name.contains(&b'/') && path.as_os_str().len() <= MAX_PATH_BYTES;
            ensure!(is_sound, "it holds the forbidden path {}", path.display());
            entries += 1;
            ensure!(entries <= MAX_ENTRIES, "it holds too many files");
            match [Kind::File, Kind::Program, Kind::Link].into_iter().find(|&kind| kind as i32 == entry.filemode()) {
                Some(kind) => drop(files.insert(path.into(), Entry { id, kind })),
                None if entry.kind() == Some(ObjectType::Tree) => folders.push((path, id)),
                None => bail!("{} is neither a file nor a folder", path.display()),
            }
        }
    }
    Ok(files)
}

/// Where the link at `path` leads, unless that may be outside the tree. A `..` after a name may, through another link.
fn destination(path: &Path, target: &[u8]) -> Option<PathBuf> {
    let (mut reached, mut descending) = (path.parent()?.to_owned(), false);
    for part in Path::new(OsStr::from_bytes(target)).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if !descending => reached.pop().then_some(())?,
            Component::Normal(name) => (reached, descending) = (reached.join(name), true),
            _ => return None,
        }
    }
    Some(reached)
}
