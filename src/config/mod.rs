//! Settings, where they come from, and which of them a project may set without the user's trust.

mod dirs;
mod settings;

pub use dirs::{Dirs, digest};
pub use settings::{
    AgentSettings, Config, Consensus, Container, EngineSettings, Mode, Retry, Runtime, Safety, Secret, Style,
    SwarmSettings, Thinking,
};
