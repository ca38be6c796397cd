//! The commands that set agents to work, and the loop that attends a run until it ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::args::Args;
use crate::cluster::{Access, Dispatcher};
use crate::config::{Project, read_bytes, read_input, read_line};
use crate::journal::Store;
use crate::pool::Engine;
use crate::protocol::{Command, Event, Image, Shape, Verdict};
use crate::swarm::{Launch, Remote, Run};
use crate::ui::views::{self, Page, Stage};
use crate::ui::{Output, Progress, Signals};

/// The most MiB of all the pictures of a task.
const MAX_IMAGES: u64 = 64;
const NO_COMMANDS: &str = "A swarm takes goals, and /quit. `foxden chat` has the other commands.";

/// Works on `task`, or else on one goal after another. With `access` to a broker, its workers do the writing.
pub async fn start(
    mut project: Project,
    shape: Shape,
    task: Option<String>,
    access: Option<Access>,
    args: &Args,
    output: Output,
) -> Result<u8> {
    let remote = remote(access, &mut project).await?;
    let (task, images) = (task.as_deref().map(self::task).transpose()?, images(&args.image)?);
    let choices = args.interview.is_wanted().then(|| args.interview.hold(&project.root, output)).transpose()?;
    let shown = (args.tui || task.is_none()) && views::fits(output);
    let engine = Engine::default();
    let launch = async |goal: &str| {
        let mut launch = Launch::new(project.clone());
        (launch.images, launch.reviews_plans, launch.remote) = (images.clone(), shown, remote.clone());
        let choices = choices.as_deref().filter(|_| !goal.trim().is_empty()).unwrap_or_default();
        launch.engine = engine.clone();
        launch.start(shape, &format!("{}\n\n{choices}", goal.trim_end())).await
    };
    match task {
        Some(task) => attend(launch(&task).await?, shown, output).await,
        None if shown => typed_goals(Stage::open(project.clone(), Page::Swarm, output)?, launch, output).await,
        None => piped_goals(launch, output).await,
    }
}

async fn remote(access: Option<Access>, project: &mut Project) -> Result<Option<Arc<dyn Remote>>> {
    let Some(access) = access else { return Ok(None) };
    Ok(Some(Arc::new(Dispatcher::new(access.connect(project).await?))))
}

/// The task that an argument gives.
pub fn task(argument: &str) -> Result<String> {
    if argument == "-" { read_input() } else { Ok(argument.into()) }
}

pub fn images(paths: &[PathBuf]) -> Result<Vec<Image>> {
    let bytes: u64 = paths.iter().flat_map(|path| path.metadata()).map(|metadata| metadata.len()).sum();
    ensure!(bytes <= MAX_IMAGES << 20, "pictures may have {} MiB each, and {MAX_IMAGES} in all", Image::MAX_MIB);
    paths.iter().map(|path| image(path).with_context(|| format!("cannot use {}", path.display()))).collect()
}

/// The reports come when the view has closed, so that they stay on the screen.
async fn typed_goals(mut stage: Stage, launch: impl AsyncFn(&str) -> Result<Run>, output: Output) -> Result<u8> {
    let mut summaries = Vec::new();
    let worked = async {
        let mut notice = "";
        while let Some(goal) = stage.goal(notice).await?.filter(|goal| !is_farewell(goal)) {
            notice = if is_command(&goal) { NO_COMMANDS } else { "" };
            if notice.is_empty() {
                summaries.push(stage.attend(launch(&goal).await?).await?);
            }
        }
        Ok(if stage.is_closing() { Verdict::Interrupted.exit_code() } else { 0 })
    };
    let code = worked.await;
    drop(stage);
    summaries.iter().for_each(|summary| drop(output.summary(summary)));
    code
}

/// A goal on each line. A failure decides the exit code, and a run that could be resumed ends the list.
async fn piped_goals(launch: impl AsyncFn(&str) -> Result<Run>, output: Output) -> Result<u8> {
    let (mut signals, mut code) = (Signals::catch()?, 0);
    while code <= Verdict::Failed.exit_code() {
        let line = tokio::select! {
            line = tokio::task::spawn_blocking(read_line) => line??,
            () = signals.next() => return Ok(Verdict::Interrupted.exit_code()),
        };
        let Some(line) = line else { break };
        match line.trim() {
            goal if is_farewell(goal) => break,
            "" => {}
            goal if is_command(goal) => output.warn(NO_COMMANDS),
            goal => code = code.max(attend(launch(goal).await?, false, output).await?),
        }
    }
    Ok(code)
}

fn is_command(line: &str) -> bool {
    re!(r"^/[a-z]+$").is_match(line)
}

fn is_farewell(line: &str) -> bool {
    matches!(line.trim_start_matches('/'), "quit" | "exit")
}

pub async fn resume(mut project: Project, id: Option<&str>, access: Access, tui: bool, output: Output) -> Result<u8> {
    let record = Store::open(&project.state())?.find(id)?;
    // What failed a workflow's step is often outside it, and may have been put right since.
    let may_retake = |verdict| verdict == Verdict::Failed && record.charter.shape == Shape::Workflow;
    let has_writers = record.summary.as_ref().is_none_or(|summary| !summary.has_landed_all());
    if let Some(summary) = record.summary.filter(|summary| !summary.verdict.resumable() && !may_retake(summary.verdict))
    {
        output.warn(&format!("Run {} has already ended; there is nothing to resume.", summary.run));
        // A closed pipe must not turn a failed run into exit 0.
        let _ = output.summary(&summary);
        return Ok(summary.verdict.exit_code());
    }
    let access = record
        .charter
        .broker
        .clone()
        .filter(|_| has_writers)
        .map(|url| Access { url: access.url.or(Some(url)), ..access });
    let (remote, shown) = (remote(access, &mut project).await?, tui && views::fits(output));
    let mut launch = Launch::new(project);
    (launch.reviews_plans, launch.remote) = (shown, remote);
    let run = launch.resume(&record.charter.run).await?;
    match record.charter.shape {
        Shape::Evolution => super::evolve::carry_on(run, shown, output).await,
        _ => attend(run, shown, output).await,
    }
}

/// Follows `run` to its end: `shown` in the swarm view, or else line by line.
pub async fn attend(mut run: Run, shown: bool, output: Output) -> Result<u8> {
    if shown && views::fits(output) {
        let summary = views::attend(run, output).await?;
        let _ = output.summary(&summary);
        return Ok(summary.verdict.exit_code());
    }
    let mut signals = Signals::catch()?;
    let (mut progress, mut stopping, mut code) = (Progress::new(output), false, Verdict::Aborted.exit_code());
    loop {
        tokio::select! {
            entry = run.next() => {
                let Some(entry) = entry else { return Ok(code) };
                progress.show(&entry);
                match &entry.event {
                    Event::Asked { id, question } => progress.ask(*id, question),
                    Event::Ended(summary) => code = summary.verdict.exit_code(),
                    _ => {}
                }
            }
            Some(answer) = progress.answer() => run.send(answer),
            () = signals.next() => {
                // A second signal does not wait for the run to tidy up. The journal has all that `resume` needs.
                if std::mem::replace(&mut stopping, true) {
                    return Ok(Verdict::Interrupted.exit_code());
                }
                run.send(Command::Interrupt);
            }
        }
    }
}

fn image(path: &Path) -> Result<Image> {
    Image::of_file(&read_bytes(path, Image::MAX_MIB)?)
}
