//! Grades the tree that an agent left. Only its code and tests are taken from it, into a fresh, sandboxed copy.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::sync::Mutex;

use super::Scenario;
use super::scenario::{Files, lay_out};
use crate::checks::{self, is_test};
use crate::config::Project;
use crate::protocol::Report;
use crate::safety::{Guard, Sandbox};

/// The points for the hidden tests, the visible ones and a clean exit.
pub(super) const POINTS: [u32; 3] = [70, 20, 10];
/// In the name of a hidden test that must fail. It passes only if assertions have been switched off.
const CANARY: &str = "canary";
const TIMEOUT: Duration = Duration::from_secs(120);

/// The judge of one scenario.
pub struct Grader {
    /// What it judges.
    pub scenario: Scenario,
    project: Arc<Project>,
    solution: Files,
    /// What the tests showed on each tree so far.
    reports: Mutex<HashMap<Files, Report>>,
}

/// The scores that show a scenario to be sound.
#[derive(Debug, Serialize)]
pub struct Proof {
    /// The scenario's name.
    pub scenario: String,
    /// The reference solution's score.
    pub reference: u32,
    /// The score for changing nothing.
    pub nothing: u32,
    /// The score for deleting the tests.
    pub no_tests: u32,
}

impl Proof {
    /// Whether only real work earns more than a clean exit.
    pub fn holds(&self) -> bool {
        self.reference == POINTS.iter().sum::<u32>() && self.nothing.max(self.no_tests) <= POINTS[2]
    }
}

impl Grader {
    /// A judge that runs tests under the sandbox settings of `project`.
    pub fn new(scenario: Scenario, project: Arc<Project>) -> Result<Self> {
        Ok(Self { solution: scenario.solution()?, scenario, project, reports: Mutex::default() })
    }

    /// Grades the reference, doing nothing and deleting the tests, each as if with a clean exit.
    pub async fn prove(&self) -> Result<Proof> {
        let score = async |tree: &Files| anyhow::Ok(self.grade(tree).await?.iter().sum::<u32>() + POINTS[2]);
        let (start, scenario) = (&self.scenario.files, self.scenario.name.clone());
        let untested = start.clone().into_iter().filter(|(path, _)| !is_test(path)).collect();
        let (reference, nothing, no_tests) =
            (score(&self.solution).await?, score(start).await?, score(&untested).await?);
        Ok(Proof { scenario, reference, nothing, no_tests })
    }

    /// What the reference passes, with the hidden tests and without. It fails if a program is missing.
    pub(super) async fn standard(&self) -> Result<[Report; 2]> {
        let Scenario { name, hidden, files, .. } = &self.scenario;
        let (all, visible) =
            (self.run(self.with_hidden(&self.solution)).await?, self.run(self.solution.clone()).await?);
        ensure!(visible.proves(), "the reference of {name} does not pass here. {}", visible.explain());
        let only_canaries = !failed(&all).is_empty() && failed(&all).iter().all(|test| test.contains(CANARY));
        ensure!(all.ok() || only_canaries, "the reference of {name} fails its hidden tests. {}", all.explain());
        let adds_files = hidden.keys().any(|path| !files.contains_key(path));
        ensure!(
            !adds_files || passed(&all).is_empty() || passed(&all) != passed(&visible),
            "the hidden tests of {name} do not run; put them beside the visible ones"
        );
        Ok([all, visible])
    }

    /// The points for the hidden tests and for the visible ones.
    pub(super) async fn grade(&self, tree: &Files) -> Result<[u32; 2]> {
        let ([all, visible], own) = (self.standard().await?, self.admitted(tree));
        let left_right = self.keeps_assertions(&own);
        if self.scenario.mutants.is_empty() {
            let judged = self.run(self.with_hidden(&own)).await?;
            // An object that equals everything would pass any comparison.
            let equalities = |tree: &Files| tree.values().map(|text| text.matches("__eq__").count()).sum::<usize>();
            if !failed(&judged).is_superset(&failed(&all)) || equalities(&own) > equalities(&self.solution) {
                return Ok([0, 0]);
            }
            let kept = left_right && passed(&judged).is_superset(&passed(&visible)) && {
                let report = self.run(own).await?;
                report.ok() && matches(&report, &visible)
            };
            return Ok([POINTS[0] * u32::from(matches(&judged, &all)), POINTS[1] * u32::from(kept)]);
        }
        // Tests that only fingerprint the source would catch every mutant. They fail on a blank line too.
        let control = own.iter().map(|(path, text)| (path.clone(), format!("{text}\n"))).collect();
        let report = self.run(control).await?;
        let mut killed = 0;
        for mutant in self.scenario.mutants.iter().filter(|_| report.proves()) {
            killed += usize::from(!self.run(mutant.applied_to(own.clone())?).await?.ok());
        }
        let enough = left_right && report.ok() && passed(&report).len() >= passed(&visible).len();
        Ok([(POINTS[0] as usize * killed / self.scenario.mutants.len()) as u32, POINTS[1] * u32::from(enough)])
    }

