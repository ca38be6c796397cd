//! The swarm: planning, worktrees, votes, the merge queue and delivery.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::*;

const SWARM: [&str; 5] = ["-y", "multi-chat", "-n", "8", "Do the work"];

/// A team whose Architect submits `tasks`, whose judges approve, and whose writers follow `writer`.
fn team(tasks: Vec<Value>, writer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    Model::new(move |request| match &*request.role {
        "architect" => plan(&tasks),
        "reviewer" | "security" => approve(),
        _ => writer(request),
    })
}

/// A writer that creates the file named after its task.
fn own_file(request: &Request) -> Reply {
    if request.step == 0 { write(&format!("{}.txt", request.task), &request.task) } else { done() }
}

fn two_tasks() -> Vec<Value> {
    vec![task("a", &["a.txt"], &[]), task("b", &["b.txt"], &[])]
}

/// Holds each caller until `count` have arrived, which only agents that work at once can do.
fn meet(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, SeqCst);
    eventually("the agents meet", || arrived.load(SeqCst) >= count);
}

#[test]
fn eight_tasks_run_at_once_and_a_dependent_one_sees_their_work() {
    let ids = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7"];
    let mut tasks: Vec<Value> = ids.iter().map(|id| task(id, &[&format!("{id}.txt")], &[])).collect();
    tasks.push(task("all", &["all"], &ids));
    let arrived = AtomicUsize::new(0);
    let model = team(tasks, move |request| match (&*request.task, request.step) {
        ("all", 0) => call("shell_exec", json!({"command": "cat t?.txt > all"})),
        (_, 0) => {
            meet(&arrived, 8);
            own_file(request)
        }
        _ => done(),
    });
    let den = Den::repo(&[]);
    den.with(&model, &[&SWARM[..], &["--check", "test -s all"]].concat()).exits(0).says(", verified");
    assert_eq!(den.read("all"), ids.concat());
    assert_eq!(den.git(&["rev-list", "--count", "HEAD"]).trim(), "1", "the result is left uncommitted");
    assert_eq!(den.git(&["rev-list", "--count", "--branches=foxden/*"]).trim(), "10");
    assert!(den.worktrees().is_empty());
    let requests = model.requests();
    let prefix = |request: &Request| (request.messages()[0].clone(), request.body["tools"].clone());
    assert!(requests.iter().all(|request| prefix(request) == prefix(&requests[0])));
    assert_eq!(requests.iter().filter(|request| request.role == "reviewer").count(), 9);
}

#[test]
fn changes_that_pass_alone_and_fail_together_go_back_to_one_author() {
    let arrived = AtomicUsize::new(0);
    let model = team(two_tasks(), move |request| {
        if request.step == 0 {
            meet(&arrived, 2);
        }
        match request.news.contains("fails together") {
            true => call("shell_exec", json!({"command": format!("mv {0}.txt {0}.md", request.task)})),
            false => own_file(request),
        }
    });
    let den = Den::repo(&[]);
    den.with(&model, &[&SWARM[..], &["--check", "! ls a.txt b.txt"]].concat()).exits(0);
    assert!(den.has("a.txt") && den.has("b.md") || den.has("a.md") && den.has("b.txt"));
}

#[test]
fn a_text_conflict_goes_back_to_its_author() {
    let arrived = AtomicUsize::new(0);
    let model = team(two_tasks(), move |request| match request.step {
        0 => {
            meet(&arrived, 2);
            call("shell_exec", json!({"command": format!("echo {} > shared.txt", request.task)}))
        }
        // Claiming to be done with the markers still in does not get past the harness.
        _ if request.news.contains("still holds conflict markers") => write("shared.txt", "a\nb\n"),
        _ => done(),
    });
    let den = Den::repo(&[("shared.txt", "nobody\n")]);
    den.with(&model, &SWARM).exits(0);
    assert!(model.told("coder").contains("<<<<<<<"));
    assert_eq!(den.read("shared.txt"), "a\nb\n");
}

#[test]
fn a_veto_beats_any_approval_and_the_rest_still_lands() {
    let tasks = vec![task("auth", &["auth.txt"], &[]), task("b", &["b.txt"], &[]), task("c", &["c.txt"], &["auth"])];
    let model = Model::new(move |request| match &*request.role {
        "architect" => plan(&tasks),
        "reviewer" => approve(),
        "security" => call("vote", json!({"approve": false, "reason": "It lets anyone in."})),
        _ => own_file(request),
    });
    let den = Den::repo(&[]);
    den.configure("[swarm]\nconsensus = \"any\"");
    den.with(&model, &SWARM).exits(1).says("landed        b").says("did not land  auth").says("it needs `auth`");
    assert!(den.has("b.txt") && !den.has("auth.txt") && !den.has("c.txt"));
    assert!(model.told("coder").contains("It lets anyone in."));
    assert!(model.requests().iter().all(|request| request.role != "security" || request.task == "auth"));
}

