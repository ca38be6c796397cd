//! The chat in a real pseudo-terminal.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, mpsc};

use axum::body::Body;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::chat::{history, obedient, obey, team};
use crate::support::{CALC, Den, Model, Nap, Pty, done, fix_calc, say};

/// Waits until the input line is there, and nothing is under way.
fn at_rest(pty: &Pty) -> &Pty {
    pty.until("rest", |text| text.contains("\n›\n") && !text.contains("Esc stops") && !text.contains("No, and say why"))
}

/// The screen, without what differs from run to run.
fn steady(pty: &Pty) -> String {
    let varying = regex::Regex::new(r"(?m)/\S+/project|session \w+|[\d.]+ tok/s|foxden \d\S+").unwrap();
    varying.replace_all(&pty.text(), "*").into()
}

#[test]
fn a_change_is_shown_approved_and_verified() {
    let (den, model) =
        (Den::repo(&CALC), Model::steps(vec![fix_calc(), say("It **subtracted**:\n\n- now `add` adds")]));
    let mut pty = den.terminal(&model, &["--check", "python3 -m unittest"]);
    at_rest(&pty).press("Fix add\r").sees("May foxden edit calc.py?").press("\t").sees("diff unified");
    insta::assert_snapshot!("approval", steady(&pty));
    assert!(den.read("calc.py").contains("a - b"));
    at_rest(pty.press("y").sees("BLOOM verified"));
    insta::assert_snapshot!("turn", steady(&pty));
    pty.press("/undo\r").sees("put back calc.py").press("\x04");
    pty.exits(0);
    assert!(den.read("calc.py").contains("a - b"));
}

#[test]
fn no_gives_the_model_a_reason_and_always_stops_the_asking() {
    let (den, model) = (Den::repo(&[]), obedient());
    let pty = den.terminal(&model, &["chat"]);
    at_rest(&pty).press("write a.txt one\r").sees("Always edit files in this project").press("nUse b.txt\r");
    at_rest(pty.sees("Answer 2.")).press("write b.txt two\r").sees("edit b.txt?").press("\x1b[B\r");
    at_rest(pty.sees("Answer 4.")).press("write c.txt three\r").sees("Answer 6.").sees("+three");
    assert!(history(&model).contains("the user said no. Use b.txt"));
    assert_eq!(den.git(&["status", "--porcelain"]), "?? b.txt\n?? c.txt\n");
}

