//! The figures of a conversation, folded from its events.

use crate::llm::Request;
use crate::protocol::{Delta, Entry, Event, Usage};

/// A reply that streams for fewer milliseconds than this is timed from its request instead.
const BURST: i64 = 50;

/// What the status line and `/context` show.
#[derive(Debug, Default)]
pub struct Meter {
    pub model: Option<String>,
    /// Unknown, and so 0, until there is a backend.
    pub window: u64,
    /// The tokens that the conversation holds.
    pub used: u64,
    pub last: Usage,
    pub total: Usage,
    /// Tokens a second.
    speed: Option<f64>,
    /// When the present request began, when its first piece came, and its bytes so far.
    asked: i64,
    first: Option<i64>,
    bytes: usize,
}

impl Meter {
    pub fn apply(&mut self, Entry { at, event }: &Entry) {
        let rate = |tokens: f64, since: i64| Some(tokens * 1000.0 / (at - since).max(1) as f64);
        match event {
            Event::Connected { model, window, .. } => (self.model, self.window) = (Some(model.clone()), *window),
            Event::Streamed { delta: Delta::Text(text) | Delta::Reasoning(text), .. } => {
                self.bytes += text.len();
                let first = *self.first.get_or_insert(*at);
                self.speed = rate(self.bytes as f64 / 4.0, first).filter(|_| at - first > 10 * BURST).or(self.speed);
                return;
            }
            Event::Streamed { .. } => return,
            Event::Replied { reply, .. } | Event::Sampled { reply, .. } => {
                let since = self.first.filter(|first| at - first > BURST).unwrap_or(self.asked);
                self.speed = rate(reply.usage.completion as f64, since);
                self.last = reply.usage;
                // A rewrite is asked for outside the conversation.
                if matches!(event, Event::Replied { .. }) {
                    self.used = reply.usage.prompt + reply.usage.completion;
                }
                self.total += reply.usage;
            }
            Event::Compacted { messages, .. } => {
                self.used = Request { messages: messages.clone(), ..Request::default() }.estimate();
            }
            _ => {}
        }
        (self.asked, self.first, self.bytes) = (*at, None, 0);
    }

    /// The share of the window in use, in per cent.
    pub fn fullness(&self) -> u64 {
        (self.used * 100).div_ceil(self.window.max(1))
    }

    /// Context used, speed and cache hits, as far as they are known.
    pub fn figures(&self) -> impl Iterator<Item = String> {
        let context = (self.window > 0).then(|| format!("context {}% of {}k", self.fullness(), self.window / 1000));
        let speed = self.speed.map(|speed| format!("{speed:.*} tok/s", usize::from(speed < 10.0)));
        let cache = self.last.cached.map(|cached| format!("cache {}%", cached * 100 / self.last.prompt.max(1)));
        [context, speed, cache].into_iter().flatten()
    }
}
