//! Resuming after every kind of stop, the record of past runs, and the supervision of behaviour.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use foxden::config::{Dirs, Layer, Project};
use foxden::protocol::{Command, Event, Shape, Verdict};
use foxden::swarm::Launch;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// The commands that set one agent and a swarm to work.
const SHAPES: [&str; 2] = ["run", "multi-chat"];

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

/// A model that plans one task, approves it, and does it as `writer` says.
fn team(writer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    Model::new(move |request| match &*request.role {
        "architect" => plan(&[task("work", &["a"], &[])]),
        "reviewer" => approve(),
        _ => writer(request),
    })
}

fn team_of_steps(replies: Vec<Reply>) -> Model {
    team(move |request| replies.get(request.step).cloned().unwrap_or_else(done))
}

/// The step of each request that a writer sent.
fn steps(model: &Model) -> Vec<usize> {
    model.requests().iter().filter(|request| request.role == "coder").map(|request| request.step).collect()
}

#[test]
fn a_stopped_run_leaves_no_process_and_resumes_as_it_was_set_up_with_nothing_done_twice() {
    for (shape, signal) in SHAPES.into_iter().flat_map(|shape| [(shape, Signal::KILL), (shape, Signal::INT)]) {
        let (den, nap) = (Den::repo(&[]), Nap::unique());
        let cut_off = shell(&format!("echo 2 >> a; {0} & {0}", nap.0));
        let model = team_of_steps(vec![shell("echo 1 >> a"), cut_off, write("b", "")]);
        let live = den.start(&model, &["-y", shape, "--check", "test -f b", "Do the work"]);
        nap.wait_for(2);
        let stopped = live.signal(signal);
        nap.wait_until_gone();
        if signal == Signal::INT {
            stopped.exits(130);
            assert!(den.worktrees().is_empty());
        }
        den.foxden(&["journal"]).says(if signal == Signal::INT { "interrupted" } else { "cut off" });
        den.configure("checks = [\"false\"]\n[agent]\nmax_iterations = 1");
        den.foxden(&["--plan", "resume"]).exits(2).says("plan mode");
        den.foxden(&["resume"]).exits(0).says("verified: `test -f b` passes");
        den.foxden(&["resume"]).exits(0).says("nothing to resume");
        assert_eq!((den.read("a"), steps(&model)), ("1\n2\n".into(), vec![0, 1, 2, 3]));
        assert!(model.told("coder").contains("was not run again") && den.worktrees().is_empty());
    }
}

#[test]
fn a_server_that_goes_away_is_exit_4_and_the_run_goes_on_with_another() {
    for shape in SHAPES {
        let (den, asked) = (Den::repo(&[]), Arc::new(AtomicBool::new(false)));
        let (waiting, (_hold, held)) = (asked.clone(), std::sync::mpsc::channel::<()>());
        let held = std::sync::Mutex::new(held);
        let first = team(move |request| {
            if request.step > 0 {
                waiting.store(true, SeqCst);
                let _ = held.lock().unwrap().recv();
            }
            shell("echo 1 >> a")
        });
        let (live, second) = (den.start(&first, &["-y", shape, "Do the work"]), team(|_| done()));
        eventually("the second request comes", || asked.load(SeqCst));
        drop(first);
        live.finish().exits(4);
        den.foxden(&["resume"]).exits(4).says("foxden resume");
        den.with(&second, &["resume"]).exits(0);
        assert_eq!((den.read("a"), steps(&second)), ("1\n".into(), vec![1]));
    }
}

