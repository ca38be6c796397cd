//! The gateway: its protocols, its savings, its journal and its guards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::Router;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

pub fn asking(text: &str) -> Value {
    json!({"model": "foxden", "messages": [{"role": "user", "content": text}]})
}

pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub fn tools() -> Value {
    let parameters = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    json!([{"type": "function", "function": {"name": "read", "strict": true, "parameters": parameters}}])
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn serve(model: &Model, flags: &[&str]) -> (Den, Served) {
    let den = Den::folder(&[]);
    let served = den.serve(&model.entry(""), flags);
    (den, served)
}

fn sent(model: &Model) -> Value {
    model.requests().pop().unwrap().body
}

/// A call to read a file, and its result.
fn reading(id: usize, content: &str) -> [Value; 2] {
    let call = json!({"id": format!("c{id}"), "type": "function", "function": {"name": "read", "arguments": "{}"}});
    [
        json!({"role": "assistant", "content": null, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": format!("c{id}"), "content": content}),
    ]
}

#[test]
fn half_of_an_emoji_does_not_spoil_a_request() {
    let (den, model) = (Den::folder(&[]), Model::new(|_| done()));
    let body = r#"{"messages": [{"role": "user", "content": "\ud83d\ude00 \\ud83d \ud83d"}]}"#;
    let served = den.serve(&model.entry(""), &[]);
    let _waiting = served.open("POST /v1/chat/completions", &[], body);
    eventually("the model is asked", || !model.requests().is_empty());
    assert_eq!(model.requests()[0].messages()[0]["content"], "😀 \\ud83d \u{fffd}");
}

#[test]
fn a_request_reaches_the_backend_as_it_was_written() {
    let model = Model::new(|_| say("\n<think>a</think> {}"));
    let (_den, served) = serve(&model, &[]);
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}});
    let [call, result] = reading(1, "");
    let turns =
        json!([{"role": "user", "name": "ann", "content": [picture, {"type": "text", "text": "See"}]}, call, result]);
    let settings = json!({
        "messages": turns, "tools": tools(), "tool_choice": "none", "parallel_tool_calls": false, "temperature": 0.25,
        "top_p": 0.5, "top_k": 7, "seed": 3, "stop": ["END"], "max_tokens": 77, "logit_bias": {"5": -100},
        "response_format": {"type": "text"}, "reasoning_effort": "low", "chat_template_kwargs": {"x": 1},
    });
    assert_eq!(served.chat(&with(asking(""), settings.clone())).text(), "\n<think>a</think> {}");
    let body = sent(&model);
    settings.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&body[name], value, "{name}"));
    assert_eq!(body["model"], "scripted");
}

#[test]
fn system_and_developer_messages_are_heard_wherever_they_stand() {
    let model = Model::steps(vec![]);
    let (_den, served) = serve(&model, &[]);
    let turns = [("developer", "A"), ("system", "B"), ("user", "C"), ("developer", "D")];
    served.chat(&json!({"messages": turns.map(|(role, text)| json!({"role": role, "content": text}))})).json(200);
    let expected = [("system", "A\n\nB"), ("user", "C"), ("user", "<system>\nD\n</system>")];
    assert_eq!(sent(&model)["messages"], json!(expected.map(|(role, text)| json!({"role": role, "content": text}))));
}

#[test]
fn a_reply_keeps_its_reasoning_calls_logprobs_and_usage() {
    let call = json!({"index": 0, "id": "their-id", "function": {"name": "read", "arguments": "{\"path\":\"a\"}"}});
    let events = vec![
        delta(json!({"reasoning_content": "Hmm"})),
        json!({"choices": [{"delta": {"content": "So"}, "logprobs": {"content": [{"token": "So"}]}}]}),
        delta(json!({"tool_calls": [call]})),
        json!({"usage": {"completion_tokens_details": {"reasoning_tokens": 4}}}),
    ];
    let model = Model::new(move |_| Reply { events: events.clone(), ..say("") });
    let (_den, served) = serve(&model, &[]);
    let request = with(asking("Go"), json!({"tools": tools(), "n": 2}));
    let whole = served.chat(&request).json(200);
    let choice = &whole["choices"][1];
    assert_eq!(
        (&choice["finish_reason"], &choice["logprobs"]["content"][0]["token"]),
        (&json!("tool_calls"), &json!("So"))
    );
    assert_eq!(
        (&choice["message"]["reasoning_content"], &choice["message"]["tool_calls"][0]["id"]),
        (&json!("Hmm"), &json!("their-id"))
    );
    assert_eq!(
        (&whole["usage"]["completion_tokens"], &whole["usage"]["completion_tokens_details"]["reasoning_tokens"]),
        (&json!(40), &json!(4))
    );

    let stream =
        served.chat(&with(request, json!({"n": 1, "stream": true, "stream_options": {"include_usage": true}})));
    let at = |path: &str| stream.joined(&format!("/choices/0/{path}"));
    let parts = ["delta/role", "delta/reasoning_content", "delta/content", "delta/tool_calls/0/id", "finish_reason"];
    assert_eq!(parts.map(at), ["assistant", "Hmm", "So", "their-id", "tool_calls"]);
    assert_eq!(stream.events().pop().unwrap()["usage"]["completion_tokens"], 20);
    assert!(stream.body.ends_with("data: [DONE]\n\n"));
}

