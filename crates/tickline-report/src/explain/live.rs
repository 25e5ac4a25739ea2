//! Puts lost time down to its causes as it happens, for the metrics. It has the report's judge and its division of a slow step,
//! and of the stacks only the threads' states.

use std::collections::{BTreeMap, VecDeque};

use tickline_format::{Stall, StallKind, ThreadState};
use tickline_judge::Gaps;
use tickline_timeline::{Interval, Sample};

use super::division::Division;
use super::engine::Engine;
use super::finding::Cause;
use super::judged::{Kind, Slow};
use super::measures::{lies_in, overlap};
use super::pauses::{self, MIN_WAIT_NS};
use super::slowdowns::STARVED_SHARE;
use crate::names::NameId;
use crate::steps::Step;

const MAX_KINDS: usize = 16;
/// Over three seconds of waits, if a hundred threads each began one at every other sample.
const MAX_GIL_WAITS: usize = 1 << 14;
/// A slow step waits so long for the samples of its thread, and for the counters of waits for a core.
const PATIENCE_NS: u64 = 600_000_000;
const MAX_WAITING: usize = 4096;
/// Starvation is told over so long at a time.
const STARVATION_NS: u64 = 2_000_000_000;

/// Of one process.
#[derive(Default)]
pub(crate) struct LiveCauses {
    engine: Engine,
    kinds: BTreeMap<NameId, Kind>,
    /// By name, the start of the current slowdown and how much of its excess has been given.
    slowdowns: BTreeMap<NameId, (u64, f64)>,
    waiting: VecDeque<Slow>,
    /// The latest, each with its thread.
    gil_waits: VecDeque<(u32, Interval)>,
    /// Each with its thread. They wait as slow steps do.
    blocked_loops: VecDeque<(u32, Interval)>,
    gaps: Gaps,
    last_end: Option<u64>,
    /// The latest hang, whose time is given already.
    hang: Interval,
    hang_since: u64,
    /// Slow gaps between steps, each with its excess.
    slow_gaps: VecDeque<(Interval, f64)>,
    /// The requests in flight, and how many of them have been since before the last step ended.
    requests: u64,
    requests_at_last_end: u64,
    /// The stretch that starvation is being told over: its start, and the time in steps.
    stretch: (u64, f64),
    is_starved: bool,
    /// What has not been taken yet.
    pub(crate) lost: Vec<(Cause, f64)>,
}

impl LiveCauses {
    pub(crate) fn add_step(&mut self, step: &Step) {
        self.engine.thread = step.thread;
        self.add_gap(step);
        self.engine.cpu_waits.add_step(step);
        self.engine.in_steps.add(step.time, step.time.duration() as f64);
        self.stretch.1 += step.time.duration() as f64;
        let Some(kind) = self.kinds.get_mut(&step.name) else {
            // The first step of a kind warms everything up.
            if self.kinds.len() < MAX_KINDS {
                self.kinds.insert(step.name, Kind::new());
            }
            return;
        };
        let (_, slow) = kind.add(step);
        kind.slowdowns.clear();
        if let Some(slowdown) = kind.judge.slowdown() {
            let (began, given) = self.slowdowns.entry(step.name).or_default();
            if std::mem::replace(began, slowdown.first.at) != slowdown.first.at {
                // Its first steps have been counted one by one.
                *given = slowdown.excess_ns;
            }
            let more = slowdown.excess_ns - std::mem::replace(given, slowdown.excess_ns);
            if !self.is_starved {
                self.lost.push((Cause::Slowdown, more - slow.as_ref().map_or(0.0, Slow::excess_ns)));
            }
        }
        self.waiting.extend(slow.filter(|_| self.waiting.len() < MAX_WAITING));
    }

    fn add_gap(&mut self, step: &Step) {
        let had_work = std::mem::replace(&mut self.requests_at_last_end, self.requests) > 0;
        let Some(start) = self.last_end.replace(step.time.end).filter(|&end| end <= step.time.start) else { return };
        let gap = Interval { start, end: step.time.start };
        let is_slow = gap.duration() > self.gaps.limit_ns().max(MIN_WAIT_NS).max(step.time.duration());
        if is_slow && had_work && !lies_in(gap, self.hang) && self.slow_gaps.len() < MAX_WAITING {
            self.slow_gaps.push_back((gap, gap.duration().saturating_sub(self.gaps.usual_ns()) as f64));
        }
        self.gaps.add(gap.duration());
    }

