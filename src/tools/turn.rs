//! The calls that end an Architect's or a judge's turn.

use anyhow::{Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Tool};
use crate::protocol::{Duty, Outcome, Plan, Task, Vote};

/// Architect only: submit the plan
#[derive(Deserialize, JsonSchema)]
pub struct Submit {
    tasks: Vec<Task>,
}

impl Tool for Submit {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let Duty::Plan { landed } = &call.gate.assignment.duty else { bail!("refused: only the Architect plans") };
        let (gate, again) = (call.gate, |why| anyhow!("{why}. Submit the whole plan again"));
        let validate = |tasks| Plan::new(tasks, &gate.permit.assigns, landed);
        let tasks = validate(self.tasks).map_err(again)?.into_tasks();
        let reviewed = gate.commons.review(&gate.assignment.agent, tasks, |tasks| Ok(validate(tasks)?.into_tasks()));
        let tasks = reviewed.await?.map_err(|wish| again(format!("The user wants another plan: {wish}")))?;
        call.outcome = Some(Outcome::Plan(validate(tasks).map_err(again)?));
        Ok("Plan accepted.".into())
    }
}

/// Judges only: approve or reject the change
#[derive(Deserialize, JsonSchema)]
pub struct Ballot {
    approve: bool,
    #[serde(default)]
    #[schemars(!default)]
    reason: String,
}

impl Tool for Ballot {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        ensure!(matches!(call.gate.assignment.duty, Duty::Judge { .. }), "refused: only a judge votes");
        ensure!(self.approve || !self.reason.trim().is_empty(), "a no needs a `reason` that the author can act on");
        call.outcome = Some(Outcome::Vote(Vote { approve: self.approve, reason: self.reason }));
        Ok("Vote counted.".into())
    }
}
