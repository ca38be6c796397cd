//! `demo`: a real swarm in a scratch project, with a script in the place of the model.

mod model;

use std::path::Path;

use anyhow::Result;
use model::{Part, Script};
use tokio_util::task::AbortOnDropHandle;

use super::work;
use crate::config::{Dirs, Mode, Project};
use crate::protocol::{Entry, Event, Shape};
use crate::swarm::Launch;
use crate::tools::text::write_atomically;
use crate::ui::{Output, Progress, views};

const GOAL: &str = "Scripted demo: get the den ready for winter";
const OPENING: &str = "This demo is scripted: no model runs, and its token figures are simulated. The agents, \
    worktrees, checks, votes and merges are real, in a scratch project that is deleted afterwards.";
const CLOSING: &str = "That was a scripted demo, with no model. Its scratch project is gone, and nothing of yours was \
    touched. `foxden init` sets up a project of your own.";

pub async fn demo(agents: u8, speed: Option<f64>, output: Output) -> Result<u8> {
    let mut script: Script = toml::from_str(include_str!("script.toml"))?;
    let shown = views::fits(output);
    script.speed = speed.unwrap_or(if shown { 1.0 } else { 10.0 });
    let scratch = tempfile::Builder::new().prefix("foxden-demo-").tempdir()?;
    let root = scratch.path().join("den");
    plant(&root, &script.tasks)?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let mut project = Project::bare(&root, Dirs::under(&scratch.path().join("home")))?;
    let config = &mut project.config;
    config.endpoint = Some(format!("http://{}/v1", listener.local_addr()?));
    (config.mode, config.checks, config.swarm.agents) = (Mode::Yolo, vec!["sh test.sh".into()], agents.into());
    // Fewer slots than agents, so that the pool has something to do.
    (config.slots, config.cache_tokens) = (Some(4), Some(8_192));
    // Every command is the script's own.
    config.safety.allow_unsandboxed = true;
    let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, script.routes()).into_future()));

    Progress::new(output).show(&Entry::from(Event::Note { text: OPENING.into() }));
    let code = work::attend(Launch::new(project).start(Shape::Swarm, GOAL).await?, shown, output).await;
    output.warn(CLOSING);
    code
}

/// Writes a stub for each task, and a script that runs one task's test or all of them.
fn plant(root: &Path, parts: &[Part]) -> Result<()> {
    let mut tests = String::from("for file in ./*/*.sh; do . \"$file\"; done\nstatus=0\n");
    for Part { id, file, test, .. } in parts {
        write_atomically(&root.join(file), format!("{id}() {{\n    false\n}}\n").as_bytes())?;
        tests += &format!("[ \"${{1:-{id}}}\" != {id} ] || {{ {test}; }} || {{ echo '{id} is wrong'; status=1; }}\n");
    }
    Ok(write_atomically(&root.join("test.sh"), (tests + "exit $status\n").as_bytes())?)
}
