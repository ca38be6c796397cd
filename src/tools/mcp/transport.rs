//! Reaches an MCP server: as a child process that cannot outlive its connection, or over streamable HTTP.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use rmcp::{ClientHandler, RoleClient, ServiceExt};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{McpServer, Secret};
use crate::safety::names_key;

/// Ends its process group when its input closes, as that does however foxden dies. The second of grace lets a
/// server stop its own browser or container.
const WARDEN: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
/// The bytes of a server's standard error that explain its end.
const LAST_WORDS: usize = 600;

pub(super) type Service = RunningService<RoleClient, Listener>;

/// Hears when what a server offers has changed.
#[derive(Clone, Default)]
pub(super) struct Listener(pub Arc<Notify>);

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }

    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }

    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(Default::default(), Implementation::new("foxden", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}

/// A server's process group, which ends when this is dropped.
pub(super) struct Process {
    pub child: Child,
    warden: Child,
    stderr: AbortOnDropHandle<String>,
}

impl Process {
    /// Ends it, and gives the last that it wrote to standard error.
    pub async fn last_words(self) -> String {
        drop(self.warden);
        tokio::time::timeout(Duration::from_secs(2), self.stderr).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// Greets the server. If it is a program, that is put in `process` first, so that a failure can be explained.
pub(super) async fn connect(
    server: &McpServer,
    root: &Path,
    listener: Listener,
    process: &mut Option<Process>,
) -> Result<Service> {
    let greeted = match (&server.command, &server.url) {
        (Some(program), None) => {
            let started = spawn(program, server, root).with_context(|| format!("cannot start `{program}`"))?;
            let child = &mut process.insert(started).child;
            listener.serve(child.stdout.take().zip(child.stdin.take()).context("it has no pipes")?).await
        }
        (None, Some(url)) => {
            let url = crate::config::http_address(&expand(url)?).context("its `url` is not an address")?;
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            for (name, value) in &server.headers {
                config.custom_headers.insert(name.parse()?, expand(value)?.parse()?);
            }
            let client = crate::llm::client_for(&url).build()?;
            listener.serve(StreamableHttpClientTransport::with_client(client, config)).await
        }
        _ => bail!("give it either a `command` or a `url`"),
    };
    greeted.map_err(|error| match error {
        ClientInitializeError::TransportError { error, .. } if server.url.is_some() => cause(error),
        ClientInitializeError::TransportError { .. } | ClientInitializeError::ConnectionClosed(_) => {
            anyhow!("it stopped without speaking MCP")
        }
        error => error.into(),
    })
}

/// What went wrong in a transport. rmcp's own error hides why a request failed.
pub(super) fn cause(error: DynamicTransportError) -> anyhow::Error {
    match error.error.downcast::<StreamableHttpError<reqwest::Error>>().map(|error| *error) {
        Ok(StreamableHttpError::Client(error)) => error.into(),
        Ok(error) => error.into(),
        Err(error) => anyhow!(error),
    }
}

fn spawn(program: &str, server: &McpServer, root: &Path) -> Result<Process> {
    let mut warden = Command::new("/bin/sh");
    warden.args(["-c", WARDEN]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let warden = warden.spawn()?;
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !names_key(&name.to_string_lossy())));
    for (name, value) in &server.env {
        command.env(name, expand(value)?);
    }
    command.args(server.args.iter().map(|argument| expand(argument).unwrap_or_else(|_| argument.0.clone())));
    command.current_dir(root).process_group(warden.id().context("/bin/sh stopped")?.cast_signed());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let stderr = AbortOnDropHandle::new(tokio::spawn(tail(child.stderr.take().context("it has no pipes")?)));
    Ok(Process { child, warden, stderr })
}

async fn tail(mut stderr: ChildStderr) -> String {
    let (mut kept, mut cut) = (Vec::with_capacity(1 << 14), false);
    while let Ok(1..) = stderr.read_buf(&mut kept).await {
        cut |= kept.drain(..kept.len().saturating_sub(LAST_WORDS)).len() > 0;
    }
    // Half of a secret would not be masked.
    String::from_utf8_lossy(&kept).split_whitespace().skip(cut.into()).collect::<Vec<_>>().join(" ")
}

/// `text` with each `${NAME}` replaced by that variable of foxden's environment.
fn expand(Secret(text): &Secret) -> Result<String> {
    re!(r"\$\{(\w+)\}").captures_iter(text).try_fold(text.clone(), |text, found| {
        let value = std::env::var(&found[1]).ok().with_context(|| format!("the variable {} is not set", &found[1]))?;
        Ok(text.replace(&found[0], &value))
    })
}

/// The keys in a server's settings.
pub(super) fn secrets(server: &McpServer) -> impl Iterator<Item = String> {
    let keys = server.env.iter().chain(&server.headers).filter(|(name, _)| names_key(name));
    keys.filter_map(|(_, value)| Some(expand(value).ok()?.split_whitespace().last()?.into()))
}
