//! Sends one request, follows its stream, and learns from how it went.

use std::fmt;
use std::time::Duration;

use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use reqwest::{Method, Response, header};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::draft::Draft;
use super::endpoint::Endpoint;
use super::error::{Complaint, Error, ErrorKind};
use super::learnt::{Info, Learnt};
use super::relay::Extras;
use super::request::{Caller, Request};
use super::scrub::Scrubbed;
use super::servers::{Feature, LLAMA_CPP, REFUSALS, Server};
use super::stream::{Event, Framer, read_whole};
use super::wire::Wire;
use crate::config::Config;
use crate::protocol::{Delta, Reply};

/// A window with less room than this counts as full.
const SHORTEST_REPLY: u64 = 256;

/// A model server.
pub struct Backend {
    /// The models that it listed.
    pub listed: Vec<String>,
    endpoint: Endpoint,
    pub(super) server: &'static Server,
    pub(super) config: Config,
    pub(super) discovered: Info,
    models: DashMap<String, Learnt>,
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.info()).finish()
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
        Self { listed, endpoint, server, config: config.clone(), discovered: info, models: DashMap::new() }
    }

    /// What is known now. Replies and errors correct what discovery found.
    pub fn info(&self) -> Info {
        let learnt = self.learnt(&self.discovered.model);
        let mut info = learnt.info.clone();
        info.native_tools &= learnt.takes(Feature::Tools);
        info.schemas &= learnt.takes(Feature::Schemas);
        info.prefill &= learnt.takes(Feature::Prefill);
        info
    }

    /// What is known of `model`. It is locked until the result is dropped.
    fn learnt(&self, model: &str) -> RefMut<'_, String, Learnt> {
        self.models.entry(model.into()).or_insert_with(|| Learnt::new(model, &self.discovered))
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
        let mut known = self.learnt(request.model.as_ref().unwrap_or(&self.discovered.model)).clone();
        let size = request.size();
        let room = known.info.window.saturating_sub(size.saturating_add(size / 32)).max(SHORTEST_REPLY);
        let wanted = request.max_tokens.or(self.config.max_tokens).or(self.server.default_cap);
        // The size is a guess, which must not cut another program's reply short. The server says if the cap is too high.
        let room = if request.relayed.is_some() && request.max_tokens.is_some() { u64::MAX } else { room };
        let mut cap = wanted.into_iter().chain(known.longest_reply).min().map(|cap| cap.min(room));
        loop {
            let plan = self.plan(request, &known, cap);
            let mut body = plan.body();
            let mut scrubbed = self.scrub(&mut body);
            let restoring = &mut |delta| scrubbed.pass(delta, on);
            let (mut draft, started) = (Draft::new(request, plan.prefill), Instant::now());
            let complaint = self.attempt(request, body, &known, &mut draft, restoring).await?;
            if let Some(complaint) = complaint.filter(|complaint| !draft.salvage(complaint)) {
                // Try again only with a request that differs, and only while the caller has seen nothing of this one.
                if self.remedy(&complaint, request, &mut known, &mut cap) && !draft.has_begun() {
                    continue;
                }
                return Err(self.endpoint.refused(&complaint));
            }
            let reasoning_field = draft.reasoning_field;
            let (mut reply, mut extras) = draft.into_reply(restoring);
            scrubbed.finish(&mut reply, &mut extras, on);
            let mut learnt = self.learnt(&known.info.model);
            learnt.refused.extend(known.refused);
            learnt.reasoning_field = reasoning_field.or(learnt.reasoning_field);
            if reply.usage.completion >= 8 {
                learnt.pace = started.elapsed().as_secs_f64() / reply.usage.completion as f64;
            }
            return Ok((reply, extras));
        }
    }

    /// Learns from `complaint`. Says whether the request will differ, with what is now `known` and under the new `cap`.
    fn remedy(&self, complaint: &Complaint, request: &Request, known: &mut Learnt, cap: &mut Option<u64>) -> bool {
        let model = &known.info.model;
        match complaint.kind() {
            ErrorKind::Overflow { window } => {
                let window = window.unwrap_or(known.info.window);
                known.info.window = window.min(self.config.context_length.unwrap_or(window));
                self.learnt(model).info.window = known.info.window;
                *cap = cap.and_then(|cap| lower_cap(cap, window, request.size(), complaint));
                cap.is_some()
            }
            ErrorKind::CacheFull if *self.server == LLAMA_CPP => {
                let info = &mut self.learnt(model).info;
                info.pin_slots = false;
                info.cache_tokens = Some(info.window.min(info.cache_tokens.unwrap_or(u64::MAX)));
                false
            }
            ErrorKind::Fatal if let Some(most) = complaint.longest_reply().filter(|most| Some(*most) < *cap) => {
                self.learnt(model).longest_reply = Some(most);
                cap.replace(most).is_some()
            }
            ErrorKind::TooLarge if let Some(limit) = complaint.token_limit() => {
                // Half of what is left, since the prompt's size is a guess and the next one will be larger.
                let lower = limit.saturating_sub(request.size()).min(cap.unwrap_or(u64::MAX)) / 2;
                *cap = Some(lower).filter(|lower| *lower >= SHORTEST_REPLY);
                cap.inspect(|cap| self.learnt(model).longest_reply = Some(*cap)).is_some()
            }
            ErrorKind::Fatal | ErrorKind::Interrupted => {
                let body = self.plan(request, known, *cap).body();
                let named = REFUSALS.iter().filter(|(_, phrases)| complaint.mentions(phrases));
                let mut plainer = named.map(|(feature, _)| known.without(*feature));
                let plainer = plainer.find(|plainer| self.plan(request, plainer, *cap).body() != body);
                plainer.map(|plainer| *known = plainer).is_some()
            }
            _ => false,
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
        if !response.status().is_success() {
            return Err(endpoint.refused(&complaint_in(response).await));
        }
        let mut answer = read_whole(response).await.map_err(|error| endpoint.failed(error))?;
        if let Some(complaint) = Complaint::within(&answer) {
            return Err(endpoint.refused(&complaint));
        }
        scrubbed.restore_all(&mut answer);
        Ok(answer)
    }

    fn scrub(&self, body: &mut Value) -> Scrubbed {
        if self.discovered.hosted { Scrubbed::hide(body, &self.config) } else { Scrubbed::default() }
    }

    /// How long the server may say nothing. A ping or a report of progress counts as saying something.
    fn patience(&self, pace: f64, unread: u64) -> Duration {
        // Reading is at least four times as fast as writing. Some servers hold back a whole call until it is
        // written, and all pause while they read another request's prompt.
        let adapted = || Duration::from_secs_f64(600.0 + pace * (unread.min(1 << 24) / 4 + 2048) as f64);
        self.config.agent.step_timeout_secs.map_or_else(adapted, Duration::from_secs)
    }

    fn silence(&self, Learnt { info, pace, .. }: &Learnt, waited: Duration) -> Error {
        // If it was only slow, the next try must not be cut off at the same point.
        self.learnt(&info.model).pace = (pace * 4.0).clamp(0.5, 60.0);
        let advice = "Check that it is alive; if it is just slow, raise `agent.step_timeout_secs`.";
        Error::new(ErrorKind::Interrupted, format!("{} was silent for {} s. {advice}", info.url, waited.as_secs()))
    }

    /// Sends `body` and writes the reply into `draft`. Gives the server's complaint, if it has one.
    async fn attempt(
        &self,
        request: &Request,
        body: Value,
        known: &Learnt,
        draft: &mut Draft<'_>,
        on: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Option<Complaint>, Error> {
        let first = self.patience(known.pace, request.size());
        let mut response = timeout(first, self.send(request, body)).await.map_err(|_| self.silence(known, first))??;
        if !response.status().is_success() {
            return Ok(Some(complaint_in(response).await));
        }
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
                Ok(Ok(Some(_))) | Ok(Err(_)) | Err(_) if done => return Ok(None),
                Ok(Ok(chunk)) => chunk,
                _ if draft.finish.is_some() => return Ok(None),
                Ok(Err(error)) => return Err(self.endpoint.failed(error)),
                Err(_) => return Err(self.silence(known, patience)),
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
                    return Ok(Some(complaint));
                }
                self.server.wire.read(&event, draft)?;
                if draft.flush(on)?.is_break() {
                    return Ok(None);
                }
            }
            if chunk.is_none() || done && draft.finish.is_none() {
                let cut = format!("{} ended its stream before the reply was finished. Check its log.", known.info.url);
                return draft.finish.map(|_| None).ok_or(Error::new(ErrorKind::Interrupted, cut));
            }
        }
    }

    async fn send(&self, request: &Request, body: Value) -> Result<Response, Error> {
        let address = &self.endpoint.address;
        let path = match self.server.wire {
            Wire::OpenAi => format!("{}/chat/completions", address.api),
            Wire::Ollama => format!("{}/api/chat", address.root()),
            Wire::Anthropic => format!("{}/messages", address.api),
        };
        // A new connection would be much of the time that relaying adds.
        let lasts = request.relayed.is_some() && *self.server != LLAMA_CPP;
        let open = if lasts { Endpoint::lasting } else { Endpoint::request };
        let mut post = open(&self.endpoint, Method::POST, &path).json(&body);
        drop(body);
        if let Some(Caller { role, task, id }) = request.caller.as_ref().filter(|_| !self.discovered.hosted) {
            for (name, text) in [("X-Agent-Role", role), ("X-Agent-Task", task), ("X-Agent-Id", id)] {
                post = post.header(name, header_text(text));
            }
        }
        post.send().await.map_err(|error| self.endpoint.failed(error))
    }
}

async fn complaint_in(response: Response) -> Complaint {
    let (status, retry_after) = (response.status(), response.headers().get(header::RETRY_AFTER).cloned());
    let body = read_whole(response).await.unwrap_or_else(|_| status.to_string().into());
    Complaint::new(status.as_u16(), retry_after.as_ref().and_then(|value| value.to_str().ok()), &body)
}

/// A cap that might fit, if the cap and not the prompt is to blame for an overflow.
fn lower_cap(cap: u64, window: u64, estimate: u64, complaint: &Complaint) -> Option<u64> {
    let lower = match complaint.prompt_tokens() {
        Some(prompt) => window.saturating_sub(prompt),
        None if complaint.mentions(&["completion", "output", "max_tokens", "max_new_tokens", "requested tokens"]) => {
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
