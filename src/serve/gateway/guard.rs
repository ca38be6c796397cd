//! Who may use the gateway, and how much they may send.

use std::net::IpAddr;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::{Fault, Fields};
use crate::config::{Secret, digest};

/// Parsed, the smallest value takes a hundred times its bytes.
const MAX_VALUES: usize = 500_000;
/// How long a body may stall, and how long a refused one is read for.
const PATIENCE: Duration = Duration::from_secs(30);

/// The gateway's conditions.
pub struct Rules {
    /// The key that clients must give.
    pub key: Option<Secret>,
    /// Whether it listens on loopback only.
    pub loopback: bool,
    /// The host names that it then answers to, besides loopback's.
    pub hosts: Vec<String>,
    /// The most bytes in a body.
    pub body: usize,
    /// The most requests in hand at once, waiting or running.
    pub queue: usize,
}

/// A header's text, if it has any.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    std::str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|text| !text.is_empty())
}

impl Rules {
    /// Refuses web pages, and, unless the route is `public`, clients without the key.
    pub(super) fn admit(&self, headers: &HeaderMap, public: bool) -> Result<(), Fault> {
        let forbidden = |message| Err(Fault::new(StatusCode::FORBIDDEN, "forbidden", message));
        let host = header(headers, "host").unwrap_or_default();
        // A page whose name has been pointed at this machine still sends that name.
        if self.loopback && !host.parse().is_ok_and(|authority: Authority| self.answers_to(authority.host())) {
            return forbidden(
                "The Host header is not this machine's. Use 127.0.0.1, or start foxden with --allow-host.",
            );
        }
        let foreign = headers.get("origin").is_some_and(|origin| *origin != format!("http://{host}"));
        if foreign || matches!(header(headers, "sec-fetch-site"), Some("cross-site" | "same-site")) {
            return forbidden("The request's Origin is a web page, and those may not use foxden.");
        }
        let bearer =
            header(headers, "authorization").and_then(|value| value.split_once(' ')).map(|(_, key)| key.trim());
        let mut given = bearer.into_iter().chain(header(headers, "x-api-key"));
        // Comparing digests takes a time that says nothing of the key.
        let mut wrong = |key: &Secret| given.all(|given| digest(given.as_bytes()) != digest(key.0.as_bytes()));
        if !public && self.key.as_ref().is_some_and(&mut wrong) {
            let message = "Send the gateway's key as `Authorization: Bearer KEY`.";
            return Err(Fault::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message));
        }
        Ok(())
    }

    fn answers_to(&self, host: &str) -> bool {
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
            || names.any(|name| name.eq_ignore_ascii_case(host))
    }
}

/// A request's body. What is left unread is drained, or a client that is still sending would never see its error.
pub struct Upload(pub Body);

impl Upload {
    /// The JSON object in a body of at most `limit` bytes, without its nulls.
    pub async fn read(mut self, limit: usize) -> Result<Fields, Fault> {
        let (announced, mut bytes) = (self.0.size_hint().lower(), Vec::new());
        let mut chunks = std::mem::take(&mut self.0).into_data_stream();
        while announced <= limit as u64 && bytes.len() <= limit {
            match timeout(PATIENCE, chunks.next()).await {
                Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
                Ok(None) if bytes.len() > MAX_VALUES && values_in(&bytes) > MAX_VALUES => {
                    let message = format!("The body has over {MAX_VALUES} JSON values. Send less.");
                    return Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message));
                }
                Ok(None) => {
                    let json = crate::llm::from_javascript(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
                    let mut fields: Fields =
                        json.map_err(|error| Fault::invalid(format!("The body is not a JSON object: {error}.")))?;
                    fields.retain(|_, value| !value.is_null());
                    return Ok(fields);
                }
                _ => return Err(Fault::invalid("The body stopped before its end.")),
            }
        }
        self.0 = Body::from_stream(chunks);
        let message = format!("The body is larger than {} MiB. Send less, or raise --max-body.", limit >> 20);
        Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message))
    }
}

/// About how many values `json` holds.
fn values_in(json: &[u8]) -> usize {
    let (mut quoted, mut escaped, mut count) = (false, false, 0);
    for byte in json {
        quoted ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        count += usize::from(!quoted && b"{[,".contains(byte));
    }
    count
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.0.is_end_stream() {
            let rest = std::mem::take(&mut self.0).into_data_stream();
            tokio::spawn(timeout(PATIENCE, rest.all(|chunk| std::future::ready(chunk.is_ok()))));
        }
    }
}
