//! Listing, moving and deleting files, and edits beyond one replacement.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, Mutex};

use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::support::*;

fn project() -> Den {
    let den = Den::repo(&[("src/a.rs", "fn a() {}\n"), ("src/deep/b.rs", "fn b() {}\n"), (".gitignore", "out\n")]);
    ["out/c.rs", ".env", "secrets/d.rs", "src/deep/.env"].iter().for_each(|path| den.write(path, "x"));
    den
}

#[test]
fn the_tree_and_globs_show_neither_denied_nor_ignored_files() {
    let den = project();
    let tree = |arguments| den.tool("directory_tree", arguments).exits(0).stdout;
    assert_eq!(tree(json!({})), "./\n  .gitignore\n  src/\n    a.rs\n    deep/\n      b.rs\n");
    assert_eq!(tree(json!({"path": "src", "depth": 1})), "src/\n  a.rs\n  deep/\n");
    den.tool("directory_tree", json!({"path": ".."})).exits(1).says("outside the project");

    let find = |pattern, path| den.tool("glob_find", json!({"pattern": pattern, "path": path})).exits(0).stdout;
    assert_eq!(find("*.rs", ""), "src/a.rs\nsrc/deep/b.rs\n");
    assert_eq!(find("./src/*.{rs,py}", ""), "src/a.rs\n");
    assert_eq!(find("deep/*", "src"), "src/deep/b.rs\n");
    assert_eq!(find(".env", "."), "No files match.\n");
    den.tool("glob_find", json!({"pattern": "["})).exits(2).says("`pattern`");
}

#[test]
fn a_move_overwrites_nothing_and_uncovers_no_secret() {
    let den = project();
    let shift = |from, to| den.tool("file_move", json!({"from": from, "to": to}));
    shift("src/a.rs", "lib/a.rs").exits(0);
    shift("lib", "src").exits(0).says("to src/lib");
    assert!(den.has("src/lib/a.rs") && !den.has("lib"));
    shift("src/lib/a.rs", "src/deep/b.rs").exits(1).says("exists");
    shift("src/lib", "src/lib/in").exits(1).says("itself");
    for (from, to) in [(".env", "env"), ("src/deep", "deep"), ("src/lib", ".ssh"), ("src/lib", "../lib")] {
        shift(from, to).exits(1);
    }
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.read("lib/a.rs"), "fn a() {}\n");
}

#[test]
fn a_move_that_undo_could_not_take_back_is_refused() {
    let den = Den::repo(&[(".gitignore", "build/\n"), ("build/only", "copy\n")]);
    for (from, to) in [("build/only", "only"), ("build", "out")] {
        den.tool("file_move", json!({"from": from, "to": to})).exits(1).says("undo could not put");
    }
    den.tool("file_move", json!({"from": "build/only", "to": "build/one"})).exits(0);
}

#[test]
fn a_patch_whose_only_hunk_starts_at_nothing_creates_the_file() {
    let den = Den::repo(&[]);
    den.tool("file_patch", json!({"patch": "--- a/n\n+++ b/n\n@@ -0,0 +1 @@\n+new\n"})).exits(0);
    assert_eq!(den.read("n"), "new\n");
}

#[test]
fn a_deletion_takes_a_link_but_not_its_target_and_can_be_undone() {
    let den = project();
    let delete = |path, recursive| den.tool("file_delete", json!({"path": path, "recursive": recursive}));
    symlink("src", den.root.join("link")).unwrap();
    delete("link", true).exits(0);
    assert!(!den.has("link") && den.has("src/a.rs"));
    for path in [".", "src/..", ".git", ".env", "src", "missing"] {
        delete(path, true).exits(1);
    }
    std::fs::remove_file(den.root.join("src/deep/.env")).unwrap();
    delete("src", false).exits(1).says("`recursive`");
    den.foxden(&["tools", "file_delete", "src/a.rs"]).exits(6);
    delete("src", true).exits(0);
    assert!(!den.has("src"));
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.read("src/deep/b.rs"), "fn b() {}\n");
}

