//! One request's life, whatever its protocol: read, recognised, shortened, relayed and answered.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::guard::{Upload, header};
use super::replay::Claim;
use super::{Fault, Fields, Gateway, chat};
use crate::config::Thinking;
use crate::llm::{Caller, ErrorKind, Relayed, Request};
use crate::pool::route::Note;
use crate::pool::{Answer, Listener};
use crate::protocol::Delta;

/// A stream that has had nothing to say for this long says that it is alive. Until it has begun, an error still gets
/// its own status.
const QUIET: Duration = Duration::from_secs(15);
const JSON: &str = "application/json";

/// Reads one protocol's request.
pub type Reader = fn(&Gateway, Fields) -> Reading;
/// What a request asks for, and how to write its answer.
pub type Reading = Result<(Order, Box<dyn Dialect>), Fault>;

/// What a client wants.
pub struct Order {
    /// The request in the form of Chat Completions, without the fields below.
    pub chat: Fields,
    pub streams: bool,
    /// How many replies. Only the first streams.
    pub choices: u64,
    pub thinking: Option<Thinking>,
}

/// Writes an answer in one protocol.
pub trait Dialect: Send {
    /// The media type of a stream, and what it can say without meaning anything.
    fn framing(&self) -> (&'static str, String) {
        ("text/event-stream", ": waiting\n\n".into())
    }
    /// The events for a piece of the reply.
    fn piece(&mut self, model: &str, delta: Delta) -> String;
    /// The events that end a stream whose pieces are all out.
    fn end(&mut self, answers: &[Answer]) -> String;
    /// The events that end a stream badly.
    fn broke(&mut self, fault: &Fault) -> String;
    /// The answer in one piece.
    fn whole(&mut self, answers: &[Answer]) -> Value;
}

/// Part of a stream, with the headers or the error to answer with if it is the first.
type Frame = (String, Result<HeaderMap, Fault>);

struct Job {
    gateway: Arc<Gateway>,
    headers: HeaderMap,
    order: Order,
    model: Option<String>,
    _place: OwnedSemaphorePermit,
}

impl Gateway {
    pub(super) async fn exchange(
        self: &Arc<Self>,
        read: Reader,
        head: Parts,
        upload: Upload,
    ) -> Result<Response, Fault> {
        let _place = self.places.clone().try_acquire_owned().map_err(|_| {
            let message = "foxden's queue is full. Try again shortly, or raise --max-queue.";
            Fault::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message).after(Duration::from_secs(1))
        })?;
        let body = upload.read(self.rules.body).await?;
        let mut claim = self.replays.claim(&head, &body).await?;
        let (mut order, mut dialect) = read(self, body)?;
        let (stream_type, filler) = dialect.framing();
        let media = [("content-type", if order.streams { stream_type } else { JSON })];
        if let Some(earlier) = claim.as_mut().and_then(|claim| claim.earlier.take()) {
            return Ok((media, [("idempotent-replayed", "true")], earlier).into_response());
        }
        let model = self.pinned(order.chat.shift_remove("model").as_ref().and_then(Value::as_str)).await?;
        if order.choices == 0 {
            return Ok((media, format!("{}\n", dialect.whole(&[]))).into_response());
        }
        chat::arrange(&mut order.chat)?;
        let job = Job { gateway: self.clone(), headers: head.headers, order, model, _place };
        if !job.order.streams {
            let (answers, headers) = job.run(&mut |_, _, _| {}).await?;
            let text = dialect.whole(&answers).to_string();
            claim.map(|claim| claim.keep(&text)).transpose()?;
            return Ok((media, headers, text).into_response());
        }

        // In a task of its own, a reply gives its slot back however slowly it is read. It ends if the client hangs up.
        let (sender, mut frames) = mpsc::unbounded_channel();
        let task = AbortOnDropHandle::new(tokio::spawn(job.stream(dialect, claim, sender)));
        let (first, headers) =
            timeout(QUIET, frames.recv()).await.ok().flatten().unwrap_or((filler.clone(), Ok(HeaderMap::new())));
        let rest = stream::unfold((frames, task, filler), async |(mut frames, task, filler)| {
            let mut text = match timeout(QUIET, frames.recv()).await {
                Ok(frame) => frame?.0,
                Err(_) => filler.clone(),
            };
            text.extend(std::iter::from_fn(|| frames.try_recv().ok()).map(|(more, _)| more));
            Some((text, (frames, task, filler)))
        });
        let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
        Ok((media, [("cache-control", "no-cache")], headers?, body).into_response())
    }
}

