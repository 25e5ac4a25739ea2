//! What an export is of.

use tickline_timeline::chrome::IsStopped;
use tickline_timeline::{Cut, Timeline};

/// What to export. In each method, `progress` is as for [`Timeline::walk`].
pub struct Job<'a> {
    /// The captures.
    pub timeline: &'a Timeline,
    /// `None` for the whole.
    pub cut: Option<Cut>,
    /// The most that may be used. One process is read by one thread.
    pub threads: usize,
    /// It is asked now and then, and ends the work with [`Error::Stopped`](tickline_timeline::Error::Stopped).
    pub is_stopped: Option<IsStopped>,
}

impl Job<'_> {
    pub(crate) fn thread_count(&self) -> usize {
        self.threads.min(self.timeline.process_count()).max(1)
    }
}
