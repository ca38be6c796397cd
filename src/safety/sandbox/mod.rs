//! Runs shell commands where they can do no harm.
//!
//! `view` says what a command may see and change, as data. `linux`, `macos` and `container` each enforce that.

mod container;
mod env;
#[cfg(target_os = "linux")]
mod jail;
#[cfg(target_os = "linux")]
mod linux;
mod loopback;
#[cfg(any(target_os = "macos", test))]
mod macos;
#[cfg(target_os = "linux")]
mod netns;
mod outside;
mod process;
mod scan;
mod scratch;
#[cfg(test)]
mod tests;
mod view;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;

pub use container::validate;
pub use loopback::Loopback;
pub use outside::Outside;
pub use process::watched;
pub use scratch::remove_all;

#[cfg(target_os = "linux")]
use self::linux as native;
#[cfg(target_os = "macos")]
use self::macos as native;
use self::{scan::Scanner, scratch::Scratch, view::View};
use super::Guard;
use super::repo::Repo;
use crate::config::{self, Container, Dirs};

/// Linux passes no longer argument to a program.
const MAX_COMMAND: usize = 128 * 1024 - 1;

static SHELL: LazyLock<PathBuf> = LazyLock::new(|| {
    let usual = ["/bin/bash", "/usr/bin/bash"].into_iter().map(PathBuf::from).find(|path| path.exists());
    usual.or_else(|| which::which_global("bash").ok()).unwrap_or_else(|| "/bin/sh".into())
});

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

/// Runs the commands of one tree. They share a private temp folder, which goes when the last clone does.
#[derive(Clone, Debug)]
pub struct Sandbox(Arc<Tree>, Loopback);

/// What all sandboxes of a run have in common. Each part is worked out when it is first needed.
#[derive(Debug)]
struct Host {
    container: Option<Container>,
    /// Where scratch folders go.
    temp: PathBuf,
    support: OnceLock<native::Support>,
    can_mount: OnceLock<bool>,
    caches: OnceLock<Vec<PathBuf>>,
}

#[derive(Debug)]
struct Tree {
    host: Arc<Host>,
    guard: Guard,
    mounts: Vec<Mount>,
    /// Found before any command runs, so that none can point it elsewhere.
    repo: Option<Repo>,
    scratch: Mutex<Option<Scratch>>,
    scanner: Mutex<Scanner>,
}

impl Sandbox {
    /// The sandbox of the user's tree.
    pub fn new(guard: &Guard, safety: &config::Safety, dirs: &Dirs) -> Self {
        let host = Host {
            container: safety.container.clone(),
            temp: super::guard::real(&dirs.state.join("tmp")),
            support: OnceLock::new(),
            can_mount: OnceLock::new(),
            caches: OnceLock::new(),
        };
        Self::of(Arc::new(host), guard, Vec::new())
    }

    /// The sandbox of a private worktree, which must already exist.
    pub fn for_worktree(&self, guard: &Guard, mounts: Vec<Mount>) -> Self {
        Self::of(self.0.host.clone(), guard, mounts)
    }

    fn of(host: Arc<Host>, guard: &Guard, mounts: Vec<Mount>) -> Self {
        let repo = guard.root().ancestors().find_map(Repo::at);
        // A repository around foxden's state folder is not the worktree's own.
        let repo =
            repo.filter(|repo| guard.root().strip_prefix(&repo.top).is_ok_and(|sub| guard.project().ends_with(sub)));
        let (scratch, scanner) = Default::default();
        Self(Arc::new(Tree { host, guard: guard.clone(), mounts, repo, scratch, scanner }), Loopback::default())
    }

    /// A new loopback, for commands that must reach each other's ports.
    pub fn loopback(&self) -> anyhow::Result<Loopback> {
        let private = self.0.host.container.is_none() && self.0.host.support().has_mounts();
        if private { Loopback::private().context("cannot make a private loopback") } else { Ok(Loopback::default()) }
    }

