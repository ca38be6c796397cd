//! The commands that look around: `dashboard` and `garden`.

use std::time::Duration;

use anyhow::Result;

use crate::config::Project;
use crate::ui::garden::Garden;
use crate::ui::views::{self, Page, Stage, Tape};
use crate::ui::{Output, Progress, Screen};

#[derive(Debug, Default, clap::Args)]
pub struct Dashboard {
    /// The start of a run's id [default: the latest run, and then each new one]
    id: Option<String>,
    /// Play the run from its start. Without a terminal, print its events until it ends
    #[arg(long, visible_alias = "follow")]
    replay: bool,
    /// How many times faster than life to replay [default: 1]
    #[arg(long, value_name = "N", value_parser = speed)]
    speed: Option<f64>,
}

/// Reads a speed, such as `2` or `0.5x`.
pub fn speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.trim_end_matches('x').parse().ok().filter(|speed| (0.01..=1e6).contains(speed));
    speed.ok_or("a speed is a number from 0.01 to 1000000")
}

pub async fn dashboard(project: Project, Dashboard { id, replay, speed }: Dashboard, output: Output) -> Result<()> {
    let replay = speed.or(replay.then_some(1.0));
    let mut tape = Tape::open(&project, id.as_deref(), replay)?;
    if views::fits(output) {
        return Stage::open(project, Page::Dashboard, output)?.watch(tape).await;
    }
    if replay.is_none() {
        return views::print(&project, tape, output);
    }
    let mut progress = Progress::new(output);
    loop {
        tape.rest()?.iter().for_each(|entry| progress.show(entry));
        if !tape.is_live() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

pub fn garden(project: &Project, path: &str, output: Output) -> Result<()> {
    let garden = Garden::survey(project, path)?;
    if output.json {
        return garden.plants.iter().try_for_each(|plant| output.row(plant, ""));
    }
    output.lines(&(), garden.rows(output, Screen::size().0))
}
