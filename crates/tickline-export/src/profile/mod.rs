//! The sampled stacks, added up, for the tools that read profiles.

mod folded;
mod pprof;

pub use folded::is_folded_export;
use foldhash::HashMap;
pub use pprof::is_pprof_export;
use tickline_format::ThreadStack;
use tickline_timeline::{Cut, Interval, Timeline};

use crate::Job;

/// How often each thread was found with each stack.
pub struct Profile<'a> {
    timeline: &'a Timeline,
    /// By the process's name and the stack: the samples, and the nanoseconds that they stand for.
    counts: HashMap<(String, ThreadStack), (u64, u64)>,
}

impl<'a> Profile<'a> {
    /// Counts cover all samples, but say only in which few seconds they fell. So a cut that `is_exact` takes the samples that
    /// were kept with their times instead.
    pub fn new(job: &Job<'a>, is_exact: bool) -> Self {
        let window = job.cut.as_ref().map_or(Interval::ALL, Cut::window);
        let mut counts = HashMap::<_, (u64, u64)>::default();
        job.timeline.walk_stacks(|samples| {
            if samples.is_summary != is_exact
                && let count @ 1.. = samples.count_in(window)
                && let Some(stack) = samples.stack()
            {
                let total = counts.entry((samples.process.name.clone(), stack)).or_default();
                *total =
                    (total.0.saturating_add(count), total.1.saturating_add(count.saturating_mul(samples.period_ns)));
            }
        });
        Self { timeline: job.timeline, counts }
    }

    /// How many samples it has.
    pub fn samples(&self) -> u64 {
        self.counts.values().map(|&(count, _)| count).fold(0, u64::saturating_add)
    }
}
