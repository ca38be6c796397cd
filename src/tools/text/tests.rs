use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn replace(file: impl AsRef<[u8]>, old: &str, new: &str) -> Result<Vec<u8>, EditError> {
    Document::decode(file.as_ref().into())?.replace(old, new)
}

fn rewrite(file: impl AsRef<[u8]>, content: &str) -> Result<Vec<u8>, EditError> {
    Document::decode(file.as_ref().into())?.rewrite(content)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn an_edit_changes_only_the_bytes_asked_for() {
    let cases: &[(&[u8], &str, &str, &[u8])] = &[
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "A\nB\nC", b"A\r\nB\nC\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r", "z\r", b"z\r\nb\r\n"),
        (b"a\rb\n", "b", "c", b"a\rc\n"),
        (b"caf\xE9\nx=1\n", "x=1", "x='\u{e8}'", b"caf\xE9\nx='\xE8'\n"),
        (b"\xEF\xBB\xBFx=1\n", "x=1", "y=2", b"\xEF\xBB\xBFy=2\n"),
        (b"\xC3\xA9 \xFF x=1\n", "\u{fffd} x=1", "\u{fffd} x=2", b"\xC3\xA9 \xFF x=2\n"),
    ];
    for &(file, old, new, expected) in cases {
        assert_eq!(replace(file, old, new).unwrap(), expected, "{old:?} in {}", file.escape_ascii());
    }
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(replace(utf16("🦊\r\nx\r\n", bytes), "x", "é\ny").unwrap(), utf16("🦊\r\né\r\ny\r\n", bytes));
    }
}

#[test]
fn a_match_that_differs_in_whitespace_is_reindented() {
    let cases = [
        ("def f():\n\treturn 1\n", "    return 1", "    return 2", "def f():\n\treturn 2\n"),
        ("def f():\n    return 1\n", "return 1", "x = 2\nreturn x", "def f():\n    x = 2\n    return x\n"),
        ("def f():\n    a\n", "a", "g(\n    1,\n)\nb", "def f():\n    g(\n        1,\n    )\n    b\n"),
        ("f() {\n  ls\n}\n", "ls", "cat <<E\na\nE", "f() {\n  cat <<E\na\nE\n}\n"),
        ("def f():\n    a\n", "a", "b\n    c\nf()", "def f():\n    b\n    c\nf()\n"),
        ("def f():\n    return 1\n", "return 1", "return 1\nf()", "def f():\n    return 1\nf()\n"),
        ("f:\n\tgo()\n", "    go()\n", "    if x:\n        go()\n", "f:\n\tif x:\n\t\tgo()\n"),
        (
            "f:\n    if a:\n        b\n",
            "if a:\n  b",
            "if a:\n  if c:\n    b",
            "f:\n    if a:\n        if c:\n            b\n",
        ),
        ("f:\n  a\n  b\nc\n", "\ta\n\tb\n", "", "f:\nc\n"),
        ("f:\n        go()\n", "    go()", "    a()\n    b()", "f:\n        a()\n        b()\n"),
        ("a = 1  \n\nb = 2\n", "a=1\nb=2", "a=1\nb=3", "a = 1  \nb=3\n"),
        ("x = f(a,  b) + 1\n", "f(a, b)", "g(a)", "x = g(a) + 1\n"),
        ("f:\r\n\tx\r\n\ty", "\n  x\n  y\n", "\n  x\n  z\n", "f:\r\n\tx\r\n\tz"),
    ];
    for (file, old, new, expected) in cases {
        assert_eq!(String::from_utf8(replace(file, old, new).unwrap()).unwrap(), expected);
    }
}

#[test]
fn a_loose_match_never_takes_part_of_a_word_or_line() {
    for (file, old) in [("\treturn 10\n", "  return 1"), ("\tself.x = 1\n", "  x = 1"), ("\ta = b + c\n", "a=b\n")] {
        assert!(matches!(replace(file, old, "y"), Err(EditError::Missing { .. })), "{old:?}");
    }
}

#[test]
fn an_ambiguous_edit_lists_the_lines() {
    assert_eq!(replace("x\ny\nx\n", "x", "z"), Err(EditError::Ambiguous { lines: vec![1, 3] }));
    assert_eq!(replace("a\na\na\n", "a\na", "z"), Err(EditError::Ambiguous { lines: vec![1, 2] }));
    assert_eq!(replace("\tx = 1\n\t\tx = 1\n", "x=1", "z"), Err(EditError::Ambiguous { lines: vec![1, 2] }));
}

#[test]
fn a_miss_shows_the_nearest_text() {
    let file = "import os\n\ndef total(items):\n    return sum(items)\n\nprint(os.name)\n";
    let error = replace(file, "def total(things):\n    return sum(things)", "").unwrap_err().to_string();
    assert!(error.ends_with("line 3:\ndef total(items):\n    return sum(items)"), "{error}");
    assert_eq!(replace(file, "zebra", ""), Err(EditError::Missing { nearest: None }));
}

