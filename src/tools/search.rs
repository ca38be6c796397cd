//! Finding text and files, without ever showing what the path rules deny.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, mpsc};

use anyhow::{Context, Result, ensure};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder};
use ignore::WalkState;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Tool, listing};
use crate::safety::SafePath;
use crate::supervise::blocking;

/// The bytes of a line that are shown.
const MAX_LINE: usize = 300;
/// The longest line that is searched. Each thread holds a whole line in memory.
const MAX_SEARCHED: usize = 16 << 20;

impl Call<'_> {
    /// Where a search begins: at `path`, which must exist, or else at the root.
    pub(super) async fn start(&self, path: Option<&str>) -> Result<SafePath> {
        let start = self.readable(path.filter(|path| !path.is_empty()).unwrap_or(".")).await?;
        ensure!(start.absolute().exists(), "{} does not exist", start.relative());
        Ok(start)
    }
}

/// Search files for a regex
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    pattern: String,
    path: Option<String>,
}

impl Tool for Grep {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let start = call.start(self.path.as_deref()).await?;
        let matcher =
            RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&self.pattern);
        let matcher = &matcher.context("`pattern` is not a valid regex; escape characters such as ( and [")?;
        let (guard, masker, room) = (&call.gate.site().await?.guard, &call.gate.commons.masker, call.room());
        let ((sender, found), (failed, failures)) = (mpsc::channel(), mpsc::channel());
        let (used, pattern) = (&AtomicUsize::new(0), &LazyLock::new(|| Regex::new(&self.pattern).ok()));
        let search = &|searcher: &mut Searcher, file: &Path| {
            let name = guard.relative(file);
            let sink = Lossy(|number, line| {
                let line = masker.mask(line.trim_end());
                let shown = if line.len() > MAX_LINE { around(&line, pattern.as_ref()) } else { line.into() };
                let row = format!("{}:{number}:{shown}", name.display());
                let fits = used.fetch_add(row.len() + 1, Ordering::Relaxed) + row.len() < room;
                Ok(fits && sender.send((name.to_owned(), number, row)).is_ok())
            });
            searcher.search_path(matcher, file, sink).map_err(|error| match error.raw_os_error() {
                Some(_) => format!("{}: {error}", name.display()),
                None => format!("{}: a line is over {} MiB", name.display(), MAX_SEARCHED >> 20),
            })
        };
        blocking(|| {
            guard.walk(start.absolute(), |_, _| true).build_parallel().run(|| {
                let (mut searcher, failed) = (SearcherBuilder::new(), &failed);
                let mut searcher =
                    searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_SEARCHED)).build();
                Box::new(move |entry| {
                    let searched = entry.map_err(|error| error.to_string()).and_then(|file| {
                        let wanted = file.file_type().is_some_and(|kind| kind.is_file()) && guard.allows(file.path());
                        if wanted { search(&mut searcher, file.path()) } else { Ok(()) }
                    });
                    let _ = searched.map_err(|why| failed.send(why));
                    if used.load(Ordering::Relaxed) > room { WalkState::Quit } else { WalkState::Continue }
                })
            });
        });
        let mut found: Vec<_> = found.try_iter().collect();
        found.sort();
        let mut rows: Vec<String> = found.into_iter().map(|(.., row)| row).collect();
        if used.load(Ordering::Relaxed) > room {
            rows.push("[cut: there are more matches; narrow the pattern or the path]".into());
        }
        let failures: Vec<String> = failures.try_iter().collect();
        if let Some(first) = failures.iter().min() {
            rows.push(format!("[{} not searched in full, such as {first}]", failures.len()));
        }
        Ok(listing::all(rows, "No matches."))
    }
}

/// The part of a long line where `pattern` first matches.
fn around(line: &str, pattern: Option<&Regex>) -> String {
    let at = pattern.and_then(|pattern| pattern.find(line)).map_or(0, |found| found.start());
    let start = line.floor_char_boundary(at.saturating_sub(MAX_LINE / 3));
    format!("[from byte {start} of {}] {}", line.len(), &line[start..line.floor_char_boundary(start + MAX_LINE)])
}

/// The entries of a folder, one to a line.
pub(super) async fn list(call: &Call<'_>, folder: &SafePath) -> Result<String> {
    let guard = &call.gate.site().await?.guard;
    let mut walk = guard.walk(folder.absolute(), |_, _| true);
    let entries = walk.max_depth(Some(1)).sort_by_file_name(Ord::cmp).build().flatten().skip(1);
    let name = |entry: ignore::DirEntry| {
        let slash = if entry.path().is_dir() { "/" } else { "" };
        format!("{}{slash}\n", guard.relative(entry.path()).display())
    };
    Ok(Some(entries.map(name).collect::<String>()).filter(|names| !names.is_empty()).unwrap_or("[empty folder]".into()))
}
