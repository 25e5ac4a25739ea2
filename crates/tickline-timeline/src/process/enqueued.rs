//! How long a thread ran beside the work that it had enqueued on devices.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::Interval;

/// How many pieces of a thread's work it remembers.
const MAX_PIECES: usize = 64;

/// The work that a thread has enqueued in spans that have ended.
#[derive(Default)]
pub(super) struct Enqueued {
    /// How long some was unfinished before `running`.
    total_ns: u64,
    /// From the end of the last such span until all is finished. The end may be the earlier.
    running: (u64, u64),
    latest: VecDeque<(Interval, Rc<str>)>,
}

impl Enqueued {
    /// How long, up to `at`, some was unfinished.
    pub(super) fn total_by(&self, at: u64) -> u64 {
        self.total_ns + at.min(self.running.1).saturating_sub(self.running.0)
    }

    /// The name of what ran longest in `time`.
    pub(super) fn longest_in(&self, time: Interval) -> Option<Rc<str>> {
        let pieces = self.latest.iter().filter(|(ran, _)| ran.end > time.start);
        pieces
            .max_by_key(|(ran, _)| ran.end.min(time.end).saturating_sub(ran.start.max(time.start)))
            .map(|(_, name)| Rc::clone(name))
    }

    pub(super) fn add(&mut self, at: u64, ran: Interval, name: &str) {
        self.total_ns = self.total_by(at);
        self.running = (at, ran.end.max(self.running.1));
        self.latest.truncate(MAX_PIECES - 1);
        self.latest.push_front((ran, name.into()));
    }
}
