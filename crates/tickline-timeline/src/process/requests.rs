//! Follows each request from its first event to its last, and draws its lane.

use std::borrow::Cow;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tickline_format::fields::Value;
use tickline_format::{Ending, Member, Phase, RequestEvent, RequestKey};

use super::canvas::{Canvas, Derived, encode};
use crate::tracks::{Family, Place};
use crate::{Anchor, Arrow, Batch, Chunk, Interval, Link, Outcome, Sample, Served, Sink, Slice};

/// Past this many at once, the quarter that has been silent longest is cut off.
const MAX_LIVE: usize = 50_000;
/// The most arrows that wait for their requests to end.
const MAX_ARROWS: usize = 300_000;
/// The most states that get a counter.
const MAX_STATES: usize = 64;
/// The names of at least this many of the latest requests are kept.
const NAMES: usize = 16_384;

/// How the names of the states begin in which a request has been put aside.
const PREEMPTED: [&str; 4] = ["PREEMPT", "SWAP", "RECOMPUTE", "SUSPEND"];

/// What stands for a request and its state on their lane.
const ROOT: usize = 0;
const STATE: usize = 1;

#[derive(Default)]
struct Known {
    id: Option<Box<str>>,
    /// If it has ended: whether its arrival was seen, and its slice.
    ended: Option<(bool, Option<Anchor>)>,
}

/// What is remembered of the requests that were used last.
#[derive(Default)]
pub(crate) struct Names {
    newer: HashMap<RequestKey, Known>,
    older: HashMap<RequestKey, Known>,
}

impl Names {
    fn get(&self, key: RequestKey) -> Option<&Known> {
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }

    fn refresh(&mut self, key: RequestKey) -> &mut Known {
        if self.newer.len() >= NAMES {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.entry(key).or_insert_with(|| self.older.remove(&key).unwrap_or_default())
    }

    /// Its key stands in for an id that was lost.
    pub(crate) fn id(&self, key: RequestKey) -> Cow<'_, str> {
        self.get(key).and_then(|known| known.id.as_deref()).map_or_else(|| format!("#{:016x}", key.0).into(), Cow::from)
    }
}

#[derive(Default)]
struct Live {
    slot: usize,
    id: Option<Box<str>>,
    first_seen: u64,
    last_seen: u64,
    /// With the prompt's tokens.
    arrival: Option<(u64, u64)>,
    scheduled: Option<u64>,
    first_token: Option<u64>,
    preempted_since: Option<u64>,
    preempted_ns: u64,
    tokens: u64,
    place: Option<Place>,
    /// Its name, its start and its place.
    state: Option<(Box<str>, u64, Place)>,
    batches: Vec<Anchor>,
}

#[derive(Default)]
pub(super) struct Requests {
    pub(super) names: Names,
    live: HashMap<RequestKey, Live>,
    unused_slots: Vec<usize>,
    waiting_arrows: usize,
    /// By state: the counter's name and value.
    counters: HashMap<Box<str>, (String, u64)>,
    /// The last two times in which events went missing. The later one may lie ahead of what has been read.
    holes: [Option<Interval>; 2],
}

impl Requests {
    pub(super) fn spoil(&mut self, time: Interval) {
        self.holes = [self.holes[1], Some(time)];
    }

    /// Returns how many events the record was.
    pub(super) fn apply<S: Sink>(
        &mut self,
        key: RequestKey,
        event: RequestEvent<'_>,
        at: u64,
        canvas: &mut Canvas,
        sink: &mut S,
    ) -> u64 {
        match event {
            RequestEvent::Named(id) => {
                self.names.refresh(key).id.get_or_insert_with(|| id.into());
                self.live.get_mut(&key).map(|live| live.id.get_or_insert_with(|| id.into()));
                return 0;
            }
            RequestEvent::Arrived(prompt_tokens) => {
                // Its end was never recorded.
                if self.live.get(&key).is_some_and(|earlier| earlier.tokens > 0) {
                    self.end(key, None, at, canvas, sink);
                }
                self.names.refresh(key).ended = None;
                self.touch(key, at, canvas, sink).map(|live| live.arrival.get_or_insert((at, prompt_tokens)));
            }
            RequestEvent::State(name) => self.change_state(key, name, at, canvas, sink).unwrap_or(()),
            RequestEvent::Tokens(0) => {}
            RequestEvent::Tokens(tokens) => self.output(key, tokens, at, canvas, sink).unwrap_or(()),
            RequestEvent::Ended(ending) => {
                if self.live.contains_key(&key) || self.names.get(key).is_none_or(|known| known.ended.is_none()) {
                    self.touch(key, at, canvas, sink);
                    self.end(key, Some(ending), at, canvas, sink);
                }
            }
        }
        1
    }

