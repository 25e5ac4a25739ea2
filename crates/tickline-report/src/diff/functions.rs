//! The functions that take more of a step's time than they did, by the samples of stacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tickline_format::Frame;

const MAX_FUNCTIONS: usize = 5;
/// Growth counts if it is this share of a step, and so many standard deviations of the counts of samples.
const LEAST_SHARE: f64 = 0.02;
const CERTAINTY: f64 = 3.0;

/// The samples of some steps of one run.
#[derive(Default)]
pub(super) struct Profile {
    pub(super) functions: BTreeMap<Arc<str>, (Arc<Frame>, u64)>,
    /// The mean length of a step, without its waits for the CPU.
    pub(super) step_ms: f64,
}

/// Its times are for a step with the first run's work.
#[derive(Serialize)]
pub(super) struct FunctionRow {
    pub(super) function: String,
    pub(super) location: String,
    pub(super) before_ms: f64,
    pub(super) after_ms: f64,
}

/// The most grown first. `step_change` is how much longer steps take for the same work, where 0.1 is a tenth.
pub(super) fn grown([before, after]: [&Profile; 2], step_change: f64) -> Vec<FunctionRow> {
    let total = |profile: &Profile| profile.functions.values().map(|(_, count)| *count as f64).sum::<f64>();
    let totals = [before, after].map(total);
    if totals[0] == 0.0 {
        return Vec::new();
    }
    let sample_ms = [before.step_ms / totals[0], before.step_ms * (1.0 + step_change) / totals[1]];
    let row = |(name, (frame, count)): (&Arc<str>, &(Arc<Frame>, u64))| {
        let counts = [before.functions.get(name).map_or(0, |(_, count)| *count) as f64, *count as f64];
        let [before_ms, after_ms] = [0, 1].map(|side| counts[side] * sample_ms[side]);
        let variance =
            |side: usize| (counts[side] * (1.0 - counts[side] / totals[side])).max(1.0) * sample_ms[side].powi(2);
        let chance = CERTAINTY * (variance(0) + variance(1)).sqrt();
        (after_ms - before_ms >= chance.max(LEAST_SHARE * before.step_ms)).then(|| FunctionRow {
            function: name.to_string(),
            location: frame.location(),
            before_ms,
            after_ms,
        })
    };
    let mut rows: Vec<_> = after.functions.iter().filter_map(row).collect();
    rows.sort_by(|a, b| (b.after_ms - b.before_ms).total_cmp(&(a.after_ms - a.before_ms)));
    rows.truncate(MAX_FUNCTIONS);
    rows
}
