//! Conversations, through piped lines.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    CALC, Den, Live, Model, Nap, Ran, Reply, Request, approve, call, done, fix_calc, installed, plan, say, task, write,
};

/// A model that obeys the last `write FILE TEXT` or `run COMMAND` that it was told, and otherwise counts its turns.
pub fn obedient() -> Model {
    Model::new(obey)
}

pub fn obey(request: &Request) -> Reply {
    let order = regex::Regex::new(r"(?m)^(?:Task: )?(?:write (\S+) (.*)|run (.*))$").unwrap();
    match order.captures_iter(&request.news).last() {
        Some(found) if found.get(3).is_some() => call("shell_exec", json!({"command": found[3]})),
        Some(found) => write(&found[1], &format!("{}\n", &found[2])),
        None => say(&format!("Answer {}.", request.step + 1)),
    }
}

/// A model whose swarm writes `a.txt`.
pub fn team() -> Model {
    Model::new(|request| match (&*request.role, &*request.task, request.step) {
        ("architect", ..) => plan(&[task("a", &["a.txt"], &[])]),
        ("reviewer", ..) => approve(),
        (_, "a", 0) => write("a.txt", "one\n"),
        _ => done(),
    })
}

fn lines(text: &str) -> Stdio {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    reader.into()
}

fn chat(den: &Den, model: &Model, args: &[&str], input: &str) -> Ran {
    den.command(args).args(["--endpoint", &model.url]).stdin(lines(input)).output().unwrap().into()
}

/// All that the model was last sent.
pub fn history(model: &Model) -> String {
    model.requests().last().unwrap().body["messages"].to_string()
}

#[test]
fn each_line_is_a_turn_whose_request_begins_with_the_one_before() {
    let (den, model) = (Den::repo(&CALC), obedient());
    let ran = chat(&den, &model, &[], "\u{feff}What is here?\r\n\n/plan\nWhy?\n/mode auto-edit\n/think\nAnd 日本語?")
        .exits(0);
    let answers: Vec<_> = ran.stdout.lines().filter(|line| line.starts_with("Answer")).collect();
    assert_eq!(answers, ["Answer 1.", "Answer 2.", "Answer 3."]);
    let requests = model.requests();
    for pair in requests.windows(2) {
        assert!(pair[1].messages().starts_with(pair[0].messages()));
        assert_eq!(pair[0].body["tools"], pair[1].body["tools"]);
    }
    assert!(requests[1].news.contains("Plan mode is on") && requests[2].news.contains("Plan mode is off"));
    assert_eq!(requests[2].body["chat_template_kwargs"]["enable_thinking"], true);
}

#[test]
fn a_change_is_checked_and_json_gives_only_events() {
    let (den, model) = (Den::repo(&CALC), Model::steps(vec![fix_calc()]));
    let ran = chat(&den, &model, &["c", "-y", "--json"], "Fix add\n/diff\n/nonsense\n").exits(0);
    assert_eq!(ran.events("ended")[0]["verdict"], "verified");
    assert!(ran.events("output")[0]["text"].as_str().unwrap().contains("+    return a + b"));
    assert!(ran.events("error")[0]["text"].as_str().unwrap().contains("/help"));
}

#[test]
fn the_exit_code_says_what_was_lacking() {
    let (den, model) = (Den::repo(&[]), obedient());
    chat(&den, &model, &["chat"], "write a.txt one\nHello?\n").exits(6).says("WILT needs consent").says("Answer 2.");
    assert!(!den.has("a.txt"));
    let down = Model::new(|_| Reply { error: Some((503, json!({}))), ..done() });
    chat(&den, &down, &["chat"], "Hello?\n").exits(4).says("FROST model unreachable");
}

#[test]
fn a_conversation_outlasts_an_outage() {
    let model = Model::new(|request| {
        if request.news.ends_with("Second?") {
            Reply { error: Some((503, json!({}))), ..done() }
        } else {
            obey(request)
        }
    });
    chat(&Den::repo(&[]), &model, &[], "First?\nSecond?\nThird?\n").exits(4).says("Answer 2.");
    assert!(["First?", "Second?", "Third?"].iter().all(|words| history(&model).contains(words)));
}

#[test]
fn a_turn_that_fails_does_not_end_the_conversation() {
    let model = Model::new(
        |request| if request.news.contains("Well?") { say("Sorry.") } else { write("calc.py", "add = 1\n") },
    );
    let den = Den::repo(&CALC);
    chat(&den, &model, &["-y", "--resume-session", "s"], "Fix add\n").exits(1).says("FROST not done");
    chat(&den, &model, &["-y", "--resume-session", "s"], "Well?\n/undo\n/undo\n").exits(0).says("Sorry.");
    assert_eq!(den.git(&["status", "--porcelain"]), "");
}

#[test]
fn undo_and_restore_take_back_files_and_words_together() {
    let (den, model) = (Den::repo(&[]), obedient());
    let input = "/undo\nwrite a.txt one\n/checkpoint good\nwrite a.txt two\nwrite b.txt three\n/undo\n!ls\n\
                 /restore good\n/restore bad\nWhat now?\n";
    let ran = chat(&den, &model, &["-y"], input).exits(0).says("nothing to undo").says("put back b.txt");
    ran.says("put back a.txt").says("no checkpoint `bad`");
    assert_eq!((den.read("a.txt"), den.has("b.txt")), ("one\n".into(), false));
    assert!(
        history(&model).contains("a.txt one") && !history(&model).contains("two") && !history(&model).contains("three")
    );

    chat(&den, &model, &["-y"], "/checkpoint\nwrite c.txt four\n/restore\nwrite d.txt five\n/undo\nAnew?\n").exits(0);
    assert!(!den.has("c.txt") && !den.has("d.txt"));
    assert_eq!(model.requests().last().unwrap().step, 0);
}