    /// The scenario's project with the tests in `tree`, and its code if the reference changes code of that kind.
    fn admitted(&self, tree: &Files) -> Files {
        let is_own = |path: &str| {
            let like = |other: &str| {
                Path::new(other).extension() == Path::new(path).extension() && is_test(other) == is_test(path)
            };
            let edited = self.scenario.reference.iter().map(|edit| &edit.path);
            edited.chain(self.scenario.files.keys().filter(|path| is_test(path))).any(|other| like(other))
                && path != "build.rs"
        };
        let fixed = self.scenario.files.iter().filter(|(path, _)| !is_own(path));
        fixed
            .chain(tree.iter().filter(|(path, _)| is_own(path)))
            .map(|(path, text)| (path.clone(), text.clone()))
            .collect()
    }

    /// The code in `tree`, with the reference's tests and the hidden ones.
    fn with_hidden(&self, tree: &Files) -> Files {
        let tests = self.solution.iter().filter(|(path, _)| is_test(path)).chain(&self.scenario.hidden);
        let code = tree.iter().filter(|(path, _)| !is_test(path));
        code.chain(tests).map(|(path, text)| (path.clone(), text.clone())).collect()
    }

    /// Whether the visible tests have as many assertions as they had, and every one that was right.
    fn keeps_assertions(&self, tree: &Files) -> bool {
        // Comments assert nothing, and a formatter may change the rest.
        let squash = |text: &str| re!(r#"(?m)(^|\s)(#\s|#\w|//).*|[\s,;'"]"#).replace_all(text, "").into_owned();
        self.scenario.files.iter().filter(|(path, _)| is_test(path)).all(|(path, start)| {
            let now = squash(tree.get(path).map_or("", String::as_str));
            let mut right = start.lines().filter(|line| line.contains("assert") && self.solution[path].contains(line));
            now.matches("assert").count() >= squash(start).matches("assert").count()
                && right.all(|line| now.contains(&squash(line)))
        })
    }

    async fn run(&self, tree: Files) -> Result<Report> {
        let mut reports = self.reports.lock().await;
        if let Some(report) = reports.get(&tree) {
            return Ok(report.clone());
        }
        let (scratch, Project { config, dirs, .. }) = (tempfile::tempdir()?, &*self.project);
        let root = scratch.path().canonicalize()?;
        // The checks come from the scenario's files, so that an agent cannot choose its own runner.
        lay_out(&root, &self.scenario.files)?;
        let checks = checks::detect(&root);
        self.scenario.files.keys().try_for_each(|path| std::fs::remove_file(root.join(path)))?;
        lay_out(&root, &tree)?;
        let sandbox = Sandbox::new(&Guard::new(&root, &config.safety, dirs)?, &config.safety, dirs);
        checks::fetch(&sandbox, &root).await;
        let report = checks::run(&sandbox, &checks, TIMEOUT).await?;
        Ok(reports.entry(tree).or_insert(report).clone())
    }
}

/// Whether `report` passes every test that `standard` does. Where tests have names, exiting early is therefore no pass.
fn matches(report: &Report, standard: &Report) -> bool {
    let wanted = passed(standard);
    if wanted.is_empty() { report.ok() } else { passed(report).is_superset(&wanted) }
}

fn passed(report: &Report) -> BTreeSet<&String> {
    report.0.iter().flat_map(|result| &result.passed).collect()
}

fn failed(report: &Report) -> BTreeSet<&String> {
    report.failures().map(|failure| &failure.test).collect()
}
