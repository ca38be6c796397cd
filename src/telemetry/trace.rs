//! Folds a run's events into spans, named as OpenTelemetry's conventions for generative AI name them.
//!
//! ```text
//! run ── task ── invoke_agent ─┬─ step ─┬─ chat
//!                              │        └─ execute_tool
//!                              └─ checks
//! ```

use std::collections::{BTreeMap, HashMap};
use std::slice::from_ref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{InstrumentationScope, KeyValue, StringValue, Value};
use opentelemetry_sdk::trace::SpanData;
use serde_json::json;
use tokio::sync::mpsc;

use crate::agent::Crew;
use crate::config::digest;
use crate::protocol::{Entry, Event, Finish, Outcome, Reply, Roster, Stop, ToolCall, Usage, clip};

/// An open span's place in the tree: nothing for the run, then a task's id, an agent's, and [`STEP`].
type Place = Vec<String>;
const STEP: &str = "step";

pub struct Tracer {
    crew: Arc<Crew>,
    sink: mpsc::Sender<SpanData>,
    trace: TraceId,
    roster: Roster,
    open: BTreeMap<Place, SpanData>,
    /// When each agent's last move ended, which is when its next began.
    clocks: HashMap<String, i64>,
    /// The calls of each agent's last reply.
    calls: HashMap<String, Vec<ToolCall>>,
    provider: String,
    model: String,
}

impl Tracer {
    pub fn new(crew: Arc<Crew>, sink: mpsc::Sender<SpanData>) -> Self {
        let (commons, mut roster) = (&crew.commons, Roster::default());
        commons.journal.read(&mut 0).iter().for_each(|entry| roster.apply(&entry.event));
        // A resumed run, and each turn of a conversation, adds to the same trace.
        let hash = digest(format!("{} {}", commons.charter.run, commons.project.root.display()).as_bytes());
        let trace = TraceId::from_hex(&hash[..32]).expect("a digest is hex");
        let (open, clocks, calls, provider, model) = Default::default();
        Self { crew, sink, trace, roster, open, clocks, calls, provider, model }
    }

    pub fn hear(&mut self, Entry { at, event }: &Entry) {
        self.roster.apply(event);
        match event {
            Event::Started(_) | Event::Resumed => drop(self.open(&[], *at)),
            Event::Connected { server, model, .. } => {
                (self.provider, self.model) = (server.to_lowercase(), model.clone())
            }
            Event::Landed { landings, .. } => {
                landings.iter().for_each(|(task, _)| self.close(from_ref(task), *at, None))
            }
            Event::Failed { task, .. } => self.close(from_ref(task), *at, Some("failed")),
            Event::Ended(summary) => {
                let verdict = summary.verdict;
                self.clocks.clear();
                set(self.open(&[], *at), "foxden.verdict", verdict.label());
                self.close(&[], *at, (verdict.exit_code() != 0).then_some(verdict.label()));
            }
            Event::Streamed { .. } | Event::Touched { .. } | Event::Said { .. } | Event::Paused { .. } => {}
            _ => event.agent().into_iter().for_each(|agent| self.moved(agent, event, *at)),
        }
    }

    fn moved(&mut self, agent: &str, event: &Event, at: i64) {
        let since = *self.clocks.entry(agent.into()).or_insert(at);
        let work = self.roster.agents.get(agent).map(|(work, _)| vec![work.task.id.clone(), agent.into()]);
        // A call at a desk has no task or agent above it.
        let (own, step) = work.map(|own| (own.clone(), [own, vec![STEP.into()]].concat())).unwrap_or_default();
        self.open(&own, since);
        match event {
            Event::Calling { .. } => return,
            Event::Replied { reply, .. } | Event::Sampled { reply, .. } => {
                self.close(&step, since, None);
                let mut span = self.request(agent, &step, since);
                self.answer(&mut span, reply);
                self.end(span, at, None);
                let edit = if let Event::Sampled { edit, .. } = event { edit.clone().ok() } else { None };
                self.calls.insert(agent.into(), reply.calls.iter().cloned().chain(edit).collect());
            }
            Event::Called { call, tool, result, .. } => {
                let mut span = self.begin(Some(&step), format!("execute_tool {tool}"), since);
                set(&mut span, "gen_ai.operation.name", "execute_tool");
                set(&mut span, "gen_ai.tool.name", tool.clone());
                set(&mut span, "gen_ai.tool.call.id", call.clone());
                for known in self.calls.get(agent).into_iter().flatten().filter(|known| known.id == *call) {
                    self.quote(&mut span, "gen_ai.tool.call.arguments", || json!(known.arguments));
                }
                self.quote(&mut span, "gen_ai.tool.call.result", || json!(result.text));
                self.end(span, at, result.failed.then_some("tool_error"));
            }
            Event::Checked { objection, .. } => {
                self.close(&step, since, None);
                let span = self.begin(Some(&own), "checks".into(), since);
                self.end(span, at, objection.as_ref().map(|_| "rejected"));
            }
            Event::Finished { outcome, .. } => {
                if let Outcome::Stopped(Stop::Model(_)) = outcome {
                    self.close(&step, since, None);
                    let span = self.request(agent, &step, since);
                    self.end(span, at, Some("model_error"));
                }
                let place = if let Outcome::Plan(_) = outcome { &own[..own.len().min(1)] } else { &own };
                self.close(place, at, matches!(outcome, Outcome::Stopped(_)).then_some("stopped"));
                self.clocks.remove(agent);
                return;
            }
            _ => {}
        }
        // The time between two calls at a desk belongs to neither.
        if own.is_empty() {
            self.clocks.remove(agent)
        } else {
            self.clocks.insert(agent.into(), at)
        };
    }

