//! The index of a tree, kept level with its files.
//!
//! A project has one database, with a row for each version of each file. A tree is the set of rows that it holds now,
//! so a worktree costs only the files that differ, and a row that a tree does not hold is never shown.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use sha2::{Digest, Sha256};

use super::{Change, Facts, Files};
use crate::journal::open_database;
use crate::safety::Guard;
use crate::supervise::in_parallel;

/// Its number goes up whenever a file would be read differently.
const FILE: &str = "index-1.db";
const SCHEMA: &str = "
    CREATE TABLE files (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB UNIQUE, path TEXT, lines INT, names TEXT);
    CREATE TABLE stamps (id INTEGER PRIMARY KEY, stamp INT);
    CREATE TABLE facts (id INTEGER PRIMARY KEY, json TEXT);
    CREATE TABLE vectors (id INT, model TEXT, line INT, vector BLOB, PRIMARY KEY (id, model, line));
    CREATE VIRTUAL TABLE words USING fts5(title, body, content = '', contentless_delete = 1, tokenize = 'porter');
    CREATE TABLE sweeps (id INTEGER PRIMARY KEY);";
/// Files in one transaction. Between two, other trees get their turn, and an interrupted build keeps what it has.
pub(super) const BATCH: usize = 1000;
/// How many rows that the user's tree does not hold may pile up, besides one for each that it does.
const SPARE_ROWS: usize = 1000;

/// The index of one tree. Everything here blocks.
pub struct Index {
    pub(super) db: Connection,
    files: Files,
    /// The row of each file, and the file of each row.
    rows: HashMap<String, i64>,
    held: HashMap<i64, String>,
    /// Texts that stand in for their files.
    drafts: BTreeMap<String, String>,
    /// Paths whose rows are out of date.
    stale: Vec<String>,
    /// How often old rows had been deleted when this tree last looked.
    sweeps: i64,
}

/// One version of one file.
struct Version<'a> {
    path: &'a str,
    digest: Vec<u8>,
    text: String,
}

/// What the database keeps of a [`Version`].
struct Record {
    lines: i64,
    /// The names that it defines in lower case, each between spaces.
    names: String,
    facts: String,
    title: String,
    body: String,
}

impl Index {
    /// The index of the tree of `guard`, in a project's state folder. It is empty until [`Self::refresh`].
    pub fn open(guard: Guard, state: &Path) -> Result<Self> {
        let db = open_database(state, FILE, SCHEMA).context("the code index is damaged; it is safe to delete")?;
        // All of it can be made again, so nothing waits for the disk.
        db.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 8000; PRAGMA mmap_size = 2000000000",
        )?;
        let (rows, held, drafts, stale, sweeps) = Default::default();
        Ok(Self { db, files: Files::new(guard), rows, held, drafts, stale, sweeps })
    }

    /// Puts an editor's unsaved text in the place of the file at `path`, or takes it away.
    pub fn draft(&mut self, path: &str, text: Option<String>) {
        if self.files.guard.allows(Path::new(path)) {
            self.drafts.remove(path);
            self.drafts.extend(text.map(|text| (path.into(), text)));
            self.stale.push(path.into());
        }
    }

    /// The texts that stand in for files, by path.
    pub fn drafts(&self) -> &BTreeMap<String, String> {
        &self.drafts
    }

    /// The text at `path`, unless it is gone, binary or denied.
    pub fn text(&self, path: &str) -> Option<String> {
        read(&self.files, &self.drafts, path)
    }

    /// Brings the index level with the tree.
    pub fn refresh(&mut self) -> Result<()> {
        let sweeps = self.db.query_one("SELECT count(*) FROM sweeps", [], |row| row.get(0))?;
        if std::mem::replace(&mut self.sweeps, sweeps) != sweeps {
            self.stale.extend(self.rows.keys().cloned());
        }
        let known = if self.rows.is_empty() { self.stamps()? } else { HashMap::new() };
        self.rows.reserve(known.len());
        self.held.reserve(known.len());
        for (path, change) in self.files.changes() {
            match self.stamp(&path).and_then(|stamp| known.get(&stamp)).filter(|_| change == Change::Created) {
                Some(row) => self.hold(path, Some(*row)),
                None => self.stale.push(path),
            }
        }
        self.stale.sort_unstable_by(|a, b| b.cmp(a));
        self.stale.dedup();
        let has_work = !self.stale.is_empty();
        while !self.stale.is_empty() {
            let rest = self.stale.len().saturating_sub(BATCH);
            let batch: Vec<String> = self.stale[rest..].iter().rev().cloned().collect();
            self.read_anew(&batch)?;
            self.stale.truncate(rest);
        }
        if has_work && !self.files.guard.is_worktree() { self.sweep() } else { Ok(()) }
    }

    /// The path of `row`, if this tree holds it in `scope`.
    pub(super) fn path(&self, row: i64, scope: &str) -> Option<&str> {
        let path = self.held.get(&row)?;
        let is_inside = path.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        (is_inside || scope == ".").then_some(path)
    }

    /// The files in `scope` with their rows, by path.
    pub(super) fn within(&self, scope: &str) -> Vec<(&str, i64)> {
        self.among(self.held.keys().copied(), scope)
    }

    /// The same, of only these `rows`.
    pub(super) fn among(&self, rows: impl IntoIterator<Item = i64>, scope: &str) -> Vec<(&str, i64)> {
        let mut files = Vec::from_iter(rows.into_iter().filter_map(|row| Some((self.path(row, scope)?, row))));
        files.sort_unstable();
        files
    }

    fn stamps(&self) -> Result<HashMap<i64, i64>> {
        let mut query = self.db.prepare("SELECT stamp, id FROM stamps")?;
        let stamps: Vec<_> = query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        Ok(stamps.into_iter().collect())
    }

    /// What spares the next process from reading a file. Only the user's own tree is there for a next process.
    fn stamp(&self, path: &str) -> Option<i64> {
        let lasts = !self.files.guard.is_worktree() && !self.drafts.contains_key(path);
        self.files.stamps.get(path).filter(|_| lasts)?.map(u64::cast_signed)
    }

    fn hold(&mut self, path: String, row: Option<i64>) {
        if let Some(old) = self.rows.remove(&path) {
            self.held.remove(&old);
        }
        self.rows.extend(row.map(|row| (path.clone(), row)));
        self.held.extend(row.map(|row| (row, path)));
    }

    /// Finds or makes the rows of `paths`.
    fn read_anew(&mut self, paths: &[String]) -> Result<()> {
        let (files, drafts) = (&self.files, &self.drafts);
        let exists = |path: &&String| files.stamps.contains_key(*path) || drafts.contains_key(*path);
        let versions = in_parallel(&Vec::from_iter(paths.iter().filter(exists)), |&path| {
            let text = read(files, drafts, path).unwrap_or_default();
            let digest = Sha256::new().chain_update(path).chain_update([0]).chain_update(&text).finalize()[..16].into();
            Version { path, digest, text }
        });
        let mut rows = HashMap::new();
        for version in &versions {
            rows.extend(find(&self.db, version)?.map(|row| (version.path, row)));
        }
        let new = Vec::from_iter(versions.iter().filter(|version| !rows.contains_key(version.path)));
        let records = in_parallel(&new, |&version| (version, Record::of(version)));
        let db = rusqlite::Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        for (version, record) in records {
            // Another tree may have been quicker.
            let row = find(&db, version)?.map_or_else(|| record?.insert(&db, version), Ok)?;
            rows.insert(version.path, row);
        }
        for (row, stamp) in rows.iter().filter_map(|(path, row)| Some((row, self.stamp(path)?))) {
            db.prepare_cached("REPLACE INTO stamps SELECT id, ?2 FROM files WHERE id = ?1")?.execute([*row, stamp])?;
        }
        db.commit().context("cannot write the code index")?;
        paths.iter().for_each(|path| self.hold(path.clone(), rows.get(path.as_str()).copied()));
        Ok(())
    }

    /// Deletes the rows that this tree does not hold, once they are many. Other trees then make theirs again.
    fn sweep(&mut self) -> Result<()> {
        let count: i64 = self.db.query_one("SELECT count(*) FROM files", [], |row| row.get(0))?;
        if usize::try_from(count)? <= 2 * self.held.len() + SPARE_ROWS {
            return Ok(());
        }
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let held = serde_json::to_string(&Vec::from_iter(self.held.keys()))?;
        for (table, key) in [("files", "id"), ("stamps", "id"), ("facts", "id"), ("vectors", "id"), ("words", "rowid")]
        {
            db.execute(&format!("DELETE FROM {table} WHERE {key} NOT IN (SELECT value FROM json_each(?))"), [&held])?;
        }
        db.execute("INSERT INTO sweeps DEFAULT VALUES", [])?;
        self.sweeps += 1;
        Ok(db.commit()?)
    }
}

