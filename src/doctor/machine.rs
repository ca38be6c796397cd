//! What this machine has of all that foxden needs.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use tokio::process::Command;

use super::programs::{PROGRAMS, Program};
use super::{Finding, Status};
use crate::checks;
use crate::config::Project;
use crate::pool::engine::find_program;
use crate::safety::{Guard, Job, Sandbox};

const PATIENCE: Duration = Duration::from_secs(30);
/// Without these, version managers download a program when it is only asked for its version.
const OFFLINE: [(&str, &str); 3] =
    [("RUSTUP_AUTO_INSTALL", "0"), ("COREPACK_ENABLE_NETWORK", "0"), ("GOTOOLCHAIN", "local")];

/// Probes every program at once, then the sandbox.
pub async fn machine(project: &Project) -> Vec<Finding> {
    let engine = find_program(&project.config.engine, &project.dirs).unwrap_or_default();
    let essential = essential(project);
    let examine = async |Program(name, script, feature, install): &Program| {
        let (status, detail) = match probe(script, &engine).await {
            Ok(version) => (Status::Ok, version),
            Err(error) if essential.iter().any(|needed| needed == name) => (Status::Broken, error.to_string()),
            Err(error) => (Status::Absent, error.to_string()),
        };
        Finding { name, status, detail, value: None, feature: Some(feature), fix: Some(install.advice()) }
    };
    let mut findings = join_all(PROGRAMS.iter().map(examine)).await;
    let (status, detail, fix) = match sandbox(project).await {
        Ok(gaps) if gaps.is_empty() => (Status::Ok, "complete".into(), None),
        Ok(gaps) => (Status::Warning, gaps, Some("use `[safety.container]`; until then, commands need consent")),
        Err(error) => (Status::Broken, format!("{error:#}"), Some("see docs/safety.md")),
    };
    let (feature, fix) = (Some("every command and check"), fix.map(String::from));
    findings.push(Finding { name: "sandbox", status, detail, value: None, feature, fix });
    findings
}

/// The programs that no run in this project can do without.
fn essential(project: &Project) -> Vec<String> {
    match &project.config.safety.container {
        // The checks then use the image's programs.
        Some(container) => vec!["git".into(), format!("{:?}", container.runtime).to_lowercase()],
        None => {
            let checks = checks::commands(project);
            let programs = checks.iter().filter_map(|check| check.split_whitespace().find(|word| !word.contains('=')));
            programs.chain(["git"]).map(String::from).collect()
        }
    }
}

/// The line in which a program names its version or its place.
async fn probe(script: &str, engine: &Path) -> Result<String> {
    let mut command = Command::new("/bin/sh");
    // In the project's folder, its files could decide what runs.
    command.args(["-c", script]).current_dir("/").envs(OFFLINE).env("ENGINE", engine);
    let output = tokio::time::timeout(PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output());
    let output = output.await.context("it gave no answer")??;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let line = text.lines().find(|line| line.starts_with("version")).or(text.lines().next()).unwrap_or_default();
    ensure!(!line.is_empty() && !matches!(output.status.code(), Some(126 | 127)), "not found");
    ensure!(output.status.success(), "{line}");
    Ok(line.into())
}

/// Runs a command in the sandbox, and gives what that cannot enforce.
async fn sandbox(project: &Project) -> Result<String> {
    let safety = &project.config.safety;
    let sandbox = Sandbox::new(&Guard::of(project)?, safety, &project.dirs);
    let job = Job { command: "true", timeout: PATIENCE, network: false, read_only: true, keep: 400, env: &[] };
    let output = sandbox.run(job).await?;
    ensure!(output.ok(), "a command failed in it: {}", output.text.trim());
    Ok(sandbox.gaps().join("; "))
}
