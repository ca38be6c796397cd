//! What each mode does unasked, asks about and refuses.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::Command;
use std::ptr::null_mut;

use crate::safety::{SHAPES, online, sh, worker};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Does,
    Asks,
    Refuses,
}
use Cell::*;

const MODES: [&[&str]; 5] = [&["--plan", "-y"], &[], &["-m", "auto-edit"], &["-y"], &["--mode", "daemon"]];

/// Makes `call` in each mode with no terminal. It `happened` if its result has that text.
fn row(shape: &str, call: Reply, happened: &str, cells: [Cell; 5]) {
    for (mode, cell) in MODES.into_iter().zip(cells) {
        let den = Den::repo(&[]);
        den.git(&["clone", "-q", "--bare", ".", "../remote.git"]);

        // A swarm in plan mode has only its Architect.
        let model = match (shape, mode.contains(&"--plan")) {
            ("multi-chat", true) => Model::steps(vec![call.clone(), plan(&[task("work", &["a.txt"], &[])])]),
            _ => worker([call.clone()]),
        };
        let ran = Ran::from(den.guarded(&model, &[mode, &[shape, "Work"]].concat()).output().unwrap());
        let told = model.told("coder") + &model.told("architect");
        let seen = match ran.code {
            Some(6) => Asks,
            Some(0) if told.contains(happened) => Does,
            Some(0) if told.contains("refused") || told.contains("Read-only") => Refuses,
            _ => panic!("{shape} {mode:?}: {}\n{told}", ran.text),
        };
        assert_eq!(seen, cell, "{shape} {mode:?}: {}\n{told}", ran.text);
        assert!(seen == Does || !den.has("a.txt"));
        assert!(seen != Asks || ran.text.contains("needs consent") && ran.text.contains("-y"), "{}", ran.text);
    }
}

#[test]
fn edits_follow_the_mode() {
    SHAPES.iter().for_each(|shape| row(shape, write("a.txt", "x"), "Wrote", [Refuses, Asks, Does, Does, Does]));
}

#[test]
fn commands_that_change_things_follow_the_mode() {
    SHAPES.iter().for_each(|shape| row(shape, sh("touch a.txt"), "[exit 0]", [Refuses, Asks, Does, Does, Does]));
}

#[test]
fn commands_that_only_read_are_never_asked_about() {
    SHAPES.iter().for_each(|shape| row(shape, sh("ls | wc -l && git status"), "[exit 0]", [Does; 5]));
}

#[test]
fn other_commands_run_in_plan_mode_and_in_worktrees_unasked() {
    row("run", sh("touch /tmp/a"), "[exit 0]", [Does, Asks, Does, Does, Does]);
    row("multi-chat", sh("touch /tmp/a"), "[exit 0]", [Does; 5]);
}

#[test]
fn the_network_follows_the_mode() {
    SHAPES.iter().for_each(|shape| row(shape, online("true"), "[exit 0]", [Refuses, Asks, Asks, Does, Does]));
}

#[test]
fn pushes_follow_the_mode() {
    let push = sh("git push --dry-run ../remote.git HEAD:refs/heads/change");
    SHAPES.iter().for_each(|shape| row(shape, push.clone(), "[new branch]", [Refuses, Asks, Asks, Does, Does]));
}

#[test]
fn a_harmless_start_does_not_approve_the_rest() {
    let den = Den::repo(&[]);
    for command in ["ls && touch marker", "echo $(touch marker)", "git show > marker", "ls\ntouch marker"] {
        den.with(&worker([sh(command)]), &["run", "Work"]).exits(6);
        assert!(!den.has("marker"), "{command}");
    }
}

#[test]
fn checks_cannot_change_the_users_tree_before_any_consent() {
    let den = Den::repo(&[("a.txt", "kept")]);
    den.with(&worker([]), &["--check", "rm a.txt", "run", "What is here?"]).exits(0);
    assert!(den.has("a.txt") && den.worktrees().is_empty());
}

