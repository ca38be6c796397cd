//! `page_control` with real Chromium.

use foxden::protocol::Answer;
use serde_json::{Value, json};

use crate::support::{Den, Hands, Site, installed};

const FORM: &str = r#"<!doctype html><title>Form</title>
<form onsubmit="out.textContent = `sent ${who.value} ${size.value} ${agree.checked}`; return false">
  <input id=who value=A onkeydown="this.dataset.last = event.key"> <input id=agree type=checkbox>
  <select id=size><option value=s>Small<option value=l>Large</select>
</form>
<button id=later onclick="if (event.isTrusted && confirm('Sure?')) setTimeout(() => late.hidden = false, 200)">Show it</button>
<p id=out onmouseenter="this.title = 'hovered'">nothing</p><p id=late hidden>late</p>
<a href=two.html>Next</a> <a id=popup href=two.html target=_blank>Apart</a> <button id=off disabled>Off</button>
<div id=box style="width: 50px; height: 20px; margin-top: 2000px; background: red"></div>"#;

fn page(hands: &mut Hands, action: &str, mut arguments: Value) -> String {
    (arguments["action"], arguments["timeout_secs"]) =
        (action.into(), arguments["timeout_secs"].as_u64().unwrap_or(90).into());
    hands.call("page_control", arguments)
}

