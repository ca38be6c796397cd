//! Private copies of the project for agents to work in.
//!
//! A worktree's folder holds `tree`, the layers of its overlays, and a manifest that exists only while it is whole.
//! A large tree that is done with is set aside as a spare, since changing it costs less than writing another.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::disk::{self, FILE_BYTES, Owner};
use super::scan::{Class, Found, LITTER, Scan, vouch};
use super::store::{CACHES, Files, Paths, SHARED, State, Store, changes, covers};
use super::warm::{Seeder, Seeds, built_at};
use super::{LARGE, Workspace, file_name, names};
use crate::protocol::Rev;
use crate::safety::Mount;

const MANIFEST: &str = "manifest.json";
const SET_UP: &str = "set-up";
/// Begins the name of a spare's folder, and of no worktree's.
const SPARE: &str = ".spare-";
/// Where a worktree's git finds the store's objects.
const OBJECTS: &str = ".git/shared";
const GIT_CONFIG: &str = "[core]\nrepositoryformatversion = 0\nautocrlf = false\n\
    [user]\nname = foxden\nemail = foxden@localhost\n[commit]\ngpgsign = false\n[gc]\nauto = 0\n";

#[derive(Clone, Serialize, Deserialize)]
struct Manifest {
    /// What was last written to the tree. Its files count whatever the ignore rules say.
    written: Rev,
    seeds: Seeds,
    /// Whether commands see the tree at the project's own path.
    mounted: bool,
    /// When the user last built in a folder that is shared through an overlay.
    built: Option<SystemTime>,
}

/// A private copy of the project. Its `.git` is for the agent alone: foxden writes it and never reads it.
#[derive(Clone)]
pub struct Worktree {
    workspace: Workspace,
    name: String,
    home: PathBuf,
    tree: PathBuf,
    mounts: Vec<Mount>,
}

impl Workspace {
    /// The worktree `name` as it is; else made anew, with the work saved under that name or else from `start`.
    ///
    /// `copy` holds paths or globs of ignored or denied files that a new worktree gets as well.
    /// `mounted` says that the sandbox can mount, so that commands see the worktree at the project's own path.
    pub fn worktree(&self, name: &str, start: &Rev, copy: &[String], mounted: bool) -> Result<Worktree> {
        let mut worktree = self.locate(file_name(name));
        // A run may be resumed where mounts work differently.
        if worktree.manifest().is_ok_and(|manifest| manifest.mounted != mounted) {
            worktree.clone().remove()?;
        }
        if !worktree.is_whole() {
            worktree.create(start, copy, mounted).with_context(|| format!("cannot make the worktree {name}"))?;
        }
        let (root, from) = (self.0.guard.root(), self.0.state.join(SHARED).join("objects"));
        if mounted {
            worktree.mounts = worktree.manifest()?.seeds.mounts(root, &worktree.home);
        }
        worktree.mounts.push(Mount::Bind { from, to: root.join(OBJECTS), writable: false });
        Ok(worktree)
    }

    /// The files of the worktree `name`, or the last that it had. Whoever works there is not disturbed.
    pub fn peek(&self, name: &str) -> Result<Option<Rev>> {
        let (worktree, mut store) = (self.locate(file_name(name)), self.store()?);
        match worktree.manifest().and_then(|manifest| worktree.scan(&mut store, &manifest)) {
            // A worktree loses its manifest before its files, so one that still has it was whole all along.
            Ok(state) if worktree.is_whole() => store.save(&state).map(Some),
            _ => Ok(store.shared.get_ref(&worktree.work_ref())),
        }
    }

    /// Removes the worktree `name`, if there is one, after saving its work.
    pub fn remove_worktree(&self, name: &str) -> Result<()> {
        self.locate(file_name(name)).remove()
    }

