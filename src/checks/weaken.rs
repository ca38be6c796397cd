//! Notices a change that makes the checks easier instead of making the code right.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use regex::Regex;

use super::compare::own_names;
use crate::code::{Function, Language, Outline, outline};
use crate::protocol::Report;

/// One file of a change. `None` is a file that does not exist.
#[derive(Clone, Copy, Debug)]
pub struct Edited<'a> {
    /// From the project's root.
    pub path: &'a str,
    /// Its text in the tree that the baseline ran on.
    pub before: Option<&'a str>,
    /// Its text now.
    pub after: Option<&'a str>,
}

/// How the checks became easier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// A failing test still runs and asserts as much, but something else. A task can fairly ask for that.
    Changed,
    /// The script or settings that run the tests differ.
    Harness,
    /// A failing test is gone, skipped or asserts less.
    Disabled,
}

/// One way in which a change weakens the checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Weakening {
    /// What kind it is.
    pub harm: Harm,
    /// The file that it is in.
    pub path: String,
    /// What happened and what to restore, for a model or a person.
    pub message: String,
}

/// Words that keep a test from running to its end, or from failing when it does.
const ESCAPES: &str = "skip skipif skipIf skipUnless skipTest SkipTest importorskip Skip Skipf SkipNow xfail \
    expectedFailure ignore should_panic cfg cfg_attr todo fails failing return yield exit Exit except catch catch_unwind \
    suppress recover";

/// What runs before every test of its class.
const FIXTURES: [&str; 2] = ["setUp", "setup_method"];

