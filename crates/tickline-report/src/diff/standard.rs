//! What a change has to be, to count as the program's and not the machine's.

use super::Verdict;
use super::series::Series;
use super::shift::Shift;
use super::side::{Measured, Side};

/// Two runs of one program differ by this much without a cause, however steady each is.
const LEAST_CHANGE: f64 = 0.05;
/// A change counts if it adds or saves this share of the work, or for a serving metric of the requests' time.
const LEAST_EFFECT: f64 = 0.005;
/// Most spans that are shorter than this run without losing the CPU, however busy the machine is.
const TIME_SLICE_NS: f64 = 1e6;
/// Some code suffers this much more from a slow machine than other code.
const UNEVENNESS: f64 = 1.5;

#[derive(Clone, Copy)]
pub(super) struct Standard {
    fail_over: Option<f64>,
    /// The factors by which waits for the CPU lengthened each run's steps.
    stretches: [f64; 2],
    /// The factor by which the machine seems slower in the second run.
    drift: f64,
}

impl Standard {
    pub(super) fn new(sides: [&Side; 2], fail_over: Option<f64>) -> Self {
        Self { fail_over, stretches: sides.map(|side| side.stretch), drift: drift(sides).unwrap_or(1.0) }
    }

    /// The verdict, and whether it reaches the limit.
    pub(super) fn judge(self, sides: [&Measured; 2], shift: Shift, effect: f64) -> (Verdict, bool) {
        let Some(bounds) = shift.bounds else { return (Verdict::TooFew, false) };
        let is_slower = shift.change > 0.0;
        let is_long = sides.iter().any(|side| side.is_mean || side.series.median_ns() > Some(TIME_SLICE_NS));
        let stretch = if is_long { self.stretches[1] / self.stretches[0] } else { 1.0 };
        // The machine may excuse a change, and never makes one larger.
        let excuses = [stretch, self.drift].into_iter().filter(|&factor| (factor > 1.0) == is_slower);
        let excuse: f64 = excuses.filter(|factor| (factor - 1.0).abs() > LEAST_CHANGE / 2.0).product();

        let least_change = self.fail_over.unwrap_or(LEAST_CHANGE).min(LEAST_CHANGE);
        let reaches = |limit: f64, excuse: f64| {
            let [low, change, high] = [bounds[0], shift.change, bounds[1]].map(|change| (1.0 + change) / excuse - 1.0);
            // In whole percents, as it is printed.
            (100.0 * change.abs()).round() / 100.0 >= limit && if is_slower { low > 0.0 } else { high < 0.0 }
        };
        match () {
            () if !reaches(least_change, 1.0) => (Verdict::Noise, false),
            () if effect.abs() < LEAST_EFFECT => (Verdict::Minor, false),
            () if !reaches(least_change, excuse) => (Verdict::Machine, false),
            () if is_slower => (Verdict::Slower, self.fail_over.is_some_and(|limit| reaches(limit, excuse))),
            () => (Verdict::Faster, false),
        }
    }

    pub(super) fn notes(self) -> Vec<String> {
        let [before, after, drift] = [self.stretches[0], self.stretches[1], self.drift].map(|factor| factor - 1.0);
        let busy = (before.max(after) > LEAST_CHANGE / 2.0).then(|| {
            let [before, after] = [100.0 * before, 100.0 * after];
            format!(
                "The machine was busy: waits for the CPU made steps {before:.0}% longer in A, and {after:.0}% in B."
            )
        });
        let drifted = (drift.abs() > LEAST_CHANGE / 2.0).then(|| {
            format!(
                "The two heaviest spans moved together, and speed swung within a run: up to {:+.0}% is put down to the machine.",
100.0 * drift
            )
        });
        busy.into_iter().chain(drifted).collect()
    }
}

/// A machine whose clock or neighbours change slows all code alike, for seconds on end. So does a worse compiler flag, but
/// without swings. The drift is what the two heaviest spans share of their change, up to the swing inside a run.
fn drift([before, after]: [&Side; 2]) -> Option<f64> {
    let measure = |name| {
        let levels = Series::levels([&before.spans.get(name)?.series, &after.spans.get(name)?.series]);
        let swing =
            |run: &Vec<f64>| run.iter().fold(0.0, |a, &b| b.max(a)) / run.iter().fold(f64::MAX, |a, &b| b.min(a));
        Some((Shift::new(&levels)?.change.ln_1p(), swing(&levels[0]).max(swing(&levels[1])).ln()))
    };
    let [first, second] = &before.heaviest[..] else { return None };
    let ((first, first_swing), (second, second_swing)) = (measure(first)?, measure(second)?);
    let shared = (UNEVENNESS * first.abs().min(second.abs())).min(first_swing).min(second_swing);
    (first * second > 0.0 && first.abs().min(second.abs()) > LEAST_CHANGE / 2.0).then(|| shared.copysign(first).exp())
}
