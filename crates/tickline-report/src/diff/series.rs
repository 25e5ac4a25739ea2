//! The values of one span or metric over a run, and their level in each part of it.

/// Past this many, about half are dropped.
const MAX_KEPT: usize = 4096;
const BLOCKS: usize = 10;
/// The share of a block's values that is left out at each end.
const TRIMMED: f64 = 0.2;

/// A fair sample of the values, in the order that they came.
#[derive(Default)]
pub(super) struct Series {
    /// Each with its lot.
    kept: Vec<(f32, u8)>,
    least_lot: u8,
    count: u64,
}

impl Series {
    #[inline]
    pub(super) fn add(&mut self, ns: u64) {
        self.count += 1;
        // Taking every Nth value would fall in step with a model's layers.
        let mixed = self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let lot = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).leading_zeros() as u8;
        if lot >= self.least_lot {
            if self.kept.len() == MAX_KEPT {
                self.least_lot += 1;
                self.kept.retain(|&(_, lot)| lot >= self.least_lot);
            }
            self.kept.push((ns as f32, lot));
        }
    }

    /// The trimmed mean of each block of consecutive values. A mean follows a mix of batch sizes smoothly, where a
    /// median jumps, and the trimming takes out the moments off the CPU.
    pub(super) fn levels(&self) -> Vec<f64> {
        let (length, blocks) = (self.kept.len(), self.kept.len().min(BLOCKS));
        let level = |block: usize| {
            let kept = &self.kept[block * length / blocks..(block + 1) * length / blocks];
            let mut values: Vec<f64> = kept.iter().map(|&(ns, _)| ns.into()).collect();
            values.sort_by(f64::total_cmp);
            let cut = (values.len() as f64 * TRIMMED) as usize;
            let middle = &values[cut..values.len() - cut];
            (middle.iter().sum::<f64>() / middle.len() as f64).max(1.0)
        };
        (0..blocks).map(level).collect()
    }
}
