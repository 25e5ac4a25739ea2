//! By how much one run differs from another, and how sure that is.
//!
//! Neighbouring values share the machine's mood, so thousands of them are not thousands of trials. Blocks of them come
//! closer to that. Each block of one run is compared with each of the other: the median of the ratios is the change
//! (Hodges and Lehmann's estimate), and the ranks of the Mann-Whitney test bound it.
//!
//! A shared core or cache slows a computation for seconds at a time, with no wait that could be measured. Such noise only
//! ever adds time, so the fastest values of each run are compared too.

use serde::Serialize;

use super::values::{median, sorted};

const BLOCKS: usize = 10;
/// The share of a block's values that is left out at each end.
const TRIMMED: f64 = 0.2;
/// In standard deviations: about 99.7% of intervals hold the true change.
const CERTAINTY: f64 = 3.0;
/// The share of the values that count as the fastest.
const FASTEST: f64 = 0.05;
/// Noise slows work down by this factor at most. Values that are further below the median did other work.
const MAX_NOISE: f64 = 2.0;

/// Changes, where 0.1 is a tenth longer.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Shift {
    pub(super) change: f64,
    /// `None` with too few values.
    pub(super) bounds: Option<[f64; 2]>,
}

impl Shift {
    pub(super) fn of_typical(values: &[Vec<f64>; 2]) -> Option<Self> {
        Self::between(values.each_ref().map(|values| block_levels(values).collect()))
    }

    pub(super) fn of_fastest([before, after]: &[Vec<f64>; 2]) -> Option<Self> {
        Self::between([fastest_levels(before)?, fastest_levels(after)?])
    }

    fn between([before, after]: [Vec<f64>; 2]) -> Option<Self> {
        let changes = before.iter().flat_map(|before| after.iter().map(move |after| after / before - 1.0));
        let changes = sorted(changes);
        let pairs = changes.len() as f64;
        let rank = pairs / 2.0 - CERTAINTY * (pairs * (before.len() + after.len() + 1) as f64 / 12.0).sqrt();
        let change = median(&changes)?;
        let bounds = (rank >= 0.0).then(|| [changes[rank as usize], changes[changes.len() - 1 - rank as usize]]);
        Some(Self { change, bounds })
    }
}

/// The trimmed mean of each block of consecutive values. A mean follows a mix of short and long ones smoothly, where a
/// median jumps, and the trimming takes out the moments off the CPU.
fn block_levels(values: &[f64]) -> impl Iterator<Item = f64> {
    let (length, blocks) = (values.len(), values.len().min(BLOCKS));
    (0..blocks).map(move |block| {
        let values = sorted(values[block * length / blocks..(block + 1) * length / blocks].iter().copied());
        let cut = (values.len() as f64 * TRIMMED) as usize;
        values[cut..values.len() - cut].iter().sum::<f64>() / (values.len() - 2 * cut) as f64
    })
}

/// A low quantile of each of some samples that all span the whole run, since the machine may be quiet in only a part of it.
fn fastest_levels(values: &[f64]) -> Option<Vec<f64>> {
    let level = |first: usize| {
        let sample = sorted(values.iter().skip(first).step_by(BLOCKS).copied());
        let rank = (sample.len() as f64 * FASTEST) as usize;
        sample.get(rank).copied().filter(|_| rank > 0)
    };
    let levels = sorted((0..BLOCKS).map(level).collect::<Option<Vec<_>>>()?.into_iter());
    (MAX_NOISE * median(&levels)? >= median(&sorted(values.iter().copied()))?).then_some(levels)
}
