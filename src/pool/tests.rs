//! The admission rules, on a clock that the tests move.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::admission::{Admission, Bid, Cache, Limits, Outcome, Served};

const START: Duration = Duration::ZERO;
const SECOND: Duration = Duration::from_secs(1);

fn bid(tokens: u64) -> Bid {
    Bid { tokens, continues: true, ..Bid::default() }
}

fn with_bids(limits: Limits, bids: &[Bid]) -> Admission {
    let mut admission = Admission::default();
    admission.publish(limits);
    (0..).zip(bids).for_each(|(id, bid)| admission.bid(id, *bid, START));
    admission
}

fn holding(tokens: u64) -> Limits {
    Limits { tokens: Some(tokens), ..Limits::default() }
}

fn grants(admission: &mut Admission, now: Duration) -> Vec<u64> {
    std::iter::from_fn(|| admission.grant(now)).map(|grant| grant.id).collect()
}

fn served(prompt: u64, cached: Option<u64>, first_token: Duration) -> Outcome {
    Outcome::Served(Served { prompt, cached, completion: 100, first_token })
}

/// Answers all that are granted after `seconds`, and has them ask again. Gives their number.
fn round(admission: &mut Admission, now: &mut Duration, cached: u64, seconds: impl Fn(u32) -> u32) -> usize {
    let ids = grants(admission, *now);
    *now += SECOND * seconds(ids.len() as u32);
    ids.iter().for_each(|id| admission.finished(*id, served(4_000, Some(cached), SECOND), *now));
    ids.iter().for_each(|id| admission.bid(*id, bid(4_000), *now));
    ids.len()
}

#[test]
fn a_place_is_lent_once_waiting_has_cost_as_much_as_reading_the_conversation_again() {
    for (reading, patience) in [(Duration::from_millis(10), SECOND), (SECOND * 30, SECOND * 30)] {
        let mut admission = with_bids(Limits { slots: Some(1), ..Limits::default() }, &[bid(4_096); 2]);
        assert_eq!(grants(&mut admission, START), [0]);
        admission.finished(0, served(4_096, None, reading), START);
        assert!(grants(&mut admission, patience * 9 / 10).is_empty());
        assert_eq!(admission.next_change(START), Some(patience));
        assert_eq!(grants(&mut admission, patience), [1]);
    }
}

#[test]
fn a_one_off_takes_its_turn_in_flight_and_no_residents_place() {
    let mut admission = with_bids(Limits { slots: Some(1), ..Limits::default() }, &[bid(100); 2]);
    assert_eq!(grants(&mut admission, START), [0]);
    admission.bid_once(9);
    assert!(grants(&mut admission, START).is_empty());
    admission.finished(0, served(100, None, SECOND), START);
    assert_eq!(grants(&mut admission, START), [9]);
    admission.bid(0, bid(200), START);
    assert!(grants(&mut admission, START).is_empty());
    admission.release(9, START);
    assert_eq!(grants(&mut admission, START), [0]);
}

#[test]
fn the_longest_path_goes_first_and_a_large_context_is_not_overtaken() {
    let bids = [bid(100), Bid { rank: 1, ..bid(9_900) }, Bid { rank: 2, ..bid(3_000) }];
    let mut admission = with_bids(holding(10_000), &bids);
    assert_eq!(grants(&mut admission, START), [2]);
    admission.release(2, START);
    assert_eq!(grants(&mut admission, START), [1]);
}

#[test]
fn a_shared_prefix_counts_once_only_where_the_server_shares_it() {
    for (cache, admitted) in [(Cache::Paged, 8), (Cache::Slots { pin: false }, 2)] {
        let mut admission = with_bids(Limits { cache, ..holding(15_000) }, &[Bid { shared: 4_000, ..bid(4_200) }; 8]);
        assert_eq!(grants(&mut admission, START).len(), admitted);
    }
}

#[test]
fn requests_that_overflow_together_lower_concurrency_once() {
    let mut admission = with_bids(Limits::default(), &[bid(3_000); 8]);
    grants(&mut admission, START).into_iter().for_each(|id| admission.finished(id, Outcome::CacheFull, START));
    (0..8).for_each(|id| admission.bid(id, bid(3_000), START));
    assert_eq!(grants(&mut admission, START), [0, 1, 2, 3, 4]);
}

