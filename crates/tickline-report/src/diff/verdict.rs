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
        let Some([low, high]) = self.own.bounds else { return (Verdict::TooFew, false) };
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
        let is_over = |limit: f64| reaches(self.own, limit) && low >= limit / 2.0;
        (verdict, verdict == Verdict::Slower && fail_over.is_some_and(is_over))
    }
}

/// Whether a shift is beyond noise, and of at least this size in whole percents, as it is printed.
fn reaches(shift: Shift, size: f64) -> bool {
    let is_beyond_noise = shift.bounds.is_some_and(|[low, high]| low > 0.0 || high < 0.0);
    is_beyond_noise && (100.0 * shift.change.abs()).round() / 100.0 >= size
}

/// The shift of the typical values, unless noise blurs it and the fastest values are steadier.
pub(super) fn clearer(typical: Shift, fastest: Option<Shift>) -> Shift {
    let Some(fastest) = fastest else { return typical };
    let (Some([low, high]), Some([fast_low, fast_high])) = (typical.bounds, fastest.bounds) else { return typical };
    let is_settled = low >= DOUBTFUL_CHANGE || high <= -DOUBTFUL_CHANGE;
    if is_settled || fast_high - fast_low >= high - low {
        typical
    } else if reaches(fastest, DOUBTFUL_CHANGE) {
        fastest
    } else if reaches(typical, DOUBTFUL_CHANGE) {
        // Only the slower values have changed, and unevenly, as they do through noise.
        Shift { bounds: Some([low.min(fast_low), high.max(fast_high)]), ..typical }
    } else {
        typical
    }
}
