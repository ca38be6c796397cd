//! Turns a run's events into what an editor draws: messages, tool calls with their diffs, and the plan.

use anyhow::Result;
use serde_json::{Value, json};

use crate::protocol::{Delta, Event, Question, Rev, Roster, Shape, Span, Standing, ToolCall, Verdict, clip, own_words};
use crate::serve::prose;
use crate::supervise::blocking;
use crate::tools::text::Document;
use crate::tools::{Commons, WORKING_MEMORY};
use crate::ui::{Narrator, Output, headline};

/// The protocol's kinds of call, by a part of a tool's name. The first that fits counts.
const KINDS: [(&str, &[&str]); 7] = [
    ("read", &["file_read"]),
    ("delete", &["file_delete"]),
    ("search", &["search", "find", "query"]),
    ("edit", &["edit", "write", "patch"]),
    ("execute", &["shell", "exec"]),
    ("fetch", &["fetch", "http"]),
    ("think", &[WORKING_MEMORY, "plan_submit", "vote"]),
];
/// The most files of one change that get a diff, and the most bytes of each.
const MAX_DIFFS: (usize, usize) = (100, 1 << 20);

/// A call that the editor shows as unfinished.
struct Open {
    agent: String,
    id: String,
    diffs: Vec<Value>,
}

#[derive(Default)]
pub struct Translator {
    open: Vec<Open>,
    roster: Roster,
    /// Whether the reply that is on its way has been shown piece by piece.
    streamed: bool,
    /// Whether the turn has changed a file.
    changed: bool,
}

pub fn chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": format!("{kind}_chunk"), "content": {"type": "text", "text": text}})
}

fn words(text: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": text}})
}

fn fenced(language: &str, text: &str) -> Value {
    words(&format!("````{language}\n{}\n````", text.trim_end()))
}

fn plan<'a>(entries: impl Iterator<Item = (String, &'a str)>) -> Value {
    let entries = entries.map(|(content, status)| json!({"content": content, "priority": "medium", "status": status}));
    json!({"sessionUpdate": "plan", "entries": entries.collect::<Vec<_>>()})
}

impl Translator {
    /// The updates for an event of the past, when the editor needs the user's words too.
    pub fn replay(&mut self, event: &Event, run: &Commons) -> Vec<Value> {
        let (text, images) = match event {
            Event::Started(charter) => (&charter.goal, &charter.images),
            Event::Said { text, images, .. } => (text, images),
            Event::Note { .. } => return Vec::new(),
            _ => return self.translate(event, run),
        };
        let images = images.iter().map(|it| json!({"type": "image", "mimeType": it.media_type, "data": it.base64}));
        let images = images.map(|content| json!({"sessionUpdate": "user_message_chunk", "content": content}));
        [chunk("user_message", own_words(text))].into_iter().chain(images).collect()
    }

    pub fn translate(&mut self, event: &Event, run: &Commons) -> Vec<Value> {
        let alone = run.charter.shape == Shape::Solo;
        let mut updates = Vec::from_iter(if alone { None } else { self.progress(event) });
        match event {
            // The words of agents that speak at once would be shuffled together.
            Event::Streamed { delta: Delta::Text(text), .. } if alone => {
                self.streamed = true;
                updates.push(chunk("agent_message", text));
            }
            Event::Streamed { delta: Delta::Reasoning(text), .. } if alone => {
                updates.push(chunk("agent_thought", text))
            }
            Event::Replied { agent, reply } | Event::Sampled { agent, reply, .. } => {
                let unseen = !std::mem::take(&mut self.streamed) && alone && !reply.text.is_empty();
                updates.extend(unseen.then(|| chunk("agent_message", &reply.text)));
                let edit = if let Event::Sampled { edit, .. } = event { edit.as_ref().ok() } else { None };
                updates.extend(reply.calls.iter().chain(edit).flat_map(|call| self.announce(agent, call, run)));
            }
            Event::Calling { agent, .. } => updates.extend(self.current(agent).map(|open| open.update("in_progress"))),
            Event::Touched { agent, span } => {
                let diffs = blocking(|| diffs(span, run)).unwrap_or_default();
                self.changed |= !diffs.is_empty();
                if let Some(open) = agent.as_ref().and_then(|agent| self.current(agent)) {
                    open.diffs.extend(diffs);
                } else if !diffs.is_empty() {
                    updates.push(json!({
                        "sessionUpdate": "tool_call", "toolCallId": format!("{}/{}", run.charter.run, span.after),
                        "title": "Changed files", "kind": "edit", "status": "completed", "content": diffs,
                    }));
                }
            }
            Event::Called { agent, result, .. } => {
                let Some(mut open) = self.open.extract_if(.., |open| open.agent == *agent).next() else {
                    return updates;
                };
                open.diffs.push(fenced("", &clip(&result.text, 8_000)));
                let mut update = open.update(if result.failed { "failed" } else { "completed" });
                update["content"] = open.diffs.into();
                updates.push(update);
            }
            // The user's words replace the calls that had not run.
            Event::Heard { .. } => updates.extend(self.open.drain(..).map(|open| open.update("failed"))),
            Event::Note { text } => updates.push(chunk("agent_message", &format!("> {text}\n\n"))),
            Event::Ended(summary) => {
                updates.extend(self.open.drain(..).map(|open| open.update("failed")));
                let judged = std::mem::take(self).changed && !summary.verdict.resumable();
                let verdict = format!("\n\n**{}**: {}", summary.verdict.label(), summary.reason);
                let worth_saying = alone && (judged || summary.verdict == Verdict::Failed);
                updates.extend(worth_saying.then(|| chunk("agent_message", &verdict)));
            }
            Event::Checked { .. } | Event::Finished { .. } | Event::Landed { .. } | Event::Restarted { .. } => {
                let line = prose::line(&mut Narrator::new(Output::default()), event).filter(|_| !alone || self.changed);
                updates.extend(line.map(|line| chunk("agent_thought", &format!("{line}\n\n"))));
            }
            _ => {}
        }
        updates
    }