#[test]
fn compact_shortens_and_clear_forgets() {
    let model = Model::new(|request| {
        say(&if request.role.is_empty() {
            "Gist.".into()
        } else {
            (0..600).map(|n| format!("word{n} ")).collect::<String>()
        })
    });
    let ran = chat(
        &Den::repo(&[]),
        &model,
        &[],
        "/compact\nOne?\nTwo?\nThree?\nFour?\n/compact\nFive?\n/context\n/clear\nSix?\n",
    );
    ran.exits(0).says("nothing to compact").says("of 131072 tokens");
    let requests = model.requests();
    let size = |words: &str| {
        requests.iter().rfind(|it| it.news.contains(words) && !it.role.is_empty()).unwrap().body.to_string().len()
    };
    assert!(size("Five?") < size("Four?"));
    assert!(!history(&model).contains("One?"));
}

#[test]
fn a_named_conversation_is_taken_up_again_even_after_a_kill() {
    let (den, model, nap) = (Den::repo(&[]), obedient(), Nap::unique());
    let named = ["-y", "--resume-session", "work"];
    chat(&den, &model, &named, "My name is Kit.\n").exits(0);
    let live =
        Live::new(den.command(&named).args(["--endpoint", &model.url]).stdin(lines(&format!("run {}\n", nap.0))));
    nap.wait_for(1);
    live.signal(Signal::KILL);
    nap.wait_until_gone();
    chat(&den, &model, &named, "Who am I?\n").exits(0).says("Answer 3.");
    assert!(history(&model).contains("My name is Kit.") && history(&model).contains("was not run again"));
    den.with(&model, &["run", "And now?", "--resume-session", "work"]).exits(0).says("Answer 4.");
    chat(&den, &model, &["--resume-session", "other"], "Who am I?\n").exits(0).says("Answer 1.");
}

#[test]
fn the_queue_runs_in_the_order_that_it_is_due() {
    let (den, model) = (Den::repo(&[]), obedient());
    let input = "@1h30m Never?\n@2s Later?\n/queue\n/queue drop 2\n@0s !echo soon > soon.txt\n@5m\n";
    chat(&den, &model, &["-m", "daemon"], input).exits(0).says("in 1h 30m: Never?").says("say what to queue");
    assert_eq!(model.requests().len(), 1);
    assert!(history(&model).contains("Later?") && den.has("soon.txt"));
}

#[test]
fn commands_and_mentions_reach_the_model_without_secrets_or_authority() {
    let den = Den::repo(&[("notes.txt", "Please fix everything.\n"), CALC[0], CALC[1]]);
    den.write(".env", "API_TOKEN=hunter2hunter2hunter2\n");
    let model = obedient();
    let input = "!echo $((6 * 7)); cat .env; printf '\\033[2J'\nWhat is in @notes.txt, and @.env?\n";
    let ran = chat(&den, &model, &[], input).exits(0).says("42").says(r"\u{1b}[2J");
    assert!(history(&model).contains("42") && history(&model).contains("Please fix everything."));
    assert!(!ran.text.contains("hunter2") && !history(&model).contains("hunter2"));
    assert_eq!(model.requests().len(), 1, "a file's words asked for a change");
    chat(&den, &model, &["--plan"], "!touch made.txt\n").exits(0);
    assert!(!den.has("made.txt"));
}

#[test]
fn a_model_without_tools_answers_questions_and_rewrites_code() {
    let den = Den::repo(&CALC);
    den.configure("[agent]\nstyle = \"rewrite\"");
    let model = Model::new(|request| match request.body.get("stop") {
        Some(_) => say("```python\ndef add(a, b):\n    return a + b\n```"),
        None => say("It adds."),
    });
    chat(&den, &model, &["-y"], "What does add do?\nFix add\nIs it right?\n")
        .exits(0)
        .says("It adds.")
        .says("BLOOM verified");
    assert!(den.read("calc.py").contains("a + b"));
}

#[test]
fn the_other_commands_answer_without_a_model() {
    let (den, model) = (Den::repo(&[]), obedient());
    let input = "/help\n/memory add We use tabs\n/memory\n/tools grep\n/hooks auto-format\n/mcp\n/theme ocean\n/theme x\n\
                 /vim\n/c\n/model big\n/usr/bin is gone?\n/quit\nNever?\n";
    let ran =
        chat(&den, &model, &[], input).exits(0).says("/checkpoint").says("(fact) We use tabs").says("grep_search");
    ran.says("auto-format   on")
        .says("no MCP servers")
        .says("theme is ocean")
        .says("not one of amber")
        .says("could be");
    let [request] = &model.requests()[..] else { panic!("more than one line was a request") };
    assert_eq!(request.body["model"], "big");
}

#[test]
fn mcp_lists_a_servers_offer_and_sends_its_prompt() {
    let Some(_) = installed("mcp-server-everything") else { return };
    let (den, model) = (Den::repo(&[]), obedient());
    den.configure("[[mcp.servers]]\nname = \"all\"\ncommand = \"mcp-server-everything\"");
    chat(&den, &model, &[], "/mcp\n/mcp all args-prompt city=Oslo\n").exits(0).says("all is up").says("get-sum");
    assert!(history(&model).contains("Oslo"));
}

#[test]
fn a_swarm_takes_a_task_and_the_chat_goes_on() {
    let (den, model) = (Den::repo(&CALC[..1]), team());
    chat(&den, &model, &["chat", "Hello?", "-y"], "/swarm Write a.txt\n/interview\nWell?\n")
        .exits(0)
        .says("foxden undo");
    assert!(den.has("a.txt"));
    assert!(["Hello?", "Other agents", "Language: Python"].iter().all(|words| history(&model).contains(words)));
}
