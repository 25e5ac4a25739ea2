//! Draws each request on a lane with its states and its arrows, and counts the requests in each state.

use foldhash::HashMap;
use tickline_format::fields::{self, Value};
use tickline_format::{Ending, RequestKey};

use crate::limits::{block_bytes, map_entry_bytes};
use crate::process::slice_builder::{Derived, SliceBuilder, encode};
use crate::tracks::{Family, Place};
use crate::{Anchor, Arrival, Arrow, Interval, Link, Outcome, Sample, Sink, Slice, table};

/// The most states that get a counter.
const MAX_STATES: usize = 64;

/// What stands for a request and its state on their lane.
const ROOT: usize = 0;
const STATE: usize = 1;

/// What is open on a request's lane.
pub(super) struct Lane {
    place: Place,
    first_token: Option<u64>,
    state: Option<OpenState>,
    /// What the program has recorded on it, each value with its key.
    fields: Vec<u8>,
    /// The batches that it gets arrows to. An arrow is given once both its slices have been, so that it goes into the same
    /// file as they do.
    batches: Vec<Anchor>,
}

struct OpenState {
    name: Box<str>,
    start: u64,
    place: Place,
}

impl Lane {
    pub(super) fn has_arrow(&self) -> bool {
        !self.batches.is_empty()
    }

    pub(super) fn field_bytes(&self) -> usize {
        if self.fields.capacity() == 0 { 0 } else { block_bytes(self.fields.capacity()) }
    }
}

/// What the lanes of all requests share.
pub(super) struct Lanes {
    /// By state: the counter's name and value.
    counters: HashMap<Box<str>, (String, u64)>,
    /// How many more arrows may wait.
    spare_arrows: usize,
    bytes: usize,
}

const LANE_BYTES: usize = block_bytes(size_of::<Lane>());
/// The first has a block of its own.
const ARROW_BYTES: usize = block_bytes(size_of::<Anchor>());

