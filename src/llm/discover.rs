//! Finds out what a server is and what it has loaded, without asking the model anything.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::{Address, Endpoint};
use super::error::{Complaint, Error, ErrorKind};
use super::servers::{GENERIC, LLAMA_CPP, LM_STUDIO, OLLAMA, SERVERS, SGLANG, Server, VLLM};
use super::stream::read_whole;
use super::wire::items;
use super::{Backend, Info};
use crate::config::{Config, Secret};

/// Where llama.cpp (on its old and new port; also mlx-lm), vLLM, SGLang, LM Studio and Ollama listen by default.
/// Ollama is last, since it is often running without being meant.
const USUAL_ADDRESSES: [&str; 6] =
    ["127.0.0.1:8080", "127.0.0.1:9931", "127.0.0.1:8000", "127.0.0.1:30000", "127.0.0.1:1234", "127.0.0.1:11434"];

/// How long a configured server may take over a probe.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same for an address that may be anything.
const GLANCE: Duration = Duration::from_secs(2);
const LOADING: Duration = Duration::from_secs(900);
/// Names under which lists of models give the window.
const WINDOW_FIELDS: &[&str] =
    &["/max_model_len", "/meta/n_ctx", "/context_length", "/context_window", "/max_input_tokens"];

impl Backend {
    /// Identifies the server at a URL, a `host:port` or a provider's name, and waits if it is loading its model.
    pub async fn connect(endpoint: &str, config: &Config) -> Result<Backend, Error> {
        Survey::new(endpoint, config.api_key.as_ref(), PATIENCE)?.run(config, true).await
    }

    /// Where to look for a server when none is named.
    pub fn addresses(config: &Config) -> Vec<String> {
        config.engine.discover.clone().unwrap_or_else(|| USUAL_ADDRESSES.map(String::from).into())
    }

    /// The first of `addresses` where a server lists a model.
    pub async fn find(addresses: &[String], config: &Config) -> Option<Backend> {
        let look = |address| async move {
            // Anything may be listening, so the key is kept back until it is asked for.
            match Survey::new(address, None, GLANCE)?.run(config, false).await {
                Err(error) if error.kind == ErrorKind::Auth && config.api_key.is_some() => {
                    Survey::new(address, config.api_key.as_ref(), GLANCE)?.run(config, false).await
                }
                outcome => outcome,
            }
        };
        let mut looks = FuturesOrdered::new();
        for address in addresses {
            looks.push_back(look(address.as_str()));
        }
        while let Some(outcome) = looks.next().await {
            if let Ok(backend) = outcome {
                return Some(backend);
            }
        }
        None
    }
}

/// Whether a model's name is that of a family of embedding models.
fn embeds(name: &str) -> bool {
    let name = name.to_lowercase();
    let families = ["minilm", "mpnet", "bge", "gte", "e5"];
    name.contains("embed") || name.split(|c: char| !c.is_alphanumeric()).any(|part| families.contains(&part))
}

/// A probe under way. Dropping it hangs up, so one that turns out not to matter delays nothing.
struct Probe(AbortOnDropHandle<reqwest::Result<(u16, Value)>>);

impl Probe {
    /// The body of a good answer, or else null.
    async fn body(self) -> Value {
        if let Ok(Ok((200, body))) = self.0.await { body } else { Value::Null }
    }
}

struct Survey {
    endpoint: Endpoint,
    timeout: Duration,
}

impl Survey {
    fn new(typed: &str, key: Option<&Secret>, timeout: Duration) -> Result<Self, Error> {
        Ok(Self { endpoint: Endpoint::new(Address::parse(typed)?, key)?, timeout })
    }

    /// The kind of server, its models, and what its own routes say.
    async fn identify(
        &mut self,
        config: &Config,
        configured: bool,
    ) -> Result<(&'static Server, Vec<Value>, Value), Error> {
        let deadline = Instant::now() + LOADING;
        let (listed, own) = loop {
            let own = self.endpoint.address.server.is_none().then_some(["/props", "/metrics", "/api/ps", "/api/tags"]);
            let own = own.map(|routes| routes.map(|route| self.get(route)));
            match self.list().await {
                Err(error) if error.message.contains("Loading model") && Instant::now() < deadline => {
                    sleep(Duration::from_millis(100)).await;
                }
                Err(error) if error.kind == ErrorKind::Unreachable || !configured || config.model.is_none() => {
                    return Err(error);
                }
                listed => break (listed.unwrap_or_default(), own),
            }
        };

        let owned =
            |server: &&Server| server.owner.is_some() && listed.iter().any(|m| m["owned_by"].as_str() == server.owner);
        let server = self.endpoint.address.server.or_else(|| SERVERS.iter().find(owned)).unwrap_or(&GENERIC);
        let Some([props, metrics, running, pulled]) = own else { return Ok((server, listed, Value::Null)) };
        let mut details = match server {
            _ if *server == VLLM => return Ok((server, listed, metrics.body().await)),
            _ if *server == LM_STUDIO => return Ok((server, listed, self.get("/api/v1/models").body().await)),
            _ if *server == SGLANG => return Ok((server, listed, self.get("/get_server_info").body().await)),
            _ => props.body().await,
        };
        if details.is_null() && *server == LLAMA_CPP {
            // It may have finished loading between the two probes.
            details = self.get("/props").body().await;
        }
        if details["default_generation_settings"].is_object() {
            return Ok((&LLAMA_CPP, listed, details));
        }
        let pulled = pulled.body().await;
        let Some(pulled) = pulled["models"].as_array() else { return Ok((server, listed, details)) };
        let listed = pulled.iter().map(|model| json!({ "id": model["name"] })).collect();
        Ok((&OLLAMA, listed, running.body().await))
    }

