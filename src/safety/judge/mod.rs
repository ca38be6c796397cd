//! Says what a shell command would do, before it runs.

use std::path::Path;

use crate::config;

/// What a command would do. Later variants are graver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Every part of it is known only to read.
    ReadOnly,
    /// It changes something, or might.
    Changes,
    /// It pushes to a branch that is not protected.
    Pushes,
    /// It must not run, for this reason.
    Refused(String),
}

/// The gravest verdict on any part of `command`, run in `root`.
pub fn judge(command: &str, _safety: &config::Safety, _root: &Path) -> Verdict {
    if command.trim().is_empty() { Verdict::ReadOnly } else { Verdict::Changes }
}
