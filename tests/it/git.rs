//! The git tools, on real repositories with a bare remote.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::support::*;

fn repo() -> Den {
    let den = Den::repo(&[("a.txt", "one\ntwo\n"), ("é b.txt", "b\n"), (".env", "FIRST=1\n")]);
    [["user.name", "Author"], ["user.email", "author@example.invalid"], ["commit.gpgsign", "false"]]
        .iter()
        .for_each(|[key, value]| drop(den.git(&["config", key, value])));
    den
}

fn hook(den: &Den, name: &str, script: &str) {
    let path = format!(".git/hooks/{name}");
    den.write(&path, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(den.root.join(path), PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn the_readers_need_no_consent_and_show_no_denied_file() {
    let den = repo();
    den.write("a.txt", "one\n2\n");
    den.write(".env", "SECOND=2\n");
    den.write("secrets/key", "THIRD");
    den.git(&["add", "-A"]);
    den.write("é b.txt", "c\n");
    den.write("new/file", "");
    let read = |words: &[&str]| {
        let text = den.foxden(&[&["tools", "run"], words].concat()).exits(0).stdout;
        assert!([".env", "FIRST", "SECOND", "secrets", "THIRD"].iter().all(|word| !text.contains(word)), "{text}");
        text
    };
    assert_eq!(read(&["git_status"]), "## main\nM  a.txt\n M \"é b.txt\"\n?? new/file\n");
    assert!(["-two\n+2", "-b\n+c"].iter().all(|change| read(&["git_diff"]).contains(change)));
    assert!(!read(&["git_diff", "staged=true"]).contains("+c") && !read(&["git_diff", "path=a.txt"]).contains("+c"));
    den.git(&["commit", "-qm", "Use digits"]);
    assert!(read(&["git_log", "count=1"]).ends_with(" Test: Use digits\n"));
    assert!(read(&["git_log", "paths=é b.txt"]).ends_with(" Test: Start\n"));
    assert!(read(&["git_show"]).contains("+2") && read(&["git_show", "rev=HEAD^"]).contains("+two"));
    assert!(read(&["git_diff", "rev=HEAD^..HEAD", "stat=true"]).contains("1 file changed"));
    assert_eq!(read(&["git_show", "rev=HEAD^", "file=a.txt"]), "one\ntwo\n");
    let blame = read(&["git_blame", "a.txt", "start_line=2"]);
    assert!(blame.starts_with(&den.git(&["rev-parse", "HEAD"])[..7]) && blame.ends_with("2) 2\n"), "{blame}");
    for arguments in [json!({"rev": "HEAD:.env"}), json!({"file": ".env"})] {
        den.tool("git_show", arguments).exits(2);
    }
    Den::folder(&[]).tool("git_status", json!({})).exits(1).says("not a git repository");
}

#[test]
fn an_argument_is_never_an_option_or_shell_syntax() {
    let den = repo();
    den.tool("git_diff", json!({"rev": "--output=made"})).exits(2).says("`rev`");
    den.tool("git_log", json!({"count": "many"})).exits(2).says("`count`");
    den.tool("git_log", json!({"colour": true})).exits(2).says("`colour`");
    den.tool("git_commit", json!({})).exits(2).says("`message`");
    den.write("--all", "x");
    den.write("other", "x");
    let message = "--amend it's $(touch made) `touch made` {paths} \"; touch made\n\n# two \\";
    den.tool("git_commit", json!({"message": message, "paths": ["--all"]})).exits(0);
    assert_eq!(den.git(&["show", "--format=%B", "--name-only"]), format!("{message}\n\n\n--all\n"));
    assert!(!den.has("made"));
}

#[test]
fn a_commit_has_the_users_name_and_hooks_and_no_denied_file() {
    let den = repo();
    den.tool("git_commit", json!({"message": "Nothing"})).exits(1).says("nothing to commit");
    ["a.txt", "new.txt", ".env", ".env.local", "secrets/key"].iter().for_each(|path| den.write(path, "changed\n"));
    den.git(&["add", "secrets"]);
    std::fs::remove_file(den.root.join("é b.txt")).unwrap();
    hook(&den, "commit-msg", "touch ../outside; grep -q Good $1 || { echo 'say Good'; exit 1; }");
    den.tool("git_commit", json!({"message": "Bad"})).exits(1).says("say Good");
    den.foxden(&["tools", "git_commit", "Good"]).exits(6);
    den.tool("git_commit", json!({"message": "Good"})).exits(0).says("3 files changed");
    assert_eq!(den.git(&["log", "-1", "--format=%an %s"]), "Author Good\n");
    assert_eq!(den.git(&["status", "--short"]), " M .env\nA  secrets/key\n?? .env.local\n");
    assert!(!den.has("../outside"));
}

#[test]
fn a_commit_is_signed_with_a_key_that_commands_cannot_read() {
    let Some(keygen) = installed("ssh-keygen") else { return };
    let (den, options) = (repo(), ["-q", "-t", "ed25519", "-N", "", "-f"]);
    let key = den.home.join("key");
    assert!(Command::new(keygen).args(options).arg(&key).status().unwrap().success());
    for setting in [["gpg.format", "ssh"], ["user.signingkey", key.to_str().unwrap()], ["commit.gpgsign", "true"]] {
        den.git(&[&["config"], &setting[..]].concat());
    }
    den.write("a.txt", "signed\n");
    den.foxden(&["-m", "auto-edit", "tools", "git_commit", "Sign it"]).exits(6).says("sign a commit");
    den.tool("git_commit", json!({"message": "Sign it"})).exits(0);
    assert!(den.git(&["cat-file", "commit", "HEAD"]).ends_with("END SSH SIGNATURE-----\n\nSign it\n"));
    assert_eq!(den.git(&["log", "--format=%an %s"]), "Author Sign it\nTest Start\n");
}

#[test]
fn a_checkpoint_leaves_head_and_the_index_and_can_be_restored() {
    let den = repo();
    ["a.txt", "new.txt", ".env", ".env.local"].iter().for_each(|path| den.write(path, "saved\n"));
    den.git(&["add", "new.txt", ".env.local"]);
    let state = || den.git(&["status", "--porcelain=2", "--branch", "--show-stash"]);
    let before = state();
    let saved = den.tool("git_checkpoint", json!({"message": "Half way"})).exits(0).stdout;
    let id = saved.split([' ', '.']).nth(2).unwrap();
    assert_eq!(state(), before);
    assert_eq!(den.git(&["show", "--format=%s", "--name-only", id]), "Half way\n\na.txt\nnew.txt\n");
    den.write("a.txt", "spoilt\n");
    den.tool("git_restore", json!({"rev": id, "paths": ["."]})).exits(1).says("uncommitted work");
    den.tool("git_restore", json!({"rev": id, "paths": ["a.txt"]})).exits(0);
    assert_eq!(den.read("a.txt"), "saved\n");

    let new = Den::folder(&[("a.txt", "first\n")]);
    new.git(&["init", "-q"]);
    new.tool("git_checkpoint", json!({})).exits(0);
    assert_eq!(new.git(&["log", "--all", "--format=%s", "--name-only"]), "Checkpoint\n\na.txt\n");
}

#[test]
fn branches_are_made_switched_listed_and_deleted() {
    let den = repo();
    den.tool("git_branch", json!({"name": "work"})).exits(0);
    den.foxden(&["tools", "run", "git_branch"]).exits(0).says("* work");
    den.tool("git_branch", json!({"name": "main", "action": "delete"})).exits(1).says("protected");
    den.git(&["commit", "-qm", "Unmerged", "--allow-empty"]);
    den.tool("git_branch", json!({"name": "main"})).exits(0);
    den.tool("git_branch", json!({"name": "work", "action": "delete"})).exits(1).says("not fully merged");
    den.git(&["merge", "-q", "work"]);
    den.tool("git_branch", json!({"name": "work", "action": "delete"})).exits(0);
    assert_eq!(den.git(&["branch"]), "* main\n");
}

#[test]
fn a_push_uses_the_users_login_after_consent_and_spares_protected_branches() {
    let den = repo();
    let remote = den.home.join("remote.git");
    den.git(&["init", "-q", "--bare", remote.to_str().unwrap()]);
    den.git(&["remote", "add", "origin", remote.to_str().unwrap()]);
    den.git(&["config", "remote.origin.receivepack", "test \"$LOGIN_TOKEN\" = mine && git-receive-pack"]);
    let branches = || den.git(&["--git-dir", remote.to_str().unwrap(), "for-each-ref", "--format=%(refname)"]);
    let push = |flag, words: &[&str]| {
        let mut command = den.command(&[&[flag, "tools", "run", "git_push"], words].concat());
        Ran::from(command.env("LOGIN_TOKEN", "mine").output().unwrap())
    };
    for words in [&[][..], &["branch=master"], &["branch=refs/heads/main"], &["branch=HEAD"]] {
        push("-y", words).exits(1).says("protected");
    }
    for word in ["branch=work:main", "branch=+main", "branch=--mirror", "remote=../elsewhere"] {
        push("-y", &[word]).exits(2);
    }
    push("-mauto-edit", &["branch=work"]).exits(6);
    push("--plan", &["branch=work"]).exits(1);
    hook(&den, "pre-push", "read a b to d; echo \"$1 $to [$LOGIN_TOKEN]\"; test $to = refs/heads/work");
    push("-y", &["branch=other"]).exits(1).says("origin refs/heads/other []");
    assert_eq!(branches(), "");
    push("-y", &["branch=work"]).exits(0);
    assert_eq!(branches(), "refs/heads/work\n");
}

#[test]
fn in_a_swarm_judges_read_history_and_writers_cannot_touch_the_users_branches() {
    let den = repo();
    let steps = [write("b.txt", "b\n"), call("git_commit", json!({"message": "Mine"})), call("git_push", json!({}))];
    let model = Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("b", &["b.txt"], &[])]),
        ("coder", step) => steps.get(step).cloned().unwrap_or_else(done),
        (_, 0) => call("git_blame", json!({"path": "a.txt"})),
        (_, 1) => call("file_delete", json!({"path": "a.txt"})),
        _ => approve(),
    });
    den.with(&model, &["-y", "--check", "true", "multi-chat", "Add b"]).exits(0);
    let (coder, reviewer) = (model.told("coder"), model.told("reviewer"));
    assert!(coder.contains(": Mine") && coder.contains("a worktree has no remote"), "{coder}");
    assert!(reviewer.contains("2) two") && reviewer.contains("may not use file_delete"), "{reviewer}");
    assert_eq!((den.git(&["log", "--format=%s", "main"]), den.read("b.txt")), ("Start\n".into(), "b\n".into()));
}

#[test]
fn a_merge_is_committed_only_once_its_markers_are_gone() {
    let den = repo();
    den.git(&["branch", "other"]);
    for (text, next) in [("ours\n", "other"), ("theirs\n", "-")] {
        den.write("both", text);
        [&["add", "both"][..], &["commit", "-m", text], &["checkout", next]]
            .iter()
            .for_each(|args| drop(den.git(args)));
    }
    Command::new("git").args(["merge", "other"]).current_dir(&den.root).output().unwrap();
    den.tool("git_commit", json!({"message": "Merge"})).exits(1).says("both still has conflict markers");
    den.write("both", "ours and theirs\n");
    den.tool("git_commit", json!({"message": "Merge"})).exits(0);
    assert_eq!(den.git(&["rev-list", "--merges", "--count", "HEAD"]), "1\n");
}
