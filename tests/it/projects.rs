//! What published projects bring with them: workspaces, scripts around their tests, by-products and secrets.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::*;

const MANIFEST: &str = "[package]\nname = \"one\"\nedition = \"2021\"\n[lib]\ndoctest = false\n";
const BROKEN: &str = "pub const ONE: u8 = 2;\n#[test]\nfn is_one() { assert_eq!(ONE, 1) }\n";

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

/// A coder that takes these steps, alone or in a swarm.
fn team(steps: Vec<Reply>) -> Model {
    Model::new(move |request| match &*request.role {
        "architect" => plan(&[task("fix", &["src/lib.rs"], &[])]),
        "coder" => steps.get(request.step).cloned().unwrap_or_else(done),
        _ => approve(),
    })
}

/// Runs the program with no build folder in its environment, as most users have none.
fn foxden(den: &Den, model: &Model, args: &[&str]) -> Ran {
    let mut command = den.command(&[&["--endpoint", &model.url, "-y"], args].concat());
    command.env_remove("CARGO_TARGET_DIR").output().unwrap().into()
}

#[test]
fn a_crate_with_no_lock_file_gets_one_only_on_request() {
    for (shape, goal, locks) in
        [("run", "Build", false), ("multi-chat", "Build", false), ("run", "Add a Cargo.lock", true)]
    {
        let den = Den::repo(&[("rust/Cargo.toml", MANIFEST), ("rust/src/lib.rs", "")]);
        let model = team(vec![write("notes", ""), shell("cd rust && cargo check -q && echo built")]);
        foxden(&den, &model, &[shape, goal]).exits(0);
        assert!(model.told("coder").contains("built\n[exit 0]"), "{}", model.told("coder"));
        assert_eq!(den.git(&["status", "-s"]), if locks { "?? notes\n?? rust/Cargo.lock\n" } else { "?? notes\n" });
    }
}

#[test]
fn a_member_of_a_cargo_workspace_builds_though_its_target_is_above_it() {
    let workspace = "[workspace]\nmembers = [\"one\"]\nresolver = \"2\"\n";
    let files = [("Cargo.toml", workspace), ("one/Cargo.toml", MANIFEST), ("one/src/lib.rs", BROKEN)];
    for (shape, built) in [("run", false), ("run", true), ("multi-chat", true)] {
        let den = Den::repo(&files);
        let locked = Command::new("cargo").args(["generate-lockfile", "--offline"]).current_dir(&den.root).output();
        assert!(locked.unwrap().status.success());
        if built {
            den.write("target/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n");
        }
        let model = team(vec![shell("sed -i 's/= 2/= 1/' src/lib.rs")]);
        foxden(&den, &model, &["-C", "one", shape, "Fix it"]).exits(0).says(", verified");
        assert_eq!(den.has("target/debug"), built && shape == "run");
    }
}

#[test]
fn a_member_of_an_npm_workspace_has_what_is_installed_above_it() {
    let Some(_) = installed("npm") else { return };
    let package =
        json!({"dependencies": {"near": "file:absent"}, "scripts": {"test": "node -r near -e 0"}}).to_string();
    let den = Den::repo(&[("node_modules/near/index.js", ""), ("one/package.json", &package)]);
    let ran = foxden(&den, &team(vec![write("notes", "")]), &["-C", "one", "run", "Add notes"]).exits(0);
    assert!(!ran.text.contains("could not be fetched") && !den.has("one/node_modules"), "{}", ran.text);
}

