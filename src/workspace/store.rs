//! Byte-exact states of a project's files, kept durably in two private git repositories.
//!
//! Commands in a worktree can read the objects of `store.git`, so whatever they must not see is in `private.git`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{ObjectType, OdbLookupFlags, Oid, Repository};

use super::disk::{remove_all, sync, write_durably};
use super::scan::holds;
use crate::protocol::Rev;

/// The folder of the repository that worktrees may read.
pub const SHARED: &str = "store.git";
const PRIVATE: &str = "private.git";
/// The folder of stat caches and scratch files. Caches name objects, so they go when objects do.
pub const CACHES: &str = "stat";
/// The entries of a private tree that list [`State::unseen`] and [`State::closed`].
const LISTS: [&str; 2] = [".foxden-unseen", ".foxden-closed"];
/// libgit2 seeks no deltas for objects above `bigFileThreshold`, which keeps packing linear.
const CONFIG: &str = "[core]\nbare = true\nfsyncObjectFiles = true\nbigFileThreshold = 1\n[gc]\nauto = 0\n";
/// More objects than this are written as one pack, which costs one flush instead of one each.
const LOOSE_OBJECTS: usize = 16;
const FOLDER: u32 = 0o40000;
const PENDING_BYTES: usize = 16 << 20;

/// What a path holds. The values are git's modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File = 0o100644,
    Program = 0o100755,
    Link = 0o120000,
}

/// One version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: Oid,
    pub kind: Kind,
}

/// Files by their path from the root. Byte order is also the order of git's trees.
///
/// Where only a part of a tree matters, a path that ends in a slash stands for a whole folder that is stored already.
pub type Files = BTreeMap<OsString, Entry>;
/// Paths from the root.
pub type Paths = BTreeSet<OsString>;

/// What a [`Rev`] stands for.
#[derive(Default)]
pub struct State {
    /// What agents see and change.
    pub files: Files,
    /// Ignored and denied files, kept for undo alone.
    pub private: Files,
    /// Files and folders that were there but were not read. Nothing may be concluded from their absence.
    pub unseen: Paths,
    /// Those of the user's files that only they may read, which undo must not open to others.
    pub closed: Paths,
    /// The commit that the user had checked out.
    pub head: Option<String>,
}

/// One path that differs between two sets of files.
pub struct Change {
    pub path: OsString,
    pub from: Option<Entry>,
    pub to: Option<Entry>,
}

/// What turns `from` into `to`, in path order.
pub fn changes(from: &Files, to: &Files) -> Vec<Change> {
    let gone = from.keys().filter(|path| !to.contains_key(*path));
    let written = to.iter().filter(|(path, entry)| from.get(*path) != Some(entry)).map(|(path, _)| path);
    let change =
        |path: &OsString| Change { path: path.clone(), from: from.get(path).copied(), to: to.get(path).copied() };
    gone.chain(written).collect::<BTreeSet<_>>().into_iter().map(change).collect()
}

/// Whether `path` is one of `paths` or lies under one.
pub fn covers(paths: &Paths, path: &OsStr) -> bool {
    Path::new(path).components().as_path().ancestors().any(|path| paths.contains(path.as_os_str()))
}

/// Both repositories, open for one operation of one run.
pub struct Store {
    pub shared: Objects,
    pub private: Objects,
    /// Shared, so that only garbage collection waits for it.
    _lock: File,
}

impl Store {
    /// Opens the store under `state`, and makes it if it is missing.
    pub fn open(state: &Path, run: &str) -> Result<Self> {
        let lock = lock_file(state, "store.lock")?;
        lock.lock_shared()?;
        let open = |name| Objects::open(state.join(name), run);
        Ok(Self { shared: open(SHARED)?, private: open(PRIVATE)?, _lock: lock })
    }

    /// Stores `state` durably and keeps it until its run is forgotten. Equal states get equal ids.
    pub fn save(&mut self, state: &State) -> Result<Rev> {
        let mut message = String::from("Snapshot\n\n");
        let mut files = state.private.clone();
        for (name, paths) in LISTS.iter().zip([&state.unseen, &state.closed]).filter(|(_, paths)| !paths.is_empty()) {
            let list = Vec::from_iter(paths.iter().map(|path| path.as_bytes())).join(&0);
            files.insert(name.into(), Entry { id: self.private.blob(list)?, kind: Kind::File });
        }
        if !files.is_empty() {
            message += &format!("Private: {}\n", self.private.commit(&files, "Private files\n")?);
        }
        message.extend(state.head.iter().map(|head| format!("Head: {head}\n")));
        Ok(Rev(self.shared.commit(&state.files, &message)?.to_string()))
    }

