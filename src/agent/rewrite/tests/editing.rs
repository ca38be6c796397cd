use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const CLASS: &str = "class Box:\n    def size(self):\n        \"\"\"Doc.\"\"\"\n        return 1\n\n    def keep(self):\n        return 1\n";
const RUST: &str = "/// Doc.\npub fn size() -> u8 {\n    1\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {\n        assert_eq!(size(), 2);\n    }\n}\n";

fn one(path: &str, source: &str) -> Fixture {
    Fixture::new("Fix size", &[(path, source)])
}

#[test]
fn a_method_lands_the_same_however_the_reply_is_dressed() {
    for reply in [
        "```python\n    def size(self):\n        \"\"\"Doc.\"\"\"\n        return 2",
        "```python\ndef size(self):\n  return 2\n```",
        "```python\ndef size(self):\n        return 2\n```",
        "Here it is, fixed:\n\ndef size(self):\n\t'''Other words.'''\n\treturn 2\n\nThat's all you need.",
        "```\nclass Box:\n    def size(self):\n        return 2\n    def keep(self):\n        return 9\n```",
        "```py\nclass Box:\n    def size(self):\n        return 2\n    def keep(self):\n        return (1 +",
        "```python\r\ndef size(self):\r\n    return 2\r\n\r\ndef test_size():\r\n    assert Box().size() == 2\r\n```",
        "<think>```\ndef size(self): return 3\n```</think>Was:\n```\ndef size(self):\n    return 1\n```\nNow:\n```\ndef size(self):\n    return 2\n```",
    ] {
        assert_eq!(one("m.py", CLASS).after(reply), Ok(CLASS.replacen("return 1", "return 2", 1)), "{reply}");
    }
}

#[test]
fn says_why_a_reply_is_useless() {
    for (reply, reason) in [
        ("I cannot see a bug.", Unusable::NoCode),
        ("def size(self):\n    # TODO\n    pass", Unusable::NoCode),
        ("def size(self):\n    # Fixed.\n    return 1  # Now right.", Unusable::Unchanged),
        ("```python\ndef size(self):\n    return (1 +", Unusable::Syntax),
    ] {
        assert_eq!(one("m.py", CLASS).after(reply), Err(reason), "{reply}");
    }
}

#[test]
fn brings_the_helpers_and_imports_that_the_function_needs_and_no_others() {
    let reply = "import os\nimport textwrap\n\ndef half(x):\n    return math.floor(x / 2)\n\n\
                 def unused():\n    return 0\n\ndef size(x):\n    n = half(x)\n    return textwrap.wrap(n)\n\nn = size(3)";
    let after = "'''Doc.'''\n\nimport textwrap\nimport math\n\ndef half(x):\n    return math.floor(x / 2)\n\n\n\
                 def size(x):\n    n = half(x)\n    return textwrap.wrap(n)\n";
    assert_eq!(one("m.py", "'''Doc.'''\n\ndef size(x):\n    return 1\n").after(reply).unwrap(), after);
}

#[test]
fn go_imports_follow_the_code() {
    let source = "package m\n\nimport \"sort\"\n\nfunc size(s []string) int {\n\tsort.Strings(s)\n\treturn 1\n}\n";
    let after =
        "package m\n\nimport \"strings\"\n\nfunc size(s []string) int {\n\treturn strings.Count(s[0], \"a\")\n}\n";
    let reply = "func size(s []string) int {\n    return strings.Count(s[0], \"a\")\n}";
    assert_eq!(one("m.go", source).after(reply).unwrap(), after);
}

#[test]
fn visibility_and_inline_tests_survive() {
    let reply = RUST.replace("pub ", "").replace("    1\n", "    3\n").replace(", 2)", ", 3)");
    assert_eq!(one("m.rs", RUST).after(&reply), Ok(RUST.replace("    1\n", "    3\n")));
}

#[test]
fn a_script_function_keeps_the_form_it_had() {
    for (source, after) in [
        ("class A {\n  size() {\n    return 1;\n  }\n}\n", "class A {\n  size() {\n    return 2;\n  }\n}\n"),
        ("export const size = () => {\n  return 1;\n};\n", "export const size = () => {\n  return 2;\n};\n"),
        ("exports.size = function () {\n  return 1;\n};\n", "exports.size = function () {\n  return 2;\n};\n"),
    ] {
        for reply in ["function size() {\n    return 2;\n}", "size() {\n    return 2;\n}"] {
            assert_eq!(one("m.ts", source).after(reply).as_deref(), Ok(after), "{reply}");
        }
    }
}

