//! Sends one request, follows its stream, and learns from how it went.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use reqwest::{Method, Response, header};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::draft::Draft;
use super::endpoint::Endpoint;
use super::error::{Complaint, Error, ErrorKind};
use super::history;
use super::relay::{Extras, REASONING};
use super::request::Request;
use super::scrub::Scrubbed;
use super::servers::{Feature, GENERIC, LLAMA_CPP, REFUSALS, Server};
use super::stream::{Event, Framer, read_whole};
use super::wire::{Plan, Wire};
use crate::config::{Config, Thinking};
use crate::protocol::{Delta, Message, Reply};

/// A window with less room than this counts as full.
const SHORTEST_REPLY: u64 = 256;

/// What is known of a backend at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    /// The kind of server, such as `llama.cpp`.
    pub server: &'static str,
    /// Its address, without credentials.
    pub url: String,
    /// The model that requests go to unless they name another.
    pub model: String,
    /// Tokens that one conversation may hold.
    pub window: u64,
    /// Requests that it runs at once.
    pub slots: Option<usize>,
    /// Tokens that its KV cache holds across all requests.
    pub cache_tokens: Option<u64>,
    /// Whether a conversation gains from keeping to one [`Request::slot`].
    pub pin_slots: bool,
    /// Whether tools are sent in the request's own field rather than as text.
    pub native_tools: bool,
    /// Whether it can hold a reply to a JSON schema.
    pub schemas: bool,
    /// Whether it honours [`Request::prefill`].
    pub prefill: bool,
    /// The model's size.
    pub parameters: Option<u64>,
    /// Whether someone else runs it.
    pub hosted: bool,
    /// A model of its own whose name marks it as one for embeddings.
    pub embedder: Option<String>,
    /// Whether it takes pictures, for all that is known.
    pub vision: bool,
}

/// What is known of one model on the server.
#[derive(Clone)]
struct Learnt {
    info: Info,
    refused: Vec<Feature>,
    /// The name that its reasoning came under.
    reasoning_field: Option<&'static str>,
    /// The highest cap that it accepts.
    longest_reply: Option<u64>,
    /// Seconds that a token of a reply takes.
    pace: f64,
}

/// A model server.
pub struct Backend {
    /// The models that it listed.
    pub listed: Vec<String>,
    endpoint: Endpoint,
    server: &'static Server,
    config: Config,
    discovered: Learnt,
    models: Mutex<HashMap<String, Learnt>>,
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.info()).finish()
    }
}

/// Why an attempt brought no reply.
enum Failure {
    Refused(Box<Complaint>),
    Silent(Duration),
    Broke(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broke(error)
    }
}

impl Backend {
    pub(super) fn new(
        endpoint: Endpoint,
        server: &'static Server,
        info: Info,
        listed: Vec<String>,
        config: &Config,
    ) -> Self {
        // Until it has answered once, a local model is taken to be slow.
        let pace = if info.hosted { 0.05 } else { 2.0 };
        let discovered = Learnt { info, refused: Vec::new(), reasoning_field: None, longest_reply: None, pace };
        Self { listed, endpoint, server, config: config.clone(), discovered, models: Mutex::default() }
    }

    /// What is known now. Replies and errors correct what discovery found.
    pub fn info(&self) -> Info {
        let Learnt { mut info, refused, .. } = self.learnt(&self.discovered.info.model, |learnt| learnt.clone());
        info.native_tools &= !refused.contains(&Feature::Tools);
        info.schemas &= !refused.contains(&Feature::Schemas);
        info.prefill &= !refused.contains(&Feature::Prefill);
        info
    }

    fn learnt<T>(&self, model: &str, with: impl FnOnce(&mut Learnt) -> T) -> T {
        let mut models = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        with(models.entry(model.into()).or_insert_with(|| self.discovered.clone()))
    }

    /// Asks the model, passing its reply to `on` as it streams. Dropping the future hangs up.
    pub async fn chat(&self, request: &Request, on: &mut (dyn FnMut(Delta) + Send)) -> Result<Reply, Error> {
        Ok(self.exchange(request, on).await?.0)
    }

