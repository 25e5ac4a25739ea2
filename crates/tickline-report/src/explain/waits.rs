//! The long waits of requests, in the queue and between their chunks, and what filled them.

use std::collections::BTreeMap;

use tickline_timeline::Interval;

use super::Known;
use super::engine::Engine;
use super::finding::{Cause, Finding, QueueReason, command, count_of, merge, millis, quoted};
use super::judged::{MIN_PREFILL_NS, PREFILL_MULTIPLE};
use super::measures::keep_longest;
use crate::requests::RequestRow;
use crate::series::Series;
use crate::serving::{Metric, Serving};

/// So many of the longest are kept, of each kind.
const MAX_WAITS: usize = 100_000;
/// A wait is long if it exceeds the usual one by so much, and by this multiple of a usual gap or, in the queue, of the usual time
/// from being scheduled to the first chunk.
const MIN_WAIT_NS: f64 = 20e6;
const MIN_MULTIPLE: f64 = 2.0;
/// Any server has a short queue now and then. It counts if it is this share of all the time to first tokens, or one wait is so long.
const MIN_QUEUE_SHARE: f64 = 0.25;
const LONG_QUEUE_MS: f64 = 1000.0;
/// Every request waits for the step that is running, and often for the next.
const USUAL_STEPS: f64 = 2.5;

#[derive(Clone, Copy, PartialEq)]
enum WaitKind {
    Queue,
    Gap,
    /// It was preempted when it ended, or when the recording did.
    StillPreempted,
}

struct Wait {
    kind: WaitKind,
    id: String,
    process: usize,
    run: usize,
    time: Interval,
    preempted_ns: u64,
}

#[derive(Default)]
pub(super) struct Waits {
    gaps: Vec<Wait>,
    queues: Vec<Wait>,
    has_left_some_out: bool,
}

impl Waits {
    pub(super) fn add(&mut self, row: &RequestRow) {
        // Events that are missing, or another request's, would pass for a wait.
        let Some(arrival) = row.arrival.filter(|_| !row.is_duplicate) else { return };
        let mut offer = |kind, time: Interval, preempted_ns| {
            if time.duration() as f64 >= MIN_WAIT_NS {
                let waits = if kind == WaitKind::Queue { &mut self.queues } else { &mut self.gaps };
                waits.push(Wait { kind, id: row.id.clone(), process: row.process, run: row.run, time, preempted_ns });
                self.has_left_some_out |= !keep_longest(waits, MAX_WAITS, |it| it.time.duration() as f64).is_empty();
            }
        };
        let first_chunk = row.output.time.map_or(u64::MAX, |time| time.start);
        let scheduled = row.scheduled.unwrap_or(0).min(first_chunk).max(arrival.at);
        offer(WaitKind::Queue, Interval { start: arrival.at, end: scheduled }, 0);

        let gap = row.output.longest_gap;
        let last_chunk = row.output.time.map_or(0, |time| time.end);
        let silence =
            row.preempted_since.map(|since| Interval { start: since.max(last_chunk).min(row.time.end), ..row.time });
        match silence.filter(|silence| silence.duration() > gap.duration()) {
            Some(silence) => offer(WaitKind::StillPreempted, silence, silence.duration()),
            None => offer(WaitKind::Gap, gap, row.preempted_ns.saturating_sub(silence.map_or(0, Interval::duration))),
        }
    }

    /// A wait that one of the `earlier` findings caused is counted there, and has none of its own.
    pub(super) fn findings(&self, serving: &Serving, earlier: &mut [Finding], known: &Known<'_>) -> Vec<Finding> {
        let median = |metric| serving.figures(metric).map_or(0.0, |figures| figures.percentiles[0] * 1e6);
        let (gap, service) = (median(Metric::Itl), (median(Metric::Ttft) - median(Metric::Queue)).max(0.0));
        let covered: Vec<Series> = earlier.iter().map(Finding::covered).collect();
        let mut delayed = vec![(0, 0.0); earlier.len()];
        let mut alike = BTreeMap::<_, Vec<(&Wait, f64, f64)>>::new();
        for wait in self.gaps.iter().chain(&self.queues) {
            // In an overloaded server the median wait in the queue is long too.
            let (usual, scale) =
                if wait.kind == WaitKind::Queue { (median(Metric::Queue).min(service), service) } else { (gap, gap) };
            let excess = wait.time.duration() as f64 - usual;
            if excess < MIN_WAIT_NS.max(MIN_MULTIPLE * scale) {
                continue;
            }
            let is_preempted = 2.0 * wait.preempted_ns as f64 > excess;
            let cause = covered.iter().map(|it| it.within(wait.time)).enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
            match cause.filter(|&(_, ns)| 2.0 * ns > excess && !is_preempted) {
                Some((index, _)) if wait.kind == WaitKind::Queue => {
                    delayed[index] = (delayed[index].0 + 1, delayed[index].1 + excess)
                }
                Some(_) => {}
                None => {
                    if let Some((why, ns)) = wait.why(excess, usual, known) {
                        alike.entry(why).or_default().push((wait, usual, ns));
                    }
                }
            }
        }
        for (finding, (count, ns)) in earlier.iter_mut().zip(delayed).filter(|(_, (count, _))| *count > 0) {
            let line = format!("It kept {} in the queue, for {} in all.", count_of(count, "request"), millis(ns));
            finding.evidence.push(line);
        }

        let what =
            if self.has_left_some_out { "or more requests waited in this way" } else { "requests waited in this way" };
        let finding = |(why, cases): (Why, Vec<(&Wait, f64, f64)>)| {
            let excess = |&(wait, usual, _): &(&Wait, f64, f64)| wait.time.duration() as f64 - usual;
            let &(worst, usual, ns) = cases.iter().max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
            let (count, total_ms) = (cases.len() as u64, cases.iter().map(excess).sum::<f64>() / 1e6);
            merge([Finding { count, total_ms, ..worst.explain(why, usual, ns, known) }], what)
        };
        let least_queue_ms = MIN_QUEUE_SHARE * serving.distribution(Metric::Ttft).sum() as f64 / 1e6;
        let matters =
            |it: &Finding| it.cause != Cause::Queued || it.total_ms >= least_queue_ms || it.ms >= LONG_QUEUE_MS;
        alike.into_iter().filter_map(finding).filter(matters).collect()
    }
}

