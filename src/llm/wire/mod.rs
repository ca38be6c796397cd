//! The three wire formats: each writes a request's body and reads the events of its stream.

mod anthropic;
mod ollama;
mod openai;
mod plan;

use plan::Plan;
use serde_json::{Map, Value, json};

use super::draft::Draft;
use super::error::Error;
use crate::config::Thinking;
use crate::protocol::{Message, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wire {
    OpenAi,
    Ollama,
    Anthropic,
}

impl Wire {
    pub fn read(self, event: &Value, draft: &mut Draft) -> Result<(), Error> {
        match self {
            Self::OpenAi => openai::read(event, draft),
            Self::Ollama => ollama::read(event, draft),
            Self::Anthropic => anthropic::read(event, draft),
        }
    }
}

impl Plan<'_> {
    pub fn body(&self) -> Value {
        let mut body = match self.server.wire {
            Wire::OpenAi => openai::body(self),
            Wire::Ollama => ollama::body(self),
            Wire::Anthropic => anthropic::body(self),
        };
        let thinking = match self.thinking {
            None => "{}",
            Some(Thinking::Enabled(false) | Thinking::Capped(0)) => self.server.thinking_off,
            Some(_) => self.server.thinking_on,
        };
        let parse = |fields| serde_json::from_str::<Map<_, _>>(fields).expect("the table of servers holds JSON");
        for (name, value) in [self.server.always, thinking].into_iter().flat_map(parse) {
            body.as_object_mut().map(|body| body.entry(name).or_insert(value));
        }
        if let (Some(Thinking::Capped(tokens)), Some(field)) = (self.thinking, self.server.budget_field) {
            body[field] = tokens.into();
        }
        without_blanks(body)
    }

    /// The system text, the turns and the prefill as one list, which OpenAI and Ollama lay out alike.
    fn messages(&self, turn: impl FnMut(&Message) -> Value) -> Vec<Value> {
        let system = (!self.system.is_empty()).then(|| json!({ "role": "system", "content": self.system }));
        let prefill = self.prefill.map(|text| json!({ "role": "assistant", "content": text }));
        system.into_iter().chain(self.turns.iter().map(turn).map(without_blanks)).chain(prefill).collect()
    }

    /// The fields of a relayed request, but for those named in `except`.
    fn fields(&self, except: &'static [&str]) -> impl Iterator<Item = (&String, &Value)> {
        let fields = self.request.relayed.iter().flat_map(|relayed| &relayed.fields);
        fields.filter(move |(name, _)| !["messages", "tools"].iter().chain(except).any(|other| other == name))
    }

    fn functions(&self) -> Vec<Value> {
        self.tools.iter().map(|tool| json!({ "type": "function", "function": tool })).collect()
    }

    /// DeepSeek wants reasoning with every call, even one that another model made without thinking.
    fn must_think(&self, has_calls: bool) -> bool {
        has_calls && self.server.name == "DeepSeek"
    }

    fn assistant(&self, reply: &Reply, calls: Vec<Value>) -> Value {
        let mut message = json!({ "role": "assistant", "content": reply.text });
        message["tool_calls"] = calls.into();
        let reasoning: String = reply.reasoning.iter().map(|block| block.text.as_str()).collect();
        if !reasoning.is_empty() || self.must_think(!reply.calls.is_empty()) {
            self.reasoning_fields.iter().for_each(|field| message[field] = json!(reasoning));
        }
        message
    }
}

/// Drops an object's null and empty-list fields, which strict servers refuse.
fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// Reads JSON in which a string may hold half of a surrogate pair, as one that JavaScript has cut does.
pub fn from_javascript<T: serde::de::DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|_| {
        let escapes = re!(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)");
        let mend = |found: &regex::Captures| found.get(1).map_or(&found[0], |_| r"\ufffd").to_owned();
        serde_json::from_str(&escapes.replace_all(&String::from_utf8_lossy(json), mend))
    })
}

/// The elements of what should be a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What should be a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
