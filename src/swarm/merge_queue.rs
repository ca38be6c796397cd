//! The only writer of the run's shared line of work: checks the baseline, lands changes, and delivers the result.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;

use super::board::{Candidate, Chore, MAIN, Tip};
use crate::agent::rewrite::{self, Fault};
use crate::agent::{checks_for, objection};
use crate::config::Mode;
use crate::protocol::{Bar, Check, Event, Halt, Plan, Report, Rev, Span, Task, Verdict};
use crate::supervise::{blocking, failpoint};
use crate::tools::{Commons, Site};
use crate::workspace::{Delivery, Merged, Workspace};

/// The merge queue's name, and its worktree's.
pub const NAME: &str = "merge-queue";

const TOGETHER: &str = "Your change passed alone, but fails together with work that landed meanwhile. \
    Your files now hold both; make them work together.";
const EARLIER: &str = "Your change breaks the check of a task that landed before it, which must keep passing.";
const UNCLEAN: &str = "Your change passed in your worktree, but fails in a clean one. \
    It may rest on files that git ignores, which never reach the user.";

/// Does one chore and journals what came of it.
pub async fn work(commons: &Commons, chore: Chore) -> Result<()> {
    failpoint("merge");
    let event = match chore {
        Chore::Baseline => {
            let rev = blocking(|| commons.workspace.snapshot())?;
            Event::Baseline { report: check(commons, &rev, &checks_for(commons, [])).await?, rev }
        }
        Chore::Split(tip) => Event::Planned { tasks: review(commons, split(commons, &tip).await?).await? },
        Chore::Land { tip, landed, batch } => return Queue { commons, tip, landed }.land(batch).await,
        Chore::Deliver { base, tip, landings, withheld } => deliver(commons, base, tip, &landings, withheld).await?,
    };
    commons.journal.record(event).await;
    Ok(())
}

async fn check(commons: &Commons, rev: &Rev, checks: &[Check]) -> Result<Report> {
    if checks.is_empty() {
        Ok(Report::default())
    } else {
        commons.check(&commons.worktree_at(NAME, rev).await?, checks).await
    }
}

/// One task for each independent fault that the failing checks show, or else one for the whole goal.
async fn split(commons: &Commons, tip: &Tip) -> Result<Vec<Task>> {
    let (Site { guard, .. }, goal) = (commons.worktree_at(NAME, &tip.rev).await?, &commons.charter.goal);
    let faults = blocking(|| rewrite::split(guard.root(), &|path: &Path| guard.allows(path), goal, &tip.report));
    if faults.len() < 2 {
        return Ok(vec![Task::whole(MAIN, goal)]);
    }
    let task = |Fault { name, goal, files, tests }| Task { files, bar: Bar::Tests(tests), ..Task::whole(&name, goal) };
    Ok(faults.into_iter().map(task).collect())
}

/// Puts a split before the user. With no Architect to hear what they want changed, one coder is told it with the goal.
async fn review(commons: &Commons, mut tasks: Vec<Task>) -> Result<Vec<Task>> {
    let mut goal = commons.charter.goal.clone();
    loop {
        let validate = |amended| {
            let mut amended = Plan::new(amended, &["coder".into()], &[])?.into_tasks();
            // A task that is kept still has its own tests to pass, and no others.
            for task in &mut amended {
                let kept = tasks.iter().find(|split| split.id == task.id && matches!(split.bar, Bar::Tests(_)));
                task.bar = kept.unwrap_or(task).bar.clone();
            }
            Ok(amended)
        };
        match commons.review(NAME, tasks.clone(), validate).await? {
            Ok(tasks) => return Ok(tasks),
            Err(wish) => goal = format!("{goal}\n\n{wish}"),
        }
        tasks = vec![Task::whole(MAIN, &goal)];
    }
}

struct Queue<'a> {
    commons: &'a Commons,
    tip: Tip,
    landed: Vec<Task>,
}

