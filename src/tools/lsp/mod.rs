//! What a compiler knows about code: the tools on language servers.

mod program;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use program::Program;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use server::{Question, Slot};
use tokio::sync::Mutex;

use super::code::{File, Source};
use super::listing::{self, at_most};
use super::{Call, Change, Class, Registered, Tool};
use crate::code::lsp::{self, Edit, Position};
use crate::code::{brief, occurrences};
use crate::llm::string;
use crate::supervise::blocking;

const ROWS: usize = 200;
/// The uses of the old name that are shown after a rename.
const LEFT: usize = 10;

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Definition>("lsp_goto_definition", Class::Reads),
        Registered::of::<References>("lsp_find_references", Class::Reads),
        Registered::of::<Symbols>("lsp_document_symbols", Class::Reads),
        Registered::of::<Hover>("lsp_hover", Class::Reads),
        Registered::of::<Diagnostics>("lsp_diagnostics", Class::Reads),
        Registered::of::<Rename>("lsp_rename", Class::Changes),
    ]
}

impl Source {
    /// `path:line:column` as people count them, and that line.
    fn locate(&self, at: Position) -> (String, &str) {
        let line = self.document.text().lines().nth(at.line).unwrap_or_default();
        let column = line[..at.column(line)].chars().count();
        (format!("{}:{}:{}", self.path.relative(), at.line.saturating_add(1), column + 1), line)
    }

    /// Asks its language's server about it.
    async fn ask(&self, call: &Call<'_>, method: &str, params: Value, everywhere: Option<&str>) -> Result<Value> {
        let (gate, path) = (call.gate, self.path.relative());
        let program = Program::of(path).context(
            "foxden has language servers for Rust, Python, JavaScript, TypeScript and Go; use symbol_search",
        )?;
        ensure!(!path.starts_with('/'), "{path} is outside the project, which is all that a language server is given");
        let slots = call.kept::<DashMap<&'static str, Arc<Mutex<Slot>>>>();
        if !slots.contains_key(program.name) {
            call.accept_gaps("run a language server", program.name).await?;
        }
        let slot = slots.entry(program.name).or_default().clone();
        let question = Question { method: &format!("textDocument/{method}"), path, params, everywhere };
        let patience = Duration::from_secs(gate.commons.config().agent.command_timeout_secs);
        slot.lock().await.ask(program, gate.site().await?, &question, patience).await
    }
}

#[derive(Deserialize, JsonSchema)]
struct Spot {
    #[serde(alias = "file", alias = "file_path")]
    path: String,
    /// From 1
    line: Option<usize>,
    /// The name on that line, or its first use in the file
    #[serde(alias = "name")]
    symbol: Option<String>,
    /// From 1, instead of symbol
    #[serde(alias = "character", alias = "col")]
    column: Option<usize>,
}

impl Spot {
    /// Asks about this place, and gives the answer with the name there.
    async fn ask(&self, call: &Call<'_>, method: &str, mut params: Value) -> Result<(Value, String)> {
        let source = Source::read(call.readable(&self.path).await?)?;
        let (text, line) = (source.document.text(), self.line.map(|line| line.saturating_sub(1)));
        let at = match (self.symbol.as_deref().filter(|name| !name.is_empty()), line, self.column) {
            (_, Some(line), Some(column)) => {
                let text =
                    text.lines().nth(line).with_context(|| format!("`line` is past the end of {}", self.path))?;
                Position::after(line, &String::from_iter(text.chars().take(column.saturating_sub(1))))
            }
            (Some(name), ..) => {
                let name = name.rsplit(['.', ':']).find(|part| !part.is_empty()).unwrap_or(name);
                let mut places = blocking(|| occurrences(source.path.absolute(), text, name)).into_iter();
                let place = if line.is_some() { "on that line of" } else { "in" };
                let at = places.find(|at| line.is_none_or(|line| line == at.line));
                at.with_context(|| format!("`{name}` is not a name {place} {}", self.path))?
            }
            _ => anyhow::bail!("bad arguments: give `symbol`, or `line` and `column`"),
        };
        params["position"] = json!(at);
        let (name, wide) = (lsp::name_at(text, at), matches!(method, "references" | "rename"));
        Ok((source.ask(call, method, params, name.filter(|_| wide)).await?, name.unwrap_or_default().into()))
    }
}

