//! The way to the broker: its address, the credentials for it, and the rule that guards it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::response::Response;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, ServerAddr, jetstream};
use serde::de::IgnoredAny;

use crate::config::{Project, read_text, variable};
use crate::protocol::{Halt, Verdict};

const RULE: &str = "whoever can publish to the broker can run code on its workers";
const CREDENTIALS: &str = "put USER:PASSWORD@ or TOKEN@ in the address, pass --nats-creds, \
    or set FOXDEN_NATS_USER and FOXDEN_NATS_PASSWORD, or FOXDEN_NATS_TOKEN";
/// The time that a request gets, and that between pings. Three pings without an answer end a connection.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_millis(250);

/// How to reach a broker.
#[derive(Clone, Default, clap::Args)]
pub struct Access {
    /// The NATS server between a swarm and its workers: nats://HOST:PORT, or tls://HOST:PORT
    #[arg(long = "nats", id = "nats", value_name = "URL", env = "FOXDEN_NATS", hide_env_values = true)]
    pub url: Option<String>,
    /// A .creds file, or a file with an nkey seed, for that server
    #[arg(long = "nats-creds", alias = "nats-nkey", value_name = "FILE", env = "FOXDEN_NATS_CREDS")]
    pub creds: Option<PathBuf>,
    /// The certificate of the authority that signed that server's [default: the system's]
    #[arg(long = "nats-ca", value_name = "FILE", env = "FOXDEN_NATS_CA")]
    pub ca: Option<PathBuf>,
}

/// A connection to a NATS server with JetStream. It comes back by itself when it is lost.
#[derive(Clone)]
pub struct Broker {
    pub(super) client: Client,
    pub(super) jetstream: jetstream::Context,
    /// Without credentials.
    pub(super) address: String,
}

impl std::fmt::Debug for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Access(..)")
    }
}

impl Access {
    /// Connects, unless the broker is off loopback and there are no credentials or no TLS.
    ///
    /// The file with the credentials becomes a denied path of `project`.
    pub async fn connect(&self, project: &mut Project) -> Result<Broker> {
        let server = self.server()?;
        let (host, secure) = (server.host(), server.tls_required() || self.ca.is_some());
        let is_local = host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        let address = format!("{}://{host}:{}", if secure { "tls" } else { "nats" }, server.port());
        let login = self.login(&server)?;
        ensure!(
            is_local || secure && login.is_some(),
            "{address} is not on loopback, so it needs both TLS and credentials: {RULE}. \
             For TLS, use tls:// or pass --nats-ca. For credentials, {CREDENTIALS}"
        );
        if let Some(file) = &self.creds {
            project.config.safety.denied_paths.push(globset::escape(&file.canonicalize()?.to_string_lossy()));
        }
        let mut options = (login.unwrap_or_default().name("foxden").require_tls(secure))
            // The rule was applied to this address, and not to those that the server names.
            .ignore_discovered_servers()
            .ping_interval(PATIENCE)
            .reconnect_delay_callback(|tries| if tries > 1 { REDIAL } else { Duration::ZERO });
        if let Some(file) = &self.ca {
            ensure!(file.is_file(), "cannot read the certificate {}", file.display());
            options = options.add_root_certificates(file.clone());
        }
        let client = options.connect(&*address).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                anyhow!("the NATS server at {address} refused the credentials, or wants some; {CREDENTIALS}")
            }
            _ => {
                let reason = format!("cannot reach a NATS server at {address} ({error}); `nats-server -js` starts one");
                Halt { verdict: Verdict::Aborted, reason }.into()
            }
        })?;
        let is_guarded = is_local || client.server_info().auth_required;
        ensure!(is_guarded, "the NATS server at {address} asks for no credentials, and {RULE}; give it users");
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        let (advice, broker) = ("start it with `nats-server -js`", Broker { client, jetstream, address });
        ensure!(broker.answers().await, "the NATS server at {} offers no JetStream; {advice}", broker.address);
        Ok(broker)
    }

    /// No error repeats the address, as it may hold a password.
    fn server(&self) -> Result<ServerAddr> {
        let text = self.url.as_deref().context("name the NATS server with --nats URL, or in FOXDEN_NATS")?;
        let is_plain = |server: &ServerAddr| {
            let url = server.clone().into_inner();
            let ends_at_port = matches!(url.path(), "" | "/") && url.query().or(url.fragment()).is_none();
            ends_at_port && !server.is_websocket() && !server.host().is_empty()
        };
        text.trim().parse().ok().filter(is_plain).context(
            "--nats takes one address, nats://HOST:PORT or tls://HOST:PORT; in a password, write / ? # as %2F %3F %23",
        )
    }

    fn login(&self, server: &ServerAddr) -> Result<Option<ConnectOptions>> {
        if let Some(file) = &self.creds {
            let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
            let seed = text.lines().map(str::trim).find(|line| re!(r"^SU[A-Z2-7]{56}$").is_match(line));
            let login = ConnectOptions::with_credentials(&text).ok();
            let login = login.or_else(|| Some(ConnectOptions::with_nkey(seed?.into())));
            return login.map(Some).with_context(|| format!("{} is no .creds file or nkey seed", file.display()));
        }
        let user = server.username().map(unescape).or_else(|| variable("NATS_USER"));
        let password = server.password().map(unescape).or_else(|| variable("NATS_PASSWORD"));
        Ok(match user.zip(password) {
            Some((user, password)) => Some(ConnectOptions::with_user_and_password(user, password)),
            None => server.username().map(unescape).or_else(|| variable("NATS_TOKEN")).map(ConnectOptions::with_token),
        })
    }
}

impl Broker {
    /// Whether JetStream answers now. The client's own `query_account` cannot read the answer of a 2.9 server.
    pub(super) async fn answers(&self) -> bool {
        let answer = self.client.request("$JS.API.INFO", "".into());
        let Ok(Ok(answer)) = tokio::time::timeout(PATIENCE, answer).await else { return false };
        matches!(serde_json::from_slice(&answer.payload), Ok(Response::Ok(IgnoredAny)))
    }

    /// A warning, if other machines can use the broker without credentials.
    pub(super) fn exposure(&self) -> Option<String> {
        let info = self.client.server_info();
        let is_open = !info.auth_required && info.host.parse().is_ok_and(|ip: IpAddr| !ip.is_loopback());
        let advice = "start it with `-a 127.0.0.1`, or give it users and TLS";
        is_open.then(|| format!("the NATS server listens on {} with no credentials, and {RULE}; {advice}", info.host))
    }
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}