#[test]
fn an_open_pipe_is_no_terminal_and_resume_goes_on_with_consent() {
    for shape in SHAPES {
        let (den, model) = (Den::repo(&[]), worker([write("a.txt", "x")]));
        let (reader, mut writer) = std::io::pipe().unwrap();
        writeln!(writer, "y").unwrap();
        Ran::from(den.guarded(&model, &[shape, "Work"]).stdin(reader).output().unwrap()).exits(6);
        den.with(&model, &["resume", "-y"]).exits(0);
        assert_eq!(den.read("a.txt"), "x");
    }
}

#[test]
fn plan_mode_changes_nothing() {
    let listing = |den: &Den| {
        let find = "find . -printf '%p %s %T@\\n' 2>/dev/null || ls -lRT";
        Command::new("sh").args(["-c", find]).current_dir(&den.root).output().unwrap().stdout
    };
    for shape in SHAPES {
        let den = Den::repo(&[("a.txt", "old"), (".env", "A=1")]);
        den.configure("[swarm]\nsetup = \"false\"");
        let attempts = ["rm a.txt", "git branch other", "git status; touch .git/new"].map(sh);
        let submit = (shape != "run").then(|| plan(&[task("work", &["a.txt"], &[])]));
        let model = Model::steps(attempts.into_iter().chain([write("b.txt", "x")]).chain(submit).collect());
        let before = listing(&den);
        den.with(&model, &["-m", "yolo", "--check", "touch checked", shape, "--plan", "Work"]).exits(0);
        assert!(listing(&den) == before && den.worktrees().is_empty(), "{shape}");
    }
}

/// Runs `command` in a pseudo-terminal, types one answer at each question, and gives its exit code and its screen.
fn in_terminal(mut command: Command, answers: &[&str]) -> Ran {
    let mut ends = [0; 2];
    // SAFETY: `openpty` fills in two descriptors that nothing else owns.
    let [mut keyboard, terminal] = unsafe {
        assert_eq!(libc::openpty(&raw mut ends[0], &raw mut ends[1], null_mut(), null_mut(), null_mut()), 0);
        // Only the copies close on exec.
        ends.map(|end| File::from_raw_fd(end).try_clone().unwrap())
    };
    command.stdin(terminal.try_clone().unwrap()).stdout(terminal.try_clone().unwrap()).stderr(terminal);
    let mut child = command.spawn().unwrap();
    drop(command);
    let (mut text, mut buffer, mut typed) = (String::new(), [0; 4096], 0);
    while let Ok(count @ 1..) = keyboard.read(&mut buffer) {
        text += &String::from_utf8_lossy(&buffer[..count]);
        if text.matches("why not]").count() > typed {
            writeln!(keyboard, "{}", answers.get(typed).unwrap_or(&"n")).unwrap();
            typed += 1;
        }
    }
    assert_eq!(typed, answers.len(), "{text}");
    Ran { code: child.wait().unwrap().code(), stdout: String::new(), text }
}

#[test]
fn the_user_sees_each_change_and_answers_in_a_terminal() {
    let den = Den::repo(&[]);
    let model = worker([write("a.txt", "one\n"), write("b.txt", "two\n"), sh("touch c.txt"), sh("touch d.txt")]);
    let ran = in_terminal(den.guarded(&model, &["run", "Work"]), &["y", "Not that file", "", "YES"]);
    ran.exits(0).says("+one").says("May foxden edit a.txt?").says("touch c.txt");
    assert_eq!(den.git(&["status", "--porcelain"]), "?? a.txt\n?? d.txt\n");
    assert!(model.told("coder").contains("the user said no. Not that file"));
    let decisions = den.audit().into_iter().filter(|line| line["tool"] == "consent");
    let approved: Vec<_> = decisions.map(|line| line["decision"] == "approved by the user").collect();
    assert_eq!(approved, [true, false, false, true]);
}

#[test]
fn a_swarm_asks_once_with_the_final_diff() {
    for (answer, code, status) in [("y", 0, "?? a.txt\n?? b.txt\n"), ("n", 1, "")] {
        let (den, model) = (Den::repo(&[]), worker([write("a.txt", "one\n"), sh("echo two > b.txt")]));
        in_terminal(den.guarded(&model, &["multi-chat", "Work"]), &[answer]).exits(code).says("+one").says("+two");
        assert_eq!(den.git(&["status", "--porcelain"]), status);
        assert_eq!(den.git(&["rev-list", "--count", "--branches=foxden/*"]), "2\n");
    }
}
