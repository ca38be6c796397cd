//! A whole run in every kind of repository.

use super::*;

const GIT_STATE: &str = r#"git rev-parse -q --verify HEAD || true; git stash list; cksum <"$(git rev-parse --git-path index)"
    cd "$(git rev-parse --git-common-dir)"; find . -name HEAD -o -name MERGE_HEAD -o -name config -o -path '*logs/*' |
    sort | xargs cksum 2>/dev/null || true"#;
const IDENTITY: &str = "-c user.name=u -c user.email=u@localhost";

/// Lands and delivers what `script` does, checks that git's own state stays put, and returns the branch's log.
fn run(den: &Den, script: &str) -> String {
    let git_state = den.sh(GIT_STATE);
    let base = den.snapshot();
    let landings = [(den.work(&base, script), "Land it".to_owned())];
    assert_eq!(den.workspace.publish(&base, &landings).unwrap().unwrap(), "foxden/run");
    let tip = den.sh("git rev-parse foxden/run");
    assert!(matches!(den.workspace.deliver(&base, &landings[0].0).unwrap(), Delivery::Applied { .. }));
    den.run("run").publish(&base, &landings).unwrap();
    den.workspace.clear().unwrap();
    assert_eq!(den.sh("git fsck --strict >&2; git rev-parse foxden/run"), tip);
    assert_eq!(den.sh(GIT_STATE), git_state);
    let log =
        den.sh("git log --format=%s --name-status --no-renames foxden/run --not --exclude=refs/heads/foxden/* --all");
    log.replace("Record the work that was uncommitted when the run began", "Dirty")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_plain_folder_gets_no_repository() {
    let den = Den::new("echo 1 >a");
    let base = den.snapshot();
    let result = den.work(&base, "echo 2 >a");
    assert_eq!(den.workspace.publish(&base, &[(result.clone(), "Land it".into())]).unwrap(), None);
    den.workspace.deliver(&base, &result).unwrap();
    assert_eq!(den.sh("ls -A; cat a"), "a\n2");
}

#[test]
fn a_folder_that_its_repository_ignores_is_a_plain_folder() {
    let den = Den::rooted("git init -q; echo '*' >.gitignore; mkdir app; touch app/a", "app");
    assert_eq!(den.files(&den.snapshot()), ["a"]);
    assert_eq!(den.workspace.publish(&den.snapshot(), &[]).unwrap(), None);
}

#[test]
fn the_branch_builds_on_head_and_uncommitted_work_in_any_state() {
    let merging = format!(
        "git checkout -qb side; echo side >b; commit; git checkout -q -; echo main >b; commit; ! git {IDENTITY} merge side"
    );
    let stashing = format!("echo 2 >a; git {IDENTITY} stash -q; echo 3 >b; git add b; echo 4 >b; touch c");
    for (state, log) in [
        ("", "Land it M a"),
        ("git checkout -qb feature; touch ahead; commit", "Land it M a"),
        ("git checkout -q --detach; rm b", "Land it M a Dirty D b"),
        ("git checkout -q --orphan unborn", "Land it M a Dirty A a A b"),
        ("mkdir far; touch far/x; commit; git sparse-checkout set --sparse-index near", "Land it M a"),
        ("git update-index --split-index", "Land it M a"),
        (
            "echo 1 >.env; mkdir __pycache__; touch __pycache__/a.pyc; commit; echo 2 >.env; touch .env.local",
            "Land it M a",
        ),
        (&merging, "Land it M a Dirty M b"),
        (&stashing, "Land it M a Dirty M b A c"),
    ] {
        let den = Den::new(&format!("git init -q; echo 1 >a; echo 1 >b; commit; {state}"));
        assert_eq!(run(&den, "echo agent >>a"), log, "{state}");
        assert_eq!(den.sh("cat a"), "1\nagent");
    }
}

#[test]
fn a_linked_worktree_and_a_sha256_repository_work() {
    for (setup, root) in [
        ("git init -q; echo 1 >a; commit; git worktree add -q ../linked", "../linked"),
        ("git init -q --object-format=sha256; echo 1 >a; commit; git gc -q", "."),
    ] {
        assert_eq!(run(&Den::rooted(setup, root), "mv a b"), "Land it D a A b");
    }
}

#[test]
fn a_subfolder_is_all_that_agents_see_and_change() {
    let setup =
        "git init -q; mkdir app; echo '*.log' >.gitignore; touch top app/a; commit; echo 1 >top; touch app/b app/x.log";
    let den = Den::rooted(setup, "app");
    assert_eq!(den.files(&den.snapshot()), ["a", "b"]);
    assert_eq!(run(&den, "rm a; ln -s b 'c\"d'; touch y.log"), r#"Land it D app/a A "app/c\"d" Dirty A app/b"#);
}

#[test]
fn hooks_and_signing_that_would_fail_never_run() {
    let den = Den::new(
        "git init -q; touch a; commit; git config commit.gpgsign true; git config gpg.program false
         git config user.useConfigOnly true; mkdir -p .git/hooks; cd .git/hooks
         for hook in pre-commit post-checkout reference-transaction post-index-change; do
             printf '#!/bin/sh\ntouch hooked; exit 1' >$hook; chmod +x $hook
         done",
    );
    assert_eq!(run(&den, "touch b"), "Land it A b");
    assert_eq!(den.sh("ls"), "a\nb");
}

#[test]
fn agents_see_the_users_bytes_and_the_branch_gets_gits() {
    let den = Den::new(
        r"git init -q; git config core.autocrlf true; echo '*.big filter=shout' >.gitattributes
          git config filter.shout.clean 'tr a-z A-Z'; git config filter.shout.smudge 'tr A-Z a-z'
          printf 'a\r\n' >dos; printf 'a\r\n' >other; printf abc >x.big; printf abc >y.big; commit",
    );
    let script = r#"test -z "$(git status -s)"; grep -q abc x.big; printf 'b\r\n' >>dos; printf d >>x.big"#;
    assert_eq!(run(&den, script), "Land it M dos M x.big");
    assert_eq!(den.sh("cat dos x.big"), "a\r\nb\r\nabcd");
    assert_eq!(den.sh("git show foxden/run:dos foxden/run:x.big"), "a\nb\nABCD");
}

#[test]
fn a_missing_filter_stops_the_branch_alone_and_is_named() {
    let den = Den::new(
        "git init -q; echo '*.big filter=lfs' >.gitattributes; git config filter.lfs.clean no-such-lfs
         git config filter.lfs.process ''; git config filter.lfs.required true; echo 1 >x.big",
    );
    let base = den.snapshot();
    assert_eq!(sh(den.worktree("a", &base).path(), "cat x.big"), "1");
    assert!(format!("{:#}", den.workspace.publish(&base, &[]).unwrap_err()).contains("lfs"));
}

#[test]
fn a_submodule_is_there_to_read_and_change() {
    let den = Den::new(
        "git init -q ../lib; (cd ../lib; echo 1 >code; commit); git init -q
         git -c protocol.file.allow=always submodule add -q ../lib lib; commit",
    );
    assert_eq!(run(&den, "test ! -e lib/.git; echo 2 >>lib/code; touch b"), "Land it A b");
    assert_eq!(den.sh("cat lib/code"), "1\n2");
}

#[test]
fn a_branch_that_the_user_checked_out_is_not_moved() {
    let den = Den::new("git init -q; touch a; commit");
    let base = den.snapshot();
    den.workspace.publish(&base, &[]).unwrap();
    let head = den.sh("git checkout -q foxden/run; git rev-parse HEAD");
    assert!(den.workspace.publish(&base, &[(den.work(&base, "touch b"), "Land it".into())]).is_err());
    assert_eq!(den.sh("git rev-parse HEAD"), head);
}
