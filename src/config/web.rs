//! The `[web]` table.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What the web, browser and visual tools use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WebSettings {
    /// Hosts that may have a private address, each a name or an address, with a port or for all ports.
    pub allowed_hosts: Vec<String>,
    /// The address of the SearXNG that `web_search` asks.
    #[serde(serialize_with = "super::settings::hide_password")]
    pub searxng: Option<String>,
    /// The browser's program. Unset: Chromium or Chrome on `PATH`.
    pub browser: Option<PathBuf>,
    /// The model that is shown pictures. Unset: the run's own.
    pub vision_model: Option<String>,
}