    /// A swarm's plan, if `event` changes it.
    fn progress(&mut self, event: &Event) -> Option<Value> {
        self.roster.apply(event);
        let entries = self.roster.tasks.iter().map(|(task, standing)| {
            let (note, status) = match standing {
                Standing::Waiting => ("", "pending"),
                Standing::Running | Standing::Queued => ("", "in_progress"),
                Standing::Landed => ("", "completed"),
                Standing::Failed => (" (failed)", "pending"),
            };
            (format!("{}{note}: {}", task.id, headline(&task.goal, 200)), status)
        });
        let moves =
            matches!(event, Event::Planned { .. } | Event::Assigned(_) | Event::Landed { .. } | Event::Failed { .. });
        (moves && !self.roster.tasks.is_empty()).then(|| plan(entries))
    }

    /// The call that `agent` is making: it makes those of one reply in order.
    fn current(&mut self, agent: &str) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.agent == agent)
    }

    fn announce(&mut self, agent: &str, call: &ToolCall, run: &Commons) -> Vec<Value> {
        let inner = call.arguments.get("arguments").and_then(Value::as_object).filter(|_| call.name == "tool_call");
        let tool = inner.and_then(|_| call.arguments.get("name")?.as_str()).unwrap_or(&call.name);
        let arguments = inner.unwrap_or(&call.arguments);
        let text = |key: &str| arguments.get(key)?.as_str();
        let subject = ["command", "pattern", "path", "query", "url"].into_iter().find_map(text).unwrap_or_default();
        let kind = KINDS.iter().find(|(_, parts)| parts.iter().any(|part| tool.contains(part)));
        let (alone, id) = (run.charter.shape == Shape::Solo, format!("{}/{agent}/{}", run.charter.run, call.id));
        let who = if alone { String::new() } else { format!("{agent}: ") };
        let locations = text("path").filter(|_| alone).map(|path| json!({"path": run.project.root.join(path)}));
        let announcement = json!({
            "sessionUpdate": "tool_call", "toolCallId": id, "title": headline(&format!("{who}{tool} {subject}"), 120),
            "kind": kind.map_or("other", |(kind, _)| kind), "status": "pending", "rawInput": arguments,
            "locations": Vec::from_iter(locations),
        });
        self.open.push(Open { agent: agent.into(), id, diffs: Vec::new() });
        let steps = text("plan").filter(|_| alone && tool == WORKING_MEMORY).map(|steps| {
            let status = |step: &str| if step.contains("[x]") { "completed" } else { "pending" };
            plan(steps.lines().filter(|step| !step.trim().is_empty()).map(|step| (step.trim().into(), status(step))))
        });
        [announcement].into_iter().chain(steps).collect()
    }

    /// The call that `question` is about, and whether it is new to the editor, being no agent's call.
    pub fn question(&mut self, question: &Question, run: &Commons) -> (Value, bool) {
        let Question { agent, action, detail, .. } = question;
        let content = match action.split_once(' ') {
            Some(("edit" | "delete", path)) if detail.starts_with("@@") => {
                let side = |sign| -> String {
                    detail.split_inclusive('\n').filter_map(|line| line.strip_prefix([' ', sign])).collect()
                };
                let old = (!detail.starts_with("@@ -0,0")).then(|| side('-'));
                json!({"type": "diff", "path": run.project.root.join(path), "oldText": old, "newText": side('+')})
            }
            _ => fenced(if detail.contains("\n@@ ") { "diff" } else { "" }, detail),
        };
        let known = self.current(agent).map(|open| open.id.clone());
        let id = known.clone().unwrap_or_else(|| format!("{}/{agent}/{}", run.charter.run, fastrand::u32(..)));
        let title = if detail.contains('\n') { action.clone() } else { format!("{action}: {detail}") };
        (json!({"toolCallId": id, "title": title, "content": [content]}), known.is_none())
    }
}

impl Open {
    fn update(&self, status: &str) -> Value {
        json!({"sessionUpdate": "tool_call_update", "toolCallId": self.id, "status": status})
    }
}

/// The text files that differ, whole. Denied and ignored files are in no snapshot.
fn diffs(Span { before, after }: &Span, run: &Commons) -> Result<Vec<Value>> {
    let diff = |path: &str| {
        let side = |rev: &Rev| match run.workspace.read(rev, path).ok()? {
            Some(bytes) if bytes.len() > MAX_DIFFS.1 => None,
            Some(bytes) => Some(Some(run.masker.mask(Document::decode(bytes).ok()?.text()).into_owned())),
            None => Some(None),
        };
        let (old, new) = (side(before)?, side(after)?.unwrap_or_default());
        Some(json!({"type": "diff", "path": run.project.root.join(path), "oldText": old, "newText": new}))
    };
    Ok(run.workspace.changes(before, after)?.iter().filter_map(|file| diff(&file.path)).take(MAX_DIFFS.0).collect())
}
