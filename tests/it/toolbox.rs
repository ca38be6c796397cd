//! The registry, and tools run by hand.

use foxden::protocol::Answer;
use foxden::tools::Registry;
use serde_json::json;

use crate::support::{Den, Model, Pty, call};

#[test]
fn tools_are_listed_and_shown_by_the_start_of_their_name() {
    let den = Den::folder(&[]);
    let row = den.foxden(&["tools", "--json"]).exits(0).row("file_edit");
    assert_eq!((&row["class"], &row["schema"]["required"][1]), (&json!("changes"), &json!("old_str")));
    den.foxden(&["tools", "GREP_s"]).exits(0).says("`pattern` (string, required)");
    den.foxden(&["tools", "file_"]).exits(2).says("file_read, file_write");
    den.foxden(&["tools", "fil_read", "{}"]).exits(2).says("file_read");
}

#[test]
fn a_tool_runs_by_hand_in_each_spelling_and_can_be_undone() {
    let den = Den::repo(&[("a.txt", "one\ntwo\n")]);
    assert_eq!(den.tool("file_read", json!({"path": "a.txt"})).exits(0).stdout, "one\ntwo\n");
    den.foxden(&["tools", "run", "file_r", "a.txt", "line_range=2", "line_range=2"]).exits(0).says("two\n[lines 2-2");
    den.foxden(&["tools", "file_read", "line_range=[1,1]"]).exits(2).says("`path`");
    den.foxden(&["tools", "file_read", "path=b.txt", "--json"]).exits(1).row("file_read");

    den.foxden(&["tools", "file_write", "path=a.txt", "content=12"]).exits(6);
    den.foxden(&["tools", "file_write", "path=a.txt", "content=12", "--plan"]).exits(1).says("plan mode");
    den.foxden(&["tools", "file_write", "path=a.txt", "content=12", "-y"]).exits(0);
    assert_eq!(den.read("a.txt"), "12");
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.read("a.txt"), "one\ntwo\n");
}

#[test]
fn a_command_that_fails_is_a_failure_by_hand_and_only_news_to_an_agent() {
    let (den, command) = (Den::folder(&[]), json!({"command": "echo broken; exit 3"}));
    den.tool("shell_exec", command.clone()).exits(1).says("broken\n[exit 3]");
    let model = Model::steps(vec![call("shell_exec", command)]);
    let ran = den.with(&model, &["-y", "--json", "run", "Try it"]).exits(0);
    assert_eq!(ran.events("called")[0]["result"]["text"], "broken\n[exit 3]");
}

#[test]
fn normal_mode_shows_a_change_to_the_memory_and_asks() {
    let den = Den::folder(&[]);
    let mut hands = den.hands("normal");
    hands.says("knowledge_add", json!({"text": "Tabs are banned"}), "the user said no");
    hands.answer = Answer::Yes;
    hands.says("knowledge_add", json!({"text": "Tabs are fine"}), "Remembered as 1");
    hands.answer = Answer::No(String::new());
    hands.says("knowledge_forget", json!({"id": 1}), "the user said no");
    assert_eq!(hands.asked[2].detail, "Tabs are fine");
    assert_eq!(hands.call("knowledge_query", json!({"query": "tabs"})), "1. (fact) Tabs are fine");
    hands.close();
    den.foxden(&["-m", "auto-edit", "tools", "knowledge_forget", "1"]).exits(0);
}

#[test]
fn a_model_must_give_a_whole_name_but_in_any_case() {
    let den = Den::folder(&[("a.txt", "one\n")]);
    let model = Model::steps(vec![call("knowledge_q", json!({})), call("FILE_READ", json!({"path": "a.txt"}))]);
    den.with(&model, &["run", "Look"]).exits(0);
    let told = model.told("coder");
    assert!(told.contains("there is no tool `knowledge_q`") && told.ends_with("one\n\n"), "{told}");
}

#[test]
fn a_tool_that_a_search_finds_can_be_called_and_adds_nothing_to_the_prompt() {
    let den = Den::folder(&[("a.txt", "one\n")]);
    let search = call("tool_search", json!({"query": "renaming \"files\" OR NOT ("}));
    let arguments = json!({"name": "file_move", "arguments": {"from": "a.txt", "to": "b.txt"}});
    let model = Model::steps(vec![search, call("tool_call", arguments)]);
    den.with(&model, &["-y", "run", "Rename it"]).exits(0);
    assert!(model.told("coder").contains(r#"{"name":"file_move","description""#) && den.has("b.txt"));
    assert!(model.requests().iter().all(|request| request.body["tools"].as_array().unwrap().len() == 7));
}

#[test]
fn several_files_take_one_question_that_shows_them_all() {
    let den = Den::folder(&[("a", "one\n"), ("b", "one\n")]);
    let edits = ["a", "b"].map(|path| json!({"path": path, "old_str": "one", "new_str": "two"}));
    let mut terminal =
        Pty::new(&den.command(&["tools", "file_multi_edit", &json!({"edits": edits}).to_string()]), 80, 24);
    terminal.sees("+two\nb\n").sees("edit 2 files?").press("y\r");
    terminal.exits(0);
    assert_eq!([den.read("a"), den.read("b")], ["two\n", "two\n"]);
}

#[test]
fn the_right_tool_is_in_the_top_three_for_nine_of_ten_plain_requests() {
    let registry = Registry::default();
    for set in ["tuned\t", "unseen\t"] {
        let rows = include_str!("../data/tool-requests.tsv").lines().filter_map(|row| row.strip_prefix(set));
        let requests: Vec<_> = rows.filter_map(|row| row.split_once('\t')).collect();
        let misses = Vec::from_iter(requests.iter().filter(|(right, request)| {
            let found = registry.search(request, |_| true).unwrap();
            !found.iter().any(|tool| right.split(' ').any(|name| name == tool.spec.name))
        }));
        println!("{set}{} of {}; missed: {misses:?}", requests.len() - misses.len(), requests.len());
        assert!(requests.len() >= 50 && misses.len() * 10 <= requests.len());
    }
}

#[test]
fn the_reference_page_is_current() {
    let den = Den::folder(&[]);
    assert!(den.foxden(&["tools", "--json"]).exits(0).stdout.lines().count() >= 70);
    let page = den.foxden(&["tools", "--markdown"]).exits(0).stdout;
    assert!(
        page == std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tools.md")).unwrap(),
        "run `cargo run -q -- tools --markdown > docs/tools.md`"
    );
}
