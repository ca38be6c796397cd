//! `foxden mcp-server`: the tools behind the gate, and a whole swarm as one more, for another program's agent.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Result, ensure};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientResult, ContentBlock, ElicitRequest,
    ElicitationAction, Implementation, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
    ProtocolVersion, ServerCapabilities, ServerConfig, ServerRequest, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::prose;
use crate::config::{MAX_AGENTS, Project};
use crate::protocol::{Answer, Asking, Command, Event, Halt, Question, Shape, ToolCall, ToolSpec, Verdict};
use crate::swarm::{Launch, Run};
use crate::tools::{Arguments, Class, Desk, Listing, Registry, parse, spec_of};
use crate::ui::{Narrator, Output, Signals};

const SWARM: &str = "swarm_run";
/// Clients give up on a call that shows no progress for about a minute.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Hand a coding task to a swarm of agents on the local model. It plans, writes, reviews and runs the project's checks, and applies only a verified change. It can take minutes
#[derive(Deserialize, JsonSchema)]
struct Swarm {
    /// What to do, in full: the swarm sees nothing of your conversation
    #[serde(alias = "goal", alias = "prompt")]
    task: String,
    /// The most agents at work at once
    agents: Option<usize>,
}

struct Server {
    project: Project,
    /// Opened by the first call, so that a server that is never used leaves nothing in the journal.
    desk: OnceCell<Desk>,
    /// The desk's run and the swarms, which must be wound up before exit.
    work: TaskTracker,
    closing: CancellationToken,
}

/// Serves MCP on standard input and output, until the input closes.
pub async fn serve(project: Project) -> Result<()> {
    let (work, closing, mut signals) = (TaskTracker::new(), CancellationToken::new(), Signals::catch()?);
    project.warnings.iter().for_each(|warning| Output::default().warn(warning));
    let server = Server { project, desk: OnceCell::new(), work: work.clone(), closing: closing.clone() };
    let served = async {
        match server.serve(rmcp::transport::stdio()).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            service => anyhow::Ok(service?.waiting().await.map(drop)?),
        }
    };
    let served = tokio::select! { served = served => served, () = signals.next() => Ok(()) };
    closing.cancel();
    work.close();
    tokio::select! { () = work.wait() => {} () = signals.next() => {} }
    served
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("foxden", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
            .with_instructions(format!("These tools work in {}.", self.project.root.display()))
    }

    /// In later revisions a server cannot put a question in the middle of a call. Clients fall back to these.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ProtocolVersion::known_up_to(&ProtocolVersion::LATEST_WITH_INITIALIZE).into()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let own = Registry::default().all().into_iter().filter(|tool| tool.listing != Listing::InSwarms);
        let all = own.map(|tool| (tool.spec.clone(), tool.class)).chain([(spec_of::<Swarm>(SWARM), Class::Changes)]);
        let listed = all.map(|(ToolSpec { name, description, parameters }, class)| {
            let mut schema = parameters.as_object().cloned().unwrap_or_default();
            // Strict providers refuse an object without them.
            schema.entry("properties").or_insert_with(|| serde_json::json!({}));
            Tool::new(name, description, schema)
                .with_annotations(ToolAnnotations::new().read_only(class == Class::Reads))
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let called = async {
            let desk = self.desk.get_or_try_init(|| self.open_desk(context.peer.clone())).await?;
            if request.name == SWARM {
                return self.swarm(desk, arguments, &context).await;
            }
            let call = desk.call(ToolCall { id: context.id.to_string(), name: request.name.into(), arguments });
            let result = context.ct.run_until_cancelled(call).await.transpose()?;
            Ok(result.map_or(("Cancelled.".into(), true), |result| (result.text, result.failed)))
        };
        let (text, failed) = self.work.track_future(called).await.unwrap_or_else(|error| (explain(&error), true));
        let result = if failed { CallToolResult::error } else { CallToolResult::success };
        Ok(result(vec![ContentBlock::text(text)]).into())
    }
}

