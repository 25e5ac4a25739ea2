//! Serving metrics, by the formulas and under the names of vLLM's benchmark.

use std::collections::BTreeMap;

use serde::Serialize;
use tickline_format::Ending;
use tickline_timeline::{Interval, entry};

use crate::distribution::{Distribution, Figures};
use crate::formatting::ms;
use crate::requests::{ChunkStatistics, Latencies, RequestRow};

const MOST_EXACT: usize = 500_000;
/// Rates are kept as whole numbers of this part of a token a second.
const RATE_SCALE: f64 = 1e6;

/// The most that a good request may take, in milliseconds. Equal is good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "named as in vLLM")]
pub struct Limits {
    pub ttft: Option<f64>,
    pub tpot: Option<f64>,
    pub e2el: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Metric {
    Ttft,
    Tpot,
    Itl,
    E2el,
    Queue,
    Jitter,
    ChunkSize,
    SequenceRate,
}

impl Metric {
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 8] =
        [Self::Ttft, Self::Tpot, Self::Itl, Self::E2el, Self::Queue, Self::Jitter, Self::ChunkSize, Self::SequenceRate];

    /// As in `mean_{key}`.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Ttft => "ttft_ms",
            Self::Tpot => "tpot_ms",
            Self::Itl => "itl_ms",
            Self::E2el => "e2el_ms",
            Self::Queue => "queue_ms",
            Self::Jitter => "jitter_ms",
            Self::ChunkSize => "tokens_per_chunk",
            Self::SequenceRate => "per_sequence_throughput",
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Tpot => "TPOT",
            Self::Itl => "ITL",
            Self::E2el => "E2E",
            Self::Queue => "queue",
            Self::Jitter => "jitter",
            Self::ChunkSize => "tokens a chunk",
            Self::SequenceRate => "tokens/s a sequence",
        }
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Ttft => "from a request's arrival to its first chunk",
            Self::Tpot => "from a request's first chunk to its last, divided by its tokens after the first",
            Self::Itl => "each gap between two chunks, of all requests together",
            Self::E2el => "from a request's arrival to its last chunk",
            Self::Queue => "from a request's arrival to its first step, or to RUNNING if that is earlier",
            Self::Jitter => "how much each gap differs from the one before it",
            Self::ChunkSize => "the size of each chunk",
            Self::SequenceRate => "one request's output tokens over its end-to-end time; not the server's throughput",
        }
    }

    pub(crate) fn is_time(self) -> bool {
        !matches!(self, Self::ChunkSize | Self::SequenceRate)
    }

    /// What the numbers of its distribution are divided by.
    fn scale(self) -> f64 {
        match self {
            Self::ChunkSize => 1.0,
            Self::SequenceRate => RATE_SCALE,
            _ => 1e6,
        }
    }

    /// Its value for one request, if it is a latency that a request has once.
    pub(crate) fn of(self, latencies: Latencies) -> Option<u64> {
        match self {
            Self::Ttft => latencies.ttft_ns,
            Self::Tpot => latencies.tpot_ns,
            Self::E2el => Some(latencies.e2el_ns),
            Self::Queue => latencies.queue_ns,
            Self::Itl | Self::Jitter | Self::ChunkSize | Self::SequenceRate => None,
        }
    }

    /// That value, or for ITL each of the request's gaps.
    pub(crate) fn values(self, row: &RequestRow, latencies: Latencies) -> impl Iterator<Item = u64> {
        let gaps = (self == Self::Itl).then(|| row.output.gaps());
        self.of(latencies).into_iter().chain(gaps.into_iter().flatten())
    }
}

pub(crate) const SERVER_SIDE: &str = "All figures are server-side: time in the network and the client is not in them.";

#[derive(Default, Serialize)]
pub(crate) struct Counts {
    pub(crate) completed: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
    pub(crate) partly_seen: u64,
    pub(crate) in_warmup: u64,
    /// Of the completed ones, those that have no latencies because another had their id.
    pub(crate) duplicate_ids: u64,
    pub(crate) total_input_tokens: u64,
    pub(crate) total_output_tokens: u64,
}

#[derive(Serialize)]
pub(crate) struct Serving {
    #[serde(flatten)]
    pub(crate) counts: Counts,
    /// In seconds, from the first arrival to the last end.
    pub(crate) duration: f64,
    pub(crate) request_throughput: f64,
    pub(crate) request_goodput: Option<f64>,
    pub(crate) output_throughput: f64,
    pub(crate) total_token_throughput: f64,
    /// Of all requests, whole or not. A short capture of a busy server sees few whole ones.
    pub(crate) seen_output_throughput: f64,
    #[serde(flatten)]
    by_key: BTreeMap<String, f64>,
    goodput_limits_ms: Limits,
    pub(crate) exact: bool,
    /// Why mean ITL and mean TPOT differ, if they do.
    pub(crate) itl_and_tpot: Vec<String>,
    meanings: BTreeMap<&'static str, &'static str>,
    /// By `Metric`, and in their units.
    #[serde(skip)]
    figures: [Option<Figures>; Metric::ALL.len()],
    #[serde(skip)]
    distributions: [Distribution; Metric::ALL.len()],
}

