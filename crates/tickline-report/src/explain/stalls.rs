//! The longest waits of requests, in the queue and between their chunks, and what filled them.

use tickline_timeline::{Interval, Slice, entry};

use super::finding::{Cause, Finding, command, merge, millis, quoted};
use super::measures::{MIN_EXCESS_NS, overlap};
use super::peers::Slow;
use crate::labels::Labels;
use crate::names::NameId;
use crate::requests::RequestRow;
use crate::serving::{Metric, Serving};
use crate::steps::Step;

/// At least so many of the longest are kept.
const WAITS: usize = 64;
const COLLECTIONS: usize = 4096;
const PREFILLS: usize = 50_000;
/// A wait stands out if it exceeds the typical one by so many typical gaps, or for the queue by so many typical TTFTs.
const MIN_MULTIPLE: f64 = 2.0;
/// One with no cause on record must be this much too long.
const MIN_UNEXPLAINED_NS: f64 = 20e6;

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

#[derive(Clone, Copy)]
struct Prefill {
    process: usize,
    name: NameId,
    number: u64,
    tokens: u32,
    time: Interval,
}

/// The longest of many.
struct Longest<T> {
    items: Vec<(u64, T)>,
    bar: u64,
}

impl<T> Default for Longest<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bar: 0 }
    }
}

impl<T> Longest<T> {
    fn offer(&mut self, ns: u64, count: usize, make: impl FnOnce() -> T) {
        if ns <= self.bar {
            return;
        }
        self.items.push((ns, make()));
        if self.items.len() >= 2 * count {
            self.bar = self.items.select_nth_unstable_by_key(count, |&(ns, _)| std::cmp::Reverse(ns)).1.0;
            self.items.truncate(count);
        }
    }

    fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }
}

#[derive(Default)]
pub(crate) struct Stalls {
    gaps: Longest<Wait>,
    queues: Longest<Wait>,
    prefills: Longest<Prefill>,
    /// Each with its pid. One on any thread stops them all.
    collections: Longest<(u32, Interval)>,
    /// By process.
    has_steps: Vec<bool>,
}

impl Stalls {
    #[inline]
    pub(crate) fn add_step(&mut self, step: &Step) {
        *entry(&mut self.has_steps, step.process) = true;
        if step.is_prefill {
            let Step { process, name, number, time, .. } = *step;
            self.prefills.offer(time.duration(), PREFILLS, || Prefill {
                process,
                name,
                number,
                tokens: step.batch.prefill_tokens,
                time,
            });
        }
    }

    #[inline(never)]
    pub(crate) fn add_collection(&mut self, slice: &Slice<'_>) {
        self.collections.offer(slice.time.duration(), COLLECTIONS, || (slice.process.pid, slice.time));
    }

    pub(super) fn collecting_ns(&self, pid: u32, time: Interval) -> u64 {
        self.collections
            .iter()
            .filter(|(other, _)| *other == pid)
            .map(|&(_, collection)| overlap(collection, time))
            .sum()
    }

    pub(crate) fn add_request(&mut self, row: &RequestRow) {
        // Events that are missing, or another request's, would pass for a wait.
        let Some(arrival) = row.arrival.filter(|_| !row.is_duplicate) else { return };
        let wait = |kind, time, preempted_ns| Wait {
            kind,
            id: row.id.clone(),
            process: row.process,
            run: row.run,
            time,
            preempted_ns,
        };
        let queue = Interval { start: arrival.at, end: row.scheduled.unwrap_or(0).max(arrival.at) };
        self.queues.offer(queue.duration(), WAITS, || wait(WaitKind::Queue, queue, 0));

        let gap = row.output.longest_gap;
        let last_chunk = row.output.time.map_or(0, |time| time.end);
        let silence =
            row.preempted_since.map(|since| Interval { start: since.max(last_chunk).min(row.time.end), ..row.time });
        match silence.filter(|silence| silence.duration() > gap.duration()) {
            Some(silence) => self
                .gaps
                .offer(silence.duration(), WAITS, || wait(WaitKind::StillPreempted, silence, silence.duration())),
            None => {
                let preempted_ns = row.preempted_ns.saturating_sub(silence.map_or(0, Interval::duration));
                self.gaps.offer(gap.duration(), WAITS, || wait(WaitKind::Gap, gap, preempted_ns));
            }
        }
    }