#[test]
fn a_call_written_as_text_becomes_a_real_one_and_a_filter_is_reported() {
    let model = Model::new(|request| match &*request.news {
        "Read" => say("<tool_call>{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}</tool_call>"),
        _ => Reply { finish: Some("content_filter"), ..say("") },
    });
    let (_den, served) = serve(&model, &[]);
    let message =
        served.chat(&with(asking("Read"), json!({"tools": tools()}))).json(200)["choices"][0]["message"].take();
    assert_eq!(
        (&message["content"], &message["tool_calls"][0]["function"]["arguments"]),
        (&Value::Null, &json!("{\"path\":\"a\"}"))
    );
    assert_eq!(served.chat(&asking("Other")).json(200)["choices"][0]["finish_reason"], "content_filter");
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn responses_carry_namespaced_and_free_text_tools_and_can_be_continued() {
    let model = Model::steps(vec![Reply {
        calls: vec![("files__read".into(), json!({})), ("patch".into(), json!({"input": "+a\n"}))],
        ..say("Looking")
    }]);
    let (_den, served) = serve(&model, &[]);
    let tools = json!([
        {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]},
        {"type": "custom", "name": "patch"},
        {"type": "web_search"},
    ]);
    let stream = served
        .post("/v1/responses", &json!({"instructions": "Be brief", "input": "Go", "tools": tools, "stream": true}));
    let response = stream.events().pop().unwrap()["response"].take();
    let [_, read, patch] = &response["output"].as_array().unwrap()[..] else { panic!("{response}") };
    assert_eq!(
        [&read["namespace"], &read["name"], &patch["type"], &patch["input"]],
        ["files", "read", "custom_tool_call", "+a\n"]
    );

    let image = json!([{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]);
    let input = json!([
        {"type": "function_call_output", "call_id": read["call_id"], "output": image},
        {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "ok"},
    ]);
    let next =
        served.post("/v1/responses", &json!({"previous_response_id": response["id"], "input": input, "tools": tools}));
    assert_eq!(next.json(200)["output"][0]["content"][0]["text"], "Done.");
    let request = model.requests().pop().unwrap();
    assert_eq!(
        Vec::from_iter(request.messages().iter().map(|it| &it["role"])),
        ["user", "assistant", "tool", "tool", "user"]
    );
    assert_eq!(request.messages()[1]["tool_calls"][0]["function"]["name"], "files__read");
    served.post("/v1/responses", &json!({"previous_response_id": "resp_0", "input": "Go"})).json(400);
}

#[test]
fn ollama_clients_get_their_options_pictures_and_metadata_across() {
    let model = Model::new(|_| say("{}"));
    let (_den, served) = serve(&model, &[]);
    let options = json!({"num_predict": 9, "top_k": 3, "num_ctx": 4096});
    let request =
        json!({"model": "selfopt:latest", "prompt": "See", "images": ["/9j/AA"], "format": "json", "options": options});
    let stream = served.post("/api/generate", &request);
    assert_eq!((stream.joined("/response"), stream.joined("/done_reason")), ("{}".into(), "stop".into()));
    let body = sent(&model);
    assert_eq!([&body["max_tokens"], &body["top_k"], &body["num_ctx"]], [&json!(9), &json!(3), &Value::Null]);
    assert_eq!(body["response_format"]["type"], "json_object");
    assert_eq!(body["messages"][0]["content"][1]["image_url"]["url"], "data:image/jpeg;base64,/9j/AA");

    assert_eq!(served.post("/api/generate", &json!({"model": "foxden"})).json(200)["done_reason"], "load");
    assert_eq!(served.get("/api/tags").json(200)["models"][2]["name"], "scripted");
    assert_eq!(
        served.post("/api/show", &json!({"model": "foxden"})).json(200)["model_info"]["foxden.context_length"],
        131_072
    );
    assert!(served.post("/api/show", &json!({"model": "other"})).json(404)["error"].is_string());
}

#[test]
fn anthropic_gets_cache_markers_and_the_clients_settings_in_its_own_words() {
    let seen = Arc::new(std::sync::Mutex::new(Value::Null));
    let log = seen.clone();
    let messages = axum::routing::post(async move |axum::Json(body): axum::Json<Value>| {
        *log.lock().unwrap() = body;
        let block = json!({"content_block": {"type": "tool_use", "id": "toolu_1", "name": "read"}});
        let input = json!({"delta": {"type": "input_json_delta", "partial_json": "{\"path\": \"a\"}"}});
        let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 3});
        format!("{block}\n{input}\n{}\n", json!({"delta": {"stop_reason": "tool_use"}, "usage": usage}))
    });
    let (den, model) = (Den::folder(&[]), Model::with(9000, Router::new().route("/v1/messages", messages), |_| done()));
    let served = den.serve(&format!("endpoint = \"{}/messages\"\nmodel = \"claude\"", model.url), &[]);
    let turns = json!([{"role": "developer", "content": "Rules"}, {"role": "user", "content": "Go"}]);
    let request = json!({"messages": turns, "tools": tools(), "tool_choice": "required", "top_p": 0.5, "stop": "END"});
    let answer = served.chat(&request).json(200);
    assert_eq!(answer["choices"][0]["message"]["tool_calls"][0]["id"], "toolu_1");
    assert_eq!(answer["usage"]["prompt_tokens_details"]["cached_tokens"], 90);
    let body = seen.lock().unwrap().take();
    assert!(
        body["system"][0]["cache_control"].is_object()
            && body["messages"][0]["content"][0]["cache_control"].is_object()
    );
    assert_eq!(
        [&body["tool_choice"]["name"], &body["top_p"], &body["stop_sequences"]],
        [&json!("read"), &json!(0.5), &json!(["END"])]
    );
}

