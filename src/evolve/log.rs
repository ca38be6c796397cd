//! `.evolution-log.jsonl`: an evolution's record in the project, for people and other programs.

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::protocol::{Generation, Rating};
use crate::safety::Access;
use crate::tools::Commons;

const FILE: &str = ".evolution-log.jsonl";

pub fn start(commons: &Commons, generation: usize) -> Result<()> {
    append(commons, generation, "generation_start", json!({}))
}

pub fn end(commons: &Commons, generation: &Generation) -> Result<()> {
    let Generation { number, fitness, hypotheses } = generation;
    hypotheses.iter().try_for_each(|hypothesis| append(commons, *number, "hypothesis_result", json!(hypothesis)))?;
    let [blooms, frosts] =
        [Rating::Bloom, Rating::Frost].map(|rating| hypotheses.iter().filter(|it| it.rating == rating).count());
    let best = generation.winner().and_then(|winner| winner.fitness).unwrap_or(*fitness);
    append(
        commons,
        *number,
        "generation_end",
        json!({"blooms": blooms, "frosts": frosts, "fitness": best, "fitness_delta": best - fitness}),
    )
}

fn append(commons: &Commons, generation: usize, event: &str, details: Value) -> Result<()> {
    let now = jiff::Timestamp::now().to_string();
    let mut line = json!({"event": event, "generation": generation, "timestamp": now, "run": commons.charter.run});
    details.as_object().into_iter().flatten().for_each(|(key, value)| line[key] = value.clone());
    let path = commons.home().guard.resolve(FILE, Access::Write)?;
    anyhow::ensure!(path.relative() == FILE, "{FILE} is a link; remove it");
    let file = std::fs::File::options().create(true).append(true).open(path.absolute());
    file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        .with_context(|| format!("cannot write {FILE}"))
}
