//! Workers on a real NATS server: the work, its return, and what the coordinator refuses.

mod access;
mod bundles;
mod failures;
mod rig;

use std::sync::Arc;

use foxden::cluster::{Access, Dispatcher};
use foxden::config::{Dirs, Layer, Project};
use foxden::protocol::{Command, Event, Shape};
use foxden::swarm::Launch;
use rig::*;
use serde_json::json;

use crate::support::*;

#[test]
fn workers_write_with_their_own_model_and_never_see_denied_files() {
    let Some(nats) = Nats::start() else { return };
    let den = Den::repo(&[(".env", "TOKEN=hunter2-hunter2"), ("plans.key", "ours"), ("notes.md", "theirs")]);
    den.configure("[safety]\ndenied_paths = [\"*.key\"]");
    den.write("unsaved.txt", "unsaved\n");
    // Both the bundle and the event are larger than a message can be.
    let large: String = std::iter::repeat_with(fastrand::alphanumeric).take(1_600_000).collect();
    let content = large.clone();
    let hands = Model::with(4_000_000, axum::Router::new(), move |request| match (&*request.task, request.step) {
        ("a", 0) => shell("(ls -A; git log --all -p; cat unsaved.txt) > /tmp/seen; mv /tmp/seen a.txt"),
        ("b", 0) => write("b.txt", &content),
        _ => done(),
    });
    let home = Den::folder(&[]);
    home.configure("[safety]\ndenied_paths = [\"notes.md\"]");
    let (worker, head) = (Daemon::worker_in(home, "far", &hands, &nats.flag()), leader(&["a", "b"]));
    let args = swarm(&["--nats", &nats.url, "--check", "test -s a.txt"]);
    den.with(&head, &args).exits(0).says("@far  shell_exec").says(", verified");

    let seen = den.read("a.txt");
    assert!(seen.contains("unsaved") && ![".env", "hunter2", "ours", "theirs"].iter().any(|it| seen.contains(it)));
    assert!(den.read("b.txt") == large && den.has(".env") && den.has("plans.key") && den.has("notes.md"));
    assert!(head.requests().iter().all(|request| request.role != "coder"));
    assert!(hands.requests().iter().all(|request| request.role == "coder" && request.agent.starts_with("coder-")));
    journal(&den, &[]).says("is on worker far");
    let run = den.foxden(&["journal"]).stdout[..8].to_owned();
    den.foxden(&["dashboard", &run, "--json"]).exits(0).says(r#""worker":"far""#);
    assert_eq!(nats.streams(), 0);
    let kept = || std::fs::read_dir(worker.den.home.join("cache/worker")).unwrap().count();
    eventually("the worker has deleted the run's files", || kept() == 1);
}

#[test]
fn a_change_comes_back_after_a_vote_a_conflict_or_a_failed_check() {
    let Some(nats) = Nats::start() else { return };
    let tasks = [task("a", &["a.txt"], &[]), task("b", &["b.txt"], &[])];
    let head = Model::new(move |request| match &*request.role {
        "architect" => plan(&tasks),
        _ if request.news.contains("+rude") => call("vote", json!({"approve": false, "reason": "Be polite."})),
        _ => approve(),
    });
    let hands = Model::new(|request| match (&*request.task, request.step) {
        ("a", 0) => shell("echo rude > a.txt; echo a > shared.txt"),
        ("b", 0) => shell("echo b > b.txt; echo b > shared.txt; touch only-here"),
        _ if request.news.contains("Be polite") => shell("sed -i.old s/rude/kind/ a.txt; rm a.txt.old"),
        _ if request.news.contains("merge conflict") => shell("printf 'a\\nb\\n' > shared.txt"),
        _ if request.news.contains("fails") && request.task == "b" => shell("rm only-here"),
        _ => done(),
    });
    let _workers = ["one", "two"].map(|name| Daemon::worker(name, &hands, &nats.flag()));
    let den = Den::repo(&[("shared.txt", "nobody\n")]);
    // Only the coordinator has this variable, so only there does the check fail.
    let check = r#"! { [ -n "$STRICT" ] && [ -e only-here ]; }"#;
    let mut command = den.command(&swarm(&["--nats", &nats.url, "--endpoint", &head.url, "--check", check]));
    Ran::from(command.env("STRICT", "1").output().unwrap()).exits(0);
    assert_eq!([den.read("a.txt"), den.read("b.txt"), den.read("shared.txt")], ["kind\n", "b\n", "a\nb\n"]);
    assert!(!den.has("only-here") && hands.told("coder").contains("<<<<<<<"));
}

#[test]
fn the_coordinator_returns_links_out_and_other_tasks_files() {
    let Some(nats) = Nats::start() else { return };
    let hold = Hold::default();
    let (for_a, for_b) = (hold.clone(), hold.clone());
    let hands = Model::new(move |request| match (&*request.task, request.step) {
        ("a", 0) => write("b.txt", "by a tool"),
        ("a", 1) => shell("ln -s ../outside up; ln -s .env keys; ln -s a.txt fine; touch a.txt b.txt"),
        ("a", _) if request.news.contains("Not done yet") => {
            for_a.release();
            shell("rm up keys b.txt")
        }
        ("b", 0) => {
            for_b.wait();
            write("b.txt", "b")
        }
        _ => done(),
    });
    let (den, _worker) = (Den::repo(&[]), Daemon::worker("one", &hands, &["--nats", &nats.url, "-n", "2"]));
    den.with(&leader(&["a", "b"]), &swarm(&nats.flag())).exits(0);
    let told = hands.told("coder");
    for fault in ["refused: b.txt is outside your scope", "up links to", "keys links to", "b.txt belongs to task `b`"] {
        assert!(told.contains(fault), "`{fault}` is not in:\n{told}");
    }
    assert!(den.root.join("fine").is_symlink() && !den.root.join("up").is_symlink() && den.read("b.txt") == "b");
}

#[test]
fn two_runs_share_a_broker_and_its_workers() {
    let Some(nats) = Nats::start() else { return };
    let (hold, head) = (Hold::default(), leader(&["a"]));
    let hands = marker("once", Some(&hold));
    let _worker = Daemon::worker("one", &hands, &["--nats", &nats.url, "-n", "2"]);
    let dens = [project(15), project(15)];
    let runs = dens.each_ref().map(|den| den.start(&head, &swarm(&nats.flag())));
    hold.wait_for(2);
    hold.release();
    runs.into_iter().for_each(|run| drop(run.finish().exits(0)));
    assert!(dens.iter().all(|den| den.read("a.txt") == "once\n") && nats.streams() == 0);
}

#[test]
fn an_agent_on_a_worker_hears_the_user() {
    let Some(nats) = Nats::start() else { return };
    let (head, den) = (leader(&["a"]), project(15));
    let hands = Model::new(|request| match request.body["messages"].to_string().contains("Write it now") {
        false => shell(&format!("sleep 0.3; echo {}", request.step)),
        true if request.news.contains("Write it now") => write("a.txt", "heard"),
        true => done(),
    });
    let _worker = Daemon::worker("one", &hands, &nats.flag());
    let mut flags = Layer::default();
    flags.set("endpoint", &*head.url);
    flags.set("mode", "yolo");
    let mut project = Project::load(&den.root, Dirs::under(&den.home), None, flags).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let broker = Access { url: Some(nats.url.clone()), ..Access::default() }.connect(&mut project).await.unwrap();
        let mut launch = Launch::new(project);
        launch.remote = Some(Arc::new(Dispatcher::new(broker)));
        let mut run = launch.start(Shape::Swarm, "Do the work").await.unwrap();
        while let Some(entry) = run.next().await {
            if let Event::Placed { agent, .. } = &entry.event {
                run.send(Command::Steer(agent.clone(), "Write it now".into()));
            }
        }
    });
    assert_eq!(den.read("a.txt"), "heard");
}
