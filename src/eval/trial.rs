//! Lets an agent loose on scenarios, each time in a scratch repository.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::{Stream, StreamExt, stream};
use tempfile::TempDir;

use super::grade::POINTS;
use super::scenario::{Files, lay_out};
use super::{Contender, Grader, Results, Scenario, Trial};
use crate::config::{Dirs, Mode, Project, read_text};
use crate::pool::Pool;
use crate::protocol::{Answer, Command, Event, Halt, Shape, Usage, Verdict};
use crate::safety::watched;
use crate::swarm::Launch;

/// The most new files that are read back from an agent's tree.
const MAX_FILES: usize = 1_000;

/// The scenarios of an evaluation, and the settings and pool that foxden meets them with.
pub struct Field {
    project: Arc<Project>,
    pool: Pool,
    graders: Vec<Grader>,
}

impl Field {
    /// Trials under the settings of `project`, whose requests all take turns in `pool`.
    pub fn new(project: Project, pool: Pool, scenarios: Vec<Scenario>) -> Result<Self> {
        let project = Arc::new(project);
        let graders = scenarios.into_iter().map(|scenario| Grader::new(scenario, project.clone()));
        Ok(Self { graders: graders.collect::<Result<_>>()?, project, pool })
    }

    /// The trials that `results` lacks, as they finish. What each agent said is kept in the folder `logs`.
    pub fn trials<'a>(&'a self, results: &Results, logs: &'a Path) -> impl Stream<Item = Result<Trial>> + use<'a> {
        let setup = results.setup.clone();
        let all = (1..=setup.rounds).flat_map(|round| self.graders.iter().map(move |grader| (grader, round)));
        let left: Vec<_> = all
            .filter(|(grader, round)| results.of(&grader.scenario.name).all(|trial| trial.round != *round))
            .collect();
        let timeout = Duration::from_secs(setup.timeout_secs);
        stream::iter(left)
            .map(move |(grader, round)| self.trial(grader, round, setup.agent.clone(), timeout, logs))
            .buffer_unordered(setup.parallel)
    }

    async fn trial(
        &self,
        grader: &Grader,
        round: u32,
        agent: Contender,
        timeout: Duration,
        logs: &Path,
    ) -> Result<Trial> {
        let Scenario { name, prompt, files, .. } = &grader.scenario;
        grader.standard().await?;
        let scratch = TempDir::new()?;
        let root = scratch.path().canonicalize()?.join("project");
        lay_out(&root, files)?;
        commit_all(&root)?;
        let (mut log, started) = (File::create(logs.join(format!("{name}-{round}.log")))?, Instant::now());
        let mut usage = None;
        let work = async {
            match &agent {
                Contender::Command(command) => other_agent(command, &grader.scenario, &root, &log).await,
                Contender::Run => self.own_agent(None, prompt, &root, &mut log, usage.insert(Usage::default())).await,
                Contender::Swarm(agents) => {
                    self.own_agent(Some(*agents), prompt, &root, &mut log, usage.insert(Usage::default())).await
                }
            }
        };
        let ended = tokio::time::timeout(timeout, work).await.ok().transpose()?;
        let seconds = started.elapsed().as_millis() as f64 / 1000.0;
        let [hidden, visible] = grader.grade(&read_back(&root, files)).await?;
        let exit = POINTS[2] * u32::from(ended == Some(true));
        let (scenario, score, timed_out) = (name.clone(), hidden + visible + exit, ended.is_none());
        Ok(Trial {
            scenario,
            round,
            score,
            rating: super::results::rating(score.into()),
            hidden,
            visible,
            exit,
            timed_out,
            seconds,
            usage,
        })
    }

