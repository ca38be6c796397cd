//! One HTTP request, followed through its redirects, and its answer as text.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Method, StatusCode, redirect};
use tokio::net::{TcpStream, UnixListener};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::door::{Door, Place};
use crate::llm::http_client;
use crate::protocol::Effect;
use crate::tools::Call;

const MAX_BYTES: usize = 5 << 20;
const MAX_REDIRECTS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: String,
    /// For each hop. The time that the user takes to answer does not count.
    pub patience: Duration,
}

pub struct Response {
    /// After redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: String::new(), patience: PATIENCE }
    }

    pub async fn send(mut self, call: &mut Call<'_>, door: &Door) -> Result<Response> {
        let mut consented = false;
        for _ in 0..=MAX_REDIRECTS {
            let place = Place::of(&self.url)?;
            let own = door.own(&place).await?;
            if own.is_none() && !std::mem::replace(&mut consented, true) {
                let Self { method, url, headers, body, .. } = &self;
                let detail = format!("{method} {url}\n{}{body}", lines(headers));
                call.reach("use the network", detail.trim_end(), &format!("send {method} requests to {place}")).await?;
            }
            if !self.method.is_safe() {
                call.begin(Effect::Command, false).await?;
            }
            let hop = async { self.hop(if let Some(own) = own { own } else { door.outside(&place).await? }).await };
            let late = || format!("{place} did not finish its answer in {} s", self.patience.as_secs());
            let response = timeout(self.patience, hop).await.ok().with_context(late)??;
            let location = response.headers.get(LOCATION).filter(|_| response.status.is_redirection());
            let Some(location) = location else { return Ok(response) };
            let next = self.url.join(&String::from_utf8_lossy(location.as_bytes())).context("a redirect is broken")?;
            // Any header may be a login.
            if next.origin() != self.url.origin() {
                self.headers = self.headers.remove(CONTENT_TYPE).map(|kind| (CONTENT_TYPE, kind)).into_iter().collect();
            }
            if response.status.as_u16() < 307 && self.method != Method::HEAD {
                (self.method, self.body) = (Method::GET, String::new());
            }
            self.url = next;
        }
        bail!("more than {MAX_REDIRECTS} redirects, the last to {}", self.url)
    }

    /// The client is handed `stream` through a private socket, so it looks up no name and uses no proxy.
    async fn hop(&self, mut stream: TcpStream) -> Result<Response> {
        let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in("/tmp")?;
        let path = folder.path().join("door");
        let listener = UnixListener::bind(&path)?;
        let relay = async move { tokio::io::copy_bidirectional(&mut listener.accept().await?.0, &mut stream).await };
        let _relay = AbortOnDropHandle::new(tokio::spawn(relay));
        let client = http_client().unix_socket(path).redirect(redirect::Policy::none());
        // Loading the system's certificates takes longer than a request to a local server.
        let client = if self.url.scheme() == "http" { client.tls_certs_only([]) } else { client }.build()?;
        let request = client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        let (mut response, mut body) = (request.body(self.body.clone()).send().await?, Vec::new());
        while body.len() <= MAX_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            body.extend(chunk);
        }
        Ok(Response { url: self.url.clone(), status: response.status(), headers: response.headers().clone(), body })
    }
}

pub fn lines(headers: &HeaderMap) -> String {
    headers.iter().map(|(name, value)| format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes()))).collect()
}

impl Response {
    fn kind(&self) -> String {
        self.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default().to_lowercase()
    }

    /// The body, in the encoding that its header or its start names.
    pub fn text(&self) -> String {
        let start = format!("{} {}", self.kind(), String::from_utf8_lossy(&self.body[..self.body.len().min(1024)]));
        let label = re!(r#"(?i)(?:^[^ ]*; ?|<meta[^>]*)charset=["']?([\w-]+)"#).captures(&start);
        let encoding = label.and_then(|label| encoding_rs::Encoding::for_label(label[1].as_bytes()));
        let text = encoding.unwrap_or(encoding_rs::UTF_8).decode(&self.body).0;
        if text.contains('\0') {
            format!("[{} bytes of {}, which is not text]", self.body.len(), self.kind())
        } else {
            text.into()
        }
    }

    /// What to say if the body is not whole.
    pub fn cut(&self) -> &'static str {
        if self.body.len() > MAX_BYTES { "\n[the download was cut at 5 MiB]" } else { "" }
    }

    /// A page as Markdown, and anything else as it is.
    pub fn markdown(&self) -> Result<String> {
        let (kind, text) = (self.kind(), self.text());
        let is_page = kind.contains("html") || kind.is_empty() && text.trim_start().starts_with('<');
        if is_page { super::markdown::convert(&text, &self.url) } else { Ok(text) }
    }
}
