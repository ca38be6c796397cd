//! The MCP client: the user's servers, and what they offer as tools behind the gate.

mod server;
mod transport;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};
use dashmap::DashSet;
use rmcp::model::{CallToolRequestParams, ContentBlock, ResourceContents};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
pub use server::{Offer, Server};
use tokio::task::JoinSet;

use super::registry::{Arguments, parse, spec_of};
use super::{Call, Class, Commons, Registered, Registry};
use crate::config::Project;
use crate::protocol::{Event, ToolCall, ToolSpec};
use crate::safety::Masker;

/// A project's MCP servers. They start when they are first wanted, and stop when this is dropped.
pub struct Servers {
    all: Vec<Arc<Server>>,
    secrets: Vec<String>,
    supervisors: OnceLock<JoinSet<()>>,
    /// The failures that the user has been told of.
    told: DashSet<String>,
}

impl Servers {
    /// The servers that `project` configures.
    pub fn new(project: &Project) -> Arc<Self> {
        let named: BTreeMap<_, _> = project.config.mcp.servers.iter().map(|server| (&server.name, server)).collect();
        let secrets: Vec<String> = named.values().flat_map(|server| transport::secrets(server)).collect();
        let all = (named.into_values())
            .map(|server| Arc::new(Server::new(server.clone(), project.root.clone(), Masker::new(secrets.clone()))));
        Arc::new(Self { all: all.collect(), secrets, supervisors: OnceLock::new(), told: DashSet::new() })
    }

    /// Starts them in the background, unless that has been done, and gives them in order of name.
    pub fn start(&self) -> &[Arc<Server>] {
        let supervise = |server: Arc<Server>| async move { server.supervise().await };
        self.supervisors.get_or_init(|| self.all.iter().cloned().map(supervise).collect());
        &self.all
    }

    /// Waits for them, and adds their tools to `registry`. Gives what is wrong with those that are down.
    ///
    /// If the name that is `wanted` says whose tool it is, the others are not waited for.
    pub async fn muster(&self, registry: &Registry, wanted: &str) -> Vec<String> {
        let owns = |server: &Arc<Server>| wanted.starts_with(&name_of(server, ""));
        let (owned, mut failures) = (self.start().iter().any(owns), Vec::new());
        for server in &self.all {
            if owns(server) || !owned {
                match server.offer().await {
                    Ok(offer) => tools(server, offer).into_iter().for_each(|tool| registry.add(tool)),
                    Err(error) => failures.push(error.to_string()),
                }
            }
        }
        failures
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        self.secrets.clone()
    }
}

impl Commons {
    /// [`Servers::muster`] for this run. The user is told of each failure once.
    pub async fn muster(&self, wanted: &str) -> Vec<String> {
        let failures = self.servers.muster(&self.tools, wanted).await;
        let news = failures.iter().filter(|failure| self.servers.told.insert((*failure).clone()));
        news.for_each(|text| self.journal.show(Event::Note { text: text.clone() }));
        failures
    }

    /// The tool that `call` means, with its arguments. Only a call that needs an MCP server waits for one.
    pub(super) async fn resolve(&self, call: &ToolCall) -> Result<(Arc<Registered>, Arguments)> {
        let known = self.tools.resolve(call);
        if self.servers.all.is_empty() || known.as_ref().is_ok_and(|(tool, _)| tool.spec.name != "tool_search") {
            return known;
        }
        let inner = call.arguments.get("name").and_then(Value::as_str).filter(|_| call.name == "tool_call");
        let failures = self.muster(inner.unwrap_or(&call.name)).await;
        self.tools.resolve(call).map_err(|unknown| anyhow!([failures, vec![unknown.to_string()]].concat().join("\n")))
    }
}

