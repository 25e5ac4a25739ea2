//! The values of one span or metric over a run, with the work that each was for.

use std::collections::BTreeMap;

/// Past this many, about half are dropped.
const MAX_KEPT: usize = 2048;
/// How many values a kind of work needs in each run to be compared.
const LEAST_OF_A_KIND: usize = 3;

/// Stands for the name of a step and the size of its batch, alike in both runs. It is 0 outside steps.
pub(super) type Work = u16;

#[derive(Clone, Copy)]
struct Value {
    ns: f32,
    work: Work,
    lot: u8,
}

/// A fair sample of the values, in the order that they came.
#[derive(Default)]
pub(super) struct Series {
    kept: Vec<Value>,
    least_lot: u8,
    count: u64,
}

impl Series {
    #[inline]
    pub(super) fn add(&mut self, ns: u64, work: Work) {
        self.count += 1;
        // Taking every Nth value would fall in step with a model's layers.
        let mixed = self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let lot = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).leading_zeros() as u8;
        if lot >= self.least_lot {
            self.kept.push(Value { ns: ns.max(1) as f32, work, lot });
            if self.kept.len() >= MAX_KEPT {
                self.least_lot += 1;
                self.kept.retain(|value| value.lot >= self.least_lot);
            }
        }
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.kept.iter().map(|value| value.ns.into())
    }

    pub(super) fn median_ns(&self) -> Option<f64> {
        median(&sorted(self.values()))
    }

    fn medians_by_work(&self) -> BTreeMap<Work, f64> {
        let mut kinds = BTreeMap::<Work, Vec<f64>>::new();
        for value in &self.kept {
            kinds.entry(value.work).or_default().push(value.ns.into());
        }
        kinds.retain(|_, values| values.len() >= LEAST_OF_A_KIND);
        kinds.into_iter().filter_map(|(work, values)| Some((work, median(&sorted(values.into_iter()))?))).collect()
    }

    /// Both runs' values, on one scale. Batch sizes swing far more than any regression, so each value is
    /// divided by what is usual for its work, if the runs share most of their kinds of work.
    pub(super) fn comparable(runs: [&Self; 2]) -> [Vec<f64>; 2] {
        let [first, second] = runs.map(Self::medians_by_work);
        let usual = |work| Some((first.get(&work)? * second.get(&work)?).sqrt());
        let relative: [Vec<f64>; 2] =
            runs.map(|run| run.kept.iter().filter_map(|it| Some(f64::from(it.ns) / usual(it.work)?)).collect());
        let is_shared = runs.iter().zip(&relative).all(|(run, values)| 2 * values.len() > run.kept.len());
        if is_shared { relative } else { runs.map(|run| run.values().collect()) }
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
