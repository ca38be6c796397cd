//! A stand-in for RunPod, after its OpenAPI file for version 2, with a scripted model for the server in each pod.

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Model;

pub const ACCOUNT_KEY: &str = "rpa_0TESTACCOUNT1KEY2OF3THE4STANDIN";
/// Each with its memory, price and availability.
const GPUS: [(&str, u32, f64, &str); 6] = [
    ("NVIDIA L40", 48, 0.99, "HIGH"),
    ("NVIDIA L4", 24, 0.43, "HIGH"),
    ("NVIDIA A40", 48, 0.4, "LOW"),
    ("NVIDIA RTX A6000", 48, 0.33, "NONE"),
    ("NVIDIA RTX A2000", 6, 0.12, "HIGH"),
    ("AMD Instinct MI300X OAM", 192, 0.3, "HIGH"),
];
const FIELDS: [&str; 9] = ["name", "cloud", "gpu", "image", "args", "disk", "ports", "env", "mounts"];

/// Serves until it is dropped.
pub struct RunPod {
    pub url: String,
    pub model: Model,
    account: Arc<Mutex<Account>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct Account {
    pub pods: Vec<Value>,
    /// Every request so far, such as `POST /v2/pods`, and how many of them are unanswered.
    pub calls: Vec<String>,
    pub in_hand: usize,
    /// Each happens once, to the next request that begins so.
    pub faults: Vec<(&'static str, Fault)>,
    /// The number of a request that is held up while this is set, and whether it takes effect first.
    pub stall: Option<(usize, bool)>,
    pub is_stalled: bool,
    /// Added to a new pod's price.
    pub surcharge: f64,
    pub server: Server,
    work: u64,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// This status, and no effect.
    Status(u16),
    /// The effect, and then a gateway's error.
    Lost,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Server {
    #[default]
    Ready,
    Busy,
    Loading,
    Keyless,
}

impl RunPod {
    pub fn new(model: Model) -> Self {
        let account = Arc::new(Mutex::new(Account::default()));
        let (shared, chat) = (account.clone(), format!("{}/chat/completions", model.url));
        // In a task of its own, a request takes effect even if its client dies.
        let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
            tokio::spawn(serve(shared, chat, format!("{method} {uri}"), headers, body)).await.unwrap()
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle)).await });
        Self { url, model, account, _runtime: runtime }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    /// Points the program here.
    pub fn aim<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("FOXDEN_RUNPOD_URL", &self.url).env("RUNPOD_API_KEY", ACCOUNT_KEY)
    }

    pub fn names(&self) -> Vec<String> {
        self.account().pods.iter().map(|pod| pod["name"].as_str().unwrap().into()).collect()
    }

    /// How many requests began so.
    pub fn count(&self, call: &str) -> usize {
        self.account().calls.iter().filter(|made| made.starts_with(call)).count()
    }
}

async fn serve(account: Arc<Mutex<Account>>, chat: String, call: String, headers: HeaderMap, body: String) -> Response {
    let number = {
        let mut account = account.lock().unwrap();
        account.calls.push(call.clone());
        account.in_hand += 1;
        account.calls.len()
    };
    let key = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    stall(&account, (number, false)).await;
    let answer = account.lock().unwrap().answer(&call, key.unwrap_or_default(), &body);
    stall(&account, (number, true)).await;
    account.lock().unwrap().in_hand -= 1;
    if let Some(answer) = answer {
        return answer;
    }
    let client = foxden::llm::client_for(&chat.parse().unwrap()).build().unwrap();
    let reply = client.post(chat).header("content-type", "application/json").body(body).send().await.unwrap();
    (reply.status(), [("content-type", "text/event-stream")], reply.text().await.unwrap()).into_response()
}

