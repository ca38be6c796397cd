//! A scenario: a small project, what to do in it, and what judges that. Each is one TOML file.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::config::{Project, check_keys, read_text, trust};

macro_rules! embed {
    ($($name:ident)*) => {
        &[$((stringify!($name), include_str!(concat!("../../scenarios/", stringify!($name), ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = embed! {
    easy_calculator easy_string_ops medium_bitset medium_json_merge testgen_ringbuf refactor_monolith hard_event_bus
    hard_scheduler security_audit perf_optimization codegen_task_runner expert_async_race py_basket py_contacts
    py_durations py_grades py_ledger py_paging py_ranges py_runs py_settings py_stock py_words js_cart js_chunks
    js_files js_groups js_leaderboard js_options js_tags rs_bookings rs_brackets rs_median rs_names rs_quota
    rs_sensors swarm_blog swarm_codecs swarm_logs swarm_payroll
};

/// A project's text by path.
pub(super) type Files = BTreeMap<String, String>;

/// One job for an agent.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The name of its file.
    #[serde(skip)]
    pub name: String,
    /// The group that it belongs to, such as `small`.
    #[serde(default)]
    pub tier: String,
    /// The kind of work.
    #[serde(default)]
    pub kind: String,
    /// Whether foxden's prompts and code must never be tuned on it.
    #[serde(default)]
    pub held_out: bool,
    /// What the agent is told.
    pub prompt: String,
    pub(super) files: Files,
    #[serde(default)]
    pub(super) hidden: Files,
    pub(super) reference: Vec<Edit>,
    /// Faults that the agent's own tests must catch, in place of hidden tests.
    #[serde(default)]
    pub(super) mutants: Vec<Edit>,
}

/// Replaces the one `old` in a file, or else the whole file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    pub path: String,
    pub old: Option<String>,
    pub new: String,
}

impl Scenario {
    /// The scenarios that `wanted` names, each a name, a tier, `held_out` or a file; with none, all of them.
    pub fn select(project: &Project, wanted: &[String]) -> Result<Vec<Self>> {
        let mut known: Vec<Self> =
            BUILT_IN.iter().map(|(name, text)| Self::parse(name, text)).collect::<Result<_>>()?;
        for file in trust::toml_files(&project.dirs.config.join("scenarios")) {
            let own = Self::read(&file)?;
            known.retain(|scenario| scenario.name != own.name);
            known.push(own);
        }
        let mut chosen = if wanted.is_empty() { known.clone() } else { Vec::new() };
        for word in wanted {
            let name = word.to_lowercase().replace('-', "_");
            let is_meant = |it: &&Self| {
                it.name == *word || [&it.name, &it.tier].contains(&&name) || it.held_out && name == "held_out"
            };
            let found = match word.ends_with(".toml") {
                true => vec![Self::read(&project.root.join(word))?],
                false => known.iter().filter(is_meant).cloned().collect(),
            };
            ensure!(!found.is_empty(), "there is no scenario or tier `{word}`; `foxden eval --list` shows them");
            chosen.retain(|scenario| found.iter().all(|other| other.name != scenario.name));
            chosen.extend(found);
        }
        Ok(chosen)
    }

    fn read(file: &Path) -> Result<Self> {
        let read = || {
            let text = read_text(file)?;
            check_keys::<Self>(text.parse()?)?;
            Self::parse(&file.file_stem().unwrap_or_default().to_string_lossy(), &text)
        };
        read().with_context(|| format!("{} is not a valid scenario", file.display()))
    }

    fn parse(name: &str, text: &str) -> Result<Self> {
        let scenario = Self { name: name.into(), ..toml::from_str(text)? };
        ensure!(scenario.hidden.is_empty() != scenario.mutants.is_empty(), "it needs either `hidden` or `mutants`");
        let edited = scenario.reference.iter().chain(&scenario.mutants).map(|edit| &edit.path);
        for path in scenario.files.keys().chain(scenario.hidden.keys()).chain(edited) {
            let plain = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
            ensure!(Path::new(path).components().all(plain), "`{path}` must be a plain path inside the project");
        }
        scenario.mutants.iter().try_for_each(|mutant| mutant.applied_to(scenario.files.clone()).map(drop))?;
        scenario.solution().map(|_| scenario)
    }

    /// The project after the reference's edits.
    pub(super) fn solution(&self) -> Result<Files> {
        self.reference.iter().try_fold(self.files.clone(), |files, edit| edit.applied_to(files))
    }
}

impl Edit {
    pub(super) fn applied_to(&self, mut files: Files) -> Result<Files> {
        let text = files.entry(self.path.clone()).or_default();
        let old = self.old.as_ref().unwrap_or(text);
        let places = text.matches(old).count();
        ensure!(places == 1, "{} holds `{old}` {places} times, not once", self.path);
        *text = text.replacen(old, &self.new, 1);
        Ok(files)
    }
}

/// Writes `files` under `root`.
pub(super) fn lay_out(root: &Path, files: &Files) -> Result<()> {
    for (path, text) in files {
        let path = root.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(root))?;
        std::fs::write(path, text)?;
    }
    Ok(())
}
