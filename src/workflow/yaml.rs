//! YAML as text with line numbers. Nothing becomes a number or a boolean until its reader wants one.

use std::collections::HashMap;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::config::{did_you_mean, nearest};

const MAX_DEPTH: usize = 32;
/// The most text of a workflow, with its aliases and each call of another written out.
pub const MAX_BYTES: usize = 4 << 20;

/// A value, with the line that it or its key is on.
#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Rc<Yaml>,
    /// How much text it holds, with its aliases written out.
    pub bytes: usize,
    depth: usize,
}

#[derive(Debug)]
pub enum Yaml {
    /// Text, and whether it has no quotes.
    Text(String, bool),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// An error at `line`.
pub fn at(line: usize, what: impl std::fmt::Display) -> Error {
    anyhow!("line {line}: {what}")
}

pub fn parse(source: &str) -> Result<Node> {
    // YAML forbids indenting with tabs, and nothing says how wide the editor drew them.
    let spaced = |width| read(&without_tabs(source, width));
    match read(source) {
        Err(_) if source.contains('\t') => spaced(2).or_else(|error| spaced(4).or_else(|_| spaced(8)).or(Err(error))),
        outcome => outcome,
    }
}

fn without_tabs(source: &str, width: usize) -> String {
    let to_next_stop = |part: &str| part.to_owned() + &" ".repeat(width - part.len() % width);
    let indent = |found: &regex::Captures| found[0].split_terminator('\t').map(to_next_stop).collect::<String>();
    re!(r"(?m)^[ \t-]*\t").replace_all(source, indent).into()
}

fn read(source: &str) -> Result<Node> {
    let (mut open, mut anchors, mut documents, mut total) = (Vec::new(), HashMap::new(), Vec::new(), 0);
    for item in Parser::new_from_str(source) {
        let (event, span) = item.map_err(|error| at(error.marker().line(), error.info()))?;
        let line = span.start.line();
        let (anchor, node) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let (bytes, plain) = (value.len() + 1, matches!(style, ScalarStyle::Plain { .. }));
                (anchor_id, Node { line, value: Yaml::Text(value.into(), plain).into(), bytes, depth: 0 })
            }
            Event::Alias { anchor_id, .. } => {
                let node: &Node = anchors.get(&anchor_id).ok_or_else(|| at(line, "this alias is inside its anchor"))?;
                total += node.bytes;
                ensure!(total <= MAX_BYTES, at(line, format!("its aliases come to over {} MiB", MAX_BYTES >> 20)));
                (0, node.clone())
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((anchor_id, line, Vec::<Node>::new()));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } if let Some((anchor, line, items)) = open.pop() => {
                let bytes = 1 + items.iter().map(|item| item.bytes).sum::<usize>();
                let depth = 1 + items.iter().map(|item| item.depth).max().unwrap_or(0);
                ensure!(depth <= MAX_DEPTH, at(line, format!("this is nested over {MAX_DEPTH} deep")));
                let value = if matches!(event, Event::MappingEnd { .. }) { map(&items)? } else { Yaml::List(items) };
                (anchor, Node { line, value: value.into(), bytes, depth })
            }
            _ => continue,
        };
        anchors.insert(anchor, node.clone());
        open.last_mut().map_or(&mut documents, |(.., items)| items).push(node);
    }
    documents.retain(|document| !document.is_null());
    match &documents[..] {
        [document] => Ok(document.clone()),
        [] => Err(at(1, "the file is empty")),
        [_, second, ..] => Err(at(second.line, "a file holds one workflow")),
    }
}

