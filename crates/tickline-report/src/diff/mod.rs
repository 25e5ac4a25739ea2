//! What changed between two runs.

mod functions;
mod shift;
mod side;
mod text;
mod values;
mod verdict;

use std::collections::BTreeSet;

use functions::FunctionRow;
use serde::Serialize;
use shift::Shift;
pub use side::Side;
use side::{MAX_SPANS, METRICS, Measured};
use values::Values;
use verdict::{Evidence, Verdict, clearer};

use crate::by_name::SpanName;
use crate::formatting::ms;
use crate::serving::Metric;

/// Waits for the CPU are worth a note from this share of the steps' time on.
const NOTABLE_WAIT: f64 = 0.025;

/// Serializes to the JSON of `docs/diff.md`, and displays as tables; with `{:#}`, in colour.
#[derive(Serialize)]
pub struct Diff {
    serving: Vec<Row>,
    spans: Vec<Row>,
    functions: Vec<FunctionRow>,
    output_throughput: Option<[f64; 2]>,
    fail_over: Option<f64>,
    failed: bool,
    notes: Vec<String>,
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
        Self { count: measured.count, p50_ms: measured.values.median_ns().map(ms), p99_ms: measured.p99_ms }
    }
}

impl Row {
    /// `whole_ms` is the time in each run that an effect is a share of.
    fn new(name: SpanName, sides: [Option<&Measured>; 2], whole_ms: [f64; 2], fail_over: Option<f64>) -> Option<Self> {
        let share = |side: usize| Some(sides[side]?.total_ms / whole_ms[side].max(f64::MIN_POSITIVE));
        let ((verdict, fails), shift, effect) = match sides {
            [None, _] => ((Verdict::New, false), None, share(1)?),
            [_, None] => ((Verdict::Gone, false), None, -share(0)?),
            [Some(before), Some(after)] => {
                let (runs, baseline) = ([&before.values, &after.values], before.values.baseline());
                let (values, is_like_for_like) = Values::comparable(runs, &baseline, true);
                let own = clearer(Shift::of_typical(&values)?, Shift::of_fastest(Values::by_work(runs)));
                let with_waits = Shift::of_typical(&Values::comparable(runs, &baseline, false).0)?;
                let evidence = Evidence { own, with_waits, is_like_for_like, share: share(0)? };
                (evidence.judge(fail_over), Some(own), evidence.share * own.change)
            }
        };
        let [before, after] = sides.map(|side| side.map(Figures::new));
        Some(Self { name, verdict, before, after, shift, effect, fails })
    }

    fn is_change(&self) -> bool {
        self.verdict < Verdict::Unclear
    }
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
        let metric = |(index, metric): (usize, Metric)| {
            let name = SpanName::plain(metric.title());
            Row::new(name, sides.map(|side| side.metrics[index].as_ref()), requests_ms, fail_over)
        };
        let mut spans: Vec<_> = names.into_iter().filter_map(span).collect();
        let mut serving: Vec<_> = METRICS.into_iter().enumerate().filter_map(metric).collect();
        let withheld = before.serving_withheld.or(after.serving_withheld);
        if withheld.is_some() {
            serving.clear();
        }
        for rows in [&mut spans, &mut serving] {
            rows.sort_by(|a, b| b.is_change().cmp(&a.is_change()).then(b.effect.abs().total_cmp(&a.effect.abs())));
        }

        let slower_steps = spans.iter().filter(|row| row.name.is_step && row.verdict == Verdict::Slower);
        let step_change = slower_steps.map(|row| row.effect).reduce(|a, b| a + b);
        let functions =
            step_change.map(|change| functions::grown(sides.map(|side| &side.profile), change)).unwrap_or_default();

        let mut notes = Vec::new();
        if sides.iter().any(|side| side.waited > NOTABLE_WAIT) {
            let [before, after] = sides.map(|side| 100.0 * side.waited);
            notes.push(format!(
                "The machine was busy: steps waited for the CPU for {before:.0}% of their time in A, and {after:.0}% in B. \
                 The changes are without those waits."
            ));
        }
        notes.extend(withheld.map(String::from));
        if sides.iter().any(|side| side.spans.len() > MAX_SPANS) {
            notes.push(format!("Only the {MAX_SPANS} spans that took the longest in each run are compared."));
        }
        if sides.iter().any(|side| side.has_losses) {
            notes.push("Events were lost, so counts may be too low; `tickline report` says how many.".to_owned());
        }
        let failed = spans.iter().chain(&serving).any(|row| row.fails);
        let output_throughput = before.output_throughput.zip(after.output_throughput).map(Into::into);
        Self { serving, spans, functions, output_throughput, fail_over, failed, notes }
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
