//! Shorter stalls: gaps between steps in which requests were waiting, and blocked event loops.

use std::collections::BTreeMap;

use tickline_format::{Stall, ThreadState};
use tickline_judge::Gaps;
use tickline_timeline::{Interval, Served, Slice, entry};

use super::Known;
use super::engine::Engine;
use super::finding::{Cause, Finding, count_of, merge, millis};
use super::measures::{keep_longest, lies_in};
use super::stacks::{Diagnosis, Subject, Window};
use crate::labels::place;
use crate::names::location;
use crate::requests::RequestRow;
use crate::steps::Step;

/// Of each process. Idle times are gaps too, so there may be very many.
const MAX_PAUSES: usize = 50_000;
/// Only so many of the longest are looked into. The others go with the longest that has their span.
const MAX_DIAGNOSED: usize = 1024;
/// Requests must have waited for so long in a gap, and for as long as a step takes.
pub(super) const MIN_WAIT_NS: u64 = 20_000_000;
/// A shorter span does not explain a gap.
const MIN_SPAN_NS: u64 = 5_000_000;

pub(super) struct Pause {
    pub(super) window: Window,
    /// Its name and its location.
    span: Option<(String, String)>,
    /// For a gap. Otherwise an event loop was blocked.
    gap: Option<Gap>,
}

struct Gap {
    usual_ns: u64,
    /// The number of the step before it.
    after: u64,
    /// The length of the step after it.
    step_ns: u64,
    requests: u64,
    /// The earliest time in it at which a request was waiting.
    waited_since: u64,
}

#[derive(Default)]
struct OfProcess {
    gaps: Gaps,
    /// The latest end of a step, and that step's number.
    last_step: Option<(u64, u64)>,
    /// The longest span since then, with its self time.
    span: Option<(u64, (String, String))>,
    /// When its first span began. Where nothing is served, its start-up lasts until then.
    first_span: Option<u64>,
    /// In order.
    slow_gaps: Vec<Pause>,
    blocked_loops: Vec<Pause>,
}

#[derive(Default)]
pub(super) struct Pauses {
    processes: Vec<OfProcess>,
    /// When the first step or request began. What a program does before that is its start-up.
    serving_since: Option<u64>,
}

impl Pauses {
    /// For a span that is in no step.
    #[inline]
    pub(super) fn add_span(&mut self, slice: &Slice<'_>) {
        let process = entry(&mut self.processes, slice.process.index);
        process.first_span = Some(process.first_span.map_or(slice.time.start, |first| first.min(slice.time.start)));
        if slice.self_ns > MIN_SPAN_NS && slice.busy_ns.is_none() && !slice.is_derived() {
            let is_in_gap = process.last_step.is_some_and(|(end, _)| slice.time.start >= end);
            if is_in_gap && process.span.as_ref().is_none_or(|(ns, _)| *ns < slice.self_ns) {
                process.span =
                    Some((slice.self_ns, (slice.name().to_owned(), location(&slice.site.file, slice.site.line))));
            }
        }
    }

    #[inline]
    pub(super) fn add_step(&mut self, step: &Step) {
        self.serving_since.get_or_insert(step.time.start);
        let process = entry(&mut self.processes, step.process);
        // Steps come as they end, so one of another thread may turn out to cover a gap.
        while process.slow_gaps.pop_if(|pause| pause.window.time.start >= step.time.start).is_some() {}
        let span = process.span.take();
        let Some((start, after)) = process.last_step.replace((step.time.end, step.number)) else { return };
        let time = Interval { start, end: step.time.start.max(start) };
        if time.duration() > process.gaps.limit_ns() {
            let (usual_ns, step_ns) = (process.gaps.usual_ns(), step.time.duration());
            let gap = Gap { usual_ns, after, step_ns, requests: 0, waited_since: u64::MAX };
            let span = span.filter(|(ns, _)| 2 * ns > time.duration()).map(|(_, span)| span);
            process.slow_gaps.push(Pause { window: Window { time, ..Window::of(step) }, span, gap: Some(gap) });
            if !keep_longest(&mut process.slow_gaps, MAX_PAUSES, Pause::excess_ns).is_empty() {
                process.slow_gaps.sort_by_key(|pause| pause.window.time.start);
            }
        }
        process.gaps.add(time.duration());
    }

