//! The shapes that a call can take: a JSON envelope, a name and an object, a Python call, or tagged arguments.

use std::borrow::Cow;

use serde_json::Value;

use super::dialects::{AFTER_NAME, BEFORE_ARGUMENTS, BEFORE_NAME, CLOSERS, OPENERS, QUOTED, TAGS, THOUGHTS, Tags};
use super::schema::{self, Schema};
use super::value::{self, Cursor, Fields, Kind, Node};
use crate::llm::request::Request;
use crate::protocol::ToolCall;

/// A call without its id, or why it cannot run, in words for the model.
pub(in crate::llm) type Outcome = Result<ToolCall, String>;

pub(in crate::llm) const CUT_OFF: &str = "Your tool call was cut off before its end, so it did not run. \
    Make it again; if it was long, split the work into smaller writes or edits.";
pub(in crate::llm) const MALFORMED: &str = "Your tool call could not be read, so it did not run. Make it again with the tool's name and \
    one JSON object of literal arguments, escaping every quote and backslash inside strings.";

const AS_TEXT: &str = "You wrote a tool call as plain text, so it did not run. If you meant it, make a real call with \
    the arguments that its schema lists. If it was an example, answer again without it.";

const NAME_KEYS: &[&str] = &["name", "tool", "tool_name", "function"];
const ARGUMENT_KEYS: &[&str] = &["arguments", "parameters", "args", "input"];
const FENCES: &[&str] = &["```json", "```JSON", "```tool_call", "```tool_code", "```", "~~~json"];

/// A call as it was written.
type Written<'a> = (String, Node<'a>);

/// Whether a call's marker starts here.
pub(super) fn is_tagged(near: &str, line_start: bool) -> bool {
    let mut markers = OPENERS.iter().chain(TAGS.iter().map(|tags| &tags.call));
    markers.any(|marker| near.starts_with(marker)) && (line_start || !near.starts_with(char::is_alphabetic))
}

/// A call that the server delivered as one. Its tool need not be known: the toolbox answers for that.
pub(in crate::llm) fn native_call(name: &str, arguments: &str, verbatim: bool, request: &Request) -> Outcome {
    let mut cursor = Cursor(if matches!(arguments.trim(), "" | "null") { "{}" } else { arguments });
    match cursor.value(0) {
        Some(node) if cursor.at_end() => finish((name.into(), node), verbatim, request),
        None if cursor.at_end() => Err(CUT_OFF.into()),
        _ => Err(MALFORMED.into()),
    }
}

fn finish((name, arguments): Written, verbatim: bool, request: &Request) -> Outcome {
    let name = Cursor(name.trim().trim_start_matches("functions.")).word();
    let root = request.tool(name).map_or(&Value::Null, |tool| &tool.parameters);
    let convert = |node: Node| match node.kind {
        Kind::Map(fields) if !name.is_empty() => {
            let root = &*forwarding(root, &fields, request).map_or(Cow::Borrowed(root), Cow::Owned);
            Schema { root, verbatim }.object(fields, root)
        }
        _ => Err(MALFORMED.into()),
    };
    let arguments = match &arguments.kind {
        Kind::Text(encoded) => convert(value::parse(encoded).ok_or(MALFORMED)?),
        _ => convert(arguments),
    }?;
    Ok(ToolCall { id: String::new(), name: name.into(), arguments })
}

/// For a tool such as `tool_call`, its `schema` with the `arguments` of the tool that `fields` name.
fn forwarding(schema: &Value, fields: &Fields, request: &Request) -> Option<Value> {
    schema["properties"].get("arguments")?;
    let (_, Node { kind: Kind::Text(name), .. }) = fields.iter().find(|(key, _)| key == "name")? else { return None };
    let (inner, mut schema) = (&request.tool(name)?.parameters, schema.clone());
    (schema["properties"]["arguments"], schema["$defs"]) = (inner.clone(), inner["$defs"].clone());
    Some(schema)
}

fn arguments(fields: Fields) -> Node {
    Node { raw: "", kind: Kind::Map(fields) }
}

/// Opens `{"name": …, "arguments": …}` and its variants.
fn envelope(node: Node) -> Option<Written> {
    let Kind::Map(fields) = node.kind else { return None };
    let (mut name, mut given, mut others) = (None, None, Vec::new());
    for (key, node) in fields {
        match node.kind {
            Kind::Map(_) if key == "function" => return envelope(node),
            Kind::Text(text) if name.is_none() && NAME_KEYS.contains(&&*key) => name = Some(text),
            _ if given.is_none() && ARGUMENT_KEYS.contains(&&*key) => given = Some(node),
            _ => others.push((key, node)),
        }
    }
    Some((name?, given.unwrap_or_else(|| arguments(others))))
}

