//! Clears away what builds and test runners leave in a tree.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::turns::is_build;
use crate::safety::remove_all;

/// By-products of a build, each with the manifest that it appears beside.
const OF_BUILDS: [(&str, &str); 4] =
    [("Cargo.lock", "Cargo.toml"), ("target", "Cargo.toml"), ("target", "pom.xml"), ("node_modules", "package.json")];
/// More of a check or a fetch. An agent's next command may need these.
const OF_CHECKS: [&str; 4] = [".coverage", ".nyc_output", "coverage", ".venv"];
/// These folders are of use later, so they stay, and git is told to ignore them.
const WORTH_KEEPING: [&str; 4] = ["target", "node_modules", "coverage", ".venv"];
/// Words with which a command or a goal asks for a lock file, or may bring one out of the history.
const WANTS_LOCK: [&str; 6] = ["cargo.lock", "lockfile", "lock file", "cargo update", "cargo vendor", "git checkout"];
/// The most words of a command that are tried as folders.
const WORDS: usize = 32;

/// The by-products that a tree does not have yet. Those that it has when this is dropped are cleared away.
#[derive(Default)]
pub struct Litter(Vec<PathBuf>);

impl Litter {
    /// Of a check or a fetch that runs at `root`.
    pub(super) fn of_check(root: &Path, command: &str) -> Self {
        Self::among(built(root, command).chain(OF_CHECKS.map(|name| root.join(name))))
    }

    /// Of an agent's command. A project that has no lock file gets one only if `goal` or the command asks for it.
    pub fn of_command(root: &Path, command: &str, goal: &str) -> Self {
        if !is_build(command) {
            return Self::default();
        }
        let asked = format!("{command}\n{goal}").to_lowercase();
        let wants_lock = WANTS_LOCK.iter().any(|words| asked.contains(words));
        Self::among(built(root, command).filter(|path| !(wants_lock && path.ends_with("Cargo.lock"))))
    }

    fn among(paths: impl Iterator<Item = PathBuf>) -> Self {
        Self(paths.filter(|path| path.symlink_metadata().is_err()).collect())
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        // The command may have put a link on the way, which could lead anywhere.
        for path in self.0.iter().filter(|path| path.canonicalize().is_ok_and(|real| real == **path)) {
            if WORTH_KEEPING.iter().any(|name| path.ends_with(name)) {
                File::create_new(path.join(".gitignore")).and_then(|mut file| file.write_all(b"*\n")).ok();
            } else {
                remove_all(path).ok();
            }
        }
    }
}

/// Where a build may leave something: at `root`, and in the folders under it that `command` names.
fn built(root: &Path, command: &str) -> impl Iterator<Item = PathBuf> {
    let words = command.split(|c: char| c.is_whitespace() || ";&|()='\"".contains(c)).filter(|word| !word.is_empty());
    let named = words.take(WORDS).flat_map(|word| root.join(word.trim_end_matches("Cargo.toml")).canonicalize());
    named.filter(move |folder| folder.starts_with(root)).chain([root.into()]).flat_map(|folder| {
        let made = OF_BUILDS.iter().filter(|(_, manifest)| folder.join(manifest).exists());
        made.map(|(name, _)| folder.join(name)).collect::<Vec<_>>()
    })
}
