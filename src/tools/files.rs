//! Reading, writing and editing files.

use std::fmt::Write as _;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::gate::Caller;
use super::text::Document;
use super::{Call, Change, Tool};
use crate::code::syntax_errors;
use crate::config::digest;
use crate::protocol::clip;
use crate::safety::{Masker, SafePath};
use crate::supervise::blocking;

const MAX_BYTES: u64 = 32 << 20;

/// Read a file, or list a folder
#[derive(Deserialize, JsonSchema)]
pub struct Read {
    #[serde(alias = "file_path")]
    path: String,
    /// [first, last], from 1
    #[schemars(with = "Option<[usize; 2]>")]
    line_range: Option<Value>,
}

impl Tool for Read {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let path = call.readable(&self.path).await?;
        if path.absolute().is_dir() {
            return super::search::list(call, &path).await;
        }
        let bytes = load(&path)?.with_context(|| format!("{} does not exist", self.path))?;
        let version = digest(&bytes);
        let document = Document::decode(bytes)?;
        let range = bounds(&self.line_range.unwrap_or_default());
        let page = page(&call.gate.commons.masker.mask(document.text()), range, call.room())?;
        call.seen.insert(path.relative().into(), version);
        Ok(page)
    }
}

/// The ends of a range as models write it: `[10, 20]`, `[10, -1]`, `[10]`, `"10-20"`, `":20"`, `{"start": 10}` and so on.
fn bounds(range: &Value) -> [Option<i64>; 2] {
    let named = |names: [&str; 3]| {
        let (_, value) = range.as_object()?.iter().find(|(key, _)| names.iter().any(|name| key.starts_with(name)))?;
        bounds(value)[0]
    };
    match range {
        Value::Array(ends) if ends.len() == 1 => bounds(&ends[0]),
        Value::Array(_) => [0, 1].map(|end| bounds(&range[end])[0]),
        Value::Object(_) => [["start", "first", "from"], ["end", "last", "to"]].map(named),
        Value::String(text) => {
            let found = re!(r"^[^\d:-]*(-?\d+)?(?:\s*(?:-|[^\d-]+)(-?\d+|\s+\d+))?").captures(text);
            [1, 2].map(|end| found.as_ref()?.get(end)?.as_str().trim().parse().ok())
        }
        _ => [range.as_i64(), None],
    }
}

/// As many of the lines in `range` as fit in `room` bytes, and how to get the rest.
fn page(text: &str, [first, last]: [Option<i64>; 2], mut room: usize) -> Result<String> {
    let total = text.lines().count();
    if total == 0 {
        return Ok("[the file is empty]".into());
    }
    // A negative number counts from the end.
    let line = |number: i64| usize::try_from(number).unwrap_or(total.saturating_add_signed(number as isize + 1));
    let (first, last) = (first.map_or(1, line).max(1), last.map_or(total, line).min(total));
    ensure!(first <= last, "line_range must be [first, last] within the file's {total} lines");
    let (mut page, mut end) = (String::new(), first - 1);
    for line in text.split_inclusive('\n').take(last).skip(first - 1) {
        if line.len() > room && !page.is_empty() {
            break;
        }
        page += &clip(line, room);
        if line.len() > room {
            writeln!(page, "\n[line {} is too long to show; use `cut -b` in shell_exec for the rest]", end + 1)?;
        }
        (room, end) = (room.saturating_sub(line.len()), end + 1);
    }
    if end < last {
        write!(page, "[cut: lines {first}-{end} of {total}; go on with line_range [{}, {last}]]", end + 1)?;
    } else if (first, end) != (1, total) {
        write!(page, "[lines {first}-{end} of {total}]")?;
    }
    Ok(page)
}

/// Create a file, or replace one that you have read
#[derive(Deserialize, JsonSchema)]
pub struct Write {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

impl Tool for Write {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let path = call.writable(&self.path).await?;
        let (old, name) = (load(&path)?, path.relative());
        let masker = &call.gate.commons.masker;
        let new = match &old {
            Some(old) if !old.is_empty() => {
                match call.order.seen.get(name) {
                    _ if matches!(call.gate.caller, Caller::Person | Caller::Step) => {}
                    None => bail!("{name} exists and you have not read it; read it first, or use file_edit"),
                    Some(seen) => ensure!(*seen == digest(old), "{name} has changed since you read it; read it again"),
                }
                open(call, old)?.rewrite(&masker.unmask(&self.content))?
            }
            _ => masker.unmask(&self.content).as_bytes().into(),
        };
        let version = digest(&new);
        let report = save(call, &[Change { path: path.clone(), old, new: Some(new) }]).await?;
        call.seen.insert(name.into(), version);
        Ok(format!("Wrote {name}.{report}"))
    }
}

