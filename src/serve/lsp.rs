//! `foxden lsp`: the code index as a language server, with a quick fix that an agent works out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::code::lsp::{self, Edit, Peer, Position, Range};
use crate::code::{Facts, Index, Kind, Language, Symbol, brief, decode};
use crate::config::Project;
use crate::safety::Guard;
use crate::supervise::blocking;
use crate::swarm::{Launch, Proposal};

const FIX: &str = "foxden.fix";
const SYMBOLS: usize = 200;
const REFERENCES: usize = 5000;

/// The protocol's errors, with their codes.
#[derive(Debug, thiserror::Error)]
#[repr(i32)]
enum Fault {
    #[error("cannot read the message")]
    Garbage = -32700,
    #[error("that is not a valid request now")]
    Invalid = -32600,
    #[error("foxden has no such method")]
    Unknown = -32601,
    #[error("bad parameters")]
    Parameters = -32602,
    #[error("send `initialize` first")]
    Early = -32002,
    #[error("cancelled")]
    Cancelled = -32800,
    #[error("the file changed while the agent worked; ask again")]
    Outdated = -32801,
    #[error("the request failed")]
    Failed = -32803,
}

/// Serves an editor on standard input and output, and gives the exit code. `open` is given the editor's folder.
pub async fn serve(open: impl Fn(Option<&Path>) -> Result<Project>) -> Result<u8> {
    let mut peer = Peer::new(tokio::io::stdin(), tokio::io::stdout());
    let (mut session, mut fixes, mut closing) = (None::<Session>, JoinSet::<(Value, Result<Proposal>)>::new(), false);
    loop {
        let message = tokio::select! {
            message = peer.next() => message,
            Some(done) = fixes.join_next() => {
                let (request, proposal) = done?;
                let edit = session.as_mut().context(Fault::Early)?.finish(&request["id"], proposal);
                if let (Ok(edit), Some("workspace/executeCommand")) = (&edit, request["method"].as_str()) {
                    let (id, params) = (format!("fix-{}", request["id"]), json!({"label": "foxden", "edit": edit}));
                    peer.send(json!({"id": id, "method": "workspace/applyEdit", "params": params})).await?;
                }
                peer.send(response(&request["id"], edit.map(|edit| resolved(&request, edit)))).await?;
                continue;
            }
        };
        let message = match message {
            None => break,
            Some(Ok(message)) => message,
            Some(Err(error)) => {
                peer.send(response(&Value::Null, Err(error.context(Fault::Garbage)))).await?;
                continue;
            }
        };
        let (id, params) = (&message["id"], &message["params"]);
        let result = match (message["method"].as_str(), &mut session) {
            (Some("exit"), _) => break,
            (None, _) if message.get("result").or(message.get("error")).is_some() => continue,
            (Some("initialize"), None) => Session::open(params, &open).map(|opened| session.insert(opened).greeting()),
            (None | Some("initialize"), _) => Err(Fault::Invalid.into()),
            (_, None) => Err(Fault::Early.into()),
            _ if closing => Err(Fault::Invalid.into()),
            (Some("shutdown"), _) => {
                closing = true;
                Ok(Value::Null)
            }
            (Some("codeAction/resolve" | "workspace/executeCommand"), Some(session)) => match session.fix(&message) {
                Ok(work) => {
                    fixes.spawn(async { (message, work.await) });
                    continue;
                }
                Err(error) => Err(error),
            },
            (Some(method), Some(session)) => blocking(|| session.handle(method, params)),
        };
        if !id.is_null() || !message["method"].is_string() {
            peer.send(response(id, result)).await?;
        }
    }
    session.iter().flat_map(|session| session.fixing.values()).for_each(CancellationToken::cancel);
    fixes.join_all().await;
    Ok((!closing).into())
}

fn response(id: &Value, result: Result<Value>) -> Value {
    match result.map_err(|error| (format!("{error:#}"), error.downcast().unwrap_or(Fault::Failed))) {
        Ok(result) => json!({"id": id, "result": result}),
        Err((message, fault)) => json!({"id": id, "error": {"code": fault as i32, "message": message}}),
    }
}

/// The answer to a request for a fix: the action with its `edit`, or for a command the edit alone.
fn resolved(request: &Value, edit: Value) -> Value {
    let action = request["params"].as_object().filter(|_| request["method"] == "codeAction/resolve");
    let Some(mut action) = action.cloned() else { return edit };
    action.remove("command");
    action.insert("edit".into(), edit);
    action.into()
}

fn field<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T> {
    T::deserialize(value).context(Fault::Parameters)
}

struct Session {
    project: Project,
    guard: Guard,
    /// The project's folder as the editor spells it, which may be through a link.
    root: PathBuf,
    index: Index,
    /// What the editor can do.
    client: Value,
    /// The fixes under way, by request.
    fixing: HashMap<String, CancellationToken>,
}