    /// The state that `rev` names.
    pub fn load(&self, rev: &Rev) -> Result<State> {
        let files = self.shared.files(self.commit(rev)?.tree_id(), &|_, _| true)?;
        Ok(State { files, ..self.hidden(rev)? })
    }

    /// The same without its [`State::files`].
    pub fn hidden(&self, rev: &Rev) -> Result<State> {
        let commit = self.commit(rev)?;
        let mut state = State { head: field(&commit, "Head: ").map(String::from), ..State::default() };
        if let Some(id) = field(&commit, "Private: ") {
            state.private = self.private.files(self.private.repo.find_commit(id.parse()?)?.tree_id(), &|_, _| true)?;
        }
        for (name, paths) in LISTS.iter().zip([&mut state.unseen, &mut state.closed]) {
            let list = state.private.remove(OsStr::new(name)).map(|list| self.read(list)).transpose()?;
            paths.extend(split_paths(&list.unwrap_or_default()));
        }
        Ok(state)
    }

    /// What turns the files of `from` into those of `to`.
    pub fn changes(&self, from: &Rev, to: &Rev) -> Result<Vec<Change>> {
        Ok(changes(&self.apart(from, to)?, &self.apart(to, from)?))
    }

    /// The same with the private files, and without those that only came into view, as when an ignore rule goes.
    pub fn undoable(&self, from: &Rev, to: &Rev) -> Result<Vec<Change>> {
        let (State { private: mut before, unseen, .. }, mut after) = (self.hidden(from)?, self.hidden(to)?.private);
        before.extend(self.apart(from, to)?);
        after.extend(self.apart(to, from)?);
        Ok(changes(&before, &after).into_iter().filter(|it| it.from.is_some() || !covers(&unseen, &it.path)).collect())
    }

    /// The files of `rev`. Folders that are the same in `other` are not read.
    fn apart(&self, rev: &Rev, other: &Rev) -> Result<Files> {
        let other = self.commit(other)?.tree()?;
        let differs = |folder: &Path, id: Oid| !other.get_path(folder).is_ok_and(|twin| twin.id() == id);
        self.shared.files(self.commit(rev)?.tree_id(), &differs)
    }

    /// The files of `rev` that are not at or under `paths`. Only the folders above those are read.
    pub fn without(&self, rev: &Rev, paths: &Paths) -> Result<Files> {
        let mut files = self.shared.files(self.commit(rev)?.tree_id(), &|folder, _| holds(paths, folder))?;
        files.retain(|path, _| !covers(paths, path));
        Ok(files)
    }

    /// The commit that `rev` names. Its tree is [`State::files`].
    pub fn commit(&self, rev: &Rev) -> Result<git2::Commit<'_>> {
        let found = rev.0.parse().and_then(|id| self.shared.repo.find_commit(id));
        found.with_context(|| format!("snapshot {rev} is gone: its run was pruned, or the state folder was changed"))
    }

    /// The bytes of a file, or the target of a link.
    pub fn read(&self, entry: Entry) -> Result<Vec<u8>> {
        let blob = self.shared.repo.find_blob(entry.id).or_else(|_| self.private.repo.find_blob(entry.id));
        Ok(blob.context("a file is missing from the snapshot store")?.content().into())
    }

    /// Makes every file added so far durable.
    pub fn flush(&mut self) -> Result<()> {
        self.shared.flush().and_then(|()| self.private.flush()).context("cannot store a snapshot; is the disk full?")
    }

    /// Drops every ref of the run.
    pub fn forget(&self) -> Result<()> {
        [&self.shared, &self.private].iter().try_for_each(|objects| remove_all(&objects.refs))
    }

    /// Frees whatever no run keeps. Waits for operations under way, and holds up new ones.
    pub fn collect_garbage(state: &Path) -> Result<()> {
        let lock = lock_file(state, "store.lock")?;
        lock.lock()?;
        remove_all(&state.join(CACHES))?;
        sync(state)?;
        [SHARED, PRIVATE].iter().try_for_each(|name| Objects::open(state.join(name), "")?.repack())
    }
}

