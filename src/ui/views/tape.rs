//! A run read from the journal: all that has happened at once and then more as it comes, or replayed at its own pace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::KeyCode;
use tokio::time::Instant;

use crate::config::Project;
use crate::journal::{RunLock, Store};
use crate::protocol::Entry;

/// How often the journal is looked at.
const POLL: Duration = Duration::from_millis(200);
/// A replay skips what is left of a longer silence, in milliseconds.
const LONGEST_GAP: i64 = 2_000;

/// A place in a project's journal.
pub struct Tape {
    store: Store,
    state: PathBuf,
    /// Whether it stays with its run when another starts.
    pinned: bool,
    run: String,
    version: Option<i64>,
    live: bool,
    entries: Vec<Entry>,
    played: usize,
    replays: bool,
    held: bool,
    speed: f64,
    due: Instant,
}

impl Tape {
    /// The run whose id begins with `id`, or else whichever is the latest. With a `replay` speed, it takes its time.
    pub fn open(project: &Project, id: Option<&str>, replay: Option<f64>) -> Result<Self> {
        let (store, state) = (Store::open(&project.state())?, project.state());
        let run = if id.is_some() { store.find(id)?.charter.run } else { String::new() };
        let (pinned, replays, speed, due) = (id.is_some(), replay.is_some(), replay.unwrap_or(1.0), Instant::now());
        let (version, live, entries, played, held) = Default::default();
        let mut tape = Self { store, state, pinned, run, version, live, entries, played, replays, held, speed, due };
        tape.look()?;
        Ok(tape)
    }

    /// The entries that have not been played. It stays with this run from now on.
    pub fn rest(&mut self) -> Result<&[Entry]> {
        self.pinned = true;
        self.look()?;
        Ok(&self.entries[std::mem::replace(&mut self.played, self.entries.len())..])
    }

    /// Whether some process is at work on the run.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Waits for the next entry. Cancelling this loses nothing.
    pub(super) async fn next(&mut self) -> Result<Entry> {
        loop {
            if self.due > Instant::now() {
                tokio::time::sleep_until(self.due).await;
            }
            let Some([entry, later @ ..]) = self.entries.get(self.played..).filter(|_| !self.held) else {
                (self.due, self.replays) = (Instant::now() + POLL, self.replays && self.held);
                self.look()?;
                continue;
            };
            let gap =
                later.first().filter(|_| self.replays).map_or(0, |next| (next.at - entry.at).clamp(0, LONGEST_GAP));
            (self.due, self.played) =
                (Instant::now() + Duration::from_secs_f64(gap as f64 / 1e3 / self.speed), self.played + 1);
            return Ok(entry.clone());
        }
    }

    pub(super) fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char('r') => (self.played, self.replays, self.held) = (0, true, false),
            KeyCode::Char('e') => (self.replays, self.held) = (false, false),
            KeyCode::Char(' ') => self.held ^= true,
            KeyCode::Char('+' | '=') => self.speed = (self.speed * 2.0).min(64.0),
            KeyCode::Char('-') => self.speed = (self.speed / 2.0).max(0.25),
            _ => return,
        }
        self.due = Instant::now();
    }

    /// Whether all that the journal holds has been played.
    pub(super) fn is_at_end(&self) -> bool {
        self.played == self.entries.len()
    }

    /// The run's id, and what is being done with it.
    pub(super) fn caption(&self) -> String {
        match self {
            Self { held: true, .. } => format!("{} held", self.run),
            Self { replays: true, .. } => format!("replay {} at {}x", self.run, self.speed),
            Self { live: true, .. } => format!("watching {}", self.run),
            _ => self.run.clone(),
        }
    }

    fn look(&mut self) -> Result<()> {
        // In this order, a run that ends in between is never taken for one that was cut off.
        self.live = !self.run.is_empty() && RunLock::is_live(&self.state, &self.run);
        let version = Some(self.store.version()?);
        if std::mem::replace(&mut self.version, version) == version {
            return Ok(());
        }
        if !self.pinned && !self.live {
            let runs = self.store.runs()?.into_iter().map(|record| record.charter.run);
            let latest = runs.map(|run| (RunLock::is_live(&self.state, &run), run)).max_by_key(|(live, _)| *live);
            if let Some((live, run)) = latest.filter(|(_, run)| *run != self.run) {
                (self.live, self.run, self.entries, self.played) = (live, run, Vec::new(), 0);
            }
        }
        self.entries.extend(self.store.entries(&self.run, self.entries.len())?);
        Ok(())
    }
}
