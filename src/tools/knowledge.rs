//! What an agent remembers: for the rest of its task, and for the project's later runs.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Class, Registered, Tool, listing};
use crate::config::Mode;
use crate::journal::MemoryKind;
use crate::supervise::blocking;

/// The tool whose latest result outlives every compaction.
pub const WORKING_MEMORY: &str = "working_memory";

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Notes>(WORKING_MEMORY, Class::Reads),
        Registered::of::<Query>("knowledge_query", Class::Reads),
        Registered::of::<Add>("knowledge_add", Class::Changes),
        Registered::of::<Forget>("knowledge_forget", Class::Changes),
    ]
}

/// Replace your notes on this task (plan, hypothesis, open questions, facts). They are kept when history is shortened
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Notes {
    plan: Option<String>,
    hypothesis: Option<String>,
    questions: Option<Vec<String>>,
    facts: Option<Vec<String>>,
}

impl Tool for Notes {
    async fn run(self, _: &mut Call<'_>) -> Result<String> {
        let [questions, facts] = [self.questions, self.facts].map(|items| items.map(|items| items.join("; ")));
        let parts =
            [("Plan", self.plan), ("Hypothesis", self.hypothesis), ("Open questions", questions), ("Facts", facts)];
        let notes: String =
            parts.into_iter().filter_map(|(title, text)| Some(format!("\n{title}: {}", text?))).collect();
        ensure!(!notes.is_empty(), "give a `plan` or a `hypothesis`, or a list of `questions` or `facts`");
        Ok(format!("Your working memory:{notes}"))
    }
}

/// Recall lessons, preferences and facts from the memory of earlier runs in this project
#[derive(Deserialize, JsonSchema)]
struct Query {
    query: String,
}

impl Tool for Query {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let found = blocking(|| call.gate.commons.memory.recall(&self.query, call.room()))?;
        Ok(listing::all(found, "Nothing is remembered about that."))
    }
}

/// Remember one short lesson, user preference or project fact in the memory for later runs
#[derive(Deserialize, JsonSchema)]
struct Add {
    text: String,
    /// fact, lesson or preference
    #[serde(default)]
    #[schemars(with = "String")]
    kind: MemoryKind,
}

impl Tool for Add {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        may_change_memory(call, "remember this for later runs", &self.text).await?;
        let commons = &call.gate.commons;
        let id = blocking(|| commons.memory.add(self.kind, &commons.masker.mask(&self.text)))?;
        Ok(format!("Remembered as {id}."))
    }
}

/// Forget a memory that is wrong or out of date
#[derive(Deserialize, JsonSchema)]
struct Forget {
    /// The number that knowledge_query shows
    id: i64,
}

impl Tool for Forget {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let memory = &call.gate.commons.memory;
        let known = blocking(|| memory.list())?.into_iter().find(|known| known.id == self.id);
        let known = known.with_context(|| format!("there is no memory {}", self.id))?;
        may_change_memory(call, "forget this", &known.text).await?;
        blocking(|| memory.forget(self.id))?;
        Ok("Forgotten.".into())
    }
}

/// Memory outlasts a worktree and goes into later prompts, so it is asked about like an edit of the user's own tree.
async fn may_change_memory(call: &Call<'_>, action: &str, text: &str) -> Result<()> {
    call.may_change()?;
    if call.gate.commons.mode() != Mode::Normal {
        return Ok(());
    }
    call.gate.ask(action, text, Some("change the project's memory".into()), "pass -y or `-m auto-edit`").await
}
