//! Workers, brokers and coordinators that die, stall or come back late.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use super::rig::*;
use crate::support::*;

/// A redelivery time that no test waits for.
const NEVER: u32 = 3600;

#[test]
fn every_task_lands_once_though_a_worker_is_killed_and_the_broker_restarts() {
    let Some(mut nats) = Nats::start() else { return };
    let (ids, hold, den) = (["a", "b", "c", "d", "e"], Hold::default(), project(4));
    let (head, hands) = (leader(&ids), marker("once", Some(&hold)));
    let workers = ["one", "two", "three"].map(|name| Daemon::worker(name, &hands, &nats.flag()));
    let mut run = den.start(&head, &swarm(&nats.flag()));
    hold.wait_for(3);
    workers[0].signal(Signal::KILL);
    nats.restart(|_| {
        until(&mut run, "lost the NATS server");
        hold.release();
    });
    run.finish().exits(0);
    assert_eq!(landed(&den), ids);
    assert!(ids.iter().all(|id| den.read(&format!("{id}.txt")) == "once\n"));
    journal(&den, &[]).says("one has fallen silent");
    assert_eq!(nats.streams(), 0);
}

#[test]
fn orders_that_the_broker_has_lost_are_offered_again() {
    let Some(mut nats) = Nats::start() else { return };
    let (hold, den, head) = (Hold::default(), project(NEVER), leader(&["a"]));
    let hands = marker("once", Some(&hold));
    let worker = Daemon::worker("one", &hands, &nats.flag());
    let run = den.start(&head, &swarm(&nats.flag()));
    hold.wait_for(1);
    nats.restart(|nats| std::fs::remove_dir_all(nats.store()).unwrap());
    worker.wait_for("dropped a task");
    hold.release();
    run.finish().exits(0).says("a is offered again");
    assert_eq!(den.read("a.txt"), "once\n");
}

#[test]
fn a_worker_that_comes_back_late_is_ignored() {
    let Some(nats) = Nats::start() else { return };
    let (first, second, den, head) = (Hold::default(), Hold::default(), project(3), leader(&["a"]));
    let (slow, quick) = (marker("late", Some(&first)), marker("timely", Some(&second)));
    let late = Daemon::worker("late", &slow, &nats.flag());
    let run = den.start(&head, &swarm(&nats.flag()));
    first.wait_for(1);
    late.signal(Signal::STOP);
    let _timely = Daemon::worker("timely", &quick, &nats.flag());
    second.wait_for(1);
    first.release();
    late.signal(Signal::CONT);
    late.wait_for("dropped a task");
    drop(late);
    second.release();
    run.finish().exits(0);
    assert_eq!((den.read("a.txt"), landed(&den)), ("timely\n".into(), vec!["a".into()]));
}

#[test]
fn a_worker_that_is_told_to_stop_hands_its_task_back_at_once() {
    let Some(nats) = Nats::start() else { return };
    let (hold, den, head) = (Hold::default(), project(NEVER), leader(&["a"]));
    let (stuck, hands) = (marker("first", Some(&hold)), marker("second", None));
    let mut first = Daemon::worker("first", &stuck, &nats.flag());
    let run = den.start(&head, &swarm(&nats.flag()));
    hold.wait_for(1);
    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0), "{}", first.log());
    assert_eq!(std::fs::read_dir(first.den.home.join("cache/worker")).unwrap().count(), 0);
    let _second = Daemon::worker("second", &hands, &nats.flag());
    run.finish().exits(0).says("worker first handed it back");
    assert_eq!(den.read("a.txt"), "second\n");
    hold.release();
}

#[test]
fn a_worker_whose_model_fails_takes_no_task_until_it_answers() {
    let Some(nats) = Nats::start() else { return };
    let (down, den, head) = (Arc::new(AtomicBool::new(true)), project(NEVER), leader(&["a"]));
    let is_down = down.clone();
    let hands = Model::new(move |request| match request.step {
        _ if is_down.load(SeqCst) => Reply { error: Some((500, json!({"error": "on fire"}))), ..done() },
        0 => write("a.txt", "a"),
        _ => done(),
    });
    let _worker = Daemon::worker("one", &hands, &nats.flag());
    let mut run = den.start(&head, &swarm(&nats.flag()));
    until(&mut run, "handed it back");
    until(&mut run, "no workers");
    down.store(false, SeqCst);
    let ran = run.finish().exits(0);
    assert_eq!((ran.events("placed").len(), den.read("a.txt")), (2, "a".into()));
}

