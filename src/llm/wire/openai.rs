//! Chat Completions, as OpenAI and nearly everyone else speak it.

use serde_json::{Value, json};

use super::{Draft, Error, Plan, items, text};
use crate::protocol::{Delta, Message};

pub(super) fn body(plan: &Plan) -> Value {
    let mut body = json!({
        "model": plan.model,
        "messages": null,
        "tools": null,
        "stream": true,
        "stream_options": plan.stream_usage.then(|| json!({ "include_usage": true })),
        "stop": plan.stop,
        "temperature": plan.temperature,
        "id_slot": plan.slot,
        plan.cap_field: plan.cap,
    });
    // `json!` would copy the whole history.
    body["messages"] = plan.messages(|turn| message(plan, turn)).into();
    body["tools"] = plan.functions().into();
    if let Some(tool) = plan.must_call {
        // The tools stay in the request either way, or the cached prefix would be lost.
        let choice = if plan.server.schemas {
            let schema = json!({ "name": tool.name, "schema": tool.parameters });
            body["response_format"] = json!({ "type": "json_schema", "json_schema": schema });
            json!("none")
        } else {
            json!({ "type": "function", "function": { "name": tool.name } })
        };
        body["tool_choice"] = if plan.tools.is_empty() { Value::Null } else { choice };
    }
    body
}

fn message(plan: &Plan, turn: &Message) -> Value {
    match turn {
        Message::User { text, images } if images.is_empty() => json!({ "role": "user", "content": text }),
        Message::User { text, images } => {
            let images = images.iter().map(|image| {
                let url = format!("data:{};base64,{}", image.media_type, image.base64);
                json!({ "type": "image_url", "image_url": { "url": url } })
            });
            let parts: Vec<_> = [json!({ "type": "text", "text": text })].into_iter().chain(images).collect();
            json!({ "role": "user", "content": parts })
        }
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| {
                let arguments = json!(call.arguments).to_string();
                json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": arguments } })
            });
            plan.assistant(reply, calls.collect())
        }
        Message::Tool { id, text } => json!({ "role": "tool", "tool_call_id": id, "content": text }),
    }
}

pub(super) fn read(event: &Value, draft: &mut Draft) -> Result<(), Error> {
    let choice = &event["choices"][0];
    // A server that ignores `stream` sends the whole message instead.
    let delta = choice.get("delta").unwrap_or(&choice["message"]);
    if let Some(field) = ["reasoning_content", "reasoning"].into_iter().find(|field| !text(&delta[field]).is_empty()) {
        draft.reasoning_field = Some(field);
        draft.think(text(&delta[field]));
    }
    draft.write(text(&delta["content"]));
    items(&delta["content"]).for_each(|part| draft.write(text(&part["text"])));
    draft.write(text(&delta["refusal"]));
    for (position, call) in items(&delta["tool_calls"]).enumerate() {
        let index = call["index"].as_u64().or(choice.get("message").map(|_| position as u64));
        draft.call(text(&call["id"]), index, text(&call["function"]["name"]), &call["function"]["arguments"]);
    }

    let progress = &event["prompt_progress"];
    if let (Some(done), Some(total)) = (progress["processed"].as_u64(), progress["total"].as_u64()) {
        draft.deltas.push(Delta::Prefill { done, total });
    }
    let usage = &event["usage"];
    let cached = [
        &usage["prompt_tokens_details"]["cached_tokens"],
        &usage["prompt_cache_hit_tokens"],
        &event["timings"]["cache_n"],
    ];
    draft.count(
        usage["prompt_tokens"].as_u64(),
        cached.into_iter().find_map(Value::as_u64),
        usage["completion_tokens"].as_u64(),
    );
    draft.end(text(&choice["finish_reason"]))
}
