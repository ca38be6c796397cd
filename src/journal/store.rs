//! The SQLite file that holds a project's runs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, TransactionBehavior, params};

use super::RunLock;
use crate::protocol::{Charter, Entry, Event, Summary};

const VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY, run TEXT NOT NULL, ticket INTEGER NOT NULL, milestone INTEGER NOT NULL,
        json TEXT NOT NULL, UNIQUE (run, ticket)
    );
    CREATE INDEX milestones ON entries (seq) WHERE milestone;";

/// A project's journal file.
pub struct Store(Connection);

/// A run as a list shows it.
#[derive(Debug)]
pub struct RunRecord {
    /// When it began, in milliseconds since 1970.
    pub at: i64,
    /// What it was asked.
    pub charter: Charter,
    /// How it ended, unless it is live or was cut off.
    pub summary: Option<Summary>,
}

/// Opens the database `name` in the private folder `dir`, creating either as needed, and refuses a newer format.
pub(crate) fn open(dir: &Path, name: &str, schema: &str) -> Result<Connection> {
    use std::os::unix::fs::DirBuilderExt;
    let path = dir.join(name);
    let open = || -> Result<Connection> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        // SQLite does not wait for a busy database while it switches to WAL, so openers take turns.
        let turn = std::fs::File::open(dir)?;
        turn.lock()?;
        let mut db = Connection::open(&path)?;
        db.busy_timeout(Duration::from_secs(30))?;
        let found: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(found <= VERSION, "its format version is {found}, newer than this foxden's {VERSION}; upgrade foxden");
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")?;
        // A short log is soon written over, which is cheaper to flush than a file that grows.
        db.pragma_update(None, "wal_autocheckpoint", 64)?;
        if found == 0 {
            let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            setup.execute_batch(schema)?;
            setup.pragma_update(None, "user_version", VERSION)?;
            setup.commit()?;
        }
        Ok(db)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

impl Store {
    /// Opens the journal in a project's state folder.
    pub fn open(state: &Path) -> Result<Self> {
        open(state, "journal.db", SCHEMA).map(Self)
    }

    /// Appends `entry` durably to the locked run. Gives `false` if the entry with this `ticket` is already there.
    pub fn append(&self, lock: &RunLock, ticket: i64, entry: &Entry) -> Result<bool> {
        let milestone = matches!(entry.event, Event::Started(_) | Event::Resumed | Event::Ended(_));
        let sql = "INSERT OR IGNORE INTO entries (run, ticket, milestone, json) VALUES (?, ?, ?, ?)";
        let row = params![lock.run, ticket, milestone, serde_json::to_string(entry)?];
        let added = self.0.prepare_cached(sql)?.execute(row);
        Ok(added.context("cannot write the journal")? == 1)
    }

    /// A run's entries in order, without the first `skip`.
    pub fn entries(&self, run: &str, skip: usize) -> Result<Vec<Entry>> {
        let mut query = self.0.prepare("SELECT json FROM entries WHERE run = ? ORDER BY seq LIMIT -1 OFFSET ?")?;
        let rows = query.query_map(params![run, i64::try_from(skip)?], |row| row.get::<_, String>(0))?;
        rows.map(|json| parse(&json?)).collect()
    }

    /// A number that changes whenever another process or connection writes.
    pub fn version(&self) -> Result<i64> {
        Ok(self.0.pragma_query_value(None, "data_version", |row| row.get(0))?)
    }

    /// Every run, oldest first.
    pub fn runs(&self) -> Result<Vec<RunRecord>> {
        let mut query = self.0.prepare("SELECT run, json FROM entries WHERE milestone ORDER BY seq")?;
        let mut runs: Vec<RunRecord> = Vec::new();
        for row in query.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))? {
            let (run, json) = row?;
            let Entry { at, event } = parse(&json)?;
            if let Event::Started(charter) = event {
                runs.push(RunRecord { at, charter: *charter, summary: None });
            } else if let Some(record) = runs.iter_mut().rfind(|record| record.charter.run == run) {
                record.summary = if let Event::Ended(summary) = event { Some(summary) } else { None };
            }
        }
        Ok(runs)
    }

    /// The run whose id begins with `prefix`, or else the latest that is not a workflow's step.
    pub fn find(&self, prefix: Option<&str>) -> Result<RunRecord> {
        let mut runs = self.runs()?;
        runs.retain(|RunRecord { charter, .. }| {
            prefix.map_or(charter.parent.is_none(), |it| charter.run.starts_with(it))
        });
        match (runs.pop(), prefix) {
            (None, None) => bail!("this project has no runs yet"),
            (None, Some(prefix)) => bail!("no run's id begins with `{prefix}`; `foxden journal` lists them"),
            (Some(_), Some(prefix)) if !runs.is_empty() => {
                bail!("`{prefix}` begins several runs' ids; type more of it")
            }
            (Some(record), _) => Ok(record),
        }
    }

    /// Deletes a run.
    pub fn delete(&self, run: &str) -> Result<()> {
        Ok(self.0.execute("DELETE FROM entries WHERE run = ?", [run]).map(drop)?)
    }

    /// Gives the space of deleted runs back.
    pub fn shrink(&self) -> Result<()> {
        Ok(self.0.execute_batch("VACUUM")?)
    }
}

fn parse(json: &str) -> Result<Entry> {
    serde_json::from_str(json).context("the journal holds an entry that this foxden cannot read")
}
