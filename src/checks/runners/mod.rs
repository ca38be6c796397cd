//! Reads test runners' output. Every runner gets a look, since a command such as `make test` can start any of them.

mod javascript;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use regex::{Captures, Regex};

use crate::protocol::Failure;

/// Each gives `None` for output that is not its own.
const RUNNERS: [fn(&str) -> Option<Tally>; 8] =
    [cargo, pytest, unittest, go, javascript::node, javascript::jest, javascript::vitest, javascript::mocha];

/// What runners reported.
#[derive(Debug, Default)]
pub struct Tally {
    /// Tests that passed or failed; skipped ones did not run.
    pub ran: Option<u32>,
    pub passed: Vec<String>,
    pub failures: Vec<Failure>,
    pub cut_short: bool,
    /// The exit code that says only that there were no tests.
    pub exit_if_none: i32,
}

impl Tally {
    fn fail(&mut self, test: impl Into<String>, detail: &str) {
        self.failures.push(Failure { test: test.into(), detail: detail.into() });
    }

    fn fail_suite(&mut self, suite: &str, detail: &str) {
        self.fail(format!("{suite}{}", Failure::SUITE), detail);
    }

    /// How many different tests are named.
    fn named(&self) -> u32 {
        let failed = self.failures.iter().filter(|failure| !failure.is_suite()).map(|failure| &failure.test);
        failed.chain(&self.passed).collect::<BTreeSet<_>>().len() as u32
    }
}

/// Everything that known runners say in `text`.
pub fn tally(text: &str) -> Tally {
    let mut all = Tally::default();
    for tally in RUNNERS.iter().filter_map(|runner| runner(text)) {
        all.ran = all.ran.into_iter().chain(tally.ran).reduce(u32::saturating_add);
        all.passed.extend(tally.passed);
        all.failures.extend(tally.failures);
        all.cut_short |= tally.cut_short;
        all.exit_if_none = all.exit_if_none.max(tally.exit_if_none);
    }
    all
}

/// Each match of `header`, with the text from there to the next one.
fn sections<'a>(text: &'a str, header: &Regex) -> Vec<(Captures<'a>, &'a str)> {
    let headers: Vec<_> = header.captures_iter(text).collect();
    let ends: Vec<_> = headers.iter().skip(1).map(|next| next.get_match().start()).chain([text.len()]).collect();
    let section = |(header, end): (Captures<'a>, usize)| {
        let body = &text[header.get_match().end()..end];
        (header, body)
    };
    headers.into_iter().zip(ends).map(section).collect()
}

/// `text` up to the first match of `end`.
fn until<'a>(text: &'a str, end: &Regex) -> &'a str {
    end.split(text).next().unwrap_or_default()
}

/// The sum of the numbers that `counts` captures, or `None` if it never matches.
fn sum(text: &str, counts: &Regex) -> Option<u32> {
    let numbers = |found: Captures| {
        found.iter().skip(1).flatten().filter_map(|number| number.as_str().parse().ok()).fold(0, u32::saturating_add)
    };
    counts.captures_iter(text).map(numbers).reduce(u32::saturating_add)
}

/// Every match of `pattern`, joined.
fn gather(text: &str, pattern: &Regex) -> String {
    pattern.find_iter(text).map(|found| found.as_str()).collect()
}

fn cargo(text: &str) -> Option<Tally> {
    let ran = sum(text, re!(r"(?m)^test result: [a-zA-Z]+\. ([0-9]+) passed; ([0-9]+) failed"));
    let broken = re!(r"(?m)^error: could not compile").is_match(text);
    if !broken && !re!(r"(?m)^running [0-9]+ tests?$").is_match(text) {
        return None;
    }
    // A doc test's line number moves with every edit above it.
    let name =
        |name: &str| re!(r" \(line [0-9]+\)| - (should panic|compile( fail)?)$").replace_all(name, "").into_owned();
    let stopped = text.contains("error: test failed") && !re!(r"error: [0-9]+ targets? failed").is_match(text);
    let mut tally = Tally { cut_short: stopped || text.contains("(signal: "), ..Tally::default() };
    for verdict in re!(r"(?m)^test (.+?) \.\.\. (ok|FAILED)$").captures_iter(text) {
        match &verdict[2] {
            "ok" => tally.passed.push(name(&verdict[1])),
            _ => tally.fail(name(&verdict[1]), ""),
        }
    }
    for (_, failures) in sections(text, re!(r"(?m)^failures:$")) {
        for (header, body) in sections(until(failures, re!(r"(?m)^test result:")), re!(r"(?m)^---- (.+) stdout ----$"))
        {
            tally.fail(name(&header[1]), body);
        }
    }
    for crash in re!(r"(?m)^thread '(.+)'.* has overflowed its stack").captures_iter(text) {
        tally.fail(&crash[1], "overflowed its stack: look for endless recursion");
    }
    // A test program that crashes prints no count.
    tally.ran = ran.map(|ran| ran.max(tally.named()));
    if broken {
        tally.fail_suite("build", &gather(text, re!(r"(?m)^error(\[E[0-9]+\])?: .*\n(.+\n)*")));
    }
    Some(tally)
}

