//! What is kept of one of the two runs.

use std::collections::BTreeMap;

use tickline_judge::{Work, is_prefill_name};
use tickline_timeline::{Error, Interval, Sink, Slice, Timeline};

use super::functions::Profile;
use super::values::{Conditions, Values};
use crate::by_name::{ByName, SpanName};
use crate::explain::{Reservoir, Window, samples_by_function};
use crate::formatting::ms;
use crate::report::Report;
use crate::requests::{self, RequestRow, RequestSink};
use crate::serving::Metric;
use crate::step_join::WaitingSpans;
use crate::usage::ThreadUsage;

/// Of the report's rows, the longest in all.
pub(super) const MAX_SPANS: usize = 1000;
pub(super) const METRICS: [Metric; 5] = [Metric::Ttft, Metric::Tpot, Metric::E2el, Metric::Queue, Metric::Itl];

/// A span or a serving metric in one run.
pub(super) struct Measured {
    pub(super) count: u64,
    /// With the steps that sampling left out.
    pub(super) total_ms: f64,
    pub(super) p99_ms: f64,
    /// Empty for a span beyond `MAX_SPANS`.
    pub(super) values: Values,
}

/// One side of a [`Diff`](crate::Diff).
pub struct Side {
    pub(super) spans: BTreeMap<SpanName, Measured>,
    pub(super) metrics: [Option<Measured>; METRICS.len()],
    pub(super) output_throughput: Option<f64>,
    /// The time in steps, or without steps in the longest span.
    pub(super) work_ms: f64,
    /// The share of its steps' time in which they waited for a core.
    pub(super) waited: f64,
    pub(super) profile: Profile,
    pub(super) has_losses: bool,
    pub(super) serving_withheld: Option<&'static str>,
}

impl Side {
    /// Reads the timeline of `report` again.
    pub fn new(timeline: &Timeline, report: &Report, progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut sink = Sampling {
            report,
            spans: ByName::new(&report.names, report.spans.iter().take(MAX_SPANS)),
            steps: WaitingSpans::new(),
            windows: Reservoir::default(),
            step_count: 0,
            step_ns: 0.0,
            waited_ns: 0.0,
            metrics: Default::default(),
        };
        requests::walk(timeline, &mut sink, progress)?;

        sink.steps.give_up(|(index, ns), _| sink.spans.items[index].1.add(ns, Conditions::default()));
        let mut values: BTreeMap<_, _> = sink.spans.items.into_iter().collect();
        let rows = || report.spans.iter().filter(|row| !row.in_slow_steps && row.count > 0);
        let spans = rows().map(|row| {
            let share = row.share_of_steps.filter(|&share| share > 0.0 && !row.is_step).unwrap_or(1.0);
            let (name, p99_ms) = (SpanName::of(row), row.p99_ms.unwrap_or_default());
            let values = values.remove(&name).unwrap_or_default();
            (name, Measured { count: row.count, total_ms: row.total_ms / share, p99_ms, values })
        });
        let metric = |index: usize| {
            let serving = report.serving.as_ref()?;
            let metric = METRICS[index];
            let p99_ms = serving.figures(metric)?.percentiles[2];
            let values = std::mem::take(&mut sink.metrics[index]);
            // A TPOT stands for all the gaps of its request.
            let total = serving.distribution(if metric == Metric::Tpot { Metric::Itl } else { metric });
            Some(Measured {
                count: serving.distribution(metric).count(),
                total_ms: ms(total.sum() as f64),
                p99_ms,
                values,
            })
        };
        let in_steps = rows().filter(|row| row.is_step).map(|row| row.total_ms).reduce(|a, b| a + b);
        let step_ms = ms(sink.step_ns - sink.waited_ns) / sink.step_count.max(1) as f64;
        Ok(Self {
            profile: Profile { functions: samples_by_function(timeline, sink.windows.items), step_ms },
            spans: spans.collect(),
            metrics: std::array::from_fn(metric),
            output_throughput: report.serving.as_ref().map(|serving| serving.seen_output_throughput),
            work_ms: in_steps.or(rows().next().map(|row| row.total_ms)).unwrap_or_default(),
            waited: sink.waited_ns / sink.step_ns.max(1.0),
            has_losses: !report.lost.is_empty(),
            serving_withheld: report.serving_withheld,
        })
    }
}

struct Sampling<'a> {
    report: &'a Report,
    spans: ByName<'a, Values>,
    /// A span's place in `spans` and its length wait for its step.
    steps: WaitingSpans<(usize, u64), Conditions>,
    /// Of the steps that sampling chose.
    windows: Reservoir<Window, 8192>,
    step_count: u64,
    step_ns: f64,
    waited_ns: f64,
    metrics: [Values; METRICS.len()],
}

impl Sampling<'_> {
    /// The share of a step's time in which it waited for a core.
    fn waited(&self, step: &Slice<'_>) -> f32 {
        let (usage, length) = (ThreadUsage::from(step.usage), step.time.duration());
        let ns = match usage.descheduled_ns(length) {
            Some(ns) => ns as f64,
            None => self.report.cpu_waits[step.process.index].within(step.time),
        };
        (ns / length.max(1) as f64).min(1.0) as f32
    }

    /// For a request, whose time is that of the steps that served it.
    fn conditions_of(&self, time: Interval) -> Conditions {
        let waited_ns = self.report.cpu_waits.iter().map(|waits| waits.within(time)).fold(0.0, f64::max);
        Conditions { work: Work::default(), waited: (waited_ns / time.duration().max(1) as f64) as f32 }
    }
}

impl Sink for Sampling<'_> {
    fn slice(&mut self, slice: &Slice<'_>) {
        let index = self.report.warmup.admits(slice).then(|| self.spans.index(slice)).flatten();
        let item = index.map(|index| (index, slice.time.duration()));
        let own = slice.as_step().map(|(_, is_sampled)| {
            let work = Work::new(slice.batch, is_prefill_name(slice.name()), slice.fields().skip(2));
            (Conditions { work, waited: self.waited(slice) }, is_sampled)
        });
        let mut count = |(index, ns): (usize, u64), conditions: Option<&Conditions>| {
            self.spans.items[index].1.add(ns, conditions.copied().unwrap_or_default());
        };
        if let Some((conditions, is_sampled)) = own {
            if let Some(item @ (_, ns)) = item {
                count(item, Some(&conditions));
                self.step_count += 1;
                self.step_ns += ns as f64;
                self.waited_ns += ns as f64 * f64::from(conditions.waited);
                if is_sampled {
                    self.windows.offer(|| Window {
                        process: slice.process.index,
                        thread: slice.thread,
                        time: slice.time,
                    });
                }
            }
            self.steps.add_step(slice, conditions, count);
        } else if let Some(item) = item {
            self.steps.add_span(slice, item, count);
        }
    }
}

impl RequestSink for Sampling<'_> {
    const NEEDS_CHUNKS: bool = true;

    fn row(&mut self, row: RequestRow) {
        let Some(latencies) = self.report.latencies_of(&row) else { return };
        let conditions = self.conditions_of(row.time);
        for (values, metric) in self.metrics.iter_mut().zip(METRICS) {
            for ns in metric.values(&row, latencies) {
                values.add(ns, conditions);
            }
        }
    }
}
