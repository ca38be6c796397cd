use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{Secret, Thinking};
use crate::llm::servers::SERVERS;
use crate::protocol::{Image, Reasoning, Usage};

/// A conversation with a picture, reasoning, a call and its result.
fn underway() -> Request {
    let reasoning = vec![Reasoning { text: "Hm.".into(), signature: None }];
    let images = vec![Image { media_type: "image/png".into(), base64: "AAAA".into() }];
    let reply = Reply { reasoning, ..called(&["f.x:0"]) };
    Request {
        messages: vec![
            Message::User { text: "Look.".into(), images },
            Message::Assistant(reply),
            result("f.x:0", "ok"),
        ],
        ..request()
    }
}

#[test]
fn every_row_of_servers_holds_json_objects() {
    for fields in SERVERS.iter().flat_map(|server| [server.always, server.thinking_on, server.thinking_off]) {
        assert!(serde_json::from_str::<Value>(fields).unwrap().is_object());
    }
}

#[tokio::test]
async fn a_self_hosted_server_gets_reasoning_pictures_and_the_callers_name() {
    let mock = Mock::with(vllm(), |_| say("ok")).await;
    let caller = Some(Caller { role: "coder".into(), task: "é\r\nX: y".into(), id: "7".into() });
    ask(&mock.backend().await, &Request { caller, thinking: Some(Thinking::Capped(50)), ..underway() }).await.unwrap();
    let Seen { headers, body, .. } = mock.chats().remove(0);
    assert_eq!(
        [&headers["x-agent-role"], &headers["x-agent-task"], &headers["x-agent-id"]],
        ["coder", "%C3%A9%0D%0AX:%20y", "7"]
    );
    assert_eq!(body["messages"][1]["content"][1]["image_url"]["url"], "data:image/png;base64,AAAA");
    assert_eq!(
        [&body["messages"][2]["reasoning"], &body["messages"][2]["tool_calls"][0]["function"]["arguments"]],
        ["Hm.", "{}"]
    );
    assert!(body["thinking_token_budget"] == 50 && body["chat_template_kwargs"]["enable_thinking"] == true);
}

#[tokio::test]
async fn an_unknown_server_gets_reasoning_back_under_the_name_it_used() {
    let mock = Mock::with(json!({}), |_| stream([json!({ "reasoning_content": "So." })], "stop").into_response()).await;
    let backend = Backend::connect(&mock.url, &with_model("m")).await.unwrap();
    for expected in [Value::Null, json!("Hm.")] {
        assert_eq!(ask(&backend, &underway()).await.unwrap().reasoning[0].text, "So.");
        assert_eq!(mock.last()["messages"][2]["reasoning_content"], expected);
    }
}

#[tokio::test]
async fn a_template_without_tools_gets_them_as_text() {
    let mut routes = llama(1, 4096);
    routes["/props"]["chat_template_caps"] = json!({ "supports_tools": false });
    let mock = Mock::with(routes, |_| say("ok")).await;
    ask(&mock.backend().await, &underway()).await.unwrap();
    let (body, call) = (mock.last(), "<tool_call>\n{\"name\":\"file_write\",\"arguments\":{}}\n</tool_call>");
    assert!(
        body["tools"].is_null()
            && body["messages"][0]["content"].as_str().unwrap().contains("{\"name\":\"file_write\"")
    );
    assert_eq!(body["messages"][2]["content"], call);
    assert_eq!(body["messages"][3], json!({ "role": "user", "content": "<tool_response>\nok\n</tool_response>" }));
}

#[tokio::test]
async fn a_required_call_is_held_to_its_schema_and_comes_back_as_a_call() {
    for text in [
        "{\"approve\": true}",
        "Fine.\n```json\n{\"approve\": \"true\"}\n```",
        "{\"name\": \"vote\", \"arguments\": {\"approve\": true}}",
    ] {
        let mock = Mock::with(vllm(), move |_| say(text)).await;
        let reply = ask(&mock.backend().await, &Request { must_call: Some(vote()), ..request() }).await.unwrap();
        assert!(reply.calls[0].name == "vote" && reply.calls[0].arguments["approve"] == true);
        assert_eq!(mock.last()["response_format"]["json_schema"]["schema"], vote().parameters);
    }
}

#[tokio::test]
async fn a_prefill_is_in_the_reply_once_whether_or_not_the_server_echoes_it() {
    let request = Request { prefill: Some("```\ndef f():\n".into()), ..request() };
    let whole = "```\ndef f():\n  pass";
    for (routes, written, last_role) in
        [(llama(1, 4096), "  pass", "assistant"), (llama(1, 4096), whole, "assistant"), (vllm(), whole, "user")]
    {
        let mock =
            Mock::with(routes, |_| stream(written.chars().map(|c| json!({ "content": c })), "stop").into_response())
                .await;
        assert_eq!(ask(&mock.backend().await, &request).await.unwrap().text, whole);
        assert_eq!(mock.last()["messages"].as_array().unwrap().last().unwrap()["role"], last_role);
    }
}

