//! Reads a workflow file into a [`Flow`], or says on which line it is wrong. The coordinator runs it.

mod condition;
mod order;
mod steps;
mod uses;
mod yaml;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use self::order::Draft;
use self::uses::Uses;
use self::yaml::{MAX_BYTES, Node, Yaml, at};
use crate::agent::Roles;
use crate::config::{Project, read_text};
use crate::protocol::flow::{Flow, Vars};

/// The most steps of a workflow, with those of each call of another.
const MAX_STEPS: usize = 2_000;
/// How deep workflows may call each other.
const MAX_CALLS: usize = 8;

/// Loads the workflow in `file`, to be run in `project` with these `inputs`.
pub fn load(project: &Project, file: &Path, inputs: Vars) -> Result<Flow> {
    let (roles, has_servers) = (Roles::load(&mut project.clone())?, !project.config.mcp.servers.is_empty());
    let mut loader = Loader { roles, has_servers, files: Vec::new(), steps: 0, bytes: 0 };
    let mut flow = loader.file(file, &inputs)?;
    flow.inputs.extend(inputs);
    Ok(flow)
}

/// What all the files of one workflow share.
struct Loader {
    roles: Roles,
    /// Whether there may be tools besides the built-in ones.
    has_servers: bool,
    /// The file being read, after those that call it.
    files: Vec<PathBuf>,
    steps: usize,
    bytes: usize,
}

/// Reads one file.
struct Reader<'a> {
    loader: &'a mut Loader,
    source: &'a str,
    given: &'a Vars,
    drafts: Vec<Draft>,
}

impl Loader {
    fn file(&mut self, file: &Path, given: &Vars) -> Result<Flow> {
        let mut read = || {
            let (path, source) = (file.canonicalize()?, read_text(file)?);
            ensure!(!self.files.contains(&path), "recursion: this workflow would call itself");
            ensure!(self.files.len() < MAX_CALLS, "workflows may call each other only {MAX_CALLS} deep");
            let document = yaml::parse(&source)?;
            self.bytes += document.bytes.max(source.len());
            ensure!(self.bytes <= MAX_BYTES, "with each call written out, it is over {} MiB", MAX_BYTES >> 20);
            self.files.push(path);
            let reader = Reader { loader: self, source: &source, given, drafts: Vec::new() };
            let flow = reader.flow(&document, &file.file_stem().unwrap_or_default().to_string_lossy());
            self.files.pop();
            flow
        };
        read().with_context(|| file.display().to_string())
    }

    /// The workflow called `name` beside the current file: by its path, with or without an ending, or by its `name`.
    fn called(&mut self, name: &str, given: &Vars) -> Result<Arc<Flow>> {
        let folder = self.files.last().and_then(|file| file.parent()).unwrap_or(Path::new("."));
        let is_yaml = |path: &PathBuf| path.is_file() && path.extension().is_some_and(|it| it == "yml" || it == "yaml");
        let has_name =
            |path: &PathBuf| anyhow::Ok(yaml::parse(&read_text(path)?)?.fields()?.need("name")?.text()? == name);
        let neighbours = BTreeSet::from_iter(folder.read_dir()?.flatten().map(|entry| entry.path())).into_iter();
        let by_name = neighbours.filter(|path| is_yaml(path) && has_name(path).unwrap_or(false));
        let by_path = ["", ".yml", ".yaml"].map(|ending| folder.join(format!("{name}{ending}")));
        let file = by_path.into_iter().filter(is_yaml).chain(by_name).next();
        Ok(self
            .file(&file.with_context(|| format!("there is no workflow `{name}` in {}", folder.display()))?, given)?
            .into())
    }
}

impl Reader<'_> {
    fn flow(mut self, document: &Node, stem: &str) -> Result<Flow> {
        let mut fields = document.fields()?;
        let mut flow = Flow { name: fields.take("name").map_or(stem.into(), |name| name.string()), ..Flow::default() };
        let (mut declared, mut results) = (Vec::new(), Uses::default());
        for (name, node) in named(fields.take("inputs"))? {
            let (required, default) = match node.fields() {
                Ok(mut input) => {
                    let both = (input.flag("required")?.unwrap_or(false), input.take("default"));
                    input.finish("name description type param_type").map(|()| both)?
                }
                Err(_) => (node.is_null(), Some(node.clone()).filter(|node| !node.is_null())),
            };
            if required && default.is_none() && !self.given.contains_key(&name) {
                let how = if self.loader.files.len() == 1 {
                    format!("pass `-i {name}=VALUE`")
                } else {
                    "give it under `inputs`".into()
                };
                return Err(at(node.line, format!("the input `{name}` is required; {how}")));
            }
            flow.inputs.extend(default.map(|default| (name.clone(), default.string())));
            declared.push(name);
        }
        for (name, node) in named(fields.take("outputs"))? {
            let from = match node.fields() {
                Ok(mut output) => {
                    let from = output.take("from value");
                    output.finish("name description type").map(|()| from)?
                }
                Err(_) => Some(node.clone()).filter(|node| !node.is_null()),
            };
            let from = from.map_or(name.clone(), |from| from.string());
            let template = if from.contains("${") { from } else { format!("${{{from}}}") };
            results.note(&template, node.line, false);
            flow.outputs.insert(name, template);
        }
        let steps = fields.need("steps")?;
        fields.finish("description version author category tags")?;
        ensure!(!steps.list().is_empty(), at(steps.line, "a workflow needs at least one step"));
        steps.list().iter().try_for_each(|step| self.step(step).map(drop))?;
        (flow.steps, flow.top) = order::settle(self.drafts, &declared, self.given, &results, self.source)?;
        Ok(flow)
    }
}

/// Things with names, written as a map, or as a list of names or of maps that have a `name`.
fn named(node: Option<Node>) -> Result<Vec<(String, Node)>> {
    let Some(node) = node else { return Ok(Vec::new()) };
    let item = |item: &Node| match item.text() {
        Ok(name) => Ok((name.into(), item.emptied())),
        Err(_) => Ok((steps::name(&item.fields()?.need("name")?)?, item.clone())),
    };
    if matches!(*node.value, Yaml::Map(_)) { node.entries() } else { node.list().iter().map(item).collect() }
}