#[test]
fn several_edits_apply_together_or_not_at_all() {
    let den = Den::folder(&[("a.py", "\u{feff}x = 1\r\ny = 2\r\n"), ("b.py", "z = 3\n")]);
    let edits = |last| {
        let rows = [("a.py", "x = 1", "x = 4"), ("b.py", "3", "(3"), ("./a.py", last, "x = 5\nw = 6")];
        json!({"edits": rows.map(|(path, old, new)| json!({"path": path, "old_str": old, "new_str": new}))})
    };
    den.tool("file_multi_edit", edits("x = 1")).exits(1).says("edits[2]");
    assert_eq!(den.read("b.py"), "z = 3\n");
    den.tool("file_multi_edit", edits("x = 4")).exits(0).says("syntax error in b.py");
    assert_eq!([den.read("a.py"), den.read("b.py")], ["\u{feff}x = 5\r\nw = 6\r\ny = 2\r\n", "z = (3\n"]);
    den.foxden(&["undo"]).exits(0);
    assert_eq!([den.read("a.py"), den.read("b.py")], ["\u{feff}x = 1\r\ny = 2\r\n", "z = 3\n"]);
}

#[test]
fn a_write_that_fails_takes_back_those_before_it() {
    let den = Den::folder(&[("a", "1\n")]);
    let new = |path| format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n");
    let patch = format!("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n{}{}", new("b"), new("b/c"));
    den.tool("file_patch", json!({"patch": patch})).exits(1).says("nothing was changed");
    assert!(den.read("a") == "1\n" && !den.has("b"));
}

#[test]
fn any_diff_of_gits_gives_the_tree_that_it_came_from() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = || {
        let lines = ["", "a", "b", "-- c", "++ d", "@@ e", "\tf ", "\\ g"];
        let text: String = (0..random.usize(0..25)).map(|_| format!("{}\n", random.choice(lines).unwrap())).collect();
        text + random.choice(["", "", "end"]).unwrap()
    };
    let names = Vec::from_iter((0..200).map(|n| format!("{}{n}", ["f", "a b/é\"", "b/"][n % 3])));
    let den = Den::repo(&[("old", "moved\nas it is\n"), ("run", "x\n")]);
    names[10..].iter().for_each(|name| den.write(name, text()));
    den.git(&["add", "-A"]);
    den.git(&["commit", "-qm", "Before"]);
    names[..190].iter().for_each(|name| den.write(name, text()));
    names[190..].iter().for_each(|name| std::fs::remove_file(den.root.join(name)).unwrap());
    den.git(&["mv", "old", "new"]);
    den.write("run", "y\n");
    std::fs::set_permissions(den.root.join("run"), PermissionsExt::from_mode(0o755)).unwrap();
    den.git(&["add", "-A"]);
    den.git(&["commit", "-qm", "After"]);
    let wanted = den.git(&["rev-parse", "HEAD^{tree}"]);
    let patches = ["-U3", "-U0"].map(|context| den.git(&["format-patch", "-1", "--stdout", "-M100%", context]));
    let before = den.git(&["rev-parse", "HEAD^"]);
    for patch in patches {
        den.git(&["reset", "-q", "--hard", before.trim()]);
        den.tool("file_patch", json!({"patch": patch})).exits(0);
        den.git(&["add", "-A"]);
        assert_eq!(den.git(&["write-tree"]), wanted, "{}", den.git(&["diff", "--cached", wanted.trim()]));
    }
}

#[test]
fn a_models_patch_may_have_wrong_numbers_but_not_wrong_text() {
    let den = Den::folder(&[("a.txt", "one\r\ntwo\r\n\r\nthree\r\ntwo\r\n"), (".env", "K=1\n")]);
    let apply = |path: &str, hunk: &str| {
        den.tool("file_patch", json!({"patch": format!("Here:\n```diff\n--- {path}\n+++ {path}\n{hunk}\n\n```")}))
    };
    apply("a.txt", "@@\n-two\n+2").exits(1).says("fits in 2 places");
    apply("a.txt", "@@\n one\n-too\n+2").exits(1).says("no line `too`");
    apply("a.txt", "@@\n-one\ntwo\n+2").exits(1).says("in no hunk");
    apply(".env", "@@\n-K=1\n+K=2").exits(1).says("denied");
    apply("a.txt", "@@ -40,9 +40,1 @@\n two\n\n-three\n+3").exits(0);
    assert_eq!(den.read("a.txt"), "one\r\ntwo\r\n\r\n3\r\ntwo\r\n");
}

