//! The arithmetic that findings share.

use tickline_timeline::Interval;

/// Less than this is what any machine does now and then.
pub(super) const MIN_EXCESS_NS: f64 = 2e6;

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

pub(super) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get((values.len().checked_sub(1)? as f64 * share).round() as usize).copied()
}

pub(super) fn overlap(a: Interval, b: Interval) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}