    /// Runs one agent, or a swarm of so many, and says whether foxden would have exited with 0.
    async fn own_agent(
        &self,
        swarm: Option<usize>,
        prompt: &str,
        root: &Path,
        log: &mut File,
        usage: &mut Usage,
    ) -> Result<bool> {
        let mut project = Project::clone(&self.project);
        (project.root, project.dirs) = (root.into(), Dirs { state: root.with_file_name("state"), ..project.dirs });
        // The user's checks, hooks and set-up are about their own project.
        let config = &mut project.config;
        (config.checks, config.hooks, config.mcp, config.swarm.setup) = Default::default();
        (config.mode, config.swarm.agents) = (Mode::AutoEdit, swarm.unwrap_or(config.swarm.attempts));
        let mut launch = Launch::new(project);
        launch.pool = Some(self.pool.clone());
        let (mut run, mut clean) = (launch.start(swarm.map_or(Shape::Solo, |_| Shape::Swarm), prompt).await?, false);
        while let Some(entry) = run.next().await {
            match &entry.event {
                Event::Streamed { .. } => continue,
                Event::Asked { id, .. } => {
                    run.send(Command::Answer(*id, Answer::No("Nobody is here to allow it.".into())))
                }
                Event::Replied { reply, .. } | Event::Sampled { reply, .. } => *usage += reply.usage,
                // That is no measure of the model.
                Event::Ended(summary) if matches!(summary.verdict, Verdict::Unreachable | Verdict::NeedsConsent) => {
                    bail!(Halt { verdict: summary.verdict, reason: summary.reason.clone() })
                }
                Event::Ended(summary) => clean = summary.verdict.exit_code() == 0,
                _ => {}
            }
            writeln!(log, "{}", serde_json::to_string(&entry)?)?;
        }
        Ok(clean)
    }
}

/// Runs the user's own command, outside the sandbox, and says whether it exited with 0.
async fn other_agent(command: &str, scenario: &Scenario, root: &Path, log: &File) -> Result<bool> {
    let script =
        re!(r#"'\{prompt\}'|"\{prompt\}"|\{prompt\}"#).replace_all(command, regex::NoExpand(r#""$FOXDEN_PROMPT""#));
    let mut shell = tokio::process::Command::from(watched(":"));
    shell
        .args(["sh", "-c", r#"printf '%s\n' "$FOXDEN_PROMPT" | sh -c "$0""#, &script])
        .env("FOXDEN_PROMPT", scenario.prompt.trim());
    shell.current_dir(root).stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let mut child = shell.spawn()?;
    let _lifeline = child.stdin.take();
    let status = child.wait().await?;
    if matches!(status.code(), Some(126 | 127)) && read_back(root, &scenario.files) == scenario.files {
        bail!("the agent `{command}` cannot be started; it runs in a scratch folder, so give its full path");
    }
    Ok(status.success())
}

fn commit_all(root: &Path) -> Result<()> {
    let repository = git2::Repository::init(root)?;
    let mut index = repository.index()?;
    index.add_all(["*"], git2::IndexAddOption::FORCE, None)?;
    index.write()?;
    let (tree, author) =
        (repository.find_tree(index.write_tree()?)?, git2::Signature::now("foxden", "foxden@localhost")?);
    repository
        .commit(Some("HEAD"), &author, &author, "Start", &tree, &[])
        .map(drop)
        .context("cannot commit the scenario")
}

/// The text files under `root`: those that were `given`, and new ones that git would add. A link could lead to the
/// hidden tests, so none is followed.
fn read_back(root: &Path, given: &Files) -> Files {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.filter_entry(|entry| !["target", "node_modules"].iter().any(|built| entry.file_name() == *built));
    let found = walk.build().flatten().take(MAX_FILES).map(ignore::DirEntry::into_path);
    let plain = |path: &PathBuf| path.is_file() && path.canonicalize().is_ok_and(|real| real == *path);
    let read = |path: PathBuf| Some((path.strip_prefix(root).ok()?.to_str()?.into(), read_text(&path).ok()?));
    given.keys().map(|path| root.join(path)).chain(found).filter(plain).filter_map(read).collect()
}
