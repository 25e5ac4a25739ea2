//! What changed between two runs.

mod series;
mod shift;
mod side;
mod text;

use std::collections::BTreeSet;

use serde::Serialize;
use shift::{Shift, median, sorted};
pub use side::Side;
use side::{MAX_SPANS, METRICS, Measured};

use crate::gather::SpanName;
use crate::ms;

/// Two runs of one program differ by this much without a cause, however steady each is.
const LEAST_CHANGE: f64 = 0.05;
/// A change counts if it adds or saves this share of the work, or for a serving metric of the requests' time.
const LEAST_EFFECT: f64 = 0.005;

/// Serializes to the JSON of `docs/diff.md`, and displays as tables; with `{:#}`, in colour.
#[derive(Serialize)]
pub struct Diff {
    serving: Vec<Row>,
    spans: Vec<Row>,
    output_throughput: Option<[f64; 2]>,
    fail_over: Option<f64>,
    failed: bool,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Slower,
    Faster,
    New,
    Gone,
    /// Beyond noise, and too little time to matter.
    Minor,
    Noise,
    TooFew,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    name: SpanName,
    verdict: Verdict,
    before: Option<Figures>,
    after: Option<Figures>,
    #[serde(flatten)]
    shift: Option<Shift>,
    /// The time that the change adds, as a share of the first run's.
    effect: f64,
    fails: bool,
}

#[derive(Serialize)]
struct Figures {
    count: u64,
    typical_ms: Option<f64>,
    p99_ms: f64,
}

impl Figures {
    fn new(measured: &Measured) -> Self {
        let typical_ms = median(&sorted(measured.levels.iter().copied())).map(ms);
        Self { count: measured.count, typical_ms, p99_ms: measured.p99_ms }
    }
}

impl Row {
    /// `whole_ms` is the time in each run that an effect is a share of.
    fn new(name: SpanName, sides: [Option<&Measured>; 2], whole_ms: [f64; 2], fail_over: Option<f64>) -> Option<Self> {
        let share = |side: usize| Some(sides[side]?.total_ms / whole_ms[side].max(f64::MIN_POSITIVE));
        let shift = sides[0].zip(sides[1]).and_then(|(before, after)| Shift::new(&before.levels, &after.levels));
        let (verdict, effect) = match (share(0), share(1)) {
            (None, after) => (Verdict::New, after?),
            (Some(before), None) => (Verdict::Gone, -before),
            (Some(before), Some(_)) => {
                let effect = before * shift?.change;
                (judge(shift?, effect, fail_over.unwrap_or(LEAST_CHANGE).min(LEAST_CHANGE)), effect)
            }
        };
        let is_over = shift.zip(fail_over).is_some_and(|(shift, limit)| reaches(shift.change, limit));
        let [before, after] = sides.map(|side| side.map(Figures::new));
        Some(Self { name, verdict, before, after, shift, effect, fails: verdict == Verdict::Slower && is_over })
    }

    fn is_change(&self) -> bool {
        self.verdict < Verdict::Minor
    }
}

fn judge(shift: Shift, effect: f64, least_change: f64) -> Verdict {
    match shift.bounds {
        None => Verdict::TooFew,
        Some([low, high]) if (low <= 0.0 && 0.0 <= high) || !reaches(shift.change.abs(), least_change) => {
            Verdict::Noise
        }
        _ if effect.abs() < LEAST_EFFECT => Verdict::Minor,
        _ if shift.change > 0.0 => Verdict::Slower,
        _ => Verdict::Faster,
    }
}

/// In whole percents, as it is printed.
fn reaches(change: f64, limit: f64) -> bool {
    (100.0 * change).round() / 100.0 >= limit
}

impl Diff {
    /// With `fail_over`, where 0.1 is 10%, it [fails](Self::fails) if something is that much slower.
    pub fn new(before: &Side, after: &Side, fail_over: Option<f64>) -> Self {
        let sides = [before, after];
        let names: BTreeSet<_> = before.spans.keys().chain(after.spans.keys()).collect();
        let span = |name: &SpanName| {
            Row::new(name.clone(), sides.map(|side| side.spans.get(name)), sides.map(|side| side.work_ms), fail_over)
        };
        let requests_ms = sides.map(|side| side.metrics.iter().flatten().map(|it| it.total_ms).fold(0.0, f64::max));
        let metric = |(index, (_, title)): (usize, (&str, &str))| {
            let name = SpanName { name: title.to_owned(), domain: String::new(), is_step: false };
            Row::new(name, sides.map(|side| side.metrics[index].as_ref()), requests_ms, fail_over)
        };
        let mut spans: Vec<_> = names.into_iter().filter_map(span).collect();
        let mut serving: Vec<_> = METRICS.into_iter().enumerate().filter_map(metric).collect();
        for rows in [&mut spans, &mut serving] {
            rows.sort_by(|a, b| b.is_change().cmp(&a.is_change()).then(b.effect.abs().total_cmp(&a.effect.abs())));
        }

        let mut notes = Vec::new();
        if sides.iter().any(|side| side.spans.len() > MAX_SPANS) {
            notes.push(format!("Only the {MAX_SPANS} spans that took the longest in each run are compared."));
        }
        if sides.iter().any(|side| side.has_losses) {
            notes.push("Events were lost, so counts may be too low; `tickline report` says how many.".to_owned());
        }
        let failed = spans.iter().chain(&serving).any(|row| row.fails);
        let output_throughput = before.output_throughput.zip(after.output_throughput).map(Into::into);
        Self { serving, spans, output_throughput, fail_over, failed, notes }
    }

    /// Whether a span or a serving metric is slower beyond noise, by at least the limit.
    pub fn fails(&self) -> bool {
        self.failed
    }

    /// Whether any span or metric has enough values in both runs to be judged.
    pub fn can_judge(&self) -> bool {
        self.spans.iter().chain(&self.serving).any(|row| row.shift.is_some_and(|shift| shift.bounds.is_some()))
    }
}
