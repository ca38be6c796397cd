//! Crashes actors and kills the whole process at random points in a swarm. Every round must end the same way.
//!
//! `FOXDEN_CHAOS_ROUNDS` sets the number of rounds. A round's seed fixes its faults, but not the timing between threads.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Each kind of actor, with about how often a whole run passes its crash points.
const ACTORS: [(&str, u32); 6] =
    [("agent", 50), ("toolbox", 10), ("merge", 7), ("coordinator", 11), ("pool", 35), ("journal", 70)];
/// About how many events a whole run shows.
const EVENTS: usize = 80;

/// Each writer appends to its log, so a command that ran twice would show in the tree.
fn team(nap: &Nap) -> Model {
    let nap = nap.0.clone();
    Model::new(move |request| {
        let (id, shell) = (&request.task, |command| call("shell_exec", json!({"command": command})));
        match &*request.role {
            "architect" => {
                plan(&[task("a", &["a.*"], &[]), task("b", &["b.*"], &[]), task("c", &["c.*"], &["a", "b"])])
            }
            "reviewer" => approve(),
            _ if request.step == 0 => shell(format!("{nap} & echo ran >> {id}.log")),
            _ if request.news.contains("was not run again") => {
                shell(format!("grep -qs ran {id}.log || echo ran >> {id}.log"))
            }
            _ if request.news.contains("[exit") => write(&format!("{id}.txt"), id),
            _ => done(),
        }
    })
}

/// Plays one round, and gives the number of times that the process was stopped and that an actor was restarted.
fn round(seed: u64) -> (usize, usize) {
    let (mut dice, nap) = (fastrand::Rng::with_seed(seed), Nap::unique());
    let (den, model) = (Den::repo(&[("mine", "committed")]), team(&nap));
    den.write("mine", "uncommitted");
    let (mut replies, mut story, mut stops) = (HashMap::<String, usize>::new(), format!("round {seed}\n"), 0);
    let kills = dice.usize(1..=3);
    for life in 0..=kills {
        let start = ["-y", "multi-chat", "--check", "test -f mine", "Do the work"];
        let mut command = den.command(if life == 0 { &start } else { &["resume"] });
        let faults = (0..4).map(|_| {
            let (actor, passes) = ACTORS[dice.usize(..ACTORS.len())];
            format!("{actor}:{}", dice.u32(1..=passes / (life as u32 + 1)))
        });
        let (faults, asked) = (faults.collect::<Vec<_>>().join(","), model.requests().len());
        let mut live = Live::new(command.args(["--endpoint", &model.url]).env("FOXDEN_CHAOS", &faults));
        let ran = if life < kills {
            std::iter::from_fn(|| live.event()).take(dice.usize(1..=EVENTS / (life + 1))).for_each(drop);
            std::thread::sleep(Duration::from_micros(dice.u64(..20_000)));
            live.signal(if dice.u8(..5) == 0 { Signal::INT } else { Signal::KILL })
        } else {
            live.finish()
        };
        story += &format!("life {life}, {faults}:\n{}", ran.text);
        for request in model.requests()[asked..].iter().filter(|request| !request.agent.is_empty()) {
            let finished = replies.get(&request.agent).copied().unwrap_or(0);
            assert!(request.step >= finished, "{} sent a finished request again in {story}", request.agent);
        }
        for reply in ran.events("replied") {
            *replies.entry(reply["agent"].as_str().unwrap().into()).or_default() += 1;
        }
        if ran.code == Some(0) {
            break;
        }
        assert!(life < kills && matches!(ran.code, None | Some(130)), "{story}");
        stops += 1;
    }

    let status = " M mine\n?? a.log\n?? a.txt\n?? b.log\n?? b.txt\n?? c.log\n?? c.txt\n";
    assert_eq!(den.git(&["status", "--porcelain", "--ignored"]), status, "{story}");
    let tree = ["mine", "a.log", "b.log", "c.log", "a.txt", "b.txt", "c.txt"].map(|path| den.read(path));
    assert_eq!(tree, ["uncommitted", "ran\n", "ran\n", "ran\n", "a", "b", "c"], "{story}");
    assert_eq!(den.git(&["rev-list", "--count", "--branches=foxden/*"]).trim(), "5", "{story}");
    assert!(den.worktrees().is_empty(), "{story}");
    nap.wait_until_gone();

    let journal = den.foxden(&["--json", "journal", ""]).exits(0);
    let landings = journal.events("landed").into_iter().map(|event| event["landings"].as_array().unwrap().len());
    let commands = journal.events("calling").into_iter().filter(|event| event["effect"] == "command");
    let results = journal.events("called").into_iter().filter(|event| event["tool"] == "shell_exec");
    assert_eq!(commands.count(), results.count(), "a command began twice in {story}");
    assert_eq!(
        (landings.sum(), journal.events("touched").len(), journal.events("delivered").len()),
        (3, 1, 1),
        "{story}"
    );
    assert_eq!(journal.events("ended").last().unwrap()["verdict"], "verified", "{story}");
    (stops, journal.events("restarted").len())
}

#[test]
fn every_round_ends_in_the_same_tree_with_nothing_done_twice_and_nothing_left() {
    let rounds: u64 = std::env::var("FOXDEN_CHAOS_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    // Rounds that compete for the processor meet more orders of events.
    let played: Vec<_> = std::thread::scope(|scope| {
        let lanes =
            [0, 1, 2, 3].map(|first| scope.spawn(move || (first..rounds).step_by(4).map(round).collect::<Vec<_>>()));
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    let (stops, restarts) = played.iter().fold((0, 0), |sum, round| (sum.0 + round.0, sum.1 + round.1));
    println!("{rounds} rounds: the process was stopped {stops} times, and actors were restarted {restarts} times");
    assert!(stops > 0);
}
