//! The Prometheus metrics, with bounds on their labels.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tickline_format::{Ending, IncidentKind};

use super::latency::Latency;
use crate::explain::Cause;

/// Past so many, further processes, and further pairs of a process and a name, count together.
const MAX_PROCESSES: usize = 64;
const MAX_STEP_SERIES: usize = 128;
const MAX_SPAN_SERIES: usize = 256;
const OTHERS: &str = "(others)";
const MAX_LABEL_BYTES: usize = 100;

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms = Family<Labels<2>, Histogram, fn() -> Histogram>;

/// What `tickline watch` serves. It can be read while a [`Monitor`](crate::Monitor) adds to it.
pub struct Metrics {
    registry: Registry,
    steps: Histograms,
    spans: Histograms,
    pub(super) ttft: Latency,
    pub(super) itl: Latency,
    pub(super) e2el: Latency,
    pub(super) queue: Latency,
    requests: Family<Labels<1>, Counter>,
    pub(super) prompt_tokens: Counter,
    pub(super) output_tokens: Counter,
    excess: Family<Labels<1>, Counter<f64, AtomicU64>>,
    incidents: Family<Labels<1>, Counter>,
    pub(super) stalled: Gauge,
    pub(super) processes: Gauge,
    pub(super) lost_events: Counter,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix("tickline");
        let all = &mut registry;
        let steps = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 1.5, 25)));
        let spans = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_025, 3.0, 12)));
        let metrics = Self {
            steps: add(all, "step_duration_seconds", "How long steps took", steps),
            spans: add(all, "span_duration_seconds", "How long spans took, in the steps that sampling chose", spans),
            ttft: add(
                all,
                "time_to_first_token_seconds",
                "From a finished request's arrival to its first chunk",
                Latency::new(),
            ),
            itl: add(
                all,
                "inter_token_latency_seconds",
                "Each gap between two chunks of a finished request",
                Latency::new(),
            ),
            e2el: add(
                all,
                "request_duration_seconds",
                "From a finished request's arrival to its last chunk",
                Latency::new(),
            ),
            queue: add(
                all,
                "queue_duration_seconds",
                "From a finished request's arrival to its first step",
                Latency::new(),
            ),
            requests: add(
                all,
                "requests",
                "Requests that were seen from their arrival to their end",
                Family::default(),
            ),
            prompt_tokens: add(all, "prompt_tokens", "The prompts of finished requests", Counter::default()),
            output_tokens: add(all, "output_tokens", "The output of finished requests", Counter::default()),
            excess: add(all, "excess_seconds", "Time beyond what the work should have taken", Family::default()),
            incidents: add(all, "incidents", "Incidents that were saved, and processes that died", Family::default()),
            stalled: add(all, "stalled", "How many processes have work and make no progress", Gauge::default()),
            processes: add(all, "processes", "How many processes are recording", Gauge::default()),
            lost_events: add(all, "lost_events", "Events that are missing from the recordings", Counter::default()),
            registry,
        };
        // A series that first appears with a value above 0 shows no increase.
        for ending in [Ending::Finished, Ending::Cancelled, Ending::Failed] {
            metrics.requests(ending);
        }
        for cause in Cause::LIVE {
            metrics.excess(cause);
        }
        let kinds = [IncidentKind::Slow, IncidentKind::Hang, IncidentKind::Panic, IncidentKind::Snapshot];
        for kind in kinds.map(Some).into_iter().chain([None]) {
            metrics.incidents(kind);
        }
        metrics
    }

    pub(super) fn requests(&self, ending: Ending) -> Counter {
        self.requests.get_or_create_owned(&[("outcome", format!("{ending:?}").to_lowercase())])
    }

    pub(super) fn excess(&self, cause: Cause) -> Counter<f64, AtomicU64> {
        self.excess.get_or_create_owned(&[("cause", cause.key())])
    }

    fn incidents(&self, kind: Option<IncidentKind>) -> Counter {
        let cause = kind.map_or("death".to_owned(), |kind| format!("{kind:?}").to_lowercase());
        self.incidents.get_or_create_owned(&[("cause", cause)])
    }

    /// Without a `kind`, a process has died without ending its capture.
    pub fn count_incident(&self, kind: Option<IncidentKind>) {
        self.incidents(kind).inc();
    }

    /// Whether any process has work and makes no progress.
    pub fn is_stalled(&self) -> bool {
        self.stalled.get() > 0
    }

    /// The type of `text`, for HTTP.
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    /// In Prometheus's text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

/// The names that have become labels.
#[derive(Default)]
pub(super) struct UsedLabels {
    processes: BTreeSet<String>,
    steps: BTreeSet<Labels<2>>,
    spans: BTreeSet<Labels<2>>,
}

impl UsedLabels {
    /// The histogram for a process's steps or spans of one name.
    pub(super) fn histogram(&mut self, metrics: &Metrics, process: &str, name: &str, is_step: bool) -> Histogram {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned();
        let process = admit(&mut self.processes, MAX_PROCESSES, cut(process)).unwrap_or(OTHERS.to_owned());
        let (family, used, key, most) = if is_step {
            (&metrics.steps, &mut self.steps, "step", MAX_STEP_SERIES)
        } else {
            (&metrics.spans, &mut self.spans, "span", MAX_SPAN_SERIES)
        };
        let labels = admit(used, most, [("process", process), (key, cut(name))]);
        family.get_or_create_owned(&labels.unwrap_or([("process", OTHERS.to_owned()), (key, OTHERS.to_owned())]))
    }
}

/// Gives `label` back if it is among the first `most` that were seen.
fn admit<T: Ord + Clone>(used: &mut BTreeSet<T>, most: usize, label: T) -> Option<T> {
    if used.len() < most {
        used.insert(label.clone());
    }
    used.contains(&label).then_some(label)
}