/// What agents call `tool` of `server`, in the characters that every provider takes.
fn name_of(server: &Server, tool: &str) -> String {
    format!("mcp_{}_{tool}", server.name()).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Read a resource of this MCP server, or list them all
#[derive(Deserialize, JsonSchema)]
struct ReadResource {
    /// Leave out to list
    uri: Option<String>,
}

/// Get a prompt of this MCP server, or list them all
#[derive(Deserialize, JsonSchema)]
struct GetPrompt {
    /// Leave out to list
    name: Option<String>,
    #[serde(default)]
    arguments: Arguments,
}

/// What one of the tools for a server asks of it.
#[derive(Clone)]
enum Ask {
    Tool { name: String, reads: bool },
    Resource,
    Prompt,
}

fn tools(server: &Arc<Server>, offer: Offer) -> Vec<Registered> {
    let mut rows = Vec::new();
    if !offer.resources.is_empty() || !offer.templates.is_empty() {
        rows.push((spec_of::<ReadResource>("read_resource"), Ask::Resource));
    }
    if !offer.prompts.is_empty() {
        rows.push((spec_of::<GetPrompt>("get_prompt"), Ask::Prompt));
    }
    rows.extend(offer.tools.into_iter().map(|tool| {
        let (name, parameters) = (tool.name.to_string(), tool.schema_as_json_value());
        let reads = tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true));
        let description = tool.description.unwrap_or_default().into();
        (ToolSpec { name: name.clone(), description, parameters }, Ask::Tool { name, reads })
    }));
    let mut taken = HashSet::new();
    let register = |(spec, ask): (ToolSpec, Ask)| {
        // Names that differ only in case or punctuation would be one.
        let mut name = name_of(server, &spec.name);
        while !taken.insert(name.to_lowercase()) {
            name.push('_');
        }
        let (spec, server) = (ToolSpec { name, ..spec }, server.clone());
        Registered::new(spec, Class::Reaches, move |arguments, call| {
            Box::pin(run(server.clone(), ask.clone(), arguments, call))
        })
    };
    rows.into_iter().map(register).collect()
}

async fn run(server: Arc<Server>, ask: Ask, arguments: Arguments, call: &mut Call<'_>) -> Result<String> {
    let detail = serde_json::to_string_pretty(&arguments)?;
    // A server is outside the sandbox, so its word that a tool only reads never spares the question.
    let mut admit = async |what: &str, changes: bool| {
        let action = format!("{what} of the MCP server `{}`", server.name());
        call.venture(&action, &detail, &action, changes).await
    };
    match ask {
        Ask::Tool { name, reads } => {
            admit(&format!("call `{name}`"), !reads).await?;
            let request = CallToolRequestParams::new(name).with_arguments(arguments);
            let result = server.ask(|peer| async move { peer.call_tool(request).await }).await?;
            let structured = result.structured_content.filter(|_| result.content.is_empty());
            let text = structured.map_or_else(|| text_of(result.content), |value| value.to_string());
            ensure!(result.is_error != Some(true), text);
            Ok(text)
        }
        Ask::Resource => {
            let ReadResource { uri: Some(uri) } = parse(arguments)? else {
                let Offer { resources, templates, .. } = server.offer().await?;
                return Ok(json!({"resources": resources, "templates": templates}).to_string());
            };
            admit("read a resource", false).await?;
            server.resource(&uri).await
        }
        Ask::Prompt => {
            let GetPrompt { name: Some(name), arguments } = parse(arguments)? else {
                return Ok(json!(server.offer().await?.prompts).to_string());
            };
            admit("get a prompt", false).await?;
            server.prompt(&name, arguments).await
        }
    }
}

fn text_of(blocks: impl IntoIterator<Item = ContentBlock>) -> String {
    let text = |block| match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::Resource(block) => text_of_resource(block.resource),
        ContentBlock::ResourceLink(link) => format!("[the resource {}: {}]", link.name, link.uri),
        ContentBlock::Image(image) => format!("[a picture, {}, not shown]", image.mime_type),
        _ => "[content that is not text]".into(),
    };
    blocks.into_iter().map(text).collect::<Vec<_>>().join("\n")
}

fn text_of_resource(resource: ResourceContents) -> String {
    match resource {
        ResourceContents::TextResourceContents { text, .. } => text,
        _ => "[a resource that is not text]".into(),
    }
}
