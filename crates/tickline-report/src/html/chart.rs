//! What all charts share.

use super::prune;

/// How many parts the run is split into. Each keeps its extremes, so no peak is lost.
const BINS: usize = 600;
/// Enough for the name of a process with that of its host.
const MAX_LABEL_CHARS: usize = 160;

#[derive(Clone, Copy)]
pub(super) struct Bins {
    width_ns: u64,
}

impl Bins {
    pub(super) fn new(end: u64) -> Self {
        Self { width_ns: end / BINS as u64 + 1 }
    }

    pub(super) fn index(self, at: u64) -> usize {
        (at / self.width_ns).min(BINS as u64) as usize
    }
}

/// To the microsecond.
pub(super) fn seconds(ns: u64) -> f64 {
    (ns / 1000) as f64 / 1e6
}

pub(super) fn label(text: &str) -> String {
    prune::shortened(text, MAX_LABEL_CHARS)
}
