//! By how much one run differs from another, and how sure that is.
//!
//! Neighbouring values share the machine's mood, so thousands of them are not thousands of trials. Blocks of them come
//! closer to that. Each block of one run is compared with each of the other: the median of the ratios is the change
//! (Hodges and Lehmann's estimate), and the ranks of the Mann-Whitney test bound it.

use serde::Serialize;

/// In standard deviations: about 99.7% of intervals hold the true change.
const CERTAINTY: f64 = 3.0;

/// Changes, where 0.1 is a tenth longer.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Shift {
    pub(super) change: f64,
    /// `None` with too few values.
    pub(super) bounds: Option<[f64; 2]>,
}

impl Shift {
    pub(super) fn new([before, after]: &[Vec<f64>; 2]) -> Option<Self> {
        let changes = before.iter().flat_map(|before| after.iter().map(move |after| after / before - 1.0));
        let changes = sorted(changes);
        let pairs = changes.len() as f64;
        let rank = pairs / 2.0 - CERTAINTY * (pairs * (before.len() + after.len() + 1) as f64 / 12.0).sqrt();
        let change = median(&changes)?;
        let bounds = (rank >= 0.0).then(|| [changes[rank as usize], changes[changes.len() - 1 - rank as usize]]);
        Some(Self { change, bounds })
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
