//! Listing, finding, moving and deleting files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use globset::GlobBuilder;
use ignore::{DirEntry, WalkBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::listing::fitting;
use super::{Call, Class, Registered, Tool};
use crate::protocol::Effect;
use crate::safety::{Guard, SafePath};
use crate::supervise::blocking;

/// The most entries that one call moves or deletes. Each is checked against the path rules and the running tasks.
const MAX_ENTRIES: usize = 5_000;

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Tree>("directory_tree", Class::Reads),
        Registered::of::<Find>("glob_find", Class::Reads),
        Registered::of::<Move>("file_move", Class::Changes),
        Registered::of::<Delete>("file_delete", Class::Changes),
    ]
}

/// Show the structure of the project or a folder: list its subfolders and files as a tree
#[derive(Deserialize, JsonSchema)]
struct Tree {
    #[serde(default)]
    path: String,
    /// Levels to show; 4 unless given
    #[serde(alias = "max_depth")]
    depth: Option<usize>,
}

impl Tool for Tree {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (guard, start) = (&call.gate.site().await?.guard, call.folder(&self.path).await?);
        let row = |entry: DirEntry| {
            let slash = if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/" } else { "" };
            format!("{}{}{slash}", "  ".repeat(entry.depth()), entry.file_name().display())
        };
        let wanted = self.depth.unwrap_or(4).clamp(1, 64);
        let mut depth = wanted;
        // A whole tree with fewer levels says more than the first corner of a deep one.
        loop {
            let (rows, whole) = blocking(|| fitting(visible(guard, &start, Some(depth)).map(row), call.room()));
            if whole || depth == 1 {
                let cut = if whole && depth == wanted { "" } else { "[cut to fit; name a folder to see more of it]" };
                return Ok(format!("{}/\n{rows}{cut}", start.relative()).trim_end().into());
            }
            depth -= 1;
        }
    }
}

/// Find files by name or extension, with a glob pattern
#[derive(Deserialize, JsonSchema)]
struct Find {
    /// Such as *.rs, which matches at any depth, or src/**/test_*.py
    #[serde(alias = "glob")]
    pattern: String,
    /// The folder to look in
    #[serde(default)]
    path: String,
}

impl Tool for Find {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (guard, start) = (&call.gate.site().await?.guard, call.folder(&self.path).await?);
        let depth = if self.pattern.contains('/') { "" } else { "**/" };
        let glob = format!("{depth}{}", self.pattern.trim_start_matches("./"));
        let glob = GlobBuilder::new(&glob).literal_separator(true).build().context("bad arguments: `pattern`")?;
        let glob = glob.compile_matcher();
        let found = |entry: DirEntry| {
            let from = |folder| entry.path().strip_prefix(folder).unwrap_or(entry.path());
            let (near, name) = (from(start.absolute()), from(guard.root()));
            let matches = [near, name, entry.path()].iter().any(|path| glob.is_match(path));
            (matches && !entry.file_type()?.is_dir()).then(|| name.display().to_string())
        };
        Ok(match blocking(|| fitting(visible(guard, &start, None).filter_map(found), call.room())) {
            (rows, false) => rows + "[cut: there are more; narrow the pattern or the path]",
            (rows, _) if rows.is_empty() => "No files match.".into(),
            (rows, _) => rows.trim_end().into(),
        })
    }
}

/// What lies below `start`, in order, less what git ignores and the path rules hide.
fn visible(guard: &Guard, start: &SafePath, depth: Option<usize>) -> impl Iterator<Item = DirEntry> {
    let entries = guard.walk(start.absolute(), |_, _| true).max_depth(depth).sort_by_file_name(Ord::cmp).build();
    let is_shown = |entry: &DirEntry| entry.file_type().is_some_and(|kind| kind.is_dir()) || guard.allows(entry.path());
    entries.flatten().skip(1).filter(is_shown)
}

/// Move or rename a file or folder. Nothing is overwritten
#[derive(Deserialize, JsonSchema)]
struct Move {
    #[serde(alias = "source", alias = "src", alias = "path", alias = "old_path")]
    from: String,
    /// The new path, or a folder to move it into
    #[serde(alias = "destination", alias = "dest", alias = "dst", alias = "new_path")]
    to: String,
}