type Why = (Cause, Option<QueueReason>);

impl Wait {
    /// The most that a figure comes to in the processes that may have served it.
    fn most(&self, known: &Known<'_>, figure: impl Fn(&Engine) -> f64) -> f64 {
        let engines = &known.gathered.engines;
        match &engines[self.process] {
            own if own.has_steps() => figure(own),
            _ => engines.iter().filter(|it| it.has_steps() && it.run == self.run).map(figure).fold(0.0, f64::max),
        }
    }

    /// With the nanoseconds that the cause accounts for. `None` if it is not worth telling of.
    fn why(&self, excess: f64, usual: f64, known: &Known<'_>) -> Option<(Why, f64)> {
        let within = |series: fn(&Engine) -> &Series| self.most(known, |engine| series(engine).within(self.time));
        let is_most = |ns: f64| 2.0 * ns > excess;
        let (prefills, stepping) = (within(|it| &it.in_prefills), within(|it| &it.in_steps));
        let collecting = known.gathered.engines[self.process].collecting.within(self.time);
        let because = |cause, ns: f64| Some(((cause, None), ns.min(excess)));
        if is_most(self.preempted_ns as f64) {
            return because(Cause::Preempted, self.preempted_ns as f64);
        } else if is_most(within(|it| &it.excess)) {
            return None;
        } else if is_most(collecting) {
            return because(Cause::GarbageCollection, collecting);
        } else if self.kind != WaitKind::Queue && is_most(prefills) {
            return because(Cause::Prefill, prefills)
                .filter(|_| excess >= MIN_PREFILL_NS.max(PREFILL_MULTIPLE * usual));
        } else if is_most(stepping) && within(|it| &it.steps) <= USUAL_STEPS {
            return None;
        } else if self.kind != WaitKind::Queue {
            return because(Cause::Unknown, 0.0);
        }
        let reasons = [
            (QueueReason::KvCacheFull, self.most(known, |engine| engine.cache_full_ns(self.time))),
            (QueueReason::Prefills, prefills),
            (QueueReason::BatchFull, within(|it| &it.with_full_batch)),
            (
                QueueReason::EngineStalled,
                self.most(known, |it| self.time.duration() as f64 - it.in_steps.within(self.time)),
            ),
        ];
        let reason =
            reasons.into_iter().find(|&(_, ns)| is_most(ns)).map_or(QueueReason::Unknown, |(reason, _)| reason);
        Some(((Cause::Queued, Some(reason)), excess))
    }

    fn explain(&self, (cause, reason): Why, usual: f64, ns: f64, known @ Known { labels, .. }: &Known<'_>) -> Finding {
        let steps = self.most(known, |engine| engine.steps.within(self.time)).round();
        let largest = self.most(known, |engine| engine.largest_batch.into());
        let is_cache_full = self.most(known, |engine| {
            engine.cache_full_ns(Interval { start: self.time.start.saturating_sub(100_000_000), ..self.time })
        }) > 0.0;
        let why = match (cause, reason) {
            (Cause::Preempted, _) if is_cache_full => {
                format!("it was preempted for {}, since the KV cache was full", millis(ns))
            }
            (Cause::Preempted, _) => format!("it was preempted for {}", millis(ns)),
            (Cause::Prefill, _) => format!("it was stalled for {} behind a prefill", millis(ns)),
            (Cause::GarbageCollection, _) => format!("a Python garbage collection took {}", millis(ns)),
            (_, Some(QueueReason::KvCacheFull)) => "the KV cache was full".to_owned(),
            (_, Some(QueueReason::Prefills)) => "the engine was busy with the prefills of other requests".to_owned(),
            (_, Some(QueueReason::BatchFull)) => {
                format!("the batch was full, at {}", count_of(largest as u64, "request"))
            }
            (_, Some(QueueReason::EngineStalled)) => {
                "the engine stalled, and ran no step for most of that time".to_owned()
            }
            (_, Some(_)) if largest > 0.0 => format!("{steps} steps passed it over, although their batches had room"),
            (_, Some(_)) => "to tell why, the recording needs steps that name their requests".to_owned(),
            _ if steps > 0.0 => format!("{steps} steps ran meanwhile, and gave it no token"),
            _ => "no step ran meanwhile".to_owned(),
        };
        let place = match self.kind {
            WaitKind::Queue => "in the queue",
            WaitKind::Gap => "between two chunks",
            WaitKind::StillPreempted => "for a chunk that never came,",
        };
        let (when, length) = (labels.clock(self.time.start), self.time.duration() as f64);
        let text = format!(
            "At {when}, request {} waited {} {place} instead of {}: {why}.",
            self.id,
            millis(length),
            millis(usual)
        );
        // The request's own cut would leave out what it waited for.
        let command = match cause {
            Cause::Prefill => known.command_for(self.process, self.time),
            _ => command(labels.timeline, |it| it.run == self.run, &format!("--request={}", quoted(&self.id))),
        };
        let finding = Finding::new(cause, length - usual, text, command).divided(&[(cause, ns)]);
        Finding { request: Some(self.id.clone()), reason, ..finding.at(self.process, self.time, labels) }
    }
}