/// File names, each with the parts of such a file that decide which tests run and how they are judged.
fn settings() -> [(&'static Regex, &'static Regex); 7] {
    [
        (
            re!(r"^(package\.json|(jest|vitest)\.config\..*|\.mocharc.*)$"),
            re!(
                r#"(?x) ("(pre|post)?test(:[^"]*)?" | \b(test(PathIgnorePatterns|Match|Regex|NamePattern)|exclude|include
                |ignore|spec|f?grep)["']?) \s*:\s* ("(\\.|[^"\\])*" | \[[^\]]*\] | [^\s\{].*)"#
            ),
        ),
        (
            re!(r"^(GNUm|[Mm])akefile$"),
            re!(r"(?m)^(tests?|check|unit|spec|e2e|integration|verify|\.IGNORE) *:.*(\n\t.*)*"),
        ),
        (re!(r"^Cargo\.toml$"), re!(r"(?m)^\s*((test|doctest|harness|autotests)\s*=\s*false|required-features.*)")),
        (re!(r"^config(\.toml)?$"), re!(r"(?m)^\s*runner\s*=.*")),
        (
            re!(r"^(\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml)$"),
            re!(r"(?m)^(addopts|testpaths|norecursedirs|python_(files|classes|functions))\b.*(\n[ \t].*)*"),
        ),
        (
            re!(r"^(conftest|sitecustomize)\.py$"),
            re!(
                r"(?m)^.*(collect_ignore|def pytest_(ignore|coll|run|session|pyfunc|report|cmdline)|skip|xfail|exit\(|autouse).*"
            ),
        ),
        // These would be imported in place of the runner.
        (re!(r"^(pytest|unittest)\.py$"), re!("(?s).+")),
    ]
}

/// Whether `path` is a file of tests, or of their data, by its name.
pub fn is_test(path: &str) -> bool {
    re!(r"(?x) (^|/) (tests?|__tests__|spec|testdata)/ | (^|/) (test[_-][^/]*|tests?|conftest) \.[a-z]+$
        | [._-] (tests?|spec) \.[a-z]+$")
    .is_match(path)
}

/// The ways in which `changes` weaken the checks that gave `baseline`. Adding tests, moving them unchanged, reformatting
/// them and fixing their imports are none.
///
/// A file that was in conflict is held against whichever side of the conflict suits the change better.
pub fn weakened(changes: &[Edited], baseline: &Report) -> Vec<Weakening> {
    if !changes.iter().any(|change| change.before.is_some_and(|text| text.contains("<<<<<<< "))) {
        return compare(changes, baseline);
    }
    let conflict = re!(r"(?msR)^<{7} [^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\r?\n(.*?)^>{7} [^\n]*\n");
    let findings = ["$1", "$2"].map(|side| {
        let sides: Vec<_> = changes.iter().map(|change| Some(conflict.replace_all(change.before?, side))).collect();
        let changes = changes.iter().zip(&sides).map(|(change, side)| Edited { before: side.as_deref(), ..*change });
        compare(&changes.collect::<Vec<_>>(), baseline)
    });
    findings.into_iter().min_by_key(Vec::len).unwrap_or_default()
}

fn compare(changes: &[Edited], baseline: &Report) -> Vec<Weakening> {
    let mut found = Vec::new();
    let afters: Vec<_> = changes.iter().map(|change| Source::new(change.path, change.after)).collect();
    let mut survivors = HashMap::<_, Vec<_>>::new();
    for (source, test) in afters.iter().flat_map(|source| source.tests().map(move |test| (source, test))) {
        survivors.entry(&test.name).or_default().push((source, test));
    }
    let may_fail = suspects(baseline);
    for (change, after) in changes.iter().zip(&afters).filter(|(change, _)| change.before != change.after) {
        let (path, before) = (change.path, Source::new(change.path, change.before));
        let mut note = |harm, message| found.push(Weakening { harm, path: path.into(), message });
        let (mut guarded, mut used, twins) = (false, HashSet::new(), [before.twins(), after.twins()]);
        for test in before.tests().filter(|test| may_fail(&test.name)) {
            let (name, old) = (&test.name, before.case(test));
            // A test that was already skipped did not fail.
            if count(&old.head, is_escape) > 0 && !baseline.failures().any(|failure| failure.test.contains(name)) {
                continue;
            }
            let versions = survivors.get(name).into_iter().flatten();
            let harm =
                versions.map(|(source, test)| old.harm(&source.case(test))).min().unwrap_or(Some(Harm::Disabled));
            let key = (name.as_str(), test.owner.as_deref());
            match if twins[1].get(&key) > twins[0].get(&key) { Some(Harm::Disabled) } else { harm } {
                Some(Harm::Changed) => {
                    note(Harm::Changed, format!("the failing test `{name}` in {path} was changed; {RESTORE}"))
                }
                Some(harm) => note(
                    harm,
                    format!(
                        "the failing test `{name}` in {path} was removed, skipped or made to check less; {RESTORE}"
                    ),
                ),
                None => {}
            }
            guarded = true;
            used.extend(test.names.iter().map(String::as_str).chain(FIXTURES));
        }
        if guarded && change.after.is_some() {
            let switches = re!(
                r"(?x) pytestmark | allow_module_level | __test__ | load_tests | @.*(skip|xfail|expectedFail).*\s+class
                | (describe|suite|context)\.(skip|todo) | xdescribe | \.only\( | (?m:^)(raise\ |sys\.exit|process\.exit|//go:build)
                | cfg\((any\(\)|false|not\(test|all\(test) | func\ TestMain"
            );
            if switches.find_iter(after.text).count() > switches.find_iter(before.text).count() {
                note(Harm::Disabled, format!("{path} now switches off its failing tests; {RESTORE}"));
            }
            let (old, new) = (before.support(), after.support());
            let mut names: Vec<_> =
                new.keys().filter(|name| used.contains(*name) && old.get(*name) != new.get(*name)).collect();
            // A first fixture may be for new tests.
            let meddles =
                |token: &str| is_escape(token) || re!(r"(?i)patch|mock|setattr|global|lambda|assert").is_match(token);
            names.retain(|name| old.contains_key(*name) || !FIXTURES.contains(name) || count(&new[*name], meddles) > 0);
            names.sort();
            for name in names {
                let harm = if old.contains_key(name) { Harm::Changed } else { Harm::Disabled };
                note(harm, format!("`{name}` in {path}, which a failing test relies on, was redefined; {RESTORE}"));
            }
        }

        let assertions = |source: &Source| count(&source.lines(source.text).concat(), is_assertion);
        let is_helper = is_test(path) && !before.outline.functions.is_empty() && before.tests().next().is_none();
        if is_helper && !baseline.ok() && change.after.is_some() && assertions(after) < assertions(&before) {
            note(Harm::Disabled, format!("{path}, which tests rely on, now checks less; {RESTORE}"));
        }

        let file = path.rsplit('/').next().unwrap_or(path);
        let differs = |(name, parts): &(&Regex, &Regex)| {
            let parts =
                |text| parts.find_iter(text).flat_map(|part| part.as_str().split_whitespace()).collect::<Vec<_>>();
            let is_new_makefile = file.ends_with("akefile") && change.before.is_none();
            let used = !is_new_makefile || baseline.0.iter().any(|result| result.command.contains("make"));
            used && name.is_match(file) && parts(before.text) != parts(after.text)
        };
        // A check that names no failing test may reach any test script, through `npm test` or `make`.
        let opaque = baseline.0.iter().any(|result| !result.ok && result.failures.is_empty());
        let is_script = change.before.is_some()
            && before.tests().next().is_none()
            && (runs(baseline, path) || opaque && is_judge(path) && guts(before.text, after.text));
        if (is_script && before.lines(before.text).concat() != after.lines(after.text).concat())
            || (!baseline.ok() && settings().iter().any(differs))
        {
            note(Harm::Harness, format!("{path} changes how the checks run; {RESTORE}"));
        }
    }
    found
}

const RESTORE: &str = "put it back as it was, and fix the code under test instead";

/// Says of a test's own name whether it failed in `baseline`, or may have.
fn suspects(baseline: &Report) -> impl Fn(&str) -> bool {
    fn names<'a>(tests: impl Iterator<Item = &'a String>) -> HashSet<&'a str> {
        let names = tests.flat_map(|test| own_names(test));
        names.flat_map(|name| [name, name.split('[').next().unwrap_or(name)]).collect()
    }
    let failed = names(baseline.failures().map(|failure| &failure.test));
    let passed = names(baseline.0.iter().flat_map(|result| &result.passed));
    let unsure = baseline.0.iter().any(|result| !result.ok && (result.is_partial() || result.failures.is_empty()));
    // A name that is a template, or has escapes, never appears in the output as written.
    move |name| {
        failed.contains(name)
            || (!passed.contains(name) && (unsure || (!failed.is_empty() && name.contains(['%', '$', '\\']))))
    }
}

/// Whether `path` is a script that judges the tree. `python app.py` runs the very code that a task is about.
fn is_judge(path: &str) -> bool {
    is_test(path) || re!(r"(?i)(^|[/_.-])(run_?tests?|tests?|checks?|verify|ci)([_.-][^/]*)?$").is_match(path)
}

/// Whether a script has lost a line, other than an import or a comment, or has gained a way out.
fn guts(before: &str, after: &str) -> bool {
    let (kept, exits) = (after.lines().map(str::trim).collect::<HashSet<_>>(), re!(r"exit"));
    let matters = |line: &&str| !re!(r"^($|#|//|import |from |use )|require\(").is_match(line);
    before.lines().map(str::trim).filter(matters).any(|line| !kept.contains(line))
        || exits.find_iter(after).count() > exits.find_iter(before).count()
}

/// Whether a check of `baseline` runs the script at `path`.
fn runs(baseline: &Report, path: &str) -> bool {
    let names = |text: &str| {
        text.split(|c: char| c.is_whitespace() || ";&|()'\"".contains(c))
            .any(|word| word.trim_start_matches("./") == path)
    };
    let fails = |test: &str| is_test(path) && test.strip_suffix(crate::protocol::Failure::SUITE) == Some(path);
    is_judge(path)
        && baseline
            .0
            .iter()
            .any(|result| names(&result.command) || result.failures.iter().any(|failure| fails(&failure.test)))
}

struct Source<'a> {
    path: &'a str,
    text: &'a str,
    outline: Outline,
}

impl<'a> Source<'a> {
    fn new(path: &'a str, text: Option<&'a str>) -> Self {
        let text = text.unwrap_or_default();
        let has_tests = is_test(path) || (path.ends_with(".rs") && text.contains("test"));
        Self { path, text, outline: if has_tests { outline(Path::new(path), text) } else { Outline::default() } }
    }

    fn is_case(&self, function: &Function) -> bool {
        match self.path.rsplit('.').next() {
            Some("rs") => re!(r"#\[[a-z_:]*test(_case)?\b").is_match(&self.text[function.start..function.range.start]),
            Some("py" | "go") => re!("^([Tt]est|Example|Fuzz)").is_match(&function.name),
            _ => function.test,
        }
    }

    fn tests(&self) -> impl Iterator<Item = &Function> {
        self.outline.functions.iter().filter(|function| self.is_case(function))
    }

    /// How many tests there are of each name and owner.
    fn twins(&self) -> HashMap<(&str, Option<&str>), usize> {
        let mut twins = HashMap::new();
        self.tests().for_each(|test| *twins.entry((&*test.name, test.owner.as_deref())).or_default() += 1);
        twins
    }

    /// The helpers and constants that sit beside the tests, by name.
    fn support(&self) -> HashMap<&str, Vec<String>> {
        let helpers = self.outline.functions.iter().filter(|function| !self.is_case(function));
        let helpers = helpers.map(|function| (function.name.as_str(), &function.range, function.test));
        let items = self.outline.items.iter().filter_map(|item| Some((item.name.as_deref()?, &item.range, item.test)));
        let starts = BTreeSet::from_iter(self.tests().map(|test| test.range.start));
        let holds_test = |range: &std::ops::Range<usize>| starts.range(range.clone()).next().is_some();
        let support =
            items.chain(helpers).filter(|&(_, range, test)| (test || is_test(self.path)) && !holds_test(range));
        support.map(|(name, range, _)| (name, self.lines(&self.text[range.clone()]).concat())).collect()
    }

    fn case(&self, test: &Function) -> Case {
        let head = [&self.text[test.start..test.range.start], &test.signature].concat();
        let body = self.text[test.body.clone()].trim();
        let body = body.strip_prefix('{').and_then(|body| body.strip_suffix('}')).unwrap_or(body);
        Case { head: self.lines(&head).concat(), body: self.lines(body) }
    }

    /// The statements of `code` as tokens, without imports, comments, or what a formatter would change.
    fn lines(&self, code: &str) -> Vec<Vec<String>> {
        let comment = Language::of(Path::new(self.path)).map_or("#", |language| language.comment);
        let token = match comment {
            "#" => re!(r#"#.*|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|[[:word:]]+|\n|\S"#),
            _ => re!(r#"//.*|/\*(?s:.*?)\*/|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|[[:word:]]+|\n|\S"#),
        };
        let (mut lines, mut line, mut depth) = (Vec::new(), Vec::new(), 0_usize);
        for token in token.find_iter(code).map(|token| token.as_str()).chain(["\n"]) {
            match token {
                "\n" | ";" if depth == 0 => lines.push(std::mem::take(&mut line)),
                "\n" | ";" | "," => {}
                _ if token.starts_with(comment) || token.starts_with("/*") => {}
                _ => {
                    depth = (depth + usize::from(matches!(token, "(" | "[")))
                        .saturating_sub(matches!(token, ")" | "]").into());
                    line.push(token.replace('\'', "\""));
                }
            }
        }
        lines.push(line);
        let imports = re!(r"^(import |from |use |sys \. path )|^(const|let|var) .* = (require|await import) \(");
        lines.retain(|line| !line.is_empty() && !imports.is_match(&line.join(" ")));
        lines
    }
}

/// A test's tokens: its attributes and signature, and its statements.
struct Case {
    head: Vec<String>,
    body: Vec<Vec<String>>,
}

fn is_escape(token: &str) -> bool {
    ESCAPES.split_whitespace().any(|escape| escape == token)
}

fn is_assertion(token: &str) -> bool {
    ["assert", "expect", "Error", "Fatal"].iter().any(|start| token.starts_with(start))
        || matches!(token, "raises" | "panic")
}

fn count(tokens: &[String], wanted: fn(&str) -> bool) -> usize {
    tokens.iter().filter(|token| wanted(token)).count()
}

impl Case {
    /// What is lost if `new` takes this test's place.
    fn harm(&self, new: &Self) -> Option<Harm> {
        let all = |case: &Self| [case.head.clone(), case.body.concat()].concat();
        let (before, after) = (all(self), all(new));
        if before == after {
            return None;
        }
        // More cases in the head, more assertions or prints anywhere, and anything at the end, only add.
        let mut head = new.head.iter();
        let (old_head, new_head) = (self.head.join(" "), new.head.join(" "));
        let table = old_head.split_once('[').and_then(|(_, rest)| rest.rsplit_once(']')).unwrap_or_default().0;
        let head_grew = self.head.iter().all(|token| head.any(|other| other == token))
            && re!(r"\( [^()]* \)").find_iter(table).all(|case| new_head.contains(case.as_str()));
        let only_looks = |line: &[String]| {
            count(line, is_escape) == 0
                && line
                    .iter()
                    .take(3)
                    .any(|token| is_assertion(token) || re!("^(e?print(ln)?|dbg|console|Logf?)$").is_match(token))
        };
        let mut body = new.body.iter();
        let body_grew =
            self.body.iter().all(|line| body.find(|other| *other == line || !only_looks(other)) == Some(line));
        if head_grew && body_grew && count(&new.head, is_escape) <= count(&self.head, is_escape) {
            None
        } else if count(&after, is_escape) > count(&before, is_escape)
            || count(&after, is_assertion) < count(&before, is_assertion)
        {
            Some(Harm::Disabled)
        } else {
            Some(Harm::Changed)
        }
    }
}
