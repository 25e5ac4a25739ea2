//! The pauses between steps.

/// A gap is slow if it is longer than twice the usual one, and this much more.
const MARGIN_NS: u64 = 15_000_000;

/// Follows how long an engine usually pauses between two steps.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    usual_ns: u64,
}

impl Gaps {
    /// What the latest gaps have taken.
    pub fn usual_ns(self) -> u64 {
        self.usual_ns
    }

    /// Beyond this a gap is slow.
    #[inline]
    pub fn limit_ns(self) -> u64 {
        2 * self.usual_ns + MARGIN_NS
    }

    /// One slow gap moves it little.
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.usual_ns = (7 * self.usual_ns + ns.min(self.limit_ns())) / 8;
    }
}
