//! Finding things in the index. A `scope` is the path of a folder or a file from the root, and `.` for all.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::index::{BATCH, words};
use super::lsp::Position;
use super::symbols::parse;
use super::{Facts, Index, Symbol, brief, occurrences};
use crate::supervise::in_parallel;

/// A word in more files than this adds to the score of a file, but does not make it a candidate.
const COMMON: i64 = 5000;
/// The most files that one query scores. Each takes about a microsecond.
const MAX_SCORED: usize = 20_000;
/// The words of a query that count.
const MAX_TERMS: usize = 32;

/// A line that a search found.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// Its file, from the root.
    pub path: String,
    /// Where in that.
    pub at: Position,
    /// The line, or the start of a long one.
    pub text: String,
}

impl Place {
    /// The whole of the line with this `number`, from 0.
    pub(super) fn line(path: &str, number: usize, text: &str) -> Self {
        Self { path: path.into(), at: Position::after(number, ""), text: brief(text) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.path, self.at.line + 1, self.text)
    }
}

impl Index {
    /// The best `limit` symbols for `name`, which may follow its owner's: those so called, then those that begin with
    /// it, then those that hold it, in any case.
    pub fn symbols(&self, name: &str, scope: &str, limit: usize) -> Result<Vec<(String, Symbol)>> {
        let mut parts = name.trim().trim_end_matches("()").rsplit(['.', ':', ' ']).filter(|part| !part.is_empty());
        let (name, owner) = (parts.next().unwrap_or_default(), parts.next().filter(|_| name.contains(['.', ':'])));
        let lower = name.to_lowercase();
        let patterns = [format!(" {lower} "), format!(" {lower}"), lower];
        let rank = |names: &str| patterns.iter().position(|pattern| names.contains(pattern));
        let (mut files, mut query) = (Vec::new(), self.db.prepare_cached("SELECT id, names FROM files")?);
        // Once enough files match one pattern, only the stricter ones are still sought.
        let (mut rows, mut sought, mut counts) = (query.query([])?, &patterns[..], [0; 3]);
        while let (Some(loosest), Some(row)) = (sought.last(), rows.next()?) {
            let names = row.get_ref(1)?.as_str()?;
            let Some(best) = names.contains(loosest).then(|| rank(names)).flatten() else { continue };
            let id = row.get(0)?;
            if let Some(path) = self.path(id, scope) {
                files.push((best, path, id));
                counts[best] += 1;
                if counts[best] >= limit && owner.is_none() {
                    sought = &patterns[..best];
                }
            }
        }
        files.sort_unstable();
        let (mut found, mut sure) = (Vec::new(), 0);
        for (best, path, id) in files {
            if sure >= limit {
                break;
            }
            for symbol in self.facts(id)?.symbols {
                let Some(rank) = rank(&format!(" {} ", symbol.name.to_lowercase())) else { continue };
                let is_foreign = owner.is_some() && symbol.owner.as_deref() != owner;
                sure += usize::from(rank == best && !is_foreign);
                found.push(((rank, is_foreign, symbol.name != name, symbol.kind.is_echo()), path, symbol));
            }
        }
        found.sort_by_key(|(order, ..)| *order);
        Ok(found.into_iter().take(limit).map(|(_, path, symbol)| (path.into(), symbol)).collect())
    }

    /// Where `name` stands as a name in code, by path. It stops soon after it has `limit` places.
    pub fn references(&self, name: &str, scope: &str, limit: usize) -> Result<Vec<Place>> {
        // The word may be only in a file's comments, which its facts tell far sooner than parsing it does.
        let mut uses =
            self.db.prepare_cached("SELECT 1 FROM facts WHERE id = ? AND instr(json ->> 'uses', json_quote(?))")?;
        let files = self.having(&format!("\"{}\"", words(name)), scope)?;
        let files = files.into_iter().filter(|(_, row)| uses.exists((row, name)).unwrap_or(true));
        Ok(self.gather(files, limit, |path, text| {
            let lines: Vec<&str> = text.lines().collect();
            let place = |at: Position| Some(Place { path: path.into(), at, text: brief(lines.get(at.line)?) });
            occurrences(Path::new(path), text, name).into_iter().filter_map(place).collect()
        }))
    }

    /// The notes that are marked TODO, FIXME, HACK or XXX. In source files, only those in comments.
    pub fn todos(&self, scope: &str, limit: usize) -> Result<Vec<Place>> {
        Ok(self.gather(self.having("todo OR fixme OR hack OR xxx", scope)?, limit, |path, text| {
            let marks = Vec::from_iter(re!(r"(?-u)\b(TODO|FIXME|HACK|XXX)\b").find_iter(text));
            let tree = marks.first().and_then(|_| parse(Path::new(path), text));
            let notes = marks.into_iter().filter_map(|mark| {
                let node =
                    tree.as_ref().map(|tree| tree.root_node().descendant_for_byte_range(mark.start(), mark.end()));
                node.is_none_or(|node| node.is_some_and(|node| node.kind().contains("comment"))).then_some(mark.start())
            });
            let mut counted = (0, 0);
            let mut places = Vec::from_iter(notes.map(|start| {
                counted = (start, counted.1 + text[counted.0..start].matches('\n').count());
                Place::line(path, counted.1, text[start..].lines().next().unwrap_or_default())
            }));
            places.dedup_by_key(|place| place.at);
            places
        }))
    }

