//! What a walk gives.

use std::fmt;

use tickline_format::fields::Value;
use tickline_format::{Site, StepRef};

use crate::{Error, Track};

/// Takes what a walk gives. Within a process slices come as they end, so children come before their parents.
pub trait Sink {
    /// A span, a step or an event.
    fn slice(&mut self, slice: &Slice<'_>);

    /// A new value of a counter.
    fn sample(&mut self, _sample: &Sample<'_>) {}

    /// Nothing more comes from this process, whose recording reaches to `end`.
    fn process_ended(&mut self, _process: &Process, _end: u64) {}

    /// Called between chunks. An error ends the walk.
    fn checkpoint(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// One capture of one process.
#[derive(Clone, Debug)]
pub struct Process {
    /// From 0, in the order that the captures began.
    pub index: usize,
    /// The real one, unless another process of the timeline has it too.
    pub pid: u32,
    /// Its label, with its host and real pid where those tell it from others.
    pub name: String,
}

/// Nanoseconds since [`Timeline::base_ns`](crate::Timeline::base_ns).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    /// No later than `end`.
    pub start: u64,
    /// Equal to `start` for a moment.
    pub end: u64,
}

impl Interval {
    /// The length.
    pub fn duration(self) -> u64 {
        self.end - self.start
    }
}

/// How a slice came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// In the usual way.
    Ended,
    /// It is an event, with no length.
    Moment,
    /// Its future was dropped before it completed.
    Cancelled,
    /// The recording holds only a part of it.
    Unfinished,
}

/// A span, a step or an event.
pub struct Slice<'a> {
    /// Where it ran.
    pub process: &'a Process,
    /// Where it is drawn.
    pub track: &'a Track,
    /// Where it is in the code.
    pub site: &'a Site,
    /// A small number that stands for `site` within the process, for caches.
    pub site_index: usize,
    /// When it ran.
    pub time: Interval,
    /// `time`, moved by nanoseconds so that no two edges on the track tie. For pictures only.
    pub drawn: Interval,
    /// The part of `time` in which none of its children was open.
    pub self_ns: u64,
    /// For a future, the time spent in its polls.
    pub busy_ns: Option<u64>,
    /// How it ended.
    pub outcome: Outcome,
    /// The step that covered its begin.
    pub step: Option<StepRef>,
    /// It is not drawn inside that step, because it ran on another thread or task.
    pub is_away_from_step: bool,
    /// Tickline drew it, and the program did not record it.
    pub is_derived: bool,
    pub(crate) fields: &'a [u8],
    /// A key may be in `fields` twice.
    pub(crate) is_amended: bool,
}

impl<'a> Slice<'a> {
    /// The site's name, or the one given at run time.
    #[inline]
    pub fn name(&self) -> &'a str {
        self.site.split_name(self.fields).0
    }

    /// The last value of each key.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let mut rest = self.site.keyed(self.fields);
        // Only the site's own keys can come again: later ones replace each other as they are recorded.
        let mut replaceable = if self.is_amended { self.site.keys.len() } else { 0 };
        std::iter::from_fn(move || {
            loop {
                let (key, value) = rest.next()?;
                let is_replaced = replaceable > 0 && rest.clone().any(|(later, _)| later == key);
                replaceable = replaceable.saturating_sub(1);
                if !is_replaced && !matches!(value, Value::Absent) {
                    return Some((key, value));
                }
            }
        })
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

/// Events that were emitted and are not on the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost {
    /// Why.
    pub to: LostTo,
    /// Whole spans, steps, events and counter samples.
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
}

impl fmt::Display for LostTo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::RingsFull => "the rings were full (TICKLINE_MAX_MEMORY)",
            Self::TooManyOpen => "too much was open at once (TICKLINE_MAX_MEMORY)",
            Self::WriteFailed => "the disk had no room or refused writes",
            Self::Deleted => "older segments were deleted (TICKLINE_MAX_DISK)",
            Self::Damage => "the recording is damaged",
        })
    }
}
