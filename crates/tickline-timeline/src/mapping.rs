//! One clock in terms of another: straight lines between paired readings, each with its error.
//!
//! It serves the ticks that several copies of the library share, the clocks of devices, and those of other hosts.

/// Far above any real time, and low enough that sums of times cannot overflow.
pub(crate) const LATEST: u64 = 1 << 60;

/// Two clocks, read together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Knot {
    pub(crate) from: u64,
    pub(crate) to: u64,
    /// The most that `to` is off by.
    pub(crate) error: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Mapping {
    /// Both times rise.
    knots: Vec<Knot>,
}

impl Mapping {
    /// Returns `false`, and leaves it out, if it is not later than the last on both clocks.
    pub(crate) fn push(&mut self, knot: Knot) -> bool {
        let fits = knot.to <= LATEST && self.knots.last().is_none_or(|last| knot.from > last.from && knot.to > last.to);
        self.knots.extend(fits.then_some(knot));
        fits
    }

    /// Beyond its knots it goes on at the rate between the outermost, and with only one at the same rate.
    pub(crate) fn at(&self, from: u64) -> u64 {
        let (Some(&first), Some(&last)) = (self.knots.first(), self.knots.last()) else { return from.min(LATEST) };
        let (base, before, after) = match self.knots.partition_point(|knot| knot.from <= from) {
            0 => (first, first, last),
            next if next == self.knots.len() => (last, first, last),
            next => (self.knots[next - 1], self.knots[next - 1], self.knots[next]),
        };
        let rate =
            if before == after { 1.0 } else { (after.to - before.to) as f64 / (after.from - before.from) as f64 };
        let distance = (from.abs_diff(base.from) as f64 * rate).round() as u64;
        if from < base.from { base.to.saturating_sub(distance) } else { base.to.saturating_add(distance).min(LATEST) }
    }
}

impl FromIterator<Knot> for Mapping {
    fn from_iter<I: IntoIterator<Item = Knot>>(knots: I) -> Self {
        let mut mapping = Self::default();
        knots.into_iter().for_each(|knot| _ = mapping.push(knot));
        mapping
    }
}
