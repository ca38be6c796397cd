//! The window, compaction and memory.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use serde_json::json;

use crate::support::*;

const TASK: &str = "Find the walrus";
const READS: usize = 40;

fn large_files() -> Den {
    let den = Den::folder(&[]);
    for file in 0..READS {
        let lines = (0..5000).map(|line| format!("total_{file} = compute(alpha, beta) + {line:05}\n"));
        den.write(&format!("data/{file}.txt"), lines.collect::<String>());
    }
    den
}

fn read(file: usize) -> Reply {
    call("file_read", json!({"path": format!("data/{file}.txt")}))
}

/// A model that takes notes, reads every file, and answers requests for a summary with `summary`.
fn reader(window: usize, summary: Reply) -> Model {
    let steps = AtomicUsize::new(0);
    Model::with(window, Router::new(), move |request| match request.role.is_empty() {
        true => summary.clone(),
        false => match steps.fetch_add(1, SeqCst) {
            0 => call("working_memory", json!({"plan": "read it all", "facts": ["the key is under the mat"]})),
            step @ ..=READS => read(step - 1),
            _ => done(),
        },
    })
}

#[test]
fn forty_large_reads_fit_a_small_window_with_the_task_and_the_notes() {
    let den = large_files();
    let failure = Reply { error: Some((400, json!({"error": "no"}))), ..done() };
    for (window, summary, most) in [(8192, say("Read some."), 12), (4096, say("Read some."), 20), (4096, failure, 20)] {
        let model = reader(window, summary);
        let ran = den.with(&model, &["--json", "run", TASK]).exits(0);
        let (requests, summaries): (Vec<_>, Vec<_>) = model.requests().into_iter().partition(|r| r.role == "coder");
        assert_eq!(requests.len(), READS + 2, "no request overflows");
        for (step, request) in requests.iter().enumerate().skip(2) {
            let text = request.body["messages"].to_string();
            assert!(text.contains(TASK) && text.contains("the key is under the mat"), "{text}");
            assert!(request.news.contains(&format!("total_{} =", step - 2)), "the latest result is shown");
        }
        let breaks = requests.windows(2).filter(|pair| !pair[1].messages().starts_with(pair[0].messages())).count();
        assert!(breaks == ran.events("compacted").len() && breaks <= most, "{breaks} compactions in {window}");
        assert!((1..breaks).contains(&summaries.len()), "{} summaries", summaries.len());
    }
}

#[test]
fn a_window_smaller_than_was_thought_is_learnt_from_its_first_overflow() {
    let (den, model) = (large_files(), reader(8192, say("Read some.")));
    den.configure("context_length = 100000\nmax_tokens = 256");
    den.with(&model, &["run", TASK]).exits(0);
    assert_eq!(model.requests().iter().filter(|request| request.role == "coder").count(), READS + 3);
}

#[test]
fn forty_reads_in_one_reply_fit_too() {
    let batch = Reply { calls: (0..READS).flat_map(|file| read(file).calls).collect(), ..Reply::default() };
    let model = Model::with(8192, Router::new(), move |request| if request.step == 0 { batch.clone() } else { done() });
    large_files().with(&model, &["run", TASK]).exits(0);
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_task_that_nearly_fills_the_window_is_not_summarised_in_vain() {
    let search = |step: usize| call("grep_search", json!({"pattern": step.to_string()}));
    let model =
        Model::with(8192, Router::new(), move |request| if request.step < 4 { search(request.step) } else { done() });
    let ran = Den::folder(&[]).with(&model, &["--json", "run", &"word ".repeat(5000)]).exits(0);
    assert!(ran.events("compacted").is_empty() && model.requests().len() == 5);
}

#[test]
fn a_task_larger_than_the_window_is_refused_and_not_cut() {
    let model = Model::with(4096, Router::new(), |_| done());
    Den::folder(&[]).with(&model, &["run", &"word ".repeat(5000)]).exits(1).says("larger context");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn memories_are_kept_recalled_by_relevance_and_forgotten_without_touching_the_prefix() {
    let den = Den::folder(&[]);
    let lesson = json!({"text": "Invoices round half up", "kind": "lesson"});
    let learner = Model::steps(vec![call("tool_call", json!({"name": "knowledge_add", "arguments": lesson}))]);
    den.with(&learner, &["-y", "run", "Look around"]).exits(0);
    den.foxden(&["memory", "add", "The logo is orange"]).exits(0).says("2");
    den.foxden(&["memory", "add", "--kind", "preference", "Spell it colour"]).exits(0);
    den.foxden(&["memory"]).exits(0).says("1. (lesson) Invoices round half up").says("2. (fact) The logo");
    let recalled = || {
        let model = Model::steps(Vec::new());
        den.with(&model, &["run", "Fix the \"rounding\" of an invoice (NOT the total*)"]).exits(0);
        let (request, first) = (&model.requests()[0], &learner.requests()[0]);
        assert_eq!((&request.messages()[0], &request.body["tools"]), (&first.messages()[0], &first.body["tools"]));
        ["half up", "orange", "colour"].map(|words| request.news.contains(words))
    };
    assert_eq!(recalled(), [true, false, true]);
    den.foxden(&["memory", "forget", "1"]).exits(0);
    den.foxden(&["memory", "forget", "1"]).exits(2).says("no memory 1");
    assert_eq!(recalled(), [false, false, true]);
}

#[test]
fn the_first_request_is_small() {
    let model = Model::steps(vec![fix_calc()]);
    Den::repo(&CALC).with(&model, &["-y", "run", "Fix the failing test"]).exits(0);
    let first = &model.requests()[0];
    let bytes = first.news.len() + first.body["tools"].to_string().len();
    // SmolLM2's tokenizer makes a token of every 3.7 of these bytes, so this is under 890 tokens.
    assert!(bytes <= 3200, "{bytes} bytes");
}
