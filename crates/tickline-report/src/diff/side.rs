//! What is kept of one of the two runs.

use std::collections::BTreeMap;

use tickline_timeline::{Error, Sink, Slice, Timeline};

use super::series::{Series, Work};
use super::steps::{Contention, work_of};
use crate::by_name::{ByName, SpanName};
use crate::formatting::ms;
use crate::report::Report;
use crate::requests::{self, RequestRow, RequestSink};
use crate::serving::Metric;
use crate::step_join::WaitingSpans;

/// Of the report's rows, the longest in all.
pub(super) const MAX_SPANS: usize = 1000;
pub(super) const METRICS: [Metric; 5] = [Metric::Ttft, Metric::Tpot, Metric::E2el, Metric::Queue, Metric::Itl];

/// A span or a serving metric in one run.
pub(super) struct Measured {
    pub(super) count: u64,
    /// With the steps that sampling left out.
    pub(super) total_ms: f64,
    pub(super) p99_ms: f64,
    /// Each value is a mean over a longer time.
    pub(super) is_mean: bool,
    /// Empty for a span beyond `MAX_SPANS`.
    pub(super) series: Series,
}

/// One side of a [`Diff`](crate::Diff).
pub struct Side {
    pub(super) spans: BTreeMap<SpanName, Measured>,
    /// The two spans on the host with the most self time, other than futures.
    pub(super) heaviest: Vec<SpanName>,
    pub(super) metrics: [Option<Measured>; METRICS.len()],
    pub(super) output_throughput: Option<f64>,
    /// The time in steps, or without steps in the longest span.
    pub(super) work_ms: f64,
    /// The factor by which waits for the CPU lengthened its steps.
    pub(super) stretch: f64,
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
            contention: Contention::default(),
            metrics: Default::default(),
        };
        requests::walk(timeline, &mut sink, progress)?;

        sink.steps.give_up(|(index, ns), _| sink.spans.items[index].1.add(ns, 0));
        let mut series: BTreeMap<_, _> = sink.spans.items.into_iter().collect();
        let rows = || report.spans.iter().filter(|row| !row.in_slow_steps && row.count > 0);
        let spans = rows().map(|row| {
            let share = row.share_of_steps.filter(|&share| share > 0.0 && !row.is_step).unwrap_or(1.0);
            let (name, p99_ms) = (SpanName::of(row), row.p99_ms.unwrap_or_default());
            let series = series.remove(&name).unwrap_or_default();
            (name, Measured { count: row.count, total_ms: row.total_ms / share, p99_ms, is_mean: false, series })
        });
        let metric = |index: usize| {
            let serving = report.serving.as_ref()?;
            let metric = METRICS[index];
            let p99_ms = serving.figures(metric)?.percentiles[2];
            let series = std::mem::take(&mut sink.metrics[index]);
            // A TPOT stands for all the gaps of its request.
            let total = serving.distribution(if metric == Metric::Tpot { Metric::Itl } else { metric });
            Some(Measured {
                count: serving.distribution(metric).count(),
                total_ms: ms(total.sum() as f64),
                p99_ms,
                is_mean: metric == Metric::Tpot,
                series,
            })
        };
        let in_steps = rows().filter(|row| row.is_step).map(|row| row.total_ms).reduce(|a, b| a + b);
        let working = rows().filter(|row| !row.is_step && row.busy_ms.is_none() && !row.is_on_device);
        let mut heaviest: Vec<_> = working.collect();
        heaviest.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
        Ok(Self {
            heaviest: heaviest.into_iter().take(2).map(SpanName::of).collect(),
            spans: spans.collect(),
            metrics: std::array::from_fn(metric),
            output_throughput: report.serving.as_ref().map(|serving| serving.seen_output_throughput),
            work_ms: in_steps.or(rows().next().map(|row| row.total_ms)).unwrap_or_default(),
            stretch: sink.contention.stretch(),
            has_losses: !report.lost.is_empty(),
            serving_withheld: report.serving_withheld,
        })
    }
}

struct Sampling<'a> {
    report: &'a Report,
    spans: ByName<'a, Series>,
    /// A span's place in `spans` and its length wait for its step.
    steps: WaitingSpans<(usize, u64), Work>,
    contention: Contention,
    metrics: [Series; METRICS.len()],
}

impl Sink for Sampling<'_> {
    fn slice(&mut self, slice: &Slice<'_>) {
        let index = self.report.warmup.admits(slice).then(|| self.spans.index(slice)).flatten();
        let item = index.map(|index| (index, slice.time.duration()));
        let mut count = |(index, ns): (usize, u64), work: Option<&Work>| {
            self.spans.items[index].1.add(ns, work.copied().unwrap_or(0));
        };
        if slice.as_step().is_some() {
            let work = work_of(slice);
            if let Some(item) = item {
                count(item, Some(&work));
                self.contention.add(slice);
            }
            self.steps.add_step(slice, work, count);
        } else if let Some(item) = item {
            self.steps.add_span(slice, item, count);
        }
    }
}

impl RequestSink for Sampling<'_> {
    const NEEDS_CHUNKS: bool = true;

    fn row(&mut self, row: RequestRow) {
        let Some(latencies) = self.report.latencies_of(&row) else { return };
        for (series, metric) in self.metrics.iter_mut().zip(METRICS) {
            if let Some(ns) = metric.of(latencies) {
                series.add(ns, 0);
            } else if metric == Metric::Itl {
                for gap in row.output.gaps() {
                    series.add(gap, 0);
                }
            }
        }
    }
}
