use super::*;

#[test]
fn blames_the_callee_that_failing_tests_share() {
    let project = layers("").failing(&[("tests/test_a.py::test_one", ""), ("tests/test_a.py::test_two", "")]);
    assert_eq!(project.suspects()[..2], ["a.py:inner", "a.py:outer"]);
}

#[test]
fn passing_tests_clear_a_callee() {
    assert_eq!(layers("").failing(&[("test_two", "")]).suspects()[0], "a.py:outer");
}

#[test]
fn a_trace_outweighs_the_call_graph() {
    let trace = "File \"tests/test_a.py\", line 8, in test_two\nFile \"a.py\", line 7, in outer\nFile \"a.py\", line 3, in inner";
    assert_eq!(layers("").failing(&[("test_two", trace)]).suspects()[0], "a.py:inner");
}

#[test]
fn the_line_that_raised_outweighs_its_own_passing_tests() {
    let code = "def half(text):\n    a, b = text.split()\n    return a\n\n\ndef halves(texts):\n    return [half(t) for t in texts if not t[0] == '#']\n";
    let tests = "from m import *\n\ndef test_a():\n    half('a b')\n\ndef test_b():\n    halves(['a b'])\n\ndef test_c():\n    halves(['a'])\n";
    let trace = "File \"test_m.py\", line 10\nFile \"m.py\", line 7\nFile \"m.py\", line 7\nFile \"m.py\", line 2";
    let project = Fixture::new("", &[("m.py", code), ("test_m.py", tests)]).failing(&[("test_c", trace)]);
    assert_eq!(project.suspects()[0], "m.py:half");
}

#[test]
fn constants_and_small_files_are_suspects_too() {
    assert_eq!(layers("").failing(&[("test_three", "")]).suspects(), ["b.py:other", "b.py:LIMIT", "b.py:b.py"]);
}

#[test]
fn a_goal_alone_can_name_a_function_a_file_or_something_new() {
    for (goal, suspect) in [
        ("Make outer accept None", "a.py:outer"),
        ("Tidy b.py", "b.py:b.py"),
        ("Add a function `triple(x)` to b.py", "b.py:triple"),
        ("Create c/d.py that prints the date", "c/d.py:c/d.py"),
    ] {
        assert_eq!(layers(goal).suspects()[0], suspect);
    }
    for goal in ["Improve things", "Create ../up.py", "Create /tmp/absolute.py", "Fix test_one in tests/test_a.py"] {
        assert_eq!(layers(goal).suspects(), [""; 0], "{goal}");
    }
}

#[test]
fn a_compile_error_blames_its_function_and_a_warning_does_not() {
    let source = "fn a() { let x = 1; }\nfn b() -> u8 { \"\" }\n";
    let output =
        "warning: unused variable\n --> src/lib.rs:1:14\nerror[E0308]: mismatched types\n --> src/lib.rs:2:16\n";
    assert_eq!(Fixture::new("", &[("src/lib.rs", source)]).printing(output).suspects()[0], "src/lib.rs:b");
}

#[test]
fn finds_functions_that_do_not_exist_yet() {
    for (code, test, error) in [
        (
            ("m.py", ""),
            ("test_m.py", "def test_a(): fresh()"),
            "ImportError: cannot import name 'fresh' from 'm' (m.py)",
        ),
        (("m.js", ""), ("m.test.js", "test('a', () => fresh());"), "TypeError: fresh is not a function"),
        (
            ("m.go", "package m"),
            ("m_test.go", "package m\nfunc TestA() { fresh() }"),
            "./m_test.go:2:16: undefined: fresh",
        ),
        (
            ("m.rs", ""),
            ("tests/a.rs", "fn a() { fresh() }"),
            "error[E0425]: cannot find function `fresh` in this scope",
        ),
    ] {
        assert_eq!(Fixture::new("", &[code, test]).printing(error).suspects(), [format!("{}:fresh", code.0)]);
    }
}

#[test]
fn ignored_and_unreadable_files_are_never_read() {
    let code = "def target(): return 1\n";
    let files = [(".gitignore", "built/"), ("built/a.py", code), ("secret.py", code), ("open.py", code)];
    assert_eq!(Fixture::new("Fix target", &files).suspects(), ["open.py:target"]);
}

#[test]
fn a_large_repository_is_parsed_from_the_failure_outwards() {
    let filler = format!("# {}\n", "x".repeat(200_000));
    let names: Vec<String> = (0..8).map(|index| format!("a/filler{index}.py")).collect();
    let mut files: Vec<(&str, &str)> = names.iter().map(|name| (&**name, &*filler)).collect();
    files.push(("y/far.py", "def go(): return 1\n"));
    files.push(("z/test_it.py", "from y.far import go\ndef test_going(): assert go() == 2\n"));
    assert_eq!(Fixture::new("", &files).failing(&[("test_going", "")]).suspects()[0], "y/far.py:go");
}

#[test]
fn splits_into_independent_faults_and_leaves_out_tests_that_need_several() {
    let project =
        layers("Fix it.").failing(&["test_both", "test_two", "test_one", "test_three"].map(|test| (test, "")));
    let faults = split(project.dir.path(), &|_| true, project.goal, &project.report);
    let seen: Vec<_> =
        faults.iter().map(|fault| format!("{} {:?} {:?}", fault.name, fault.files, fault.tests)).collect();
    assert_eq!(seen, [r#"inner ["a.py"] ["test_one", "test_two"]"#, r#"other ["b.py"] ["test_three"]"#]);
}