    pub(super) fn add_request(&mut self, request: &Served<'_>) {
        self.serving_since = Some(self.serving_since.map_or(request.time.start, |since| since.min(request.time.start)));
        // One without an end may have ended unrecorded.
        let end = if request.ending.is_some() { request.time.end } else { request.scheduled.unwrap_or(0) };
        self.add_wait(
            request.process.index,
            Interval { end: end.max(request.time.start), ..request.time },
            request.preempted_ns,
        );
    }

    /// A request without an end was waiting for as long as output came.
    pub(super) fn add_row(&mut self, row: &RequestRow) {
        if let (None, Some(output)) = (row.ending, row.output.time) {
            self.add_wait(row.process, output, row.preempted_ns);
        }
    }

    fn add_wait(&mut self, process: usize, time: Interval, preempted_ns: u64) {
        let gaps = &mut entry(&mut self.processes, process).slow_gaps;
        let first = gaps.partition_point(|pause| pause.window.time.end <= time.start);
        for pause in gaps[first..].iter_mut().take_while(|pause| pause.window.time.end <= time.end) {
            // An engine whose only requests are put aside has nothing to run.
            let is_put_aside = pause.window.time.duration().abs_diff(preempted_ns) < preempted_ns / 10;
            if let Some(gap) = pause.gap.as_mut().filter(|_| !is_put_aside) {
                gap.waited_since = gap.waited_since.min(time.start.max(pause.window.time.start));
                gap.requests += 1;
            }
        }
    }

    pub(super) fn add_blocked_loop(&mut self, process: usize, stall: &Stall, time: Interval) {
        let span = (!stall.span.is_empty()).then(|| (stall.span.clone(), location(&stall.file, stall.line)));
        let loops = &mut entry(&mut self.processes, process).blocked_loops;
        loops.push(Pause { window: Window { process, thread: stall.tid, time }, span, gap: None });
        keep_longest(loops, MAX_PAUSES, Pause::excess_ns);
    }

    /// Those that no other finding tells of, the longest first.
    pub(super) fn worth_telling(&self, gathered: &super::Gathered) -> Vec<&Pause> {
        let mut pauses = Vec::new();
        for (process, engine) in self.processes.iter().zip(&gathered.engines) {
            // An engine may run its steps on the loop. They are judged as steps.
            let is_own = |&&Pause { window: Window { thread, time, .. }, .. }: &&Pause| {
                let is_in_steps = thread == engine.thread && engine.is_in_steps(time);
                !is_in_steps && self.serving_since.or(process.first_span).is_some_and(|since| time.end > since)
            };
            let mut loops: Vec<_> = process.blocked_loops.iter().filter(is_own).collect();
            loops.sort_by_key(|pause| pause.window.time.start);
            let is_blocked_loop = |gap: &Pause| {
                let before = loops.partition_point(|pause| pause.window.time.start < gap.window.time.end);
                loops[..before]
                    .last()
                    .is_some_and(|it| it.window.thread == gap.window.thread && lies_in(gap.waited(), it.window.time))
            };
            let is_long = |pause: &Pause| {
                let least = pause.gap.as_ref().map_or(0, |gap| gap.step_ns);
                pause.excess_ns() >= least.max(MIN_WAIT_NS) as f64
            };
            pauses.extend(process.slow_gaps.iter().filter(|gap| is_long(gap) && !is_blocked_loop(gap)));
            pauses.extend(&loops);
        }
        pauses.retain(|pause| !gathered.hangs.iter().any(|hang| lies_in(pause.waited(), hang.time)));
        pauses.sort_by(|a, b| b.excess_ns().total_cmp(&a.excess_ns()));
        pauses
    }
}

impl Pause {
    /// The part of it in which there was work.
    fn waited(&self) -> Interval {
        let time = self.window.time;
        Interval { start: self.gap.as_ref().map_or(time.start, |gap| gap.waited_since.min(time.end)), ..time }
    }

    fn excess_ns(&self) -> f64 {
        self.waited().duration().saturating_sub(self.gap.as_ref().map_or(0, |gap| gap.usual_ns)) as f64
    }

    fn subject(&self) -> Subject {
        Subject::whole(Window { time: self.waited(), ..self.window })
    }

