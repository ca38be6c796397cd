//! The quality gate: what makes a reply worth asking for again.

use serde_json::Value;

use crate::llm::{Extras, Request, items};
use crate::protocol::{Finish, Reply, ToolCall};

/// The most rules that one value is held to, since a schema may refer to itself.
const FUEL: u32 = 100_000;
const DEPTH: u32 = 100;

/// What is wrong with `reply`, if anything. `capped`: the user limits its length, so reaching a limit is no fault.
pub(super) fn flaw(request: &Request, reply: &Reply, extras: &Extras, capped: bool) -> Option<&'static str> {
    let fits_tool = |call: &ToolCall| {
        let tool = request.tools.iter().find(|tool| tool.name == call.name);
        tool.is_some_and(|tool| conforms(&call.arguments.clone().into(), &tool.parameters))
    };
    // An agent's toolbox answers for wrong arguments. Another program may simply fail.
    let too_many = request.field("parallel_tool_calls") == false && reply.calls.len() > 1;
    let is_known = request.relayed.is_some() && request.field("functions").is_null();
    let wrong_call = too_many || is_known && !reply.calls.iter().all(fits_tool);
    let choice = request.field("tool_choice");
    let no_call = reply.calls.is_empty() && (choice == "required" || choice["type"] == "function");
    let format = request.field("response_format");
    let wants_json = reply.calls.is_empty() && (format["type"] == "json_schema" || format["type"] == "json_object");
    let fits_format =
        || serde_json::from_str(&reply.text).is_ok_and(|json| conforms(&json, &format["json_schema"]["schema"]));
    match reply.finish {
        _ if extras.filtered || !extras.refusal.is_empty() => None,
        Finish::Repeating => Some("repeating"),
        Finish::Length => (!capped).then_some("cut off"),
        _ if reply.broken_call.is_some() || wrong_call || no_call => Some("invalid call"),
        _ if reply.calls.is_empty() && reply.text.trim().is_empty() => Some("empty"),
        _ => (wants_json && !fits_format()).then_some("fails the schema"),
    }
}

/// Whether `value` keeps the rules of a JSON schema on types, members, choices and sizes. Other rules pass.
fn conforms(value: &Value, schema: &Value) -> bool {
    Validator { root: schema, fuel: FUEL }.holds(value, schema, DEPTH)
}

struct Validator<'a> {
    root: &'a Value,
    fuel: u32,
}

impl Validator<'_> {
    fn holds(&mut self, value: &Value, schema: &Value, depth: u32) -> bool {
        self.fuel = self.fuel.saturating_sub(1);
        let Some(rules) = schema.as_object().filter(|_| depth > 0 && self.fuel > 0) else { return schema != false };
        let root = self.root;
        let mut holds = |value: &Value, schema: &Value| self.holds(value, schema, depth - 1);
        let members = || value.as_object().into_iter().flatten();
        let length = value.as_str().map(|text| text.chars().count() as f64);
        let count = value.as_array().map(|list| list.len() as f64);
        let same = |other: &Value| other == value || value.is_number() && other.as_f64() == value.as_f64();
        rules.iter().all(|(name, rule)| {
            let bound = |size: Option<f64>, keeps: fn(&f64, &f64) -> bool| {
                size.zip(rule.as_f64()).is_none_or(|(a, b)| keeps(&a, &b))
            };
            match name.as_str() {
                "type" => items(rule).chain([rule]).filter_map(Value::as_str).any(|name| is_a(value, name)),
                "const" => same(rule),
                "enum" => items(rule).any(same),
                "$ref" => rule
                    .as_str()
                    .and_then(|path| root.pointer(path.strip_prefix('#')?))
                    .is_none_or(|it| holds(value, it)),
                "anyOf" | "oneOf" => items(rule).any(|choice| holds(value, choice)),
                "allOf" => items(rule).all(|part| holds(value, part)),
                "required" => {
                    !value.is_object() || items(rule).filter_map(Value::as_str).all(|key| value.get(key).is_some())
                }
                "properties" => members().all(|(key, member)| holds(member, &rule[key])),
                "additionalProperties" if !rules.contains_key("patternProperties") => {
                    members().all(|(key, member)| schema["properties"].get(key).is_some() || holds(member, rule))
                }
                "prefixItems" => items(value).zip(items(rule)).all(|(item, rule)| holds(item, rule)),
                "items" => items(value).skip(items(&schema["prefixItems"]).count()).all(|item| holds(item, rule)),
                "minimum" => bound(value.as_f64(), f64::ge),
                "maximum" => bound(value.as_f64(), f64::le),
                "exclusiveMinimum" => bound(value.as_f64(), f64::gt),
                "exclusiveMaximum" => bound(value.as_f64(), f64::lt),
                "minLength" => bound(length, f64::ge),
                "maxLength" => bound(length, f64::le),
                "minItems" => bound(count, f64::ge),
                "maxItems" => bound(count, f64::le),
                _ => true,
            }
        })
    }
}

fn is_a(value: &Value, name: &str) -> bool {
    match name {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => true,
    }
}
