//! Reading and editing files, as a scripted model asks for it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

fn edit(path: &str, old: &str, new: &str) -> Reply {
    call("file_edit", json!({"path": path, "old_str": old, "new_str": new}))
}

fn read(path: &str) -> Reply {
    call("file_read", json!({"path": path}))
}

/// What the model is told after each of these steps.
fn results(den: &Den, steps: impl IntoIterator<Item = Reply>) -> Vec<String> {
    let model = Model::steps(steps.into_iter().collect());
    let ran = den.with(&model, &["--json", "-y", "run", "Go"]).exits(0);
    ran.events("called").iter().map(|called| called["result"]["text"].as_str().unwrap().into()).collect()
}

#[test]
fn an_edit_keeps_every_other_byte_and_the_mode() {
    let cases: [(&str, &[u8], &[u8]); 6] = [
        ("crlf", b"a\r\nx=1\r\nb", b"a\r\nx=2\r\ny\r\nb"),
        ("mixed", b"a\r\nx=1\nb\r\n", b"a\r\nx=2\ny\nb\r\n"),
        ("bom", b"\xEF\xBB\xBFx=1\n", b"\xEF\xBB\xBFx=2\ny\n"),
        ("latin", b"caf\xE9\nx=1\n", b"caf\xE9\nx=2\ny\n"),
        ("utf16", b"\xFF\xFEx\0=\x001\0", b"\xFF\xFEx\0=\x002\0\n\0y\0"),
        ("bare", b"\ta\nx=1", b"\ta\nx=2\ny"),
    ];
    let den = Den::folder(&[]);
    for (name, before, _) in cases {
        den.write(name, before);
        fs::set_permissions(den.root.join(name), Permissions::from_mode(0o750)).unwrap();
    }
    results(&den, cases.map(|(name, ..)| edit(name, "x=1", "x=2\ny")));
    for (name, _, after) in cases {
        let path = den.root.join(name);
        assert_eq!((&*fs::read(&path).unwrap(), path.metadata().unwrap().permissions().mode() & 0o777), (after, 0o750));
    }
}

#[test]
fn a_change_that_would_lose_work_is_refused_with_the_reason() {
    let den = Den::folder(&[("a.py", "def f():\n\tx = 1\n\ty = 1\n\treturn x + y\n")]);
    let steps = [
        (write("a.py", "pass\n"), "have not read it"),
        (read("a.py"), "def f():"),
        (call("shell_exec", json!({"command": "echo 'z = 3' >> a.py"})), "[exit 0]"),
        (write("a.py", "pass\n"), "changed since you read it"),
        (edit("a.py", "= 1", "= 2"), "more than once (lines 2, 3)"),
        (edit("a.py", "return x - y", "return 0"), "return x + y"),
        (edit("a.py", "z = 3", "z = 3"), "changes nothing"),
        (read("./a.py"), "z = 3"),
        (write("a.py", "def f():\n\t# rest unchanged\n"), "would replace real code"),
        (edit("a.py", "    y = 1\n    return x + y", "    if x:\n        return 2"), "Edited a.py."),
        (edit("a.py", "z = 3", "z = (3"), "New syntax error at line 5"),
    ];
    let told = results(&den, steps.iter().map(|(step, _)| step.clone()));
    assert_eq!(told.len(), steps.len());
    steps.iter().zip(told).for_each(|((_, words), told)| assert!(told.contains(words), "`{words}` is not in {told}"));
    assert_eq!(den.read("a.py"), "def f():\n\tx = 1\n\tif x:\n\t\treturn 2\nz = (3\n");
}

#[test]
fn arguments_of_the_wrong_type_are_converted_or_named() {
    let den = Den::folder(&[]);
    let told = results(
        &den,
        [
            call("file_write", json!({"path": "a.json", "content": {"port": 1}})),
            call("file_edit", json!({"file_path": "a.json", "old_string": "1", "new_string": "2"})),
            call("shell_exec", json!({"command": "cat a.json", "timeout_secs": "5", "network": "false"})),
            call("shell_exec", json!({"command": "true", "timeout_secs": "soon"})),
            call("file_write", json!({"path": "b"})),
            call("open_file", json!({"path": "b"})),
            call("working_memory", json!({"notes": "b is next"})),
            call("working_memory", json!({})),
        ],
    );
    assert_eq!(told[2], "{\"port\":2}\n[exit 0]");
    let named = ["timeout_secs", "content", "file_read", "hypothesis", "hypothesis"];
    assert!(
        told[3..].iter().zip(named).all(|(told, name)| told.starts_with("Error") && told.contains(name)),
        "{told:?}"
    );
}

#[test]
fn a_line_range_may_be_written_in_many_ways() {
    let cases = json!({
        "2-3": [[2, 3], ["2", "3"], "2-3", "2 - 3", "2:3", "2,3", "[2, 3]", "lines 2 to 3", ["2-3"], [2.0, 3.0],
            {"end": 3, "start": 2}, {"start_line": "2", "end_line": 3}, [2, -3]],
        "4-5": [[4], 4, "4", "4-", [4, -1], "4,-1", [4, null], [4, 999], [-2, -1], {"from": 4}],
        "1-2": [[0, 2], ":2", [null, 2]],
    });
    let cases = cases.as_object().unwrap().iter();
    let cases: Vec<(_, &Value)> =
        cases.flat_map(|(lines, all)| all.as_array().unwrap().iter().map(move |one| (lines, one))).collect();
    let den = Den::folder(&[]);
    // Each has a file of its own, or the same call with the same result would be taken for a loop.
    let steps = cases.iter().enumerate().map(|(name, (_, range))| {
        den.write(&name.to_string(), "a\nb\nc\nd\ne\n");
        call("file_read", json!({"path": name.to_string(), "line_range": range}))
    });
    let told = results(&den, steps);
    assert_eq!(told.len(), cases.len());
    for ((lines, range), told) in cases.iter().zip(told) {
        assert!(told.ends_with(&format!("[lines {lines} of 5]")), "{range} gave {told}");
    }
}

#[test]
fn pages_add_up_to_the_file_and_one_huge_line_is_cut() {
    let text: String = (0..4000).map(|line| format!("line {line} of the café\n")).collect();
    let den = Den::folder(&[("long.txt", &text), ("wide.txt", &"é".repeat(100_000))]);
    let model = Model::new(|request| match request.news.split_once("go on with line_range ") {
        _ if request.step == 0 => read("long.txt"),
        Some((_, range)) => call("file_read", json!({"path": "long.txt", "line_range": range.replace("]]", "]")})),
        None => done(),
    });
    den.with(&model, &["run", "Read it"]).exits(0);
    let requests = model.requests();
    let pages: String = requests[1..].iter().map(|request| request.news.split('[').next().unwrap()).collect();
    assert!(requests.len() > 3 && pages == text);
    let told = results(&den, [read("wide.txt")]);
    assert!(told[0].len() <= 40_000 && told[0].contains("line 1 is too long to show"));
}
