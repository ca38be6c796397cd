//! Keeps keys and tokens from a hosted provider, and puts them back in what it answers.

use std::collections::HashMap;

use serde_json::Value;

use super::relay::Extras;
use crate::config::Config;
use crate::protocol::{Delta, Reply};
use crate::safety::{Masker, names_key};

/// Stands for an escaped line break while a text is masked. Its first character is one that Unicode keeps out of texts.
const BREAK: &str = "\u{fdd0}\n";

/// The secrets taken out of one request. No others are put back, so a reply cannot be made to hold one that its
/// request did not.
#[derive(Default)]
pub(super) struct Scrubbed {
    /// By placeholder.
    secrets: HashMap<String, String>,
    /// The ends of the reasoning and of the text so far, while they may be the start of a placeholder.
    held: [String; 2],
}

impl Scrubbed {
    /// Swaps the secrets in a request's `body` for placeholders, which are the same in every request.
    pub fn hide(body: &mut Value, config: &Config) -> Self {
        let (masker, mut secrets) = (Masker::new(config.api_key.iter().map(|key| key.0.clone())), HashMap::new());
        let mut assigned = Vec::new();
        each_text(body, &mut |text| assigned.extend(assignments(text)));
        masker.learn(assigned);
        each_text(body, &mut |text| {
            // A line break that is written `\n`, as in quoted JSON, would pass for the start of the next word.
            let masked = masker.mask(&text.replace("\\n", BREAK)).replace(BREAK, "\\n");
            let new = Masker::placeholders(&masked).filter(|name| !text.contains(name));
            secrets.extend(new.map(|name| (name.to_owned(), masker.unmask(name).into_owned())));
            *text = masked;
        });
        Self { secrets, ..Self::default() }
    }

    fn restore(&self, text: &mut String) {
        let found: Vec<_> = Masker::placeholders(text).filter_map(|name| self.secrets.get_key_value(name)).collect();
        found.into_iter().for_each(|(name, secret)| *text = text.replace(name, secret));
    }

    /// Passes on as much of `delta` as cannot be part of an unfinished placeholder.
    pub fn pass(&mut self, delta: Delta, on: &mut dyn FnMut(Delta)) {
        let (lane, piece) = match delta {
            Delta::Reasoning(piece) if !self.secrets.is_empty() => (0, piece),
            Delta::Text(piece) if !self.secrets.is_empty() => (1, piece),
            other => return on(other),
        };
        self.release(1 - lane, on);
        let mut text = std::mem::take(&mut self.held[lane]) + &piece;
        self.restore(&mut text);
        let open = text.rfind('[').filter(|at| self.secrets.keys().any(|name| name.starts_with(&text[*at..])));
        let end = text.split_off(open.unwrap_or(text.len()));
        self.held[lane] = text;
        self.release(lane, on);
        self.held[lane] = end;
    }

    fn release(&mut self, lane: usize, on: &mut dyn FnMut(Delta)) {
        if !self.held[lane].is_empty() {
            on([Delta::Reasoning, Delta::Text][lane](std::mem::take(&mut self.held[lane])));
        }
    }

    /// Ends the stream, and puts the secrets back in the whole reply.
    pub fn finish(&mut self, reply: &mut Reply, extras: &mut Extras, on: &mut dyn FnMut(Delta)) {
        (0..2).for_each(|lane| self.release(lane, on));
        let thoughts = reply.reasoning.iter_mut().map(|thought| &mut thought.text);
        let written = extras.calls.iter_mut().flatten();
        thoughts.chain([&mut reply.text, &mut extras.refusal]).chain(written).for_each(|text| self.restore(text));
        let arguments = reply.calls.iter_mut().flat_map(|call| call.arguments.values_mut());
        arguments.for_each(|value| self.restore_all(value));
    }

    pub fn restore_all(&self, value: &mut Value) {
        if !self.secrets.is_empty() {
            each_text(value, &mut |text| self.restore(text));
        }
    }
}

/// The random-looking values that `text` gives to names such as `DB_PASSWORD` or `apiKey`.
fn assignments(text: &str) -> impl Iterator<Item = String> {
    let assignment = re!(r#"(?-u)([A-Za-z][\w-]*)\\?["']? *[:=] *\\?["']?([\w+/=~!@#%^&*-]{12,})([.(\[]\w)?"#);
    let random = |value: &str| value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    let found = assignment.captures_iter(text).filter(move |found| names_key(&found[1]) && random(&found[2]));
    found.filter(|found| found.get(3).is_none()).map(|found| found[2].into())
}

/// Visits every string but pictures and signatures, and looks inside the JSON of a call's arguments.
fn each_text(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text)
            if !re!(r"^(?:data:[\w/+.-]+;base64,[[:alnum:]+/=]*|[[:alnum:]+/]{200,}=*)$").is_match(text) =>
        {
            visit(text)
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            let encoded = field.as_str().filter(|_| name == "arguments");
            let Some(arguments) = encoded.and_then(|text| serde_json::from_str::<Value>(text).ok()) else {
                return each_text(field, visit);
            };
            let mut visited = arguments.clone();
            each_text(&mut visited, visit);
            if visited != arguments {
                *field = visited.to_string().into();
            }
        }),
        _ => {}
    }
}
