//! A language server in the sandbox: started when it is first asked, and again when it dies.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::Program;
use crate::code::lsp::{self, Peer};
use crate::code::{Files, Language};
use crate::safety::{Job, Output};
use crate::supervise::{Budget, blocking};
use crate::tools::Site;
use crate::tools::gate::IN_VIRTUALENV;

const LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// How many files are opened because they changed, or because they hold the name that is asked about.
const MAX_OPENED: usize = 500;
/// The codes for "the files changed meanwhile" and "cancelled; ask again".
const TRY_AGAIN: [i64; 2] = [-32801, -32802];

/// The server hung up.
#[derive(Debug, thiserror::Error)]
#[error("it stopped")]
struct Gone;

/// The server answered, with an error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Declined(String);

/// What to ask about a file.
pub struct Question<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// All but the `textDocument`.
    pub params: Value,
    /// A name whose uses the server must know in every file. Servers read files that are not open late, or never.
    pub everywhere: Option<&'a str>,
}

/// One program's place in a tree.
#[derive(Default)]
pub struct Slot {
    server: Option<Server>,
    budget: Budget,
    /// Why it is not started any more.
    given_up: Option<String>,
}

impl Slot {
    /// The answer of `program`, which is started again if it is found dead.
    pub async fn ask(
        &mut self,
        program: &'static Program,
        site: &Site,
        question: &Question<'_>,
        patience: Duration,
    ) -> Result<Value> {
        let Program { name, install, .. } = program;
        loop {
            if let Some(why) = &self.given_up {
                bail!("{name} failed too often, and is not started again in this run; use symbol_search. {why}");
            }
            // Taken out, so that a call that is cut off leaves no half of a message behind.
            let mut server = self.server.take().map_or_else(|| Server::start(program, site), Ok)?;
            let answer = tokio::time::timeout(patience, server.answer(question)).await;
            let error = match answer.unwrap_or_else(|_| Err(anyhow!("it gave no answer in {} s", patience.as_secs()))) {
                Err(error) if !error.is::<Declined>() => error,
                answer => {
                    self.server = Some(server);
                    return answer.with_context(|| format!("{name} declined"));
                }
            };
            let (gone, greeted) = (error.is::<Gone>(), server.greeted);
            let why = format!("{error:#}{}", if gone { server.last_words().await? } else { String::new() });
            if gone && !greeted {
                bail!("{name} does not start; install it with `{install}`, or use symbol_search ({why})");
            }
            match self.budget.spend(Instant::now()) {
                Some(pause) if gone => tokio::time::sleep(pause).await,
                Some(_) => bail!("{name} failed, and starts afresh with the next call: {why}"),
                None => self.given_up = Some(format!("The last time, {why}")),
            }
        }
    }
}

struct Server {
    program: &'static Program,
    peer: Peer,
    process: AbortOnDropHandle<Result<Output>>,
    /// Where it sees the tree.
    root: PathBuf,
    files: Files,
    /// The texts that it has been given, by path.
    open: HashMap<String, String>,
    /// The diagnostics that it has sent unasked since the last change, by path.
    published: HashMap<PathBuf, Value>,
    /// Numbers requests and the versions of texts.
    counter: u64,
    greeted: bool,
    loading: bool,
}

