//! What a process was doing over time, for the findings that ask what filled a wait.

use tickline_timeline::{Interval, Sample};

use super::finding::Cause;
use crate::cpu_waits::CpuWaits;
use crate::series::Series;
use crate::steps::Step;

/// A batch is full at this share of the largest, and the KV cache when no more than this share of it is free.
const FULL_BATCH: f64 = 0.9;
const FULL_CACHE: f64 = 0.1;

/// All the series are of nanoseconds, apart from `steps`.
#[derive(Default)]
pub(crate) struct Engine {
    pub(super) run: usize,
    /// The thread of its last step.
    pub(super) thread: u32,
    pub(super) steps: Series,
    pub(super) in_steps: Series,
    pub(super) in_prefills: Series,
    pub(super) with_full_batch: Series,
    pub(super) largest_batch: u32,
    /// What its slow steps took too much.
    pub(super) excess: Series,
    /// A garbage collection on any thread stops them all.
    pub(super) collecting: Series,
    pub(crate) cpu_waits: CpuWaits,
    with_full_cache: Series,
    cache_full_since: Option<u64>,
    total_blocks: f64,
}

impl Engine {
    /// Whether steps take up most of this time.
    pub(super) fn is_in_steps(&self, time: Interval) -> bool {
        2.0 * self.in_steps.within(time) > time.duration() as f64
    }

    #[inline]
    pub(super) fn add_step(&mut self, step: &Step) {
        let (ns, size) = (step.time.duration() as f64, step.amount.batch_size);
        (self.run, self.thread) = (step.run, step.thread);
        self.steps.add(step.time, 1.0);
        self.in_steps.add(step.time, ns);
        self.cpu_waits.add_step(step);
        if step.is_prefill {
            self.in_prefills.add(step.time, ns);
        }
        if FULL_BATCH * f64::from(size) > self.largest_batch.into() {
            self.with_full_batch = Series::default();
        }
        self.largest_batch = self.largest_batch.max(size);
        if size > 0 && f64::from(size) >= FULL_BATCH * f64::from(self.largest_batch) {
            self.with_full_batch.add(step.time, ns);
        }
    }

    pub(super) fn add_sample(&mut self, sample: &Sample<'_>) {
        match sample.name {
            "kv_total_blocks" => self.total_blocks = sample.value,
            "kv_free_blocks" if sample.value <= FULL_CACHE * self.total_blocks => {
                self.cache_full_since.get_or_insert(sample.at);
            }
            "kv_free_blocks" => {
                if let Some(start) = self.cache_full_since.take() {
                    let time = Interval { start, end: sample.at.max(start) };
                    self.with_full_cache.add(time, time.duration() as f64);
                }
            }
            _ => self.cpu_waits.add_sample(sample),
        }
    }

    pub(super) fn cache_full_ns(&self, time: Interval) -> f64 {
        let open = self.cache_full_since.map_or(0, |since| time.end.saturating_sub(since.max(time.start)));
        self.with_full_cache.within(time) + open as f64
    }

    /// Why its steps waited for a core for `ns` of `time`.
    pub(super) fn starvation(&self, time: Interval, ns: f64) -> Cause {
        if self.cpu_waits.is_throttled(time, ns) { Cause::Throttled } else { Cause::Starved }
    }

    pub(super) fn has_steps(&self) -> bool {
        self.steps.total() > 0.0
    }
}
