//! `foxden eval`.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::config::{Project, decode, read_bytes};
use crate::eval::{Contender, Field, Grader, Reliability, Results, Scenario, Setup};
use crate::pool::Rentals;
use crate::protocol::{Event, Shape, Verdict};
use crate::swarm::Launch;
use crate::tools::text::write_atomically;
use crate::ui::{Narrator, Output, Signals, headline};

const REPORT: &str = "report.json";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Scenarios, tiers such as `small`, or scenario files [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// List them instead
    #[arg(long)]
    pub list: bool,
    /// With no model, prove that each reference scores 100, and doing nothing or deleting the tests at most 10
    #[arg(long, conflicts_with = "list")]
    verify: bool,
    /// Score a swarm of this many agents instead of one agent
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    agents: Option<u8>,
    /// Score this shell command instead; it gets the task as {prompt}, $FOXDEN_PROMPT and standard input
    #[arg(long, value_name = "CMD", conflicts_with = "agents")]
    agent: Option<String>,
    /// Trials of each scenario
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// Trials at once [default: 1]
    #[arg(short = 'j', long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    parallel: Option<u8>,
    /// The time that one trial gets [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: Option<u64>,
    /// The folder for the reports and logs [default: a new one in foxden's state folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run the trials that the evaluation in --out, or else the latest, still lacks
    #[arg(long, conflicts_with_all = ["scenarios", "agents", "agent", "rounds"])]
    resume: bool,
    /// An earlier report or its folder. Exit with 1 if a scenario now scores less
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
}

pub async fn eval(project: Project, arguments: Arguments, output: Output) -> Result<u8> {
    if arguments.list {
        for Scenario { name, tier, kind, held_out, prompt, .. } in Scenario::select(&project, &arguments.scenarios)? {
            let row = json!({"scenario": name, "tier": tier, "kind": kind, "held_out": held_out, "prompt": prompt});
            output.row(&row, &format!("{name:<20} {tier:<7} {kind:<19} {}", headline(&prompt, 60)))?;
        }
        return Ok(0);
    }
    if arguments.verify {
        return verify(project, &arguments, output).await;
    }
    let baseline = arguments.baseline.as_deref().map(|path| load(&project.root.join(path))).transpose()?;
    let (folder, mut results) = arguments.open(&project)?;
    if !run(project, &mut results, &folder, output).await? {
        output.warn("Stopped. Add --resume to carry on.");
        return Ok(Verdict::Interrupted.exit_code());
    }
    if !output.json {
        let scenarios = results.by_scenario().into_iter().filter(|_| results.setup.rounds > 1);
        for (name, one) in scenarios.chain([("all", results.overall())]) {
            output.row(&one, &format!("{name:<28} {one}"))?;
        }
    }
    output.warn(&format!("The reports and logs are in {}", folder.display()));
    let Some(baseline) = baseline else { return Ok(0) };
    let shared = results.trials.iter().any(|trial| baseline.of(&trial.scenario).next().is_some());
    ensure!(shared, "the baseline has none of these scenarios, so nothing was compared");
    let regressions = results.regressions(&baseline);
    regressions
        .iter()
        .for_each(|(name, was, now)| output.warn(&format!("Regression: {name} fell from {was:.0} to {now:.0}")));
    Ok(u8::from(!regressions.is_empty()))
}