impl Serving {
    /// The values behind a metric, in nanoseconds for a latency.
    pub(crate) fn distribution(&self, metric: Metric) -> &Distribution {
        &self.distributions[metric as usize]
    }

    /// In the metric's unit. `None` if it has no values.
    pub(crate) fn figures(&self, metric: Metric) -> Option<Figures> {
        self.figures[metric as usize]
    }
}

/// The request with the highest TPOT.
struct Slowest {
    id: String,
    tpot_ns: u64,
    tokens: u64,
    longest_gap_ns: u64,
}

#[derive(Default)]
pub(crate) struct Totals {
    limits: Limits,
    /// These two are by run, so that the time between runs counts for nothing.
    whole: Vec<Option<Interval>>,
    seen: Vec<Option<Interval>>,
    seen_tokens: u64,
    counts: Counts,
    good: u64,
    metrics: [Distribution; Metric::ALL.len()],
    /// The three metrics of chunks are here until the end.
    chunks: ChunkStatistics,
    /// Of the requests that have a TPOT.
    tokens_after_first: u64,
    slowest: Option<Slowest>,
}

fn widen(all: &mut Option<Interval>, part: Interval) {
    *all = Some(part.and(all.unwrap_or(part)));
}

impl Totals {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub(crate) fn add_in_warmup(&mut self, row: &RequestRow) {
        if row.arrival.is_some() && row.ending.is_some() {
            self.counts.in_warmup += 1;
        } else {
            self.counts.partly_seen += 1;
        }
    }

    pub(crate) fn add(&mut self, row: &RequestRow) {
        let tokens = row.output_tokens();
        self.seen_tokens = self.seen_tokens.saturating_add(tokens);
        widen(entry(&mut self.seen, row.run), row.time);
        let counts = &mut self.counts;
        let (Some(arrival), Some(ending)) = (row.arrival, row.ending) else {
            counts.partly_seen += 1;
            return;
        };
        widen(entry(&mut self.whole, row.run), Interval { start: arrival.at.min(row.time.end), ..row.time });
        match ending {
            Ending::Failed => counts.failed += 1,
            Ending::Cancelled => counts.cancelled += 1,
            Ending::Finished => {
                counts.completed += 1;
                counts.duplicate_ids += u64::from(row.is_duplicate);
                counts.total_input_tokens = counts.total_input_tokens.saturating_add(arrival.prompt_tokens);
                counts.total_output_tokens = counts.total_output_tokens.saturating_add(tokens);
            }
        }
        if let Some(latencies) = row.latencies() {
            self.add_latencies(row, latencies);
        }
    }

    fn add_latencies(&mut self, row: &RequestRow, latencies: Latencies) {
        let Latencies { ttft_ns, tpot_ns, e2el_ns, .. } = latencies;
        let tokens = row.output_tokens();
        for metric in Metric::ALL {
            if let Some(ns) = metric.of(latencies) {
                self.metrics[metric as usize].add(ns, MOST_EXACT);
            }
        }
        if tokens > 0 && e2el_ns > 0 {
            let rate = (tokens as f64 * 1e9 * RATE_SCALE / e2el_ns as f64).round() as u64;
            self.metrics[Metric::SequenceRate as usize].add(rate, MOST_EXACT);
        }
        self.chunks.add(&row.output, MOST_EXACT);

        let is_within =
            |limit: Option<f64>, ns: Option<u64>| limit.is_none_or(|limit| ms(ns.unwrap_or(0) as f64) <= limit);
        self.good += u64::from(
            is_within(self.limits.ttft, ttft_ns)
                && is_within(self.limits.tpot, tpot_ns)
                && is_within(self.limits.e2el, Some(e2el_ns)),
        );
        if let Some(tpot_ns) = tpot_ns {
            self.tokens_after_first = self.tokens_after_first.saturating_add(tokens - 1);
            if self.slowest.as_ref().is_none_or(|slowest| slowest.tpot_ns < tpot_ns) {
                let longest_gap_ns = row.output.longest_gap.duration();
                self.slowest = Some(Slowest { id: row.id.clone(), tpot_ns, tokens, longest_gap_ns });
            }
        }
    }

