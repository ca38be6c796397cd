//! `page_control`: a headless Chromium that starts with the first call and lasts as long as the agent's processes.

mod cdp;
mod chromium;
mod tab;

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use chromium::Chromium;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tab::Tab;
use tokio::sync::Mutex;
use url::Url;

use super::keys::Key;
use super::process::within;
use super::registry::required;
use super::web::door::{self, Door, Place};
use super::{Call, Class, Registered, Tool, visual};
use crate::config::Mode;
use crate::llm::{items, string};
use crate::protocol::Effect;

const MAX_TABS: usize = 32;
/// A script that says where a tab is, and the status of a page that came with an error.
const WHERE: &str = "(status => `Now at ${location.href} (${document.title})${status >= 400 ? `: HTTP ${status}` : ''}`)\
    (performance.getEntriesByType('navigation')[0]?.responseStatus)";

pub(super) fn tools() -> Vec<Registered> {
    vec![Registered::of::<Control>("page_control", Class::Reaches)]
}

/// Control a headless browser: open a web page, click buttons, fill in forms, read it, screenshot it, run JavaScript
#[derive(Deserialize, JsonSchema)]
struct Control {
    action: Action,
    /// A URL or a file in the project. With any action, it is opened first
    url: Option<String>,
    /// CSS, text=words or //xpath
    selector: Option<String>,
    /// What to type, fill, select or wait for
    #[serde(alias = "value")]
    text: Option<String>,
    /// Such as Enter or ctrl+a
    #[serde(alias = "keys")]
    key: Option<String>,
    /// The attribute's
    #[serde(alias = "attribute")]
    name: Option<String>,
    #[serde(alias = "expression", alias = "code")]
    script: Option<String>,
    /// visible, hidden, attached or detached
    state: Option<String>,
    /// Where to save. Default: outside the project
    path: Option<String>,
    #[serde(default)]
    full_page: bool,
    /// A tab's, from 0
    #[serde(alias = "tab", alias = "tab_index")]
    index: Option<usize>,
    width: Option<u16>,
    height: Option<u16>,
    timeout_secs: Option<u64>,
    /// true to let a local page load from the network
    #[serde(default)]
    network: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[serde(alias = "navigate", alias = "open")]
    Goto,
    Back,
    Forward,
    Reload,
    WaitFor,
    Click,
    Type,
    Fill,
    Select,
    Check,
    Uncheck,
    Hover,
    Press,
    Text,
    Html,
    Attribute,
    Value,
    Count,
    Visible,
    Title,
    Url,
    Screenshot,
    Pdf,
    Evaluate,
    NewTab,
    SwitchTab,
    CloseTab,
    ListTabs,
    Resize,
}

struct Browser {
    chromium: Chromium,
    /// Oldest first.
    tabs: Vec<Tab>,
    /// The id of the one that actions go to.
    current: Value,
}

impl Tool for Control {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (url, outside) = match required(self.url.as_deref(), "url") {
            Err(_) if self.action != Action::Goto => (None, false),
            url => locate(call, url?).await.map(|(url, outside)| (Some(url), outside))?,
        };
        if outside || self.network {
            let site = url.as_ref().and_then(Url::host_str).unwrap_or("this page");
            let detail = url.as_ref().map_or("", Url::as_str);
            call.reach("let the browser use the network", detail, &format!("browse from {site}")).await?;
        }
        call.begin(Effect::Command, false).await?;
        let slot = call.kept::<Mutex<Option<Browser>>>();
        let mut slot = slot.lock().await;
        let browser = match slot.take().filter(|browser| !browser.chromium.cdp.closed.is_cancelled()) {
            Some(browser) => browser,
            None => Browser { chromium: Chromium::start(call).await?, tabs: Vec::new(), current: Value::Null },
        };
        let browser = slot.insert(browser);
        let cdp = browser.chromium.cdp.clone();
        let online = outside || self.network || cdp.online.load(Relaxed);
        cdp.online.store(online && call.gate.commons.mode() != Mode::Plan, Relaxed);
        let done = self.act(call, browser, url).await;
        let notes = cdp.take_notes();
        done.map(|text| text + &notes).map_err(|error| anyhow!("{error:#}{notes}"))
    }
}