    fn request(&mut self, agent: &str, step: &[String], at: i64) -> SpanData {
        let role = self.roster.agents.get(agent).and_then(|(work, _)| self.crew.roles.get(&work.role).ok());
        let chosen = self.crew.commons.choices.borrow().model.clone();
        let model = chosen.or_else(|| role?.model.clone()).unwrap_or_else(|| self.model.clone());
        let mut span = SpanData { span_kind: SpanKind::Client, ..self.begin(Some(step), format!("chat {model}"), at) };
        set(&mut span, "gen_ai.operation.name", "chat");
        set(&mut span, "gen_ai.provider.name", self.provider.clone());
        set(&mut span, "gen_ai.request.model", model);
        span
    }

    fn answer(&self, span: &mut SpanData, reply: &Reply) {
        let Usage { prompt, cached, completion } = reply.usage;
        for (kind, tokens) in [("input", Some(prompt)), ("output", Some(completion)), ("cache_read.input", cached)] {
            let count = |tokens: u64| KeyValue::new(format!("gen_ai.usage.{kind}_tokens"), tokens.cast_signed());
            span.attributes.extend(tokens.map(count));
        }
        let reason = match reply.finish {
            Finish::Stop if reply.calls.is_empty() => "stop",
            Finish::Stop => "tool_call",
            Finish::Length | Finish::Repeating => "length",
        };
        let reasons = vec![StringValue::from(reason)];
        set(span, "gen_ai.response.finish_reasons", Value::Array(reasons.into()));
        let parts = || json!([{"type": "text", "content": reply.text}]);
        let messages = || json!([{"role": "assistant", "parts": parts(), "finish_reason": reason}]);
        self.quote(span, "gen_ai.output.messages", messages);
    }

    /// Adds what was said, only if the user has asked for that.
    fn quote(&self, span: &mut SpanData, key: &'static str, content: impl FnOnce() -> serde_json::Value) {
        let commons = &self.crew.commons;
        if commons.config().telemetry.capture_content {
            set(span, key, clip(&commons.masker.mask(&content().to_string()), 32_000));
        }
    }

    /// The span at `place`. It and those above it begin `at` this time, unless they are open.
    fn open(&mut self, place: &[String], at: i64) -> &mut SpanData {
        let span = self.open.remove(place).unwrap_or_else(|| {
            let mut span = self.begin(place.split_last().map(|(_, above)| above), String::new(), at);
            span.name = self.describe(place, &mut span).into();
            span
        });
        self.open.entry(place.into()).or_insert(span)
    }

    /// Gives a new span its attributes, and says what it is called.
    fn describe(&self, place: &[String], span: &mut SpanData) -> String {
        match place {
            [] => {
                set(span, "foxden.run.id", self.crew.commons.charter.run.clone());
                "run".into()
            }
            [task] => {
                set(span, "foxden.task.id", task.clone());
                format!("task {task}")
            }
            [_, agent] => {
                let (work, _) = &self.roster.agents[agent];
                set(span, "gen_ai.operation.name", "invoke_agent");
                set(span, "gen_ai.agent.id", agent.clone());
                set(span, "gen_ai.agent.name", work.role.clone());
                let messages = || json!([{"role": "user", "parts": [{"type": "text", "content": work.task.goal}]}]);
                self.quote(span, "gen_ai.input.messages", messages);
                format!("invoke_agent {}", work.role)
            }
            _ => STEP.into(),
        }
    }

    fn begin(&mut self, parent: Option<&[String]>, name: String, at: i64) -> SpanData {
        let id = SpanId::from(fastrand::u64(1..));
        SpanData {
            span_context: SpanContext::new(self.trace, id, TraceFlags::SAMPLED, false, Default::default()),
            parent_span_id: parent.map_or(SpanId::INVALID, |parent| self.open(parent, at).span_context.span_id()),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: time(at),
            end_time: time(at),
            attributes: vec![KeyValue::new("gen_ai.conversation.id", self.crew.commons.charter.run.clone())],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("foxden").build(),
        }
    }

    /// Ends the span at `place`, and those below it.
    fn close(&mut self, place: &[String], at: i64, error: Option<&'static str>) {
        let closed: Vec<_> = self.open.extract_if(.., |other, _| other.starts_with(place)).collect();
        closed.into_iter().rev().for_each(|(other, span)| self.end(span, at, error.filter(|_| other == place)));
    }

    fn end(&self, mut span: SpanData, at: i64, error: Option<&'static str>) {
        span.end_time = time(at).max(span.start_time);
        span.status = error.map_or(Status::Unset, Status::error);
        span.attributes.extend(error.map(|error| KeyValue::new("error.type", error)));
        let _ = self.sink.try_send(span);
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.close(&[], jiff::Timestamp::now().as_millisecond(), Some("interrupted"));
    }
}

fn set(span: &mut SpanData, key: &'static str, value: impl Into<Value>) {
    span.attributes.push(KeyValue::new(key, value));
}

fn time(at: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at.unsigned_abs())
}