pub(super) struct Parser<'a> {
    cursor: Cursor<'a>,
    request: &'a Request,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, request: &'a Request) -> Self {
        Self { cursor: Cursor(text), request }
    }

    pub fn rest(&self) -> &'a str {
        self.cursor.0
    }

    /// The calls behind a marker; none if the marker is only mentioned.
    pub fn tagged(&mut self, line_start: bool) -> Vec<Outcome> {
        // Bounded, or a reply of nothing but markers would be read again from each of them.
        (0..4).take_while(|_| self.cursor.eat_any(OPENERS)).count();
        let mut fenced = self.cursor.eat_any(FENCES);
        let start = self.cursor;
        let Some(written) = self.shape(&mut fenced) else {
            let why = if self.cursor.at_end() { CUT_OFF } else { MALFORMED };
            // A sentence that mentions a marker fails at once, so going over it again costs little.
            let read = self.since(start);
            let begun = start.at_end() || start.sees("{") || read.len() > 256 || self.names_a_tool(read);
            if !line_start && !begun {
                return Vec::new();
            }
            // Where a broken call ends is unknown, and what looks like another may be part of its content.
            self.cursor.0 = "";
            return vec![Err(why.into())];
        };
        self.close(fenced);
        let known = |call: ToolCall| {
            let names = || self.request.offered().map(|tool| &*tool.name).collect::<Vec<_>>().join(", ");
            let unknown = || format!("There is no tool `{}`. The tools are: {}.", call.name, names());
            self.request.tool(&call.name).ok_or_else(unknown)?;
            Ok(call)
        };
        written.into_iter().map(|call| finish(call, true, self.request).and_then(known)).collect()
    }

    /// Whether this starts like a call with no marker. `bare`: like any object, as the required call's arguments do.
    pub fn may_be_untagged(mut self, bare: bool) -> bool {
        self.cursor.eat_any(FENCES);
        let listed = self.cursor.eat("[");
        if !self.cursor.eat("{") {
            return listed && self.request.tool(self.cursor.word()).is_some() && self.cursor.eat("(");
        }
        self.cursor.eat_any(&["\"", "'"]);
        let key = self.cursor.word();
        let required =
            self.request.must_call.as_ref().is_some_and(|tool| tool.parameters["properties"].get(key).is_some());
        bare || required || [NAME_KEYS, ARGUMENT_KEYS, &["type", "id"]].iter().any(|keys| keys.contains(&key))
    }

    /// Calls with no marker count only if they name known tools, fit their schemas and end the reply.
    /// Otherwise they stay text, and the error says what to tell the model if it may have meant one.
    pub fn untagged(&mut self) -> Result<Vec<Outcome>, Option<&'static str>> {
        let request = self.request;
        let fits = |outcome: &Outcome| {
            let call = outcome.as_ref().ok();
            call.is_some_and(|call| {
                request.tool(&call.name).is_some_and(|tool| schema::fits(&tool.parameters, &call.arguments))
            })
        };
        let mut fenced = self.cursor.eat_any(FENCES);
        let start = self.cursor;
        if let Some(tool) = &request.must_call
            && let Some(node) = self.cursor.value(0)
        {
            let call = finish((tool.name.clone(), node), true, request);
            self.close(fenced);
            if fits(&call) && self.cursor.at_end() {
                return Ok(vec![call]);
            }
        }
        self.cursor = start;
        let Some(written) = self.shape(&mut fenced) else {
            let read = self.since(start);
            let meant = request.must_call.is_some() || self.names_a_tool(&read[..read.floor_char_boundary(64)]);
            let open = self.cursor.at_end() && !value::is_whole(read);
            return Err(meant.then_some(if open { CUT_OFF } else { MALFORMED }));
        };
        self.close(fenced);
        let meant = written.iter().any(|(name, _)| request.tool(name).is_some());
        let calls: Vec<_> = written.into_iter().map(|call| finish(call, true, request)).collect();
        let ends = self.cursor.at_end() || is_tagged(self.cursor.0.trim_start(), true);
        if ends && calls.iter().all(fits) { Ok(calls) } else { Err(meant.then_some(AS_TEXT)) }
    }

    fn since(&self, start: Cursor<'a>) -> &'a str {
        &start.0[..start.0.len() - self.cursor.0.len()]
    }

    fn names_a_tool(&self, text: &str) -> bool {
        self.request.known().any(|tool| text.contains(&tool.name))
    }

    fn close(&mut self, fenced: bool) {
        if fenced {
            self.cursor.eat_any(&["```", "~~~"]);
        }
        while self.cursor.eat_any(CLOSERS) {}
    }

    /// One or more calls, in whichever shape comes next.
    fn shape(&mut self, fenced: &mut bool) -> Option<Vec<Written<'a>>> {
        if let Some(tags) = TAGS.iter().find(|tags| self.cursor.eat(tags.call)) {
            let name = self.attribute(">")?;
            let given = if self.cursor.sees("{") { self.cursor.value(0)? } else { self.tagged_arguments(name, tags)? };
            return Some(vec![(name.into(), given)]);
        }
        let listed = self.cursor.eat("[");
        let mut calls = Vec::new();
        loop {
            calls.push(if self.cursor.sees("{") { envelope(self.cursor.value(0)?)? } else { self.named(fenced)? });
            let mut ahead = self.cursor;
            ahead.eat_any(&[",", ";"]);
            if listed && ahead.eat("]") {
                self.cursor = ahead;
                return Some(calls);
            }
            if !listed && !ahead.sees("{") {
                return Some(calls);
            }
            self.cursor = ahead;
        }
    }

    /// A name, then Python arguments, GLM's tags or an object.
    fn named(&mut self, fenced: &mut bool) -> Option<Written<'a>> {
        while self.cursor.eat_any(BEFORE_NAME) {}
        let name = Some(self.cursor.word()).filter(|name| !name.is_empty())?;
        let given = if self.cursor.eat("(") {
            arguments(self.cursor.fields("=", ")", 1)?)
        } else if self.cursor.sees(AFTER_NAME.key)
            || self.cursor.sees(AFTER_NAME.call_end) && self.request.tool(name).is_some()
        {
            self.tagged_arguments(name, &AFTER_NAME)?
        } else {
            if self.cursor.eat_any(&[":", "[CALL_ID]"]) {
                self.cursor.word();
            }
            while self.cursor.eat_any(BEFORE_ARGUMENTS) {}
            *fenced |= self.cursor.eat_any(FENCES);
            self.cursor.sees("{").then(|| self.cursor.value(0))??
        };
        Some((name.into(), given))
    }

    /// A name inside a tag, and the rest of the tag up to `end`.
    fn attribute(&mut self, end: &str) -> Option<&'a str> {
        self.cursor.eat_any(&["\"", "'"]);
        let name = Some(self.cursor.word()).filter(|name| !name.is_empty())?;
        let rest = self.cursor.0;
        let at = rest[..rest.floor_char_boundary(64)].find(end)?;
        self.cursor.0 = &rest[at + end.len()..];
        Some(name)
    }

    fn tagged_arguments(&mut self, tool: &str, tags: &Tags) -> Option<Node<'a>> {
        let properties = self.request.tool(tool).map_or(&Value::Null, |tool| &tool.parameters["properties"]);
        let mut unseen: Vec<_> = properties.as_object().into_iter().flat_map(|all| all.keys()).collect();
        let mut fields = Vec::new();
        while !self.cursor.eat_any(&[tags.call_end, "</tool_call>"]) {
            self.cursor.eat(tags.key).then_some(())?;
            let key = self.attribute(tags.value)?;
            unseen.retain(|name| *name != key);
            let mut raw = self.tagged_value(tags, key, &unseen)?;
            if tags.padded {
                let newline = if raw.starts_with("\r\n") { "\r\n" } else { "\n" };
                raw = raw.strip_prefix(newline).unwrap_or(raw);
                raw = raw.strip_suffix(newline).unwrap_or(raw);
            }
            fields.push((key.into(), Node { raw, kind: Kind::Text(raw.into()) }));
        }
        Some(arguments(fields))
    }

    /// A value ends at a closing tag that more of the call follows, or at a line that starts an `unseen` argument.
    /// A whole call quoted inside it ends nothing. Of several ends of one call, the last counts.
    fn tagged_value(&mut self, tags: &Tags, key: &str, unseen: &[&String]) -> Option<&'a str> {
        let (text, end) = (std::mem::take(&mut self.cursor.0), tags.value_end.replace("{}", key));
        let has_own_lines = tags.padded && text.starts_with(['\r', '\n']);
        let opens_unseen = |text: &str| {
            text.strip_prefix(tags.key).is_some_and(|next| unseen.iter().any(|name| *name == Cursor(next).word()))
        };
        let is_aside = |text: &str| QUOTED.iter().chain(THOUGHTS).any(|(open, _)| text.starts_with(open));
        let (mut quoted, mut found) = (0, None);
        for (at, _) in text.match_indices(['<', ']', '[']) {
            let (value, here) = text.split_at(at);
            let line_start = value.ends_with('\n');
            if found.is_some() && (is_tagged(here, true) || is_aside(here)) {
                break;
            } else if line_start && here.starts_with(tags.call) {
                quoted += 1;
            } else if quoted > 0 {
                quoted -= usize::from(here.starts_with(tags.call_end));
            } else if let Some(after) = here.strip_prefix(&end) {
                let (mut rest, is_astray) = (Cursor(after), has_own_lines && !line_start);
                if rest.eat_any(&[tags.call_end, "</tool_call>"]) {
                    while rest.eat_any(CLOSERS) {}
                    let goes_on = rest.0.trim_start_matches(' ').starts_with(|c| !"\r\n<".contains(c));
                    let is_quoted = rest.0.starts_with(['"', '\'', '\\', '`']) && !rest.0.starts_with("```");
                    if !(is_quoted || is_astray && goes_on) {
                        (found, self.cursor.0) = (Some(value), after);
                        // A model may stutter its closing tags.
                        if rest.sees(&end) {
                            break;
                        }
                    }
                } else if rest.at_end() && found.is_none()
                    || rest.sees(tags.key) && !(is_astray && after.starts_with('<') && !opens_unseen(after))
                {
                    self.cursor.0 = after;
                    return Some(value);
                }
            } else if line_start && tags.padded && found.is_none() && opens_unseen(here) {
                self.cursor.0 = here;
                return Some(value);
            }
        }
        found
    }
}