/// The URL that `text` means, and whether it lies beyond the project's files and the agent's servers.
async fn locate(call: &Call<'_>, text: &str) -> Result<(Url, bool)> {
    let (root, text) = (call.gate.site().await?.sandbox.visible_root(), text.trim());
    let is_file = text.starts_with(['/', '.']) || call.readable(text).await.is_ok_and(|path| path.absolute().exists());
    let url = match Url::parse(text) {
        Ok(url) if ["file", "data"].contains(&url.scheme()) || text == "about:blank" => return Ok((url, false)),
        _ if is_file => return Ok((Url::from_file_path(root.join(text)).ok().context("`url` is no path")?, false)),
        _ => door::parse(text)?,
    };
    let outside = Door::of(call).own(&Place::of(&url)?).await?.is_none();
    Ok((url, outside))
}

impl Browser {
    /// Takes in the tabs that pages have opened or closed, and gives each one's title and URL.
    async fn survey(&mut self) -> Result<Vec<String>> {
        let Chromium { cdp, context, .. } = &self.chromium;
        let targets = cdp.call(None, "Target.getTargets", json!({"filter": [{"type": "page"}]})).await?;
        let pages = Vec::from_iter(items(&targets["targetInfos"]).filter(|page| page["browserContextId"] == *context));
        for page in &pages {
            if self.tabs.iter().all(|tab| tab.id != page["targetId"]) {
                self.tabs.extend(Tab::of(cdp, &page["targetId"]));
            }
        }
        let page = |tab: &Tab| pages.iter().find(|page| page["targetId"] == tab.id);
        self.tabs.retain(|tab| page(tab).is_some());
        if self.tabs.iter().all(|tab| tab.id != self.current) {
            self.current = self.tabs.last().map(|tab| tab.id.clone()).unwrap_or_default();
        }
        let row = |(index, page): (usize, &&Value)| {
            let mark = if page["targetId"] == self.current { " (current)" } else { "" };
            format!("{index}{mark}: {} {}", page["title"], string(&page["url"]))
        };
        Ok(self.tabs.iter().filter_map(page).enumerate().map(row).collect())
    }

    /// The tab at `index`, or else the current one, or else a new one.
    async fn tab(&mut self, new: bool, index: Option<usize>) -> Result<Tab> {
        if self.survey().await?.is_empty() || new {
            ensure!(self.tabs.len() < MAX_TABS, "{MAX_TABS} tabs are open; close one");
            let Chromium { cdp, context, .. } = &self.chromium;
            // A window each, since a tab in the background neither draws nor takes input.
            let blank = json!({"url": "about:blank", "browserContextId": context, "newWindow": true});
            self.current = cdp.call(None, "Target.createTarget", blank).await?["targetId"].take();
            self.survey().await?;
        }
        let tab = index.map_or_else(|| self.tabs.iter().find(|tab| tab.id == self.current), |at| self.tabs.get(at));
        tab.cloned().context("bad arguments: no tab has that `index`; see list_tabs")
    }
}

