//! The values of one span or metric over a run, with the work that each was for.

use std::collections::BTreeMap;

use tickline_judge::{Baseline, Work};

use crate::explain::MAX_CLASSES;

/// Past this many, about half are dropped.
const MAX_KEPT: usize = 2048;
/// So many values of each run, or half of them, must be for work that the first run has done.
const LEAST_IN_COMMON: usize = 50;
const STRIDE: usize = 61;
/// Losing the core takes longer than this, so a shorter span has not lost it.
const TIME_SLICE_NS: f64 = 1e6;

/// What a step says about the spans in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    pub(super) work: Work,
    /// The share of its time in which it waited for a core.
    pub(super) waited: f32,
}

#[derive(Clone, Copy)]
struct Value {
    ns: f32,
    conditions: Conditions,
    lot: u8,
}

/// A fair sample of the values, in the order that they came.
#[derive(Default)]
pub(super) struct Values {
    kept: Vec<Value>,
    least_lot: u8,
    count: u64,
}

impl Value {
    fn ns(self, without_waits: bool) -> f64 {
        let ns = f64::from(self.ns);
        if without_waits && ns > TIME_SLICE_NS { ns * f64::from(1.0 - self.conditions.waited).max(0.01) } else { ns }
    }
}

impl Values {
    #[inline]
    pub(super) fn add(&mut self, ns: u64, conditions: Conditions) {
        self.count += 1;
        // Taking every Nth value would fall in step with a model's layers.
        let mixed = self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let lot = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).leading_zeros() as u8;
        if lot >= self.least_lot {
            self.kept.push(Value { ns: ns.max(1) as f32, conditions, lot });
            if self.kept.len() >= MAX_KEPT {
                self.least_lot += 1;
                self.kept.retain(|value| value.lot >= self.least_lot);
            }
        }
    }

    pub(super) fn median_ns(&self) -> Option<f64> {
        median(&sorted(self.kept.iter().map(|value| value.ns(false))))
    }

    /// The usual time for each amount of work, over the whole run.
    pub(super) fn baseline(&self) -> Baseline {
        let (mut baseline, count) = (Baseline::new(MAX_CLASSES), self.kept.len());
        // It learns from the first values that it is given, and those must not all be from the start of the run.
        for value in (0..STRIDE).flat_map(|first| self.kept[first.min(count)..].iter().step_by(STRIDE)) {
            baseline.learn(value.conditions.work, value.ns(true));
        }
        baseline
    }

    /// Both runs' values without their waits, for each amount of work.
    pub(super) fn by_work(runs: [&Self; 2]) -> impl Iterator<Item = [Vec<f64>; 2]> {
        let mut classes = BTreeMap::<_, [Vec<f64>; 2]>::new();
        for (side, run) in runs.iter().enumerate() {
            for value in &run.kept {
                let Work { batch_size, prefill_tokens, decode_tokens } = value.conditions.work;
                classes.entry([batch_size, prefill_tokens, decode_tokens]).or_default()[side].push(value.ns(true));
            }
        }
        classes.into_values()
    }

    /// Both runs' values, on one scale. Batch sizes swing far more than any regression, so each value is divided by what its work
    /// took in the first run. Where the runs have little work in common, the values are taken as they are, and it says `false`.
    pub(super) fn comparable(runs: [&Self; 2], baseline: &Baseline, without_waits: bool) -> ([Vec<f64>; 2], bool) {
        let ratio = |value: &Value| Some(value.ns(without_waits) / baseline.usual_ns(value.conditions.work)?);
        let relative: [Vec<f64>; 2] = runs.map(|run| run.kept.iter().filter_map(ratio).collect());
        if runs
            .iter()
            .zip(&relative)
            .all(|(run, values)| values.len() >= LEAST_IN_COMMON.min(run.kept.len() / 2).max(1))
        {
            return (relative, true);
        }
        (runs.map(|run| run.kept.iter().map(|value| value.ns(without_waits)).collect()), false)
    }
}

pub(super) fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

pub(super) fn median(sorted: &[f64]) -> Option<f64> {
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}