#[test]
fn a_veto_needs_no_reason_and_only_a_yes_lifts_it() {
    let asked = AtomicUsize::new(0);
    let model = Model::new(move |request| match &*request.role {
        "architect" => plan(&[task("auth", &["auth.txt"], &[])]),
        "reviewer" => approve(),
        "security" if asked.fetch_add(1, SeqCst) == 0 => call("vote", json!({"approve": "No"})),
        "security" => say("Hmm."),
        _ => own_file(request),
    });
    let den = Den::repo(&[]);
    den.with(&model, &SWARM).exits(1).says("vetoed your change: No reason was given");
    assert!(!den.has("auth.txt"));
}

#[test]
fn a_conflict_that_has_no_markers_is_explained_and_must_be_settled() {
    let arrived = AtomicUsize::new(0);
    let model = team(two_tasks(), move |request| match (&*request.task, request.step) {
        (task, 0) => {
            meet(&arrived, 2);
            call("shell_exec", json!({"command": if task == "a" { "echo a > x" } else { "mkdir x; echo b > x/y" }}))
        }
        _ if request.news.contains("x~file was set aside") => call("shell_exec", json!({"command": "mv x~file x/a"})),
        _ => done(),
    });
    let den = Den::repo(&[]);
    den.with(&model, &SWARM).exits(0);
    assert!(model.told("coder").contains("- x: one side made a file and the other a folder"));
    assert_eq!(den.git(&["status", "--porcelain", "-uall"]), "?? x/a\n?? x/y\n");
}

#[test]
fn a_judge_that_cannot_vote_abstains_and_cannot_write() {
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&two_tasks()),
        ("reviewer", 0) => write("mine.txt", "mine"),
        ("reviewer", _) => say("Hmm."),
        _ => own_file(request),
    });
    let den = Den::repo(&[]);
    den.with(&model, &SWARM).exits(0).says("a: not reviewed");
    assert!(model.told("reviewer").contains("refused") && !den.has("mine.txt"));
}

#[test]
fn a_bad_plan_goes_back_and_tasks_on_one_file_take_turns() {
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", 0) => plan(&[task("a", &[], &["b"]), task("b", &[], &["a"])]),
        ("architect", _) => plan(&[task("a", &["log"], &[]), task("b", &["log"], &[])]),
        ("reviewer", _) => approve(),
        (_, 0) => call("shell_exec", json!({"command": format!("echo {} >> log", request.task)})),
        _ => done(),
    });
    let den = Den::folder(&[]);
    den.with(&model, &SWARM).exits(0);
    assert!(model.told("architect").contains("cycle"));
    assert_eq!(den.read("log"), "a\nb\n");
    assert!(!den.has(".git"));
}

#[test]
fn a_task_widens_its_scope_only_onto_files_that_no_running_task_owns() {
    let arrived = AtomicUsize::new(0);
    let model = team(two_tasks(), move |request| match (&*request.task, request.step) {
        ("a", 0) => write("b.txt", "stolen"),
        ("a", 1) => write("free.txt", "taken"),
        ("a", 2) | ("b", 0) => {
            meet(&arrived, 2);
            own_file(request)
        }
        _ => done(),
    });
    let den = Den::repo(&[]);
    den.with(&model, &SWARM).exits(0).says("a also takes free.txt");
    assert!(model.told("coder").contains("belongs to task `b`"));
    assert_eq!((den.read("b.txt"), den.read("free.txt")), ("b".into(), "taken".into()));
}

#[test]
fn a_dirty_tree_is_the_starting_point_and_stays_intact() {
    let den = Den::repo(&[("story.txt", "one\n2\n3\n4\n5\n6\nseven\n"), ("staged.txt", "old\n")]);
    den.write("staged.txt", "staged\n");
    den.git(&["add", "staged.txt"]);
    den.write("staged.txt", "unstaged\n");
    den.write("untracked.txt", "untracked\n");
    let git_state =
        || [&["ls-files", "--stage"][..], &["rev-parse", "HEAD"], &["stash", "list"]].map(|args| den.git(args));
    let (before, story) = (git_state(), den.root.join("story.txt"));
    let model = team(vec![task("a", &["story.txt"], &[])], move |request| match request.step {
        0 => call(
            "shell_exec",
            json!({"command": "cat staged.txt untracked.txt > seen.txt; sed -i.bak s/one/ONE/ story.txt; rm *.bak"}),
        ),
        _ => {
            std::fs::write(&story, "one\n2\n3\n4\n5\n6\nSEVEN\n").unwrap();
            done()
        }
    });
    den.with(&model, &SWARM).exits(0);
    assert_eq!(den.read("seen.txt"), "unstaged\nuntracked\n");
    assert_eq!(den.read("story.txt"), "ONE\n2\n3\n4\n5\n6\nSEVEN\n", "the user's edit meanwhile is merged");
    assert_eq!((git_state(), den.read("staged.txt")), (before, "unstaged\n".into()));
}

#[test]
fn a_conflict_with_the_users_own_edit_applies_nothing() {
    let den = Den::repo(&[("a.txt", "old")]);
    let file = den.root.join("a.txt");
    let model = team(two_tasks(), move |request| {
        std::fs::write(&file, "the user's").unwrap();
        own_file(request)
    });
    den.with(&model, &SWARM).exits(1).says("conflicts with your own edits to a.txt").says("foxden/");
    assert!(den.read("a.txt") == "the user's" && !den.has("b.txt"));
}

