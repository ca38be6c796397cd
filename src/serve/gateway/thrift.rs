//! Leaves out of a prompt what tells the model nothing, and what does not fit.
//!
//! What becomes of a message depends only on those before it and on marks that move when the cache is lost anyway. So a
//! longer conversation still begins with the shorter one.

use std::collections::HashMap;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::llm::{estimate_tokens, items, string, words};

/// A shorter text costs less than it would to look for its first copy.
const WORTH: usize = 512;
/// The bytes of a text that are repeated to say which it is.
const HEAD: usize = 120;
const TRIMMED: &str = "[Some earlier messages were left out here to fit the context window.]";

/// Blocks in which clients tell the model of the editor's or the shell's state.
fn metadata() -> &'static Regex {
    re!(r"(?s)<environment_details>.*?</environment_details>|<environment_context>.*?</environment_context>")
}

/// What is left out of one conversation.
#[derive(Default)]
pub struct Thrift {
    /// The turns before this message are dropped, but for the opening and the last thing that the user said.
    cut: usize,
    /// Metadata that was out of date when the conversation had this many messages is dropped.
    swept: Option<usize>,
}

fn texts(message: &mut Value) -> Vec<&mut String> {
    let parts = match message.get_mut("content") {
        Some(Value::Array(parts)) => parts.iter_mut().filter_map(|part| part.get_mut("text")).collect(),
        content => Vec::from_iter(content),
    };
    parts.into_iter().filter_map(|part| if let Value::String(text) = part { Some(text) } else { None }).collect()
}

fn size(message: &Value) -> u64 {
    let arguments = items(&message["tool_calls"]).map(|call| estimate_tokens(string(&call["function"]["arguments"])));
    estimate_tokens(&words(&message["content"])) + arguments.sum::<u64>()
}

fn is_reply(message: &Value) -> bool {
    message["role"] == "assistant"
}

impl Thrift {
    /// The shortened `messages`, and the tokens that this saves.
    pub fn shorten(&mut self, messages: &[Value]) -> (Vec<Value>, u64) {
        let swept = *self.swept.get_or_insert(messages.len());
        let mut kept = messages.to_vec();
        sweep(&mut kept[..swept.min(messages.len())]);
        if !messages.get(self.cut).is_some_and(is_reply) {
            self.cut = 0;
        }
        if let Some(first) = kept[..self.cut].iter().position(is_reply) {
            let task = kept[first..self.cut].iter().rfind(|message| message["role"] == "user").cloned();
            kept.splice(first..self.cut, [json!({ "role": "user", "content": TRIMMED })].into_iter().chain(task));
        }
        let mut copies = Copies::default();
        for message in &mut kept {
            let (is_result, is_user) = (message["role"] == "tool", message["role"] == "user");
            for text in texts(message).into_iter().filter(|text| (is_result || is_user) && text.len() >= WORTH) {
                let file = re!(
                    r"(?ms)^```[^`\n]*\n(.*?)^```\r?$|<file_content[^>\n]*>\n(.*?)</file_content>|<environment_details>(.*?)</environment_details>"
                );
                *text = is_result.then(|| copies.pointer(text)).flatten().unwrap_or_else(|| copies.within(text, file));
            }
        }
        let total = |messages: &[Value]| messages.iter().map(size).sum::<u64>();
        let saved = if kept == messages { 0 } else { total(messages).saturating_sub(total(&kept)) };
        (kept, saved)
    }

    /// Drops the oldest turns until at most `share` of what was last sent is left, which makes room for many more. A
    /// turn goes whole, so no call loses its result. Says whether there was any to drop.
    pub fn trim(&mut self, messages: &[Value], share: f64) -> bool {
        let Some(first) = messages.iter().position(is_reply) else { return false };
        let start = self.cut.max(first);
        let mut left: u64 = messages[..first].iter().chain(&messages[start..]).map(size).sum();
        let goal = (left as f64 * share) as u64;
        for (at, message) in messages.iter().enumerate().skip(start) {
            if at > start && is_reply(message) {
                (self.cut, self.swept) = (at, Some(messages.len()));
                if left <= goal {
                    break;
                }
            }
            left -= size(message);
        }
        self.cut > start
    }
}

/// Drops each block of metadata whose every heading the newest block has too.
fn sweep(messages: &mut [Value]) {
    let headings =
        |block: &str| Vec::from_iter(re!(r"(?m)^# .*|<\w+>").find_iter(block).map(|it| it.as_str().to_owned()));
    let mut newest = None;
    let said = messages.iter_mut().rev().filter(|message| message["role"] == "user");
    for text in said.flat_map(|message| texts(message).into_iter().rev()).filter(|text| text.contains("<environment_"))
    {
        let known: Vec<String> = newest.clone().unwrap_or_default();
        let fresh = metadata().replace_all(text, |block: &Captures| {
            let own = headings(&block[0]);
            let is_stale = own.iter().all(|heading| known.contains(heading));
            newest.get_or_insert(own);
            if is_stale { "[out of date]".into() } else { block[0].to_owned() }
        });
        *text = fresh.into_owned();
    }
}

/// The latest long text with each beginning.
#[derive(Default)]
struct Copies(HashMap<String, String>);

impl Copies {
    /// What can stand for `text`, if the latest text that began as it does is the same throughout.
    fn pointer(&mut self, text: &str) -> Option<String> {
        let head = &text[..text.floor_char_boundary(HEAD)];
        let same =
            text.len() >= WORTH && self.0.insert(head.into(), text.into()).is_some_and(|earlier| earlier == text);
        same.then(|| format!("{head}\n[The rest is identical to the latest text above that begins like this.]\n"))
    }

    /// `text` with pointers for the contents of the blocks that `pattern` finds.
    fn within(&mut self, text: &str, pattern: &Regex) -> String {
        if !text.contains("```") && !text.contains("</") {
            return text.into();
        }
        let shorter = |block: &Captures| {
            let inner = block.iter().skip(1).flatten().next().map_or("", |inner| inner.as_str());
            self.pointer(inner).map_or_else(|| block[0].to_owned(), |pointer| block[0].replacen(inner, &pointer, 1))
        };
        pattern.replace_all(text, shorter).into_owned()
    }
}
