//! The GitHub tools, against a stand-in that follows GitHub's REST reference.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use serde_json::{Value, json};

use crate::support::{Den, Model, Ran, done};

const TOKEN: &str = "token-of-the-test";

struct Hub {
    den: Den,
    server: Model,
    posts: Arc<Mutex<Vec<(String, Value)>>>,
}

fn list(route: &str) -> Option<Vec<Value>> {
    let user = json!({"login": "someone"});
    let item = |n: u32| json!({"number": n, "title": format!("Item {n}"), "state": "open", "user": user, "labels": []});
    let comment = |n: u32| json!({"id": n, "user": user, "body": format!("Note {n}"), "created_at": "2027-01-01"});
    let with = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        base
    };
    let inline = |n| match n {
        1 => json!({"path": "a.py", "line": 3, "original_line": 2}),
        2 => json!({"path": "b.py", "line": null, "original_line": 9}),
        _ => json!({"path": "a.py", "line": 3, "in_reply_to_id": 1}),
    };
    Some(match route {
        "issues" => {
            (1..=250).map(|n| with(item(n), if n % 2 == 0 { json!({"pull_request": {}}) } else { json!({}) })).collect()
        }
        "pulls" => vec![with(item(2), json!({"head": {"ref": "work"}, "base": {"ref": "trunk"}}))],
        "issues/1/comments" | "issues/2/comments" => (1..=101).map(comment).collect(),
        "pulls/2/comments" => (1..=120).map(|n| with(comment(n), inline(n))).collect(),
        "pulls/2/files" => vec![json!({"filename": "a.py", "additions": 4, "deletions": 1})],
        "pulls/2/reviews" => vec![json!({"user": null, "state": "CHANGES_REQUESTED", "body": ""})],
        _ => return None,
    })
}

async fn answer(request: Request, posts: &Mutex<Vec<(String, Value)>>) -> Response {
    let (parts, body) = request.into_parts();
    let fail = |status, message| (status, Json(json!({"message": message}))).into_response();
    if parts.headers.get("authorization").is_none_or(|login| *login != format!("Bearer {TOKEN}")) {
        return fail(StatusCode::UNAUTHORIZED, "Requires authentication");
    }
    let route =
        ["/v1/repos/owner/name", "/v1/repositories/7"].iter().find_map(|start| parts.uri.path().strip_prefix(start));
    let route = route.unwrap_or("unknown").trim_start_matches('/');
    let number = |name: &str, usual: usize| {
        let mut pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).map_or(usual, |(_, value)| value.parse().unwrap())
    };
    match (route, list(route)) {
        _ if parts.method == "POST" => {
            let body = serde_json::from_slice(&axum::body::to_bytes(body, 1 << 20).await.unwrap()).unwrap();
            posts.lock().unwrap().push((route.into(), body));
            (StatusCode::CREATED, Json(json!({"number": 9, "html_url": "https://hub.invalid/9"}))).into_response()
        }
        (_, Some(items)) => {
            let (page, size) = (number("page", 1), number("per_page", 30).min(100));
            let host = parts.headers["host"].to_str().unwrap();
            let link = |page, rel| format!("<http://{host}/v1/repositories/7/{route}?per_page={size}&page={page}>; rel=\"{rel}\"");
            let links = (page * size < items.len()).then(|| [("link", format!("{}, {}", link(1, "first"), link(page + 1, "next")))]);
            (links, Json(items.chunks(size).nth(page - 1).unwrap_or_default().to_vec())).into_response()
        }
        ("", _) => Json(json!({"default_branch": "trunk"})).into_response(),
        ("issues/1" | "pulls/2", _) => {
            Json(json!({"number": 1, "title": "It breaks", "state": "open", "body": "Here\r\nis how", "labels": [{"name": "bug"}]})).into_response()
        }
        _ => fail(StatusCode::NOT_FOUND, "Not Found"),
    }
}

