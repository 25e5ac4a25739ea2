//! How each latency is distributed.

use serde::Serialize;

use crate::distribution::Distribution;
use crate::formatting::ms;
use crate::report::Report;
use crate::serving::Metric;

const BARS: usize = 40;
/// Shorter times share the first bar, since a logarithmic scale has no 0.
const LEAST_NS: f64 = 1000.0;

#[derive(Serialize)]
pub(super) struct Histogram {
    /// The metric's, in the report.
    key: &'static str,
    /// Each bar is wider than the last by the same factor.
    edges_ms: Vec<f64>,
    counts: Vec<u64>,
}

pub(super) fn of_latencies(report: &Report) -> Vec<Histogram> {
    let of = |metric: Metric| histogram(metric.key(), report.serving.as_ref()?.distribution(metric));
    [Metric::Ttft, Metric::Tpot, Metric::Itl, Metric::E2el, Metric::Queue].into_iter().filter_map(of).collect()
}

fn histogram(key: &'static str, values: &Distribution) -> Option<Histogram> {
    let [low, high] = [values.min(), values.max()].map(|ns| (ns as f64).max(LEAST_NS));
    let (low, high) = (low / 1.1, high * 1.1);
    let width = (high / low).ln() / BARS as f64;
    let mut counts = vec![0; BARS];
    for (ns, count) in values.counts() {
        counts[(((ns / low).ln() / width) as usize).min(BARS - 1)] += count;
    }
    let edges_ms = (0..=BARS).map(|edge| ms(low * (edge as f64 * width).exp())).collect();
    (values.count() > 0).then_some(Histogram { key, edges_ms, counts })
}
