//! Changes to files, made together or not at all.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::Call;
use super::text::{Document, write_atomically};
use crate::config::digest;
use crate::protocol::Effect;
use crate::safety::SafePath;
use crate::supervise::blocking;

/// What is to become of one file.
#[derive(Clone, Debug)]
pub struct Change {
    /// From [`Call::writable`].
    pub path: SafePath,
    /// Its bytes now, or `None` if it does not exist.
    pub old: Option<Vec<u8>>,
    /// Its bytes afterwards, or `None` to delete it.
    pub new: Option<Vec<u8>>,
}

impl Change {
    /// The text before and after. That of a missing or binary file is empty.
    pub(super) fn texts(&self) -> [String; 2] {
        let text = |bytes: &Option<Vec<u8>>| Some(Document::decode(bytes.clone()?).ok()?.text().to_owned());
        [&self.old, &self.new].map(|bytes| text(bytes).unwrap_or_default())
    }

    fn diff(&self, titled: bool) -> String {
        let [before, after] = self.texts();
        let [from, to] = [&self.old, &self.new].map(|side| side.as_ref().map_or("/dev/null", |_| self.path.relative()));
        let title = if titled { format!("--- {from}\n+++ {to}\n") } else { String::new() };
        format!("{title}{}", similar::TextDiff::from_lines(&before, &after).unified_diff())
    }
}

/// How the journal knows a file's bytes. A file that does not exist has the empty version.
pub(super) fn version(bytes: Option<&[u8]>) -> String {
    bytes.map(digest).unwrap_or_default()
}

impl Call<'_> {
    /// Replaces a file whose bytes were `old`, atomically.
    pub async fn write(&mut self, path: &SafePath, old: Option<&[u8]>, new: &[u8]) -> Result<()> {
        self.write_all(&[Change { path: path.clone(), old: old.map(Vec::from), new: Some(new.into()) }]).await
    }

    /// Makes all of `changes` or none, with one question and as one step for `undo`. A file may have only one.
    pub async fn write_all(&mut self, changes: &[Change]) -> Result<()> {
        let mut names = HashSet::new();
        for name in changes.iter().map(|change| change.path.relative()) {
            ensure!(names.insert(name), "{name} would be changed twice");
        }
        let mut changes: Vec<_> = changes.iter().filter(|change| change.old != change.new).collect();
        // Deletions go last: a file that has to be put back keeps its mode only if it still exists.
        changes.sort_by_key(|change| change.new.is_none());
        let action = match changes[..] {
            [] => return Ok(()),
            [Change { path, new: None, .. }] => format!("delete {}", path.relative()),
            [Change { path, .. }] => format!("edit {}", path.relative()),
            _ => format!("edit {} files", changes.len()),
        };
        self.may_edit(&action, || changes.iter().map(|change| change.diff(changes.len() > 1)).collect()).await?;
        // A question or a model can take minutes.
        for Change { path, old, .. } in &changes {
            let unchanged = blocking(|| fs::read(path.absolute())).ok() == *old;
            ensure!(unchanged, "{} changed in the meantime; read it again", path.relative());
        }
        let versions = changes.iter().map(|change| (change.path.relative().into(), version(change.new.as_deref())));
        self.begin(Effect::Write(versions.collect()), true).await?;
        blocking(|| apply(&changes))?;
        self.written.extend(changes.iter().filter_map(|it| Some((it.path.relative().into(), it.new.clone()?))));
        Ok(())
    }
}

fn apply(changes: &[&Change]) -> Result<()> {
    let put = |path: &Path, bytes: &Option<Vec<u8>>| -> io::Result<()> {
        bytes.as_ref().map_or_else(|| fs::remove_file(path), |bytes| write_atomically(path, bytes))
    };
    for (done, Change { path, new, .. }) in changes.iter().enumerate() {
        let Err(error) = put(path.absolute(), new) else { continue };
        for Change { path, old, .. } in changes[..done].iter().rev() {
            put(path.absolute(), old).with_context(|| format!("cannot put {} back after: {error}", path.relative()))?;
        }
        return Err(error).with_context(|| format!("cannot write {}, so nothing was changed", path.relative()));
    }
    Ok(())
}