    /// The same, with what a relayed request wants besides.
    pub async fn exchange(
        &self,
        request: &Request,
        on: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<(Reply, Extras), Error> {
        let model = request.model.as_deref().unwrap_or(&self.discovered.info.model);
        let mut known = self.learnt(model, |learnt| learnt.clone());
        let size = request.size();
        let room = known.info.window.saturating_sub(size.saturating_add(size / 32)).max(SHORTEST_REPLY);
        let wanted = request.max_tokens.or(self.config.max_tokens).or(self.server.default_cap);
        // The size is a guess, which must not cut another program's reply short. The server says if the cap is too high.
        let room = if request.relayed.is_some() && request.max_tokens.is_some() { u64::MAX } else { room };
        let mut cap = wanted.into_iter().chain(known.longest_reply).min().map(|cap| cap.min(room));
        loop {
            let plan = self.plan(request, model, &known, cap);
            let mut body = plan.body();
            let mut scrubbed = self.scrub(&mut body);
            let restoring = &mut |delta| scrubbed.pass(delta, on);
            let mut draft = Draft::new(request, plan.prefill);
            let started = Instant::now();
            let complaint = match self.attempt(request, body, &known, &mut draft, restoring).await {
                Ok(()) => None,
                Err(Failure::Refused(complaint)) => Some(complaint).filter(|complaint| !draft.salvage(complaint)),
                Err(Failure::Broke(error)) => return Err(error),
                Err(Failure::Silent(waited)) => {
                    // If it was only slow, the next try must not be cut off at the same point.
                    self.learnt(model, |learnt| learnt.pace = (known.pace * 4.0).clamp(0.5, 60.0));
                    let (url, seconds) = (&known.info.url, waited.as_secs());
                    let advice = "Check that it is alive; if it is just slow, raise `agent.step_timeout_secs`.";
                    return Err(Error::new(
                        ErrorKind::Interrupted,
                        format!("{url} was silent for {seconds} s. {advice}"),
                    ));
                }
            };
            let Some(complaint) = complaint else {
                let reasoning_field = draft.reasoning_field;
                let (mut reply, mut extras) = draft.into_reply(restoring);
                scrubbed.finish(&mut reply, &mut extras, on);
                self.learnt(model, |learnt| {
                    learnt
                        .refused
                        .extend(known.refused.iter().filter(|f| !learnt.refused.contains(f)).collect::<Vec<_>>());
                    learnt.reasoning_field = reasoning_field.or(learnt.reasoning_field);
                    if reply.usage.completion >= 8 {
                        learnt.pace = started.elapsed().as_secs_f64() / reply.usage.completion as f64;
                    }
                });
                return Ok((reply, extras));
            };

            // Try again only with a request that differs, and only while the caller has seen nothing of this one.
            let changed = match complaint.kind() {
                ErrorKind::Overflow { window } => {
                    let window = window.unwrap_or(known.info.window);
                    known.info.window = window.min(self.config.context_length.unwrap_or(window));
                    self.learnt(model, |learnt| learnt.info.window = known.info.window);
                    cap = cap.and_then(|cap| lower_cap(cap, window, size, &complaint));
                    cap.is_some()
                }
                ErrorKind::CacheFull if self.server.name == LLAMA_CPP.name => {
                    self.learnt(model, |Learnt { info, .. }| {
                        info.pin_slots = false;
                        info.cache_tokens = Some(info.window.min(info.cache_tokens.unwrap_or(u64::MAX)));
                    });
                    false
                }
                ErrorKind::Fatal if let Some(most) = complaint.longest_reply().filter(|most| Some(*most) < cap) => {
                    self.learnt(model, |learnt| learnt.longest_reply = Some(most));
                    cap.replace(most).is_some()
                }
                ErrorKind::TooLarge if let Some(limit) = complaint.token_limit() => {
                    // Half of what is left, since the prompt's size is a guess and the next one will be larger.
                    let lower = limit.saturating_sub(size).min(cap.unwrap_or(u64::MAX)) / 2;
                    cap = Some(lower).filter(|lower| *lower >= SHORTEST_REPLY);
                    self.learnt(model, |learnt| learnt.longest_reply = cap.or(learnt.longest_reply));
                    cap.is_some()
                }
                ErrorKind::Fatal | ErrorKind::Interrupted => {
                    let body = plan.body();
                    let named = REFUSALS.iter().filter(|(_, phrases)| complaint.mentions(phrases));
                    let without = named
                        .map(|(feature, _)| Learnt {
                            refused: [&known.refused[..], &[*feature]].concat(),
                            ..known.clone()
                        })
                        .find(|without| self.plan(request, model, without, cap).body() != body);
                    without.map(|without| known = without).is_some()
                }
                _ => false,
            };
            if !changed || draft.has_begun() {
                return Err(self.endpoint.refused(&complaint));
            }
        }
    }

    /// Posts a request that is no chat. A `path` with a leading slash starts at the server's root, else at its API.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value, Error> {
        let (endpoint, address) = (&self.endpoint, &self.endpoint.address);
        let path =
            if path.starts_with('/') { format!("{}{path}", address.root()) } else { format!("{}/{path}", address.api) };
        let mut body = body.clone();
        let scrubbed = self.scrub(&mut body);
        let post = endpoint.request(Method::POST, &path).json(&body).timeout(self.patience(0.0, 0));
        let response = post.send().await.map_err(|error| endpoint.failed(error))?;
        let status = response.status();
        let mut answer = read_whole(response).await.map_err(|error| endpoint.failed(error))?;
        let complaint = match status.is_success() {
            true => Complaint::within(&answer),
            false => Some(Complaint::new(status.as_u16(), None, &answer)),
        };
        scrubbed.restore_all(&mut answer);
        complaint.map_or(Ok(answer), |complaint| Err(endpoint.refused(&complaint)))
    }

