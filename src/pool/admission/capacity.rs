//! How much a server's cache holds: what it publishes, corrected by what it is seen to keep and to lose.

use super::Conversation;

/// A cache counts in blocks, and a template may rewrite a prompt's end, so a smaller loss is no miss.
const SLACK: u64 = 256;

/// How a server keeps prompts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cache {
    /// In pages that conversations share, of which the oldest go first.
    #[default]
    Paged,
    /// One to a slot.
    Slots {
        /// Whether a request should name its slot.
        pin: bool,
    },
    /// Among other customers', so that a miss says nothing of foxden's load.
    Hosted,
}

/// What a backend says that it can take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// Conversations at once.
    pub slots: Option<usize>,
    /// Their tokens together.
    pub tokens: Option<u64>,
    /// Whether the user set `tokens`, which is then never exceeded.
    pub firm: bool,
    /// How it keeps them.
    pub cache: Cache,
}

#[derive(Debug, Default)]
pub(super) struct Capacity {
    published: Limits,
    /// Replaces the published tokens.
    learnt: Option<u64>,
    /// The size that the server's errors allow.
    ceiling: Option<u64>,
    /// Whether a miss means crowding. Unknown until the server reports a hit, since some always report none.
    telling: Option<bool>,
    unpinned: bool,
    /// The tokens in a page: what every count of cached tokens is a multiple of.
    page: u64,
}

impl Capacity {
    pub fn publish(&mut self, limits: Limits) {
        if limits != self.published {
            *self = Self { published: limits, ..Self::default() };
        }
    }

    pub fn shares_prefixes(&self) -> bool {
        self.published.cache == Cache::Paged
    }

    pub fn pins(&self) -> bool {
        self.published.cache == Cache::Slots { pin: true } && !self.unpinned
    }

    pub fn holds(&self, conversations: usize, tokens: u64) -> bool {
        self.published.slots.is_none_or(|slots| conversations <= slots) && tokens <= self.tokens()
    }

    pub fn tokens(&self) -> u64 {
        let most = [self.learnt.or(self.published.tokens), self.ceiling];
        let firm = self.published.tokens.filter(|_| self.published.firm);
        most.into_iter().chain([firm]).flatten().min().unwrap_or(u64::MAX)
    }

    /// The server refused to hold `tokens`.
    pub fn overflowed(&mut self, tokens: u64) {
        self.ceiling = Some(self.tokens().min(tokens / 4 * 3));
    }

    /// Learns from how much of a conversation the server had kept. Says whether that lowered the capacity.
    pub fn observe(&mut self, asked: &Conversation, cached: Option<u64>) -> bool {
        let Some(cached) = cached else { return false };
        self.telling = self.telling.or((cached > 0).then_some(true));
        self.page = gcd(self.page, cached);
        let (own, lost) = (asked.known.saturating_sub(asked.bid.shared), asked.known.saturating_sub(cached));
        if own < self.page + 2 * SLACK || self.telling != Some(true) {
            return false;
        }
        let (missed, before) = (lost > self.page + SLACK.max(own / 16), self.tokens());
        match self.published.cache {
            // With one buffer for all slots, llama.cpp empties idle ones, and refills only for a request that names none.
            Cache::Slots { .. } => self.unpinned |= missed && asked.stayed && cached < SLACK,
            Cache::Paged if missed && asked.depth == asked.known => {
                // Nobody else was there to push it out.
                (self.telling, self.learnt) = (Some(false), None);
            }
            Cache::Paged if missed => {
                // Pages go from the end, so what is left of a conversation measures the cache. Nothing left bounds it.
                let (kept, measured) = (asked.depth - lost, lost + self.page + SLACK < own);
                if kept < before && asked.stayed || kept > before && measured {
                    self.learnt = Some(kept);
                }
            }
            Cache::Paged if asked.depth > before => self.learnt = Some(asked.depth),
            // A miss may have had a cause that has passed, such as another client.
            Cache::Paged if asked.depth > before / 2 => self.learnt = self.learnt.map(|tokens| tokens + tokens / 2000),
            Cache::Paged | Cache::Hosted => {}
        }
        self.tokens() < before
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
