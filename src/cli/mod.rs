//! The command line: turns arguments into a project and a command, and an outcome into an exit code.

mod analyze;
mod args;
mod chat;
mod demo;
mod eval;
mod evolve;
mod gateway;
mod history;
mod init;
mod look;
mod manual;
mod provision;
mod setup;
mod tools;
mod work;
mod worker;
mod workflow;

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use args::{Action, Args};

use crate::config::{Dirs, Project, switched_on};
use crate::protocol::{Halt, Shape, clip};
use crate::ui::{Output, tame};

/// The exit code for bad usage or config.
const USAGE: u8 = 2;
/// What a shell reports of a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;
/// The most bytes of an error, which may quote a line of any length.
const MAX_ERROR: usize = 8_000;

/// Runs the program.
pub fn main() -> ExitCode {
    let args = Args::read();
    // Supervisors report a panic as a restart; the default report would only tear the display.
    if !switched_on("DEBUG") {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if tokio::task::try_id().is_none() {
                report(panic);
            }
        }));
    }
    let output = args.output();
    // Handing a request from thread to thread would be much of the time that the gateway adds.
    let workers = if matches!(args.action, Some(Action::Serve(_))) { 1 } else { 2 };
    // The exit code of these is a finding, which a reader that leaves early must not turn into a good one.
    let unheard = if matches!(args.action, Some(Action::Doctor | Action::Eval(eval::Arguments { list: false, .. }))) {
        CLOSED_PIPE
    } else {
        0
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(args, output));
        if let Err(error) = runtime.block_on(crate::telemetry::flush()) {
            output.warn(&error.to_string());
        }
        // Background processes tidy up as their tasks are dropped, but a thread may be reading the terminal for ever.
        runtime.shutdown_timeout(std::time::Duration::from_millis(200));
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) {
            return unheard;
        }
        output.warn(&format!("error: {}", tame(&clip(&format!("{error:#}"), MAX_ERROR))));
        error.downcast_ref::<Halt>().map_or(USAGE, |halt| halt.verdict.exit_code())
    }))
}

async fn dispatch(mut args: Args, output: Output) -> Result<u8> {
    let action = match (args.prompt.take(), args.action.take()) {
        (Some(_), Some(_)) => anyhow::bail!("-p is short for `run`, so it cannot go with another command"),
        (Some(task), None) => Action::Run { task },
        (None, Some(action)) => action,
        (None, None) if args.tui => Action::Dashboard(look::Dashboard::default()),
        (None, None) => Action::Chat { line: None },
    };
    // These need no project, so a broken config does not stand in their way.
    match &action {
        Action::Completions { shell } => return manual::completions(*shell, output).map(|()| 0),
        Action::Man { folder } => return manual::man(folder.as_deref(), output).map(|()| 0),
        Action::Demo { agents, speed } => return demo::demo(*agents, *speed, output).await,
        _ => {}
    }
    let dirs = Dirs::locate()?;
    let load = |root: &Path| Project::load(root, dirs.clone(), args.config.as_deref(), args.settings(&action));
    let mut project = load(&args.directory).or_else(|error| match action {
        // An editor names each session's folder. The others are the ways out of a config that is untrusted or broken.
        Action::Acp | Action::Trust { .. } | Action::Undo { .. } | Action::Journal { .. } => {
            let mut bare = Project::bare(&args.directory, dirs.clone())?;
            bare.config.mode = args.mode().unwrap_or_default();
            Ok(bare)
        }
        _ => Err(error),
    })?;
    let is_work = matches!(action, Action::Chat { .. } | Action::Run { .. } | Action::MultiChat { .. });
    if is_work && init::welcome(&project, output).await? {
        project = load(&args.directory)?;
    }
    let output = Output { palette: project.config.theme, ..output };
    match action {
        Action::Chat { line } => chat::talk(project, line.as_deref(), &args, output).await,
        Action::Run { task } if args.resume_session.is_some() => chat::once(project, &task, &args, output).await,
        _ if args.resume_session.is_some() => anyhow::bail!("--resume-session goes with `chat` or `run`"),
        Action::Run { task } => work::start(project, Shape::Solo, Some(task), None, &args, output).await,
        Action::MultiChat { task, access, .. } => {
            let access = access.url.is_some().then_some(access);
            work::start(project, Shape::Swarm, task, access, &args, output).await
        }
        Action::Worker(arguments) => worker::worker(project, arguments, output).await.map(|()| 0),
        Action::Resume { id, access } => work::resume(project, id.as_deref(), access, args.tui, output).await,
        Action::Dashboard(arguments) => look::dashboard(project, arguments, output).await.map(|()| 0),
        Action::Garden { path } => look::garden(&project, &path, output).map(|()| 0),
        Action::Init { force } => init::init(&project, force, output).await.map(|()| 0),
        Action::Completions { .. } | Action::Man { .. } | Action::Demo { .. } => unreachable!("they need no project"),
        Action::Workflow(arguments) => workflow::workflow(project, arguments, args.tui, output).await,
        Action::Journal { id, prune } => history::journal(&project, id.as_deref(), prune, output).map(|()| 0),
        Action::Analyze { path } => analyze::analyze(project, &path, output).map(|()| 0),
        Action::Lsp { .. } => {
            let (config, flags) = (args.config.as_deref(), args.settings(&action));
            crate::serve::lsp::serve(|folder| match folder.filter(|_| args.directory.as_os_str() == ".") {
                Some(folder) => Project::load(folder, project.dirs.clone(), config, flags.clone()),
                None => Ok(project.clone()),
            })
            .await
        }
        Action::Status => history::status(&project, output).map(|()| 0),
        Action::Undo { id, step, force } => history::undo(&project, id.as_deref(), step, force, output).map(|()| 0),
        Action::Memory { action } => setup::memory(&project, action, output).map(|()| 0),
        Action::Trust { revoke } => setup::trust(&project, revoke, output).map(|()| 0),
        Action::Tools(arguments) => tools::tools(project, arguments, output).await,
        Action::Serve(serve) => serve.run(project, output).await.map(|()| 0),
        Action::Provision(provision) => provision.run(&project, &args, output).await,
        Action::McpServer => crate::serve::mcp::serve(project).await.map(|()| 0),
        Action::Acp => crate::serve::acp::serve(load).await.map(|()| 0),
        Action::Eval(arguments) => eval::eval(project, arguments, output).await,
        Action::Evolve(arguments) => evolve::evolve(project, arguments, args.tui, output).await,
        Action::Improve(arguments) => evolve::improve(project, arguments, args.tui, output).await,
        Action::Config => setup::config(&project, output).map(|()| 0),
        Action::Doctor => setup::doctor(&project, output).await,
        Action::LlmDoctor => setup::llm_doctor(project, output).await.map(|()| 0),
        Action::Engine { list, pull } => setup::engine(&project, list, pull, output).await.map(|()| 0),
    }
}