impl Session {
    fn open(params: &Value, open: impl Fn(Option<&Path>) -> Result<Project>) -> Result<Self> {
        let folder = lsp::path(&params["workspaceFolders"][0]["uri"]).or_else(|| lsp::path(&params["rootUri"]));
        let project = open(folder.as_deref())?;
        let guard = Guard::new(&project.root, &project.config.safety, &project.dirs)?;
        let root = folder.filter(|folder| folder.canonicalize().is_ok_and(|real| real == project.root));
        Ok(Self {
            root: root.unwrap_or_else(|| project.root.clone()),
            index: Index::open(guard.clone(), &project.state())?,
            client: params["capabilities"].clone(),
            fixing: HashMap::new(),
            guard,
            project,
        })
    }

    fn greeting(&self) -> Value {
        json!({
            "serverInfo": {"name": "foxden", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                "textDocumentSync": {"openClose": true, "change": 2},
                "documentSymbolProvider": true, "workspaceSymbolProvider": true, "definitionProvider": true,
                "referencesProvider": true, "hoverProvider": true, "executeCommandProvider": {"commands": [FIX]},
                "codeActionProvider": {"codeActionKinds": ["quickfix"], "resolveProvider": true},
            },
        })
    }

    /// The path from the root of the file at `uri`, unless that is outside the project or denied.
    fn path(&self, uri: &Value) -> Option<String> {
        let file = self.guard.resolve(lsp::path(uri)?.to_str()?, crate::safety::Access::Read).ok()?;
        Some(file.relative().to_owned()).filter(|path| !path.starts_with('/'))
    }

    fn handle(&mut self, method: &str, params: &Value) -> Result<Value> {
        match method {
            "$/cancelRequest" => {
                self.fixing.get(&params["id"].to_string()).into_iter().for_each(CancellationToken::cancel)
            }
            "workspace/symbol" => {
                self.index.refresh()?;
                let found = self.index.symbols(field(&params["query"])?, ".", SYMBOLS)?;
                return Ok(found.iter().map(|(path, symbol)| self.information(path, symbol)).collect());
            }
            _ => return self.handle_document(method.strip_prefix("textDocument/").context(Fault::Unknown)?, params),
        }
        Ok(Value::Null)
    }

    fn handle_document(&mut self, method: &str, params: &Value) -> Result<Value> {
        let document = &params["textDocument"];
        let known = "didOpen didChange didClose documentSymbol codeAction definition references hover";
        ensure!(known.split(' ').any(|it| it == method), Fault::Unknown);
        field::<&str>(&document["uri"])?;
        let Some(path) = &self.path(&document["uri"]) else { return Ok(Value::Null) };
        let mut text = self.index.text(path).unwrap_or_default();
        match method {
            "didOpen" => self.index.draft(path, Some(field(&document["text"])?)),
            "didClose" => self.index.draft(path, None),
            "didChange" => {
                for change in field::<Vec<Value>>(&params["contentChanges"])? {
                    let new_text = field(&change["text"])?;
                    text = match field(&change["range"])? {
                        Some(range) => lsp::apply(&text, vec![Edit { range, new_text }])?,
                        None => new_text,
                    };
                }
                self.index.draft(path, Some(text));
            }
            "documentSymbol" => {
                let symbols = Facts::of(Path::new(path), &text).symbols;
                return Ok(symbols.iter().map(|symbol| self.information(path, symbol)).collect());
            }
            "codeAction" => return self.actions(params),
            _ => {
                let name = lsp::name_at(&text, field(&params["position"])?);
                return name.map_or(Ok(Value::Null), |name| self.look_up(method, path, name, params));
            }
        }
        Ok(Value::Null)
    }

    /// Answers about `name`, as it stands in the file at `path`.
    fn look_up(&mut self, method: &str, path: &str, name: &str, params: &Value) -> Result<Value> {
        self.index.refresh()?;
        // Languages that can call each other declare functions alike.
        let family = |path: &str| Language::of(Path::new(path)).map(|language| language.keyword);
        let mut found = self.index.symbols(name, path, SYMBOLS)?;
        found.extend(self.index.symbols(name, ".", SYMBOLS)?.into_iter().filter(|(other, _)| other != path));
        found.retain(|(other, symbol)| symbol.name == name && family(other) == family(path));
        if method == "references" {
            let is_declared = |path: &String, at| found.iter().any(|(other, symbol)| other == path && symbol.at == at);
            let mut places = self.index.references(name, ".", REFERENCES)?;
            places.retain(|it| family(&it.path) == family(path));
            places.retain(|it| params["context"]["includeDeclaration"] != false || !is_declared(&it.path, it.at));
            return Ok(places.iter().map(|place| self.location(&place.path, place.at, name)).collect());
        }
        // A definition beats a prototype, and one at the top of this file hides those of other files.
        let order =
            |(other, symbol): &(String, Symbol)| (symbol.kind.is_echo(), other != path || symbol.owner.is_some());
        let best = found.iter().map(order).min();
        found.retain(|it| Some(order(it)) == best);
        Ok(match (method, found.first()) {
            ("hover", Some((path, symbol))) => {
                let (text, fence) = (self.index.text(path).unwrap_or_default(), Language::of(Path::new(path)));
                let (fence, doc) = (fence.map_or("", |language| language.fence), symbol.doc(&text));
                let value = format!("```{fence}\n{}\n```\n{doc}\n\n{path}:{}", symbol.signature, symbol.at.line + 1);
                json!({"contents": {"kind": "markdown", "value": value}})
            }
            (_, Some(_)) => found.iter().map(|(path, symbol)| self.location(path, symbol.at, name)).collect(),
            (_, None) => Value::Null,
        })
    }