    /// `configured`: the user named this address, so it gets the benefit of the doubt.
    async fn run(mut self, config: &Config, configured: bool) -> Result<Backend, Error> {
        let (server, listed, details) = self.identify(config, configured).await?;
        if listed.is_empty() && !configured {
            return Err(self.no_model(&[]));
        }
        let model = self.choose(config, server, &listed, &details)?;
        let only = listed.first().filter(|_| listed.len() == 1);
        let entry = listed.iter().find(|entry| entry["id"] == *model).or(only).unwrap_or(&Value::Null);
        let listed_window = WINDOW_FIELDS.iter().find_map(|field| count(entry.pointer(field)?));
        let address = &self.endpoint.address;
        let mut info = Info {
            server: server.name,
            url: address.shown(),
            window: listed_window.unwrap_or(server.window),
            slots: None,
            cache_tokens: None,
            pin_slots: false,
            native_tools: true,
            schemas: server.schemas,
            prefill: server.prefill,
            parameters: count(&entry["meta"]["n_params"]),
            embedder: listed.iter().filter_map(|model| model["id"].as_str()).find(|name| embeds(name)).map(Into::into),
            hosted: config
                .hosted
                .unwrap_or(address.key_variable.is_some() || *server == GENERIC && address.is_public()),
            vision: true,
            model,
        };
        match server {
            _ if *server == LLAMA_CPP => self.llama_cpp(&mut info, details, entry, config).await,
            _ if *server == OLLAMA => self.ollama(&mut info, &details, config).await?,
            _ if *server == LM_STUDIO => lm_studio(&mut info, &details),
            _ if *server == VLLM => info.cache_tokens = details.as_str().and_then(vllm_cache),
            _ => {
                info.slots = count(&details["max_running_requests"]).map(|slots| slots as usize);
                info.cache_tokens = count(&details["max_total_num_tokens"]);
            }
        }
        if *server != OLLAMA {
            info.window = config.context_length.unwrap_or(info.window);
        }
        info.slots = config.slots.or(info.slots);
        info.cache_tokens = config.cache_tokens.or(info.cache_tokens);
        info.native_tools = config.native_function_calling.unwrap_or(info.native_tools);
        let listed = listed.iter().filter_map(|model| model["id"].as_str().map(String::from)).collect();
        Ok(Backend::new(self.endpoint, server, info, listed, config))
    }

    fn probe(&self, request: RequestBuilder) -> Probe {
        let request = request.timeout(self.timeout);
        Probe(AbortOnDropHandle::new(tokio::spawn(async move {
            let response = request.send().await?;
            Ok((response.status().as_u16(), read_whole(response).await?))
        })))
    }

    fn own(&self, method: Method, route: &str) -> RequestBuilder {
        self.endpoint.request(method, &format!("{}{route}", self.endpoint.address.root()))
    }

    fn get(&self, route: &str) -> Probe {
        self.probe(self.own(Method::GET, route))
    }

    /// The server's models. Corrects an address whose path lacks its `/v1`.
    async fn list(&mut self) -> Result<Vec<Value>, Error> {
        let api = self.endpoint.address.api.clone();
        let versioned = (!api.ends_with("/v1")).then(|| self.get("/v1/models"));
        let answer = self.probe(self.endpoint.request(Method::GET, &format!("{api}/models"))).0.await;
        let answer = answer.map_err(|error| Error::new(ErrorKind::Interrupted, error.to_string()))?;
        let (status, body) = answer.map_err(|error| self.endpoint.failed(error))?;
        let models = |body: &Value| body["data"].as_array().or(body.as_array()).cloned();
        if let Some(models) = models(&body).filter(|_| status == 200) {
            return Ok(models);
        }
        if let Some(probe) = versioned
            && let Some(models) = models(&probe.body().await)
        {
            self.endpoint.address.api += "/v1";
            return Ok(models);
        }
        match status {
            // Ollama with no models, or a server with no such route.
            200 | 404 | 405 | 501 => Ok(Vec::new()),
            _ => Err(self.endpoint.refused(&Complaint::new(status, None, &body))),
        }
    }