#[test]
fn a_refused_fix_is_not_pressed_on_the_model() {
    let (den, model) = (Den::repo(&CALC), Model::steps(vec![fix_calc()]));
    let pty = den.terminal(&model, &[]);
    at_rest(at_rest(&pty).press("Fix add\r").sees("May foxden").press("n\r").sees("Done."));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn esc_stops_a_stream_while_the_input_line_keeps_working() {
    let bodies = Arc::new(Mutex::new(Vec::<Value>::new()));
    let log = bodies.clone();
    let endless = async move |Json(body): Json<Value>| {
        log.lock().unwrap().push(body);
        let chunk = json!({"choices": [{"delta": {"content": "One line.\nHalf a \x1b[2J line that is longer than what the search for calls ever holds back, and more"}}]});
        let chunks = stream::iter([Ok::<_, Infallible>(format!("data: {chunk}\n\n"))]).chain(stream::pending());
        ([("content-type", "text/event-stream")], Body::from_stream(chunks))
    };
    let models = json!({"data": [{"id": "slow", "owned_by": "vllm", "max_model_len": 8192}]});
    let routes = Router::new().route("/slow/v1/chat/completions", post(endless));
    let model = Model::with(8192, routes.route("/slow/v1/models", get(async || Json(models))), |_| done());
    let den = Den::repo(&[]);
    let pty = Pty::new(&den.command(&["--endpoint", &model.url.replace("/v1", "/slow/v1")]), 80, 24);
    at_rest(&pty).press("First?\r").sees(r"Half a \u{1b}[2J li").press("Seco").sees("› Seco");
    pty.press("\x1b")
        .sees("WILT interrupted")
        .press("nd?\r")
        .until("two replies", |text| text.matches("One line.").count() == 2);
    let sent = bodies.lock().unwrap()[1]["messages"].clone();
    assert_eq!(sent.as_array().unwrap().len(), 2, "two user turns in a row break strict templates");
    assert!(sent.to_string().contains("First?") && sent.to_string().contains("Second?"));
}

#[test]
fn esc_during_a_question_or_a_command_leaves_a_valid_conversation() {
    let (den, model, nap) = (Den::repo(&[]), obedient(), Nap::unique());
    let pty = den.terminal(&model, &[]);
    at_rest(&pty).press("write a.txt one\r").sees("May foxden").press("\x1b").sees("interrupted");
    at_rest(&pty).press("/mode yolo\r").press(&format!("run {}\r", nap.0));
    nap.wait_for(1);
    pty.press("\x1b");
    nap.wait_until_gone();
    at_rest(&pty).press(&format!("!{}\r", nap.0));
    nap.wait_for(1);
    pty.press("\x03").sees("[interrupted]").press("Well?\r").sees("Answer 3.");
    nap.wait_until_gone();
    assert!(!den.has("a.txt") && history(&model).contains("Not run"));
}

#[test]
fn words_typed_during_a_turn_steer_it_and_queued_ones_follow() {
    let (go, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let model = Model::new(move |request| {
        let _ = gate.lock().unwrap().recv();
        obey(request)
    });
    let den = Den::repo(&[]);
    let pty = den.terminal(&model, &["-y"]);
    at_rest(&pty).press("write a.txt one\r").sees("Waiting for the model");
    crate::support::eventually("the model is asked", || model.requests().len() == 1);
    pty.press("write b.txt two\r/queue Then?\r/undo\r").sees("1. next: Then?").sees("the agent is at work");
    drop(go);
    pty.sees("Answer 4.");
    assert_eq!(den.git(&["status", "--porcelain"]), "?? b.txt\n");
    assert_eq!(model.requests()[3].news, "Then?");
}

#[test]
fn paste_completion_history_and_search_fill_the_line() {
    let (den, model) = (Den::repo(&[("src/deep/parser.py", "PARSER = 1\n"), (".env", "A=1\n")]), obedient());
    let mut pty = den.terminal(&model, &[]);
    at_rest(&pty).press("/co").sees("/compact");
    insta::assert_snapshot!("completion", steady(&pty));
    pty.press("\x15@").sees("@src/");
    assert!(!pty.text().contains(".env"));
    pty.press("pars\t\x1b[200~first\rsecond\x1b[201~").sees("  second").press("\r").sees("Answer 1.");
    assert!(
        model.told("coder").contains("@src/deep/parser.py first\nsecond") && model.told("coder").contains("PARSER = 1")
    );
    at_rest(&pty).press("Other?\r").sees("Answer 2.").press("/quit\r").sees("--resume-session");
    pty.exits(0);
    let pty = den.terminal(&model, &[]);
    at_rest(&pty)
        .press("\x1b[A\x1b[A")
        .sees("› Other?")
        .press("\x12SECON")
        .sees("search history: SECON")
        .sees("parser.py first");
}

#[test]
fn a_long_burst_of_keys_arrives_whole() {
    let (den, model, words) = (Den::repo(&[]), obedient(), "word ".repeat(500));
    at_rest(&den.terminal(&model, &[])).press(&format!("{words}end?\r")).sees("Answer 1.");
    assert!(model.told("coder").contains(&format!("{words}end?")));
}

#[test]
fn the_swarm_view_borrows_the_terminal_and_gives_it_back() {
    let (den, model) = (Den::repo(&[]), team());
    let pty = den.terminal(&model, &["-m", "auto-edit"]);
    at_rest(&pty).press("/swarm Write a.txt\r").sees("Do a");
    assert!(pty.screen().alternate_screen());
    pty.press("y").sees("foxden undo");
    at_rest(&pty).press("Well?\r").sees("Done.").sees("› /swarm Write a.txt");
    assert!(den.has("a.txt"));
}

#[test]
fn vi_keys_come_on_request() {
    let (den, model) = (Den::repo(&[]), obedient());
    let pty = Pty::new(den.command(&["--endpoint", &model.url]).env("FOXDEN_VIM_MODE", "1"), 80, 24);
    pty.sees("INSERT").press("Not this?\x1b").sees("NORMAL").press("0cwWhy\r").sees("Answer 1.");
    assert!(model.told("coder").contains("Why this?"));
}

#[test]
fn wide_text_survives_resizing_to_tiny_windows() {
    let (den, model) = (Den::repo(&[]), Model::new(|_| say("日本語のテキスト 🦊 end")));
    let mut pty = den.terminal(&model, &[]);
    at_rest(&pty).press("狐は?").sees("› 狐は?");
    pty.until("the cursor after the text", |_| pty.screen().cursor_position().1 == 7);
    for (columns, rows) in [(20, 6), (4, 2), (100, 30)] {
        pty.resize(columns, rows).press("\r/help\r狐?");
    }
    pty.sees(&"─".repeat(100)).press("\r").sees("日本語のテキスト 🦊 end").press("/quit\r");
    pty.exits(0);
}

#[test]
fn a_signal_gives_the_terminal_back_and_an_actors_panic_does_not_touch_it() {
    let (den, model) = (Den::repo(&[]), obedient());
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let mut pty = Pty::new(den.command(&["--endpoint", &model.url]).env("FOXDEN_CHAOS", "agent:2"), 80, 24);
        at_rest(at_rest(&pty).press("Hello?\r").sees("restarted coder-1").sees("Answer 1."));
        assert!(pty.screen().bracketed_paste() && !pty.text().contains("panicked at"));
        pty.signal(signal);
        pty.exits(130);
    }
}

#[test]
fn a_panic_in_the_view_gives_the_terminal_back() {
    let den = Den::repo(&[]);
    let mut pty = Pty::new(den.command(&[]).env("FOXDEN_CHAOS", "screen:1"), 80, 24);
    pty.sees("injected fault");
    pty.exits(101);
}

#[test]
fn flags_choose_the_colours_and_the_characters() {
    let (den, model) = (Den::repo(&[]), obedient());
    den.configure("theme = \"ocean\"");
    let prompt = |args: &[&str], no_color: &str| {
        let mut command = den.command(args);
        let pty = Pty::new(command.args(["--endpoint", &model.url]).envs([(no_color, "1")]), 80, 24);
        pty.sees("normal").press("Hi?\r").sees("Answer 1.").until("rest", |text| !text.contains("Esc stops"));
        let screen = pty.screen();
        (screen.cell(screen.cursor_position().0, 0).unwrap().fgcolor(), pty.text())
    };
    assert_eq!(prompt(&[], "OTHER").0, vt100::Color::Idx(32));
    assert_eq!(prompt(&[], "NO_COLOR").0, vt100::Color::Default);
    let (colour, text) = prompt(&["--theme", "amber", "--ascii", "--show-tokens"], "OTHER");
    assert!(colour == vt100::Color::Idx(166) && text.is_ascii() && text.contains("20 out]"), "{text}");
    let (colour, text) = prompt(&["--no-color", "--compact"], "OTHER");
    assert!(colour == vt100::Color::Default && text.starts_with("› Hi?\n● Answer 1.\n"), "{text}");
}

#[test]
fn keys_are_read_at_once_in_a_long_burst_and_beside_a_resize() {
    let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
    let pty = den.terminal(&model, &["chat"]);
    pty.sees("normal").press(&format!("{}\x15burst", "word ".repeat(600))).sees("› burst");
    for round in 0..20 {
        pty.resize(70 + round, 24).press(&format!("\x15key{round}!")).sees(&format!("› key{round}!"));
    }
}
