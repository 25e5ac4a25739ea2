//! Serving metrics, by the formulas and under the names of vLLM's benchmark.

use std::collections::BTreeMap;

use serde::Serialize;
use tickline_format::Ending;
use tickline_timeline::{Interval, entry};

use crate::distribution::{Distribution, Figures};
use crate::ms;
use crate::requests::{Tally, View};
use crate::rows::Latencies;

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

pub(crate) struct Metric {
    /// As in `mean_{key}`.
    key: &'static str,
    pub(crate) title: &'static str,
    pub(crate) meaning: &'static str,
    /// What the distribution's numbers are divided by.
    scale: f64,
}

const fn latency(key: &'static str, title: &'static str, meaning: &'static str) -> Metric {
    Metric { key, title, meaning, scale: 1e6 }
}

pub(crate) const TTFT: usize = 0;
const TPOT: usize = 1;
pub(crate) const ITL: usize = 2;
const E2EL: usize = 3;
pub(crate) const QUEUE: usize = 4;
const JITTER: usize = 5;
const CHUNK: usize = 6;
const RATE: usize = 7;

pub(crate) const METRICS: [Metric; 8] = [
    latency("ttft_ms", "TTFT, ms", "from a request's arrival to its first chunk"),
    latency("tpot_ms", "TPOT, ms", "from a request's first chunk to its last, divided by its tokens after the first"),
    latency("itl_ms", "ITL, ms", "each gap between two chunks, of all requests together"),
    latency("e2el_ms", "E2E, ms", "from a request's arrival to its last chunk"),
    latency("queue_ms", "queue, ms", "from a request's arrival to its first step, or to RUNNING if that is earlier"),
    latency("jitter_ms", "jitter, ms", "how much each gap differs from the one before it"),
    Metric { key: "tokens_per_chunk", title: "tokens a chunk", meaning: "the size of each chunk", scale: 1.0 },
    Metric {
        key: "per_sequence_throughput",
        title: "tokens/s a sequence",
        meaning: "one request's output tokens over its end-to-end time; not the server's throughput",
        scale: RATE_SCALE,
    },
];

pub(crate) const SERVER_SIDE: &str = "All figures are server-side: time in the network and the client is not in them.";

#[derive(Default, Serialize)]
pub(crate) struct Counts {
    pub(crate) completed: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
    pub(crate) partly_seen: u64,
    pub(crate) in_warmup: u64,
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
    /// By `METRICS`, and in their units.
    #[serde(skip)]
    pub(crate) figures: [Option<Figures>; METRICS.len()],
    #[serde(skip)]
    distributions: [Distribution; METRICS.len()],
}

impl Serving {
    /// The values behind the metric with this key, in nanoseconds for a latency.
    pub(crate) fn distribution(&self, key: &str) -> Option<&Distribution> {
        METRICS.iter().position(|metric| metric.key == key).map(|index| &self.distributions[index])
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
    /// This and the next two are by run, so that the time between runs counts for nothing.
    warmup_ends: Vec<u64>,
    whole: Vec<Option<Interval>>,
    seen: Vec<Option<Interval>>,
    seen_tokens: u64,
    counts: Counts,
    good: u64,
    metrics: [Distribution; METRICS.len()],
    /// Of the requests that have a TPOT.
    tokens_after_first: u64,
    slowest: Option<Slowest>,
}

fn widen(all: &mut Option<Interval>, part: Interval) {
    *all = Some(part.and(all.unwrap_or(part)));
}

impl Totals {
    pub(crate) fn new(limits: Limits, warmup_ends: Vec<u64>) -> Self {
        Self { limits, warmup_ends, ..Self::default() }
    }
}

impl Tally for Totals {
    const NEEDS_EACH_CHUNK: bool = true;

