//! The pool: admission through the real program, and several backends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use serde_json::json;

use crate::support::*;

/// Plans `count` tasks, each of which writes one file, and approves them all.
fn team(count: usize, request: &Request) -> Reply {
    match (&*request.role, request.step) {
        ("architect", _) => plan(&Vec::from_iter((0..count).map(|n| task(&format!("t{n}"), &[&format!("t{n}")], &[])))),
        ("reviewer", _) => approve(),
        (_, 0) => write(&request.task, "text"),
        _ => done(),
    }
}

fn swarm(den: &Den) -> Ran {
    den.foxden(&["-y", "multi-chat", "-n", "8", "Do the work"])
}

fn failure(status: u16, message: &str) -> Reply {
    Reply { error: Some((status, json!({"error": {"message": message}}))), ..done() }
}

fn agents(model: &Model) -> BTreeSet<String> {
    model.requests().into_iter().map(|request| request.agent).collect()
}

#[test]
fn a_limit_of_one_is_kept_and_lent_during_a_long_tool_call() {
    let (den, in_flight) = (Den::repo(&[]), AtomicUsize::new(0));
    let model = Model::new(move |request| {
        assert_eq!(in_flight.fetch_add(1, SeqCst), 0);
        std::thread::yield_now();
        in_flight.fetch_sub(1, SeqCst);
        match (&*request.role, request.step) {
            ("coder", 0) => call("shell_exec", json!({"command": format!("sleep 3; echo > {}", request.task)})),
            _ => team(2, request),
        }
    });
    den.configure(&format!("endpoint = \"{}\"\nslots = 1\n[retry]\nmax_retries = 0", model.url));
    swarm(&den).exits(0);
    let coders = model.requests().into_iter().filter(|request| request.role == "coder");
    assert_eq!(coders.map(|request| request.step).collect::<Vec<_>>(), [0, 0, 1, 1]);
}

#[test]
fn embeddings_keep_to_the_limit_of_requests_in_flight() {
    let (den, in_flight) = (Den::repo(&[("a.txt", "words")]), Arc::new(AtomicUsize::new(0)));
    let (crowded, counter) = (Arc::new(AtomicUsize::new(0)), in_flight.clone());
    let crowd = crowded.clone();
    let embed = async move |axum::Json(body): axum::Json<serde_json::Value>| {
        crowd.fetch_add(counter.fetch_add(1, SeqCst), SeqCst);
        // Longer than a quiet agent keeps its place, so that the other one is let in meanwhile.
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        counter.fetch_sub(1, SeqCst);
        let rows = body["input"].as_array().unwrap().iter().map(|_| json!({"embedding": [1, 2]}));
        axum::Json(json!({"data": Vec::from_iter(rows)}))
    };
    let crowd = crowded.clone();
    let model =
        Model::with(131_072, Router::new().route("/v1/embeddings", axum::routing::post(embed)), move |request| {
            crowd.fetch_add(in_flight.load(SeqCst), SeqCst);
            match (&*request.role, request.step) {
                ("coder", 0) => call("semantic_search", json!({"query": "words"})),
                ("coder", 1) => write(&request.task, "text"),
                _ => team(2, request),
            }
        });
    den.configure(&format!("endpoint = \"{}\"\nslots = 1", model.url));
    swarm(&den).exits(0);
    assert!(model.told("coder").contains("a.txt:1: words"), "{}", model.told("coder"));
    assert_eq!(crowded.load(SeqCst), 0);
}

#[test]
fn conversations_spread_over_backends_and_stay_where_they_began() {
    let arrived = Arc::new(AtomicUsize::new(0));
    let models = [(); 2].map(|()| {
        let arrived = arrived.clone();
        Model::new(move |request| {
            if (&*request.role, request.step) == ("coder", 0) {
                arrived.fetch_add(1, SeqCst);
                eventually("all four work at once", || arrived.load(SeqCst) == 4);
            }
            team(4, request)
        })
    });
    let den = Den::repo(&[]);
    den.configure(&(models[0].entry("slots = 2") + &models[1].entry("slots = 2")));
    swarm(&den).exits(0);
    assert!(agents(&models[0]).is_disjoint(&agents(&models[1])));
}

