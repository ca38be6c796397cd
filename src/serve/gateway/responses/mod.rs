//! OpenAI's Responses: reads a request. Its answer is written in [`events`].

mod events;

use std::collections::{HashMap, VecDeque};

use axum::http::StatusCode;
use events::Events;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::chat::{self, take};
use super::exchange::{Order, Reading};
use super::{Fault, Fields, Gateway};
use crate::llm::{items, string, words};

/// The bytes of conversations that are kept for `previous_response_id`.
const STORED: usize = 16 << 20;
/// Fields that Chat Completions has too, with its names for them.
#[rustfmt::skip]
const SHARED: [(&str, &str); 15] = [
    ("/model", "model"), ("/temperature", "temperature"), ("/top_p", "top_p"), ("/top_k", "top_k"), ("/seed", "seed"),
    ("/stop", "stop"), ("/frequency_penalty", "frequency_penalty"), ("/presence_penalty", "presence_penalty"),
    ("/max_output_tokens", "max_tokens"), ("/parallel_tool_calls", "parallel_tool_calls"), ("/user", "user"),
    ("/tool_choice", "tool_choice"), ("/reasoning/effort", "reasoning_effort"), ("/text/verbosity", "verbosity"),
    ("/service_tier", "service_tier"),
];

/// The items of recent conversations as JSON, by the id of the response that each ends with.
#[derive(Default)]
pub struct Stored(Mutex<VecDeque<(String, String)>>);

impl Stored {
    fn add(&self, id: &str, items: &[Value]) {
        let (mut stored, mut total) = (self.0.lock(), 0);
        stored.push_front((id.into(), json!(items).to_string()));
        let fits = stored.iter().skip(1).take_while(|(_, json)| {
            total += json.len();
            total <= STORED
        });
        let count = fits.count() + 1;
        stored.truncate(count);
    }

    fn find(&self, id: &str) -> Result<Vec<Value>, Fault> {
        let found =
            self.0.lock().iter().find(|(known, _)| known == id).and_then(|(_, json)| serde_json::from_str(json).ok());
        let message = format!("The response `{id}` is not stored. Send the whole conversation as `input`.");
        found.ok_or_else(|| Fault::new(StatusCode::BAD_REQUEST, "previous_response_not_found", message))
    }
}

/// What a client calls the tool behind a function.
struct Tool {
    namespace: Value,
    name: String,
    /// Whether it takes free text, which the model gives as the argument `input`.
    custom: bool,
}

pub fn read(gateway: &Gateway, mut body: Fields) -> Reading {
    let (streams, stores) = (take(&mut body, "stream")?.unwrap_or(false), take(&mut body, "store")?.unwrap_or(true));
    let given = take(&mut body, "input")?;
    let body = Value::from(body);
    let is_set = |name: &&str| body.get(name).is_some_and(|it| it != false);
    if let Some(name) = ["conversation", "prompt", "background"].into_iter().find(is_set) {
        let message = format!("`{name}` needs OpenAI's own servers. Send the whole conversation as `input`.");
        return Err(Fault::invalid(message));
    }
    let mut input =
        body["previous_response_id"].as_str().map(|id| gateway.stored.find(id)).transpose()?.unwrap_or_default();
    match given {
        Some(Value::String(text)) => input.push(json!({ "role": "user", "content": text })),
        Some(Value::Array(items)) => input.extend(items),
        _ => return Err(Fault::invalid("`input` must be text or a list of items.")),
    }
    let shared = SHARED.iter().filter_map(|(path, name)| Some(((*name).into(), body.pointer(path)?.clone())));
    let mut chat: Fields = shared.collect();
    chat.insert("messages".into(), messages(&body["instructions"], &input)?.into());
    let (mut tools, mut functions) = (HashMap::new(), Vec::new());
    offer(&body["tools"], &Value::Null, &mut tools, &mut functions);
    chat.insert("tools".into(), functions.into());
    let choice = &body["tool_choice"];
    if choice.is_object() {
        let named = choice["name"].as_str().map(|name| json!({ "type": "function", "function": { "name": name } }));
        chat.insert("tool_choice".into(), named.unwrap_or_else(|| choice["mode"].clone()));
    }
    let mut format = body["text"]["format"].as_object().cloned().unwrap_or_default();
    let format = match format.shift_remove("type").as_ref().and_then(Value::as_str) {
        Some("json_schema") => json!({ "type": "json_schema", "json_schema": format }),
        Some("json_object") => json!({ "type": "json_object" }),
        _ => Value::Null,
    };
    chat.insert("response_format".into(), format);
    let dialect = Events::new(&body, tools, stores.then(|| (gateway.stored.clone(), input)));
    Ok((Order { chat, streams, choices: 1, thinking: None }, Box::new(dialect)))
}

