//! Pairs the two ends of each message, which come from different processes.

use tickline_format::{Leg, Passage, RequestKey};

use crate::{Anchor, Arrow, Error, Interval, Link, Process, Recent, Sample, Served, Sink, Slice, Tokens};

pub(crate) struct Pairs<T> {
    /// By token, whether it is the acknowledgement, and whether it is the departure.
    waiting: Recent<(u64, bool, bool), T>,
}

impl<T> Pairs<T> {
    /// At least `count` of the latest ends wait for their other.
    pub(crate) fn new(count: usize) -> Self {
        Self { waiting: Recent::new(count) }
    }

    /// If this end completes a message or its acknowledgement: which, with its departure and its arrival.
    pub(crate) fn add(&mut self, Passage { leg, token, .. }: Passage, end: T) -> Option<(Link, T, T)> {
        let (is_reply, departs) = match leg {
            Leg::Send | Leg::Receive => (false, leg == Leg::Send),
            Leg::Reply | Leg::Acknowledged => (true, leg == Leg::Reply),
            _ => return None,
        };
        let link = if is_reply { Link::Replied } else { Link::Sent };
        if let Some(other) = self.waiting.remove(&(token, is_reply, !departs)) {
            return Some(if departs { (link, end, other) } else { (link, other, end) });
        }
        self.waiting.insert((token, is_reply, departs), end);
        None
    }
}

/// Hands all on to a sink, and adds an arrow for each message.
pub(crate) struct WithArrows<'a, S> {
    pub(crate) sink: &'a mut S,
    pub(crate) pairs: Pairs<Anchor>,
}

impl<S: Sink> WithArrows<'_, S> {
    #[inline(never)]
    fn pair(&mut self, passage: Passage, end: Anchor) {
        if let Some((link, from, to)) =
            self.pairs.add(passage, end).filter(|(_, from, to)| from.drawn.start < to.drawn.start)
        {
            self.sink.arrow(&Arrow::new(link, from, to));
        }
    }
}

impl<S: Sink> Sink for WithArrows<'_, S> {
    const DRAWS: bool = S::DRAWS;

    #[inline(always)]
    fn slice(&mut self, slice: &Slice<'_>) {
        self.sink.slice(slice);
        if S::DRAWS
            && let Some(passage) = slice.passage()
        {
            self.pair(passage, slice.anchor());
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.sink.sample(sample);
    }

    #[inline]
    fn arrow(&mut self, arrow: &Arrow) {
        self.sink.arrow(arrow);
    }

    fn wants_every_arrow(&self, request: RequestKey) -> bool {
        self.sink.wants_every_arrow(request)
    }

    fn request_began(&mut self, process: &Process, request: RequestKey) {
        self.sink.request_began(process, request);
    }

    #[inline(always)]
    fn tokens(&mut self, tokens: &Tokens<'_>) {
        self.sink.tokens(tokens);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.sink.request(request);
    }

    fn request_field(&mut self, process: &Process, request: RequestKey, field: &[u8]) {
        self.sink.request_field(process, request, field);
    }

    fn thread_state(&mut self, process: &Process, tid: u32, state: tickline_format::ThreadState, time: Interval) {
        self.sink.thread_state(process, tid, state, time);
    }

    fn stall(&mut self, process: &Process, stall: &tickline_format::Stall, time: Interval) {
        self.sink.stall(process, stall, time);
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        self.sink.process_ended(process, end);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.sink.checkpoint(now)
    }
}