    fn uri(&self, path: &str) -> String {
        lsp::uri(&self.root.join(path))
    }

    fn location(&self, path: &str, start: Position, name: &str) -> Value {
        let end = Position { character: start.character + name.encode_utf16().count(), ..start };
        json!({"uri": self.uri(path), "range": Range { start, end }})
    }

    fn information(&self, path: &str, symbol: &Symbol) -> Value {
        let kind = match symbol.kind {
            Kind::Module => 2,
            Kind::Class | Kind::Type | Kind::Impl => 5,
            Kind::Method => 6,
            Kind::Field => 8,
            Kind::Enum => 10,
            Kind::Interface | Kind::Trait => 11,
            Kind::Function | Kind::Prototype | Kind::Macro => 12,
            Kind::Variable => 13,
            Kind::Constant => 14,
            Kind::Variant => 22,
            Kind::Struct => 23,
        };
        let (location, owner) =
            (self.location(path, symbol.at, &symbol.name), symbol.owner.as_deref().unwrap_or_default());
        json!({"name": symbol.name, "kind": kind, "location": location, "containerName": owner})
    }

    /// A fix for each diagnostic. Editors ask for these at every move of the cursor, so no agent starts yet.
    fn actions(&self, params: &Value) -> Result<Value> {
        let context = &params["context"];
        let wanted = field::<Option<Vec<&str>>>(&context["only"])?.is_none_or(|kinds| kinds.contains(&"quickfix"));
        let lazy = self.client["textDocument"]["codeAction"]["resolveSupport"]["properties"].as_array();
        let action = |diagnostic: Value| {
            let title = format!("Fix with foxden: {}", brief(diagnostic["message"].as_str().unwrap_or_default()));
            let data = json!({"uri": params["textDocument"]["uri"], "diagnostic": diagnostic});
            if lazy.is_some_and(|properties| properties.contains(&"edit".into())) {
                json!({"title": title, "kind": "quickfix", "diagnostics": [diagnostic], "data": data})
            } else {
                json!({"title": title, "command": FIX, "arguments": [data]})
            }
        };
        Ok(field::<Vec<Value>>(&context["diagnostics"])?.into_iter().filter(|_| wanted).map(action).collect())
    }

    /// The work on the fix that `request` asks for.
    fn fix(&mut self, request: &Value) -> Result<impl Future<Output = Result<Proposal>> + use<>> {
        let data = request["params"].get("data").unwrap_or(&request["params"]["arguments"][0]);
        let path = self.path(&data["uri"]).context(Fault::Parameters)?;
        let Range { start, .. } = field(&data["diagnostic"]["range"])?;
        let (problem, text) =
            (field::<&str>(&data["diagnostic"]["message"])?, self.index.text(&path).unwrap_or_default());
        let goal = format!(
            "Fix this problem in {path}:{} with the smallest change, and change nothing else.\n{problem}\nThe line is: {}",
            start.line.saturating_add(1),
            brief(text.lines().nth(start.line).unwrap_or_default()),
        );
        let stop = self.fixing.entry(request["id"].to_string()).or_default().clone().cancelled_owned();
        let (launch, drafts) = (Launch::new(self.project.clone()), self.index.drafts().clone());
        Ok(async move { launch.propose(&goal, drafts, stop).await })
    }

    /// The workspace edit that makes the change proposed for the request `id`.
    fn finish(&mut self, id: &Value, proposal: Result<Proposal>) -> Result<Value> {
        ensure!(!self.fixing.remove(&id.to_string()).is_some_and(|stop| stop.is_cancelled()), Fault::Cancelled);
        let (mut changes, mut steps) = (serde_json::Map::new(), Vec::new());
        for (path, sides) in proposal? {
            let binary = || anyhow!("the fix changes {path}, which is not text");
            let [old, new] = sides.map(|bytes| bytes.map(|bytes| decode(&bytes).ok_or_else(binary)).transpose());
            let (old, new, uri) = (old?, new?, self.uri(&path));
            ensure!(old == self.index.text(&path), Fault::Outdated);
            steps.extend(old.is_none().then(|| json!({"kind": "create", "uri": uri})));
            let Some(new) = new else {
                steps.push(json!({"kind": "delete", "uri": uri}));
                continue;
            };
            let edits = json!(lsp::edits(&old.unwrap_or_default(), &new));
            steps.push(json!({"textDocument": {"uri": uri, "version": null}, "edits": edits}));
            changes.insert(uri, edits);
        }
        match &self.client["workspace"]["workspaceEdit"]["resourceOperations"] {
            _ if steps.len() == changes.len() => Ok(json!({"changes": changes})),
            Value::Array(_) => Ok(json!({"documentChanges": steps})),
            _ => bail!("the fix adds or deletes files, which this editor cannot do; use `foxden run`"),
        }
    }
}
