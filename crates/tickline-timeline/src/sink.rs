//! What a walk gives besides slices, and what takes it all.

use std::fmt;

use foldhash::HashMap;
use tickline_format::{Ending, RequestKey};

use crate::{Error, Interval, Slice};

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

    /// Output of a request.
    fn chunk(&mut self, _chunk: &Chunk<'_>) {}

    /// A request is over, as far as one process is concerned.
    fn request(&mut self, _request: &Served<'_>) {}

    /// Nothing more comes from this process, whose recording reaches to `end`.
    fn process_ended(&mut self, _process: &Process, _end: u64) {}

    /// Called now and then, with the time up to which every process has been read. An error ends the walk.
    fn checkpoint(&mut self, _now: u64) -> Result<(), Error> {
        Ok(())
    }
}

/// One capture of one process.
#[derive(Clone, Debug)]
pub struct Process {
    /// From 0, in the order that the captures began.
    pub index: usize,
    /// From 0. Captures that overlap in time, directly or through others, are one run.
    pub run: usize,
    /// The real one, unless another process of the timeline has it too. The copies of Tickline in one process share it.
    pub pid: u32,
    /// Its label, with its host and real pid where those tell it from others.
    pub name: String,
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
            None if has_room => _ = latest.insert(self.name.to_owned(), (self.at, self.value)),
            _ => {}
        }
    }
}

/// A slice that an arrow is tied to.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    /// The [`Process::index`] of its process.
    pub process: u32,
    /// Of its process.
    pub pid: u32,
    /// Of its track.
    pub tid: u32,
    /// As in its slice.
    pub drawn: Interval,
    /// As in its slice.
    pub depth: u32,
    /// Its [`Slice::serial`].
    pub serial: u64,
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
    Foreign,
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
            Link::Foreign => ["flow", "flow"],
        }
    }
}

/// One chunk of a request's output.
pub struct Chunk<'a> {
    /// Where it was recorded.
    pub process: &'a Process,
    /// A small number that no other live request of the process has.
    pub slot: usize,
    /// The request.
    pub key: RequestKey,
    /// No earlier than the request's last chunk.
    pub at: u64,
    /// At least 1.
    pub tokens: u64,
}

/// What one process saw of a request.
pub struct Served<'a> {
    /// The process.
    pub process: &'a Process,
    /// As in its [`Chunk`]s. It is free again from now on.
    pub slot: usize,
    /// The request.
    pub key: RequestKey,
    /// As the program gave it.
    pub id: &'a str,
    /// From its first event to its last.
    pub time: Interval,
    /// When it arrived, and its prompt's tokens. `None` if that or any later event of it may be missing.
    pub arrival: Option<(u64, u64)>,
    /// When a step first served it, or it first became `RUNNING`.
    pub scheduled: Option<u64>,
    /// How long it was put aside after it had begun to run.
    pub preempted_ns: u64,
    /// `None` if the recording stops before it does.
    pub ending: Option<Ending>,
}

/// Events that were emitted and are not on the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost {
    /// Why.
    pub to: LostTo,
    /// Whole spans, steps, events, counter samples and request events.
    pub events: u64,
    /// Parts of spans, such as fields.
    pub details: u64,
}

/// The cause of a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Display` says it")]
pub enum LostTo {
    RingsFull,
    TooManyOpen,
    WriteFailed,
    Deleted,
    Damage,
    DeviceBehind,
    DeviceCapturing,
    DeviceFailed,
}

impl fmt::Display for LostTo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::RingsFull => "the rings were full (TICKLINE_MAX_MEMORY)",
            Self::TooManyOpen => "too much was open at once (TICKLINE_MAX_MEMORY)",
            Self::WriteFailed => "the disk had no room or refused writes",
            Self::Deleted => "older segments were deleted (TICKLINE_MAX_DISK)",
            Self::Damage => "the recording is damaged",
            Self::DeviceBehind => "a device was too far behind to time more spans",
            Self::DeviceCapturing => "a stream was being captured into a graph, so its spans have no device time",
            Self::DeviceFailed => "a device's driver was missing or gave an error",
        })
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.events, self.details) {
            (0, details) => write!(out, "{details} details were lost: {}", self.to),
            (events, details) => write!(out, "{events} events and {details} details were lost: {}", self.to),
        }
    }
}

impl Lost {
    /// Keeps one total for each cause.
    pub(crate) fn add_to(self, totals: &mut Vec<Self>) {
        match totals.iter_mut().find(|total| total.to == self.to) {
            Some(total) => {
                total.events = total.events.saturating_add(self.events);
                total.details = total.details.saturating_add(self.details);
            }
            None => totals.push(self),
        }
    }
}