async fn stall(account: &Mutex<Account>, point: (usize, bool)) {
    while account.lock().unwrap().stall == Some(point) {
        account.lock().unwrap().is_stalled = true;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Account {
    /// Nothing, if it is for the model to answer.
    fn answer(&mut self, call: &str, key: &str, body: &str) -> Option<Response> {
        let fault =
            self.faults.iter().position(|(start, _)| call.starts_with(start)).map(|at| self.faults.remove(at).1);
        match fault {
            Some(Fault::Status(status)) => Some(problem(status, "no capacity")),
            Some(Fault::Lost) => self.answer(call, key, body).and(Some(problem(502, "bad gateway"))),
            None if !call.contains(" /v2/") => self.server(call, key),
            None if key != ACCOUNT_KEY => Some(problem(401, &format!("{key} is no key"))),
            None => Some(self.api(call, body)),
        }
    }

    fn api(&mut self, call: &str, body: &str) -> Response {
        let (route, query) = call.split_once('?').unwrap_or((call, ""));
        let named = self.pods.iter().position(|pod| route.ends_with(&format!("/pods/{}", pod["id"].as_str().unwrap())));
        match (route, named) {
            ("GET /v2/catalog/gpus", _) if query.contains("include=AVAILABILITY") && query.contains("product=POD") => {
                let gpus = GPUS.map(|(id, memory, price, availability)| {
                    let (name, price) = (id.trim_start_matches("NVIDIA "), json!({"secure": price, "community": 0.01}));
                    json!({"id": id, "name": name, "memory": memory, "price": price, "availability": availability})
                });
                Json(json!({"gpus": gpus})).into_response()
            }
            ("GET /v2/pods", _) => {
                let from: usize = query.strip_prefix("cursor=").map_or(0, |cursor| cursor.parse().unwrap());
                let pods: Vec<_> = self.pods.iter().skip(from).take(2).collect();
                let next = (from + 2 < self.pods.len()).then(|| (from + 2).to_string());
                let pagination = json!({"hasNextPage": next.is_some(), "nextCursor": next});
                Json(json!({"pods": pods, "pagination": pagination})).into_response()
            }
            ("POST /v2/pods", _) => {
                let mut pod: Value = serde_json::from_str(body).unwrap();
                let is_valid = pod.as_object().unwrap().keys().all(|field| FIELDS.contains(&field.as_str()))
                    && pod["env"].as_object().unwrap().values().all(Value::is_string)
                    && pod["image"].is_string();
                let Some((_, _, price, _)) = GPUS.iter().find(|(id, ..)| is_valid && pod["gpu"]["id"] == *id) else {
                    return problem(422, "Request validation failed.");
                };
                pod["id"] = format!("pod{}", self.calls.len()).into();
                (pod["status"], pod["cost"]) = ("PROVISIONING".into(), (price + self.surcharge).into());
                self.pods.push(pod.clone());
                (StatusCode::CREATED, Json(pod)).into_response()
            }
            (_, Some(at)) if route.starts_with("GET") => Json(self.pods[at].clone()).into_response(),
            (_, Some(at)) if route.starts_with("DELETE") => {
                self.pods.remove(at);
                StatusCode::NO_CONTENT.into_response()
            }
            _ => problem(404, "resource not found"),
        }
    }

    fn server(&mut self, call: &str, key: &str) -> Option<Response> {
        let has_key = self.pods.iter().any(|pod| pod["env"]["LLAMA_API_KEY"] == key);
        self.work += u64::from(self.server == Server::Busy || has_key && call.starts_with("POST"));
        Some(match call {
            _ if self.server == Server::Loading => problem(503, "Loading model"),
            _ if !has_key && self.server != Server::Keyless => problem(401, "Invalid API Key"),
            "POST /v1/chat/completions" if has_key => return None,
            "POST /v1/chat/completions" => problem(400, "'messages' is required"),
            "GET /v1/models" => Json(json!({"data": [{"id": "scripted", "owned_by": "llamacpp"}]})).into_response(),
            "GET /metrics" => format!("llamacpp:n_decode_total {}\n", self.work).into_response(),
            _ => problem(404, "File Not Found"),
        })
    }
}

fn problem(status: u16, detail: &str) -> Response {
    let code = StatusCode::from_u16(status).unwrap();
    (code, Json(json!({"title": code.canonical_reason(), "status": status, "detail": detail}))).into_response()
}
