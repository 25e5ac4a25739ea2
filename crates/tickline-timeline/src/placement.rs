//! Where each capture goes on a timeline: its clock, its pid and name, and the other captures of its process.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use tickline_format::{Header, Reading};

use crate::clock::Clock;
use crate::mapping::{Knot, Mapping};
use crate::scout::Scout;
use crate::{Capture, Process};

/// Between the readings that the copies in a process share.
const KNOT_SPACING_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    /// As in `Clock`.
    pub(crate) host: Arc<Mapping>,
    pub(crate) shared: Option<Arc<Mapping>>,
    /// How many captures of its process come before it.
    pub(crate) copy: u32,
    /// The index and the segments of each other one.
    pub(crate) neighbours: Vec<(usize, Vec<PathBuf>)>,
}

impl Capture {
    pub(crate) fn clock(&self) -> Clock {
        Clock::new(self.header.origin, Arc::clone(&self.placement.host), self.placement.shared.clone())
    }

    /// When it ran, on its timeline.
    pub(crate) fn time(&self) -> std::ops::Range<u64> {
        self.placement.host.at(self.header.origin.monotonic_ns)..self.placement.host.at(self.last.monotonic_ns)
    }
}

/// For captures whose hosts are placed, in the order that they began.
pub(crate) fn place(mut captures: Vec<Capture>) -> Vec<(Capture, Process)> {
    let firsts = first_copies(&captures);
    let has_one_host = captures.iter().all(|capture| capture.header.host == captures[0].header.host);
    let (mut pids, mut spare_pids) = (HashSet::new(), 5_000_001..);
    let mut processes = Vec::<Process>::new();
    let runs = runs(&captures);
    for ((index, &first), run) in firsts.iter().enumerate().zip(runs) {
        if first != index {
            processes.push(Process { index, ..processes[first].clone() });
            continue;
        }
        let copies: Vec<usize> = (index..firsts.len()).filter(|&other| firsts[other] == index).collect();
        join(&mut captures, &copies);
        // An interpreter's copy knows the script, and a library's only the executable.
        let named = copies.iter().map(|&copy| &captures[copy].header).find(|header| header.label != header.program);
        let header = named.unwrap_or(&captures[index].header);
        let candidates = [header.pid].into_iter().filter(|pid| (1..1 << 31).contains(pid));
        let pid = candidates.chain(&mut spare_pids).find(|&pid| pids.insert(pid)).unwrap_or(1);
        let label = if header.label.is_empty() { "process" } else { &header.label };
        let is_plain = has_one_host && pid == header.pid;
        let name = if is_plain { label.to_owned() } else { format!("{label} ({}, pid {})", header.host, header.pid) };
        processes.push(Process { index, run, pid, name });
    }
    captures.into_iter().zip(processes).collect()
}

/// As in [`Process::run`]. Alignment may have changed the order in which they began.
fn runs(captures: &[Capture]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..captures.len()).collect();
    order.sort_by_key(|&index| captures[index].time().start);
    let (mut runs, mut run, mut run_end) = (vec![0; captures.len()], 0, None);
    for index in order {
        run += usize::from(run_end.is_some_and(|end| end < captures[index].time().start));
        (runs[index], run_end) = (run, run_end.max(Some(captures[index].time().end)));
    }
    runs
}

/// For each capture, the first of those that ran together in its process.
fn first_copies(captures: &[Capture]) -> Vec<usize> {
    let mut running = std::collections::HashMap::new();
    let first = |(index, capture): (usize, &Capture)| {
        let Header { host, boot_id, pid, instance, clock, .. } = capture.header.clone();
        let (first, end) = running.entry((host, boot_id, pid, instance, clock)).or_insert((index, 0));
        *first = if capture.time().start < *end { *first } else { index };
        *end = capture.time().end.max(*end);
        *first
    };
    captures.iter().enumerate().map(first).collect()
}

fn join(captures: &mut [Capture], copies: &[usize]) {
    if copies.len() < 2 {
        return;
    }
    let mut readings: Vec<Reading> = Vec::new();
    for capture in copies.iter().map(|&copy| &captures[copy]) {
        let (mut scout, start) = (Scout::new(&capture.segments), readings.len());
        readings.push(capture.header.origin);
        readings.extend(std::iter::from_fn(|| scout.next(|chunk, _| chunk.head.reading)));
        thin(&mut readings, start);
    }
    readings.sort_by_key(|reading| reading.ticks);
    thin(&mut readings, 0);
    let host = Arc::clone(&captures[copies[0]].placement.host);
    let knot = |reading: &Reading| Knot { from: reading.ticks, to: reading.monotonic_ns, error: 0 };
    let shared = Arc::new(readings.iter().map(knot).collect::<Mapping>());
    for (copy, &index) in (0..).zip(copies) {
        let others = copies.iter().filter(|&&other| other != index);
        let neighbours = others.map(|&other| (other, captures[other].segments.clone())).collect();
        captures[index].placement =
            Placement { host: Arc::clone(&host), shared: Some(Arc::clone(&shared)), copy, neighbours };
    }
}

/// From `start` on, keeps the first, the last, and between them none that are close.
fn thin(readings: &mut Vec<Reading>, start: usize) {
    let (mut rest, mut due) = (readings.split_off(start), 0);
    let last = rest.pop();
    for reading in rest {
        let is_near_last =
            last.is_some_and(|last| last.monotonic_ns.abs_diff(reading.monotonic_ns) < KNOT_SPACING_NS / 2);
        if due == 0 || (reading.monotonic_ns >= due && !is_near_last) {
            due = reading.monotonic_ns.saturating_add(KNOT_SPACING_NS);
            readings.push(reading);
        }
    }
    readings.extend(last);
}
