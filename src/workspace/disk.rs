//! Reads and writes the files of a tree, never through a symbolic link.
//!
//! Every path is opened one part at a time, so a command that swaps a folder for a link cannot lead us outside.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use git2::{ObjectType, Oid};
use rustix::fs::{
    Access, AtFlags, Mode, OFlags, access, chmodat, mkdirat, openat, readlinkat, renameat, symlinkat, unlinkat,
};
use rustix::io::Errno;

use super::store::{Change, Entry, Files, Kind, Paths, Store};
use crate::protocol::{Halt, Verdict};
use crate::safety::Guard;
pub use crate::safety::remove_all;
use crate::supervise::in_parallel;

/// Larger files are in no snapshot.
pub const FILE_BYTES: u64 = 32 << 20;
/// A worktree that gets more files than this is flushed as a whole.
const FLUSHED_ALONE: usize = 64;
const READ: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

impl Kind {
    /// The kind of a file or link.
    pub fn of(meta: &Metadata) -> Self {
        match (meta.is_symlink(), meta.mode() & 0o100) {
            (true, _) => Self::Link,
            (_, 0) => Self::File,
            _ => Self::Program,
        }
    }
}

/// Opens the folder that holds `path`, making it if `make`, and gives the last part of the path with it.
pub fn parent<'a>(root: &Path, path: &'a OsStr, make: bool) -> io::Result<(File, &'a OsStr)> {
    let mut parts = Path::new(path).iter();
    let name = parts.next_back().ok_or(ErrorKind::InvalidInput)?;
    let folder = parts.try_fold(File::open(root)?, |folder, part| {
        if make && mkdirat(&folder, part, Mode::from_raw_mode(0o777)).is_err_and(|error| error == Errno::ACCESS) {
            return Err(Errno::ACCESS);
        }
        let opened = openat(&folder, part, READ | OFlags::DIRECTORY, Mode::empty());
        opened.map(File::from).map_err(|error| if error == Errno::LOOP { Errno::NOTDIR } else { error })
    })?;
    Ok((folder, name))
}

/// Opens a file for reading.
pub fn open(root: &Path, path: &OsStr) -> io::Result<File> {
    let (folder, name) = parent(root, path, false)?;
    Ok(openat(folder, name, READ, Mode::empty())?.into())
}

/// Lets the owner read a file, or use a folder, and says whether they could not before.
pub fn open_up(root: &Path, path: &OsStr) -> io::Result<bool> {
    let ((folder, name), meta) = (parent(root, path, false)?, root.join(path).symlink_metadata()?);
    let mode = meta.mode() | if meta.is_dir() { 0o700 } else { 0o400 };
    if mode != meta.mode() {
        chmodat(folder, name, Mode::from_raw_mode(mode as _), AtFlags::empty())?;
    }
    Ok(root.join(path).symlink_metadata()?.mode() != meta.mode())
}

/// The bytes of a file or the target of a link; `None` if there is neither.
pub fn read(root: &Path, path: &OsStr) -> io::Result<Option<(Kind, Vec<u8>)>> {
    let file = match open(root, path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
            let (folder, name) = parent(root, path, false)?;
            return Ok(Some((Kind::Link, readlinkat(folder, name, Vec::new())?.into_bytes())));
        }
        file => file?,
    };
    let meta = file.metadata()?;
    if meta.is_dir() {
        return Ok(None);
    } else if !meta.is_file() || meta.len() > FILE_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(meta.len() as usize);
    // Through `take`, the standard library does not ask for the size again.
    (&file).take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(Some((Kind::of(&meta), bytes)))
}

/// The version that is at `path` now, with its bytes.
pub fn read_entry(root: &Path, path: &OsStr) -> io::Result<Option<(Entry, Vec<u8>)>> {
    let Some((kind, bytes)) = read(root, path)? else { return Ok(None) };
    let id = Oid::hash_object(ObjectType::Blob, &bytes).map_err(io::Error::other)?;
    Ok(Some((Entry { id, kind }, bytes)))
}

/// The same without them.
pub fn look(root: &Path, path: &OsStr) -> Result<Option<Entry>> {
    Ok(read_entry(root, path)?.map(|(entry, _)| entry))
}

