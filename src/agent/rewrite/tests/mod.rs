//! Small projects on disk, with runner output as the real runners print it.

mod asking;
mod blaming;
mod editing;

use super::*;
use crate::protocol::{CheckResult, Failure};

struct Fixture {
    dir: tempfile::TempDir,
    goal: &'static str,
    report: Report,
}

impl Fixture {
    fn new(goal: &'static str, files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = dir.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        Self { dir, goal, report: Report::default() }
    }

    fn failing(mut self, tests: &[(&str, &str)]) -> Self {
        let failures = tests.iter().map(|&(test, detail)| Failure { test: test.into(), detail: detail.into() });
        self.report.0.push(CheckResult { failures: failures.collect(), ..CheckResult::default() });
        self
    }

    fn printing(mut self, excerpt: &str) -> Self {
        self.report.0.push(CheckResult { excerpt: excerpt.into(), ..CheckResult::default() });
        self
    }

    /// Each suspect as `path:name`.
    fn suspects(&self) -> Vec<String> {
        let project = Project::read(self.dir.path(), &|path| !path.ends_with("secret.py"), self.goal, &self.report);
        let blame = Blame::new(&project, self.goal, &self.report, &[]);
        let paths = blame.ranking.iter().map(|(target, _)| &project.files[target.file].path);
        paths.zip(blame.names()).map(|(path, name)| format!("{path}:{name}")).collect()
    }

    fn ask(&self, turn: Turn) -> Ask {
        ask(self.dir.path(), &|_| true, self.goal, &self.report, turn).unwrap()
    }

    /// The file of the first suspect after `reply`.
    fn after(&self, reply: &str) -> Result<String, Unusable> {
        let edit = self.ask(Turn::default()).edit(reply)?;
        let before =
            std::fs::read_to_string(self.dir.path().join(&edit.path)).unwrap_or_default().replace("\r\n", "\n");
        assert_eq!(before.matches(&edit.old).count(), 1, "{edit:?}");
        Ok(before.replace(&edit.old, &edit.new))
    }
}

/// `outer` calls `inner`; `other` stands alone. Each has a test, and one test uses two of them.
fn layers(goal: &'static str) -> Fixture {
    let tests = "from a import *\nfrom b import *\n\ndef test_one():\n    assert inner(1) == 2\n\n\
                 def test_two():\n    assert outer(1) == 3\n\ndef test_three():\n    assert other() == 4\n\n\
                 def test_both():\n    assert other() + inner(1) == 6\n";
    let a = "def inner(x):\n    \"\"\"Doubles.\"\"\"\n    return x * 7\n\n\ndef outer(x):\n    return inner(x) + 1\n";
    Fixture::new(
        goal,
        &[("a.py", a), ("b.py", "LIMIT = 5\n\n\ndef other():\n    return LIMIT\n"), ("tests/test_a.py", tests)],
    )
}
