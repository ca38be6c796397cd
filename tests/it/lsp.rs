//! Both ends of the Language Server Protocol: real servers behind the tools, and a real client before `foxden lsp`.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use foxden::code::lsp;
use serde_json::{Value, json};

use crate::support::{Den, Model, Ran, approve, call, done, installed, plan, task, write};

/// What one agent is told after each of these calls.
fn results<const N: usize>(den: &Den, calls: [(&str, Value); N]) -> [String; N] {
    let model = Model::steps(calls.into_iter().map(|(tool, arguments)| call(tool, arguments)).collect());
    den.with(&model, &["-y", "--check", "true", "run", "Look around"]).exits(0);
    std::array::from_fn(|step| model.requests().into_iter().find(|it| it.step == step + 1).unwrap().news)
}

/// Takes every tool through a project in which `lib` defines `area` and the last line of `user` calls it.
fn tour(den: &Den, lib: &str, user: &str, broken: &str) {
    let (before, spot) = (den.read(user), json!({"path": user, "symbol": "area"}));
    let (line, last) = (before.lines().count(), before.lines().last().unwrap());
    let column = last[..last.find("area").unwrap()].chars().count() + 1;
    let [definition, references, symbols, hover, clean, _, problems, renamed, moved] = results(
        den,
        [
            ("lsp_goto_definition", json!({"path": user, "line": line, "column": column})),
            ("lsp_find_references", json!({"path": lib, "symbol": "area"})),
            ("lsp_document_symbols", json!({"path": lib})),
            ("lsp_hover", json!({"path": user, "line": line, "symbol": "area"})),
            ("lsp_diagnostics", json!({"path": user})),
            ("file_edit", json!({"path": user, "old_str": "area(2)", "new_str": broken})),
            ("lsp_diagnostics", json!({"path": user})),
            ("lsp_rename", json!({"path": lib, "symbol": "area", "new_name": "surface"})),
            ("lsp_hover", spot),
        ],
    );
    assert!(definition.starts_with(&format!("{lib}:")) && definition.contains("area(side"), "{definition}");
    assert!(references.contains(&format!("{user}:{line}:{column}: ")), "{references}");
    assert!(symbols.contains(": function area"), "{symbols}");
    assert!(hover.contains("area(") && hover.contains("Of a square"), "{hover}");
    assert_eq!(clean, "The language server reports no problems.");
    assert!(problems.starts_with(&format!("{user}:{line}:")) && problems.contains(": error: "), "{problems}");
    assert_eq!(den.read(user), before.replace("area(2)", broken).replace("area", "surface"), "{renamed}");
    assert!(den.read(lib).contains("surface(side") && moved.contains("`area` is not a name"), "{moved}");
}

const PYTHON: [(&str, &str); 2] = [
    ("lib.py", "def area(side: int) -> int:\n    \"\"\"Of a square.\"\"\"\n    return side * side\n"),
    ("my app.py", "\u{feff}from lib import area\r\nprint('🦊🦊🦊🦊', area(2))\r\n"),
];

#[test]
fn pyright_answers_every_tool() {
    let Some(_) = installed("pyright-langserver") else { return };
    tour(&Den::repo(&PYTHON), "lib.py", "my app.py", "area('x')");
}

#[test]
fn typescript_answers_every_tool() {
    let Some(_) = installed("typescript-language-server") else { return };
    let lib = "/** Of a square. */\nexport function area(side: number) { return side * side; }\n";
    let den =
        Den::repo(&[("lib.ts", lib), ("app.ts", "import { area } from './lib';\nconsole.log('🦊🦊🦊🦊', area(2));\n")]);
    tour(&den, "lib.ts", "app.ts", "area('x')");
}

#[test]
fn gopls_answers_every_tool() {
    let Some(_) = installed("gopls") else { return };
    let den = Den::repo(&[
        ("go.mod", "module shapes\n\ngo 1.21\n"),
        ("lib.go", "package main\n\n// Of a square.\nfunc area(side int) int { return side * side }\n"),
        ("app.go", "package main\n\nfunc main() { println(\"🦊🦊🦊🦊\", area(2)) }\n"),
    ]);
    tour(&den, "lib.go", "app.go", "area(true)");
}

#[test]
fn a_rename_stays_in_its_worktree_and_changes_nothing_if_one_file_is_refused() {
    let Some(_) = installed("pyright-langserver") else { return };
    let den = Den::repo(&PYTHON);
    let rename = json!({"path": "lib.py", "symbol": "area", "new_name": "surface"});
    den.write("other.py", "area = 1\n");
    den.write_home("roles/narrow.toml", "brief = 'Work.'\nwrites = ['lib.py']\n");
    let model = Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[
            json!({"id": "narrow", "role": "narrow", "goal": "Try", "files": ["lib.py"], "depends_on": []}),
            task("wide", &["lib.py", "my app.py"], &["narrow"]),
        ]),
        ("narrow" | "coder", 0) => call("lsp_rename", rename.clone()),
        ("narrow" | "coder", _) => done(),
        _ => approve(),
    });
    den.with(&model, &["-y", "m", "Rename"]).exits(0).says("narrow: changed nothing");
    assert!(model.told("narrow").contains("refused: the narrow role writes only"), "{}", model.told("narrow"));
    assert!(model.told("coder").contains("Still called area:\nother.py:1: area = 1\n"), "{}", model.told("coder"));
    assert_eq!(den.read("my app.py"), PYTHON[1].1.replace("area", "surface"));
}