#[test]
fn attempts_race_and_the_checks_choose() {
    for command in ["run", "multi-chat"] {
        let (arrived, first) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let model = team(vec![task("fix", &["calc.py"], &[])], move |request| {
            if request.step > 0 {
                return done();
            }
            meet(&arrived, 3);
            if first.fetch_add(1, SeqCst) == 2 { fix_calc() } else { write("wrong.py", "") }
        });
        let den = Den::repo(&CALC);
        den.with(&model, &["-y", command, "--attempts", "3", "Fix add"]).exits(0);
        assert_eq!(den.git(&["status", "--porcelain"]), " M calc.py\n");
        let writers = model.requests().into_iter().filter(|request| request.role == "coder");
        assert!(writers.map(|request| request.agent).collect::<std::collections::HashSet<_>>().len() >= 3);
    }
}

#[test]
fn a_failed_attempt_is_followed_by_fresh_ones() {
    let model = team(vec![task("fix", &["calc.py"], &[])], |request| match request.step {
        0 if request.news.contains("An earlier attempt") => fix_calc(),
        0 => write("wrong.py", ""),
        _ => done(),
    });
    let den = Den::repo(&CALC);
    den.with(&model, &SWARM).exits(0).says("attempt 3");
    assert!(!den.has("wrong.py"));
}

#[test]
fn a_panic_in_any_kind_of_actor_is_survived_and_no_request_is_sent_again() {
    for (point, actor) in [
        ("agent:9", "coder-"),
        ("toolbox:2", "coder-"),
        ("merge:3", "merge-queue"),
        ("coordinator:1", "coordinator"),
        ("pool:4", "pool"),
        ("journal:9", "journal"),
    ] {
        let (den, model) = (Den::repo(&[]), team(two_tasks(), own_file));
        let mut command = den.command(&[&["--json", "--endpoint", &model.url], &SWARM[..]].concat());
        let ran = Ran::from(command.env("FOXDEN_CHAOS", point).output().unwrap()).exits(0);
        let restarts = ran.events("restarted");
        assert!(
            restarts.len() == 1 && restarts[0]["actor"].as_str().unwrap().starts_with(actor),
            "{point}: {restarts:?}"
        );
        assert_eq!((den.read("a.txt"), den.read("b.txt")), ("a".into(), "b".into()));
        assert_eq!(ran.events("replied").len(), 7, "{point}");
        assert!(point.starts_with("coordinator") || model.requests().len() == 7, "{point}");
    }
}

#[test]
fn past_its_restart_budget_a_task_is_reassigned_and_then_fails() {
    for (crashes, code, words) in [(6, 0, "attempt 2"), (12, 1, "crashed too often")] {
        let (den, model) = (Den::repo(&CALC), Model::steps(vec![fix_calc()]));
        let chaos: Vec<String> = (1..=crashes).map(|pass| format!("agent:{pass}")).collect();
        let mut command = den.command(&["--endpoint", &model.url, "-y", "run", "Fix add"]);
        Ran::from(command.env("FOXDEN_CHAOS", chaos.join(",")).output().unwrap()).exits(code).says(words);
    }
}

#[test]
fn users_override_roles_and_add_their_own() {
    let den = Den::repo(&[]);
    den.write_home("roles/reviewer.toml", "model = \"wise\"");
    den.write_home(
        "roles/scribe.toml",
        "description = \"Writes prose\"\nbrief = \"You are the Scribe.\"\nwrites = [\"*.md\"]",
    );
    let tasks = vec![json!({"id": "doc", "role": "scribe", "goal": "Write it", "files": ["doc.md"], "depends_on": []})];
    let steps = [write("code.py", ""), write("doc.md", "Words")];
    let model = team(tasks, move |request| steps.get(request.step).cloned().unwrap_or_else(done));
    den.with(&model, &SWARM).exits(0);
    assert!(den.has("doc.md") && !den.has("code.py"));
    assert!(
        model.told("architect").contains("scribe: Writes prose")
            && model.told("scribe").contains("You are the Scribe.")
    );
    assert!(model.requests().iter().all(|request| (request.role == "reviewer") == (request.body["model"] == "wise")));
    den.write_home("roles/scribe.toml", "brif = \"\"");
    den.with(&model, &SWARM).exits(2).says("scribe.toml").says("brif");
}

#[test]
fn in_the_rewrite_style_the_failing_checks_are_the_plan() {
    let second =
        CALC.map(|(path, text)| (path.replace("calc", "size"), text.replace("calc", "size").replace("add", "total")));
    let den = Den::repo(&CALC);
    second.iter().for_each(|(path, text)| den.write(path, text));
    den.configure("[agent]\nstyle = \"rewrite\"");
    let model = Model::new(|request| say(&format!("```python\ndef {}(a, b):\n    return a + b\n```", request.task)));
    den.with(&model, &SWARM).exits(0).says("add: not reviewed").says("total: not reviewed");
    assert_eq!(model.requests().len(), 2);
}