impl Queue<'_> {
    /// Checks the whole batch merged at once, and halves it only if that fails, so a swarm does not wait in line.
    async fn land(mut self, batch: Vec<Candidate>) -> Result<()> {
        let mut batches = VecDeque::from([batch]);
        while let Some(mut batch) = batches.pop_front() {
            match (self.try_landing(&batch).await?, &batch[..]) {
                (Ok(()), _) => {}
                (Err((reason, after)), [only]) => {
                    let rebase = Some(Span { before: self.tip.rev.clone(), after });
                    self.commons.journal.record(Event::Returned { agent: only.author.clone(), reason, rebase }).await;
                }
                (Err(_), _) => {
                    batches.push_front(batch.split_off(batch.len() / 2));
                    batches.push_front(batch);
                }
            }
        }
        Ok(())
    }

    /// Lands all of `batch`, or gives the reason why not with the merged tree.
    async fn try_landing(&mut self, batch: &[Candidate]) -> Result<Result<(), (String, Rev)>> {
        let (commons, mut rev, mut landings) = (self.commons, self.tip.rev.clone(), Vec::new());
        for candidate in batch {
            match candidate.span() {
                None => {}
                Some(span) if span.before == rev => rev = span.after.clone(),
                Some(span) => {
                    let merged = blocking(|| commons.workspace.merge(&span.before, &rev, &span.after))?;
                    if !merged.conflicts.is_empty() {
                        let reason = blocking(|| conflict(&commons.workspace, &merged, [&rev, &span.after]))?;
                        return Ok(Err((reason, merged.rev)));
                    }
                    rev = merged.rev;
                }
            }
            landings.push((candidate.task.id.clone(), rev.clone()));
        }
        let tasks: Vec<Task> = batch.iter().map(|candidate| candidate.task.clone()).collect();
        let mut report = if rev == self.tip.rev { self.tip.report.clone() } else { Report::default() };
        let mut unknown = checks_for(commons, self.landed.iter().chain(&tasks));
        unknown.retain(|check| report.0.iter().all(|result| result.command != check.command));
        report.0.extend(check(commons, &rev, &unknown).await?.0);
        if let Some(objection) =
            tasks.iter().find_map(|task| objection(&commons.charter.goal, task, &report, &self.tip.report))
        {
            let fails = |check: &String| report.0.iter().any(|result| !result.ok && result.command == *check);
            let why = match batch[0].span() {
                _ if self.landed.iter().filter_map(|task| task.check.as_ref()).any(fails) => EARLIER,
                Some(span) if span.before == self.tip.rev => UNCLEAN,
                _ => TOGETHER,
            };
            return Ok(Err((format!("{why}\n{objection}"), rev)));
        }
        failpoint("merge");
        commons.journal.record(Event::Landed { landings, report: report.clone() }).await;
        self.tip = Tip { rev, report };
        self.landed.extend(tasks);
        Ok(Ok(()))
    }
}

/// Tells an author what became of each file in conflict, where the landed work and theirs are `sides`.
fn conflict(workspace: &Workspace, merged: &Merged, sides: [&Rev; 2]) -> Result<String> {
    let marked = workspace.unresolved(&merged.rev, &merged.conflicts)?;
    let mut text = String::from("Your change has a merge conflict with work that landed meanwhile.");
    for path in &merged.conflicts {
        let has = |rev| anyhow::Ok(workspace.read(rev, path)?.is_some());
        let what = match () {
            () if marked.contains(path) => "it now holds both sides between conflict markers; remove those",
            () if !has(&merged.rev)? => "one side made a file and the other a folder; the file now ends in `~file`",
            () if !has(sides[0])? => {
                "that work deleted or moved it, and yours is kept; put your edit where it now belongs"
            }
            () if !has(sides[1])? => "that work changed it, so it is back although you deleted or moved it",
            () => "it cannot be merged by lines, and yours has replaced the landed one; make it again for both",
        };
        text += &format!("\n- {path}: {what}.");
    }
    Ok(text + "\nKeep what each side meant.")
}

async fn deliver(
    commons: &Commons,
    base: Rev,
    tip: Tip,
    landings: &[(Rev, String)],
    withheld: Option<String>,
) -> Result<Event> {
    let (workspace, Tip { rev, report }) = (&commons.workspace, tip);
    let files = blocking(|| workspace.changes(&base, &rev))?;
    if files.is_empty() {
        let report = final_report(commons, &rev, report).await?;
        return Ok(Event::Delivered { branch: None, files, report, withheld: None });
    }
    let published = blocking(|| workspace.publish(&base, landings));
    if let Err(error) = &published {
        commons.journal.note(format!("the swarm's commits could not be put on a branch: {error:#}")).await;
    }
    let branch = published.unwrap_or_default();
    let withhold =
        |why, report| Ok(Event::Delivered { branch: branch.clone(), files: Vec::new(), report, withheld: Some(why) });
    if let Some(why) = withheld {
        return withhold(why, report);
    }
    if commons.mode() == Mode::Normal {
        let (diff, bypass) = (blocking(|| workspace.diff(&base, &rev))?, "`foxden resume -y` applies it");
        if let Err(no) = commons.ask(NAME, "apply the swarm's change", &diff, None, bypass).await? {
            return withhold(no, report);
        }
    }
    let (before, after) = match blocking(|| workspace.deliver(&base, &rev))? {
        Delivery::Applied { before, after } => (before, after),
        Delivery::Conflict(paths) => {
            let reason = format!(
                "the swarm's change conflicts with your own edits to {}, or with ignored files there, so nothing was applied. {}",
                paths.join(", "),
                branch.map_or("Set them aside and run `foxden resume`".into(), |branch| format!(
                    "Merge the branch {branch}, or set them aside and run `foxden resume`"
                ))
            );
            return Err(Halt { verdict: Verdict::Aborted, reason }.into());
        }
    };
    failpoint("merge");
    let touched = Event::Touched { agent: None, span: Span { before, after } };
    if commons.journal.read(&mut 0).iter().all(|entry| entry.event != touched) {
        commons.journal.record(touched).await;
    }
    Ok(Event::Delivered { branch, files, report: final_report(commons, &rev, report).await?, withheld: None })
}

/// Exit 0 speaks of the tree that the user has, which is `rev`, with its `report`, only if they edited nothing meanwhile.
async fn final_report(commons: &Commons, rev: &Rev, report: Report) -> Result<Report> {
    let now = blocking(|| commons.workspace.snapshot())?;
    let same = blocking(|| commons.workspace.same(rev, &now))?;
    if same { Ok(report) } else { check(commons, &now, &checks_for(commons, [])).await }
}
