//! Several captures on one scale of time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::placement::{self, Placement};
use crate::reader::Reader;
use crate::transfers::{Pairs, WithArrows};
use crate::{Basis, Capture, Error, HostClock, Lost, Process, Sink, alignment};

/// Captures that are read together.
pub struct Timeline {
    /// The Unix time, in nanoseconds, of time 0. It lies just before the first capture, since viewers compute in doubles
    /// and some drop what happens at 0.
    pub base_ns: u64,
    pub(crate) captures: Vec<(Capture, Process)>,
    pub(crate) clocks: Vec<HostClock>,
}

/// What a walk found besides slices.
#[derive(Debug, Default)]
pub struct Summary {
    /// One total for each cause.
    pub lost: Vec<Lost>,
    /// Files that are damaged, and captures without an end.
    pub warnings: Vec<String>,
    pub(crate) bytes_read: u64,
}

impl Timeline {
    /// Aligns the hosts, and gives each process a pid and a name that no other has.
    pub fn new(mut captures: Vec<Capture>) -> Self {
        captures.sort_by_key(|capture| capture.header.origin.wall_ns);
        captures.iter_mut().for_each(|capture| capture.placement = Placement::default());
        let (base_ns, clocks) = alignment::align(&mut captures);
        Self { base_ns, captures: placement::place(captures), clocks }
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
        let (mut summary, sink) = (Summary::default(), &mut WithArrows { sink, pairs: Pairs::new() });
        let mut readers: Vec<_> =
            self.captures.iter().map(|(capture, process)| Some(Reader::new(capture, process.clone()))).collect();
        let mut turns: BinaryHeap<_> = readers.iter().flatten().map(Reader::now).zip(0..).map(Reverse).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let Some(mut reader) = Option::take(&mut readers[index]) else { continue };
            if reader.advance(sink, &mut summary) {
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
