//! Ollama's own chat API: the only one of its routes that can be told not to cut a prompt short.

use serde_json::{Value, json};

use super::{Draft, Error, Plan, items, text, without_blanks};
use crate::llm::request::calls_in;
use crate::protocol::Message;

/// The fields of a relayed request that are no sampling options.
const NO_OPTIONS: &[&str] = &[
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
    "keep_alive",
    "logprobs",
    "top_logprobs",
];

pub(super) fn body(plan: &Plan) -> Value {
    // Results follow their calls in order.
    let mut calls = calls_in(&plan.turns);
    let messages = plan.messages(|turn| match turn {
        Message::User { text, images } => {
            let images: Vec<_> = images.iter().map(|image| &image.base64).collect();
            json!({ "role": "user", "content": text, "images": images })
        }
        Message::Assistant(reply) => {
            let calls = reply.calls.iter();
            let calls = calls.map(|call| json!({ "id": call.id, "function": { "name": call.name, "arguments": call.arguments } }));
            plan.assistant(reply, calls.collect())
        }
        Message::Tool { id, text } => {
            json!({ "role": "tool", "content": text, "tool_call_id": id, "tool_name": calls.next().map(|call| &call.name) })
        }
    });
    let mut options = json!({ "num_ctx": plan.window, "num_predict": plan.cap, "temperature": plan.temperature, "stop": plan.request.stop });
    plan.fields(NO_OPTIONS).for_each(|(name, value)| options[name] = value.clone());
    let field = |name| plan.request.field(name);
    let any_json = (field("response_format")["type"] == "json_object").then(|| json!("json"));
    let format = field("response_format").pointer("/json_schema/schema").or(any_json.as_ref());
    json!({
        "model": plan.model,
        "messages": messages,
        "tools": plan.functions(),
        "format": plan.must_call.map(|tool| &tool.parameters).or(format),
        "keep_alive": field("keep_alive"),
        "logprobs": field("logprobs"),
        "top_logprobs": field("top_logprobs"),
        "stream": true,
        "options": without_blanks(options),
    })
}

pub(super) fn read(event: &Value, draft: &mut Draft) -> Result<(), Error> {
    let message = &event["message"];
    draft.think(text(&message["thinking"]));
    draft.write(text(&message["content"]));
    for call in items(&message["tool_calls"]) {
        draft.call(text(&call["id"]), None, text(&call["function"]["name"]), &call["function"]["arguments"]);
    }
    draft.extras.iter_mut().for_each(|extras| extras.logprobs.extend(items(&event["logprobs"]).cloned()));
    draft.count(event["prompt_eval_count"].as_u64(), None, event["eval_count"].as_u64());
    if event["done"] == true { draft.end(event["done_reason"].as_str().unwrap_or("stop")) } else { Ok(()) }
}
