//! Roles: the six built in, then the user's, then a trusted project's. A later file overrides the keys that it has.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde::Deserialize;
use toml::Table;

use crate::config::{Project, check_keys, read_toml, trust};
use crate::protocol::{Duty, FileChange, Judge, covers};
use crate::tools::{Permit, WORKING_MEMORY};

const BUILT_IN: [(&str, &str); 6] = [
    ("architect", include_str!("../../roles/architect.toml")),
    ("coder", include_str!("../../roles/coder.toml")),
    ("devops", include_str!("../../roles/devops.toml")),
    ("reviewer", include_str!("../../roles/reviewer.toml")),
    ("security", include_str!("../../roles/security.toml")),
    ("tester", include_str!("../../roles/tester.toml")),
];

/// What an agent is for, and what it may do.
#[derive(Clone, Debug, Deserialize)]
pub struct Role {
    /// One line, which tells the Architect when to use it.
    #[serde(default)]
    pub description: String,
    /// What its agents are told.
    pub brief: String,
    /// Its own model, on the run's backend.
    pub model: Option<String>,
    /// Globs of the tools that it may call. `reads`, `changes` and `reaches` each stand for a class of tools.
    #[serde(default = "everything")]
    pub tools: Vec<String>,
    /// Globs of the files that it may write besides its task's own. With none, it only reads.
    #[serde(default = "everything")]
    pub writes: Vec<String>,
    /// The changes that it votes on.
    #[serde(default)]
    judges: Judges,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Judges {
    /// Globs of changed files, in any case.
    paths: Vec<String>,
    /// A regex for added or removed lines.
    lines: Option<String>,
    veto: bool,
}

fn everything() -> Vec<String> {
    vec!["**".into()]
}

impl Role {
    /// A role that may call every tool and write every file, and votes on nothing.
    pub fn new(description: &str, brief: &str) -> Self {
        let (description, brief) = (description.into(), brief.into());
        Self { description, brief, model: None, tools: everything(), writes: everything(), judges: Judges::default() }
    }
}

/// A run's roles by name.
#[derive(Clone, Debug)]
pub struct Roles(BTreeMap<String, Role>);

impl Roles {
    /// Loads the roles for `project`, adding to its warnings if it has roles that are not trusted.
    pub fn load(project: &mut Project) -> Result<Self> {
        let mut tables = BTreeMap::new();
        for (name, text) in BUILT_IN {
            tables.insert(name.to_owned(), text.parse::<Table>()?);
        }
        let mut files = trust::toml_files(&project.dirs.config.join("roles"));
        let own = trust::toml_files(&trust::project_roles(&project.root));
        if project.trusted {
            files.extend(own);
        } else if !own.is_empty() {
            project.warnings.push("the roles in .foxden/roles are ignored until you run `foxden trust`".into());
        }
        for file in &files {
            let table = tables.entry(name_of(file)?).or_default();
            table.extend(read_toml::<Table>(file)?.0);
            validate(table).with_context(|| format!("{} is not a valid role", file.display()))?;
        }
        tables.into_iter().map(|(name, table)| Ok((name, table.try_into()?))).collect::<Result<_>>().map(Self)
    }

    /// The same roles, and the `added` ones, each of which replaces any of its name.
    pub fn with(mut self, added: Vec<(String, Role)>) -> Self {
        self.0.extend(added.into_iter().map(|(name, role)| (name.to_lowercase(), role)));
        self
    }

    /// The role called `name`.
    pub fn get(&self, name: &str) -> Result<&Role> {
        self.0.get(name).with_context(|| format!("there is no role `{name}` any more; restore its file"))
    }

    /// The name of each.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The roles that a plan may give tasks to.
    pub fn writers(&self) -> impl Iterator<Item = (&String, &Role)> {
        self.0.iter().filter(|(name, role)| !role.writes.is_empty() && *name != "architect")
    }

    /// The roles that vote on a change to `files` with this `diff`.
    pub fn judges_of(&self, files: &[FileChange], diff: &str) -> Vec<Judge> {
        let is_change =
            |line: &&str| line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---");
        let concerns = |Judges { paths, lines, .. }: &Judges| {
            let lines = || lines.as_deref().and_then(|pattern| Regex::new(pattern).ok());
            paths.iter().any(|glob| files.iter().any(|file| covers(&glob.to_lowercase(), &file.path.to_lowercase())))
                || lines().is_some_and(|lines| diff.lines().filter(is_change).any(|line| lines.is_match(line)))
        };
        let judges = self.0.iter().filter(|(_, role)| concerns(&role.judges));
        judges.map(|(name, role)| Judge { role: name.clone(), veto: role.judges.veto }).collect()
    }

    /// What an agent with `role` may do on this duty.
    pub(super) fn permit(&self, role: &Role, duty: &Duty) -> Permit {
        let closing = match duty {
            Duty::Plan { .. } => Some("plan_submit"),
            Duty::Judge { .. } => Some("vote"),
            Duty::Write { .. } => None,
        };
        let always = ["tool_search", WORKING_MEMORY].into_iter().chain(closing).map(String::from);
        Permit {
            tools: role.tools.iter().cloned().chain(always).collect(),
            writes: role.writes.clone(),
            assigns: self.writers().map(|(name, _)| name.clone()).collect(),
        }
    }
}

fn name_of(file: &Path) -> Result<String> {
    let name = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    ensure!(plain, "{}: a role's name may have only letters, digits, - and _", file.display());
    Ok(name)
}

fn validate(table: &Table) -> Result<()> {
    check_keys::<Role>(table.clone())?;
    let role: Role = table.clone().try_into()?;
    for glob in role.tools.iter().chain(&role.writes).chain(&role.judges.paths) {
        globset::Glob::new(glob)?;
    }
    role.judges.lines.as_deref().map(Regex::new).transpose()?;
    Ok(())
}