    /// The prefills that ran in a wait, in its own process if that has steps: for how long, and the one that ran longest.
    fn prefills_in(&self, wait: &Wait) -> (f64, Option<Prefill>) {
        let has_own = self.has_steps.get(wait.process) == Some(&true);
        let is_near = |it: &&Prefill| overlap(it.time, wait.time) > 0 && (!has_own || it.process == wait.process);
        let longest = self.prefills.iter().filter(is_near).max_by_key(|it| overlap(it.time, wait.time)).copied();
        let of_its_process = self
            .prefills
            .iter()
            .filter(|it| longest.is_some_and(|longest| (it.process, it.name) == (longest.process, longest.name)));
        (of_its_process.map(|it| overlap(it.time, wait.time) as f64).sum(), longest)
    }

    /// Also gives the waits that it has put down to a prefill.
    pub(super) fn findings(
        &self,
        serving: &Serving,
        slow: &[Slow<'_>],
        labels: &Labels<'_>,
    ) -> (Vec<Finding>, Vec<Interval>) {
        let typical = |metric| serving.figures(metric).map(|figures| figures.percentiles[0] * 1e6);
        let (mut cases, mut told) = (Vec::new(), Vec::new());
        for wait in self.gaps.iter().chain(self.queues.iter()) {
            let (metric, scale) =
                if wait.kind == WaitKind::Queue { (Metric::Queue, Metric::Ttft) } else { (Metric::Itl, Metric::Itl) };
            let Some((usual, scale)) = typical(metric).zip(typical(scale)) else { continue };
            let excess = wait.time.duration() as f64 - usual;
            let (prefill_ns, prefill) = self.prefills_in(wait);
            let in_slow_steps: f64 = slow
                .iter()
                .filter(|it| !it.step.is_prefill && overlap(it.step.time, wait.time) > 0)
                .map(Slow::excess_ns)
                .sum();
            let (preempted_ns, prefill_ns) = ((wait.preempted_ns as f64).min(excess), prefill_ns.min(excess));
            let collecting_ns = (self.collecting_ns(labels.pid(wait.process), wait.time) as f64).min(excess);
            // A slow step has a finding of its own, with the real cause.
            if excess < MIN_EXCESS_NS.max(MIN_MULTIPLE * scale) || 2.0 * in_slow_steps > excess {
                continue;
            }
            let (cause, ns) = if 2.0 * preempted_ns > excess {
                (Cause::Preempted, preempted_ns)
            } else if 2.0 * collecting_ns > excess {
                (Cause::GarbageCollection, collecting_ns)
            } else if wait.kind == WaitKind::Queue {
                (Cause::Queued, excess)
            } else if 2.0 * prefill_ns > excess {
                (Cause::Prefill, prefill_ns)
            } else if excess >= MIN_UNEXPLAINED_NS {
                (Cause::Unknown, 0.0)
            } else {
                continue;
            };
            let usual_place = if wait.kind == WaitKind::Queue { "in the queue" } else { "between two chunks" };
            let place =
                if wait.kind == WaitKind::StillPreempted { "for a chunk that never came," } else { usual_place };
            let why = match cause {
                Cause::Preempted => format!(": it was preempted for {}", millis(ns)),
                Cause::Prefill => format!(": it was stalled for {} behind a prefill", millis(ns)),
                Cause::GarbageCollection => format!(": a Python garbage collection took {}", millis(ns)),
                Cause::Unknown => ", for no reason that was recorded".to_owned(),
                _ => String::new(),
            };
            let text = format!(
                "Request {} waited {} {place} instead of {}{why}.",
                wait.id,
                millis(wait.time.duration() as f64),
                millis(usual)
            );
            let mut evidence = vec![format!("Typical is the median of all waits {usual_place}.")];
            evidence.extend(prefill.filter(|_| cause != Cause::Preempted).map(|it| {
                let tokens = if it.tokens > 0 { format!(", with {} prompt tokens", it.tokens) } else { String::new() };
                let (all, name, took) = (millis(prefill_ns), labels.name(it.name), millis(it.time.duration() as f64));
                format!(
                    "Prefills ran for {all} of that; the longest was step `{name}` {}, of {took}{tokens}.",
                    it.number
                )
            }));
            // The request's own cut would leave out what it waited for.
            let cut = match prefill.filter(|_| cause == Cause::Prefill) {
                Some(it) => format!("--steps {}-{}", it.number.saturating_sub(1), it.number.saturating_add(1)),
                None => format!("--request={}", quoted(&wait.id)),
            };
            if cause == Cause::Prefill {
                told.push(wait.time);
            }
            let finding = Finding::new(cause, excess, text, command(labels.timeline, |it| it.run == wait.run, &cut))
                .divided(&[(cause, ns)]);
            cases.push((
                cause,
                Finding {
                    request: Some(wait.id.clone()),
                    time: Some(labels.time(wait.time.start)),
                    process: Some(labels.process(wait.process)),
                    evidence,
                    ..finding
                },
            ));
        }
        (merge(cases, "requests"), told)
    }
}
