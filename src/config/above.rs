//! What the configs above a project in its repository deny. Starting in a subfolder must not uncover those files.

use std::collections::BTreeSet;
use std::iter::successors;
use std::path::Path;

use anyhow::Result;
use globset::Glob;
use toml::{Table, Value};

use super::{read_toml, trust};

/// Their `denied_paths`, as the project at `root` would write them.
pub(super) fn denied_above(root: &Path) -> Result<Vec<String>> {
    let (top, mut denied) = (root.ancestors().position(|folder| folder.join(".git").exists()), Vec::new());
    for folder in root.ancestors().skip(1).take(top.unwrap_or(0)) {
        let Some(file) = trust::config_file(folder) else { continue };
        let ((settings, _), below) = (read_toml::<Table>(&file)?, root.strip_prefix(folder)?);
        let globs = settings.get("safety").and_then(|safety| safety.get("denied_paths")?.as_array());
        denied.extend(globs.into_iter().flatten().filter_map(Value::as_str).flat_map(|glob| seen_from(below, glob)));
    }
    Ok(denied)
}

/// What is left of a folder's `glob` in its `subfolder`, for each way in which it can lead there.
fn seen_from(subfolder: &Path, glob: &str) -> Vec<String> {
    if glob.starts_with(['/', '~']) || !glob.trim_end_matches('/').contains('/') {
        return vec![glob.into()];
    }
    let mut rests = BTreeSet::from([glob.trim_start_matches("./")]);
    for name in subfolder {
        let starts = rests.iter().flat_map(|rest| successors(Some(*rest), |rest| rest.strip_prefix("**/")));
        let past = BTreeSet::from_iter(starts).into_iter().filter_map(|rest| {
            match rest.split_once('/').unwrap_or((rest, "**")) {
                ("**", _) => Some(rest),
                (part, deeper) => Glob::new(part).ok()?.compile_matcher().is_match(name).then_some(deeper),
            }
        });
        rests = past.collect();
    }
    if rests.is_empty() {
        return vec!["../".repeat(subfolder.iter().count()) + glob];
    }
    rests.into_iter().map(|rest| if rest.starts_with("**/") { rest.into() } else { format!("./{rest}") }).collect()
}
