//! Finding things in the index. A `scope` is the path of a folder or a file from the root, and `.` for all.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::index::{in_parallel, words};
use super::lsp::Position;
use super::symbols::parse;
use super::{Facts, Index, Symbol, brief, occurrences};

/// A word in more files than this adds to the score of a file, but does not make it a candidate.
const COMMON: i64 = 5000;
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
        let (mut files, mut query) = (Vec::new(), self.db.prepare_cached("SELECT id, names, path FROM files")?);
        // Once enough files match one pattern, only the stricter ones are still sought.
        let (mut rows, mut sought, mut counts) = (query.query([])?, &patterns[..], [0; 3]);
        while let (Some(loosest), Some(row)) = (sought.last(), rows.next()?) {
            let names = row.get_ref(1)?.as_str()?;
            let Some(best) = names.contains(loosest).then(|| rank(names)).flatten() else { continue };
            let (id, path) = (row.get(0)?, row.get_ref(2)?.as_str()?);
            if self.held.contains(&id) && lies_in(scope, path) {
                files.push((best, path.to_owned(), id));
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
                found.push(((rank, is_foreign, symbol.name != name, symbol.kind.is_echo()), path.clone(), symbol));
            }
        }
        found.sort_by_key(|(order, ..)| *order);
        Ok(found.into_iter().take(limit).map(|(_, path, symbol)| (path, symbol)).collect())
    }

    /// Where `name` stands as a name in code, by path. It stops soon after it has `limit` places.
    pub fn references(&self, name: &str, scope: &str, limit: usize) -> Result<Vec<Place>> {
        self.gather(&format!("\"{}\"", words(name)), scope, limit, |path, text| {
            let lines: Vec<&str> = text.lines().collect();
            let place = |at: Position| Some(Place { path: path.into(), at, text: brief(lines.get(at.line)?) });
            occurrences(Path::new(path), text, name).into_iter().filter_map(place).collect()
        })
    }

    /// The notes that are marked TODO, FIXME, HACK or XXX. In source files, only those in comments.
    pub fn todos(&self, scope: &str, limit: usize) -> Result<Vec<Place>> {
        self.gather("todo OR fixme OR hack OR xxx", scope, limit, |path, text| {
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
                let text = brief(text[start..].lines().next().unwrap_or_default());
                Place { path: path.into(), at: Position::after(counted.1, ""), text }
            }));
            places.dedup_by_key(|place| place.at);
            places
        })
    }

    /// The `limit` files that fit `query` best by BM25, each by the line that has most of its words.
    pub fn search(&self, query: &str, scope: &str, limit: usize) -> Result<Vec<Place>> {
        let split = words(query);
        // The index knows words by their stems, which their first letters stand in for here.
        let stems = Vec::from_iter(split.split_whitespace().map(|word| &word[..word.ceil_char_boundary(4)]));
        let best_line = |path: String| {
            let text = self.text(&path).unwrap_or_default();
            let score = |line: &str| {
                let line = words(line);
                stems.iter().take(MAX_TERMS).filter(|stem| line.split(' ').any(|word| word.starts_with(**stem))).count()
            };
            let best = text.lines().enumerate().min_by_key(|(_, line)| std::cmp::Reverse(score(line)));
            let (number, line) = best.unwrap_or_default();
            Place { at: Position::after(number, ""), text: brief(line), path }
        };
        Ok(self.ranked(query, scope, limit)?.into_iter().map(best_line).collect())
    }

    /// The paths of the `limit` files that fit `query` best. Words in a path or a symbol's name count threefold.
    pub(super) fn ranked(&self, query: &str, scope: &str, limit: usize) -> Result<Vec<String>> {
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
            let mut scores: Vec<(i64, f64)> =
                query.query_map([net], |row| row.try_into())?.collect::<Result<_, _>>()?;
            scores.sort_by(|a, b| a.1.total_cmp(&b.1));
            let paths: Vec<String> = self.paths(scores.into_iter().map(|(id, _)| id), scope).take(limit).collect();
            if !paths.is_empty() {
                return Ok(paths);
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn facts(&self, id: i64) -> Result<Facts> {
        let mut query = self.db.prepare_cached("SELECT json FROM facts WHERE id = ?")?;
        let json: Option<String> = query.query_one([id], |row| row.get(0)).optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
    }

    /// The files in `scope` with their rows, by path.
    pub(super) fn within(&self, scope: &str) -> Vec<(&str, i64)> {
        let files = self.rows.iter().filter(|(path, _)| lies_in(scope, path));
        let mut files = Vec::from_iter(files.map(|(path, id)| (path.as_str(), *id)));
        files.sort_unstable();
        files
    }

    /// The paths of those of these rows that the tree holds in `scope`.
    fn paths(&self, rows: impl Iterator<Item = i64>, scope: &str) -> impl Iterator<Item = String> {
        let path =
            |id| self.db.prepare_cached("SELECT path FROM files WHERE id = ?")?.query_one([id], |row| row.get(0));
        rows.filter(|id| self.held.contains(id)).flat_map(path).filter(move |path: &String| lies_in(scope, path))
    }

    /// What `find` makes of the path and text of each file that has some `words`, until there are `limit` places.
    fn gather(
        &self,
        words: &str,
        scope: &str,
        limit: usize,
        find: impl Fn(&str, &str) -> Vec<Place> + Sync,
    ) -> Result<Vec<Place>> {
        let mut query = self.db.prepare_cached("SELECT rowid FROM words(?)")?;
        let rows: Vec<i64> = query.query_map([words], |row| row.get(0))?.collect::<Result<_, _>>()?;
        let (mut paths, mut places) = (Vec::from_iter(self.paths(rows.into_iter(), scope)), Vec::new());
        paths.sort_unstable();
        for batch in paths.chunks(32) {
            let texts = Vec::from_iter(batch.iter().filter_map(|path| Some((path, self.text(path)?))));
            places.extend(in_parallel(&texts, |(path, text)| find(path, text)).into_iter().flatten());
            if places.len() >= limit {
                break;
            }
        }
        Ok(places)
    }
}

fn lies_in(scope: &str, path: &str) -> bool {
    scope == "." || path.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
