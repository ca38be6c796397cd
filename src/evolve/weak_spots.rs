//! Finds what most needs work in a project: failures, lints, complex functions and untested ones.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::checks::is_test;
use crate::code::{Facts, Language, Symbol, outline};
use crate::journal::Store;
use crate::protocol::{Event, Rev, Verdict, clip};
use crate::supervise::blocking;
use crate::tools::Commons;

/// By the ending of a file that calls for it, a linter that prints `path:line:column: message`.
const LINTERS: [(&str, &str); 4] = [
    (".rs", "cargo clippy --offline --quiet --all-targets --message-format short"),
    (".py", "ruff check --no-cache --output-format concise"),
    (".go", "go vet ./..."),
    (
        "package.json",
        r"node_modules/.bin/eslint --quiet . | awk '/^\// { file = $0 } /^ +[0-9]/ { print file FS $0 }' | sed 's/  */:/'",
    ),
];
/// McCabe's own limit.
const COMPLEX: usize = 10;
/// The runs whose failures still count.
const RECENT: usize = 20;

/// Something worth improving.
#[derive(Debug, Serialize)]
pub struct WeakSpot {
    /// `failing`, `journal`, `lints`, `complexity` or `untested`.
    pub kind: &'static str,
    /// The higher, the sooner.
    pub weight: usize,
    /// The work, as a task.
    pub task: String,
}

/// The weak spots of the user's tree, the worst first. Checks and linters run in a private copy.
pub async fn weak_spots(commons: &Commons) -> Result<Vec<WeakSpot>> {
    let rev = blocking(|| commons.workspace.snapshot())?;
    let (files, site) = (blocking(|| commons.workspace.files(&rev))?, commons.worktree("survey", &rev).await?);
    let mut spots = blocking(|| in_code(commons, &rev, &files))?;
    let report = commons.check(&site, &commons.charter.checks).await?;
    if !report.ok() {
        spots.push(WeakSpot {
            kind: "failing",
            weight: 1_000,
            task: format!("Make the checks pass. {}", clip(&report.explain(), 1_000)),
        });
    }
    let mut lints = BTreeMap::<&String, Vec<String>>::new();
    for (_, command) in LINTERS.iter().filter(|(ending, _)| files.iter().any(|file| file.ends_with(ending))) {
        let text =
            commons.measure(&site, command).await?.0.text.replace(&format!("{}/", commons.project.root.display()), "");
        for found in re!(r"(?m)^(?:\./)?([^:\n]+):\d+:\d+:? .*").captures_iter(&text) {
            files
                .iter()
                .filter(|file| **file == found[1])
                .for_each(|file| lints.entry(file).or_default().push(found[0].into()));
        }
    }
    spots.extend(lints.into_iter().map(|(file, rows)| WeakSpot {
        kind: "lints",
        weight: 10 + 2 * rows.len().min(20),
        task: format!("Fix the lints in {file}, and change no behaviour:\n{}", clip(&rows.join("\n"), 1_500)),
    }));
    spots.extend(blocking(|| in_journal(commons))?);
    spots.sort_by_key(|spot| std::cmp::Reverse(spot.weight));
    Ok(spots)
}

fn in_code(commons: &Commons, rev: &Rev, files: &[String]) -> Result<Vec<WeakSpot>> {
    let (text, mut tested, mut functions) = (commons.workspace.reader(rev)?, HashSet::new(), Vec::new());
    for file in files.iter().filter(|file| Language::of(Path::new(file)).is_some()) {
        let source = text(file)?;
        let inline: Vec<_> =
            outline(Path::new(file), &source).functions.into_iter().filter(|function| function.test).collect();
        let tests = if is_test(file) {
            vec![&*source]
        } else {
            inline.iter().map(|test| &source[test.range.clone()]).collect()
        };
        tested.extend(tests.iter().flat_map(|test| re!(r"\w+").find_iter(test)).map(|word| word.as_str().to_owned()));
        let symbols = Facts::of(Path::new(file), &source).symbols.into_iter();
        functions
            .extend(symbols.filter(|symbol| symbol.kind.is_callable() && !is_test(file)).map(|symbol| (file, symbol)));
    }
    let spot = |(file, symbol): (&String, Symbol)| {
        let (name, complexity) = (symbol.title(), symbol.complexity);
        // Code is tested before it is reshaped.
        if !tested.contains(&symbol.name) && complexity > 1 {
            let task = format!(
                "Add tests for `{name}` in {file}, which no test names. Cover each of its branches, and leave its code as it is."
            );
            return Some(WeakSpot { kind: "untested", weight: 2 * complexity.min(40), task });
        }
        let task = format!("Simplify `{name}` in {file}, whose complexity is {complexity}, and change no behaviour.");
        (complexity > COMPLEX).then_some(WeakSpot { kind: "complexity", weight: complexity.min(60), task })
    };
    Ok(functions.into_iter().filter_map(spot).collect())
}

/// The tasks whose latest run failed.
fn in_journal(commons: &Commons) -> Result<Vec<WeakSpot>> {
    let (store, mut seen, mut spots) = (Store::open(&commons.project.state())?, HashSet::new(), Vec::new());
    for record in store.runs()?.into_iter().rev().take(RECENT).filter(|record| seen.insert(record.charter.goal.clone()))
    {
        let Some(summary) = record.summary.filter(|summary| summary.verdict == Verdict::Failed) else { continue };
        let entries = store.entries(&summary.run, 0)?;
        let mut failures = entries
            .iter()
            .filter_map(|entry| if let Event::Failed { reason, .. } = &entry.event { Some(reason) } else { None });
        let Some(why) = failures.next_back() else { continue };
        let task = format!("{}\nAn earlier run failed at this: {}", clip(&record.charter.goal, 2_000), clip(why, 500));
        spots.push(WeakSpot { kind: "journal", weight: 50, task });
    }
    Ok(spots)
}
