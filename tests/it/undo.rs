//! Taking back a run or a step.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const RUN: [&str; 3] = ["-y", "run", "Do the work"];

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

#[test]
fn what_a_command_changed_or_deleted_comes_back_whether_or_not_git_tracks_it() {
    let files = [(".gitignore", "*.log\n"), ("kept.txt", "kept"), ("deep/down/gone.txt", "gone")];
    let loose = [("notes.txt", "untracked"), ("run.log", "ignored")];
    for den in [Den::repo(&files), Den::folder(&files)] {
        loose.iter().for_each(|(path, text)| den.write(path, text));
        let wreck = shell("rm -r deep notes.txt run.log; echo changed > kept.txt");
        den.with(&Model::steps(vec![write("new/file.txt", "new"), wreck]), &RUN).exits(0);
        assert!(!den.has("deep") && !den.has("run.log"));
        den.write("later.txt", "the user's");
        den.foxden(&["--plan", "undo"]).exits(2);
        den.foxden(&["undo"]).exits(0).says("run.log");
        assert!(files.iter().chain(&loose).all(|(path, text)| den.read(path) == *text));
        assert!(!den.has("new") && den.has("later.txt"));
    }
}

#[test]
fn a_step_is_taken_back_with_the_later_ones() {
    let den = Den::folder(&[]);
    den.with(&Model::steps(["1", "2", "3"].map(|n| shell(&format!("echo {n} >> log"))).into()), &RUN).exits(0);
    den.foxden(&["journal", ""]).says("   2  coder-1      shell_exec echo 2");
    den.foxden(&["undo", "--step", "9"]).exits(1).says("only 4 steps");
    for (step, left) in [("3", "1\n2\n"), ("2", "1\n")] {
        den.foxden(&["undo", "--step", step]).exits(0);
        assert_eq!(den.read("log"), left);
    }
    den.foxden(&["undo"]).exits(0);
    assert!(!den.has("log"));
}

#[test]
fn a_later_edit_by_the_user_refuses_all_of_it() {
    let den = Den::repo(&[]);
    den.with(&Model::steps(vec![write("a", "the run's"), write("b", "the run's")]), &RUN).exits(0);
    den.write("b", "the user's");
    for args in [&["undo"][..], &["undo", "--force"]] {
        den.foxden(args).exits(1).says("you have edited these files since: b");
        assert_eq!([den.read("a"), den.read("b")], ["the run's", "the user's"]);
    }
}

#[test]
fn a_swarms_delivery_is_taken_back_and_uncommitted_work_stays() {
    let den = Den::repo(&[("a", "committed\n")]);
    den.write("a", "uncommitted\n");
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("a", &["a", "b"], &[])]),
        ("reviewer", _) => approve(),
        (_, 0) => shell("mv a b"),
        _ => done(),
    });
    den.with(&model, &["-y", "multi-chat", "Do the work"]).exits(0);
    assert!(den.has("b") && !den.has("a"));
    den.foxden(&["undo"]).exits(0);
    assert!(den.read("a") == "uncommitted\n" && !den.has("b"));
}

#[test]
fn with_nothing_to_undo_it_names_the_last_run_that_changed_files_and_leaves_that_alone() {
    let den = Den::folder(&[]);
    den.foxden(&["undo"]).exits(2).says("no runs yet");
    let ids = [write("a", ""), write("b", ""), shell("touch c; rm c"), done()].map(|reply| {
        let ran = den.start(&Model::steps(vec![reply]), &RUN).finish().exits(0);
        ran.events("started")[0]["run"].as_str().unwrap().to_owned()
    });
    den.foxden(&["undo"]).exits(0).says("nothing to undo").says(&format!("foxden undo {}", ids[1]));
    den.foxden(&["undo", &ids[1][..6]]).exits(0).says("Undid");
    den.foxden(&["undo", &ids[1]]).exits(0).says(&format!("foxden undo {}", ids[0]));
    assert!(den.has("a") && !den.has("b"));
}

