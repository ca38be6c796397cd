//! The JavaScript runners, which print tests as a tree. A test's name is its path: `group > test`.

use std::collections::{HashMap, VecDeque};

use regex::Regex;

use super::{Tally, gather, sections, sum, until};

/// A test's verdict in a tree.
struct Leaf<'a> {
    path: String,
    name: &'a str,
    mark: &'a str,
    /// The text before and after its line.
    around: (&'a str, &'a str),
}

/// The marked lines of a tree. `line` captures an indent, a mark and a name; a line with no mark opens a group.
fn tree<'a>(text: &'a str, line: &Regex) -> Vec<Leaf<'a>> {
    let (mut groups, mut leaves) = (Vec::<(usize, &str)>::new(), Vec::new());
    let mut before = until(text, line);
    for (found, after) in sections(text, line) {
        let [indent, mark, name] = [1, 2, 3].map(|group| found.get(group).map_or("", |part| part.as_str()));
        // TAP announces each test as a group, and what the test printed comes before that.
        let announced = mark.is_empty() && after.trim().is_empty();
        groups.retain(|&(depth, _)| depth < indent.len());
        if mark.is_empty() {
            groups.push((indent.len(), name));
        } else {
            let path = groups.iter().map(|&(_, group)| group).chain([name]).collect::<Vec<_>>().join(" > ");
            leaves.push(Leaf { path, name, mark, around: (before, after) });
        }
        before = if announced { before } else { after };
    }
    leaves
}

/// tape, whose TAP has a line for each assertion, under a comment that names its test.
fn tape(text: &str) -> Option<Tally> {
    let main = &text[..re!(r"(?m)^# tests [0-9]+\n# pass  [0-9]+$").find(text)?.start()];
    let mut tally = Tally::default();
    for (header, body) in sections(main, re!(r"(?m)^# (.+)$")) {
        let mut asserts = sections(body, re!(r"(?m)^(not )?ok [0-9]+.*$"));
        asserts.retain(|(line, _)| !re!(" # (SKIP|TODO)").is_match(&line[0]));
        for (line, detail) in asserts {
            match line.get(1) {
                Some(_) => tally.fail(&header[1], &format!("{}{}", &line[0], until(detail, re!(r"(?m)^ +stack: ")))),
                None => tally.passed.push(header[1].into()),
            }
        }
    }
    tally.ran = Some(tally.named());
    Some(tally)
}

/// `node --test`, as TAP or spec, or else tape, whose summary is much the same.
pub fn node(text: &str) -> Option<Tally> {
    tape(text).or_else(|| built_in(text))
}

fn built_in(text: &str) -> Option<Tally> {
    let total = sum(text, re!(r"(?m)^(?:#|ℹ) (?:pass|fail|cancelled) +([0-9]+)$"))?;
    let line = re!(r"(?m)^( *)(?:(ok|not ok) [0-9]+ - |# Subtest: )(.*)$");
    let spec = re!(r"(?m)^( *)(?:(✔|✖) |▶ )(.*?)(?: \([0-9.]+ms\))?$");
    let (main, recap) = text.split_once("✖ failing tests:").unwrap_or((text, ""));
    let mut details = HashMap::<_, VecDeque<_>>::new();
    for leaf in tree(recap, spec) {
        details.entry(leaf.name).or_default().push_back(until(leaf.around.1, re!(r"(?m)^\S")));
    }
    let (mut tally, mut unloaded) = (Tally::default(), 0);
    for Leaf { path, name, mark, around: (before, after) } in tree(main, if line.is_match(main) { line } else { spec })
    {
        let under = |other: &str| other.strip_prefix(&path).is_some_and(|rest| rest.starts_with(" > "));
        if re!(r" # (SKIP|TODO)|ms\) # ").is_match(name) || tally.failures.last().is_some_and(|last| under(&last.test))
        {
            continue;
        } else if matches!(mark, "ok" | "✔") {
            let is_group = after.contains("type: 'suite'") || tally.passed.last().is_some_and(|last| under(last));
            tally.passed.extend((!is_group).then_some(path));
        } else if re!(r"^\S+\.[cm]?[jt]sx?$").is_match(&path) {
            unloaded += 1;
            let printed = before.rsplit("\n  ...\n").next().unwrap_or_default();
            tally.fail_suite(&path, &printed.replace("\n# ", "\n"));
        } else {
            let detail = details.get_mut(name).and_then(VecDeque::pop_front);
            tally.fail(path, detail.unwrap_or(until(after, re!(r"(?m)^ *(\.\.\.$|ℹ )"))));
        }
    }
    tally.ran = Some(total.saturating_sub(unloaded));
    Some(tally)
}