    /// `None` for a loop that was only waiting for its next event: the process was stopped, or had no core.
    fn explain(&self, diagnosis: Option<&Diagnosis>, known @ Known { labels, .. }: &Known<'_>) -> Option<Finding> {
        let (process, time, excess) = (self.window.process, self.waited(), self.excess_ns());
        if self.gap.is_none() && diagnosis.is_some_and(Diagnosis::is_idle_loop) {
            return None;
        }
        let (when, length, of) = (labels.clock(time.start), millis(time.duration() as f64), labels.of_process(process));
        let mut text = match &self.gap {
            Some(Gap { after, requests, .. }) => {
                let waiting = count_of(*requests, "request");
                format!("At {when}, no step{of} ran for {length} after step {after}, while {waiting} waited")
            }
            None => format!("At {when}, the event loop{of} was blocked for {length}"),
        };
        let state = diagnosis.and_then(Diagnosis::wait).unwrap_or(ThreadState::Running);
        let kind = if self.gap.is_some() { Cause::BetweenSteps } else { Cause::EventLoop };
        let cause = cause(kind, time, excess, &known.gathered.engines[process], state == ThreadState::Gil);
        let is_collecting = cause == Cause::GarbageCollection;
        let code = diagnosis.filter(|_| !is_collecting && state != ThreadState::Descheduled).and_then(Diagnosis::place);
        let span = self.span.as_ref().map(|(name, location)| place(name, location));
        text += &match (&code, span) {
            _ if is_collecting => ": its thread was held up by a Python garbage collection.".to_owned(),
            (Some(code), Some(span)) => format!(": its thread was {}{code}, inside {span}.", state.words()),
            (Some(code), None) => format!(": its thread was {}{code}.", state.words()),
            (None, Some(span)) => format!(": its thread was in {span}."),
            (None, None) if state != ThreadState::Running => format!(": its thread was {}.", state.words()),
            (None, None) => ".".to_owned(),
        };
        text.extend(diagnosis.and_then(Diagnosis::suspect));
        let mut finding = Finding::new(cause, excess, text, known.command_for(process, time)).at(process, time, labels);
        finding.step = self.gap.as_ref().map(|gap| gap.after);
        finding.span = self.span.as_ref().map(|(name, _)| name.clone());
        finding.location = self.span.as_ref().map(|(_, location)| location.clone()).filter(|it| !it.is_empty());
        if let Some(diagnosis) = diagnosis {
            diagnosis.add_to(&mut finding, !is_collecting);
        }
        Some(finding)
    }
}

/// A pause counts for what held its thread up, where that is known, and otherwise for its `kind`.
pub(super) fn cause(kind: Cause, time: Interval, excess_ns: f64, engine: &Engine, has_waited_for_gil: bool) -> Cause {
    if 2.0 * engine.collecting.within(time) > excess_ns {
        Cause::GarbageCollection
    } else if has_waited_for_gil {
        Cause::Gil
    } else {
        kind
    }
}

pub(super) fn subjects<'a>(pauses: &'a [&Pause]) -> impl Iterator<Item = Subject> + 'a {
    pauses.iter().take(MAX_DIAGNOSED).map(|pause| pause.subject())
}

/// `pauses` are the longest first.
pub(super) fn findings(pauses: &[&Pause], known: &Known<'_>) -> Vec<Finding> {
    let mut alike = BTreeMap::<_, Vec<Finding>>::new();
    // By kind and span, the function of the mildest that has one.
    let mut functions = BTreeMap::new();
    for (index, pause) in pauses.iter().enumerate() {
        let diagnosis = (index < MAX_DIAGNOSED).then(|| Diagnosis::new(&[&pause.subject()], known.samples)).flatten();
        let Some(finding) = pause.explain(diagnosis.as_ref(), known) else { continue };
        let kind = (pause.gap.is_some(), finding.cause, finding.span.clone());
        if let Some(frame) = diagnosis.as_ref().and_then(Diagnosis::culprit) {
            functions.insert(kind.clone(), frame.function.clone());
        }
        alike.entry((functions.get(&kind).cloned(), kind)).or_default().push(finding);
    }
    alike.into_values().filter_map(|findings| merge(findings, "stalls were like this one")).collect()
}
