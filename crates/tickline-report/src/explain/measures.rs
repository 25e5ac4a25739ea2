//! The arithmetic that findings share.

use tickline_timeline::Interval;

/// Less than this is what any machine does now and then.
pub(super) const MIN_EXCESS_NS: f64 = 2e6;

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

pub(super) fn overlap(a: Interval, b: Interval) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// Whether most of `part` lies in `whole`.
pub(super) fn lies_in(part: Interval, whole: Interval) -> bool {
    2 * overlap(part, whole) > part.duration()
}

/// A fair sample of at most `N` items. The same items always give the same sample.
pub(crate) struct Reservoir<T, const N: usize> {
    pub(crate) items: Vec<T>,
    seen: u64,
}

impl<T, const N: usize> Default for Reservoir<T, N> {
    fn default() -> Self {
        Self { items: Vec::new(), seen: 0 }
    }
}

impl<T, const N: usize> Reservoir<T, N> {
    /// Returns whether the item was taken.
    #[inline]
    pub(crate) fn offer(&mut self, make: impl FnOnce() -> T) -> bool {
        self.seen += 1;
        let lot = ((u128::from(self.seen.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(self.seen)) >> 64) as usize;
        if self.items.len() < N {
            self.items.push(make());
        } else if lot < N {
            self.items[lot] = make();
        }
        lot < N
    }
}

/// Once `items` has twice `count`, takes out and returns all but the `count` longest.
#[inline]
pub(super) fn keep_longest<T>(items: &mut Vec<T>, count: usize, length: impl Fn(&T) -> f64) -> Vec<T> {
    if items.len() < 2 * count {
        return Vec::new();
    }
    items.select_nth_unstable_by(count, |a, b| length(b).total_cmp(&length(a)));
    items.split_off(count)
}
