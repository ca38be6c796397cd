//! The `worker` command.

use std::pin::pin;

use anyhow::Result;
use tokio::sync::mpsc;

use crate::cluster::{Access, Worker};
use crate::config::Project;
use crate::ui::{Narrator, Output, Signals};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    access: Access,
    /// The most tasks at work at once, up to 64 [default: 4]
    #[arg(short = 'n', long = "agents", alias = "tasks", value_name = "N")]
    pub agents: Option<u32>,
    /// What runs call this worker [default: the machine's name and the process's id]
    #[arg(long, env = "FOXDEN_WORKER_NAME")]
    name: Option<String>,
}

/// Works for the runs on a broker, until a signal comes.
pub async fn worker(mut project: Project, arguments: Arguments, output: Output) -> Result<()> {
    let ((front_end, mut events), mut narrator) = (mpsc::unbounded_channel(), Narrator::new(output));
    let mut work = pin!(async {
        let broker = arguments.access.connect(&mut project).await?;
        let worker = Worker::new(project, broker, arguments.name.as_deref(), front_end).await?;
        worker.serve(Signals::catch()?.next()).await
    });
    loop {
        tokio::select! {
            biased;
            Some(entry) = events.recv() => match narrator.line(&entry.event) {
                _ if output.json => drop(output.row(&entry, "")),
                line => line.iter().for_each(|line| output.warn(&console::strip_ansi_codes(line))),
            },
            ended = &mut work => return ended,
        }
    }
}
