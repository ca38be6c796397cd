//! Writes a response as the events of its items, each of which is added, grows and is done.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::super::exchange::Dialect;
use super::super::{Fault, chat};
use super::{Stored, Tool};
use crate::llm::string;
use crate::pool::Answer;
use crate::protocol::Delta;

/// An item that holds text, and the names that go with it.
#[derive(PartialEq)]
struct Form {
    item: &'static str,
    prefix: &'static str,
    /// Its list of parts, the type of a part, and the field that has a part's text.
    list: &'static str,
    part: &'static str,
    field: &'static str,
    /// The events about a part, and about its text.
    events: [&'static str; 2],
}

const TEXT: Form = Form {
    item: "message",
    prefix: "msg_",
    list: "content",
    part: "output_text",
    field: "text",
    events: ["content_part", "output_text"],
};
const REFUSAL: Form = Form { part: "refusal", field: "refusal", events: ["content_part", "refusal"], ..TEXT };
const THOUGHT: Form = Form {
    item: "reasoning",
    prefix: "rs_",
    list: "summary",
    part: "summary_text",
    field: "text",
    events: ["reasoning_summary_part", "reasoning_summary_text"],
};
/// The fields of a request that its response repeats.
const ECHOED: [&str; 11] = [
    "model",
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "previous_response_id",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
];

pub struct Events {
    response: Value,
    tools: HashMap<String, Tool>,
    /// Where to keep the conversation, and its items before this response.
    store: Option<(Arc<Stored>, Vec<Value>)>,
    /// The items that are done.
    output: Vec<Value>,
    /// The item that is growing, with its id and its text.
    open: Option<(&'static Form, String, String)>,
    sequence: u64,
    unsent: String,
}

impl Form {
    fn part(&self, text: &str) -> Value {
        let mut part = json!({ "type": self.part, self.field: text });
        if *self == TEXT {
            part["annotations"] = json!([]);
        }
        part
    }

    fn item(&self, id: &str, status: &str, parts: Option<Value>) -> Value {
        let mut item = json!({ "id": id, "type": self.item, "status": status, self.list: Vec::from_iter(parts) });
        if self.item == TEXT.item {
            item["role"] = "assistant".into();
        }
        item
    }
}

impl Events {
    pub(super) fn new(request: &Value, tools: HashMap<String, Tool>, store: Option<(Arc<Stored>, Vec<Value>)>) -> Self {
        let mut response = json!({
            "id": chat::id("resp_"),
            "object": "response",
            "created_at": jiff::Timestamp::now().as_second(),
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "output": [],
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
        });
        for name in ECHOED.into_iter().filter(|name| !request[name].is_null()) {
            response[name] = request[name].clone();
        }
        Self { response, tools, store, output: Vec::new(), open: None, sequence: 0, unsent: String::new() }
    }

    fn emit(&mut self, name: &str, mut event: Value) {
        (event["type"], event["sequence_number"]) = (format!("response.{name}").into(), self.sequence.into());
        self.sequence += 1;
        self.unsent += &format!("event: response.{name}\ndata: {event}\n\n");
    }

    fn begin(&mut self, model: Option<&str>) {
        model.into_iter().for_each(|model| self.response["model"] = model.into());
        if self.sequence == 0 {
            self.emit("created", json!({ "response": self.response }));
            self.emit("in_progress", json!({ "response": self.response }));
        }
    }

    /// An event about the item `id`, or its only part, that carries `value` as `field`.
    fn emit_about(&mut self, name: &str, id: &str, field: &str, value: Value) {
        let mut event = json!({ "item_id": id, "output_index": self.output.len(), field: value });
        self.open.iter().for_each(|(form, ..)| event[format!("{}_index", form.list)] = 0.into());
        if name.starts_with(TEXT.events[1]) {
            event["logprobs"] = json!([]);
        }
        self.emit(name, event);
    }

    fn add(&mut self, item: Value) {
        self.emit("output_item.added", json!({ "output_index": self.output.len(), "item": item }));
    }

    fn complete(&mut self, item: Value) {
        self.emit("output_item.done", json!({ "output_index": self.output.len(), "item": item }));
        self.output.push(item);
    }

