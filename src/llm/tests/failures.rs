use std::time::Duration;

use super::*;
use crate::config::{AgentSettings, Thinking};
use crate::llm::error::Complaint;

#[test]
fn each_servers_wording_is_sorted_into_its_kind() {
    use ErrorKind::*;
    let (over, limit) = (|window| Overflow { window: Some(window) }, |after| RateLimit { after });
    let said =
        |message: &str| json!({ "error": { "message": message, "type": "invalid_request_error", "code": null } });
    #[rustfmt::skip]
    let cases = [
        (400, said("This model's maximum context length is 4096 tokens. However, you requested 5000"), over(4096)),
        (400, json!({ "object": "error", "message": "The input (9000 tokens) is longer than the model's context length (8192 tokens)." }), over(8192)),
        (400, json!({ "error": { "type": "exceed_context_size_error", "message": "exceeds the available context size", "n_ctx": 1024 } }), over(1024)),
        (400, said("Input length (9000 tokens) exceeds the maximum allowed length (5000 tokens)."), over(5000)),
        (400, said("The input token count (9000) exceeds the maximum number of tokens allowed (5000)"), over(5000)),
        (400, said("prompt is too long: 250000 tokens > 200000 maximum"), over(200_000)),
        (400, said("Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192"), over(8192)),
        (400, json!({ "error": "the input length exceeds the context length" }), Overflow { window: None }),
        (200, json!({ "error": { "message": "Trying to keep the first 5000 tokens, with context length of only 4096 tokens" } }), over(4096)),
        (200, json!({ "error": { "code": 500, "message": "Context size has been exceeded." } }), CacheFull),
        (413, json!({ "error": { "message": "Limit 6000, Requested 9000, reduce the length", "code": "rate_limit_exceeded" } }), TooLarge),
        (429, said("Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 40000"), TooLarge),
        (429, json!({ "message": "too many tokens", "type": "too_many_tokens_error", "code": "token_quota_exceeded" }), limit(None)),
        (429, said("Rate limit reached. Please try again in 1m2.5s."), limit(Some(Duration::from_millis(62_500)))),
        (429, said("Please try again in 250ms."), limit(Some(Duration::from_millis(250)))),
        (200, json!({ "error": { "code": 429, "message": "slow down" } }), limit(None)),
        (429, json!({ "error": { "message": "Check your plan", "code": "insufficient_quota" } }), Quota),
        (503, json!({ "error": "server busy, please try again." }), Busy { after: None }),
        (200, json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } }), Busy { after: None }),
        (401, said("no"), Auth),
        (500, json!({ "error": { "message": "Jinja Exception: System message must be at the beginning." } }), Fatal),
        (502, json!("<html>Bad Gateway</html>"), Interrupted),
        (404, json!({ "detail": "Not Found" }), Fatal),
    ];
    for (status, body, kind) in cases {
        assert_eq!(Complaint::new(status, None, &body).kind(), kind, "{body}");
    }
}

#[tokio::test]
async fn retry_after_is_passed_on_as_seconds_or_a_date() {
    for (header, seconds) in [("7", 7), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)] {
        let mock =
            Mock::with(vllm(), move |_| ([("retry-after", header)], refuse(429, json!({}))).into_response()).await;
        let error = ask(&mock.backend().await, &request()).await.unwrap_err();
        assert_eq!(
            (error.kind, mock.chats().len()),
            (ErrorKind::RateLimit { after: Some(Duration::from_secs(seconds)) }, 1)
        );
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_or_garbled_is_no_reply() {
    let start = event(json!({ "content": "All done" }));
    let garbled = format!("data: {{\"choices\n\n{}", ending("stop"));
    for end in [
        "",
        "data: [DONE]\n\n",
        "data: {\"choi",
        &garbled,
        &ending("abort"),
        "event: error\ndata: {\"error\": \"boom\"}\n\n",
    ] {
        assert_eq!(outcome(format!("{start}{end}")).await.unwrap_err().kind, ErrorKind::Interrupted, "{end}");
    }
}

#[tokio::test]
async fn an_endless_line_is_refused() {
    assert!(outcome("x".repeat(17 << 20)).await.unwrap_err().message.contains("larger than 16 MiB"));
}

#[tokio::test]
async fn a_full_cache_shows_that_the_slots_share_one() {
    let full = json!({ "error": { "code": 500, "message": "Context size has been exceeded." } });
    let mock = Mock::with(llama(4, 4096), move |_| refuse(500, full.clone())).await;
    let (backend, request) = (mock.backend().await, Request { slot: Some(2), ..request() });
    assert_eq!(ask(&backend, &request).await.unwrap_err().kind, ErrorKind::CacheFull);
    assert_eq!(
        (backend.info().cache_tokens, backend.info().pin_slots, &mock.last()["id_slot"]),
        (Some(4096), false, &json!(2))
    );
}

/// A server with a window of 8000, that finds `prompt` tokens in every prompt.
async fn strict(prompt: u64, wording: fn(u64, u64) -> String) -> Mock {
    Mock::with(vllm(), move |body| match body["max_tokens"].as_u64().unwrap() {
        cap if prompt + cap <= 8000 => say("fits"),
        cap => refuse(
            400,
            json!({ "message": format!("maximum context length is 8000 tokens. {}", wording(prompt, cap)) }),
        ),
    })
    .await
}

#[tokio::test]
async fn the_cap_is_lowered_before_the_prompt_is_blamed() {
    let exact: fn(u64, u64) -> String = |prompt, cap| format!("({prompt} in the messages, {cap} in the completion)");
    let bound = |_, cap: u64| {
        format!(
            "You requested {cap} output tokens and your prompt contains at least {} input tokens",
            8001_u64.saturating_sub(cap)
        )
    };
    let request = Request { max_tokens: Some(100_000), ..request() };
    for wording in [exact, bound] {
        let mock = strict(7000, wording).await;
        let backend = mock.backend().await;
        assert_eq!(ask(&backend, &request).await.unwrap().text, "fits");
        assert!(
            mock.chats()[0].body["max_tokens"].as_u64() < Some(32768) && mock.last()["max_tokens"].as_u64() > Some(500)
        );
        assert_eq!(backend.info().window, 8000);
        let error = ask(&strict(9000, wording).await.backend().await, &request).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Overflow { window: Some(8000) });
    }
}

