//! The backends of a pool, and which of them a request may go to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::admission::{Cache, Limits};
use super::engine::Primer;
use super::route::Candidate;
use crate::llm::{Backend, Error, ErrorKind};

/// The longest rest, whatever a server asks for.
const DAY: Duration = Duration::from_secs(86_400);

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
    /// Its place in the configuration, or after it if it is rented.
    pub index: usize,
    pub backend: Backend,
    pub candidate: Candidate,
    pub duty: Duty,
    /// Whether the user set the size of its cache.
    pub firm: bool,
    /// Only foxden's own server has one.
    pub primer: Option<Primer>,
    /// Until when it is avoided, after a failure, and whether it asked for that itself.
    pub rests: Mutex<(Instant, bool)>,
}

impl Member {
    /// Read before each request, since the server's errors correct what it says of itself.
    pub fn limits(&self) -> Limits {
        let info = self.backend.info();
        let cache = match info.server {
            _ if self.candidate.hosted => Cache::Hosted,
            "llama.cpp" | "LM Studio" | "Ollama" => Cache::Slots { pin: info.pin_slots },
            _ => Cache::Paged,
        };
        // Where every slot has room for a whole window, only their number limits the pool.
        let ample = info.slots.map(|slots| info.window.saturating_mul(slots as u64));
        let tokens = info.cache_tokens.filter(|tokens| cache == Cache::Paged || ample.is_none_or(|all| *tokens < all));
        Limits { slots: info.slots, tokens, firm: self.firm, cache }
    }

    pub fn rest(&self, time: Duration, asked: bool) {
        *self.rests.lock() = (Instant::now() + time.min(DAY), asked);
    }

    pub fn is_well(&self) -> bool {
        self.rest_left().is_zero()
    }

    fn rest_left(&self) -> Duration {
        self.rests.lock().0.saturating_duration_since(Instant::now())
    }

    /// Drops the `members` that asked to be left alone for longer than `patience`. It is an error if that is all.
    pub fn open_to_requests(members: &mut Vec<Arc<Self>>, patience: Duration) -> Result<(), Error> {
        let ban = |member: &Arc<Self>| match *member.rests.lock() {
            (until, true) => until.saturating_duration_since(Instant::now()),
            _ => Duration::ZERO,
        };
        if let Some(shortest) = members.iter().map(ban).min().filter(|shortest| *shortest > patience) {
            let message = format!("The backend is cooling down after a rate limit. Try again in {shortest:.0?}.");
            return Err(Error { kind: ErrorKind::RateLimit { after: Some(shortest) }, message, status: None });
        }
        let soonest = members.iter().min_by_key(|member| ban(member)).map(|member| member.index);
        members.retain(|member| Some(member.index) == soonest || ban(member) <= patience);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Members(pub Vec<Arc<Member>>);

impl Members {
    /// Those that serve or list `model`, else the regular ones, else the fallbacks. If none of them is well, those
    /// get a try that have not much longer to rest than the others.
    pub fn choices(&self, model: Option<&str>) -> Vec<Arc<Member>> {
        let serves = |member: &Member| model == Some(&member.candidate.model);
        let lists = |member: &Member| member.backend.listed.iter().any(|name| model == Some(name));
        let open = |member: &Member| member.duty != Duty::Named;
        let rules: [&dyn Fn(&Member) -> bool; 4] = [
            &|member| serves(member) && open(member),
            &serves,
            &|member| lists(member) && !member.candidate.hosted,
            &open,
        ];
        let rule = rules.into_iter().find(|rule| self.0.iter().any(|member| rule(member))).unwrap_or(&open);
        let allowed = self.0.iter().filter(|member| rule(member));
        let soonest = allowed.clone().map(|member| member.rest_left()).min().unwrap_or_default();
        let tier = |member: &Member| match member.rest_left() {
            Duration::ZERO => u8::from(member.duty != Duty::Regular),
            left => 2 + u8::from(left > soonest * 3 + Duration::from_secs(1)),
        };
        let tiers: Vec<_> = allowed.map(|member| (tier(member), member)).collect();
        let best = tiers.iter().map(|(tier, _)| *tier).min();
        tiers.into_iter().filter(|(tier, _)| Some(*tier) == best).map(|(_, member)| member.clone()).collect()
    }

    /// The models of those that are not among `choices`, each with the reason.
    pub fn left_out(&self, choices: &[Arc<Member>]) -> Vec<(String, String)> {
        let why = |member: &Member| match member.duty {
            Duty::Named => "it is hosted and `route_to_hosted` is not set",
            _ if !member.is_well() => "it is cooling down",
            _ => "it is a fallback",
        };
        let others = self.0.iter().filter(|member| choices.iter().all(|choice| choice.index != member.index));
        others.map(|member| (member.candidate.model.clone(), why(member).into())).collect()
    }
}