    /// The request, begun now if it is new. `None` for a straggler, such as a token after a cancellation.
    #[inline]
    fn touch<S: Sink>(&mut self, key: RequestKey, at: u64, canvas: &mut Canvas, sink: &mut S) -> Option<&mut Live> {
        if self.live.len() >= MAX_LIVE {
            self.cut_off(MAX_LIVE / 4 * 3, at, canvas, sink);
        }
        let count = self.live.len();
        let live = match self.live.entry(key) {
            Entry::Occupied(live) => live.into_mut(),
            Entry::Vacant(vacant) => {
                let known = self.names.refresh(key);
                if matches!(known.ended, Some((true, _))) {
                    return None;
                }
                known.ended = None;
                let place = S::DRAWS.then(|| canvas.tracks.open_on_lane(Family::Requests, "requests", ROOT, at));
                let slot = self.unused_slots.pop().unwrap_or(count);
                vacant.insert(Live { slot, id: known.id.clone(), first_seen: at, place, ..Live::default() })
            }
        };
        live.last_seen = live.last_seen.max(at);
        Some(live)
    }

    fn output<S: Sink>(
        &mut self,
        key: RequestKey,
        tokens: u64,
        at: u64,
        canvas: &mut Canvas,
        sink: &mut S,
    ) -> Option<()> {
        let live = self.touch(key, at, canvas, sink)?;
        let at = live.last_seen;
        sink.chunk(&Chunk { process: &canvas.process, slot: live.slot, key, at, tokens });
        live.tokens = live.tokens.saturating_add(tokens);
        if live.first_token.is_none() {
            live.first_token = Some(at);
            let drawn = canvas.tracks.moment(live.place?.track, at);
            let plain = canvas.slice(Derived::FirstToken as usize, &[], Interval { start: at, end: at }, drawn)?;
            sink.slice(&Slice { outcome: Outcome::Moment, request: Some(key), ..plain });
        }
        Some(())
    }

    fn change_state<S: Sink>(
        &mut self,
        key: RequestKey,
        name: &str,
        at: u64,
        canvas: &mut Canvas,
        sink: &mut S,
    ) -> Option<()> {
        let live = self.touch(key, at, canvas, sink)?;
        let at = live.last_seen;
        if name.eq_ignore_ascii_case("RUNNING") {
            live.scheduled.get_or_insert(at);
        }
        let has = |word: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let is_preempted = PREEMPTED.into_iter().any(has) || (live.tokens > 0 && has("WAITING"));
        let since = std::mem::replace(&mut live.preempted_since, is_preempted.then_some(at));
        live.preempted_ns += since.map_or(0, |since| at - since);
        let lane = live.place?.track;
        if live.state.as_ref().is_some_and(|(current, ..)| **current == *name) {
            return Some(());
        }
        let earlier = live.state.take();
        self.end_state(key, earlier, Outcome::Ended, at, canvas, sink);
        self.live.get_mut(&key)?.state = Some((name.into(), at, canvas.tracks.open(lane, STATE, at)));
        if self.counters.len() < MAX_STATES && !self.counters.contains_key(name) {
            self.counters.insert(name.into(), (format!("requests {name}"), 0));
        }
        self.count(name, 1, at, canvas, sink);
        Some(())
    }

    fn count(&mut self, state: &str, change: i64, at: u64, canvas: &Canvas, sink: &mut impl Sink) {
        if let Some((name, count)) = self.counters.get_mut(state) {
            *count = count.saturating_add_signed(change);
            sink.sample(&Sample { process: &canvas.process, name, at, value: *count as f64 });
        }
    }

    fn end_state(
        &mut self,
        key: RequestKey,
        state: Option<(Box<str>, u64, Place)>,
        outcome: Outcome,
        at: u64,
        canvas: &mut Canvas,
        sink: &mut impl Sink,
    ) {
        let Some((name, start, place)) = state else { return };
        let (time, values) = (Interval { start, end: at }, encode(&[Value::Text(&name)]));
        let drawn = canvas.tracks.close(STATE, place, time);
        if let Some(plain) = canvas.slice(Derived::State as usize, &values, time, drawn) {
            sink.slice(&Slice { outcome, request: Some(key), ..plain });
        }
        self.count(&name, -1, at, canvas, sink);
    }