#[test]
fn a_new_function_is_placed_and_exported() {
    let add = |path, source, reply| Fixture::new("Add `fresh()`", &[(path, source)]).after(reply).unwrap();
    let script = add("m.js", "function a() {}\n\nmodule.exports = { a };\n", "function fresh() { return 1; }");
    assert_eq!(script, "function a() {}\n\nfunction fresh() { return 1; }\n\nmodule.exports = { fresh, a };\n");
    assert_eq!(add("m.rs", RUST, "fn fresh() { a() }"), RUST.replace("\n#[cfg", "\npub fn fresh() { a() }\n\n#[cfg"));
    assert_eq!(add("m.py", "", "def fresh():\n    return 1"), "def fresh():\n    return 1\n");
    let method = Fixture::new("Add `Box.fresh()`", &[("m.py", CLASS)]).after("def fresh(self):\n    return 3");
    assert_eq!(method.unwrap(), format!("{CLASS}\n    def fresh(self):\n        return 3\n"));
}

#[test]
fn a_file_that_does_not_parse_is_rewritten_whole_but_for_its_tests() {
    let project = Fixture::new("", &[("m.rs", &RUST.replace("    1\n", "    (1\n"))]);
    let project = project.printing("error: mismatched closing delimiter: `}`\n --> m.rs:3:5");
    assert_eq!(project.after(&RUST.replace(", 2)", ", 1)")).as_deref(), Ok(RUST));
    assert_eq!(project.after("pub fn size() -> u8 { (2 }"), Err(Unusable::Syntax));
}

#[test]
fn a_whole_file_may_not_lose_definitions() {
    assert_eq!(layers("Tidy b.py").after("LIMIT = 4\n"), Err(Unusable::Destructive));
    assert_eq!(layers("Set LIMIT to 4").after("LIMIT = 4").unwrap(), "LIMIT = 4\n\n\ndef other():\n    return LIMIT\n");
}

#[test]
fn refuses_to_answer_a_test_from_a_table() {
    let files = [("m.py", "def size(n):\n    return n\n"), ("test_m.py", "def test_a():\n    assert size(17) == 40\n")];
    let project = Fixture::new("", &files).failing(&[("test_a", "")]);
    assert_eq!(
        project.after("def size(n):\n    if n == 17:\n        return 40\n    return n"),
        Err(Unusable::HardCoded)
    );
    assert!(project.after("def size(n):\n    if n == 0:\n        return 0\n    return n + 23").is_ok());
}

#[test]
fn a_caller_may_not_work_around_a_suspect() {
    let project = layers("").failing(&[("test_two", "")]);
    let mut asks = (0..8).map(|sample| project.ask(Turn { sample, ..Turn::default() }));
    let ask = asks.find(|ask| ask.name() == "outer").unwrap();
    assert_eq!(ask.edit("def outer(x):\n    return x * 2 + 1"), Err(Unusable::Bypass));
    assert!(ask.edit("def outer(x):\n    return inner(x) - 4").is_ok());
}

#[test]
fn any_jumble_of_code_gives_an_edit_that_applies_or_a_reason() {
    let pieces = [
        "```\n",
        "def size(self):",
        "fn size() {",
        "size() {",
        "}",
        "\n",
        "\n    ",
        "\n\t",
        "return é",
        "'''",
        "# ü",
        "2",
        "class Box:",
        "import re",
        "(",
        "\u{a0}",
    ];
    let sources =
        [("m.py", CLASS), ("m.rs", RUST), ("m.js", "const size = () => 1;\r\n"), ("m.py", "def size(): return 1")];
    let asks = sources.map(|(path, source)| (one(path, source).ask(Turn::default()), source.replace("\r\n", "\n")));
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Config::default() };
    proptest!(config, |(reply in prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..14))| {
        for (ask, source) in &asks {
            if let Ok(edit) = ask.edit(&reply.concat()) {
                prop_assert_eq!(source.matches(&edit.old).count(), 1);
                let after = source.replace(&edit.old, &edit.new);
                prop_assert_eq!(crate::code::syntax_errors(Path::new(&edit.path), &after), []);
            }
        }
    });
}
