//! Models and servers that behave badly, all of them scripted.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::Router;
use serde_json::{Value, json};

use crate::support::*;

const RUN: [&str; 4] = ["--json", "-y", "run", "Write notes"];
const TEXT_CALL: &str = "<tool_call>\n<function=file_edit>\n<parameter=path>\ncalc.py\n</parameter>\n\
    <parameter=old_str>\na - b\n</parameter>\n<parameter=new_str>\na + b\n</parameter>\n</function>\n</tool_call>";

fn refuse(status: u16, message: &str) -> Reply {
    Reply { error: Some((status, json!({"error": {"message": message}}))), ..Reply::default() }
}

fn delta(delta: Value) -> Reply {
    Reply { events: vec![json!({"choices": [{"delta": delta}]})], ..Reply::default() }
}

/// A server that gives these answers in turn, whatever it is asked, and then says that it is done.
fn in_turn(replies: Vec<Reply>) -> Model {
    let replies = Mutex::new(replies.into_iter());
    Model::new(move |_| replies.lock().unwrap().next().unwrap_or_else(done))
}

#[test]
fn a_call_written_as_text_runs_in_either_style() {
    for style in ["tools", "rewrite"] {
        let (den, model) = (Den::folder(&CALC), in_turn(vec![say(TEXT_CALL)]));
        den.configure(&format!("[agent]\nstyle = \"{style}\""));
        den.with(&model, &["-y", "run", "Fix add"]).exits(0).says(", verified");
        assert!(model.requests()[1].messages().iter().any(|message| message["tool_calls"].is_array()), "{style}");
    }
}

#[test]
fn a_reply_that_is_cut_off_or_only_reasons_runs_nothing_and_is_not_done() {
    let half = r#"{"path": "a.txt", "content": "first li"#;
    let native = delta(json!({"tool_calls": [{"id": "1", "function": {"name": "file_write", "arguments": half}}]}));
    for (reply, told) in [
        (say(&format!("<tool_call>\n{{\"name\": \"file_write\", \"arguments\": {half}")), "cut off"),
        (native.clone(), "cut off"),
        (Reply { finish: Some("length"), ..native }, "cut off"),
        (Reply { finish: Some("length"), ..say("I will now") }, "cut off"),
        (delta(json!({"reasoning_content": "I should write the notes."})), "empty"),
        (say("<think>I should write the notes.</think>"), "empty"),
    ] {
        let (den, model) = (Den::folder(&[]), Model::new(move |_| reply.clone()));
        assert!(den.with(&model, &RUN).exits(1).events("called").is_empty());
        assert!(model.told("coder").contains(told) && model.requests().len() == 4, "{}", model.told("coder"));
    }
}

#[test]
fn two_calls_that_take_turns_are_warned_of_and_then_stopped() {
    let model = Model::new(|request| call("file_read", json!({"path": CALC[request.step % 2].0})));
    Den::folder(&CALC).with(&model, &["run", "Fix add"]).exits(1).says("kept repeating calls");
    assert_eq!(model.told("coder").matches("you are in a loop").count(), 1);
}

#[test]
fn a_reply_is_capped_unless_the_last_one_was_cut_off_at_work() {
    let thinking = Reply { finish: Some("length"), ..delta(json!({"reasoning": "Let me see."})) };
    let replies = [Reply { finish: Some("length"), ..say("And so on") }, thinking, done()];
    let model = Model::with(8192, Router::new(), move |request| replies[request.step].clone());
    Den::folder(&[]).with(&model, &RUN).exits(0);
    let caps: Vec<_> = model.requests().iter().map(|request| request.body["max_tokens"].as_u64()).collect();
    assert_eq!(caps, [Some(2048), Some(2048), None]);
}

