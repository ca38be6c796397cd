//! Decides which conversations are live, so that the server's batch is full of requests that hit its cache.
//!
//! A state machine with no clock and no I/O, which `benches/gpu` drives as the pool does. A conversation is *resident*
//! while the server's cache is reckoned to hold it, which includes the gaps between its requests: that is what a cap
//! on requests alone gets wrong.

mod capacity;
mod governor;
mod habits;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use capacity::Capacity;
pub use capacity::{Cache, Limits};
use governor::Governor;
use habits::Habits;

/// Each such wait counts as much as one more task on the longest path.
const AGEING: Duration = Duration::from_secs(20);

/// A conversation's wish to send one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bid {
    /// The prompt's size.
    pub tokens: u64,
    /// The part of it that every conversation begins with.
    pub shared: u64,
    /// Whether it begins with the conversation's last prompt.
    pub continues: bool,
    /// The length of the path of tasks that wait for this one.
    pub rank: u32,
}

/// Leave to send one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    /// The conversation.
    pub id: u64,
    /// The server's slot to name, where that helps.
    pub slot: Option<usize>,
}

/// How busy a backend is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The conversations that are resident.
    pub residents: u64,
    /// Their tokens.
    pub tokens: u64,
    /// The tokens that the cache is reckoned to hold, once it has been used.
    pub capacity: Option<u64>,
    /// Requests in flight.
    pub running: u64,
    /// Requests that wait.
    pub waiting: u64,
}

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// With a reply.
    Served(Served),
    /// The requests in flight did not fit in the cache together.
    CacheFull,
    /// The server wants fewer requests.
    Busy,
    /// In a way that says nothing of the server's load.
    Failed,
}

/// What a reply tells of the server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    /// The prompt's tokens.
    pub prompt: u64,
    /// Those of them that were in the cache, if the server says.
    pub cached: Option<u64>,
    /// The reply's tokens.
    pub completion: u64,
    /// The time until the first of them.
    pub first_token: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Activity {
    #[default]
    Waiting,
    Running,
    Quiet,
}

#[derive(Debug, Default)]
struct Conversation {
    bid: Bid,
    activity: Activity,
    /// When its present activity began.
    since: Duration,
    resident: bool,
    /// When it was first admitted. When the cache runs short, the youngest gives way.
    seniority: Option<u64>,
    /// The slot that it has, or last had.
    slot: usize,
    turns: u32,
    /// The size of its last answered prompt, which the cache should hold.
    known: u64,
    /// Its own tokens as the server last saw them.
    stored: u64,
    /// When its last request ended, and the tokens that had been released by then.
    touched: (Duration, u64),
    /// For the request in flight: the tokens that the cache must hold for it to hit.
    depth: u64,
    /// For the request in flight: the most tokens that were in flight with it, its own included.
    crowd: u64,
    /// For the request in flight: whether it kept its place since the one before.
    stayed: bool,
}

/// The conversations of one backend.
#[derive(Debug, Default)]
pub struct Admission {
    conversations: BTreeMap<u64, Conversation>,
    /// The requests that are part of no conversation, oldest first.
    one_offs: Vec<(u64, Activity)>,
    capacity: Capacity,
    governor: Governor,
    habits: Habits,
    admitted: u64,
    /// The tokens of all conversations that have ended. The server keeps them until they are its oldest.
    released: u64,
}

impl Admission {
    /// Takes what the backend says of itself now.
    pub fn publish(&mut self, limits: Limits) {
        self.capacity.publish(limits);
    }

    /// Queues a conversation's next request.
    pub fn bid(&mut self, id: u64, mut bid: Bid, now: Duration) {
        bid.shared = if self.capacity.shares_prefixes() { bid.shared.min(bid.tokens) } else { 0 };
        let me = self.conversations.entry(id).or_default();
        if !bid.continues || bid.tokens < me.known {
            me.known = 0;
        } else if me.known > 0 {
            self.habits.grew(bid.tokens.saturating_sub(me.known));
        }
        (me.bid, me.activity, me.since) = (bid, Activity::Waiting, now);
    }

    /// Queues a request that is part of no conversation, until it is [released](Self::release). An agent's call waits
    /// for it, so it goes first. It takes a place among the requests in flight, but none from a resident.
    pub fn bid_once(&mut self, id: u64) {
        self.one_offs.push((id, Activity::Waiting));
    }