    /// Without an `ending`, the recording does not show how it ends.
    fn end<S: Sink>(&mut self, key: RequestKey, ending: Option<Ending>, at: u64, canvas: &mut Canvas, sink: &mut S) {
        let Some(mut live) = self.live.remove(&key) else { return };
        self.unused_slots.push(live.slot);
        self.waiting_arrows -= live.batches.len();
        let time = Interval { start: live.first_seen, end: at.max(live.last_seen) };
        let has_hole = self.holes.iter().flatten().any(|hole| hole.start <= time.end && time.start <= hole.end);
        let arrival = live.arrival.filter(|_| !has_hole);
        let id = live.id.take().map_or_else(|| self.names.id(key).into_owned(), String::from);
        let (process, slot, scheduled) = (&canvas.process, live.slot, live.scheduled);
        sink.request(&Served {
            process,
            slot,
            key,
            id: &id,
            time,
            arrival,
            scheduled,
            preempted_ns: live.preempted_ns,
            ending,
        });

        let outcome = if ending.is_some() { Outcome::Ended } else { Outcome::Unfinished };
        self.end_state(key, live.state, outcome, time.end, canvas, sink);
        let root = live.place.and_then(|place| {
            let ttft =
                arrival.zip(live.first_token).map(|((arrived, _), first)| first.saturating_sub(arrived) as f64 / 1e6);
            let values = encode(&[
                Value::Text(&id),
                live.arrival.map_or(Value::Absent, |(_, prompt_tokens)| Value::Unsigned(prompt_tokens)),
                Value::Unsigned(live.tokens),
                ttft.map_or(Value::Absent, Value::F64),
                ending
                    .map_or(Value::Absent, |ending| Value::Text(["finished", "cancelled", "failed"][ending as usize])),
                if arrival.is_some() { Value::Absent } else { Value::Bool(true) },
            ]);
            let drawn = canvas.tracks.close(ROOT, place, time);
            let slice =
                Slice { outcome, request: Some(key), ..canvas.slice(Derived::Request as usize, &values, time, drawn)? };
            sink.slice(&slice);
            Some(slice.anchor())
        });
        for (request, batch) in root.into_iter().cycle().zip(live.batches) {
            sink.arrow(&Arrow::new(Link::Served(key), request, batch));
        }
        self.names.refresh(key).ended = ending.map(|_| (live.arrival.is_some(), root));
    }

    /// Ends requests as unfinished until `keep` are left, the longest silent first.
    pub(super) fn cut_off(&mut self, keep: usize, at: u64, canvas: &mut Canvas, sink: &mut impl Sink) {
        let mut keys: Vec<_> = self.live.iter().map(|(&key, live)| (live.last_seen, key)).collect();
        keys.sort_unstable();
        for &(_, key) in &keys[..keys.len().saturating_sub(keep)] {
            self.end(key, None, at, canvas, sink);
        }
    }

    /// For a step, `times` are when it began and when it named its members.
    pub(super) fn named_in_batch<S: Sink>(&mut self, members: &[u8], batch: &mut Batch, times: Option<(u64, u64)>) {
        for Member { key, phase, tokens } in Member::list(members) {
            batch.size = batch.size.saturating_add(1);
            batch.decoding = batch.decoding.saturating_add((phase == Phase::Decode).into());
            batch.prefill_tokens =
                batch.prefill_tokens.saturating_add(if phase == Phase::Prefill { tokens } else { 0 });
            if S::DRAWS {
                self.names.refresh(key);
            }
            if let Some(((start, named), live)) = times.zip(self.live.get_mut(&key)) {
                // A request that arrived during the step was taken in when it was named.
                let at = if start >= live.first_seen { start } else { named };
                live.scheduled = Some(live.scheduled.map_or(at, |earlier| earlier.min(at)));
            }
        }
    }

    /// An arrow is given once both its slices have been, so that it goes into the same file as they do.
    pub(super) fn served(&mut self, members: &[u8], batch: Anchor, sink: &mut impl Sink) {
        for Member { key, .. } in Member::list(members) {
            match (self.live.get_mut(&key), self.names.get(key)) {
                (Some(live), _) if self.waiting_arrows < MAX_ARROWS => {
                    live.batches.push(batch);
                    self.waiting_arrows += 1;
                }
                (None, Some(&Known { ended: Some((_, Some(request))), .. })) => {
                    sink.arrow(&Arrow::new(Link::Served(key), request, batch))
                }
                _ => {}
            }
        }
    }
}
