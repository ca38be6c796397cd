//! Puts the pool between other coding tools and the user's models, speaking OpenAI's and Ollama's protocols.
//!
//! Each protocol is read into a Chat Completions request, which is relayed, and has a `Dialect`
//! that writes the answer.

mod catalog;
mod chat;
mod conversations;
mod exchange;
mod fault;
mod guard;
mod ollama;
mod replay;
mod responses;
mod thrift;

use std::io;
use std::sync::Arc;

use axum::extract::Request;
use axum::handler::HandlerWithoutStateExt;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use fault::Fault;
pub use guard::Rules;
use guard::Upload;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::config::Project;
use crate::pool::{Pool, metrics};

/// A JSON object.
type Fields = serde_json::Map<String, serde_json::Value>;

/// The gateway's shared state.
pub struct Gateway {
    pool: Pool,
    rules: Rules,
    /// Whether prompts are shortened.
    thrifty: bool,
    /// The models that the settings name, whether or not their backends answer.
    configured: Vec<String>,
    places: Arc<Semaphore>,
    conversations: Arc<conversations::Conversations>,
    replays: replay::Replays,
    stored: Arc<responses::Stored>,
    registry: Registry,
    answered: Family<[(&'static str, u16); 1], Counter>,
    saved: Counter,
}

impl Gateway {
    /// A gateway to `pool`, which must be connecting. It shortens prompts if it is `thrifty`.
    pub fn new(project: &Project, pool: Pool, rules: Rules, thrifty: bool) -> Self {
        let (mut registry, answered, saved) = (Registry::with_prefix("foxden"), Family::default(), Counter::default());
        pool.register(&mut registry);
        registry.register("gateway_requests", "Requests answered, by HTTP status", answered.clone());
        registry.register("gateway_saved_tokens", "Estimated prompt tokens that were left out", saved.clone());
        let configured = project.config.backends.iter().filter_map(|backend| backend.model.clone()).collect();
        let (places, replays) = (Arc::new(Semaphore::new(rules.queue)), replay::Replays::new(&project.dirs));
        let (conversations, stored) = Default::default();
        Self { pool, rules, thrifty, configured, places, conversations, replays, stored, registry, answered, saved }
    }

    /// Serves for ever.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let gateway = Arc::new(self);
        let handler = async move |request: Request| {
            let is_ollama = request.uri().path().starts_with("/api/");
            let response = gateway.route(request).await.unwrap_or_else(|fault| fault.response(is_ollama));
            gateway.answered.get_or_create(&[("status", response.status().as_u16())]).inc();
            response
        };
        axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), handler.into_make_service()).await
    }

    async fn route(self: &Arc<Self>, request: Request) -> Result<Response, Fault> {
        let (head, body) = request.into_parts();
        let (upload, full) = (Upload(body), head.uri.path().trim_end_matches('/'));
        let path = full.strip_prefix("/v1").unwrap_or(full);
        self.rules.admit(&head.headers, matches!(path, "" | "/health"))?;
        let read: exchange::Reader = match (head.method.as_str(), path) {
            ("POST", "/chat/completions") => chat::read,
            ("POST", "/responses") => responses::read,
            ("POST", "/api/chat") => ollama::read_chat,
            ("POST", "/api/generate") => ollama::read_generate,
            ("POST", "/api/show") => return self.show(&upload.read(self.rules.body).await?).await,
            ("GET" | "HEAD", "/metrics") => {
                return Ok(([("content-type", metrics::CONTENT_TYPE)], metrics::render(&self.registry)).into_response());
            }
            ("GET" | "HEAD", _) if let Some(answer) = self.describe(path).await? => return Ok(answer),
            (method, _) => {
                let message =
                    format!("foxden does not serve {method} {full}. For OpenAI clients the base URL ends in /v1.");
                return Err(Fault::new(StatusCode::NOT_FOUND, "unknown_url", message));
            }
        };
        self.exchange(read, head, upload).await
    }
}