    /// The same sandbox, whose commands without the network share `loopback` instead of each having its own.
    pub fn sharing(&self, loopback: &Loopback) -> Self {
        Self(self.0.clone(), loopback.clone())
    }

    /// Whether commands see a worktree at the project's own path, with its mounts. If not, they see it at its own
    /// path, and can read the sources of its binds.
    pub fn can_mount(&self) -> bool {
        self.0.host.can_mount()
    }

    /// Where the root is on disk.
    pub fn root(&self) -> &Path {
        self.0.guard.root()
    }

    /// Where commands see the root.
    pub fn visible_root(&self) -> &Path {
        self.0.visible_root()
    }

    /// What cannot be enforced on this machine, in words.
    pub fn gaps(&self) -> &[String] {
        if self.0.host.container.is_some() { &[] } else { &self.0.host.support().gaps }
    }

    /// Runs a command. Dropping the future kills all that it started.
    pub async fn run(&self, job: Job<'_>) -> anyhow::Result<Output> {
        self.run_with(job, |_| {}).await
    }

    /// The same, with these `files` from outside the tree in view, each with whether it is writable.
    pub async fn run_showing(&self, job: Job<'_>, files: Vec<(PathBuf, bool)>) -> anyhow::Result<Output> {
        let show = |(path, writable): (PathBuf, _)| view::Layer::Show { from: path.clone(), to: path, writable };
        self.run_with(job, move |view| view.layers.extend(files.into_iter().map(show))).await
    }

    /// The same, for a program that is talked to. Its standard input and output are `io`: one of a pair of sockets,
    /// or a pseudo-terminal. The result holds only its standard error.
    pub async fn run_on(&self, job: Job<'_>, io: OwnedFd) -> anyhow::Result<Output> {
        ensure!(self.0.host.container.is_none(), "under [safety.container], a program cannot be talked to");
        // Standard input is the lifeline up to the shell, so the way in has to come through standard output.
        self.run_with(Job { command: &format!("exec <&1; {}", job.command), ..job }, |view| view.io = Some(io)).await
    }

    async fn run_with(&self, job: Job<'_>, adjust: impl FnOnce(&mut View) + Send + 'static) -> anyhow::Result<Output> {
        ensure!(job.command.len() <= MAX_COMMAND, "the command is over 128 KiB; write it to a file and run that");
        ensure!(!job.command.contains('\0'), "the command holds a NUL byte; write it as an escape");
        let (tree, script) = (self.0.clone(), job.command.to_owned());
        let extra: Vec<_> = job.env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let Job { network, read_only, .. } = job;
        let loopback = if network { Loopback::default() } else { self.1.clone() };
        let start = move || {
            let mut view = View::of(&tree, network, read_only).context("cannot prepare the sandbox")?;
            view.env.extend(extra);
            adjust(&mut view);
            view.loopback = loopback;
            let running = match &tree.host.container {
                Some(container) => container::start(container, &view, &script)?,
                None => tree.host.support().start(&view, |command: &mut Command| {
                    command.arg("-c").arg(&script).env_clear().envs(env::inherited(&tree.guard)).envs(view.env.clone());
                })?,
            };
            anyhow::Ok((running, view))
        };
        // The view owns files that the command uses.
        let (running, _view) = tokio::task::spawn_blocking(start).await??;
        running.finish(job.timeout, job.keep).await.context("cannot read the command's output")
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
        }
    }
}

impl Host {
    fn support(&self) -> &native::Support {
        self.support.get_or_init(native::Support::probe)
    }

    fn can_mount(&self) -> bool {
        *self.can_mount.get_or_init(|| self.container.is_none() && self.support().can_mount(&self.temp))
    }
}

impl Tree {
    fn visible_root(&self) -> &Path {
        if self.guard.is_worktree() && self.host.can_mount() { self.guard.project() } else { self.guard.root() }
    }
}
