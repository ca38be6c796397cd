use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::config::Secret;
use crate::llm::endpoint::Address;

async fn info(routes: Value, config: &Config) -> Info {
    let mock = Mock::with(routes, |_| panic!("discovery asks the model nothing")).await;
    Backend::connect(&mock.url, config).await.unwrap().info()
}

fn with_key() -> Config {
    Config { api_key: Some(Secret("sk-very-secret".into())), ..with_model("m") }
}

#[test]
fn an_endpoint_may_be_typed_in_many_ways() {
    for (typed, meant) in [
        ("localhost:8080", "http://localhost:8080/v1"),
        (":8080", "http://127.0.0.1:8080/v1"),
        (" http://[::1]:8000/v1/ ", "http://[::1]:8000/v1"),
        ("box.lan/v1/chat/completions", "http://box.lan/v1"),
        ("http://box:1/chat/completions", "http://box:1"),
        ("box:11434/api/chat", "http://box:11434/v1"),
        ("https://me:pw@example.com/ai/v1?key=k", "https://example.com/ai/v1"),
        ("HTTP://Box:1//V1/Chat/Completions/", "http://box:1/v1"),
        ("box:1/Team/v1/v1/responses", "http://box:1/Team/v1"),
        ("Ollama", "http://127.0.0.1:11434/v1"),
        ("example.com", "https://example.com/v1"),
        ("Groq", "https://api.groq.com/openai/v1"),
        ("api.groq.com", "https://api.groq.com/openai/v1"),
    ] {
        assert_eq!(Address::parse(typed).unwrap().shown(), meant);
    }
    assert!(["", "ftp://box", "http://"].iter().all(|typed| Address::parse(typed).is_err()));
}

#[test]
fn a_providers_variable_belongs_to_its_own_origin() {
    let variable = |typed| Address::parse(typed).unwrap().key_variable;
    assert_eq!([variable("openai"), variable("https://api.openai.com/v1")], [Some("OPENAI_API_KEY"); 2]);
    for other in [
        "http://api.openai.com",
        "https://api.openai.com:444",
        "api.openai.com.example",
        "https://api.openai.com@example.com",
        "box/v1/messages",
    ] {
        assert_eq!(variable(other), None, "{other}");
    }
}

#[tokio::test]
async fn vllm_gives_its_window_and_cache_and_settings_win() {
    let mut routes = vllm();
    routes["/metrics"] =
        json!("# HELP\nvllm:cache_config_info{mamba_block_size=\"9\",block_size=\"16\",num_gpu_blocks=\"100\"} 1.0\n");
    let found = info(routes.clone(), &Config::default()).await;
    assert_eq!((found.server, &*found.model, found.window, found.cache_tokens), ("vLLM", "m", 32768, Some(1600)));
    let config = Config {
        context_length: Some(9),
        slots: Some(2),
        cache_tokens: Some(5),
        native_function_calling: Some(false),
        ..with_model("x")
    };
    let set = info(routes, &config).await;
    assert_eq!(
        (&*set.model, set.window, set.slots, set.cache_tokens, set.native_tools),
        ("x", 9, Some(2), Some(5), false)
    );
}

#[tokio::test]
async fn llama_server_gives_the_loaded_window_and_shares_its_cache_by_default() {
    for (slots, window, cache, pin) in [
        (4, 131072, 131072, false),
        (4, 32768, 32768, false),
        (4, 4096, 16384, true),
        (2, 32768, 65536, true),
        (1, 4096, 4096, false),
    ] {
        let found = info(llama(slots, window), &Config::default()).await;
        assert_eq!(
            (found.window, found.slots, found.cache_tokens, found.pin_slots),
            (window, Some(slots as usize), Some(cache), pin)
        );
    }
}

#[tokio::test]
async fn lm_studio_and_sglang_give_what_is_loaded() {
    let instance = json!({ "id": "b", "config": { "context_length": 8000, "parallel": 3 } });
    let studio = json!({
        "/v1/models": { "data": [{ "id": "a", "owned_by": "organization_owner" }, { "id": "b" }] },
        "/api/v1/models": { "models": [{ "loaded_instances": [] }, { "max_context_length": 131072, "loaded_instances": [instance] }] },
    });
    let found = info(studio, &Config::default()).await;
    assert_eq!((found.server, &*found.model, found.window, found.slots), ("LM Studio", "b", 8000, Some(3)));
    let sglang = json!({
        "/v1/models": { "data": [{ "id": "a", "owned_by": "sglang", "max_model_len": 9000 }] },
        "/get_server_info": { "max_running_requests": 48, "max_total_num_tokens": 70000 },
    });
    let found = info(sglang, &Config::default()).await;
    assert_eq!((found.server, found.window, found.slots, found.cache_tokens), ("SGLang", 9000, Some(48), Some(70000)));
}