#[test]
fn a_package_that_lints_writes_at_home_and_audits_around_its_tape_tests_can_be_verified() {
    let Some(_) = installed("npm") else { return };
    let tape = r#"set -e; mkdir -p ~/.shim .nyc_output coverage; echo $$ | tee .nyc_output/$$ > coverage/index.html; cat ~/.settings
printf 'TAP version 13\n# adds\nok 1 a\nok 2 b\n# subtracts\n'
[ -e fixed ] && echo 'ok 3 c' || printf 'not ok 3 c\n  ---\n    expected: 1\n    actual:   2\n    stack: |-\n      noise\n  ...\n'
printf '\n1..3\n# tests 3\n# pass  2\n'"#;
    let scripts = json!({"pretest": "echo linted", "test": "sh tape.sh", "posttest": "aud --production"});
    let den = Den::repo(&[("package.json", &json!({"scripts": scripts}).to_string()), ("tape.sh", tape)]);
    // Beside the project, where the sandbox shows it read-only.
    let home = den.root.with_file_name("user");
    fs::create_dir(&home).and_then(|()| fs::write(home.join(".settings"), "")).unwrap();
    let model = team(vec![write("notes", ""), done(), write("fixed", "")]);
    let mut command = den.command(&["--endpoint", &model.url, "-y", "run", "Fix it"]);
    Ran::from(command.env("HOME", &home).output().unwrap()).exits(0).says(", verified");
    let told = model.told("coder");
    assert!(told.contains("FAILED subtracts\nnot ok 3 c\n    expected: 1") && !told.contains("noise"), "{told}");
    assert_eq!(den.git(&["status", "-s"]), "?? fixed\n?? notes\n");
    assert!(!home.join(".shim").exists());
}

#[test]
fn a_check_that_the_sandbox_stops_says_so() {
    let den = Den::folder(&[]);
    let ran = foxden(&den, &team(vec![write("notes", "")]), &["--check", "touch ../beside", "run", "Add notes"]);
    ran.exits(1).says("It may write only inside the folder that foxden was started in");
}

#[test]
fn secrets_in_hooks_and_setup_are_used_and_not_journaled() {
    let (den, model) = (Den::repo(&[]), team(vec![write("notes", "")]));
    let config = r#"
        swarm.setup = 'MY_TOKEN=hush-setup1; test "${MY_TOKEN#hush-}" = setup1'
        hooks.run = [{ event = "PreToolUse", command = 'MY_TOKEN=hush-hook1; test "${MY_TOKEN#hush-}" = hook1' }]"#;
    den.configure(config);
    let asked = den.with(&model, &["--json", "run", "Add notes"]).exits(6);
    den.configure("");
    let refused = den.foxden(&["resume", "-y"]).exits(1).says("is not journaled");
    den.configure(config);
    let resumed = den.foxden(&["resume", "-y"]).exits(0);
    assert!(den.has("notes"));
    den.foxden(&["undo"]).exits(0);
    den.with(&model, &["-y", "multi-chat", "Add notes"]).exits(0);
    for secret in ["hush-setup1", "hush-hook1"] {
        den.assert_not_stored(secret);
        assert!([&asked, &refused, &resumed].iter().all(|ran| !ran.text.contains(secret)));
    }
}

#[test]
fn secrets_in_a_check_and_an_endpoint_are_used_and_not_journaled() {
    let den = Den::folder(&[]);
    let check =
        r#"MY_TOKEN=hush-variable sh -c 'test "${MY_TOKEN#hush-}${1#hush-}" = variableflag1' --password hush-flag1"#;
    let model = team(vec![write("notes", "")]);
    let endpoint = format!("{}?api-version=2025-01-01&key=hush-query", model.url);
    let ran = den.foxden(&["--endpoint", &endpoint, "--json", "--check", check, "run", "Add notes"]).exits(6);
    assert!(ran.text.contains("api-version=2025-01-01"), "{}", ran.text);
    let refused = den.foxden(&["resume", "-y"]).exits(1).says("give `resume` the same --check");
    let resumed = den.foxden(&["resume", "-y", "--check", check]).exits(0).says(", verified");

    let shown = [ran.text, refused.text, resumed.text, model.told("coder")].concat();
    for secret in ["hush-variable", "hush-flag1", "hush-query"] {
        den.assert_not_stored(secret);
        assert!(!shown.contains(secret), "{shown}");
    }
}