fn pytest(text: &str) -> Option<Tally> {
    let summary = gather(text, re!(r"(?m)^(=+ )?(([0-9]+ [a-z ]+,? )+|no tests ran )in [0-9.]+s.*$"));
    let verdicts = text.split_once("= short test summary info =").map(|(_, verdicts)| verdicts);
    if summary.is_empty() && verdicts.is_none() {
        return None;
    }
    let mut details = HashMap::<_, VecDeque<_>>::new();
    let titles = re!(r"(?m)^_+ (?:ERROR (?:collecting|at [a-z]+ of) )?([^_ \n].*?)(?: [(\[].*[)\]])? _+$");
    for (title, body) in sections(text, titles) {
        details.entry(title[1].to_owned()).or_default().push_back(until(body, re!(r"(?m)^={3,} ")));
    }
    let cut_short = re!(r"(?m)^!+ (Interrupted|stopping)").is_match(text);
    let mut tally = Tally { cut_short, exit_if_none: 5, ..Tally::default() };
    let line = re!(r"(?m)^(PASSED|FAILED|ERROR|SUBFAIL.*?[)\]]) (.+?)(?:::([^\s\[]+(?:\[.*?\])?))?(?: - (.*))?$");
    for verdict in line.captures_iter(verdicts.unwrap_or_default()) {
        let (file, test) = (&verdict[2], verdict.get(3).map(|test| test.as_str()));
        let title = test.map_or(file.into(), |test| test.replace("::", "."));
        let mut detail = || {
            let section = details.get_mut(&title).and_then(VecDeque::pop_front);
            section.or(verdict.get(4).map(|message| message.as_str())).unwrap_or_default()
        };
        match (&verdict[1], test) {
            ("PASSED", Some(test)) => tally.passed.push(format!("{file}::{test}")),
            (_, Some(test)) => tally.fail(format!("{file}::{test}"), detail()),
            ("ERROR", None) => tally.fail_suite(file, detail()),
            _ => {}
        }
    }
    // The summary counts each failing subtest, so names are the better count where there are any.
    let passes = sum(&summary, re!("([0-9]+) passed")).filter(|_| tally.passed.is_empty());
    let failed = sum(&summary, re!("([0-9]+) failed")).filter(|_| tally.failures.is_empty());
    tally.ran = Some([passes, failed].into_iter().flatten().fold(tally.named(), u32::saturating_add));
    Some(tally)
}

fn unittest(text: &str) -> Option<Tally> {
    let total = sum(text, re!(r"(?m)^Ran ([0-9]+) tests? in "))?;
    let mut tally = Tally { exit_if_none: 5, ..Tally::default() };
    // Before Python 3.11 the parentheses hold only the class.
    let id = |found: &Captures| format!("{}.{}", found[2].trim_end_matches(&format!(".{}", &found[1])), &found[1]);
    let mut unloaded = 0;
    for (header, body) in sections(text, re!(r"(?m)^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \((\S+)\).*$")) {
        let detail = until(body, re!(r"(?m)^={20,}$|^-{20,}\nRan "));
        if header[2].contains("._FailedTest") {
            unloaded += 1;
            tally.fail_suite(&header[1], detail);
        } else if matches!(&header[1], "setUpClass" | "setUpModule") {
            tally.fail_suite(&header[2], detail);
        } else {
            tally.fail(id(&header), detail);
        }
    }
    let started = sections(text, re!(r"(?m)^(\S+) \((\S+)\)(?:\n.*)?? \.\.\. "));
    for (header, body) in &started {
        if re!(r"(?m)^ok$").is_match(until(body, re!(r"(?m)^[=-]{20,}$"))) {
            tally.passed.push(id(header));
        }
    }
    let outcome = gather(text, re!(r"(?m)^(OK|FAILED|NO TESTS RAN) \(.*\)$"));
    let idle = sum(&outcome, re!("(?:skipped|expected failures)=([0-9]+)")).unwrap_or(0);
    tally.ran = Some(total.saturating_sub(idle).saturating_sub(unloaded).max(tally.named()));
    Some(tally)
}

fn go(text: &str) -> Option<Tally> {
    let packages = sections(text, re!(r"(?m)^(ok  |FAIL|\?   )\t(\S+)(.*)$"));
    let mut tests = BTreeMap::<String, (String, String)>::new();
    for (header, body) in sections(text, re!(r"(?m)^ *(?:=== [A-Z]+|--- (PASS|FAIL|SKIP):) +(\S+).*$")) {
        let (verdict, detail) = tests.entry(header[2].replace('/', " > ")).or_default();
        // Two packages can have a test of one name, and then a failure must not be overwritten.
        if let Some(new) = header.get(1).filter(|_| verdict != "FAIL") {
            *verdict = new.as_str().into();
        }
        *detail += until(body, re!(r"(?m)^(PASS|FAIL|ok  )(\t|$)")).trim_end();
    }
    if packages.is_empty() && !text.contains("=== RUN ") && !text.contains("matched no packages") {
        return None;
    }
    let cut_short = re!(r"(?m)^(panic|fatal error): ").is_match(text);
    let mut tally = Tally { cut_short, exit_if_none: 1, ..Tally::default() };
    for (test, (verdict, detail)) in &tests {
        let child = format!("{test} > ");
        let is_parent = tests.range(child.clone()..).next().is_some_and(|(next, _)| next.starts_with(&child));
        match verdict.as_str() {
            "PASS" => tally.passed.push(test.clone()),
            "SKIP" => {}
            // A parent that only passes on its subtests' failure says nothing of its own.
            _ if detail.is_empty() && is_parent => {}
            _ => tally.fail(test, detail),
        }
    }
    let errors = gather(text, re!(r"(?m)^\S+\.go:[0-9]+:[0-9]+: .*\n(\t.*\n)*"));
    for (package, _) in packages.iter().filter(|(package, _)| package[3].ends_with(" failed]")) {
        tally.fail_suite(&package[2], if errors.is_empty() { text } else { &errors });
    }
    // Without `-v`, nothing says how many tests passed.
    let counted = text.contains("=== RUN ") || packages.iter().all(|(package, _)| package[3].contains("[no test"));
    tally.ran = counted.then(|| tally.named());
    Some(tally)
}