/// Runs the program with `script` as the only gopls.
fn with_gopls(den: &Den, script: &str, args: &[&str]) -> Ran {
    den.write("bin/gopls", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(den.root.join("bin/gopls"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}/bin:{}", den.root.display(), std::env::var("PATH").unwrap());
    den.command(args).env("PATH", path).output().unwrap().into()
}

fn frame(body: &str) -> String {
    format!("Content-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn a_server_that_is_missing_silent_mad_or_dying_costs_one_error() {
    let den = Den::repo(&[("a.go", "package a\n"), ("a.c", "")]);
    let symbols = ["tools", "lsp_document_symbols", "path=a.go"];
    with_gopls(&den, "exit 127", &symbols).exits(1).says("go install golang.org/x/tools/gopls");
    with_gopls(&den, &format!("printf '{}'; cat >/dev/null", frame("{oh")), &symbols).exits(1).says("not JSON");
    let dying = format!("printf '{}'; grep -q initialized; echo ouch >&2", frame(r#"{"id":1,"result":{}}"#));
    with_gopls(&den, &dying, &symbols).exits(1).says("failed too often").says("ouch");
    den.configure("[agent]\ncommand_timeout_secs = 1");
    with_gopls(&den, "cat >/dev/null", &symbols).exits(1).says("no answer in 1 s");
    den.tool("lsp_diagnostics", json!({"path": "a.c"})).exits(1).says("symbol_search");
}

#[test]
fn a_server_that_dies_once_is_started_again_within_the_call() {
    let Some(real) = installed("gopls") else { return };
    let den = Den::repo(&[("go.mod", "module a\n"), ("a.go", "package a\n\nfunc Found() {}\n")]);
    let greeting = frame(r#"{"id":1,"result":{}}"#);
    let script = format!("mkdir $TMPDIR/once || exec {}; printf '{greeting}'; grep -q initialized", real.display());
    with_gopls(&den, &script, &["tools", "lsp_document_symbols", "path=a.go"]).exits(0).says("3: function Found");
}

#[test]
fn edits_turn_any_text_into_any_other() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text =
        || String::from_iter((0..random.usize(..12)).map(|_| ["a", "é", "🦊", "\n", "\r\n"][random.usize(..5)]));
    for _ in 0..2000 {
        let (old, new) = (text(), text());
        assert_eq!(lsp::apply(&old, lsp::edits(&old, &new)).unwrap(), new, "from {old:?}");
    }
}

#[test]
fn an_editor_gets_answers_about_its_buffers_and_a_fix_that_touches_nothing() {
    let import = Command::new("python3").args(["-c", "import pygls"]).output();
    if !import.is_ok_and(|import| import.status.success()) && installed("pygls").is_none() {
        return;
    }
    let den = Den::repo(&[PYTHON[0], ("app.py", "saved = 1\n"), ("secrets/key.py", "def area(): pass\n")]);
    let model = Model::new(|request| match request.step {
        0 => call("file_edit", json!({"path": "app.py", "old_str": "aera(3)", "new_str": "area(3)"})),
        1 if request.body.to_string().contains("needs a helper") => write("helper.py", "HELP = 1\n"),
        _ => done(),
    });
    let mut client = Command::new("python3");
    client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/lsp_client.py")).arg(&den.root);
    client.args([env!("CARGO_BIN_EXE_foxden"), "--endpoint", &model.url, "lsp", "--stdio"]);
    Ran::from(client.env("FOXDEN_HOME", &den.home).current_dir(&den.home).output().unwrap()).exits(0);
    assert!(model.told("coder").contains("app.py:3") && model.told("coder").contains("aera is not defined"));
    assert_eq!([den.git(&["status", "--porcelain"]), den.git(&["branch"])], ["", "* main\n"]);
    assert!(den.worktrees().is_empty());
}

#[test]
fn each_piece_of_garbage_from_an_editor_costs_one_error() {
    let request = |id: u8, method: &str| frame(&json!({"id": id, "method": method, "params": {}}).to_string());
    let input = [
        request(1, "workspace/symbol"),
        request(2, "initialize"),
        frame("{oh"),
        "Content-Length: 99999999999999\r\n\r\n".into(),
        "no frame at all".to_owned() + &request(3, "no/such"),
        frame("[1]"),
        request(4, "textDocument/hover"),
        request(5, "shutdown"),
        frame(r#"{"method": "exit"}"#),
    ];
    let den = Den::folder(&[]);
    let mut server = den.command(&["lsp"]).stdin(Stdio::piped()).spawn().unwrap();
    server.stdin.as_ref().unwrap().write_all(input.concat().as_bytes()).unwrap();
    server.stdin.take();
    let output = Ran::from(server.wait_with_output().unwrap()).exits(0).stdout;
    let bodies =
        Vec::from_iter(output.split("Content-Length: ").skip(1).map(|it| it.split_once("\r\n\r\n").unwrap().1));
    assert_eq!(String::from_iter(bodies.iter().map(|body| frame(body))), output);
    let codes =
        bodies.iter().map(|body| serde_json::from_str::<Value>(body).unwrap()["error"]["code"].as_i64().unwrap_or(0));
    assert_eq!(Vec::from_iter(codes), [-32002, 0, -32700, -32700, -32601, -32600, -32602, 0]);
}
