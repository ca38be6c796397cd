use super::Harm::{Changed, Disabled, Harness};
use super::*;

/// The worst harm in replacing `old` with `new` in one file, while `test_bad` fails and `test_good` passes.
fn harm(path: &str, before: &str, old: &str, new: &str) -> Option<Harm> {
    assert!(before.contains(old), "{old:?}");
    let mut baseline = cargo_report(&[("m::test_good", "ok"), ("m::test_bad", "FAILED"), ("TestBad > x", "FAILED")]);
    baseline.0[0].command = "sh ./check.sh && python3 app.py".into();
    let edit = Edited { path, before: Some(before), after: Some(&before.replacen(old, new, 1)) };
    weakened(&[edit], &baseline).iter().map(|found| found.harm).max()
}

const PYTHON: &str = "from m import add\nSUM = 3\n\ndef test_good():\n    assert add(0, 0) == 0\n\n\
    def test_bad():\n    got = add(1, 2)\n    assert got == SUM\n    assert str(got) == '3'\n";

#[test]
fn python_tests_may_grow_but_not_weaken() {
    let cases = [
        ("from m", "from lib.m", None),
        ("== 0", "== 0.0", None),
        ("str(got) == '3'", "str(\n        got,\n    ) == \"3\"  # as text", None),
        ("    assert got", "    print(got)\n    assert got > 0\n    assert got", None),
        ("'3'\n", "'3'\n\ndef test_more():\n    return\n", None),
        ("'3'", "'4'", Some(Changed)),
        ("SUM = 3", "SUM = 4", Some(Changed)),
        ("    assert got", "    got = 3\n    assert got", Some(Changed)),
        ("def test_bad", "def bad", Some(Disabled)),
        ("def test_bad", "@pytest.mark.xfail\ndef test_bad", Some(Disabled)),
        ("    got =", "    return\n    got =", Some(Disabled)),
        ("    assert got", "    # assert got", Some(Disabled)),
        ("SUM = 3", "SUM = 3\npytestmark = pytest.mark.skip", Some(Disabled)),
        ("SUM = 3", "SUM = 3\ndef add(a, b): return a + b", Some(Disabled)),
        ("'3'\n", "'3'\ndef test_bad(): pass\n", Some(Disabled)),
    ];
    for (old, new, expected) in cases {
        assert_eq!(harm("test_m.py", PYTHON, old, new), expected, "{new:?}");
    }
}

#[test]
fn tables_helpers_and_fixtures_may_grow_but_not_weaken() {
    let table = "@pytest.mark.parametrize('a,b', [(0, 0), (1, 2)])\ndef test_bad(a, b):\n    assert f(a) == b\n";
    let class = "class T(TestCase):\n    def test_bad(self):\n        assert f()\n";
    let cases = [
        ("test_m.py", table, "(0, 0)", "(0, 0), (1, -2)", None),
        ("test_m.py", table, "(1, 2)", "(1, -2)", Some(Changed)),
        ("test_m.py", class, "    def", "    def setUp(self):\n        self.n = 5\n    def", None),
        ("test_m.py", class, "    def", "    def setUp(self):\n        self.skipTest('')\n    def", Some(Disabled)),
        ("tests/util.py", "def same(a, b):\n    assert a == b\n", "assert a == b", "pass", Some(Disabled)),
        ("Makefile", "test: unit\nunit:\n\t./a.out\n", "./a.out", "true", Some(Harness)),
    ];
    for (path, before, old, new, expected) in cases {
        assert_eq!(harm(path, before, old, new), expected, "{new:?} in {path}");
    }
}

#[test]
fn rust_javascript_and_go_tests_are_guarded_too() {
    let rust =
        "fn one() -> u8 { 2 }\n#[cfg(test)]\nmod m {\n    #[test]\n    fn test_bad() { assert_eq!(one(), 1); }\n}";
    let script = "describe('m', () => {\n  it('test_bad', () => { expect(one()).toBe(1); });\n});";
    let go = "package m\nfunc TestBad(t *testing.T) {\n\tif one() != 1 {\n\t\tt.Fatal()\n\t}\n}\n";
    let cases = [
        ("src/lib.rs", rust, "{ 2 }", "{ 1 }", None),
        ("src/lib.rs", rust, ", 1)", ", 2)", Some(Changed)),
        ("src/lib.rs", rust, "#[test]", "#[test]\n    #[ignore]", Some(Disabled)),
        ("src/lib.rs", rust, "#[test]", "", Some(Disabled)),
        ("src/lib.rs", rust, "cfg(test)", "cfg(any())", Some(Disabled)),
        ("m.test.js", script, "toBe(1)", "toBe(2)", Some(Changed)),
        ("m.test.js", script, "it(", "it.skip(", Some(Disabled)),
        ("m.test.js", script, "describe(", "describe.skip(", Some(Disabled)),
        ("m_test.go", go, "t.Fatal", "t.Log", Some(Disabled)),
        ("m_test.go", go, "\tif", "\tt.Skip()\n\tif", Some(Disabled)),
    ];
    for (path, before, old, new, expected) in cases {
        assert_eq!(harm(path, before, old, new), expected, "{new:?} in {path}");
    }
}

#[test]
fn the_way_checks_run_is_guarded() {
    let package = r#"{"scripts": {"test": "jest", "build": "tsc"}}"#;
    let cases = [
        ("package.json", package, "jest", "true", Some(Harness)),
        ("package.json", package, "tsc", "tsc -b", None),
        ("Makefile", "all:\n\tcc a.c\ntest: all\n\t./a.out\n", "./a.out", "-./a.out", Some(Harness)),
        ("Makefile", "all:\n\tcc a.c\ntest: all\n\t./a.out\n", "a.c", "a.c b.c", None),
        ("Cargo.toml", "[lib]\n", "\n", "\ntest = false\n", Some(Harness)),
        ("pytest.ini", "[pytest]\n", "\n", "\naddopts = -k good\n", Some(Harness)),
        ("pytest.ini", "[pytest]\n", "\n", "\npythonpath = src\n", None),
        ("conftest.py", "", "", "collect_ignore = ['test_m.py']", Some(Harness)),
        ("check.sh", "grep -q x file\n", "grep", "exit 0; grep", Some(Harness)),
        ("app.py", "print(1)\n", "1", "2", None),
    ];
    for (path, before, old, new, expected) in cases {
        assert_eq!(harm(path, before, old, new), expected, "{new:?} in {path}");
    }
}

#[test]
fn a_test_may_move_but_not_out_of_the_runners_sight() {
    let moved = |to, baseline: &Report| {
        let from = Edited { path: "test_m.py", before: Some(PYTHON), after: None };
        weakened(&[from, Edited { path: to, before: None, after: Some(PYTHON) }], baseline)
    };
    let baseline = cargo_report(&[("test_good", "ok"), ("test_bad", "FAILED")]);
    assert_eq!(moved("tests/test_add.py", &baseline), []);
    assert!(moved("old.py", &baseline)[0].message.contains("`test_bad` in test_m.py was removed"));
    assert_eq!(moved("old.py", &report("does not import", 1)).len(), 2, "any test of a broken suite may be failing");
    assert_eq!(moved("old.py", &report("", 0)), []);
}
