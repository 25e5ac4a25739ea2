//! Ticks to nanoseconds, along the readings that the chunks carry.

use tickline_format::Reading;

/// Far above any real time, and low enough that sums of times cannot overflow.
const LATEST: u64 = 1 << 60;

#[derive(Clone, Copy)]
struct Point {
    ticks: u64,
    ns: u64,
}

/// A straight line through two points.
#[derive(Clone, Copy)]
struct Line {
    from: Point,
    /// Nanoseconds a tick, times 2^48.
    slope: u64,
}

impl Line {
    const SHIFT: u32 = 48;

    fn between(from: Point, to: Point) -> Self {
        let slope = (u128::from(to.ns - from.ns) << Self::SHIFT).checked_div((to.ticks - from.ticks).into());
        Self { from, slope: slope.unwrap_or(0).try_into().unwrap_or(u64::MAX) }
    }

    #[inline(always)]
    fn length(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.slope)) >> Self::SHIFT).min(LATEST.into()) as u64
    }

    #[inline(always)]
    fn at(self, ticks: u64) -> u64 {
        self.from.ns + self.length(ticks.saturating_sub(self.from.ticks))
    }
}

/// Readings are milliseconds apart, so the mapping follows the system's clock as that is slewed.
pub(crate) struct Clock {
    origin: Point,
    origin_monotonic_ns: u64,
    latest: Point,
    /// From the reading before the latest, to the latest.
    recent: Line,
    /// From the origin to the start of `recent`.
    earlier: Line,
}

impl Clock {
    /// `origin` is at `origin_ns` on the timeline.
    pub(crate) fn new(origin: Reading, origin_ns: u64) -> Self {
        let point = Point { ticks: origin.ticks, ns: origin_ns.min(LATEST) };
        let flat = Line::between(point, point);
        Self { origin: point, origin_monotonic_ns: origin.monotonic_ns, latest: point, recent: flat, earlier: flat }
    }

    pub(crate) fn learn(&mut self, reading: Reading) {
        let since_origin = reading.monotonic_ns.saturating_sub(self.origin_monotonic_ns).min(LATEST);
        let point = Point { ticks: reading.ticks, ns: self.origin.ns + since_origin };
        if point.ticks > self.latest.ticks && point.ns > self.latest.ns {
            self.earlier = Line::between(self.origin, self.latest);
            self.recent = Line::between(self.latest, point);
            self.latest = point;
        }
    }

    /// The time of the latest reading.
    pub(crate) fn now(&self) -> u64 {
        self.latest.ns
    }

    #[inline(always)]
    pub(crate) fn at(&self, ticks: u64) -> u64 {
        if ticks >= self.recent.from.ticks { self.recent.at(ticks) } else { self.earlier.at(ticks) }
    }

    /// For a sum of lengths that lie anywhere in the capture.
    pub(crate) fn length(&self, ticks: u64) -> u64 {
        let is_longer = self.recent.from.ticks - self.origin.ticks > self.latest.ticks - self.recent.from.ticks;
        if is_longer { self.earlier } else { self.recent }.length(ticks)
    }
}
