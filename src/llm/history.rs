//! Turns any conversation into one that strict servers and chat templates accept.
//!
//! Each turn is rendered from itself and what precedes it, so a longer conversation begins with the shorter one.

use std::collections::HashSet;

use serde_json::json;

use super::request::Request;
use crate::protocol::{Image, Message, Reply, ToolCall};

const INTERRUPTED: &str = "This call was interrupted and has no result. It may or may not have taken effect.";

/// The system text, and turns that start and end on the user's side with every call followed by its one result.
///
/// Without `native_tools`, tools, calls and results become text. Without `free_roles`, there is no system text, and
/// user turns never follow results.
pub(super) fn render(request: &Request, native_tools: bool, free_roles: bool) -> (String, Vec<Message>) {
    let mut system = request.system.to_string();
    if !native_tools && request.offered().next().is_some() {
        system += &describe_tools(request);
    }
    let mut history = History { turns: Vec::new(), ids: HashSet::new(), native_tools, free_roles };
    if !free_roles {
        history.say(&std::mem::take(&mut system), &[]);
    }
    for batch in request.messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
        let mut rest: Vec<_> = batch.iter().collect();
        if let Some(Message::Assistant(reply)) = batch.first() {
            history.answer(reply, &mut rest);
        }
        for message in rest {
            match message {
                Message::User { text, images } => history.say(text, images),
                Message::Tool { text, .. } => history.say(&as_result(text), &[]),
                Message::Assistant(_) => {}
            }
        }
    }
    history.hand_over();
    (system, history.turns)
}

struct History {
    turns: Vec<Message>,
    ids: HashSet<String>,
    native_tools: bool,
    free_roles: bool,
}

impl History {
    fn say(&mut self, more: &str, pictures: &[Image]) {
        if more.trim().is_empty() && pictures.is_empty() {
            return;
        }
        match self.turns.last_mut() {
            Some(Message::User { text, images }) => {
                text.extend(["\n\n", more]);
                return images.extend_from_slice(pictures);
            }
            Some(Message::Tool { .. }) if !self.free_roles => {
                self.turns.push(Message::Assistant(Reply { text: "Noted.".into(), ..Reply::default() }));
            }
            _ => {}
        }
        self.turns.push(Message::User { text: more.into(), images: pictures.into() });
    }

    /// Makes it the model's turn.
    fn hand_over(&mut self) {
        if matches!(self.turns.last(), None | Some(Message::Assistant(_))) {
            self.say("Continue.", &[]);
        }
    }

    /// Adds a reply and its results, which it takes out of `following`.
    fn answer(&mut self, reply: &Reply, following: &mut Vec<&Message>) {
        self.hand_over();
        let mut reply = reply.clone();
        let mut results = Vec::new();
        for call in &mut reply.calls {
            let at = following.iter().position(|m| matches!(m, Message::Tool { id, .. } if *id == call.id));
            results.push(match at.map(|at| following.remove(at)) {
                Some(Message::Tool { text, .. }) if text.is_empty() => "(no output)",
                Some(Message::Tool { text, .. }) => text,
                _ => INTERRUPTED,
            });
            while call.id.is_empty() || !self.ids.insert(call.id.clone()) {
                call.id += &format!("n{}", self.ids.len());
            }
        }
        if !self.native_tools {
            let calls = std::mem::take(&mut reply.calls);
            let prose = Some(std::mem::take(&mut reply.text)).filter(|text| !text.is_empty());
            reply.text = prose.into_iter().chain(calls.iter().map(as_text)).collect::<Vec<_>>().join("\n");
        }
        if reply.text.trim().is_empty() && reply.calls.is_empty() {
            reply.text = if reply.broken_call.is_some() { "(a call that could not run)" } else { "(no answer)" }.into();
        }
        let ids: Vec<_> = reply.calls.iter().map(|call| call.id.clone()).collect();
        self.turns.push(Message::Assistant(reply));
        if self.native_tools {
            self.turns.extend(ids.into_iter().zip(results).map(|(id, text)| Message::Tool { id, text: text.into() }));
        } else {
            results.into_iter().for_each(|text| self.say(&as_result(text), &[]));
        }
    }
}

fn describe_tools(request: &Request) -> String {
    let tools = request.offered().map(|tool| {
        json!({ "name": tool.name, "description": tool.description, "parameters": tool.parameters }).to_string()
    });
    format!(
        "\n\n# Tools\n\n{}\n\nTo use a tool, write this, outside any code fence, and then stop:\n\
         <tool_call>\n{{\"name\": \"TOOL\", \"arguments\": {{\"ARGUMENT\": \"VALUE\"}}}}\n</tool_call>\n\
         Its result comes back in <tool_response> tags.",
        tools.collect::<Vec<_>>().join("\n")
    )
}

fn as_text(call: &ToolCall) -> String {
    format!("<tool_call>\n{}\n</tool_call>", json!({ "name": call.name, "arguments": call.arguments }))
}

fn as_result(text: &str) -> String {
    format!("<tool_response>\n{text}\n</tool_response>")
}
