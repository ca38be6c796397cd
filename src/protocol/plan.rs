//! Tasks, and the validated graph that they form.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};
use std::sync::LazyLock;

use dashmap::DashMap;
use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most tasks that one plan may hold.
pub const MAX_TASKS: usize = 256;

/// A piece of work for one agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Task {
    /// Unique within the run.
    #[schemars(description = "")]
    pub id: String,
    /// The role that does it.
    #[schemars(description = "")]
    pub role: String,
    /// What to do.
    #[schemars(description = "")]
    pub goal: String,
    /// The files, folders or globs that it owns while it runs.
    #[serde(default, deserialize_with = "list_or_null")]
    #[schemars(description = "")]
    pub files: Vec<String>,
    /// The tasks that must land first.
    #[serde(default, deserialize_with = "list_or_null")]
    #[schemars(description = "")]
    pub depends_on: Vec<String>,
    /// A command that must pass, on top of the run's checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(description = "")]
    pub check: Option<String>,
    /// What the run's checks must show. Only the coordinator sets it.
    #[serde(default)]
    #[schemars(skip)]
    pub bar: Bar,
}

fn list_or_null<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

/// What the run's checks must show before a task's change is accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bar {
    /// Nothing that passed has started failing.
    #[default]
    NoWorse,
    /// The same, and these tests pass.
    Tests(Vec<String>),
    /// Every check passes.
    Green,
}

impl Task {
    /// A task for a coder that is done when every check passes.
    pub fn whole(id: &str, goal: impl Into<String>) -> Self {
        Self { id: id.into(), role: "coder".into(), goal: goal.into(), bar: Bar::Green, ..Self::default() }
    }

    /// Whether `path` is among the task's files.
    pub fn owns(&self, path: &str) -> bool {
        self.files.iter().any(|scope| covers(scope, path))
    }

    /// Whether the two tasks may write the same file.
    pub fn overlaps(&self, other: &Self) -> bool {
        other.files.iter().any(|file| self.owns(file)) || self.files.iter().any(|file| other.owns(file))
    }
}

/// Whether `scope`, which is a file, a folder or a glob, includes `path`.
pub fn covers(scope: &str, path: &str) -> bool {
    // The coordinator holds every task against every other at each event, and compiling a glob is slow.
    static GLOBS: LazyLock<DashMap<String, Option<GlobMatcher>>> = LazyLock::new(DashMap::new);
    let compile = || Glob::new(scope).ok().map(|glob| glob.compile_matcher());
    Path::new(path).starts_with(scope)
        || scope.contains('*')
            && GLOBS.entry(scope.into()).or_insert_with(compile).iter().any(|glob| glob.is_match(path))
}

/// Tasks in an order that respects their dependencies, with no two unordered tasks on one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Plan(Vec<Task>);

impl Plan {
    /// Validates what the Architect submitted. `roles` may be given tasks; `landed` names tasks already done.
    ///
    /// # Errors
    /// What is wrong with the plan, in words for the Architect.
    pub fn new(mut tasks: Vec<Task>, roles: &[String], landed: &[String]) -> Result<Self, String> {
        tasks.retain(|task| !landed.contains(&task.id));
        if !(1..=MAX_TASKS).contains(&tasks.len()) {
            return Err(format!("a plan has from 1 to {MAX_TASKS} new tasks, and this one has {}", tasks.len()));
        }
        let bar = if tasks.len() == 1 { Bar::Green } else { Bar::NoWorse };
        let ids: Vec<String> = tasks.iter().map(|task| task.id.clone()).collect();
        for task in &mut tasks {
            let id = &task.id;
            task.role = task.role.to_lowercase();
            task.depends_on.retain(|dependency| !landed.contains(dependency));
            task.check.take_if(|check| check.trim().is_empty());
            task.bar = bar.clone();
            if id.trim().is_empty() || task.goal.trim().is_empty() {
                return Err("every task needs an id and a goal".into());
            }
            if ids.iter().filter(|other| *other == id).count() > 1 {
                return Err(format!("duplicate id: two tasks are called `{id}`"));
            }
            if !roles.contains(&task.role) {
                return Err(format!("task `{id}` has the role `{}`; use one of {}", task.role, roles.join(", ")));
            }
            if let Some(unknown) = task.depends_on.iter().find(|dependency| !ids.contains(dependency)) {
                return Err(format!("task `{id}` has an unknown dependency, `{unknown}`"));
            }
            for file in &mut task.files {
                *file =
                    normalise(file).ok_or_else(|| format!("task `{id}`: `{file}` is not a path inside the project"))?;
            }
        }
        Ok(Self(serialise(sort(tasks)?)))
    }

