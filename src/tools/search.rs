//! Finding text and files, without ever showing what the path rules deny.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use ignore::{WalkBuilder, WalkState};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Tool, clip};
use crate::safety::{Guard, SafePath};
use crate::supervise::blocking;

const MAX_LINE: usize = 300;

/// Search files for a regex
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    pattern: String,
    path: Option<String>,
}

impl Tool for Grep {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let start = call.readable(self.path.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")).await?;
        ensure!(start.absolute().exists(), "{} does not exist", start.relative());
        let matcher =
            RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&self.pattern);
        let matcher = &matcher.context("`pattern` is not a valid regex; escape characters such as ( and [")?;
        let (guard, masker, room) = (&call.gate.site().await?.guard, &call.gate.commons.masker, call.room());
        let ((sender, found), used) = (mpsc::channel(), &AtomicUsize::new(0));
        blocking(|| {
            walk(guard, start.absolute()).build_parallel().run(|| {
                let sender = sender.clone();
                let mut searcher = SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
                Box::new(move |entry| {
                    let file = entry.ok().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
                    if let Some(file) = file.filter(|file| guard.allows(file.path())) {
                        let name = relative(guard, file.path());
                        let sink = Lossy(|number, line| {
                            let row = format!(
                                "{}:{number}:{}",
                                name.display(),
                                clip(&masker.mask(line.trim_end()), MAX_LINE)
                            );
                            let fits = used.fetch_add(row.len() + 1, Ordering::Relaxed) + row.len() < room;
                            Ok(fits && sender.send((name.to_owned(), number, row)).is_ok())
                        });
                        // A file that cannot be read has no matches to show.
                        let _ = searcher.search_path(matcher, file.path(), sink);
                    }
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
        Ok(if rows.is_empty() { "No matches.".into() } else { rows.join("\n") })
    }
}

/// The entries of a folder, one to a line.
pub(super) async fn list(call: &Call<'_>, folder: &SafePath) -> Result<String> {
    let guard = &call.gate.site().await?.guard;
    let mut walk = walk(guard, folder.absolute());
    let entries = walk.max_depth(Some(1)).sort_by_file_name(Ord::cmp).build().flatten().skip(1);
    let name = |entry: ignore::DirEntry| {
        let slash = if entry.path().is_dir() { "/" } else { "" };
        format!("{}{slash}\n", relative(guard, entry.path()).display())
    };
    Ok(Some(entries.map(name).collect::<String>()).filter(|names| !names.is_empty()).unwrap_or("[empty folder]".into()))
}

/// A walk that follows no link, and skips `.git`, what git ignores and what is denied.
fn walk(guard: &Guard, start: &Path) -> WalkBuilder {
    let (mut walk, guard) = (WalkBuilder::new(start), guard.clone());
    // In a repository, ignore files above it do not count; a plain folder's own do.
    walk.hidden(false).require_git(guard.root().join(".git").exists()).current_dir(guard.root());
    walk.filter_entry(move |entry| entry.file_name() != ".git" && !guard.denies(relative(&guard, entry.path())));
    walk
}

fn relative<'a>(guard: &Guard, path: &'a Path) -> &'a Path {
    path.strip_prefix(guard.root()).unwrap_or(path)
}