impl Tool for Move {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let entries = call.removable(&self.from).await?;
        let (from, guard) = (&entries[0], &call.gate.site().await?.guard);
        let mut to = guard.resolve_entry(&self.to)?;
        if to.absolute().is_dir() || self.to.ends_with('/') {
            let name = from.absolute().file_name().unwrap_or_default();
            to = guard.resolve_entry(&to.absolute().join(name).to_string_lossy())?;
        }
        let (old, new) = (from.relative(), to.relative());
        ensure!(!to.absolute().starts_with(from.absolute()), "{old} cannot be moved into or onto itself");
        for entry in &entries {
            call.claim(guard.resolve_entry(&format!("{new}{}", &entry.relative()[old.len()..]))?).await?;
        }
        // Undo would remove such a file from its new place, and have nothing to put back in the old one.
        let files = entries.iter().filter(|entry| entry.absolute().is_file()).map(|entry| entry.relative());
        let (files, workspace) = (Vec::from_iter(files), &call.gate.commons.workspace);
        let stays_in_folder = from.absolute().is_file() && from.absolute().parent() == to.absolute().parent();
        if call.gate.assignment.start.is_none() && !files.is_empty() && !stays_in_folder {
            let kept = blocking(|| workspace.keeps_any(&workspace.snapshot()?, &files))?;
            ensure!(kept, "undo could not put {old} back, as it is ignored or very large; copy it with shell_exec");
        }
        let is_free = || to.absolute().symlink_metadata().is_err();
        if is_free() {
            call.may_edit(&format!("move {old} to {new}"), String::new).await?;
        }
        ensure!(is_free(), "{new} exists; delete it first, or choose another name");
        call.begin(Effect::Command, true).await?;
        let made = to.absolute().parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::rename(from.absolute(), to.absolute())).with_context(|| format!("cannot move {old}"))?;
        call.seen.extend(call.order.seen.get(old).map(|version| (new.into(), version.clone())));
        Ok(format!("Moved {old} to {new}."))
    }
}

/// Delete a file or a folder
#[derive(Deserialize, JsonSchema)]
struct Delete {
    #[serde(alias = "file_path")]
    path: String,
    /// true to delete a folder with all that is in it
    #[serde(default)]
    recursive: bool,
}

impl Tool for Delete {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let entries = call.removable(&self.path).await?;
        let name = entries[0].relative();
        ensure!(self.recursive || entries.len() == 1, "{name} is a folder with files in it; set `recursive` to true");
        let inside = || entries[1..].iter().map(|entry| format!("- {}\n", entry.relative())).collect();
        call.may_edit(&format!("delete {name}"), inside).await?;
        call.begin(Effect::Command, true).await?;
        // Only what was checked goes, so a file that has appeared since keeps its folder.
        let remove = |path: &Path| match path.symlink_metadata()?.is_dir() {
            true => fs::remove_dir(path),
            false => fs::remove_file(path),
        };
        let removed = blocking(|| entries.iter().rev().map(SafePath::absolute).try_for_each(remove));
        removed.with_context(|| format!("cannot delete all of {name}"))?;
        Ok(format!("Deleted {name}."))
    }
}

impl Call<'_> {
    /// A folder that may be listed. No path means the root.
    pub(super) async fn folder(&self, path: &str) -> Result<SafePath> {
        let folder = self.readable(path).await?;
        ensure!(folder.absolute().is_dir(), "{path} is not a folder");
        Ok(folder)
    }

    /// `path` and then all that is in it, if the agent may take each away. A link counts, not what it leads to.
    async fn removable(&self, path: &str) -> Result<Vec<SafePath>> {
        let guard = &self.gate.site().await?.guard;
        let mut entries = vec![guard.resolve_entry(path)?];
        let top = entries[0].absolute().to_owned();
        ensure!(!guard.root().starts_with(&top), "refused: `{path}` holds the whole project");
        if top.symlink_metadata().with_context(|| format!("{path} does not exist"))?.is_dir() {
            for entry in WalkBuilder::new(&top).standard_filters(false).build().skip(1) {
                let entry = guard.resolve_entry(&entry?.path().to_string_lossy()).ok();
                entries.push(entry.with_context(|| format!("refused: {path} holds a denied path or a repository"))?);
                ensure!(
                    entries.len() <= MAX_ENTRIES + 1,
                    "{path} holds over {MAX_ENTRIES} entries; use shell_exec on it"
                );
            }
        }
        for entry in &entries {
            self.claim(entry.clone()).await?;
        }
        Ok(entries)
    }
}
