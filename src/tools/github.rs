//! Issues and pull requests, over GitHub's REST API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use regex::Captures;
use reqwest::header::{ACCEPT, LINK};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Call, Class, Registered, Tool};
use crate::config::variable;
use crate::llm::client_for;
use crate::protocol::{Effect, clip};

/// The most items that are read of one list.
const MAX_ITEMS: usize = 3_000;
const REVIEW: &str = "Review by {user/login}: {state}\n{body}";
const COMMENT: &str = "{user/login} on {created_at}:\n{body}";

pub(super) fn tools() -> Vec<Registered> {
    use Class::Reaches;
    vec![
        Registered::of::<List<false>>("github_issue_list", Reaches).about("List a GitHub repository's issues"),
        Registered::of::<View<false>>("github_issue_view", Reaches).about("Read one GitHub issue, with its comments"),
        Registered::of::<List<true>>("github_pr_list", Reaches).about("List a GitHub repository's pull requests"),
        Registered::of::<View<true>>("github_pr_view", Reaches)
            .about("Read one GitHub pull request, with its changed files, verdicts and discussion"),
        Registered::of::<Threads>("github_pr_threads", Reaches),
        Registered::of::<Open>("github_pr_create", Reaches),
        Registered::of::<Comment>("github_comment", Reaches),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct List<const PULLS: bool> {
    /// OWNER/NAME; that of the remote origin unless given
    repo: Option<String>,
    /// open, closed or all
    state: Option<String>,
    /// The most to list
    limit: Option<usize>,
    /// How many to pass over first
    #[serde(default)]
    skip: usize,
}

impl<const PULLS: bool> Tool for List<PULLS> {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (route, form) = match PULLS {
            true => ("pulls", "#{number} [{state}] {title} ({user/login}, {head/ref} into {base/ref})"),
            false => ("issues", "#{number} [{state}] {title} ({user/login}) {labels}"),
        };
        let state = self.state.as_deref().unwrap_or("open");
        ensure!(["open", "closed", "all"].contains(&state), "bad arguments: `state` must be open, closed or all");
        let limit = self.limit.unwrap_or(usize::MAX).clamp(1, call.room() / 20 + 1);
        let hub = Hub::to_read(call, self.repo).await?;
        let items = hub.list(&format!("{route}?state={state}"), self.skip.saturating_add(limit + 1)).await?;
        Ok(page(&Vec::from_iter(items.iter().map(|item| fill(form, item))), self.skip, limit, call.room(), "\n"))
    }
}

#[derive(Deserialize, JsonSchema)]
struct View<const PULL: bool> {
    number: u64,
    /// OWNER/NAME; that of the remote origin unless given
    repo: Option<String>,
    /// How many parts to pass over first
    #[serde(default)]
    skip: usize,
}

impl<const PULL: bool> Tool for View<PULL> {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (hub, number) = (Hub::to_read(call, self.repo).await?, self.number);
        let item = hub.send(&format!("{}/{number}", if PULL { "pulls" } else { "issues" }), None).await?;
        let mut parts = vec![fill("#{number} [{state}] {title} ({user/login}) {labels}\n{html_url}\n{body}", &item)];
        if PULL {
            let files = hub.rows(&format!("pulls/{number}/files"), "{filename} (+{additions} -{deletions})").await?;
            let branches = fill("{head/ref} into {base/ref}. Inline comments: {review_comments}", &item);
            parts.push(format!("{branches}\n{}", files.join("\n")));
            parts.extend(hub.rows(&format!("pulls/{number}/reviews"), REVIEW).await?);
        }
        parts.extend(hub.rows(&format!("issues/{number}/comments"), COMMENT).await?);
        Ok(page(&parts, self.skip, usize::MAX, call.room(), "\n\n"))
    }
}

/// Read the reviewers' inline comments on a GitHub pull request, as review threads by file and line
#[derive(Deserialize, JsonSchema)]
struct Threads {
    number: u64,
    /// OWNER/NAME; that of the remote origin unless given
    repo: Option<String>,
    /// How many threads to pass over first
    #[serde(default)]
    skip: usize,
}

