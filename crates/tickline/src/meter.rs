//! What a thread used during a step: CPU time, context switches and page faults.
//!
//! A reading takes two system calls. Steps that follow each other closely share one, and very short steps are metered only
//! now and then. A long step among them still is, from the last reading before it.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::pace::Pace;
use crate::{clock, os};

/// On average a thread takes no more than one reading in this time.
const INTERVAL_US: u64 = 200;
const BURST: u64 = 1000;
/// A reading no older than this is as good as a new one.
const FRESH_US: u64 = 2;
/// Beside a step this long, the age of any reading is small.
const LONG_US: u64 = 1000;

/// A first guess that the drain corrects. It only paces the readings, and orders nothing.
static TICKS_IN_US: AtomicU64 = AtomicU64::new(1000);

pub(crate) fn set_ticks_in_ns(rate: f64) {
    TICKS_IN_US.store(((rate * 1000.0) as u64).clamp(1, 100_000), Relaxed);
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    /// 0 before the thread's first.
    ticks: u64,
    cpu_ns: u64,
    /// Voluntary and involuntary switches, then minor and major faults.
    counts: [u64; 4],
}

/// Where a step began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Baseline {
    reading: Reading,
    ticks: u64,
}

pub(crate) struct Meter {
    last: Cell<Reading>,
    pace: Cell<Pace>,
}

impl Meter {
    const NO_READING: Reading = Reading { ticks: 0, cpu_ns: 0, counts: [0; 4] };

    pub(crate) const fn new() -> Self {
        Self { last: Cell::new(Self::NO_READING), pace: Cell::new(Pace::UNUSED) }
    }

    /// For the child of a `fork`, whose counts start again.
    pub(crate) fn reset(&self) {
        self.last.set(Self::NO_READING);
        self.pace.set(Pace::UNUSED);
    }

    pub(crate) fn begin(&self) -> Baseline {
        let (mut ticks, us) = (clock::ticks(), TICKS_IN_US.load(Relaxed));
        if ticks.saturating_sub(self.last.get().ticks) > FRESH_US * us
            && self.pace.get().allows(ticks, INTERVAL_US * us, BURST)
        {
            ticks = self.read(us).ticks;
        }
        Baseline { reading: self.last.get(), ticks }
    }

    /// The CPU time and the counts from `baseline` to `now`, if this step is metered.
    pub(crate) fn end(&self, baseline: &Baseline, now: u64) -> Option<[u64; 5]> {
        let (before, us) = (baseline.reading, TICKS_IN_US.load(Relaxed));
        let age = baseline.ticks.saturating_sub(before.ticks);
        let is_long = now.saturating_sub(baseline.ticks) >= LONG_US * us;
        if !is_long && !self.pace.get().allows(now, INTERVAL_US * us, BURST) {
            return None;
        }
        let after = self.read(us);
        // A thread with short steps was busy between the old reading and this step.
        let cpu_ns = after.cpu_ns.saturating_sub(before.cpu_ns).saturating_sub(age.saturating_mul(1000) / us);
        let [a, b, c, d] = std::array::from_fn(|index| after.counts[index].saturating_sub(before.counts[index]));
        (age <= if is_long { LONG_US } else { FRESH_US } * us).then_some([cpu_ns, a, b, c, d])
    }

    #[inline(never)]
    fn read(&self, us: u64) -> Reading {
        let (cpu_ns, counts) = (clock::system_ns(libc::CLOCK_THREAD_CPUTIME_ID), os::thread_counts());
        let (reading, mut pace) = (Reading { ticks: clock::ticks(), cpu_ns, counts }, self.pace.get());
        pace.spend(reading.ticks, INTERVAL_US * us);
        self.pace.set(pace);
        self.last.set(reading);
        reading
    }
}
