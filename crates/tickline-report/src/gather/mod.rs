//! What the sinks that make a walk of their own have in common.

mod by_name;
mod step_join;

pub(crate) use by_name::{ByName, SpanName};
pub(crate) use step_join::StepJoin;
use tickline_timeline::{Error, Outcome, Slice, Timeline};

use crate::Warmup;

/// By run, the end of the warm-up.
pub(crate) struct Since(Vec<u64>);

impl Since {
    /// Reads the timeline, if there is a warm-up.
    pub(crate) fn new(timeline: &Timeline, steps: u64, progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut warmup = Warmup { steps, ..Warmup::default() };
        if steps > 0 {
            timeline.walk(&mut warmup, progress)?;
        }
        Ok(Self(warmup.ends))
    }

    pub(crate) fn covers(&self, run: usize, at: u64) -> bool {
        self.0.get(run).is_none_or(|&since| at >= since)
    }

    /// Whether it is a whole span after the warm-up, and a fair sample of its kind.
    pub(crate) fn admits(&self, slice: &Slice<'_>) -> bool {
        slice.outcome == Outcome::Ended
            && (!slice.is_derived() || slice.on_device.is_some())
            && (!slice.is_in_kept_step || slice.as_step().is_some())
            && self.covers(slice.process.run, slice.time.start)
    }
}