/// The rest of the line of a snapshot's message that starts with `name`.
fn field<'a>(commit: &'a git2::Commit, name: &str) -> Option<&'a str> {
    commit.message().ok()?.lines().find_map(|line| line.strip_prefix(name))
}

/// The paths of a list that is separated by NUL bytes.
pub fn split_paths(list: &[u8]) -> impl Iterator<Item = OsString> {
    list.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(|path| OsString::from_vec(path.into()))
}

/// A file to lock, not yet locked. The system frees the lock when its process dies.
pub fn lock_file(folder: &Path, name: &str) -> Result<File> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| File::create(folder.join(name)))
        .with_context(|| format!("cannot write to {}; free some space, or set FOXDEN_HOME", folder.display()))
}

/// One bare repository.
pub struct Objects {
    repo: Repository,
    /// The run's refs. They are written by renaming, as git's lock files would outlive a crash.
    refs: PathBuf,
    pending: HashMap<Oid, (ObjectType, Vec<u8>)>,
    pending_bytes: usize,
}

impl Objects {
    fn open(path: PathBuf, run: &str) -> Result<Self> {
        if !path.join("HEAD").exists() {
            ["objects/pack", "refs"].iter().try_for_each(|folder| fs::create_dir_all(path.join(folder)))?;
            write_durably(&path.join("config"), CONFIG.as_bytes())?;
            write_durably(&path.join("HEAD"), b"ref: refs/heads/none\n")?;
        }
        let repo = Repository::open_bare(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { repo, refs: path.join("refs/runs").join(run), pending: HashMap::new(), pending_bytes: 0 })
    }

