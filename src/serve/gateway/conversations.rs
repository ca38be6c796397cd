//! Recognises the conversations of clients that do not know of each other, and keeps their places between requests.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use parking_lot::Mutex;

use super::Fields;
use super::guard::header;
use super::thrift::Thrift;
use crate::llm::{items, words};
use crate::pool::{Lease, Pool};
use crate::protocol::Reply;

/// The headers that name a conversation, the most specific first.
#[rustfmt::skip]
const NAMES: [&str; 8] = [
    "x-conversation-id", "x-agent-id", "thread-id", "conversation_id", "x-session-id", "session-id", "session_id",
    "x-session-affinity",
];
const REMEMBERED: usize = 4096;
/// A text that is answered later than this was answered by a person, for whom no place is kept.
const PROMPT: Duration = Duration::from_secs(5);
const GRACE: Duration = Duration::from_millis(100);

/// One client's conversation.
pub struct Conversation {
    pub lease: Lease,
    pub thrift: Thrift,
    /// Whether it begins with the same system text and tools as others.
    pub shares_opening: bool,
    /// The estimated and the counted tokens of its last prompt.
    pub sizes: (u64, u64),
    name: Option<u64>,
    /// The number and the hash of the messages last answered, and the hash of the reply.
    last: (usize, u64, u64),
    /// When that was, and the pace that it counts towards.
    parked: Option<(Instant, usize)>,
}

/// How soon clients come back after one sort of reply.
#[derive(Clone, Copy)]
struct Pace {
    /// The share of replies after which they do.
    returns: f64,
    /// The longest of the recent gaps.
    gap: Duration,
}

/// The conversations that have no request in hand.
pub struct Conversations(Mutex<State>);

struct State {
    parked: VecDeque<Conversation>,
    /// For first and later replies, each without and with calls.
    paces: [Pace; 4],
    /// The hashes of the openings of the latest conversations.
    openings: VecDeque<u64>,
}

impl Default for Conversations {
    fn default() -> Self {
        let paces = [0, 500, 100, 500].map(|millis| Pace { returns: 0.5, gap: Duration::from_millis(millis) });
        Self(Mutex::new(State { parked: VecDeque::new(), paces, openings: VecDeque::new() }))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A conversation with a request in hand. Dropping it parks the conversation.
pub struct Visit {
    all: Arc<Conversations>,
    conversation: Option<Conversation>,
    /// The number and the hash of the request's messages, and the hash of their opening.
    marks: (usize, u64, u64),
    is_first: bool,
}

impl Conversations {
    /// The conversation that the request `chat` carries on, or else a new one.
    pub fn visit(self: &Arc<Self>, pool: &Pool, headers: &HeaderMap, chat: &Fields) -> Visit {
        let name = NAMES.iter().find_map(|name| header(headers, name)).map(hash);
        let messages: Vec<_> = chat.get("messages").into_iter().flat_map(items).collect();
        let system = messages.first().filter(|message| message["role"] == "system");
        let opening = hash((system, chat.get("tools")));
        let mut prefixes = vec![opening];
        messages.iter().for_each(|message| prefixes.push(hash((prefixes.last(), message))));
        let spoken = messages.iter().rfind(|message| message["role"] == "assistant");
        // Some clients rewrite the turn before, so the model's own last words count as well as a prefix.
        let echo = spoken.map(|message| words(&message["content"])).filter(|text| !text.trim().is_empty());
        let echo = echo.map(|text| hash((opening, text.trim())));
        let likeness = |known: &Conversation| match known.last {
            _ if name.is_some() || known.name.is_some() => (known.name == name).then_some(0),
            (count, prefix, _) if spoken.is_some() && prefixes.get(count) == Some(&prefix) => Some(count),
            (.., reply) => (echo == Some(reply)).then_some(0),
        };

        let mut state = self.0.lock();
        let found = state.parked.iter().enumerate().filter_map(|(at, known)| Some((likeness(known)?, at))).max();
        let mut conversation = found.and_then(|(_, at)| state.parked.remove(at)).unwrap_or_else(|| {
            let task =
                messages.iter().rfind(|message| message["role"] == "user").map(|message| words(&message["content"]));
            let shares_opening = state.openings.contains(&opening);
            state.openings.push_front(opening);
            state.openings.truncate(8);
            let (lease, thrift) = (pool.lease(0).about(&task.unwrap_or_default(), false), Thrift::default());
            Conversation { lease, thrift, shares_opening, sizes: (0, 0), name, last: (0, 0, 0), parked: None }
        });
        if let Some((since, sort)) =
            conversation.parked.take().filter(|(since, sort)| sort % 2 == 1 || since.elapsed() < PROMPT)
        {
            let pace = &mut state.paces[sort];
            (pace.returns, pace.gap) = ((pace.returns + 0.1).min(1.0), since.elapsed().max(pace.gap.mul_f64(0.9)));
        }
        let (count, prefix, _) = conversation.last;
        if prefixes.get(count) != Some(&prefix) {
            conversation.thrift = Thrift::default();
        }
        let marks = (messages.len(), prefixes[messages.len()], opening);
        Visit { all: self.clone(), conversation: Some(conversation), marks, is_first: spoken.is_none() }
    }
}

impl Visit {
    pub fn conversation(&mut self) -> &mut Conversation {
        self.conversation.as_mut().expect("it is there until the visit is dropped")
    }

    /// Ends the visit with the `reply` that the client will have.
    pub fn answered(mut self, reply: &Reply) {
        let (count, prefix, opening) = self.marks;
        let sort = 2 * usize::from(!self.is_first) + usize::from(!reply.calls.is_empty());
        let conversation = self.conversation();
        conversation.last = (count, prefix, hash((opening, reply.text.trim())));
        conversation.parked = Some((Instant::now(), sort));
    }
}

impl Drop for Visit {
    /// No client says that it has finished. So its place is kept only for as long as others take to come back.
    fn drop(&mut self) {
        let Some(conversation) = self.conversation.take() else { return };
        let (mut state, parked) = (self.all.0.lock(), conversation.parked);
        let keep = parked.and_then(|(_, sort)| {
            let pace = &mut state.paces[sort];
            pace.returns *= 0.9;
            (pace.returns > 0.3).then(|| pace.gap * 2 + GRACE)
        });
        if let Some(keep) = keep {
            let all = self.all.clone();
            tokio::spawn(async move {
                tokio::time::sleep(keep).await;
                all.0.lock().parked.iter().filter(|it| it.parked == parked).for_each(|it| it.lease.step_aside());
            });
        } else {
            conversation.lease.step_aside();
        }
        state.parked.push_back(conversation);
        if state.parked.len() > REMEMBERED {
            state.parked.pop_front();
        }
    }
}
