//! The stretches of time whose samples are kept: sampled steps, slow steps and spans, and slow gaps between steps.

use std::ops::Range;

use crate::drain::thread::Thread;

/// Windows that are closer than this become one, so that very short steps do not make millions.
const MIN_APART_NS: u64 = 50_000;
/// Only so much of a gap is kept, since its thread may never run another step.
const MAX_GAP_NS: u64 = 10_000_000_000;
/// How long a window waits for a sampler that is late.
const PATIENCE_NS: u64 = 1_000_000_000;

/// A thread's pauses between its steps.
#[derive(Default)]
pub(in crate::drain) struct Gaps {
    /// In ticks.
    began: Option<u64>,
    lengths: tickline_judge::Gaps,
}

impl Gaps {
    pub(in crate::drain) fn begin(&mut self, ticks: u64) {
        self.began = Some(ticks);
    }

    /// `None` while the thread is in a step.
    pub(in crate::drain) fn began(&self) -> Option<u64> {
        self.began
    }
}

#[derive(Default)]
pub(in crate::drain) struct Windows {
    /// In ticks, as `min_apart` is.
    all: Vec<Range<u64>>,
    min_apart: u64,
    ticks_in_ns: f64,
}

impl Windows {
    pub(in crate::drain) fn set_rate(&mut self, ticks_in_ns: f64) {
        self.ticks_in_ns = ticks_in_ns;
        self.min_apart = self.ticks(MIN_APART_NS);
    }

    pub(super) fn ticks(&self, ns: u64) -> u64 {
        (ns as f64 * self.ticks_in_ns) as u64
    }

    pub(in crate::drain) fn add(&mut self, window: Range<u64>) {
        match self.all.last_mut() {
            Some(last) if window.start <= last.end + self.min_apart && last.start <= window.end + self.min_apart => {
                *last = last.start.min(window.start)..last.end.max(window.end);
            }
            _ => self.all.push(window),
        }
    }

    /// A step begins.
    pub(in crate::drain) fn end_gap(&mut self, gaps: &mut Gaps, ticks: u64) {
        let Some(began) = gaps.began.take() else { return };
        self.add_if_slow(began..ticks, gaps);
        gaps.lengths.add((ticks.saturating_sub(began) as f64 / self.ticks_in_ns) as u64);
    }

    fn add_if_slow(&mut self, gap: Range<u64>, gaps: &Gaps) {
        if gap.end.saturating_sub(gap.start) > self.ticks(gaps.lengths.limit_ns()) {
            self.add(gap.start..gap.end.min(gap.start + self.ticks(MAX_GAP_NS)));
        }
    }

    /// Adds the sampled steps and the slow gaps that have not ended, in case the process is killed in one.
    pub(super) fn add_open(&mut self, threads: &[Thread], now: u64) {
        for thread in threads.iter().filter(|thread| thread.runs_steps) {
            if let Some(step) = thread.stack.iter().find(|span| span.is_sampled_step()) {
                self.add(step.ticks..now);
            }
            if let Some(began) = thread.gaps.began {
                self.add_if_slow(began..now, &thread.gaps);
            }
        }
    }

    /// Makes it ready for `contains`, and returns where the first begins.
    pub(super) fn sort(&mut self) -> Option<u64> {
        self.all.sort_unstable_by_key(|window| window.start);
        for window in std::mem::take(&mut self.all) {
            self.add(window);
        }
        Some(self.all.first()?.start)
    }

    pub(super) fn contains(&self, ticks: u64) -> bool {
        self.all.get(self.all.partition_point(|window| window.end < ticks)).is_some_and(|window| window.start <= ticks)
    }

    /// No sample is still to come from before the ticks `heard_until`.
    pub(super) fn forget_before(&mut self, heard_until: u64, now: u64) {
        let settled = heard_until.min(now).max(now.saturating_sub(self.ticks(PATIENCE_NS)));
        self.all.retain_mut(|window| {
            window.start = window.start.max(settled);
            window.end > settled
        });
    }
}
