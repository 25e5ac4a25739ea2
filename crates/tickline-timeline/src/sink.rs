//! What a walk gives besides slices, and what takes it all.

use foldhash::HashMap;
use tickline_format::{Ending, RequestKey, Stall, ThreadState};

use crate::{Anchor, Error, Interval, Process, Slice};

/// Takes what a walk gives. Within a process slices come as they end, so children come before their parents.
pub trait Sink {
    /// Whether it makes a picture. If not, the walk is faster: it gives no arrows, no members and of derived slices only those
    /// of devices, and each slice's track and drawn time mean nothing.
    const DRAWS: bool = true;

    /// A span, a step or an event.
    fn slice(&mut self, slice: &Slice<'_>);

    /// A new value of a counter.
    fn sample(&mut self, _sample: &Sample<'_>) {}

    /// A link between two slices that were given earlier.
    fn arrow(&mut self, _arrow: &Arrow) {}

    /// Whether this request gets an arrow to every batch that serves it, and not only to those that it joins.
    fn wants_every_arrow(&self, _request: RequestKey) -> bool {
        false
    }

    /// A process has begun to speak of a request. One call of [`request`](Self::request) follows for it.
    fn request_began(&mut self, _process: &Process, _request: RequestKey) {}

    /// Output of a request.
    fn tokens(&mut self, _tokens: &Tokens<'_>) {}

    /// A request is over, as far as one process is concerned.
    fn request(&mut self, _request: &Served<'_>) {}

    /// A request has got a field. `field` is one value with its key.
    fn request_field(&mut self, _process: &Process, _request: RequestKey, _field: &[u8]) {}

    /// Samples of stacks have found a thread in one state throughout `time`. It is given only if the sink does not draw.
    fn thread_state(&mut self, _process: &Process, _tid: u32, _state: ThreadState, _time: Interval) {}

    /// A stall has lasted for `time`. One that goes on is given again, with the same `since`.
    fn stall(&mut self, _process: &Process, _stall: &Stall, _time: Interval) {}

    /// Nothing more comes from this process, whose recording reaches to `end`.
    fn process_ended(&mut self, _process: &Process, _end: u64) {}

    /// Called now and then, with the time up to which every process has been read. An error ends the walk.
    fn checkpoint(&mut self, _now: u64) -> Result<(), Error> {
        Ok(())
    }
}

/// A new value of a counter.
pub struct Sample<'a> {
    /// Counters belong to a process, not a thread.
    pub process: &'a Process,
    /// The counter's name.
    pub name: &'a str,
    /// When, on the same scale as an [`Interval`].
    pub at: u64,
    /// Finite. Any other value comes as an event.
    pub value: f64,
}

impl Sample<'_> {
    /// Keeps the time and value of each counter's latest sample, for up to `most` counters.
    pub(crate) fn keep_if_latest(&self, latest: &mut HashMap<String, (u64, f64)>, most: usize) {
        let has_room = latest.len() < most;
        match latest.get_mut(self.name) {
            Some(kept) if kept.0 <= self.at => *kept = (self.at, self.value),
            None if has_room => {
                latest.insert(self.name.to_owned(), (self.at, self.value));
            }
            _ => {}
        }
    }
}

/// Links two slices.
#[derive(Clone, Copy, Debug)]
pub struct Arrow {
    /// What it stands for.
    pub link: Link,
    /// The one that starts first is first.
    pub ends: [Anchor; 2],
}

/// What an [`Arrow`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// A batch served this request.
    Served(RequestKey),
    /// A span enqueued work on a device.
    Launched,
    /// A message went from one process to another.
    Sent,
    /// Its acknowledgement came back.
    Replied,
    /// It is from another tool's trace.
    Merged,
}

impl Arrow {
    /// The ends may come in either order.
    #[inline]
    pub fn new(link: Link, one: Anchor, other: Anchor) -> Self {
        Self { link, ends: if one.drawn.start <= other.drawn.start { [one, other] } else { [other, one] } }
    }

    /// Its category and its name, which need no escaping.
    #[inline]
    pub fn names(&self) -> [&'static str; 2] {
        match self.link {
            Link::Served(_) => ["request", "served"],
            Link::Launched => ["device", "launched"],
            Link::Sent => ["transfer", "sent"],
            Link::Replied => ["transfer", "replied"],
            Link::Merged => ["flow", "flow"],
        }
    }
}

/// Tokens that a request put out at one time.
pub struct Tokens<'a> {
    /// Where it was recorded.
    pub process: &'a Process,
    /// A small number that no other live request of the process has.
    pub slot: usize,
    /// The request.
    pub key: RequestKey,
    /// No earlier than the request's last tokens.
    pub at: u64,
    /// At least 1.
    pub count: u64,
}

/// How a request came to a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// When.
    pub at: u64,
    /// The length of its prompt.
    pub prompt_tokens: u64,
}

/// What one process saw of a request.
pub struct Served<'a> {
    /// The process.
    pub process: &'a Process,
    /// As in its [`Tokens`]. It is free again from now on.
    pub slot: usize,
    /// The request.
    pub key: RequestKey,
    /// As the program gave it.
    pub id: &'a str,
    /// From its first event to its last.
    pub time: Interval,
    /// `None` if that or any later event of it may be missing.
    pub arrival: Option<Arrival>,
    /// When a step first served it, or it first became `RUNNING`.
    pub scheduled: Option<u64>,
    /// How long it was put aside after it had begun to run.
    pub preempted_ns: u64,
    /// Set if it was still put aside at its end. That time is part of `preempted_ns`.
    pub preempted_since: Option<u64>,
    /// Another request had its id in this process at the same time. Each of them is given, but their tokens, states and
    /// endings cannot be told apart, so only the sums over all of them are right.
    pub is_duplicate: bool,
    /// `None` if the recording stops before it does.
    pub ending: Option<Ending>,
}
