//! What snapshots hold, and how they merge and differ.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::protocol::FileChange;

#[test]
fn a_snapshot_holds_sources_but_no_ignored_denied_or_generated_file() {
    let den = Den::new(
        "git init -q; mkdir -p out src/target target node_modules/a __pycache__ secrets env
         printf '*.log\n!keep.log\nout/\n' >.gitignore; echo mine >.git/info/exclude
         touch Cargo.toml forced.log out/kept __pycache__/a.pyc secrets/key; git add -f forced.log out/kept; commit
         touch new keep.log a.log mine .env out/x src/target/a.rs target/x node_modules/a/x env/pyvenv.cfg; mkfifo pipe",
    );
    let sources = [".gitignore", "Cargo.toml", "forced.log", "keep.log", "new", "out/kept", "src/target/a.rs"];
    assert_eq!(den.files(&den.snapshot()), sources);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let den = Den::new("echo 0 >a; touch -t 200101010000 a; sleep 0.1");
    for round in 1..5 {
        let (before, after) = den.step(&format!("echo {round} >a; touch -t 200101010000 a"));
        assert!(!den.workspace.same(&before, &after).unwrap());
        assert_eq!(den.text(&after, "a"), format!("{round}\n"));
    }
    assert_eq!(den.snapshot(), den.snapshot());
}

#[test]
fn a_step_stores_only_its_change() {
    let den = Den::new("mkdir a b; for n in $(seq 300); do echo $n >a/$n; done; echo 1 >b/x");
    let objects = || sh(den.state(), "git -C store.git cat-file --batch-all-objects --batch-check").lines().count();
    den.snapshot();
    let first = objects();
    den.step("echo changed >b/x");
    assert_eq!(objects() - first, 4, "a file, its folder, the root and a commit");
    sh(den.state(), "git -C store.git fsck --strict");
}

#[test]
fn snapshots_borrow_the_users_packs_and_outlive_them() {
    let den = Den::new("git init -q; for n in $(seq 40); do echo $n >$n; done; commit; git gc -q");
    let rev = den.snapshot();
    let stored = sh(den.state(), "git -C store.git count-objects; ls store.git/objects/pack/*.pack | wc -l");
    assert!(stored.starts_with("1 objects") && stored.ends_with('1'), "{stored}");
    den.sh("rm -rf .git ./*");
    assert_eq!(den.text(&rev, "17"), "17\n");
}

#[test]
fn garbage_collection_frees_forgotten_runs_only() {
    let den = Den::new("echo secret >.env; echo old >a; sleep 0.1");
    let other = den.run("other");
    let old = other.snapshot().unwrap();
    let (before, after) = {
        den.sh("echo new >a");
        den.step("rm a .env")
    };
    other.forget().unwrap();
    Workspace::collect_garbage(den.state()).unwrap();
    Workspace::collect_garbage(den.state()).unwrap();
    assert!(format!("{:#}", other.files(&old).unwrap_err()).contains("is gone"));
    assert_eq!(den.workspace.undo(&before, &after).unwrap(), Undo::Restored(list(&[".env", "a"])));

    den.workspace.forget().unwrap();
    Workspace::collect_garbage(den.state()).unwrap();
    assert_eq!(sh(den.state(), "find ./*.git/objects -type f"), "");
    assert_eq!(den.text(&den.snapshot(), "a"), "new\n");
}

#[test]
fn runs_work_side_by_side() {
    let den = Den::new("git init -q; echo 1 >a; commit; echo 2 >b");
    std::thread::scope(|scope| {
        for name in ["one", "two", "three"] {
            let workspace = den.run(name);
            scope.spawn(move || {
                let base = workspace.snapshot().unwrap();
                let worktree = workspace.worktree("task", &base, &[], false).unwrap();
                fs::write(worktree.path().join(name), name).unwrap();
                let result = worktree.snapshot().unwrap();
                Workspace::collect_garbage(&workspace.0.state).unwrap();
                workspace.publish(&base, &[(result.clone(), name.into())]).unwrap();
                assert!(matches!(workspace.deliver(&base, &result).unwrap(), Delivery::Applied { .. }));
                workspace.clear().unwrap();
            });
        }
    });
    assert_eq!(den.sh("cat one two three"), "onetwothree");
}

#[test]
fn a_diff_shows_text_counts_lines_and_hides_secrets() {
    let den = Den::new("printf 'a\\nb\\n' >é; echo x >gone; echo 1 >.env");
    let (before, after) = den.step("printf 'a\\nc\\nd' >é; rm gone; printf '\\0' >bin; echo 2 >.env");
    let counts = [("bin", 0, 0), ("gone", 0, 1), ("é", 2, 1)];
    let counts = counts.map(|(path, added, removed)| FileChange { path: path.into(), added, removed });
    assert_eq!(den.workspace.changes(&before, &after).unwrap(), counts);
    let diff = den.workspace.diff(&before, &after).unwrap();
    assert!(
        diff.ends_with("--- a/é\n+++ b/é\n@@ -1,2 +1,3 @@\n a\n-b\n+c\n+d\n\\ No newline at end of file\n"),
        "{diff}"
    );
    assert!(diff.contains("Binary files differ") && diff.contains("+++ /dev/null") && !diff.contains(".env"));
    assert_eq!(den.workspace.read(&after, ".env").unwrap(), None);
}

