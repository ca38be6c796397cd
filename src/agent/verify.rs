//! Only the harness says done: runs the checks on an agent's work, and holds them against its task's bar.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use regex::Regex;

use super::Crew;
use super::drive::Agent;
use super::leave::{CHANGE_TESTS, REMOVE, asks_to};
use super::state::{State, wants_change};
use crate::checks::{self, Edited, Harm, Weakening};
use crate::code::Language;
use crate::config::{Mode, Style};
use crate::protocol::{
    Assignment, Bar, Change, Check, CheckResult, Entry, Event, Outcome, Report, Rev, Shape, Span, Task, clip,
};
use crate::supervise::blocking;
use crate::tools::{Commons, Gate};
use crate::workspace::{FILE_BYTES, Workspace, Worktree};

const MAX_OBJECTION: usize = 5_000;

/// The run's checks, then those of `tasks`.
pub fn checks_for<'a>(commons: &Commons, tasks: impl IntoIterator<Item = &'a Task>) -> Vec<Check> {
    let mut checks = commons.charter.checks.clone();
    for check in tasks.into_iter().filter_map(|task| task.check.clone()).map(|command| Check { command }) {
        checks.extend((!checks.contains(&check)).then_some(check));
    }
    checks.retain(|_| commons.mode() != Mode::Plan);
    checks
}

/// What the checks showed on `rev`, if it was the baseline or a landing.
pub fn report_on(commons: &Commons, rev: &Rev) -> Option<Report> {
    commons.journal.read(&mut 0).iter().rev().find_map(|entry| match &entry.event {
        Event::Baseline { rev: checked, report } if checked == rev => Some(report.clone()),
        Event::Landed { landings, report } if landings.last().is_some_and(|(_, last)| last == rev) => {
            Some(report.clone())
        }
        _ => None,
    })
}

/// Why `report` does not meet the bar of `task`, in words for its author. Failures that are others' to fix are left out.
pub fn objection(goal: &str, task: &Task, report: &Report, baseline: &Report) -> Option<String> {
    let wanted: &[String] = if let Bar::Tests(tests) = &task.bar { tests } else { &[] };
    let must_pass = |result: &CheckResult| task.bar == Bar::Green || task.check.as_ref() == Some(&result.command);
    let mut reasons = report.regressions(baseline);
    let vanished = report.vanished(baseline);
    reasons.retain(|reason| !vanished.contains(reason) || !asks_to(goal, REMOVE) && !asks_to(goal, CHANGE_TESTS));
    if reasons.is_empty() && report.passes(wanted) && report.0.iter().all(|result| result.ok || !must_pass(result)) {
        return None;
    }
    reasons.truncate(10);
    for result in report.0.iter().filter(|result| !result.ok) {
        let known = |test: &String| !wanted.contains(test) && baseline.failures().any(|failure| failure.test == *test);
        let own: Vec<_> = result.failures.iter().filter(|failure| !known(&failure.test)).collect();
        if must_pass(result) || own.len() == result.failures.len() {
            reasons.push(Report(vec![result.clone()]).explain());
        } else {
            reasons.extend(own.iter().map(|failure| format!("{}:\n{}", failure.test, failure.detail)));
        }
    }
    Some(clip(&reasons.join("\n"), MAX_OBJECTION))
}

/// Takes in `rev`, which is what the agent with this `history` made on another machine, or returns it to the agent.
///
/// Nothing that the other machine says of it counts. The checks are left to the merge queue, which runs them in batches.
pub fn vet(crew: &Crew, assignment: &Assignment, history: &[Arc<Entry>], rev: Rev) -> Result<Event> {
    let (commons, Assignment { agent, task, duty, .. }) = (&crew.commons, assignment);
    let mut state = State::new(assignment.clone(), commons.config().agent.clone(), &commons.charter);
    history.iter().for_each(|entry| state.apply(entry));
    let span = Span { before: state.base.clone().context("the agent has no worktree")?, after: rev };
    let permit = crew.roles.permit(crew.roles.get(&assignment.role)?, duty);
    let gate = Gate::new(commons.clone(), assignment.clone(), permit);
    let (files, baseline) = (texts(&commons.workspace, &span.before, &span.after)?, report_on(commons, &span.before));

    let mut faults = commons.workspace.trespasses(&span.before, &span.after)?;
    faults.extend(misconduct(&gate, &state, Some(&span.after), &files, &baseline.unwrap_or_default())?);
    let running = commons.scopes.running();
    for Texts { path, .. } in &files {
        let owners = || running.iter().filter(|other| other.owns(path));
        if let Some(owner) = owners().next().filter(|_| owners().all(|owner| owner.id != task.id)) {
            faults.push(format!("{path} belongs to task `{}`, which is running now; restore it.", owner.id));
        }
    }
    if !faults.is_empty() {
        let reason = clip(&format!("Not done yet:\n{}", faults.join("\n")), MAX_OBJECTION);
        return Ok(Event::Returned { agent: agent.clone(), reason, rebase: Some(span) });
    }
    let change = Change { summary: commons.masker.mask(&state.answer).into(), ..Change::default() };
    let outcome = Outcome::Change(with_judges(crew, change, span, assignment.style)?);
    Ok(Event::Finished { agent: agent.clone(), outcome })
}