impl Tool for Threads {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let hub = Hub::to_read(call, self.repo).await?;
        let mut threads = Vec::<(Value, String)>::new();
        for comment in hub.list(&format!("pulls/{}/comments", self.number), MAX_ITEMS).await? {
            // Every reply names the comment that began its thread.
            let first = comment.get("in_reply_to_id").filter(|id| !id.is_null()).unwrap_or(&comment["id"]);
            let at = threads.iter().position(|(id, _)| id == first).unwrap_or(threads.len());
            if at == threads.len() {
                let place = match (&comment["line"], &comment["original_line"]) {
                    (Value::Null, Value::Null) => "{path}",
                    (Value::Null, _) => "{path}:{original_line} (outdated)",
                    _ => "{path}:{line}",
                };
                threads.push((first.clone(), format!("{}, thread {first}", fill(place, &comment))));
            }
            threads[at].1 += &format!("\n{}", fill(COMMENT, &comment));
        }
        Ok(page(&Vec::from_iter(threads.into_iter().map(|(_, text)| text)), self.skip, usize::MAX, call.room(), "\n\n"))
    }
}

/// Open a new GitHub pull request from a branch that has been pushed
#[derive(Deserialize, JsonSchema)]
struct Open {
    title: String,
    #[serde(default)]
    body: String,
    /// The branch with the changes; the current one unless given
    head: Option<String>,
    /// The branch to merge into; the repository's default unless given
    base: Option<String>,
    #[serde(default)]
    draft: bool,
    /// OWNER/NAME; that of the remote origin unless given
    repo: Option<String>,
}

impl Tool for Open {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        call.may_change()?;
        let current =
            || repository(call)?.head().ok().filter(git2::Reference::is_branch)?.shorthand().ok().map(String::from);
        let head = self.head.or_else(current).context("bad arguments: no branch is checked out, so give `head`")?;
        let [title, body] = [&self.title, &self.body].map(|text| call.gate.commons.masker.mask(text).into_owned());
        let action =
            format!("open a pull request from {head} into {}", self.base.as_deref().unwrap_or("the default branch"));
        let hub = Hub::new(call, self.repo, &action, &format!("{title}\n\n{body}")).await?;
        let base =
            if let Some(base) = self.base { base.into() } else { hub.send("", None).await?["default_branch"].clone() };
        let request = json!({"title": title, "body": body, "head": head, "base": base, "draft": self.draft});
        call.begin(Effect::Command, false).await?;
        Ok(fill("Opened #{number}: {html_url}", &hub.send("pulls", Some(request)).await?))
    }
}

/// Post a comment on a GitHub issue or pull request, or reply in a review thread
#[derive(Deserialize, JsonSchema)]
struct Comment {
    number: u64,
    body: String,
    /// The thread to reply in, as github_pr_threads numbers it
    thread: Option<u64>,
    /// OWNER/NAME; that of the remote origin unless given
    repo: Option<String>,
}

impl Tool for Comment {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        call.may_change()?;
        let (number, body) = (self.number, call.gate.commons.masker.mask(&self.body).into_owned());
        let reply = self.thread.map(|thread| format!("pulls/{number}/comments/{thread}/replies"));
        let route = reply.unwrap_or(format!("issues/{number}/comments"));
        let hub = Hub::new(call, self.repo, &format!("comment on #{number}"), &body).await?;
        call.begin(Effect::Command, false).await?;
        Ok(fill("Posted {html_url}", &hub.send(&route, Some(json!({"body": body}))).await?))
    }
}

/// `form` with each `{a/b}` replaced by that part of `item`. A list gives the names of its entries.
fn fill(form: &str, item: &Value) -> String {
    let part = |found: &Captures| match item.pointer(&format!("/{}", &found[1])) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.replace("\r\n", "\n"),
        Some(Value::Array(entries)) => entries.iter().map(|entry| fill("[{name}]", entry)).collect(),
        Some(other) => other.to_string(),
    };
    re!(r"\{([\w/]+)\}").replace_all(form, part).trim_end().into()
}

/// The `rows` after the first `skip`, up to `limit` of them and `room` bytes, and how to get the rest.
fn page(rows: &[String], skip: usize, limit: usize, mut room: usize, gap: &str) -> String {
    let mut shown = Vec::new();
    for row in rows.iter().skip(skip) {
        if shown.len() == limit || row.len() > room && !shown.is_empty() {
            shown.push(format!("[there are more; go on with skip {}]", skip + shown.len()));
            break;
        }
        shown.push(clip(row, room));
        room = room.saturating_sub(row.len() + gap.len());
    }
    shown.extend((rows.len() >= MAX_ITEMS).then(|| format!("[no more than {MAX_ITEMS} are read]")));
    if shown.is_empty() { "There are none.".into() } else { shown.join(gap) }
}

/// The user's repository. A worktree's has no remote.
fn repository(call: &Call<'_>) -> Option<git2::Repository> {
    git2::Repository::discover(&call.gate.commons.project.root).ok()
}

