//! What the harness tells a model about its work. What all agents share comes first, for the server's cache.

use std::path::Path;

use anyhow::Result;

use super::drive::Agent;
use super::report_on;
use crate::config::{Mode, Style, digest};
use crate::protocol::{Bar, Duty, Event, Rev, Seen, Span, clip, covers};
use crate::supervise::blocking;
use crate::tools::text::Document;

const SYSTEM: &str = "You are a coding agent. Plan briefly, then act through the tools; make independent calls \
    together. Paths are relative to the project's root. When the task is done, answer in a few words with no call: \
    the project's checks are then run for you, and failures come back. Never delete or weaken a test to pass. \
    On long tasks, keep notes with the working_memory tool.";
/// The bytes of episodic memory that a brief may hold.
const RECALL: usize = 1_200;
/// The entries of the project's root that a lone agent is shown.
const TOP_LEVEL: usize = 24;

/// The system text of every agent of a run.
pub(super) fn system(guidance: &str) -> String {
    if guidance.trim().is_empty() {
        SYSTEM.into()
    } else {
        format!("{SYSTEM}\n\nThe project's AGENTS.md:\n{}", guidance.trim())
    }
}

impl Agent {
    /// The first message.
    pub(super) async fn brief(&self) -> Result<Event> {
        let (commons, assignment) = (&self.crew.commons, &self.state.assignment);
        let (task, room) = (&assignment.task, self.share(6).await.min(24_000));
        let memories = blocking(|| commons.memory.recall(&task.goal, RECALL))?;
        let memories: String = memories.iter().map(|memory| format!("- {}\n", memory.text)).collect();
        let part_of_more = task.goal != commons.charter.goal;
        let mut parts = vec![
            titled(if part_of_more { "The team's goal" } else { "Task" }, &commons.charter.goal),
            self.role.brief.clone(),
            titled("Remembered from earlier runs", &memories),
        ];
        let own_task = |title: &str| {
            if part_of_more { titled(&format!("{title} `{}`", task.id), &task.goal) } else { String::new() }
        };
        let mut seen = Seen::new();
        match (&assignment.duty, &assignment.start) {
            (Duty::Plan { .. }, start) => {
                let roles = self.crew.roles.writers().map(|(name, role)| format!("- {name}: {}\n", role.description));
                parts.push(titled("Roles for tasks", &roles.collect::<String>()));
                parts.push(format!("Up to {} agents work at once.", commons.config().swarm.agents));
                let files = match start {
                    Some(start) => overview(&blocking(|| commons.workspace.files(start))?, room / 2),
                    None => overview(commons.workspace.glance().unwrap_or_default(), room / 2),
                };
                let guard = commons.home().guard;
                let shown: Vec<_> = files.lines().filter(|path| !guard.denies(Path::new(path))).collect();
                parts.extend([titled("Files", &shown.join("\n")), self.done_means(&Bar::Green)]);
                parts.extend(start.iter().map(|start| self.failing_at(start, &Bar::Green, room / 2)));
            }
            (Duty::Judge { base }, Some(start)) => {
                parts.push(own_task("You judge only the task"));
                parts.push(titled("Its change", &clip(&blocking(|| commons.workspace.diff(base, start))?, room * 2)));
                parts.push("The checks accept this change, and the files that you read include it. Call vote.".into());
            }
            (_, Some(start)) => {
                let files = blocking(|| commons.workspace.files(start))?;
                parts.insert(1, titled("Files", &overview(&files, (room / 4).min(2_000))));
                parts.push(own_task("Others do the rest. You do only the task"));
                let label = |file: &String| match files.iter().any(|known| covers(file, known)) {
                    true => file.clone(),
                    false => format!("{file} (new)"),
                };
                parts.push(titled("Your files", &task.files.iter().map(label).collect::<Vec<_>>().join(", ")));
                parts.extend([self.done_means(&task.bar), self.failing_at(start, &task.bar, room / 2)]);
                let wanted = [task.files.clone(), self.files_of_dependencies()].concat();
                parts.push(self.show_files(start, &wanted, room, &mut seen)?);
            }
            (_, None) if commons.mode() == Mode::Plan => {
                parts.extend([
                    self.top_level().await?,
                    "This is plan mode: change nothing, and answer with a plan.".into(),
                ]);
            }
            (_, None) => parts.extend([self.top_level().await?, self.done_means(&task.bar)]),
        }
        let servers: Vec<&str> = commons.config().mcp.servers.iter().map(|server| server.name.as_str()).collect();
        parts.push(titled("MCP servers, whose tools tool_search finds", &servers.join(", ")));
        parts.push(clip(&assignment.history, room));
        let parts: Vec<&str> = parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect();
        Ok(self.tell(parts.join("\n\n"), seen))
    }

