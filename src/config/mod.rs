//! Settings, where they come from, and which of them a project may set without the user's trust.

mod above;
mod address;
mod dirs;
mod evolution;
mod hooks;
mod keys;
mod load;
mod mcp;
mod settings;
mod spelling;
mod telemetry;
mod text;
pub mod trust;
mod web;

pub use address::{has_public_name, http_address, is_this_machine};
pub use dirs::{Dirs, digest};
pub use evolution::{Aim, EvolutionSettings};
pub use hooks::{Hook, HookEvent, HookSettings, Preset};
pub use keys::{Stray, check_keys, read_toml};
pub use load::{Layer, MAX_AGENTS, Project, switched_on, variable};
pub use mcp::{McpServer, McpSettings};
pub use settings::{
    AgentSettings, BackendSettings, Config, Consensus, Container, EngineSettings, Mode, Palette, Retry, Runtime,
    Safety, Secret, Style, SwarmSettings, Thinking, without_secrets,
};
pub use spelling::{did_you_mean, nearest};
pub use telemetry::TelemetrySettings;
pub use text::{decode, encoding_of, read_bytes, read_input, read_line, read_text};
pub use web::WebSettings;