    fn choose(&self, config: &Config, server: &Server, listed: &[Value], details: &Value) -> Result<String, Error> {
        if let Some(model) = &config.model {
            return Ok(model.clone());
        }
        let running =
            items(&details["models"]).flat_map(|model| [&model["model"], &model["loaded_instances"][0]["id"]]);
        let routed = listed.iter().filter(|model| model["status"]["value"] == "loaded");
        let names = running.chain(routed.chain(listed).map(|model| &model["id"])).filter_map(Value::as_str);
        let mut chat_models = names.filter(|name| !embeds(name));
        // A provider has nothing loaded, and its first model may be costly or no chat model at all.
        let catalogue = server.home.is_some() || self.endpoint.address.is_public() && listed.len() > 1;
        chat_models.next().filter(|_| !catalogue).map(String::from).ok_or_else(|| self.no_model(listed))
    }

    fn no_model(&self, listed: &[Value]) -> Error {
        let names: Vec<_> = listed.iter().filter_map(|model| model["id"].as_str()).take(12).collect();
        let advice = match names[..] {
            [] => "Load one there, check `endpoint`, or name one with `--model`.".into(),
            _ => format!("Choose one with `--model`, such as: {}.", names.join(", ")),
        };
        Error::new(ErrorKind::Fatal, format!("{} names no loaded model. {advice}", self.endpoint.address.shown()))
    }

    async fn llama_cpp(&self, info: &mut Info, mut props: Value, entry: &Value, config: &Config) {
        if props["role"] == "router"
            && let (client, Ok(mut request)) = self.own(Method::GET, "/props").build_split()
        {
            request.url_mut().query_pairs_mut().append_pair("model", &info.model);
            props = self.probe(RequestBuilder::from_parts(client, request)).body().await;
        }
        info.window = count(&props["default_generation_settings"]["n_ctx"]).unwrap_or(info.window);
        let caps = &props["chat_template_caps"];
        info.native_tools = caps["supports_tools"] != false && caps["supports_tool_calls"] != false;
        info.vision = props["modalities"]["vision"] != false;
        let Some(slots) = count(&props["total_slots"]) else { return };
        // No route says whether the slots share one buffer. They do when `-np` is left out, which makes four of
        // them, each with the whole context. A wrong guess of "separate" is corrected by the first `CacheFull`.
        let undivided = info.window >= 32_768 || Some(info.window) == count(&entry["meta"]["n_ctx_train"]);
        let shared = config.cache_tokens.map_or(slots == 4 && undivided, |tokens| tokens <= info.window);
        info.slots = Some(slots as usize);
        info.cache_tokens = Some(if shared { info.window } else { info.window.saturating_mul(slots) });
        info.pin_slots = !shared && slots > 1 && config.slots.is_none_or(|wanted| wanted as u64 <= slots);
    }

    /// Settles the one `num_ctx` of this run: each change of it reloads the model.
    async fn ollama(&self, info: &mut Info, running: &Value, config: &Config) -> Result<(), Error> {
        let show = self.probe(self.own(Method::POST, "/api/show").json(&json!({ "model": info.model })));
        let shown = match show.0.await {
            Ok(Ok((200, shown))) => shown,
            Ok(Ok((404, body))) if body["error"].is_string() => {
                let message =
                    format!("Ollama has no model `{0}`. Run `ollama pull {0}`, or change `model`.", info.model);
                return Err(Error::new(ErrorKind::Fatal, message));
            }
            _ => Value::Null,
        };
        let facts = &shown["model_info"];
        let trained =
            facts["general.architecture"].as_str().and_then(|arch| count(&facts[format!("{arch}.context_length")]));
        let named =
            |model: &&Value| model["model"] == *info.model || model["model"] == format!("{}:latest", info.model);
        let loaded = items(&running["models"]).find(named).and_then(|model| count(&model["context_length"]));
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        let chosen = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
        let wanted = config.context_length.or(chosen).unwrap_or(OLLAMA.window.max(loaded.unwrap_or(0)));
        info.window = wanted.min(trained.unwrap_or(u64::MAX));
        info.parameters = count(&facts["general.parameter_count"]);
        let can = |what| shown["capabilities"].as_array().is_none_or(|can| can.contains(&json!(what)));
        (info.native_tools, info.vision) = (can("tools"), can("vision"));
        Ok(())
    }
}

fn lm_studio(info: &mut Info, details: &Value) {
    let mut instances = items(&details["models"]).flat_map(|model| items(&model["loaded_instances"]));
    if let Some(instance) = instances.find(|instance| instance["id"] == *info.model) {
        info.window = count(&instance["config"]["context_length"]).unwrap_or(info.window);
        info.slots = count(&instance["config"]["parallel"]).map(|slots| slots as usize);
        // Its parallel requests share one buffer by default.
        info.cache_tokens = Some(info.window);
    }
}

fn vllm_cache(metrics: &str) -> Option<u64> {
    let line = metrics.lines().find(|line| line.starts_with("vllm:cache_config_info{"))?;
    let label = |name: &str| {
        line.split(['{', ',', '}']).find_map(|pair| pair.strip_prefix(name)?.trim_matches('"').parse::<u64>().ok())
    };
    label("block_size=")?.checked_mul(label("num_gpu_blocks=")?).filter(|tokens| *tokens > 0)
}

/// Servers write zero for "unknown".
fn count(value: &Value) -> Option<u64> {
    value.as_u64().filter(|count| *count > 0)
}
