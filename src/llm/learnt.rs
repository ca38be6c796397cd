//! What discovery finds out about a backend, and what its replies and refusals add.

use std::collections::BTreeSet;

use super::servers::Feature;

/// What is known of a backend at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    /// The kind of server, such as `llama.cpp`.
    pub server: &'static str,
    /// Its address, without credentials.
    pub url: String,
    /// The model that requests go to unless they name another.
    pub model: String,
    /// Tokens that one conversation may hold.
    pub window: u64,
    /// Requests that it runs at once.
    pub slots: Option<usize>,
    /// Tokens that its KV cache holds across all requests.
    pub cache_tokens: Option<u64>,
    /// Whether a conversation gains from keeping to one [`Request::slot`](super::Request::slot).
    pub pin_slots: bool,
    /// Whether tools are sent in the request's own field rather than as text.
    pub native_tools: bool,
    /// Whether it can hold a reply to a JSON schema.
    pub schemas: bool,
    /// Whether it honours [`Request::prefill`](super::Request::prefill).
    pub prefill: bool,
    /// The model's size.
    pub parameters: Option<u64>,
    /// Whether someone else runs it.
    pub hosted: bool,
    /// A model of its own whose name marks it as one for embeddings.
    pub embedder: Option<String>,
    /// Whether it takes pictures, for all that is known.
    pub vision: bool,
}

/// What is known of one model on the server.
#[derive(Clone)]
pub(super) struct Learnt {
    pub info: Info,
    pub refused: BTreeSet<Feature>,
    /// The name that its reasoning came under.
    pub reasoning_field: Option<&'static str>,
    /// The highest cap that it accepts.
    pub longest_reply: Option<u64>,
    /// Seconds that a token of a reply takes.
    pub pace: f64,
}

impl Learnt {
    pub fn new(model: &str, discovered: &Info) -> Self {
        // Until it has answered once, a local model is taken to be slow.
        let pace = if discovered.hosted { 0.05 } else { 2.0 };
        let info = Info { model: model.into(), ..discovered.clone() };
        Self { info, refused: BTreeSet::new(), reasoning_field: None, longest_reply: None, pace }
    }

    pub fn takes(&self, feature: Feature) -> bool {
        !self.refused.contains(&feature)
    }

    /// The same, had it refused `feature` too.
    pub fn without(&self, feature: Feature) -> Self {
        Self { refused: &self.refused | &BTreeSet::from([feature]), ..self.clone() }
    }
}