#[test]
fn every_action_works_on_a_dev_server_that_the_agent_started() {
    let Some(_) = installed("chromium") else { return };
    let den = Den::folder(&[("index.html", FORM), ("two.html", "<title>Two</title><script>missing()</script>")]);
    let mut hands = den.hands("auto-edit");
    hands.says(
        "process_start",
        json!({"command": "python3 -m http.server 3000 -b 127.0.0.1", "port": 3000}),
        "running",
    );
    let at = |selector: &str| json!({"selector": selector});
    let with = |selector: &str, text: &str| json!({"selector": selector, "text": text});
    let steps = [
        ("goto", json!({"url": "localhost:3000"}), "Now at http://localhost:3000/ (Form)"),
        ("title", json!({}), "Form"),
        ("type", with("#who", "b\"');é"), "Done"),
        ("value", at("#who"), "Ab\"');é"),
        ("attribute", json!({"selector": "#who", "name": "data-last"}), "é"),
        ("fill", with("#who", "Fox"), "Done"),
        ("select", with("#size", "Large"), "Done"),
        ("check", at("#agree"), "Done"),
        ("press", json!({"selector": "#who", "key": "Enter"}), "Done"),
        ("text", at("#out"), "sent Fox l true"),
        ("press", json!({"key": "ctrl+a Backspace x"}), "Done"),
        ("uncheck", at("#agree"), "Done"),
        ("evaluate", json!({"script": "[agree.checked, who.value, navigator.onLine]"}), r#"[false,"x",true]"#),
        ("evaluate", json!({"script": "const a = await 6; return a * 7;"}), "42"),
        ("evaluate", json!({"script": "() => ({a: 1})"}), r#"{"a":1}"#),
        ("evaluate", json!({"script": "let a = 'é😀'; a.slice(0, 2)"}), "é\u{fffd}"),
        ("evaluate", json!({"script": "nope()"}), "Error: ReferenceError: nope is not defined"),
        ("hover", at("#out"), "Done"),
        ("html", at("//p"), r#"title="hovered""#),
        ("count", at("p"), "2"),
        ("visible", at("#late"), "false"),
        ("click", at("text=show it"), "accepted a dialog"),
        ("wait_for", at("#late"), "Done"),
        ("visible", at("#late"), "true"),
        ("click", json!({"selector": "#off", "timeout_secs": 0}), "#off is disabled"),
        ("click", json!({}), "missing field `selector`"),
        ("text", at("p["), "not a valid selector"),
        ("screenshot", json!({"selector": "#box", "path": "box.png"}), "Saved box.png"),
        ("resize", json!({"width": 400, "height": 300}), "Done"),
        ("screenshot", json!({"path": "view.png"}), "Saved"),
        ("screenshot", json!({"path": "all.png", "full_page": true}), "Saved"),
        ("pdf", json!({"path": "page.pdf"}), "Saved"),
        (
            "click",
            at("text=Next"),
            "(Two)\n[page error: ReferenceError: missing is not defined at http://localhost:3000/two",
        ),
        ("url", json!({}), "http://localhost:3000/two.html"),
        ("back", json!({}), "(Form)"),
        ("forward", json!({}), "(Two)"),
        ("forward", json!({}), "no page that way"),
        ("evaluate", json!({"script": "document.title = 'Changed'"}), "Changed"),
        ("reload", json!({}), "(Two)"),
        ("goto", json!({"url": "localhost:3000/gone"}), ": HTTP 404"),
        ("back", json!({}), "(Two)"),
        ("new_tab", json!({"url": "index.html"}), "/index.html (Form)"),
        ("click", at("#popup"), "(Form)"),
        ("list_tabs", json!({}), "1 (current): \"Form\""),
        ("close_tab", json!({"index": 2}), "index.html"),
        ("evaluate", json!({"script": "const w = open(''); w.alert('hi'); w.close()"}), "accepted a dialog"),
        ("switch_tab", json!({"index": 0}), "(Two)"),
        ("close_tab", json!({}), "Open tabs:\n0 (current): \"Form\""),
    ];
    for (action, arguments, words) in steps {
        let text = page(&mut hands, action, arguments.clone());
        assert!(text.contains(words), "`{words}` is not in the result of {action} {arguments}:\n{text}");
        assert!(!text.contains("blocked"), "Chromium tried the network by itself:\n{text}");
    }
    hands.says("image_compare", json!({"before": "box.png", "after": "view.png"}), "50x20 and 400x300");
    hands.says("image_compare", json!({"before": "all.png", "after": "view.png"}), "x2");
    assert!(std::fs::read(den.root.join("page.pdf")).unwrap().starts_with(b"%PDF"));
    assert!(hands.asked.is_empty());
}

#[test]
fn pages_keep_the_address_rules_and_the_path_rules() {
    let Some(_) = installed("chromium") else { return };
    let private = Site::page("private");
    let html = format!(
        "<img src='{0}/img'><script>new WebSocket('ws://localhost:{1}')</script>allowed",
        private.url, private.port
    );
    let (site, den) =
        (Site::page(&html), Den::folder(&[("a.html", "<iframe src=.env></iframe><script src=secrets/a.js></script>")]));
    den.configure(&site.allowed());
    let mut hands = den.hands("normal");
    let mut check = |answer, action, arguments, words| {
        hands.answer = answer;
        let text = page(&mut hands, action, arguments);
        assert!(text.contains(words) && !text.contains("hidden-word"), "`{words}` is not in:\n{text}");
    };
    let no = || Answer::No(String::new());
    check(no(), "goto", json!({"url": "about:blank"}), "Done");
    // They appear after the browser has started, so its sandbox does not cover them.
    den.write(".env", "hidden-word");
    den.write("secrets/a.js", "document.title = 'hidden-word'");
    check(no(), "goto", json!({"url": "a.html"}), "denied path");
    check(no(), "text", json!({"url": format!("file://{}/%2Eenv", den.root.display())}), "denied path");
    check(no(), "text", json!({"url": "."}), "is a folder");
    check(no(), "text", json!({"url": format!("view-source:file://{}/.env", den.root.display())}), "refused");
    check(no(), "goto", json!({"url": "a.html"}), "Done");
    check(no(), "evaluate", json!({"script": format!("fetch('{}')", site.url)}), "the browser has no network");
    check(no(), "goto", json!({"url": site.url}), "the user said no");
    assert!(site.requests().is_empty());
    check(Answer::Yes, "text", json!({"url": site.url}), "allowed\n[refused: ");
    check(Answer::Yes, "goto", json!({"url": private.url}), "Error: cannot load");
    assert!(private.requests().is_empty());
}

#[test]
fn a_missing_or_broken_browser_is_named() {
    let den = Den::folder(&[]);
    for (program, words) in [("no-such-browser", "install Chromium"), ("false", "did not start (exit 1)")] {
        den.configure(&format!("[web]\nbrowser = '{program}'"));
        den.tool("page_control", json!({"action": "title"})).exits(1).says(words);
    }
}
