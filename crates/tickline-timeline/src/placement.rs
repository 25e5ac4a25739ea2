//! Where each capture goes on a timeline: its clock, its pid and name, and the other captures of its process.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tickline_format::{Header, Reading};

use crate::Capture;
use crate::capture::Placement;
use crate::lookahead::Lookahead;
use crate::mapping::{Knot, Mapping};

/// Between the readings that the copies in a process share.
const KNOT_SPACING_NS: u64 = 1_000_000_000;

/// One capture of one process.
#[derive(Clone, Debug)]
pub struct Process {
    /// From 0, in the order that the captures began.
    pub index: usize,
    /// From 0. Captures that overlap in time, directly or through others, are one run.
    pub run: usize,
    /// The real one, unless another process of the timeline has it too. All captures of one process share it.
    pub pid: u32,
    /// Its label, with its host and real pid where those tell it from others.
    pub name: String,
}

/// For captures whose hosts are placed, in the order that they began.
pub(crate) fn place(mut captures: Vec<Capture>) -> Vec<(Capture, Process)> {
    let has_one_host = captures.iter().all(|capture| capture.header.host == captures[0].header.host);
    let runs = runs(&captures);
    let mut pids = HashSet::new();
    let mut spare_pids = 5_000_001..;
    let mut processes = Vec::new();
    for periods in by_process(&captures) {
        // An interpreter's copy knows the script, and a library's only the executable.
        let mut headers = periods.iter().rev().flat_map(|period| &period.copies).map(|&copy| &captures[copy].header);
        let named = headers.find(|header| header.label != header.program);
        let header = named.unwrap_or(&captures[periods[0].copies[0]].header);
        let candidates = [header.pid].into_iter().filter(|pid| (1..1 << 31).contains(pid));
        let pid = candidates.chain(&mut spare_pids).find(|&pid| pids.insert(pid)).unwrap_or(1);
        let label = if header.label.is_empty() { "process" } else { &header.label };
        let is_plain = has_one_host && pid == header.pid;
        let name = if is_plain { label.to_owned() } else { format!("{label} ({}, pid {})", header.host, header.pid) };

        let mut stopped = None;
        for period in periods {
            join(&mut captures, &period.copies);
            for index in period.copies {
                let start = captures[index].time().start;
                captures[index].placement.pause_ns = stopped.map(|stopped| start.saturating_sub(stopped));
                processes.push(Process { index, run: runs[index], pid, name: name.clone() });
            }
            stopped = Some(period.end);
        }
    }
    processes.sort_unstable_by_key(|process| process.index);
    captures.into_iter().zip(processes).collect()
}

/// As in [`Process::run`]. Alignment may have changed the order in which they began.
fn runs(captures: &[Capture]) -> Vec<usize> {
    let mut order: Vec<_> = captures.iter().map(|capture| capture.time().start).zip(0_usize..).collect();
    order.sort_unstable();
    let (mut runs, mut run, mut run_end) = (vec![0; captures.len()], 0, None);
    for (start, index) in order {
        run += usize::from(run_end.is_some_and(|end| end < start));
        runs[index] = run;
        run_end = run_end.max(Some(captures[index].time().end));
    }
    runs
}

/// A time in which a process recorded without a stop.
struct Period {
    /// Its captures, one for each copy of the library in the process.
    copies: Vec<usize>,
    end: u64,
}

/// For each process, in the order that they began, the times in which it recorded.
fn by_process(captures: &[Capture]) -> Vec<Vec<Period>> {
    let mut processes = Vec::<Vec<Period>>::new();
    let mut places = HashMap::<_, usize>::new();
    for (index, capture) in captures.iter().enumerate() {
        let Header { host, boot_id, pid, instance, clock, .. } = &capture.header;
        let identity = (host, boot_id, pid, instance, clock);
        let time = capture.time();
        let new_period = Period { copies: vec![index], end: time.end };
        if let Some(periods) = places.get(&identity).map(|&place| &mut processes[place]) {
            if let Some(running) = periods.last_mut().filter(|period| time.start < period.end) {
                running.copies.push(index);
                running.end = running.end.max(time.end);
                continue;
            }
            // Where the system gives no instance, a later process may have been given the pid.
            if !instance.is_empty() {
                periods.push(new_period);
                continue;
            }
        }
        places.insert(identity, processes.len());
        processes.push(vec![new_period]);
    }
    processes
}

fn join(captures: &mut [Capture], copies: &[usize]) {
    if copies.len() < 2 {
        return;
    }
    let mut readings: Vec<Reading> = Vec::new();
    for capture in copies.iter().map(|&copy| &captures[copy]) {
        let (mut lookahead, start) = (Lookahead::new(&capture.segments), readings.len());
        readings.push(capture.header.origin);
        readings.extend(std::iter::from_fn(|| lookahead.next(|chunk, _| chunk.head.reading)));
        thin(&mut readings, start);
    }
    readings.sort_by_key(|reading| reading.ticks);
    thin(&mut readings, 0);
    let host = Arc::clone(&captures[copies[0]].placement.host);
    let knot = |reading: &Reading| Knot { from: reading.ticks, to: reading.monotonic_ns, error: 0 };
    let shared = Arc::new(readings.iter().map(knot).collect::<Mapping>());
    for (copy, &index) in (0..).zip(copies) {
        let others = copies.iter().filter(|&&other| other != index);
        let other_copies = others.map(|&other| (other, captures[other].segments.clone())).collect();
        captures[index].placement = Placement {
            host: Arc::clone(&host),
            shared: Some(Arc::clone(&shared)),
            copy,
            other_copies,
            pause_ns: None,
        };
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
