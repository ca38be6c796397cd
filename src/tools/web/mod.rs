//! The web: pages, requests, search and documentation.

pub(super) mod door;
mod exchange;
mod markdown;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use door::{Door, Place};
use exchange::Request;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::registry::plain;
use super::{Call, Class, Registered, Tool};
use crate::llm::string;
use crate::protocol::clip;
use crate::supervise::blocking;

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Fetch>("web_fetch", Class::Reaches),
        Registered::of::<Http>("http_request", Class::Reaches),
        Registered::of::<Search>("web_search", Class::Reaches),
        Registered::of::<Docs>("docs_lookup", Class::Reaches),
    ]
}

/// Fetch a web page or URL and read it as Markdown
#[derive(Deserialize, JsonSchema)]
struct Fetch {
    url: String,
    /// Where to go on, in a long page
    #[serde(default)]
    offset: usize,
}

impl Tool for Fetch {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let response = Request::get(door::parse(&self.url)?).send(call, &Door::of(call)).await?;
        let text = call.gate.commons.masker.mask(&blocking(|| response.markdown())?).into_owned();
        ensure!(response.status.is_success(), "HTTP {} from {}\n{}", response.status, response.url, clip(&text, 500));
        let [from, to] = [0, call.room()].map(|more| text.floor_char_boundary(self.offset.saturating_add(more)));
        let rest =
            if to < text.len() { format!("\n[cut: web_fetch with offset {to} gives more]") } else { String::new() };
        Ok(format!("{}{rest}{}", &text[from..to], response.cut()))
    }
}

/// Send an HTTP request (GET, POST, PUT, DELETE) to a REST API or endpoint, like curl
#[derive(Deserialize, JsonSchema)]
struct Http {
    url: String,
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Text, or JSON
    #[serde(alias = "json", alias = "data")]
    #[schemars(with = "Option<String>")]
    body: Option<Value>,
    timeout_secs: Option<u64>,
}

impl Tool for Http {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let mut request = Request::get(door::parse(&self.url)?);
        let method = self.method.as_deref().unwrap_or(if self.body.is_some() { "POST" } else { "GET" });
        request.method = method.to_uppercase().parse().context("bad arguments: `method`")?;
        request.patience = self.timeout_secs.filter(|secs| *secs > 0).map_or(request.patience, Duration::from_secs);
        request.body = self.body.as_ref().map(plain).unwrap_or_default();
        if serde_json::from_str::<Value>(&request.body).is_ok() {
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.with_context(|| format!("bad arguments: {name:?} in `headers` is not valid"))?;
            request.headers.insert(name, value);
        }
        let response = request.send(call, &Door::of(call)).await?;
        let headers = exchange::lines(&response.headers);
        Ok(format!("HTTP {} from {}\n{headers}\n{}{}", response.status, response.url, response.text(), response.cut()))
    }
}

/// Search the web (internet) with a search engine, for titles, links and snippets
#[derive(Deserialize, JsonSchema)]
struct Search {
    query: String,
    #[serde(alias = "count", alias = "max_results")]
    limit: Option<usize>,
}

impl Tool for Search {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let base = call.gate.commons.config().web.searxng.as_ref();
        let base = base.context("web search needs a SearXNG server: set `searxng` under `[web]` to its address")?;
        let base = base.trim_end_matches('/').trim_end_matches("/search");
        let mut url = door::parse(&format!("{base}/search")).ok().context("`web.searxng` is not a URL")?;
        url.query_pairs_mut().extend_pairs([("q", &*self.query), ("format", "json")]);
        let mut door = Door::of(call);
        door.allowed.push(Place::of(&url)?.to_string());
        let response = Request::get(url).send(call, &door).await?;
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let results = answer["results"].as_array().with_context(|| {
            format!("SearXNG gave HTTP {} and no JSON; its `search.formats` must list json", response.status)
        })?;
        let row = |result: &Value| ["title", "url", "content"].map(|key| clip(string(&result[key]), 400));
        let rows: Vec<_> = results.iter().take(self.limit.unwrap_or(8)).map(|result| row(result).join("\n")).collect();
        Ok(if rows.is_empty() { "No results.".into() } else { rows.join("\n\n") })
    }
}

/// Look up the documentation of a library, package, crate or module, or a man page
#[derive(Deserialize, JsonSchema)]
struct Docs {
    /// Such as serde, json.dumps, net/http or express
    #[serde(alias = "package", alias = "query")]
    name: String,
    #[serde(alias = "ecosystem")]
    language: Language,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Language {
    Rust,
    Python,
    #[serde(alias = "typescript", alias = "node", alias = "npm")]
    Javascript,
    Go,
    Man,
}

impl Language {
    /// A command that prints the installed documentation of `$name`, and the published page. `{}` is the package.
    fn sources(self) -> (&'static str, &'static str) {
        match self {
            Self::Rust => (
                r#"grep '^//!' "$(ls -d ${CARGO_HOME:-~/.cargo}/registry/src/*/{}-[0-9]* | sort -V | tail -1)/src/lib.rs""#,
                "https://docs.rs/{}",
            ),
            Self::Python => ("python3 -m pydoc $name", "https://pypi.org/project/{}/"),
            Self::Javascript => ("cat node_modules/{}/[Rr][Ee][Aa][Dd][Mm][Ee]*", "https://unpkg.com/{}/README.md"),
            Self::Go => ("go doc $name", "https://pkg.go.dev/{}"),
            Self::Man => ("man $name", "https://manpages.debian.org/{}"),
        }
    }
}

impl Tool for Docs {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let name = self.name.trim();
        ensure!(re!(r"^@?\w+((::|[./-])\w+)*$").is_match(name), "bad arguments: `name` must be one package or item");
        let item = if matches!(self.language, Language::Python) { "." } else { "::" };
        let (package, (command, page)) = (name.split(item).next().unwrap_or(name), self.language.sources());
        let command = command.replace("$name", name).replace("{}", package);
        let installed = call.execute(&command, Duration::from_secs(60), false).await?;
        if installed.ok() && !installed.text.starts_with("No Python documentation") {
            return Ok(installed.text);
        }
        let published = Fetch { url: page.replace("{}", package), offset: 0 }.run(call).await;
        published.with_context(|| format!("{name} has no documentation installed"))
    }
}