#[test]
fn with_nobody_to_ask_the_work_waits_for_resume_y_and_a_finished_swarm_needs_no_server() {
    for shape in SHAPES {
        let (den, model) = (Den::repo(&[]), team_of_steps(vec![write("a", "new")]));
        den.with(&model, &[shape, "--check", "test -f a", "Do the work"]).exits(6).says("-y");
        den.foxden(&["resume"]).exits(6);
        assert!(!den.has("a"));
        let _needed = (shape == "run").then_some(model);
        den.foxden(&["resume", "-y"]).exits(0).says(", verified");
        assert_eq!(den.read("a"), "new");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_stops_the_run_and_it_resumes_once_there_is_room() {
    let unshare = || std::process::Command::new("unshare");
    let can_mount = unshare().args(["-Urm", "true"]).status().is_ok_and(|status| status.success());
    if !available(can_mount, "`unshare` and user namespaces") {
        return;
    }
    let script = r#"mkdir -p "$2" && mount -t tmpfs -o "size=$3" none "$2" && cd "$PWD" || exit
        "$0" --endpoint "$4" -y "$1" "Do the work"; echo "exit $? with $(ls -A | wc -l) files"
        mount -o remount,size=1g none "$2" && "$0" resume && echo "log: $(cat log), a: $(wc -c < a)""#;
    for (shape, folder, size, words) in [
        ("run", "../home/state", "320k", "disk is full"),
        ("run", "../project", "100k", "No space left"),
        ("multi-chat", "../home/state", "64m", "MiB free"),
    ] {
        let den = Den::folder(&[]);
        let model = team_of_steps(vec![shell("echo once >> log"), write("a", &"1234 ".repeat(50_000))]);
        let mut command = unshare();
        command.args(["-Urm", "sh", "-c", script, env!("CARGO_BIN_EXE_foxden"), shape, folder, size, &model.url]);
        let ran = Ran::from(command.current_dir(&den.root).env("FOXDEN_HOME", &den.home).output().unwrap());
        let stop = format!("exit 1 with {} files", usize::from(shape == "run"));
        ran.exits(0).says(words).says("carries on from here").says(&stop).says("log: once, a: 250000");
    }
}

#[test]
fn a_live_run_can_be_looked_at_and_worked_beside_but_not_resumed_or_pruned() {
    let (den, nap) = (Den::repo(&[]), Nap::unique());
    let model = team_of_steps(vec![shell(&format!("echo slow > a; {}", nap.0))]);
    let mut live = den.start(&model, &["-y", "multi-chat", "The slow one"]);
    let id = live.event().unwrap()["run"].as_str().unwrap().to_owned();
    nap.wait_for(1);
    den.foxden(&["status"]).exits(0).says("Runs: 1, 1 running").says("Steps: 2;");
    den.foxden(&["journal", &id[..4]]).exits(0).says("starts work");
    den.foxden(&["resume"]).exits(2).says("still running");
    den.with(&team_of_steps(vec![write("b", "quick")]), &["-y", "multi-chat", "The quick one"]).exits(0);
    den.foxden(&["journal"]).says("running        The slow one").says("unverified     The quick one");
    den.foxden(&["journal", "--prune", "0"]).exits(0).says("deleted: 1");
    live.signal(Signal::KILL);
    den.foxden(&["resume"]).exits(0).says(&id);
    assert_eq!([den.read("a"), den.read("b")], ["slow\n", "quick"]);
}

#[test]
fn runs_that_begin_at_the_same_moment_all_deliver() {
    let den = Den::repo(&[]);
    let models = ["a", "b", "c"].map(|name| team_of_steps(vec![write(name, name)]));
    for live in models.each_ref().map(|model| den.start(model, &["-y", "multi-chat", "Do the work"])) {
        live.finish().exits(0);
    }
    assert_eq!(den.git(&["status", "--porcelain"]), "?? a\n?? b\n?? c\n");
    den.foxden(&["status"]).says("Runs: 3, 3 unverified");
}

#[test]
fn pruning_keeps_the_latest_runs_whole_and_a_newer_store_is_refused_untouched() {
    let den = Den::folder(&[]);
    for name in ["a", "b", "c"] {
        den.with(&Model::steps(vec![write(name, name)]), &["-y", "run", name]).exits(0);
    }
    den.foxden(&["--plan", "journal", "--prune", "0"]).exits(2);
    den.foxden(&["journal", "--prune", "1"]).exits(0).says("deleted: 2");
    let state = Dirs::under(&den.home).project(&den.root);
    assert_eq!(state.join("store.git/refs/runs").read_dir().unwrap().count(), 1);
    assert_eq!(den.foxden(&["journal"]).stdout.lines().count(), 1);
    den.foxden(&["undo"]).exits(0);
    assert!(den.has("b") && !den.has("c"));

    let journal = state.join("journal.db");
    rusqlite::Connection::open(&journal).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let bytes = std::fs::read(&journal).unwrap();
    for args in [&["journal"][..], &["journal", "--prune"], &["status"], &["resume"], &["undo"], &["run", "d"]] {
        den.foxden(args).exits(2).says("error: cannot open").says("upgrade foxden");
    }
    assert_eq!(std::fs::read(&journal).unwrap(), bytes);
}

#[test]
fn a_model_that_gets_nowhere_is_warned_then_stopped_for_a_named_reason() {
    type Brain = fn(usize) -> Reply;
    let read = |step: usize| call("file_read", json!({"path": format!("missing{step}")}));
    let search = |step: usize| call("grep_search", json!({"pattern": format!("x{step}")}));
    let cases: [(&str, Brain, &str, &str); 8] = [
        ("", |_| shell("echo same"), "you are in a loop", "stuck in a loop"),
        ("", |step| shell(["echo a", "echo b"][step % 2]), "you are in a loop", "stuck in a loop"),
        ("", read, "calls keep failing", "steps in a row failed"),
        ("", |_| say(""), "reply was empty", "stalled"),
        ("", |_| say(&"Let me think about this again. ".repeat(200)), "kept repeating itself", "stalled"),
        ("max_iterations = 5", search, "budget of steps", "step budget of 5"),
        ("token_budget = 9000", search, "budget of tokens", "token budget of 9000"),
        ("time_budget_secs = 2", |_| shell("sleep 600"), "", "time budget of 2 s"),
    ];
    for (shape, (setting, brain, warning, reason)) in SHAPES.iter().flat_map(|shape| cases.map(|case| (shape, case))) {
        let (den, model) = (Den::repo(&[]), team(move |request| brain(request.step)));
        den.configure(&format!("[agent]\n{setting}"));
        den.with(&model, &["-y", shape, "Do the work"]).exits(1).says(reason);
        let requests = model.requests();
        assert!(requests.len() <= 40, "{shape}, {reason}: {} requests", requests.len());
        assert!(model.told("coder").contains(warning), "{shape}, {reason}");
        assert!(requests.iter().all(|request| request.body["messages"].to_string().matches("Warning:").count() <= 1));
    }
}

#[test]
fn testing_again_after_each_edit_is_no_loop() {
    let model = team(|request| match request.step {
        20.. => done(),
        step if step % 2 == 0 => write("a", &step.to_string()),
        _ => shell("echo 1 failed"),
    });
    Den::folder(&[]).with(&model, &["-y", "run", "Do the work"]).exits(0);
    assert!(!model.told("coder").contains("Warning"));
}

#[test]
fn an_agent_killed_through_the_library_comes_back_and_its_command_does_not() {
    let (den, nap) = (Den::repo(&[]), Nap::unique());
    let model = team_of_steps(vec![shell(&format!("echo 1 >> a; {}", nap.0))]);
    den.configure(&format!("mode = \"yolo\"\nendpoint = \"{}\"", model.url));
    let project = Project::load(&den.root, Dirs::under(&den.home), None, Layer::default()).unwrap();
    let (mut restarted, mut verdict) = (Vec::new(), None);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut run = Launch::new(project).start(Shape::Swarm, "Do the work").await.unwrap();
        while let Some(entry) = run.next().await {
            match &entry.event {
                Event::Calling { agent, .. } => {
                    nap.wait_for(1);
                    run.send(Command::Kill(agent.clone()));
                    nap.wait_until_gone();
                }
                Event::Restarted { actor, .. } => restarted.push(actor.clone()),
                Event::Ended(summary) => verdict = Some(summary.verdict),
                _ => {}
            }
        }
    });
    assert_eq!((restarted, verdict), (vec!["coder-2".to_owned()], Some(Verdict::Unverified)));
    assert_eq!((den.read("a"), steps(&model)), ("1\n".into(), vec![0, 1]));
}

