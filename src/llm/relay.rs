//! Another program's Chat Completions request, passed on as nearly as the backend allows to how it was written.

use serde_json::{Map, Value};

use super::request::Request;
use super::wire::{items, text};
use crate::protocol::{Image, Message, Reasoning, Reply, ToolCall, ToolSpec};

/// The names that reasoning goes under in a message.
pub(super) const REASONING: [&str; 2] = ["reasoning_content", "reasoning"];

/// What a [`Request`] that comes from another program holds besides.
#[derive(Clone, Debug, Default)]
pub struct Relayed {
    /// Its messages, its tools, and every field that foxden has no name for.
    pub fields: Map<String, Value>,
    /// Whether the reply is shown as it comes, after which it cannot be taken back.
    pub streams: bool,
    /// Whether other conversations begin with the same system text and tools.
    pub shares_opening: bool,
}

/// What the other program expects of a reply, and an agent has no use for.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// Each call's id, name and arguments, as written if they could not be read.
    pub calls: Vec<[String; 3]>,
    /// The model's reason for declining.
    pub refusal: String,
    /// Whether the provider's filter stopped the reply.
    pub filtered: bool,
    /// Each token's likelihood, if that was asked for.
    pub logprobs: Vec<Value>,
    /// The server's own `usage`, with whatever details it has.
    pub usage: Map<String, Value>,
}

impl Request {
    /// Reads a request whose only system message, if any, is its first.
    pub fn relay(mut relayed: Relayed) -> Self {
        let fields = &mut relayed.fields;
        fields.retain(|_, value| !value.is_null());
        let [old_cap, cap] = ["max_tokens", "max_completion_tokens"].map(|name| take(fields, name, Value::as_u64));
        let temperature = take(fields, "temperature", Value::as_f64);
        let stop = take(fields, "stop", |stop| {
            stop.as_str().map(|one| vec![one.into()]).or_else(|| serde_json::from_value(stop.clone()).ok())
        });
        let field = |name| fields.get(name).unwrap_or(&Value::Null);
        let (system, turns): (Vec<_>, Vec<_>) = items(field("messages")).partition(|it| it["role"] == "system");
        let choice = field("tool_choice");
        let tools: Vec<_> = items(field("tools")).filter(|_| choice != "none").filter_map(tool).collect();
        let demanded =
            |tool: &&ToolSpec| choice["function"]["name"] == *tool.name || choice == "required" && tools.len() == 1;
        Self {
            system: system.first().map(|message| words(&message["content"])).unwrap_or_default().into(),
            messages: turns.into_iter().map(message).collect(),
            must_call: tools.iter().find(demanded).cloned(),
            tools: tools.into(),
            max_tokens: cap.or(old_cap),
            temperature,
            stop: stop.unwrap_or_default(),
            relayed: Some(relayed),
            ..Self::default()
        }
    }

    /// A field of the other program's request, or else null.
    pub fn field(&self, name: &str) -> &Value {
        self.relayed.as_ref().and_then(|relayed| relayed.fields.get(name)).unwrap_or(&Value::Null)
    }
}

/// Takes a field that `read` understands. One that it does not is left for the server to judge.
fn take<T>(fields: &mut Map<String, Value>, name: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
    fields.get(name).and_then(read).inspect(|_| drop(fields.shift_remove(name)))
}

/// The text of a message's `content`, which is a string or a list of parts.
pub fn words(content: &Value) -> String {
    let parts = items(content).map(|part| &part["text"]).chain([content]);
    parts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

fn tool(tool: &Value) -> Option<ToolSpec> {
    let function = &tool["function"];
    let parameters = function.get("parameters").filter(|schema| schema.is_object()).cloned();
    Some(ToolSpec {
        name: function["name"].as_str()?.into(),
        description: text(&function["description"]).into(),
        parameters: parameters.unwrap_or_else(|| serde_json::json!({ "type": "object", "properties": {} })),
    })
}

fn message(message: &Value) -> Message {
    let said = words(&message["content"]);
    match text(&message["role"]) {
        "assistant" => {
            let calls = items(&message["tool_calls"]).map(|call| ToolCall {
                id: text(&call["id"]).into(),
                name: text(&call["function"]["name"]).into(),
                arguments: serde_json::from_str(text(&call["function"]["arguments"])).unwrap_or_default(),
            });
            let thought = REASONING.iter().find_map(|name| message[name].as_str());
            let reasoning = thought.map(|text| Reasoning { text: text.into(), signature: None }).into_iter().collect();
            Message::Assistant(Reply { text: said, calls: calls.collect(), reasoning, ..Reply::default() })
        }
        "tool" => Message::Tool { id: text(&message["tool_call_id"]).into(), text: said },
        _ => {
            let urls = items(&message["content"]).filter_map(|part| part["image_url"]["url"].as_str());
            Message::User { text: said, images: urls.map(Image::at).collect() }
        }
    }
}

/// The media type of a picture that is only an address, for the server to fetch. foxden never does.
pub(super) const LINK: &str = "text/uri-list";

impl Image {
    fn at(url: &str) -> Self {
        let (media_type, data) =
            url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")).unwrap_or((LINK, url));
        Self { media_type: media_type.into(), base64: data.into() }
    }

    pub(super) fn url(&self) -> String {
        if self.media_type == LINK {
            self.base64.clone()
        } else {
            format!("data:{};base64,{}", self.media_type, self.base64)
        }
    }
}