impl Job {
    async fn stream(self, mut dialect: Box<dyn Dialect>, claim: Option<Claim>, frames: mpsc::UnboundedSender<Frame>) {
        let (mut said, mut record, mut begun) = (String::new(), String::new(), false);
        let mut pass = |model: &str, saved, delta| {
            match &delta {
                Delta::Prefill { .. } => return,
                Delta::Text(text) => said += text,
                Delta::Reasoning(_) => {}
            }
            let text = dialect.piece(model, delta);
            record.extend(claim.is_some().then_some(&*text));
            let headers = if std::mem::replace(&mut begun, true) { HeaderMap::new() } else { report(model, saved) };
            let _ = frames.send((text, Ok(headers)));
        };
        let ended = self.run(&mut pass).await.and_then(|(answers, headers)| {
            let unsaid = answers[0].reply.text.strip_prefix(&said).filter(|rest| !rest.is_empty());
            let unsaid = unsaid.map(|rest| dialect.piece(&answers[0].model, Delta::Text(rest.into())));
            let text = unsaid.unwrap_or_default() + &dialect.end(&answers);
            claim.map(|claim| claim.keep(&(record + &text))).transpose()?;
            Ok((text, Ok(headers)))
        });
        let _ = frames.send(ended.unwrap_or_else(|fault| (dialect.broke(&fault), Err(fault))));
    }

    /// Gets the replies, and the headers that tell of them. `on` hears the first, with its model and the tokens saved.
    async fn run(mut self, on: &mut (dyn FnMut(&str, u64, Delta) + Send)) -> Result<(Vec<Answer>, HeaderMap), Fault> {
        let (gateway, started) = (self.gateway.clone(), Instant::now());
        let mut visit = gateway.conversations.visit(&gateway.pool, &self.headers, &self.order.chat);
        let conversation = visit.conversation();
        let Some(Value::Array(messages)) = self.order.chat.shift_remove("messages") else {
            unreachable!("they were arranged")
        };
        let (mut answers, mut saved) = (Vec::new(), 0);
        while (answers.len() as u64) < self.order.choices {
            let sent;
            (sent, saved) =
                if gateway.thrifty { conversation.thrift.shorten(&messages) } else { (messages.clone(), 0) };
            let streams = self.order.streams && answers.is_empty();
            let mut request = self.request(sent, streams, conversation.shares_opening);
            let (estimate, (estimated, counted)) = (request.estimate(), conversation.sizes);
            let more = estimate.checked_sub(estimated).filter(|_| counted > estimated / 4);
            let size = more.map_or(estimate, |more| counted + more);
            request.prompt_tokens = Some(size);
            let mut shown = false;
            let listen: &mut Listener = &mut |model, delta| {
                if streams {
                    shown |= !matches!(delta, Delta::Prefill { .. });
                    on(model, saved, delta);
                }
            };
            match conversation.lease.answer(&mut request, listen).await {
                Ok(answer) => {
                    conversation.sizes = (estimate, answer.reply.usage.prompt);
                    answers.push(answer);
                }
                Err(error) => {
                    let trims = match error.kind {
                        ErrorKind::Overflow { window } if gateway.thrifty && !shown => {
                            let fits = window.map_or(1.0, |window| (window as f64 / size as f64).min(1.0));
                            conversation.thrift.trim(&messages, 0.7 * fits)
                        }
                        _ => false,
                    };
                    if !trims {
                        gateway.pool.say(format!("a request failed: {error}"));
                        return Err(error.into());
                    }
                }
            }
        }
        visit.answered(&answers[0].reply);
        let headers = gateway.account(&answers[0], saved, started.elapsed());
        Ok((answers, headers))
    }

    fn request(&self, messages: Vec<Value>, streams: bool, shares_opening: bool) -> Request {
        let mut fields = self.order.chat.clone();
        fields.insert("messages".into(), messages.into());
        let [role, task, id] = ["x-agent-role", "x-agent-task", "x-agent-id"]
            .map(|name| header(&self.headers, name).unwrap_or_default().into());
        let caller = Some(Caller { role, task, id }).filter(|caller| *caller != Caller::default());
        let relayed = Request::relay(Relayed { fields, streams, shares_opening });
        Request { model: self.model.clone(), thinking: self.order.thinking, caller, ..relayed }
    }
}

impl Gateway {
    /// Tells the user and the metrics of an answer, and gives the headers that tell the client.
    fn account(&self, Answer { model, reply, attempts, flaw, .. }: &Answer, saved: u64, took: Duration) -> HeaderMap {
        if saved > 0 {
            self.saved.inc_by(saved);
            self.pool.ledger.note(Note::Saved(saved));
        }
        let (read, cached, written) = (reply.usage.prompt, reply.usage.cached.unwrap_or(0), reply.usage.completion);
        let fault = flaw.map(|flaw| format!(", but fails the gate: {flaw}")).unwrap_or_default();
        self.pool.say(format!("{model} answered in {took:.1?}{fault}; tokens: {read} read ({cached} from cache), {written} written, {saved} saved"));
        let mut headers = report(model, saved);
        headers.insert("x-foxden-attempts", (*attempts).into());
        flaw.map(|flaw| headers.insert("x-foxden-flaw", HeaderValue::from_static(flaw)));
        headers
    }
}

fn report(model: &str, saved: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("x-foxden-saved-tokens", saved.into());
    HeaderValue::from_str(model).into_iter().for_each(|model| drop(headers.insert("x-foxden-model", model)));
    headers
}
