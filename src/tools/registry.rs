//! Every tool, and how a model finds those that its prompt does not list.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Call, files, knowledge, search, shell, turn};
use crate::protocol::{ToolCall, ToolSpec};

static TOOLS: LazyLock<Vec<Registered>> = LazyLock::new(|| {
    vec![
        register::<files::Read>("file_read", Listing::Always),
        register::<files::Write>("file_write", Listing::Always),
        register::<files::Edit>("file_edit", Listing::Always),
        register::<shell::Exec>("shell_exec", Listing::Always),
        register::<search::Grep>("grep_search", Listing::Always),
        register::<Search>("tool_search", Listing::Always),
        register::<Indirect>(INDIRECT, Listing::Always),
        register::<turn::Submit>("plan_submit", Listing::InSwarms),
        register::<turn::Ballot>("vote", Listing::InSwarms),
        register::<knowledge::Notes>(knowledge::WORKING_MEMORY, Listing::OnSearch),
        register::<knowledge::Query>("knowledge_query", Listing::OnSearch),
        register::<knowledge::Add>("knowledge_add", Listing::OnSearch),
        register::<knowledge::Forget>("knowledge_forget", Listing::OnSearch),
    ]
});

const INDIRECT: &str = "tool_call";

/// A tool's arguments, and what it does with them.
pub(super) trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    /// Gives what the model is told. So does an error, unless it is a [`Halt`](crate::protocol::Halt).
    fn run(self, call: &mut Call<'_>) -> impl Future<Output = Result<String>> + Send;
}

/// When a tool takes up room in the prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// In every run.
    Always,
    /// In runs with an Architect and judges.
    InSwarms,
    /// Never: `tool_search` finds it.
    OnSearch,
}

pub(super) struct Registered {
    pub spec: ToolSpec,
    listing: Listing,
    pub run: for<'a> fn(Map<String, Value>, &'a mut Call<'_>) -> BoxFuture<'a, Result<String>>,
}

fn register<T: Tool>(name: &str, listing: Listing) -> Registered {
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tighten));
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    let description = schema.remove("description").and_then(|text| text.as_str().map(String::from)).unwrap_or_default();
    let spec = ToolSpec { name: name.into(), description, parameters: schema.to_value() };
    Registered {
        spec,
        listing,
        run: |arguments, call| {
            Box::pin(async move {
                let tool: T = serde_path_to_error::deserialize(Value::Object(arguments)).context("bad arguments")?;
                tool.run(call).await
            })
        },
    }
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

/// The tools with this listing.
pub fn listed(listing: Listing) -> impl Iterator<Item = ToolSpec> {
    TOOLS.iter().filter(move |tool| tool.listing == listing).map(|tool| tool.spec.clone())
}

/// The tool called `name`.
pub fn spec(name: &str) -> Option<ToolSpec> {
    find(name).ok().map(|tool| tool.spec.clone())
}

fn find(name: &str) -> Result<&'static Registered> {
    TOOLS.iter().find(|tool| tool.spec.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let listed = TOOLS.iter().filter(|tool| tool.listing != Listing::OnSearch);
        let names: Vec<&str> = listed.map(|tool| tool.spec.name.as_str()).collect();
        anyhow!("there is no tool `{name}`; the tools are {}", names.join(", "))
    })
}

/// The tool that `call` means, directly or through `tool_call`, with its arguments.
pub(super) fn resolve(call: &ToolCall) -> Result<(&'static Registered, Map<String, Value>)> {
    let tool = find(&call.name)?;
    if tool.spec.name != INDIRECT {
        return Ok((tool, call.arguments.clone()));
    }
    let inner: Indirect =
        serde_path_to_error::deserialize(Value::Object(call.arguments.clone())).context("bad arguments")?;
    Ok((find(&inner.name)?, inner.arguments))
}

/// Find more tools
#[derive(Deserialize, JsonSchema)]
struct Search {
    query: String,
}

impl Tool for Search {
    async fn run(self, _: &mut Call<'_>) -> Result<String> {
        let query = self.query.to_lowercase();
        let stems: Vec<String> = (query.split(|c: char| !c.is_alphanumeric()))
            .filter(|word| word.len() > 2)
            .map(|word| word.chars().take(5).collect())
            .collect();
        let score = |tool: &ToolSpec| {
            let text = format!("{0} {0} {1}", tool.name, tool.description.to_lowercase());
            stems.iter().map(|stem| text.matches(stem).count()).sum::<usize>()
        };
        let mut found: Vec<ToolSpec> = listed(Listing::OnSearch).filter(|tool| score(tool) > 0).collect();
        found.sort_by_key(|tool| std::cmp::Reverse(score(tool)));
        let rows: Vec<String> = found.iter().take(3).map(serde_json::to_string).collect::<Result<_, _>>()?;
        Ok(if rows.is_empty() { "No other tool does that; try shell_exec.".into() } else { rows.join("\n") })
    }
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
