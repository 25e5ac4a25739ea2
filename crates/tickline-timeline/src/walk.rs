//! Several captures on one scale of time.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use tickline_format::Incident;

use crate::capture::Placement;
use crate::limits::Limits;
use crate::reader::Reader;
use crate::tracks::LaneIds;
use crate::transfers::{Pairs, WithArrows};
use crate::{Basis, Capture, Error, HostClock, Interval, Process, Sink, Summary, alignment, placement};

/// Captures that are read together.
pub struct Timeline {
    /// The Unix time, in nanoseconds, of time 0. It lies just before the first capture, since viewers compute in doubles
    /// and some drop what happens at 0.
    pub base_ns: u64,
    /// The time that the user has asked about, if that is not all of it.
    pub window: Option<Interval>,
    pub(crate) captures: Vec<(Capture, Process)>,
    pub(crate) clocks: Vec<HostClock>,
    /// For each capture.
    pub(crate) limits: Limits,
}

impl Timeline {
    /// Aligns the hosts, and gives each process a pid and a name that no other has.
    pub fn new(mut captures: Vec<Capture>) -> Self {
        captures.sort_by_key(|capture| capture.header.origin.wall_ns);
        for capture in &mut captures {
            capture.placement = Placement::default();
        }
        let (base_ns, clocks) = alignment::align(&mut captures);
        Self { base_ns, window: None, captures: placement::place(captures), clocks, limits: Limits::new(None) }
    }

    /// Sets its window, and leaves out the segments that are far from that. One more on each side has the requests that reach in.
    pub fn narrow(&mut self, window: Interval) {
        self.window = Some(window);
        for (capture, _) in &mut self.captures {
            let (start, wall_start) = (capture.time().start, capture.wall_ns().start);
            let wall_ns = |at: u64| wall_start.saturating_add(at).saturating_sub(start);
            capture.narrow(wall_ns(window.start)..wall_ns(window.end), 1);
        }
    }

    /// Keeps a walk within so many bytes, together with a [`chrome::Writer`](crate::chrome::Writer) that is made after this
    /// call and a [`Cut::time`](crate::Cut::time). The captures get equal shares.
    ///
    /// Requests, counters and work on devices that do not fit are left out, and a slice named `left out` says so. If the
    /// open spans alone do not fit, the walk fails with [`Error::Memory`].
    pub fn limit_memory(&mut self, bytes: usize) {
        self.limits = Limits::new(Some(bytes / self.captures.len().max(1)));
    }

    /// How its hosts were aligned. It is empty if they all share one clock, or are one host.
    pub fn clocks(&self) -> &[HostClock] {
        let is_apart = |clock: &HostClock| clock.basis != Basis::WallTime || clock.name != self.clocks[0].name;
        if self.clocks.iter().any(is_apart) { &self.clocks } else { &[] }
    }

    /// The most that the times of two captures are off from each other. `None` if nothing bounds that.
    pub fn error_between(&self, one: usize, other: usize) -> Option<u64> {
        let [one, other] = [one, other].map(|index| self.clocks.iter().find(|clock| clock.processes.contains(&index)));
        let (one, other) = one.zip(other).filter(|(one, other)| one.group == other.group)?;
        Some(if std::ptr::eq(one, other) { 0 } else { one.error_ns.unwrap_or(0) + other.error_ns.unwrap_or(0) })
    }

    /// What one or more of its systems do not measure.
    pub fn unavailable(&self) -> Vec<&str> {
        let names = self.captures.iter().flat_map(|(capture, _)| &capture.header.unavailable);
        names.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// If one of its captures is an incident and no other is: that process's index, the incident, and the time of its cause.
    pub fn incident(&self) -> Option<(usize, &Incident, Interval)> {
        let mut all = self.captures.iter().filter_map(|(capture, it)| Some((capture, it, capture.incident.as_ref()?)));
        let (capture, process, incident) = all.next().filter(|_| all.next().is_none())?;
        let time = incident.time(capture.time().start);
        Some((process.index, incident, Interval { start: time.start, end: time.end }))
    }

    /// The time at which its last capture ends.
    pub fn end(&self) -> u64 {
        self.captures.iter().map(|(capture, _)| capture.time().end).max().unwrap_or(0)
    }

    /// How many captures it has.
    pub fn process_count(&self) -> usize {
        self.captures.len()
    }

    /// The size of the recordings, which `progress` counts towards.
    pub fn bytes(&self) -> u64 {
        self.captures.iter().map(|(capture, _)| capture.bytes).sum()
    }

    /// Reads everything into `sink`, taking turns so that no process runs more than a chunk ahead of another.
    pub fn walk(&self, sink: &mut impl Sink, mut progress: impl FnMut(u64)) -> Result<Summary, Error> {
        let mut summary = Summary::default();
        let sink = &mut WithArrows { sink, pairs: Pairs::new(self.limits.transfers) };
        // A process that stops and starts again goes on in the same lanes.
        let mut lane_ids = HashMap::new();
        let mut readers = Vec::new();
        for (capture, process) in &self.captures {
            let copy = capture.placement.copy;
            let ids = lane_ids.entry((process.pid, copy)).or_insert_with(|| LaneIds::new(copy));
            readers.push(Some(Box::new(Reader::new(
                Cow::Borrowed(capture),
                process.clone(),
                ids.clone(),
                self.limits,
            ))));
        }
        let mut turns: BinaryHeap<_> =
            readers.iter().flatten().map(|reader| reader.now()).zip(0..).map(Reverse).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let Some(mut reader) = Option::take(&mut readers[index]) else { continue };
            let has_more = reader.advance(sink, &mut summary);
            reader.check_memory()?;
            if has_more {
                turns.push(Reverse((reader.now(), index)));
                readers[index] = Some(reader);
            } else {
                reader.finish(sink, &mut summary);
            }
            sink.checkpoint(turns.peek().map_or(u64::MAX, |next| next.0.0))?;
            progress(summary.bytes_read);
        }
        Ok(summary)
    }
}
