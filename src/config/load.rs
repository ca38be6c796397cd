//! Layers the sources of settings: defaults, the user's file, the project's file, the environment, then flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use toml::{Table, Value};

use super::above::denied_above;
use super::settings::{without_password, without_secrets};
use super::{Config, Dirs, read_toml, trust};

/// The most agents that one run may have.
pub const MAX_AGENTS: usize = 64;
/// The most entries of `[[backends]]`, and of `mcp.servers`.
const MAX_SERVERS: usize = 256;
/// The most settings that warnings name for one file.
pub(super) const MAX_NAMED: usize = 20;

/// What the name of a variable may begin with. The first that is set counts.
const PREFIXES: [&str; 3] = ["FOXDEN", "SELFWARE", "AGENTWARE"];
/// Variables, after their prefix, with the keys that they set and whether those are numbers.
const VARIABLES: &[(&str, &str, bool)] = &[
    ("ENDPOINT", "endpoint", false),
    ("MODEL", "model", false),
    ("API_KEY", "api_key", false),
    ("MAX_TOKENS", "max_tokens", true),
    ("TEMPERATURE", "temperature", true),
    ("CONTEXT_LENGTH", "context_length", true),
    ("NET_TIMEOUT_SEC", "agent.step_timeout_secs", true),
    ("TIMEOUT", "agent.step_timeout_secs", true),
    ("TOOL_TURN_CAP", "agent.max_iterations", true),
    ("TOOL_TIMEOUT_SEC", "agent.command_timeout_secs", true),
];

/// The value of `FOXDEN_{name}`, or else of the same with `SELFWARE_` or `AGENTWARE_`.
pub fn variable(name: &str) -> Option<String> {
    look_up(name).map(|(_, value)| value)
}

/// Whether that [`variable`] is set to anything but a no.
pub fn switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| !matches!(&*value.to_lowercase(), "0" | "false" | "off" | "no"))
}