/// The path that a tool would give for the file at `uri`. A server may see a worktree at the project's own path.
async fn path_of(call: &Call<'_>, uri: &Value) -> Result<String> {
    let path = lsp::path(uri).with_context(|| format!("the language server names {uri}, which is no file"))?;
    Ok(path.strip_prefix(call.gate.site().await?.sandbox.visible_root()).unwrap_or(&path).to_string_lossy().into())
}

fn items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn start(range: &Value) -> Result<Position> {
    Position::deserialize(&range["start"]).context("the language server gave a place with no position")
}

/// A row for each location. One in a library has no text, and one that is denied is left out.
async fn locations(call: &Call<'_>, answer: &Value, none: &str) -> Result<String> {
    let (mut files, mut rows) = (BTreeMap::<String, Vec<Position>>::new(), Vec::new());
    for location in items(answer) {
        files.entry(path_of(call, &location["uri"]).await?).or_default().push(start(&location["range"])?);
    }
    let guard = &call.gate.site().await?.guard;
    for (path, mut places) in files.into_iter().filter(|(path, _)| !guard.denies(path.as_ref())).take(ROWS + 1) {
        let source = call.readable(&path).await.and_then(Source::read);
        places.sort();
        let row = |at| match source.as_ref().map(|source| source.locate(at)) {
            Ok((place, line)) => format!("{place}: {}", brief(line)),
            Err(_) => format!("{path}:{}", at.line.saturating_add(1)),
        };
        rows.extend(places.into_iter().take(ROWS + 1).map(row));
    }
    Ok(at_most(rows, ROWS, none))
}

/// Go to the definition of the symbol at a place in a file, with a language server
#[derive(Deserialize, JsonSchema)]
struct Definition(Spot);

impl Tool for Definition {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        locations(call, &self.0.ask(call, "definition", json!({})).await?.0, "No definition is known there.").await
    }
}

/// Find the exact references and usages of the symbol at a place in a file, with a language server
#[derive(Deserialize, JsonSchema)]
struct References(Spot);

impl Tool for References {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (answer, _) = self.0.ask(call, "references", json!({"context": {"includeDeclaration": true}})).await?;
        locations(call, &answer, "No references.").await
    }
}

/// Hover over a symbol to show its type, signature and documentation, with a language server
#[derive(Deserialize, JsonSchema)]
struct Hover(Spot);

impl Tool for Hover {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (answer, _) = self.0.ask(call, "hover", json!({})).await?;
        let parts = items(&answer["contents"]).iter().filter_map(|part| part.as_str().or(part["value"].as_str()));
        Ok(at_most(parts.map(str::trim).filter(|part| !part.is_empty()), ROWS, "Nothing is known there."))
    }
}

/// List the symbols in a document, with a language server
#[derive(Deserialize, JsonSchema)]
struct Symbols(File);

/// The protocol's kinds of symbol, from 1.
const KINDS: &str = "file module namespace package class method property field constructor enum interface function \
    variable constant string number boolean array object key null variant struct event operator parameter";

