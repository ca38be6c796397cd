//! Ollama's `/api/chat` and `/api/generate`.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::{Value, json};

use super::chat::{self, take};
use super::exchange::{Dialect, Order, Reading};
use super::{Fault, Fields, Gateway};
use crate::config::Thinking;
use crate::llm::{items, string};
use crate::pool::Answer;
use crate::protocol::{Delta, Image};

pub fn read_chat(_: &Gateway, mut body: Fields) -> Reading {
    let messages = take(&mut body, "messages")?.unwrap_or_default();
    read(body, messages, false)
}

pub fn read_generate(_: &Gateway, mut body: Fields) -> Reading {
    let is_set =
        |name: &&str| body.get(*name).is_some_and(|value| ![json!(""), json!(false), json!([])].contains(value));
    if let Some(name) = ["suffix", "raw", "template", "context"].into_iter().find(is_set) {
        return Err(Fault::invalid(format!(
            "`{name}` needs the model's own template. Send this request to Ollama itself."
        )));
    }
    let (system, prompt) =
        (take::<String>(&mut body, "system")?, take::<String>(&mut body, "prompt")?.unwrap_or_default());
    let system = system.filter(|text| !text.is_empty()).map(|text| json!({ "role": "system", "content": text }));
    let user = json!({ "role": "user", "content": prompt, "images": body.get("images") });
    let has_work = !prompt.is_empty() || user["images"].get(0).is_some();
    read(body, system.into_iter().chain([user]).filter(|_| has_work).collect(), true)
}

fn read(mut body: Fields, messages: Vec<Value>, generates: bool) -> Reading {
    let mut chat: Fields = take(&mut body, "options")?.unwrap_or_default();
    let cap = take::<i64>(&mut chat, "num_predict")?;
    // A negative cap means none.
    chat.insert("max_tokens".into(), json!(cap.filter(|cap| *cap > 0)));
    let shared = ["model", "tools", "keep_alive", "logprobs", "top_logprobs"];
    chat.extend(shared.into_iter().filter_map(|name| body.shift_remove_entry(name)));
    let format = match take(&mut body, "format")?.unwrap_or_default() {
        Value::Object(schema) => json!({ "type": "json_schema", "json_schema": { "name": "reply", "schema": schema } }),
        other => json!((other == "json").then(|| json!({ "type": "json_object" }))),
    };
    chat.insert("response_format".into(), format);
    let think = take(&mut body, "think")?.unwrap_or(Value::Null);
    let thinking = think.as_bool().map(Thinking::Enabled);
    chat.extend(think.is_string().then(|| ("reasoning_effort".into(), think)));
    // A request with nothing in it asks only that the model be loaded.
    let choices = u64::from(!messages.is_empty());
    let mut unanswered = VecDeque::new();
    let messages = messages.iter().enumerate().map(|(at, turn)| message(at, turn, &mut unanswered));
    chat.insert("messages".into(), messages.collect());
    let dialect =
        Ollama { generates, started: Instant::now(), asked: chat.get("model").map(string).unwrap_or_default().into() };
    let streams = take(&mut body, "stream")?.unwrap_or(true);
    Ok((Order { chat, streams, choices, thinking }, Box::new(dialect)))
}

/// The message `at` this position. Calls may have no ids, so each result takes one from the `unanswered` calls.
fn message(at: usize, turn: &Value, unanswered: &mut VecDeque<[String; 3]>) -> Value {
    let mut message = json!({ "role": turn["role"], "content": turn.get("content").filter(|it| !it.is_null()).unwrap_or(&json!("")) });
    if turn["images"].get(0).is_some() {
        let images = items(&turn["images"]).map(string).map(|data| {
            let kind = Image::media_type_of(data).unwrap_or("image/png");
            json!({ "type": "image_url", "image_url": { "url": format!("data:{kind};base64,{data}") } })
        });
        message["content"] =
            [json!({ "type": "text", "text": message["content"] })].into_iter().chain(images).collect();
    }
    if turn["role"] == "assistant" {
        let calls = items(&turn["tool_calls"]).enumerate().map(|(index, call)| {
            let id = call["id"].as_str().filter(|id| !id.is_empty());
            let id = id.map_or_else(|| format!("c{at:05}n{index:02}"), String::from);
            let arguments = match &call["function"]["arguments"] {
                Value::Null => "{}".into(),
                Value::String(text) => text.clone(),
                parsed => parsed.to_string(),
            };
            [id, string(&call["function"]["name"]).into(), arguments]
        });
        *unanswered = calls.collect();
        if !unanswered.is_empty() {
            message["tool_calls"] = unanswered.iter().cloned().map(chat::tool_call).collect();
        }
        turn["thinking"].as_str().into_iter().for_each(|thought| message["reasoning_content"] = thought.into());
    } else if turn["role"] == "tool" {
        let find = |field: &str, part: usize| unanswered.iter().position(|call| turn[field] == call[part]);
        match unanswered.remove(find("tool_call_id", 0).or(find("tool_name", 1)).or(find("name", 1)).unwrap_or(0)) {
            Some([id, ..]) => message["tool_call_id"] = id.into(),
            None => message["role"] = "user".into(),
        }
    }
    message
}

