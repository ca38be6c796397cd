//! Every tool, and how a model finds those that its prompt does not list.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, bail};
use dashmap::DashMap;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Call, files, finder, knowledge, search, shell, turn};
use crate::protocol::{ToolCall, ToolSpec};

/// The tools that prompts list.
static LISTED: LazyLock<Vec<Arc<Registered>>> = LazyLock::new(|| {
    use Class::{Changes, Reads};
    let tools = [
        Registered::of::<files::Read>("file_read", Reads).listed(Listing::Always),
        Registered::of::<files::Write>("file_write", Changes).listed(Listing::Always),
        Registered::of::<files::Edit>("file_edit", Changes).listed(Listing::Always),
        Registered::of::<shell::Exec>("shell_exec", Changes).listed(Listing::Always),
        Registered::of::<search::Grep>("grep_search", Reads).listed(Listing::Always),
        Registered::of::<finder::Search>("tool_search", Reads).listed(Listing::Always),
        Registered::of::<Indirect>(INDIRECT, Changes).listed(Listing::Always),
        Registered::of::<turn::Submit>("plan_submit", Reads).listed(Listing::InSwarms),
        Registered::of::<turn::Ballot>("vote", Reads).listed(Listing::InSwarms),
    ];
    tools.map(Arc::new).into()
});

/// The other built-in tools, a family to a line. A run that never looks for one never makes their schemas.
static UNLISTED: LazyLock<Vec<Arc<Registered>>> = LazyLock::new(|| {
    let mut tools = Vec::new();
    tools.extend(super::code::tools());
    tools.extend(super::lsp::tools());
    tools.extend(super::folders::tools());
    tools.extend(super::edits::tools());
    tools.extend(super::programs::tools());
    tools.extend(super::github::tools());
    tools.extend(knowledge::tools());
    tools.extend(super::ask::tools());
    tools.extend(super::process::tools());
    tools.extend(super::web::tools());
    tools.extend(super::browser::tools());
    tools.extend(super::desktop::tools());
    tools.extend(super::visual::tools());
    tools.into_iter().map(Arc::new).collect()
});

const INDIRECT: &str = "tool_call";

/// A tool's arguments, and what it does with them.
pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    /// Gives what the model is told. So does an error, unless it is a [`Halt`](crate::protocol::Halt).
    fn run(self, call: &mut Call<'_>) -> impl Future<Output = Result<String>> + Send;
}

/// When a tool takes up room in the prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    /// In every run.
    Always,
    /// In runs with an Architect and judges.
    InSwarms,
    /// Never: `tool_search` finds it.
    OnSearch,
}

/// The most that a tool does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// It changes nothing.
    Reads,
    /// It may change the tree, so `normal` mode asks.
    Changes,
    /// It goes beyond the sandbox, so it needs consent in every mode but `yolo` and `daemon`.
    Reaches,
}

impl Class {
    /// Its name, which in a role's `tools` stands for all tools of the class.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Changes => "changes",
            Self::Reaches => "reaches",
        }
    }
}

/// A tool's arguments as JSON.
pub type Arguments = Map<String, Value>;
type Runner = dyn for<'a> Fn(Arguments, &'a mut Call<'_>) -> BoxFuture<'a, Result<String>> + Send + Sync;

/// A tool as the registry holds it.
pub struct Registered {
    /// What a model is shown.
    pub spec: ToolSpec,
    /// What it does.
    pub class: Class,
    /// When a model is shown it.
    pub listing: Listing,
    pub(super) run: Box<Runner>,
}

impl Registered {
    /// The tool whose arguments and description are `T` and its doc comments.
    pub fn of<T: Tool>(name: &str, class: Class) -> Self {
        Self::new(spec_of::<T>(name), class, |arguments, call| {
            Box::pin(async move { parse::<T>(arguments)?.run(call).await })
        })
    }

    /// A tool that is a row of a table, or that is only known at run time.
    pub(super) fn new(
        spec: ToolSpec,
        class: Class,
        run: impl for<'a> Fn(Arguments, &'a mut Call<'_>) -> BoxFuture<'a, Result<String>> + Send + Sync + 'static,
    ) -> Self {
        Self { spec, class, listing: Listing::OnSearch, run: Box::new(run) }
    }

    /// The same tool with another description, for argument types that several tools share.
    pub(super) fn about(mut self, description: &str) -> Self {
        self.spec.description = description.into();
        self
    }

    fn listed(self, listing: Listing) -> Self {
        Self { listing, ..self }
    }
}