    /// The tasks, each after those that it depends on.
    pub fn into_tasks(self) -> Vec<Task> {
        self.0
    }
}

fn normalise(file: &str) -> Option<String> {
    let parts = Path::new(file).components().filter(|part| *part != Component::CurDir).map(|part| match part {
        Component::Normal(name) => name.to_str(),
        _ => None,
    });
    parts.collect::<Option<Vec<_>>>().map(|parts| parts.join("/"))
}

/// A topological sort that otherwise keeps the Architect's order.
fn sort(mut rest: Vec<Task>) -> Result<Vec<Task>, String> {
    let (mut sorted, mut placed) = (Vec::new(), BTreeSet::new());
    while let Some(next) = rest.iter().position(|task| task.depends_on.iter().all(|id| placed.contains(id))) {
        placed.insert(rest[next].id.clone());
        sorted.push(rest.remove(next));
    }
    if rest.is_empty() {
        return Ok(sorted);
    }
    let stuck: Vec<&str> = rest.iter().map(|task| task.id.as_str()).collect();
    Err(format!("the dependencies form a cycle, so these tasks can never start: {}", stuck.join(", ")))
}

/// Makes each task wait for the earlier ones that write its files.
fn serialise(mut tasks: Vec<Task>) -> Vec<Task> {
    let mut ancestors: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for index in 0..tasks.len() {
        let (earlier, [task, ..]) = tasks.split_at_mut(index) else { break };
        let with_ancestors = |id: &String| ancestors[id].iter().cloned().chain([id.clone()]).collect::<Vec<_>>();
        let mut before: BTreeSet<String> = task.depends_on.iter().flat_map(with_ancestors).collect();
        for other in earlier.iter().rev() {
            if !before.contains(&other.id) && task.overlaps(other) {
                task.depends_on.push(other.id.clone());
                before.extend(with_ancestors(&other.id));
            }
        }
        ancestors.insert(task.id.clone(), before);
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(id: &str, files: &[&str], depends_on: &[&str]) -> Task {
        let owned = |items: &[&str]| items.iter().map(ToString::to_string).collect();
        Task { files: owned(files), depends_on: owned(depends_on), ..Task::whole(id, "work") }
    }

    fn plan(tasks: Vec<Task>) -> Result<Vec<Task>, String> {
        Plan::new(tasks, &["coder".into()], &["old".into()]).map(Plan::into_tasks)
    }

    #[test]
    fn a_bad_plan_is_refused_with_its_cause() {
        let cases = [
            (vec![], "from 1 to"),
            (vec![task("a", &[], &["b"]), task("b", &[], &["a"])], "cycle"),
            (vec![task("a", &[], &["ghost"])], "ghost"),
            (vec![task("a", &[], &[]), task("a", &[], &[])], "duplicate"),
            (vec![task("a", &["../up"], &[])], "../up"),
            (vec![Task { role: "poet".into(), ..task("a", &[], &[]) }], "poet"),
        ];
        for (tasks, cause) in cases {
            assert!(plan(tasks).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn landed_tasks_drop_out_of_a_new_plan() {
        let tasks = plan(vec![task("old", &[], &[]), task("new", &["./src//a.rs"], &["old"])]).unwrap();
        assert_eq!(tasks, [task("new", &["src/a.rs"], &[])]);
    }

    #[test]
    fn tasks_on_one_file_always_end_up_ordered() {
        fn reaches(tasks: &[Task], from: &Task, to: &str) -> bool {
            let direct = tasks.iter().filter(|task| from.depends_on.contains(&task.id));
            direct.into_iter().any(|task| task.id == to || reaches(tasks, task, to))
        }
        let scopes = ["src", "src/a.rs", "src/b.rs", "docs/*.md", "docs/a.md", "README.md"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut tasks: Vec<Task> =
                (0..6).map(|id| task(&id.to_string(), &[scopes[random.usize(..scopes.len())]], &[])).collect();
            for (id, task) in tasks.iter_mut().enumerate() {
                task.depends_on = (0..id).filter(|_| random.u8(..5) == 0).map(|id| id.to_string()).collect();
            }
            random.shuffle(&mut tasks);
            let tasks = plan(tasks).unwrap();
            for (index, later) in tasks.iter().enumerate() {
                assert!(later.depends_on.iter().all(|id| tasks[..index].iter().any(|task| task.id == *id)));
                assert!(tasks[..index].iter().all(|task| !later.overlaps(task) || reaches(&tasks, later, &task.id)));
            }
        }
    }
}