    /// Moves the worktree onto what has landed since, and says why the work came back.
    pub(super) async fn rework(&self, reason: String, rebase: Option<Span>) -> Result<Event> {
        let (workspace, mut seen) = (&self.crew.commons.workspace, Seen::new());
        let (Some(Span { before, after }), Some(worktree)) = (&rebase, &self.gate.site().await?.worktree) else {
            return Ok(self.tell(reason, seen));
        };
        // A model that only rewrites functions cannot resolve a conflict, but it can start again.
        let start = if self.state.style == Style::Rewrite { before } else { after };
        blocking(|| worktree.reset(start))?;
        let own: Vec<String> =
            blocking(|| workspace.changes(before, start))?.into_iter().map(|file| file.path).collect();
        let mut moved = Vec::new();
        for path in own {
            let now = blocking(|| workspace.read(start, &path))?.map(|bytes| digest(&bytes));
            moved.extend((now.as_ref() != self.state.seen.get(&path)).then_some(path));
        }
        let files = self.show_files(start, &moved, self.share(6).await, &mut seen)?;
        Ok(self.tell(format!("{reason}\n\n{files}").trim_end().into(), seen))
    }

    fn done_means(&self, bar: &Bar) -> String {
        let checks = self.crew.commons.charter.checks.iter().map(|check| format!("`{}`", check.command));
        let checks = checks.collect::<Vec<_>>().join(" and ");
        let own =
            self.state.assignment.task.check.as_ref().map(|check| format!("`{check}` must pass. ")).unwrap_or_default();
        match bar {
            _ if checks.is_empty() => own,
            Bar::Green => format!("{own}In the end, {checks} must pass."),
            Bar::NoWorse => format!("{own}Nothing that passes in {checks} may start failing."),
            Bar::Tests(tests) => format!("{own}These tests of {checks} must pass: {}.", tests.join(", ")),
        }
    }

    /// What fails at `rev`: in full if that is the task's to fix, else only by name, so that it is no surprise.
    fn failing_at(&self, rev: &Rev, bar: &Bar, room: usize) -> String {
        let report = report_on(&self.crew.commons, rev).unwrap_or_default();
        if *bar != Bar::NoWorse {
            return titled("At present", &clip(&report.explain(), room));
        }
        let tests: Vec<&str> = report.failures().map(|failure| failure.test.as_str()).collect();
        titled("These fail already, and are yours only if your task says so", &clip(&tests.join(", "), room / 8))
    }

    fn files_of_dependencies(&self) -> Vec<String> {
        let (entries, task) = (self.crew.commons.journal.read(&mut 0), &self.state.assignment.task);
        let planned = entries.iter().flat_map(|entry| match &entry.event {
            Event::Planned { tasks } => &tasks[..],
            _ => &[],
        });
        planned.filter(|other| task.depends_on.contains(&other.id)).flat_map(|other| other.files.clone()).collect()
    }

    /// As many of `paths` as fit whole, which saves the model a step of reading them.
    fn show_files(&self, rev: &Rev, paths: &[String], mut room: usize, seen: &mut Seen) -> Result<String> {
        let (commons, mut shown) = (&self.crew.commons, String::new());
        for path in paths.iter().filter(|path| commons.home().guard.allows(Path::new(path))) {
            let fits = |bytes: &Vec<u8>| bytes.len() <= room && !seen.contains_key(path);
            let Some(bytes) = blocking(|| commons.workspace.read(rev, path))?.filter(fits) else {
                continue;
            };
            let (version, size) = (digest(&bytes), bytes.len());
            if let Ok(document) = Document::decode(bytes) {
                shown += &format!("{path} now holds:\n````\n{}\n````\n", document.text().trim_end_matches('\n'));
                seen.insert(path.clone(), version);
                room -= size;
            }
        }
        Ok(shown)
    }

    async fn top_level(&self) -> Result<String> {
        let guard = &self.gate.site().await?.guard;
        let names = std::fs::read_dir(guard.root())?.flatten().take(TOP_LEVEL * 40).filter_map(|entry| {
            let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
            (!guard.denies(Path::new(&name))).then(|| if entry.path().is_dir() { name + "/" } else { name })
        });
        let mut names: Vec<String> = names.collect();
        names.sort_by_key(|name| (!name.ends_with('/'), name.clone()));
        if names.len() > TOP_LEVEL {
            names.splice(TOP_LEVEL.., ["...".into()]);
        }
        Ok(titled("At the root", &names.join(" ")))
    }
}

/// `body` under a title, or nothing if there is no body.
fn titled(title: &str, body: &str) -> String {
    let gap = if body.trim().contains('\n') { '\n' } else { ' ' };
    if body.trim().is_empty() { String::new() } else { format!("{title}:{gap}{body}") }
}

/// The paths, folded into their folders from the deepest up until they fit in `room` bytes.
fn overview(paths: &[String], room: usize) -> String {
    let folded = |depth: usize| {
        let mut rows: Vec<&str> = paths
            .iter()
            .map(|path| path.match_indices('/').nth(depth).map_or(&**path, |(at, _)| &path[..=at]))
            .collect();
        rows.dedup();
        rows.join("\n")
    };
    (1..8).rev().map(folded).find(|text| text.len() <= room).unwrap_or_else(|| clip(&folded(0), room))
}
