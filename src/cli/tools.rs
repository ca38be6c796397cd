//! `foxden tools`: lists the tools, shows one, or runs one by hand.

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::config::Project;
use crate::protocol::{Event, Shape, ToolCall, ToolResult, Verdict};
use crate::swarm::{Launch, Run};
use crate::tools::mcp::Servers;
use crate::tools::{Registered, Registry, reference};
use crate::ui::{Output, Progress, Signals, headline};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// NAME shows a tool. NAME and arguments, as one JSON object or as key=value, runs it; so does `run NAME`.
    /// The start of a name will do
    #[arg(value_name = "NAME [ARGUMENTS]")]
    words: Vec<String>,
    /// Print the reference page
    #[arg(long, conflicts_with = "words")]
    markdown: bool,
}

pub async fn tools(project: Project, arguments: Arguments, output: Output) -> Result<u8> {
    let (registry, words) = (Registry::default(), Vec::from_iter(arguments.words.iter().map(String::as_str)));
    let row = |tool: &Registered, text: &str| {
        let Registered { spec, class, listing, .. } = tool;
        let row = json!({
            "name": spec.name, "description": spec.description, "class": class, "listing": listing,
            "schema": spec.parameters,
        });
        output.row(&row, text)
    };
    let servers = Servers::new(&project);
    let name = words.iter().find(|word| !matches!(**word, "run" | "show" | "list")).copied().unwrap_or_default();
    if !arguments.markdown && registry.find(name).is_err() {
        project.warnings.iter().chain(&servers.muster(&registry, name).await).for_each(|text| output.warn(text));
    }
    match words[..] {
        [] if arguments.markdown => {
            let page = reference::page(&registry.all());
            output.row(&json!({"name": "reference", "text": page}), &page)?;
        }
        [] | ["list"] => {
            for tool in registry.all() {
                let summary = headline(&tool.spec.description, 85);
                row(&tool, &format!("{:<24} {:<8} {summary}", tool.spec.name, tool.class.name()))?;
            }
        }
        ["run" | "show"] => bail!("name a tool; `foxden tools` lists them"),
        [name] | ["show", name] => {
            let tool = registry.complete(name)?;
            row(
                &tool,
                &format!("{}\n\nTo run it: foxden tools run {} key=value ...", reference::entry(&tool), tool.spec.name),
            )?;
        }
        ["run", name, ref words @ ..] | [name, ref words @ ..] => {
            let mut launch = Launch::new(project);
            launch.servers = Some(servers);
            return by_hand(launch, &*registry.complete(name)?, words, output).await;
        }
    }
    Ok(0)
}

async fn by_hand(launch: Launch, tool: &Registered, words: &[&str], output: Output) -> Result<u8> {
    let call = ToolCall { id: "call".into(), name: tool.spec.name.clone(), arguments: tool.arguments(words)? };
    let mut run = launch.start(Shape::Desk, &format!("{}, by hand", call.name)).await?;
    let called = attend(&mut run, call, output).await;
    run.close().await?;
    let Some(ToolResult { text, failed, .. }) = called? else { return Ok(Verdict::Interrupted.exit_code()) };
    let code = if failed && text.starts_with("Error: bad arguments") { super::USAGE } else { failed.into() };
    // A closed pipe must not turn a failure into exit 0.
    let _ = output.row(&json!({"name": tool.spec.name, "text": text, "failed": failed}), text.trim_end());
    Ok(code)
}

/// Makes the call and puts its questions to the user. `None` if they interrupt it.
async fn attend(run: &mut Run, call: ToolCall, output: Output) -> Result<Option<ToolResult>> {
    let desk = run.desk("user").by_hand();
    let (mut called, mut signals) = (std::pin::pin!(desk.call(call)), Signals::catch()?);
    let mut progress = Progress::new(output);
    loop {
        tokio::select! {
            result = &mut called => return result.map(Some),
            () = signals.next() => return Ok(None),
            entry = run.next() => match &entry.context("the run ended before the call did")?.event {
                Event::Asked { id, question } => progress.ask(*id, question),
                Event::Note { text } => output.warn(text),
                _ => {}
            },
            Some(answer) = progress.answer() => run.send(answer),
        }
    }
}
