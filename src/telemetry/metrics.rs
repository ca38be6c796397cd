//! Serves `/metrics`: the pool's own, and those of the agents and the merge queue of every run in this process.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, LazyLock, Weak};

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::pool::metrics::{CONTENT_TYPE, render};
use crate::protocol::{Event, Roster, Standing};
use crate::tools::Commons;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Totals {
    runs: Family<Labels, Counter>,
    calls: Family<Labels, Counter>,
    steps: Counter,
    restarts: Counter,
    landings: Counter,
}

static TOTALS: LazyLock<Totals> = LazyLock::new(Totals::default);
/// The runs, oldest first. It is empty until the server has started.
static RUNS: Mutex<Vec<Weak<Commons>>> = Mutex::new(Vec::new());

/// Adds a run to the metrics. The first starts the server, which stays for as long as the process.
pub fn watch(address: SocketAddr, run: &Arc<Commons>) -> Result<()> {
    let mut runs = RUNS.lock();
    if runs.is_empty() {
        let listener = TcpListener::bind(address).with_context(|| format!("no metrics are served on {address}"))?;
        listener.set_nonblocking(true)?;
        let app = Router::new().route("/metrics", get(async || ([("content-type", CONTENT_TYPE)], page())));
        tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, app).into_future());
    }
    runs.retain(|run| run.strong_count() > 0);
    runs.push(Arc::downgrade(run));
    Ok(())
}

pub fn count(event: &Event, run: &Commons) {
    match event {
        Event::Replied { .. } | Event::Sampled { .. } => TOTALS.steps.inc(),
        Event::Restarted { .. } => TOTALS.restarts.inc(),
        Event::Landed { landings, .. } => TOTALS.landings.inc_by(landings.len() as u64),
        Event::Ended(summary) => TOTALS.runs.get_or_create(&vec![("verdict", summary.verdict.label().into())]).inc(),
        Event::Called { tool, result, .. } => {
            // A model can make up any number of names.
            let tool = if run.tools.find(tool).is_ok() { tool } else { "unknown" };
            let outcome = if result.failed { "error" } else { "ok" };
            TOTALS.calls.get_or_create(&vec![("tool", tool.into()), ("outcome", outcome.into())]).inc()
        }
        _ => 0,
    };
}

fn page() -> String {
    let runs: Vec<_> = RUNS.lock().iter().filter_map(Weak::upgrade).collect();
    let [agents, tasks]: [Family<Labels, Gauge>; 2] = Default::default();
    let (queue, mut registry) = (<Gauge>::default(), Registry::with_prefix("foxden"));
    for run in &runs {
        let mut roster = Roster::default();
        run.journal.read(&mut 0).iter().for_each(|entry| roster.apply(&entry.event));
        for (work, busy) in roster.agents.into_values() {
            agents.get_or_create(&vec![("role", work.role)]).inc_by(busy.into());
        }
        for (_, standing) in roster.tasks {
            tasks.get_or_create(&vec![("state", format!("{standing:?}").to_lowercase())]).inc();
            queue.inc_by((standing == Standing::Queued).into());
        }
    }
    runs.iter().rfind(|run| !run.pool.gauges().is_empty()).inspect(|run| run.pool.register(&mut registry));
    registry.register("agents_active", "Agents at work", agents);
    registry.register("agent_steps", "Replies that agents got from their models", TOTALS.steps.clone());
    registry.register("agent_tool_calls", "Tool calls that have ended", TOTALS.calls.clone());
    registry.register("tasks", "Tasks of live runs", tasks);
    registry.register("merge_queue_depth", "Approved changes that have not landed yet", queue);
    registry.register("merge_queue_landings", "Changes that have landed", TOTALS.landings.clone());
    registry.register("restarts", "Actors that a supervisor brought back", TOTALS.restarts.clone());
    registry.register("runs", "Runs and turns of conversations that have ended", TOTALS.runs.clone());
    render(&registry)
}
