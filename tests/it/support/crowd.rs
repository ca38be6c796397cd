//! The events of a made-up swarm, for drawing views with no run. The `frame` benchmark uses them too.

use foxden::config::Config;
use foxden::protocol::Entry;
use serde_json::{Value, json};

pub const TASKS: [&str; 16] = [
    "parser",
    "lexer",
    "errors",
    "config",
    "storage",
    "index",
    "search",
    "export",
    "import",
    "cache",
    "routes",
    "auth",
    "表の描画",
    "logging",
    "metrics",
    "docs",
];

/// The event that this JSON is, `seconds` into the run.
pub fn entry(seconds: f64, mut event: Value) -> Entry {
    event["at"] = ((seconds * 1e3) as i64).into();
    serde_json::from_value(event).unwrap()
}

pub fn coder(index: usize) -> String {
    format!("coder-{}", index + 1)
}

pub fn task(id: &str, depends_on: &[&str]) -> Value {
    let (goal, files) = (format!("Write the {id} module"), [format!("src/{id}.rs")]);
    json!({"id": id, "role": "coder", "goal": goal, "files": files, "depends_on": depends_on})
}

pub fn streamed(seconds: f64, agent: usize, text: &str) -> Entry {
    entry(seconds, json!({"type": "streamed", "agent": coder(agent), "delta": {"text": text}}))
}

/// One step: the agent reads a file.
pub fn step(seconds: f64, agent: usize) -> [Entry; 2] {
    let call = json!({"id": "1", "name": "file_read", "arguments": {"path": format!("src/{}.rs", TASKS[agent])}});
    let usage = json!({"prompt": 2400, "cached": 2000, "completion": 90});
    let (reply, agent) = (json!({"text": "I will look first.", "calls": [call], "usage": usage}), coder(agent));
    let result = json!({"text": "pub fn run() {\n\ttodo()\n}"});
    [
        json!({"type": "replied", "agent": agent, "reply": reply}),
        json!({"type": "called", "agent": agent, "call": "1", "tool": "file_read", "result": result}),
    ]
    .map(|event| entry(seconds, event))
}

/// A run up to where its first `agents` coders have taken a step each.
pub fn opening(agents: usize) -> Vec<Entry> {
    let mut config = Config::default();
    (config.swarm.agents, config.agent.token_budget) = (agents, Some(2000));
    let mut tasks: Vec<Value> = TASKS[..agents].iter().map(|id| task(id, &[])).collect();
    tasks.extend([task("cli", &["parser", "lexer"]), task("release", &["cli"])]);
    let goal = "Build the notes service";
    let start = [
        json!({"type": "started", "run": "0a1b2c3d", "goal": goal, "shape": "swarm", "checks": [], "guidance": "", "config": config}),
        json!({"type": "connected", "server": "vLLM", "url": "localhost", "model": "made-up", "window": 8192, "style": "tools"}),
        json!({"type": "planned", "tasks": tasks}),
    ];
    let assigned = (0..agents).map(|index| {
        json!({"type": "assigned", "agent": coder(index), "role": "coder", "task": tasks[index],
            "duty": {"write": {"attempt": 0}}, "start": null, "style": "tools", "history": ""})
    });
    let steps = (0..agents).flat_map(|agent| step(5.0, agent));
    start.into_iter().chain(assigned).map(|event| entry(0.0, event)).chain(steps).collect()
}
