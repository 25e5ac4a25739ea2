//! A limit on how often something is done.

/// Allows a burst, and then one thing each interval. Times are in any one unit.
#[derive(Clone, Copy, Default)]
pub(crate) struct RateLimit {
    /// When all that was done so far would have been, one interval apart.
    paid_off_at: u64,
}

impl RateLimit {
    pub(crate) const UNUSED: Self = Self { paid_off_at: 0 };

    #[inline]
    pub(crate) fn allows(self, now: u64, interval: u64, burst: u64) -> bool {
        self.paid_off_at <= now + (burst - 1) * interval
    }

    pub(crate) fn use_up(&mut self, now: u64, interval: u64, burst: u64) {
        self.paid_off_at = now + burst * interval;
    }

    #[inline]
    pub(crate) fn spend(&mut self, now: u64, interval: u64) {
        self.paid_off_at = self.paid_off_at.max(now) + interval;
    }
}