#[test]
fn a_tree_that_gives_way_says_so_and_can_be_resumed() {
    let always = |actor: &str| (1..=6).map(|pass| format!("{actor}:{pass}")).collect::<Vec<_>>().join(",");
    for (chaos, words) in [
        ("root:2".into(), "root supervisor crashed"),
        (always("journal"), "the journal keeps failing"),
        (always("merge"), "injected fault at merge:6"),
    ] {
        let (den, model) = (Den::repo(&[]), team_of_steps(vec![write("a", "")]));
        let mut command = den.command(&["--endpoint", &model.url, "-y", "multi-chat", "Do the work"]);
        Ran::from(command.env("FOXDEN_CHAOS", chaos).output().unwrap()).exits(1).says("aborted").says(words);
        den.foxden(&["resume"]).exits(0);
        assert!(den.has("a"));
    }
}

#[test]
fn an_agents_last_crash_does_not_undo_the_work_that_it_had_just_finished() {
    // The Architect's loop begins five times: to be briefed, to ask, to call, to finish and to rest.
    let (den, model) = (Den::repo(&[]), team_of_steps(vec![write("a", "")]));
    let mut command = den.command(&["--endpoint", &model.url, "-y", "multi-chat", "Do the work"]);
    let chaos = "agent:1,agent:2,agent:3,agent:4,agent:5,agent:10";
    Ran::from(command.env("FOXDEN_CHAOS", chaos).output().unwrap()).exits(0).says("landed        work");
}