    /// A request ended, well or badly.
    pub fn finished(&mut self, id: u64, outcome: Outcome, now: Duration) {
        let running = self.running();
        let Some(me) = self.conversations.get_mut(&id) else { return };
        self.governor.advance(running, now);
        let took = now - me.since;
        (me.activity, me.since, me.touched) = (Activity::Quiet, now, (now, self.released));
        match outcome {
            Outcome::Served(served) => {
                let new = served.prompt.saturating_sub(me.known.max(me.bid.shared));
                let read = served.cached.map_or(new, |cached| served.prompt.saturating_sub(cached));
                self.habits.served(read, &served);
                if me.turns > 0 && read > new + me.own() / 4 {
                    self.governor.excuse();
                }
                self.governor.served(new.min(read), served.completion, took);
                let cut = self.capacity.observe(me, served.cached);
                (me.known, me.turns) = (served.prompt, me.turns + 1);
                me.stored = (served.prompt + served.completion).saturating_sub(me.bid.shared);
                if cut {
                    self.governor.excuse();
                    // The crowding that has just been relieved will make the others miss once more.
                    self.conversations.values_mut().for_each(|other| other.known = 0);
                }
            }
            Outcome::CacheFull => self.capacity.overflowed(me.crowd),
            Outcome::Busy => self.governor.refused(running),
            Outcome::Failed => {}
        }
    }

    /// A conversation is over, or has gone to another backend.
    pub fn release(&mut self, id: u64, now: Duration) {
        self.governor.advance(self.running(), now);
        self.one_offs.retain(|(other, _)| *other != id);
        if let Some(gone) = self.conversations.remove(&id) {
            self.released += gone.stored;
            self.habits.ended(gone.turns);
        }
    }

    /// How busy the backend is.
    pub fn load(&self) -> Load {
        let shared = self.residents().map(|(_, c)| c.bid.shared).max().unwrap_or(0);
        Load {
            residents: self.residents().count() as u64,
            tokens: shared + self.residents().map(|(_, c)| c.own()).sum::<u64>(),
            capacity: Some(self.capacity.tokens()),
            running: self.requests(Activity::Running) as u64,
            waiting: self.requests(Activity::Waiting) as u64,
        }
    }

    /// When [`Self::grant`] may have news even if nothing else happens.
    pub fn next_change(&self, now: Duration) -> Option<Duration> {
        self.conversations.values().find(|c| c.activity == Activity::Waiting)?;
        let running = self.running();
        let loans = self.residents().filter_map(|(_, c)| self.lends_at(c, running));
        loans.chain(self.governor.expiry()).filter(|at| *at > now).min()
    }

    /// The next conversation that may send its request. Nobody overtakes the first in line, or a large context would
    /// starve.
    pub fn grant(&mut self, now: Duration) -> Option<Grant> {
        self.governor.advance(self.running(), now);
        if !self.one_offs.is_empty() {
            let count = self.requests(Activity::Running) + 1;
            if count > 1 && (count > self.governor.width() || !self.capacity.holds(count, 0)) {
                return None;
            }
            if let Some((id, activity)) = self.one_offs.iter_mut().find(|(_, it)| *it == Activity::Waiting) {
                *activity = Activity::Running;
                return Some(Grant { id: *id, slot: None });
            }
        }
        loop {
            let waiting = self.conversations.iter().filter(|(_, c)| c.activity == Activity::Waiting);
            let (&id, me) = waiting.min_by_key(|(_, c)| {
                let urgency = u64::from(c.bid.rank) + (now - c.since).as_secs() / AGEING.as_secs();
                (!c.resident, c.seniority.unwrap_or(u64::MAX), Reverse(urgency), c.since)
            })?;
            let (evicted, granted) = match self.room_for(id, now) {
                Some(evicted) => (evicted, true),
                None if me.resident && !self.awaits_juniors(id) => (vec![id], false),
                None => return None,
            };
            for (_, conversation) in self.conversations.iter_mut().filter(|(id, _)| evicted.contains(id)) {
                conversation.resident = false;
            }
            if granted {
                return self.start(id, now);
            }
        }
    }

    /// Whether `id` would fit if the juniors that are running now gave way, as they will when their replies end.
    fn awaits_juniors(&self, id: u64) -> bool {
        let me = &self.conversations[&id];
        self.fits(me, self.residents().map(|(_, c)| c).filter(|c| c.seniority < me.seniority), true)
    }

