//! Sends finished spans to the collector, in the background.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::config::TelemetrySettings;

/// The spans that may wait for a slow collector. Later ones are dropped.
const BACKLOG: usize = 8192;
const BATCH: usize = 512;
/// The longest that the program's exit waits for the collector.
const LAST_CHANCE: Duration = Duration::from_secs(2);

static EXPORTS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
/// The first thing that went wrong.
static TROUBLE: OnceLock<String> = OnceLock::new();

/// Where to put a run's spans, if a collector is configured.
pub fn start(settings: &TelemetrySettings) -> Result<Option<mpsc::Sender<SpanData>>> {
    let variable = |name| std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
    let is = |name, value| variable(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let base = variable("EXPORTER_OTLP_ENDPOINT").or_else(|| settings.otlp_endpoint.clone());
    let base = base.map(|base| format!("{}/v1/traces", base.trim_end_matches('/').trim_end_matches("/v1/traces")));
    let wanted = !is("SDK_DISABLED", "true") && !is("TRACES_EXPORTER", "none");
    let Some(url) = variable("EXPORTER_OTLP_TRACES_ENDPOINT").or(base).filter(|_| wanted) else { return Ok(None) };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    let client =
        crate::llm::client_for(&url.parse().context("no traces are sent, as the collector's address is wrong")?);
    let mut exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(client.timeout(Duration::from_secs(10)).build()?)
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(url)
        .with_headers(settings.headers.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect())
        .build()
        .context("no traces are sent")?;
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    exporter.set_resource(&resource.with_service_name(variable("SERVICE_NAME").unwrap_or("foxden".into())).build());
    let (sink, mut spans) = mpsc::channel(BACKLOG);
    EXPORTS.spawn(async move {
        let mut batch = Vec::new();
        while spans.recv_many(&mut batch, BATCH).await > 0 {
            if let Err(error) = exporter.export(std::mem::take(&mut batch)).await {
                TROUBLE.get_or_init(|| error.to_string());
            }
        }
    });
    Ok(Some(sink))
}

/// Gives the collector a moment to take the last spans. Call it before exit, when every run has been dropped.
pub async fn flush() -> Result<()> {
    EXPORTS.close();
    let late = tokio::time::timeout(LAST_CHANCE, EXPORTS.wait()).await.is_err();
    let Some(why) = TROUBLE.get().map(String::as_str).or(late.then_some("no answer")) else { return Ok(()) };
    bail!("the telemetry collector did not take every span ({why}); check that it runs and speaks OTLP over HTTP")
}
