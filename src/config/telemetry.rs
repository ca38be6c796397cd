//! The `[telemetry]` table.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::Secret;

/// Where traces and metrics go. By default, nowhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TelemetrySettings {
    /// A collector's OTLP/HTTP address. The standard `OTEL_EXPORTER_OTLP_*` variables override it.
    #[serde(alias = "endpoint", serialize_with = "super::settings::hide_password")]
    pub otlp_endpoint: Option<String>,
    /// Headers for the collector, which are never journaled.
    #[serde(skip_serializing)]
    pub headers: BTreeMap<String, Secret>,
    /// Whether spans hold the task, the model's replies, and tools' arguments and results.
    pub capture_content: bool,
    /// Where to serve `/metrics` for Prometheus.
    #[serde(alias = "metrics", alias = "prometheus")]
    pub metrics_address: Option<SocketAddr>,
}
