//! Follows each request from its first event to its last.
//!
//! An id that arrives twice may be two requests, or one whose arrival two layers of a server have marked. It is two if it
//! had put out tokens before it came again, or if it goes on after an ending.

mod in_flight;
mod lane;
mod live;

use std::borrow::Cow;
use std::collections::VecDeque;

use foldhash::HashMap;
use in_flight::InFlight;
use lane::{Caption, Lanes};
use live::{Live, Repeats};
use tickline_format::{Ending, Member, RequestEvent, RequestKey};

use super::omissions::Omitted;
use super::slice_builder::SliceBuilder;
use crate::limits::{Limits, block_bytes, map_entry_bytes};
use crate::slice::RequestIds;
use crate::{Anchor, Arrival, Arrow, Batch, Interval, Link, Recent, Served, Sink, Tokens, table};

/// How long a request that arrived twice is held back after its ending, to see whether its id goes on.
const HOLD_NS: u64 = 1_000_000_000;

/// A request's entry in `live`, and in the list from which some are picked to be cut off.
const LIVE_ENTRY_BYTES: usize = InFlight::ENTRY_BYTES + size_of::<(u64, RequestKey)>();
const HELD_ENTRY_BYTES: usize =
    map_entry_bytes::<RequestKey, Held>() + block_bytes(size_of::<Live>()) + 2 * size_of::<(u64, RequestKey)>();

/// What is remembered of an id that is not in flight.
#[derive(Default)]
struct Known {
    id: Option<Box<str>>,
    ended: Option<Ended>,
}

#[derive(Clone, Copy)]
struct Ended {
    had_arrival: bool,
    had_arrow: bool,
    slice: Option<Anchor>,
    /// A second arrival that was taken for the same request, since the id was silent after the ending.
    repeat: Option<Arrival>,
}

/// A request that has ended and been drawn, and has yet to be given.
struct Held {
    live: Box<Live>,
    ending: Option<Ending>,
}

pub(super) struct Requests {
    live: InFlight,
    held: HashMap<RequestKey, Held>,
    /// When each of those ended.
    held_order: VecDeque<(u64, RequestKey)>,
    known: Recent<RequestKey, Known>,
    lanes: Lanes,
    unused_slots: Vec<usize>,
    /// How many further arrivals `live` and `held` have.
    repeats: usize,
    most: usize,
    /// The most that `live` and `held` have had since they last gave memory back.
    peaks: [usize; 2],
    /// Some were cut off. Their later events would pass for new requests, so only an arrival begins one now.
    has_overflowed: bool,
    /// The last two times in which events went missing. The later one may lie ahead of what has been read.
    holes: [Option<Interval>; 2],
}

impl RequestIds for Requests {
    /// Its key stands in for an id that was lost.
    fn id(&self, key: RequestKey) -> Cow<'_, str> {
        let in_flight = self.live.get(&key).and_then(|live| live.id.as_deref());
        match in_flight.or_else(|| self.known.get(&key)?.id.as_deref()) {
            Some(id) => id.into(),
            None => format!("#{:016x}", key.0).into(),
        }
    }
}

