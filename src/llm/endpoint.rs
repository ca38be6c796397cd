//! An address as people type it, and the HTTP client that may carry a key there and nowhere else.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONNECTION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder};
use url::Url;

use super::error::{Complaint, Error, ErrorKind};
use super::servers::{ANTHROPIC, SERVERS, Server};
use super::wire::Wire;
use crate::config::{Secret, has_public_name, http_address, is_this_machine};

/// Shorter than a probe may take, so that a host that is down is reported as such.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// The parts of a path that every server spells in lower case.
const WORDS: [&str; 6] = ["v1", "chat", "completions", "responses", "messages", "models"];
/// What may follow the path of an API.
const ROUTES: [&str; 5] = ["/chat/completions", "/completions", "/responses", "/messages", "/models"];

/// The name of each hosted provider, and the variable that holds its key.
pub fn providers() -> impl Iterator<Item = (String, &'static str)> {
    SERVERS.iter().filter_map(|server| Some((server.name.to_lowercase(), server.home?.1)))
}

/// Where a server is.
#[derive(Clone)]
pub(super) struct Address {
    /// May hold credentials, as a password or in its query.
    url: Url,
    /// The path that `/chat/completions` follows.
    pub api: String,
    /// The kind of server, where the address alone tells.
    pub server: Option<&'static Server>,
    /// The variable with the key for this host.
    pub key_variable: Option<&'static str>,
}

impl Address {
    pub fn parse(typed: &str) -> Result<Self, Error> {
        let homes = || SERVERS.iter().filter_map(|server| Some((server, server.home?)));
        let preset = homes().find(|(server, _)| server.name.eq_ignore_ascii_case(typed.trim()));
        let url = http_address(preset.map_or(typed, |(_, (home, _))| home)).ok_or_else(|| {
            // What was typed is left out: it may hold a password.
            let names: Vec<_> = providers().map(|(name, _)| name).collect();
            let hint = format!("Use a URL such as http://localhost:8080/v1, or one of: {}.", names.join(", "));
            Error::new(ErrorKind::Fatal, format!("`endpoint` is not an HTTP address. {hint}"))
        })?;

        let path = tidy(url.path());
        let provider = homes().find_map(|(server, (home, variable))| {
            Some((server, variable, Url::parse(home).ok().filter(|home| home.origin() == url.origin())?))
        });
        let api = match (ROUTES.iter().find_map(|route| path.strip_suffix(route)), &provider, path.as_str()) {
            (Some(api), ..) => api,
            (_, Some((.., home)), "") => home.path(),
            (.., "" | "/api/chat" | "/api/generate" | "/api/tags") => "/v1",
            (.., "/api") if url.port() == Some(11434) => "/v1",
            (.., path) => path,
        };
        let server =
            provider.as_ref().map(|(server, ..)| *server).or(path.ends_with("/messages").then_some(&ANTHROPIC));
        Ok(Self { api: api.into(), server, key_variable: provider.map(|(_, variable, _)| variable), url })
    }

    /// The path that a server's own routes, such as `/props`, follow.
    pub fn root(&self) -> &str {
        self.api.strip_suffix("/v1").unwrap_or(&self.api)
    }

    /// The address without its credentials.
    pub fn shown(&self) -> String {
        self.url.origin().ascii_serialization() + &self.api
    }

    /// Whether it looks like a service on the internet.
    pub fn is_public(&self) -> bool {
        self.url.scheme() == "https" && has_public_name(&self.url)
    }
}

/// `path` without empty parts, capitals in its [`WORDS`], or a second `/v1`.
fn tidy(path: &str) -> String {
    let parts = path.split('/').filter(|part| !part.is_empty());
    let parts = parts.map(|part| WORDS.into_iter().find(|word| word.eq_ignore_ascii_case(part)).unwrap_or(part));
    parts.flat_map(|part| ["/", part]).collect::<String>().replace("/v1/v1", "/v1")
}

/// An address with its client.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub address: Address,
    client: Client,
    key: Option<String>,
}

