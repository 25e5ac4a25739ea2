//! Ticks to nanoseconds, along the readings that the chunks carry.

use std::cell::Cell;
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

    #[inline]
    fn length(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.slope)) >> Self::SHIFT).min(LATEST.into()) as u64
    }

    #[inline]
    fn at(self, ticks: u64) -> u64 {
        self.from.ns + self.length(ticks.saturating_sub(self.from.ticks))
    }
}

/// Where the mapping bends, it is taken to be straight for this many ticks at a time.
const PIECE_TICKS: u64 = 1 << 16;

/// Readings are milliseconds apart, so the mapping follows the system's clock as that is slewed.
#[derive(Clone)]
pub(crate) struct Clock {
    /// From the host's monotonic time to the timeline's.
    host: Arc<Mapping>,
    /// From ticks to monotonic time. Where a process has several copies of the library, each one's own readings would put
    /// its spans some nanoseconds beside those of the others.
    shared: Option<Arc<Mapping>>,
    /// These four are in monotonic time.
    origin: Point,
    latest: Point,
    /// From the reading before the latest, to the latest.
    recent: Line,
    /// From the origin to the start of `recent`.
    earlier: Line,
    /// All the way to the timeline's time, and for how many ticks that holds.
    piece: Cell<(Line, u64)>,
    now: u64,
}

impl Clock {
    pub(crate) fn new(origin: Reading, host: Arc<Mapping>, shared: Option<Arc<Mapping>>) -> Self {
        let point = Point { ticks: origin.ticks, ns: origin.monotonic_ns.min(LATEST) };
        let (flat, now) = (Line::between(point, point), host.at(point.ns));
        Self {
            host,
            shared,
            origin: point,
            latest: point,
            recent: flat,
            earlier: flat,
            piece: Cell::new((flat, 0)),
            now,
        }
    }

    pub(crate) fn learn(&mut self, reading: Reading) {
        let point = Point { ticks: reading.ticks, ns: reading.monotonic_ns.min(LATEST) };
        if point.ticks > self.latest.ticks && point.ns > self.latest.ns {
            self.earlier = Line::between(self.origin, self.latest);
            self.recent = Line::between(self.latest, point);
            let from = Point { ns: self.now, ..self.latest };
            self.latest = point;
            self.now = self.host.at(point.ns).max(self.now);
            let length = if self.is_straight() { u64::MAX - from.ticks } else { 0 };
            self.piece.set((Line::between(from, Point { ns: self.now, ..point }), length));
        }
    }

    fn is_straight(&self) -> bool {
        self.shared.is_none() && self.host.is_straight()
    }

    pub(crate) fn host(&self) -> &Mapping {
        &self.host
    }

    /// The time of the latest reading.
    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    #[inline]
    pub(crate) fn at(&self, ticks: u64) -> u64 {
        let (line, length) = self.piece.get();
        if ticks.wrapping_sub(line.from.ticks) < length { line.at(ticks) } else { self.at_other(ticks) }
    }

    #[inline(never)]
    fn at_other(&self, ticks: u64) -> u64 {
        let exact = |ticks| {
            let own = || if ticks >= self.recent.from.ticks { self.recent.at(ticks) } else { self.earlier.at(ticks) };
            self.host.at(self.shared.as_ref().map_or_else(own, |shared| shared.at(ticks)))
        };
        if self.is_straight() {
            return exact(ticks);
        }
        // The pieces are the same for every copy. Only a capture's own first one starts at its origin.
        let (start, end) = (ticks - ticks % PIECE_TICKS, (ticks | (PIECE_TICKS - 1)).saturating_add(1));
        let start = if self.shared.is_some() { start } else { start.max(self.origin.ticks.min(ticks)) };
        let from = Point { ticks: start, ns: exact(start) };
        let line = Line::between(from, Point { ticks: end, ns: exact(end).max(from.ns) });
        self.piece.set((line, end - start));
        line.at(ticks)
    }

    /// For a sum of lengths that lie anywhere in the capture.
    pub(crate) fn length(&self, ticks: u64) -> u64 {
        let is_longer = self.recent.from.ticks - self.origin.ticks > self.latest.ticks - self.recent.from.ticks;
        if is_longer { self.earlier } else { self.recent }.length(ticks)
    }
}