impl Server {
    async fn open_desk(&self, client: Peer<RoleServer>) -> Result<Desk> {
        let mut run = Launch::new(self.project.clone()).start(Shape::Desk, "calls from an MCP client").await?;
        let (desk, closing) = (run.desk("mcp-client"), self.closing.clone());
        self.work.spawn(async move {
            while let Some(Some(entry)) = closing.run_until_cancelled(run.next()).await {
                relay(&entry.event, &run, &client);
            }
            run.close().await
        });
        Ok(desk)
    }

    /// The report on a swarm's run, and whether it failed.
    async fn swarm(
        &self,
        desk: &Desk,
        args: Arguments,
        context: &RequestContext<RoleServer>,
    ) -> Result<(String, bool)> {
        let (Swarm { task, agents }, mut launch) = (parse(args)?, Launch::new(self.project.clone()));
        let settings = &mut launch.project.config.swarm;
        settings.agents = agents.unwrap_or(settings.agents);
        ensure!((1..=MAX_AGENTS).contains(&settings.agents), "`agents` must be from 1 to {MAX_AGENTS}");
        (launch.pool, launch.servers) = (Some(desk.commons().pool.clone()), Some(desk.commons().servers.clone()));
        let mut run = launch.start(Shape::Swarm, &task).await?;
        let (mut narrator, mut ended) = (Narrator::new(Output::default()), Default::default());
        let (mut heartbeat, mut stopping, mut progress) = (tokio::time::interval(HEARTBEAT), false, 0.0);
        loop {
            let cancelled = async {
                tokio::select! { () = context.ct.cancelled() => {} () = self.closing.cancelled() => {} }
            };
            let news = tokio::select! {
                entry = run.next() => {
                    let Some(entry) = entry else { return Ok(ended) };
                    relay(&entry.event, &run, &context.peer);
                    if let Event::Ended(summary) = &entry.event {
                        ended = (prose::report(summary), summary.verdict.exit_code() != 0);
                    }
                    prose::line(&mut narrator, &entry.event)
                }
                () = cancelled, if !stopping => {
                    stopping = true;
                    run.send(Command::Interrupt);
                    None
                }
                _ = heartbeat.tick() => Some("at work".into()),
            };
            if let Some((token, news)) = context.meta.get_progress_token().zip(news).filter(|_| !stopping) {
                progress += 1.0;
                let note = ProgressNotificationParam::new(token, progress).with_message(news);
                let _ = context.peer.notify_progress(note).await;
            }
        }
    }
}

fn explain(error: &anyhow::Error) -> String {
    let unasked = error.downcast_ref::<Halt>().is_some_and(|halt| halt.verdict == Verdict::NeedsConsent);
    let advice = if unasked { " to `foxden mcp-server`, or use a client that supports elicitation" } else { "" };
    format!("Error: {error:#}{advice}")
}

/// If `event` is a question, has the client put it to its user.
fn relay(event: &Event, run: &Run, client: &Peer<RoleServer>) {
    if let Event::Asked { id, question } = event.clone() {
        let (commons, client) = (run.commons().clone(), client.clone());
        tokio::spawn(
            async move { commons.consent.answer(id, elicit(question, client).await.unwrap_or(Answer::Nobody)) },
        );
    }
}

async fn elicit(Question { action, detail, asking, .. }: Question, client: Peer<RoleServer>) -> Option<Answer> {
    client.peer_info()?.capabilities.elicitation.as_ref()?;
    let (message, fields) = match asking {
        Asking::Words => (format!("{action}\n\n{detail}"), json!({"answer": {"type": "string"}})),
        _ => (format!("May foxden {action}?\n\n{detail}"), json!({})),
    };
    let form = json!({"mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": fields}});
    let request = ServerRequest::ElicitRequest(ElicitRequest::new(serde_json::from_value(form).ok()?));
    let ClientResult::ElicitResult(result) = client.send_request(request).await.ok()? else { return None };
    Some(match (result.action, asking) {
        (ElicitationAction::Accept, Asking::Words) => Answer::Words(result.content?["answer"].as_str()?.into()),
        (ElicitationAction::Accept, _) => Answer::Yes,
        _ => Answer::No(String::new()),
    })
}