/// The schema of `T`, with its doc comment as the description.
pub(crate) fn spec_of<T: JsonSchema>(name: &str) -> ToolSpec {
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tighten));
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    let description = schema.remove("description").and_then(|text| text.as_str().map(String::from)).unwrap_or_default();
    ToolSpec { name: name.into(), description, parameters: schema.to_value() }
}

/// Reads a call's arguments. An error names the field.
pub(crate) fn parse<T: DeserializeOwned>(arguments: Arguments) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(arguments)).context("bad arguments")
}

/// An argument that only some of a tool's actions need.
pub(super) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.with_context(|| format!("bad arguments: missing field `{name}`"))
}

/// A string as it is, and any other value as JSON. Models give a number where text is wanted, and an object too.
pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Drops from a schema what costs tokens in every request and tells a model nothing.
fn tighten(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    let noise = ["title", "format", "default", "minimum", "minItems", "maxItems", "additionalProperties"];
    schema.retain(|key, value| !noise.contains(&key.as_str()) && value != "");
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_array()) {
        *kind = kind[0].take();
    }
}

/// The tools that prompts list in this way.
pub fn listed(listing: Listing) -> impl Iterator<Item = ToolSpec> {
    LISTED.iter().filter(move |tool| tool.listing == listing).map(|tool| tool.spec.clone())
}

/// The built-in tool called `name`.
pub fn spec(name: &str) -> Option<ToolSpec> {
    Registry::default().find(name).ok().map(|tool| tool.spec.clone())
}

/// A run's tools: those built in, and those added to it.
#[derive(Default)]
pub struct Registry(DashMap<String, Arc<Registered>>);

impl Registry {
    /// Adds a tool, or replaces one that was added. A built-in tool keeps its name.
    pub fn add(&self, tool: Registered) {
        self.0.insert(tool.spec.name.clone(), Arc::new(tool));
    }

    /// Every tool.
    pub fn all(&self) -> Vec<Arc<Registered>> {
        [LISTED.clone(), self.unlisted()].concat()
    }

    /// The tools that no prompt lists.
    pub fn unlisted(&self) -> Vec<Arc<Registered>> {
        let mut added: Vec<_> = self.0.iter().map(|tool| tool.clone()).collect();
        added.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
        [UNLISTED.clone(), added].concat()
    }

    /// The tool called `name`, in any case.
    pub fn find(&self, name: &str) -> Result<Arc<Registered>> {
        let among =
            |tools: &[Arc<Registered>]| tools.iter().find(|it| it.spec.name.eq_ignore_ascii_case(name)).cloned();
        among(&LISTED).or_else(|| among(&self.unlisted())).ok_or_else(|| {
            let usual = Vec::from_iter(LISTED.iter().filter(|tool| tool.listing != Listing::InSwarms).cloned());
            anyhow!("there is no tool `{name}`;{} the tools are {}", self.guess(name), names(&usual))
        })
    }

    /// The tool that a person means by `start`: the one of that name, or the only one whose name starts so.
    pub fn complete(&self, start: &str) -> Result<Arc<Registered>> {
        self.find(start).or_else(|_| {
            let mut tools = self.all();
            tools.retain(|tool| tool.spec.name.to_lowercase().starts_with(&start.to_lowercase().replace('-', "_")));
            match &tools[..] {
                [] => bail!("there is no tool `{start}`;{} `foxden tools` lists them", self.guess(start)),
                [tool] => Ok(tool.clone()),
                _ => bail!("`{start}` could be {}", names(&tools)),
            }
        })
    }

    /// A hint at the name that `typed` is nearly, if there is one.
    fn guess(&self, typed: &str) -> String {
        let all = self.all();
        let nearest = crate::config::nearest(typed, all.iter().map(|tool| &*tool.spec.name));
        nearest.map(|name| format!(" `{name}` is close, and")).unwrap_or_default()
    }

    /// The tool that `call` means, directly or through `tool_call`, with its arguments.
    pub(super) fn resolve(&self, call: &ToolCall) -> Result<(Arc<Registered>, Arguments)> {
        let tool = self.find(&call.name)?;
        if tool.spec.name != INDIRECT {
            return Ok((tool, call.arguments.clone()));
        }
        let inner: Indirect = parse(call.arguments.clone())?;
        Ok((self.find(&inner.name)?, inner.arguments))
    }
}

fn names(tools: &[Arc<Registered>]) -> String {
    tools.iter().map(|tool| tool.spec.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// Run a tool that tool_search found
#[derive(Deserialize, JsonSchema)]
struct Indirect {
    name: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

impl Tool for Indirect {
    async fn run(self, _: &mut Call<'_>) -> Result<String> {
        Err(anyhow!("call `{}` directly", self.name))
    }
}
