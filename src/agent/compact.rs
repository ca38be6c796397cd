//! Shortens a conversation that nears the window: rarely and in bulk, since it costs the server's cache.
//!
//! The brief, the working memory and the latest exchange always survive. The journal keeps the rest.

use serde_json::Value;

use super::drive::Agent;
use crate::config::Thinking;
use crate::llm::Request;
use crate::protocol::{Event, Message, clip};

/// Results and arguments up to this size cost too little to drop.
const SMALL: usize = 200;
const SUMMARISE: &str = "Summarise this log of your own work on a coding task, briefly, under the headings Plan, \
    Hypothesis, Open questions and Facts. Keep file names, what you changed, and what is left to do.";

impl Agent {
    /// Compacts at the user's request, to a quarter if it can.
    pub(super) async fn shorten(&mut self) -> Event {
        let target = self.conversation().prompt_tokens.unwrap_or_default() / 4;
        let compacted = self.compact(target).await;
        compacted.unwrap_or_else(|| Event::Compacted { agent: self.id(), messages: self.state.messages.clone() })
    }

    /// A conversation of about `target` tokens, or `None` if this one cannot be made much shorter.
    pub(super) async fn compact(&mut self, target: u64) -> Option<Event> {
        let whole = self.conversation();
        let size = |messages: &[Message]| Request { messages: messages.to_vec(), ..whole.clone() }.estimate();
        let before = size(&self.state.messages);
        // The target is in the server's tokens, and sizes here are estimates.
        let target = target * before / whole.prompt_tokens.unwrap_or(before).max(1);
        let room = usize::try_from(target).unwrap_or(usize::MAX);

        let mut messages = self.state.messages.clone();
        let at = messages.iter().rposition(|message| matches!(message, Message::Assistant(_)))?;
        let mut latest = messages.split_off(at);
        messages[1..].iter_mut().for_each(|message| thin(message, SMALL));
        let weight = |messages: &[Message]| size(messages) - size(&[]);
        let mut kept = Vec::new();
        if size(&messages) + weight(&latest) > target && weight(&messages[1..]) > target / 4 {
            let log = transcript(&messages.split_off(1));
            let summary = self.summarise(&clip(&log, room * 3), target / 8).await;
            kept.push(format!("Your work so far:\n{}", clip(&summary.unwrap_or(log), room / 2)));
        }
        if size(&messages) + weight(&latest) > target / 2 * 3 {
            let each = (room / latest.len()).max(SMALL);
            latest.iter_mut().for_each(|message| thin(message, each));
        }
        // These go last, so that they overrule any older copy.
        let text = transcript(&messages) + &transcript(&latest);
        let request = self.state.chat.then_some(&self.state.request);
        let notes = request.into_iter().chain([&self.state.returned, &self.state.notes]);
        kept.extend(notes.filter(|note| !text.contains(*note)).cloned());
        messages.extend((!kept.is_empty()).then(|| Message::user(kept.join("\n\n"))));
        messages.append(&mut latest);
        (size(&messages) < before - before / 20).then(|| Event::Compacted { agent: self.id(), messages })
    }

    /// The model's summary of `log`. Without one, the log's own head and tail will do.
    async fn summarise(&mut self, log: &str, max_tokens: u64) -> Option<String> {
        let mut request = Request {
            system: SUMMARISE.into(),
            messages: vec![Message::user(log)],
            max_tokens: Some(max_tokens.max(64)),
            thinking: Some(Thinking::Enabled(false)),
            caller: None,
            ..self.blank_request()
        };
        let reply = self.lease.ask(&mut request, &mut |_| {}).await.ok()?;
        Some(reply.text).filter(|text| !text.trim().is_empty())
    }
}

/// Drops what is stale in a message, keeping its place in the pairing of calls and results.
fn thin(message: &mut Message, keep: usize) {
    let shorten = |text: &mut String, note: &str| {
        if text.len() > keep {
            *text = format!("{}\n[{note}]", &text[..text.floor_char_boundary(keep / 4)]);
        }
    };
    match message {
        Message::Tool { text, .. } => shorten(text, "old result dropped; call again if needed"),
        Message::User { .. } => {}
        Message::Assistant(reply) => {
            reply.text = clip(&reply.text, keep * 4);
            // A provider that signs its reasoning refuses it back in any other form.
            reply
                .reasoning
                .iter_mut()
                .filter(|block| block.signature.is_none())
                .for_each(|block| shorten(&mut block.text, "cut"));
            for value in reply.calls.iter_mut().flat_map(|call| call.arguments.values_mut()) {
                if let Value::String(text) = value {
                    shorten(text, "sent in full, shortened here");
                }
            }
        }
    }
}

fn transcript(messages: &[Message]) -> String {
    let line = |message: &Message| match message {
        Message::User { text, .. } => format!("{text}\n"),
        Message::Tool { text, .. } => format!("-> {text}\n"),
        Message::Assistant(reply) => {
            let calls =
                reply.calls.iter().map(|call| format!(" {} {}", call.name, Value::from(call.arguments.clone())));
            format!("You: {}{}\n", reply.text, calls.collect::<String>())
        }
    };
    messages.iter().map(line).collect()
}