/// Its whole name, and its value without the quotes that a container's file of variables leaves on.
fn look_up(name: &str) -> Option<(String, String)> {
    PREFIXES.iter().map(|prefix| format!("{prefix}_{name}")).find_map(|name| {
        let value = std::env::var(&name).ok()?.trim().trim_matches('"').to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// One source's settings.
#[derive(Clone, Debug, Default)]
pub struct Layer(Table);

impl Layer {
    /// Sets a dotted key, such as `swarm.agents`. A `None` sets nothing.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        let Ok(value) = Value::try_from(value) else { return };
        let nested = key.rsplit('.').fold(value, |value, part| Table::from_iter([(part.into(), value)]).into());
        if let Value::Table(table) = nested {
            merge(&mut self.0, table);
        }
    }

    fn from_environment() -> Result<Self> {
        let mut layer = Self::default();
        for (name, key, number) in VARIABLES {
            let Some((name, text)) = look_up(name) else { continue };
            let value = match number {
                true => text.parse().ok().filter(|value: &Value| value.is_integer() || value.is_float()),
                false => Some(text.as_str().into()),
            };
            layer.set(key, value.with_context(|| format!("{name} must be a number, not `{text}`"))?);
        }
        layer.set("mode", switched_on("TOOL_CALL_LOOP").then_some("plan"));
        Ok(layer)
    }
}

/// A project folder with its settings.
#[derive(Clone, Debug)]
pub struct Project {
    /// Its canonical path.
    pub root: PathBuf,
    /// The user's foxden folders.
    pub dirs: Dirs,
    /// Its settings.
    pub config: Config,
    /// Whether the user trusts its config and roles as they are now.
    pub trusted: bool,
    /// Settings that were left out, and why.
    pub warnings: Vec<String>,
    flags: Layer,
}

impl Project {
    /// The project at `root` with default settings, for commands that must work however wrong its own are.
    pub fn bare(root: &Path, dirs: Dirs) -> Result<Self> {
        let root = root.canonicalize().with_context(|| format!("cannot open the folder {}", root.display()))?;
        ensure!(root.is_dir(), "{} is not a folder", root.display());
        let (trusted, config) = (trust::holds(&root, &dirs), Config::default());
        Ok(Self { root, dirs, config, trusted, warnings: Vec::new(), flags: Layer::default() })
    }

    /// Loads the project at `root`. `file`, which the user named and so trusts, stands in for the project's own.
    pub fn load(root: &Path, dirs: Dirs, file: Option<&Path>, flags: Layer) -> Result<Self> {
        let Self { root, dirs, trusted, .. } = Self::bare(root, dirs)?;
        let mut warnings = Vec::new();
        let user = dirs.user_config();
        let mut all = if user.exists() { read_layer(&user, &mut warnings)? } else { Table::new() };
        let mut overrides = Layer::from_environment()?.0;
        merge(&mut overrides, flags.0.clone());

        let mut above = Layer::default();
        above.set("safety.denied_paths", Some(denied_above(&root)?).filter(|globs| !globs.is_empty()));
        merge(&mut all, above.0);
        let mut keyless = false;
        if let Some(path) = file.map(Path::to_owned).or_else(|| trust::config_file(&root)) {
            let mut own = read_layer(&path, &mut warnings)?;
            if overrides.contains_key("endpoint") {
                own.remove("endpoint");
            }
            if !trusted && file.is_none() {
                warnings.extend(trust::restrict(&mut own, &all, &path)?);
                keyless = own.get("endpoint").is_some_and(|endpoint| all.get("endpoint") != Some(endpoint));
            }
            merge(&mut all, own);
        }
        merge(&mut all, overrides);
        all.insert("keyless".into(), keyless.into());
        if keyless && all.remove("api_key").is_some() {
            warnings.push(
                "your key is not sent to the endpoint that this project names until you run `foxden trust`".into(),
            );
        }
        Ok(Self { root, dirs, config: finish(all)?, trusted, warnings, flags })
    }

    /// Takes up the settings that a run was journaled with. Only flags override them.
    pub fn adopt(&mut self, journaled: &Config) -> Result<()> {
        let mut all = Table::try_from(journaled)?;
        merge(&mut all, self.flags.0.clone());
        let mut config = finish(all)?;
        for (kept, today) in
            [(&mut config.endpoint, &self.config.endpoint), (&mut config.web.searxng, &self.config.web.searxng)]
        {
            if today.as_deref().map(without_secrets) == *kept {
                kept.clone_from(today);
            }
        }
        for backend in &mut config.backends {
            let today = self.config.backends.iter().find(|today| without_secrets(&today.endpoint) == backend.endpoint);
            today.inspect(|today| backend.endpoint.clone_from(&today.endpoint));
        }
        config.keyless &= !self.flags.0.contains_key("endpoint");
        // Today's key belongs to today's endpoint, if there is one.
        let today = self.config.endpoint.as_ref().map_or(!config.keyless, |_| self.config.endpoint == config.endpoint);
        config.api_key = self.config.api_key.take().filter(|_| today);
        (config.mcp, config.telemetry) = (self.config.mcp.clone(), self.config.telemetry.clone());
        self.config = config;
        Ok(())
    }

    /// The folder with the project's journal, snapshots and logs.
    pub fn state(&self) -> PathBuf {
        self.dirs.project(&self.root)
    }
}

/// The settings in a file, without its strays, of which it warns.
fn read_layer(path: &Path, warnings: &mut Vec<String>) -> Result<Table> {
    let ((_, strays), (mut table, _)) = (read_toml::<Config>(path)?, read_toml(path)?);
    for stray in strays.iter().take(MAX_NAMED) {
        let all = keys(&serde_json::to_value(Config::default())?, "");
        warnings.push(format!("{}: {}", path.display(), stray.complaint(&all)));
    }
    strays.iter().for_each(|stray| drop(stray.remove_from(&mut table)));
    Ok(table)
}

fn keys(value: &serde_json::Value, prefix: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten();
    let nested = |(key, value)| keys(value, &format!("{prefix}{key}.")).into_iter().chain([format!("{prefix}{key}")]);
    fields.flat_map(nested).collect()
}

/// Lays `over` on `base`. Lists of what is denied, of hooks and of MCP servers add up; everything else is replaced.
fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (Some(Value::Array(base)), Value::Array(over))
                if matches!(&*key, "denied_paths" | "protected_branches" | "protected" | "run" | "servers") =>
            {
                base.extend(over);
            }
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn finish(all: Table) -> Result<Config> {
    let config: Config = all.try_into().context("a setting in the environment or a flag is wrong")?;
    for (name, count, range) in [
        ("agents", config.swarm.agents, 1..=MAX_AGENTS),
        ("attempts", config.swarm.attempts, 1..=MAX_AGENTS),
        ("backends", config.backends.len(), 0..=MAX_SERVERS),
        ("MCP servers", config.mcp.servers.len(), 0..=MAX_SERVERS),
    ] {
        let (least, most) = (range.start(), range.end());
        ensure!(range.contains(&count), "the number of {name} must be from {least} to {most}, not {count}");
    }
    let counts = [("max_tokens", config.max_tokens), ("context_length", config.context_length)];
    let capacity = [("slots", config.slots.map(|slots| slots as u64)), ("cache_tokens", config.cache_tokens)];
    if let Some((name, _)) = counts.iter().chain(&capacity).find(|(_, value)| *value == Some(0)) {
        bail!("`{name}` must be more than 0");
    }
    ensure!(config.temperature.is_none_or(|value| (0.0..=2.0).contains(&value)), "`temperature` must be from 0 to 2");
    let mut skills = config.backends.iter().map(|backend| backend.skill).chain([config.skill]).flatten();
    ensure!(skills.all(|skill| (0.0..=1.0).contains(&skill)), "`skill` must be from 0 to 1");
    let has_password = config.backends.iter().any(|backend| without_password(&backend.endpoint) != backend.endpoint);
    ensure!(
        !has_password,
        "an address in `[[backends]]` holds a password, which would be journaled; use `api_key_env`"
    );
    ensure!(config.checks.iter().all(|check| !check.trim().is_empty()), "a check must be a command, not empty");
    Ok(config)
}
