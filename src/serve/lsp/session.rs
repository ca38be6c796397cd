//! One editor's folder: its unsaved buffers, and answers from the index.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::fix::FIX;
use super::{Fault, field};
use crate::code::lsp::{self, Edit, Position, Range};
use crate::code::{Facts, Index, Kind, Language, Symbol};
use crate::config::Project;
use crate::safety::{Access, Guard};

const SYMBOLS: usize = 200;
const REFERENCES: usize = 5000;

pub struct Session {
    pub project: Project,
    guard: Guard,
    /// The project's folder as the editor spells it, which may be through a link.
    root: PathBuf,
    pub index: Index,
    /// What the editor can do.
    pub client: Value,
    /// The fixes under way, by request.
    pub fixing: HashMap<String, CancellationToken>,
}

impl Session {
    pub fn open(params: &Value, open: impl Fn(Option<&Path>) -> Result<Project>) -> Result<Self> {
        let folder = lsp::path(&params["workspaceFolders"][0]["uri"]).or_else(|| lsp::path(&params["rootUri"]));
        let project = open(folder.as_deref())?;
        let guard = Guard::of(&project)?;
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

    pub fn greeting(&self) -> Value {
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
    pub fn path(&self, uri: &Value) -> Option<String> {
        let file = self.guard.resolve(lsp::path(uri)?.to_str()?, Access::Read).ok()?;
        Some(file.relative().to_owned()).filter(|path| !path.starts_with('/'))
    }

    pub fn handle(&mut self, method: &str, params: &Value) -> Result<Value> {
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

    pub fn uri(&self, path: &str) -> String {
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
}
