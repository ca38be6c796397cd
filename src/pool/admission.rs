//! Decides which conversations are live, so that the server's batch is full of requests that hit its cache.
//!
//! A state machine with no clock and no I/O. A conversation is *resident* while the server's cache is reckoned to
//! hold it, which includes the gaps between its requests: that is what a cap on requests alone gets wrong.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// Room kept for a reply and the next tool result.
const HEADROOM: u64 = 512;
/// A resident conversation that is quiet for longer lends its place.
const PATIENCE: Duration = Duration::from_secs(2);
/// Each such wait counts as much as one more task on the longest path.
const AGEING: Duration = Duration::from_secs(20);

/// What a backend can take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Conversations at once.
    pub slots: usize,
    /// Their tokens together.
    pub tokens: u64,
}

/// A conversation's wish to send one request.
#[derive(Clone, Copy, Debug)]
pub struct Bid {
    /// The prompt's size.
    pub tokens: u64,
    /// The length of the path of tasks that wait for this one.
    pub rank: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Activity {
    Waiting(Duration),
    Running,
    Quiet(Duration),
}

#[derive(Debug)]
struct Conversation {
    tokens: u64,
    rank: u32,
    activity: Activity,
    resident: bool,
    /// When it was first admitted. When the cache runs short, the youngest gives way.
    seniority: Option<u64>,
    /// The slot that it has, or last had.
    slot: usize,
}

/// The conversations of one backend.
#[derive(Debug)]
pub struct Admission {
    limits: Limits,
    conversations: BTreeMap<u64, Conversation>,
    admitted: u64,
    /// A running mean of the size at which conversations end.
    usual_size: u64,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self { limits, conversations: BTreeMap::new(), admitted: 0, usual_size: 0 }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    pub fn bid(&mut self, id: u64, Bid { tokens, rank }: Bid, now: Duration) {
        let activity = Activity::Waiting(now);
        let new = Conversation { tokens, rank, activity, resident: false, seniority: None, slot: 0 };
        let conversation = self.conversations.entry(id).or_insert(new);
        (conversation.tokens, conversation.activity) = (tokens + HEADROOM, activity);
    }

    /// A request ended, well or badly.
    pub fn finished(&mut self, id: u64, now: Duration) {
        if let Some(conversation) = self.conversations.get_mut(&id) {
            conversation.activity = Activity::Quiet(now);
        }
    }

    /// A conversation is over.
    pub fn release(&mut self, id: u64) {
        if let Some(Conversation { tokens, .. }) = self.conversations.remove(&id) {
            self.usual_size = if self.usual_size == 0 { tokens } else { (self.usual_size * 3 + tokens) / 4 };
        }
    }

    /// The server ran out of cache with the present residents, so it holds less than it seemed to.
    pub fn shrink(&mut self) {
        self.limits.tokens = self.limits.tokens.min(self.held() * 3 / 4);
    }

    /// When [`Self::grants`] may have news even if nothing else happens.
    pub fn next_change(&self, now: Duration) -> Option<Duration> {
        let anyone_waits = self.conversations.values().any(|c| matches!(c.activity, Activity::Waiting(_)));
        let lends = self.residents().filter_map(|(_, c)| match c.activity {
            Activity::Quiet(since) => Some(since + PATIENCE).filter(|at| *at > now),
            _ => None,
        });
        lends.min().filter(|_| anyone_waits)
    }

    /// The conversations that may send their request now, each with its slot.
    pub fn grants(&mut self, now: Duration) -> Vec<(u64, usize)> {
        let mut queue: Vec<_> = (self.conversations.iter())
            .filter_map(|(id, c)| match c.activity {
                Activity::Waiting(since) => {
                    let urgency = u64::from(c.rank) + (now - since).as_secs() / AGEING.as_secs();
                    Some((!c.resident, c.seniority.unwrap_or(u64::MAX), Reverse(urgency), since, *id))
                }
                _ => None,
            })
            .collect();
        queue.sort_unstable();
        // Nobody overtakes the first that does not fit, or a large context would starve.
        queue.into_iter().map_while(|(.., id)| self.make_room(id, now).then(|| (id, self.start(id)))).collect()
    }

