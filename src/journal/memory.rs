//! Episodic memory: what is worth knowing in a project's later runs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rusqlite::{Connection, Params, params};
use serde::{Deserialize, Serialize};

const FILE: &str = "memory.db";
const SCHEMA: &str = "CREATE VIRTUAL TABLE memories USING fts5(kind UNINDEXED, text, tokenize = 'porter unicode61')";
const MAX_BYTES: usize = 600;
/// Words that are in most sentences, and so say nothing about relevance.
const FILLER: &[&str] = &[
    "the", "and", "for", "with", "that", "this", "are", "was", "not", "from", "into", "its", "you", "all", "use",
    "make",
];

/// What sort of thing a memory is.
#[derive(Clone, Copy, Debug, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// Something true of the project.
    #[default]
    Fact,
    /// What worked or did not.
    Lesson,
    /// How the user likes things done. Recalled for every task.
    Preference,
}

/// One memory.
#[derive(Debug, Serialize)]
pub struct Recollection {
    /// What to forget it by.
    pub id: i64,
    /// `fact`, `lesson` or `preference`.
    pub kind: String,
    /// The memory.
    pub text: String,
}

impl std::fmt::Display for Recollection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}. ({}) {}", self.id, self.kind, self.text)
    }
}

/// A project's memories.
#[derive(Clone)]
pub struct Memory(PathBuf);

impl Memory {
    /// The memories in a project's state folder.
    pub fn of(state: &Path) -> Self {
        Self(state.into())
    }

    /// Keeps `text`, once, and gives its id.
    pub fn add(&self, kind: MemoryKind, text: &str) -> Result<i64> {
        let text = text.trim();
        ensure!((1..=MAX_BYTES).contains(&text.len()), "a memory has from 1 to {MAX_BYTES} bytes, not {}", text.len());
        if let Some(same) = self.select("WHERE text = ?", [text])?.first() {
            return Ok(same.id);
        }
        let db = self.open()?;
        db.execute("INSERT INTO memories VALUES (?, ?)", params![format!("{kind:?}").to_lowercase(), text])?;
        Ok(db.last_insert_rowid())
    }

    /// Deletes a memory.
    pub fn forget(&self, id: i64) -> Result<()> {
        ensure!(self.open()?.execute("DELETE FROM memories WHERE rowid = ?", [id])? == 1, "there is no memory {id}");
        Ok(())
    }

    /// Every memory, oldest first.
    pub fn list(&self) -> Result<Vec<Recollection>> {
        self.select("ORDER BY rowid", [])
    }

    /// The memories that bear on `topic`, best first, and the newest preferences, within `budget` bytes together.
    pub fn recall(&self, topic: &str, budget: usize) -> Result<Vec<Recollection>> {
        let topic = topic.to_lowercase();
        let words = topic.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 2 && !FILLER.contains(word));
        let query: Vec<String> = words.take(200).chain([""]).map(|word| format!("\"{word}\"")).collect();
        let mut found = within(self.select("WHERE kind = 'preference' ORDER BY rowid DESC", [])?, budget / 2);
        let mut relevant = self.select("WHERE memories MATCH ? ORDER BY rank LIMIT 8", [query.join(" OR ")])?;
        relevant.retain(|memory| found.iter().all(|known| known.id != memory.id));
        found.append(&mut relevant);
        Ok(within(found, budget))
    }

    fn open(&self) -> Result<Connection> {
        super::store::open(&self.0, FILE, SCHEMA)
    }

    fn select(&self, clause: &str, values: impl Params) -> Result<Vec<Recollection>> {
        if !self.0.join(FILE).exists() {
            return Ok(Vec::new());
        }
        let db = self.open()?;
        let mut query = db.prepare(&format!("SELECT rowid, kind, text FROM memories {clause}"))?;
        let rows =
            query.query_map(values, |row| Ok(Recollection { id: row.get(0)?, kind: row.get(1)?, text: row.get(2)? }));
        Ok(rows?.collect::<Result<_, _>>()?)
    }
}

fn within(mut memories: Vec<Recollection>, mut budget: usize) -> Vec<Recollection> {
    memories.retain(|memory| budget.checked_sub(memory.text.len()).inspect(|left| budget = *left).is_some());
    memories
}