    pub(crate) fn finish(mut self) -> Option<Serving> {
        if self.seen.is_empty() && self.counts.partly_seen + self.counts.in_warmup == 0 {
            return None;
        }
        let chunks = std::mem::take(&mut self.chunks);
        self.metrics[Metric::Itl as usize] = chunks.gaps;
        self.metrics[Metric::Jitter as usize] = chunks.jitter;
        self.metrics[Metric::ChunkSize as usize] = chunks.sizes;
        let mut figures = self.metrics.each_mut().map(Distribution::figures);
        let itl_and_tpot = self.explain(&figures).unwrap_or_default();
        let mut by_key = BTreeMap::new();
        for (metric, figures) in Metric::ALL.into_iter().zip(&mut figures) {
            // Where there are no values, vLLM gives zeros.
            let mut scaled = figures.unwrap_or_default();
            let Figures { mean, std, percentiles: [median, p90, p99, p999], max, .. } = &mut scaled;
            for (prefix, value) in [
                ("mean", mean),
                ("std", std),
                ("median", median),
                ("p90", p90),
                ("p99", p99),
                ("p99.9", p999),
                ("max", max),
            ] {
                *value /= metric.scale();
                by_key.insert(format!("{prefix}_{}", metric.key()), *value);
            }
            *figures = figures.and(Some(scaled));
        }

        let seconds =
            |runs: &[Option<Interval>]| runs.iter().flatten().fold(0.0, |sum, run| sum + run.duration() as f64 / 1e9);
        let (duration, seen_seconds) = (seconds(&self.whole), seconds(&self.seen));
        let rate = |count: u64| if duration > 0.0 { count as f64 / duration } else { 0.0 };
        let counts = self.counts;
        Some(Serving {
            duration,
            request_throughput: rate(counts.completed),
            request_goodput: (self.limits != Limits::default()).then(|| rate(self.good)),
            output_throughput: rate(counts.total_output_tokens),
            total_token_throughput: rate(counts.total_input_tokens.saturating_add(counts.total_output_tokens)),
            seen_output_throughput: if seen_seconds > 0.0 { self.seen_tokens as f64 / seen_seconds } else { 0.0 },
            counts,
            by_key,
            goodput_limits_ms: self.limits,
            exact: figures.iter().flatten().all(|figures| figures.is_exact),
            itl_and_tpot,
            meanings: Metric::ALL
                .into_iter()
                .map(|metric| (metric.key(), metric.meaning()))
                .chain([("all", SERVER_SIDE)])
                .collect(),
            figures,
            distributions: self.metrics,
        })
    }

    /// Mean TPOT weighs each request alike, and mean ITL each gap. Between them lies the mean that weighs each token, so
    /// the difference splits exactly into a part for short requests and a part for the size of chunks.
    fn explain(&self, figures: &[Option<Figures>]) -> Option<Vec<String>> {
        let (itl, tpot, slowest) =
            (ms(figures[Metric::Itl as usize]?.mean), ms(figures[Metric::Tpot as usize]?.mean), self.slowest.as_ref()?);
        let differs = |a: f64, b: f64, by: f64| (a - b).abs() > by * a.min(b);
        if !differs(itl, tpot, 0.1) {
            return None;
        }
        let (gaps, tokens) = (self.metrics[Metric::Itl as usize].count() as f64, self.tokens_after_first as f64);
        let by_token = ms(self.metrics[Metric::Itl as usize].sum() as f64) / tokens;
        let mut lines = vec![format!(
            "Mean ITL is {itl:.3} ms and mean TPOT {tpot:.3} ms. A token took {by_token:.3} ms on average."
        )];
        if differs(tpot, by_token, 0.04) && tpot > by_token {
            lines.push(format!(
                "Short requests that stalled raise TPOT by {:.3} ms, as it weighs each request alike. The slowest, {}, had {} \
                 tokens (the mean is {:.1}), a TPOT of {:.3} ms and a gap of {:.3} ms.",
                tpot - by_token,
                slowest.id,
                slowest.tokens,
                tokens / self.metrics[Metric::Tpot as usize].count() as f64 + 1.0,
                ms(slowest.tpot_ns as f64),
                ms(slowest.longest_gap_ns as f64),
            ));
        } else if differs(tpot, by_token, 0.04) {
            let less = by_token - tpot;
            lines.push(format!("Short requests were faster than long ones and lower TPOT by {less:.3} ms, as it weighs each request alike."));
        }
        if differs(itl, by_token, 0.04) {
            let (more, each) = (itl - by_token, tokens / gaps);
            lines.push(format!(
                "Several tokens a chunk raise ITL by {more:.3} ms: there were {each:.2} tokens to a gap."
            ));
        }
        Some(lines)
    }
}
