//! Real folders and real git, and the helpers that set them up.

mod delivery;
mod repositories;
mod snapshots;
mod worktrees;

use std::fs;
use std::process::Command;

use super::*;
use crate::config::{Dirs, Safety};

/// A user's folder, with a workspace on it.
struct Den {
    top: tempfile::TempDir,
    root: PathBuf,
    workspace: Workspace,
}

impl Den {
    /// Runs `setup` in an empty folder, which becomes the root.
    fn new(setup: &str) -> Self {
        Self::rooted(setup, ".")
    }

    /// Runs `setup` in an empty folder, and takes the path `root` from there as the root.
    fn rooted(setup: &str, root: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("my café");
        fs::create_dir(&folder).unwrap();
        sh(&folder, setup);
        let root = folder.join(root).canonicalize().unwrap();
        Self { workspace: open(top.path(), &root, "run"), top, root }
    }

    fn run(&self, name: &str) -> Workspace {
        open(self.top.path(), &self.root, name)
    }

    fn state(&self) -> &Path {
        &self.workspace.0.state
    }

    fn sh(&self, script: &str) -> String {
        sh(&self.root, script)
    }

    fn snapshot(&self) -> Rev {
        self.workspace.snapshot().unwrap()
    }

    fn files(&self, rev: &Rev) -> Vec<String> {
        self.workspace.files(rev).unwrap()
    }

    fn text(&self, rev: &Rev, path: &str) -> String {
        String::from_utf8(self.workspace.read(rev, path).unwrap().unwrap()).unwrap()
    }

    fn worktree(&self, name: &str, start: &Rev) -> Worktree {
        self.workspace.worktree(name, start, &[], false).unwrap()
    }

    /// What an agent makes of `start` by running `script`.
    fn work(&self, start: &Rev, script: &str) -> Rev {
        let worktree = self.worktree("scratch", start);
        worktree.reset(start).unwrap();
        sh(worktree.path(), script);
        worktree.snapshot().unwrap()
    }

    /// The snapshots around `script`, run in the user's tree.
    fn step(&self, script: &str) -> (Rev, Rev) {
        let before = self.snapshot();
        self.sh(script);
        (before, self.snapshot())
    }

    /// Every file and link with its contents, as other programs see them.
    fn contents(&self) -> String {
        self.sh(CONTENTS)
    }
}

const CONTENTS: &str = r#"find . -name .git -prune -o ! -type d -print | sort | while read -r f; do
    if [ -L "$f" ]; then echo "$f -> $(readlink "$f")"; else [ -x "$f" ] && echo program; echo "$f $(cksum <"$f")"; fi
done"#;

fn open(top: &Path, root: &Path, run: &str) -> Workspace {
    let dirs = Dirs::under(&top.join("home"));
    Workspace::open(&Guard::new(root, &Safety::default(), &dirs).unwrap(), &dirs.project(root), run).unwrap()
}

/// Runs a script that must succeed. It can `commit` everything.
fn sh(folder: &Path, script: &str) -> String {
    let commit = "commit() { git add -A; git -c user.name=u -c user.email=u@localhost commit -qm \"${1:-first}\"; }";
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("{commit}\n{script}")]).current_dir(folder);
    command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("LC_ALL", "C")]);
    let output = command.env_remove("CARGO_TARGET_DIR").env_remove("PYTHONDONTWRITEBYTECODE").output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

/// Whether `script` succeeds on this machine. It must where `CI` is `true`.
fn works(script: &str) -> bool {
    let works = Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success());
    crate::available(works, &format!("`{script}` to work"))
}

fn list(paths: &[&str]) -> Vec<String> {
    paths.iter().map(|&path| path.into()).collect()
}
