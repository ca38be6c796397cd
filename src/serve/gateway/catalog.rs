//! The models on offer, and the routes that describe them and the gateway.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Fault, Fields, Gateway};
use crate::config::digest;
use crate::llm::Info;

/// The names that leave the choice of model to the pool.
const ROUTERS: [&str; 2] = ["foxden", "selfopt"];
/// The release of Ollama whose protocol is spoken. Some clients refuse an old one.
const OLLAMA_VERSION: &str = "0.24.0";
/// How long a request waits for the first backend to connect.
const CONNECTING: Duration = Duration::from_secs(3);
const EPOCH: &str = "1970-01-01T00:00:00Z";

fn unavailable(message: String) -> Fault {
    Fault::new(StatusCode::SERVICE_UNAVAILABLE, "no_backend", message).after(CONNECTING)
}

fn unknown(name: &str, models: &[Info]) -> Fault {
    let names: Vec<_> = models.iter().map(|info| info.model.as_str()).collect();
    let message = format!("The model `{name}` was not found. Use one of: {}.", names.join(", "));
    Fault::new(StatusCode::NOT_FOUND, "model_not_found", message)
}

/// The model called `name`, which clients also write with a provider before it and with or without a tag.
fn find<'a>(models: &'a [Info], name: &str) -> Option<&'a Info> {
    let bare = ["openai/", "ollama/", "ollama_chat/"].iter().find_map(|provider| name.strip_prefix(provider));
    let named = |name: &str| {
        models.iter().find(|info| info.model.trim_end_matches(":latest") == name.trim_end_matches(":latest"))
    };
    named(name).or_else(|| named(bare?))
}

impl Gateway {
    /// The routers, and then the real models.
    async fn models(&self) -> Result<Vec<Info>, Fault> {
        let least = timeout(CONNECTING, self.pool.info()).await;
        let least =
            least.map_err(|_| unavailable("No model server is answering. foxden's own output says why.".into()))?;
        let routers = ROUTERS.map(|name| Info { model: name.into(), ..least.clone() });
        Ok(routers.into_iter().chain(self.pool.models()).collect())
    }

    /// The model that a request for `name` is pinned to, unless it is to be routed.
    pub(super) async fn pinned(&self, name: Option<&str>) -> Result<Option<String>, Fault> {
        let (models, name) = (self.models().await?, name.filter(|name| !name.is_empty()).unwrap_or(ROUTERS[0]));
        match find(&models, name) {
            Some(info) => Ok(Some(info.model.clone()).filter(|model| !ROUTERS.contains(&model.as_str()))),
            None if self.configured.iter().any(|model| model == name) => {
                Err(unavailable(format!("The server of `{name}` is not answering. Start it, or use another model.")))
            }
            // Other servers take any name, or gain models as they run.
            None if models.iter().all(|info| matches!(info.server, "vLLM" | "SGLang")) => Err(unknown(name, &models)),
            None => Ok(Some(name.into())),
        }
    }

    /// The answer to a GET of `path`, if that is a route.
    pub(super) async fn describe(&self, path: &str) -> Result<Option<Response>, Fault> {
        let answer = match path {
            "" => return Ok(Some("foxden is running".into_response())),
            "/health" => {
                let is_well = self.models().await.is_ok() && self.pool.gauges().iter().any(|backend| backend.well);
                json!({ "status": if is_well { "ok" } else { "degraded" }, "version": env!("CARGO_PKG_VERSION") })
            }
            "/api/version" => json!({ "version": OLLAMA_VERSION }),
            "/api/tags" | "/api/ps" => json!({ "models": Value::from_iter(self.models().await?.iter().map(tag)) }),
            "/models" => json!({ "object": "list", "data": Value::from_iter(self.models().await?.iter().map(entry)) }),
            _ => {
                let Some(name) = path.strip_prefix("/models/") else { return Ok(None) };
                let (models, name) = (self.models().await?, name.replace("%2F", "/").replace("%3A", ":"));
                entry(find(&models, &name).ok_or_else(|| unknown(&name, &models))?)
            }
        };
        Ok(Some(Json(answer).into_response()))
    }

    /// Ollama's `/api/show`.
    pub(super) async fn show(&self, body: &Fields) -> Result<Response, Fault> {
        let name =
            ["model", "name"].iter().find_map(|field| body.get(*field)?.as_str().filter(|name| !name.is_empty()));
        let (name, models) = (name.ok_or_else(|| Fault::invalid("`model` is required."))?, self.models().await?);
        let info = find(&models, name).ok_or_else(|| unknown(name, &models))?;
        let facts = json!({
            "general.architecture": ROUTERS[0],
            "general.basename": info.model,
            "general.parameter_count": info.parameters.unwrap_or(0),
            "foxden.context_length": info.window,
        });
        // Any model can call tools here, in text if need be.
        let capabilities = Vec::from_iter(["completion", "tools"].into_iter().chain(info.vision.then_some("vision")));
        let shown = json!({
            "modelfile": "",
            "parameters": format!("num_ctx {}", info.window),
            "template": "{{ .Tools }}{{ .Prompt }}",
            "details": tag(info)["details"],
            "model_info": facts,
            "capabilities": capabilities,
            "modified_at": EPOCH,
        });
        Ok(Json(shown).into_response())
    }
}

fn entry(Info { model, window, .. }: &Info) -> Value {
    json!({ "id": model, "object": "model", "created": 0, "owned_by": "foxden", "context_length": window })
}

fn tag(Info { model, window, parameters, .. }: &Info) -> Value {
    let size = parameters.map(|count| format!("{:.1}B", count as f64 / 1e9)).unwrap_or_default();
    let details = json!({ "format": "", "family": "foxden", "families": ["foxden"], "parameter_size": size, "quantization_level": "" });
    let digest = digest(model.as_bytes());
    json!({ "name": model, "model": model, "modified_at": EPOCH, "size": 0, "digest": digest, "details": details, "context_length": window })
}
