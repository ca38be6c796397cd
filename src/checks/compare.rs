//! Compares two reports: what got worse, and what got better.

use std::collections::HashSet;

use crate::protocol::{CheckResult, Failure, Report};

/// The first few of `names`, and how many more there are.
pub fn some(names: &[&str]) -> String {
    const SHOWN: usize = 5;
    let shown = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

/// A test's name and those of the groups that it is in, innermost first, without file, module or class.
pub fn own_names(test: &str) -> impl Iterator<Item = &str> {
    test.rsplit(" > ").map(|part| {
        re!(r"(?:::|^[^\s:]+\.)([^\s:.\[]+(?:\[.*\])?)$")
            .captures(part)
            .and_then(|found| found.get(1))
            .map_or(part, |name| name.as_str())
    })
}

/// Every test named, and every group that holds one.
fn with_groups<'a>(tests: impl Iterator<Item = &'a String>) -> HashSet<&'a str> {
    tests.flat_map(|test| test.match_indices(" > ").map(|(at, _)| &test[..at]).chain([test.as_str()])).collect()
}

impl CheckResult {
    /// Whether some tests never ran, so that a failure seen later may have been there all along.
    pub(super) fn is_partial(&self) -> bool {
        self.cut_short || self.failures.iter().any(Failure::is_suite)
    }

    fn failed(&self) -> impl Iterator<Item = &String> {
        self.failures.iter().map(|failure| &failure.test)
    }

    fn named(&self) -> impl Iterator<Item = &String> {
        self.failures.iter().filter(|failure| !failure.is_suite()).map(|failure| &failure.test).chain(&self.passed)
    }

    /// Whether the runner named the tests that passed, or none did.
    fn names_all(&self) -> bool {
        !self.passed.is_empty() || self.tests_run.is_some_and(|ran| ran as usize <= self.named().count())
    }

    /// Says of a test, group or suite whether this run shows it to pass.
    fn verdicts(&self) -> impl Fn(&str) -> bool {
        let (passed, failed) = (with_groups(self.passed.iter()), with_groups(self.failed()));
        let ran = self.tests_run.map_or(self.ok || !self.failures.is_empty(), |ran| ran > 0);
        let unnamed_pass = ran && !self.names_all() && !self.is_partial();
        move |test| {
            !failed.contains(test) && (passed.contains(test) || unnamed_pass || (ran && test.ends_with(Failure::SUITE)))
        }
    }

    fn regressions(&self, before: &Self) -> Vec<String> {
        let (passed, failed) = (with_groups(before.passed.iter()), with_groups(before.failed()));
        let (mut suites, mut broken, mut new) = (Vec::new(), Vec::new(), Vec::new());
        for test in self.failed().filter(|test| !failed.contains(test.as_str())) {
            let group_failed = test.match_indices(" > ").any(|(at, _)| before.failed().any(|old| *old == test[..at]));
            match test.strip_suffix(Failure::SUITE) {
                Some(suite) if !before.is_partial() || self.tests_run < before.tests_run => suites.push(suite),
                None if passed.contains(test.as_str()) => broken.push(test.as_str()),
                None if !before.is_partial() && !group_failed => new.push(test.as_str()),
                _ => {}
            }
        }
        let command = &self.command;
        let found = [("no longer compiles or loads", suites), ("passed and now fails", broken), ("newly fails", new)];
        let found = found.iter().filter(|(_, tests)| !tests.is_empty());
        let mut found: Vec<_> = found.map(|(what, tests)| format!("{what}: {}", some(tests))).collect();
        let ran = |result: &Self| result.named().next().is_some() || result.tests_run > Some(0);
        if found.is_empty() && before.ok && !self.ok {
            found.push(format!("`{command}` passed and now fails"));
        } else if found.is_empty() && self.cut_short && ran(before) && (!before.is_partial() || !ran(self)) {
            found.push(format!("`{command}` ran its tests and now stops early"));
        }
        found
    }

    fn vanished(&self, before: &Self) -> Option<String> {
        let stopped_loading =
            self.failures.iter().any(|now| now.is_suite() && !before.failed().any(|old| *old == now.test));
        if self.cut_short || stopped_loading {
            return None;
        }
        if self.names_all() && before.names_all() {
            // By their own names, so that a test may move to another file.
            let present: HashSet<_> = self.named().flat_map(|test| own_names(test)).collect();
            let gone = before.named().filter(|test| own_names(test).next().is_some_and(|name| !present.contains(name)));
            let gone: Vec<_> = gone.map(String::as_str).collect();
            if !gone.is_empty() {
                return Some(format!("ran before and is now missing or skipped: {}", some(&gone)));
            }
        }
        // Go without `-v` gives no count, and then only a drop to no tests at all shows.
        let (then, now) =
            (before.tests_run.unwrap_or(before.ok.into()), self.tests_run.or(before.tests_run.and(Some(0)))?);
        (now < then).then(|| format!("`{}` runs fewer tests than it did: {now}, down from {then}", self.command))
    }

    fn fixed(&self, before: &Self) -> usize {
        let passes = self.verdicts();
        let tests = before.failed().filter(|test| passes(test)).count();
        let failed = with_groups(before.failed());
        let is_revealed = |test: &&String| !before.passed.contains(*test) && !failed.contains(test.as_str());
        let revealed = if before.is_partial() { self.passed.iter().filter(is_revealed).count() } else { 0 };
        let runs = before.tests_run.is_none() && before.cut_short && self.tests_run > Some(0);
        let check = !before.ok && self.ok && self.tests_run != Some(0);
        (tests + revealed).max((runs || check).into())
    }
}

impl Report {
    /// What is worse than in `baseline`, in words, [`Report::vanished`] included. Empty if nothing is.
    pub fn regressions(&self, baseline: &Report) -> Vec<String> {
        self.pairs(baseline).flat_map(|(now, before)| now.regressions(before)).chain(self.vanished(baseline)).collect()
    }

    /// The regressions that are tests no longer run, which a task that removes or renames tests causes on purpose.
    pub fn vanished(&self, baseline: &Report) -> Vec<String> {
        self.pairs(baseline).filter_map(|(now, before)| now.vanished(before)).collect()
    }

    /// How many tests, suites and checks failed in `baseline` and pass now. Tests that could not run count as failed.
    pub fn fixed(&self, baseline: &Report) -> usize {
        self.pairs(baseline).map(|(now, before)| now.fixed(before)).sum()
    }

    /// Whether each of `tests`, named as in [`Failure::test`], ran and passed. A suite passes by loading.
    pub fn passes(&self, tests: &[String]) -> bool {
        let failed = with_groups(self.failures().map(|failure| &failure.test));
        let verdicts: Vec<_> = self.0.iter().map(CheckResult::verdicts).collect();
        tests.iter().all(|test| !failed.contains(test.as_str()) && verdicts.iter().any(|passes| passes(test)))
    }

    fn pairs<'a>(&'a self, baseline: &'a Report) -> impl Iterator<Item = (&'a CheckResult, &'a CheckResult)> {
        self.0.iter().filter_map(|now| Some((now, baseline.0.iter().find(|before| before.command == now.command)?)))
    }
}
