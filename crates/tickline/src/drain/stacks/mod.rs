//! Takes the samples of stacks, and writes those that are worth their times. All of them are written as counts.

mod sampler_thread;
mod windows;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
pub(super) use sampler_thread::SamplerThread;
use sampler_thread::{Plan, Round};
use tickline_format::{Encoder, Reading, SampleTimes, StackEncoder, ThreadStack};
pub(super) use windows::{Gaps, Windows};

use super::thread::Thread;
use crate::control::settings::Settings;
use crate::sys::stacks::{StackCopy, Watched};

/// A round waits at most so long to hear that it lies in a slow step.
const HISTORY_NS: u64 = 30_000_000_000;
/// They may take this part of the memory budget.
const HISTORY_SHARE: u64 = 32;
const COUNTS_PERIOD_NS: u64 = 5_000_000_000;
const MAX_COUNTS: usize = 1024;

/// Samples that are ready to be written. `first` and `last` are in ticks.
struct Samples {
    stack: Arc<ThreadStack>,
    count: u32,
    first: u64,
    last: u64,
    is_summary: bool,
}

pub(super) struct StackRecorder {
    sampler: Rc<SamplerThread>,
    /// What the sampler was last told.
    plan: Plan,
    period_us: u32,
    /// The rounds that have not been written, oldest first, without their idle threads.
    history: VecDeque<Round>,
    history_bytes: usize,
    /// The ticks of the latest round.
    heard_until: u64,
    counts: HashMap<Arc<ThreadStack>, u32>,
    /// The ticks and the monotonic time of the first round in `counts`.
    counted_since: (u64, u64),
    due: VecDeque<Samples>,
    encoder: StackEncoder,
}

impl StackRecorder {
    pub(super) fn new(sampler: Rc<SamplerThread>) -> Self {
        Self {
            sampler,
            plan: Plan::default(),
            period_us: 0,
            history: VecDeque::new(),
            history_bytes: 0,
            heard_until: 0,
            counts: HashMap::default(),
            counted_since: (0, 0),
            due: VecDeque::new(),
            encoder: StackEncoder::default(),
        }
    }

    /// Called after each of the drain's rounds.
    pub(super) fn take_samples(
        &mut self,
        settings: &Settings,
        threads: &[Thread],
        windows: &mut Windows,
        now: Reading,
    ) {
        let watched = threads.iter().map(|thread| Watched { tid: thread.tid, runs_steps: thread.runs_steps });
        let plan = Plan::new(settings, watched.collect());
        if plan != self.plan && self.sampler.follow(settings, &plan) {
            self.plan = plan;
        }
        self.period_us = settings.stacks_period.as_micros() as u32;
        while let Some(round) = self.sampler.next_round() {
            self.add(round, now);
        }
        windows.add_open(threads, now.ticks);
        self.keep(windows, now.ticks);
        windows.forget_before(self.heard_until, now.ticks);

        let oldest = now.ticks.saturating_sub(windows.ticks(HISTORY_NS));
        let most_bytes = (settings.max_memory / HISTORY_SHARE) as usize;
        while let Some(round) =
            self.history.pop_front_if(|round| round.ticks < oldest || self.history_bytes > most_bytes)
        {
            self.history_bytes -= round.bytes;
        }
        if now.monotonic_ns >= self.counted_since.1 + COUNTS_PERIOD_NS {
            self.close_counts();
        }
    }

    fn add(&mut self, mut round: Round, now: Reading) {
        if self.counts.is_empty() {
            self.counted_since = (round.ticks, now.monotonic_ns);
        }
        for stack in std::mem::take(&mut round.idle).into_iter().chain(round.active.iter().cloned()) {
            *self.counts.entry(stack).or_default() += 1;
        }
        self.heard_until = round.ticks;
        self.history_bytes += round.bytes;
        self.history.push_back(round);
        if self.counts.len() >= MAX_COUNTS {
            self.close_counts();
        }
    }

    /// Takes the rounds that lie in a window out of the history. Equal stacks in a row become one record.
    fn keep(&mut self, windows: &mut Windows, now: u64) {
        let Some(earliest) = windows.sort() else { return };
        let later = self.history.split_off(self.history.partition_point(|round| round.ticks < earliest));
        // By thread: its place in `due`, and the number of the round that would continue that.
        let mut latest = HashMap::<u32, (usize, u64)>::default();
        let longest_pause = windows.ticks(2000 * u64::from(self.period_us));
        for round in later {
            if round.ticks > now || !windows.contains(round.ticks) {
                self.history.push_back(round);
                continue;
            }
            self.history_bytes -= round.bytes;
            for stack in round.active {
                let (tid, ticks) = (stack.tid, round.ticks);
                let continues = |&(place, number): &(usize, u64)| {
                    let before = &self.due[place];
                    number == round.number && before.stack == stack && ticks - before.last < longest_pause
                };
                let place = latest.get(&tid).copied().filter(continues).map_or(self.due.len(), |(place, _)| place);
                if place == self.due.len() {
                    self.due.push_back(Samples { stack, count: 0, first: ticks, last: ticks, is_summary: false });
                }
                self.due[place].count += 1;
                self.due[place].last = ticks;
                latest.insert(tid, (place, round.number + 1));
            }
        }
    }

    pub(super) fn close_counts(&mut self) {
        let (first, last) = (self.counted_since.0, self.heard_until);
        self.due.extend(self.counts.drain().map(|(stack, count)| Samples {
            stack,
            count,
            first,
            last,
            is_summary: true,
        }));
    }

    /// Has every thread's stack written, as of `ticks`.
    pub(super) fn dump(&mut self, settings: &Settings, copy: Option<Box<StackCopy>>, ticks: u64) {
        for stack in self.sampler.dump(settings, copy).unwrap_or_default() {
            self.due.push_back(Samples { stack, count: 1, first: ticks, last: ticks, is_summary: false });
        }
    }

    /// Returns `false` if nothing is left to write.
    pub(super) fn write_next(&mut self, encoder: &mut Encoder, now: u64) -> bool {
        let Some(Samples { stack, count, first, last, is_summary }) = self.due.pop_front() else { return false };
        let (length, age) = (last.saturating_sub(first), now.saturating_sub(last));
        self.encoder.push(
            encoder,
            now,
            &stack,
            SampleTimes { count, length, age, period_us: self.period_us, is_summary },
        );
        true
    }

    pub(super) fn begin_segment(&mut self) {
        self.encoder = StackEncoder::default();
    }
}

impl Drop for StackRecorder {
    fn drop(&mut self) {
        self.sampler.rest();
    }
}