struct Ollama {
    /// Whether the route is `/api/generate`.
    generates: bool,
    started: Instant,
    /// The model that the client named.
    asked: String,
}

impl Ollama {
    fn line(&self, model: &str, text: &str, thought: Option<String>, calls: Vec<Value>) -> Value {
        let mut line = json!({ "model": model, "created_at": jiff::Timestamp::now().to_string(), "done": false });
        let (field, said) = if self.generates { ("response", &mut line) } else { ("content", &mut line["message"]) };
        said[field] = text.into();
        thought.into_iter().for_each(|thought| said["thinking"] = thought.into());
        if !calls.is_empty() {
            said["tool_calls"] = calls.into();
        }
        line.get_mut("message").into_iter().for_each(|message| message["role"] = "assistant".into());
        line
    }

    /// `line` as the last one, with the figures.
    fn last(&self, mut line: Value, answer: &Answer) -> Value {
        let [reading, writing] = answer.times.map(|time| time.as_nanos().max(1) as u64);
        let figures = [
            ("total_duration", self.started.elapsed().as_nanos() as u64),
            ("load_duration", 0),
            ("prompt_eval_count", answer.reply.usage.prompt),
            ("prompt_eval_duration", reading),
            ("eval_count", answer.reply.usage.completion),
            ("eval_duration", writing),
        ];
        line["done"] = true.into();
        line["done_reason"] = if chat::finish_reason(answer) == "length" { "length" } else { "stop" }.into();
        figures.into_iter().for_each(|(name, figure)| line[name] = figure.into());
        if !answer.extras.logprobs.is_empty() {
            line["logprobs"] = json!(answer.extras.logprobs);
        }
        line
    }
}

/// The calls that could be read. The protocol has no form for the others.
fn calls(answer: &Answer) -> Vec<Value> {
    let calls = answer.reply.calls.iter().enumerate();
    calls.map(|(index, it)| json!({ "id": it.id, "function": { "index": index, "name": it.name, "arguments": it.arguments } })).collect()
}

impl Dialect for Ollama {
    fn framing(&self) -> (&'static str, String) {
        ("application/x-ndjson", format!("{}\n", self.line(&self.asked, "", None, Vec::new())))
    }

    fn piece(&mut self, model: &str, delta: Delta) -> String {
        let (text, thought) = match delta {
            Delta::Text(text) => (text, None),
            Delta::Reasoning(thought) => (String::new(), Some(thought)),
            Delta::Prefill { .. } => Default::default(),
        };
        format!("{}\n", self.line(model, &text, thought, Vec::new()))
    }

    fn end(&mut self, answers: &[Answer]) -> String {
        let (answer, calls) = (&answers[0], calls(&answers[0]));
        let refusal = &answer.extras.refusal;
        let rest = (!calls.is_empty() || !refusal.is_empty()).then(|| self.line(&answer.model, refusal, None, calls));
        let last = self.last(self.line(&answer.model, "", None, Vec::new()), answer);
        rest.into_iter().chain([last]).map(|line| format!("{line}\n")).collect()
    }

    fn broke(&mut self, fault: &Fault) -> String {
        format!("{}\n", fault.ollama())
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        let Some(answer) = answers.first() else {
            let mut loaded = self.line(&self.asked, "", None, Vec::new());
            (loaded["done"], loaded["done_reason"]) = (true.into(), "load".into());
            return loaded;
        };
        let text = [&*answer.reply.text, &answer.extras.refusal].concat();
        self.last(self.line(&answer.model, &text, chat::reasoning(answer), calls(answer)), answer)
    }
}