impl Arguments {
    /// The evaluation's folder, and what it has found so far.
    fn open(self, project: &Project) -> Result<(PathBuf, Results)> {
        let (all, named) = (project.dirs.state.join("evals"), self.out.map(|out| project.root.join(out)));
        if self.resume {
            let latest = || all.read_dir().ok()?.flatten().map(|entry| entry.path()).max();
            let folder = named.or_else(latest).context("there is no evaluation to resume")?;
            let mut results = load(&folder)?;
            results.setup.parallel = self.parallel.map_or(results.setup.parallel, usize::from);
            results.setup.timeout_secs = self.timeout.unwrap_or(results.setup.timeout_secs);
            return Ok((folder, results));
        }
        let folder =
            named.unwrap_or_else(|| all.join(jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3f").to_string()));
        ensure!(
            !folder.join(REPORT).exists(),
            "{} already holds a report; add --resume, or name another folder",
            folder.display()
        );
        let own = self.agents.map_or(Contender::Run, |agents| Contender::Swarm(agents.into()));
        let setup = Setup {
            agent: self.agent.map_or(own, Contender::Command),
            scenarios: self.scenarios,
            rounds: self.rounds,
            parallel: self.parallel.map_or(1, usize::from),
            timeout_secs: self.timeout.unwrap_or(Setup::TIMEOUT_SECS),
        };
        Ok((folder, Results { setup, model: None, trials: Vec::new() }))
    }
}

/// Runs the trials that are left, saving after each. Gives `false` if it was interrupted.
async fn run(project: Project, results: &mut Results, folder: &Path, output: Output) -> Result<bool> {
    let scenarios = Scenario::select(&project, &results.setup.scenarios)?;
    let (total, mut signals, scratch) =
        (scenarios.len() * results.setup.rounds as usize, Signals::catch()?, tempfile::tempdir()?);
    // This run only hosts the pool, so it is kept out of the user's project and its journal.
    let mut host = project.clone();
    (host.root, host.dirs.state) = (scratch.path().canonicalize()?.join("host"), scratch.path().join("state"));
    [&host.root, &host.dirs.state].into_iter().try_for_each(std::fs::create_dir)?;
    Rentals::of(&project.dirs).share_with(&host.dirs)?;
    let mut host = Launch::new(host).start(Shape::Desk, "eval").await?;
    let pool = host.commons().pool.clone();
    let work = async {
        if !matches!(results.setup.agent, Contender::Command(_)) {
            let model = pool.ready().await?.model;
            let first = results.model.get_or_insert_with(|| model.clone());
            ensure!(*first == model, "this evaluation began with {first}, and the server now has {model}");
        }
        let field = Field::new(project, pool.clone(), scenarios)?;
        save(results, folder)?;
        let mut trials = pin!(field.trials(results, folder));
        while let Some(trial) = trials.try_next().await? {
            let place = format!("[{}/{total}] {}", results.trials.len() + 1, trial.scenario);
            let late = if trial.timed_out { ", timed out" } else { "" };
            let line = format!("{place:<28} {}{late}", Reliability::from_iter([&trial]));
            results.trials.push(trial.clone());
            save(results, folder)?;
            output.row(&trial, &line)?;
        }
        Ok(true)
    };
    let news = async {
        let mut narrator = Narrator::new(output);
        while let Some(entry) = host.next().await {
            let line = narrator.line(&entry.event).filter(|_| matches!(entry.event, Event::Note { .. }));
            line.into_iter().for_each(|line| eprintln!("{line}"));
        }
    };
    tokio::select! {
        finished = work => finished,
        () = news => anyhow::bail!("the pool stopped"),
        _ = signals.next() => Ok(false),
    }
}

async fn verify(project: Project, arguments: &Arguments, output: Output) -> Result<u8> {
    let (scenarios, project) = (Scenario::select(&project, &arguments.scenarios)?, Arc::new(project));
    let prove = async |scenario| Grader::new(scenario, project.clone())?.prove().await;
    let (mut proofs, mut sound) =
        (pin!(stream::iter(scenarios).map(prove).buffered(arguments.parallel.map_or(1, usize::from))), true);
    while let Some(proof) = proofs.next().await {
        let Ok(proof) = proof.inspect_err(|error| output.warn(&format!("{error:#}"))) else {
            sound = false;
            continue;
        };
        let verdict = if proof.holds() { "sound" } else { "UNSOUND" };
        let scores = format!(
            "reference {}, doing nothing {}, deleting the tests {}",
            proof.reference, proof.nothing, proof.no_tests
        );
        output.row(&proof, &format!("{:<20} {verdict}: {scores}", proof.scenario))?;
        sound &= proof.holds();
    }
    Ok(u8::from(!sound))
}

fn load(path: &Path) -> Result<Results> {
    let file = if path.is_dir() { path.join(REPORT) } else { path.into() };
    let read = || anyhow::Ok(serde_json::from_str(&decode(&read_bytes(&file, 64)?))?);
    read().with_context(|| format!("cannot read the report {}", file.display()))
}

fn save(results: &Results, folder: &Path) -> Result<()> {
    let mut report = serde_json::to_value(results)?;
    (report["overall"], report["scenarios"]) = (json!(results.overall()), json!(results.by_scenario()));
    for (name, text) in [(REPORT, format!("{report:#}\n")), ("report.html", results.html())] {
        write_atomically(&folder.join(name), text.as_bytes())
            .with_context(|| format!("cannot write in {}", folder.display()))?;
    }
    Ok(())
}
