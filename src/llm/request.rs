//! What a caller asks of a model, and a guess at its size.

use std::sync::{Arc, LazyLock};

use super::relay::Relayed;
use crate::config::Thinking;
use crate::protocol::{Message, Reply, ToolCall, ToolSpec};

/// Tokens that a chat template spends on one turn, call or tool.
const FRAMING: u64 = 6;
/// Tokens in a typical picture.
const IMAGE: u64 = 1200;

/// One request. A field left unset takes the configured value, or else the server's.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Another model on the same server.
    pub model: Option<String>,
    /// The system text.
    pub system: Arc<str>,
    /// The tools on offer: sent natively where the server takes them, else described in the system text.
    pub tools: Arc<[ToolSpec]>,
    /// The conversation. Gaps and strays in it are repaired on the way out.
    pub messages: Vec<Message>,
    /// The start of the reply. Ignored where the server cannot continue a turn.
    pub prefill: Option<String>,
    /// Texts that end the reply.
    pub stop: Vec<String>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// Caps the reply, and is lowered to fit the window.
    pub max_tokens: Option<u64>,
    /// Whether the model reasons first.
    pub thinking: Option<Thinking>,
    /// The tool that the reply should call; enforced where the server can.
    pub must_call: Option<ToolSpec>,
    /// Tools that are not sent, but whose calls are recognised.
    pub hidden_tools: HiddenTools,
    /// The server slot to run in. Ignored unless [`Info::pin_slots`](super::Info::pin_slots).
    pub slot: Option<usize>,
    /// Who is asking.
    pub caller: Option<Caller>,
    /// The prompt's size, if the caller knows better than [`Request::estimate`].
    pub prompt_tokens: Option<u64>,
    /// Set when it comes from another program.
    pub relayed: Option<Relayed>,
}

/// Tools whose schemas are made only once a reply calls something that was not on offer.
#[derive(Clone, Debug, Default)]
pub struct HiddenTools(Option<Arc<LazyLock<Vec<ToolSpec>, Maker>>>);

type Maker = Box<dyn FnOnce() -> Vec<ToolSpec> + Send>;

impl HiddenTools {
    /// The tools that `make` gives.
    pub fn new(make: impl FnOnce() -> Vec<ToolSpec> + Send + 'static) -> Self {
        Self(Some(Arc::new(LazyLock::new(Box::new(make)))))
    }
}

/// The agent behind a request, named to self-hosted servers in the `X-Agent-*` headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// Such as `coder`.
    pub role: String,
    /// The task it works on.
    pub task: String,
    /// The agent itself.
    pub id: String,
}

impl Request {
    /// Roughly how many tokens the prompt has, judged from its text alone.
    pub fn estimate(&self) -> u64 {
        let tools = self
            .offered()
            .map(|tool| FRAMING + estimate_tokens(&format!("{} {} {}", tool.name, tool.description, tool.parameters)));
        let messages = self.messages.iter().map(|message| match message {
            Message::User { text, images } => FRAMING + estimate_tokens(text) + IMAGE * images.len() as u64,
            Message::Assistant(reply) => FRAMING + estimate_reply(reply),
            Message::Tool { text, .. } => FRAMING + estimate_tokens(text),
        });
        let prefill = self.prefill.as_deref().map_or(0, estimate_tokens);
        FRAMING + estimate_tokens(&self.system) + prefill + tools.chain(messages).sum::<u64>()
    }

    /// Whether the server counted so few prompt tokens that it has probably dropped part of the prompt.
    pub fn looks_truncated(&self, reply: &Reply) -> bool {
        reply.usage.prompt >= 1000 && reply.usage.prompt < self.size() / 2
    }

    pub(super) fn size(&self) -> u64 {
        self.prompt_tokens.unwrap_or_else(|| self.estimate())
    }

    /// The tools that the model is shown.
    pub(super) fn offered(&self) -> impl Iterator<Item = &ToolSpec> {
        let unlisted = self.must_call.iter().filter(|must| self.tools.iter().all(|tool| tool.name != must.name));
        self.tools.iter().chain(unlisted)
    }

    /// The tools that the model may call.
    pub(super) fn known(&self) -> impl Iterator<Item = &ToolSpec> {
        self.offered().chain(self.hidden_tools.0.iter().flat_map(|tools| tools.iter()))
    }

    pub(super) fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.known().find(|tool| tool.name == name)
    }
}

/// The calls that the model has made in `messages`.
pub(super) fn calls_in(messages: &[Message]) -> impl Iterator<Item = &ToolCall> {
    messages.iter().flat_map(|message| if let Message::Assistant(reply) = message { &reply.calls[..] } else { &[] })
}

/// Roughly how many tokens a text has. It errs high on prose.
pub fn estimate_tokens(text: &str) -> u64 {
    // In twelfths of a token. Most tokenizers give each digit a token, and merge punctuation less than letters.
    // Looked up rather than branched on, which is several times as fast over a long prompt.
    static WEIGHTS: LazyLock<[u8; 256]> = LazyLock::new(|| {
        std::array::from_fn(|byte| match byte as u8 {
            b'0'..=b'9' => 9,
            b'a'..=b'z' | b' ' => 3,
            b'A'..=b'Z' | 0x80.. => 4,
            _ => 5,
        })
    });
    let weights = &*WEIGHTS;
    text.bytes().map(|byte| u64::from(weights[usize::from(byte)])).sum::<u64>().div_ceil(12)
}

pub(super) fn estimate_reply(reply: &Reply) -> u64 {
    let thoughts = reply.reasoning.iter().map(|thought| estimate_tokens(&thought.text));
    let calls = reply.calls.iter().map(|call| {
        FRAMING + estimate_tokens(&call.name) + estimate_tokens(&serde_json::json!(call.arguments).to_string())
    });
    estimate_tokens(&reply.text) + thoughts.chain(calls).sum::<u64>()
}
