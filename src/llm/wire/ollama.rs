//! Ollama's own chat API: the only one of its routes that can be told not to cut a prompt short.

use serde_json::{Value, json};

use super::{Draft, Error, Plan, items, text, without_blanks};
use crate::protocol::Message;

pub(super) fn body(plan: &Plan) -> Value {
    // Results follow their calls in order.
    let mut calls =
        plan.turns.iter().flat_map(|turn| if let Message::Assistant(reply) = turn { &reply.calls[..] } else { &[] });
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
    let options =
        json!({ "num_ctx": plan.window, "num_predict": plan.cap, "temperature": plan.temperature, "stop": plan.stop });
    json!({
        "model": plan.model,
        "messages": messages,
        "tools": plan.functions(),
        "format": plan.must_call.map(|tool| &tool.parameters),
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
    draft.count(event["prompt_eval_count"].as_u64(), None, event["eval_count"].as_u64());
    if event["done"] == true { draft.end(event["done_reason"].as_str().unwrap_or("stop")) } else { Ok(()) }
}
