//! `foxden evolve` and `foxden improve`.

use anyhow::{Result, ensure};
use tokio_util::task::AbortOnDropHandle;

use super::work::attend;
use crate::config::{Aim, Mode, Project};
use crate::evolve::{Prospect, lead, weak_spots};
use crate::protocol::{Answer, Command, Event, Halt, Shape, Verdict};
use crate::swarm::{Launch, Run};
use crate::tools::Commons;
use crate::ui::{Output, headline};

#[derive(Debug, clap::Args)]
pub struct Evolve {
    /// What to improve, such as "Make `parse` faster"
    #[arg(
        default_value = "Make the code do better on its measure, with the same behaviour.",
        hide_default_value = true
    )]
    goal: String,
    /// Rounds of hypotheses [default: 3]
    #[arg(long, value_name = "N")]
    generations: Option<usize>,
    /// Hypotheses in each round [default: 4]
    #[arg(long, value_name = "M")]
    population: Option<usize>,
    /// The command that measures a tree, or `eval SCENARIO...` [default: the checks]
    #[arg(long, value_name = "CMD")]
    fitness: Option<String>,
    /// What that command should do [default: time]
    #[arg(long)]
    aim: Option<Aim>,
    /// A glob of the files that may change (repeatable) [default: all code that is not protected]
    #[arg(long, value_name = "GLOB")]
    target: Vec<String>,
    /// Show what would be done, and run nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Improve {
    /// How many of the worst spots the swarm gets
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=16))]
    top: u8,
    /// Only list the weak spots
    #[arg(long)]
    dry_run: bool,
}

pub async fn evolve(mut project: Project, arguments: Evolve, tui: bool, output: Output) -> Result<u8> {
    let Evolve { goal, generations, population, fitness, aim, target, dry_run } = arguments;
    let settings = &mut project.config.evolution;
    (settings.generations, settings.population) =
        (generations.unwrap_or(settings.generations), population.unwrap_or(settings.population));
    (settings.fitness, settings.aim) = (fitness.or(settings.fitness.take()), aim.or(settings.aim));
    if !target.is_empty() {
        (settings.targets, settings.prompt_logic, settings.tool_code, settings.cognitive) =
            (target, vec![], vec![], vec![]);
    }
    let prospect = look(&project, output, async |commons| Prospect::of(commons)).await?;
    if dry_run || project.config.mode == Mode::Plan {
        let Prospect { settings, wish, files } = &prospect;
        let list = |names: &[String]| if names.is_empty() { "none".into() } else { headline(&names.join(", "), 300) };
        let text = format!(
            "Generations: {}\nPopulation: {}\nFitness: {wish}, in {} repeats\nTargets: {}\nFiles that may change: {}\nSettings to tune: {}",
            settings.generations,
            settings.population,
            settings.repeats,
            list(&settings.all_targets()),
            list(files),
            list(&settings.config_keys)
        );
        return output.row(&prospect, &text).map(|()| 0);
    }
    ensure!(git2::Repository::discover(&project.root).is_ok(), "evolve commits to a branch, so run `git init` first");
    let open = !prospect.files.is_empty() || !prospect.settings.config_keys.is_empty();
    ensure!(open, "no file may change: each is protected, or is not among the targets");
    project.warnings.clear();
    carry_on(Launch::new(project).start(Shape::Evolution, &goal).await?, tui, output).await
}

/// Attends an evolution until it ends.
pub async fn carry_on(run: Run, shown: bool, output: Output) -> Result<u8> {
    let _leader = AbortOnDropHandle::new(tokio::spawn(lead(run.commons().clone())));
    attend(run, shown, output).await
}

pub async fn improve(mut project: Project, Improve { top, dry_run }: Improve, tui: bool, output: Output) -> Result<u8> {
    let spots = look(&project, output, async |commons| weak_spots(commons).await).await?;
    for spot in spots.iter().take(16) {
        output.row(spot, &format!("{:>4}  {:<10}  {}", spot.weight, spot.kind, headline(&spot.task, 100)))?;
    }
    if spots.is_empty() {
        output.warn("No weak spot was found.");
    }
    if dry_run || spots.is_empty() {
        return Ok(0);
    }
    let goal = spots.iter().take(top.into()).map(|spot| &*spot.task).collect::<Vec<_>>().join("\n\n");
    project.warnings.clear();
    attend(Launch::new(project).start(Shape::Swarm, &goal).await?, tui, output).await
}

/// Does `work` with a run's services, and leaves no run behind.
async fn look<T>(project: &Project, output: Output, work: impl AsyncFnOnce(&Commons) -> Result<T>) -> Result<T> {
    project.warnings.iter().for_each(|warning| output.warn(warning));
    let mut run = Launch::new(project.clone()).start(Shape::Desk, "a look at the project").await?;
    let commons = run.commons().clone();
    let asked = async {
        while let Some(entry) = run.next().await {
            if let Event::Asked { id, .. } = entry.event {
                run.send(Command::Answer(id, Answer::Nobody));
            }
        }
    };
    let found = tokio::select! {
        found = work(&commons) => found,
        () = asked => Err(Halt { verdict: Verdict::Aborted, reason: "the run ended early".into() }.into()),
    };
    run.close().await.and(found)
}
