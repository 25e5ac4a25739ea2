//! A stretch of time on a timeline.

/// Nanoseconds since [`Timeline::base_ns`](crate::Timeline::base_ns).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    /// No later than `end`.
    pub start: u64,
    /// Equal to `start` for a moment.
    pub end: u64,
}

impl Interval {
    /// All of time.
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    /// One with no length.
    pub fn moment(at: u64) -> Self {
        Self { start: at, end: at }
    }

    /// The least that covers both.
    pub fn and(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The length.
    pub fn duration(self) -> u64 {
        self.end - self.start
    }

    /// Whether the two have a moment in common.
    pub fn touches(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}
