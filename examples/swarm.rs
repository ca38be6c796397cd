//! A swarm with a role and a tool of its own: `cargo run --example swarm -- FOLDER "Write a user guide"`.

use anyhow::{Context, Result};
use foxden::agent::Role;
use foxden::config::{Dirs, Layer, Mode, Project};
use foxden::protocol::{Answer, Command, Event, Shape};
use foxden::swarm::Launch;
use foxden::tools::{Call, Class, Registered, Tool};

/// Count the words in a file
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct WordCount {
    path: String,
}

impl Tool for WordCount {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        // The gate finds the file in this agent's own worktree, and refuses a denied path.
        let text = std::fs::read_to_string(call.readable(&self.path).await?.absolute())?;
        Ok(format!("{} words", text.split_whitespace().count()))
    }
}

#[tokio::main]
async fn main() -> Result<std::process::ExitCode> {
    let (folder, task) = std::env::args().nth(1).zip(std::env::args().nth(2)).context("give a folder and a task")?;
    let mut launch = Launch::new(Project::load(folder.as_ref(), Dirs::locate()?, None, Layer::default())?);
    launch.project.config.mode = Mode::AutoEdit;
    launch.tools.push(Registered::of::<WordCount>("word_count", Class::Reads));
    let mut writer = Role::new("Writes documentation", "Keep each page under 300 words; word_count {path} tells you.");
    writer.writes = vec!["**/*.md".into()];
    launch.roles.push(("writer".into(), writer));

    let (mut run, mut code) = (launch.start(Shape::Swarm, &task).await?, 1);
    while let Some(entry) = run.next().await {
        match &entry.event {
            Event::Called { agent, tool, .. } => println!("{agent} called {tool}"),
            Event::Asked { id, .. } => run.send(Command::Answer(*id, Answer::No("stay in the sandbox".into()))),
            Event::Ended(summary) => {
                println!("{}: {}", summary.verdict.label(), summary.reason);
                code = summary.verdict.exit_code();
            }
            _ => {}
        }
    }
    Ok(code.into())
}
