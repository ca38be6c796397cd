//! Private worktrees: their lives, their git, and their warm builds.

use super::*;
use crate::safety::Mount;

#[test]
fn worktrees_have_a_working_git_and_share_no_stash() {
    let den = Den::new("git init -q; echo 1 >a; commit; echo 2 >a; touch untracked");
    let base = den.snapshot();
    let [one, two] = ["one", "two"].map(|name| den.worktree(name, &base));
    assert_eq!(sh(one.path(), "cat a; ls untracked; echo one >a; git status -s; git stash -q"), "2\nuntracked\n M a");
    sh(two.path(), "echo two >a; git stash -q");
    assert_eq!(sh(one.path(), "git stash pop -q; git diff | tail -2"), "-2\n+one");
    assert_eq!(den.sh("git stash list; git worktree list | wc -l").trim(), "1");
}

#[test]
fn removal_saves_the_work_even_behind_a_clean_status() {
    let den = Den::new("echo 1 >a");
    let base = den.snapshot();
    let worktree = den.worktree("task/1: é", &base);
    assert!(den.worktree("task/1: é", &base).is_new());
    worktree.mark_set_up().unwrap();
    assert!(!den.worktree("task/1: é", &base).is_new());
    sh(worktree.path(), "git checkout -q --detach; echo 2 >a; commit; mkdir -p locked/in; chmod 500 locked");
    den.workspace.clear().unwrap();
    assert_eq!(sh(den.state(), "ls worktrees"), "");
    let restored = den.worktree("task/1: é", &base);
    assert_eq!((restored.is_new(), sh(restored.path(), "cat a; git status -s")), (true, "2\n M a".into()));
}

#[test]
fn a_half_made_or_half_removed_worktree_is_made_anew() {
    let den = Den::new("echo 1 >a; echo 1 >b");
    let base = den.snapshot();
    let result = den.work(&base, "echo 2 >a");
    sh(den.worktree("scratch", &base).path(), "rm ../manifest.json b");
    assert_eq!(den.worktree("scratch", &base).snapshot().unwrap(), result);
}

#[test]
fn what_an_agent_does_to_its_git_or_its_links_stays_inside() {
    let den =
        Den::new("mkdir src ../outside; echo 1 >src/a; echo src >.gitignore; git init -q; git add -f src; commit");
    let (base, outside) = (den.snapshot(), den.root.join("../outside"));
    let worktree = den.worktree("a", &base);
    let link = format!("ln -s '{}'", outside.display());
    sh(worktree.path(), "git config core.fsmonitor 'touch ran'");
    assert!(den.workspace.same(&worktree.snapshot().unwrap(), &base).unwrap());
    sh(worktree.path(), &format!("test ! -e ran; rm -rf .git src; {link} src; {link} .git"));
    worktree.reset(&base).unwrap();
    assert_eq!(sh(worktree.path(), "cat src/a; git status -s"), "1");
    assert_eq!(sh(&outside, "ls -A"), "");
}

#[test]
fn secrets_reach_a_worktree_only_through_the_copy_list() {
    let den = Den::new(
        "printf '*.gen\ngen\n' >.gitignore; mkdir gen; echo hush >.env; echo hush >gen/.env; touch a.gen gen/b gen/id_rsa",
    );
    let base = den.snapshot();
    let plain = den.worktree("plain", &base);
    let seen = sh(plain.path(), "ls -A . gen; git cat-file --batch-all-objects --batch | grep -ac hush || true");
    assert_eq!(seen, ".:\n.git\n.gitignore\na.gen\ngen\n\ngen:\nb\n0");

    let trusted = den.workspace.worktree("trusted", &base, &list(&["./.env", "absent", "**/*.none"]), false).unwrap();
    assert_eq!(sh(trusted.path(), "cat .env; rm .gitignore; mkdir __pycache__; touch __pycache__/a.pyc"), "hush");
    assert_eq!(den.files(&trusted.snapshot().unwrap()), list(&[]));
    assert!(den.workspace.worktree("bad", &base, &list(&["../x"]), false).is_err());
}

#[test]
fn a_huge_file_is_there_but_is_never_stored() {
    let den = Den::new("touch a; dd if=/dev/null of=huge bs=1 seek=34000000");
    let base = den.snapshot();
    let (copied, mounted) = (den.worktree("a", &base), den.workspace.worktree("b", &base, &[], true).unwrap());
    assert_eq!(fs::metadata(copied.path().join("huge")).unwrap().len(), 34_000_000);
    let huge = den.root.join("huge");
    assert!(mounted.mounts().contains(&Mount::Bind { from: huge.clone(), to: huge, writable: false }));
    assert_eq!(den.files(&mounted.snapshot().unwrap()), ["a"]);
    sh(copied.path(), "mv huge a");
    assert!(copied.snapshot().unwrap_err().to_string().contains("larger than 32 MiB"));
}

#[test]
fn a_reset_touches_only_what_differs_and_outdates_bytecode() {
    if !works("python3 -V") {
        return;
    }
    let den = Den::new("echo 'x = 1' >m.py; touch other");
    let base = den.snapshot();
    let (next, worktree) = (den.work(&base, "echo 'x = 2' >m.py"), den.worktree("check", &base));
    let untouched = sh(worktree.path(), "ls -i other");
    for (rev, value) in [(&base, "1"), (&next, "2"), (&base, "1"), (&next, "2")] {
        worktree.reset(rev).unwrap();
        assert_eq!(sh(worktree.path(), "python3 -c 'import m; print(m.x)'"), value);
    }
    assert_eq!(sh(worktree.path(), "ls -i other"), untouched);
}

