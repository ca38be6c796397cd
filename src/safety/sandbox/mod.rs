//! Runs shell commands where they can do no harm.

mod container;
mod process;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use container::validate;

use super::Guard;
use crate::config::{self, Dirs};

/// Something more for a worktree's commands to see. `to` is a path inside the sandbox, and the others are outside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    /// A file or folder, shown in another place.
    Bind {
        /// What to show.
        from: PathBuf,
        /// Where to show it.
        to: PathBuf,
        /// Whether commands may change it.
        writable: bool,
    },
    /// A folder that commands may change without touching the original.
    Overlay {
        /// The original.
        lower: PathBuf,
        /// Where the changes go.
        upper: PathBuf,
        /// An empty folder for the kernel, on the same file system as `upper`.
        work: PathBuf,
        /// Where to show it.
        to: PathBuf,
    },
}

/// One command and its limits.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// Shell text, for bash if there is one and otherwise sh.
    pub command: &'a str,
    /// When to kill it.
    pub timeout: Duration,
    /// Whether it may reach the network and the host's sockets.
    pub network: bool,
    /// Whether the tree is read-only to it.
    pub read_only: bool,
    /// Bytes of output to keep, half from each end.
    pub keep: usize,
    /// More environment variables.
    pub env: &'a [(&'a str, &'a str)],
}

/// What a command printed and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Standard output and error, interleaved. A marker says how much was cut.
    pub text: String,
    /// How it ended.
    pub exit: Exit,
}

impl Output {
    /// Whether it exited with 0.
    pub fn ok(&self) -> bool {
        self.exit == Exit::Code(0)
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
    /// It was killed at its timeout.
    TimedOut,
}

/// Runs the commands of one tree.
#[derive(Clone, Debug)]
pub struct Sandbox {
    guard: Guard,
    gaps: Vec<String>,
}

impl Sandbox {
    /// The sandbox of the user's tree.
    pub fn new(guard: &Guard, _safety: &config::Safety, _dirs: &Dirs) -> Self {
        Self { guard: guard.clone(), gaps: vec!["commands are not confined".into()] }
    }

    /// The sandbox of a private worktree.
    pub fn for_worktree(&self, guard: &Guard, _mounts: Vec<Mount>) -> Self {
        Self { guard: guard.clone(), gaps: self.gaps.clone() }
    }

    /// Whether commands see a worktree at the project's own path, with its mounts.
    pub fn can_mount(&self) -> bool {
        false
    }

    /// Where commands see the root.
    pub fn visible_root(&self) -> &Path {
        self.guard.root()
    }

    /// What cannot be enforced on this machine.
    pub fn gaps(&self) -> &[String] {
        &self.gaps
    }

    /// Runs a command. Dropping the future kills all that it started.
    pub async fn run(&self, job: Job<'_>) -> anyhow::Result<Output> {
        let mut command = process::watched(":");
        command.args(["bash", "-c", job.command]).current_dir(self.guard.root()).envs(job.env.iter().copied());
        Ok(process::run(command, job.timeout, job.keep).await?)
    }
}
