//! Edits beyond one replacement: several at once, a patch, and a gap that the model fills.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::files::{Edit, load, open, save};
use super::text::patch;
use super::{Call, Change, Class, Registered, Tool};
use crate::config::digest;
use crate::safety::SafePath;

/// The bytes that the edits of one call may go over. Each reads all of its file.
const MAX_WORK: usize = 256 << 20;

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Several>("file_multi_edit", Class::Changes),
        Registered::of::<Patch>("file_patch", Class::Changes),
        Registered::of::<Fill>("file_fim_edit", Class::Changes),
    ]
}

/// The change that `changes` has for `path`, after adding one that does nothing if need be.
fn change_to(changes: &mut Vec<Change>, path: SafePath) -> Result<&mut Change> {
    let at = changes.iter().position(|change| change.path == path).unwrap_or(changes.len());
    if at == changes.len() {
        let old = load(&path)?;
        changes.push(Change { path, new: old.clone(), old });
    }
    Ok(&mut changes[at])
}

async fn save_all(call: &mut Call<'_>, changes: &[Change]) -> Result<String> {
    let row = |Change { path, old, new }: &Change| {
        let verb = old.as_ref().map_or("Created", |_| new.as_ref().map_or("Deleted", |_| "Edited"));
        (old != new).then(|| format!("{verb} {}.", path.relative()))
    };
    let rows: Vec<String> = changes.iter().filter_map(row).collect();
    ensure!(!rows.is_empty(), "this changes no file's text");
    Ok(rows.join("\n") + &save(call, changes).await?)
}

/// Make several replacements in one or many files at once, atomically: all apply or none does
#[derive(Deserialize, JsonSchema)]
struct Several {
    /// In order; each sees the result of those before
    edits: Vec<Edit>,
}

impl Tool for Several {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (mut changes, mut work) = (Vec::new(), 0);
        for (index, edit) in self.edits.iter().enumerate() {
            let planned = async {
                let change = change_to(&mut changes, call.writable(&edit.path).await?)?;
                work += change.new.as_ref().map_or(0, Vec::len);
                ensure!(work <= MAX_WORK, "there are too many edits for files of this size; use file_patch");
                edit.apply(call, change.new.as_deref()).map(|new| change.new = Some(new))
            };
            planned
                .await
                .with_context(|| format!("nothing was changed, since edits[{index}] of {} fails", edit.path))?;
        }
        save_all(call, &changes).await
    }
}

/// Apply a patch, given as a unified diff, to one or many files: all hunks apply or none does
#[derive(Deserialize, JsonSchema)]
struct Patch {
    /// As `git diff` or `diff -u` writes it. Line numbers may be off
    #[serde(alias = "diff")]
    patch: String,
}

impl Tool for Patch {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (mut changes, mut modes) = (Vec::new(), Vec::new());
        for mut file in patch::parse(&self.patch)? {
            file.find(call.gate.site().await?.guard.root(), &call.gate.commons.project.root);
            let planned = plan(call, &file, &mut changes).await;
            modes.extend(
                planned.with_context(|| format!("nothing was changed, since the patch of {} fails", file.path))?,
            );
        }
        let report = save_all(call, &changes).await?;
        modes.into_iter().try_for_each(|(path, mode)| fs::set_permissions(path.absolute(), mode))?;
        Ok(report)
    }
}

/// Adds one file's patch to `changes`, and gives the mode that the file is to get, if any.
async fn plan(
    call: &Call<'_>,
    file: &patch::File,
    changes: &mut Vec<Change>,
) -> Result<Option<(SafePath, Permissions)>> {
    let Some(target) = file.target() else {
        let source = change_to(changes, call.claim(call.gate.site().await?.guard.resolve_entry(&file.path)?).await?)?;
        let document = open(call, &source.new.take().context("it does not exist")?)?;
        let rest = file.apply(&call.gate.commons.masker.mask(document.text()))?;
        ensure!(rest.is_empty() || !file.has_hunks(), "it holds more than the lines that the patch deletes");
        return Ok(None);
    };
    if target != file.path {
        let entry = call.gate.site().await?.guard.resolve_entry(&file.path)?;
        ensure!(!entry.absolute().is_symlink(), "it is a link; rename it with file_move");
    }
    let source = change_to(changes, call.writable(&file.path).await?)?;
    let (old, mut mode) = (source.new.take(), source.path.absolute().metadata().ok().map(|meta| meta.permissions()));
    let fits = if old.is_some() { !file.creates } else { file.creates || file.starts_empty() };
    ensure!(fits, if file.creates { "it exists already" } else { "it does not exist" });
    let mut new = old.unwrap_or_default();
    if file.has_hunks() {
        let (document, masker) = (open(call, &new)?, &call.gate.commons.masker);
        new = document.rewrite(&masker.unmask(&file.apply(&masker.mask(document.text()))?))?;
    }
    let result = change_to(changes, call.writable(target).await?)?;
    ensure!(result.new.replace(new).is_none(), "{target} exists already");
    mode.take_if(|_| target == file.path);
    Ok(file.mode.map(Permissions::from_mode).or(mode).map(|mode| (result.path.clone(), mode)))
}