    /// Removes every worktree of the run, each after saving its work. One that cannot be saved stays.
    pub fn clear(&self) -> Result<()> {
        std::thread::scope(|scope| {
            let in_use = self.all().into_iter().filter(|worktree| !worktree.is_spare());
            let removals: Vec<_> = in_use.map(|worktree| scope.spawn(|| worktree.remove())).collect();
            removals.into_iter().try_for_each(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        let spares = self.all();
        spares.iter().try_for_each(|spare| disk::remove_all(&spare.cache()))?;
        if !spares.is_empty() {
            disk::discard(&self.homes(), &self.0.state.join("trash"))?;
        }
        disk::remove_all(&self.homes())
    }

    fn all(&self) -> Vec<Worktree> {
        let homes = fs::read_dir(self.homes()).into_iter().flatten().flatten();
        homes.map(|home| self.locate(home.file_name().to_string_lossy().into())).collect()
    }

    fn homes(&self) -> PathBuf {
        self.0.state.join("worktrees").join(&self.0.run)
    }

    fn locate(&self, name: String) -> Worktree {
        let home = self.homes().join(&name);
        Worktree { workspace: self.clone(), name, tree: home.join("tree"), home, mounts: Vec::new() }
    }
}

impl Worktree {
    /// Where its files are, as seen from outside the sandbox.
    pub fn path(&self) -> &Path {
        &self.tree
    }

    /// Whether its folder has not been set up since it was made.
    pub fn is_new(&self) -> bool {
        !self.home.join(SET_UP).exists()
    }

    /// Records that setting it up has finished.
    pub fn mark_set_up(&self) -> Result<()> {
        self.overlook_oversized()?;
        disk::write_durably(&self.home.join(SET_UP), b"")
    }

    /// What the sandbox mounts for its commands. Where it cannot mount, only what git must be able to read.
    pub fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }

    /// Its files now, without ignored, denied and generated ones.
    ///
    /// Take one before each check: this is also when a build that the user made meanwhile is noticed.
    pub fn snapshot(&self) -> Result<Rev> {
        let mut store = self.workspace.store()?;
        let mut manifest = self.manifest()?;
        let state = self.scan(&mut store, &manifest)?;
        let rev = store.save(&state)?;
        store.shared.set_ref(&self.work_ref(), &rev)?;
        if self.outdate_builds(&mut manifest, &state.files) {
            self.set_manifest(&manifest)?;
        }
        Ok(rev)
    }

    /// Whether it holds ignored or denied files, which a check can see and a snapshot cannot.
    pub fn has_hidden_files(&self) -> Result<bool> {
        Ok(self.list()?.iter().any(|it| matches!(it.class, Class::Ignored | Class::Denied)))
    }

    /// Its new files that would be delivered, were they not too large for a snapshot.
    pub fn oversized(&self) -> Result<Vec<String>> {
        let files = self.list()?.into_iter().filter(|it| it.class == Class::Source && it.meta.len() > FILE_BYTES);
        Ok(names(files.map(|file| file.path)))
    }

    /// Has those count as ignored from now on, since setup or a check made them.
    pub fn overlook_oversized(&self) -> Result<()> {
        let (oversized, mut manifest) = (self.oversized()?, self.manifest()?);
        manifest.seeds.all.extend(oversized.iter().map(Into::into));
        if oversized.is_empty() { Ok(()) } else { self.set_manifest(&manifest) }
    }

    fn list(&self) -> Result<Vec<Found>> {
        let manifest = self.manifest()?;
        let tracked: Paths = self.workspace.store()?.load(&manifest.written)?.files.into_keys().collect();
        Scan { seeded: &manifest.seeds.all, ..Scan::new(&self.workspace.0, &self.tree, &tracked) }.list(None, None)
    }

    /// Makes its files those of `to`, touching only those that differ, and makes `to` its git's HEAD.
    pub fn reset(&self, to: &Rev) -> Result<()> {
        let mut store = self.workspace.store()?;
        let mut manifest = self.manifest()?;
        let now = self.scan(&mut store, &manifest)?;
        let (now, files) = (store.save(&now)?, store.load(to)?.files);
        // Until the tree is whole again, a crash leaves only the ref, from which the worktree is made anew.
        store.shared.set_ref(&self.work_ref(), to)?;
        self.retire()?;
        disk::apply(&store, &self.tree, &store.changes(&now, to)?, Owner::Worktree)?;
        self.write_git(&store, to, manifest.mounted)?;
        self.outdate_builds(&mut manifest, &files);
        self.set_manifest(&Manifest { written: to.clone(), ..manifest })
    }

    /// Saves its work to a ref, then deletes it with its build outputs, or makes it a spare.
    pub fn remove(self) -> Result<()> {
        let _retiring = self.workspace.0.retiring.read();
        if self.is_whole() {
            let unsaved = || format!("{} stays, as its work cannot be saved", self.tree.display());
            let rev = self.snapshot().with_context(unsaved)?;
            self.retire()?;
            let spare = self.workspace.locate(format!("{SPARE}{}", self.name));
            if self.workspace.files(&rev)?.len() >= LARGE && spare.take_over(&self) {
                return Ok(());
            }
        }
        disk::remove_all(&self.cache())?;
        disk::remove_all(&self.home)
    }

    /// Moves the folder and the stat cache of `other` here, unless another thread has been quicker.
    fn take_over(&self, other: &Self) -> bool {
        fs::rename(&other.home, &self.home).inspect(|()| _ = fs::rename(other.cache(), self.cache())).is_ok()
    }

    fn create(&self, start: &Rev, copy: &[String], mounted: bool) -> Result<()> {
        let mut store = self.workspace.store()?;
        let written = store.shared.get_ref(&self.work_ref()).unwrap_or_else(|| start.clone());
        let files = store.load(&written)?.files;
        let (found, user) = self.workspace.scan(&mut store)?;
        let root = self.workspace.0.guard.root();
        disk::remove_all(&self.home)?;
        // A task often starts just as the one that it waited for is cleared away.
        drop((files.len() >= LARGE).then(|| self.workspace.0.retiring.write()));
        let reused = self.workspace.all().iter().any(|it| it.is_spare() && self.take_over(it));
        fs::create_dir_all(&self.tree)?;
        let seeder = Seeder { guard: &self.workspace.0.guard, home: &self.home, tree: &self.tree, mounted };
        let sources = found.iter().filter(|it| files.contains_key(&it.path));
        seeder.check_room(sources.clone().filter(|_| !reused).map(|it| it.meta.len().next_multiple_of(4096)).sum())?;
        // At the project's own path, a file with the user's bytes and the user's time needs no rebuilding.
        let same = sources.filter(|it| mounted && files.get(&it.path) == user.files.get(&it.path));
        let times: HashMap<_, _> = same.filter_map(|it| Some((&*it.path, it.meta.modified().ok()?))).collect();
        let paths: Paths = files.keys().cloned().collect();
        let scan = Scan::new(&self.workspace.0, &self.tree, &paths);
        if reused {
            self.refit(&mut store, &scan, &files, &times)?;
        } else {
            disk::populate(&store, &self.tree, &files, &times)?;
        }
        if files.len() >= LARGE {
            vouch(&scan.list(None, None)?, &files, &self.cache())?;
        }
        let seeds = seeder.seed(&found, &paths, copy)?;
        self.write_git(&store, start, mounted)?;
        self.set_manifest(&Manifest { written, built: built_at(root, &seeds), seeds, mounted })
    }

    /// Makes a spare what a new folder with `files` would be. Those without one of the `times` get the present.
    fn refit(&self, store: &mut Store, scan: &Scan, files: &Files, times: &HashMap<&OsStr, SystemTime>) -> Result<()> {
        let mut layers = fs::read_dir(&self.home)?.flatten().map(|it| it.path()).filter(|path| *path != self.tree);
        layers.try_for_each(|path| disk::remove_all(&path))?;
        let found = scan.list(None, None)?;
        let mut had = scan.record(store, &found, Some(&self.cache()))?.files;
        let litter: Paths = found.into_iter().map(|it| it.path).filter(|path| !had.contains_key(path)).collect();
        litter.iter().try_for_each(|path| disk::remove_all(&self.tree.join(path)))?;
        had.retain(|path, _| !covers(&litter, path));
        disk::apply(store, &self.tree, &changes(&had, files), Owner::Worktree)?;
        for Found { path, meta, .. } in scan.list(None, None)?.iter().filter(|it| it.meta.is_file()) {
            let time = times.get(&**path).copied().unwrap_or_else(SystemTime::now);
            if meta.modified()? != time {
                disk::open(&self.tree, path)?.set_modified(time)?;
            }
        }
        disk::sync_disk(&self.tree)
    }

    fn scan(&self, store: &mut Store, manifest: &Manifest) -> Result<State> {
        let tracked: Paths = store.load(&manifest.written)?.files.into_keys().collect();
        let scan = Scan { seeded: &manifest.seeds.all, ..Scan::new(&self.workspace.0, &self.tree, &tracked) };
        let mut found = scan.list(None, None)?;
        found.retain(|it| tracked.contains(&it.path) || !manifest.seeds.all.contains(&it.path));
        let state = scan.record(store, &found, Some(&self.cache()))?;
        // What a command made unreadable would otherwise count as deleted.
        if state.unseen.iter().filter(|path| disk::open_up(&self.tree, path).unwrap_or(false)).count() > 0 {
            return self.scan(store, manifest);
        }
        let lost = |path: &&_| tracked.contains(*path) && !self.tree.join(path).is_dir();
        if let Some(path) = state.unseen.iter().find(lost) {
            bail!("{} is unreadable or larger than {} MiB; restore or delete it", path.display(), FILE_BYTES >> 20);
        }
        Ok(State { files: state.files, ..State::default() })
    }

    /// An overlay shows the user's later builds too, and build tools would take them for builds of these files.
    /// So after such a build the files become newer than it. Says whether there was one.
    fn outdate_builds(&self, manifest: &mut Manifest, files: &Files) -> bool {
        let built = built_at(self.workspace.0.guard.root(), &manifest.seeds);
        let rebuilt = std::mem::replace(&mut manifest.built, built) != built;
        for file in files.keys().take_while(|_| rebuilt).filter_map(|path| disk::open(&self.tree, path).ok()) {
            file.set_modified(SystemTime::now()).ok();
        }
        rebuilt
    }

    /// Replaces `.git` with one whose HEAD and index are `rev`.
    fn write_git(&self, store: &Store, rev: &Rev, mounted: bool) -> Result<()> {
        let git = self.home.join(".git");
        disk::remove_all(&git)?;
        ["objects/info", "refs/heads", "info", "hooks"].iter().try_for_each(|it| fs::create_dir_all(git.join(it)))?;
        let files = [
            ("HEAD", "ref: refs/heads/work\n"),
            ("config", GIT_CONFIG),
            ("refs/heads/work", &format!("{rev}\n")),
            ("objects/info/alternates", "../shared\n"),
            ("info/exclude", &LITTER.join("\n")),
            // The files are byte for byte as in the commit, so no conversion applies.
            ("info/attributes", "* -text -filter -ident -working-tree-encoding\n"),
        ];
        files.iter().try_for_each(|(name, text)| fs::write(git.join(name), text))?;
        if mounted {
            fs::create_dir(self.home.join(OBJECTS))?;
        } else {
            std::os::unix::fs::symlink(self.workspace.0.state.join(SHARED).join("objects"), self.home.join(OBJECTS))?;
        }
        let mut index = git2::Index::open(&git.join("index"))?;
        index.read_tree(&store.commit(rev)?.tree()?)?;
        index.write()?;
        disk::remove_all(&self.tree.join(".git"))?;
        Ok(fs::rename(git, self.tree.join(".git"))?)
    }

    fn is_spare(&self) -> bool {
        self.name.starts_with(SPARE)
    }

    fn is_whole(&self) -> bool {
        self.manifest().is_ok() && self.tree.is_dir()
    }

    fn retire(&self) -> Result<()> {
        fs::remove_file(self.home.join(MANIFEST))?;
        disk::sync(&self.home)
    }

    fn manifest(&self) -> Result<Manifest> {
        let bytes =
            fs::read(self.home.join(MANIFEST)).with_context(|| format!("the worktree {} is gone", self.name))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    fn set_manifest(&self, manifest: &Manifest) -> Result<()> {
        disk::write_durably(&self.home.join(MANIFEST), &serde_json::to_vec(manifest)?)
    }

    fn work_ref(&self) -> String {
        format!("work/{}", self.name)
    }

    fn cache(&self) -> PathBuf {
        self.workspace.0.state.join(CACHES).join(format!("{}.{}", self.workspace.0.run, self.name))
    }
}