/// Replace old_str, which must occur once
#[derive(Deserialize, JsonSchema)]
pub struct Edit {
    #[serde(alias = "file_path")]
    pub(super) path: String,
    #[serde(alias = "old_string")]
    old_str: String,
    #[serde(alias = "new_string")]
    new_str: String,
}

impl Tool for Edit {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let path = call.writable(&self.path).await?;
        let (name, old) = (path.relative().to_owned(), load(&path)?);
        let new = Some(self.apply(call, old.as_deref())?);
        Ok(format!("Edited {name}.{}", save(call, &[Change { path, old, new }]).await?))
    }
}

impl Edit {
    /// What becomes of a file that holds `old`.
    pub(super) fn apply(&self, call: &Call<'_>, old: Option<&[u8]>) -> Result<Vec<u8>> {
        let old = old.with_context(|| format!("{} does not exist; create it with file_write", self.path))?;
        let masker = &call.gate.commons.masker;
        let edit = |bytes: &[u8]| {
            anyhow::Ok(open(call, bytes)?.replace(&masker.unmask(&self.old_str), &masker.unmask(&self.new_str))?)
        };
        edit(old).or_else(|error| call.draft_of(old).and_then(|draft| edit(&draft).ok()).ok_or(error))
    }
}

/// A file's bytes, or `None` if there is no such file.
pub(super) fn load(path: &SafePath) -> Result<Option<Vec<u8>>> {
    let name = path.relative();
    let metadata = match path.absolute().metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.with_context(|| format!("cannot open {name}"))?,
    };
    ensure!(metadata.is_file(), "{name} is not a plain file");
    ensure!(metadata.len() <= MAX_BYTES, "{name} is over {} MiB; use shell_exec on it", MAX_BYTES >> 20);
    blocking(|| std::fs::read(path.absolute())).map(Some).with_context(|| format!("cannot read {name}"))
}

/// Decodes a file, and shows its secrets to the masker, which can only restore those that it has met.
pub(super) fn open(call: &Call<'_>, bytes: &[u8]) -> Result<Document> {
    let document = Document::decode(bytes.into())?;
    call.gate.commons.masker.mask(document.text());
    Ok(document)
}

/// Makes the changes, and reports the syntax errors that are new. A model that knew a file still does.
pub(super) async fn save(call: &mut Call<'_>, changes: &[Change]) -> Result<String> {
    let texts: Vec<_> = changes.iter().map(Change::texts).collect();
    // After a restart, nothing may be left that knows the secret behind a placeholder.
    let is_lost = |name: &&str| texts.iter().all(|[before, _]| !before.contains(name));
    if let Some(lost) = texts.iter().find_map(|[_, after]| Masker::placeholders(after).find(is_lost)) {
        bail!(
            "{lost} stands for a secret that foxden does not have now; leave it out, and tell the user where it goes"
        );
    }
    call.write_all(changes).await?;
    let mut report = String::new();
    for (Change { path, old, new }, [before, after]) in changes.iter().zip(&texts) {
        let name = path.relative();
        if old.as_ref().is_none_or(|old| call.order.seen.get(name) == Some(&digest(old))) {
            call.seen.extend(new.as_ref().map(|new| (name.into(), digest(new))));
        }
        let mut errors = blocking(|| syntax_errors(path.absolute(), after));
        if !errors.is_empty() {
            let known = blocking(|| syntax_errors(path.absolute(), before));
            errors.retain(|error| known.iter().all(|old| old.text != error.text));
        }
        let place = if changes.len() > 1 { format!("in {name} ") } else { String::new() };
        for error in errors.iter().take(3) {
            write!(report, "\nNew syntax error {place}at line {}: {}", error.line, error.text)?;
        }
    }
    Ok(report)
}
