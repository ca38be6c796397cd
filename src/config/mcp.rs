//! The `[mcp]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Hook, Secret};

/// The MCP servers whose tools agents can use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct McpSettings {
    /// The user's, then the project's. Of two with one name, the later counts.
    pub servers: Vec<McpServer>,
}

/// One MCP server. What can hold a key is never journaled, so a resumed run uses the servers of today.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct McpServer {
    /// What its tools are named after.
    pub name: String,
    /// The program that speaks MCP on its standard input and output.
    pub command: Option<String>,
    /// The program's arguments.
    #[serde(default, skip_serializing)]
    pub args: Vec<Secret>,
    /// More variables for the program.
    #[serde(default, skip_serializing)]
    pub env: BTreeMap<String, Secret>,
    /// In place of a program, an address that speaks streamable HTTP.
    #[serde(skip_serializing)]
    pub url: Option<Secret>,
    /// Headers for each request to that address.
    #[serde(default, skip_serializing)]
    pub headers: BTreeMap<String, Secret>,
    /// Seconds that it may take to start. Unset: 30.
    pub startup_timeout_secs: Option<u64>,
    /// Seconds that it may take to answer. Unset: 60.
    pub timeout_secs: Option<u64>,
}

impl McpSettings {
    /// The files that the servers run from `root`, directly or through an interpreter.
    pub fn scripts(&self, root: &Path) -> Vec<PathBuf> {
        let line = |server: &McpServer| {
            shlex::try_join(server.command.iter().chain(server.args.iter().map(|it| &it.0)).map(String::as_str)).ok()
        };
        self.servers.iter().filter_map(line).flat_map(|line| Hook::scripts_of(&line, true, root)).collect()
    }
}