#[test]
fn a_copied_editable_install_imports_the_worktrees_code() {
    if !works("python3 -m venv -h") {
        return;
    }
    let den = Den::new(
        r#"mkdir src; echo 'x = "user"' >src/m.py; python3 -m venv --without-pip .venv
           for site in .venv/lib/*/site-packages; do echo "$(pwd -P)/src" >$site/__editable__.m.pth; done"#,
    );
    let import = "PYTHONUTF8=1 LC_ALL=C.UTF-8 .venv/bin/python -c 'import m; print(m.x)'";
    let worktree = den.worktree("a", &den.snapshot());
    assert_eq!(sh(worktree.path(), &format!("echo 'x = \"agent\"' >src/m.py; {import}")), "agent");
    assert_eq!(den.sh(import), "user");
}

/// A built program that prints `user`, with a dependency in a vendored registry.
fn cargo_project() -> Den {
    Den::new(
        r#"mkdir -p src .cargo vendor/dep/src; touch vendor/dep/src/lib.rs
           package() { printf '[package]\nname = "%s"\nversion = "1.0.0"\nedition = "2021"\n' $1; }
           package dep >vendor/dep/Cargo.toml; echo '{"files":{}}' >vendor/dep/.cargo-checksum.json
           (package app; printf '[dependencies]\ndep = "1"\n[workspace]\n') >Cargo.toml; mv vendor ..
           printf '[source.crates-io]\nreplace-with = "v"\n[source.v]\ndirectory = "%s"\n' "$(cd ../vendor; pwd)" >.cargo/config.toml
           echo 'fn main() { print!("user") }' >src/main.rs; cargo build -q --offline"#,
    )
}

const CARGO_RUN: &str =
    "cargo run --offline --color never 2>&1 | grep -v -e Finished -e Running -e Blocking | cut -c-16";

#[test]
fn a_copied_target_rebuilds_the_worktrees_code_and_no_dependency() {
    let den = cargo_project();
    let base = den.snapshot();
    let worktree = den.worktree("a", &den.work(&base, "echo 'fn main() { print!(\"agent\") }' >src/main.rs"));
    assert_eq!(sh(worktree.path(), CARGO_RUN), "   Compiling app\nagent");
    assert_eq!(den.sh(CARGO_RUN), "user");
}

#[cfg(target_os = "linux")]
#[test]
fn an_overlaid_target_is_warm_and_never_stands_in_for_the_worktrees_code() {
    if !works("unshare -Urm true") {
        return;
    }
    let den = cargo_project();
    let base = den.snapshot();
    let [one, two] = ["one", "two"].map(|name| den.workspace.worktree(name, &base, &[], true).unwrap());
    let inside = |worktree: &Worktree, script: &str| {
        let (root, tree) = (den.root.display(), worktree.path().display());
        let at = |to: PathBuf| worktree.path().join(to.strip_prefix(&den.root).unwrap());
        let mounts = worktree.mounts().into_iter().map(|mount| match mount {
            Mount::Bind { from, to, .. } => format!("mount --bind {from:?} {:?}\n", at(to)),
            Mount::Overlay { lower, upper, work, to } => {
                format!(
                    "mount -t overlay -o userxattr,lowerdir={lower:?},upperdir={upper:?},workdir={work:?} none {:?}\n",
                    at(to)
                )
            }
        });
        let mounts: String = mounts.collect();
        worktree.snapshot().unwrap();
        den.sh(&format!(
            "unshare -Urm sh -e <<'END'\n{mounts}mount --rbind '{tree}' '{root}'; cd '{root}'\n{script}\nEND"
        ))
    };
    assert_eq!(inside(&one, CARGO_RUN), "user");
    sh(one.path(), "echo 'fn main() { print!(\"agent\") }' >src/main.rs");
    assert_eq!(inside(&one, &format!("git diff --name-only; {CARGO_RUN}")), "src/main.rs\n   Compiling app\nagent");
    assert_eq!(den.sh(CARGO_RUN), "user");

    den.sh("echo 'fn main() { print!(\"later\") }' >src/main.rs; cargo build -q --offline");
    assert_eq!(inside(&two, CARGO_RUN), "   Compiling app\nuser");
    den.workspace.clear().unwrap();
    assert_eq!((sh(den.state(), "ls worktrees"), den.sh(CARGO_RUN)), (String::new(), "later".into()));
}

#[test]
fn a_large_worktree_is_reused_with_no_trace_of_its_last_task() {
    let den = Den::new(&format!("git init -q; {}; echo 'out*' >.gitignore; commit; touch out.user", snapshots::BULK));
    let base = den.snapshot();
    let first = den.worktree("first", &base);
    let (new, inode) = (sh(first.path(), CONTENTS), sh(first.path(), "ls -i bulk/9"));
    sh(first.path(), "echo 0 >bulk/1; rm bulk/2; mkdir out; touch out/a out.txt .env extra; echo 0 >out.user; commit");
    let work = first.snapshot().unwrap();
    first.remove().unwrap();

    let second = den.worktree("second", &base);
    assert_eq!((sh(second.path(), CONTENTS), sh(second.path(), "ls -i bulk/9; git status -s")), (new, inode));
    second.remove().unwrap();
    assert_eq!(den.worktree("first", &base).snapshot().unwrap(), work);
    den.workspace.clear().unwrap();
    assert_eq!(sh(den.state(), "ls -A worktrees stat | grep -c -e run -e spare || true"), "0");
}
