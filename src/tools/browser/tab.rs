//! One tab: going places, running scripts, and finding elements.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::cdp::{Cdp, PATIENCE, shown, thrown};
use crate::tools::keys::Key;
use crate::tools::process::within;

#[derive(Clone)]
pub struct Tab {
    pub id: Value,
    session: Value,
    cdp: Arc<Cdp>,
}

impl Tab {
    pub fn of(cdp: &Arc<Cdp>, id: &Value) -> Option<Self> {
        Some(Self { id: id.clone(), session: cdp.sessions.get(id)?.clone(), cdp: cdp.clone() })
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value> {
        self.cdp.call(Some(&self.session), method, params).await
    }

    pub async fn goto(&self, url: &str) -> Result<()> {
        let went = self.call("Page.navigate", json!({"url": url})).await?;
        went["errorText"].as_str().map_or(Ok(()), |error| bail!("cannot load {url}: {error}"))
    }

    /// Goes `steps` through the history.
    pub async fn travel(&self, steps: i64) -> Result<Value> {
        let history = self.call("Page.getNavigationHistory", json!({})).await?;
        let index = history["currentIndex"].as_i64().and_then(|index| usize::try_from(index + steps).ok());
        let entry = index.and_then(|index| history["entries"].get(index)).context("there is no page that way")?;
        self.call("Page.navigateToHistoryEntry", json!({"entryId": entry["id"]})).await
    }

    /// Waits for the page that the last action may have begun to load.
    pub async fn settle(&self, secs: u64) {
        // By the answer, the page has dealt with the action. If it has left meanwhile, that is an error.
        let _ = self.evaluate("new Promise(done => setTimeout(done, 30))").await;
        if !within(secs, || async { !self.cdp.loading.contains(&self.id) }).await {
            // It may never finish, and later actions must not each wait for it.
            self.cdp.loading.remove(&self.id);
            self.cdp.note("the page is still loading".into());
        }
    }

    /// The remote object that `expression` gives.
    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        let params = json!({
            "expression": expression, "awaitPromise": true, "returnByValue": true, "userGesture": true,
            "timeout": (PATIENCE / 3).as_millis(),
        });
        let mut answer = self.call("Runtime.evaluate", params).await?;
        answer.get("exceptionDetails").map_or(Ok(()), |details| bail!(thrown(details)))?;
        Ok(answer["result"].take())
    }

    pub async fn read(&self, expression: &str) -> Result<String> {
        Ok(shown(&self.evaluate(expression).await?))
    }

    /// Runs a script as people write one: an expression, a function, or statements that `await` or `return`.
    pub async fn run(&self, script: &str) -> Result<String> {
        let script = script.trim().trim_end_matches(';');
        let called = format!("(async () => ({script}\n))().then(it => typeof it === 'function' ? it() : it)");
        for form in [called, format!("{{{script}\n}}"), format!("(async () => {{{script}\n}})()")] {
            let params = json!({"expression": form, "sourceURL": "", "persistScript": false});
            if self.call("Runtime.compileScript", params).await?.get("exceptionDetails").is_none() {
                return self.read(&form).await;
            }
        }
        self.read(script).await
    }

    /// Does `action` of element.js as soon as it can be done.
    pub async fn element(&self, action: &Value, selector: &str, value: &str, secs: u64) -> Result<Value> {
        let script = format!("({})(...{})", include_str!("element.js"), json!([action, selector, value]));
        let began = Instant::now();
        loop {
            let why = match self.evaluate(&script).await {
                Ok(answer) if answer["value"].get("wait").is_none() => return Ok(answer),
                Ok(answer) => answer["value"]["wait"].as_str().unwrap_or_default().to_owned(),
                Err(_) if self.cdp.loading.contains(&self.id) => "is on a page that is still loading".into(),
                Err(error) => return Err(error.context(format!("`selector` {selector}"))),
            };
            ensure!(began.elapsed().as_secs() < secs, "`selector` {selector} {why}, after {secs} s");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn mouse(&self, kind: &str, point: &Value) -> Result<Value> {
        let button = if kind == "mouseMoved" { "none" } else { "left" };
        let event = json!({"type": kind, "x": point["x"], "y": point["y"], "button": button, "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event).await
    }

    pub async fn press(&self, key: &Key) -> Result<()> {
        let code = match key.name.as_bytes() {
            [b' '] => "Space".into(),
            [b'0'..=b'9'] => format!("Digit{}", key.name),
            [_] => format!("Key{}", key.name.to_uppercase()),
            _ => key.name.clone(),
        };
        for (kind, text) in [("keyDown", key.text()), ("keyUp", "")] {
            let event = json!({
                "type": kind, "text": text, "key": key.name, "code": if key.code > 0 { &code } else { "" },
                "windowsVirtualKeyCode": key.code, "modifiers": key.modifiers,
            });
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }
}