#[test]
fn what_the_user_did_after_a_stop_is_never_taken_for_the_runs() {
    for (signal, resume) in [(Signal::KILL, false), (Signal::KILL, true), (Signal::INT, false), (Signal::INT, true)] {
        let (den, nap) = (Den::folder(&[]), Nap::unique());
        let model = Model::steps(vec![write("first", ""), shell(&format!("touch cut; {}", nap.0)), write("last", "")]);
        let live = den.start(&model, &RUN);
        nap.wait_for(1);
        den.foxden(&["undo"]).exits(1).says("still running");
        live.signal(signal);
        den.write("mine", "");
        if resume {
            den.foxden(&["resume"]).exits(0);
        }
        let undone = den.foxden(&["undo"]).exits(0);
        assert!(den.has("mine") && !den.has("first") && !den.has("last"), "{}", undone.text);
        // Only a run that had time to tidy up knows where its command's work ends.
        assert_eq!(den.has("cut"), signal == Signal::KILL);
        if signal == Signal::KILL {
            undone.says("--force:\n  cut\n  mine\n");
            den.foxden(&["undo", "--force"]).exits(0);
            assert!(!den.has("cut") && !den.has("mine"));
        }
    }
}

#[test]
fn a_rewrite_that_was_taken_back_twice_because_of_a_crash_does_not_confuse_it() {
    let (den, samples) = (Den::repo(&CALC), std::sync::atomic::AtomicUsize::new(0));
    den.configure("[agent]\nstyle = \"rewrite\"");
    let model = Model::new(move |_| {
        let sign = if samples.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0 { '*' } else { '+' };
        say(&format!("```python\ndef add(a, b):\n    return a {sign} b\n```"))
    });
    let mut command = den.command(&["--endpoint", &model.url, "-y", "run", "Fix add"]);
    Ran::from(command.env("FOXDEN_CHAOS", "revert:1").output().unwrap()).exits(0).says("fault at revert:1");
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.read("calc.py"), CALC[0].1);
}

#[test]
fn a_file_that_was_moved_out_of_an_ignored_folder_is_not_deleted() {
    let den = Den::repo(&[(".gitignore", "drafts/\n*.log\n"), ("old", "tracked\n")]);
    for name in ["drafts/essay", "drafts/run.log", "drafts/deep/poem"] {
        den.write(name, name);
    }
    let edit = call("file_edit", json!({"path": "essay", "old_str": "drafts", "new_str": "edited"}));
    let steps = vec![shell("mv drafts/* .; cp -p old copy"), edit, shell("mv old new; echo more >> new")];
    den.with(&Model::steps(steps), &RUN).exits(0);
    den.foxden(&["undo"]).exits(0).says("essay stays: it was moved there");
    assert!(["essay", "run.log", "deep/poem"].iter().all(|name| den.read(name) == format!("drafts/{name}")));
    assert!(den.read("old") == "tracked\n" && !den.has("new") && !den.has("copy"));
}

#[test]
fn an_edit_that_the_user_made_during_a_command_can_be_had_back_as_undo_says() {
    let den = Den::folder(&[("mine", "old")]);
    let model = Model::steps(vec![shell("touch begun; until grep -q new mine; do sleep 0.05; done")]);
    let live = den.start(&model, &RUN);
    eventually("the command runs", || den.has("begun"));
    den.write("mine", "new");
    live.finish().exits(0);
    let undone = den.foxden(&["undo"]).exits(0).says("any edit that you made while a command");
    let command = undone.stdout.lines().last().unwrap().replace("FILE", "mine");
    assert_eq!(std::process::Command::new("sh").args(["-c", &command]).output().unwrap().stdout, b"new");
}

#[test]
fn a_file_that_only_its_owner_could_read_comes_back_so() {
    use std::os::unix::fs::PermissionsExt;
    let den = Den::repo(&[("mine", "a"), ("ours", "b")]);
    for (path, mode) in [(".", 0o755), ("mine", 0o600)] {
        std::fs::set_permissions(den.root.join(path), PermissionsExt::from_mode(mode)).unwrap();
    }
    let modes = || ["mine", "ours"].map(|path| den.root.join(path).metadata().unwrap().permissions().mode());
    let before = modes();
    den.with(&Model::steps(vec![shell("rm mine ours")]), &RUN).exits(0);
    den.foxden(&["undo"]).exits(0);
    assert_eq!(modes(), before);
}

#[test]
fn all_that_an_interrupted_command_wrote_is_taken_back() {
    for _ in 0..5 {
        let (den, model) = (Den::repo(&[]), Model::steps(vec![shell("while :; do echo > $((n += 1)); done")]));
        let live = den.start(&model, &RUN);
        eventually("the command writes", || den.has("1"));
        live.signal(Signal::INT);
        den.foxden(&["undo"]).exits(0);
        assert_eq!(den.git(&["status", "--porcelain"]), "");
    }
}
