//! The tools that build, test, lint, format and install, with the real programs. Packages come from local folders.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// Runs a tool with every package manager kept from its registry.
fn run(den: &Den, words: &[&str]) -> Ran {
    let mut command = den.command(&[&["-y", "tools", "run"], words].concat());
    command.envs([("PIP_NO_INDEX", "1"), ("npm_config_offline", "true"), ("GOPROXY", "off"), ("GOTOOLCHAIN", "local")]);
    command.env_remove("CARGO_TARGET_DIR").output().unwrap().into()
}

/// Asserts that `tool` finds `path` untidy without touching it, and then makes it hold `tidy`.
fn formats(den: &Den, tool: &str, path: &str, tidy: &str) {
    let before = den.read(path);
    run(den, &[tool, "check=true"]).exits(1).says(path);
    assert_eq!(den.read(path), before);
    run(den, &[tool]).exits(0);
    assert!(den.read(path).contains(tidy), "{}", den.read(path));
    run(den, &[tool, "check=true"]).exits(0);
}

#[test]
fn cargo_reports_errors_first_with_file_and_line() {
    let manifest = |name| format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    let den = Den::folder(&[
        ("Cargo.toml", &manifest("app")),
        ("src/main.rs", "use std::fs;\nfn main() { let n: u8 = \"1\"; }\n"),
        (".cargo/config.toml", "[source.crates-io]\nreplace-with = \"here\"\n[source.here]\ndirectory = \"vendor\"\n"),
        ("vendor/dep/Cargo.toml", &manifest("dep")),
        ("vendor/dep/src/lib.rs", ""),
        ("vendor/dep/.cargo-checksum.json", r#"{"files": {}}"#),
    ]);
    let check = run(&den, &["cargo_check"]).exits(1);
    check.says("Errors: 1. Warnings: 1.\nsrc/main.rs:2:25: error[E0308]").says("\nsrc/main.rs:1:5: warning");
    let tests = "#[test] fn good() {}\n#[test] fn bad() { assert_eq!(1 + 1, 3); }\n";
    den.write("src/main.rs", format!("fn main() {{ return; }}\n{tests}"));
    run(&den, &["cargo_test"]).exits(1).says("1 of 2 tests fail.\nFAILED bad").says("src/main.rs:3:");
    run(&den, &["cargo_test", "filter=good"]).exits(0).says("All 1 tests pass");
    run(&den, &["cargo_clippy"]).exits(0).says("src/main.rs:1:13: warning: unneeded `return`");
    run(&den, &["cargo_build"]).exits(0);
    assert!(den.has("target/debug/app"));
    formats(&den, "cargo_fmt", "src/main.rs", "fn main() {\n    return;\n}");
    run(&den, &["cargo_build", "package=other"]).exits(1).says("other");
    den.foxden(&["-m", "auto-edit", "tools", "cargo_add", "dep"]).exits(6);
    run(&den, &["cargo_add", "dep"]).exits(0);
    assert!(den.read("Cargo.toml").contains("dep = \"0.1.0\""));
}

#[test]
fn python_is_tested_linted_formatted_and_given_packages() {
    let (Some(_), Some(_)) = (installed("ruff"), installed("pytest")) else { return };
    let den = Den::folder(&CALC);
    run(&den, &["python_test"]).exits(1).says("1 of 1 tests fail").says("test_calc.py:8");
    run(&den, &["python_test", "filter=nothing or other"]).exits(0).says("No tests ran");
    den.write("calc.py", "import os\ndef add(a,b): return a+b\n");
    run(&den, &["python_test", "paths=test_calc.py::Add"]).exits(0).says("All 1 tests pass");
    run(&den, &["python_lint", "paths=calc.py"]).exits(1).says("calc.py:1:8: ");
    formats(&den, "python_format", "calc.py", "def add(a, b):\n");
    run(&den, &["python_lint", "paths=calc.py", "fix=true"]).exits(0);
    assert!(!den.read("calc.py").contains("import os"));

    let info = [
        ("METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n"),
        ("WHEEL", "Wheel-Version: 1.0\n"),
        ("RECORD", ""),
    ];
    info.iter().for_each(|(name, text)| den.write(&format!("dep-1.dist-info/{name}"), text));
    let wheel = ["-m", "zipfile", "-c", "dep-1-py3-none-any.whl", "dep-1.dist-info"];
    assert!(Command::new("python3").args(wheel).current_dir(&den.root).status().unwrap().success());
    run(&den, &["pip_install", "packages=--index-url=x"]).exits(2).says("`packages`");
    run(&den, &["pip_install", "packages=./dep-1-py3-none-any.whl"]).exits(0);
    let library = std::fs::read_dir(den.root.join(".venv/lib")).unwrap().next().unwrap().unwrap().path();
    assert!(library.join("site-packages/dep-1.dist-info").exists());
}

#[test]
fn node_is_tested_linted_formatted_and_given_packages() {
    let (Some(_), Some(_)) = (installed("eslint"), installed("prettier")) else { return };
    let den = Den::folder(&[
        ("package.json", r#"{"scripts": {"test": "node --test"}}"#),
        ("eslint.config.js", "module.exports = [{ rules: { eqeqeq: 'error', 'no-var': 'warn' } }];"),
        ("a.test.js", "var test = require('node:test');\ntest('sums', () => require('assert').ok(1 == 2));\n"),
        ("b.test.js", "require('node:test')('fine', () => {});\n"),
        ("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#),
    ]);
    run(&den, &["node_test"]).exits(1).says("1 of 2 tests fail").says("a.test.js:2");
    run(&den, &["node_test", "paths=b.test.js"]).exits(0).says("All 1 tests pass");
    run(&den, &["node_lint"]).exits(1).says("Warnings: 1.\na.test.js:2:43: error: Expected").says("(no-var)");
    formats(&den, "node_format", "a.test.js", "require(\"node:test\")");
    den.write("package.json", r#"{"scripts": {"lint": "echo 'own.js:1:2: odd'; exit 1"}}"#);
    run(&den, &["node_lint"]).exits(1).says("Errors: 1. Warnings: 0.\nown.js:1:2: odd");
    run(&den, &["npm_install", "packages=./dep", "dev=true"]).exits(0);
    assert!(den.has("node_modules/dep") && den.read("package.json").contains("devDependencies"));
}

#[test]
fn go_is_tested_linted_formatted_and_given_modules() {
    let Some(_) = installed("go") else { return };
    let test = "package app\nimport \"testing\"\nfunc TestBad(t *testing.T) { x := 1; x = x; t.Error(\"no\") }\n";
    let den = Den::folder(&[
        ("go.mod", "module app\n\ngo 1.21\n\nreplace dep.invalid/dep => ./dep\n"),
        ("app_test.go", test),
        ("dep/go.mod", "module dep.invalid/dep\n"),
        ("dep/dep.go", "package dep\n"),
    ]);
    run(&den, &["go_test"]).exits(1).says("FAILED TestBad").says("app_test.go:3: no");
    run(&den, &["go_lint"]).exits(1).says("\napp_test.go:3:38: self-assignment");
    formats(&den, "go_format", "app_test.go", "package app\n\nimport");
    run(&den, &["go_get", "dep.invalid/dep@v0.0.0"]).exits(0);
    assert!(den.read("go.mod").contains("require dep.invalid/dep"));
}

#[test]
fn a_missing_program_gives_one_line_that_says_what_to_install() {
    let den = Den::folder(&[]);
    for (tool, advice) in
        [("python_lint", "pip"), ("cargo_test", "rustup"), ("git_log", "git"), ("container_list", "Podman")]
    {
        let ran = Ran::from(den.command(&["-y", "tools", "run", tool]).env("PATH", "/nowhere").output().unwrap());
        let ran = ran.exits(1).says("is not installed").says(advice);
        assert_eq!(ran.text.lines().count(), 1, "{}", ran.text);
    }
}

#[test]
fn failing_tests_are_no_failed_call_for_an_agent() {
    let (den, model) = (Den::folder(&CALC), Model::steps(vec![call("python_test", json!({})), fix_calc()]));
    let called = den.with(&model, &["-y", "--json", "run", "Fix it"]).exits(0).events("called");
    assert!(called[0]["result"]["failed"] == false && model.told("coder").contains("1 of 1 tests fail"));
}
