//! The demo's stand-in for a model: a server on loopback that answers from a script, at about a model's pace.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Sse;
use axum::response::sse::Event;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

/// The time that a word takes at the speed of 1.
const WORD: Duration = Duration::from_millis(60);

/// What is said, and how fast.
#[derive(Deserialize)]
pub struct Script {
    pub tasks: Vec<Part>,
    #[serde(skip)]
    pub speed: f64,
}

/// One task of the script, which explains the fields.
#[derive(Deserialize)]
pub struct Part {
    pub id: String,
    pub file: String,
    pub test: String,
    goal: String,
    #[serde(default)]
    depends_on: Vec<String>,
    objection: Option<String>,
    drafts: Vec<String>,
}

impl Script {
    pub fn routes(self) -> Router {
        let models = json!({"data": [{"id": "a script, no model", "owned_by": "vllm", "max_model_len": 8_192}]});
        let routes = Router::new().route("/v1/models", get(async || Json(models)));
        routes.route("/v1/chat/completions", post(chat)).with_state(Arc::new(self))
    }

    /// What `role` says about `task` after `step` replies, and the call that it makes.
    fn line(&self, role: &str, task: &str, step: usize, brief: &str) -> (String, Option<(&'static str, Value)>) {
        let Some(Part { file, goal, drafts, objection, .. }) = self.tasks.iter().find(|part| part.id == task) else {
            let task = |Part { id, goal, file, depends_on, .. }: &Part| {
                let check = format!("sh test.sh {id}");
                json!({"id": id, "role": "coder", "goal": goal, "files": [file], "depends_on": depends_on, "check": check})
            };
            let words = "Each function has a file of its own, so most can be written at once. Two build on others.";
            return (
                words.into(),
                Some(("plan_submit", json!({"tasks": Vec::from_iter(self.tasks.iter().map(task))}))),
            );
        };
        match (role, step) {
            ("coder", 0) => {
                let words = format!("{goal}: that belongs in {file}. I will see what is there before I change it.");
                (words, Some(("file_read", json!({"path": file}))))
            }
            ("coder", step) if step % 2 == 1 => {
                let words = match step {
                    1 => "It is only a stub. Plain sh will do here, with no other program, so that it runs anywhere.",
                    _ => "That is a fair point, and a small change. I will put it right and leave the rest alone.",
                };
                let draft = &drafts[(step / 2).min(drafts.len() - 1)];
                (words.into(), Some(("file_write", json!({"path": file, "content": draft}))))
            }
            ("coder", _) => (format!("{file} does what was asked now."), None),
            _ => {
                let objection = objection.as_deref().filter(|objection| !brief.contains(objection));
                let praise = if role == "security" { "Quoted, and no empty word gets in" } else { "Small, and right" };
                let vote = json!({"approve": objection.is_none(), "reason": objection.unwrap_or(praise)});
                (
                    format!("I am reading the change to {file}, and trying the edge cases in my head."),
                    Some(("vote", vote)),
                )
            }
        }
    }
}

async fn chat(
    State(script): State<Arc<Script>>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let messages = body["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let is_own = |message: &Value| message["role"] == "assistant";
    let step = messages.iter().filter(|message| is_own(message)).count();
    let (words, call) =
        script.line(header("x-agent-role"), header("x-agent-task"), step, &body["messages"].to_string());

    // The figures are simulated: four bytes make a token, and all that was sent before is in the cache.
    let tokens = |messages: &[Value]| (json!(messages).to_string().len() + body["tools"].to_string().len()) / 4;
    let cached = tokens(&messages[..messages.iter().rposition(is_own).unwrap_or(0)]);
    let written = (words.len() + json!(call).to_string().len()) / 4;
    let details = json!({"cached_tokens": cached});
    let usage =
        json!({"prompt_tokens": tokens(messages), "completion_tokens": written, "prompt_tokens_details": details});

    let calls = call.map(|(name, arguments)| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"tool_calls": [{"index": 0, "id": format!("call_{step}"), "type": "function", "function": function}]})
    });
    let deltas = words.split_inclusive(' ').map(|word| json!({"content": word})).chain(calls);
    let mut chunks: Vec<String> = deltas.map(|delta| json!({"choices": [{"delta": delta}]}).to_string()).collect();
    chunks.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}).to_string());
    let pause = WORD.div_f64(script.speed).mul_f64(0.7 + fastrand::f64());
    Sse::new(stream::iter(chunks).chain(stream::iter(["[DONE]".into()])).then(move |chunk| async move {
        tokio::time::sleep(pause).await;
        Ok(Event::default().data(chunk))
    }))
}
