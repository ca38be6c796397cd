use super::*;
use crate::llm::stream::{Event, Framer};
use crate::protocol::Usage;

const NOTE: &str = r#"{"path": "a", "content": "b"}"#;

fn piece(id: Option<&str>, index: Option<u64>, name: Option<&str>, arguments: &str) -> Value {
    json!({ "tool_calls": [{ "id": id, "index": index, "function": { "name": name, "arguments": arguments } }] })
}

fn tagged() -> String {
    format!("<tool_call>{{\"name\": \"file_write\", \"arguments\": {NOTE}}}</tool_call>")
}

#[test]
fn events_are_the_same_whichever_byte_the_stream_is_split_at() {
    let bytes = ": ping\r\nevent: x\r\ndata: {\"a\": \"｜é\"}\r\n\r\ndata:{\"a\":\ndata: 2}\n\n{\"a\": 3}".as_bytes();
    for at in 0..bytes.len() {
        let mut framer = Framer::default();
        let mut events: Vec<_> =
            [&bytes[..at], &bytes[at..]].iter().flat_map(|half| framer.push(half).unwrap()).collect();
        events.extend(framer.finish().unwrap());
        assert_eq!(events, [json!("｜é"), json!(2), json!(3)].map(|a| Event::Json(json!({ "a": a }))));
    }
}

#[tokio::test]
async fn a_call_sent_as_text_becomes_an_ordinary_call() {
    let reply = outcome(stream([json!({ "content": format!("Saving.\n{}", tagged()) })], "stop")).await.unwrap();
    assert_eq!((&*reply.text, reply.calls.len(), reply.calls[0].id.len()), ("Saving.", 1, 9));
    assert!(reply.usage.prompt > 0 && reply.usage.completion > 0);
}

#[tokio::test]
async fn pieces_find_their_call_whatever_the_ids_and_indexes_do() {
    let (name, (head, tail)) = (Some("file_write"), NOTE.split_at(9));
    let (x, y) = (Some("x"), Some("y"));
    #[rustfmt::skip]
    let streams = [
        [(x, Some(0), name, head), (None, Some(0), None, tail), (y, Some(0), name, head), (None, Some(0), None, tail)],
        [(x, Some(0), name, head), (y, Some(1), name, head), (None, Some(0), None, tail), (None, Some(1), None, tail)],
        [(x, Some(0), name, head), (None, Some(1), None, tail), (y, Some(2), name, head), (None, Some(3), None, tail)],
        [(None, None, name, head), (None, None, None, tail), (None, None, name, head), (None, None, None, tail)],
        [(x, Some(0), name, head), (x, Some(0), name, tail), (x, Some(0), name, ""), (x, Some(0), None, NOTE)],
        [(x, Some(0), name, "{}"), (None, Some(0), None, NOTE), (x, Some(1), name, NOTE), (x, Some(1), name, "")],
        [(x, Some(0), None, ""), (None, Some(0), name, NOTE), (y, Some(1), Some("file_write<|channel|>commentary"), head), (y, None, None, tail)],
    ];
    for pieces in streams {
        let deltas = pieces.map(|(id, index, name, arguments)| piece(id, index, name, arguments));
        let Reply { calls, broken_call, .. } = outcome(stream(deltas, "tool_calls")).await.unwrap();
        assert_eq!((calls.len(), broken_call), (2, None), "{pieces:?}");
        assert!(
            calls
                .iter()
                .all(|call| call.name == "file_write" && call.arguments["content"] == "b" && !call.id.is_empty())
        );
        assert_ne!(calls[0].id, calls[1].id);
    }
}

#[tokio::test]
async fn an_id_that_the_conversation_has_used_is_replaced() {
    let mock =
        Mock::with(vllm(), |_| stream([piece(Some("x"), None, Some("file_write"), NOTE)], "stop").into_response())
            .await;
    let (backend, mut request) = (mock.backend().await, request());
    let first = ask(&backend, &request).await.unwrap();
    assert_eq!(first.calls[0].id, "x");
    request.messages.extend([Message::Assistant(first), result("x", "ok")]);
    assert_ne!(ask(&backend, &request).await.unwrap().calls[0].id, "x");
}