#[test]
fn a_gap_is_filled_through_the_route_that_the_server_has() {
    let asked = Arc::new(Mutex::new(Value::Null));
    let answer = |reply: Value| {
        let asked = asked.clone();
        post(async move |Json(body): Json<Value>| {
            *asked.lock().unwrap() = body;
            Json(reply)
        })
    };
    let serve = |routes| Model::with(8192, routes, |_| done());
    let completions = |ending| {
        let reply = json!({"choices": [{"text": "    return a + b", "finish_reason": ending}]});
        serve(Router::new().route("/v1/completions", answer(reply)))
    };
    let props = json!({"total_slots": 1, "default_generation_settings": {"n_ctx": 8192}});
    let llama = Router::new().route("/props", get(async || Json(props)));
    let llama = llama.route("/infill", answer(json!({"content": "    return a + b\n", "stop_type": "eos"})));
    let llama = Model::listing(json!({"id": "scripted", "owned_by": "llamacpp"}), 8192, llama, |_| done());

    let den = Den::folder(&[]);
    let fill = |model: &Model, line| {
        den.write("calc.py", "def add(a, b):\r\n    pass\r\nx = 1\r\n");
        den.with(model, &["-y", "tools", "file_fim_edit", "calc.py", line, "instruction=Sum them"])
    };
    for (model, fields) in [(llama, ["input_prefix", "input_suffix"]), (completions("stop"), ["prompt", "suffix"])] {
        fill(&model, "2").exits(0);
        assert_eq!(den.read("calc.py"), "def add(a, b):\r\n    return a + b\r\nx = 1\r\n");
        assert_eq!(
            fields.map(|field| asked.lock().unwrap()[field].clone()),
            ["def add(a, b):\n# Sum them\n", "x = 1\n"]
        );
        fill(&model, "9").exits(2).says("`start_line`");
    }
    fill(&completions("length"), "2").exits(1).says("did not stop");
    fill(&serve(Router::new()), "2").exits(1).says("use file_edit");
}

#[test]
fn a_patch_between_a_file_and_its_copy_goes_to_the_file() {
    let names = [
        ("f", "f.new"),
        ("f", "absent"),
        ("f", "/tmp/f"),
        ("f.orig", "f"),
        ("old/f", "new/f"),
        ("a/project/f", "b/project/f"),
    ];
    for (old, new) in names {
        let den = Den::folder(&[("f", "1\n"), ("f.new", "1\n2\n"), ("f.orig", "1\n")]);
        let patch = format!("--- {old}\t2020-01-01 00:00:00\n+++ {new}\t2020-01-01 00:00:01\n@@ -1 +1,2 @@\n 1\n+2\n");
        den.tool("file_patch", json!({"patch": patch})).exits(0).says("Edited f.");
        assert_eq!(["f", "f.new", "f.orig"].map(|name| den.read(name)), ["1\n2\n", "1\n2\n", "1\n"], "{old} {new}");
    }
}

#[test]
fn what_a_dotenv_links_to_is_denied_too() {
    let den = Den::repo(&[("conf/dev", "HOST=hush"), (".env.example", "HOST=")]);
    for (link, target) in [(".env", "conf/dev"), (".env.test", ".env.example")] {
        std::os::unix::fs::symlink(target, den.root.join(link)).unwrap();
    }
    den.tool("file_read", json!({"path": "conf/dev"})).exits(1).says("denied");
    assert!(!den.tool("grep_search", json!({"pattern": "HOST"})).says(".env.example").text.contains("hush"));
}
