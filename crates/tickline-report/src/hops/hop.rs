//! The legs of one transfer.

use tickline_format::Leg;
use tickline_timeline::Interval;

/// What has been seen of one transfer.
#[derive(Default)]
pub(super) struct Hop {
    /// Each with its process. A stage may come in several pieces.
    pub(super) legs: Vec<(Leg, usize, Interval)>,
    pub(super) bytes: [u64; 2],
    /// The number of the step that sent it.
    pub(super) step: Option<u64>,
    /// The one that read the acknowledgement.
    pub(super) waiting_thread: u32,
}

impl Hop {
    pub(super) const MAX_LEGS: usize = 64;

    pub(super) fn find(&self, wanted: Leg) -> Option<(usize, Interval)> {
        self.legs.iter().find(|(leg, ..)| *leg == wanted).map(|&(_, process, time)| (process, time))
    }

    /// From the start of one leg to that of another.
    pub(super) fn between(&self, from: Leg, to: Leg) -> Option<Interval> {
        let (start, end) = (self.find(from)?.1.start, self.find(to)?.1.start);
        Some(Interval { start, end: end.max(start) })
    }
}
