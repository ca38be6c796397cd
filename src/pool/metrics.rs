//! What the pool is doing and has done, for displays and for Prometheus.

use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Pool;
use super::admission::Load;
use crate::llm::Info;
use crate::protocol::Usage;

/// The media type of what [`render`] writes.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// One backend at one moment.
#[derive(Debug)]
pub struct Gauges {
    /// Its address.
    pub backend: String,
    /// Its model.
    pub model: String,
    /// Whether it takes work, rather than resting after a failure.
    pub well: bool,
    /// How busy it is. A request that several backends could take waits at each.
    pub load: Load,
}

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

/// The pool's running totals.
pub(super) struct Metrics {
    requests: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    waits: Timings,
    durations: Timings,
}

impl Default for Metrics {
    fn default() -> Self {
        let timings = || Timings::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 11)));
        Self { requests: Family::default(), tokens: Family::default(), waits: timings(), durations: timings() }
    }
}

impl Metrics {
    /// Counts a request that waited for `waited` and then ran for `took`. With no `usage`, it failed.
    pub fn count(&self, info: &Info, usage: Option<Usage>, waited: Duration, took: Duration) {
        let place = labels(&info.url, &info.model);
        let with = |name, value: &str| [&place[..], &[(name, value.into())]].concat();
        self.requests.get_or_create(&with("outcome", if usage.is_some() { "ok" } else { "error" })).inc();
        let Usage { prompt, cached, completion } = usage.unwrap_or_default();
        for (kind, tokens) in [("prompt", prompt), ("cached", cached.unwrap_or(0)), ("completion", completion)] {
            self.tokens.get_or_create(&with("kind", kind)).inc_by(tokens);
        }
        self.waits.get_or_create(&place).observe(waited.as_secs_f64());
        self.durations.get_or_create(&place).observe(took.as_secs_f64());
    }
}

fn labels(backend: &str, model: &str) -> Labels {
    vec![("backend", backend.into()), ("model", model.into())]
}

impl Pool {
    /// Each connected backend as it is now. This never waits.
    pub fn gauges(&self) -> Vec<Gauges> {
        let (members, loads) = (self.members.borrow(), self.loads.borrow());
        let gauges = members.0.iter().map(|member| {
            let (info, load) = (member.backend.info(), loads.get(&member.index).copied().unwrap_or_default());
            let capacity = load.capacity.or(info.cache_tokens).filter(|tokens| *tokens < u64::MAX);
            Gauges { backend: info.url, model: info.model, well: member.is_well(), load: Load { capacity, ..load } }
        });
        gauges.collect()
    }

    /// Adds the pool's metrics to `registry`, named `pool_*` after the registry's own prefix.
    pub fn register(&self, registry: &mut Registry) {
        let (registry, metrics) = (registry.sub_registry_with_prefix("pool"), &self.metrics);
        registry.register("requests", "Requests sent to a backend", metrics.requests.clone());
        let help = "Tokens of answered requests; cached ones are part of the prompt";
        registry.register("tokens", help, metrics.tokens.clone());
        registry.register("wait_seconds", "Time that a request waited for its turn", metrics.waits.clone());
        registry.register("request_seconds", "Time that a backend took over a request", metrics.durations.clone());
        registry.register_collector(Box::new(self.clone()));
    }
}

type Reading = fn(&Gauges) -> Option<u64>;

const GAUGES: [(&str, &str, Reading); 6] = [
    ("backend_up", "1 unless the backend rests after a failure.", |it| Some(it.well.into())),
    ("resident_conversations", "Conversations in the backend's cache.", |it| Some(it.load.residents)),
    ("resident_tokens", "Tokens of the conversations in the backend's cache.", |it| Some(it.load.tokens)),
    ("capacity_tokens", "Tokens that the backend's cache holds.", |it| it.load.capacity),
    ("requests_in_flight", "Requests that the backend is answering.", |it| Some(it.load.running)),
    ("requests_waiting", "Requests that wait for the backend.", |it| Some(it.load.waiting)),
];

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.gauges()).finish()
    }
}

impl Collector for Pool {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let backends = self.gauges();
        for (name, help, read) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (backend, value) in backends.iter().filter_map(|backend| Some((backend, read(backend)?))) {
                family.encode_family(&labels(&backend.backend, &backend.model))?.encode_gauge(&(value as f64))?;
            }
        }
        Ok(())
    }
}

/// `registry` in Prometheus's text format, which more tools read than the OpenMetrics that the crate writes.
pub fn render(registry: &Registry) -> String {
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode_registry(&mut page, registry);
    // The two differ in whether a counter's heading has the `_total` of its samples.
    let heading = re!(r"(?m)^# HELP (\S+) (.*)\n# TYPE \S+ counter$");
    heading.replace_all(&page, "# HELP ${1}_total $2\n# TYPE ${1}_total counter").into()
}
