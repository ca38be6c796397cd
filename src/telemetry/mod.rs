//! Traces over OTLP and metrics for Prometheus, made from a run's events. Both are off unless configured.

mod export;
mod metrics;
mod trace;

use std::sync::Arc;

pub use export::flush;
use trace::Tracer;

use crate::agent::Crew;
use crate::protocol::{Entry, Event};

/// Watches one run.
pub(crate) struct Observer {
    crew: Arc<Crew>,
    tracer: Option<Tracer>,
    counts: bool,
}

impl Observer {
    /// A failure to set up is only a note: it never costs the run.
    pub fn new(crew: Arc<Crew>) -> Self {
        let settings = &crew.commons.config().telemetry;
        let note = |error| crew.commons.journal.show(Event::Note { text: format!("{error:#}") });
        let sink = export::start(settings).map_err(note).ok().flatten();
        let counts = settings.metrics_address.is_some_and(|at| metrics::watch(at, &crew.commons).map_err(note).is_ok());
        Self { tracer: sink.map(|sink| Tracer::new(crew.clone(), sink)), counts, crew }
    }

    /// Takes in the run's next event. This never waits.
    pub fn hear(&mut self, entry: &Entry) {
        self.tracer.iter_mut().for_each(|tracer| tracer.hear(entry));
        if self.counts {
            metrics::count(&entry.event, &self.crew.commons);
        }
    }
}
