//! The steps of the rewrite style: ask for code, turn it into an ordinary call, and take it back if it did not help.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::drive::Agent;
use super::rewrite::{self, Edit, Turn};
use crate::config::{Style, Thinking};
use crate::llm::{HiddenTools, Request};
use crate::protocol::{Bar, Duty, Event, Message, Report, Span, Stop, ToolCall};
use crate::supervise::{blocking, failpoint};
use crate::tools::{Listing, listed};
use crate::workspace::Undo;

const NO_LEAD: &str = "the model cannot use tools, and neither a failing check nor the task points at code to rewrite. \
    Name the function or the file in the task, or use a larger model";

impl Agent {
    pub(super) async fn sample(&mut self) -> Result<Event> {
        let Some(ask) = self.question().await? else { return Ok(self.stop(Stop::Stalled(NO_LEAD.into()))) };
        let request = Request {
            system: ask.system.as_str().into(),
            messages: vec![Message::user(self.crew.commons.masker.mask(&ask.prompt))],
            hidden_tools: HiddenTools::new(|| listed(Listing::Always).collect()),
            prefill: Some(self.crew.commons.masker.mask(&ask.prefill).into_owned())
                .filter(|prefill| !prefill.is_empty()),
            stop: ask.stop.clone(),
            temperature: Some(ask.temperature),
            max_tokens: Some(ask.max_tokens),
            thinking: Some(Thinking::Enabled(false)),
            ..self.blank_request()
        };
        match self.send(request).await {
            Err(error) => self.give_up(error),
            Ok(reply) if !reply.calls.is_empty() => Ok(Event::Replied { agent: self.id(), reply }),
            Ok(reply) => {
                let edit = ask.edit(&self.crew.commons.masker.unmask(&reply.text));
                let edit = edit.map(|edit| self.call_for(edit)).map_err(|unusable| unusable.to_string());
                Ok(Event::Sampled { agent: self.id(), reply, edit })
            }
        }
    }

    pub(super) async fn revert(&self) -> Result<Event> {
        let (commons, state) = (&self.crew.commons, &self.state);
        match (&self.gate.site().await?.worktree, &state.checked, &state.touched) {
            (Some(worktree), Some((Some(kept), _)), _) => blocking(|| worktree.reset(kept))?,
            (None, _, Some(Span { before, after })) => {
                if let Undo::Refused(files) = blocking(|| commons.workspace.undo(before, after))? {
                    return Ok(self
                        .stop(Stop::Stalled(format!("you edited {} while it was being rewritten", files.join(", ")))));
                }
            }
            _ => bail!("there is no sample to take back"),
        }
        failpoint("revert");
        Ok(Event::Reverted { agent: self.id() })
    }

    /// The change to the rewrite style, if that would have something to ask.
    pub(super) async fn restyle(&self) -> Result<Option<Event>> {
        Ok(self.question().await?.map(|_| Event::Restyled { agent: self.id(), style: Style::Rewrite }))
    }

    async fn question(&self) -> Result<Option<rewrite::Ask>> {
        let (guard, assignment) = (&self.gate.site().await?.guard, &self.state.assignment);
        let turn = Turn {
            attempt: if let Duty::Write { attempt } = assignment.duty { attempt } else { 0 },
            sample: self.state.samples,
            tests: if let Bar::Tests(tests) = &assignment.task.bar { tests } else { &[] },
        };
        let none = Report::default();
        let report = self.state.checked.as_ref().map_or(&none, |(_, report)| report);
        let readable = |path: &Path| guard.allows(path);
        Ok(blocking(|| rewrite::ask(guard.root(), &readable, &assignment.task.goal, report, turn)))
    }

    fn call_for(&self, Edit { path, old, new }: Edit) -> ToolCall {
        let text = |text: String| Value::from(self.crew.commons.masker.mask(&text));
        let (name, mut arguments) = if old.is_empty() {
            ("file_write", vec![("content", text(new))])
        } else {
            ("file_edit", vec![("old_str", text(old)), ("new_str", text(new))])
        };
        arguments.insert(0, ("path", path.into()));
        let arguments: Map<_, _> = arguments.into_iter().map(|(key, value)| (key.into(), value)).collect();
        ToolCall { id: format!("sample{}", self.state.samples), name: name.into(), arguments }
    }
}
