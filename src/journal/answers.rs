//! The gateway's journal: answers to give again when a request is repeated.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

const SCHEMA: &str = "
    CREATE TABLE answers (key TEXT PRIMARY KEY, request TEXT NOT NULL, answer TEXT NOT NULL, at INTEGER NOT NULL);
    CREATE INDEX ages ON answers (at);";

/// Answers by key. Each is kept for a week at least.
#[derive(Clone)]
pub struct Answers(PathBuf);

impl Answers {
    /// The answers in a state folder.
    pub fn of(state: &Path) -> Self {
        Self(state.join("gateway"))
    }

    /// The request that was answered under `key`, and its answer.
    pub fn find(&self, key: &str) -> Result<Option<(String, String)>> {
        let sql = "SELECT request, answer FROM answers WHERE key = ?";
        Ok(self.open()?.query_row(sql, [key], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
    }

    /// Keeps an answer durably.
    pub fn add(&self, key: &str, request: &str, answer: &str) -> Result<()> {
        let db = self.open()?;
        db.execute("DELETE FROM answers WHERE at < unixepoch('now', '-7 days')", [])?;
        db.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, unixepoch())", [key, request, answer])?;
        Ok(())
    }

    fn open(&self) -> Result<Connection> {
        super::store::open(&self.0, "journal.db", SCHEMA)
    }
}
