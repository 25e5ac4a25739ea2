//! Traces that must fit a number of bytes: the one that a process writes of itself, an incident's, and that of a run.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tickline_files::Folder;

use super::events::Writer;
use super::parts::{FRAME_BYTES, Parts};
use crate::{Arrow, Capture, Cut, Error, Interval, Process, Sample, Sink, Slice, Summary, Timeline};

/// What an incident shows before and after its cause if that fits, and how many steps on either side in any case.
const BEFORE_NS: u64 = 2_000_000_000;
const AFTER_NS: u64 = 1_000_000_000;
const STEPS_BESIDE: usize = 3;
/// The times in an incident's note are good to some microseconds.
const MARGIN_NS: u64 = 20_000;

/// Says whether somebody has asked for the work to end.
pub type IsStopped = Arc<dyn Fn() -> bool + Send + Sync>;

/// What writing a trace may take.
#[derive(Clone)]
pub struct Bounds {
    /// Of the file.
    pub bytes: u64,
    /// As for [`Timeline::limit_memory`].
    pub memory: Option<usize>,
    /// It is asked now and then, and ends the work with [`Error::Stopped`].
    pub is_stopped: IsStopped,
}

/// How much of its recordings a trace holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All that was asked for.
    Whole,
    /// The newest part, of this many bytes.
    Newest(u64),
    /// All but the requests that did not fit into memory.
    FewerRequests,
}

impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Whole => write!(out, "whole"),
            Self::Newest(bytes @ ..0x10_0000) => write!(out, "cut to the newest {} KiB", bytes.div_ceil(1024)),
            Self::Newest(bytes) => write!(out, "cut to the newest {:.0} MiB", bytes as f64 / 1024.0 / 1024.0),
            Self::FewerRequests => write!(out, "without the requests that the memory budget has no room for"),
        }
    }
}

/// A trace that has been written, as `chrome_tracing.json` in its folder.
pub struct Fitted {
    /// How much it holds.
    pub extent: Extent,
    /// The program's spans and steps in it.
    pub spans: u64,
    /// What was read for it.
    pub timeline: Timeline,
    /// What the walk of that found.
    pub summary: Summary,
}

/// Writes as much of the end of the captures as fits. The time that it takes depends on that size, not on theirs.
pub fn write_newest(captures: Vec<Capture>, folder: &Arc<Folder>, bounds: &Bounds) -> Result<Fitted, Error> {
    let mut count = 1;
    loop {
        // The capture that fills its segments fastest says how far back all of them are read.
        let since = captures.iter().filter_map(|capture| capture.wall_ns_of_last(count)).max();
        let newest = captures.iter().filter_map(|capture| capture.since(since.unwrap_or(0))).collect();
        let part = Part::new(newest, bounds);
        let bytes = part.count_bytes()?;
        if since.is_none() || bytes > part.room() {
            return part.write(folder, bytes);
        }
        // Aims a little past the limit, at the rate seen so far.
        let aim = (count as u64).saturating_mul(part.room()) / bytes.max(1);
        count = (count + 1).max(aim.min(8 * count as u64) as usize + 1);
    }
}

/// Writes an incident's cause and a few steps on either side of it, with as much more as fits.
pub fn write_incident(capture: Capture, folder: &Arc<Folder>, bounds: &Bounds) -> Result<Fitted, Error> {
    let began = capture.header.origin.wall_ns;
    let cause = capture.incident.as_ref().map_or(began..began, |incident| incident.time(began));
    write_around(vec![capture], cause, folder, bounds)
}

/// The same for any captures, with a cause in Unix nanoseconds.
pub fn write_around(
    captures: Vec<Capture>,
    cause: std::ops::Range<u64>,
    folder: &Arc<Folder>,
    bounds: &Bounds,
) -> Result<Fitted, Error> {
    let mut part = Part::new(captures, bounds);
    let [start, end] = [cause.start, cause.end].map(|at| at.saturating_sub(part.timeline.base_ns));
    part.cause = Interval { start: start.saturating_sub(MARGIN_NS), end: end + MARGIN_NS };

    let mut steps = StepsBeside { cause: part.cause, before: VecDeque::new(), after: Vec::new() };
    part.timeline.walk(&mut steps, drop)?;
    let needed = steps.before.into_iter().chain(steps.after).fold(part.cause, Interval::and);
    let mut share = 1.0;
    loop {
        let [before, after] = [BEFORE_NS, AFTER_NS].map(|ns| (ns as f64 * share) as u64);
        let window =
            needed.and(Interval { start: part.cause.start.saturating_sub(before), end: part.cause.end + after });
        part.cut = Some(Cut::time(window));
        let bytes = part.count_bytes()?;
        if bytes <= part.room() || part.detail == Detail::Outline {
            return part.write(folder, bytes);
        }
        share *= (0.9 * part.room() as f64 / bytes as f64).min(0.5);
        if window == needed {
            part.detail = part.detail.less();
        }
    }
}

