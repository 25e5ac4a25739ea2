//! Draws each thread's samples on a lane of its own. A function that stays on the stack from one sample to the next is one slice.

use std::collections::BTreeMap;

use tickline_format::fields::Value;
use tickline_format::{FrameRecord, MAX_FRAMES, MAX_NAME_BYTES, SampleTimes, StackDecoder, StackRecord};

use super::slice_builder::{Derived, SliceBuilder, encode};
use crate::tracks::Place;
use crate::{Interval, Resolver, Sink, stacks};

/// A lane that has had no sample for so long is ended, so that its slices come near their time.
const STALE_NS: u64 = 1_000_000_000;
/// Inlined calls can make a stack deeper than it was recorded.
const MAX_DEPTH: usize = MAX_FRAMES + 128;
/// The most that an open slice takes.
const OPEN_BYTES: usize = 2 * size_of::<Open>() + 4 * MAX_NAME_BYTES;

struct Open {
    name: String,
    location: String,
    holds_gil: bool,
    place: Place,
    /// The lane's count before it began.
    samples_before: u64,
}

struct Lane {
    track: usize,
    /// Outermost first.
    open: Vec<Open>,
    samples: u64,
    end: u64,
}

pub(super) struct StackLanes {
    decoder: StackDecoder,
    resolver: Option<Resolver>,
    /// By thread.
    lanes: BTreeMap<u32, Lane>,
    open_count: usize,
    max_bytes: usize,
    pub(super) has_samples: bool,
}

impl StackLanes {
    /// What does not fit into `max_bytes` is not drawn.
    pub(super) fn new(resolver: Option<Resolver>, max_bytes: usize) -> Self {
        let (decoder, lanes) = Default::default();
        Self { decoder, resolver, lanes, open_count: 0, max_bytes, has_samples: false }
    }

    pub(super) fn bytes(&self) -> usize {
        self.decoder.bytes() + (self.open_count + self.lanes.len()) * OPEN_BYTES
    }

    pub(super) fn begin_segment(&mut self) {
        self.decoder = StackDecoder::default();
    }

    pub(super) fn add_text(&mut self, number: u32, text: &str) {
        if self.bytes() < self.max_bytes {
            self.decoder.add_text(number, text);
        }
    }

    pub(super) fn add_frame(&mut self, number: u32, frame: FrameRecord) {
        if self.bytes() < self.max_bytes {
            self.decoder.add_frame(number, frame);
        }
    }

    /// `time` is from the first sample to the last.
    pub(super) fn draw(
        &mut self,
        record: StackRecord,
        times: SampleTimes,
        time: Interval,
        builder: &mut SliceBuilder,
        sink: &mut impl Sink,
    ) {
        let Some(stack) = stacks::resolved(&self.decoder, record, self.resolver) else { return };
        if self.bytes() + (stack.frames.len() + 2) * OPEN_BYTES > self.max_bytes {
            return;
        }
        let period = 1000 * u64::from(times.period_us.max(1));
        let lane = self.lanes.entry(stack.tid).or_insert_with(|| {
            let track = builder.tracks.add_stack_lane(stack.tid, &format!("{} stack", stack.thread_name));
            Lane { track, open: Vec::new(), samples: 0, end: builder.tracks.last_edge(track) }
        });
        // A lane cannot go back. These were kept late, for another thread's step.
        if time.end.saturating_add(2 * period) < lane.end {
            return;
        }
        let begins = time.start.saturating_sub(period / 2);
        let is_continued = begins <= lane.end.saturating_add(period / 2) && !lane.open.is_empty();
        let start = if is_continued { lane.end } else { begins.max(lane.end) };

        let frames =
            stack.frames.iter().take(MAX_DEPTH).map(|frame| (frame.function.to_string(), frame.location(), false));
        let mut wanted: Vec<_> = frames.chain(stack.remark().map(|remark| (remark, String::new(), false))).collect();
        if let Some((.., holds_gil)) = wanted.last_mut() {
            *holds_gil = stack.holds_gil;
        }
        let is_same = |(open, (name, location, holds_gil)): &(&Open, &(String, String, bool))| {
            (&open.name, &open.location, open.holds_gil) == (name, location, *holds_gil)
        };
        let kept = if is_continued { lane.open.iter().zip(&wanted).take_while(is_same).count() } else { 0 };
        self.open_count -= lane.open.len();
        lane.close(kept, builder, sink);
        for (name, location, holds_gil) in wanted.into_iter().skip(kept) {
            let place =
                builder.tracks.open(lane.track, lane.open.len(), start.max(builder.tracks.last_edge(lane.track)));
            lane.open.push(Open { name, location, holds_gil, place, samples_before: lane.samples });
        }
        self.open_count += lane.open.len();
        lane.samples += u64::from(times.count);
        lane.end = time.end.saturating_add(period / 2).max(start.saturating_add(period / 2));
    }

    /// Ends the lanes that have had no sample for a while before `now`.
    pub(super) fn end_stale(&mut self, now: u64, builder: &mut SliceBuilder, sink: &mut impl Sink) {
        for (_, mut lane) in self.lanes.extract_if(.., |_, lane| lane.end.saturating_add(STALE_NS) <= now) {
            self.open_count -= lane.open.len();
            lane.close(0, builder, sink);
            builder.tracks.remove_thread(lane.track);
        }
    }
}

impl Lane {
    /// Ends all but the outermost `kept`.
    fn close(&mut self, kept: usize, builder: &mut SliceBuilder, sink: &mut impl Sink) {
        for (depth, open) in self.open.drain(kept..).enumerate().rev() {
            let time = Interval { start: open.place.start, end: self.end.max(open.place.start) };
            let drawn = builder.tracks.close(kept + depth, open.place, time);
            let location = if open.location.is_empty() { Value::Absent } else { Value::Text(&open.location) };
            let holds_gil = if open.holds_gil { Value::Bool(true) } else { Value::Absent };
            let fields = encode(&[
                Value::Text(&open.name),
                location,
                Value::Unsigned(self.samples - open.samples_before),
                holds_gil,
            ]);
            if let Some(slice) = builder.slice(Derived::Stack as usize, &fields, time, drawn) {
                sink.slice(&slice);
            }
        }
    }
}