    /// Evicts, if that lets `id` fit, those that lend their place and, for a resident that grew, its juniors.
    fn make_room(&mut self, id: u64, now: Duration) -> bool {
        let me = &self.conversations[&id];
        let lends = |c: &Conversation| matches!(c.activity, Activity::Quiet(since) if now - since >= PATIENCE);
        let junior = |c: &Conversation| me.resident && c.activity != Activity::Running && c.seniority > me.seniority;
        // A newcomer must also leave room for everyone to grow to the usual size.
        let size = |c: &Conversation| if me.resident { c.tokens } else { c.tokens.max(self.usual_size * 3 / 4) };
        let mut others: Vec<_> = self.residents().filter(|(other, _)| **other != id).collect();
        others.sort_by_key(|(_, c)| (lends(c), junior(c), c.seniority));
        let mut evicted = Vec::new();
        while let Some((last, conversation)) = others.last() {
            let tokens = size(me) + others.iter().map(|(_, c)| size(c)).sum::<u64>();
            if others.len() < self.limits.slots && tokens <= self.limits.tokens {
                break;
            }
            if !lends(conversation) && !junior(conversation) {
                return false;
            }
            evicted.push(**last);
            others.pop();
        }
        self.conversations.iter_mut().filter(|(id, _)| evicted.contains(id)).for_each(|(_, c)| c.resident = false);
        true
    }

    fn start(&mut self, id: u64) -> usize {
        let free = |slot: &usize| self.residents().all(|(other, c)| *other == id || c.slot != *slot);
        let slot = [self.conversations[&id].slot].into_iter().chain(0..).find(free).unwrap_or_default();
        self.admitted += 1;
        if let Some(conversation) = self.conversations.get_mut(&id) {
            conversation.seniority.get_or_insert(self.admitted);
            (conversation.activity, conversation.resident, conversation.slot) = (Activity::Running, true, slot);
        }
        slot
    }

    fn residents(&self) -> impl Iterator<Item = (&u64, &Conversation)> {
        self.conversations.iter().filter(|(_, conversation)| conversation.resident)
    }

    fn held(&self) -> u64 {
        self.residents().map(|(_, conversation)| conversation.tokens).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::ZERO;

    fn with_bids(slots: usize, tokens: u64, bids: &[(u64, u32)]) -> Admission {
        let mut admission = Admission::new(Limits { slots, tokens });
        (0..).zip(bids).for_each(|(id, &(tokens, rank))| admission.bid(id, Bid { tokens, rank }, START));
        admission
    }

    fn ids(grants: Vec<(u64, usize)>) -> Vec<u64> {
        grants.into_iter().map(|(id, _)| id).collect()
    }

    #[test]
    fn a_conversation_keeps_its_place_between_requests_until_a_long_tool_call() {
        let mut admission = with_bids(1, u64::MAX, &[(10, 0), (10, 0)]);
        assert_eq!(ids(admission.grants(START)), [0]);
        admission.finished(0, START);
        assert!(admission.grants(PATIENCE / 2).is_empty());
        assert_eq!(admission.next_change(START), Some(PATIENCE));
        assert_eq!(ids(admission.grants(PATIENCE)), [1]);
    }

    #[test]
    fn the_longest_path_goes_first_and_a_large_context_is_not_overtaken() {
        let mut admission = with_bids(8, 10_000, &[(100, 0), (9_000, 1), (3_000, 2)]);
        assert_eq!(ids(admission.grants(START)), [2]);
        admission.release(2);
        assert_eq!(ids(admission.grants(START)), [1]);
    }

    #[test]
    fn a_full_cache_lowers_concurrency() {
        let mut admission = with_bids(4, u64::MAX, &[(3_000, 0); 4]);
        assert_eq!(admission.grants(START).len(), 4);
        admission.shrink();
        (0..4).for_each(|id| admission.bid(id, Bid { tokens: 3_000, rank: 0 }, START));
        assert_eq!(ids(admission.grants(START)), [0, 1, 2]);
    }

    #[test]
    fn limits_always_hold_and_every_conversation_ends() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limits = Limits { slots: random.usize(1..6), tokens: random.u64(1_000..30_000) };
            let mut admission = with_bids(limits.slots, limits.tokens, &[(500, 0); 10]);
            let (mut now, mut turns) = (START, [0; 10]);
            while !admission.conversations.is_empty() {
                now += Duration::from_millis(random.u64(..400));
                assert!(now < Duration::from_secs(3_600), "seed {seed} starves a conversation");
                admission.grants(now);
                let running: Vec<_> = admission.residents().filter(|(_, c)| c.activity == Activity::Running).collect();
                let slots: std::collections::BTreeSet<_> = running.iter().map(|(_, c)| c.slot).collect();
                assert!(slots.len() == running.len() && slots.iter().all(|slot| *slot < limits.slots));
                assert!(running.len() == 1 || running.iter().map(|(_, c)| c.tokens).sum::<u64>() <= limits.tokens);
                let id = random.u64(..10);
                match admission.conversations.get(&id).map(|c| (c.activity, c.tokens)) {
                    Some((Activity::Running, _)) => admission.finished(id, now),
                    Some((Activity::Quiet(_), _)) if turns[id as usize] == 5 => admission.release(id),
                    Some((Activity::Quiet(_), tokens)) => {
                        turns[id as usize] += 1;
                        admission.bid(id, Bid { tokens: tokens + random.u64(..2_000), rank: 0 }, now);
                    }
                    _ => {}
                }
            }
        }
    }
}
