//! OpenAI's Chat Completions, into which the other protocols are read too.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::exchange::{Dialect, Order, Reading};
use super::{Fault, Fields, Gateway};
use crate::llm::{items, string, words};
use crate::pool::Answer;
use crate::protocol::{Delta, Finish, Usage};

const MAX_CHOICES: u64 = 128;

/// Takes a field out of a request.
pub fn take<T: DeserializeOwned>(body: &mut Fields, name: &str) -> Result<Option<T>, Fault> {
    let parsed = body.shift_remove(name).map(serde_json::from_value).transpose();
    parsed.map_err(|error| Fault::invalid(format!("`{name}` is wrong: {error}.")))
}

/// A new id that begins with `prefix`.
pub fn id(prefix: &str) -> String {
    format!("{prefix}{:032x}", fastrand::u128(..))
}

pub fn read(_: &Gateway, mut chat: Fields) -> Reading {
    let (streams, choices) = (take(&mut chat, "stream")?.unwrap_or(false), take(&mut chat, "n")?.unwrap_or(1));
    if !(1..=MAX_CHOICES).contains(&choices) {
        return Err(Fault::invalid(format!("`n` must be from 1 to {MAX_CHOICES}.")));
    }
    let counts = take::<Value>(&mut chat, "stream_options")?.is_some_and(|options| options["include_usage"] == true);
    let dialect = Chat { id: id("chatcmpl-"), created: jiff::Timestamp::now().as_second(), counts, begun: false };
    Ok((Order { chat, streams, choices, thinking: None }, Box::new(dialect)))
}

/// Checks the messages, and leaves one system message at most, the first. Many chat templates refuse any other, or drop
/// it in silence. A later one stays in its place as the user's, since moving it would lose the cached prefix.
pub fn arrange(chat: &mut Fields) -> Result<(), Fault> {
    let messages = chat.get_mut("messages").and_then(Value::as_array_mut).filter(|messages| !messages.is_empty());
    let messages = messages.ok_or_else(|| Fault::invalid("`messages` must be a list of at least one message."))?;
    let is_wrong = |message: &Value| {
        !["system", "developer", "user", "assistant", "tool", "function"].contains(&string(&message["role"]))
            || !matches!(message["content"], Value::Null | Value::String(_) | Value::Array(_))
    };
    if let Some(at) = messages.iter().position(is_wrong) {
        return Err(Fault::invalid(format!("Message {at} needs a known `role`, and text or a list as its `content`.")));
    }
    let instructs = |message: &&mut Value| message["role"] == "system" || message["role"] == "developer";
    let leading: Vec<_> = messages.iter_mut().take_while(instructs).map(|message| words(&message["content"])).collect();
    if !leading.is_empty() {
        messages.splice(..leading.len(), [json!({ "role": "system", "content": leading.join("\n\n") })]);
    }
    for message in messages.iter_mut().skip(1).filter(instructs) {
        *message = json!({ "role": "user", "content": format!("<system>\n{}\n</system>", words(&message["content"])) });
    }
    Ok(())
}

/// The calls of an answer, as id, name and arguments.
pub fn calls(Answer { reply, extras, .. }: &Answer) -> Vec<[String; 3]> {
    let read = reply.calls.iter().map(|call| [call.id.clone(), call.name.clone(), json!(call.arguments).to_string()]);
    if extras.calls.is_empty() { read.collect() } else { extras.calls.clone() }
}

pub fn tool_call([id, name, arguments]: [String; 3]) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

pub fn reasoning(answer: &Answer) -> Option<String> {
    Some(answer.reply.reasoning.iter().map(|thought| &*thought.text).collect()).filter(|text: &String| !text.is_empty())
}

pub fn finish_reason(answer: &Answer) -> &'static str {
    match answer.reply.finish {
        _ if answer.extras.filtered => "content_filter",
        Finish::Length | Finish::Repeating => "length",
        Finish::Stop if answer.reply.calls.is_empty() && answer.extras.calls.is_empty() => "stop",
        Finish::Stop => "tool_calls",
    }
}

