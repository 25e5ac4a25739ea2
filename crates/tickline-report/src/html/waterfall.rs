//! The requests that are drawn: those that findings name, the longest, some that went wrong, and an even sample of all.

use std::cmp::Reverse;
use std::rc::Rc;

use serde::Serialize;
use tickline_format::Ending;
use tickline_timeline::Interval;

use super::chart::{label, seconds};
use super::stages::{Stage, stages};
use crate::explain::Finding;
use crate::formatting::ms;
use crate::labels::Labels;
use crate::report::Report;
use crate::requests::RequestRow;

const LONGEST: usize = 100;
const MAX_SAMPLED: usize = 300;
/// Of the requests that failed, and again of those without an end.
const FIRST_OF_OUTCOME: u64 = 50;
/// The program may give any number of names to states. Further ones are drawn as unknown.
const MAX_STAGES: usize = 64;

#[derive(Serialize)]
struct Bar {
    /// Findings refer to it by this.
    serial: u64,
    id: String,
    outcome: &'static str,
    start_s: f64,
    length_ms: f64,
    /// Each is a place in `Chart::stages`, and a length in microseconds.
    pieces: Vec<(usize, u64)>,
    queue_ms: Option<f64>,
    ttft_ms: Option<f64>,
    tpot_ms: Option<f64>,
    prompt_tokens: Option<u64>,
    output_tokens: u64,
}

#[derive(Default, Serialize)]
struct Counts {
    all: u64,
    failed: u64,
    cancelled: u64,
    unfinished: u64,
}

#[derive(Serialize)]
pub(super) struct Chart {
    requests: Vec<Bar>,
    stages: Vec<Stage>,
    counts: Counts,
}

struct Request {
    serial: u64,
    /// What its bar covers.
    time: Interval,
    row: RequestRow,
}

pub(super) struct Waterfall<'a> {
    report: &'a Report,
    labels: &'a Labels<'a>,
    counts: Counts,
    /// By finding, the serial number of its request.
    pub(super) named: Vec<Option<u64>>,
    /// These stay whatever comes later.
    kept: Vec<Rc<Request>>,
    longest: Vec<Rc<Request>>,
    /// Those whose serial number has `halvings` zeros at its end.
    sampled: Vec<Rc<Request>>,
    halvings: u32,
}

impl<'a> Waterfall<'a> {
    pub(super) fn new(report: &'a Report, labels: &'a Labels<'a>) -> Self {
        let (counts, kept, longest, sampled) = Default::default();
        Self { report, labels, counts, named: vec![None; report.findings.len()], kept, longest, sampled, halvings: 0 }
    }

    pub(super) fn add(&mut self, row: RequestRow) {
        let request = Rc::new(Request { serial: self.counts.all, time: drawn_time(&row), row });
        let (is_early_fault, is_named) = (self.count(&request.row), self.link_findings(&request));
        if is_early_fault || is_named {
            self.kept.push(Rc::clone(&request));
        }
        // Without serving figures, the requests that are left would give a wrong picture.
        if self.report.serving.is_none() {
            return;
        }
        if request.serial.trailing_zeros() >= self.halvings {
            self.sampled.push(Rc::clone(&request));
        }
        if self.sampled.len() > MAX_SAMPLED {
            self.halvings += 1;
            self.sampled.retain(|request| request.serial.trailing_zeros() >= self.halvings);
        }
        self.longest.push(request);
        if self.longest.len() == 2 * LONGEST {
            self.keep_longest();
        }
    }

    /// Returns whether it is among the first that failed, or among the first without an end.
    fn count(&mut self, row: &RequestRow) -> bool {
        self.counts.all += 1;
        match row.ending {
            Some(Ending::Finished) => false,
            Some(Ending::Cancelled) => {
                self.counts.cancelled += 1;
                false
            }
            Some(Ending::Failed) => {
                self.counts.failed += 1;
                self.counts.failed <= FIRST_OF_OUTCOME
            }
            None => {
                self.counts.unfinished += 1;
                self.counts.unfinished <= FIRST_OF_OUTCOME && self.report.serving.is_some()
            }
        }
    }

    /// Returns whether a finding names it. An id may be used again, at another time or in another process.
    fn link_findings(&mut self, Request { serial, row, .. }: &Request) -> bool {
        let names_it = |finding: &Finding| {
            finding.request.as_ref() == Some(&row.id)
                && finding
                    .interval
                    .is_some_and(|time| row.time.touches(Interval::moment(time.start.midpoint(time.end))))
                && finding.process == Some(self.labels.process(row.process))
        };
        for (named, _) in self.named.iter_mut().zip(&self.report.findings).filter(|(_, finding)| names_it(finding)) {
            named.get_or_insert(*serial);
        }
        self.named.contains(&Some(*serial))
    }

    fn keep_longest(&mut self) {
        self.longest.sort_by_key(|request| Reverse(request.time.duration()));
        self.longest.truncate(LONGEST);
    }

    pub(super) fn finish(mut self) -> Chart {
        self.keep_longest();
        let mut requests = [self.kept, self.longest, self.sampled].concat();
        requests.sort_by_key(|request| (request.time.start, request.serial));
        requests.dedup_by_key(|request| request.serial);
        let mut stages = vec![Stage::Unknown];
        let requests = requests.iter().map(|request| request.bar(self.report, &mut stages)).collect();
        Chart { requests, stages, counts: self.counts }
    }
}

/// A completed request's bar is its end-to-end time.
fn drawn_time(row: &RequestRow) -> Interval {
    let start = row.arrival.map_or(row.time.start, |arrival| arrival.at);
    Interval { start, end: row.latencies().map_or(row.time.end.max(start), |latencies| start + latencies.e2el_ns) }
}

impl Request {
    /// Adds its stages to `known`, if they are new.
    fn bar(&self, report: &Report, known: &mut Vec<Stage>) -> Bar {
        let Self { serial, time, row } = self;
        let mut pieces = Vec::new();
        let mut start = time.start;
        for (stage, end) in stages(row, *time) {
            if !known.contains(&stage) && known.len() < MAX_STAGES {
                known.push(stage.clone());
            }
            pieces.push((known.iter().position(|it| *it == stage).unwrap_or(0), (end - start).div_ceil(1000)));
            start = end;
        }
        let (latencies, to_ms) = (report.latencies_of(row), |ns| ms(ns as f64));
        Bar {
            serial: *serial,
            id: label(&row.id),
            outcome: match row.ending {
                Some(Ending::Finished) => "completed",
                Some(Ending::Failed) => "failed",
                Some(Ending::Cancelled) => "cancelled",
                None => "unfinished",
            },
            start_s: seconds(time.start),
            length_ms: to_ms(time.duration()),
            pieces,
            queue_ms: latencies.and_then(|it| it.queue_ns).map(to_ms),
            ttft_ms: latencies.and_then(|it| it.ttft_ns).map(to_ms),
            tpot_ms: latencies.and_then(|it| it.tpot_ns).map(to_ms),
            prompt_tokens: row.arrival.map(|arrival| arrival.prompt_tokens),
            output_tokens: row.output_tokens(),
        }
    }
}
