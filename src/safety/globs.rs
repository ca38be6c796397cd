//! The globs of `allowed_paths` and `denied_paths`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use globset::{GlobBuilder, GlobSet};

use super::guard::{expand, real};

const MAX_GLOBS: usize = 1000;
const MAX_GLOB_BYTES: usize = 500;

/// Globs from the settings. One that matches a folder covers all that is in it.
#[derive(Debug)]
pub(super) struct Globs {
    /// Whether they cover the whole project. The usual `./**` then costs no regex.
    whole: bool,
    relative: GlobSet,
    absolute: GlobSet,
    /// The part of each glob before its wildcards.
    pub bases: Vec<PathBuf>,
}

impl Globs {
    /// `bare` goes before a pattern that has no slash.
    pub fn new(patterns: &[String], project: &Path, home: Option<&Path>, bare: &str) -> anyhow::Result<Self> {
        let (mut relative, mut absolute, mut bases) = (GlobSet::builder(), GlobSet::builder(), Vec::new());
        let mut whole = false;
        ensure!(patterns.len() <= MAX_GLOBS, "it may have at most {MAX_GLOBS} globs");
        for pattern in patterns {
            ensure!(pattern.len() <= MAX_GLOB_BYTES, "a glob may have at most {MAX_GLOB_BYTES} bytes");
            let pattern = pattern.trim_end_matches('/');
            let anchored = pattern.contains('/') || matches!(pattern, "" | "." | ".." | "~");
            let pattern = if anchored { pattern.into() } else { format!("{bare}{pattern}") };
            let (fixed, wild) = split_glob(if pattern.is_empty() { "/" } else { &pattern });
            let written = project.join(expand(fixed, home));
            // A link in the project may be a stranger's or an agent's, so it cannot lead `src/**` out of it.
            let stays = bare.is_empty() && !pattern.starts_with(['/', '~']) && !pattern.contains("..");
            let fixed = Some(real(&written)).filter(|real| !stays || real.starts_with(project)).unwrap_or(written);
            let (set, fixed) = match fixed.strip_prefix(project) {
                Ok(rest) => (&mut relative, rest),
                Err(_) => (&mut absolute, &*fixed),
            };
            bases.push(fixed.to_owned());
            let glob = Path::new(&globset::escape(&fixed.to_string_lossy())).join(wild);
            let glob = glob.to_string_lossy();
            let glob = glob.trim_end_matches("/**").trim_end_matches('/');
            if fixed.is_relative() && matches!(glob, "" | "**") && bare.is_empty() {
                whole = true;
                continue;
            }
            let glob = GlobBuilder::new(if glob.is_empty() { "**" } else { glob }).literal_separator(true).build()?;
            set.add(glob.clone());
            // `**/*.pem` is denied outside the project too, but `./**` allows nothing there.
            if !bare.is_empty() && pattern.starts_with("**/") {
                absolute.add(glob);
            }
        }
        let [relative, absolute] = [relative, absolute].map(|set| set.build().context("it has too many wildcards"));
        Ok(Self { whole, relative: relative?, absolute: absolute?, bases })
    }

    pub fn covers(&self, path: &Path) -> bool {
        let any = |set: &GlobSet, path: &Path| !set.is_empty() && path.ancestors().any(|path| set.is_match(path));
        if path.is_absolute() { any(&self.absolute, path) } else { self.whole || any(&self.relative, path) }
    }
}

/// Splits a glob before its first part that has a wildcard.
fn split_glob(glob: &str) -> (&str, &str) {
    let wild = glob.find(['*', '?', '[', '{']);
    glob.split_at(wild.map_or(glob.len(), |wild| glob[..wild].rfind('/').map_or(0, |slash| slash + 1)))
}