    /// Links the packs in the folder `packs` into this repository, so that their files need no compressing.
    ///
    /// Packs never change, and a link outlives `git gc`. Where linking fails, the files are simply stored anew.
    pub fn borrow(&self, packs: &Path) -> Result<()> {
        let own = self.repo.path().join("objects/pack");
        for index in fs::read_dir(packs).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let link = |from: &Path| {
                let to = own.join(from.file_name().unwrap_or_default());
                fs::hard_link(from, &to).is_ok() || to.exists()
            };
            let whole = index.extension().is_some_and(|it| it == "idx")
                && index.file_name().is_some_and(|name| name.as_bytes().starts_with(b"pack-"));
            if whole && link(&index.with_extension("pack")) {
                link(&index);
            }
        }
        sync(&own)?;
        Ok(self.repo.odb()?.refresh()?)
    }

    /// Adds a file's bytes. They can be read, and are durable, after the next commit.
    pub fn blob(&mut self, bytes: Vec<u8>) -> Result<Oid> {
        self.put(ObjectType::Blob, bytes)
    }

    /// Its objects, which several threads may read at once.
    pub fn odb(&self) -> Result<git2::Odb<'_>> {
        Ok(self.repo.odb()?)
    }

    /// Points the run's ref `name` at `rev`.
    pub fn set_ref(&self, name: &str, rev: &Rev) -> Result<()> {
        match self.get_ref(name) {
            Some(old) if old == *rev => Ok(()),
            _ => write_durably(&self.refs.join(name), format!("{rev}\n").as_bytes()),
        }
    }

    /// Where the run's ref `name` points.
    pub fn get_ref(&self, name: &str) -> Option<Rev> {
        fs::read_to_string(self.refs.join(name)).ok().map(|text| Rev(text.trim().into()))
    }

    /// Keeps `rev` for this run, and says since when it has been kept.
    pub fn keep(&self, rev: &Rev) -> Result<std::time::SystemTime> {
        let name = format!("revs/{rev}");
        self.set_ref(&name, rev)?;
        Ok(fs::metadata(self.refs.join(name))?.modified()?)
    }

    fn put(&mut self, kind: ObjectType, bytes: Vec<u8>) -> Result<Oid> {
        let id = Oid::hash_object(kind, &bytes)?;
        self.add(id, kind, bytes).map(|()| id)
    }

    /// Adds an object whose `id` is known already.
    pub fn add(&mut self, id: Oid, kind: ObjectType, bytes: Vec<u8>) -> Result<()> {
        if !self.repo.odb()?.exists_ext(id, OdbLookupFlags::NO_REFRESH) {
            self.pending_bytes += bytes.len();
            self.pending.insert(id, (kind, bytes));
        }
        if self.pending_bytes > PENDING_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        let odb = self.repo.odb()?;
        if self.pending.len() <= LOOSE_OBJECTS {
            return Ok(self.pending.drain().try_for_each(|(_, (kind, bytes))| odb.write(kind, &bytes).map(drop))?);
        }
        let staging = Repository::open_bare(self.repo.path())?;
        let memory = git2::Odb::new()?;
        memory.add_new_mempack_backend(1)?;
        staging.set_odb(&memory)?;
        let mut pack = staging.packbuilder()?;
        for (_, (kind, bytes)) in self.pending.drain() {
            pack.insert_object(memory.write(kind, &bytes)?, None)?;
        }
        pack.write(&self.repo.path().join("objects/pack"), 0)?;
        Ok(odb.refresh()?)
    }

    fn commit(&mut self, files: &Files, message: &str) -> Result<Oid> {
        let files: Vec<_> = files.iter().map(|(path, entry)| (path.as_bytes(), *entry)).collect();
        let (tree, who) = (self.tree(&files, 0)?, "foxden <foxden@localhost> 0 +0000");
        let id =
            self.put(ObjectType::Commit, format!("tree {tree}\nauthor {who}\ncommitter {who}\n\n{message}").into())?;
        self.flush().context("cannot store a snapshot; is the disk full?")?;
        self.keep(&Rev(id.to_string()))?;
        Ok(id)
    }

    /// Writes the tree of `files`, whose paths all start with the same folder of `skip` bytes.
    fn tree(&mut self, files: &[(&[u8], Entry)], skip: usize) -> Result<Oid> {
        let name = |path: &[u8]| path[skip..].iter().position(|&byte| byte == b'/').map_or(path.len(), |at| skip + at);
        let mut bytes = Vec::new();
        for group in files.chunk_by(|(a, _), (b, _)| a[..name(a)] == b[..name(b)]) {
            let (path, entry) = group[0];
            let end = name(path);
            let (mode, id) = match &path[end..] {
                b"" => (entry.kind as u32, entry.id),
                b"/" => (FOLDER, entry.id),
                _ => (FOLDER, self.tree(group, end + 1)?),
            };
            bytes.extend([format!("{mode:o} ").as_bytes(), &path[skip..end], b"\0", id.as_bytes()].concat());
        }
        self.put(ObjectType::Tree, bytes)
    }

    /// The files of `tree`, looking only into the folders that `open` asks for.
    fn files(&self, tree: Oid, open: &dyn Fn(&Path, Oid) -> bool) -> Result<Files> {
        let (mut files, mut folders) = (Vec::new(), vec![(PathBuf::new(), tree)]);
        while let Some((folder, tree)) = folders.pop() {
            for entry in &self.repo.find_tree(tree)? {
                let (path, id) = (folder.join(OsStr::from_bytes(entry.name_bytes())), entry.id());
                match [Kind::File, Kind::Program, Kind::Link].into_iter().find(|&it| it as i32 == entry.filemode()) {
                    Some(kind) => files.push((path.into(), Entry { id, kind })),
                    None if open(&path, id) => folders.push((path, id)),
                    None => files.push((path.join("").into(), Entry { id, kind: Kind::File })),
                }
            }
        }
        Ok(files.into_iter().collect())
    }

    /// Puts what the refs reach into one pack, and only then deletes the rest.
    fn repack(self) -> Result<()> {
        let (objects, mut walk, mut pack) =
            (self.repo.path().join("objects"), self.repo.revwalk()?, self.repo.packbuilder()?);
        walk.push_glob("refs/runs/*")?;
        pack.insert_walk(&mut walk)?;
        if pack.object_count() > 0 {
            pack.write(&objects.join("pack"), 0)?;
        }
        let kept = pack.name()?.map(|name| OsString::from(format!("pack-{name}")));
        for entry in fs::read_dir(&objects)?.chain(fs::read_dir(objects.join("pack"))?) {
            let path = entry?.path();
            if !path.ends_with("pack") && path.file_stem() != kept.as_deref() {
                remove_all(&path)?;
            }
        }
        Ok(())
    }
}