#[test]
fn a_merge_joins_separate_edits_and_marks_clashing_ones() {
    let den = Den::new("seq 9 >a; echo 1 >b; echo 1 >c; printf '\\0' >d");
    let base = den.snapshot();
    let ours = den.work(&base, "(echo top; seq 9) >a; chmod +x a; echo ours >b; rm c; echo 1 >>d; touch e");
    let theirs = den.work(&base, "echo end >>a; echo theirs >b; echo 2 >c; echo 2 >>d; mkdir e; touch e/f");
    let Merged { rev, conflicts } = den.workspace.merge(&base, &ours, &theirs).unwrap();
    assert_eq!(conflicts, ["b", "c", "d", "e"]);
    assert_eq!(den.files(&rev), ["a", "b", "c", "d", "e/f", "e~file"]);
    assert_eq!(den.text(&rev, "b"), "<<<<<<< current\nours\n=======\ntheirs\n>>>>>>> your change\n");
    assert_eq!(den.workspace.unresolved(&rev, &conflicts).unwrap(), ["b"]);
    let resolved = den.work(&rev, "test -x a; test $(wc -l <a) = 11; echo both >b");
    assert_eq!(den.workspace.unresolved(&resolved, &conflicts).unwrap(), list(&[]));
}

/// A script that replaces the tree with a few files, programs and links, on names that clash in every way.
fn any_tree() -> impl Strategy<Value = String> {
    let path = prop::sample::select(&["a", "a.b", "a/b", "a/b/c", "a0", "a-/b", "é f"][..]);
    let make =
        prop::sample::select(&["echo 1 >$f", "echo 2 >$f", "echo 1 >$f; chmod +x $f", "ln -s ../nowhere $f"][..]);
    let file = (path, make).prop_map(|(path, make)| {
        format!("f='{path}'; if mkdir -p $(dirname $f) && [ ! -e $f -a ! -L $f ]; then {make}; fi\n")
    });
    prop::collection::vec(file, 0..6).prop_map(|files| format!("rm -rf ./*; IFS=\n{}", files.concat()))
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_tree_can_be_delivered_over_any_other_and_undone(old in any_tree(), new in any_tree()) {
        let den = Den::new(&old);
        let (base, original) = (den.snapshot(), den.contents());
        let result = den.work(&base, &new);
        let worktree = den.worktree("scratch", &base);
        let Delivery::Applied { before, after } = den.workspace.deliver(&base, &result).unwrap() else { panic!() };
        prop_assert_eq!(den.contents(), sh(worktree.path(), CONTENTS));
        prop_assert_eq!(&den.snapshot(), &after);
        prop_assert!(matches!(den.workspace.undo(&before, &after).unwrap(), Undo::Restored(_)));
        prop_assert_eq!(&den.contents(), &original);
        worktree.reset(&base).unwrap();
        prop_assert_eq!(sh(worktree.path(), CONTENTS), original);
        sh(den.state(), "git -C store.git fsck --strict");
    }
}

/// Enough files that the tree is watched and its worktrees are reused.
pub const BULK: &str = "mkdir bulk; for n in $(seq 600); do echo $n >bulk/$n; done";

#[test]
fn a_snapshot_of_what_changed_equals_one_of_everything() {
    let den = Den::new(&format!("git init -q; {BULK}; echo '*.log' >.gitignore; commit"));
    let steps = [
        "echo new >bulk/1; rm bulk/2; chmod +x bulk/3",
        "mkdir -p a/b/c; echo 1 >a/b/c/d; echo 1 >a.b; echo 1 >a0",
        "mv a/b e; echo 2 >e/c/d",
        "echo 3 >e/c/d; echo 1 >e/x.log; echo 1 >e/.env; mkdir e/__pycache__",
        "echo c >e/.gitignore",
        "echo 4 >e/c/d; git add -f e/c/d",
        "echo 5 >e/c/d; echo 5 >e/c/untracked",
        "rm -r e; echo file >e",
        "rm e; ln -s bulk e; echo through >e/4",
        "mkdir -p target env; touch target/a env/a",
        "touch Cargo.toml env/pyvenv.cfg",
        "ln bulk/5 twin",
        "echo both >>twin",
        "rm twin; commit second",
        "echo a0 >>.git/info/exclude; git rm -q --cached a0",
        "mv bulk ../away; mkdir bulk; echo 1 >bulk/1",
        "echo 2 >../away/1; echo 2 >bulk/2",
    ];
    for step in steps {
        assert_eq!(den.step(step).1, den.run("fresh").snapshot().unwrap(), "{step}");
    }
    sh(den.state(), "git -C store.git fsck --strict");
}

#[cfg(target_os = "linux")]
#[test]
fn a_step_in_a_large_tree_looks_at_no_other_folder() {
    let den = Den::new(&format!("git init -q; {BULK}; commit; sleep 0.1"));
    let before = den.snapshot();
    // A scan of everything would now have to read every file, and would leave a new cache.
    sh(den.state(), "rm stat/project");
    let after = den.step("echo 1 >new").1;
    assert_eq!(den.workspace.changes(&before, &after).unwrap().len(), 1);
    assert_eq!(sh(den.state(), "ls stat"), "");
}
