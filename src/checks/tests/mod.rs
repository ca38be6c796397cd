//! Checks against the real runners. The files in `output/` were captured from jest 29, vitest 3 and mocha 11.

mod weaken;

use std::fs;
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::config::{Dirs, Safety};
use crate::protocol::{Check, CheckResult, Report};
use crate::safety::{Exit, Guard, Output, Sandbox};

const PATIENCE: Duration = Duration::from_secs(300);

type Files<'a> = &'a [(&'a str, &'a str)];

struct Project {
    root: TempDir,
    home: TempDir,
}

impl Project {
    fn new(files: Files) -> Self {
        let project = Self { root: TempDir::new().unwrap(), home: TempDir::new().unwrap() };
        files.iter().for_each(|(path, text)| project.write(path, text));
        project
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn sandbox(&self) -> Sandbox {
        let (safety, dirs) = (Safety::default(), Dirs::under(self.home.path()));
        Sandbox::new(&Guard::new(self.root.path(), &safety, &dirs).unwrap(), &safety, &dirs)
    }

    async fn check(&self) -> Report {
        run(&self.sandbox(), &detect(self.root.path()), PATIENCE).await.unwrap()
    }

    async fn run(&self, command: &str) -> Report {
        run(&self.sandbox(), &[Check { command: command.into() }], PATIENCE).await.unwrap()
    }

    fn entries(&self) -> Vec<String> {
        let entries = fs::read_dir(self.root.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn lacks(program: &str) -> bool {
    !crate::available(which::which(program).is_ok(), program)
}

fn report(output: &str, code: i32) -> Report {
    let output = Output { text: output.into(), exit: Exit::Code(code) };
    Report(vec![run::interpret("test", &output, Path::new("/project"), PATIENCE)])
}

#[track_caller]
fn assert_shows(report: &Report, passed: &[&str], failed: &[&str], ran: u32, evidence: &str) {
    let [result] = &report.0[..] else { panic!("expected one check: {report:#?}") };
    let failures: Vec<_> = report.failures().map(|failure| failure.test.as_str()).collect();
    let found = (result.passed.iter().map(String::as_str).collect(), failures, result.tests_run);
    assert_eq!(found, (passed.to_vec(), failed.to_vec(), Some(ran)), "{result:#?}");
    assert!(result.excerpt.contains(evidence) && !result.excerpt.contains("/.tmp"), "{}", result.excerpt);
}

#[test]
fn checks_are_detected_from_a_few_files() {
    let pytest = "-m pytest -q --tb=short --maxfail=0 --continue-on-collection-errors";
    let (venv, cargo) = ((".venv/bin/python", ""), "cargo test --workspace --no-fail-fast");
    let cases: &[(Files, &[&str])] = &[
        (&[("README.md", ""), ("main.py", "")], &[]),
        (&[("Cargo.toml", ""), ("Makefile", "test:\n\t$(CARGO) test\n")], &[cargo]),
        (&[("go.mod", ""), ("Makefile", "check: a\n\t./e2e\n")], &["go test -v ./...", "make -k check"]),
        (&[("Makefile", "check:\n\tlint\ntest: all")], &["make -k test"]),
        (&[("Makefile", "test := 1\n.PHONY: check\n")], &[]),
        (&[("test_a.py", "def test_a(): pass")], &[&format!("python3 {pytest}")]),
        (&[venv, ("src/a.py", ""), ("pytest.ini", "")], &[&format!("PYTHONPATH=src .venv/bin/python {pytest}")]),
        (&[venv, ("tests/test_a.py", "")], &[".venv/bin/python -m unittest discover -v -b -s tests"]),
        (&[venv, ("a/__init__.py", ""), ("a/test_a.py", "")], &[".venv/bin/python -m unittest discover -v -b"]),
        (&[("package.json", r#"{"scripts":{"test":"echo \"Error: no test specified\" && exit 1"}}"#)], &[]),
        (&[("package.json", r#"{"scripts":{"test":"tsc && jest"}}"#)], &["npm test -- --verbose"]),
        (&[("package.json", r#"{"scripts":{"test":"jest && tsc"}}"#)], &["npm test"]),
        (&[("sum.test.js", "")], &["node --test"]),
    ];
    for (files, expected) in cases {
        let commands: Vec<_> = detect(Project::new(files).root.path()).into_iter().map(|check| check.command).collect();
        assert_eq!(commands, *expected, "{files:?}");
    }
}

#[tokio::test]
async fn cargo_getting_to_compile_is_progress_and_ceasing_to_is_a_regression() {
    let tests = "#[test] fn good() {}\n#[test] fn bad() { assert_eq!(one(), 1) }\n#[test] #[ignore] fn idle() {}\n";
    let manifest = "[package]\nname = \"a\"\nedition = \"2021\"\n[lib]\ndoctest = false\n[workspace]";
    let project = Project::new(&[("Cargo.toml", manifest), ("src/lib.rs", tests)]);
    let (sandbox, root) = (project.sandbox(), project.root.path().to_owned());
    assert_eq!(tokio::spawn(async move { fetch(&sandbox, &root).await }).await.unwrap(), [""; 0]);
    let command = "CARGO_TARGET_DIR=target cargo test";
    let broken = project.run(command).await;
    assert!(broken.explain().contains("--> src/lib.rs:2"), "{broken:#?}");

    project.write("src/lib.rs", &format!("{tests}pub fn one() -> u8 {{ 2 }}"));
    let runs = project.run(command).await;
    assert_shows(&runs, &["good"], &["bad"], 2, "'bad' panicked at src/lib.rs:2");
    assert_eq!((runs.regressions(&broken), runs.fixed(&broken)), (vec![], 2));
    assert_eq!(broken.regressions(&runs), ["no longer compiles or loads: `build`"]);
    assert!(runs.passes(&["good".into(), "build (does not load)".into()]) && !broken.passes(&["bad".into()]));
    assert_eq!(project.entries(), ["Cargo.toml", "src", "target"]);
    assert!(project.root.path().join("target/.gitignore").exists());
}

const PYTHON_TESTS: &str = r#"import unittest, one
class T(unittest.TestCase):
    def test_good(self):
        """Has a docstring."""
        print("noise")
    def test_bad(self):
        for n in (1, 2):
            with self.subTest(n=n): self.assertEqual(one.ONE, 1)
    @unittest.skip("later")
    def test_idle(self): pass
"#;

#[tokio::test]
async fn unittest_leaves_no_litter_and_runs_no_stale_bytecode() {
    if lacks("python3") {
        return;
    }
    let project = Project::new(&[("one.py", "ONE = 2"), ("test_a.py", PYTHON_TESTS), ("test_b.py", "import nope")]);
    let (sandbox, module) = (project.sandbox(), project.root.path().join("one.py"));
    let checks = [Check { command: "python3 -m unittest -v".into() }];
    let before = run(&sandbox, &checks, PATIENCE).await.unwrap();
    let failed = ["test_b (does not load)", "test_a.T.test_bad"];
    assert_shows(&before, &["test_a.T.test_good"], &failed, 2, "File \"test_a.py\", line 8");

    let modified = fs::metadata(&module).unwrap().modified().unwrap();
    project.write("one.py", "ONE = 1");
    fs::File::open(&module).unwrap().set_modified(modified).unwrap();
    let after = run(&sandbox, &checks, PATIENCE).await.unwrap();
    assert_eq!((after.fixed(&before), after.regressions(&before)), (1, vec![]));
    assert_eq!(before.regressions(&after), ["passed and now fails: `test_a.T.test_bad`"]);
    assert_eq!(project.entries(), ["one.py", "test_a.py", "test_b.py"]);
}

#[tokio::test]
async fn pytest_is_read_whatever_command_starts_it() {
    if lacks("pytest") || lacks("make") {
        return;
    }
    let cases = "import pytest\n@pytest.mark.parametrize('a', ['x - y', 'b'])\ndef test_p(a): assert a == 'b'\n";
    let project = Project::new(&[("test_a.py", cases), ("Makefile", "test:\n\tpytest --color=yes\n")]);
    let made = project.run("make test").await;
    assert_shows(&made, &["test_a.py::test_p[b]"], &["test_a.py::test_p[x - y]"], 2, "test_a.py:3");

    project.write("test_b.py", "import nope");
    let failed = ["test_b.py (does not load)", "test_a.py::test_p[x - y]"];
    assert_shows(&project.check().await, &["test_a.py::test_p[b]"], &failed, 2, "No module named 'nope'");
    assert_eq!(project.entries(), ["Makefile", "test_a.py", "test_b.py"]);

    let empty = project.run("pytest test_a.py -k absent").await;
    assert!(empty.ok() && !empty.proves(), "{empty:#?}");
}

#[tokio::test]
async fn node_is_read_as_tap_and_as_spec() {
    if lacks("node") {
        return;
    }
    let tests = "const { describe, it } = require('node:test');\ndescribe('math', () => {\n\
        it('good', () => {}); it.skip('idle', () => {});\n\
        it('bad', () => require('assert').equal(1, 2)); });\ndescribe('fine', () => { it('too', () => {}) });";
    let project = Project::new(&[("a.test.js", tests), ("b.test.js", "require('./nope')")]);
    for reporter in ["tap", "spec"] {
        let found = project.run(&format!("node --test --test-reporter={reporter}")).await;
        let failed = ["b.test.js (does not load)", "math > bad"];
        assert_shows(&found, &["fine > too", "math > good"], &failed, 3, "a.test.js:4");
        assert!(found.explain().contains("Cannot find module './nope'"), "{}", found.explain());
    }
}

#[tokio::test]
async fn a_go_panic_hides_later_failures_without_making_them_regressions() {
    if lacks("go") {
        return;
    }
    let tests = "package a\nimport \"testing\"\nfunc TestFirst(t *testing.T) { f() }\n\
        func TestIdle(t *testing.T) { t.Skip() }\n\
        func TestBad(t *testing.T) { t.Run(\"x\", func(t *testing.T) { t.Error(\"wrong\") }) }\n";
    let project = Project::new(&[("go.mod", "module a\n"), ("a_test.go", tests), ("a.go", "package a\n")]);
    assert!(project.check().await.explain().contains("a (does not load)\n./a_test.go:3:32: undefined: f"));
    project.write("a.go", "package a\nfunc f() { panic(1) }\n");
    let panics = project.check().await;
    assert_shows(&panics, &[], &["TestFirst"], 1, "panic: 1");
    project.write("a.go", "package a\nfunc f() {}\n");
    let runs = project.check().await;
    assert_shows(&runs, &["TestFirst"], &["TestBad > x"], 2, "a_test.go:5: wrong");
    assert_eq!((runs.regressions(&panics), runs.fixed(&panics)), (vec![], 1));
}

const CAPTURED: [&str; 3] =
    [include_str!("output/jest.txt"), include_str!("output/vitest.txt"), include_str!("output/mocha.txt")];

#[test]
fn jest_vitest_and_mocha_are_read() {
    let suites: [&[&str]; 3] = [&["j/b.test.js (does not load)"], &["v/b.test.mjs (does not load)"], &[]];
    for ((output, file), suites) in CAPTURED.iter().zip(["j/a.test.js > ", "v/a.test.mjs > ", ""]).zip(suites) {
        let [adds, holds, subtracts] = ["adds", "deep > holds", "subtracts"].map(|test| format!("{file}math > {test}"));
        assert_shows(&report(output, 1), &[&adds, &holds], &[suites, &[&subtracts]].concat(), 3, "js:5:");
    }
}

#[tokio::test]
async fn a_timeout_and_a_missing_program_are_said_plainly() {
    let project = Project::new(&[]);
    assert!(project.run("no-such-program").await.explain().contains("not installed"));
    let hangs = run(&project.sandbox(), &[Check { command: "sleep 600".into() }], Duration::from_millis(50)).await;
    assert!(hangs.unwrap().explain().contains("timed out"));
}

#[test]
fn a_crash_that_names_no_test_is_not_hidden_by_other_failures() {
    let output = "running 2 tests\ntest a ... FAILED\n  process didn't exit successfully: `t` (signal: 11, SIGSEGV)\n";
    let found = report(output, 101);
    assert!(found.0[0].cut_short && found.explain().contains("SIGSEGV"), "{found:#?}");
}

fn cargo_report(tests: &[(&str, &str)]) -> Report {
    let lines: String = tests.iter().map(|(name, verdict)| format!("test {name} ... {verdict}\n")).collect();
    let [passed, failed] = ["ok", "FAILED"].map(|wanted| tests.iter().filter(|test| test.1 == wanted).count());
    report(&format!("running 9 tests\n{lines}test result: ok. {passed} passed; {failed} failed"), failed.min(1) as i32)
}

#[test]
fn regressions_are_told_in_words() {
    let baseline = cargo_report(&[("a::good", "ok"), ("a::bad", "FAILED")]);
    let cases: [(Files, &[&str]); 4] = [
        (&[("b::good", "ok"), ("a::bad", "FAILED"), ("more", "ok")], &[]),
        (&[("a::good", "FAILED"), ("a::bad", "ok")], &["passed and now fails: `a::good`"]),
        (&[("a::good", "ok"), ("a::bad", "ok"), ("more", "FAILED")], &["newly fails: `more`"]),
        (
            &[("a::good", "ok"), ("a::bad", "ignored"), ("more", "ok")],
            &["ran before and is now missing or skipped: `a::bad`"],
        ),
    ];
    for (tests, expected) in cases {
        assert_eq!(cargo_report(tests).regressions(&baseline), expected);
    }
    assert_eq!(report("crash", 1).regressions(&baseline), ["`test` ran its tests and now stops early"]);
    assert_eq!(report("", 0).regressions(&baseline), ["`test` runs fewer tests than it did: 0, down from 2"]);
    assert_eq!(report("", 1).regressions(&report("", 0)), ["`test` passed and now fails"]);
    assert_eq!(report("", 0).fixed(&report("", 1)), 1);
}

#[test]
fn only_plain_python_requirements_are_fetched() {
    let list = "six>=1.0  # why\n-e .\n./local\nevil @ https://example.com/x.zip\nx.tar.gz\n--index-url x\n";
    let settings = "[project]\ndependencies = ['a[b]; os_name == \"nt\"']\n[tool.pytest.ini_options]";
    let project = Project::new(&[("requirements.txt", list), ("pyproject.toml", settings)]);
    assert_eq!(python::requirements(project.root.path()), ["pytest", "six>=1.0", "a[b]; os_name == \"nt\""]);
    assert!(is_manifest("web/package.json") && is_manifest("requirements-dev.txt") && !is_manifest("src/cargo.rs"));
}

#[tokio::test]
async fn fetching_runs_none_of_the_projects_scripts() {
    if lacks("npm") {
        return;
    }
    let scripts = r#""scripts": {"preinstall": "touch ran ../ran", "prepare": "touch ran ../ran"}"#;
    let project = Project::new(&[
        ("package.json", &format!(r#"{{"dependencies": {{"near": "file:near"}}, {scripts}}}"#)),
        ("near/package.json", &format!(r#"{{"name": "near", "version": "1.0.0", {scripts}}}"#)),
        (".npmrc", "offline=true\nupdate-notifier=false\nignore-scripts=false"),
    ]);
    assert_eq!(fetch(&project.sandbox(), project.root.path()).await, [""; 0]);
    assert_eq!(project.entries(), [".npmrc", "near", "node_modules", "package.json"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn shuffled_output_gives_a_short_result_that_is_no_worse_than_itself(
        lines in prop::collection::vec(prop::sample::select(CAPTURED.map(|text| text.lines().collect::<Vec<_>>()).concat()), 0..200),
    ) {
        let found = report(&lines.join("\n"), 1);
        let CheckResult { passed, failures, excerpt, .. } = &found.0[0];
        prop_assert!(excerpt.len() < 8000 && failures.iter().all(|failure| !passed.contains(&failure.test)));
        prop_assert_eq!((found.regressions(&found), found.fixed(&found)), (vec![], 0));
    }
}
