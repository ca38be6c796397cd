//! Lines that wait for their time, and for the work before them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use tokio::time::Instant;

use crate::ui::headline;

const MAX_DELAY: Duration = Duration::from_hours(24 * 365);

/// The work queue, in the order that it is due.
#[derive(Default)]
pub struct Queue(Vec<(Instant, String)>);

impl Queue {
    /// Whether `line` opens with a delay, such as `@5m`.
    pub fn is_delayed(line: &str) -> bool {
        re!(r"^@([\d.]+(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?))+(\s|$)").is_match(line)
    }

    /// Adds `line`, to run after its delay if it has one, and says when that is.
    pub fn add(&mut self, line: &str) -> Result<String> {
        let (delay, line) = match line.split_once(char::is_whitespace).unwrap_or((line, "")) {
            (delay, rest) if Self::is_delayed(line) => {
                let delay = delay[1..].parse::<SignedDuration>().ok();
                (delay.context("give a delay in hours, minutes or seconds, as in `@1h30m`")?.unsigned_abs(), rest)
            }
            _ => (Duration::ZERO, line),
        };
        ensure!(!line.trim().is_empty(), "say what to queue, as in `@5m run the tests`");
        ensure!(delay <= MAX_DELAY, "a delay can be at most a year");
        let item = (Instant::now() + delay, line.trim().into());
        let (text, place) = (describe(&item), self.0.partition_point(|(due, _)| *due <= item.0));
        self.0.insert(place, item);
        Ok(format!("Queued {text}"))
    }

    /// Takes out the line with this number, from 1.
    pub fn remove(&mut self, number: usize) -> Result<String> {
        ensure!((1..=self.0.len()).contains(&number), "the queue has no line {number}; /queue lists them");
        Ok(self.0.remove(number - 1).1)
    }

    /// Waits until the first line is due, and takes it out. Cancelling this loses nothing.
    pub async fn due(&mut self) -> String {
        match self.0.first() {
            Some((due, _)) if *due <= Instant::now() => {}
            Some((due, _)) => tokio::time::sleep_until(*due).await,
            None => std::future::pending().await,
        }
        self.0.remove(0).1
    }

    /// Each line with its number and its time.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = String> {
        self.0.iter().enumerate().map(|(index, item)| format!("{}. {}", index + 1, describe(item)))
    }
}

fn describe((due, line): &(Instant, String)) -> String {
    match due.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as i64 {
        0 => format!("next: {}", headline(line, 100)),
        secs => format!("in {:#}: {}", SignedDuration::from_secs(secs), headline(line, 100)),
    }
}
