//! A simulated inference server: continuous batching over a paged prefix cache that drops its oldest pages first.

use std::collections::{BTreeMap, HashMap, VecDeque};

/// Prompt tokens that one step reads at most.
const CHUNK: u64 = 2048;

/// One GPU with one model.
#[derive(Clone, Copy)]
pub struct Card {
    pub name: &'static str,
    pub cache_tokens: u64,
    /// Tokens in a page of the cache.
    pub page: u64,
    /// Prompt tokens read in a second.
    pub reading: f64,
    /// The seconds of a decoding step, and what each stream in it adds.
    pub step: (f64, f64),
    /// Streams beyond this many slow every step in proportion to their square, as when memory spills.
    pub comfortable: f64,
}

/// A 4-bit 27B model under vLLM: 46 tokens a second alone and about 310 across eight streams.
pub const RTX_3090: Card = Card {
    name: "RTX 3090",
    cache_tokens: 67_000,
    page: 128,
    reading: 1210.0,
    step: (0.0214, 0.00058),
    comfortable: 64.0,
};
/// A 30B-A3B model in FP8. An estimate.
pub const H100: Card = Card {
    name: "H100",
    cache_tokens: 415_000,
    page: 896,
    reading: 25_000.0,
    step: (0.0049, 0.0004),
    comfortable: 64.0,
};

/// A request on its way through the server.
#[derive(Default)]
pub struct Stream {
    pub id: u64,
    /// A key for each whole page of prompt and reply. Equal keys stand for equal text up to there.
    pub pages: Vec<u64>,
    pub prompt: u64,
    pub completion: u64,
    /// The prompt tokens that were in the cache when it first ran.
    pub cached: Option<u64>,
    pub first_token: Option<f64>,
    written: u64,
    /// The tokens that it has in the cache.
    computed: u64,
}

impl Stream {
    pub fn new(id: u64, pages: Vec<u64>, prompt: u64, completion: u64) -> Self {
        Self { id, pages, prompt, completion, ..Self::default() }
    }

    fn pages_to(&self, tokens: u64, page: u64) -> &[u64] {
        &self.pages[..self.pages.len().min((tokens / page) as usize)]
    }
}

#[derive(Default)]
struct Pages {
    /// For each page, the streams that use it and, if none does, its key in `idle`.
    users: HashMap<u64, (u32, u64)>,
    idle: BTreeMap<u64, u64>,
    clock: u64,
}

impl Pages {
    fn in_use(&self) -> usize {
        self.users.len() - self.idle.len()
    }

    fn take(&mut self, page: u64, room: usize) {
        let (users, stamp) = self.users.entry(page).or_default();
        self.idle.remove(&std::mem::take(stamp));
        *users += 1;
        while self.users.len() > room
            && let Some((_, oldest)) = self.idle.pop_first()
        {
            self.users.remove(&oldest);
        }
    }

    /// A stream's last pages are the first to go.
    fn leave(&mut self, stream: &Stream, page: u64) {
        for page in stream.pages_to(stream.computed, page).iter().rev() {
            let (users, stamp) = self.users.get_mut(page).expect("a stream's pages are in the cache");
            *users -= 1;
            if *users == 0 {
                self.clock += 1;
                *stamp = self.clock;
                self.idle.insert(self.clock, *page);
            }
        }
    }
}

pub struct Server {
    card: Card,
    pages: Pages,
    pub queue: VecDeque<Stream>,
    batch: Vec<Stream>,
    /// Simulated seconds.
    pub now: f64,
}

impl Server {
    pub fn new(card: Card) -> Self {
        Self { card, pages: Pages::default(), queue: VecDeque::new(), batch: Vec::new(), now: 0.0 }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.batch.is_empty()
    }

    /// Runs one step of the batch, and gives the streams that it finished.
    pub fn step(&mut self) -> Vec<Stream> {
        let room = (self.card.cache_tokens / self.card.page) as usize;
        let page = self.card.page;
        let (mut read, mut decoded, mut next) = (0, 0.0, 0);
        while next < self.batch.len() || read < CHUNK && self.enter(room) {
            let stream = &mut self.batch[next];
            let (from, unread) = (stream.computed, stream.prompt + stream.written - stream.computed);
            if unread > 0 {
                stream.computed += unread.min(CHUNK - read);
                read += stream.computed - from;
            } else {
                (stream.computed, stream.written) = (from + 1, stream.written + 1);
                stream.first_token.get_or_insert(self.now);
                decoded += 1.0;
            }
            let new = &stream.pages_to(stream.computed, page)[stream.pages_to(from, page).len()..];
            new.iter().for_each(|page| self.pages.take(*page, room));
            next += 1;
        }
        // When the batch outgrows the cache, its newest stream goes back to the queue.
        while self.pages.in_use() > room
            && self.batch.len() > 1
            && let Some(newest) = self.batch.pop()
        {
            self.pages.leave(&newest, page);
            self.queue.push_front(newest);
        }
        let Card { reading, step: (base, each), comfortable, .. } = self.card;
        let decoding = if decoded > 0.0 { base + each * decoded } else { 0.0 };
        self.now += read as f64 / reading + decoding * (decoded / comfortable).max(1.0).powi(2);
        let done: Vec<_> = self.batch.extract_if(.., |stream| stream.written >= stream.completion.max(1)).collect();
        done.iter().for_each(|stream| self.pages.leave(stream, page));
        done
    }

    /// Moves the first of the queue into the batch, if its prompt fits.
    fn enter(&mut self, room: usize) -> bool {
        let Some(stream) = self.queue.front_mut() else { return false };
        let wanted = stream.pages_to(stream.prompt + stream.written, self.card.page);
        let shared = wanted.iter().take_while(|page| self.pages.users.get(page).is_some_and(|(users, _)| *users > 0));
        if !self.batch.is_empty() && self.pages.in_use() + wanted.len() - shared.count() > room {
            return false;
        }
        let found = wanted.iter().take_while(|page| self.pages.users.contains_key(page)).count();
        wanted[..found].iter().for_each(|page| self.pages.take(*page, room));
        stream.computed = found as u64 * self.card.page;
        stream.cached.get_or_insert(stream.computed);
        self.batch.extend(self.queue.pop_front());
        true
    }
}
