//! Running commands.

use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::process::Ports;
use super::{Call, Tool};
use crate::safety::Exit;

/// A day. No timeout is longer, whatever the call asks for.
const MAX_SECS: u64 = 86_400;
const APART: &str = "[To reach a server that you started without `network`, leave `network` out here too]";

/// Run a command in a sandbox, at the project's root
#[derive(Deserialize, JsonSchema)]
pub struct Exec {
    command: String,
    timeout_secs: Option<u64>,
    /// true to allow it
    network: Option<bool>,
}

impl Tool for Exec {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let usual = call.gate.commons.config().agent.command_timeout_secs;
        let secs = self.timeout_secs.filter(|secs| *secs > 0).unwrap_or(usual).min(MAX_SECS);
        let network = self.network.unwrap_or(false);
        let output = call.execute(&self.command, Duration::from_secs(secs), network).await?;
        let end = match output.exit {
            Exit::TimedOut => format!("[timed out after {secs} s and was killed]"),
            exit if network && !output.ok() && call.kept::<Ports>().in_use() => format!("{APART}\n[{exit}]"),
            exit => format!("[{exit}]"),
        };
        call.finding(output.ok(), format!("{}\n{end}", output.text.trim_end()).trim_start_matches('\n').into())
    }
}
