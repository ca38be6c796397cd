//! Seeded workloads, and the clients that put them through a simulated server.

use std::time::Duration;

use crate::admission::{Admission, Bid, Limits, Outcome, Served};
use crate::card::{Card, Server, Stream};

/// The system text and tools that every conversation begins with.
const SHARED: u64 = 896;

/// One request, and the seconds of the tool call after it.
#[derive(Clone, Copy)]
pub struct Turn {
    prompt: u64,
    completion: u64,
    pause: f64,
}

/// Conversations. The first is the plan, which the others wait for.
pub struct Work(Vec<Vec<Turn>>);

struct Random(u64);

impl Random {
    /// Between `low` and `high`, evenly on a logarithmic scale.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0x94D0_49BB_1331_11EB);
        low * (high / low).powf((mixed >> 11) as f64 / (1u64 << 53) as f64)
    }
}

impl Work {
    /// `agents` conversations of mixed length that end at about `tokens` together. A tool call takes 0.3 s or, with a
    /// `tail`, one in ten takes from 3 s to a minute.
    pub fn new(seed: u64, agents: usize, tokens: f64, tail: bool) -> Self {
        let mut random = Random(seed << 32);
        let size = tokens / agents as f64;
        let turns = (size / 90.0).sqrt();
        let conversation = |_| {
            let (mut prompt, news) = (SHARED, (size / turns - 150.0).max(30.0));
            let count = (turns * random.between(0.5, 1.75)).round() as usize;
            let turn = |_| {
                let completion = random.between(40.0, 400.0) as u64;
                let long = tail && random.between(1.0, 1024.0) < 2.0;
                let pause = if long { random.between(3.0, 60.0) } else { 0.3 };
                prompt += (news * random.between(0.25, 2.6)) as u64 + completion;
                Turn { prompt: prompt - completion, completion, pause }
            };
            (0..count).map(turn).collect()
        };
        let plan = vec![Turn { prompt: SHARED + 300, completion: 200, pause: 0.0 }];
        Self([plan].into_iter().chain((0..agents).map(conversation)).collect())
    }

    /// The simulated seconds that `client` needs.
    pub fn run(&self, card: Card, mut client: Client) -> f64 {
        let mut server = Server::new(card);
        let (mut turn, mut sent) = (vec![0; self.0.len()], vec![0.0; self.0.len()]);
        let (mut wakes, mut left) = (vec![(0.0, 0)], self.0.len());
        let (mut news, mut alarm) = (true, f64::INFINITY);
        while left > 0 {
            if server.is_idle() && !news {
                server.now = wakes.iter().map(|(at, _)| *at).fold(alarm, f64::min).max(server.now);
                assert!(server.now.is_finite(), "the client waits for nothing");
            }
            let now = server.now;
            for (_, id) in wakes.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
                let next = self.0[id].get(turn[id]);
                client.wants(id, next, now);
                (news, left) = (true, left - usize::from(next.is_none()));
                wakes.extend((1..self.0.len()).filter(|_| id == 0 && next.is_none()).map(|id| (now, id)));
            }
            if std::mem::take(&mut news) || alarm <= now {
                while let Some(id) = client.next(now) {
                    let Turn { prompt, completion, .. } = self.0[id][turn[id]];
                    let key = |page| if page < SHARED / card.page { page } else { (id as u64 + 1) << 32 | page };
                    let pages = (0..(prompt + completion) / card.page).map(key).collect();
                    server.queue.push_back(Stream::new(id as u64, pages, prompt, completion));
                    sent[id] = now;
                }
                alarm = client.alarm(now);
            }
            for stream in server.step() {
                let id = stream.id as usize;
                client.served(&stream, sent[id], server.now);
                wakes.push((server.now + self.0[id][turn[id]].pause, id));
                (turn[id], news) = (turn[id] + 1, true);
            }
        }
        server.now
    }
}

pub enum Client {
    /// At most `free` more conversations go live, and each stays so until it ends.
    Capped { free: usize, live: Vec<usize>, waiting: Vec<usize> },
    /// The pool's state machine, on a server that reports cached tokens or does not.
    Pool { admission: Box<Admission>, counts: bool },
}

impl Client {
    pub fn capped(cap: usize) -> Self {
        Self::Capped { free: cap, live: Vec::new(), waiting: Vec::new() }
    }

    pub fn pool(tokens: Option<u64>, counts: bool) -> Self {
        let mut admission = Box::<Admission>::default();
        admission.publish(Limits { tokens, ..Limits::default() });
        Self::Pool { admission, counts }
    }

    fn wants(&mut self, id: usize, turn: Option<&Turn>, now: f64) {
        match (self, turn) {
            (Self::Capped { waiting, .. }, Some(_)) => waiting.push(id),
            (Self::Capped { free, .. }, None) => *free += 1,
            (Self::Pool { admission, .. }, Some(turn)) => {
                let bid = Bid { tokens: turn.prompt, shared: SHARED, continues: true, rank: 0 };
                admission.bid(id as u64, bid, time(now));
            }
            (Self::Pool { admission, .. }, None) => admission.release(id as u64, time(now)),
        }
    }

    fn next(&mut self, now: f64) -> Option<usize> {
        match self {
            Self::Capped { free, live, waiting } => {
                let id = waiting.remove(waiting.iter().position(|id| *free > 0 || live.contains(id))?);
                if !live.contains(&id) {
                    live.push(id);
                    *free -= 1;
                }
                Some(id)
            }
            Self::Pool { admission, .. } => admission.grant(time(now)).map(|grant| grant.id as usize),
        }
    }

    fn alarm(&self, now: f64) -> f64 {
        let Self::Pool { admission, .. } = self else { return f64::INFINITY };
        admission.next_change(time(now)).map_or(f64::INFINITY, |at| at.as_secs_f64() + 1e-6)
    }

    fn served(&mut self, stream: &Stream, sent: f64, now: f64) {
        let Self::Pool { admission, counts } = self else { return };
        let served = Served {
            prompt: stream.prompt,
            cached: stream.cached.filter(|_| *counts),
            completion: stream.completion,
            first_token: time(stream.first_token.unwrap_or(now) - sent),
        };
        admission.finished(stream.id, Outcome::Served(served), time(now));
    }
}

fn time(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}