/// One repository on GitHub, which the user has let a call reach.
struct Hub {
    client: reqwest::Client,
    url: Url,
    token: Option<String>,
}

impl Hub {
    async fn to_read(call: &Call<'_>, repo: Option<String>) -> Result<Self> {
        Self::new(call, repo, "read issues and pull requests", "").await
    }

    async fn new(call: &Call<'_>, repo: Option<String>, action: &str, detail: &str) -> Result<Self> {
        let origin = || repository(call)?.find_remote("origin").ok()?.url().ok().map(String::from);
        let set = |name| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|it| !it.is_empty());
        let api = variable("GITHUB_API_URL").or(set("GITHUB_API_URL"));
        // An origin elsewhere says nothing about who has its name on github.com.
        let is_there = |url: &String| api.is_some() || re!(r"(^|[@/.])github\.com[:/]").is_match(url);
        let given = repo.filter(|repo| !repo.is_empty()).or_else(|| origin().filter(is_there)).unwrap_or_default();
        let repo = re!(r"(?:^|^\w+://[^/]+/|^[^/]+:)(\w[\w-]*/[\w.-]*?[\w-])(?:\.git)?/?$").captures(&given);
        let repo = &repo.context("bad arguments: give `repo` as OWNER/NAME, or add a remote origin on GitHub")?[1];
        let api = api.unwrap_or("https://api.github.com".into());
        let url =
            Url::parse(&format!("{}/repos/{repo}", api.trim_end_matches('/'))).context("GITHUB_API_URL is no URL")?;
        let action = format!("{action} in {repo} at {}", url.host_str().unwrap_or_default());
        call.reach(&action, detail, &action).await?;
        let client = client_for(&url).timeout(Duration::from_secs(60)).build()?;
        Ok(Self { client, url, token: set("GITHUB_TOKEN").or(set("GH_TOKEN")) })
    }

    fn route(&self, route: &str) -> Result<Url> {
        Ok(format!("{}/{route}", self.url).trim_end_matches('/').parse()?)
    }

    /// Gets what is at `route`, or posts `body` there.
    async fn send(&self, route: &str, body: Option<Value>) -> Result<Value> {
        Ok(self.exchange(self.route(route)?, body).await?.0)
    }

    /// The answer, and the address of its next page.
    async fn exchange(&self, url: Url, body: Option<Value>) -> Result<(Value, Option<Url>)> {
        ensure!(url.origin() == self.url.origin(), "the next page is on another host, which gets no token");
        let mut request = body.map_or(self.client.get(url.clone()), |body| self.client.post(url).json(&body));
        request = self.token.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
        let request =
            request.header(ACCEPT, "application/vnd.github+json").header("X-GitHub-Api-Version", "2022-11-28");
        let response = request.send().await.context("cannot reach GitHub")?;
        let links = response.headers().get(LINK).and_then(|links| links.to_str().ok()).unwrap_or_default();
        let next = re!(r#"<([^>]+)>; *rel="next""#).captures(links).and_then(|next| self.url.join(&next[1]).ok());
        let (status, answer) = (response.status(), response.json::<Value>().await);
        if status.is_success() {
            return Ok((answer.context("GitHub's answer is not JSON; check GITHUB_API_URL")?, next));
        }
        let why = fill("{message} {errors/0/field} {errors/0/code} {errors/0/message}", &answer.unwrap_or_default());
        let needs_token = matches!(status.as_u16(), 401 | 403 | 404 | 429) && self.token.is_none();
        bail!("GitHub answered {status}: {why}{}", if needs_token { ". Set GITHUB_TOKEN" } else { "" })
    }

    /// The items at `route`, page after page until there are `enough`.
    async fn list(&self, route: &str, enough: usize) -> Result<Vec<Value>> {
        let mut url = self.route(route)?;
        url.query_pairs_mut().append_pair("per_page", "100");
        let (mut items, mut next, mut read) = (Vec::new(), Some(url), 0);
        while let Some(url) = next.filter(|_| items.len() < enough.min(MAX_ITEMS) && read < MAX_ITEMS / 10) {
            let (page, after) = self.exchange(url, None).await?;
            // The list of issues holds the pull requests too.
            let page = page.as_array().context("GitHub's answer is not a list")?;
            items.extend(page.iter().filter(|item| item["pull_request"].is_null()).cloned());
            (next, read) = (after, read + 1);
        }
        Ok(items)
    }

    async fn rows(&self, route: &str, form: &str) -> Result<Vec<String>> {
        Ok(self.list(route, MAX_ITEMS).await?.iter().map(|item| fill(form, item)).collect())
    }
}
