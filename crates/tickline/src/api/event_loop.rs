//! Records that an event loop was kept from its other tasks.

use crate::record::entry::Kind;
use crate::record::local::{Priority, local};
use crate::record::thread_usage::ticks_in_us;

/// A loop that is held up for longer is blocked.
const BLOCKED_US: u64 = 50_000;

#[inline(always)]
pub(super) fn blocked_ticks() -> u64 {
    BLOCKED_US * ticks_in_us()
}

/// `task` is the span of the future that held it up, or 0.
#[cold]
#[inline(never)]
pub(super) fn record_blocked(since: u64, now: u64, task: u64) {
    local().words(Priority::Closing, Kind::LoopBlocked, 0, now, [since, task]);
}

/// For a binding that watches this thread's event loop with a timer, which has just fired so late.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn timer_was_late(by: std::time::Duration) {
    let (ticks, now) = ((by.as_micros() as u64).saturating_mul(ticks_in_us()), crate::sys::clock::ticks());
    if ticks > blocked_ticks() && super::gate::is_recording() {
        record_blocked(now.saturating_sub(ticks), now, 0);
    }
}