#[test]
fn a_server_that_refuses_tools_still_plans_edits_and_votes() {
    let model = Model::new(|request| {
        let schema = request.body["response_format"]["json_schema"]["name"].as_str();
        match (&*request.role, schema) {
            _ if request.body.get("tools").is_some() => refuse(400, "this model does not support tools"),
            (_, Some("plan_submit")) => say(&json!({"tasks": [task("add", &["calc.py"], &[])]}).to_string()),
            (_, Some("vote")) => say(r#"{"approve": true, "reason": "It adds."}"#),
            ("coder", _) if request.step == 0 => say(TEXT_CALL),
            _ => say("I see."),
        }
    });
    let ran = Den::repo(&CALC).with(&model, &["--json", "-y", "multi-chat", "Fix add"]).exits(0);
    assert_eq!(ran.events("planned")[0]["tasks"][0]["id"], "add");
    assert_eq!(ran.events("approved")[0]["reviewed"], true);
    let last = model.requests().pop().unwrap();
    assert!(last.messages()[0]["content"].as_str().unwrap().contains("\"name\":\"file_edit\""));
}

#[test]
fn failures_that_pass_are_waited_out_and_what_they_streamed_never_runs() {
    let mut broken = say(TEXT_CALL);
    broken.events = vec![json!({"choices": [{"delta": {"content": TEXT_CALL}}]}), json!({"error": "out of memory"})];
    let model = in_turn(vec![Reply { retry_after: Some(1), ..refuse(429, "slow down") }, broken, refuse(503, "busy")]);
    let started = Instant::now();
    assert!(Den::folder(&[]).with(&model, &RUN).exits(0).events("called").is_empty());
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn failures_that_waiting_cannot_mend_end_the_run_at_once_with_advice() {
    for (status, message, code, advice) in [
        (401, "bad key", 4, "FOXDEN_API_KEY"),
        (429, "insufficient_quota", 4, "Add credit"),
        (413, "Request too large (TPM): Limit 100, Requested 9000", 1, "lower `max_tokens`"),
        (500, "Jinja template error", 1, "the server's log"),
    ] {
        let model = Model::new(move |_| refuse(status, message));
        Den::folder(&[]).with(&model, &["run", "Go"]).exits(code).says(message).says(advice);
        assert_eq!(model.requests().len(), 1, "{message}");
    }
}

#[test]
fn a_limit_on_tokens_a_minute_lowers_the_cap_for_good_and_compacts_nothing() {
    let model = Model::new(|request| match request.body["max_tokens"].as_u64() {
        Some(..5000) if request.step == 0 => write("a.txt", "a"),
        Some(..5000) => done(),
        _ => refuse(413, "rate_limit_exceeded on tokens per minute: Limit 6000, Requested 17000"),
    });
    assert!(Den::folder(&[]).with(&model, &RUN).exits(0).events("compacted").is_empty());
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_full_shared_cache_means_fewer_requests_at_once_and_no_compaction() {
    static BUSY: AtomicUsize = AtomicUsize::new(0);
    static REFUSED: AtomicUsize = AtomicUsize::new(0);
    let model = Model::new(|request| match &*request.role {
        "architect" => plan(&["a", "b", "c", "d"].map(|id| task(id, &[id], &[]))),
        "coder" if BUSY.compare_exchange(0, 1, SeqCst, SeqCst).is_err() => {
            REFUSED.fetch_add(1, SeqCst);
            refuse(500, "Context size has been exceeded.")
        }
        "coder" => {
            // Longer than all of an agent's retries, which would run out if the pool let it keep trying.
            std::thread::sleep(Duration::from_millis(400));
            BUSY.store(0, SeqCst);
            if request.step == 0 { write(&request.task, "text") } else { done() }
        }
        _ => approve(),
    });
    let den = Den::repo(&[]);
    let ran = den.with(&model, &["--json", "-y", "--check", "true", "multi-chat", "Write four files"]).exits(0);
    assert!(ran.events("compacted").is_empty() && den.has("d"));
    assert!((1..16).contains(&REFUSED.load(SeqCst)), "{REFUSED:?}");
}

#[test]
fn a_picture_and_the_thinking_setting_reach_the_server_and_reasoning_goes_back() {
    let den = Den::folder(&[]);
    // Browsers often save a picture under the ending of another type.
    den.write("shot.png", b"\xff\xd8\xff");
    den.configure("thinking = 300");
    let thought = Reply { calls: write("a.txt", "a").calls, ..delta(json!({"reasoning": "First a."})) };
    let model = Model::steps(vec![thought]);
    den.with(&model, &["-y", "--image", "shot.png", "run", "Copy the layout"]).exits(0);
    let last = model.requests().pop().unwrap();
    assert_eq!(last.messages()[1]["content"][1]["image_url"]["url"], "data:image/jpeg;base64,/9j/");
    assert_eq!(
        (&last.body["thinking_token_budget"], &last.messages()[2]["reasoning"]),
        (&json!(300), &json!("First a."))
    );
    den.with(&model, &["--image", "a.txt", "run", "Go"]).exits(2).says("PNG, JPEG");
}

#[test]
fn one_agent_that_makes_no_calls_does_not_change_the_style_of_the_rest() {
    let model = Model::new(|request| match (&*request.role, &*request.task) {
        ("architect", _) => {
            let mut first = task("add", &["calc.py"], &[]);
            first["check"] = "python3 -m unittest".into();
            plan(&[first, task("notes", &["notes.txt"], &["add"])])
        }
        ("coder", "add") if request.body.get("tools").is_some() => say("I would look at the code."),
        ("coder", "add") => say("```python\ndef add(a, b):\n    return a + b\n```"),
        ("coder", _) if request.step == 0 => write("notes.txt", "It adds.\n"),
        ("coder", _) => done(),
        _ => approve(),
    });
    let ran = Den::repo(&CALC).with(&model, &["--json", "-y", "multi-chat", "Fix add"]).exits(0);
    assert_eq!(ran.events("restyled").len(), 1);
    assert!(ran.events("assigned").iter().all(|agent| agent["style"] == "tools"));
}

#[test]
fn llm_doctor_names_the_flags_to_change() {
    let (den, model) = (Den::folder(&[]), Model::with(4096, Router::new(), |_| done()));
    den.with(&model, &["llm-doctor"]).exits(0).says("--max-model-len 32768").says("--enable-auto-tool-choice");
    assert!(model.requests().len() < 16 && model.requests().iter().all(|request| request.role.is_empty()));

    let model = Model::new(|_| call("file_read", json!({"path": "notes.txt"})));
    let ran = den.with(&model, &["llm-doctor", "--json"]).exits(0);
    assert_eq!(ran.row("window")["value"], 131_072.0);
    assert!(["window", "tool calling", "template"].iter().all(|name| ran.row(name)["status"] == "ok"), "{}", ran.text);

    let url = Model::steps(Vec::new()).url.clone();
    den.foxden(&["llm-doctor", "--endpoint", &url, "-m", "daemon"]).exits(4).says("127.0.0.1");
    den.with(&Model::new(|_| refuse(401, "bad key")), &["llm-doctor"]).exits(4).says("FOXDEN_API_KEY");
}

#[test]
fn doctor_fails_only_for_what_this_project_needs() {
    let den = Den::folder(&[]);
    // A PATH of git alone, so that the test starts none of the machine's other programs.
    std::os::unix::fs::symlink(which::which("git").unwrap(), den.home.join("git")).unwrap();
    let doctor = |args: &[&str]| Ran::from(den.command(args).env("PATH", &den.home).output().unwrap());
    let ran = doctor(&["doctor", "--json"]).exits(0);
    assert!(ran.stdout.lines().count() > 30);
    assert!(ran.row("git")["detail"].as_str().unwrap().starts_with("git version"));
    assert_eq!(ran.row("go")["status"], "absent");
    assert_ne!(ran.row("sandbox")["status"], "broken");
    den.write("Cargo.toml", "");
    doctor(&["doctor"]).exits(1).says("broken   cargo").says("rustup.rs");
}