#[test]
fn errors_come_in_each_clients_own_format() {
    let model = Model::new(|request| match &*request.news {
        "Cut" => Reply { events: vec![delta(json!({"content": "Half"})), json!({"error": "crashed"})], ..done() },
        _ => Reply { error: Some((422, json!({"error": {"message": "no such knob"}}))), ..done() },
    });
    let (_den, served) = serve(&model, &[]);
    let streaming = |text| with(asking(text), json!({"stream": true, "input": text}));
    assert!(served.chat(&streaming("Go")).json(422)["error"]["message"].as_str().unwrap().contains("no such knob"));
    assert!(served.post("/api/chat", &asking("Go")).json(422)["error"].is_string());
    assert_eq!(
        served.chat(&with(asking("Go"), json!({"model": "other"}))).json(404)["error"]["code"],
        "model_not_found"
    );
    for (path, pointer) in [
        ("/v1/chat/completions", "/error/message"),
        ("/api/chat", "/error"),
        ("/v1/responses", "/response/error/message"),
    ] {
        let before = model.requests().len();
        assert!(served.post(path, &streaming("Cut")).joined(pointer).contains("crashed"), "{path}");
        assert_eq!(model.requests().len(), before + 1, "nothing is tried again once output is out");
    }
}

#[test]
fn no_mangled_request_breaks_a_connection() {
    let model = Model::steps(vec![]);
    let (_den, served) = serve(&model, &[]);
    let [call, result] = reading(1, "x");
    let input = json!([{"role": "user", "content": [{"type": "input_text", "text": "a"}]}, {"type": "function_call", "call_id": "c"}]);
    let whole = json!({
        "messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "u", "images": ["A"]}, call, result],
        "input": input, "tools": tools(), "tool_choice": {"name": "read"}, "text": {"format": {"type": "json_schema"}},
        "options": {"stop": ["a"]}, "prompt": "", "format": {}, "stream": false, "stream_options": {}, "max_tokens": 5,
    });
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..200 {
        let mut body = whole.clone();
        let mut spot = &mut body;
        while random.u8(..5) > 0 && (spot.get(0).is_some() || spot.as_object().is_some_and(|it| !it.is_empty())) {
            let children = match spot {
                Value::Array(items) => Vec::from_iter(items),
                other => Vec::from_iter(other.as_object_mut().unwrap().values_mut()),
            };
            spot = random.choice(children).unwrap();
        }
        *spot = random
            .choice([json!(null), json!(-1), json!(u64::MAX), json!("é"), json!([]), json!([1]), json!({})])
            .unwrap();
        let heard = served.post(
            random.choice(["/v1/chat/completions", "/v1/responses", "/api/chat", "/api/generate"]).unwrap(),
            &body,
        );
        assert!(!heard.events().is_empty(), "{body}: {heard:?}");
    }
}

