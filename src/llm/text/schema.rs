//! Gives arguments the types that their tool's schema asks for.

use serde_json::{Map, Value};

use super::value::{self, Fields, Kind, Node};
use crate::llm::wire::items;

/// Whether every argument that `schema` requires is there, and no unknown one.
pub(super) fn fits(schema: &Value, arguments: &Map<String, Value>) -> bool {
    items(&schema["required"]).filter_map(Value::as_str).all(|name| arguments.contains_key(name))
        && arguments.keys().all(|name| schema["properties"].get(name).is_some())
}

/// One tool's parameters.
pub(super) struct Schema<'a> {
    pub root: &'a Value,
    /// Whether a value's raw text is what the model wrote, rather than what a server made of it.
    pub verbatim: bool,
}

impl<'a> Schema<'a> {
    /// Values that cannot be converted are left for the tool to refuse.
    pub fn object(&self, fields: Fields, schema: &'a Value) -> Result<Map<String, Value>, String> {
        let convert = |(name, node): (String, Node)| {
            let value = self.convert(&name, node, &schema["properties"][&name])?;
            Ok((name, value))
        };
        fields.into_iter().map(convert).collect()
    }

    fn convert(&self, name: &str, node: Node, schema: &'a Value) -> Result<Value, String> {
        let schema = self.resolve(schema);
        let types: Vec<_> = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str).collect();
        let string_only = types.contains(&"string") && types.iter().all(|name| matches!(*name, "string" | "null"));
        Ok(match node.kind {
            Kind::Text(text) if types.is_empty() || types.contains(&"string") => text.into(),
            Kind::Text(text) => match value::parse(&text).filter(|inner| !matches!(inner.kind, Kind::Text(_))) {
                Some(inner) => self.convert(name, inner, schema)?,
                None => text.into(),
            },
            Kind::Atom(Value::Null) => Value::Null,
            Kind::List(_) | Kind::Map(_) if string_only && !self.verbatim => {
                return Err(format!("`{name}` must be a string. Put its text in quotes, and call again."));
            }
            _ if string_only => node.raw.into(),
            Kind::Atom(atom) => match atom.as_f64() {
                Some(whole) if atom.is_f64() && whole == f64::from(whole as i32) && types.contains(&"integer") => {
                    (whole as i32).into()
                }
                _ => atom,
            },
            Kind::Map(fields) => self.object(fields, schema)?.into(),
            Kind::List(nodes) => {
                let item = |at: usize| schema["prefixItems"].get(at).unwrap_or(&schema["items"]);
                let items = nodes.into_iter().enumerate().map(|(at, node)| self.convert(name, node, item(at)));
                items.collect::<Result<_, _>>()?
            }
        })
    }

    /// Looks through references and through choices between one thing and null.
    fn resolve(&self, schema: &'a Value) -> &'a Value {
        let step = |schema: &&'a Value| {
            let mut choices = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| items(&schema[key]));
            let mut choices = choices.by_ref().filter(|choice| choice["type"] != "null");
            let referred = || self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?);
            choices.next().filter(|_| choices.next().is_none()).or_else(referred)
        };
        std::iter::successors(Some(schema), step).take(8).last().unwrap_or(schema)
    }
}
