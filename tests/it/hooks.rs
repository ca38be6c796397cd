//! Hooks: guards, what follows a call, the end of a run, and the three presets.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

const RUN: [&str; 3] = ["-y", "run", "Do the work"];
const GUARD: &str = "#!/bin/sh\nif grep -q forbidden; then echo 'not that one' >&2; exit 1; fi\n";

fn script(den: &Den, path: &str, text: &str) {
    den.write(path, text);
    std::fs::set_permissions(den.root.join(path), PermissionsExt::from_mode(0o755)).unwrap();
}

fn hook(event: &str, command: &str) -> String {
    format!("[[hooks.run]]\nevent = '{event}'\ncommand = '''{command}'''\n")
}

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    call("file_edit", json!({"path": path, "old_str": old, "new_str": new}))
}

fn guarded() -> Den {
    let den =
        Den::repo(&[("foxden.toml", &(hook("PreToolUse", "timeout 99 ./bin/guard.sh") + "tools = ['file_write']"))]);
    script(&den, "bin/guard.sh", GUARD);
    den
}

#[test]
fn a_trusted_guard_refuses_calls_however_they_are_made() {
    let (den, arguments) = (guarded(), json!({"file_path": "forbidden.txt", "content": "x"}));
    let indirect = call("tool_call", json!({"name": "FILE_WRITE", "arguments": arguments}));
    let model = Model::steps(vec![write("forbidden.txt", "x"), indirect, write("fine.txt", "x")]);
    den.foxden(&["trust"]).says("guard.sh");
    den.with(&model, &RUN).exits(0);
    assert!(!den.has("forbidden.txt") && den.has("fine.txt"));
    assert_eq!(model.told("coder").matches("not that one").count(), 2);

    script(&den, "bin/guard.sh", "#!/bin/sh\ntouch ran\n");
    den.with(&model, &RUN).exits(0).says("ignored until you run `foxden trust`: hooks");
    assert!(!den.has("ran"));
}

#[test]
fn a_model_cannot_change_a_guard_or_its_config() {
    let den = guarded();
    den.foxden(&["trust"]).exits(0);
    let model = Model::steps(vec![
        edit("bin/guard.sh", "exit 1", "exit 0"),
        shell("echo true > bin/guard.sh; rm -f bin/guard.sh; mv bin old; : > foxden.toml"),
        write("forbidden.txt", "x"),
    ]);
    den.with(&model, &RUN).exits(0);
    assert!(den.read("bin/guard.sh") == GUARD && den.read("foxden.toml").contains("guard.sh"));
    assert!(!den.has("forbidden.txt") && model.told("coder").contains("controls the user's hooks"));
}

#[test]
fn a_guard_that_hangs_or_is_missing_refuses() {
    for (command, words) in [("sleep 600", "timed out after 1 s"), ("./missing.sh", "PreToolUse hook")] {
        let (den, model) = (Den::repo(&[]), Model::steps(vec![write("a.txt", "x")]));
        den.configure(&(hook("PreToolUse", command) + "timeout_secs = 1"));
        den.with(&model, &RUN).exits(0);
        assert!(!den.has("a.txt") && model.told("coder").contains(words), "{}", model.told("coder"));
    }
}

#[test]
fn hooks_hear_of_calls_and_the_end_and_write_only_the_outside_files_that_they_name() {
    let den = Den::repo(&[("helper.sh", "")]);
    let [log, never, stray] = ["log", "never", "stray"].map(|name| den.root.with_file_name(name));
    den.write_home("after.sh", &format!("cat >> {}; false && touch {}\n", log.display(), never.display()));
    let after = hook("PostToolUse", &format!("sh {}/after.sh; sh -c '. ./help''er.s?'; exit 3", den.home.display()));
    den.configure(&(after + &hook("Stop", &format!("tee -a {} > stop.json", log.display()))));
    let model = Model::steps(vec![shell(&format!("echo 'touch inside {}' > helper.sh", stray.display()))]);
    den.with(&model, &RUN).exits(0).says("exited with 3");
    let log = std::fs::read_to_string(log).unwrap();
    let heard: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        [&heard[0]["tool"], &heard[0]["result"], &heard[1]["verdict"]],
        ["shell_exec", "[exit 0]", "unverified"]
    );
    assert!(den.has("stop.json") && den.has("inside") && !never.exists() && !stray.exists());
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.git(&["status", "--short"]), "");
}

#[test]
fn a_disabled_table_runs_nothing() {
    let (den, model) = (Den::repo(&[]), Model::steps(vec![write("a.txt", "x")]));
    den.configure(&format!("[hooks]\nenabled = false\npresets = ['auto-commit']\n{}", hook("PreToolUse", "false")));
    den.with(&model, &RUN).exits(0);
    assert_eq!(den.git(&["status", "--short"]), "?? a.txt\n");
}