impl Hub {
    fn new() -> Self {
        let (den, posts) = (Den::repo(&[]), Arc::<Mutex<_>>::default());
        den.git(&["remote", "add", "origin", "git@hub.invalid:owner/name.git"]);
        let log = posts.clone();
        let routes = Router::new().fallback(async move |request: Request| answer(request, &log).await);
        Self { den, server: Model::with(8192, routes, |_| done()), posts }
    }

    fn with(&self, token: &str, words: &[&str]) -> Ran {
        let mut command = self.den.command(&[&["tools", "run"], words].concat());
        command.env("GITHUB_API_URL", &self.server.url).env("GITHUB_TOKEN", token).env_remove("GH_TOKEN");
        command.output().unwrap().into()
    }

    fn run(&self, words: &[&str]) -> Ran {
        self.with(TOKEN, &[words, &["-y"]].concat())
    }
}

#[test]
fn lists_are_read_page_after_page() {
    let hub = Hub::new();
    let issues = hub.run(&["github_issue_list"]).exits(0).says("#249 [open] Item 249 (someone)");
    assert_eq!(issues.stdout.lines().count(), 125);
    let part = hub.run(&["github_issue_list", "skip=60", "limit=1"]).exits(0).stdout;
    assert_eq!(part, "#121 [open] Item 121 (someone)\n[there are more; go on with skip 61]\n");
    hub.run(&["github_pr_list", "repo=https://hub.invalid/owner/name"])
        .exits(0)
        .says("Item 2 (someone, work into trunk)");
    hub.run(&["github_issue_view", "1"]).exits(0).says("[bug]").says("Here\nis how").says("Note 101");
    hub.run(&["github_pr_view", "2"]).exits(0).says("a.py (+4 -1)").says("CHANGES_REQUESTED").says("Note 101");
    let threads =
        hub.run(&["github_pr_threads", "2"]).exits(0).says("a.py:3, thread 1\nsomeone on 2027-01-01:\nNote 1\n");
    threads.says("Note 120\n\nb.py:9 (outdated), thread 2");
}

#[test]
fn a_pull_request_and_comments_are_posted_without_secrets() {
    let hub = Hub::new();
    hub.run(&["github_pr_create", "Mend it"]).exits(0).says("Opened #9: https://hub.invalid/9");
    hub.run(&["github_comment", "2", "Done", "thread=1"]).exits(0);
    hub.run(&["github_comment", "1", TOKEN]).exits(0);
    hub.run(&["github_comment", "1", "No", "--plan"]).exits(1);
    let posts = hub.posts.lock().unwrap();
    let pull = json!({"title": "Mend it", "body": "", "head": "main", "base": "trunk", "draft": false});
    assert_eq!(posts[..2], [("pulls".into(), pull), ("pulls/2/comments/1/replies".into(), json!({"body": "Done"}))]);
    assert!(posts.len() == 3 && posts[2].0 == "issues/1/comments" && !posts[2].1.to_string().contains(TOKEN));
}

#[test]
fn github_needs_consent_and_its_refusals_say_what_to_do() {
    let hub = Hub::new();
    hub.with(TOKEN, &["github_issue_list"]).exits(6);
    hub.with("", &["github_issue_list", "-y"]).exits(1).says("Requires authentication. Set GITHUB_TOKEN");
    hub.run(&["github_issue_view", "5"]).exits(1).says("404");
    for repo in ["repo=owner/..", "repo=owner/name/../x", "repo=owner/name?x"] {
        hub.run(&["github_issue_list", repo]).exits(2).says("`repo`");
    }
}

#[test]
fn an_origin_on_another_host_names_no_repository_on_github() {
    let hub = Hub::new();
    let mut command = hub.den.command(&["tools", "run", "github_issue_list"]);
    Ran::from(command.env_remove("GITHUB_API_URL").output().unwrap()).exits(2).says("`repo`");
}
