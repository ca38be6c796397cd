//! The code index, through its tools and `foxden analyze`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::routing::post;
use axum::{Json, Router};
use foxden::code::{Facts, Index};
use foxden::config::{Dirs, Safety};
use foxden::safety::Guard;
use serde_json::{Value, json};

use crate::support::{Den, Model, approve, call, done, plan, task, write};

const SHOP: [(&str, &str); 5] = [
    (
        "shop/prices.py",
        "import math\n\n\ndef apply_discount(price, rate):\n    # TODO: round to cents\n    if rate < 0 or rate > 1:\n        \
         raise ValueError('TODO is no note here')\n    return price * (1 - rate)\n",
    ),
    (
        "shop/cart.py",
        "from shop.prices import apply_discount\n\n\nclass Cart:\n    def total(self):\n        # not apply_discount here\n        \
         return apply_discount(10, 0.5)\n",
    ),
    ("app/main.py", "from shop.prices import apply_discount\n\nprint(apply_discount(1, 0))\n"),
    ("web/http.ts", "export function parseHTTPHeader(line: string) {\n  return line.split(':');\n}\n"),
    ("secrets/vault.py", "def apply_discount_secretly():\n    pass  # TODO hidden header\n"),
];

#[test]
fn symbols_imports_and_complexity_are_read_in_eight_languages() {
    let script = "import a from 'a';\nconst b = require('b');\nexport const MAX = 1;\nclass K { n = 1; m(x) { let y; \
                  return x && y ? 1 : 2; } }\nconst f = () => 1;\nexports.g = function g() {};";
    let in_script = "Variable MAX, Class K, Field K.n, Method K.m 3, Function f 1, Function g 1";
    for (path, source, imports, symbols) in [
        (
            "x.rs",
            "use a::b;\nstruct S { n: u8 }\nimpl<T> Tr for S<T> { fn m(&self) { match x { 1 => {} _ => (|| a && b)() } } }\n\
             enum E { A }\ntrait Tr { fn m(&self); }\nconst C: u8 = 1;\nmacro_rules! mac { () => {} }",
            1,
            "Struct S, Field S.n, Impl S, Method S.m 3, Enum E, Variant E.A, Trait Tr, Prototype Tr.m, Constant C, Macro mac",
        ),
        (
            "x.py",
            "import a\nfrom b import c\nMAX = 1\nclass K:\n    def m(self):\n        y = [x for x in a if x]\n        \
             def inner(): pass\n",
            2,
            "Variable MAX, Class K, Method K.m 3, Function m.inner 1",
        ),
        ("x.js", script, 2, in_script),
        ("x.ts", script, 2, in_script),
        (
            "x.tsx",
            "interface I { m(): void }\ntype T = 1;\nenum E { A = 1 }",
            0,
            "Interface I, Prototype I.m, Type T, Enum E, Variant E.A",
        ),
        (
            "x.go",
            "package p\nimport (\n\"a\"\n\"b\"\n)\ntype S struct{ n int }\nconst C = 1\n\
             func (s *S) M() { var y int; switch y { case 1: default: }; for {} }\nfunc F() {}\n",
            2,
            "Struct S, Field S.n, Constant C, Method S.M 3, Function F 1",
        ),
        (
            "X.java",
            "import a.B;\nclass K { static final int MAX = 1; K() {} int m() { int y; try {} catch (E e) {} } }\nenum E { A }",
            1,
            "Class K, Variable K.MAX, Method K.K 1, Method K.m 2, Enum E, Variant E.A",
        ),
        (
            "x.c",
            "#include <a.h>\n#define MAX 1\ntypedef struct p { int n; } P;\nchar *f(void);\nint g;\n\
             char *f(void) { struct p y; while (g) {} }",
            1,
            "Macro MAX, Type P, Struct P.p, Field p.n, Prototype f, Variable g, Function f 2",
        ),
        (
            "x.cpp",
            "#include <a>\nnamespace n { class K { int a() { return 1; } int &m(); ~K(); }; }\nint &n::K::m() { for (auto x : y) {} }",
            1,
            "Module n, Class n.K, Method K.a 1, Prototype K.m, Prototype K.~K, Method K.m 2",
        ),
    ] {
        let facts = Facts::of(Path::new(path), source);
        let found = facts.symbols.iter().map(|symbol| {
            let complexity = if symbol.kind.is_callable() { format!(" {}", symbol.complexity) } else { String::new() };
            format!("{:?} {}{complexity}", symbol.kind, symbol.title())
        });
        assert_eq!((Vec::from_iter(found).join(", "), facts.imports.len()), (symbols.into(), imports), "{path}");
    }
}