#[tokio::test]
async fn ollama_gives_its_loaded_chat_model_a_window_fit_for_an_agent() {
    let found = info(ollama(), &Config::default()).await;
    assert_eq!((found.server, &*found.model, found.window, found.parameters), ("Ollama", "b:latest", 16384, Some(9)));
    let mut idle = ollama();
    idle["/api/ps"]["models"] = json!([]);
    let found = info(idle, &Config { context_length: Some(1 << 20), ..Config::default() }).await;
    assert_eq!((&*found.model, found.window), ("a:latest", 131072));
}

#[tokio::test]
async fn a_server_that_only_chats_works_once_a_model_is_named() {
    let mock = Mock::with(json!({}), |_| say("hi")).await;
    assert!(Backend::connect(&mock.url, &Config::default()).await.unwrap_err().message.contains("--model"));
    let backend = Backend::connect(&mock.url, &with_model("m")).await.unwrap();
    assert_eq!(ask(&backend, &request()).await.unwrap().text, "hi");
    assert_eq!(mock.chats()[0].path, "/v1/chat/completions");
}

#[tokio::test]
async fn a_path_without_its_version_is_completed() {
    let mock = Mock::with(json!({ "/gpu/v1/models": vllm()["/v1/models"] }), |_| say("")).await;
    let backend = Backend::connect(&format!("{}/gpu/", mock.url), &Config::default()).await.unwrap();
    assert_eq!(backend.info().url, format!("{}/gpu/v1", mock.url));
}

#[tokio::test]
async fn a_loading_server_is_waited_for() {
    let (asked, routes) = (AtomicUsize::new(0), llama(2, 4096));
    let mock = Mock::new(move |seen| match asked.fetch_add(usize::from(seen.path == "/v1/models"), Ordering::SeqCst) {
        count if count < 2 || count == 2 && seen.path != "/v1/models" => {
            refuse(503, json!({ "error": { "message": "Loading model" } }))
        }
        _ => refuse(200, routes[&seen.path].clone()),
    });
    assert_eq!(mock.await.backend().await.info().slots, Some(2));
}

#[tokio::test]
async fn find_passes_over_what_is_no_model_server_and_shows_it_no_key() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = closed.local_addr().unwrap().to_string();
    let website = Mock::new(|_| "<html>".into_response()).await;
    let locked = Mock::new(|seen| match seen.headers.get("authorization") {
        Some(_) => refuse(200, vllm()[&seen.path].clone()),
        None => refuse(401, json!({ "error": "Unauthorized" })),
    })
    .await;
    let addresses = [closed.clone(), website.url.clone(), locked.url.clone()];
    assert_eq!(Backend::find(&addresses, &with_key()).await.unwrap().info().url, format!("{}/v1", locked.url));
    assert!(website.seen.lock().unwrap().iter().all(|seen| !seen.headers.contains_key("authorization")));
    assert!(Backend::find(&addresses, &Config::default()).await.is_none());
    let error = Backend::connect(&format!("http://me:hunter22@{closed}"), &with_key()).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unreachable);
    assert!(error.message.contains("Start the server") && !error.message.contains("hunter22"), "{error}");
}

#[tokio::test]
async fn a_key_follows_no_redirect_and_shows_in_no_error() {
    let elsewhere = Mock::new(|_| say("")).await;
    let target = elsewhere.url.clone();
    let moved = Mock::new(move |_| axum::response::Redirect::temporary(&target).into_response()).await;
    let error = ask(&Backend::connect(&moved.url, &with_key()).await.unwrap(), &request()).await.unwrap_err();
    assert!(error.message.contains("redirect") && elsewhere.seen.lock().unwrap().is_empty(), "{error}");

    let echo =
        Mock::new(|seen| refuse(401, json!({ "error": format!("Bad {:?}", seen.headers["authorization"]) }))).await;
    let error = ask(&Backend::connect(&echo.url, &with_key()).await.unwrap(), &request()).await.unwrap_err();
    assert!(error.kind == ErrorKind::Auth && error.message.contains("Bearer [hidden]"), "{error}");
}

/// Runs itself again with the variables set, since a test cannot safely change its own.
#[tokio::test]
async fn a_proxy_is_used_except_for_loopback_and_gets_no_providers_key() {
    if let Ok(direct) = std::env::var("FOXDEN_TEST_DIRECT") {
        for (endpoint, server) in [(&*direct, "llama.cpp"), ("gpu.invalid:8000", "vLLM")] {
            assert_eq!(Backend::connect(endpoint, &Config::default()).await.unwrap().info().server, server);
        }
        return;
    }
    let (proxy, direct) = (Mock::with(vllm(), |_| say("")).await, Mock::with(llama(1, 512), |_| say("")).await);
    let variables =
        [("FOXDEN_TEST_DIRECT", &*direct.url), ("http_proxy", &proxy.url), ("OPENAI_API_KEY", "sk-very-secret")];
    let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
    let output = again.arg("a_proxy_is_used_except").env_clear().envs(variables).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let seen = proxy.seen.lock().unwrap();
    assert!(!seen.is_empty() && seen.iter().all(|seen| !seen.headers.contains_key("authorization")));
}