    fn scrub(&self, body: &mut Value) -> Scrubbed {
        if self.discovered.info.hosted { Scrubbed::hide(body, &self.config) } else { Scrubbed::default() }
    }

    fn plan<'a>(&'a self, request: &'a Request, model: &'a str, known: &Learnt, cap: Option<u64>) -> Plan<'a> {
        let (server, info) = (self.server, &known.info);
        let takes = |feature| !known.refused.contains(&feature);
        let native_tools = self.config.native_function_calling.unwrap_or(info.native_tools && takes(Feature::Tools));
        let relayed = request.relayed.is_some();
        let has_results = request.messages.iter().any(|message| matches!(message, Message::Tool { .. }));
        let needs_tools = has_results || request.field("tools").get(0).is_some();
        let verbatim =
            relayed && server.wire == Wire::OpenAi && takes(Feature::FreeRoles) && (native_tools || !needs_tools);
        let (system, turns) = if verbatim {
            Default::default()
        } else {
            history::render(request, native_tools, takes(Feature::FreeRoles))
        };
        // llama.cpp takes no notice of a `tool_choice` that names a tool.
        let left_to_server = verbatim && server.name != LLAMA_CPP.name;
        let effort = request.field("reasoning_effort").as_str().map(|effort| Thinking::Enabled(effort != "none"));
        let thinking = match effort {
            Some(_) => effort.filter(|_| server.wire != Wire::OpenAi),
            None => request.thinking.or(self.config.thinking),
        };
        let prefill =
            request.prefill.as_deref().filter(|text| !text.is_empty() && info.prefill && takes(Feature::Prefill));
        // A reply that has already begun cannot think first.
        let thinking = prefill.map(|_| Thinking::Enabled(false)).or(thinking);
        let echoed = known.reasoning_field.or(relayed.then_some(REASONING[0])).filter(|_| server.name == GENERIC.name);
        let reasoning_fields = server.reasoning_fields.iter().copied().chain(echoed);
        Plan {
            server,
            model,
            request,
            verbatim,
            system,
            turns,
            tools: request.offered().filter(|_| native_tools).collect(),
            must_call: request
                .must_call
                .as_ref()
                .filter(|_| prefill.is_none() && !left_to_server && takes(Feature::Schemas)),
            prefill,
            stop: &request.stop,
            temperature: request
                .temperature
                .or(self.config.temperature)
                .filter(|_| takes(Feature::Temperature) || relayed && request.temperature.is_some()),
            cap,
            cap_field: if takes(Feature::MaxTokens) { server.cap_field } else { "max_completion_tokens" },
            thinking: thinking.filter(|_| takes(Feature::Thinking)),
            reasoning_fields: reasoning_fields.filter(|_| takes(Feature::Reasoning)).collect(),
            stream_usage: takes(Feature::StreamUsage),
            slot: request.slot.filter(|_| info.pin_slots),
            window: self.discovered.info.window,
        }
    }

    /// How long the server may say nothing. A ping or a report of progress counts as saying something.
    fn patience(&self, pace: f64, unread: u64) -> Duration {
        // Reading is at least four times as fast as writing. Some servers hold back a whole call until it is
        // written, and all pause while they read another request's prompt.
        let adapted = || Duration::from_secs_f64(600.0 + pace * (unread.min(1 << 24) / 4 + 2048) as f64);
        self.config.agent.step_timeout_secs.map_or_else(adapted, Duration::from_secs)
    }

    async fn attempt(
        &self,
        request: &Request,
        body: Value,
        known: &Learnt,
        draft: &mut Draft<'_>,
        on: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<(), Failure> {
        let first = self.patience(known.pace, request.size());
        let sent = timeout(first, self.send(request, body, known.info.hosted));
        let mut response = sent.await.map_err(|_| Failure::Silent(first))??;
        let (mut framer, mut done) = (Framer::default(), false);
        loop {
            let patience = match (done, draft.finish) {
                // Reading on to the end lets the connection be used again.
                (true, _) => Duration::from_millis(20),
                // Only the token counts are still to come.
                (_, Some(_)) => Duration::from_secs(2),
                _ if draft.has_begun() => self.patience(known.pace, 0),
                _ => first,
            };
            let chunk = match timeout(patience, response.chunk()).await {
                Ok(Ok(Some(_))) | Ok(Err(_)) | Err(_) if done => return Ok(()),
                Ok(Ok(chunk)) => chunk,
                _ if draft.finish.is_some() => return Ok(()),
                Ok(Err(error)) => return Err(self.endpoint.failed(error).into()),
                Err(_) => return Err(Failure::Silent(patience)),
            };
            let events = match &chunk {
                Some(bytes) => framer.push(bytes)?,
                None => framer.finish()?.into_iter().collect(),
            };
            for event in events {
                let Event::Json(event) = event else {
                    done = true;
                    break;
                };
                if let Some(complaint) = Complaint::within(&event) {
                    return Err(Failure::Refused(complaint.into()));
                }
                self.server.wire.read(&event, draft)?;
                if draft.flush(on)?.is_break() {
                    return Ok(());
                }
            }
            if chunk.is_none() || done && draft.finish.is_none() {
                let cut = format!("{} ended its stream before the reply was finished. Check its log.", known.info.url);
                return draft.finish.map(drop).ok_or(Error::new(ErrorKind::Interrupted, cut).into());
            }
        }
    }

    async fn send(&self, request: &Request, body: Value, hosted: bool) -> Result<Response, Failure> {
        let address = &self.endpoint.address;
        let path = match self.server.wire {
            Wire::OpenAi => format!("{}/chat/completions", address.api),
            Wire::Ollama => format!("{}/api/chat", address.root()),
            Wire::Anthropic => format!("{}/messages", address.api),
        };
        // A new connection would be much of the time that relaying adds.
        let lasts = request.relayed.is_some() && self.server.name != LLAMA_CPP.name;
        let open = if lasts { Endpoint::lasting } else { Endpoint::request };
        let mut post = open(&self.endpoint, Method::POST, &path).json(&body);
        drop(body);
        if let Some(caller) = request.caller.as_ref().filter(|_| !hosted) {
            for (name, text) in
                [("X-Agent-Role", &caller.role), ("X-Agent-Task", &caller.task), ("X-Agent-Id", &caller.id)]
            {
                post = post.header(name, header_text(text));
            }
        }
        let response = post.send().await.map_err(|error| self.endpoint.failed(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = response.headers().get(header::RETRY_AFTER).cloned();
        let body = read_whole(response).await.unwrap_or_else(|_| status.to_string().into());
        let retry_after = retry_after.as_ref().and_then(|value| value.to_str().ok());
        Err(Failure::Refused(Complaint::new(status.as_u16(), retry_after, &body).into()))
    }
}

/// A cap that might fit, if the cap and not the prompt is to blame for an overflow.
fn lower_cap(cap: u64, window: u64, estimate: u64, complaint: &Complaint) -> Option<u64> {
    let lower = match complaint.prompt_tokens() {
        Some(prompt) => window.saturating_sub(prompt),
        None if complaint.mentions(&["completion", "output", "max_tokens", "max_new_tokens"]) => {
            window.saturating_sub(estimate).min((cap / 2).max(SHORTEST_REPLY))
        }
        None => 0,
    };
    (SHORTEST_REPLY..cap).contains(&lower).then_some(lower)
}

/// Percent-encodes whatever a header cannot hold.
fn header_text(text: &str) -> String {
    let encode = |byte: u8| if byte.is_ascii_graphic() { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().take(256).map(encode).collect()
}
