//! What conversations and their server usually do, from which follow the room to reserve and the time to wait.

use std::time::Duration;

use super::{Conversation, Served};

/// The turns of growth that a newcomer must leave room for: before any conversation has ended, and after.
const HORIZON: (u32, u32) = (5, 3);
/// The share of the expected endings that is counted on to free room.
const CAUTION: f64 = 0.7;
/// The least and the most seconds that a quiet conversation keeps its place.
const PATIENCE: (f64, f64) = (1.0, 120.0);

/// The mean of the samples so far, in which old ones fade.
#[derive(Debug, Default)]
struct Mean {
    value: f64,
    samples: f64,
}

impl Mean {
    fn add(&mut self, sample: f64) {
        self.samples = (self.samples + 1.0).min(64.0);
        self.value += (sample - self.value) / self.samples;
    }
}

#[derive(Debug, Default)]
pub(super) struct Habits {
    /// Tokens that a turn adds.
    growth: Mean,
    /// Tokens in a reply.
    reply: Mean,
    /// The share of turns that were a conversation's last.
    endings: Mean,
    /// Seconds to read a token. Queueing only ever adds to a sample, so this is the least of them.
    reading: Option<f64>,
}

impl Habits {
    pub fn grew(&mut self, tokens: u64) {
        self.growth.add(tokens as f64);
        self.endings.add(0.0);
    }

    pub fn served(&mut self, read: u64, served: &Served) {
        self.reply.add(served.completion as f64);
        if read > 0 {
            let sample = served.first_token.as_secs_f64() / read as f64;
            self.reading = Some(self.reading.map_or(sample, |least| sample.min(least * 1.01)));
        }
    }

    pub fn ended(&mut self, turns: u32) {
        // Plans and votes are over at once, and say nothing of how long work lasts.
        if turns > 2 {
            self.endings.add(1.0);
        }
    }

    /// The turns of growth that there must be room for if `conversation` is to go on.
    pub fn horizon(&self, conversation: &Conversation) -> u32 {
        let cheap = (conversation.own() as f64) < 3.5 * self.growth.value;
        match (self.endings.value > 0.0, conversation.resident) {
            (false, false) => HORIZON.0,
            (true, false) => HORIZON.1,
            // It came in before much was known, and costs little to set aside.
            (false, true) if cheap => HORIZON.0.saturating_sub(conversation.turns),
            (_, true) => 0,
        }
    }

    /// The cache that `count` conversations of `tokens` need at their peak within `horizon` turns.
    pub fn demand(&self, count: usize, tokens: u64, horizon: u32) -> u64 {
        let growth = if self.growth.samples > 0.0 { self.growth.value } else { 0.1 * tokens as f64 / count as f64 };
        let after = |turns: u32| {
            let each = self.reply.value.max(128.0) * 1.5 + growth * f64::from(turns);
            (tokens as f64 + count as f64 * each) * (1.0 - self.endings.value * CAUTION).powf(turns.into())
        };
        (0..=horizon).map(after).fold(0.0, f64::max) as u64
    }

    /// How long a quiet conversation of `tokens` keeps its place. An empty place wastes one share of the batch, while
    /// reading the conversation again stalls all of it: so it waits until the waste has cost as much.
    pub fn patience(&self, tokens: u64, running: usize) -> Duration {
        let reread = tokens as f64 * self.reading.unwrap_or_default();
        Duration::from_secs_f64((reread * (running as f64 + 1.0)).clamp(PATIENCE.0, PATIENCE.1))
    }
}
