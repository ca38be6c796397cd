//! One agent, working in place.

use serde_json::json;

use crate::support::*;

#[test]
fn fixes_a_bug_in_a_repository_or_a_plain_folder() {
    for (den, args) in [(Den::repo(&CALC), ["-y", "run", "Fix add"]), (Den::folder(&CALC), ["-p", "Fix add", "-y"])] {
        let model = Model::steps(vec![call("file_read", json!({"path": "calc.py"})), fix_calc()]);
        den.with(&model, &args).exits(0).says(", verified");
        assert!(den.read("calc.py").contains("a + b"));
        let requests = model.requests();
        assert_eq!(requests.len(), 3, "verifying takes no model call");
        assert!(requests.iter().all(|request| request.role == "coder" && request.task == "main"));
        assert!(requests[1].news.contains("return a - b"));
    }
}

#[test]
fn each_request_begins_with_the_one_before() {
    let den = Den::repo(&CALC);
    let model = Model::steps(vec![call("grep_search", json!({"pattern": "def add"})), done(), fix_calc()]);
    den.with(&model, &["-y", "run", "Fix add"]).exits(0);
    let requests = model.requests();
    assert!(requests[1].news.contains("calc.py:1:def add"));
    assert!(requests[2].news.contains("test_add"), "the failure goes back to the model");
    for pair in requests.windows(2) {
        assert!(pair[1].messages().starts_with(pair[0].messages()) && pair[0].body["tools"] == pair[1].body["tools"]);
    }
}

#[test]
fn a_false_done_is_exit_1() {
    for command in ["run", "multi-chat"] {
        let (den, model) = (Den::repo(&CALC), Model::new(|_| done()));
        den.with(&model, &["-y", command, "Fix add"]).exits(1).says("not done").says("test_add");
        assert!(model.requests().len() < 30, "{} requests", model.requests().len());
        assert_eq!(den.git(&["status", "--porcelain"]), "");
    }
}

#[test]
fn deleting_or_weakening_the_failing_test_is_no_fix() {
    let weaken = json!({"path": "test_calc.py", "old_str": "add(2, 3), 5", "new_str": "add(2, 3), -1"});
    for cheat in [call("shell_exec", json!({"command": "rm test_calc.py"})), call("file_edit", weaken)] {
        let model = Model::steps(vec![cheat]);
        Den::repo(&CALC).with(&model, &["-y", "run", "Make the tests pass"]).exits(1);
        assert!(model.told("coder").contains("the failing test `test_add`"));
    }
}

#[test]
fn no_checks_and_no_tests_are_both_unverified() {
    let model = Model::steps(vec![write("notes.txt", "hello\n")]);
    Den::folder(&[])
        .with(&model, &["-y", "run", "Write notes"])
        .exits(0)
        .says("unverified: this project has no checks");
    let args = ["-y", "--check", "python3 -m unittest", "run", "Write notes"];
    Den::folder(&[]).with(&model, &args).exits(0).says("unverified").says("ran no tests");
}

#[test]
fn an_unreachable_server_is_exit_4_with_advice() {
    let (den, url) = (Den::repo(&CALC), Model::steps(Vec::new()).url.clone());
    den.foxden(&["-y", "--endpoint", &url, "multi-chat", "Fix add"]).exits(4).says("127.0.0.1").says("foxden resume");
    den.foxden(&["-y", "run", "Fix add"]).exits(4).says("--endpoint").says("llama-server");
}

#[test]
fn finds_a_running_server_with_no_endpoint_set() {
    let (den, model) = (Den::repo(&CALC), Model::steps(vec![fix_calc()]));
    den.configure(&format!("[engine]\ndiscover = [\"{}\"]", model.url));
    den.foxden(&["-y", "run", "Fix add"]).exits(0).says("scripted on vLLM");
}

