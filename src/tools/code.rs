//! Finding one's way in code: the tools on the index.

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::listing::at_most;
use super::text::Document;
use super::{Call, Class, Registered, Tool, files};
use crate::code::{Facts, Index, Language, Symbol};
use crate::protocol::Shape;
use crate::safety::SafePath;
use crate::supervise::blocking;

const HITS: usize = 10;
const SYMBOLS: usize = 30;
const PLACES: usize = 100;
const MAX_LIMIT: usize = 2000;
const MAP_BYTES: usize = 6000;
/// Passages that one search embeds, and that one request carries.
const EMBEDDED: usize = 2000;
const PER_REQUEST: usize = 32;
const TOO_COMMON: &str = "\n[cut: too many files have these words to rank them all; add a rarer word or a `path`]";
const NO_EMBEDDER: &str = "no embedding model answers; use bm25_search, or serve one and set `embedding_model`";

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Outline>("code_outline", Class::Reads),
        Registered::of::<Symbols>("symbol_search", Class::Reads),
        Registered::of::<References>("symbol_references", Class::Reads),
        Registered::of::<Analysis>("code_analysis", Class::Reads),
        Registered::of::<Todos>("todo_search", Class::Reads),
        Registered::of::<Map>("repo_map", Class::Reads),
        Registered::of::<Keywords>("bm25_search", Class::Reads),
        Registered::of::<Meaning>("semantic_search", Class::Reads),
    ]
}

impl Call<'_> {
    /// What `ask` makes of this tree's index, brought up to date, and of `path` as a scope in it.
    pub(super) async fn indexed<T>(
        &self,
        path: &Option<String>,
        ask: impl FnOnce(&mut Index, &str) -> Result<T>,
    ) -> Result<T> {
        let scope = self.start(path.as_deref()).await?;
        let scope = scope.relative();
        ensure!(
            !scope.starts_with('/'),
            "`path` is outside the project, which is all that is indexed; use grep_search"
        );
        let (guard, commons) = (&self.gate.site().await?.guard, &self.gate.commons);
        let kept = self.kept::<Mutex<Option<Index>>>();
        blocking(|| {
            let mut kept = kept.lock();
            let is_new = kept.is_none();
            let index = kept.take().map_or_else(|| Index::open(guard.clone(), &commons.project.state()), Ok)?;
            let index = kept.insert(index);
            // The second look begins to watch a large tree. An agent will ask again, and a call by hand may not.
            for _ in 0..=usize::from(is_new && commons.charter.shape != Shape::Desk) {
                index.refresh()?;
            }
            ask(index, scope)
        })
    }
}

/// A text file that a tool has read.
pub(super) struct Source {
    pub path: SafePath,
    pub bytes: Vec<u8>,
    pub document: Document,
}

impl Source {
    pub fn read(path: SafePath) -> Result<Self> {
        let bytes = files::load(&path)?.with_context(|| format!("{} does not exist", path.relative()))?;
        Ok(Self { path, document: Document::decode(bytes.clone())?, bytes })
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct File {
    #[serde(alias = "file", alias = "file_path")]
    path: String,
}

impl File {
    pub async fn read(&self, call: &Call<'_>) -> Result<Source> {
        Source::read(call.readable(&self.path).await?)
    }
}

#[derive(Deserialize, JsonSchema)]
struct ByName {
    #[serde(alias = "query", alias = "symbol")]
    name: String,
    path: Option<String>,
    #[serde(alias = "max_results")]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct ByQuery {
    query: String,
    path: Option<String>,
    #[serde(alias = "max_results", alias = "top_k")]
    limit: Option<usize>,
}

fn bounded(limit: Option<usize>, usual: usize) -> usize {
    limit.filter(|limit| *limit > 0).unwrap_or(usual).min(MAX_LIMIT)
}

fn filled<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    ensure!(text.contains(char::is_alphanumeric), "bad arguments: `{field}` needs a letter or a digit");
    Ok(text.trim())
}

/// Outline the structure of a source file: list its classes, functions and methods with their lines
#[derive(Deserialize, JsonSchema)]
struct Outline(File);

impl Tool for Outline {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let Source { path, document, .. } = self.0.read(call).await?;
        Language::of(path.absolute())
            .context("only Rust, Python, JavaScript, TypeScript, Go, Java, C and C++ have outlines; use file_read")?;
        let facts = blocking(|| Facts::of(path.absolute(), document.text()));
        let rows = facts.symbols.iter().filter(|symbol| !symbol.kind.is_detail()).map(|symbol| {
            let Symbol { lines: [first, last], depth, signature, .. } = symbol;
            format!("{}{}-{}: {signature}", "  ".repeat(*depth.min(&8)), first + 1, last + 1)
        });
        Ok(at_most(rows, MAX_LIMIT, "It defines nothing."))
    }
}

/// Find where a function, class, type or other symbol is defined, by its name or a part of it
#[derive(Deserialize, JsonSchema)]
struct Symbols(ByName);

impl Tool for Symbols {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (name, limit) = (filled("name", &self.0.name)?, bounded(self.0.limit, SYMBOLS));
        let found = call.indexed(&self.0.path, |index, scope| index.symbols(name, scope, limit + 1)).await?;
        let rows = found.iter().map(|(path, symbol)| {
            let kind = format!("{:?}", symbol.kind).to_lowercase();
            format!("{path}:{}: {kind} {}: {}", symbol.at.line + 1, symbol.title(), symbol.signature)
        });
        Ok(at_most(rows, limit, "No symbol has that name; try bm25_search or grep_search."))
    }
}

