//! A histogram that takes many values at once. The client library's takes a lock and searches its buckets for each.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::exponential_buckets;

#[derive(Clone, Debug)]
pub(super) struct Latency(Arc<Mutex<Counts>>);

#[derive(Debug)]
struct Counts {
    sum_ns: u128,
    /// Each upper bound in seconds, with how many values lie between it and the one before.
    buckets: Vec<(f64, u64)>,
    bounds_ns: Vec<u64>,
}

impl Latency {
    pub(super) fn new() -> Self {
        let buckets: Vec<_> =
            exponential_buckets(0.001, 1.5, 30).chain([f64::INFINITY]).map(|bound| (bound, 0)).collect();
        let bounds_ns = buckets.iter().map(|(bound, _)| (bound * 1e9) as u64).collect();
        Self(Arc::new(Mutex::new(Counts { sum_ns: 0, buckets, bounds_ns })))
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn observe(&self, values_ns: impl Iterator<Item = u64>) {
        let Counts { sum_ns, buckets, bounds_ns } = &mut *self.counts();
        let (mut bucket, mut range, mut sum) = (0, 0..=bounds_ns[0], *sum_ns);
        values_ns.for_each(|ns| {
            // Most gaps are like the one before.
            if !range.contains(&ns) {
                bucket = bounds_ns.partition_point(|&bound| bound < ns);
                range = bucket.checked_sub(1).map_or(0, |below| bounds_ns[below] + 1)..=bounds_ns[bucket];
            }
            buckets[bucket].1 += 1;
            sum += u128::from(ns);
        });
        *sum_ns = sum;
    }
}

impl EncodeMetric for Latency {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        let Counts { sum_ns, buckets, .. } = &*self.counts();
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(*sum_ns as f64 / 1e9, count, buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