impl Tool for Symbols {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let answer = self.0.read(call).await?.ask(call, "documentSymbol", json!({}), None).await?;
        let (mut rows, mut unseen) = (Vec::new(), Vec::from_iter(items(&answer).iter().map(|symbol| (symbol, 0))));
        while let Some((symbol, depth)) = unseen.pop() {
            let kind =
                KINDS.split(' ').zip(1..).find(|(_, number)| symbol["kind"] == *number).map_or("", |(kind, _)| kind);
            let at = start(symbol.get("selectionRange").unwrap_or(&symbol["location"]["range"]))?;
            let name = string(&symbol["name"]);
            rows.push((at, format!("{}{}: {kind} {name}", "  ".repeat(depth), at.line.saturating_add(1))));
            // What a function holds is its variables.
            let children = items(&symbol["children"]).iter().filter(|_| !matches!(kind, "function" | "method"));
            unseen.extend(children.map(|child| (child, depth + 1)));
        }
        rows.sort();
        Ok(listing::all(rows.into_iter().map(|(_, row)| row), "No symbols."))
    }
}

/// Show the diagnostics of a file: type errors, warnings and other problems, with a language server
#[derive(Deserialize, JsonSchema)]
struct Diagnostics(File);

impl Tool for Diagnostics {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (source, mut rows) = (self.0.read(call).await?, Vec::new());
        for item in items(&source.ask(call, "diagnostic", json!({}), None).await?["items"]) {
            let (severity, at) = (item["severity"].as_u64().unwrap_or(1), start(&item["range"])?);
            let Some((label, _)) = ["error", "warning", "note"].iter().zip(1..).find(|(_, it)| *it == severity) else {
                continue;
            };
            let message = Vec::from_iter(string(&item["message"]).split_whitespace()).join(" ");
            rows.push((severity, at, format!("{}: {label}: {message}", source.locate(at).0)));
        }
        rows.sort();
        Ok(at_most(rows.into_iter().map(|(.., row)| row), ROWS, "The language server reports no problems."))
    }
}

/// Rename a symbol (function, variable, class) in every file that uses it: a refactor with a language server
#[derive(Deserialize, JsonSchema)]
struct Rename {
    #[serde(flatten)]
    spot: Spot,
    #[serde(alias = "newName")]
    new_name: String,
}

impl Tool for Rename {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        call.may_change()?;
        let is_name = re!(r"^(r#|#)?[\p{XID_Start}_$][\p{XID_Continue}$]*$").is_match(&self.new_name);
        ensure!(is_name, "bad arguments: `new_name` must be one identifier");
        let (answer, old_name) = self.spot.ask(call, "rename", json!({"newName": self.new_name})).await?;
        let mut files = BTreeMap::<String, Vec<Edit>>::new();
        let listed =
            items(&answer["documentChanges"]).iter().map(|it| (it["textDocument"]["uri"].clone(), &it["edits"]));
        let mapped =
            answer["changes"].as_object().filter(|_| answer["documentChanges"].is_null()).into_iter().flatten();
        for (uri, edits) in Vec::from_iter(listed.chain(mapped.map(|(uri, edits)| (uri.as_str().into(), edits)))) {
            ensure!(!uri.is_null(), "this rename would move files, so nothing was changed");
            files.entry(path_of(call, &uri).await?).or_default().extend(Vec::deserialize(edits)?);
        }
        files.retain(|_, edits| !edits.is_empty());
        ensure!(!files.is_empty(), "there is nothing to rename there");
        let (mut changes, mut rows) = (Vec::new(), vec![format!("Renamed to {}:", self.new_name)]);
        for (path, edits) in files {
            rows.push(format!("{path}: {} edited", edits.len()));
            let Source { path, bytes, document } = Source::read(call.writable(&path).await?)?;
            let new = document.rewrite(&lsp::apply(document.text(), edits)?)?;
            changes.push(Change { path, old: Some(bytes), new: Some(new) });
        }
        call.write_all(&changes).await?;
        // A server passes over code that it cannot resolve, and says nothing of it.
        let left =
            call.indexed(&None, |index, all| index.references(&old_name, all, LEFT + 1)).await.unwrap_or_default();
        rows.extend((!left.is_empty()).then(|| format!("Still called {old_name}:\n{}", at_most(left, LEFT, ""))));
        Ok(rows.join("\n"))
    }
}
