//! One clock in terms of another: straight lines between paired readings, each with its error.
//!
//! It serves the ticks that several copies of the library share, the clocks of devices, and those of other hosts.

/// Far above any real time, and low enough that sums of times cannot overflow.
pub(crate) const LATEST: u64 = 1 << 60;

/// Every error bound assumes that two clocks differ in rate by no more than this,
pub(crate) const MAX_DRIFT: f64 = 250e-6;
/// and that their rate stays this close to its mean.
pub(crate) const WANDER: f64 = 10e-6;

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
    pub(crate) fn delayed(&self, ns: u64) -> Self {
        self.knots.iter().map(|&knot| Knot { to: knot.to.saturating_add(ns), ..knot }).collect()
    }

    /// Returns `false`, and leaves it out, if it is not later than the last on both clocks.
    pub(crate) fn push(&mut self, knot: Knot) -> bool {
        let fits = knot.to <= LATEST && self.knots.last().is_none_or(|last| knot.from > last.from && knot.to > last.to);
        if fits {
            self.knots.push(knot);
        }
        fits
    }

    /// As `push`, but it drops an earlier knot that says less than the line past it does, as one that was interrupted does.
    pub(crate) fn refine(&mut self, knot: Knot) {
        while self.last().is_some_and(|last| knot.from > last.from && knot.to > last.to)
            && let [.., before, middle] = self.knots[..]
            && middle.error as f64 > before.error.max(knot.error) as f64 + WANDER * (knot.from - before.from) as f64
        {
            self.knots.pop();
        }
        self.push(knot);
    }

    pub(crate) fn is_straight(&self) -> bool {
        self.knots.len() <= 2
    }

    pub(crate) fn last(&self) -> Option<Knot> {
        self.knots.last().copied()
    }

    /// Drops knots from before `to`, now and then. The first stays, for the rate.
    pub(crate) fn forget_before(&mut self, to: u64) {
        let old = self.knots.partition_point(|knot| knot.to < to);
        if old > 2 + self.knots.len() / 2 {
            self.knots.drain(1..old - 1);
        }
    }

    /// How fast `to` runs beside `from` between the outermost knots, and the most that this is off by.
    pub(crate) fn rate(&self) -> Option<[f64; 2]> {
        let (first, last) = (self.knots.first()?, self.knots.last()?);
        let length = (last.from - first.from) as f64;
        let doubt = first.error.saturating_add(last.error) as f64 / length;
        (doubt < MAX_DRIFT).then(|| [(last.to - first.to) as f64 / length, doubt])
    }

    pub(crate) fn at(&self, from: u64) -> u64 {
        self.read(from).to
    }

    /// Beyond its knots it goes on at their rate or, if they do not tell that, at the same rate as `from`.
    pub(crate) fn read(&self, from: u64) -> Knot {
        let next = self.knots.partition_point(|knot| knot.from <= from);
        let (base, rate, error, doubt) =
            match (next.checked_sub(1).map(|index| self.knots[index]), self.knots.get(next).copied()) {
                (Some(before), Some(after)) => {
                    let nearer = if from - before.from <= after.from - from { before } else { after };
                    (
                        nearer,
                        (after.to - before.to) as f64 / (after.from - before.from) as f64,
                        before.error.max(after.error),
                        0.0,
                    )
                }
                (Some(outermost), None) | (None, Some(outermost)) => {
                    let [rate, doubt] = self.rate().unwrap_or([1.0, MAX_DRIFT]);
                    (outermost, rate, outermost.error, doubt)
                }
                (None, None) => (Knot::default(), 1.0, 0, 0.0),
            };
        let distance = from.abs_diff(base.from);
        let moved = distance.saturating_add_signed((distance as f64 * (rate - 1.0)).round() as i64);
        let to =
            if from < base.from { base.to.saturating_sub(moved) } else { base.to.saturating_add(moved).min(LATEST) };
        Knot { from, to, error: error.saturating_add((distance as f64 * (doubt + WANDER)).ceil() as u64) }
    }
}

impl FromIterator<Knot> for Mapping {
    fn from_iter<I: IntoIterator<Item = Knot>>(knots: I) -> Self {
        let mut mapping = Self::default();
        for knot in knots {
            mapping.push(knot);
        }
        mapping
    }
}
