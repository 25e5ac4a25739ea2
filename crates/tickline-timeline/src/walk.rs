//! Several captures on one scale of time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashSet};

use crate::reader::Reader;
use crate::{Capture, Error, Lost, Process, Sink};

/// Captures that are read together.
pub struct Timeline {
    /// The Unix time, in nanoseconds, of time 0. It lies just before the first capture, since viewers compute in doubles
    /// and some drop what happens at 0.
    pub base_ns: u64,
    pub(crate) captures: Vec<(Capture, Process)>,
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
    /// Gives each capture a pid and a name that no other has.
    pub fn new(mut captures: Vec<Capture>) -> Self {
        captures.sort_by_key(|capture| capture.header.origin.wall_ns);
        let base_ns = captures.first().map_or(0, |first| (first.header.origin.wall_ns / 1000).saturating_sub(1) * 1000);
        let has_one_host = captures.iter().all(|capture| capture.header.host == captures[0].header.host);
        let mut pids = HashSet::new();
        let mut spare_pids = 5_000_001..;
        let (mut run, mut run_end) = (0, None);
        let mut process = |index, capture: &Capture| {
            run += usize::from(run_end.is_some_and(|end| end < capture.wall_ns().start));
            run_end = run_end.max(Some(capture.wall_ns().end));
            let header = &capture.header;
            let candidates = [header.pid].into_iter().filter(|pid| (1..1 << 31).contains(pid));
            let pid = candidates.chain(&mut spare_pids).find(|&pid| pids.insert(pid)).unwrap_or(1);
            let label = if header.label.is_empty() { "process" } else { &header.label };
            let is_plain = has_one_host && pid == header.pid;
            let name =
                if is_plain { label.to_owned() } else { format!("{label} ({}, pid {})", header.host, header.pid) };
            Process { index, run, pid, name }
        };
        let processes: Vec<_> = captures.iter().enumerate().map(|(index, capture)| process(index, capture)).collect();
        Self { base_ns, captures: captures.into_iter().zip(processes).collect() }
    }

    /// What one or more of its systems do not measure.
    pub fn unavailable(&self) -> Vec<&str> {
        let names = self.captures.iter().flat_map(|(capture, _)| &capture.header.unavailable);
        names.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The time at which its last capture ends.
    pub fn end(&self) -> u64 {
        self.captures.iter().map(|(capture, _)| capture.wall_ns().end - self.base_ns).max().unwrap_or(0)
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
        let mut readers: Vec<_> = self
            .captures
            .iter()
            .map(|(capture, process)| Some(Reader::new(capture, process.clone(), self.base_ns)))
            .collect();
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