#[tokio::test]
async fn ollama_is_told_never_to_cut_the_prompt() {
    let call = json!({ "function": { "name": "file_write", "arguments": { "path": "a", "content": "b" } } });
    let lines = [
        json!({ "message": { "thinking": "So.", "tool_calls": [call, call] }, "done": false }),
        json!({ "done": true, "done_reason": "stop", "prompt_eval_count": 50, "eval_count": 30 }),
    ];
    let mock = Mock::with(ollama(), move |_| format!("{}\n{}\n", lines[0], lines[1]).into_response()).await;
    let reply =
        ask(&mock.backend().await, &Request { thinking: Some(Thinking::Enabled(false)), ..underway() }).await.unwrap();
    assert_eq!((reply.calls.len(), &*reply.reasoning[0].text, reply.usage.prompt), (2, "So.", 50));
    let Seen { path, body, .. } = mock.chats().remove(0);
    assert_eq!((&*path, &body["options"]), ("/api/chat", &json!({ "num_ctx": 16384 })));
    assert_eq!([&body["truncate"], &body["shift"], &body["think"]], [false; 3]);
    let turns = &body["messages"];
    assert_eq!([&turns[1]["images"][0], &turns[2]["thinking"], &turns[3]["tool_name"]], ["AAAA", "Hm.", "file_write"]);
}

#[tokio::test]
async fn anthropic_gets_cache_markers_and_its_own_reasoning_back() {
    let usage = json!({ "input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 5, "output_tokens": 1 });
    let events = [
        json!({ "type": "message_start", "message": { "usage": usage } }),
        json!({ "index": 0, "delta": { "type": "thinking_delta", "thinking": "So." } }),
        json!({ "index": 0, "delta": { "type": "signature_delta", "signature": "sig" } }),
        json!({ "index": 1, "content_block": { "type": "redacted_thinking", "data": "blob" } }),
        json!({ "index": 2, "content_block": { "type": "tool_use", "id": "t", "name": "file_write", "input": {} } }),
        json!({ "index": 2, "delta": { "type": "input_json_delta", "partial_json": "{\"path\": \"a\"}" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 20 } }),
    ];
    let body: String = events.iter().map(|event| format!("event: x\ndata: {event}\n\n")).collect();
    let mock = Mock::with(json!({}), move |_| body.clone().into_response()).await;
    let config =
        Config { api_key: Some(Secret("sk-key".into())), thinking: Some(Thinking::Capped(2000)), ..with_model("m") };
    let (backend, mut request) =
        (Backend::connect(&format!("{}/v1/messages", mock.url), &config).await.unwrap(), underway());
    let reply = ask(&backend, &request).await.unwrap();
    assert_eq!(reply.usage, Usage { prompt: 100, cached: Some(90), completion: 20 });
    request.messages.extend([Message::Assistant(reply), result("t", "ok"), Message::user("Go on.")]);
    ask(&backend, &request).await.unwrap();

    let Seen { path, headers, body } = mock.chats().remove(1);
    assert!(path == "/v1/messages" && headers["x-api-key"] == "sk-key" && body["thinking"]["budget_tokens"] == 2000);
    let turns = &body["messages"];
    assert_eq!(turns[1]["content"], json!([{ "type": "tool_use", "id": "f-x-0", "name": "file_write", "input": {} }]));
    let own = json!([
        { "type": "thinking", "thinking": "So.", "signature": "sig" },
        { "type": "redacted_thinking", "data": "blob" },
        { "type": "tool_use", "id": "t", "name": "file_write", "input": { "path": "a" } },
    ]);
    assert_eq!(turns[3]["content"], own);
    for marked in [&body["system"][0], &turns[2]["content"][0], &turns[4]["content"][1]] {
        assert_eq!(marked["cache_control"]["type"], "ephemeral");
    }
}

fn conversation() -> impl Strategy<Value = Vec<Message>> {
    let id = || prop::sample::select(vec!["a", "b", ""]);
    let message = prop_oneof![
        "[xy]{0,1}".prop_map(Message::user),
        prop::collection::vec(id(), 0..3).prop_map(|ids| Message::Assistant(called(&ids))),
        (id(), "[xy]{0,1}").prop_map(|(id, text)| result(id, &text)),
    ];
    prop::collection::vec(message, 0..10)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_history_is_sent_valid_and_the_next_request_begins_with_it(
        messages in conversation(), more in conversation(), native: bool, free: bool,
    ) {
        let mut request = Request { messages, ..request() };
        let (system, turns) = history::render(&request, native, free);
        let (mut owed, mut ids) = (Vec::new(), std::collections::HashSet::new());
        let mut roles = String::new();
        for turn in &turns {
            if let Message::Tool { id, .. } = turn {
                prop_assert_eq!(owed.pop(), Some(id));
            } else {
                prop_assert!(owed.is_empty());
            }
            if let Message::Assistant(reply) = turn {
                prop_assert!(!reply.text.is_empty() || !reply.calls.is_empty());
                owed.extend(reply.calls.iter().rev().map(|call| &call.id));
                prop_assert!(owed.iter().all(|id| !id.is_empty() && ids.insert(*id)));
            }
            roles.push(match turn { Message::User { .. } => 'u', Message::Assistant(_) => 'a', Message::Tool { .. } => 't' });
        }
        prop_assert!(owed.is_empty() && roles.starts_with('u') && !roles.ends_with('a'));
        prop_assert!(!roles.contains("uu") && !roles.contains("aa") && (free || !roles.contains("tu")));

        request.messages.push(Message::Assistant(called(&["a"])));
        request.messages.extend(more);
        let (next_system, next_turns) = history::render(&request, native, free);
        prop_assert!(next_system == system && next_turns.starts_with(&turns));
    }
}
