//! Tools as people read about them and type them.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::registry::Arguments;
use super::{Listing, Registered};

/// The page that documents `tools`, in Markdown.
pub fn page(tools: &[Arc<Registered>]) -> String {
    let entries: String = tools.iter().map(|tool| format!("\n\n## {}", entry(tool))).collect();
    format!(
        "# Tool reference\n\nfoxden has {} tools. [The toolbox](toolbox.md) says how to use them. To write this page again:\n\n\
         ```sh\ncargo run -q -- tools --markdown > docs/tools.md\n```{entries}",
        tools.len()
    )
}

/// One tool's name, class, description and arguments.
pub fn entry(tool: &Registered) -> String {
    let place = match tool.listing {
        Listing::Always => "In every prompt",
        Listing::InSwarms => "In a swarm's prompts",
        Listing::OnSearch => "Found with tool_search",
    };
    let (spec, class) = (&tool.spec, tool.class.name());
    let text = format!("{}\n\n{}.\nClass: {class}. {place}.\n", spec.name, spec.description.trim_end_matches('.'));
    (text + &fields(&spec.parameters, "")).trim_end().into()
}

/// A list of an object's fields, with those of objects within it.
fn fields(schema: &Value, indent: &str) -> String {
    let field = |(name, field): (&String, &Value)| {
        let required = if required(schema).any(|required| required == name) { ", required" } else { "" };
        let about = field["description"].as_str().map(|text| format!(": {}", text.replace('\n', " ")));
        let inner = fields(field.get("items").unwrap_or(field), &format!("{indent}  "));
        format!("\n{indent}- `{name}` ({}{required}){}{inner}", kind(field), about.unwrap_or_default())
    };
    schema["properties"].as_object().into_iter().flatten().map(field).collect()
}

fn kind(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(words), _) => words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" | "),
        (_, Some("array")) => format!("list of {}", kind(&schema["items"])),
        (_, kind) => kind.unwrap_or("any").into(),
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Registered {
    /// The arguments that a person means by `words`: one JSON object, or `key=value` pairs. A list takes its key
    /// more than once, and words with no key fill the required fields in order.
    pub fn arguments(&self, words: &[&str]) -> Result<Arguments> {
        if let [object] = words
            && object.trim_start().starts_with('{')
        {
            return serde_json::from_str(object).context("the arguments are not a JSON object");
        }
        let (schema, mut arguments) = (&self.spec.parameters, Arguments::new());
        for word in words {
            let pair = word.split_once('=').filter(|(key, _)| re!(r"^[A-Za-z_]\w*$").is_match(key));
            let unnamed = || Some((required(schema).find(|key| !arguments.contains_key(*key))?, *word));
            let (key, text) = pair.or_else(unnamed).with_context(|| format!("write `{word}` as key=value"))?;
            let field = &schema["properties"][key];
            let typed = |schema: &Value| match schema["type"] == "string" {
                true => text.into(),
                false => serde_json::from_str(text).unwrap_or_else(|_| Value::from(text)),
            };
            let mut value = typed(field);
            if field["type"] == "array" && !value.is_array() {
                let earlier = arguments.get(key).and_then(Value::as_array).into_iter().flatten().cloned();
                value = earlier.chain([typed(&field["items"])]).collect();
            }
            arguments.insert(key.into(), value);
        }
        Ok(arguments)
    }
}
