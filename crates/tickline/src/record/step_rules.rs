//! The settings that each step needs, and its count against `profiler_step_num`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::step_context::Inside;

/// Stores are ordered by the gates, which open after them.
#[derive(Default)]
pub(crate) struct StepRules {
    every: AtomicU64,
    keeps_slow: AtomicBool,
    /// 0 for none.
    limit: AtomicU64,
    /// Serials are never used again, so a step of an earlier capture cannot count in this one.
    last_serial: AtomicU64,
    last_serial_before: AtomicU64,
    ended: AtomicU64,
}

impl StepRules {
    pub(crate) fn follow(&self, every: u64, keeps_slow: bool, limit: u64, is_fresh_start: bool) {
        self.keeps_slow.store(keeps_slow, Relaxed);
        self.every.store(every, Relaxed);
        if self.limit.swap(limit, Relaxed) != limit || is_fresh_start {
            self.last_serial_before.store(self.last_serial.load(Relaxed), Relaxed);
            self.ended.store(0, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn inside_of(&self, number: u64) -> Inside {
        match self.every.load(Relaxed) {
            every if every == 1 || number.is_multiple_of(every) => Inside::Recorded,
            _ if self.keeps_slow.load(Relaxed) => Inside::TailSampled,
            _ => Inside::LeftOut,
        }
    }

    /// Returns the step's serial for `count_end`, which is 0 without a limit, or `None` past the limit.
    #[inline]
    pub(crate) fn admit(&self) -> Option<u64> {
        let limit = self.limit.load(Relaxed);
        if limit == 0 {
            return Some(0);
        }
        let serial = self.last_serial.fetch_add(1, Relaxed) + 1;
        (serial.saturating_sub(self.last_serial_before.load(Relaxed)) <= limit).then_some(serial)
    }

    pub(crate) fn count_end(&self, serial: u64) {
        if (self.last_serial_before.load(Relaxed) + 1..=self.last_serial.load(Relaxed)).contains(&serial) {
            // Release pairs with the Acquire in `limit_is_reached`.
            self.ended.fetch_add(1, Release);
        }
    }

    /// Counts the limit as reached, unless a step has begun.
    pub(crate) fn reach_limit_if_unused(&self) {
        if !self.has_counted() {
            self.ended.store(self.limit.load(Relaxed), Relaxed);
        }
    }

    /// Whether a step has begun that counts against the limit.
    pub(crate) fn has_counted(&self) -> bool {
        self.last_serial.load(Relaxed) != self.last_serial_before.load(Relaxed)
    }

    pub(crate) fn limit_is_reached(&self) -> bool {
        // Acquire pairs with the Release in `count_end`: the last step's end is in its ring.
        (1..=self.ended.load(Acquire)).contains(&self.limit.load(Relaxed))
    }
}
