//! A conversation with a model, in no server's dialect.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One turn of a conversation. The system text is not a message, so there can never be a second one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// Said to the model by the user or the harness.
    User {
        /// What was said.
        text: String,
        /// Pictures shown with it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    /// Said by the model.
    Assistant(Reply),
    /// The result of one of the model's calls.
    Tool {
        /// The [`ToolCall::id`] that this answers.
        id: String,
        /// The result, or what went wrong.
        text: String,
    },
}

impl Message {
    /// Text said to the model.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), images: Vec::new() }
    }
}

/// A picture for a vision model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes in standard Base64.
    pub base64: String,
}

impl Image {
    /// The largest file.
    pub const MAX_MIB: u64 = 20;

    /// The picture in a file's `bytes`, whatever the file is called.
    pub fn of_file(bytes: &[u8]) -> anyhow::Result<Self> {
        anyhow::ensure!(bytes.len() as u64 <= Self::MAX_MIB << 20, "a picture may have at most {} MiB", Self::MAX_MIB);
        let base64 = BASE64_STANDARD.encode(bytes);
        let Some(media_type) = Self::media_type_of(&base64) else {
            anyhow::bail!("a picture must be a PNG, JPEG, GIF or WebP file");
        };
        Ok(Self { media_type: media_type.into(), base64 })
    }

    /// The type of a picture, by how its Base64 begins.
    pub fn media_type_of(base64: &str) -> Option<&'static str> {
        let known = [("iVBO", "image/png"), ("/9j/", "image/jpeg"), ("R0lG", "image/gif"), ("UklG", "image/webp")];
        known.into_iter().find(|(start, _)| base64.starts_with(start)).map(|(_, media_type)| media_type)
    }
}

/// A model's finished answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The prose, without reasoning or call markup.
    pub text: String,
    /// What the model thought first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasoning: Vec<Reasoning>,
    /// The calls that arrived whole, natively or as text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Set when the model began a call that cannot run: what was wrong, in words for the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken_call: Option<String>,
    /// Why it stopped.
    pub finish: Finish,
    /// What it cost.
    pub usage: Usage,
}

/// One block of a model's reasoning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reasoning {
    /// The thoughts; empty when the provider withholds them.
    pub text: String,
    /// An opaque token that the provider wants back with them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model ended it.
    #[default]
    Stop,
    /// It hit the output cap or the window.
    Length,
    /// foxden hung up because the stream kept repeating itself.
    Repeating,
}

/// Token counts of one request, as the server reported them or else estimated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The whole prompt, cached part included.
    pub prompt: u64,
    /// The part of the prompt found in the server's cache, if it says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached: Option<u64>,
    /// The reply, reasoning included.
    pub completion: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.prompt += other.prompt;
        self.completion += other.completion;
        self.cached = other.cached.map(|cached| cached + self.cached.unwrap_or(0)).or(self.cached);
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Unique within its conversation.
    pub id: String,
    /// The tool's name as the model wrote it.
    pub name: String,
    /// Always an object, so history sent back is always valid.
    pub arguments: Map<String, Value>,
}

/// A tool as a model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

/// A piece of a reply that is still streaming.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    /// More of the answer.
    Text(String),
    /// More reasoning.
    Reasoning(String),
    /// The server is still reading the prompt.
    Prefill {
        /// Tokens read so far.
        done: u64,
        /// Tokens in the prompt.
        total: u64,
    },
}

/// What parts the user's own words from the files and outputs that go along with them.
pub const ASIDES: &str = "\n\n[For context]\n";

/// The part of a request that the user wrote. Only that says what they want and allow.
pub fn own_words(request: &str) -> &str {
    request.split_once(ASIDES).map_or(request, |(own, _)| own)
}

/// `text` within `cap` bytes: its head and tail, and how much was cut between them.
pub fn clip(text: &str, cap: usize) -> String {
    if text.len() <= cap {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(cap / 2), text.ceil_char_boundary(text.len() - cap / 2));
    format!("{}\n[{} bytes cut]\n{}", &text[..head], tail - head, &text[tail..])
}
