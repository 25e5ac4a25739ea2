//! By how much one run differs from another, and how sure that is.
//!
//! Neighbouring values share the machine's mood, so thousands of them are not thousands of trials. Blocks of them come
//! closer to that. Each block of one run is compared with each of the other: the median of the ratios is the change
//! (Hodges and Lehmann's estimate), and the ranks of the Mann-Whitney test bound it.

use serde::Serialize;

use super::values::{median, sorted};

const BLOCKS: usize = 10;
/// The share of a block's values that is left out at each end.
const TRIMMED: f64 = 0.2;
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
    pub(super) fn new(values: &[Vec<f64>; 2]) -> Option<Self> {
        let [before, after] = &values.each_ref().map(|values| sorted(block_levels(values)));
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
