//! Scripted servers on real sockets, and what the tests share.

mod discovery;
mod failures;
mod replies;
mod requests;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;
use crate::config::Config;
use crate::protocol::{Finish, Message, Reply, ToolCall, ToolSpec};

pub(super) fn tool(name: &str, parameters: Value) -> ToolSpec {
    ToolSpec { name: name.into(), description: "Does it.".into(), parameters }
}

/// A task, with `file_write` on offer.
pub(super) fn request() -> Request {
    let properties = json!({ "path": { "type": "string" }, "content": { "type": "string" } });
    let parameters = json!({ "type": "object", "properties": properties, "required": ["path", "content"] });
    Request {
        system: "Be brief.".into(),
        tools: [tool("file_write", parameters)].into(),
        messages: vec![Message::user("Write a note.")],
        ..Request::default()
    }
}

fn vote() -> ToolSpec {
    let properties = json!({ "approve": { "type": "boolean" } });
    tool(
        "vote",
        json!({ "type": "object", "properties": properties, "required": ["approve"], "additionalProperties": false }),
    )
}

fn called(ids: &[&str]) -> Reply {
    let call = |id: &&str| ToolCall { id: id.to_string(), name: "file_write".into(), arguments: Default::default() };
    Reply { calls: ids.iter().map(call).collect(), ..Reply::default() }
}

fn result(id: &str, text: &str) -> Message {
    Message::Tool { id: id.into(), text: text.into() }
}

fn with_model(model: &str) -> Config {
    Config { model: Some(model.into()), ..Config::default() }
}

#[derive(Clone)]
struct Seen {
    path: String,
    headers: HeaderMap,
    body: Value,
}

struct Mock {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    async fn new(answer: impl Fn(&Seen) -> Response + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (answer, log) = (Arc::new(answer), mock.seen.clone());
        let handle = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let seen =
                Seen { path: uri.path().into(), headers, body: serde_json::from_slice(&body).unwrap_or_default() };
            log.lock().unwrap().push(seen.clone());
            answer(&seen)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        mock
    }

    /// Serves `routes`, a map from path to body, and leaves chat requests to `chat`.
    async fn with(routes: Value, chat: impl Fn(&Value) -> Response + Send + Sync + 'static) -> Self {
        Self::new(move |seen| match &routes[&seen.path] {
            _ if seen.body["messages"].is_array() => chat(&seen.body),
            Value::Null => refuse(404, json!({ "detail": "Not Found" })),
            Value::String(text) => text.clone().into_response(),
            body => axum::Json(body).into_response(),
        })
        .await
    }

    async fn backend(&self) -> Backend {
        Backend::connect(&self.url, &Config::default()).await.unwrap()
    }

    fn chats(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.body["messages"].is_array()).cloned().collect()
    }

    fn last(&self) -> Value {
        self.chats().pop().unwrap().body
    }
}

fn vllm() -> Value {
    json!({ "/v1/models": { "data": [{ "id": "m", "owned_by": "vllm", "max_model_len": 32768 }] } })
}

fn llama(slots: u64, window: u64) -> Value {
    json!({
        "/v1/models": { "data": [{ "id": "m", "owned_by": "llamacpp", "meta": { "n_ctx_train": 131072, "n_params": 7 } }] },
        "/props": { "total_slots": slots, "default_generation_settings": { "n_ctx": window } },
    })
}

fn ollama() -> Value {
    json!({
        "/api/tags": { "models": [{ "name": "nomic-embed-text:latest" }, { "name": "a:latest" }, { "name": "b:latest" }] },
        "/api/ps": { "models": [{ "model": "b:latest", "context_length": 4096 }] },
        "/api/show": {
            "capabilities": ["completion", "tools"],
            "model_info": { "general.architecture": "x", "x.context_length": 131072, "general.parameter_count": 9 },
        },
    })
}

fn refuse(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

fn event(delta: Value) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": delta }] }))
}

fn ending(reason: &str) -> String {
    format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [{ "delta": {}, "finish_reason": reason }] }))
}

fn stream(deltas: impl IntoIterator<Item = Value>, reason: &str) -> String {
    deltas.into_iter().map(event).chain([ending(reason)]).collect()
}

fn say(text: &str) -> Response {
    stream([json!({ "content": text })], "stop").into_response()
}

async fn ask(backend: &Backend, request: &Request) -> Result<Reply, Error> {
    backend.chat(request, &mut |_| {}).await
}

/// What comes of a server answering with exactly this body.
async fn outcome(body: String) -> Result<Reply, Error> {
    ask(&Mock::with(vllm(), move |_| body.clone().into_response()).await.backend().await, &request()).await
}

/// A server whose one reply the test writes piece by piece. It hands over the pen when the request arrives.
async fn puppet() -> (Mock, mpsc::UnboundedReceiver<mpsc::UnboundedSender<String>>) {
    let (hand_over, pens) = mpsc::unbounded_channel();
    let mock = Mock::with(vllm(), move |_| {
        let (pen, mut pieces) = mpsc::unbounded_channel::<String>();
        hand_over.send(pen).unwrap();
        let pieces =
            futures_util::stream::poll_fn(move |cx| pieces.poll_recv(cx).map(|piece| piece.map(Ok::<_, Infallible>)));
        Body::from_stream(pieces).into_response()
    });
    (mock.await, pens)
}
