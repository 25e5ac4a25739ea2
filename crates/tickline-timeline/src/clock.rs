//! Ticks to nanoseconds, along the readings that the chunks carry.

use std::sync::Arc;

use tickline_format::Reading;

use crate::mapping::{LATEST, Mapping};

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
    /// From the host's monotonic time to the timeline's.
    host: Arc<Mapping>,
    /// From ticks to the timeline's time. Where a process has several copies of the library, each one's own readings
    /// would put its spans some nanoseconds beside those of the others.
    shared: Option<Arc<Mapping>>,
    origin: Point,
    latest: Point,
    /// From the reading before the latest, to the latest.
    recent: Line,
    /// From the origin to the start of `recent`.
    earlier: Line,
    /// `recent` holds from these ticks on.
    recent_since: u64,
}

impl Clock {
    pub(crate) fn new(origin: Reading, host: Arc<Mapping>, shared: Option<Arc<Mapping>>) -> Self {
        let point = Point { ticks: origin.ticks, ns: host.at(origin.monotonic_ns) };
        let flat = Line::between(point, point);
        Self { host, shared, origin: point, latest: point, recent: flat, earlier: flat, recent_since: u64::MAX }
    }

    pub(crate) fn learn(&mut self, reading: Reading) {
        let point = Point { ticks: reading.ticks, ns: self.host.at(reading.monotonic_ns) };
        if point.ticks > self.latest.ticks && point.ns > self.latest.ns {
            self.earlier = Line::between(self.origin, self.latest);
            self.recent = Line::between(self.latest, point);
            self.recent_since = if self.shared.is_some() { u64::MAX } else { self.latest.ticks };
            self.latest = point;
        }
    }

    pub(crate) fn host(&self) -> &Mapping {
        &self.host
    }

    /// The time of the latest reading.
    pub(crate) fn now(&self) -> u64 {
        self.latest.ns
    }

    #[inline(always)]
    pub(crate) fn at(&self, ticks: u64) -> u64 {
        if ticks >= self.recent_since { self.recent.at(ticks) } else { self.at_other(ticks) }
    }

    #[inline(never)]
    fn at_other(&self, ticks: u64) -> u64 {
        self.shared.as_ref().map_or_else(|| self.earlier.at(ticks), |shared| shared.at(ticks))
    }

    /// For a sum of lengths that lie anywhere in the capture.
    pub(crate) fn length(&self, ticks: u64) -> u64 {
        let is_longer = self.recent.from.ticks - self.origin.ticks > self.latest.ticks - self.recent.from.ticks;
        if is_longer { self.earlier } else { self.recent }.length(ticks)
    }
}