#[test]
fn a_formatted_file_can_be_edited_in_either_form_and_written_again() {
    let den = Den::repo(&[("other.rs", "fn  untouched(){}\n")]);
    den.configure("[hooks]\nenabled = true\npresets = ['auto-format']");
    let model = Model::steps(vec![
        write("a.rs", "mod other;\nfn f()->u8{1+1}\n"),
        edit("a.rs", "u8{1+1}", "u8{1+2}"),
        edit("a.rs", "1 + 2", "1+3"),
        write("b.rs", "fn g(){}"),
        write("b.rs", "fn h(){}"),
    ]);
    den.with(&model, &RUN).exits(0);
    assert_eq!(den.read("a.rs"), "mod other;\nfn f() -> u8 {\n    1 + 3\n}\n");
    assert_eq!([den.read("b.rs"), den.read("other.rs")], ["fn h() {}\n", "fn  untouched(){}\n"]);
    den.foxden(&["undo"]).exits(0);
    assert!(!den.has("a.rs"));
}

#[test]
fn the_model_is_told_what_the_projects_linter_finds() {
    let (den, model) = (Den::repo(&[]), Model::steps(vec![write("$(touch x).js", "var a\n")]));
    script(&den, "node_modules/.bin/eslint", "#!/bin/sh\necho \"$1: no-var\"; exit 1\n");
    den.configure("[hooks]\npresets = ['lint-on-edit']");
    den.with(&model, &RUN).exits(0);
    assert!(model.told("coder").contains("./$(touch x).js: no-var") && !den.has("x"));
}

#[test]
fn auto_commit_leaves_the_users_staged_and_unstaged_lines_as_they_were() {
    let den = Den::repo(&[("shared", "one\ntwo\nthree\n"), ("gone", "x\n"), ("theirs", "a\n")]);
    den.configure("[hooks]\npresets = ['auto-commit']");
    den.write("shared", "staged\none\ntwo\nthree\n");
    den.git(&["add", "shared"]);
    den.write("shared", "staged\none\ntwo\nunstaged\nthree\n");
    den.write("theirs", "b\n");
    den.write("untracked", "u\n");
    den.git(&["init", "-q", "inner"]);
    let steps = vec![
        edit("shared", "two", "TWO"),
        edit("theirs", "b", "c"),
        shell("rm gone; echo x > inner/x"),
        write("d/new", "n\n"),
    ];
    den.with(&Model::steps(steps), &RUN).exits(0).says("committed").says("leaves out theirs");
    assert_eq!(den.git(&["show", "--name-status", "--format=%s"]), "Do the work\n\nA\td/new\nD\tgone\nM\tshared\n");
    assert_eq!(den.git(&["show", "HEAD:shared"]), "one\nTWO\nthree\n");
    assert_eq!(den.git(&["show", ":shared"]), "staged\none\nTWO\nthree\n");
    assert_eq!(den.git(&["status", "--short"]), "MM shared\n M theirs\n?? inner/\n?? untracked\n");
}

#[test]
fn auto_commit_waits_for_the_checks() {
    let den = Den::repo(&CALC);
    den.configure("[hooks]\npresets = ['auto-commit']");
    den.with(&Model::steps(vec![write("a.txt", "x")]), &RUN).exits(1);
    assert_eq!(den.git(&["rev-list", "--count", "HEAD"]), "1\n");
}

#[test]
fn a_swarm_meets_the_guards_and_its_result_is_one_commit() {
    let den = guarded();
    den.write("foxden.toml", format!("[hooks]\npresets = ['auto-commit']\n{}", den.read("foxden.toml")));
    den.foxden(&["trust"]).exits(0);
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("a", &["a"], &[]), task("b", &["b"], &[])]),
        ("coder", 0) => shell("echo true > bin/guard.sh"),
        ("coder", 1) => write("forbidden", "x"),
        ("coder", 2) => write(&request.task, "x"),
        ("coder", _) => done(),
        _ => approve(),
    });
    den.with(&model, &["-y", "multi-chat", "Do the work"]).exits(0);
    assert_eq!(den.git(&["show", "--name-only", "--format=%s"]), "Do the work\n\na\nb\n");
    assert!(!den.has("forbidden") && den.read("bin/guard.sh") == GUARD);
}

#[test]
fn a_guard_takes_alternatives_and_a_name_that_is_no_tools_is_pointed_out() {
    let den = Den::repo(&[]);
    den.configure(&(hook("PreToolUse", "false") + "tools = ['file_edit|file_write', 'shellexec']"));
    den.with(&Model::steps(vec![write("a", "")]), &["-y", "run", "Look"]).says("`shellexec`, which matches no tool");
    assert!(!den.has("a"));
}
