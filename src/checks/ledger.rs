//! Remembers what the checks showed on each tree of a run, so that none is checked twice.

use std::sync::Arc;

use anyhow::Result;
use dashmap::DashMap;
use tokio::sync::Mutex;

use crate::protocol::{Check, Report, Rev};

type Key = (String, Vec<String>);

/// A run's reports, by tree and checks.
#[derive(Default)]
pub struct Ledger(DashMap<Key, Arc<Mutex<Option<Report>>>>);

impl Ledger {
    /// The report on `tree`, from `run` unless it is known or on its way. With `retry`, a failure is not taken as known.
    pub async fn report(
        &self,
        tree: &Rev,
        checks: &[Check],
        retry: bool,
        run: impl Future<Output = Result<Report>>,
    ) -> Result<Report> {
        let key = (tree.0.clone(), checks.iter().map(|check| check.command.clone()).collect());
        let slot = self.0.entry(key).or_default().clone();
        let mut known = slot.lock().await;
        match &*known {
            Some(report) if report.ok() || !retry => Ok(report.clone()),
            _ => Ok(known.insert(run.await?).clone()),
        }
    }
}
