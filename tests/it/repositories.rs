//! Runs in repositories as people have them: half way through a merge, with submodules and LFS, started anywhere.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

/// What git has of the user's own, apart from their files.
fn git_state(den: &Den) -> Vec<Option<Vec<u8>>> {
    let own = den.root.join(den.git(&["rev-parse", "--git-dir"]).trim());
    let names = ["index", "HEAD", "MERGE_HEAD", "REBASE_HEAD", "logs/HEAD", "refs/heads/main", "modules/lib/index"];
    names.map(|name| fs::read(own.join(name)).ok()).into()
}

/// One agent and then a swarm repair [`CALC`] and write `file`. Each is killed and resumed, and then undone.
fn works_in(den: &Den, file: &str) {
    let (state, old) = (git_state(den), fs::read(den.root.join(file)).ok());
    for shape in ["run", "multi-chat"] {
        let nap = Nap::unique();
        let steps = [fix_calc(), shell(&format!("echo new > '{file}'")), shell(&nap.0), shell("git status -s")];
        let model = Model::new(move |request| match &*request.role {
            "architect" => plan(&[task("fix", &["calc.py"], &[])]),
            "coder" => steps.get(request.step).cloned().unwrap_or_else(done),
            _ => approve(),
        });
        let live = den.start(&model, &["-y", "--check", "grep -q 'a + b' calc.py", shape, "Fix add"]);
        nap.wait_for(1);
        live.signal(Signal::KILL);
        den.foxden(&["resume"]).exits(0).says(", verified");
        assert!(model.told("coder").contains("M calc.py"), "{}", model.told("coder"));
        assert!(den.read(file) == "new\n" && git_state(den) == state, "{shape}");
        den.foxden(&["undo"]).exits(0);
        assert!(den.read("calc.py") == CALC[0].1 && git_state(den) == state, "{shape}");
        assert_eq!(fs::read(den.root.join(file)).ok(), old);
    }
}

/// A repository in which `git HOW side` has stopped at a conflict in `file`, between these two texts.
fn in_conflict(how: &str, file: &str, sides: [&str; 2]) -> Den {
    let den = Den::repo(&[CALC[0], (file, "")]);
    den.git(&["branch", "side"]);
    for (branch, text) in ["side", "main"].into_iter().zip(sides) {
        den.git(&["checkout", "-q", branch]);
        den.write(file, text);
        den.git(&["commit", "-qam", branch]);
    }
    den.git(&["-c", &format!("alias.try=!git {how} side || true"), "try"]);
    assert!(den.read(file).contains("<<<<<<<"));
    den
}

#[test]
fn a_merge_or_a_rebase_stays_under_way() {
    for how in ["merge", "rebase"] {
        works_in(&in_conflict(how, "notes", ["theirs\n", "ours\n"]), "notes");
    }
}

#[test]
fn either_side_of_a_conflict_in_a_test_may_be_taken_but_not_neither() {
    let test =
        |body| format!("require('node:test').test('sum', () => {{\n  const assert = require('assert');\n{body}}});\n");
    let [theirs, ours] = ["  assert.equal(1 + 1, 2);\n", "  assert.equal(2 + 2, 4);\n"].map(test);
    let Some(_) = installed("node") else { return };
    for (text, code) in [(&theirs, 0), (&ours, 0), (&test(""), 1)] {
        let den = in_conflict("merge", "a.test.js", [&theirs, &ours]);
        let model = Model::steps(vec![call("file_read", json!({"path": "a.test.js"})), write("a.test.js", text)]);
        den.with(&model, &["-y", "run", "Resolve the conflict"]).exits(code);
    }
}

#[test]
fn a_repository_needs_no_commit_and_no_branch() {
    let unborn = Den::folder(&CALC);
    unborn.git(&["init", "-q", "-b", "main"]);
    unborn.git(&["add", "-A"]);
    works_in(&unborn, "notes");

    let detached = Den::repo(&CALC);
    detached.git(&["checkout", "-q", "--detach"]);
    works_in(&detached, "notes");
}

