//! The samples of stacks, for a reader that wants them and not the slices.

use std::sync::Arc;

use tickline_format::{Frame, Record, SampleTimes, StackDecoder, StackRecord, ThreadStack};

use crate::clock::Clock;
use crate::lookahead::Lookahead;
use crate::{Interval, Process, Timeline};

/// Gives a native frame with its file and line, followed by the calls that were inlined into it.
pub type Resolver = fn(&Arc<Frame>) -> Vec<Arc<Frame>>;

/// Samples that found a thread with one stack.
pub struct StackSamples<'a> {
    /// The thread's process.
    pub process: &'a Process,
    /// How many there are.
    pub count: u64,
    /// From the first to the last.
    pub time: Interval,
    /// What each stands for.
    pub period_ns: u64,
    /// As in [`SampleTimes`].
    pub is_summary: bool,
    pub(crate) record: StackRecord,
    pub(crate) decoder: &'a StackDecoder,
    pub(crate) resolver: Option<Resolver>,
}

impl StackSamples<'_> {
    /// The system's id of the thread.
    pub fn tid(&self) -> u32 {
        self.record.tid
    }

    /// `None` if damage has taken a part of it.
    pub fn stack(&self) -> Option<ThreadStack> {
        resolved(self.decoder, self.record, self.resolver)
    }

    /// How many of them lie in `window`, if they are evenly spaced.
    pub fn count_in(&self, window: Interval) -> u64 {
        let Interval { start, end } = self.time;
        if window.start > end || window.end < start {
            return 0;
        }
        if start == end || self.count < 2 {
            return self.count;
        }
        let place = |at: u64| u128::from(at - start) * u128::from(self.count - 1);
        let first = place(window.start.max(start)).div_ceil((end - start).into());
        let last = place(window.end.min(end)) / u128::from(end - start);
        (last + 1).saturating_sub(first) as u64
    }
}

pub(crate) fn resolved(decoder: &StackDecoder, record: StackRecord, resolver: Option<Resolver>) -> Option<ThreadStack> {
    let mut stack = decoder.stack(record)?;
    if let Some(resolve) = resolver.filter(|_| stack.frames.iter().any(|frame| frame.binary.is_some())) {
        stack.frames = stack.frames.iter().flat_map(resolve).collect();
    }
    Some(stack)
}

/// From the first sample to the last, for a record at `ticks`.
pub(crate) fn interval(clock: &Clock, ticks: u64, times: SampleTimes) -> Interval {
    let last = ticks.saturating_sub(times.age);
    let end = clock.at(last);
    Interval { start: clock.at(last.saturating_sub(times.length)).min(end), end }
}

impl Timeline {
    /// Hands `visit` all the samples of stacks, one capture after the other. It is much quicker than a [`walk`](Self::walk).
    pub fn walk_stacks(&self, mut visit: impl FnMut(&StackSamples<'_>)) {
        for (capture, process) in self.captures() {
            let (mut chunks, mut clock) = (Lookahead::new(&capture.segments), capture.clock());
            let mut decoder = StackDecoder::default();
            let mut read = |chunk: tickline_format::Chunk<'_>, is_first: bool| {
                if is_first {
                    decoder = StackDecoder::default();
                }
                clock.learn(chunk.head.reading);
                let _ = chunk.only_stacks().for_each(|ticks, record| {
                    match record {
                        Record::Text(number, text) => decoder.add_text(number, text),
                        Record::Frame(number, frame) => decoder.add_frame(number, frame),
                        Record::Samples(record, times) => visit(&StackSamples {
                            process,
                            count: times.count.into(),
                            time: interval(&clock, ticks, times),
                            period_ns: 1000 * u64::from(times.period_us),
                            is_summary: times.is_summary,
                            record,
                            decoder: &decoder,
                            resolver: capture.resolver,
                        }),
                        _ => {}
                    }
                    Some(())
                });
            };
            while chunks.next(&mut read).is_some() {}
        }
    }
}