impl Record {
    fn of(Version { path, text, .. }: &Version) -> Result<Self> {
        let facts = Facts::of(Path::new(path), text);
        let names = facts.symbols.iter().fold(String::from(" "), |names, symbol| names + &symbol.name + " ");
        Ok(Self {
            lines: text.lines().count().try_into()?,
            title: words(path) + &words(&names),
            names: names.to_lowercase(),
            facts: serde_json::to_string(&facts)?,
            body: words(text),
        })
    }

    fn insert(self, db: &Connection, version: &Version) -> Result<i64> {
        let file = params![version.digest, version.path, self.lines, self.names];
        let row = db.prepare_cached("INSERT INTO files VALUES (NULL, ?, ?, ?, ?)")?.insert(file)?;
        db.prepare_cached("INSERT INTO facts VALUES (?, ?)")?.execute(params![row, self.facts])?;
        let words = params![row, self.title, self.body];
        db.prepare_cached("INSERT INTO words (rowid, title, body) VALUES (?, ?, ?)")?.execute(words)?;
        Ok(row)
    }
}

fn find(db: &Connection, version: &Version) -> Result<Option<i64>> {
    let mut query = db.prepare_cached("SELECT id FROM files WHERE digest = ?")?;
    Ok(query.query_one([&version.digest], |row| row.get(0)).optional()?)
}

fn read(files: &Files, drafts: &BTreeMap<String, String>, path: &str) -> Option<String> {
    drafts.get(path).cloned().or_else(|| files.text(path))
}

/// The words of `text` in lower case, each with a space after it: `parseHTTPHeader2` is `parse http header 2 `.
pub(super) fn words(text: &str) -> String {
    let (mut words, mut last, mut chars) =
        (String::with_capacity(text.len()), ' ', text.chars().chain([' ']).peekable());
    while let Some(this) = chars.next() {
        let opens =
            this.is_uppercase() && (last.is_lowercase() || chars.peek().is_some_and(|next| next.is_lowercase()));
        if last.is_alphanumeric() && (opens || !this.is_alphanumeric() || this.is_numeric() != last.is_numeric()) {
            words.push(' ');
        }
        if this.is_ascii_alphanumeric() {
            words.push(this.to_ascii_lowercase());
        } else if this.is_alphanumeric() {
            words.extend(this.to_lowercase());
        }
        last = this;
    }
    words
}
