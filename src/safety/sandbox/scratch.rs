//! Temporary folders that are cleared away even after a crash.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

/// Long enough for a new folder's owner to have locked it.
const GRACE: Duration = Duration::from_secs(60);

/// A folder that is deleted on drop. It is locked until then, so one that is not locked was left by a crash.
#[derive(Debug)]
pub(super) struct Scratch {
    pub(super) path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub(super) fn new(parent: &Path) -> io::Result<Self> {
        let path = parent.join(format!("{:012x}", fastrand::u64(..) >> 16));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        // Where folders cannot be locked, `sweep` cannot lock them either and leaves them alone.
        let _ = lock.try_lock();
        Ok(Self { path, _lock: lock })
    }

    /// Deletes what crashes left in `parent`.
    pub(super) fn sweep(parent: &Path) {
        for entry in parent.read_dir().into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|meta| meta.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(GRACE) && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                remove_all(&entry.path()).ok();
            }
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_all(&self.path).ok();
    }
}

/// Removes whatever is at `path`, even read-only folders, such as overlays and Go's module cache leave.
pub fn remove_all(path: &Path) -> anyhow::Result<()> {
    fn unlock(folder: &Path) {
        fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).for_each(|entry| unlock(&entry.path()));
    }
    let removed = match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            unlock(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
    };
    removed.with_context(|| format!("cannot remove {}", path.display()))
}
