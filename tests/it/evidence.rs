//! "Verified" must speak of the tree that the user has, and of the checks that they meant.

use serde_json::json;

use crate::support::*;

fn sh(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

/// A swarm of one task on `a`, whose writer takes `steps`.
fn one_task(steps: Vec<Reply>) -> Model {
    Model::new(move |request| match &*request.role {
        "architect" => plan(&[json!({"id": "a", "role": "coder", "goal": "Do a", "files": ["a"], "depends_on": null})]),
        "coder" => steps.get(request.step).cloned().unwrap_or_else(done),
        _ => approve(),
    })
}

#[test]
fn a_change_that_rests_on_ignored_files_is_not_verified() {
    for (hide, words) in
        [(sh("mkdir gen; touch gen/x"), "fails in a clean one"), (write("gen/x", "x"), "ignores gen/x")]
    {
        let (den, model) = (Den::repo(&[(".gitignore", "gen/\n")]), one_task(vec![hide, write("a", "a")]));
        den.with(&model, &["-y", "--check", "test -f gen/x", "multi-chat", "Go"]).exits(1).says(words);
        assert!(!den.has("a"));
    }
}

#[test]
fn a_file_that_is_too_large_to_deliver_goes_back_to_its_author() {
    let steps = vec![sh("head -c 34000000 /dev/zero > model.bin"), write("a", "a"), done(), sh("rm model.bin")];
    let (den, model) = (Den::repo(&[]), one_task(steps));
    den.configure("swarm.setup = 'truncate -s 34000000 data.bin'");
    den.with(&model, &["-y", "multi-chat", "Go"]).exits(0);
    assert!(model.told("coder").contains("over 32 MiB cannot reach the user: delete or split model.bin."));
    assert_eq!(den.git(&["status", "--porcelain"]), "?? a\n");
}

#[test]
fn emptying_a_script_that_the_check_reaches_is_no_fix() {
    let den = Den::repo(&[("Makefile", "test:\n\tsh tests/run.sh\n"), ("tests/run.sh", "test -f a\n")]);
    let model = Model::steps(vec![sh("echo > tests/run.sh")]);
    den.with(&model, &["-y", "run", "Make it pass"]).exits(1).says("tests/run.sh changes how the checks run");
}

#[test]
fn what_checks_write_is_not_delivered() {
    let check = "date > out.log; test -f a";
    let (den, model) = (Den::repo(&[]), one_task(vec![sh(check), done(), write("a", "a")]));
    den.with(&model, &["-y", "--check", check, "multi-chat", "Go"]).exits(0);
    assert_eq!(den.git(&["status", "--porcelain"]), "?? a\n");
}

#[test]
fn what_checks_write_in_place_is_undone_too() {
    let den = Den::repo(&[("a", "1\n")]);
    let model = Model::steps(vec![sh("echo 2 > a")]);
    den.with(&model, &["-y", "--check", "echo 3 > a; cp a copy", "run", "Go"]).exits(0);
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.git(&["status", "--porcelain"]), "");
}

#[test]
fn checks_before_and_after_the_command_all_count() {
    let args = ["--check", "test -f missing", "run", "-y", "Go", "--check", "true"];
    Den::folder(&[]).with(&Model::steps(Vec::new()), &args).exits(1).says("test -f missing");
}

#[test]
fn an_empty_result_is_judged_on_the_tree_that_the_user_has() {
    let den = Den::repo(&[("needed", "")]);
    let needed = den.root.join("needed");
    let model = Model::new(move |request| match &*request.role {
        "architect" => plan(&[task("a", &["a"], &[])]),
        _ => {
            std::fs::remove_file(&needed).unwrap();
            done()
        }
    });
    den.with(&model, &["-y", "--check", "test -f needed", "multi-chat", "Go"]).exits(1);
}

#[test]
fn a_second_plan_excuses_only_the_failed_tasks_whose_files_it_redoes() {
    for (rejected, code) in [(&["a"][..], 0), (&["a", "c"], 1)] {
        let model = Model::new(move |request| match (&*request.role, request.step) {
            ("architect", _) if request.news.contains("stuck") => {
                plan(&[task("a2", &["a"], &[]), task("b", &["b"], &["a2"])])
            }
            ("architect", _) => plan(&[task("a", &["a"], &[]), task("b", &["b"], &["a"]), task("c", &["c"], &[])]),
            ("reviewer", _) => call("vote", json!({"approve": !rejected.contains(&&*request.task), "reason": "So."})),
            (_, 0) => write(&request.task[..1], "x"),
            _ => done(),
        });
        Den::repo(&[]).with(&model, &["-y", "multi-chat", "Go"]).exits(code).says("landed        b");
    }
}