/// A tool's name as the model knows it.
fn function_name(namespace: &Value, name: &Value) -> String {
    namespace.as_str().into_iter().chain([string(name)]).collect::<Vec<_>>().join("__")
}

/// Adds the tools in `list` as functions. Those that run on OpenAI's servers, such as its web search, are left out.
fn offer(list: &Value, namespace: &Value, tools: &mut HashMap<String, Tool>, functions: &mut Vec<Value>) {
    for tool in items(list) {
        let (name, custom) = (function_name(namespace, &tool["name"]), tool["type"] == "custom");
        let mut function = json!({ "name": name, "description": string(&tool["description"]) });
        match string(&tool["type"]) {
            "function" => {
                let rest = ["parameters", "strict"].into_iter().filter(|field| !tool[field].is_null());
                rest.for_each(|field| function[field] = tool[field].clone());
            }
            "custom" => {
                let input = json!({ "type": "string", "description": tool["format"]["definition"].as_str().unwrap_or("The text") });
                function["parameters"] =
                    json!({ "type": "object", "properties": { "input": input }, "required": ["input"] });
            }
            "namespace" => {
                offer(&tool["tools"], &tool["name"], tools, functions);
                continue;
            }
            _ => continue,
        }
        functions.push(json!({ "type": "function", "function": function }));
        tools.insert(name, Tool { namespace: namespace.clone(), name: string(&tool["name"]).into(), custom });
    }
}

fn messages(instructions: &Value, input: &[Value]) -> Result<Vec<Value>, Fault> {
    let mut messages = Vec::from_iter(instructions.as_str().map(|text| json!({ "role": "system", "content": text })));
    let kind = |item: &Value| item["type"].as_str().unwrap_or("message").to_owned();
    let is_result = |item: &Value| kind(item).ends_with("_call_output");
    let is_reply =
        |item: &Value| item["role"] == "assistant" || kind(item) == "reasoning" || kind(item).ends_with("_call");
    for run in input.chunk_by(|a, b| is_reply(a) && is_reply(b) || is_result(a) && is_result(b)) {
        if is_reply(&run[0]) {
            messages.push(reply(run));
        } else if is_result(&run[0]) {
            for result in run {
                messages.push(
                    json!({ "role": "tool", "tool_call_id": result["call_id"], "content": words(&result["output"]) }),
                );
            }
            // A result cannot hold a picture, so those follow as the user's.
            let pictures = run.iter().flat_map(|item| items(&item["output"])).filter(|part| part["text"].is_null());
            let pictures: Vec<_> = pictures.map(part).collect();
            messages.extend((!pictures.is_empty()).then(|| json!({ "role": "user", "content": pictures })));
        } else if kind(&run[0]) == "message" {
            let content = &run[0]["content"];
            let is_text = items(content).all(|part| part["text"].is_string());
            let content = if is_text { words(content).into() } else { items(content).map(part).collect::<Value>() };
            messages.push(json!({ "role": run[0]["role"], "content": content }));
        } else {
            return Err(Fault::invalid(format!("An item of type `{}` cannot be passed to this model.", kind(&run[0]))));
        }
    }
    Ok(messages)
}

/// The items of one turn of the model's as one message.
fn reply(items: &[Value]) -> Value {
    let (thoughts, said): (Vec<_>, Vec<_>) = items.iter().partition(|item| item["type"] == "reasoning");
    let calls = said.iter().filter(|item| item["call_id"].is_string()).map(|item| {
        let arguments =
            item["arguments"].as_str().map_or_else(|| json!({ "input": item["input"] }).to_string(), String::from);
        chat::tool_call([string(&item["call_id"]).into(), function_name(&item["namespace"], &item["name"]), arguments])
    });
    let mut message =
        json!({ "role": "assistant", "content": String::from_iter(said.iter().map(|item| words(&item["content"]))) });
    if let calls @ [_, ..] = &calls.collect::<Vec<_>>()[..] {
        message["tool_calls"] = calls.into();
    }
    let thought = String::from_iter(
        thoughts.iter().map(|item| words(&item[if item["content"].get(0).is_some() { "content" } else { "summary" }])),
    );
    if !thought.is_empty() {
        message["reasoning_content"] = thought.into();
    }
    message
}

fn part(part: &Value) -> Value {
    let fields = |names: &[(&str, &str)]| -> Fields {
        let given = names.iter().filter(|(own, _)| !part[own].is_null());
        given.map(|(own, name)| ((*name).into(), part[own].clone())).collect()
    };
    match string(&part["type"]) {
        "input_image" => {
            json!({ "type": "image_url", "image_url": fields(&[("image_url", "url"), ("detail", "detail")]) })
        }
        "input_file" => {
            json!({ "type": "file", "file": fields(&[("filename", "filename"), ("file_data", "file_data")]) })
        }
        "input_text" | "output_text" => json!({ "type": "text", "text": part["text"] }),
        _ => part.clone(),
    }
}