#[test]
fn a_submodules_files_are_edited_like_any_other() {
    let (den, lib) = (Den::repo(&CALC), Den::repo(&[("value", "old\n")]));
    den.git(&["-c", "protocol.file.allow=always", "submodule", "-q", "add", lib.root.to_str().unwrap(), "lib"]);
    works_in(&den, "lib/value");
}

#[test]
fn a_subfolder_of_a_linked_worktree_may_have_spaces_and_accents() {
    let mut den = Den::repo(&[("mon café/calc.py", CALC[0].1)]);
    den.git(&["worktree", "add", "-q", "-b", "summer", "../été, 2"]);
    den.root = den.root.with_file_name("été, 2").join("mon café");
    works_in(&den, "déjà vu.txt");
}

#[test]
fn git_lfs_works_in_commands_that_only_read_and_on_the_swarms_branch() {
    let Some(_) = installed("git-lfs") else { return };
    let den = Den::repo(&CALC);
    den.git(&["lfs", "install", "--local"]);
    den.git(&["lfs", "track", "*.bin"]);
    den.write("data.bin", "old\n");
    den.git(&["add", "-A"]);
    den.git(&["commit", "-qm", "Add data"]);
    works_in(&den, "data.bin");
    let branch = den.git(&["branch", "--list", "foxden/*"]);
    assert!(den.git(&["show", &format!("{}:data.bin", branch.trim())]).contains("oid sha256:"));
}

#[test]
fn what_the_repository_denies_stays_denied_in_a_subfolder() {
    let config = "[safety]\ndenied_paths = ['*.dat', '*/private/**', 'lib/c', '**/app/d']";
    let den = Den::repo(&[
        ("foxden.toml", config),
        ("app/a.dat", "x"),
        ("app/private/b", "x"),
        ("app/c", "x"),
        ("app/d", "x"),
    ]);
    for (path, code) in [("a.dat", 1), ("private/b", 1), ("c", 0), ("d", 1)] {
        den.foxden(&["-C", "app", "tools", "file_read", path]).exits(code);
    }
}

#[test]
fn an_unreadable_folder_is_not_deleted_and_a_read_only_one_stops_all_of_a_delivery() {
    use std::os::unix::fs::PermissionsExt;
    let den = Den::repo(&[("a", "1"), ("kept/b", "1"), ("z/c", "1")]);
    let command = "echo 2 > a; echo 2 > z/c; chmod 0 a; chmod 644 kept";
    let model = Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("a", &["a", "z/c"], &[])]),
        ("coder", 0) => call("shell_exec", serde_json::json!({"command": command})),
        ("coder", _) => done(),
        _ => approve(),
    });
    // Without its powers, even root is bound by modes.
    let plain = |args: &[&str]| {
        let mut command = den.command(&[&["-y", "--endpoint", &model.url], args].concat());
        #[cfg(target_os = "linux")]
        // SAFETY: it makes system calls, and allocates nothing.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                use rustix::thread::CapabilitySet;
                for power in [CapabilitySet::DAC_OVERRIDE, CapabilitySet::DAC_READ_SEARCH] {
                    rustix::thread::remove_capability_from_bounding_set(power).ok();
                }
                Ok(())
            })
        };
        Ran::from(command.output().unwrap())
    };
    let chmod = |mode| std::fs::set_permissions(den.root.join("z"), PermissionsExt::from_mode(mode)).unwrap();
    chmod(0o555);
    plain(&["multi-chat", "Go"]).exits(1).says("is read-only, so no file was changed");
    assert_eq!(den.git(&["status", "--porcelain"]), "");
    chmod(0o755);
    plain(&["resume"]).exits(0);
    assert_eq!(den.git(&["status", "--porcelain"]), " M a\n M z/c\n");
}