impl Control {
    async fn act(&self, call: &mut Call<'_>, browser: &mut Browser, url: Option<Url>) -> Result<String> {
        let tab = browser.tab(self.action == Action::NewTab, self.index).await?;
        let (patience, name) = (self.timeout_secs.unwrap_or(30), json!(self.action));
        if self.action != Action::CloseTab {
            tab.call("Page.bringToFront", json!({})).await?;
        }
        if let Some(url) = url {
            tab.goto(url.as_str()).await?;
            tab.settle(patience).await;
        }
        let (selector, text) =
            (|| required(self.selector.as_deref(), "selector"), || required(self.text.as_deref(), "text"));
        let on = |selector, value| tab.element(&name, selector, value, self.timeout_secs.unwrap_or(5));
        match self.action {
            Action::Goto | Action::NewTab => {}
            Action::Back => drop(tab.travel(-1).await?),
            Action::Forward => drop(tab.travel(1).await?),
            Action::Reload => drop(tab.call("Page.reload", json!({"ignoreCache": true})).await?),
            Action::Resize => {
                let (method, size) = cdp::viewport(required(self.width, "width")?, required(self.height, "height")?);
                tab.call(method, size).await?;
            }
            Action::WaitFor => {
                let state = self.state.as_deref().unwrap_or("visible");
                ensure!(["visible", "hidden", "attached", "detached"].contains(&state), "bad arguments: `state`");
                let by_text = self.text.as_ref().map(|text| format!("text={text}"));
                tab.element(&name, required(self.selector.as_ref().or(by_text.as_ref()), "selector")?, state, patience)
                    .await?;
            }
            Action::Click | Action::Hover => {
                let point = on(selector()?, "").await?;
                let events = if self.action == Action::Click { 3 } else { 1 };
                for kind in &["mouseMoved", "mousePressed", "mouseReleased"][..events] {
                    tab.mouse(kind, &point["value"]).await?;
                }
            }
            Action::Type | Action::Press => {
                let keys = match self.action {
                    Action::Type => text()?.chars().map(Key::of).collect(),
                    _ => Key::list(required(self.key.as_ref().or(self.text.as_ref()), "key")?, "key")?,
                };
                if let Some(selector) = &self.selector {
                    on(selector, "").await?;
                }
                for key in keys {
                    tab.press(&key).await?;
                }
            }
            Action::Fill | Action::Select => drop(on(selector()?, text()?).await?),
            Action::Check | Action::Uncheck => drop(on(selector()?, "").await?),
            Action::Text | Action::Html => return Ok(cdp::shown(&on(selector().unwrap_or(":root"), "").await?)),
            Action::Value | Action::Count | Action::Visible => return Ok(cdp::shown(&on(selector()?, "").await?)),
            Action::Attribute => {
                return Ok(cdp::shown(&on(selector()?, required(self.name.as_deref(), "name")?).await?));
            }
            Action::Title => return tab.read("document.title").await,
            Action::Url => return tab.read("location.href").await,
            Action::Evaluate => return tab.run(required(self.script.as_deref(), "script")?).await,
            Action::Screenshot => {
                let mut options = json!({"captureBeyondViewport": self.full_page || self.selector.is_some()});
                if let Some(selector) = &self.selector {
                    options["clip"] = on(selector, "").await?["value"].take();
                }
                return self.save(call, "png", tab.call("Page.captureScreenshot", options).await?).await;
            }
            Action::Pdf => {
                let printed = tab.call("Page.printToPDF", json!({"printBackground": true})).await?;
                return self.save(call, "pdf", printed).await;
            }
            Action::SwitchTab => browser.current = required(self.index, "index").map(|_| tab.id.clone())?,
            Action::CloseTab | Action::ListTabs => {
                if self.action == Action::CloseTab {
                    let cdp = &browser.chromium.cdp;
                    cdp.call(None, "Target.closeTarget", json!({"targetId": tab.id})).await?;
                    within(patience, || async { !cdp.sessions.contains_key(&tab.id) }).await;
                }
                return Ok(format!("Open tabs:\n{}", browser.survey().await?.join("\n")));
            }
        }
        tab.settle(patience).await;
        // A click may have closed the tab.
        Ok(format!("Done. {}", tab.read(WHERE).await.unwrap_or_default()))
    }

    async fn save(&self, call: &mut Call<'_>, kind: &str, capture: Value) -> Result<String> {
        let bytes = BASE64_STANDARD.decode(string(&capture["data"]))?;
        visual::save(call, self.path.as_deref(), kind, &bytes).await
    }
}
