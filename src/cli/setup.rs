//! The commands that set foxden up and show how it is set up.

use anyhow::Result;
use serde_json::json;

use super::args::MemoryAction;
use crate::config::{Project, trust};
use crate::doctor::{self, Finding, Status};
use crate::journal::Memory;
use crate::pool::engine;
use crate::protocol::{Event, Halt, Verdict};
use crate::safety::{Guard, Masker};
use crate::ui::{Output, Progress};

pub fn memory(project: &Project, action: Option<MemoryAction>, output: Output) -> Result<()> {
    let memory = Memory::of(&project.state());
    match action.unwrap_or(MemoryAction::List) {
        MemoryAction::List => memory.list()?.iter().try_for_each(|memory| output.row(memory, &memory.to_string())),
        MemoryAction::Add { text, kind } => {
            let id = memory.add(kind, &Masker::of(project, Some(&Guard::of(project)?)).mask(&text))?;
            output.row(&json!({"id": id}), &format!("Remembered as {id}."))
        }
        MemoryAction::Forget { id } => {
            memory.forget(id).and_then(|()| output.row(&json!({"forgotten": id}), "Forgotten."))
        }
    }
}

pub fn trust(project: &Project, revoke: bool, output: Output) -> Result<()> {
    let (root, dirs) = (&project.root, &project.dirs);
    let files: Vec<String> = trust::covered(root).iter().map(|path| path.display().to_string()).collect();
    let change = if revoke { trust::revoke } else { trust::grant };
    change(root, dirs)?;
    let text = match &files[..] {
        _ if revoke => "This project is not trusted any more.".into(),
        [] => "This project has no config or roles to trust.".into(),
        files => format!("Trusted until one of them changes:\n  {}", files.join("\n  ")),
    };
    output.row(&json!({"trusted": !revoke, "files": files}), &text)
}

pub fn config(project: &Project, output: Output) -> Result<()> {
    project.warnings.iter().for_each(|warning| output.warn(warning));
    let [user, state] = [project.dirs.user_config(), project.state()].map(|path| path.display().to_string());
    let text = format!(
        "# Your settings: {user}\n# This project's journal and logs: {state}\n\n{}",
        toml::to_string(&project.config)?
    );
    output.row(
        &json!({"user_config": user, "state": state, "trusted": project.trusted, "config": project.config}),
        text.trim_end(),
    )
}

/// Exits with 1 if no run could work here.
pub async fn doctor(project: &Project, output: Output) -> Result<u8> {
    project.warnings.iter().for_each(|warning| output.warn(warning));
    let findings = doctor::machine(project).await;
    findings.iter().try_for_each(|finding| show(finding, output))?;
    Ok(findings.iter().any(|finding| finding.status == Status::Broken).into())
}

pub async fn llm_doctor(project: Project, output: Output) -> Result<()> {
    project.warnings.iter().for_each(|warning| output.warn(warning));
    doctor::backend(project, &mut |finding| show(&finding, output)).await
}

fn show(finding: &Finding, output: Output) -> Result<()> {
    let Finding { name, status, detail, feature, fix, .. } = finding;
    let mut text = format!("{:<9}{name:<16}", format!("{status:?}").to_lowercase());
    text += &feature.map_or_else(|| detail.clone(), |feature| format!("for {feature}: {detail}"));
    text.extend(fix.iter().filter(|_| *status != Status::Ok).map(|fix| format!("\n{:25}-> {fix}", "")));
    output.row(finding, &text)
}

pub async fn engine(project: &Project, list: bool, pull: bool, output: Output) -> Result<()> {
    if list {
        return engine::models().try_for_each(|model| {
            let note = if model.recommended { "  (the default on this machine)" } else { "" };
            let text = format!("{:<18}{:>6.1} GB{note}", model.name, model.size as f64 / 1e9);
            output.row(&model, &text)
        });
    }
    let progress = parking_lot::Mutex::new(Progress::new(output));
    let show = |event: Event| progress.lock().show(&event.into());
    let unreachable = |error| Halt { verdict: Verdict::Unreachable, reason: format!("{error:#}") };
    let launch = engine::prepare(&project.config.engine, &project.dirs, &show).await.map_err(unreachable)?;
    if pull {
        let path = launch.model_path().display().to_string();
        return output.row(&json!({"path": path}), &path);
    }
    let log = project.dirs.state.join("llama-server.log");
    let server = launch.start(project.config.swarm.agents, &log).await.map_err(unreachable)?;
    let (url, key) = (server.url(), server.key().0);
    output.row(
        &json!({"endpoint": url, "api_key": key}),
        &format!("export FOXDEN_ENDPOINT={url} FOXDEN_API_KEY={key}"),
    )?;
    Err(unreachable(anyhow::anyhow!("llama-server stopped: {}", server.exited().await)).into())
}
