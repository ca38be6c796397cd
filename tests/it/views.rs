//! The swarm view, the dashboard, the garden and the demo, in a terminal and without one.

use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Plans the tasks `a` and `b`, which each write a file. While `hold` is locked, no coder says that it is done.
fn team(hold: Arc<Mutex<()>>) -> Model {
    Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) if request.news.contains("only one") => plan(&[task("a", &["a.txt"], &[])]),
        ("architect", _) => plan(&[task("a", &["a.txt"], &[]), task("b", &["b.txt"], &[])]),
        ("coder", 0) => write(&format!("{}.txt", request.task), "hello \x1b]0;owned\x07 世界\n"),
        ("coder", _) => {
            drop(hold.lock());
            done()
        }
        _ => approve(),
    })
}

fn rows(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_typed_goal_is_planned_amended_approved_and_followed_by_another() {
    let (den, model) = (Den::folder(&[]), team(Arc::default()));
    let mut pty = den.terminal(&model, &["multi-chat"]);
    pty.sees("Goal >").press("Write two files\r").sees("Start this plan?");
    pty.press("r\x15poet\ry").sees("has the role `poet`");
    assert_eq!(model.told("coder"), "", "work began before the plan was approved");
    pty.press("r\x15coder\re, in verse\rjdy").sees("May foxden apply").press("y").sees("unverified");
    assert!(den.has("a.txt") && !den.has("b.txt") && model.told("coder").contains("Do a, in verse"));

    pty.sees("Goal >").press("Again\r").sees("Start this plan?").press("nonly one task\r");
    pty.until("the second plan", |text| text.contains("Start this plan?") && !text.contains("Do b"));
    pty.press("n\r").sees("interrupted").press("/quit\r");
    pty.exits(0).sees("changed       a.txt").sees("you turned the plan down");
}

#[test]
fn a_plan_from_the_failing_checks_is_put_to_the_user_too() {
    let den = Den::folder(&CALC);
    den.configure("[agent]\nstyle = \"rewrite\"");
    let model = Model::new(|_| say("```python\ndef add(a, b):\n    return a + b\n```"));
    let mut pty = den.terminal(&model, &["multi-chat", "--tui", "-m", "auto-edit", "Fix it"]);
    pty.sees("Start this plan?").press("nmind the sign\r").sees("mind the sign").sees("Start this plan?").press("y");
    pty.exits(0).sees("verified");
    assert!(model.told("coder").contains("mind the sign"));
}

#[test]
fn an_agent_is_read_steered_paused_and_killed_while_the_window_changes() {
    let (den, hold) = (Den::folder(&[]), Arc::new(Mutex::new(())));
    let (held, model) = (hold.lock().unwrap(), team(hold.clone()));
    // A resumed run keeps its slots, and with one it is chance which agent gets it, so that is a run of its own.
    let (cramped, other) = (Den::folder(&[]), team(hold.clone()));
    cramped.configure("slots = 1");
    let queued = ["waits for room in the pool", "1 running, 1 queued"];
    for (den, model, shown) in [(&cramped, &other, queued), (&den, &model, ["coder-2", "coder-3"])] {
        let mut pty = den.terminal(model, &["multi-chat", "-n", "2", "--tui", "-y", "Write two files"]);
        pty.sees("Consensus").sees("Timeline").sees(shown[0]).sees(shown[1]);
        pty.press("q");
        pty.exits(130).sees("foxden resume");
    }

    let mut pty = den.terminal(&model, &["resume", "--tui"]);
    eventually("a.txt is written", || model.requests().iter().any(|request| request.task == "a" && request.step == 1));
    pty.sees("coder-2").sees("coder-3").press("p").sees("paused by you").press("p");
    pty.until("it goes on", |text| !text.contains("paused by you"));
    pty.press("x").sees("1 restart").press("sUse more words\r").sees("to coder-2: Use more");
    pty.press("\r").sees("Transcript: coder-2");
    drop(held);
    pty.sees("The run has ended").sees("Use more words");
    for (columns, rows) in [(8, 5), (70, 12)] {
        pty.resize(columns, rows).sees(&format!("╰{}╯", "─".repeat(usize::from(columns) - 2)));
    }
    pty.press("d").sees("a.txt").sees(r"\u{1b}]0;owned");
    let screen = pty.sees("Tab side by side  t transcript  arrows scroll").sees("世界").text();
    insta::assert_snapshot!("diff", screen.split_once('\n').unwrap().1);
    pty.press("q");
    pty.exits(0);
    assert!(model.told("coder").contains("Use more words"));
}

#[test]
fn the_dashboard_watches_another_process_and_replays_its_run() {
    let (den, hold) = (Den::folder(&[("lib.py", "x = 1\n")]), Arc::new(Mutex::new(())));
    let (held, model) = (hold.lock().unwrap(), team(hold.clone()));
    let mut pty = den.terminal(&model, &["--tui"]);
    pty.sees("no run yet").sees("Token budget").sees("1 no tests yet");
    let run = den.start(&model, &["multi-chat", "-y", "Write two files"]);
    pty.sees("watching").sees("file_write a.txt").sees("file_write b.txt").press("d").sees("hello");
    assert_eq!(rows(&den.foxden(&["dashboard", "--json"]))[0]["live"], true);
    drop(held);
    run.finish().exits(0);
    pty.press("\x1b").sees("2/2 done").sees("unverified").press("r ").sees("held").press("e");
    pty.until("the end", |text| text.contains("unverified") && !text.contains("held"));
    pty.signal(Signal::TERM);
    pty.exits(0);

    den.foxden(&["dashboard"]).exits(0).says("Token budget").says("2/2 done").says("yes, reviewer").says("Garden");
    assert_eq!(den.foxden(&["dashboard", "--replay", "--json"]).events("ended").len(), 1);
    den.foxden(&["dashboard", "zz"]).exits(2).says("no run's id begins");
}

#[test]
fn a_signal_stops_the_run_and_an_actors_panic_leaves_the_view_alone() {
    let (den, hold) = (Den::folder(&[]), Arc::new(Mutex::new(())));
    let (_held, model) = (hold.lock().unwrap(), team(hold.clone()));
    let mut command = den.command(&["run", "--tui", "-y", "Write", "--endpoint", &model.url]);
    let mut pty = Pty::new(command.env("FOXDEN_CHAOS", "agent:2"), 80, 24);
    pty.sees("1 restart").sees("file_write main.txt");
    assert!(pty.screen().alternate_screen());
    pty.signal(Signal::TERM);
    pty.exits(130).sees("foxden resume");
}

#[test]
fn each_piped_line_is_a_goal() {
    let (den, model) = (Den::folder(&[]), team(Arc::default()));
    den.write_home("goals", "\u{feff}First\r\n\r\n/help\r\nSecond\r\n/quit\r\nThird");
    let mut command = den.command(&["multi-chat", "-y", "--tui", "--json", "--endpoint", &model.url]);
    let ran = Ran::from(command.stdin(std::fs::File::open(den.home.join("goals")).unwrap()).output().unwrap()).exits(0);
    let goals: Vec<Value> = ran.events("started").iter().map(|event| event["goal"].clone()).collect();
    assert_eq!(goals, ["First", "Second"]);
}

#[test]
fn the_demo_is_a_real_verified_swarm_that_leaves_nothing_behind() {
    let den = Den::folder(&[("foxden.toml", "not toml at all")]);
    let scratch = tempfile::tempdir().unwrap();
    let mut command = den.command(&["demo", "--json", "--speed", "1000"]);
    let ran = Ran::from(command.env("TMPDIR", scratch.path()).output().unwrap()).exits(0);
    assert!(ran.events("note")[0]["text"].as_str().unwrap().contains("no model"));
    assert_eq!((&ran.events("ended")[0]["verdict"], ran.events("returned").len()), (&json!("verified"), 1));
    assert_eq!([&den.root, &den.home, scratch.path()].map(|it| std::fs::read_dir(it).unwrap().count()), [1, 1, 0]);
}

#[test]
fn the_garden_grows_by_size_age_churn_and_tests() {
    let den = Den::repo(&[(".gitignore", "built/\n"), ("built/out.py", ""), ("private/keys.py", "")]);
    den.configure("[safety]\ndenied_paths = [\"private\"]");
    den.write("app/old.py", "x = 1\n");
    den.git(&["add", "-A"]);
    let mut old = std::process::Command::new("git");
    old.args([
        "-c",
        "user.name=T",
        "-c",
        "user.email=t@example.invalid",
        "-c",
        "commit.gpgsign=false",
        "commit",
        "-qm",
        "Old",
    ]);
    let then = jiff::Timestamp::now().as_second() - 400 * 86_400;
    assert!(old.env("GIT_COMMITTER_DATE", format!("{then} +0000")).current_dir(&den.root).status().unwrap().success());
    for round in 1..=5 {
        den.write("app/busy.py", "x = 1\n".repeat(round * 20));
        den.git(&["add", "-A"]);
        den.git(&["commit", "-qm", "Again"]);
    }
    den.write("app/cart.py", "x = 1\r\n".repeat(300));
    den.write("app/new.py", "x = 1\n");
    den.write("tests/test_shop.py", "from app import cart\n");
    insta::assert_snapshot!(den.foxden(&["garden"]).exits(0).stdout);
    assert!(den.foxden(&["garden", "--ascii"]).stdout.is_ascii());
    let busy = json!({"path": "app/busy.py", "lines": 100, "age_days": 0, "idle_days": 0, "churn": 5, "tested": false, "status": "WILT"});
    let plants = rows(&den.foxden(&["garden", "app", "--json"]));
    assert_eq!((&plants[0], plants.len()), (&busy, 4));
    den.foxden(&["garden", "nowhere"]).exits(2).says("does not exist");
}
