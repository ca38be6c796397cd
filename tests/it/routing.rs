//! Routing, the quality gate and learning, in the gateway and in runs.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use foxden::pool::route::{Candidate, Learnt, Level, Note, Topic};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::gateway::{asking, delta, tools, with};
use crate::support::*;

const EASY: &str = "Fix a typo in the comment";
const HARD: &str = "Redesign the architecture to end the deadlock";

fn pair(small: &Model, large: &Model, more: &str) -> String {
    small.entry("model = \"coder-3b\"") + &large.entry(&format!("model = \"coder-70b\"\n{more}"))
}

fn author(served: &Served, request: &Value) -> String {
    served.chat(request).json(200)["model"].as_str().unwrap().into()
}

#[test]
fn a_task_is_classified_by_its_words() {
    for (text, kind, level) in [
        ("Hi!", "chat", Level::Easy),
        ("What does this regex do?", "explain", Level::Easy),
        ("Rename `x` to `count`", "refactor", Level::Easy),
        ("Add an address field", "code", Level::Medium),
        ("Write tests with mocks", "test", Level::Medium),
        ("Debug the intermittent crash", "debug", Level::Hard),
        (HARD, "debug", Level::Hard),
    ] {
        let topic = Topic::of(text);
        assert_eq!((&*topic.kind, topic.level), (kind, level), "{text}");
    }
}

#[test]
fn work_goes_by_difficulty_unless_it_is_pinned_or_under_way() {
    let (den, [small, large]) = (Den::folder(&[]), [(); 2].map(|()| Model::steps(vec![])));
    let served = den.serve(&pair(&small, &large, ""), &[]);
    assert_eq!(author(&served, &with(asking(HARD), json!({"model": "coder-3b"}))), "coder-3b");
    assert_eq!(author(&served, &asking(EASY)), "coder-3b");
    let turns = [("user", EASY), ("assistant", "Other words"), ("user", HARD)]
        .map(|(role, text)| json!({"role": role, "content": text}));
    assert_eq!(author(&served, &json!({"messages": turns})), "coder-3b");
    let named = |text| {
        served.send("POST /v1/chat/completions", &["X-Conversation-Id: 7"], &asking(text)).json(200)["model"].take()
    };
    assert_eq!([named(HARD), named(EASY)], ["coder-70b", "coder-70b"]);
    served.live.signal(Signal::TERM).exits(0);
    den.foxden(&["status"]).says("last chose coder-70b for a hard").says("deadlock").says("coder-3b: score");
}

#[test]
fn each_flaw_escalates_to_a_stronger_model() {
    let schema = json!({"type": "object", "properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"], "$defs": {"n": {"maximum": 3}}});
    let format = json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}});
    let cases = [
        (say(" \n"), json!({})),
        (Reply { finish: Some("length"), ..say("Half") }, json!({})),
        (Reply { events: vec![delta(json!({"content": "I will try again. ".repeat(400)}))], ..say("") }, json!({})),
        (call("erase", json!({})), json!({"tools": tools()})),
        (call("read", json!({"file": "a"})), json!({"tools": tools()})),
        (say("{\"n\": 4}"), format),
        (say("\n"), json!({"stream": true})),
    ];
    let large = Model::new(|_| say("{\"n\": 3}"));
    for (reply, more) in cases {
        let (den, small) = (Den::folder(&[]), Model::new(move |_| reply.clone()));
        let heard = den.serve(&pair(&small, &large, ""), &[]).chat(&with(asking(EASY), more.clone()));
        let text = heard.joined("/choices/0/message/content") + &heard.joined("/choices/0/delta/content");
        assert_eq!((&*text, small.requests().len()), ("{\"n\": 3}", 1), "{more}");
    }
}

#[test]
fn one_model_gets_three_attempts_and_a_cap_is_no_flaw() {
    let (den, model) = (Den::folder(&[]), Model::new(|_| Reply { finish: Some("length"), ..say("Half") }));
    let served = den.serve(&model.entry(""), &[]);
    let heard = served.chat(&asking("Go"));
    assert_eq!((heard.header("x-foxden-flaw"), &*heard.text(), model.requests().len()), ("cut off", "Half", 3));
    served.chat(&with(asking("Go"), json!({"max_tokens": 1}))).json(200);
    served.chat(&with(asking("Go"), json!({"stream": true})));
    assert_eq!(model.requests().len(), 5);
}

