//! Settings, where they come from, and which of them a project may set without the user's trust.

mod dirs;
mod evolution;
mod hooks;
mod load;
mod mcp;
mod settings;
mod telemetry;
pub mod trust;
mod web;

pub use dirs::{Dirs, digest};
pub use evolution::{Aim, EvolutionSettings};
pub use hooks::{Hook, HookEvent, HookSettings, Preset};
pub use load::{Layer, MAX_AGENTS, Project, read_text, read_toml, variable};
pub use mcp::{McpServer, McpSettings};
pub use settings::{
    AgentSettings, BackendSettings, Config, Consensus, Container, EngineSettings, Mode, Palette, Retry, Runtime,
    Safety, Secret, Style, SwarmSettings, Thinking,
};
pub use telemetry::TelemetrySettings;
pub use web::WebSettings;
