//! Limits concurrency where more of it gets less done, which some servers show in no other way.
//!
//! Work per busy second is measured over rounds of replies. Only a lasting fall starts a trial with fewer
//! conversations, and only a trial that is faster leaves a limit behind.

use std::time::Duration;

/// Prompt tokens that count as one token of a reply.
const READING: f64 = 40.0;
/// A round at less than this share of the best rate is slow.
const SLOW: f64 = 0.6;
/// Among fewer requests than this, one or two long replies are enough to make a round look slow.
const FEW: f64 = 4.5;
/// Slow rounds in a row that start a trial.
const LASTING: u32 = 2;
/// A narrower width must be this much faster to be kept.
const GAIN: f64 = 1.1;
/// A round that is over sooner measures the harness, not the server.
const SHORTEST: f64 = 0.1;

/// What a round of replies achieved.
#[derive(Clone, Copy, Debug, Default)]
struct Pace {
    /// The mean of the requests in flight.
    width: f64,
    rate: f64,
}

#[derive(Debug, Default)]
struct Round {
    replies: f64,
    work: f64,
    /// The seconds that those replies took.
    latency: f64,
    /// Seconds with any request in flight, and the seconds of all requests together.
    busy: f64,
    spent: f64,
}

#[derive(Debug, Default)]
pub(super) struct Governor {
    limit: Option<usize>,
    /// The limit before the one on trial, and its rate.
    trial: Option<(Option<usize>, f64)>,
    /// Set while requests from before a change of the limit are still in flight.
    settling: bool,
    round: Round,
    best: Pace,
    slow: u32,
    /// Rounds whose slowness an eviction would explain.
    excused: u32,
    /// Rounds since the limit changed, and how many must pass before a higher one is tried.
    calm: (u32, u32),
    clock: Duration,
    /// When a request last ended or none was in flight, and how long one usually takes.
    progress: (Duration, f64),
}

impl Governor {
    pub fn width(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    /// When the limit lapses if no reply comes, since the server may be waiting for a fuller batch.
    pub fn expiry(&self) -> Option<Duration> {
        self.limit.map(|_| self.progress.0 + Duration::from_secs_f64(5.0 + 8.0 * self.progress.1))
    }

    /// Accounts for the time until `now`, during which `running` requests were in flight.
    pub fn advance(&mut self, running: usize, now: Duration) {
        let seconds = (now - std::mem::replace(&mut self.clock, now)).as_secs_f64();
        if self.settling && running <= self.width() {
            (self.settling, self.round) = (false, Round::default());
        } else if running > 0 {
            self.round.busy += seconds;
            self.round.spent += seconds * running as f64;
        }
        if running == 0 {
            self.progress.0 = now;
        } else if self.expiry().is_some_and(|at| at <= now) {
            *self = Self { clock: now, ..Self::default() };
        }
    }

    /// The server turned away one of `running` requests.
    pub fn refused(&mut self, running: usize) {
        if running > 1 {
            (self.trial, self.calm.1) = (None, 2);
            self.set(Some(self.width().min(running - 1)));
        }
    }

    /// A conversation is known to be read a second time. Under a limit, that is part of what the limit costs.
    pub fn excuse(&mut self) {
        self.excused = if self.limit.is_none() { 2 } else { 0 };
    }

    /// A request read `new` tokens that the server had never seen, and wrote `completion`.
    pub fn served(&mut self, new: u64, completion: u64, took: Duration) {
        self.progress.0 = self.clock;
        let round = &mut self.round;
        round.replies += 1.0;
        round.latency += took.as_secs_f64();
        round.work += completion as f64 + new as f64 / READING;
        let pace = Pace { width: round.spent / round.busy, rate: round.work / round.busy };
        let enough = if self.limit.is_some() { pace.width.max(6.0) } else { 0.7 * pace.width };
        if !self.settling && round.busy > 0.0 && round.replies >= enough {
            let round = std::mem::take(round);
            self.progress.1 = round.latency / round.replies;
            if round.busy >= SHORTEST {
                // Replies that end in a bunch flatter a round, and a long one that is still being written is missing from
                // it. By Little's law, the replies' own times give a second opinion.
                self.judge(pace, pace.width * round.work / round.latency);
            } else if self.limit.is_some() {
                self.trial = None;
                self.set(self.limit.and_then(|limit| limit.checked_mul(2)));
            }
        }
    }

    fn judge(&mut self, pace: Pace, second: f64) {
        // Half as wide, or midway to a much narrower width that did better.
        let half = Some(((pace.width / 2.0).min((pace.width * self.best.width).sqrt()).round() as usize).max(1));
        if let Some((before, rate)) = self.trial.take() {
            let narrower = self.width() < before.unwrap_or(usize::MAX);
            let better = if narrower { pace.rate > rate * GAIN } else { pace.rate * GAIN > rate };
            self.best = if better { pace } else { Pace { rate, ..pace } };
            self.calm.1 = if better && !narrower { 1 } else { (self.calm.1 * 2).clamp(2, 64) };
            match (better, narrower) {
                (false, _) => self.set(before),
                (true, true) if pace.rate > rate * 1.5 && half < self.limit => self.attempt(half, pace),
                (true, _) => self.set(self.limit),
            }
            return;
        }
        let (proven, possible) =
            (pace.rate.min(second), if pace.width < FEW { pace.rate.max(second) } else { pace.rate });
        let slow = possible < self.best.rate * SLOW && pace.width >= (self.best.width * 0.9).max(1.5);
        self.slow = if slow && self.excused == 0 { self.slow + 1 } else { 0 };
        (self.calm.0, self.excused) = (self.calm.0 + 1, self.excused.saturating_sub(1));
        if proven > self.best.rate {
            self.best = Pace { rate: proven, ..pace };
        }
        if self.slow >= LASTING {
            self.attempt(half, pace);
        } else if let Some(limit) = self.limit.filter(|_| self.calm.0 >= self.calm.1 && !slow) {
            self.attempt(limit.checked_add(limit.div_ceil(3)), pace);
        }
    }

    fn attempt(&mut self, limit: Option<usize>, now: Pace) {
        self.trial = Some((self.limit, now.rate));
        self.set(limit);
    }

    fn set(&mut self, limit: Option<usize>) {
        (self.limit, self.settling, self.slow, self.calm.0) = (limit, true, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_reply_beside_short_ones_is_no_slowdown() {
        let (mut governor, step) = (super::Governor::default(), super::Duration::from_secs(4));
        // Two streams write 40 tokens a second each. From the tenth step on, one of them is inside a long reply.
        for number in 1..20 {
            governor.advance(2, step * number);
            (0..if number < 10 { 2 } else { 1 }).for_each(|_| governor.served(0, 160, step));
            assert_eq!(governor.width(), usize::MAX, "at step {number}");
        }
    }
}