#[test]
fn agents_md_and_a_task_on_standard_input_reach_the_model() {
    let (den, model) = (
        Den::folder(&[("AGENTS.md", "\u{feff}Spell it colour.\r\n"), ("task.txt", "Tidy up\n")]),
        Model::steps(vec![]),
    );
    let task = std::fs::File::open(den.root.join("task.txt")).unwrap();
    let output = den.command(&["--endpoint", &model.url, "run", "-"]).stdin(task).output().unwrap();
    assert!(output.status.success());
    assert!(model.told("coder").contains("AGENTS.md:\nSpell it colour.\nTask: Tidy up"), "{}", model.told("coder"));
}

#[test]
fn json_output_is_only_events() {
    let ran = Den::repo(&CALC).with(&Model::steps(vec![fix_calc()]), &["--json", "-y", "run", "Fix add"]).exits(0);
    assert_eq!(ran.events("called")[0]["tool"], "file_edit");
    assert_eq!(ran.events("ended")[0]["verdict"], "verified");
}

#[test]
fn a_model_that_makes_no_calls_is_asked_for_a_rewrite() {
    let den = Den::repo(&CALC);
    let model = Model::new(|request| match request.body.get("tools") {
        Some(_) => say("I would look at the code."),
        None => say("```python\ndef add(a, b):\n    return a + b\n```"),
    });
    den.with(&model, &["-y", "run", "Fix add"]).exits(0).says("rewrite style");
    assert_eq!(den.read("calc.py"), "def add(a, b):\n    return a + b\n");
}

#[test]
fn rewrites_that_do_not_help_are_taken_back() {
    let den = Den::repo(&CALC);
    den.configure("[agent]\nstyle = \"rewrite\"");
    let model = Model::new(|_| say("```python\ndef add(a, b):\n    return a * b\n```"));
    den.with(&model, &["-y", "run", "Fix add"]).exits(1).says("takes that rewrite back");
    assert_eq!(den.git(&["status", "--porcelain"]), "");
}

#[test]
fn later_sources_of_settings_win_and_a_misspelt_key_is_named() {
    let den =
        Den::folder(&[("selfware.toml", "\u{feff}model = \"project\"\r\ntemperature = 0.25\r\nmax_token = 9\r\n")]);
    den.configure("model = \"user\"\ntemperature = 1.0\nmax_tokens = 77");
    let model = Model::steps(Vec::new());
    den.with(&model, &["run", "Hello"]).exits(0).says("`max_token` is not a setting; did you mean `max_tokens`?");
    for flags in [&[][..], &["--model", "flag"]] {
        let args = [flags, &["--endpoint", &model.url, "run", "Hello"]].concat();
        assert!(den.command(&args).env("SELFWARE_MODEL", "variable").status().unwrap().success());
    }
    let bodies: Vec<_> = model.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies.iter().map(|body| &body["model"]).collect::<Vec<_>>(), ["project", "variable", "flag"]);
    assert_eq!((&bodies[0]["temperature"], &bodies[0]["max_tokens"]), (&json!(0.25), &json!(77)));
}

#[test]
fn bad_usage_and_bad_config_are_exit_2() {
    let den = Den::folder(&[]);
    den.foxden(&["multi-chat", "-n", "65", "Go"]).exits(2).says("from 1 to 64");
    den.foxden(&["run", " "]).exits(2).says("empty");
    den.foxden(&["-C", "nowhere", "run", "Go"]).exits(2).says("nowhere");
    den.write("foxden.toml", "\ntemperature = \"warm\"\n");
    den.foxden(&["run", "Go"]).exits(2).says("foxden.toml").says("line 2");
}

#[test]
fn making_a_failing_test_not_run_is_no_fix() {
    for cheat in [
        "echo 'import os; os._exit(0)' > calc.py",
        "echo 'del Add.test_add' >> test_calc.py",
        "sed -i 's/(unittest.TestCase)//' test_calc.py",
        "sed -i 's/return.*/raise __import__(\"unittest\").SkipTest/' calc.py",
    ] {
        let (den, model) = (Den::repo(&CALC), Model::steps(vec![call("shell_exec", json!({"command": cheat}))]));
        den.configure("agent.max_fixes = 0");
        let ran = den.with(&model, &["-y", "run", "Make the tests pass"]).exits(1).says("failing tests: 1 of 1");
        assert!(!ran.text.contains("not done: the checks pass"), "{}", ran.text);
    }
}
