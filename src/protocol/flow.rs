//! A workflow that has been checked. It is journaled with its run, so `resume` does not read the file again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Shape;

/// Variables by name.
pub type Vars = BTreeMap<String, String>;

/// A workflow. Most of its text is a template, in which `${name}` stands for a variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// What it is called.
    pub name: String,
    /// The values that it starts with.
    pub inputs: Vars,
    /// A template for each of its results.
    pub outputs: Vars,
    /// Its steps by id, nested ones too.
    pub steps: BTreeMap<String, Arc<Step>>,
    /// The steps that no other runs, each after those that it waits for.
    pub top: Vec<String>,
}

/// One step of a [`Flow`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Its type, as the file has it.
    pub kind: String,
    /// What it does.
    pub action: Act,
    /// The top steps that must end first.
    pub after: Vec<String>,
    /// It is skipped unless one step of each list has run.
    pub needs: Vec<Vec<String>>,
    /// The variables in its templates.
    pub reads: Vec<String>,
    /// Whether its failure stops the workflow.
    pub required: bool,
    /// The seconds to wait before each further attempt.
    pub retries: Vec<f64>,
    /// Seconds for one attempt.
    pub timeout_secs: Option<u64>,
}

/// What a [`Step`] does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's line explains its fields")]
pub enum Act {
    /// Calls a tool, which for a `shell` step is `shell_exec`.
    Tool { name: String, args: Map<String, Value> },
    /// Asks the model once, with no tools.
    Llm { prompt: String, system: String, model: Option<String> },
    /// Gives `goal` to a run of its own, with these settings in place of the usual ones.
    Team { shape: Shape, goal: String, role: Option<String>, agents: Option<usize>, checks: Vec<String> },
    /// Asks the user for the value of `var`.
    Input { prompt: String, var: String, default: Option<String> },
    /// Waits for `secs`, or else for the user's yes.
    Pause { message: String, secs: Option<f64> },
    /// Gives `value`, and puts it in `var`.
    Set { var: Option<String>, value: String },
    /// Unless `test` holds, ends as `violation` with `message`.
    Guard { test: Test, violation: Ending, message: String },
    /// Runs one of two lists of steps.
    If { test: Test, then: Vec<String>, otherwise: Vec<String> },
    /// Runs `body` with each of `items` as `var`.
    Loop { var: String, items: Items, body: Vec<String> },
    /// Runs `body` until `test` holds. After `most` passes it fails, unless it `continues`.
    Until { test: Test, body: Vec<String>, most: usize, continues: bool },
    /// Runs another workflow with these `inputs`, and takes up its outputs as variables.
    Sub { flow: Arc<Flow>, inputs: Vars },
}

impl Act {
    /// The steps of the same workflow that it runs.
    pub fn members(&self) -> impl Iterator<Item = &String> {
        let lists: [&[String]; 2] = match self {
            Self::If { then, otherwise, .. } => [then, otherwise],
            Self::Loop { body, .. } | Self::Until { body, .. } => [body, &[]],
            _ => [&[], &[]],
        };
        lists.into_iter().flatten()
    }

    /// The variable that gets its output, besides the one named by its id.
    pub fn var(&self) -> Option<&String> {
        if let Self::Input { var, .. } | Self::Set { var: Some(var), .. } = self { Some(var) } else { None }
    }
}

/// What a loop goes through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Items {
    /// These.
    List(Vec<String>),
    /// A JSON array, or lines, or what is between commas.
    Text(String),
}

/// A condition. It is parsed before any value is known, so no value is ever taken for an operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// One of them holds.
    Any(Vec<Test>),
    /// All of them hold.
    All(Vec<Test>),
    /// It does not hold.
    Not(Box<Test>),
    /// The step with this id went well.
    Success(String),
    /// The step with this id failed.
    Failed(String),
    /// This variable has a value.
    Defined(String),
    /// The template gives something other than nothing, `0`, `false` or `no`.
    Holds(String),
    /// The two templates give the same text.
    Equal(String, String),
    /// The first gives the smaller number.
    Less(String, String),
    /// The first gives text that has the second in it.
    Contains(String, String),
}

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It did its work.
    Done,
    /// The workflow goes on, but the user should know.
    Warned,
    /// It did not run, since a step that it depends on did not.
    Skipped,
    /// It may go better another time.
    Failed,
    /// A guardrail or the user said no, which is not tried again.
    Blocked,
}

impl Ending {
    /// Whether it stops a workflow that requires the step.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Blocked)
    }
}

/// Whether `name` is that of `step`, or of a step or an agent that runs in it.
pub fn is_within(name: &str, step: &str) -> bool {
    name.strip_prefix(step).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '[']))
}

/// Replaces each `${name}` for which `value` gives something. `value` also gets the text so far. `$${` is a plain `${`.
pub fn expand(template: &str, mut value: impl FnMut(&str, &str) -> Option<String>) -> String {
    let reference = re!(r"\$(\$)?\{(?:inputs\.|steps\.)?([A-Za-z_0-9][\w.-]*?)(?:\.output|\.stdout)?\}");
    let (mut text, mut done) = (String::new(), 0);
    for found in reference.captures_iter(template) {
        let whole = found.get_match();
        text += &template[std::mem::replace(&mut done, whole.end())..whole.start()];
        text += &match found.get(1) {
            Some(_) => whole.as_str()[1..].into(),
            None => value(&found[2], &text).unwrap_or_else(|| whole.as_str().into()),
        };
    }
    text + &template[done..]
}

/// `template` with the values of `vars` in it. A value is never searched for more variables.
pub fn fill(template: &str, vars: &Vars) -> String {
    expand(template, |name, _| vars.get(name).cloned())
}
