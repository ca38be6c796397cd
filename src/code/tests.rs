use super::*;

/// Each function as `owner.name(calls)`, with `!` after a test.
fn summary(path: &str, source: &str) -> Vec<String> {
    assert_eq!(syntax_errors(Path::new(path), source), []);
    let describe = |function: &Function| {
        let owner = function.owner.as_ref().map_or(String::new(), |owner| format!("{owner}."));
        let calls = Vec::from_iter(function.calls.iter().map(String::as_str)).join(" ");
        format!("{owner}{}({calls}){}", function.name, if function.test { "!" } else { "" })
    };
    outline(Path::new(path), source).functions.iter().map(describe).collect()
}

#[test]
fn outlines_every_language() {
    let python = "def a():\n    def inner(): b()\n\nclass C:\n    @property\n    def d(self):\n        self.e()\n";
    assert_eq!(summary("x.py", python), ["a(b inner)", "C.d(e)"]);
    let rust = "impl<T> Tr for S<T> { fn a() { b::<u8>() } }\n#[cfg(test)]\nmod t { fn c() { assert!(a()); } }";
    assert_eq!(summary("x.rs", rust), ["S.a(b)", "c(a)!"]);
    assert_eq!(summary("x.go", "package p\nfunc A() { b() }\nfunc (s *S) C() {}\n"), ["A(b)", "S.C()"]);
    let script = "export const a = x => b(x);\nexports.c = function () {};\nclass D { e() {} }\n\
                  describe('f', () => { it('g h', () => { a(); }); });";
    for path in ["x.js", "x.ts", "x.tsx"] {
        assert_eq!(summary(path, script), ["a(b)", "c()", "D.e()", "g h(a)!"]);
    }
}

#[test]
fn separates_doc_signature_and_body() {
    for (path, source, doc, signature, body) in [
        ("x.py", "def f(x):\n    'Doc.'\n    return x\n", "'Doc.'", "def f(x):", "\n    return x"),
        ("x.py", "def f(x):\n    # Why.\n    return x\n", "", "def f(x):", "\n    # Why.\n    return x"),
        ("x.rs", "// No.\n\n/// Doc.\n#[inline]\npub fn f() -> u8 { 1 }", "/// Doc.", "pub fn f() -> u8", "{ 1 }"),
        ("x.ts", "/** Doc. */\nexport const f = (): number => 1;", "/** Doc. */", "const f = (): number =>", "1"),
    ] {
        let function = outline(Path::new(path), source).functions.remove(0);
        assert_eq!((&*function.doc, &*function.signature, &source[function.body]), (doc, signature, body));
    }
}

#[test]
fn names_items_and_marks_imports() {
    for (path, source) in [
        ("x.py", "import os\nA = 1\n@dataclass\nclass B: pass\n"),
        ("x.rs", "use std::fs;\nconst A: u8 = 1;\nimpl B {}"),
        ("x.go", "package p\nconst A = 1\ntype B struct{}\n"),
        ("x.js", "const fs = require('fs');\nexport const A = 1;\nclass B {}"),
    ] {
        let items = outline(Path::new(path), source).items;
        let seen: Vec<_> = items.iter().map(|item| (item.import, item.name.as_deref())).collect();
        assert_eq!(seen, [(true, None), (false, Some("A")), (false, Some("B"))], "{path}");
    }
}

#[test]
fn reports_the_line_of_a_syntax_error() {
    for (path, source) in [("x.py", "a = 1\ndef f(:\n    pass\n"), ("x.rs", "fn f() {\n    let a = 1 let b = 2;\n}")] {
        assert_eq!(syntax_errors(Path::new(path), source)[0].line, 2, "{path}");
    }
    assert_eq!(syntax_errors(Path::new("notes.txt"), "def f(:"), []);
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let source = format!("function f() {{ return {}g(){}; }}", "[".repeat(20_000), "]".repeat(20_000));
    assert_eq!(summary("x.js", &source), ["f(g)"]);
}
