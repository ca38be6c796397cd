//! `foxden acp`: the Agent Client Protocol, through which Zed and other editors hold conversations.

mod session;
mod updates;

use std::io;
use std::path::Path;

use agent_client_protocol::v1::schema::{EnvVariable, HttpHeader, McpServer, NewSessionRequest};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Client, Error, ErrorCode, Lines, UntypedMessage};
use agent_client_protocol::{on_receive_notification, on_receive_request};
use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use futures_util::{SinkExt, TryStreamExt};
use serde_json::json;
use session::Session;
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec};
use tokio_util::task::TaskTracker;

use crate::config::{self, Project, Secret};
use crate::swarm::Conversation;
use crate::ui::Signals;

/// A message for a session, and the way to answer it if it is a request.
type Order = (UntypedMessage, Option<Responder>);

/// Passes each message to its session's task, since the connection reads nothing while a handler waits.
struct Switchboard<L> {
    load: L,
    sessions: DashMap<String, mpsc::UnboundedSender<Order>>,
    work: TaskTracker,
}

/// Serves ACP on standard input and output, until the input closes. `load` gives the project in a session's folder.
pub async fn serve(load: impl Fn(&Path) -> Result<Project> + Send + Sync) -> Result<()> {
    let board = Switchboard { load, sessions: DashMap::new(), work: TaskTracker::new() };
    let (board, mut signals) = (&board, Signals::catch()?);
    let hang_up = || async move {
        board.sessions.clear();
        board.work.close();
        board.work.wait().await;
        Ok(())
    };
    // The crate's own transport ends the connection at the first byte that is not UTF-8.
    let input = FramedRead::new(tokio::io::stdin(), AnyDelimiterCodec::new(b"\n".into(), Vec::new()));
    let input = input.map_ok(|line| String::from_utf8_lossy(&line).into_owned()).map_err(io::Error::other);
    let output =
        SinkExt::<String>::sink_map_err(FramedWrite::new(tokio::io::stdout(), LinesCodec::new()), io::Error::other);
    let served = (Agent.v1())
        .on_receive_request(
            async |message: UntypedMessage, responder, editor| board.route((message, Some(responder)), editor).await,
            on_receive_request!(),
        )
        .on_receive_notification(
            async |message: UntypedMessage, editor| board.route((message, None), editor).await,
            on_receive_notification!(),
        )
        .on_close(|_| hang_up())
        .connect_to(Lines::new(output, input));
    Ok(tokio::select! { served = served => served, () = signals.next() => hang_up().await }?)
}

impl<L: Fn(&Path) -> Result<Project>> Switchboard<L> {
    async fn route(&self, (message, responder): Order, editor: ConnectionTo<Client>) -> Result<(), Error> {
        let answer = match message.method() {
            "initialize" => Ok(json!({
                "protocolVersion": 1,
                "agentInfo": {"name": "foxden", "version": env!("CARGO_PKG_VERSION")},
                "agentCapabilities": {
                    "loadSession": true,
                    "promptCapabilities": {"image": true, "embeddedContext": true},
                    "mcpCapabilities": {"http": true},
                },
                "authMethods": [],
            })),
            "session/new" | "session/load" | "session/prompt" | "session/cancel" | "session/set_mode" => {
                match self.session(&message, editor).await {
                    Ok(session) => {
                        let _ = session.send((message, responder));
                        return Ok(());
                    }
                    Err(error) => Err(Error::new(ErrorCode::INVALID_PARAMS, format!("{error:#}"))),
                }
            }
            _ => Err(Error::method_not_found()),
        };
        responder.map_or(Ok(()), |responder| responder.respond_with_result(answer))
    }

    /// The session that `message` is for, which it may be opening.
    async fn session(
        &self,
        message: &UntypedMessage,
        editor: ConnectionTo<Client>,
    ) -> Result<mpsc::UnboundedSender<Order>> {
        let id = message.params["sessionId"].as_str().filter(|_| message.method() != "session/new");
        if let Some(session) = id.and_then(|id| self.sessions.get(id)) {
            return Ok(session.clone());
        }
        let unknown = || format!("there is no session `{}` in this project; start a new one", id.unwrap_or_default());
        ensure!(message.method() == if id.is_some() { "session/load" } else { "session/new" }, unknown());
        let request: NewSessionRequest = serde_json::from_value(message.params.clone()).context("bad parameters")?;
        let mut project = (self.load)(&request.cwd)?;
        project.config.mcp.servers.extend(request.mcp_servers.into_iter().filter_map(mcp_server));
        let conversation = Conversation::open(project, id).await?;
        ensure!(id.is_none() || conversation.run().is_some(), unknown());
        let (id, (session, orders)) = (id.unwrap_or(conversation.name()).to_owned(), mpsc::unbounded_channel());
        self.sessions.insert(id.clone(), session.clone());
        self.work.spawn(Session::new(id, conversation, editor).attend(orders));
        Ok(session)
    }
}

/// The settings for a server that the editor names. The user put it in the editor's settings, so it needs no trust.
fn mcp_server(server: McpServer) -> Option<config::McpServer> {
    Some(match server {
        McpServer::Stdio(it) => config::McpServer {
            name: it.name,
            command: Some(it.command.display().to_string()),
            args: it.args.into_iter().map(Secret).collect(),
            env: it.env.into_iter().map(|EnvVariable { name, value, .. }| (name, Secret(value))).collect(),
            ..Default::default()
        },
        McpServer::Http(it) => config::McpServer {
            name: it.name,
            url: Some(Secret(it.url)),
            headers: it.headers.into_iter().map(|HttpHeader { name, value, .. }| (name, Secret(value))).collect(),
            ..Default::default()
        },
        _ => return None,
    })
}