/// An HTTP client's builder, with the cryptography that it needs in place.
pub fn http_client() -> reqwest::ClientBuilder {
    // Fails only when a provider is already installed, which serves as well.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().user_agent(concat!("foxden/", env!("CARGO_PKG_VERSION")))
}

/// The builder of a client that speaks only to `url`'s origin.
pub fn client_for(url: &Url) -> reqwest::ClientBuilder {
    // What is sent is as private as the key, so neither follows a redirect to another origin.
    let origin = url.origin();
    let redirects = Policy::custom(move |hop| {
        if hop.url().origin() == origin && hop.previous().len() < 5 { hop.follow() } else { hop.stop() }
    });
    let mut builder = http_client().redirect(redirects).referer(false);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" && (is_loopback(url) || !proxy_uses_tls()) {
        // Reading the system's certificates would be most of the start-up time.
        builder = builder.tls_certs_only([]);
    }
    builder
}

fn is_loopback(url: &Url) -> bool {
    is_this_machine(url) || url.domain().is_some_and(|name| name.ends_with(".localhost"))
}

impl Endpoint {
    pub fn new(address: Address, key: Option<&Secret>) -> Result<Self, Error> {
        let key = key.map(|key| key.0.clone()).or_else(|| std::env::var(address.key_variable?).ok());
        let key = key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let anthropic = address.server.is_some_and(|server| server.wire == Wire::Anthropic);
        let mut headers = HeaderMap::new();
        if anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = &key {
            let (name, scheme) = if anthropic { ("x-api-key", "") } else { (AUTHORIZATION.as_str(), "Bearer ") };
            let mut value = HeaderValue::from_str(&format!("{scheme}{key}"))
                .map_err(|_| Error::new(ErrorKind::Auth, "The API key holds a control character. Copy it again."))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }

        let builder = client_for(&address.url)
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            // Servers close idle connections after five seconds, and a request that races the close is lost.
            .pool_idle_timeout(Duration::from_secs(4));
        let client = builder.build().map_err(|error| {
            let message = format!("Cannot set up HTTP: {}. Check that CA certificates are installed.", cause(&error));
            Error::new(ErrorKind::Fatal, message)
        })?;
        Ok(Self { address, client, key })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.lasting(method, path);
        // llama-server closes a connection after an error without saying so, and without TLS a new one is cheap.
        if self.address.url.scheme() == "http" { request.header(CONNECTION, "close") } else { request }
    }

    /// A request whose connection is kept for the next.
    pub fn lasting(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.address.url.clone();
        url.set_path(path);
        self.client.request(method, url)
    }

    /// What the server said, fit to show.
    pub fn refused(&self, complaint: &Complaint) -> Error {
        let mut error = complaint.error(&self.address.shown(), |text| self.scrub(text));
        if let (ErrorKind::Auth, Some(variable)) = (error.kind, self.address.key_variable) {
            error.message += &format!(" Without those, {variable} is used.");
        }
        error
    }

    /// What went wrong on the way, fit to show.
    pub fn failed(&self, error: reqwest::Error) -> Error {
        let (url, connecting) = (self.address.shown(), error.is_connect());
        let cause = self.scrub(&cause(&error.without_url()));
        if connecting {
            let advice = "Start the server, or point `--endpoint` at one that is running.";
            Error::new(ErrorKind::Unreachable, format!("Cannot reach {url}: {cause}. {advice}"))
        } else {
            Error::new(
                ErrorKind::Interrupted,
                format!("The connection to {url} broke: {cause}. Check the server's log."),
            )
        }
    }

    fn scrub(&self, text: &str) -> String {
        let url = &self.address.url;
        let in_query = url.query_pairs().map(|(_, value)| value.into_owned()).filter(|value| value.len() >= 12);
        let secrets = self.key.clone().into_iter().chain(url.password().map(String::from)).chain(in_query);
        // A placeholder key such as "x" would garble the message.
        secrets.filter(|secret| secret.len() > 3).fold(text.into(), |text, secret| text.replace(&secret, "[hidden]"))
    }
}

fn proxy_uses_tls() -> bool {
    let variables = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
    variables.iter().any(|name| std::env::var(name).is_ok_and(|proxy| proxy.starts_with("https:")))
}

fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
