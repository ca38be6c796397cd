//! Which runs are live. The kernel holds the answer, so it is right even after `kill -9`.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

/// The sole right to write a run, until dropped.
pub struct RunLock {
    _file: File,
    pub(super) state: PathBuf,
    pub(super) run: String,
}

impl RunLock {
    /// Takes the lock of `run` in a project's state folder, or says that the run is live.
    pub fn take(state: &Path, run: &str) -> Result<Self> {
        let path = path(state, run);
        let file = fs::create_dir_all(state.join("locks")).and_then(|()| File::create(&path));
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        // `is_live` holds the lock for an instant, and so may the dying children of a killed run.
        for _ in 0..100 {
            match file.try_lock() {
                Ok(()) => return Ok(Self { _file: file, state: state.into(), run: run.into() }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        bail!("run {run} is still running in another foxden process; wait for it, or stop it first")
    }

    /// Whether some process holds the lock of `run`.
    pub fn is_live(state: &Path, run: &str) -> bool {
        File::open(path(state, run)).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Removes the lock file of a run that is being deleted.
    pub fn discard(self) -> Result<()> {
        Ok(fs::remove_file(path(&self.state, &self.run))?)
    }
}

fn path(state: &Path, run: &str) -> PathBuf {
    state.join("locks").join(run)
}
