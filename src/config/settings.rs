//! Every setting and its default.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZero;
use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

/// A run's settings. They are journaled with the run, all but the key and the secrets in endpoints and commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    /// The server's address or a provider's name. Unset: find a server on loopback, or start one.
    #[serde(serialize_with = "hide_password")]
    pub endpoint: Option<String>,
    /// Unset: what the server has loaded.
    pub model: Option<String>,
    /// The model behind `semantic_search`. Unset: one that the server lists.
    pub embedding_model: Option<String>,
    /// Unset: the provider's usual variable.
    #[serde(skip_serializing)]
    pub api_key: Option<Secret>,
    /// Set when an untrusted project named the endpoint, so that a resumed run sends it no key either.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keyless: bool,
    /// Caps one reply, and is lowered to fit the window.
    pub max_tokens: Option<u64>,
    /// Unset: the server's own.
    pub temperature: Option<f64>,
    /// The model's window. Unset: discovered.
    pub context_length: Option<u64>,
    /// Requests that the server runs at once. Unset: discovered.
    pub slots: Option<usize>,
    /// Tokens that the server's KV cache holds across all requests. Unset: discovered.
    pub cache_tokens: Option<u64>,
    /// Whether to send tools in the request's `tools` field. Unset: whenever the server takes them.
    pub native_function_calling: Option<bool>,
    /// Unset: the model's own habit.
    pub thinking: Option<Thinking>,
    /// More servers to spread conversations over.
    pub backends: Vec<BackendSettings>,
    /// Whether someone else runs the server, so that secrets are kept from it. Unset: judged from its address.
    pub hosted: Option<bool>,
    /// How able the model is, from 0 to 1. Unset: judged from its size and name.
    pub skill: Option<f64>,
    /// Whether hard and failed work may go from local models to hosted ones.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub route_to_hosted: bool,
    /// What needs the user's consent.
    pub mode: Mode,
    /// Commands that replace the detected checks.
    pub checks: Vec<String>,
    /// The colours that foxden draws with.
    pub theme: Palette,
    /// The `[agent]` table.
    pub agent: AgentSettings,
    /// The `[swarm]` table.
    pub swarm: SwarmSettings,
    /// The `[safety]` table.
    pub safety: Safety,
    /// The `[hooks]` table.
    pub hooks: super::HookSettings,
    /// The `[web]` table.
    pub web: super::WebSettings,
    /// The `[evolution]` table.
    pub evolution: super::EvolutionSettings,
    /// The `[retry]` table.
    pub retry: Retry,
    /// The `[mcp]` table.
    pub mcp: super::McpSettings,
    /// The `[telemetry]` table.
    pub telemetry: super::TelemetrySettings,
    /// The `[engine]` table.
    pub engine: EngineSettings,
    /// Accepted and ignored: every step is journaled and recovered, so it has nothing left to switch on.
    #[serde(skip_serializing)]
    pub continuous_work: serde::de::IgnoredAny,
}

impl Config {
    /// The shell commands that the user wrote, in which there may be secrets.
    pub fn commands(&mut self) -> impl Iterator<Item = &mut String> {
        let hooks = self.hooks.run.iter_mut().map(|hook| &mut hook.command);
        self.checks.iter_mut().chain(hooks).chain(&mut self.swarm.setup).chain(&mut self.evolution.fitness)
    }
}

/// One `[[backends]]` entry. What it leaves unset is discovered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendSettings {
    /// The server's address or a provider's name.
    #[serde(serialize_with = "hide_query")]
    pub endpoint: String,
    /// Its model. A role that names this one comes here.
    pub model: Option<String>,
    /// The variable that holds its key. Unset: the provider's usual one.
    pub api_key_env: Option<String>,
    /// The model's window.
    pub context_length: Option<NonZero<u64>>,
    /// Requests that it runs at once.
    pub slots: Option<NonZero<usize>>,
    /// Tokens that its KV cache holds across all requests.
    pub cache_tokens: Option<NonZero<u64>>,
    /// Use it when the others are down, and only then. A hosted backend gets no local one's work without this.
    #[serde(default)]
    pub fallback: bool,
    /// Whether someone else runs it.
    pub hosted: Option<bool>,
    /// How able its model is, from 0 to 1.
    pub skill: Option<f64>,
}

pub(super) fn hide_password<S: Serializer>(endpoint: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    endpoint.as_deref().map(without_secrets).serialize(serializer)
}

fn hide_query<S: Serializer>(endpoint: &str, serializer: S) -> Result<S::Ok, S::Error> {
    without_secrets(endpoint).serialize(serializer)
}

/// `endpoint` without its password, and without the parts of its query that could be keys.
pub fn without_secrets(endpoint: &str) -> String {
    let Some((address, query)) = endpoint.split_once('?') else { return without_password(endpoint) };
    let is_plain =
        |pair: &&str| pair.split_once('=').is_some_and(|(name, value)| name.ends_with("version") || value.len() < 8);
    let query = query.split('&').filter(is_plain).collect::<Vec<_>>().join("&");
    format!("{}?{query}", without_password(address)).trim_end_matches('?').into()
}

pub(super) fn without_password(endpoint: &str) -> String {
    let start = endpoint.find("://").map_or(0, |at| at + 3);
    let login = endpoint[start..].split('/').next().and_then(|host| host.rsplit_once('@'));
    match login.and_then(|(login, _)| Some(start + login.find(':')?..start + login.len())) {
        Some(password) => [&endpoint[..password.start], &endpoint[password.end..]].concat(),
        None => endpoint.into(),
    }
}

