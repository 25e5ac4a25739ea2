//! What is kept of one of the two runs.

use std::collections::BTreeMap;

use tickline_timeline::{Error, Served, Sink, Slice, Timeline, Tokens, entry};

use super::series::{Series, Work};
use super::steps::{Contention, work_of};
use crate::gather::{ByName, Since, SpanName, StepJoin};
use crate::{Report, RequestRows, ms};

/// Of the report's rows, the longest in all.
pub(super) const MAX_SPANS: usize = 1000;
/// Their keys in the report, and their titles.
pub(super) const METRICS: [(&str, &str); 5] =
    [("ttft_ms", "TTFT"), ("tpot_ms", "TPOT"), ("e2el_ms", "E2E"), ("queue_ms", "queue"), ("itl_ms", "ITL")];
const TPOT: usize = 1;
const ITL: usize = 4;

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
}

impl Side {
    /// Reads the timeline of `report` again.
    pub fn new(timeline: &Timeline, report: &Report, mut progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut sink = Sampling {
            since: Since::new(timeline, report.warmup_steps, &mut progress)?,
            runs: timeline.captures().map(|(_, process)| process.run).collect(),
            spans: ByName::new(report.spans.iter().take(MAX_SPANS), Series::default),
            steps: StepJoin::new(),
            contention: Contention::default(),
            rows: RequestRows::new(timeline),
            last_chunks: Vec::new(),
            metrics: Default::default(),
        };
        timeline.walk(&mut sink, progress)?;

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
            let mut values = report.serving.as_ref()?.distribution(METRICS[index].0)?.clone();
            let (p99_ms, series) = (ms(values.figures()?.percentiles[2]), std::mem::take(&mut sink.metrics[index]));
            // A TPOT stands for all the gaps of its request.
            let total = if index == TPOT { report.serving.as_ref()?.distribution(METRICS[ITL].0)? } else { &values };
            Some(Measured {
                count: values.count(),
                total_ms: ms(total.sum() as f64),
                p99_ms,
                is_mean: index == TPOT,
                series,
            })
        };
        let in_steps = rows().filter(|row| row.is_step).map(|row| row.total_ms).reduce(|a, b| a + b);
        let working = rows().filter(|row| !row.is_step && row.busy_ms.is_none() && row.domain != "device");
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
        })
    }
}

struct Sampling {
    since: Since,
    /// By process.
    runs: Vec<usize>,
    spans: ByName<Series>,
    /// A span's place in `spans` and its length wait for its step.
    steps: StepJoin<(usize, u64), Work>,
    contention: Contention,
    rows: RequestRows,
    /// By process and slot.
    last_chunks: Vec<Vec<Option<u64>>>,
    metrics: [Series; METRICS.len()],
}

impl Sink for Sampling {
    fn slice(&mut self, slice: &Slice<'_>) {
        let index = self.since.admits(slice).then(|| self.spans.index(slice)).flatten();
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

    fn tokens(&mut self, chunk: &Tokens<'_>) {
        self.rows.tokens(chunk);
        if let Some(last) = entry(entry(&mut self.last_chunks, chunk.process.index), chunk.slot).replace(chunk.at)
            && self.since.covers(chunk.process.run, last)
        {
            self.metrics[ITL].add(chunk.at - last, 0);
        }
    }

    fn request(&mut self, request: &Served<'_>) {
        self.rows.request(request);
        *entry(entry(&mut self.last_chunks, request.process.index), request.slot) = None;
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.rows.checkpoint(now)?;
        let rows = self.rows.ready().filter(|row| self.since.covers(self.runs[row.process], row.time.start));
        for latencies in rows.filter_map(|row| row.latencies) {
            let values = [latencies.ttft_ns, latencies.tpot_ns, Some(latencies.e2el_ns), latencies.queue_ns];
            for (series, ns) in self.metrics.iter_mut().zip(values) {
                ns.inspect(|&ns| series.add(ns, 0));
            }
        }
        Ok(())
    }
}