#[test]
fn duplicates_and_stale_metadata_are_left_out_while_the_prompt_only_grows() {
    let model = Model::steps(vec![]);
    let (den, served) = serve(&model, &[]);
    let (file, state) =
        ("let x = 1;\n".repeat(200), |rest| format!("<environment_details>\n# Time\n{rest}</environment_details>"));
    let said =
        |text: String| [json!({"role": "user", "content": text}), json!({"role": "assistant", "content": "Yes"})];
    let mut messages = [said(state("one\n# Files\na.rs")), said(state("two")), said(state("three"))].concat();
    let mut last = Vec::new();
    for (id, content) in [&file, &file, &format!("{file}changed"), &file].into_iter().enumerate() {
        messages.extend(reading(id, content));
        let heard = served.chat(&json!({"messages": messages}));
        assert_eq!(heard.header("x-foxden-saved-tokens").parse::<u64>().unwrap() > 500, id > 0);
        let now = model.requests().pop().unwrap().messages().to_vec();
        assert!(now.starts_with(&last));
        last = now;
        messages.extend(said(state("later")));
    }
    let results = last.iter().filter(|message| message["role"] == "tool");
    assert_eq!(
        Vec::from_iter(results.map(|it| it["content"].as_str().unwrap().contains(&file))),
        [true, false, true, true]
    );
    let text = json!(last).to_string();
    assert_eq!(["a.rs", "two", "three"].map(|word| text.contains(word)), [true, false, true]);
    assert!(!served.get("/metrics").body.contains("foxden_gateway_saved_tokens_total 0"));
    served.live.signal(Signal::TERM).exits(0).says("saved");
    den.foxden(&["status"]).says("Tokens saved");
}

#[test]
fn history_that_overflows_is_trimmed_seldom_and_in_whole_turns() {
    let model = Model::with(4000, Router::new(), |_| done());
    let (_den, served) = serve(&model, &[]);
    let mut messages = vec![json!({"role": "system", "content": "Rules"}), json!({"role": "user", "content": "Task"})];
    let (mut last, mut breaks) = (Vec::new(), 0);
    for id in 0..40 {
        messages.extend(reading(id, &format!("{id} {}", "word ".repeat(150))));
        served.chat(&json!({"messages": messages})).json(200);
        let now = model.requests().pop().unwrap().messages().to_vec();
        assert_eq!((&now[..2], now.last()), (&messages[..2], messages.last()));
        breaks += usize::from(!now.starts_with(&last));
        last = now;
    }
    assert!((1..=5).contains(&breaks), "{breaks}");
    assert_eq!(served.chat(&asking(&"word ".repeat(9000))).json(400)["error"]["code"], "context_length_exceeded");
    let (_den, untrimmed) = serve(&model, &["--keep-prompts"]);
    untrimmed.chat(&json!({"messages": messages})).json(400);
}

#[test]
fn secrets_are_kept_from_a_hosted_backend_and_restored_in_its_reply() {
    let text = format!(
        "key = \"sk-{}\"\nDB_PASSWORD=hunter2hunter2\n{{\"a\":\"\\nghp_{}\"}} [",
        "a1".repeat(12),
        "B2".repeat(18)
    );
    let model = Model::new(|request| {
        let events = request.news.chars().map(|letter| delta(json!({"content": letter}))).collect();
        Reply { events, ..call("read", json!({"path": request.news})) }
    });
    let den = Den::folder(&[]);
    for hosted in [true, false] {
        let served = den.serve(&model.entry(&format!("hosted = {hosted}")), &[]);
        let stream = served.chat(&with(asking(&text), json!({"tools": tools(), "stream": true})));
        assert_eq!(stream.joined("/choices/0/delta/content"), text);
        assert_eq!(
            stream.joined("/choices/0/delta/tool_calls/0/function/arguments"),
            json!({"path": text}).to_string()
        );
        let heard = model.requests().pop().unwrap().news;
        assert_eq!(["a1a1", "hunter2", "B2B2"].map(|secret| heard.contains(secret)), [!hosted; 3], "{heard}");
        let echo = served.chat(&with(asking(&heard), json!({"tools": tools()}))).text();
        assert_eq!(echo, heard, "a placeholder alone gets nobody the secret");
    }
}