    fn write(&mut self, form: &'static Form, more: &str) {
        if self.open.as_ref().is_none_or(|(open, ..)| *open != form) {
            self.close();
            let id = chat::id(form.prefix);
            self.add(form.item(&id, "in_progress", None));
            self.open = Some((form, id.clone(), String::new()));
            self.emit_about(&format!("{}.added", form.events[0]), &id, "part", form.part(""));
        }
        let Some((_, id, text)) = &mut self.open else { return };
        *text += more;
        let id = id.clone();
        self.emit_about(&format!("{}.delta", form.events[1]), &id, "delta", more.into());
    }

    fn close(&mut self) {
        let Some((form, id, text)) = self.open.clone() else { return };
        self.emit_about(&format!("{}.done", form.events[1]), &id, form.field, json!(text));
        self.emit_about(&format!("{}.done", form.events[0]), &id, "part", form.part(&text));
        self.open = None;
        self.complete(form.item(&id, "completed", Some(form.part(&text))));
    }

    fn call(&mut self, [call_id, function, arguments]: [String; 3]) {
        let (tool, id) = (self.tools.get(&function), chat::id("fc_"));
        let (kind, field, text) = match tool {
            Some(Tool { custom: true, .. }) => {
                let parsed: Value = serde_json::from_str(&arguments).unwrap_or_default();
                ("custom_tool_call", "input", parsed["input"].as_str().map_or(arguments, String::from))
            }
            _ => ("function_call", "arguments", arguments),
        };
        let name = tool.map_or(&function, |tool| &tool.name);
        let mut item =
            json!({ "id": id, "type": kind, "status": "in_progress", "call_id": call_id, "name": name, field: "" });
        if let Some(namespace) = tool.and_then(|tool| tool.namespace.as_str()) {
            item["namespace"] = namespace.into();
        }
        self.add(item.clone());
        self.emit_about(&format!("{kind}_{field}.delta"), &id, "delta", json!(text));
        self.emit_about(&format!("{kind}_{field}.done"), &id, field, json!(text));
        (item[field], item["status"]) = (text.into(), "completed".into());
        self.complete(item);
    }

    fn conclude(&mut self, status: &str) -> String {
        (self.response["status"], self.response["output"]) = (status.into(), json!(self.output));
        self.emit(status, json!({ "response": self.response }));
        std::mem::take(&mut self.unsent)
    }
}

impl Dialect for Events {
    fn piece(&mut self, model: &str, delta: Delta) -> String {
        self.begin(Some(model));
        match delta {
            Delta::Text(text) => self.write(&TEXT, &text),
            Delta::Reasoning(thought) => self.write(&THOUGHT, &thought),
            Delta::Prefill { .. } => {}
        }
        std::mem::take(&mut self.unsent)
    }

    fn end(&mut self, answers: &[Answer]) -> String {
        let (answer, usage) = (&answers[0], chat::usage(answers));
        self.begin(Some(&answer.model));
        if !answer.extras.refusal.is_empty() {
            self.write(&REFUSAL, &answer.extras.refusal);
        }
        self.close();
        chat::calls(answer).into_iter().for_each(|call| self.call(call));
        let count = |path| usage.pointer(path).and_then(Value::as_u64).unwrap_or(0);
        self.response["usage"] = json!({
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": { "cached_tokens": count("/prompt_tokens_details/cached_tokens") },
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": { "reasoning_tokens": count("/completion_tokens_details/reasoning_tokens") },
            "total_tokens": usage["total_tokens"],
        });
        if let Some((stored, mut items)) = self.store.take() {
            items.extend_from_slice(&self.output);
            stored.add(string(&self.response["id"]), &items);
        }
        let reason = match chat::finish_reason(answer) {
            "length" => "max_output_tokens",
            "content_filter" => "content_filter",
            _ => return self.conclude("completed"),
        };
        self.response["incomplete_details"] = json!({ "reason": reason });
        self.conclude("incomplete")
    }

    fn broke(&mut self, fault: &Fault) -> String {
        self.begin(None);
        self.response["error"] = json!({ "code": fault.code, "message": fault.message });
        self.conclude("failed")
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        let answer = &answers[0];
        let text = Some(answer.reply.text.clone()).filter(|text| !text.is_empty());
        for delta in chat::reasoning(answer).map(Delta::Reasoning).into_iter().chain(text.map(Delta::Text)) {
            self.piece(&answer.model, delta);
        }
        self.end(answers);
        self.response.take()
    }
}
