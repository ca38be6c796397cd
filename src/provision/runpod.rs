//! RunPod's REST API, version 2.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::Offer;
use crate::config::{Secret, http_address, is_this_machine};
use crate::llm::client_for;

const KEY_VARIABLE: &str = "RUNPOD_API_KEY";
/// The port of the server in a pod.
pub(super) const PORT: u16 = 8080;
/// What llama.cpp's image needs of the host's driver.
const CUDA: &str = "12.8";
/// The longest wait for one answer, and between two tries.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// Tries that span 16 s of pauses, and tries that span 90 s.
pub(super) const BRIEFLY: u32 = 7;
const DOGGEDLY: u32 = 10;

/// An account.
pub struct RunPod {
    client: Client,
    api: String,
    key: Secret,
    /// The address of a pod's server, with `{id}` for the pod.
    servers: String,
}

/// A kind of GPU in the catalog.
#[derive(Deserialize)]
pub(super) struct Gpu {
    pub id: String,
    pub name: String,
    /// In GB.
    pub memory: u32,
    pub price: Price,
    availability: Option<String>,
}

/// Dollars an hour.
#[derive(Deserialize)]
pub(super) struct Price {
    /// In RunPod's own data centres, which are the only ones used.
    pub secure: f64,
}

/// A rented machine.
#[derive(Deserialize)]
pub(super) struct Pod {
    pub id: String,
    pub name: String,
    pub status: String,
    /// Dollars an hour.
    #[serde(default)]
    pub cost: f64,
}

/// An answer that the same request would get again, and that shows that it had no effect.
#[derive(Debug, thiserror::Error)]
#[error("RunPod answered {0}: {1}")]
struct Refusal(StatusCode, String);

/// The status of `error`, if it is a [`Refusal`].
pub(super) fn refusal(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref().map(|Refusal(status, _)| *status)
}

impl RunPod {
    /// The account whose key is in the environment. `api` and `servers` replace RunPod's own addresses.
    pub fn new(api: Option<&str>, servers: Option<&str>) -> Result<Self> {
        let key = std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let key = Secret(key.with_context(|| format!("set {KEY_VARIABLE} to an API key from RunPod's console"))?);
        let url = private(api.unwrap_or("https://api.runpod.io"))?;
        let servers = match servers {
            Some(servers) => servers.into(),
            None if is_this_machine(&url) => url.origin().ascii_serialization(),
            None => format!("https://{{id}}-{PORT}.proxy.runpod.net"),
        };
        private(&servers.replace("{id}", "id"))?;
        let api = format!("{}/v2", url.as_str().trim_end_matches('/').trim_end_matches("/v2"));
        Ok(Self { client: client_for(&url).timeout(PATIENCE).build()?, api, key, servers })
    }

    /// The NVIDIA GPUs that are in stock, cheapest first.
    pub(super) async fn gpus(&self) -> Result<Vec<Gpu>> {
        let path = format!("catalog/gpus?include=AVAILABILITY&product=POD&cloud=SECURE&minCudaVersion={CUDA}");
        let catalog = retried(BRIEFLY, async || self.call(Method::GET, &path, None).await).await?;
        let mut gpus: Vec<Gpu> = read(&catalog["gpus"])?;
        gpus.retain(|gpu| gpu.availability.as_deref() != Some("NONE") && gpu.price.secure > 0.0);
        gpus.retain(|gpu| !gpu.id.starts_with("AMD"));
        gpus.sort_by(|a, b| a.price.secure.total_cmp(&b.price.secure));
        Ok(gpus)
    }

    /// Asks for a pod, once: a second try could rent a second one.
    pub(super) async fn create(&self, tag: &str, offer: &Offer, key: &str) -> Result<Pod> {
        let order = json!({
            "name": tag,
            "cloud": "SECURE",
            "gpu": {"id": offer.gpu, "count": 1, "minCudaVersion": CUDA},
            "image": offer.image,
            "disk": offer.memory_gb.saturating_add(10),
            "ports": [format!("{PORT}/http")],
            "env": offer.environment(key),
        });
        read(&self.call(Method::POST, "pods", Some(order)).await?)
    }