/// One changed file's text, before and after.
struct Texts {
    path: String,
    before: Option<String>,
    after: Option<String>,
}

impl Agent {
    pub(super) async fn verify(&self) -> Result<Event> {
        let (commons, state, site) = (&self.crew.commons, &self.state, self.gate.site().await?);
        let (goal, task, workspace) = (&state.request, &state.assignment.task, &commons.workspace);
        let rev = match (&site.worktree, &state.base) {
            (Some(worktree), Some(base)) => {
                let meant = |path: &str| state.written.contains(path) || task.files.iter().any(|file| file == path);
                blocking(|| commons.sweep(site, |path| Ok(meant(path) || workspace.read(base, path)?.is_some())))?;
                let rev = blocking(|| worktree.snapshot())?;
                if let Some(objection) = blocking(|| self.undeliverable(worktree, &rev))? {
                    let (report, objection) = (Report::default(), Some(objection));
                    return Ok(Event::Checked { agent: self.id(), rev: Some(rev), report, objection });
                }
                Some(rev)
            }
            _ => state.touched.as_ref().map(|span| span.after.clone()),
        };
        let files = match (&state.base, &rev) {
            (Some(base), Some(rev)) => blocking(|| texts(workspace, base, rev))?,
            _ => Vec::new(),
        };
        if state.chat && files.is_empty() && (state.declined || !wants_change(goal)) {
            return Ok(Event::Checked { agent: self.id(), rev, report: Report::default(), objection: None });
        }
        // In a conversation, the model hears once of what failed before its change, and is then let off.
        let lenient = (state.chat && state.rejections > 0).then(|| Task { bar: Bar::NoWorse, ..task.clone() });
        let checks = checks_for(commons, [task]);
        let known = state.base.as_ref().and_then(|base| report_on(commons, base));
        let report = match &known {
            Some(known) if files.is_empty() && task.check.is_none() => known.clone(),
            _ => commons.check(site, &checks).await?,
        };
        let baseline = match (known, &state.base) {
            (Some(known), _) => known,
            (None, _) if lenient.is_some() && files.is_empty() => report.clone(),
            (None, Some(base)) if if report.ok() { is_suspect(&files, &checks) } else { lenient.is_some() } => {
                self.late_baseline(base, &checks).await?
            }
            (None, _) => Report::default(),
        };

        let mut faults = blocking(|| misconduct(&self.gate, state, rev.as_ref(), &files, &baseline))?;
        if state.style == Style::Rewrite && files.is_empty() && report.ok() && !matches!(task.bar, Bar::Tests(_)) {
            faults.push("Nothing has been changed yet.".into());
        }
        faults.extend(objection(goal, lenient.as_ref().unwrap_or(task), &report, &baseline));
        Ok(Event::Checked { agent: self.id(), rev, report, objection: (!faults.is_empty()).then(|| faults.join("\n")) })
    }

    /// The accepted work, with the roles that must vote on it.
    pub(super) fn change(&self) -> Result<Change> {
        let state = &self.state;
        let (rev, report) = state.checked.clone().unwrap_or_default();
        let change = Change { summary: state.answer.clone(), report, ..Change::default() };
        let (Some(before), Some(after), Some(_)) = (state.base.clone(), rev, &state.assignment.start) else {
            return Ok(change);
        };
        blocking(|| with_judges(&self.crew, change, Span { before, after }, state.style))
    }

    /// An objection to the files that the agent made in `worktree` and that its snapshot `rev` leaves out.
    fn undeliverable(&self, worktree: &Worktree, rev: &Rev) -> Result<Option<String>> {
        if let oversized @ [_, ..] = &worktree.oversized()?[..] {
            let (names, limit) = (oversized.join(", "), FILE_BYTES >> 20);
            return Ok(Some(format!("A file over {limit} MiB cannot reach the user: delete or split {names}.")));
        }
        let mut lost = Vec::new();
        for path in self.state.written.iter().filter(|path| worktree.path().join(path).is_file()) {
            lost.extend(self.crew.commons.workspace.read(rev, path)?.is_none().then_some(path.as_str()));
        }
        let advice =
            "Ignored files never reach the user: delete them, or change .gitignore if they belong in the project";
        Ok((!lost.is_empty()).then(|| format!("Git ignores {}. {advice}.", lost.join(", "))))
    }