#[test]
fn a_resumed_coordinator_takes_up_what_workers_did_meanwhile() {
    let Some(nats) = Nats::start() else { return };
    let (hold, den, head) = (Hold::default(), project(NEVER), leader(&["a", "b"]));
    let hands = marker("once", Some(&hold));
    let worker = Daemon::worker("one", &hands, &nats.flag());
    let mut run = den.start(&head, &swarm(&nats.flag()));
    until(&mut run, r#""tool":"shell_exec""#);
    hold.wait_for(1);
    run.signal(Signal::KILL);
    hold.release();
    worker.wait_for("done: ");
    den.foxden(&["resume"]).exits(0);
    assert_eq!([den.read("a.txt"), den.read("b.txt")], ["once\n", "once\n"]);
    let events = journal(&den, &["--json"]);
    let calls = events.events("called").into_iter().filter(|event| event["tool"] == "shell_exec");
    assert_eq!((calls.count(), events.events("placed").len(), nats.streams()), (2, 2, 0));
}

#[test]
fn an_interrupted_run_frees_its_workers_and_can_be_resumed() {
    let Some(nats) = Nats::start() else { return };
    let (hold, den, head) = (Hold::default(), project(NEVER), leader(&["a"]));
    let hands = marker("once", Some(&hold));
    let worker = Daemon::worker("one", &hands, &nats.flag());
    let run = den.start(&head, &swarm(&nats.flag()));
    hold.wait_for(1);
    run.signal(Signal::INT).exits(130);
    assert_eq!(nats.streams(), 0);
    worker.wait_for("dropped a task");
    hold.release();
    den.foxden(&["resume"]).exits(0);
    assert_eq!(den.read("a.txt"), "once\n");
}

#[test]
fn a_worker_on_which_the_checks_cannot_pass_leaves_the_run_to_others() {
    let Some(nats) = Nats::start() else { return };
    let (den, head, hands) = (project(NEVER), leader(&["a"]), marker("once", None));
    // Its own set-up breaks the check on one worker.
    let (lacking, sound) = (Den::folder(&[]), Den::folder(&[]));
    lacking.write_home("config.toml", "[swarm]\nsetup = 'touch lacking'");
    let _lacking = Daemon::worker_in(lacking, "lacking", &hands, &nats.flag());
    let mut run = den.start(&head, &swarm(&[&nats.flag()[..], &["--check", "test ! -e lacking"]].concat()));
    until(&mut run, "worker lacking takes no more of this run: this machine lacks something");
    let _sound = Daemon::worker_in(sound, "sound", &hands, &nats.flag());
    let ran = run.finish().exits(0);
    assert_eq!((ran.events("placed").len(), den.read("a.txt")), (2, "once\n".into()));
}

#[test]
fn a_worker_gives_up_on_a_run_whose_every_order_fails_there() {
    let Some(nats) = Nats::start() else { return };
    let (den, head) = (project(NEVER), leader(&["a"]));
    let refusal = || Reply { error: Some((401, json!({"error": "not for coders"}))), ..done() };
    let hands = Model::new(move |request| if request.role.is_empty() { done() } else { refusal() });
    let _worker = Daemon::worker("one", &hands, &nats.flag());
    let mut run = den.start(&head, &swarm(&nats.flag()));
    until(&mut run, "worker one takes no more of this run");
    until(&mut run, "no workers");
    assert_eq!(run.signal(Signal::INT).exits(130).events("placed").len(), 3);
}

#[test]
fn finished_work_is_applied_without_the_broker_and_its_journal_has_no_secret() {
    let Some(nats) = Nats::start() else { return };
    let (den, head) = (project(NEVER), leader(&["a"]));
    den.write(".env", "DB_PASSWORD=correct-horse-battery\n");
    den.write("notes.md", "It is correct-horse-battery\n");
    let hands = Model::steps(vec![shell("cat notes.md"), write("a.txt", "a")]);
    let _worker = Daemon::worker("one", &hands, &nats.flag());
    den.with(&head, &[&["multi-chat", "Do the work"], &nats.flag()[..]].concat()).exits(6);
    drop(nats);
    den.foxden(&["resume", "-y"]).exits(0);
    assert_eq!(den.read("a.txt"), "a");
    let journal = journal(&den, &["--json"]).stdout;
    assert!(journal.contains("It is ") && !journal.contains("correct-horse"), "{journal}");
}
