//! Temporary folders that are cleared away even after a crash.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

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
                remove(&entry.path());
            }
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Go and overlayfs leave folders that even their owner must unlock first.
fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err() && fs::set_permissions(folder, Permissions::from_mode(0o700)).is_ok() {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|entry| remove(&entry.path()));
        let _ = fs::remove_dir_all(folder);
    }
}