pub fn usage(answers: &[Answer]) -> Value {
    let Usage { prompt, cached, .. } = answers[0].reply.usage;
    let completion: u64 = answers.iter().map(|answer| answer.reply.usage.completion).sum();
    let mut usage = Value::from(answers[0].extras.usage.clone());
    (usage["prompt_tokens"], usage["completion_tokens"]) = (prompt.into(), completion.into());
    usage["total_tokens"] = prompt.saturating_add(completion).into();
    if !usage["prompt_tokens_details"].is_object() && cached.is_some() {
        usage["prompt_tokens_details"] = json!({ "cached_tokens": cached });
    }
    usage
}

struct Chat {
    id: String,
    created: i64,
    /// Whether a stream ends with a chunk that has the usage and no choices.
    counts: bool,
    begun: bool,
}

/// One choice, with its message under `field`. Its text and reasoning are left out if they have been `streamed`.
fn choice(index: usize, answer: &Answer, field: &str, streamed: bool) -> Value {
    let (text, extras) = (&answer.reply.text, &answer.extras);
    let mut calls: Vec<_> = calls(answer).into_iter().map(tool_call).collect();
    calls.iter_mut().enumerate().filter(|_| field == "delta").for_each(|(at, call)| call["index"] = at.into());
    let said = (!text.is_empty() || calls.is_empty() && extras.refusal.is_empty()).then_some(text);
    let mut message = json!({});
    if !streamed {
        message = json!({ "role": "assistant", "content": said });
        reasoning(answer).into_iter().for_each(|thought| think(&mut message, &thought));
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    if !extras.refusal.is_empty() {
        message["refusal"] = json!(extras.refusal);
    }
    let logprobs = (!extras.logprobs.is_empty()).then(|| json!({ "content": extras.logprobs }));
    json!({ "index": index, field: message, "logprobs": logprobs, "finish_reason": finish_reason(answer) })
}

/// Clients look for reasoning under either name.
fn think(message: &mut Value, thought: &str) {
    (message["reasoning_content"], message["reasoning"]) = (thought.into(), thought.into());
}

impl Chat {
    fn wrap(&self, object: &str, model: &str, choices: Value) -> Value {
        json!({ "id": self.id, "object": object, "created": self.created, "model": model, "choices": choices })
    }

    fn chunk(&self, model: &str, choices: Value) -> Value {
        self.wrap("chat.completion.chunk", model, choices)
    }
}

fn event(data: impl std::fmt::Display) -> String {
    format!("data: {data}\n\n")
}

impl Dialect for Chat {
    fn piece(&mut self, model: &str, piece: Delta) -> String {
        let mut delta =
            if std::mem::replace(&mut self.begun, true) { json!({}) } else { json!({ "role": "assistant" }) };
        match piece {
            Delta::Text(text) => delta["content"] = text.into(),
            Delta::Reasoning(thought) => think(&mut delta, &thought),
            Delta::Prefill { .. } => {}
        }
        event(self.chunk(model, json!([{ "index": 0, "delta": delta, "finish_reason": null }])))
    }

    fn end(&mut self, answers: &[Answer]) -> String {
        let (model, mut chunks) = (&answers[0].model, Vec::new());
        for (index, answer) in answers.iter().enumerate() {
            // Some clients stop listening at the finish reason, so it comes alone.
            let mut rest = choice(index, answer, "delta", index == 0 && self.begun);
            let last = json!([{ "index": index, "delta": {}, "finish_reason": rest["finish_reason"].take() }]);
            if rest["delta"] != json!({}) || items(&rest["logprobs"]["content"]).next().is_some() {
                chunks.push(self.chunk(model, json!([rest])));
            }
            chunks.push(self.chunk(model, last));
        }
        chunks.extend(self.counts.then(|| self.chunk(model, json!([]))));
        chunks.last_mut().into_iter().for_each(|chunk| chunk["usage"] = usage(answers));
        chunks.into_iter().map(event).chain([event("[DONE]")]).collect()
    }

    fn broke(&mut self, fault: &Fault) -> String {
        event(fault.openai())
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        let choices = answers.iter().enumerate().map(|(index, answer)| choice(index, answer, "message", false));
        let mut whole = self.wrap("chat.completion", &answers[0].model, choices.collect());
        whole["usage"] = usage(answers);
        whole
    }
}
