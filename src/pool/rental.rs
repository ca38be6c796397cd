//! The record of a rented GPU. `foxden provision` writes it, and every pool on this machine reads it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::config::{Dirs, switched_on, variable};
use crate::journal::RunLock;

/// A GPU that is rented, or is about to be.
#[derive(Serialize, Deserialize)]
pub struct Rental {
    /// The name that its machine has at the provider.
    pub tag: String,
    /// What the user agreed to, in words.
    pub terms: String,
    /// The key of its server. This is never the key of the account.
    pub key: String,
    /// The address of its server, while that is ready for work.
    pub url: Option<String>,
}

/// The folder of the records. A record is live while the process that made it holds its lock.
pub struct Rentals(PathBuf);

impl Rentals {
    /// This user's.
    pub fn of(dirs: &Dirs) -> Self {
        Self(dirs.state.join("rentals"))
    }

    /// Makes them those of `dirs` too, whose state is a scratch folder.
    pub fn share_with(&self, dirs: &Dirs) -> Result<()> {
        Ok(std::os::unix::fs::symlink(&self.0, Self::of(dirs).0)?)
    }

    /// Makes the record with this `tag` live, for as long as the lock is kept.
    pub fn claim(&self, tag: &str) -> Result<RunLock> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| format!("cannot create {}", self.0.display()))?;
        RunLock::take(&self.0, tag)
    }

    /// Writes a record whole and durably, for its owner's eyes only.
    pub fn save(&self, rental: &Rental) -> Result<()> {
        crate::workspace::write_durably(&self.path(&rental.tag), &serde_json::to_vec(rental)?)
    }

    /// Deletes the record of a machine that is known to be gone.
    pub fn forget(&self, tag: &str, lock: RunLock) -> Result<()> {
        fs::remove_file(self.path(tag))?;
        lock.discard()
    }

    /// Whether the machine with this `tag` was rented from here.
    pub fn has(&self, tag: &str) -> bool {
        self.path(tag).exists()
    }

    /// Whether a process is looking after it.
    pub fn is_live(&self, tag: &str) -> bool {
        RunLock::is_live(&self.0, tag)
    }

    /// Those whose servers are ready for work, unless this process is to keep away from them.
    pub fn serving(&self) -> Vec<Rental> {
        if variable("RENTALS").is_some() && !switched_on("RENTALS") {
            return Vec::new();
        }
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "json"));
        let rentals = files.filter_map(|path| serde_json::from_slice::<Rental>(&fs::read(path).ok()?).ok());
        rentals.filter(|rental| rental.url.is_some() && self.is_live(&rental.tag)).collect()
    }

    fn path(&self, tag: &str) -> PathBuf {
        self.0.join(format!("{tag}.json"))
    }
}
