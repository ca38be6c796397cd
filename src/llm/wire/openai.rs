//! Chat Completions, as OpenAI and nearly everyone else speak it.

use serde_json::{Value, json};

use super::{Draft, Error, Plan, items, text};
use crate::llm::relay::REASONING;
use crate::protocol::{Delta, Message};

/// What an Ollama client may say of how to load a model, which means nothing to other servers.
const LOADING: &[&str] =
    &["keep_alive", "num_ctx", "num_batch", "num_gpu", "num_keep", "num_thread", "main_gpu", "use_mmap"];

pub(super) fn body(plan: &Plan) -> Value {
    let mut body = json!({
        "model": plan.model,
        "messages": null,
        "tools": null,
        "stream": true,
        "stream_options": plan.stream_usage.then(|| json!({ "include_usage": true })),
        "stop": plan.request.stop,
        "temperature": plan.temperature,
        "id_slot": plan.slot,
        plan.cap_field: plan.cap,
    });
    // `json!` would copy the whole history.
    (body["messages"], body["tools"]) = match plan.verbatim {
        true => (
            items(plan.request.field("messages")).map(|it| verbatim(plan, it)).collect(),
            plan.request.field("tools").clone(),
        ),
        false => (plan.messages(|turn| message(plan, turn)).into(), plan.functions().into()),
    };
    let has_tools = items(&body["tools"]).next().is_some();
    for (name, value) in plan.fields(LOADING) {
        if has_tools || !matches!(name.as_str(), "tool_choice" | "parallel_tool_calls") {
            body[name] = value.clone();
        }
    }
    if let Some(tool) = plan.must_call {
        // The tools stay in the request either way, or the cached prefix would be lost.
        let choice = if plan.server.schemas {
            let schema = json!({ "name": tool.name, "schema": tool.parameters });
            body["response_format"] = json!({ "type": "json_schema", "json_schema": schema });
            json!("none")
        } else {
            json!({ "type": "function", "function": { "name": tool.name } })
        };
        body["tool_choice"] = if has_tools { choice } else { Value::Null };
    }
    body
}

/// Another program's message, with its reasoning under this server's name for that.
fn verbatim(plan: &Plan, message: &Value) -> Value {
    let mut message = message.clone();
    let thoughts = REASONING.map(|name| message.as_object_mut().and_then(|fields| fields.shift_remove(name)));
    let thought = thoughts.into_iter().flatten().find(Value::is_string);
    if let Some(thought) = thought.or_else(|| plan.must_think(message["tool_calls"].is_array()).then(|| "".into())) {
        plan.reasoning_fields.iter().for_each(|field| message[field] = thought.clone());
    }
    message
}

fn message(plan: &Plan, turn: &Message) -> Value {
    match turn {
        Message::User { text, images } if images.is_empty() => json!({ "role": "user", "content": text }),
        Message::User { text, images } => {
            let images = images.iter().map(|image| json!({ "type": "image_url", "image_url": { "url": image.url() } }));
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
    if let Some(field) = REASONING.into_iter().find(|field| !text(&delta[field]).is_empty()) {
        draft.reasoning_field = Some(field);
        draft.think(text(&delta[field]));
    }
    draft.write(text(&delta["content"]));
    items(&delta["content"]).for_each(|part| draft.write(text(&part["text"])));
    match &mut draft.extras {
        Some(extras) => {
            extras.refusal += text(&delta["refusal"]);
            extras.logprobs.extend(items(&choice["logprobs"]["content"]).cloned());
            extras.usage.extend(event["usage"].as_object().cloned().unwrap_or_default());
        }
        None => draft.write(text(&delta["refusal"])),
    }
    for (position, call) in items(&delta["tool_calls"]).enumerate() {
        let index = call["index"].as_u64().or(choice.get("message").map(|_| position as u64));
        draft.call(text(&call["id"]), index, text(&call["function"]["name"]), &call["function"]["arguments"]);
    }

    let progress = &event["prompt_progress"];
    if let (Some(done), Some(total)) = (progress["processed"].as_u64(), progress["total"].as_u64()) {
        draft.deltas.push(Delta::Prefill { done, total });
    }
    let usage = &event["usage"];
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64().or(usage["prompt_cache_hit_tokens"].as_u64());
    let cached = cached.or(event["timings"]["cache_n"].as_u64());
    draft.count(usage["prompt_tokens"].as_u64(), cached, usage["completion_tokens"].as_u64());
    draft.end(text(&choice["finish_reason"]))
}