#[test]
fn a_setup_that_was_cut_off_or_failed_runs_again() {
    let (den, nap) = (Den::repo(&[(".gitignore", "tried\nready\n")]), Nap::unique());
    let model = team_of_steps(vec![shell("cp ready a")]);
    let setup = format!("test -f tried || {{ touch tried; {}; }}; echo set up > ready", nap.0);
    den.configure(&format!("[swarm]\nsetup = \"{setup}\""));
    let live = den.start(&model, &["-y", "multi-chat", "Do the work"]);
    nap.wait_for(1);
    live.signal(Signal::KILL);
    den.write("tried", "");
    den.foxden(&["resume"]).exits(0);
    assert_eq!(den.read("a"), "set up\n");

    den.configure("[swarm]\nsetup = \"cat ready\"");
    den.with(&model, &["-y", "multi-chat", "Do the work"]).exits(1).says("setup command `cat ready` failed");
    den.write("ready", "at last");
    den.foxden(&["resume"]).exits(0);
    assert_eq!(den.read("a"), "at last");
}

#[test]
fn a_worker_gets_the_users_branch_and_listed_files_but_no_shared_target_and_its_commits_count() {
    let den = Den::repo(&[(".gitignore", ".env\n")]);
    den.git(&["checkout", "-qb", "feature"]);
    den.write("ahead", "");
    den.git(&["add", "ahead"]);
    den.git(&["commit", "-qm", "Go ahead of main"]);
    den.write(".env", "PORT=1");
    den.configure("[swarm]\ncopy = [\".env\"]");
    let work = "echo ahea? .en? \"[$CARGO_TARGET_DIR]\" > a; git checkout -q --detach; git add a; git commit -qm Hide";
    let model = team_of_steps(vec![shell(work)]);
    let mut command = den.command(&["--endpoint", &model.url, "-y", "multi-chat", "--check", "test -s .env", "Work"]);
    let ran = Ran::from(command.env("CARGO_TARGET_DIR", den.root.with_file_name("target")).output().unwrap());
    ran.exits(0).says("at the start, the checks pass");
    assert!(model.told("coder").contains("[exit 0]"));
    assert_eq!(den.read("a"), "ahead .env []\n");
}