/// The paths of `changes` that cannot be made without losing something else. One that is made already is no obstacle.
pub fn obstacles(root: &Path, changes: &[Change]) -> Vec<OsString> {
    let removed: Paths = changes.iter().filter(|change| change.to.is_none()).map(|it| it.path.clone()).collect();
    let stays = |path: &Path| {
        !removed.contains(path.as_os_str()) && root.join(path).symlink_metadata().is_ok_and(|meta| !meta.is_dir())
    };
    let has_room = |path: &Path| {
        let inside = ignore::WalkBuilder::new(root.join(path)).standard_filters(false).build();
        !path.ancestors().skip(1).any(stays)
            && (path.ancestors().any(|above| removed.contains(above.as_os_str()))
                || !inside.flatten().any(|entry| entry.path().strip_prefix(root).is_ok_and(stays)))
    };
    let is_free = |change: &&Change| match look(root, &change.path) {
        Ok(now) if now == change.to => true,
        Ok(now) => now == change.from && (now.is_some() || has_room(change.path.as_ref())),
        Err(_) => false,
    };
    changes.iter().filter(|change| !is_free(change)).map(|change| change.path.clone()).collect()
}

/// Fails if a read-only folder would stop `changes` half way.
pub fn ensure_writable(root: &Path, changes: &[Change]) -> Result<()> {
    for change in changes {
        let path = root.join(&change.path);
        let folder = path.ancestors().skip(1).find(|folder| folder.is_dir()).unwrap_or(root);
        if access(folder, Access::WRITE_OK) == Err(Errno::ACCESS) {
            let reason =
                format!("{} is read-only, so no file was changed; make it writable, and try again", folder.display());
            return Err(Halt { verdict: Verdict::Aborted, reason }.into());
        }
    }
    Ok(())
}

/// Whose tree is written to.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    /// The user's: no file may ever be seen half written, even after a power cut. Denied files, and these, are
    /// made for them alone.
    User(&'a Guard, &'a Paths),
    /// Ours: whatever is in the way goes.
    Worktree,
}

/// Makes `changes` under `root`, durably and each file atomically.
pub fn apply(store: &Store, root: &Path, changes: &[Change], owner: Owner) -> Result<()> {
    let flush_each = matches!(owner, Owner::User(..)) || changes.len() <= FLUSHED_ALONE;
    let failed = |change: &Change| format!("cannot change {}", root.join(&change.path).display());
    for change in changes.iter().filter(|change| change.to.is_none()) {
        delete(root, change.path.as_ref()).with_context(|| failed(change))?;
    }
    for (change, entry) in changes.iter().filter_map(|change| Some((change, change.to?))) {
        if !look(root, &change.path).is_ok_and(|now| now == Some(entry)) {
            write(root, &change.path, entry, &store.read(entry)?, owner, flush_each).with_context(|| failed(change))?;
        }
    }
    if !flush_each {
        return sync_disk(root);
    }
    let folders: BTreeSet<_> = changes.iter().flat_map(|change| Path::new(&change.path).ancestors()).collect();
    let mut folders = folders.into_iter().filter_map(|path| parent(root, path.as_os_str(), false).ok());
    Ok(folders.try_for_each(|(folder, _)| folder.sync_all())?)
}

/// Writes `files` into the empty folder `root` on every core, in a tenth of [`apply`]'s calls. Those in `times` get
/// that time.
pub fn populate(store: &Store, root: &Path, files: &Files, times: &HashMap<&OsStr, SystemTime>) -> Result<()> {
    let (links, plain): (Vec<_>, Vec<_>) = files.iter().partition(|(_, entry)| entry.kind == Kind::Link);
    let (objects, folders) = (
        store.shared.odb()?,
        Vec::from_iter(plain.chunk_by(|(a, _), (b, _)| Path::new(a).parent() == Path::new(b).parent())),
    );
    let written = in_parallel(&folders, |files| {
        fs::create_dir_all(root.join(files[0].0).parent().unwrap_or(root))?;
        for (name, entry) in *files {
            let mode = if entry.kind == Kind::Program { 0o777 } else { 0o666 };
            let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(root.join(name))?;
            file.write_all(objects.read(entry.id).context("a file is missing from the snapshot store")?.data())?;
            times.get(name.as_os_str()).map_or(Ok(()), |time| file.set_modified(*time))?;
        }
        Ok(())
    });
    written.into_iter().collect::<Result<()>>()?;
    // Links come last, so that no path leads through one, even on a disk that ignores case.
    let links =
        Vec::from_iter(links.iter().map(|&(name, &entry)| Change { path: name.clone(), from: None, to: Some(entry) }));
    apply(store, root, &links, Owner::Worktree)?;
    if files.len() > FLUSHED_ALONE {
        return sync_disk(root);
    }
    let paths: BTreeSet<_> = plain.iter().flat_map(|(name, _)| Path::new(name).ancestors()).collect();
    paths.into_iter().try_for_each(|path| sync(&root.join(path)))
}