#[test]
fn a_repeated_request_is_replayed_even_after_a_kill() {
    let model = Model::new(|_| say(&fastrand::u64(..).to_string()));
    let (den, served) = serve(&model, &[]);
    let ask = |served: &Served, stream: bool, text| {
        served.send(
            "POST /v1/chat/completions",
            &[&format!("Idempotency-Key: {stream}")],
            &with(asking(text), json!({"stream": stream})),
        )
    };
    let first = [false, true].map(|stream| {
        let twins = std::thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(|| ask(&served, stream, "Go").body)).map(|it| it.join().unwrap())
        });
        assert_eq!(twins[0], twins[1]);
        twins[0].clone()
    });
    drop(served);
    let served = den.serve(&model.entry(""), &[]);
    assert_eq!([false, true].map(|stream| ask(&served, stream, "Go").body), first);
    ask(&served, false, "Something else").json(422);
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn web_pages_and_clients_without_the_key_are_refused() {
    let model = Model::steps(vec![]);
    let (den, served) = serve(&model, &["--key", "open-sesame", "--allow-host", "box"]);
    let key = "Authorization: Bearer open-sesame";
    let cases: [(&[&str], u16); 9] = [
        (&[key], 200),
        (&[key, "Host: [::1]:1"], 200),
        (&[key, "Host: box:1"], 200),
        (&[], 401),
        (&["Authorization: Bearer open"], 401),
        (&[key, "Host: 127.0.0.1.example.invalid"], 403),
        (&[key, "Origin: http://localhost:3000"], 403),
        (&[key, "Origin: null"], 403),
        (&[key, "Sec-Fetch-Site: cross-site"], 403),
    ];
    for (headers, status) in cases {
        assert_eq!(served.send("POST /v1/chat/completions", headers, &asking("Go")).status, status, "{headers:?}");
    }
    assert_eq!([served.get("/health").status, served.get("/metrics").status], [200, 401]);
    den.foxden(&["serve", "--host", "0.0.0.0", "--port", "0"]).exits(2).says("needs a key");
}

#[test]
fn limits_answer_at_once_and_hanging_up_frees_the_slot() {
    let over = Arc::new(AtomicBool::new(false));
    let ended = over.clone();
    let model = Model::new(move |request| {
        eventually("the test is over", || request.news != "Stall" || ended.load(SeqCst));
        done()
    });
    let den = Den::folder(&[]);
    let served = den.serve(&model.entry("slots = 1"), &["--max-queue", "2", "--max-body", "1"]);
    assert!(served.post("/api/chat", &asking(&"x".repeat(1 << 20))).json(413)["error"].is_string());
    for stream in [false, true] {
        let stall = with(asking("Stall"), json!({"stream": stream})).to_string();
        let shows = |gauge: &str| {
            served.get("/metrics").body.lines().any(|line| line.starts_with(gauge) && line.ends_with(" 1.0"))
        };
        let first = served.open("POST /v1/chat/completions", &[], &stall);
        eventually("one runs", || shows("foxden_pool_requests_in_flight"));
        let second = served.open("POST /v1/chat/completions", &[], &asking("Go").to_string());
        eventually("one waits", || shows("foxden_pool_requests_waiting"));
        assert_eq!(served.chat(&asking("Go")).json(429)["error"]["type"], "rate_limit_error");
        drop(first);
        assert_eq!(Heard::from(second).text(), "Done.");
        eventually("none runs", || !shows("foxden_pool_requests_in_flight"));
    }
    over.store(true, SeqCst);
}

/// Runs a job of `clients.py` against `served`, unless the clients are not installed.
pub fn run_clients(served: &Served, job: &str) {
    let python = std::env::var("FOXDEN_TEST_CLIENTS").unwrap_or_else(|_| "the Python of FOXDEN_TEST_CLIENTS".into());
    let Some(python) = installed(&python) else { return };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/clients.py");
    let ran =
        std::process::Command::new(python).args([script, &served.address, job]).env("NO_PROXY", "127.0.0.1").output();
    Ran::from(ran.unwrap()).exits(0).says("finished");
}

#[test]
fn the_official_clients_finish_a_job_with_a_tool() {
    let model = Model::new(|request| match request.step {
        0 => Reply {
            events: vec![delta(json!({"reasoning": "Hmm"}))],
            text: "Looking".into(),
            ..call("read", json!({"path": "a"}))
        },
        _ => say(&format!("It says {}", request.news)),
    });
    run_clients(&serve(&model, &[]).1, "tools");
}