    /// Every pod of the account.
    pub(super) async fn pods(&self) -> Result<Vec<Pod>> {
        let (mut pods, mut paths) = (Vec::new(), vec!["pods".to_owned()]);
        loop {
            let path = &paths[paths.len() - 1];
            let page = retried(BRIEFLY, async || self.call(Method::GET, path, None).await).await?;
            pods.extend(read::<Vec<Pod>>(&page["pods"])?.into_iter().filter(Pod::exists));
            let Some(cursor) = page["pagination"]["nextCursor"].as_str() else { return Ok(pods) };
            let next =
                format!("pods?cursor={}", String::from_iter(url::form_urlencoded::byte_serialize(cursor.as_bytes())));
            ensure!(!paths.contains(&next), "RunPod's list of pods has no end");
            paths.push(next);
        }
    }

    /// The pod with this `id`, unless it is gone.
    pub(super) async fn pod(&self, id: &str) -> Result<Option<Pod>> {
        match self.call(Method::GET, &format!("pods/{}", word(id)?), None).await {
            Ok(pod) => Ok(Some(read(&pod)?).filter(Pod::exists)),
            Err(error) if refusal(&error) == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Destroys a pod. Only seeing that it is gone counts as success.
    pub(super) async fn destroy(&self, id: &str) -> Result<()> {
        let attempt = async || {
            let asked = self.call(Method::DELETE, &format!("pods/{}", word(id)?), None).await;
            match (self.pod(id).await?, asked) {
                (None, _) => Ok(()),
                (_, Err(error)) if refusal(&error) == Some(StatusCode::FORBIDDEN) => Err(error),
                (Some(pod), _) => bail!("it is still {}", pod.status),
            }
        };
        let advice = "Run `foxden provision --reconcile`, or terminate it in RunPod's console";
        let outcome = retried(DOGGEDLY, attempt).await;
        outcome.map_err(|error| anyhow!("pod {id} is not destroyed and may still cost money: {error:#}. {advice}"))
    }

    /// Where the server in a pod is.
    pub(super) fn server(&self, id: &str) -> Result<String> {
        let url = private(&self.servers.replace("{id}", word(id)?))?;
        Ok(url.as_str().trim_end_matches('/').trim_end_matches("/v1").into())
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.client.request(method, format!("{}/{path}", self.api)).bearer_auth(&self.key.0);
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request.send().await.context("RunPod gave no answer")?;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let detail = answer["detail"].as_str().unwrap_or("no reason given").replace(&self.key.0, "[hidden]");
        match status.as_u16() {
            200..300 => Ok(answer),
            401 | 403 => Err(Refusal(status, format!("{detail}. Check {KEY_VARIABLE} and its permissions")).into()),
            400 | 402 | 404 | 422 => Err(Refusal(status, detail).into()),
            _ => bail!("RunPod answered {status}: {detail}"),
        }
    }
}

impl Pod {
    fn exists(&self) -> bool {
        self.status != "TERMINATED"
    }
}

/// Makes up to `tries` attempts with growing pauses, but none after a [`Refusal`].
pub(super) async fn retried<T>(tries: u32, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for failures in 0..tries - 1 {
        match attempt().await {
            Err(error) if refusal(&error).is_none() => {
                tokio::time::sleep(PATIENCE.min(Duration::from_millis(250 << failures))).await;
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

fn read<T: DeserializeOwned>(answer: &Value) -> Result<T> {
    T::deserialize(answer).context("RunPod's answer is not as its reference describes it")
}

/// A pod's id, if it can stand in a path and in a host's name without changing their meaning.
fn word(id: &str) -> Result<&str> {
    re!(r"^[[:word:]-]+$").is_match(id).then_some(id).context("RunPod gave a pod an id that is not one word")
}

/// An address to which keys and prompts can travel unread.
fn private(address: &str) -> Result<Url> {
    let url = http_address(address).filter(|url| url.scheme() == "https" || is_this_machine(url));
    url.context("a key would go to this address, so it must begin with https://, or with http:// if it is on loopback")
}
