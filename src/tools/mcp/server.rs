//! Keeps one MCP server connected, and restarts it within a budget.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::OptionFuture;
use rmcp::model::{GetPromptRequestParams, Prompt, ReadResourceRequestParams, Resource, ResourceTemplate, Tool};
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::watch;
use tokio::time::timeout;

use super::transport::{Listener, Process, cause, connect};
use super::{text_of, text_of_resource};
use crate::config::McpServer;
use crate::protocol::clip;
use crate::safety::Masker;
use crate::supervise::Budget;
use crate::tools::registry::{Arguments, plain};

/// What a server offers.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    /// Its tools, under its own names for them.
    pub tools: Vec<Tool>,
    /// Its resources.
    pub resources: Vec<Resource>,
    /// The patterns of its other resources' addresses.
    pub templates: Vec<ResourceTemplate>,
    /// Its prompts.
    pub prompts: Vec<Prompt>,
}

#[derive(Clone)]
enum State {
    Starting,
    Up(Peer<RoleClient>, Offer),
    Down(String),
}

/// One MCP server.
pub struct Server {
    settings: McpServer,
    root: PathBuf,
    masker: Masker,
    state: watch::Sender<State>,
}

impl Server {
    pub(super) fn new(settings: McpServer, root: PathBuf, masker: Masker) -> Self {
        Self { settings, root, masker, state: watch::Sender::new(State::Starting) }
    }

    /// Its name in the config.
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// What it offers, or why it is down. One that is starting is waited for, within its time.
    pub async fn offer(&self) -> Result<Offer> {
        Ok(self.settled().await?.1)
    }

    /// The text of one of its prompts.
    pub async fn prompt(&self, name: &str, arguments: Arguments) -> Result<String> {
        let arguments = arguments.into_iter().map(|(name, value)| (name, plain(&value).into())).collect();
        let request = GetPromptRequestParams::new(name).with_arguments(arguments);
        let prompt = self.ask(|peer| async move { peer.get_prompt(request).await }).await?;
        Ok(text_of(prompt.messages.into_iter().map(|message| message.content)))
    }

    /// The text of one of its resources.
    pub async fn resource(&self, uri: &str) -> Result<String> {
        let request = ReadResourceRequestParams::new(uri);
        let read = self.ask(|peer| async move { peer.read_resource(request).await }).await?;
        Ok(read.contents.into_iter().map(text_of_resource).collect::<Vec<_>>().join("\n"))
    }

    /// Makes a request, after giving a server that is down another chance.
    pub(super) async fn ask<T, F>(&self, request: impl FnOnce(Peer<RoleClient>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, ServiceError>>,
    {
        if matches!(*self.state.borrow(), State::Down(_)) {
            self.state.send_replace(State::Starting);
        }
        let secs = self.settings.timeout_secs.unwrap_or(60);
        let trouble = match timeout(Duration::from_secs(secs), request(self.settled().await?.0)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(ServiceError::McpError(error))) => format!("says: {}", error.message),
            Ok(Err(ServiceError::TransportClosed)) => "stopped during the call, which may have taken effect".into(),
            Ok(Err(ServiceError::TransportSend(error))) => {
                self.state.send_replace(State::Starting);
                format!("could not be reached: {:#}", cause(error))
            }
            Ok(Err(error)) => format!("gave no usable answer: {error}"),
            Err(_) => format!("did not answer within {secs} s; raise its `timeout_secs` if it needs longer"),
        };
        Err(self.error(&trouble))
    }

    async fn settled(&self) -> Result<(Peer<RoleClient>, Offer)> {
        let mut states = self.state.subscribe();
        loop {
            match states.borrow_and_update().clone() {
                State::Up(peer, offer) if !peer.is_transport_closed() => return Ok((peer, offer)),
                State::Down(reason) => return Err(self.error(&format!("is down: {reason}"))),
                _ => {}
            }
            states.changed().await?;
        }
    }

    fn error(&self, trouble: &str) -> anyhow::Error {
        // Any part of an address can be a key.
        let trouble = re!(r" for url \(\S*\)").replace_all(trouble, "");
        anyhow!("the MCP server `{}` {}", self.name(), clip(&self.masker.mask(&trouble), 2_000))
    }

    /// Runs the server for ever. One that cannot start, or keeps crashing, stays down until it is next asked something.
    pub(super) async fn supervise(&self) {
        let mut restarts = Budget::default();
        loop {
            let (mut process, mut was_up) = (None, false);
            let Err(error) = self.live(&mut process, &mut was_up).await;
            self.state.send_replace(State::Starting);
            let said = OptionFuture::from(process.map(Process::last_words)).await.filter(|words| !words.is_empty());
            if was_up && let Some(delay) = restarts.spend(Instant::now()) {
                tokio::time::sleep(delay).await;
                continue;
            }
            let said = said.map(|words| format!(". It wrote: {words}")).unwrap_or_default();
            self.state.send_replace(State::Down(format!("{error:#}{said}")));
            self.restart_wanted().await;
        }
    }

    async fn restart_wanted(&self) {
        let _ = self.state.subscribe().wait_for(|state| matches!(state, State::Starting)).await;
    }

    /// One connection, from the greeting to its end.
    async fn live(&self, process: &mut Option<Process>, was_up: &mut bool) -> Result<Infallible> {
        let (listener, secs) = (Listener::default(), self.settings.startup_timeout_secs.unwrap_or(30));
        let start = async {
            let service = connect(&self.settings, &self.root, listener.clone(), process).await?;
            self.state.send_replace(State::Up(service.peer().clone(), list(service.peer()).await?));
            anyhow::Ok(service)
        };
        let service = timeout(Duration::from_secs(secs), start).await.ok().with_context(|| {
            format!("it did not speak MCP within {secs} s; check its settings, or raise its `startup_timeout_secs`")
        })??;
        *was_up = true;
        let peer = service.peer().clone();
        let follow = async {
            loop {
                listener.0.notified().await;
                if let Ok(offer) = list(&peer).await {
                    self.state.send_replace(State::Up(peer.clone(), offer));
                }
            }
        };
        tokio::select! {
            Some(Ok(status)) = OptionFuture::from(process.as_mut().map(|it| it.child.wait())) => {
                bail!("it keeps stopping ({status})")
            }
            _ = service.waiting() => bail!("it keeps closing the connection"),
            () = self.restart_wanted() => bail!("it keeps failing requests"),
            never = follow => never,
        }
    }
}

/// Only the tools must be listed: many servers claim resources, and then know no templates.
async fn list(peer: &Peer<RoleClient>) -> Result<Offer> {
    let (claims, mut offer) = (peer.peer_info().context("it did not say what it offers")?, Offer::default());
    if claims.capabilities.tools.is_some() {
        offer.tools = peer.list_all_tools().await.context("it cannot list its tools")?;
    }
    if claims.capabilities.resources.is_some() {
        offer.resources = peer.list_all_resources().await.unwrap_or_default();
        offer.templates = peer.list_all_resource_templates().await.unwrap_or_default();
    }
    if claims.capabilities.prompts.is_some() {
        offer.prompts = peer.list_all_prompts().await.unwrap_or_default();
    }
    Ok(offer)
}
