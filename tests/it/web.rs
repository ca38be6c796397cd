//! The web tools against servers of the test's own, and questions to the user.

use foxden::protocol::{Answer, Asking};
use serde_json::json;

use crate::support::{Den, Model, Ran, Site, call};

fn allowing(site: &Site) -> Den {
    let den = Den::folder(&[]);
    den.configure(&site.allowed());
    den
}

#[test]
fn a_page_comes_as_markdown_in_its_own_encoding() {
    let html =
        b"<meta charset=latin1><script>code()</script><h1>Caf\xe9 a_b</h1><ul><li><a href='../b?x=1&amp;y=2'>next</a></ul>";
    let site = Site::new(move |path| match path {
        "/gone" => ("404 Not Found".into(), "no such page".into()),
        "/deep" => ("200 OK".into(), format!("<p>top</p>{}", "<div><b>".repeat(400)).into()),
        "/abyss" => ("200 OK".into(), format!("{}bottom", "<div>".repeat(100_000)).into()),
        "/binary" => ("200 OK\r\ncontent-type: image/png".into(), vec![0; 9]),
        _ => ("200 OK\r\ncontent-type: text/html".into(), html.into()),
    });
    let den = allowing(&site);
    let fetch = |path: &str| den.tool("web_fetch", json!({"url": format!("{}{path}", site.url)}));
    assert_eq!(fetch("/docs/a").exits(0).stdout, format!("# Café a_b\n\n- [next]({}/b?x=1&y=2)\n", site.url));
    fetch("/gone").exits(1).says("404").says("no such page");
    fetch("/deep").exits(0).says("top");
    fetch("/abyss").exits(0).says("bottom");
    fetch("/binary").says("9 bytes of image/png");
}

#[test]
fn a_huge_body_is_capped_and_paged() {
    let site = Site::new(|_| ("200 OK\r\ncontent-type: text/plain".into(), "some words\n".repeat(1 << 20).into()));
    let ran =
        allowing(&site).tool("web_fetch", json!({"url": site.url, "offset": 5})).says("cut at 5 MiB").says("offset");
    assert!(ran.stdout.starts_with("words\n") && ran.stdout.len() < 201_000);
}

#[test]
fn a_request_carries_its_method_headers_and_body_but_no_login_to_another_origin() {
    let other = Site::new(|_| ("418 Teapot\r\nx-kind: pot".into(), "short and stout".into()));
    let location = format!("307 Moved\r\nlocation: {}/next", other.url);
    let (site, den) = (Site::new(move |_| (location.clone(), Vec::new())), Den::folder(&[]));
    den.configure("[web]\nallowed_hosts = ['127.0.0.1']");
    let request = json!({"url": site.url, "method": "put", "headers": {"X-Login": "me"}, "body": {"a": 1}});
    den.tool("http_request", request).exits(0).says("HTTP 418").says("x-kind: pot").says("short and stout");
    let (first, second) = (&site.requests()[0], &other.requests()[0]);
    assert!(first.starts_with("PUT / ") && first.contains("x-login: me") && first.contains("application/json"));
    assert!(second.starts_with("PUT /next ") && second.ends_with(r#"{"a":1}"#) && !second.contains("x-login"));
    den.tool("http_request", json!({"url": site.url, "headers": {"a": "b\r\nc: d"}})).exits(2).says("`headers`");
}

#[test]
fn a_private_address_is_refused_however_it_is_reached() {
    let (private, proxy) = (Site::page("private"), Site::page("proxy"));
    let port = private.port;
    let site = Site::new(move |path| match path {
        "/loop" => ("302 Found\r\nlocation: /loop".into(), Vec::new()),
        "/file" => ("302 Found\r\nlocation: file:///nothing".into(), Vec::new()),
        _ => (format!("302 Found\r\nlocation: http://localhost:{port}/"), Vec::new()),
    });
    let den = allowing(&site);
    let fetch = |url: String| -> Ran {
        let mut foxden = den.command(&["-y", "tools", "web_fetch", &json!({"url": url}).to_string()]);
        foxden.envs([("http_proxy", &*proxy.url), ("ALL_PROXY", &proxy.url), ("no_proxy", "")]).output().unwrap().into()
    };
    for host in ["127.0.0.1", "LocalHost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        fetch(format!("http://{host}:{port}/")).exits(1).says("web.allowed_hosts");
    }
    fetch(site.url.clone()).exits(1).says(&format!("localhost:{port} is a private"));
    fetch(format!("{}/file", site.url)).exits(1).says("http or https");
    fetch(format!("{}/loop", site.url)).exits(1).says("10 redirects");
    assert_eq!((private.requests(), proxy.requests()), (vec![], vec![]));
}

#[test]
fn the_web_needs_consent_and_a_project_cannot_allow_a_host() {
    let site = Site::page("page");
    let (den, arguments) = (allowing(&site), json!({"url": site.url}).to_string());
    den.foxden(&["-m", "auto-edit", "tools", "web_fetch", &arguments]).exits(6);
    den.foxden(&["--plan", "-y", "tools", "http_request", &arguments]).exits(1).says("plan mode");
    Den::folder(&[("foxden.toml", &site.allowed())])
        .tool("web_fetch", json!({"url": site.url}))
        .exits(1)
        .says("refused");
    assert!(site.requests().is_empty());
}

#[test]
fn search_asks_the_configured_searxng() {
    let results = json!({"results": [{"title": "Foxes", "url": "https://example.org/fox", "content": "They dig."}]});
    let (site, den) = (Site::new(move |_| ("200 OK".into(), results.to_string().into())), Den::folder(&[]));
    den.tool("web_search", json!({"query": "fox"})).exits(1).says("`searxng`");
    den.configure(&format!("[web]\nsearxng = '{}/'", site.url));
    den.tool("web_search", json!({"query": "a&b=c d"})).exits(0).says("Foxes\nhttps://example.org/fox\nThey dig.");
    assert!(site.requests()[0].starts_with("GET /search?q=a%26b%3Dc+d&format=json "));
}

#[test]
fn documentation_comes_from_what_is_installed_and_else_with_consent_from_the_web() {
    let den = Den::folder(&[("node_modules/@den/burrow/readme.md", "How to dig")]);
    let mut hands = den.hands("auto-edit");
    hands.says("docs_lookup", json!({"name": "json.dumps", "language": "python"}), "JSON formatted");
    hands.says("docs_lookup", json!({"name": "@den/burrow", "language": "javascript"}), "How to dig");
    hands.says("docs_lookup", json!({"name": "anyhow", "language": "rust"}), "error handling");
    hands.says("docs_lookup", json!({"name": "-w; touch x", "language": "man"}), "`name`");
    hands.says("docs_lookup", json!({"name": "no_such::Thing", "language": "rust"}), "the user said no");
    assert_eq!(Vec::from_iter(hands.asked.iter().map(|it| &it.detail)), ["GET https://docs.rs/no_such"]);
}

#[test]
fn the_user_is_asked_and_with_nobody_there_the_model_goes_on() {
    let (den, question) = (Den::folder(&[]), json!({"question": "Which one?", "options": ["red", "grey"]}));
    let mut hands = den.hands("plan");
    hands.answer = Answer::Words("2".into());
    hands.says("ask_user", question.clone(), "answered: grey");
    assert_eq!((&*hands.asked[0].action, &hands.asked[0].asking), ("Which one?", &Asking::Words));
    let model = Model::steps(vec![call("ask_user", question)]);
    den.with(&model, &["run", "Choose"]).exits(0);
    assert!(model.told("coder").contains("nobody to ask"));
}
