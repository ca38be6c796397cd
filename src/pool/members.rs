//! The backends of a pool, and which of them a request may go to.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::admission::{Cache, Limits};
use super::engine::Primer;
use crate::llm::Backend;

/// The work that a backend takes besides requests for its model by name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Duty {
    Regular,
    /// Everything, while no regular backend is well.
    Fallback,
    /// None: it is hosted, and the user has not let it stand in for a local one.
    Named,
}

/// One connected backend.
pub(super) struct Member {
    /// Its place in the configuration.
    pub index: usize,
    pub backend: Backend,
    pub duty: Duty,
    /// Whether the user set the size of its cache.
    pub firm: bool,
    /// Only foxden's own server has one.
    pub primer: Option<Primer>,
    /// Until when it is avoided, after a failure.
    pub rests: Mutex<Instant>,
}

impl Member {
    /// Read before each request, since the server's errors correct what it says of itself.
    pub fn limits(&self) -> Limits {
        let info = self.backend.info();
        let cache = match info.server {
            _ if info.hosted => Cache::Hosted,
            "llama.cpp" | "LM Studio" | "Ollama" => Cache::Slots { pin: info.pin_slots },
            _ => Cache::Paged,
        };
        // Where every slot has room for a whole window, only their number limits the pool.
        let ample = info.slots.map(|slots| info.window.saturating_mul(slots as u64));
        let tokens = info.cache_tokens.filter(|tokens| cache == Cache::Paged || ample.is_none_or(|all| *tokens < all));
        Limits { slots: info.slots, tokens, firm: self.firm, cache }
    }

    pub fn rest(&self, time: Duration) {
        *self.rests.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now() + time;
    }

    pub fn is_well(&self) -> bool {
        *self.rests.lock().unwrap_or_else(PoisonError::into_inner) <= Instant::now()
    }
}

#[derive(Default)]
pub(super) struct Members(pub Vec<Arc<Member>>);

impl Members {
    /// Those that serve `model`, else the regular ones, else the fallbacks. If none of them is well, all get a try.
    pub fn choices(&self, model: Option<&str>) -> Vec<Arc<Member>> {
        let serves = |member: &Member| model.is_some_and(|model| member.backend.info().model == model);
        let open = |member: &Member| member.duty != Duty::Named;
        let rules: [&dyn Fn(&Member) -> bool; 3] = [&|member| serves(member) && open(member), &serves, &open];
        let rule = rules.into_iter().find(|rule| self.0.iter().any(|member| rule(member))).unwrap_or(&open);
        let allowed = self.0.iter().filter(|member| rule(member));
        let tier = |member: &Member| if member.is_well() { u8::from(member.duty != Duty::Regular) } else { 2 };
        let tiers: Vec<_> = allowed.map(|member| (tier(member), member)).collect();
        let best = tiers.iter().map(|(tier, _)| *tier).min();
        tiers.into_iter().filter(|(tier, _)| Some(*tier) == best).map(|(_, member)| member.clone()).collect()
    }
}