    fn add(&mut self, view: View) {
        let (counts, warmup_end) = (&mut self.counts, self.warmup_ends.get(view.run).copied().unwrap_or(0));
        if view.time.start >= warmup_end {
            self.seen_tokens = self.seen_tokens.saturating_add(view.output.tokens);
            widen(entry(&mut self.seen, view.run), view.time);
        }
        let Some(((arrived, prompt_tokens), ending)) = view.arrival.zip(view.ending) else {
            return counts.partly_seen += 1;
        };
        if arrived < warmup_end {
            return counts.in_warmup += 1;
        }
        widen(entry(&mut self.whole, view.run), Interval { start: arrived.min(view.time.end), ..view.time });
        match ending {
            Ending::Failed => return counts.failed += 1,
            Ending::Cancelled => return counts.cancelled += 1,
            Ending::Finished => counts.completed += 1,
        }
        let (output, tokens) = (&view.output, view.output.tokens);
        counts.total_input_tokens = counts.total_input_tokens.saturating_add(prompt_tokens);
        counts.total_output_tokens = counts.total_output_tokens.saturating_add(tokens);

        let Latencies { ttft_ns: ttft, tpot_ns: tpot, e2el_ns: e2el, queue_ns: queue } = Latencies::new(&view, arrived);
        let rate = (tokens > 0 && e2el > 0).then(|| (tokens as f64 * 1e9 * RATE_SCALE / e2el as f64).round() as u64);
        for (metric, value) in [(TTFT, ttft), (TPOT, tpot), (E2EL, Some(e2el)), (QUEUE, queue), (RATE, rate)] {
            value.inspect(|&value| self.metrics[metric].add(value, MOST_EXACT));
        }
        for (metric, values) in [(ITL, &output.gaps), (JITTER, &output.jitter), (CHUNK, &output.chunk_tokens)] {
            self.metrics[metric].merge(values, MOST_EXACT);
        }

        let is_within =
            |limit: Option<f64>, ns: Option<u64>| limit.is_none_or(|limit| ms(ns.unwrap_or(0) as f64) <= limit);
        self.good += u64::from(
            is_within(self.limits.ttft, ttft)
                && is_within(self.limits.tpot, tpot)
                && is_within(self.limits.e2el, Some(e2el)),
        );
        if let Some(tpot_ns) = tpot {
            self.tokens_after_first = self.tokens_after_first.saturating_add(tokens - 1);
            if self.slowest.as_ref().is_none_or(|slowest| slowest.tpot_ns < tpot_ns) {
                self.slowest = Some(Slowest { longest_gap_ns: output.gaps.max(), id: view.id, tpot_ns, tokens });
            }
        }
    }
}

impl Totals {
    pub(crate) fn finish(mut self) -> Option<Serving> {
        if self.seen.is_empty() && self.counts.partly_seen + self.counts.in_warmup == 0 {
            return None;
        }
        let mut figures = self.metrics.each_mut().map(Distribution::figures);
        let itl_and_tpot = self.explain(&figures).unwrap_or_default();
        let mut by_key = BTreeMap::new();
        for (metric, figures) in METRICS.iter().zip(&mut figures) {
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
                *value /= metric.scale;
                by_key.insert(format!("{prefix}_{}", metric.key), *value);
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
            meanings: METRICS.iter().map(|metric| (metric.key, metric.meaning)).chain([("all", SERVER_SIDE)]).collect(),
            figures,
            distributions: self.metrics,
        })
    }

    /// Mean TPOT weighs each request alike, and mean ITL each gap. Between them lies the mean that weighs each token, so
    /// the difference splits exactly into a part for short requests and a part for the size of chunks.
    fn explain(&self, figures: &[Option<Figures>]) -> Option<Vec<String>> {
        let (itl, tpot, slowest) = (ms(figures[ITL]?.mean), ms(figures[TPOT]?.mean), self.slowest.as_ref()?);
        let differs = |a: f64, b: f64, by: f64| (a - b).abs() > by * a.min(b);
        if !differs(itl, tpot, 0.1) {
            return None;
        }
        let (gaps, tokens) = (self.metrics[ITL].count() as f64, self.tokens_after_first as f64);
        let by_token = ms(self.metrics[ITL].sum() as f64) / tokens;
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
                tokens / self.metrics[TPOT].count() as f64 + 1.0,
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
