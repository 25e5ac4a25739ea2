//! A request that is in flight. There may be millions, so it is small, and what only some have is on the heap.

use std::collections::VecDeque;

use super::lane::Lane;
use crate::limits::block_bytes;
use crate::{Arrival, Interval, StateKind};

/// What each token touches comes first.
#[derive(Default)]
#[repr(C)]
pub(super) struct Live {
    pub(super) slot: usize,
    pub(super) tokens: u64,
    /// From its first event to its latest.
    pub(super) time: Interval,
    pub(super) scheduled: Option<u64>,
    pub(super) id: Option<Box<str>>,
    pub(super) arrival: Option<Arrival>,
    pub(super) preempted_since: Option<u64>,
    /// Without the preemption that is open.
    pub(super) preempted_ns: u64,
    /// Set if its id has arrived again.
    pub(super) repeats: Option<Box<Repeats>>,
    /// Set if it is drawn.
    pub(super) lane: Option<Box<Lane>>,
}

/// The further arrivals of an id that is in flight.
#[derive(Default)]
pub(super) struct Repeats {
    /// Oldest first.
    pub(super) arrivals: VecDeque<Arrival>,
    /// They are known to be other requests. Otherwise two layers of a server may have marked the arrival of one.
    pub(super) are_duplicates: bool,
}

impl Live {
    /// The recorder cuts ids to 55 bytes.
    pub(super) const ID_BYTES: usize = block_bytes(55);
    /// Each further arrival, with the box that the first needs.
    pub(super) const REPEAT_BYTES: usize = block_bytes(size_of::<Repeats>()) + block_bytes(4 * size_of::<Arrival>());

    pub(super) fn is_duplicate(&self) -> bool {
        self.repeats.as_ref().is_some_and(|repeats| repeats.are_duplicates)
    }

    pub(super) fn enter_state(&mut self, name: &str) {
        let at = self.time.end;
        let kind = StateKind::of(name, self.tokens > 0);
        if kind == StateKind::Running {
            self.scheduled.get_or_insert(at);
        }
        if kind == StateKind::Preempted {
            self.preempted_since.get_or_insert(at);
        } else if let Some(since) = self.preempted_since.take() {
            self.preempted_ns += at - since;
        }
    }

    /// `start` is when a step began, and `named` when it named this request as a member.
    #[inline]
    pub(super) fn schedule(&mut self, start: u64, named: u64) {
        // A request that arrived during the step was taken in when it was named.
        let at = if start >= self.time.start { start } else { named };
        if self.scheduled.is_none_or(|earlier| at < earlier) {
            self.scheduled = Some(at);
        }
    }
}
