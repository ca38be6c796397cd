//! `foxden workflow`: runs a workflow file, or shows what it would do.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::config::Project;
use crate::protocol::flow::{Act, Flow, Vars, fill};
use crate::swarm::Launch;
use crate::ui::{Output, headline};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A YAML file
    file: PathBuf,
    /// The value of an input (repeatable)
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    input: Vec<(String, String)>,
    /// Check the file and list its steps, without running any
    #[arg(long)]
    dry_run: bool,
}

fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).context("write it as KEY=VALUE")
}

pub async fn workflow(project: Project, arguments: Arguments, shown: bool, output: Output) -> Result<u8> {
    let Arguments { file, input, dry_run } = arguments;
    let file = Some(project.root.join(&file)).filter(|it| it.exists() && !file.exists()).unwrap_or(file);
    let flow = crate::workflow::load(&project, &file, input.into_iter().collect())?;
    if dry_run {
        output.warn(&format!("A dry run: {} is valid, and none of these steps runs.", flow.name));
        return list(&flow, &flow.top, &flow.inputs, 0, output).map(|()| 0);
    }
    super::work::attend(Launch::new(project).workflow(flow).await?, shown, output).await
}

fn list(flow: &Flow, ids: &[String], inputs: &Vars, depth: usize, output: Output) -> Result<()> {
    for (id, step) in ids.iter().map(|id| (id, &flow.steps[id])) {
        let detail = match &step.action {
            Act::Tool { args, .. } if step.kind == "shell" => args["command"].as_str().unwrap_or_default().into(),
            Act::Tool { name, args } => format!("{name} {}", json!(args)),
            Act::Llm { prompt: text, .. } | Act::Input { prompt: text, .. } | Act::Team { goal: text, .. } => {
                text.clone()
            }
            Act::Pause { message: text, .. } | Act::Guard { message: text, .. } | Act::Set { value: text, .. } => {
                text.clone()
            }
            _ => String::new(),
        };
        let detail = fill(&detail, inputs);
        let after = if step.after.is_empty() { String::new() } else { format!(", after {}", step.after.join(", ")) };
        let text =
            format!("{:1$}{id} ({2}{after}) {3}", "", depth * 2, step.kind, headline(&detail.replace('\n', " "), 200));
        let row = json!({"id": id, "type": step.kind, "depth": depth, "after": step.after, "detail": detail});
        output.row(&row, text.trim_end())?;
        list(flow, &Vec::from_iter(step.action.members().cloned()), inputs, depth + 1, output)?;
        if let Act::Sub { flow, .. } = &step.action {
            list(flow, &flow.top, &Vars::new(), depth + 1, output)?;
        }
    }
    Ok(())
}