/// The tally so far of jest or vitest, which share the wording of their summaries.
fn summary(text: &str, line: &Regex, none: &str) -> Option<Tally> {
    let summary = gather(text, line);
    let ran = sum(&summary, re!("([0-9]+) (?:passed|failed)")).unwrap_or(0);
    (!summary.is_empty() || text.contains(none)).then(|| Tally { ran: Some(ran), exit_if_none: 1, ..Tally::default() })
}

pub fn jest(text: &str) -> Option<Tally> {
    let mut tally = summary(text, re!(r"(?m)^Tests: .* total$"), "No tests found, exiting with code")?;
    let text = until(text, re!(r"(?m)^(Summary of all failing tests|Test Suites: )"));
    for (header, body) in sections(text, re!(r"(?m)^ ?(?:PASS|FAIL) +(.+?)(?: \([0-9.]+ m?s\))?$")) {
        let file = &header[1];
        let leaves = tree(until(body, re!("\n\n")), re!(r"(?m)^( +)(?:([✓✕○✎]) )?(.+?)(?: \([0-9.]+ m?s\))?$"));
        let passed = leaves.iter().filter(|leaf| leaf.mark == "✓");
        tally.passed.extend(passed.map(|leaf| format!("{file} > {}", leaf.path)));
        for (title, detail) in sections(body, re!(r"(?m)^  ● (.+)$")) {
            match &title[1] {
                "Console" => {}
                "Test suite failed to run" => tally.fail_suite(file, detail),
                test => tally.fail(format!("{file} > {}", test.replace(" › ", " > ")), detail),
            }
        }
    }
    Some(tally)
}

pub fn vitest(text: &str) -> Option<Tally> {
    let mut tally = summary(text, re!(r"(?m)^ +Tests  .*$"), "No test files found, exiting with code")?;
    let passed = re!(r"(?m)^ ✓ +(.+ > .+?)(?: [0-9]+ms)?$").captures_iter(text);
    tally.passed.extend(passed.map(|found| found[1].into()));
    // Tests that fail alike are listed together, above one error.
    let mut detail = "";
    for (header, body) in sections(text, re!(r"(?m)^ FAIL +(.+?)( \[ .* \])?$")).into_iter().rev() {
        detail = if body.trim().is_empty() { detail } else { until(body, re!("(?m)^⎯")) };
        match header.get(2) {
            Some(_) => tally.fail_suite(&header[1], detail),
            None => tally.fail(&header[1], detail),
        }
    }
    Some(tally)
}

pub fn mocha(text: &str) -> Option<Tally> {
    if text.contains("Error: No test files found") {
        return Some(Tally { ran: Some(0), exit_if_none: 1, ..Tally::default() });
    }
    let (main, recap) = text.split_at(re!(r"(?m)^  [0-9]+ passing \(").find(text)?.start());
    let mut tally = Tally { ran: sum(recap, re!(r"(?m)^  ([0-9]+) (?:passing \(|failing$)")), ..Tally::default() };
    let leaves = tree(main, re!(r"(?m)^(  +)(?:([✔✓-]|[0-9]+\)) )?(.+?)(?: \([0-9]+ms\))?$"));
    tally.passed.extend(leaves.into_iter().filter(|leaf| matches!(leaf.mark, "✔" | "✓")).map(|leaf| leaf.path));
    for (title, detail) in sections(recap, re!(r"(?m)^  [0-9]+\) ((?:.*\n)*?.*):$")) {
        let path = title[1].lines().map(str::trim).collect::<Vec<_>>().join(" > ");
        // A failing hook keeps the rest of its group from running.
        tally.cut_short |= path.contains("\" hook");
        tally.fail(path, detail);
    }
    Some(tally)
}