    pub(crate) fn add_collection(&mut self, time: Interval) {
        self.engine.collecting.add(time, time.duration() as f64);
    }

    pub(crate) fn add_sample(&mut self, sample: &Sample<'_>) {
        self.engine.cpu_waits.add_sample(sample);
    }

    pub(crate) fn add_thread_state(&mut self, tid: u32, state: ThreadState, time: Interval) {
        if state != ThreadState::Gil {
            return;
        }
        if self.gil_waits.len() == MAX_GIL_WAITS {
            self.gil_waits.pop_front();
        }
        self.gil_waits.push_back((tid, time));
    }

    fn has_waited_for_gil(&self, tid: u32, time: Interval, excess_ns: f64) -> bool {
        let waits = self.gil_waits.iter().filter(|(waiter, _)| *waiter == tid);
        let waited_ns: u64 = waits.map(|(_, wait)| overlap(*wait, time)).sum();
        2.0 * waited_ns as f64 > excess_ns
    }

    pub(crate) fn add_stall(&mut self, stall: &Stall, time: Interval) {
        if stall.kind != StallKind::EventLoop {
            let goes_on = std::mem::replace(&mut self.hang_since, stall.since) == stall.since;
            let more = time.end.saturating_sub(if goes_on { self.hang.end } else { time.start });
            self.lost.push((Cause::Hang, more as f64));
            self.hang = time;
        } else if stall.is_over && self.blocked_loops.len() < MAX_WAITING {
            self.blocked_loops.push_back((stall.tid, time));
        }
    }

    fn add_pause(&mut self, tid: u32, time: Interval, excess_ns: f64, kind: Cause) {
        let has_waited_for_gil = self.has_waited_for_gil(tid, time, excess_ns);
        let cause = pauses::cause(kind, time, excess_ns, &self.engine, has_waited_for_gil);
        self.lost.push((cause, excess_ns));
    }

    fn settle_pauses(&mut self, due: u64) {
        while let Some((tid, time)) = self.blocked_loops.pop_front_if(|(_, time)| time.end <= due) {
            if tid == self.engine.thread {
                // An engine may run its steps on the loop. They are judged as steps.
                if self.engine.is_in_steps(time) {
                    continue;
                }
                self.slow_gaps.retain(|&(gap, _)| !lies_in(gap, time));
            }
            if !lies_in(time, self.hang) {
                self.add_pause(tid, time, time.duration() as f64, Cause::EventLoop);
            }
        }
        // A loop that a gap lies in may end a little later.
        while let Some((gap, ns)) = self.slow_gaps.pop_front_if(|(gap, _)| gap.end + PATIENCE_NS <= due) {
            self.add_pause(self.engine.thread, gap, ns, Cause::BetweenSteps);
        }
    }

    pub(crate) fn begin_request(&mut self) {
        self.requests += 1;
    }

    pub(crate) fn end_request(&mut self) {
        self.requests = self.requests.saturating_sub(1);
        self.requests_at_last_end = self.requests_at_last_end.saturating_sub(1);
    }

    pub(crate) fn settle(&mut self, now: u64) {
        let due = now.saturating_sub(PATIENCE_NS);
        self.settle_pauses(due);
        if due >= self.stretch.0 + STARVATION_NS {
            let (start, in_steps) = std::mem::replace(&mut self.stretch, (due, 0.0));
            let time = Interval { start, end: due };
            let ns = self.engine.cpu_waits.within(time);
            self.is_starved = ns > STARVED_SHARE * in_steps;
            if self.is_starved {
                self.lost.push((self.engine.starvation(time, ns), ns));
            }
        }
        while let Some(slow) = self.waiting.pop_front_if(|slow| slow.step.time.end <= due) {
            let typical = self.kinds[&slow.step.name].peers.typical(&slow.step);
            let division = Division::new(&slow, &typical, &self.engine, None, true);
            let cause = match division.cause.0 {
                _ if lies_in(self.hang, slow.step.time) && self.hang.duration() > 0 => continue,
                Cause::OffCpu if self.has_waited_for_gil(slow.step.thread, slow.step.time, slow.excess_ns()) => {
                    Cause::Gil
                }
                Cause::OffCpu | Cause::Throttled if self.is_starved && !division.has_blocked => continue,
                cause => cause,
            };
            self.lost.push((cause, slow.excess_ns()));
        }
    }
}