#[test]
fn each_tool_answers_from_the_code_and_never_from_a_denied_file() {
    let den = Den::repo(&SHOP);
    let tool = |name, arguments| den.tool(name, arguments).exits(0).stdout;
    assert_eq!(tool("code_outline", json!({"path": "shop/cart.py"})), "4-7: class Cart\n  5-7: def total(self)\n");
    for name in ["apply_discount", "Discount"] {
        let found = "shop/prices.py:4: function apply_discount: def apply_discount(price, rate)\n";
        assert_eq!(tool("symbol_search", json!({"name": name})), found);
    }
    assert_eq!(
        tool("symbol_search", json!({"name": "Cart::total"})),
        "shop/cart.py:5: method Cart.total: def total(self)\n"
    );
    let uses = tool("symbol_references", json!({"name": "apply_discount", "path": "shop"}));
    let places = Vec::from_iter(uses.lines().map(|line| line.split(' ').next().unwrap()));
    assert_eq!(places, ["shop/cart.py:1:", "shop/cart.py:7:", "shop/prices.py:4:"]);
    den.tool("code_analysis", json!({"path": "shop/prices.py"}))
        .says("apply_discount: complexity 3")
        .says("import math");
    assert_eq!(tool("todo_search", json!({})), "shop/prices.py:5: TODO: round to cents\n");
    let header = "web/http.ts:1: export function parseHTTPHeader(line: string) {\n";
    assert_eq!(tool("bm25_search", json!({"query": "\"parsing\" NEAR(http* headers"})), header);
    let map = tool("repo_map", json!({}));
    assert!(
        map.starts_with("shop/prices.py\n  4: def apply_discount(price, rate)\n") && !map.contains("vault"),
        "{map}"
    );
    assert!(tool("repo_map", json!({"query": "header"})).starts_with("web/http.ts"));
    den.tool("code_outline", json!({"path": "secrets/vault.py"})).exits(1).says("denied");
    den.tool("bm25_search", json!({"query": "**"})).exits(2).says("`query`");

    // What was indexed before it was denied.
    den.configure("[safety]\ndenied_paths = [\"web\"]");
    assert_eq!(tool("bm25_search", json!({"query": "header"})), "No file has any of those words.\n");
}

#[test]
fn files_are_read_however_they_were_saved() {
    let (den, text) = (Den::folder(&[]), "# café\r\ndef saved():\r\n\tpass\r\n");
    den.write("bom.py", format!("\u{feff}{text}"));
    den.write("latin.py", Vec::from_iter(text.chars().map(|c| c as u8)));
    den.write("wide.py", Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes)));
    den.write("app.min.js", "function saved(){};".repeat(2000));
    let rows = |row: &str| String::from_iter(["bom", "latin", "wide"].map(|name| format!("{name}.py:{row}\n")));
    assert_eq!(den.tool("symbol_search", json!({"name": "saved"})).stdout, rows("2: function saved: def saved()"));
    assert_eq!(den.tool("bm25_search", json!({"query": "café"})).stdout, rows("1: # café"));
}

#[test]
fn the_closest_name_is_found_behind_any_number_of_looser_ones() {
    let den = Den::folder(&[("z.py", "def load(): pass\n"), ("y.py", "class Z:\n    def unload(self): pass\n")]);
    (0..5).for_each(|n| den.write(&format!("a{n}.py"), "def unload(): pass\ndef loads(): pass\n"));
    let first = |name| den.tool("symbol_search", json!({"name": name, "limit": 1})).says("[cut").stdout;
    assert!(first("load").starts_with("z.py:1:") && first("Z.unload").starts_with("y.py:2:"));
}

