//! The `[hooks]` table, and the files that a hook's command names.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Commands that run around tool calls and at the end of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookSettings {
    /// `false` switches off all the rest.
    pub enabled: bool,
    /// The built-in hooks that are on.
    pub presets: Vec<Preset>,
    /// The user's own, in the order that they run.
    pub run: Vec<Hook>,
}

impl Default for HookSettings {
    fn default() -> Self {
        Self { enabled: true, presets: Vec::new(), run: Vec::new() }
    }
}

impl HookSettings {
    /// The hooks that really run.
    pub fn in_force(&self) -> Self {
        if self.enabled { self.clone() } else { Self::default() }
    }

    /// Switches a preset on or off.
    pub fn switch(&mut self, preset: Preset, on: bool) {
        *self = self.in_force();
        self.presets.retain(|other| *other != preset);
        self.presets.extend(on.then_some(preset));
    }
}

/// A built-in hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// Commits the agents' changes when their work is done.
    #[serde(alias = "auto_commit")]
    AutoCommit,
    /// Formats each file that a tool writes.
    #[serde(alias = "auto_format")]
    AutoFormat,
    /// Tells the model what a linter finds in each file that a tool writes.
    #[serde(alias = "lint_on_edit")]
    LintOnEdit,
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HookEvent {
    /// Before a call, which it can refuse.
    #[serde(alias = "pre_tool_use")]
    PreToolUse,
    /// After a call that was not refused by a hook.
    #[serde(alias = "post_tool_use")]
    PostToolUse,
    /// When a run, or a conversation's turn, is over.
    #[serde(alias = "stop")]
    Stop,
}

/// One `[[hooks.run]]` entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    /// When it runs.
    pub event: HookEvent,
    /// Globs of the tools that it is for. With none, it is for all.
    #[serde(default, alias = "match_tools")]
    pub tools: Vec<String>,
    /// Shell text, which gets the call as JSON on standard input.
    pub command: String,
    /// When it is killed.
    #[serde(default = "half_a_minute", alias = "timeout")]
    pub timeout_secs: u64,
    /// Whether it may use the network.
    #[serde(default)]
    pub network: bool,
}

fn half_a_minute() -> u64 {
    30
}

impl Hook {
    /// Its `tools` one by one, in lower case. An entry may hold several, as in `file_write|file_edit`.
    pub fn globs(&self) -> impl Iterator<Item = String> {
        let parts = self.tools.iter().flat_map(|entry| entry.split(|c| c == '|' || c == ',' && !entry.contains('{')));
        parts.map(|glob| glob.trim().to_lowercase())
    }

    /// The files that it runs from `root`, directly or through an interpreter.
    pub fn scripts(&self, root: &Path) -> Vec<PathBuf> {
        // A guard has no other reason to name a script, however it runs it.
        Self::scripts_of(&self.command, self.event == HookEvent::PreToolUse, root)
    }

    /// The same for any `command`. With `all_named`, each script that it names counts as run.
    pub(super) fn scripts_of(command: &str, all_named: bool, root: &Path) -> Vec<PathBuf> {
        let leader = re!(
            r"^(-.*|\w+=.*|[!{.]|if|then|else|do|run|(.*/)?(env|exec|source|(ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|uv|bun|deno))$"
        );
        let program = |part| shlex::Shlex::new(part).find(|word| !leader.is_match(word));
        let programs = command.split([';', '&', '|', '(', ')', '<', '>', '\n']);
        let named = re!(r"[\w./~$-]+\.(sh|bash|py|js|mjs|rb|pl|awk|jq)\b").find_iter(command);
        let named = named.filter(|_| all_named).map(|word| word.as_str().into());
        let (words, written) = (programs.filter_map(program).chain(named), Self::targets(command));
        let paths = BTreeSet::from_iter(words.filter(|word| !written.contains(word)).map(|word| locate(root, &word)));
        paths.into_iter().filter(|path| path.is_file()).collect()
    }

    /// The files outside `root` that the shell text `source` plainly writes to.
    pub fn logs(source: &str, root: &Path) -> Vec<PathBuf> {
        let paths = Self::targets(source).into_iter().map(|word| locate(root, &word));
        paths.filter(|path| !path.starts_with(root) && !path.starts_with("/dev") && !path.is_dir()).collect()
    }

    fn targets(source: &str) -> Vec<String> {
        let found = re!(r#"(?:>|\b(?:touch|tee(?: -a)?) )\s*("[^"]+"|'[^']+'|[^\s;&|<>()]+)"#).captures_iter(source);
        found.map(|found| found[1].trim_matches(['"', '\'']).into()).collect()
    }
}

fn locate(root: &Path, word: &str) -> PathBuf {
    let at_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
    let path = at_home.and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    path.unwrap_or_else(|| root.join(word.trim_start_matches("$PWD/"))).components().collect()
}