#[test]
fn edits_that_do_nothing_or_lose_bytes_are_refused() {
    assert_eq!(replace("a", "", "b"), Err(EditError::Empty));
    assert_eq!(replace("a", "a", "a"), Err(EditError::Unchanged));
    assert_eq!(rewrite("a\r\n", "a\n"), Err(EditError::Unchanged));
    assert_eq!(replace(b"a\0b", "a", "c"), Err(EditError::Binary));
    assert_eq!(replace(b"caf\xE9", "c", "🦊"), Err(EditError::Unencodable('🦊', "Latin-1")));
    assert_eq!(rewrite(b"\xC3\xA9 a\xFFb", "é x\u{fffd}y"), Err(EditError::Lossy));
}

#[test]
fn a_rewrite_keeps_the_encoding_and_the_endings() {
    assert_eq!(rewrite(b"\xEF\xBB\xBFa\r\nb\r\n", "c\nd\ne\n").unwrap(), b"\xEF\xBB\xBFc\r\nd\r\ne\r\n");
    assert_eq!(rewrite(b"\xE9\nb\r\nc\n", "é\nb\nd\n").unwrap(), b"\xE9\nb\r\nd\n");
    assert_eq!(rewrite("", "a\r\n").unwrap(), b"a\r\n");
}

#[test]
fn a_placeholder_cannot_stand_in_for_code() {
    let file: String = (0..300).map(|n| format!("step({n})\n")).collect();
    for line in [
        "# rest unchanged",
        "// ... existing code ...",
        "/* The rest of the file remains the same */",
        "<!-- rest of the code -->",
        "# (other methods unchanged)",
        "// …",
        "# All other functions stay as they are",
        "# --- rest unchanged ---",
        "pass  # f1 through f149 unchanged",
        r#""""rest of file is identical""""#,
        "# <rest of code here>",
        "# [previous content preserved]",
        "# No changes below this line",
        "/* snip */",
    ] {
        assert_eq!(rewrite(&file, &format!("first()\n{line}\n")), Err(EditError::Placeholder(line.into())));
        assert!(rewrite(&file, &format!("{file}{line}\n")).is_ok(), "nothing is lost");
    }
    for remark in ["The rest of the bytes are padding.", "It is unchanged if empty", "Wait for the lock..."] {
        assert!(rewrite(&file, &format!("# {remark}\nfirst()\n...\n")).is_ok(), "{remark}");
    }
}

#[test]
fn a_large_repetitive_file_is_edited() {
    let file = "\tsame()\r\n".repeat(50_000) + "\tlast()\r\n";
    let edited = replace(&file, &("  same()\n".repeat(5_000) + "  last()"), &("  same()\n".repeat(5_000) + "  end()"));
    assert!(edited.unwrap() == file.replace("last", "end").into_bytes());
}

#[test]
fn a_write_keeps_modes_and_links_and_leaves_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let (file, link, plain) = (dir.path().join("a/b/run.sh"), dir.path().join("link"), dir.path().join("plain"));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o7777;
    write_atomically(&file, b"one").unwrap();
    fs::write(&plain, "").unwrap();
    assert_eq!(mode(&file), mode(&plain), "a new file follows the umask");

    fs::set_permissions(&file, fs::Permissions::from_mode(0o751)).unwrap();
    symlink(&file, &link).unwrap();
    write_atomically(&link, b"two").unwrap();
    assert_eq!((fs::read(&file).unwrap(), mode(&file), link.is_symlink()), (b"two".into(), 0o751, true));
    assert_eq!(fs::read_dir(dir.path().join("a/b")).unwrap().count(), 1);
    assert!(write_atomically(&dir.path().join("a"), b"x").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn bytes_outside_the_match_survive(head in "[a-c\r\n\té]{0,20}", tail: Vec<u8>, new in "[x-z\n]{0,8}") {
        let tail: Vec<u8> = tail.into_iter().filter(|byte| !b"\0@".contains(byte)).collect();
        let edited = replace([head.as_bytes(), b"@", &tail].concat(), "@", &new).unwrap();
        let middle = edited.strip_prefix(head.as_bytes()).and_then(|rest| rest.strip_suffix(&tail[..])).unwrap();
        prop_assert_eq!(String::from_utf8_lossy(middle).replace('\r', ""), new);
    }

    #[test]
    fn a_rewrite_reads_back_as_written(file in "([abé]{0,2}\r?\n){1,8}", content in "[abé🦊\n]{0,20}", wide: bool) {
        let bytes = if wide { utf16(&file, u16::to_be_bytes) } else { file.clone().into_bytes() };
        match rewrite(bytes, &content) {
            Ok(bytes) => prop_assert_eq!(Document::decode(bytes).unwrap().text, content),
            Err(_) => prop_assert_eq!(file.replace('\r', ""), content),
        }
    }

    #[test]
    fn any_applied_edit_swaps_the_visible_characters_asked_for(
        file in "[aé( \t\n\u{a0}]{0,24}", old in "[aé( \t\n\u{a0}]{1,5}", new in "[x \t\n]{0,6}",
    ) {
        let visible = |text: &str| text.chars().filter(|c| !c.is_whitespace()).count();
        if let Ok(edited) = replace(&file, &old, &new) {
            prop_assert_eq!(visible(str::from_utf8(&edited).unwrap()) + visible(&old), visible(&file) + visible(&new));
        }
    }
}
