//! Passages of files and their embeddings, which the caller gets from a model.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::params;

use super::{Facts, Index, Place, brief};

/// A passage ends at the next line after this many bytes. The smallest models read 256 tokens.
const PASSAGE_BYTES: usize = 700;
/// Passages past these in one file are left out.
const PER_FILE: usize = 500;

/// A stretch of a file that has no embedding yet.
#[derive(Debug)]
pub struct Passage {
    row: i64,
    line: usize,
    /// What to embed: its path, then its lines.
    pub text: String,
}

impl Index {
    /// About `limit` passages that `model` has not embedded, by file, and the number of files that are then left.
    /// The files that have the words of `query` come first.
    pub fn unembedded(
        &self,
        model: &str,
        query: &str,
        scope: &str,
        limit: usize,
    ) -> Result<(Vec<Vec<Passage>>, usize)> {
        let mut known = self.db.prepare_cached("SELECT DISTINCT id FROM vectors WHERE model = ?")?;
        let known: HashSet<i64> = known.query_map([model], |row| row.get(0))?.collect::<Result<_, _>>()?;
        let (mut files, likely) = (self.within(scope), self.ranked(query, scope)?);
        files.retain(|(_, row)| !known.contains(row));
        files.sort_by_cached_key(|(path, _)| !likely.iter().take(50).any(|it| it == path));
        let (mut wanted, mut count, mut files) = (Vec::new(), 0, files.into_iter());
        while let Some((path, row)) = (count < limit).then(|| files.next()).flatten() {
            let passages = split(path, row, &self.text(path).unwrap_or_default(), &self.facts(row)?);
            count += passages.len();
            wanted.push(passages);
        }
        Ok((wanted, files.len()))
    }

    /// Keeps the embeddings of whole files, all or none.
    pub fn embedded(&mut self, model: &str, passages: &[Passage], vectors: &[Vec<f32>]) -> Result<()> {
        let db = self.db.transaction()?;
        for (passage, vector) in passages.iter().zip(vectors) {
            let bytes = Vec::from_iter(unit(vector).flat_map(f32::to_le_bytes));
            let row = params![passage.row, model, i64::try_from(passage.line)?, bytes];
            db.prepare_cached("REPLACE INTO vectors VALUES (?, ?, ?, ?)")?.execute(row)?;
        }
        Ok(db.commit()?)
    }

    /// The first lines of the `limit` passages whose embeddings are nearest to `vector` by cosine.
    pub fn nearest(&self, model: &str, vector: &[f32], scope: &str, limit: usize) -> Result<Vec<Place>> {
        let (mut scores, vector) = (Vec::new(), Vec::from_iter(unit(vector)));
        let mut query = self.db.prepare_cached("SELECT line, vector FROM vectors WHERE id = ? AND model = ?")?;
        for (path, id) in self.within(scope) {
            let mut rows = query.query((id, model))?;
            while let Some(row) = rows.next()? {
                let parts = row.get_ref(1)?.as_blob()?.as_chunks().0.iter().copied().map(f32::from_le_bytes);
                let score: f32 = parts.zip(&vector).map(|(a, b)| a * b).sum();
                scores.push((score, path, row.get::<_, u32>(0)? as usize));
            }
        }
        scores.sort_by(|a, b| b.0.total_cmp(&a.0));
        let place = |(_, path, line)| Some(Place::line(path, line, self.text(path)?.lines().nth(line)?));
        Ok(scores.into_iter().filter_map(place).take(limit).collect())
    }
}

/// Cuts `text` before each function, and wherever else a passage is full.
fn split(path: &str, row: i64, text: &str, facts: &Facts) -> Vec<Passage> {
    let (lines, mut passages) = (Vec::from_iter(text.lines()), Vec::<Passage>::new());
    let functions = facts.symbols.iter().filter(|symbol| symbol.kind.is_callable());
    let starts: HashSet<usize> = functions.map(|function| function.opening(&lines)).collect();
    for (line, text) in lines.into_iter().map(brief).enumerate().filter(|(_, text)| !text.is_empty()) {
        match passages.last_mut().filter(|last| last.text.len() < PASSAGE_BYTES && !starts.contains(&line)) {
            Some(last) => last.text.extend(["\n", &text]),
            None => passages.push(Passage { row, line, text: format!("{path}\n{text}") }),
        }
    }
    passages.truncate(PER_FILE);
    passages
}

fn unit(vector: &[f32]) -> impl Iterator<Item = f32> {
    let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(move |part| part / length)
}
