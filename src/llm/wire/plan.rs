//! Decides which parts of a request a server gets, and in what form.

use super::Wire;
use crate::config::Thinking;
use crate::llm::learnt::Learnt;
use crate::llm::relay::REASONING;
use crate::llm::servers::{Feature, GENERIC, LLAMA_CPP, Server};
use crate::llm::{Backend, Request, history};
use crate::protocol::{Message, ToolSpec};

/// A request cut down to what this server takes. Everything in it is sent.
pub(in crate::llm) struct Plan<'a> {
    pub server: &'static Server,
    pub model: String,
    pub request: &'a Request,
    /// Whether a relayed request's own messages and tools go in place of `system`, `turns` and `tools`.
    pub verbatim: bool,
    pub system: String,
    pub turns: Vec<Message>,
    pub tools: Vec<&'a ToolSpec>,
    pub must_call: Option<&'a ToolSpec>,
    pub prefill: Option<&'a str>,
    pub temperature: Option<f64>,
    pub cap: Option<u64>,
    pub cap_field: &'static str,
    pub thinking: Option<Thinking>,
    pub reasoning_fields: Vec<&'static str>,
    pub stream_usage: bool,
    pub slot: Option<usize>,
    pub window: u64,
}

impl Backend {
    pub(in crate::llm) fn plan<'a>(&self, request: &'a Request, known: &Learnt, cap: Option<u64>) -> Plan<'a> {
        let (server, info) = (self.server, &known.info);
        let takes = |feature| known.takes(feature);
        let native_tools = self.config.native_function_calling.unwrap_or(info.native_tools && takes(Feature::Tools));
        let relayed = request.relayed.is_some();
        let has_results = request.messages.iter().any(|message| matches!(message, Message::Tool { .. }));
        let needs_tools = has_results || request.field("tools").get(0).is_some();
        let verbatim =
            relayed && server.wire == Wire::OpenAi && takes(Feature::FreeRoles) && (native_tools || !needs_tools);
        let render = || history::render(request, native_tools, takes(Feature::FreeRoles));
        let (system, turns) = if verbatim { Default::default() } else { render() };
        // llama.cpp takes no notice of a `tool_choice` that names a tool.
        let left_to_server = verbatim && *server != LLAMA_CPP;
        let effort = request.field("reasoning_effort").as_str().map(|effort| Thinking::Enabled(effort != "none"));
        let thinking = match effort {
            Some(_) => effort.filter(|_| server.wire != Wire::OpenAi),
            None => request.thinking.or(self.config.thinking),
        };
        let prefill =
            request.prefill.as_deref().filter(|text| !text.is_empty() && info.prefill && takes(Feature::Prefill));
        // A reply that has already begun cannot think first.
        let thinking = prefill.map(|_| Thinking::Enabled(false)).or(thinking);
        let echoed = known.reasoning_field.or(relayed.then_some(REASONING[0])).filter(|_| *server == GENERIC);
        let reasoning_fields = server.reasoning_fields.iter().copied().chain(echoed);
        let enforces = prefill.is_none() && !left_to_server && takes(Feature::Schemas);
        let takes_temperature = takes(Feature::Temperature) || relayed && request.temperature.is_some();
        Plan {
            server,
            model: info.model.clone(),
            request,
            verbatim,
            system,
            turns,
            tools: request.offered().filter(|_| native_tools).collect(),
            must_call: request.must_call.as_ref().filter(|_| enforces),
            prefill,
            temperature: request.temperature.or(self.config.temperature).filter(|_| takes_temperature),
            cap,
            cap_field: if takes(Feature::MaxTokens) { server.cap_field } else { "max_completion_tokens" },
            thinking: thinking.filter(|_| takes(Feature::Thinking)),
            reasoning_fields: reasoning_fields.filter(|_| takes(Feature::Reasoning)).collect(),
            stream_usage: takes(Feature::StreamUsage),
            slot: request.slot.filter(|_| info.pin_slots),
            window: self.discovered.window,
        }
    }
}