#[test]
fn references_are_found_behind_any_number_of_files_that_only_mention_the_name() {
    let den = Den::folder(&[("z.py", "print(größe, name)\n")]);
    (0..40).for_each(|n| den.write(&format!("a{n}.py"), "# größe, name\ndef größe_of(): return 'name'\n"));
    for name in ["größe", "name"] {
        assert_eq!(den.tool("symbol_references", json!({"name": name})).stdout, "z.py:1: print(größe, name)\n");
    }
}

#[test]
fn a_search_for_a_word_that_is_everywhere_says_that_it_was_cut_and_a_path_narrows_it() {
    let den = Den::folder(&[]);
    let guard = Guard::new(&den.root, &Safety::default(), &Dirs::under(&den.home)).unwrap();
    let mut index = Index::open(guard, &den.home).unwrap();
    (0..20_000).for_each(|n| index.draft(&format!("bulk/{n}"), Some("the end".into())));
    index.draft("last/rare", Some("the needle".into()));
    index.refresh().unwrap();
    let search = |query, scope| index.search(query, scope, 1).map(|(found, cut)| (found[0].text.clone(), cut)).unwrap();
    assert!(search("the", ".").1);
    assert_eq!(search("the", "last"), ("the needle".into(), false));
    assert_eq!(search("the needle", "."), ("the needle".into(), false));
}

#[test]
fn analyze_presents_a_folder() {
    let den = Den::folder(&SHOP);
    let all =
        den.foxden(&["analyze"]).exits(0).says("TypeScript").says("TODOs: 1").says("apply_discount: complexity 3");
    assert!(!all.text.contains("vault"));
    let row: Value = serde_json::from_str(&den.foxden(&["a", "./shop", "--json"]).exits(0).stdout).unwrap();
    assert_eq!(row["languages"], json!({"Python": {"files": 2, "lines": 15, "functions": 2, "symbols": 3}}));
    Den::folder(&[]).foxden(&["a", den.root.join("web").to_str().unwrap()]).exits(0).says("parseHTTPHeader");
    den.foxden(&["a", "nowhere"]).exits(2).says("nowhere");
    den.foxden(&["a", "secrets"]).exits(2).says("denied");
}

#[test]
fn a_watched_tree_and_a_new_process_agree_with_the_disk_after_any_change() {
    let den = Den::folder(&[]);
    (0..500).for_each(|n| den.write(&format!("bulk/{n}.txt"), ""));
    let guard = Guard::new(&den.root, &Safety::default(), &Dirs::under(&den.home)).unwrap();
    let open = || Index::open(guard.clone(), &den.home).unwrap();
    let (mut live, mut random) = (open(), fastrand::Rng::with_seed(7));
    for step in 0..60 {
        let [folder, other] = [(); 2].map(|()| ["a", "a/b", "c", "c/d/e"][random.usize(..4)]);
        let file = format!("{folder}/{}.py", random.u8(..2));
        match random.u8(..8) {
            0 => drop(std::fs::remove_dir_all(den.root.join(folder))),
            1 => drop(std::fs::rename(den.root.join(folder), den.root.join(other))),
            2 => den.write(".gitignore", if random.bool() { "c\n" } else { "" }),
            _ => den.write(&file, format!("def made_{step:02}(): pass\n")),
        }
        let files = guard.walk(&den.root, |path, _| !path.starts_with("bulk")).build().flatten();
        let files = files.filter(|file| file.path().extension().is_some_and(|it| it == "py"));
        let row =
            |path: &Path| format!("{} {}", guard.relative(path).display(), &den.read(path.to_str().unwrap())[4..11]);
        let mut on_disk = Vec::from_iter(files.map(|file| row(file.path())));
        on_disk.sort();
        for index in [&mut live].into_iter().chain((step % 10 == 9).then(open).as_mut()) {
            index.refresh().unwrap();
            let found = index.symbols("made", ".", 99).unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|(path, it)| format!("{path} {}", it.name))), on_disk, "{step}");
        }
    }
}