#[test]
fn work_fails_over_and_returns_when_the_backend_does() {
    let refusals = AtomicUsize::new(0);
    let nap = || call("shell_exec", json!({"command": "sleep 0.3"}));
    let main = Model::new(move |_| if refusals.fetch_add(1, SeqCst) == 0 { failure(500, "crashed") } else { done() });
    let spare = Model::new(move |_| nap());
    let den = Den::folder(&[]);
    den.configure(&format!("{}[retry]\nmax_retries = 0\nbase_delay_ms = 15", spare.entry("fallback = true")));
    den.with(&main, &["-y", "run", "Rest"]).exits(0).says("trying another backend");
    assert_eq!(
        [&main, &spare].map(|model| Vec::from_iter(model.requests().iter().map(|r| r.step))),
        [vec![0, 1], vec![0]]
    );
}

#[test]
fn a_run_goes_on_without_a_backend_that_is_down_and_stops_if_all_are() {
    let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let down = format!("[[backends]]\nendpoint = \"{}\"\n", socket.local_addr().unwrap());
    den.configure(&(down.clone() + &model.entry("")));
    den.foxden(&["run", "Say done"]).exits(0).says("going on without a backend");
    den.configure(&down);
    den.foxden(&["run", "Say done"]).exits(4);
}

#[test]
fn a_role_goes_to_the_backend_with_its_model() {
    let [main, judge] = [(); 2].map(|()| Model::new(|request| team(1, request)));
    let den = Den::repo(&[]);
    den.configure(&(main.entry("") + &judge.entry("model = \"wise\"\nfallback = true")));
    den.write_home("roles/reviewer.toml", "model = \"wise\"");
    swarm(&den).exits(0);
    assert_eq!(Vec::from_iter(judge.requests().into_iter().map(|request| request.role)), ["reviewer"]);
    assert!(main.requests().iter().all(|request| request.role != "reviewer"));
}

#[test]
fn a_listed_backend_gets_its_own_key_and_no_other() {
    for (setting, expected) in [("api_key_env = \"SPARE_KEY\"", "Bearer spare-secret"), ("", "")] {
        let seen = Arc::new(std::sync::Mutex::new(Vec::new()));
        let log = seen.clone();
        let metrics = axum::routing::get(async move |headers: axum::http::HeaderMap| {
            log.lock().unwrap().push(headers.get("authorization").map_or("", |key| key.to_str().unwrap()).to_owned());
        });
        let (den, model) =
            (Den::folder(&[]), Model::with(131_072, Router::new().route("/metrics", metrics), |_| done()));
        den.configure(&format!("api_key = \"main-secret\"\n{}", model.entry(setting)));
        Ran::from(den.command(&["run", "Say done"]).env("SPARE_KEY", "spare-secret").output().unwrap()).exits(0);
        assert_eq!(*seen.lock().unwrap(), [expected]);
    }
}

#[test]
fn a_project_needs_trust_to_list_backends() {
    let [main, listed] = [(); 2].map(|()| Model::steps(vec![]));
    let den = Den::folder(&[("foxden.toml", &listed.entry(""))]);
    den.with(&main, &["run", "Say done"]).exits(0).says("foxden trust");
    den.foxden(&["run", "Say done"]).exits(4);
    assert!(listed.requests().is_empty());
}

#[test]
fn a_fallback_that_stumbles_once_is_still_preferred_to_a_backend_that_is_out() {
    for (status, message) in [(402, "No credit"), (404, "model 'm' not found"), (500, "it requires more system memory")]
    {
        let (main, asked) = (Model::new(move |_| failure(status, message)), AtomicUsize::new(0));
        let stumbles = move || asked.fetch_add(1, SeqCst) == 0;
        let (den, spare) =
            (Den::folder(&[]), Model::new(move |_| if stumbles() { failure(500, "Oops") } else { done() }));
        den.configure(&spare.entry("fallback = true"));
        den.with(&main, &["run", "Say done"]).exits(0);
        assert_eq!(main.requests().len(), 1, "{message}");
    }
}