    /// Those who must give way for `id` to fit: any that lend their place, then a resident's juniors, cheapest first.
    fn room_for(&self, id: u64, now: Duration) -> Option<Vec<u64>> {
        let (me, running) = (&self.conversations[&id], self.running());
        let lends = |c: &Conversation| self.lends_at(c, running).is_some_and(|at| at <= now);
        let junior = |c: &Conversation| me.resident && c.seniority > me.seniority;
        let gives_way = |c: &Conversation| lends(c) || junior(c) && c.activity != Activity::Running;
        let mut others: Vec<_> = self.residents().filter(|(other, _)| **other != id).collect();
        // The server drops a quiet resident before a conversation that has just ended, so a newcomer waits for it.
        let exposed = |c: &Conversation| c.activity == Activity::Quiet && !lends(c) && self.pushes_out(me, c);
        if !me.resident && others.iter().any(|(_, c)| exposed(c)) {
            return None;
        }
        others.sort_by_key(|(_, c)| (lends(c), gives_way(c), Reverse(c.own())));
        let mut evicted = Vec::new();
        loop {
            let all = others.iter().map(|(_, c)| *c);
            if self.fits(me, all.clone(), false) && self.fits(me, all.filter(|c| !junior(c)), true) {
                return Some(evicted);
            }
            evicted.push(*others.pop().filter(|(_, c)| gives_way(c))?.0);
        }
    }

    fn pushes_out(&self, me: &Conversation, other: &Conversation) -> bool {
        let (capacity, depth) = (&self.capacity, self.depth(other));
        capacity.shares_prefixes() && capacity.holds(0, depth) && !capacity.holds(0, depth + me.own())
    }

    /// Whether `me` fits beside `others`: now, or `ahead`, as they all grow. Alone, anything fits.
    fn fits<'a>(&self, me: &Conversation, others: impl Iterator<Item = &'a Conversation>, ahead: bool) -> bool {
        let (count, tokens) = others.fold((1, me.own()), |(count, tokens), c| (count + 1, tokens + c.own()));
        let turns = if ahead { self.habits.horizon(me) } else { 0 };
        let demand = me.bid.shared + self.habits.demand(count, tokens, turns);
        count == 1 || count <= self.governor.width() && self.capacity.holds(count, demand)
    }

    /// When a quiet conversation's place is worth more to another than its cache is to itself.
    fn lends_at(&self, conversation: &Conversation, running: usize) -> Option<Duration> {
        let quiet = conversation.activity == Activity::Quiet;
        quiet.then(|| conversation.since + self.habits.patience(conversation.own(), running))
    }

    fn start(&mut self, id: u64, now: Duration) -> Option<Grant> {
        let me = &self.conversations[&id];
        let taken: BTreeSet<_> = self.residents().filter(|(other, _)| **other != id).map(|(_, c)| c.slot).collect();
        let slot = [me.slot].into_iter().chain(0..).find(|slot| !taken.contains(slot))?;
        let depth = self.depth(me);
        self.admitted += 1;
        let me = self.conversations.get_mut(&id)?;
        if !me.resident && me.turns > 0 {
            self.governor.excuse();
        }
        me.seniority.get_or_insert(self.admitted);
        (me.depth, me.stayed, me.crowd) = (depth, me.resident, 0);
        (me.activity, me.since, me.resident, me.slot) = (Activity::Running, now, true, slot);
        let crowd =
            self.conversations.values().filter(|c| c.activity == Activity::Running).map(Conversation::own).sum();
        self.conversations.values_mut().for_each(|c| c.crowd = c.crowd.max(crowd));
        Some(Grant { id, slot: self.capacity.pins().then_some(slot) })
    }

    /// The tokens that the cache must hold for `me` to be still in it: its own, and all that was used since.
    fn depth(&self, me: &Conversation) -> u64 {
        let others = self.conversations.values().filter(|c| !std::ptr::eq(*c, me)).map(|c| match c.activity {
            Activity::Running => c.own(),
            _ if c.touched.0 >= me.touched.0 => c.stored,
            _ => 0,
        });
        me.known + others.sum::<u64>() + self.released - me.touched.1
    }

    fn residents(&self) -> impl Iterator<Item = (&u64, &Conversation)> {
        self.conversations.iter().filter(|(_, conversation)| conversation.resident)
    }

    fn requests(&self, activity: Activity) -> usize {
        let all = self.conversations.values().map(|c| c.activity).chain(self.one_offs.iter().map(|(_, it)| *it));
        all.filter(|it| *it == activity).count()
    }

    /// The conversations with a request in flight.
    fn running(&self) -> usize {
        self.conversations.values().filter(|c| c.activity == Activity::Running).count()
    }
}

impl Conversation {
    /// The tokens that it shares with no other.
    fn own(&self) -> u64 {
        self.bid.tokens - self.bid.shared
    }
}
