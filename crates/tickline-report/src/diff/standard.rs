//! What a change has to be, to count as the program's and not the machine's.

use serde::Serialize;

use super::shift::Shift;
use super::side::{Measured, Side};

/// Two runs of one program differ by this much without a cause, however steady each is.
const LEAST_CHANGE: f64 = 0.05;
/// The machine is not held to account for less.
const NEGLIGIBLE: f64 = 0.025;
/// A change counts if it adds or saves this share of the work, or for a serving metric of the requests' time.
const LEAST_EFFECT: f64 = 0.005;
/// Small spans swing the most when other threads empty the caches.
const LEAST_EFFECT_WHEN_BUSY: f64 = 0.02;
/// Most spans that are shorter than this run without losing the CPU, however busy the machine is.
const TIME_SLICE_NS: f64 = 1e6;
/// Some code suffers this much more from a slow machine than other code.
const UNEVENNESS: f64 = 1.5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Slower,
    Faster,
    New,
    Gone,
    /// No more than the machine accounts for.
    Machine,
    /// Beyond noise, and too little time to matter.
    Minor,
    Noise,
    TooFew,
}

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
        let excuse: f64 = excuses.filter(|factor| (factor - 1.0).abs() > NEGLIGIBLE).product();

        let least_change = self.fail_over.unwrap_or(LEAST_CHANGE).min(LEAST_CHANGE);
        let reaches = |limit: f64, excuse: f64| {
            let [low, change, high] = [bounds[0], shift.change, bounds[1]].map(|change| (1.0 + change) / excuse - 1.0);
            // In whole percents, as it is printed.
            (100.0 * change.abs()).round() / 100.0 >= limit && if is_slower { low > 0.0 } else { high < 0.0 }
        };
        // Other threads empty caches and delay wake-ups, for most values and not for all.
        let spares_fastest = shift.floor_change / shift.change < 0.5;
        let is_disturbed = self.is_busy() && (spares_fastest || effect.abs() < LEAST_EFFECT_WHEN_BUSY);
        if !reaches(least_change, 1.0) {
            (Verdict::Noise, false)
        } else if effect.abs() < LEAST_EFFECT {
            (Verdict::Minor, false)
        } else if is_disturbed || !reaches(least_change, excuse) {
            (Verdict::Machine, false)
        } else if is_slower {
            (Verdict::Slower, self.fail_over.is_some_and(|limit| reaches(limit, excuse)))
        } else {
            (Verdict::Faster, false)
        }
    }

    fn is_busy(self) -> bool {
        self.stretches.iter().any(|stretch| stretch - 1.0 > NEGLIGIBLE)
    }

    pub(super) fn notes(self) -> Vec<String> {
        let [before, after, drift] = [self.stretches[0], self.stretches[1], self.drift].map(|factor| factor - 1.0);
        let busy = self.is_busy().then(|| {
            let [before, after] = [100.0 * before, 100.0 * after];
            format!(
                "The machine was busy: waits for the CPU made steps {before:.0}% longer in A, and {after:.0}% in B."
            )
        });
        let drifted = (drift.abs() > NEGLIGIBLE).then(|| {
            format!(
                "The two heaviest spans moved together, on a restless machine: up to {:+.0}% is put down to it.",
                100.0 * drift
            )
        });
        busy.into_iter().chain(drifted).collect()
    }
}

/// A machine whose clock or neighbours change slows all code alike, for seconds on end. So does a worse compiler flag, but
/// it neither swings nor takes the CPU away. The drift is what the two heaviest spans share of their change, as far as the
/// runs show such unrest.
fn drift([before, after]: [&Side; 2]) -> Option<f64> {
    let shift = |name| Shift::new([&before.spans.get(name)?.series, &after.spans.get(name)?.series]);
    let [first, second] = &before.heaviest[..] else { return None };
    let shifts = [shift(first)?, shift(second)?];
    let [first, second] = shifts.map(|shift| shift.change.ln_1p());
    let shared = first.abs().min(second.abs());
    let unrest = (shifts[0].swing.min(shifts[1].swing) * before.stretch.max(after.stretch)).ln();
    (first * second > 0.0 && shared > NEGLIGIBLE).then(|| (UNEVENNESS * shared).min(unrest).copysign(first).exp())
}
