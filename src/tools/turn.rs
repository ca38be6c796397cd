//! The calls that end an Architect's or a judge's turn.

use anyhow::{Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::registry::plain;
use super::{Call, Tool};
use crate::protocol::{Duty, Outcome, Plan, Task, Vote};
use crate::safety::{Ruling, judge};

/// Architect only: submit the plan
#[derive(Deserialize, JsonSchema)]
pub struct Submit {
    tasks: Vec<Task>,
}

impl Tool for Submit {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let Duty::Plan { landed } = &call.gate.assignment.duty else { bail!("refused: only the Architect plans") };
        let (gate, again) = (call.gate, |why| anyhow!("{why}. Submit the whole plan again"));
        for check in self.tasks.iter().filter_map(|task| task.check.as_deref()) {
            if let Ruling::Refused(why) = judge(check, &gate.commons.config().safety, &gate.commons.project.root) {
                return Err(again(format!("The check `{check}` is refused: {why}")));
            }
        }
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
    #[serde(deserialize_with = "yes_or_no")]
    approve: bool,
    #[serde(default)]
    #[schemars(!default)]
    reason: String,
}

impl Tool for Ballot {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        ensure!(matches!(call.gate.assignment.duty, Duty::Judge { .. }), "refused: only a judge votes");
        // A no that was sent back for its reasons could end as an abstention, and the change would land.
        let is_bare = !self.approve && self.reason.trim().is_empty();
        let reason = if is_bare { "No reason was given.".into() } else { self.reason };
        call.outcome = Some(Outcome::Vote(Vote { approve: self.approve, reason }));
        Ok("Vote counted.".into())
    }
}

fn yes_or_no<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match plain(&Value::deserialize(deserializer)?).trim().to_lowercase().as_str() {
        "true" | "yes" | "approve" | "approved" | "1" => Ok(true),
        "false" | "no" | "reject" | "rejected" | "0" => Ok(false),
        _ => Err(D::Error::custom("expected true or false")),
    }
}
