//! The views that fill the terminal: the swarm, the dashboard, and the pages behind them.
//!
//! A scene folds events into facts, panels put those into rows, and a [`View`] lays the panels out and takes keys. None
//! of that does I/O. A [`Stage`] holds the terminal, and feeds the view from a run or from a [`Tape`] of the journal.

mod draw;
mod pager;
mod panels;
mod review;
mod scene;
mod stage;
mod tape;
mod view;

use anyhow::Result;
use panels::Panels;
use ratatui::text::Line;
use scene::Scene;
use serde_json::json;
pub use stage::Stage;
pub use tape::Tape;
pub use view::{Act, Page, View};

use super::garden::Garden;
use super::text::{Rows, hang};
use super::{Output, Screen, Tone};
use crate::config::Project;
use crate::protocol::Summary;
use crate::swarm::Run;

/// Whether a view can be shown.
pub fn fits(output: Output) -> bool {
    !output.json && Screen::is_available()
}

/// Shows `run` in the swarm view until it ends. It takes the terminal, which no other [`Screen`] may hold.
///
/// The user can approve the plan if the run's [`Launch`](crate::swarm::Launch) had `reviews_plans`.
pub async fn attend(run: Run, output: Output) -> Result<Summary> {
    let mut stage = Stage::open(Project::clone(&run.commons().project), Page::Swarm, output)?;
    let summary = stage.attend(run).await?;
    stage.linger().await.map(|()| summary)
}

/// Prints the dashboard as it stands, for want of a terminal.
pub fn print(project: &Project, mut tape: Tape, output: Output) -> Result<()> {
    const WIDTH: usize = 120;
    const MESSAGES: usize = 20;
    let (mut scene, garden, theme) = (Scene::default(), Garden::survey(project, ".")?, output.theme());
    tape.rest()?.iter().for_each(|entry| scene.apply(entry, output));
    if scene.summary.is_none() && !tape.is_live() {
        scene.stop("cut off");
    }
    let panels = Panels { scene: &scene, theme };
    let sections = [
        ("Status", [vec![panels::first_line(&scene.goal).into()], panels.status(WIDTH)].concat()),
        ("Token budget", panels.budget(WIDTH)),
        ("Agents", panels.agents(&scene.roll(), None, WIDTH)),
        ("Tasks", scene.tasks.iter().map(|job| panels.task(job)).collect()),
        ("Consensus", panels.latest(&scene.consensus, WIDTH, MESSAGES)),
        ("Messages", panels.latest(&scene.timeline, WIDTH, MESSAGES)),
        ("Garden", garden.sketch(theme, WIDTH / 2)),
    ];
    let section = |(title, rows): (&str, Rows)| {
        [vec![Line::default(), theme.span(Tone::Accent, title).into()], hang("  ".into(), &rows, WIDTH)].concat()
    };
    let lines: Vec<Line> =
        sections.into_iter().filter(|(_, rows)| !rows.is_empty()).flat_map(section).skip(1).collect();
    let mut row = json!(scene);
    (row["live"], row["garden"]) = (tape.is_live().into(), json!(garden.plants));
    output.lines(&row, lines)
}