#[tokio::test]
async fn a_cut_call_never_runs_and_a_nearly_valid_one_does() {
    let made = |arguments, reason| outcome(stream([piece(Some("x"), Some(0), Some("file_write"), arguments)], reason));
    for (arguments, reason) in
        [(r#"{"path": "a", "content": "first li"#, "stop"), (r#"{"path":"#, "length"), ("", "length")]
    {
        let reply = made(arguments, reason).await.unwrap();
        assert!(reply.calls.is_empty() && reply.broken_call.unwrap().contains("smaller writes"));
    }
    for arguments in ["{\"content\": \"a\nb\",}", r#""{\"content\": \"a\\nb\"}""#] {
        assert_eq!(made(arguments, "tool_calls").await.unwrap().calls[0].arguments["content"], "a\nb");
    }
}

#[tokio::test]
async fn a_call_that_the_server_could_not_parse_is_read_here_or_asked_for_again() {
    let failed = |text: String| {
        outcome(format!("data: {}\n\n", json!({ "error": { "code": "tool_use_failed", "failed_generation": text } })))
    };
    assert_eq!(failed(tagged()).await.unwrap().calls.len(), 1);
    assert!(failed(String::new()).await.unwrap().broken_call.is_some());
}

#[tokio::test]
async fn only_a_call_that_ends_unclosed_reasoning_is_recovered() {
    let call = tagged();
    for (delta, calls) in [
        (json!({ "reasoning_content": format!("I will write.\n{call}") }), 1),
        (json!({ "content": format!("<think>Maybe\n{call}\nor rather\n{call}\n") }), 1),
        (json!({ "reasoning": format!("{call}\nBut no.") }), 0),
        (json!({ "content": format!("<think>{call}</think>") }), 0),
    ] {
        let reply = outcome(stream([delta.clone()], "stop")).await.unwrap();
        assert_eq!((reply.calls.len(), &*reply.text, reply.reasoning.len()), (calls, "", 1), "{delta}");
    }
}

#[tokio::test]
async fn a_server_that_does_not_stream_is_understood() {
    let usage =
        json!({ "prompt_tokens": 30, "completion_tokens": 2, "prompt_tokens_details": { "cached_tokens": 16 } });
    let whole = json!({ "choices": [{ "message": { "content": "hi" }, "finish_reason": "length" }], "usage": usage });
    let reply = outcome(format!("{whole:#}")).await.unwrap();
    assert_eq!(
        (&*reply.text, reply.finish, reply.usage),
        ("hi", Finish::Length, Usage { prompt: 30, cached: Some(16), completion: 2 })
    );
}

#[tokio::test]
async fn a_stream_that_goes_round_in_circles_is_cut() {
    let phrase = "Wait, let me check the file again. ";
    let call = piece(None, None, Some("file_write"), NOTE);
    for delta in [
        json!({ "content": phrase }),
        json!({ "reasoning": "让我再检查一下。" }),
        json!({ "content": "\n\n\n" }),
        json!({ "content": tagged() }),
        call,
    ] {
        let reply = outcome(event(delta.clone()).repeat(1000)).await.unwrap();
        assert!(reply.finish == Finish::Repeating && reply.calls.is_empty() && reply.text.len() < 1000, "{delta}");
    }
}

#[tokio::test]
async fn tables_data_and_files_may_repeat() {
    let numbered: String = (0..500).map(|n| format!("The test number {n} passes as it should.\n")).collect();
    let file = tagged().replace("\"b\"", &format!("\"{}\"", "all work and no play ".repeat(5000)));
    let units = ["| yes | no |\n", "0, ", "None, ", "{\"ok\": true},\n", "-", "    grid.push(row);\n"];
    for text in units.map(|unit| unit.repeat(12_000 / unit.len())).into_iter().chain([numbered, file]) {
        let deltas = text.as_bytes().chunks(100).map(|bytes| json!({ "content": str::from_utf8(bytes).unwrap() }));
        assert_eq!(outcome(stream(deltas, "stop")).await.unwrap().finish, Finish::Stop, "{}", &text[..40]);
    }
}

#[test]
fn a_prompt_counted_far_below_its_size_looks_truncated() {
    let request = Request { prompt_tokens: Some(8000), ..request() };
    let counted =
        |prompt| request.looks_truncated(&Reply { usage: Usage { prompt, ..Usage::default() }, ..Reply::default() });
    assert_eq!([counted(2050), counted(7000)], [true, false]);
}