#[tokio::test]
async fn what_a_server_refuses_is_left_out_from_then_on() {
    for (field, message) in [
        ("tools", "\"auto\" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set"),
        ("tools", "library/m:latest does not support tools"),
        ("response_format", "response_format is unavailable"),
        ("stream_options", "Unknown field: stream_options"),
        ("chat_template_kwargs", "Unrecognized request argument supplied: chat_template_kwargs"),
        ("temperature", "Unsupported value: 'temperature'"),
        ("max_tokens", "Unsupported parameter. Use 'max_completion_tokens' instead."),
    ] {
        let mock = Mock::with(vllm(), move |body| {
            if body[field].is_null() { say("ok") } else { refuse(400, json!({ "error": message })) }
        })
        .await;
        let backend = mock.backend().await;
        let thinking = Some(Thinking::Enabled(false));
        let request =
            Request { must_call: Some(vote()), temperature: Some(0.2), max_tokens: Some(9), thinking, ..request() };
        for sent in [2, 3] {
            assert_eq!((&*ask(&backend, &request).await.unwrap().text, mock.chats().len()), ("ok", sent), "{field}");
        }
        assert_eq!(
            (backend.info().native_tools, backend.info().schemas),
            (field != "tools", field != "response_format")
        );
    }
}

#[tokio::test]
async fn a_cap_above_the_models_own_is_lowered_to_it() {
    let refusal =
        json!({ "error": "max_tokens is too large: 9000. This model supports at most 4096 completion tokens" });
    let mock = Mock::with(
        vllm(),
        move |body| if body["max_tokens"] == 4096 { say("ok") } else { refuse(400, refusal.clone()) },
    )
    .await;
    assert_eq!(ask(&mock.backend().await, &Request { max_tokens: Some(9000), ..request() }).await.unwrap().text, "ok");
}

#[tokio::test]
async fn a_template_error_is_never_answered_with_the_same_request() {
    let mock = Mock::with(vllm(), |_| refuse(500, json!({ "error": "Conversation roles must alternate" }))).await;
    assert_eq!(ask(&mock.backend().await, &request()).await.unwrap_err().kind, ErrorKind::Fatal);
    assert_eq!(
        (mock.chats().len(), &mock.last()["messages"]),
        (2, &json!([{ "role": "user", "content": "Be brief.\n\nWrite a note." }]))
    );
}

/// Plays a reply whose pieces each follow `seconds` of simulated silence.
async fn slowly(config: Config, seconds: u64, pieces: Vec<String>) -> Result<Reply, Error> {
    let (mock, mut pens) = puppet().await;
    let backend = Backend::connect(&mock.url, &config).await.unwrap();
    let (heard, mut hearing) = mpsc::unbounded_channel();
    let chat =
        tokio::spawn(async move { backend.chat(&request(), &mut move |delta| heard.send(delta).unwrap()).await });
    let pen = pens.recv().await.unwrap();
    for piece in pieces {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        tokio::time::sleep(Duration::from_millis(2)).await;
        let _ = pen.send(piece);
        hearing.recv().await;
    }
    chat.await.unwrap()
}

#[tokio::test]
async fn minutes_of_silence_are_allowed_by_default_and_progress_counts_as_life() {
    let progress = format!(": ping\n\ndata: {}\n\n", json!({ "prompt_progress": { "processed": 1, "total": 9 } }));
    let pieces =
        vec![progress.clone(), progress, event(json!({ "content": "a" })), stream([json!({ "content": "b" })], "stop")];
    assert_eq!(slowly(Config::default(), 1200, pieces.clone()).await.unwrap().text, "ab");
    let config =
        Config { agent: AgentSettings { step_timeout_secs: Some(100), ..Default::default() }, ..Config::default() };
    assert_eq!(slowly(config.clone(), 60, pieces.clone()).await.unwrap().text, "ab");
    let error = slowly(config, 200, pieces).await.unwrap_err();
    assert!(error.kind == ErrorKind::Interrupted && error.message.contains("silent for 100 s"), "{error}");
}

#[tokio::test]
async fn dropping_a_request_hangs_up() {
    let (mock, mut pens) = puppet().await;
    let backend = mock.backend().await;
    let chat = tokio::spawn(async move { ask(&backend, &request()).await });
    let pen = pens.recv().await.unwrap();
    assert!(!pen.is_closed());
    chat.abort();
    assert!(tokio::time::timeout(Duration::from_secs(60), pen.closed()).await.is_ok());
}