/// Deletes a file, and the folders that this leaves empty.
fn delete(root: &Path, path: &Path) -> Result<()> {
    let unlink = |path: &Path, flags| -> io::Result<()> {
        let (folder, name) = parent(root, path.as_os_str(), false)?;
        Ok(unlinkat(folder, name, flags)?)
    };
    if read(root, path.as_os_str())?.is_some() {
        unlink(path, AtFlags::empty())?;
    }
    path.ancestors().skip(1).find(|folder| unlink(folder, AtFlags::REMOVEDIR).is_err());
    Ok(())
}

fn write(root: &Path, path: &OsStr, entry: Entry, bytes: &[u8], owner: Owner, flush: bool) -> Result<()> {
    let (folder, name) = match (parent(root, path, true), owner) {
        (Err(error), Owner::Worktree) if error.kind() == ErrorKind::NotADirectory => {
            Path::new(path)
                .ancestors()
                .skip(1)
                .filter(|above| *above != "")
                .try_for_each(|above| delete(root, above))?;
            parent(root, path, true)?
        }
        (found, _) => found?,
    };
    // The name is the same on a second try, which so clears up after the first.
    let temporary = format!(".foxden-{}", entry.id);
    unlinkat(&folder, &temporary, AtFlags::empty()).ok();
    let old = open(root, path).and_then(|file| file.metadata()).ok();
    if old.as_ref().is_some_and(Metadata::is_dir) {
        match owner {
            Owner::User(..) => remove_hollow(&root.join(path))?,
            Owner::Worktree => remove_all(&root.join(path))?,
        }
    }
    if entry.kind == Kind::Link {
        symlinkat(OsStr::from_bytes(bytes), &folder, &temporary)?;
    } else {
        let secret =
            matches!(owner, Owner::User(guard, closed) if guard.denies(path.as_ref()) || closed.contains(path));
        let mode = if entry.kind == Kind::Program { 0o777 } else { 0o666 } & if secret { 0o700 } else { 0o777 };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&folder, &temporary, flags, Mode::from_raw_mode(mode))?);
        let filled = fill(&mut file, path.as_ref(), entry.kind, bytes, old.filter(Metadata::is_file), flush);
        filled.inspect_err(|_| _ = unlinkat(&folder, &temporary, AtFlags::empty()))?;
    }
    Ok(renameat(&folder, &temporary, &folder, name)?)
}

/// Removes a folder that holds nothing but folders.
fn remove_hollow(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten().filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())) {
        remove_hollow(&entry.path())?;
    }
    fs::remove_dir(folder)
}

/// Writes the successor of the file `old`, with the same owner and permissions.
fn fill(file: &mut File, path: &Path, kind: Kind, bytes: &[u8], old: Option<Metadata>, flush: bool) -> io::Result<()> {
    if let Some(old) = &old {
        let mode = match (Kind::of(old) == kind, kind) {
            (true, _) => old.mode(),
            (_, Kind::Program) => old.mode() | (old.mode() & 0o444) >> 2,
            _ => old.mode() & !0o111,
        };
        std::os::unix::fs::fchown(&*file, Some(old.uid()), Some(old.gid())).ok();
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
    }
    file.write_all(bytes)?;
    // Python trusts its bytecode while the source has the same size and the same time in whole seconds.
    if let Some(old) = old.filter(|_| path.extension().is_some_and(|it| it == "py")) {
        file.set_modified(SystemTime::now().max(old.modified()? + Duration::from_secs(1)))?;
    }
    if flush { file.sync_all() } else { Ok(()) }
}

/// Replaces one of foxden's own files, atomically and durably.
pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        let new = folder.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(folder)?;
        // Git passes over a name that ends in `.lock`, should a crash leave it among the refs.
        let mut file = tempfile::Builder::new().suffix(".lock").tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        folder.ancestors().take(new + 1).try_for_each(sync)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Flushes a file, or the names in a folder.
pub fn sync(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}

/// Flushes the whole file system that holds `path`.
pub fn sync_disk(path: &Path) -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(File::open(path)?)?;
    #[cfg(not(target_os = "linux"))]
    rustix::fs::sync();
    sync(path)
}

/// Moves a large folder to `trash`, and has a process of its own empty that, which can take a minute.
pub fn discard(folder: &Path, trash: &Path) -> Result<()> {
    fs::create_dir_all(trash)?;
    fs::rename(folder, trash.join(fastrand::u64(..).to_string()))?;
    let mut remover = Command::new("sh");
    remover.args(["-c", r#"rm -rf "$0"/* || { chmod -R u+rwx "$0"; rm -rf "$0"/*; }"#]).arg(trash).current_dir("/");
    match remover.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn() {
        Ok(mut child) => drop(std::thread::spawn(move || child.wait())),
        Err(_) => remove_all(trash)?,
    }
    Ok(())
}
