//! What changed between two runs.

mod series;
mod shift;
mod side;
mod steps;
mod text;

use std::collections::BTreeSet;

use serde::Serialize;
use series::Series;
use shift::Shift;
pub use side::Side;
use side::{MAX_SPANS, METRICS, Measured};

use crate::gather::SpanName;
use crate::ms;

/// Two runs of one program differ by this much without a cause, however steady each is.
const LEAST_CHANGE: f64 = 0.05;
/// A change counts if it adds or saves this share of the work, or for a serving metric of the requests' time.
const LEAST_EFFECT: f64 = 0.005;
/// Most spans that are shorter than this run without losing the CPU, however busy the machine is.
const TIME_SLICE_NS: f64 = 1e6;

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
    /// No more than one run lost by waiting longer for the CPU.
    BusyMachine,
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
    p50_ms: Option<f64>,
    p99_ms: f64,
}

impl Figures {
    fn new(measured: &Measured) -> Self {
        Self { count: measured.count, p50_ms: measured.series.median_ns().map(ms), p99_ms: measured.p99_ms }
    }
}

/// What every row is held to.
#[derive(Clone, Copy)]
struct Standard {
    fail_over: Option<f64>,
    /// The factor by which waits for the CPU lengthened the second run more than the first.
    stretch: f64,
}

impl Standard {
    fn judge(self, shift: Shift, effect: f64, is_long: bool) -> Verdict {
        let least_change = self.fail_over.unwrap_or(LEAST_CHANGE).min(LEAST_CHANGE);
        let is_beyond = |factor: f64, [low, high]: [f64; 2]| {
            let [low, change, high] = [low, shift.change, high].map(|change| (1.0 + change) / factor - 1.0);
            reaches(change.abs(), least_change) && if shift.change > 0.0 { low > 0.0 } else { high < 0.0 }
        };
        match shift.bounds {
            None => Verdict::TooFew,
            Some(bounds) if !is_beyond(1.0, bounds) => Verdict::Noise,
            _ if effect.abs() < LEAST_EFFECT => Verdict::Minor,
            Some(bounds) if is_long && !is_beyond(self.stretch, bounds) => Verdict::BusyMachine,
            _ if shift.change > 0.0 => Verdict::Slower,
            _ => Verdict::Faster,
        }
    }
}

impl Row {
    /// `whole_ms` is the time in each run that an effect is a share of.
    fn new(name: SpanName, sides: [Option<&Measured>; 2], whole_ms: [f64; 2], standard: Standard) -> Option<Self> {
        let share = |side: usize| Some(sides[side]?.total_ms / whole_ms[side].max(f64::MIN_POSITIVE));
        let (verdict, shift, effect) = match sides {
            [None, _] => (Verdict::New, None, share(1)?),
            [_, None] => (Verdict::Gone, None, -share(0)?),
            [Some(before), Some(after)] => {
                let shift = Shift::new(Series::levels([&before.series, &after.series]))?;
                let is_long =
                    [before, after].iter().any(|it| it.series.median_ns() > Some(TIME_SLICE_NS) || it.is_mean);
                let effect = share(0)? * shift.change;
                (standard.judge(shift, effect, is_long), Some(shift), effect)
            }
        };
        let is_over = shift.zip(standard.fail_over).is_some_and(|(shift, limit)| reaches(shift.change, limit));
        let [before, after] = sides.map(|side| side.map(Figures::new));
        Some(Self { name, verdict, before, after, shift, effect, fails: verdict == Verdict::Slower && is_over })
    }

    fn is_change(&self) -> bool {
        self.verdict < Verdict::BusyMachine
    }
}

/// In whole percents, as it is printed.
fn reaches(change: f64, limit: f64) -> bool {
    (100.0 * change).round() / 100.0 >= limit
}

impl Diff {
    /// With `fail_over`, where 0.1 is 10%, it [fails](Self::fails) if something is that much slower.
    pub fn new(before: &Side, after: &Side, fail_over: Option<f64>) -> Self {
        let (sides, standard) = ([before, after], Standard { fail_over, stretch: after.stretch / before.stretch });
        let names: BTreeSet<_> = before.spans.keys().chain(after.spans.keys()).collect();
        let span = |name: &SpanName| {
            Row::new(name.clone(), sides.map(|side| side.spans.get(name)), sides.map(|side| side.work_ms), standard)
        };
        let requests_ms = sides.map(|side| side.metrics.iter().flatten().map(|it| it.total_ms).fold(0.0, f64::max));
        let metric = |(index, (_, title)): (usize, (&str, &str))| {
            let name = SpanName { name: title.to_owned(), domain: String::new(), is_step: false };
            Row::new(name, sides.map(|side| side.metrics[index].as_ref()), requests_ms, standard)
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
        if sides.iter().any(|side| side.stretch > 1.0 + LEAST_CHANGE) {
            let [before, after] = sides.map(|side| 100.0 * (side.stretch - 1.0));
            notes.push(format!(
                "The machine was busy: waits for the CPU made steps {before:.0}% longer in A, and {after:.0}% in B."
            ));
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