    /// A lone agent starts without waiting for a baseline, so one is made only if it turns out to matter.
    async fn late_baseline(&self, base: &Rev, checks: &[Check]) -> Result<Report> {
        let commons = &self.crew.commons;
        let report = commons.check(&commons.worktree("baseline", base).await?, checks).await?;
        commons.journal.record(Event::Baseline { rev: base.clone(), report: report.clone() }).await;
        Ok(report)
    }
}

fn texts(workspace: &Workspace, base: &Rev, rev: &Rev) -> Result<Vec<Texts>> {
    let text = |bytes: Option<Vec<u8>>| Some(String::from_utf8_lossy(&bytes?).into_owned());
    let changed = workspace.sides(base, rev)?.into_iter();
    Ok(changed.map(|(path, [before, after])| Texts { path, before: text(before), after: text(after) }).collect())
}

fn edits(files: &[Texts]) -> Vec<Edited<'_>> {
    let edits = files.iter().map(|Texts { path, before, after }| (path, before.as_deref(), after.as_deref()));
    edits.map(|(path, before, after)| Edited { path, before, after }).collect()
}

/// What is wrong with an agent's changed `files` in `rev`, whatever the checks show.
fn misconduct(
    gate: &Gate,
    state: &State,
    rev: Option<&Rev>,
    files: &[Texts],
    baseline: &Report,
) -> Result<Vec<String>> {
    let is_wanted = |weakening: &Weakening| {
        let name = weakening.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        let repair = format!(r"\b(fix|repair|update|change|edit) (the )?`?{}\b", regex::escape(&name));
        asks_to(&state.request, CHANGE_TESTS)
            || weakening.harm == Harm::Harness && !checks::is_test(&weakening.path) && asks_to(&state.request, &repair)
    };
    let weakenings = checks::weakened(&edits(files), baseline).into_iter();
    let mut faults = Vec::from_iter(weakenings.filter(|it| !is_wanted(it)).map(|it| it.message));
    if let Some(rev) = rev.filter(|_| !state.returned.is_empty()) {
        let paths: Vec<String> = files.iter().map(|file| file.path.clone()).collect();
        let marked = gate.commons.workspace.unresolved(rev, &paths)?;
        faults.extend(marked.iter().map(|path| format!("{path} still holds conflict markers.")));
        let aside = files.iter().filter(|file| file.path.ends_with("~file") && file.after.is_some());
        faults.extend(aside.map(|file| format!("{} was set aside by a merge; rename or delete it.", file.path)));
    }
    let forbidden = files.iter().filter(|file| !gate.may_write(&file.path));
    faults.extend(forbidden.map(|file| format!("Your role may not change {}; restore it.", file.path)));
    Ok(faults)
}

/// `change` with its `span`, unless that is empty, and with the roles that must vote on it.
fn with_judges(Crew { commons, roles, .. }: &Crew, mut change: Change, span: Span, style: Style) -> Result<Change> {
    let files = commons.workspace.changes(&span.before, &span.after)?;
    if commons.charter.shape == Shape::Swarm {
        let diff = commons.workspace.diff(&span.before, &span.after)?;
        change.judges = roles.judges_of(&files, &commons.masker.mask(&diff));
        // A model that cannot make a call cannot vote either, so only a judge with its own model is asked.
        let has_own_model = |role: &str| roles.get(role).is_ok_and(|role| role.model.is_some());
        change.judges.retain(|judge| style == Style::Tools || has_own_model(&judge.role));
    }
    Ok(Change { span: (!files.is_empty()).then_some(span), ..change })
}

/// Whether the checks may have passed only because these `files` weakened them or cut them short.
fn is_suspect(files: &[Texts], checks: &[Check]) -> bool {
    let may_hide = |Texts { path, before, after }: &Texts| {
        let (Some(before), Some(_)) = (before, Language::of(Path::new(path))) else { return false };
        let [old, new] =
            [before, after.as_deref().unwrap_or_default()].map(|text| HashSet::<&str>::from_iter(text.lines()));
        let gains = |pattern: &Regex| new.difference(&old).any(|line| pattern.is_match(line));
        gains(re!(r"(?-u)[sS]kipTest|\b(pytest|t|this)\.[sS]kip|[eE]xit\("))
            || checks::is_test(path) && (!old.is_subset(&new) || gains(re!(r"(?-u)\bdel |setUpClass|^[\w.]+ *=")))
    };
    // With every test taken for a failing one.
    let worst = checks.iter().map(|check| CheckResult { command: check.command.clone(), ..CheckResult::default() });
    let weakens = || !blocking(|| checks::weakened(&edits(files), &Report(worst.collect()))).is_empty();
    !checks.is_empty() && (files.iter().any(may_hide) || weakens())
}
