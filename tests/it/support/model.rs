//! A scripted model behind a real socket. It passes for vLLM, is strict about history, and records every request.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Request {
    /// `X-Agent-Role`, `X-Agent-Task` and `X-Agent-Id`; empty if absent.
    pub role: String,
    pub task: String,
    pub agent: String,
    /// How often the model has spoken in this conversation.
    pub step: usize,
    /// All that it has been told since it last spoke.
    pub news: String,
    pub body: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<(String, Value)>,
    /// Answer with this status and body instead.
    pub error: Option<(u16, Value)>,
    /// The seconds of the error's `Retry-After`.
    pub retry_after: Option<u64>,
    /// Events to stream first, as they are.
    pub events: Vec<Value>,
    /// A finish reason other than `stop`.
    pub finish: Option<&'static str>,
}

pub fn say(text: &str) -> Reply {
    Reply { text: text.into(), ..Reply::default() }
}

pub fn done() -> Reply {
    say("Done.")
}

pub fn call(tool: &str, arguments: Value) -> Reply {
    Reply { calls: vec![(tool.into(), arguments)], ..Reply::default() }
}

pub fn write(path: &str, content: &str) -> Reply {
    call("file_write", json!({"path": path, "content": content}))
}

pub fn approve() -> Reply {
    call("vote", json!({"approve": true, "reason": "It does what was asked."}))
}

pub fn plan(tasks: &[Value]) -> Reply {
    call("plan_submit", json!({"tasks": tasks}))
}

pub fn task(id: &str, files: &[&str], depends_on: &[&str]) -> Value {
    json!({"id": id, "role": "coder", "goal": format!("Do {id}"), "files": files, "depends_on": depends_on})
}

/// Serves until it is dropped.
pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Model {
    /// A model that takes these steps in each conversation, and then says that it is done.
    pub fn steps(replies: Vec<Reply>) -> Self {
        Self::new(move |request| replies.get(request.step).cloned().unwrap_or_else(done))
    }

    /// A model whose `brain` may block: each request has a thread.
    pub fn new(brain: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::with(131_072, Router::new(), brain)
    }

    /// The same, with a window of this many tokens of four bytes, and more routes.
    pub fn with(window: usize, routes: Router, brain: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::listing(json!({"id": "scripted", "owned_by": "vllm", "max_model_len": window}), window, routes, brain)
    }

    /// The same, with this `entry` in its list of models, by which it can pass for another server.
    pub fn listing(
        entry: Value,
        window: usize,
        routes: Router,
        brain: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (brain, requests) = (Arc::new(brain), Arc::new(Mutex::new(Vec::new())));
        let log = requests.clone();
        let chat = move |headers: HeaderMap, Json(body): Json<Value>| async move {
            let request = Request::new(&headers, body);
            log.lock().unwrap().push(request.clone());
            let answer = move || match request.refusal(window) {
                Some(message) => {
                    request.answer(Reply { error: Some((400, json!({"error": {"message": message}}))), ..done() })
                }
                None => request.answer(brain(&request)),
            };
            tokio::task::spawn_blocking(answer).await.unwrap()
        };
        let models = json!({"data": [entry]});
        let app = routes.route("/v1/chat/completions", post(chat)).route("/v1/models", get(async || Json(models)));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, app).await });
        Self { url, requests, runtime: Some(runtime) }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// All that agents with `role` have been told.
    pub fn told(&self, role: &str) -> String {
        self.requests()
            .iter()
            .filter(|request| request.role == role)
            .map(|request| format!("{}\n", request.news))
            .collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

impl Request {
    fn new(headers: &HeaderMap, body: Value) -> Self {
        let [role, task, agent] = ["role", "task", "id"]
            .map(|name| headers.get(format!("x-agent-{name}")).map_or("", |value| value.to_str().unwrap()).to_owned());
        let messages = body["messages"].as_array().unwrap();
        let since = messages.rsplit(|message| message["role"] == "assistant").next().unwrap();
        let news = since.iter().filter_map(|message| message["content"].as_str()).collect::<Vec<_>>().join("\n");
        Self {
            role,
            task,
            agent,
            step: messages.iter().filter(|message| message["role"] == "assistant").count(),
            news,
            body,
        }
    }

    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    fn tokens(&self) -> usize {
        (self.body["messages"].to_string().len() + self.body["tools"].to_string().len()) / 4
    }

    fn refusal(&self, window: usize) -> Option<String> {
        let (used, cap) = (self.tokens(), self.body["max_tokens"].as_u64().unwrap_or(0) as usize);
        let calls = self.messages().iter().flat_map(|message| message["tool_calls"].as_array().into_iter().flatten());
        let answered = self.messages().iter().filter_map(|message| message.get("tool_call_id"));
        if used + cap > window {
            let total = used + cap;
            return Some(format!(
                "This model's maximum context length is {window} tokens. However, you requested {total} tokens \
                 ({used} in the messages, {cap} in the completion)."
            ));
        }
        calls.map(|call| &call["id"]).ne(answered).then(|| "Every tool call needs exactly one tool message.".into())
    }

    fn answer(&self, reply: Reply) -> Response {
        if let Some((status, body)) = reply.error {
            let wait = reply.retry_after.map(|secs| [("retry-after", secs.to_string())]);
            return (StatusCode::from_u16(status).unwrap(), wait, Json(body)).into_response();
        }
        let calls = reply.calls.iter().enumerate().map(|(index, (name, arguments))| {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            json!({"index": index, "id": format!("call_{}", fastrand::u64(..)), "type": "function", "function": function})
        });
        let finish = reply.finish.unwrap_or("stop");
        let chunks = [
            json!({"choices": [{"delta": {"content": reply.text, "tool_calls": calls.collect::<Vec<_>>()}}]}),
            json!({"choices": [{"delta": {}, "finish_reason": finish}], "usage": {"prompt_tokens": self.tokens(), "completion_tokens": 20}}),
        ];
        let events: String = reply.events.iter().chain(&chunks).map(|chunk| format!("data: {chunk}\n\n")).collect();
        ([("content-type", "text/event-stream")], events + "data: [DONE]\n\n").into_response()
    }
}