#[test]
fn a_tree_whose_rows_were_swept_makes_them_again() {
    let (den, other) = (Den::folder(&[]), Den::folder(&[("kept.py", "def kept(): pass\n")]));
    let guard = Guard::new(&den.root, &Safety::default(), &Dirs::under(&den.home)).unwrap();
    let [mut worktree, mut own] = [guard.moved_to(&other.root), guard].map(|it| Index::open(it, &den.home).unwrap());
    (0..1001).for_each(|n| den.write(&format!("bulk/{n}.txt"), ""));
    worktree.refresh().and_then(|()| own.refresh()).unwrap();
    std::fs::remove_dir_all(den.root.join("bulk")).unwrap();
    own.refresh().unwrap();
    assert_eq!(worktree.symbols("kept", ".", 9).unwrap(), []);
    worktree.refresh().unwrap();
    assert_eq!(worktree.symbols("kept", ".", 9).unwrap().len(), 1);
}

#[test]
fn the_architect_has_the_map_and_each_agent_finds_only_its_own_edits() {
    let den = Den::repo(&SHOP);
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", 0) => call("tool_call", json!({"name": "repo_map"})),
        ("architect", _) => plan(&[task("one", &["one.py"], &[]), task("two", &["two.py"], &[])]),
        ("coder", 0 | 2) => call("symbol_search", json!({"name": "fresh"})),
        ("coder", 1) => write(&format!("{}.py", request.task), &format!("def fresh_{}(): pass\n", request.task)),
        ("coder", _) => done(),
        _ => approve(),
    });
    den.with(&model, &["-y", "m", "Add two files"]).exits(0);
    assert!(model.told("architect").contains("4: def apply_discount(price, rate)"));
    let mut found = Vec::from_iter(model.requests().into_iter().filter(|it| it.role == "coder" && it.step == 3));
    found.sort_by_key(|request| request.task.clone());
    let expected = ["one", "two"].map(|id| format!("{id}.py:1: function fresh_{id}: def fresh_{id}()"));
    assert_eq!(Vec::from_iter(found.into_iter().map(|request| request.news)), expected);
}

#[test]
fn semantic_search_embeds_each_passage_once_and_no_secret() {
    let den = Den::repo(&SHOP);
    den.write(".env", "API_KEY=hunter2hunter2\n");
    den.write("notes.txt", "the key is hunter2hunter2\n");
    let sent = Arc::new(Mutex::new(Vec::<String>::new()));
    let log = sent.clone();
    let embed = async move |Json(body): Json<Value>| {
        let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap();
        log.lock().unwrap().extend(texts.clone());
        let vector = |text: &str| [1, 9 * u8::from(text.contains("cheaper") || text.contains("1 - rate"))];
        let rows = texts.iter().enumerate().rev().map(|(at, text)| json!({"index": at, "embedding": vector(text)}));
        Json(json!({"data": Vec::from_iter(rows)}))
    };
    let model = Model::with(131_072, Router::new().route("/v1/embeddings", post(embed)), |_| done());
    let search = |model| den.with(model, &["tools", "semantic_search", r#"{"query": "make it cheaper", "limit": 1}"#]);
    assert_eq!(search(&model).exits(0).stdout, "shop/prices.py:4: def apply_discount(price, rate):\n");
    let first = std::mem::take(&mut *sent.lock().unwrap()).concat();
    assert!(first.contains("the key is [masked") && !first.contains("hunter2") && !first.contains("secretly"));
    den.write("notes.txt", "new\n");
    search(&model).exits(0);
    assert_eq!(*sent.lock().unwrap(), ["make it cheaper", "notes.txt\nnew"]);
    search(&Model::new(|_| done())).exits(1).says("embedding_model");
}