/// A key. It cannot be printed or serialised by accident.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl Secret {
    /// A new one that nobody can guess.
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 32];
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(Self(super::digest(&bytes)))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Whether the model reasons before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "true, false or a number of tokens")]
pub enum Thinking {
    /// On or off.
    Enabled(bool),
    /// On, for at most this many tokens.
    Capped(u64),
}

/// What foxden may do without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Change nothing.
    Plan,
    /// Ask before edits and before commands that are not read-only.
    #[default]
    Normal,
    /// Edit and run sandboxed commands; ask before using the network.
    #[serde(alias = "auto_edit")]
    #[value(alias = "auto_edit")]
    AutoEdit,
    /// Never ask.
    Yolo,
    /// Never ask, and wait out server outages.
    Daemon,
}

/// A theme's colours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Palette {
    /// Fox orange, earth and leaf.
    #[default]
    Amber,
    /// Blue and teal.
    Ocean,
    /// Grey and bold.
    Minimal,
    /// The terminal's own foreground, and black on bright blocks.
    #[serde(alias = "high_contrast")]
    #[value(alias = "high_contrast")]
    HighContrast,
}

/// How an agent works with its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    /// The model drives the tools.
    Tools,
    /// The harness finds the code, and the model rewrites it.
    Rewrite,
}

/// Limits on one agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSettings {
    /// Model steps that one agent may take.
    pub max_iterations: u32,
    /// Seconds that the server may stay silent. Unset: adapts to the model's speed.
    pub step_timeout_secs: Option<u64>,
    /// Tokens, read afresh or written, that one agent may spend.
    pub token_budget: Option<u64>,
    /// Seconds that one agent may work.
    pub time_budget_secs: Option<u64>,
    /// Seconds that a command gets when the call names no timeout.
    pub command_timeout_secs: u64,
    /// Seconds that one check gets.
    pub check_timeout_secs: u64,
    /// Times that failing checks go back to the model before it is stopped.
    pub max_fixes: u32,
    /// Unset: chosen from what the model proves able to do.
    pub style: Option<Style>,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            max_iterations: 100,
            step_timeout_secs: None,
            token_budget: None,
            time_budget_secs: None,
            command_timeout_secs: 300,
            check_timeout_secs: 1800,
            max_fixes: 3,
            style: None,
        }
    }
}

/// How a swarm works together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SwarmSettings {
    /// Agents at work at once.
    pub agents: usize,
    /// Agents that race each task from the start.
    pub attempts: usize,
    /// How votes decide.
    pub consensus: Consensus,
    /// Ignored files, such as `.env`, that each worktree gets a copy of.
    pub copy: Vec<String>,
    /// A command that runs once in each new worktree, with the network.
    pub setup: Option<String>,
    /// Seconds of silence after which a worker's task goes to another.
    pub redelivery_secs: u64,
}

impl Default for SwarmSettings {
    fn default() -> Self {
        Self {
            agents: 4,
            attempts: 1,
            consensus: Consensus::Majority,
            copy: Vec::new(),
            setup: None,
            redelivery_secs: 15,
        }
    }
}

/// How many of the votes cast must approve a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consensus {
    /// More than half.
    Majority,
    /// All.
    Unanimous,
    /// One.
    Any,
}

/// What tools and commands may touch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Safety {
    /// Globs of what file tools may use; relative ones start at the project's root.
    pub allowed_paths: Vec<String>,
    /// Globs of what nothing may read or write, on top of the built-in list.
    pub denied_paths: Vec<String>,
    /// Branches that are never pushed to.
    pub protected_branches: Vec<String>,
    /// Run commands without asking even where part of the sandbox cannot be enforced.
    pub allow_unsandboxed: bool,
    /// Run commands in a container instead of the built-in sandbox.
    pub container: Option<Container>,
}

impl Default for Safety {
    fn default() -> Self {
        Self {
            allowed_paths: vec!["./**".into()],
            denied_paths: Vec::new(),
            protected_branches: vec!["main".into(), "master".into()],
            allow_unsandboxed: false,
            container: None,
        }
    }
}

/// The `[safety.container]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    /// The program that runs it.
    pub runtime: Runtime,
    /// The image, with the project's toolchain in it.
    pub image: String,
    /// A memory limit such as `4g`.
    pub memory: Option<String>,
    /// A limit on cores.
    pub cpus: Option<f64>,
}

/// A container program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    /// `docker`
    Docker,
    /// `podman`
    Podman,
}

/// How failed requests are tried again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// Tries after the first.
    pub max_retries: u32,
    /// The first wait, which doubles each time.
    pub base_delay_ms: u64,
    /// The longest wait, unless the server asks for more.
    pub max_delay_ms: u64,
}

impl Default for Retry {
    fn default() -> Self {
        Self { max_retries: 5, base_delay_ms: 500, max_delay_ms: 60_000 }
    }
}

/// The `llama-server` that foxden starts when it finds no server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EngineSettings {
    /// Where to look for a running server first. Unset: the usual loopback ports.
    pub discover: Option<Vec<String>>,
    /// The program. Unset: `llama-server` on `PATH`, or the one in foxden's cache.
    pub program: Option<PathBuf>,
    /// A GGUF file or a name from `foxden engine --list`. Unset: the best that fits the machine.
    pub model: Option<String>,
    /// More arguments for it.
    pub args: Vec<String>,
}