impl Requests {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            live: InFlight::default(),
            held: HashMap::default(),
            held_order: VecDeque::new(),
            known: Recent::new(limits.remembered_requests),
            lanes: Lanes::new(limits.arrows),
            unused_slots: Vec::new(),
            repeats: 0,
            most: limits.requests,
            peaks: [0; 2],
            has_overflowed: false,
            holes: [None; 2],
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.live.is_empty() && self.held.is_empty() && self.peaks == [0; 2]
    }

    /// Without `known`, whose share is fixed.
    pub(super) fn bytes(&self) -> usize {
        let count = self.live.len() + self.held.len();
        let slots = (count + self.unused_slots.len()) * table::item_bytes::<usize>();
        let tables = self.peaks[0] * LIVE_ENTRY_BYTES + self.peaks[1] * HELD_ENTRY_BYTES + slots;
        tables + count * Live::ID_BYTES + self.repeats * Live::REPEAT_BYTES + self.lanes.bytes()
    }

    pub(super) fn spoil(&mut self, time: Interval) {
        self.holes = [self.holes[1], Some(time)];
    }

    fn has_hole_in(&self, time: Interval) -> bool {
        self.holes.iter().flatten().any(|hole| hole.touches(time))
    }

    /// Where the event is known to be tokens, only their arm is left.
    #[inline(always)]
    pub(super) fn apply<S: Sink>(
        &mut self,
        key: RequestKey,
        event: RequestEvent<'_>,
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut S,
    ) {
        if !self.held_order.is_empty() {
            self.release_held(at.saturating_sub(HOLD_NS), builder, sink);
        }
        match event {
            RequestEvent::Named(id) => {
                let known = match self.live.get_mut(&key) {
                    Some(live) => &mut live.id,
                    None => &mut self.known.refresh(key).id,
                };
                known.get_or_insert_with(|| id.into());
            }
            RequestEvent::Arrived(prompt_tokens) => self.arrive(key, Arrival { at, prompt_tokens }, builder, sink),
            RequestEvent::State(name) => self.enter_state(key, name, at, builder, sink),
            RequestEvent::Tokens(count) => self.put_out(key, count, at, builder, sink),
            RequestEvent::Ended(ending) => {
                self.resume_duplicate(key, builder, sink);
                let has_ended = self.known.get(&key).is_some_and(|known| known.ended.is_some());
                if self.live.contains_key(&key) || (!has_ended && self.begin_midway(key, at, builder, sink)) {
                    self.end(key, Some(ending), at, builder, sink);
                }
            }
        }
    }

    /// Fields are kept only for drawing. One that comes after its request's end is dropped.
    pub(super) fn add_field<S: Sink>(
        &mut self,
        key: RequestKey,
        field: &[u8],
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut S,
    ) {
        if !self.live.contains_key(&key) && self.known.get(&key).is_none_or(|known| known.ended.is_none()) {
            self.begin_midway(key, at, builder, sink);
        }
        let Some(live) = self.live.get_mut(&key) else { return };
        sink.request_field(&builder.process, key, field);
        if let Some(lane) = &mut live.lane {
            self.lanes.add_field(lane, field);
        }
    }

    pub(super) fn field_bytes(&self, key: RequestKey) -> usize {
        self.live.get(&key).and_then(|live| live.lane.as_ref()).map_or(0, |lane| lane.field_bytes())
    }

    pub(super) fn arrive<S: Sink>(
        &mut self,
        key: RequestKey,
        arrival: Arrival,
        builder: &mut SliceBuilder,
        sink: &mut S,
    ) {
        if self.held.contains_key(&key) {
            self.resume_duplicate(key, builder, sink);
        }
        // The ending of the one before may be among the lost events.
        while let Some(earlier) = self.live.get(&key)
            && earlier.tokens > 0
            && self.has_hole_in(earlier.time.and(Interval::moment(arrival.at)))
        {
            self.end(key, None, arrival.at, builder, sink);
        }
        self.keep_limit(arrival.at, builder, sink);
        let Some(live) = self.live.get_mut(&key) else {
            self.begin(key, arrival.at, builder, sink).arrival = Some(arrival);
            return;
        };
        live.time.end = live.time.end.max(arrival.at);
        if live.arrival.is_none() && live.tokens == 0 {
            live.arrival = Some(arrival);
            return;
        }
        let repeats = live.repeats.get_or_insert_default();
        repeats.arrivals.push_back(arrival);
        repeats.are_duplicates |= live.tokens > 0;
        self.repeats += 1;
    }

    fn enter_state<S: Sink>(&mut self, key: RequestKey, name: &str, at: u64, builder: &mut SliceBuilder, sink: &mut S) {
        if !self.live.contains_key(&key) {
            self.begin_midway(key, at, builder, sink);
        }
        let Some(live) = self.live.get_mut(&key) else { return };
        live.time.end = live.time.end.max(at);
        live.enter_state(name);
        if let Some(lane) = &mut live.lane {
            self.lanes.enter_state(lane, key, name, live.time.end, builder, sink);
        }
    }

    #[inline(always)]
    fn put_out<S: Sink>(&mut self, key: RequestKey, count: u64, at: u64, builder: &mut SliceBuilder, sink: &mut S) {
        if count == 0 {
            return;
        }
        let live = match self.live.next_of_batch(key) {
            Some(live) => live,
            None => {
                let Some(live) = self.begin_by_output(key, at, builder, sink) else { return };
                live
            }
        };
        let (at, tokens_before) = (live.time.end.max(at), live.tokens);
        live.time.end = at;
        live.tokens = tokens_before.saturating_add(count);
        sink.tokens(&Tokens { process: &builder.process, slot: live.slot, key, at, count });
        if S::DRAWS
            && tokens_before == 0
            && !live.is_duplicate()
            && let Some(lane) = &mut live.lane
        {
            Lanes::first_token(lane, key, at, builder, sink);
        }
    }

    #[cold]
    fn begin_by_output(
        &mut self,
        key: RequestKey,
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut impl Sink,
    ) -> Option<&mut Live> {
        self.resume_duplicate(key, builder, sink);
        if !self.live.contains_key(&key) {
            self.begin_midway(key, at, builder, sink);
        }
        self.live.get_mut(&key)
    }

    /// Begins a request whose arrival was not seen. Returns `false` for a straggler, such as a token after a cancellation.
    fn begin_midway<S: Sink>(&mut self, key: RequestKey, at: u64, builder: &mut SliceBuilder, sink: &mut S) -> bool {
        let ended = self.known.get(&key).and_then(|known| known.ended);
        if self.held.contains_key(&key) || ended.is_some_and(|ended| ended.had_arrival) {
            return false;
        }
        if self.has_overflowed {
            builder.omissions.add(Omitted::Requests, 0, Interval::moment(at));
            return false;
        }
        self.keep_limit(at, builder, sink);
        self.begin(key, at, builder, sink);
        true
    }

    fn begin<S: Sink>(&mut self, key: RequestKey, at: u64, builder: &mut SliceBuilder, sink: &mut S) -> &mut Live {
        sink.request_began(&builder.process, key);
        let live = Live {
            slot: self.unused_slots.pop().unwrap_or(self.live.len() + self.held.len()),
            id: self.known.remove(&key).and_then(|known| known.id),
            time: Interval::moment(at),
            lane: S::DRAWS.then(|| self.lanes.open(at, builder)),
            ..Live::default()
        };
        self.peaks[0] = self.peaks[0].max(self.live.len() + 1);
        self.live.insert(key, live)
    }

    /// Begins the oldest of the requests that came with an id while it was in flight.
    fn begin_duplicate<S: Sink>(
        &mut self,
        key: RequestKey,
        mut repeats: Box<Repeats>,
        builder: &mut SliceBuilder,
        sink: &mut S,
    ) {
        let Some(arrival) = repeats.arrivals.pop_front() else { return };
        repeats.are_duplicates = true;
        self.repeats += repeats.arrivals.len();
        let live = self.begin(key, arrival.at, builder, sink);
        live.arrival = Some(arrival);
        live.repeats = Some(repeats);
    }

    /// For an id that goes on: if it has ended once and arrived twice, there were two requests.
    fn resume_duplicate<S: Sink>(&mut self, key: RequestKey, builder: &mut SliceBuilder, sink: &mut S) {
        if let Some(mut held) = self.held.remove(&key) {
            held.live.repeats.get_or_insert_default().are_duplicates = true;
            self.give(key, *held.live, held.ending, builder, sink);
        } else if let Some(arrival) = self.known.get(&key).and_then(|known| known.ended?.repeat) {
            self.keep_limit(arrival.at, builder, sink);
            self.begin_duplicate(
                key,
                Box::new(Repeats { arrivals: [arrival].into(), are_duplicates: true }),
                builder,
                sink,
            );
        }
    }

    /// Without an `ending`, the recording does not show how it ends.
    fn end<S: Sink>(
        &mut self,
        key: RequestKey,
        ending: Option<Ending>,
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut S,
    ) {
        let Some(mut live) = self.live.remove(&key) else { return };
        live.time.end = live.time.end.max(at);
        let id = live.id.get_or_insert_with(|| self.id(key).into()).clone();
        let is_partly_seen = live.arrival.is_none() || self.has_hole_in(live.time);
        let had_arrow = live.lane.as_ref().is_some_and(|lane| lane.has_arrow());
        let mut slice = None;
        if let Some(lane) = live.lane.take() {
            let Live { time, arrival, tokens, .. } = live;
            let is_duplicate = live.is_duplicate();
            let caption = Caption { key, id: &id, time, arrival, tokens, ending, is_partly_seen, is_duplicate };
            slice = self.lanes.close(*lane, &caption, builder, sink);
        }
        let ended = Ended { had_arrival: live.arrival.is_some(), had_arrow, slice, repeat: None };
        self.known.insert(key, Known { id: Some(id), ended: ending.and(Some(ended)) });
        if is_partly_seen {
            live.arrival = None;
        }
        if ending.is_some() && live.repeats.is_some() && !live.is_duplicate() {
            self.held_order.push_back((live.time.end, key));
            self.held.insert(key, Held { live: Box::new(live), ending });
            self.peaks[1] = self.peaks[1].max(self.held_order.len());
        } else {
            self.give(key, live, ending, builder, sink);
        }
    }

    /// Hands a request to the sink. If another has its id, that one is followed from now on.
    fn give<S: Sink>(
        &mut self,
        key: RequestKey,
        live: Live,
        ending: Option<Ending>,
        builder: &mut SliceBuilder,
        sink: &mut S,
    ) {
        let Live { slot, time, arrival, scheduled, preempted_since, .. } = live;
        let is_duplicate = live.is_duplicate();
        sink.request(&Served {
            process: &builder.process,
            slot,
            key,
            id: live.id.as_deref().unwrap_or_default(),
            time,
            arrival,
            scheduled,
            preempted_ns: live.preempted_ns + preempted_since.map_or(0, |since| time.end - since),
            preempted_since,
            is_duplicate,
            ending,
        });
        table::push(&mut self.unused_slots, slot);
        let Some(repeats) = live.repeats else { return };
        self.repeats -= repeats.arrivals.len();
        if is_duplicate {
            self.begin_duplicate(key, repeats, builder, sink);
        } else if let Some(ended) = &mut self.known.refresh(key).ended {
            ended.repeat = repeats.arrivals.back().copied();
        }
    }

    /// Gives those that ended by `due`, each as one request.
    fn release_held(&mut self, due: u64, builder: &mut SliceBuilder, sink: &mut impl Sink) {
        while let Some((end, key)) = self.held_order.pop_front_if(|&mut (end, _)| end <= due) {
            // If the time differs, the id has been held again since.
            if self.held.get(&key).is_some_and(|held| held.live.time.end == end)
                && let Some(held) = self.held.remove(&key)
            {
                self.give(key, *held.live, held.ending, builder, sink);
            }
        }
    }

    fn keep_limit(&mut self, at: u64, builder: &mut SliceBuilder, sink: &mut impl Sink) {
        if self.live.len() + self.held.len() + self.repeats >= self.most {
            self.make_room(at, builder, sink);
        }
    }

    /// Gives the requests that are held back or, if there are none, cuts off the quarter that has been silent longest.
    pub(super) fn make_room(&mut self, at: u64, builder: &mut SliceBuilder, sink: &mut impl Sink) {
        if self.held.is_empty() {
            for key in self.longest_silent(self.live.len().div_ceil(4)) {
                while let Some(live) = self.live.get(&key) {
                    builder.omissions.add(Omitted::Requests, 1, live.time.and(Interval::moment(at)));
                    self.has_overflowed = true;
                    self.end(key, None, at, builder, sink);
                }
            }
        }
        self.release_held(u64::MAX, builder, sink);
        self.live.shrink_to_fit();
        self.held = HashMap::default();
        self.held_order = VecDeque::new();
        self.peaks = [self.live.len(), 0];
    }

    /// Ends all requests as unfinished.
    pub(super) fn cut_all_off(&mut self, at: u64, builder: &mut SliceBuilder, sink: &mut impl Sink) {
        self.release_held(u64::MAX, builder, sink);
        for key in self.longest_silent(self.live.len()) {
            while self.live.contains_key(&key) {
                self.end(key, None, at, builder, sink);
            }
        }
    }

    fn longest_silent(&self, count: usize) -> impl Iterator<Item = RequestKey> + use<> {
        let mut keys: Vec<_> = self.live.iter().map(|(key, live)| (live.time.end, key)).collect();
        keys.sort_unstable();
        keys.into_iter().take(count).map(|(_, key)| key)
    }

    /// Adds members to a batch. For a step, `times` are when it began and when it named them.
    pub(super) fn add_members<S: Sink>(&mut self, members: &[u8], batch: &mut Batch, times: Option<(u64, u64)>) {
        // A copy can stay in registers.
        let mut sum = *batch;
        for member in Member::list(members) {
            sum.add(member);
            match (self.live.next_of_batch(member.key), times) {
                (Some(live), Some((start, named))) => live.schedule(start, named),
                // Its id is needed when the batch ends.
                (None, _) if S::DRAWS => {
                    self.known.refresh(member.key);
                }
                _ => {}
            }
        }
        *batch = sum;
    }

    /// Draws the arrows of a batch that has just been given. `joined` is in order.
    pub(super) fn link(&mut self, members: &[u8], joined: &[RequestKey], batch: Anchor, sink: &mut impl Sink) {
        for Member { key, .. } in Member::list(members) {
            // An id that stays in a batch may be that of a new request, which then has no arrow yet.
            let is_wanted = sink.wants_every_arrow(key) || joined.binary_search(&key).is_ok();
            if let Some(live) = self.live.next_of_batch(key) {
                if let Some(lane) = live.lane.as_mut().filter(|lane| is_wanted || !lane.has_arrow()) {
                    self.lanes.add_arrow(lane, batch);
                }
            } else if let Some(ended) = self.known.get(&key).and_then(|known| known.ended)
                && let Some(request) = ended.slice.filter(|_| is_wanted || !ended.had_arrow)
            {
                sink.arrow(&Arrow::new(Link::Served(key), request, batch));
            }
        }
    }
}
