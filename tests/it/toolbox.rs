//! The registry, and tools run by hand.

use serde_json::json;

use crate::support::{Den, Model, call};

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
fn a_model_must_give_a_whole_name_but_in_any_case() {
    let den = Den::folder(&[("a.txt", "one\n")]);
    let model = Model::steps(vec![call("knowledge_q", json!({})), call("FILE_READ", json!({"path": "a.txt"}))]);
    den.with(&model, &["run", "Look"]).exits(0);
    let told = model.told("coder");
    assert!(told.contains("there is no tool `knowledge_q`") && told.ends_with("one\n\n"), "{told}");
}
