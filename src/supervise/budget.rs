//! How often a child may be restarted before its supervisor gives up.

use std::time::{Duration, Instant};

const RESTARTS: usize = 5;
const WINDOW: Duration = Duration::from_secs(600);
const FIRST_DELAY: Duration = Duration::from_millis(20);

/// One child's recent crashes.
#[derive(Debug, Default)]
pub struct Budget(Vec<Instant>);

impl Budget {
    /// Counts a crash at `now`. Gives the back-off before the restart, or `None` when it is time to escalate.
    pub fn spend(&mut self, now: Instant) -> Option<Duration> {
        self.0.retain(|crash| now.duration_since(*crash) < WINDOW);
        let earlier = self.0.len();
        self.0.push(now);
        (earlier < RESTARTS).then(|| FIRST_DELAY * (1 << earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backs_off_then_escalates_then_forgives() {
        let (mut budget, now) = (Budget::default(), Instant::now());
        let delays: Vec<Duration> = std::iter::from_fn(|| budget.spend(now)).collect();
        assert_eq!(delays, [20, 40, 80, 160, 320].map(Duration::from_millis));
        assert_eq!(budget.spend(now + WINDOW), Some(FIRST_DELAY));
    }
}