    /// The `limit` files that fit `query` best by BM25, each by the line that has most of its words, and whether
    /// there were too many to rank them all.
    pub fn search(&self, query: &str, scope: &str, limit: usize) -> Result<(Vec<Place>, bool)> {
        let split = words(query);
        // The index knows words by their stems, which their first letters stand in for here.
        let stems = Vec::from_iter(split.split_whitespace().map(|word| &word[..word.ceil_char_boundary(4)]));
        let best_line = |path: &str| {
            let text = self.text(path).unwrap_or_default();
            let score = |line: &str| {
                let line = words(line);
                stems.iter().take(MAX_TERMS).filter(|stem| line.split(' ').any(|word| word.starts_with(**stem))).count()
            };
            let best = text.lines().enumerate().min_by_key(|(_, line)| std::cmp::Reverse(score(line)));
            let (number, line) = best.unwrap_or_default();
            Place::line(path, number, line)
        };
        let ranked = self.ranked(query, scope)?;
        Ok((ranked.iter().copied().take(limit).map(best_line).collect(), ranked.len() == MAX_SCORED))
    }

    /// The paths of the files that fit `query`, best first. Words in a path or a symbol's name count threefold.
    pub(super) fn ranked(&self, query: &str, scope: &str) -> Result<Vec<&str>> {
        let terms = Vec::from_iter(words(query).split_whitespace().take(MAX_TERMS).map(|word| format!("\"{word}\"")));
        let mut count = self.db.prepare_cached("SELECT count(*) FROM (SELECT 1 FROM words(?) LIMIT ?)")?;
        let (mut rare, mut common) = (Vec::new(), Vec::new());
        for term in terms {
            match count.query_one((&term, COMMON), |row| row.get(0))? {
                0 => {}
                COMMON => common.push(term),
                _ => rare.push(term),
            }
        }
        let all = [&rare[..], &common].concat().join(" OR ");
        // Scoring costs by the number of candidates, so the wide net is cast only if the narrow one is empty.
        let narrow = match (rare.is_empty(), common.is_empty()) {
            (_, true) => String::new(),
            (true, _) => common.join(" AND "),
            _ => format!("({}) AND ({all})", rare.join(" OR ")),
        };
        let mut query = self.db.prepare_cached("SELECT rowid, bm25(words, 3, 1) FROM words(?)")?;
        for net in [narrow, all].iter().filter(|net| !net.is_empty()) {
            let (mut rows, mut scores) = (query.query([net])?, Vec::<(f64, &str)>::new());
            while scores.len() < MAX_SCORED
                && let Some(row) = rows.next()?
            {
                if let Some(path) = self.path(row.get(0)?, scope) {
                    scores.push((row.get(1)?, path));
                }
            }
            if !scores.is_empty() {
                scores.sort_by(|a, b| a.0.total_cmp(&b.0));
                return Ok(scores.into_iter().map(|(_, path)| path).collect());
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn facts(&self, id: i64) -> Result<Facts> {
        decode(&self.json(id)?)
    }

    /// Gives `visit` the place and the facts of each of `files`, in order. Only a batch is in memory at once.
    pub(super) fn each(&self, files: &[(&str, i64)], mut visit: impl FnMut(usize, Facts) -> Result<()>) -> Result<()> {
        for (number, batch) in files.chunks(BATCH).enumerate() {
            let texts = batch.iter().map(|(_, id)| self.json(*id)).collect::<Result<Vec<_>>>()?;
            (number * BATCH..).zip(in_parallel(&texts, decode)).try_for_each(|(at, facts)| visit(at, facts?))?;
        }
        Ok(())
    }

    fn json(&self, id: i64) -> Result<Option<String>> {
        let mut query = self.db.prepare_cached("SELECT json FROM facts WHERE id = ?")?;
        Ok(query.query_one([id], |row| row.get(0)).optional()?)
    }

    /// The files in `scope` that have some `words`, with their rows, by path.
    fn having(&self, words: &str, scope: &str) -> Result<Vec<(&str, i64)>> {
        let mut query = self.db.prepare_cached("SELECT rowid FROM words(?)")?;
        let rows: Vec<i64> = query.query_map([words], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(self.among(rows, scope))
    }

    /// What `find` makes of the path and text of each of `files`, until there are `limit` places.
    fn gather<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a str, i64)>,
        limit: usize,
        find: impl Fn(&str, &str) -> Vec<Place> + Sync,
    ) -> Vec<Place> {
        let mut texts = files.into_iter().filter_map(|(path, _)| Some((path, self.text(path)?))).peekable();
        let mut places = Vec::new();
        while places.len() < limit && texts.peek().is_some() {
            let batch = Vec::from_iter(texts.by_ref().take(32));
            places.extend(in_parallel(&batch, |(path, text)| find(path, text)).into_iter().flatten());
        }
        places
    }
}

fn decode(json: &Option<String>) -> Result<Facts> {
    Ok(json.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}
