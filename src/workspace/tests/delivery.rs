//! Writing to the user's tree, and taking it back.

use super::*;

#[test]
fn delivery_keeps_what_the_user_did_meanwhile() {
    let den = Den::new("seq 9 >a; echo 1 >b; chmod 640 a");
    let base = den.snapshot();
    let result = den.work(&base, "echo agent >>a; mkdir new; echo 1 >new/file");
    den.sh("(echo user; seq 9) >a; echo 2 >b");
    let (users, untouched) = (den.contents(), den.sh("ls -i b"));
    let Delivery::Applied { before, after } = den.workspace.deliver(&base, &result).unwrap() else { panic!() };
    assert_eq!(den.sh("head -1 a; tail -1 a; cat b new/file; ls -l a | cut -c-10"), "user\nagent\n2\n1\n-rw-r-----");
    assert_eq!(den.sh("ls -i b"), untouched);
    assert_eq!(den.workspace.undo(&before, &after).unwrap(), Undo::Restored(list(&["a", "new/file"])));
    assert_eq!((den.contents(), den.sh("ls -A")), (users, "a\nb".into()));
}

#[test]
fn delivery_writes_nothing_if_anything_of_the_users_is_in_the_way() {
    for (agent, user, path) in [
        ("echo agent >a", "echo user >a", "a"),
        ("rm a", "echo user >a", "a"),
        ("echo agent >x", "echo x >.gitignore; echo user >x", "x"),
        ("echo agent >x", "echo x >.gitignore; mkdir x; touch x/mine", "x"),
        ("mkdir x; touch x/y", "echo x >.gitignore; mkdir ../outside; ln -s ../outside x", "x/y"),
        ("mkdir x; touch x/y", "mkdir ../outside; ln -s ../outside x", "x"),
    ] {
        let den = Den::new("echo 1 >a");
        let base = den.snapshot();
        let result = den.work(&base, &format!("touch harmless; {agent}"));
        den.sh(user);
        let users = den.contents();
        assert_eq!(den.workspace.deliver(&base, &result).unwrap(), Delivery::Conflict(list(&[path])), "{user}");
        assert_eq!(den.contents(), users);
        den.sh("test ! -e ../outside/y");
    }
}

#[test]
fn delivery_happens_once_however_often_it_is_cut_short() {
    let den = Den::new("seq 9 >a; echo 1 >b; echo 1 >c");
    let base = den.snapshot();
    let result = den.work(&base, "echo agent >>a; echo 2 >b; rm c; mkdir c; touch c/d");
    den.sh("(echo user; seq 9) >a");
    let first = den.workspace.deliver(&base, &result).unwrap();
    let delivered = den.contents();
    for crash in ["rm -r c; echo 1 >c", "rm c/d", "echo 1 >b; echo half >.foxden-$(echo 2 | git hash-object --stdin)"] {
        sh(den.state(), "rm store.git/refs/runs/run/delivery/*/done");
        den.sh(crash);
        assert_eq!(den.run("run").deliver(&base, &result).unwrap(), first);
        assert_eq!(den.contents(), delivered);
    }
    den.sh("echo 1 >b");
    assert_eq!(den.workspace.deliver(&base, &result).unwrap(), first);
    assert_eq!(den.sh("cat b"), "1");
}

#[test]
fn undo_brings_back_untracked_ignored_and_denied_files() {
    let den = Den::new(
        "git init -q; echo '*.local' >.gitignore; commit; mkdir secrets
        echo 1 >new; echo 2 >notes.local; echo 3 >.env; echo 4 >secrets/key",
    );
    let original = den.contents();
    let (before, after) = den.step("git clean -qfdx; echo 5 >made");
    let paths = list(&[".env", "made", "new", "notes.local", "secrets/key"]);
    assert_eq!(den.workspace.undo(&before, &after).unwrap(), Undo::Restored(paths));
    assert_eq!((den.contents(), den.sh("ls -l .env | cut -c-10")), (original, "-rw-------".into()));
    assert_eq!(den.workspace.undo(&before, &after).unwrap(), Undo::Restored(Vec::new()));
    assert_eq!(sh(den.state(), "git -C store.git show refs/runs/run/before-undo:made"), "5");
}

#[test]
fn undo_refuses_whole_after_an_edit_to_one_of_its_files() {
    let den = Den::new("echo 1 >a; echo 1 >b");
    let (before, after) = den.step("echo 2 >a; echo 2 >b");
    den.sh("echo user >b");
    assert_eq!(den.workspace.undo(&before, &after).unwrap(), Undo::Refused(list(&["b"])));
    assert_eq!(den.sh("cat a b"), "2\nuser");
}

#[test]
fn undo_never_deletes_what_only_came_into_view() {
    let den =
        Den::new("echo data >.gitignore; mkdir data; echo 1 >data/set; dd if=/dev/null of=huge bs=1 seek=40000000");
    let (before, after) = den.step("rm .gitignore; echo short >huge");
    assert_eq!((den.files(&before), den.files(&after)), (list(&[".gitignore"]), list(&["data/set", "huge"])));
    assert_eq!(den.workspace.undo(&before, &after).unwrap(), Undo::Restored(list(&[".gitignore"])));
    assert_eq!(den.sh("cat data/set huge"), "1\nshort");
}

#[test]
fn undoing_a_run_keeps_the_users_edits_between_its_steps() {
    let den = Den::new("echo 0 >a; echo 0 >b; echo 0 >c");
    let first = den.step("echo 1 >a; echo 1 >c");
    den.sh("echo user >b");
    let second = den.step("echo 2 >a; echo 2 >b");
    den.sh("echo user >c");
    let third = den.step("echo 3 >c");
    let spans = [first, second, third];
    assert_eq!(den.workspace.undo_all(&spans).unwrap(), Undo::Refused(list(&["c"])));
    assert_eq!(den.sh("cat a b c"), "2\n2\n3");

    den.sh("echo 1 >c");
    den.workspace.undo_all(&spans[1..2]).unwrap();
    assert_eq!(den.workspace.undo_all(&spans[..2]).unwrap(), Undo::Restored(list(&["a", "c"])));
    assert_eq!(den.sh("cat a b c"), "0\nuser\n0");
}
