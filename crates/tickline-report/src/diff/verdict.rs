//! What a change has to be, to count as the program's.

use serde::Serialize;

use super::shift::Shift;

/// Two runs of one program differ by this much without a cause, however steady each is.
const LEAST_CHANGE: f64 = 0.05;
/// A change counts if it adds or saves this share of the work, or for a serving metric of the requests' time.
const LEAST_EFFECT: f64 = 0.01;
/// Without a limit, a row is unclear if a change of this size cannot be ruled out.
const DOUBTFUL_CHANGE: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Slower,
    Faster,
    New,
    Gone,
    /// It may be slower by more than the limit, or not at all.
    Unclear,
    /// Measured waits for the CPU account for it.
    Machine,
    /// Beyond noise, and too little time to matter.
    Minor,
    Noise,
    TooFew,
}

/// What is known of one row.
pub(super) struct Evidence {
    /// Without the waits for the CPU.
    pub(super) own: Shift,
    pub(super) with_waits: Shift,
    /// The runs had enough work in common to be compared at equal work.
    pub(super) is_like_for_like: bool,
    /// The row's share of the first run's time.
    pub(super) share: f64,
}

impl Evidence {
    /// The verdict, and whether it reaches the limit.
    pub(super) fn judge(&self, fail_over: Option<f64>) -> (Verdict, bool) {
        let Some([_, high]) = self.own.bounds else { return (Verdict::TooFew, false) };
        let least_change = fail_over.unwrap_or(LEAST_CHANGE).min(LEAST_CHANGE);
        let matters = |change: f64| self.share * change.abs() >= LEAST_EFFECT;
        let verdict = if !reaches(self.own, least_change) {
            if high >= fail_over.unwrap_or(DOUBTFUL_CHANGE) && matters(high) {
                Verdict::Unclear
            } else if reaches(self.with_waits, least_change) {
                Verdict::Machine
            } else {
                Verdict::Noise
            }
        } else if !matters(self.own.change) {
            Verdict::Minor
        } else if !self.is_like_for_like {
            Verdict::Unclear
        } else if self.own.change > 0.0 {
            Verdict::Slower
        } else {
            Verdict::Faster
        };
        (verdict, verdict == Verdict::Slower && fail_over.is_some_and(|limit| reaches(self.own, limit)))
    }
}

/// Whether a shift is beyond noise, and of at least this size in whole percents, as it is printed.
fn reaches(shift: Shift, size: f64) -> bool {
    let is_beyond_noise = shift.bounds.is_some_and(|[low, high]| low > 0.0 || high < 0.0);
    is_beyond_noise && (100.0 * shift.change.abs()).round() / 100.0 >= size
}

/// The typical values' shift, unless the fastest values show a large one that noise hides in them.
pub(super) fn clearer(typical: Shift, fastest: Option<Shift>) -> Shift {
    let is_large = |shift: &Shift| reaches(*shift, DOUBTFUL_CHANGE);
    fastest.filter(|fastest| is_large(fastest) && !is_large(&typical)).unwrap_or(typical)
}
