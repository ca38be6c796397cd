//! A reply while it streams: gathers text, reasoning and the pieces of calls, from any wire format.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde_json::Value;

use super::error::{Complaint, Error, ErrorKind};
use super::relay::Extras;
use super::repetition::Watch;
use super::request::{Request, calls_in, estimate_reply};
use super::stream::{MAX_BYTES, too_long};
use super::text::{self, CUT_OFF, MALFORMED, Scanner};
use crate::protocol::{Delta, Finish, Reasoning, Reply, ToolCall, Usage};

const MAX_CALLS: usize = 1024;
/// This many identical calls in a row are a loop.
const SAME_CALLS: usize = 16;
/// How servers say that the model wrote a call which they could not parse.
const UNPARSED: &[&str] =
    &["tool_use_failed", "error parsing tool call", "failed to parse tool call", "failed to parse input at"];

/// A native call, perhaps still arriving.
#[derive(Default)]
struct Pending {
    id: String,
    index: Option<u64>,
    name: String,
    arguments: String,
    /// The server parsed the arguments, so the model's own spelling of them is lost.
    parsed: bool,
}

pub(super) struct Draft<'a> {
    request: &'a Request,
    scanner: Scanner<'a>,
    /// The prefill, and the content so far, until it is clear whether the server echoes the one in the other.
    prefill: Option<(&'a str, String)>,
    reasoning: Vec<Reasoning>,
    calls: Vec<Pending>,
    /// The server gave up on parsing a call.
    unparsed: bool,
    usage: Usage,
    bytes: usize,
    watch: Watch,
    /// What the caller has yet to see.
    pub deltas: Vec<Delta>,
    pub reasoning_field: Option<&'static str>,
    pub finish: Option<Finish>,
    /// Gathered only for a relayed request.
    pub extras: Option<Extras>,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a Request, prefill: Option<&'a str>) -> Self {
        Self {
            request,
            scanner: Scanner::new(request),
            prefill: prefill.map(|prefill| (prefill, String::new())),
            reasoning: Vec::new(),
            calls: Vec::new(),
            unparsed: false,
            usage: Usage::default(),
            bytes: 0,
            watch: Watch::default(),
            deltas: Vec::new(),
            reasoning_field: None,
            finish: None,
            extras: request.relayed.as_ref().map(|_| Extras::default()),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.bytes > 0
    }

    pub fn write(&mut self, text: &str) {
        self.bytes += text.len();
        let Some((prefill, content)) = &mut self.prefill else { return self.scanner.push(text, &mut self.deltas) };
        *content += text;
        if !prefill.trim().starts_with(content.trim_start()) {
            self.settle_prefill();
        }
    }

    fn settle_prefill(&mut self) {
        let Some((prefill, content)) = self.prefill.take() else { return };
        let echoed = !prefill.trim().is_empty() && content.trim_start().starts_with(prefill.trim());
        self.scanner.push(&if echoed { content } else { format!("{prefill}{content}") }, &mut self.deltas);
    }

    pub fn think(&mut self, text: &str) {
        if !text.is_empty() {
            self.bytes += text.len();
            self.open_thought().text += text;
            self.deltas.push(Delta::Reasoning(text.into()));
        }
    }

    /// Closes a block of reasoning with the provider's signature.
    pub fn sign(&mut self, signature: String) {
        self.bytes += signature.len() + 1;
        self.open_thought().signature = Some(signature);
    }

    fn open_thought(&mut self) -> &mut Reasoning {
        if self.reasoning.last().is_none_or(|block| block.signature.is_some()) {
            self.reasoning.push(Reasoning::default());
        }
        let last = self.reasoning.len() - 1;
        &mut self.reasoning[last]
    }

    /// Adds a piece of a native call. Servers repeat, omit and drift both ids and indexes.
    pub fn call(&mut self, id: &str, index: Option<u64>, name: &str, arguments: &Value) {
        let parsed = arguments.is_object();
        let piece = if parsed { &arguments.to_string() } else { arguments.as_str().unwrap_or_default() };
        self.bytes += id.len() + name.len() + piece.len();
        let same_id = |call: &Pending| id.is_empty() || call.id == id;
        let same_index = |call: &Pending| index.is_none() || call.index == index;
        let find = |test: &dyn Fn(&Pending) -> bool| self.calls.iter().rposition(test);
        let exact = find(&|call| same_id(call) && same_index(call));
        let by_id = || find(&|call| !id.is_empty() && call.id == id);
        let at = if name.is_empty() {
            let last = || self.calls.len().checked_sub(1).filter(|_| id.is_empty() || !piece.is_empty());
            exact.or_else(by_id).or_else(|| find(&same_index).filter(|_| !piece.is_empty())).or_else(last)
        } else {
            // A name starts a call, unless it comes again with every piece of one that is still open.
            let may_start = piece.is_empty() || piece.starts_with('{');
            let whole = |text: &str| text.trim_end().ends_with('}') && text::is_whole(text);
            exact
                .or_else(|| by_id().filter(|_| !may_start))
                .filter(|at| !(may_start && whole(&self.calls[*at].arguments)))
        };
        let at = at.unwrap_or_else(|| {
            self.calls.push(Pending { id: id.into(), index, ..Pending::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        if call.name != name {
            call.name += name;
        }
        if call.arguments == "{}" && piece.starts_with('{') {
            // That was a placeholder.
            call.arguments.clear();
        }
        call.arguments += piece;
        call.parsed |= parsed;
    }

    pub fn count(&mut self, prompt: Option<u64>, cached: Option<u64>, completion: Option<u64>) {
        self.usage.prompt = self.usage.prompt.max(prompt.unwrap_or(0));
        self.usage.cached = cached.or(self.usage.cached);
        self.usage.completion = completion.unwrap_or(self.usage.completion);
    }

    /// Takes the server's word for why the reply ended; an empty one means that it has not.
    pub fn end(&mut self, reason: &str) -> Result<(), Error> {
        match reason {
            "" => {}
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
                self.finish = Some(Finish::Length)
            }
            "abort" | "error" | "insufficient_system_resource" => {
                let message = format!("The server gave up on the reply ({reason}). Check its log, and try again.");
                return Err(Error::new(ErrorKind::Interrupted, message));
            }
            "content_filter" | "refusal" if let Some(extras) = &mut self.extras => {
                (extras.filtered, self.finish) = (true, Some(Finish::Stop));
            }
            "content_filter" | "refusal" => {
                let message = "The provider's filter stopped the reply. Reword the task, or use another backend.";
                return Err(Error::new(ErrorKind::Fatal, message));
            }
            _ => self.finish = self.finish.or(Some(Finish::Stop)),
        }
        Ok(())
    }

    /// Turns a server's failure to parse a call into the model's failure to write one, which it can put right.
    pub fn salvage(&mut self, complaint: &Complaint) -> bool {
        let unparsed = complaint.mentions(UNPARSED);
        if unparsed {
            self.calls.clear();
            self.unparsed = true;
            self.write(complaint.fields["failed_generation"].as_str().unwrap_or_default());
        }
        unparsed
    }

    /// Passes on what is new, and says whether to keep listening.
    pub fn flush(&mut self, on: &mut dyn FnMut(Delta)) -> Result<ControlFlow<()>, Error> {
        self.deltas.drain(..).for_each(on);
        if self.bytes > MAX_BYTES {
            return Err(too_long());
        } else if self.calls.len() > MAX_CALLS {
            return Err(Error::new(ErrorKind::Fatal, format!("The reply has over {MAX_CALLS} tool calls.")));
        }
        // What another program is showing cannot be replaced, and may be meant to repeat.
        if self.request.relayed.as_ref().is_some_and(|relayed| relayed.streams) {
            return Ok(ControlFlow::Continue(()));
        }
        let thought = self.reasoning.last_mut().filter(|block| block.signature.is_none());
        let circling = thought.is_some_and(|Reasoning { text, .. }| {
            let surplus = self.watch.surplus(text, |_| true);
            surplus.map(|surplus| text.truncate(text.floor_char_boundary(text.len() - surplus))).is_some()
        });
        let finished = self.calls.iter().rev().skip(1);
        let alike =
            finished.clone().zip(finished.skip(1)).take_while(|(a, b)| a.name == b.name && a.arguments == b.arguments);
        if self.finish.is_none() && (circling || alike.count() >= SAME_CALLS || self.scanner.cut_repetition()) {
            self.finish = Some(Finish::Repeating);
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }

    pub fn into_reply(mut self, on: &mut dyn FnMut(Delta)) -> (Reply, Extras) {
        self.settle_prefill();
        let (request, finish) = (self.request, self.finish.unwrap_or_default());
        let mut said = self.scanner.finish(&mut self.deltas);
        self.deltas.into_iter().for_each(on);
        if said.text.is_empty() && said.calls.is_empty() && self.calls.is_empty() && finish == Finish::Stop {
            // A model that forgets to close its reasoning makes its call there.
            let last = self.reasoning.last_mut().filter(|block| block.signature.is_none());
            if let Some(thought) = last.map(|block| &mut block.text).or(said.thinking.then_some(&mut said.reasoning)) {
                said.calls = text::take_final_calls(thought, request);
            }
        }
        if !said.reasoning.trim().is_empty() {
            self.reasoning.push(Reasoning { text: said.reasoning.trim().into(), signature: None });
        }

        let mut outcomes = Vec::new();
        for (at, call) in self.calls.iter().enumerate() {
            let empty = call.arguments.trim().is_empty();
            if empty && finish != Finish::Stop {
                outcomes.push(Err(CUT_OFF.into()));
            } else if !(empty && at > 0 && (&call.id, &call.name) == (&self.calls[at - 1].id, &self.calls[at - 1].name))
            {
                let made = text::native_call(&call.name, &call.arguments, !call.parsed, request);
                outcomes.push(made.map(|made| ToolCall { id: call.id.clone(), ..made }));
            }
        }
        // Some servers pass a call on as text as well as parsing it.
        let native: Vec<_> = outcomes.iter().flatten().collect();
        said.calls.retain(|call| {
            !call.as_ref().is_ok_and(|a| native.iter().any(|b| (&a.name, &a.arguments) == (&b.name, &b.arguments)))
        });
        outcomes.append(&mut said.calls);
        if self.unparsed && outcomes.is_empty() {
            outcomes.push(Err(MALFORMED.into()));
        }
        if outcomes.len() > MAX_CALLS {
            outcomes = vec![Err(format!("Your reply has over {MAX_CALLS} tool calls, so none of them ran."))];
        } else if finish == Finish::Repeating && !outcomes.is_empty() {
            outcomes =
                vec![Err("Your reply kept repeating itself, so none of its calls ran. Make each call once.".into())];
        }

        let mut ids: HashSet<_> = calls_in(&request.messages).map(|call| call.id.clone()).collect();
        let mut reply =
            Reply { text: said.text, reasoning: self.reasoning, finish, usage: self.usage, ..Reply::default() };
        for outcome in outcomes {
            match outcome {
                Ok(mut call) => {
                    while call.id.is_empty() || !ids.insert(call.id.clone()) {
                        call.id = call_id();
                    }
                    reply.calls.push(call);
                }
                Err(why) => _ = reply.broken_call.get_or_insert(why),
            }
        }
        if reply.usage.prompt == 0 {
            reply.usage.prompt = request.size();
        }
        if reply.usage.completion == 0 {
            reply.usage.completion = estimate_reply(&reply).max(self.bytes as u64 / 4);
        }
        let mut extras = self.extras.unwrap_or_default();
        if request.relayed.is_some() && reply.broken_call.is_some() && finish != Finish::Repeating {
            let id = |id: String| if id.is_empty() { call_id() } else { id };
            extras.calls = self.calls.into_iter().map(|call| [id(call.id), call.name, call.arguments]).collect();
        }
        (reply, extras)
    }
}

/// An id in the one form that Mistral's templates accept.
fn call_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(9).collect()
}
