//! What the ring is built from. `tests/loom_ring.rs` replaces this module, so the model checker runs the shipped ring.

use std::ops::Range;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64};

pub(crate) use crate::sys::memory::Mapping;

/// 16 KiB: small enough for thousands of threads to hold one, large enough that taking one costs little a span.
pub(crate) const BLOCK_WORDS: u64 = 2048;

/// The end of each block is kept for closing records.
pub(crate) const TAIL_WORDS: u64 = 64;

/// Where the model checker looks for races on plain memory.
pub(crate) struct RaceCheck;

impl RaceCheck {
    pub(crate) fn new() -> Self {
        Self
    }

    #[inline]
    pub(crate) fn writing(&self, _words: Range<u64>) {}

    #[inline]
    pub(crate) fn reading(&self, _words: Range<u64>) {}
}