impl Server {
    fn start(program: &'static Program, site: &Site) -> Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let ((input, output), sandbox) = (tokio::net::UnixStream::from_std(ours)?.into_split(), site.sandbox.clone());
        let process = tokio::spawn(async move {
            let command = &format!(r#"{IN_VIRTUALENV}; PATH="$PATH:$PWD/node_modules/.bin"; {}"#, program.command);
            let env = &[("CARGO_NET_OFFLINE", "true"), ("GOPROXY", "off")];
            let job = Job { command, timeout: LIFETIME, network: false, read_only: true, keep: 2000, env };
            sandbox.run_on(job, theirs.into()).await
        });
        Ok(Self {
            program,
            peer: Peer::new(input, output),
            process: AbortOnDropHandle::new(process),
            root: site.sandbox.visible_root().into(),
            files: Files::new(site.guard.clone()),
            open: HashMap::new(),
            published: HashMap::new(),
            counter: 0,
            greeted: false,
            loading: false,
        })
    }

    /// The first line of its standard error. An error if the sandbox could not run it at all.
    async fn last_words(self) -> Result<String> {
        let Ok(ended) = tokio::time::timeout(Duration::from_secs(5), self.process).await else {
            return Ok(String::new());
        };
        Ok(ended??.text.trim().lines().next().map(|line| format!(": {line}")).unwrap_or_default())
    }

    async fn answer(&mut self, Question { method, path, params, everywhere }: &Question<'_>) -> Result<Value> {
        if !self.greeted {
            self.greet().await?;
        }
        self.catch_up(path, *everywhere).await?;
        while self.loading {
            self.hear().await?;
        }
        let (file, mut params) = (self.root.join(path), params.clone());
        params["textDocument"] = json!({"uri": lsp::uri(&file)});
        match (*method, self.program.name) {
            ("textDocument/diagnostic", "typescript-language-server") => self.ask_tsserver(&file).await,
            ("textDocument/diagnostic", _) => match self.request(method, params).await {
                // Older servers only publish them.
                Err(error) if error.is::<Declined>() => loop {
                    match self.published.get(&file) {
                        Some(items) => break Ok(json!({"items": items})),
                        None => self.hear().await?,
                    };
                },
                answer => answer,
            },
            _ => self.request(method, params).await,
        }
    }

    async fn greet(&mut self) -> Result<()> {
        blocking(|| self.files.changes());
        let root = lsp::uri(&self.root);
        let hello = json!({
            "processId": null, "rootUri": root, "workspaceFolders": [{"uri": root, "name": "project"}],
            "capabilities": {
                "general": {"positionEncodings": ["utf-16"]},
                "workspace": {
                    "workspaceFolders": true, "didChangeWatchedFiles": {"dynamicRegistration": true},
                    "workspaceEdit": {"documentChanges": true, "resourceOperations": ["rename"]},
                },
                "textDocument": {
                    "documentSymbol": {"hierarchicalDocumentSymbolSupport": true},
                    "hover": {"contentFormat": ["markdown", "plaintext"]},
                    "diagnostic": {"dynamicRegistration": true}, "publishDiagnostics": {},
                },
                "experimental": {"serverStatusNotification": true},
            },
            // Each server takes its own of these. TypeScript's quick second process answers from one file alone.
            "initializationOptions": {
                "checkOnSave": false, "cachePriming": {"enable": false}, "pullDiagnostics": true,
                "disableAutomaticTypingAcquisition": true, "tsserver": {"useSyntaxServer": "never"},
            },
        });
        // Until it has loaded the project, it finds nothing.
        self.loading = self.program.name == "rust-analyzer";
        self.request("initialize", hello)
            .await
            .map_err(|error| if error.is::<Gone>() { error } else { anyhow!("{error:#}") })?;
        self.greeted = true;
        self.notify("initialized", json!({})).await?;
        // It answers nothing until it has been given settings.
        if self.program.name == "pyright" {
            self.notify("workspace/didChangeConfiguration", json!({"settings": {}})).await?;
        }
        Ok(())
    }

    /// Tells it what has changed, and opens the file at `path` and those that hold `name`.
    async fn catch_up(&mut self, path: &str, name: Option<&str>) -> Result<()> {
        let changes = blocking(|| self.files.changes());
        if !changes.is_empty() {
            let uri = |path| lsp::uri(&self.root.join(path));
            let events = Vec::from_iter(changes.iter().map(|(path, it)| json!({"uri": uri(path), "type": *it as u8})));
            self.notify("workspace/didChangeWatchedFiles", json!({"changes": events})).await?;
        }
        let texts = blocking(|| {
            let holds =
                |path: &&str| name.is_some_and(|name| self.files.text(path).is_some_and(|text| text.contains(name)));
            let changed = changes.iter().map(|(path, _)| path.as_str()).filter(|path| self.program.serves(path));
            let holders = self.files.paths().filter(|path| self.program.serves(path)).filter(holds);
            let paths =
                holders.chain(changed).take(MAX_OPENED).chain(self.open.keys().map(String::as_str)).chain([path]);
            Vec::from_iter(paths.map(|path| (path.to_owned(), self.files.text(path))))
        });
        for (path, text) in texts {
            self.show(path, text).await?;
        }
        Ok(())
    }

    /// Opens, changes or closes the file at `path`, so that the server has `text`.
    async fn show(&mut self, path: String, text: Option<String>) -> Result<()> {
        self.counter += 1;
        let (file, known) = (self.root.join(&path), self.open.remove(&path));
        let mut params = json!({"textDocument": {"uri": lsp::uri(&file), "version": self.counter}});
        self.open.extend(text.clone().map(|text| (path, text)));
        let method = match (known, text) {
            (known, text) if known == text => return Ok(()),
            (_, None) => "textDocument/didClose",
            (Some(_), Some(text)) => {
                params["contentChanges"] = json!([{"text": text}]);
                "textDocument/didChange"
            }
            (None, Some(text)) => {
                let language = Language::of(&file).map(|language| language.fence.replace("tsx", "typescriptreact"));
                (params["textDocument"]["languageId"], params["textDocument"]["text"]) = (language.into(), text.into());
                "textDocument/didOpen"
            }
        };
        self.published.remove(&file);
        self.notify(method, params).await
    }

    /// TypeScript's diagnostics. Its server publishes them in stages, with nothing to say which is the last.
    async fn ask_tsserver(&mut self, file: &Path) -> Result<Value> {
        let mut items = Vec::new();
        for command in ["syntacticDiagnosticsSync", "semanticDiagnosticsSync"] {
            let params =
                json!({"command": "typescript.tsserverRequest", "arguments": [command, {"file": lsp::uri(file)}]});
            let answer = self.request("workspace/executeCommand", params).await?;
            for item in answer["body"].as_array().context("it gave no list of diagnostics")? {
                let from_zero = |key| item["start"][key].as_u64().unwrap_or(1).saturating_sub(1);
                let range = json!({"start": {"line": from_zero("line"), "character": from_zero("offset")}});
                let severity = if item["category"] == "error" { 1 } else { 2 };
                items.push(json!({"range": range, "severity": severity, "message": item["text"]}));
            }
        }
        Ok(json!({"items": items}))
    }

    async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        loop {
            self.counter += 1;
            self.send(json!({"id": self.counter, "method": method, "params": params})).await?;
            let mut answer = Value::Null;
            while answer["id"] != self.counter || answer["method"].is_string() {
                answer = self.hear().await?;
            }
            match (answer["error"]["code"].as_i64(), answer["error"]["message"].as_str()) {
                (Some(code), _) if TRY_AGAIN.contains(&code) => tokio::time::sleep(Duration::from_millis(100)).await,
                (_, Some(message)) => bail!(Declined(message.into())),
                _ => return Ok(answer["result"].take()),
            }
        }
    }

    /// Its next message, after doing what that asks.
    async fn hear(&mut self) -> Result<Value> {
        let message = self.peer.next().await.ok_or(Gone)??;
        let params = &message["params"];
        match message["method"].as_str() {
            Some("experimental/serverStatus") => self.loading = params["quiescent"] == false,
            Some("textDocument/publishDiagnostics") => {
                self.published.extend(lsp::path(&params["uri"]).map(|file| (file, params["diagnostics"].clone())));
            }
            // Whatever it asks for, its defaults will do.
            Some(_) if !message["id"].is_null() => {
                let settings = params["items"].as_array().map(|items| vec![Value::Null; items.len()]);
                self.send(json!({"id": message["id"], "result": settings})).await?;
            }
            _ => {}
        }
        Ok(message)
    }

    async fn notify(&mut self, method: &str, params: Value) -> Result<()> {
        self.send(json!({"method": method, "params": params})).await
    }

    async fn send(&mut self, message: Value) -> Result<()> {
        Ok(self.peer.send(message).await.map_err(|_| Gone)?)
    }
}
