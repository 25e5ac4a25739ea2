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
/// A trial takes the fastest of at least so many values from each run.
const PER_TRIAL: usize = 5;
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
    /// `classes` has both runs' values for each amount of work. The sign test bounds the median of the trials.
    pub(super) fn of_fastest(classes: impl Iterator<Item = [Vec<f64>; 2]>) -> Option<Self> {
        let changes = sorted(classes.flat_map(|class| fastest_changes(&class)));
        let trials = changes.len() as f64;
        Self::of_changes(&changes, trials / 2.0 - CERTAINTY * trials.sqrt() / 2.0)
    }

    pub(super) fn of_typical(values: &[Vec<f64>; 2]) -> Option<Self> {
        let [before, after] = &values.each_ref().map(|values| sorted(block_levels(values)));
        let changes = before.iter().flat_map(|before| after.iter().map(move |after| after / before - 1.0));
        let changes = sorted(changes);
        let pairs = changes.len() as f64;
        let rank = pairs / 2.0 - CERTAINTY * (pairs * (before.len() + after.len() + 1) as f64 / 12.0).sqrt();
        Self::of_changes(&changes, rank)
    }

    /// `changes` are in order, and the bounds lie `rank` places from their ends.
    fn of_changes(changes: &[f64], rank: f64) -> Option<Self> {
        let change = median(changes)?;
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

/// The change of the least value in each of some trials. Each spans the whole run, since the machine may be quiet in only a part of it.
fn fastest_changes([before, after]: &[Vec<f64>; 2]) -> Vec<f64> {
    let trials = (before.len().min(after.len()) / PER_TRIAL).min(BLOCKS);
    let least = |values: &[f64], trial| values.iter().skip(trial).step_by(trials).copied().fold(f64::MAX, f64::min);
    let [before_median, after_median] = [before, after].map(|values| median(&sorted(values.iter().copied())));
    let change = |trial| {
        let (before, after) = (least(before, trial), least(after, trial));
        (MAX_NOISE * before >= before_median? && MAX_NOISE * after >= after_median?).then(|| after / before - 1.0)
    };
    (0..trials).filter_map(change).collect()
}
