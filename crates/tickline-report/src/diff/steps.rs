//! What a step says about the conditions of the spans in it.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use tickline_timeline::Slice;

use super::series::Work;
use crate::usage::ThreadUsage;

/// Sizes that agree in so many leading bits count as equal.
const SIZE_BITS: u32 = 5;

pub(super) fn work_of(step: &Slice<'_>) -> Work {
    let field = |name| step.fields().find(|&(key, _)| key == name)?.1.as_f64().map(|number| number as u64);
    let size = field("batch_size").unwrap_or(step.batch.size.into());
    let tokens = field("scheduled_tokens").unwrap_or(step.batch.tokens);
    let rounded = |size: u64| size & u64::MAX << (u64::BITS - size.leading_zeros()).saturating_sub(SIZE_BITS);
    FixedState::default().hash_one((step.name(), rounded(size), rounded(tokens))) as Work
}

/// How much longer steps took because other threads had their CPU.
#[derive(Default)]
pub(super) struct Contention {
    metered_ns: f64,
    lost_ns: f64,
}

impl Contention {
    pub(super) fn add(&mut self, step: &Slice<'_>) {
        let usage = ThreadUsage::from(step.usage);
        let Some(cpu_ns) = usage.cpu_ns else { return };
        self.metered_ns += step.time.duration() as f64;
        // A step that slept as well may have been off the CPU by its own choice.
        if usage.involuntary_switches > Some(0) && usage.voluntary_switches == Some(0) {
            self.lost_ns += step.time.duration().saturating_sub(cpu_ns) as f64;
        }
    }

    /// 1 if they lost nothing.
    pub(super) fn stretch(&self) -> f64 {
        1.0 + self.lost_ns / (self.metered_ns - self.lost_ns).max(1.0)
    }
}