fn map(items: &[Node]) -> Result<Yaml> {
    let (mut fields, mut keys, mut merged) = (Vec::new(), std::collections::HashSet::new(), Vec::new());
    for [key, value] in items.as_chunks().0 {
        match key.text()? {
            "<<" => merged.extend(value.list().iter().map(Node::entries).collect::<Result<Vec<_>>>()?.concat()),
            name if keys.insert(name.to_owned()) => {
                fields.push((name.into(), Node { line: key.line, ..value.clone() }))
            }
            name => return Err(at(key.line, format!("the key `{name}` is here twice"))),
        }
    }
    fields.extend(merged.into_iter().filter(|(name, _)| keys.insert(name.clone())));
    Ok(Yaml::Map(fields))
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&*self.value, Yaml::Text(text, true) if matches!(&**text, "" | "~" | "null"))
    }

    /// Nothing, on the same line.
    pub fn emptied(&self) -> Self {
        Self { value: Yaml::Text(String::new(), true).into(), ..*self }
    }

    pub fn text(&self) -> Result<&str> {
        let Yaml::Text(text, _) = &*self.value else {
            return Err(at(self.line, "this must be text; put it in quotes"));
        };
        Ok(text)
    }

    /// Its items. Anything else is a list of one.
    pub fn list(&self) -> &[Node] {
        if let Yaml::List(items) = &*self.value { items } else { std::slice::from_ref(self) }
    }

    pub fn entries(&self) -> Result<Vec<(String, Node)>> {
        let Yaml::Map(entries) = &*self.value else { return Err(at(self.line, "this must be `key: value` pairs")) };
        Ok(entries.clone())
    }

    pub fn fields(&self) -> Result<Fields> {
        Ok(Fields { line: self.line, entries: self.entries()?, known: Vec::new() })
    }

    /// As JSON, in which a number or a boolean is one only if that loses nothing of how it is written.
    pub fn json(&self) -> Value {
        match &*self.value {
            Yaml::Text(text, plain) => {
                let typed =
                    serde_json::from_str::<Value>(text).ok().filter(|typed| *plain && *typed.to_string() == **text);
                typed.unwrap_or(text.as_str().into())
            }
            Yaml::List(items) => items.iter().map(Self::json).collect(),
            Yaml::Map(entries) => Value::Object(entries.iter().map(|(key, it)| (key.clone(), it.json())).collect()),
        }
    }

    /// As a variable's value: text, or else JSON.
    pub fn string(&self) -> String {
        self.text().map_or_else(|_| self.json().to_string(), Into::into)
    }
}

/// A map whose keys are taken one by one, so that those left over are unknown.
pub struct Fields {
    pub line: usize,
    entries: Vec<(String, Node)>,
    known: Vec<&'static str>,
}

impl Fields {
    /// The value under the first of the space-separated `names` that is there.
    pub fn take(&mut self, names: &'static str) -> Option<Node> {
        self.known.extend(names.split(' '));
        let place = names.split(' ').find_map(|name| self.entries.iter().position(|(key, _)| key == name))?;
        Some(self.entries.remove(place).1).filter(|node| !node.is_null())
    }

    pub fn peek(&self, name: &str) -> Option<&Node> {
        self.entries.iter().find(|(key, _)| key == name).map(|(_, node)| node)
    }

    pub fn need(&mut self, names: &'static str) -> Result<Node> {
        self.take(names).ok_or_else(|| {
            let typo = self.entries.iter().find_map(|(key, node)| Some((nearest(key, names.split(' '))?, key, node)));
            match typo {
                Some((name, key, node)) => at(node.line, format!("this needs the key `{name}`, not `{key}`")),
                None => at(self.line, format!("this needs the key `{}`", names.split(' ').next().unwrap_or(names))),
            }
        })
    }

    /// The value as a `T` that is `valid`, which `wanted` says in words.
    pub fn parse<T: FromStr>(
        &mut self,
        names: &'static str,
        wanted: &str,
        valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let Some(node) = self.take(names) else { return Ok(None) };
        let value = node.string().to_lowercase().parse().ok().filter(valid);
        value.map(Some).ok_or_else(|| at(node.line, format!("`{}` is not {wanted}", node.string())))
    }

    pub fn flag(&mut self, names: &'static str) -> Result<Option<bool>> {
        Ok(self.choice(names, "true false yes no")?.map(|word| word == "true" || word == "yes"))
    }

    /// One of the space-separated `words`.
    pub fn choice(&mut self, names: &'static str, words: &str) -> Result<Option<String>> {
        let wanted = format!("one of: {}", words.replace(' ', ", "));
        self.parse(names, &wanted, |word: &String| words.split(' ').any(|known| known == word))
    }

    /// Fails if there is a key that nobody took, other than the space-separated `notes`, which are for readers.
    pub fn finish(mut self, notes: &'static str) -> Result<()> {
        notes.split(' ').for_each(|note| drop(self.take(note)));
        let Some((key, node)) = self.entries.first() else { return Ok(()) };
        let others = self.known.into_iter().filter(|known| known != key);
        Err(at(node.line, format!("unknown key `{key}`{}", did_you_mean(key, others))))
    }
}
