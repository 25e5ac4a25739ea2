//! Pairs the two ends of each message, which come from different processes.

use foldhash::HashMap;
use tickline_format::{Leg, Passage};

use crate::{Anchor, Arrow, Chunk, Error, Link, Process, Sample, Served, Sink, Slice};

/// At least so many of the latest ends wait for their other.
const WAITING: usize = 200_000;

pub(crate) struct Pairs<T> {
    /// The newer and the older. Each is by token, whether it is the acknowledgement, and whether it is the departure.
    waiting: [HashMap<(u64, bool, bool), T>; 2],
}

impl<T> Pairs<T> {
    pub(crate) fn new() -> Self {
        Self { waiting: Default::default() }
    }

    /// If this end completes a message or its acknowledgement: which, with its departure and its arrival.
    pub(crate) fn add(&mut self, Passage { leg, token, .. }: Passage, end: T) -> Option<(Link, T, T)> {
        let (is_reply, departs) = match leg {
            Leg::Send | Leg::Receive => (false, leg == Leg::Send),
            Leg::Reply | Leg::Acknowledged => (true, leg == Leg::Reply),
            _ => return None,
        };
        let link = if is_reply { Link::Replied } else { Link::Sent };
        if let Some(other) = self.waiting.iter_mut().find_map(|ends| ends.remove(&(token, is_reply, !departs))) {
            return Some(if departs { (link, end, other) } else { (link, other, end) });
        }
        if self.waiting[0].len() >= WAITING {
            self.waiting.swap(0, 1);
            self.waiting[0].clear();
        }
        self.waiting[0].insert((token, is_reply, departs), end);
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

    #[inline(always)]
    fn arrow(&mut self, arrow: &Arrow) {
        self.sink.arrow(arrow);
    }

    #[inline(always)]
    fn chunk(&mut self, chunk: &Chunk<'_>) {
        self.sink.chunk(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.sink.request(request);
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        self.sink.process_ended(process, end);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.sink.checkpoint(now)
    }
}