/// Find all references to a name: who calls a function, where a symbol is used
#[derive(Deserialize, JsonSchema)]
struct References(ByName);

impl Tool for References {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let name = self.0.name.trim().trim_end_matches("()").rsplit(['.', ':']).next().unwrap_or_default();
        let (name, limit) = (filled("name", name)?, bounded(self.0.limit, PLACES));
        let found = call.indexed(&self.0.path, |index, scope| index.references(name, scope, limit + 1)).await?;
        let text = at_most(found, limit, "No code uses that name.");
        let mut lines = Vec::from_iter(text.lines());
        lines.dedup();
        Ok(lines.join("\n"))
    }
}

/// Analyze a file or folder: cyclomatic complexity of functions, imports, lines of code by language
#[derive(Deserialize, JsonSchema)]
struct Analysis {
    #[serde(alias = "file", alias = "file_path")]
    path: Option<String>,
}

impl Tool for Analysis {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        Ok(call.indexed(&self.path, |index, scope| index.survey(scope)).await?.to_string())
    }
}

/// List the TODO, FIXME, HACK and XXX comments that mark unfinished work
#[derive(Deserialize, JsonSchema)]
struct Todos {
    path: Option<String>,
    #[serde(alias = "max_results")]
    limit: Option<usize>,
}

impl Tool for Todos {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let limit = bounded(self.limit, PLACES);
        Ok(at_most(call.indexed(&self.path, |index, scope| index.todos(scope, limit + 1)).await?, limit, "No TODOs."))
    }
}

/// Map the repository: an overview of the codebase's most important files and symbols, ranked
#[derive(Deserialize, JsonSchema)]
struct Map {
    /// What to centre it on
    query: Option<String>,
    path: Option<String>,
}

impl Tool for Map {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (topic, room) = (self.query.unwrap_or_default(), call.room().min(MAP_BYTES));
        let map = call.indexed(&self.path, |index, scope| index.map(&topic, scope, room)).await?;
        Ok(if map.is_empty() { "No source files in a language that foxden reads.".into() } else { map })
    }
}

/// Search the code by keywords, for the most relevant files ranked by BM25
#[derive(Deserialize, JsonSchema)]
struct Keywords(ByQuery);

impl Tool for Keywords {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (query, limit) = (filled("query", &self.0.query)?, bounded(self.0.limit, HITS));
        let (found, cut) = call.indexed(&self.0.path, |index, scope| index.search(query, scope, limit)).await?;
        Ok(at_most(found, limit, "No file has any of those words.") + if cut { TOO_COMMON } else { "" })
    }
}

/// Search the code by meaning, with embeddings: find similar code or a concept described in natural language
#[derive(Deserialize, JsonSchema)]
struct Meaning(ByQuery);

impl Tool for Meaning {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (query, limit, commons) =
            (filled("query", &self.0.query)?, bounded(self.0.limit, HITS), &call.gate.commons);
        let backend = commons.pool.ready().await?;
        // A provider would bill for all of the tree, so there the model must be named. Ollama would embed with a chat
        // model, slowly and badly; other servers refuse that, or were started to embed with their one model.
        let served = backend.embedder.or((backend.server != "Ollama").then_some(backend.model));
        let model = commons.config().embedding_model.clone().or(served.filter(|_| !backend.hosted));
        let model = &model.context(NO_EMBEDDER)?;
        let wanted = embed(call, model, &[query]).await.context(NO_EMBEDDER)?;
        let (files, left) =
            call.indexed(&self.0.path, |index, scope| index.unembedded(model, query, scope, EMBEDDED)).await?;
        let (mut files, mut passages) = (files.into_iter().peekable(), Vec::new());
        while let Some(file) = files.next() {
            passages.extend(file);
            if passages.len() >= PER_REQUEST || files.peek().is_none() {
                let vectors = embed(call, model, &Vec::from_iter(passages.iter().map(|it| &*it.text))).await?;
                call.indexed(&None, |index, _| index.embedded(model, &std::mem::take(&mut passages), &vectors)).await?;
            }
        }
        let found = call.indexed(&self.0.path, |index, scope| index.nearest(model, &wanted[0], scope, limit)).await?;
        let rest = format!("\n[{left} files are not embedded yet; search again for more, or give a `path`]");
        Ok(at_most(found, limit, "No text files.") + if left > 0 { &rest } else { "" })
    }
}

/// One vector for each of `texts`.
async fn embed(call: &Call<'_>, model: &str, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
    #[derive(Deserialize)]
    struct Row {
        #[serde(default)]
        index: usize,
        embedding: Vec<f32>,
    }
    let (commons, mut vectors) = (&call.gate.commons, Vec::new());
    for texts in texts.chunks(PER_REQUEST) {
        let input = Vec::from_iter(texts.iter().map(|text| commons.masker.mask(text)));
        let answer = commons.pool.post("embeddings", &json!({"model": model, "input": input})).await?;
        let mut rows = Vec::<Row>::deserialize(&answer["data"]).context("the server's answer holds no embeddings")?;
        ensure!(rows.len() == texts.len(), "the server gave {} embeddings for {} texts", rows.len(), texts.len());
        rows.sort_by_key(|row| row.index);
        vectors.extend(rows.into_iter().map(|row| row.embedding));
    }
    Ok(vectors)
}