/// What an incident's trace keeps. It goes down this list until the cause and the steps beside it fit.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    All,
    NoRequests,
    /// Of the other steps, only the steps themselves.
    InsideOfCause,
    /// Within the cause, only what takes a hundredth of its time.
    Outline,
}

impl Detail {
    fn less(self) -> Self {
        match self {
            Self::All => Self::NoRequests,
            Self::NoRequests => Self::InsideOfCause,
            Self::InsideOfCause | Self::Outline => Self::Outline,
        }
    }
}

/// What may go into a trace.
struct Part<'a> {
    timeline: Timeline,
    bounds: &'a Bounds,
    cut: Option<Cut>,
    detail: Detail,
    cause: Interval,
}

impl<'a> Part<'a> {
    fn new(captures: Vec<Capture>, bounds: &'a Bounds) -> Self {
        let mut timeline = Timeline::new(captures);
        if let Some(bytes) = bounds.memory {
            timeline.limit_memory(bytes);
        }
        Self { timeline, bounds, cut: None, detail: Detail::All, cause: Interval::default() }
    }

    fn room(&self) -> u64 {
        self.bounds.bytes.saturating_sub(FRAME_BYTES)
    }

    fn count_bytes(&self) -> Result<u64, Error> {
        let mut writer = Writer::counting(&self.timeline);
        self.walk(&mut writer)?;
        Ok(writer.bytes())
    }

    /// `bytes` is what all of it takes. The oldest events are left out as far as that is too much.
    fn write(self, folder: &Arc<Folder>, bytes: u64) -> Result<Fitted, Error> {
        let skip = bytes.saturating_sub(self.room());
        let mut writer = Writer::skipping(&self.timeline, Parts::own(folder, &self.timeline, skip > 0), skip);
        let summary = self.walk(&mut writer)?;
        let extent = match (skip, summary.requests_cut_off) {
            (1.., _) => Extent::Newest(writer.bytes()),
            (0, 1..) => Extent::FewerRequests,
            (0, 0) => Extent::Whole,
        };
        Ok(Fitted { extent, spans: writer.finish()?.spans, timeline: self.timeline, summary })
    }

    fn walk(&self, writer: &mut Writer) -> Result<Summary, Error> {
        let mut sink = Filter { part: self, writer };
        match self.cut.clone() {
            Some(cut) => self.timeline.walk(&mut cut.apply(&mut sink), drop),
            None => self.timeline.walk(&mut sink, drop),
        }
    }
}

struct Filter<'a> {
    part: &'a Part<'a>,
    writer: &'a mut Writer,
}

impl Sink for Filter<'_> {
    #[inline]
    fn slice(&mut self, slice: &Slice<'_>) {
        let Part { detail, cause, .. } = *self.part;
        if detail == Detail::All {
            return self.writer.slice(slice);
        }
        let is_landmark = (slice.is_derived() && !slice.is_frame()) || slice.is_slow || slice.as_step().is_some();
        let is_kept = match detail {
            Detail::All | Detail::NoRequests => true,
            Detail::InsideOfCause => is_landmark || slice.time.touches(cause),
            Detail::Outline => {
                is_landmark || (slice.time.touches(cause) && slice.time.duration() > cause.duration() / 100)
            }
        };
        if is_kept && slice.request.is_none() {
            self.writer.slice(&Slice { members: &[], batch_change: None, ..*slice });
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        if self.part.detail <= Detail::NoRequests {
            self.writer.sample(sample);
        }
    }

    fn arrow(&mut self, arrow: &Arrow) {
        if self.part.detail == Detail::All {
            self.writer.arrow(arrow);
        }
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        self.writer.process_ended(process, end);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        if (self.part.bounds.is_stopped)() { Err(Error::Stopped) } else { self.writer.checkpoint(now) }
    }
}

/// Finds the last steps before a cause, and the first after it.
struct StepsBeside {
    cause: Interval,
    before: VecDeque<Interval>,
    after: Vec<Interval>,
}

impl Sink for StepsBeside {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.as_step().is_none() {
            return;
        }
        if slice.time.end <= self.cause.start {
            self.before.truncate(STEPS_BESIDE - 1);
            self.before.push_front(slice.time);
        } else if slice.time.start >= self.cause.end && self.after.len() < STEPS_BESIDE {
            self.after.push(slice.time);
        }
    }
}