#[test]
fn misses_lower_an_unknown_capacity_unless_the_server_never_hits_or_is_hosted() {
    for (cache, cached, lowered) in [(Cache::Paged, 512, true), (Cache::Paged, 0, false), (Cache::Hosted, 512, false)] {
        let (mut admission, mut now) = (with_bids(Limits { cache, ..Limits::default() }, &[bid(4_000); 64]), START);
        let widths = [(); 3].map(|()| round(&mut admission, &mut now, cached, |_| 1));
        assert_eq!((widths[0], widths[2] < 64), (64, lowered), "{cache:?} {cached}");
    }
}

#[test]
fn slots_are_no_longer_named_once_that_loses_the_cache() {
    let limits = Limits { slots: Some(2), cache: Cache::Slots { pin: true }, ..Limits::default() };
    for (cached, slot) in [(3_999, Some(0)), (1, None)] {
        let (mut admission, mut now) = (with_bids(limits, &[bid(4_000); 2]), START);
        for cached in [3, cached] {
            round(&mut admission, &mut now, cached, |_| 1);
        }
        assert_eq!(admission.grant(now).unwrap().slot, slot);
    }
}

#[test]
fn only_a_lasting_slowdown_that_fewer_requests_cure_leaves_a_limit() {
    let widths = |seconds: &dyn Fn(usize, u32) -> u32| {
        let (mut admission, mut now) = (with_bids(Limits::default(), &[bid(4_000)]), START);
        round(&mut admission, &mut now, 4_000, |_| 8);
        (1..16).for_each(|id| admission.bid(id, bid(4_000), now));
        (0..40).map(|turn| round(&mut admission, &mut now, 4_000, |width| seconds(turn, width))).collect::<Vec<_>>()
    };
    assert_eq!(widths(&|turn, _| if turn == 0 { 3_600 } else { 8 }), [16; 40]);
    assert_eq!(widths(&|_, _| 3_600)[39], 16);
    assert!(widths(&|_, width| 8 * width * width)[39] <= 4);
}

#[test]
fn a_limit_from_refusals_lapses_when_no_reply_comes() {
    let mut admission = with_bids(Limits::default(), &[bid(100); 3]);
    grants(&mut admission, START);
    admission.finished(2, Outcome::Busy, START);
    admission.bid(2, bid(100), START);
    assert!(grants(&mut admission, START).is_empty());
    let later = admission.next_change(START).unwrap();
    assert_eq!(grants(&mut admission, later), [2]);
}

#[test]
fn limits_always_hold_and_every_conversation_ends() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (slots, tokens) = (random.usize(1..6), random.u64(1_000..30_000));
        let cache = [Cache::Paged, Cache::Slots { pin: true }][random.usize(..2)];
        let limits = Limits { slots: Some(slots), tokens: Some(tokens), firm: true, cache };
        let (mut admission, mut now) = (with_bids(limits, &[bid(500); 10]), START);
        let (mut sizes, mut turns, mut ended) = ([500; 10], [0; 10], 0);
        let (mut running, mut quiet) = (BTreeMap::new(), BTreeSet::new());
        while ended < 10 {
            now += Duration::from_millis(random.u64(..400));
            assert!(now < SECOND * 3_600, "seed {seed} starves a conversation");
            while let Some(grant) = admission.grant(now) {
                assert!(grant.slot.is_none_or(|slot| slot < slots && running.values().all(|used| *used != grant.slot)));
                running.insert(grant.id as usize, grant.slot);
                assert!(running.len() <= slots);
                assert!(running.len() == 1 || running.keys().map(|id| sizes[*id]).sum::<u64>() <= tokens);
            }
            let id = random.usize(..10);
            if running.remove(&id).is_some() {
                let reply = served(sizes[id], Some(random.u64(..sizes[id])), SECOND);
                let outcomes = [Outcome::CacheFull, Outcome::Busy, Outcome::Failed];
                admission.finished(id as u64, *outcomes.get(random.usize(..30)).unwrap_or(&reply), now);
                quiet.insert(id);
            } else if quiet.remove(&id) {
                (turns[id], sizes[id]) = (turns[id] + 1, sizes[id] + random.u64(..2_000));
                if turns[id] == 6 {
                    admission.release(id as u64, now);
                    ended += 1;
                } else {
                    admission.bid(id as u64, bid(sizes[id]), now);
                }
            }
        }
    }
}
