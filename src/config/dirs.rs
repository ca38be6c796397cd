//! Where foxden keeps its files.

use std::path::{Path, PathBuf};

use anyhow::Context;
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

/// The user's foxden folders. None of them need exist yet.
#[derive(Clone, Debug)]
pub struct Dirs {
    /// `config.toml`, `roles/` and the trust list.
    pub config: PathBuf,
    /// Journals, snapshots, worktrees and logs.
    pub state: PathBuf,
    /// Downloads: models and programs.
    pub cache: PathBuf,
}

impl Dirs {
    /// `FOXDEN_HOME` if it is set, else the system's usual folders.
    pub fn locate() -> anyhow::Result<Self> {
        if let Some(home) = std::env::var_os("FOXDEN_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::under(&std::path::absolute(home)?));
        }
        let base = etcetera::choose_base_strategy().context("no home folder was found; set FOXDEN_HOME")?;
        let [config, state, cache] =
            [base.config_dir(), base.data_dir(), base.cache_dir()].map(|dir| dir.join("foxden"));
        Ok(Self { config, state, cache })
    }

    /// Everything in one folder.
    pub fn under(home: &Path) -> Self {
        Self { config: home.into(), state: home.join("state"), cache: home.join("cache") }
    }

    /// The user's own config file.
    pub fn user_config(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// The state folder of the project at the canonical path `root`.
    pub fn project(&self, root: &Path) -> PathBuf {
        self.state.join("projects").join(&digest(root.as_os_str().as_encoded_bytes())[..16])
    }
}

/// The SHA-256 of `bytes`, in hex.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