#[test]
fn outcomes_move_the_ranking_and_outlast_a_restart() {
    let (den, small, large) = (Den::folder(&[]), Model::new(|_| say("")), Model::steps(vec![]));
    let served = den.serve(&pair(&small, &large, ""), &[]);
    (0..6).for_each(|_| assert_eq!(author(&served, &asking(EASY)), "coder-70b"));
    served.live.signal(Signal::TERM).exits(0);
    let (tries, served) = (small.requests().len(), den.serve(&pair(&small, &large, ""), &[]));
    author(&served, &asking(EASY));
    assert!(tries <= 2 && small.requests().len() == tries);
    author(&served, &asking("Hello"));
    assert_eq!(small.requests().len(), tries + 1, "another type of task is judged apart");
}

#[test]
fn a_rate_limit_cools_a_backend_down() {
    let limited = Reply { error: Some((429, json!({"error": "slow down"}))), retry_after: Some(600), ..done() };
    let (den, small, large) = (Den::folder(&[]), Model::new(move |_| limited.clone()), Model::steps(vec![]));
    let served = den.serve(&pair(&small, &large, ""), &[]);
    (0..2).for_each(|_| assert_eq!(author(&served, &asking(EASY)), "coder-70b"));
    let pinned = served.chat(&with(asking(EASY), json!({"model": "coder-3b"})));
    assert_eq!((pinned.status, pinned.header("retry-after").is_empty(), small.requests().len()), (429, false, 1));
}

#[test]
fn work_leaves_the_machine_only_by_consent_and_never_when_it_is_easy() {
    let (small, large) =
        (Model::new(|request| say(if request.news == HARD { "" } else { "Done." })), Model::steps(vec![]));
    for (consent, expected) in [(false, "coder-3b"), (true, "coder-70b")] {
        let den = Den::folder(&[]);
        let served = den.serve(&format!("route_to_hosted = {consent}\n{}", pair(&small, &large, "hosted = true")), &[]);
        assert_eq!([author(&served, &asking(EASY)), author(&served, &asking(HARD))], ["coder-3b", expected]);
        assert_eq!(large.requests().len(), usize::from(consent));
    }
}

#[test]
fn failing_checks_count_against_a_model_and_bring_in_a_stronger_one() {
    let steps = AtomicUsize::new(0);
    let (small, large) = (
        Model::steps(vec![write("note.txt", "x")]),
        Model::new(move |_| if steps.fetch_add(1, SeqCst) == 0 { fix_calc() } else { done() }),
    );
    let den = Den::folder(&CALC);
    den.configure(&pair(&small, &large, ""));
    den.foxden(&["-y", "--check", "grep -q 'a + b' calc.py", "run", "Fix a typo in calc.py"]).exits(0);
    assert_eq!([small.requests().len(), large.requests().len()], [2, 2]);
    den.foxden(&["status"]).says("coder-3b passed 0 of 1, coder-70b passed 1 of 1");
}

#[test]
fn a_run_with_one_model_learns_and_repeats_nothing() {
    let (den, model) = (Den::folder(&CALC), Model::steps(vec![fix_calc()]));
    den.with(&model, &["-y", "--check", "true", "run", "Fix add"]).exits(0);
    assert!(model.requests().len() == 2 && !den.home.join("state/routing.json").exists());
}

/// Prints its figures with `--nocapture`. The models are simulated: each is a chance of success.
#[test]
fn simulated_routing_finds_the_better_model_and_recovers_when_that_changes() {
    const SEEDS: u64 = 100;
    const PHASE: usize = 200;
    let topic = Topic::of("Implement the parser");
    for (name, skills) in [("the better looks the same", [0.5, 0.5]), ("the better looks weaker", [0.6, 0.4])] {
        let models = [0, 1].map(|at| Candidate { model: at.to_string(), skill: skills[at], hosted: false });
        let mut right = [0; 2 * PHASE];
        for seed in 0..SEEDS {
            let (mut random, mut learnt) = (fastrand::Rng::with_seed(seed), Learnt::default());
            for (step, right) in right.iter_mut().enumerate() {
                let (better, ranking) = (usize::from(step < PHASE), learnt.rank(&topic, false, models.to_vec()));
                // An idle pool takes the first of those that are favoured.
                let chosen = models.iter().position(|it| ranking.favours(&it.model)).unwrap();
                let passed = random.f64() < if chosen == better { 0.9 } else { 0.5 };
                learnt.apply(&Note::Outcome(models[chosen].clone(), topic.clone(), passed));
                *right += u64::from(chosen == better);
            }
        }
        for (phase, right) in ["at first", "after the swap"].iter().zip(right.chunks(PHASE)) {
            let found = right.iter().position(|count| *count >= SEEDS * 8 / 10).unwrap_or(PHASE);
            let share = right[PHASE / 2..].iter().sum::<u64>() * 100 / (SEEDS * PHASE as u64 / 2);
            println!("{name}, {phase}: right for 80% of seeds after {found} tasks, and {share}% of the last 100");
            assert!(found <= 50 && share >= 85);
        }
    }
}
