//! Anthropic's Messages API, with the markers that make it cache prompts.

use serde_json::{Value, json};

use super::{Draft, Error, Plan, text};
use crate::config::Thinking;
use crate::llm::relay::LINK;
use crate::protocol::{Message, Reasoning};

/// Marks a signature as the payload of a `redacted_thinking` block.
const REDACTED: &str = "redacted:";
const SMALLEST_BUDGET: u64 = 1024;

pub(super) fn body(plan: &Plan) -> Value {
    let cache = json!({ "type": "ephemeral" });
    let sides = plan.turns.chunk_by(|a, b| !matches!(a, Message::Assistant(_)) && !matches!(b, Message::Assistant(_)));
    let count = sides.clone().count();
    let messages = sides.enumerate().map(|(at, turns)| {
        let mut content: Vec<_> = turns.iter().flat_map(blocks).collect();
        // The last marker writes the cache. The one before finds the previous request's, however many blocks back.
        if let Some(last) = content.last_mut().filter(|_| at + 1 == count || at + 3 == count) {
            last["cache_control"] = cache.clone();
        }
        json!({ "role": if at % 2 == 0 { "user" } else { "assistant" }, "content": content })
    });
    let tools = plan.tools.iter();
    let tools = tools
        .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters }));
    let system =
        (!plan.system.is_empty()).then(|| json!([{ "type": "text", "text": plan.system, "cache_control": cache }]));
    let mut body = json!({
        "model": plan.model,
        "system": system,
        "tools": tools.collect::<Vec<_>>(),
        "messages": messages.collect::<Vec<_>>(),
        "max_tokens": plan.cap,
        "stop_sequences": plan.request.stop,
        "stream": true,
    });
    let field = |name| plan.request.field(name);
    let format = field("response_format").pointer("/json_schema/schema");
    body["output_config"] =
        json!(format.map(|schema| json!({ "format": { "type": "json_schema", "schema": schema } })));
    let half = plan.cap.unwrap_or(0) / 2;
    let budget = match plan.thinking {
        Some(Thinking::Enabled(true)) => half,
        Some(Thinking::Capped(tokens @ 1..)) => tokens.max(SMALLEST_BUDGET).min(half),
        _ => 0,
    };
    // Thinking goes with neither a temperature nor a forced call.
    if budget >= SMALLEST_BUDGET {
        body["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
    } else {
        let named = plan.must_call.map(|tool| json!({ "type": "tool", "name": tool.name }));
        let mut choice = named.or_else(|| (field("tool_choice") == "required").then(|| json!({ "type": "any" })));
        if field("parallel_tool_calls") == false {
            choice.get_or_insert_with(|| json!({ "type": "auto" }))["disable_parallel_tool_use"] = true.into();
        }
        body["tool_choice"] = json!(choice.filter(|_| !plan.tools.is_empty()));
        body["temperature"] = json!(plan.temperature);
        ["top_p", "top_k"].into_iter().for_each(|name| body[name] = field(name).clone());
    }
    body
}

fn blocks(turn: &Message) -> Vec<Value> {
    let prose = |text: &str| (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }));
    // Ids that other servers gave may hold characters that this one refuses.
    let safe = |id: &str| id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    match turn {
        Message::User { text, images } => {
            let sources = images.iter().map(|image| match &*image.media_type {
                LINK => json!({ "type": "url", "url": image.url() }),
                media_type => json!({ "type": "base64", "media_type": media_type, "data": image.base64 }),
            });
            let images = sources.map(|source| json!({ "type": "image", "source": source }));
            prose(text).into_iter().chain(images).collect()
        }
        Message::Assistant(reply) => {
            let calls = reply.calls.iter();
            let calls = calls.map(
                |call| json!({ "type": "tool_use", "id": safe(&call.id), "name": call.name, "input": call.arguments }),
            );
            reply.reasoning.iter().filter_map(thought).chain(prose(&reply.text)).chain(calls).collect()
        }
        Message::Tool { id, text } => vec![json!({ "type": "tool_result", "tool_use_id": safe(id), "content": text })],
    }
}

/// Reasoning without a signature came from another model, and would be refused.
fn thought(block: &Reasoning) -> Option<Value> {
    let signature = block.signature.as_deref()?;
    Some(match signature.strip_prefix(REDACTED) {
        Some(data) => json!({ "type": "redacted_thinking", "data": data }),
        None => json!({ "type": "thinking", "thinking": block.text, "signature": signature }),
    })
}

pub(super) fn read(event: &Value, draft: &mut Draft) -> Result<(), Error> {
    let part = event.get("content_block").unwrap_or(&event["delta"]);
    let index = event["index"].as_u64();
    match text(&part["type"]) {
        "text" | "text_delta" => draft.write(text(&part["text"])),
        "thinking" | "thinking_delta" => draft.think(text(&part["thinking"])),
        "signature_delta" => draft.sign(text(&part["signature"]).into()),
        "redacted_thinking" => draft.sign(format!("{REDACTED}{}", text(&part["data"]))),
        "tool_use" => draft.call(text(&part["id"]), index, text(&part["name"]), &Value::Null),
        "input_json_delta" => draft.call("", index, "", &part["partial_json"]),
        _ => {}
    }
    let usage = event.get("usage").unwrap_or(&event["message"]["usage"]);
    let cached = usage["cache_read_input_tokens"].as_u64();
    let beside = [cached, usage["cache_creation_input_tokens"].as_u64()];
    let prompt =
        usage["input_tokens"].as_u64().map(|fresh| beside.into_iter().flatten().fold(fresh, u64::saturating_add));
    draft.count(prompt, cached, usage["output_tokens"].as_u64());
    draft.end(text(&part["stop_reason"]))
}