impl Lanes {
    pub(super) fn new(most_arrows: usize) -> Self {
        Self { counters: HashMap::default(), spare_arrows: most_arrows, bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn open(&mut self, at: u64, builder: &mut SliceBuilder) -> Box<Lane> {
        self.bytes += LANE_BYTES;
        let place = builder.tracks.open_on_lane(Family::Requests, "requests", ROOT, at);
        Box::new(Lane { place, first_token: None, state: None, fields: Vec::new(), batches: Vec::new() })
    }

    pub(super) fn add_field(&mut self, lane: &mut Lane, field: &[u8]) {
        self.bytes -= lane.field_bytes();
        fields::update(&mut lane.fields, field);
        self.bytes += lane.field_bytes();
    }

    pub(super) fn add_arrow(&mut self, lane: &mut Lane, batch: Anchor) {
        if self.spare_arrows > 0 {
            self.spare_arrows -= 1;
            self.bytes += ARROW_BYTES;
            table::push(&mut lane.batches, batch);
        }
    }

    pub(super) fn first_token(
        lane: &mut Lane,
        key: RequestKey,
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut impl Sink,
    ) {
        lane.first_token = Some(at);
        let drawn = builder.tracks.moment(lane.place.track, at);
        if let Some(plain) = builder.slice(Derived::FirstToken as usize, &[], Interval::moment(at), drawn) {
            sink.slice(&Slice { outcome: Outcome::Moment, request: Some(key), ..plain });
        }
    }

    pub(super) fn enter_state(
        &mut self,
        lane: &mut Lane,
        key: RequestKey,
        name: &str,
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut impl Sink,
    ) {
        if lane.state.as_ref().is_some_and(|state| *state.name == *name) {
            return;
        }
        if let Some(earlier) = lane.state.take() {
            self.end_state(earlier, key, Outcome::Ended, at, builder, sink);
        }
        self.bytes += block_bytes(name.len());
        lane.state =
            Some(OpenState { name: name.into(), start: at, place: builder.tracks.open(lane.place.track, STATE, at) });
        if self.counters.len() < MAX_STATES && !self.counters.contains_key(name) {
            let counter = format!("requests {name}");
            // A cut and the writer each keep its last value too.
            self.bytes += 3 * (2 * block_bytes(counter.capacity()) + map_entry_bytes::<Box<str>, (String, u64)>());
            self.counters.insert(name.into(), (counter, 0));
        }
        self.count(name, 1, at, builder, sink);
    }

    fn count(&mut self, state: &str, change: i64, at: u64, builder: &SliceBuilder, sink: &mut impl Sink) {
        if let Some((name, count)) = self.counters.get_mut(state) {
            *count = count.saturating_add_signed(change);
            sink.sample(&Sample { process: &builder.process, name, at, value: *count as f64 });
        }
    }

    fn end_state(
        &mut self,
        state: OpenState,
        key: RequestKey,
        outcome: Outcome,
        at: u64,
        builder: &mut SliceBuilder,
        sink: &mut impl Sink,
    ) {
        self.bytes -= block_bytes(state.name.len());
        let time = Interval { start: state.start, end: at };
        let drawn = builder.tracks.close(STATE, state.place, time);
        let values = encode(&[Value::Text(&state.name)]);
        if let Some(plain) = builder.slice(Derived::State as usize, &values, time, drawn) {
            sink.slice(&Slice { outcome, request: Some(key), ..plain });
        }
        self.count(&state.name, -1, at, builder, sink);
    }

    /// Gives the request's own slice and its arrows, and returns the slice.
    pub(super) fn close(
        &mut self,
        lane: Lane,
        request: &Caption<'_>,
        builder: &mut SliceBuilder,
        sink: &mut impl Sink,
    ) -> Option<Anchor> {
        let Caption { key, time, .. } = *request;
        self.bytes -= LANE_BYTES + lane.field_bytes() + lane.batches.len() * ARROW_BYTES;
        self.spare_arrows += lane.batches.len();
        let outcome = if request.ending.is_some() { Outcome::Ended } else { Outcome::Unfinished };
        if let Some(state) = lane.state {
            self.end_state(state, key, outcome, time.end, builder, sink);
        }
        let mut values = request.values(lane.first_token);
        values.extend(&lane.fields);
        let drawn = builder.tracks.close(ROOT, lane.place, time);
        let plain = builder.slice(Derived::Request as usize, &values, time, drawn)?;
        let slice = Slice { outcome, request: Some(key), is_amended: !lane.fields.is_empty(), ..plain };
        sink.slice(&slice);
        for batch in lane.batches {
            sink.arrow(&Arrow::new(Link::Served(key), slice.anchor(), batch));
        }
        Some(slice.anchor())
    }
}

/// What a request's own slice says.
pub(super) struct Caption<'a> {
    pub(super) key: RequestKey,
    pub(super) id: &'a str,
    pub(super) time: Interval,
    pub(super) arrival: Option<Arrival>,
    pub(super) tokens: u64,
    pub(super) ending: Option<Ending>,
    pub(super) is_partly_seen: bool,
    pub(super) is_duplicate: bool,
}

impl Caption<'_> {
    /// In the order of the keys of `Derived::Request`.
    fn values(&self, first_token: Option<u64>) -> Vec<u8> {
        let flag = |is_set| if is_set { Value::Bool(true) } else { Value::Absent };
        let ttft_ms = match (self.arrival, first_token) {
            (Some(arrival), Some(first)) if !self.is_partly_seen && !self.is_duplicate => {
                Value::F64(first.saturating_sub(arrival.at) as f64 / 1e6)
            }
            _ => Value::Absent,
        };
        encode(&[
            Value::Text(self.id),
            self.arrival.map_or(Value::Absent, |arrival| Value::Unsigned(arrival.prompt_tokens)),
            if self.is_duplicate { Value::Absent } else { Value::Unsigned(self.tokens) },
            ttft_ms,
            self.ending
                .map_or(Value::Absent, |ending| Value::Text(["finished", "cancelled", "failed"][ending as usize])),
            flag(self.is_partly_seen),
            flag(self.is_duplicate),
        ])
    }
}
