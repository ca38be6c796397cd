//! The commands about past runs.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::config::{Mode, Project};
use crate::journal::{RunLock, RunRecord, Store};
use crate::pool::route::Ledger;
use crate::protocol::{Event, Halt, Usage, Verdict};
use crate::swarm::history::{self, Undone};
use crate::ui::{Narrator, Output, headline};

pub fn journal(project: &Project, id: Option<&str>, prune: Option<usize>, output: Output) -> Result<()> {
    let store = Store::open(&project.state())?;
    if let Some(keep) = prune {
        ensure!(project.config.mode != Mode::Plan, "plan mode changes nothing, so it cannot prune");
        let pruned = history::prune(project, keep)?;
        return output.row(&json!({"pruned": pruned}), &format!("Runs deleted: {}", pruned.len()));
    }
    if id.is_some() {
        let entries = store.entries(&store.find(id)?.charter.run, 0)?;
        let mut narrator = Narrator::new(output);
        for (step, entry) in history::steps(&entries) {
            match (&entry.event, narrator.line(&entry.event)) {
                (Event::Ended(summary), _) => output.summary(summary)?,
                (_, None) if !output.json => {}
                (_, line) => output.styled_row(entry, &format!("{step:>4}  {}", line.unwrap_or_default()))?,
            }
        }
        return Ok(());
    }
    let runs = store.runs()?;
    if runs.is_empty() {
        output.warn("This project has no runs yet.");
    }
    runs.iter().rev().try_for_each(|record| list(project, record, output))
}

pub fn status(project: &Project, output: Output) -> Result<()> {
    let store = Store::open(&project.state())?;
    let runs = store.runs()?;
    let (mut states, mut steps, mut usage) = (BTreeMap::<_, usize>::new(), 0, Usage::default());
    for record in &runs {
        *states.entry(state(project, record)).or_default() += 1;
        if let Some(summary) = &record.summary {
            steps += summary.steps;
            usage += summary.usage;
            continue;
        }
        for entry in store.entries(&record.charter.run, 0)? {
            if let Event::Replied { reply, .. } | Event::Sampled { reply, .. } = entry.event {
                steps += 1;
                usage += reply.usage;
            }
        }
    }
    let counts: String = states.iter().map(|(state, count)| format!(", {count} {state}")).collect();
    let text = format!(
        "{}\nRuns: {}{counts}\nSteps: {steps}; tokens: {} read ({} from cache), {} written",
        project.root.display(),
        runs.len(),
        usage.prompt,
        usage.cached.unwrap_or(0),
        usage.completion
    );
    let root = project.root.to_string_lossy();
    output
        .row(&json!({"project": root, "runs": runs.len(), "states": states, "steps": steps, "usage": usage}), &text)?;
    let noteworthy =
        runs.iter().rev().enumerate().filter(|(age, record)| *age == 0 || state(project, record) == "running");
    noteworthy.into_iter().try_for_each(|(_, record)| list(project, record, output))?;
    Ledger::of(&project.dirs).read(|learnt| match learnt.explain() {
        words if words.is_empty() => Ok(()),
        words => output.row(&json!({"routing": learnt}), &words),
    })
}

pub fn undo(project: &Project, id: Option<&str>, step: usize, force: bool, output: Output) -> Result<()> {
    ensure!(project.config.mode != Mode::Plan, "plan mode changes nothing, so it cannot undo");
    let store = Store::open(&project.state())?;
    let run = store.find(id)?.charter.run;
    let refused = |error| Halt { verdict: Verdict::Failed, reason: format!("{error:#}") };
    let undone = history::undo(project, &run, step, force).map_err(refused)?;
    let Undone { restored, unclear, moved, kept } = &undone;
    let mut text = match &restored[..] {
        [] => format!("Run {run} left nothing to undo."),
        files => format!("Undid run {run}:\n  {}", files.join("\n  ")),
    };
    if !unclear.is_empty() {
        text += "\nEither you or a call that was cut off changed these, so they stay unless you pass --force:";
        text.extend(unclear.iter().map(|file| format!("\n  {file}")));
    } else if restored.is_empty() {
        // Going on to an earlier run unasked would make a repeated `undo` eat work that the user wants.
        let runs = store.runs()?.into_iter().rev().map(|record| record.charter.run);
        let mut earlier = runs.skip_while(|id| *id != run).skip(1);
        let writer = earlier.find(|id| store.entries(id, 0).is_ok_and(|entries| history::changed_files(&entries)));
        text.extend(
            writer.map(|id| format!(" `foxden undo {id}` takes back the last one before it that changed files.")),
        );
    }
    let row = json!({"run": run, "restored": restored, "unclear": unclear, "moved": moved, "kept": kept});
    output.row(&row, &(text + &undone.notes()))
}

fn list(project: &Project, record: &RunRecord, output: Output) -> Result<()> {
    let (charter, state) = (&record.charter, state(project, record));
    let at = jiff::Timestamp::from_millisecond(record.at)?;
    let local = at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R");
    let row =
        json!({"id": charter.run, "at": at.to_string(), "state": state, "shape": charter.shape, "task": charter.goal});
    output.row(&row, &format!("{}  {local}  {state:<13}  {}", charter.run, headline(&charter.goal, 70)))
}

fn state(project: &Project, record: &RunRecord) -> &'static str {
    match &record.summary {
        Some(summary) => summary.verdict.label(),
        None if RunLock::is_live(&project.state(), &record.charter.run) => "running",
        None => "cut off",
    }
}