/// Have the model write the code for a range of lines from what surrounds them (fill in the middle, infill completion)
#[derive(Deserialize, JsonSchema)]
struct Fill {
    #[serde(alias = "file_path")]
    path: String,
    /// The first line to replace, from 1
    #[serde(alias = "line")]
    start_line: usize,
    /// The last; start_line unless given. One less than start_line inserts
    end_line: Option<usize>,
    /// What the code should do
    instruction: Option<String>,
}

impl Tool for Fill {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (path, commons) = (call.writable(&self.path).await?, &call.gate.commons);
        let old = load(&path)?.with_context(|| format!("{} does not exist", self.path))?;
        let is_current = call.order.seen.get(path.relative()).is_none_or(|seen| *seen == digest(&old));
        ensure!(is_current, "{} has changed since you read it, and so may its line numbers; read it again", self.path);
        let document = open(call, &old)?;
        let lines: Vec<&str> = document.text().split_inclusive('\n').collect();
        let (first, last) = (self.start_line, self.end_line.unwrap_or(self.start_line));
        let gap = first.checked_sub(1).and_then(|start| lines.get(start..last));
        let gap = gap.with_context(|| {
            format!("bad arguments: `start_line` and `end_line` must be within {} lines", lines.len())
        })?;
        let (mut before, after) = (lines[..first - 1].concat(), lines[last..].concat());
        before.extend((!before.is_empty() && !before.ends_with('\n')).then_some('\n'));

        let mark = if re!(r"\.(py|sh|rb|pl|toml|ya?ml)$").is_match(path.relative()) { "#" } else { "//" };
        let hint: String =
            self.instruction.iter().flat_map(|it| it.lines()).map(|it| format!("{mark} {it}\n")).collect();
        let filled = infill(call, &(before.clone() + &hint), &after).await?;
        let ending = if after.is_empty() && gap.last().is_some_and(|line| !line.ends_with('\n')) { "" } else { "\n" };
        let new = document.rewrite(&format!("{before}{}{ending}{after}", commons.masker.unmask(&filled)))?;
        let report = save(call, &[Change { path, old: Some(old), new: Some(new) }]).await?;
        Ok(format!("From line {first}, {} now has:\n{filled}{report}", self.path))
    }
}

/// What the backend puts between two texts, without a last line ending.
async fn infill(call: &Call<'_>, before: &str, after: &str) -> Result<String> {
    let commons = &call.gate.commons;
    let info = commons.pool.ready().await?;
    // At two bytes or more to a token, these take half of the window, and the reply a quarter.
    let (room, cap) = (info.window.min(32_768) as usize / 3, (info.window / 4).min(2048));
    let [before, after] = [before, after].map(|text| commons.masker.mask(text));
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(2 * room))..];
    let after = &after[..after.floor_char_boundary(room)];
    let (route, [prefix, suffix, limit], text, ending) = match info.server {
        "llama.cpp" => ("/infill", ["input_prefix", "input_suffix", "n_predict"], "/content", "/stop_type"),
        _ => ("completions", ["prompt", "suffix", "max_tokens"], "/choices/0/text", "/choices/0/finish_reason"),
    };
    let request = json!({"model": info.model, prefix: before, suffix: after, limit: cap, "temperature": 0});
    let reply = commons.pool.post(route, &request).await.context("this model cannot fill in; use file_edit")?;
    let [text, ending] = [text, ending].map(|at| reply.pointer(at).and_then(|it| it.as_str()).unwrap_or_default());
    ensure!(!matches!(ending, "limit" | "length"), "the model did not stop within {cap} tokens; use file_edit");
    ensure!(!text.trim().is_empty(), "the model wrote nothing there; use file_edit");
    Ok(text.strip_suffix('\n').unwrap_or(text).into())
}
