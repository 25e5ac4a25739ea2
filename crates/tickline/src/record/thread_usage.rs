//! What a thread used during a step: CPU time, context switches and page faults.
//!
//! System calls are all the cost, so few are made. Steps that follow each other closely share a reading. A thread that has
//! not left its core since a recent reading needs no call to know its CPU time. Very short steps are metered only now and
//! then, and a long step among them from the last reading before it.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::rate_limit::RateLimit;
use crate::sys::{clock, thread};

/// Readings take no more than one part in so many of a thread's time, once it has used up `CREDIT_US` of that time.
const MAX_SHARE: u64 = 600;
const CREDIT_US: u64 = 200_000;
/// A reading that seems to take longer was interrupted.
const MAX_READING_US: u64 = 4;
/// A reading no older than this is as good as a new one.
const FRESH_US: u64 = 10;
/// A step this long is always metered.
const LONG_US: u64 = 1000;
/// A hypervisor can take a core away without a context switch, so CPU time is worked out for no longer than this.
const MAX_ESTIMATE_US: u64 = 2000;

/// 0 until the drain has measured it. It orders nothing.
static TICKS_IN_US: AtomicU64 = AtomicU64::new(0);

pub(crate) fn set_ticks_in_ns(rate: f64) {
    TICKS_IN_US.store(((rate * 1000.0).round() as u64).min(100_000), Relaxed);
}

/// Good enough for pacing even before it is measured.
#[inline]
pub(crate) fn ticks_in_us() -> u64 {
    Some(TICKS_IN_US.load(Relaxed)).filter(|&ticks| ticks != 0).unwrap_or(1000)
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    /// 0 before the thread's first.
    ticks: u64,
    cpu_ns: u64,
    /// When the system was last asked for the CPU time.
    asked_at: u64,
    /// Voluntary and involuntary switches, then minor and major faults.
    counts: [u64; 4],
}

/// Where a step began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Baseline {
    reading: Reading,
    ticks: u64,
    /// The thread could afford to meter it.
    is_metered: bool,
}

pub(crate) struct Meter {
    last: Cell<Reading>,
    rate_limit: Cell<RateLimit>,
}

impl Meter {
    const NO_READING: Reading = Reading { ticks: 0, cpu_ns: 0, asked_at: 0, counts: [0; 4] };

    pub(crate) const fn new() -> Self {
        Self { last: Cell::new(Self::NO_READING), rate_limit: Cell::new(RateLimit::UNUSED) }
    }

    /// For the child of a `fork`, whose counts start again.
    pub(crate) fn reset(&self) {
        self.last.set(Self::NO_READING);
        self.rate_limit.set(RateLimit::UNUSED);
    }

    pub(crate) fn begin(&self) -> Baseline {
        let (mut ticks, us) = (clock::ticks(), ticks_in_us());
        let is_metered = self.rate_limit.get().allows(ticks, CREDIT_US * us, 2);
        if is_metered && ticks.saturating_sub(self.last.get().ticks) > FRESH_US * us {
            ticks = self.read(ticks, us).ticks;
        }
        Baseline { reading: self.last.get(), ticks, is_metered }
    }

    /// The CPU time and the counts from `baseline` to `now`, if this step is metered.
    pub(crate) fn end(&self, baseline: &Baseline, now: u64) -> Option<[u64; 5]> {
        let (before, us) = (baseline.reading, ticks_in_us());
        let (age, length) = (baseline.ticks.saturating_sub(before.ticks), now.saturating_sub(baseline.ticks));
        if !baseline.is_metered && length < LONG_US * us {
            return None;
        }
        let after = self.read(now, us);
        // The thread was busy between the old reading and this step, or it could have afforded a new one.
        let cpu_ns = after.cpu_ns.saturating_sub(before.cpu_ns).saturating_sub(age.saturating_mul(1000) / us);
        let [a, b, c, d] = std::array::from_fn(|index| after.counts[index].saturating_sub(before.counts[index]));
        Some([cpu_ns, a, b, c, d])
    }

    #[inline(never)]
    fn read(&self, began: u64, us: u64) -> Reading {
        let (last, counts) = (self.last.get(), thread::counts());
        // A system that shows no fault keeps no counts.
        let stayed_on_core = counts[..2] == last.counts[..2] && counts[2] > 0;
        let is_recent = began.saturating_sub(last.asked_at) <= MAX_ESTIMATE_US * TICKS_IN_US.load(Relaxed);
        let asked = (!stayed_on_core || !is_recent).then(clock::thread_cpu_ns);
        let (ticks, mut rate_limit) = (clock::ticks(), self.rate_limit.get());
        let cpu_ns = asked.unwrap_or_else(|| last.cpu_ns + ticks.saturating_sub(last.ticks).saturating_mul(1000) / us);
        let reading = Reading { ticks, cpu_ns, asked_at: asked.map_or(last.asked_at, |_| ticks), counts };
        rate_limit.spend(ticks, MAX_SHARE * ticks.saturating_sub(began).min(MAX_READING_US * us));
        self.rate_limit.set(rate_limit);
        self.last.set(reading);
        reading
    }
}
