//! Turns captures into Prometheus metrics as they grow.

mod latency;
mod metrics;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use metrics::Metrics;
use metrics::UsedLabels;
use prometheus_client::metrics::histogram::Histogram;
use tickline_format::{Ending, RequestKey, SiteKind, Stall, StallKind, ThreadState};
use tickline_timeline::{Capture, Error, Follower, Interval, Outcome, Process, Sample, Served, Sink, Slice, entry};

use crate::explain::{Cause, LiveCauses};
use crate::names::{Names, Nature};
use crate::requests::{self, RequestRow, RequestSink, Requests};
use crate::serving::Metric;
use crate::steps::Steps;

/// A process that lives and has written nothing for so long is stopped, or its disk is.
const STOPPED_NS: u64 = 3_000_000_000;

/// Follows captures, and keeps their [`Metrics`].
pub struct Monitor {
    follower: Follower,
    requests: Requests<'static>,
    counting: Counting,
}

struct Counting {
    metrics: Arc<Metrics>,
    labels: UsedLabels,
    names: Names,
    steps: Steps,
    processes: BTreeMap<usize, OfProcess>,
}

#[derive(Default)]
struct OfProcess {
    causes: LiveCauses,
    /// By name.
    histograms: Vec<Option<Histogram>>,
    is_hanging: bool,
    has_steps: bool,
}

impl Monitor {
    /// `now_ns` is the Unix time, as it is for the other methods.
    pub fn new(now_ns: u64) -> Self {
        let (labels, names, processes) = Default::default();
        let counting = Counting { metrics: Arc::new(Metrics::new()), labels, names, steps: Steps::new(), processes };
        Self { follower: Follower::new(now_ns), requests: Requests::keeping_chunks(None, true), counting }
    }

    /// They change with each poll.
    pub fn metrics(&self) -> Arc<Metrics> {
        Arc::clone(&self.counting.metrics)
    }

    /// It is read from its first segment on, until it ends.
    pub fn follow(&mut self, capture: Capture) {
        self.follower.add(capture);
    }

    /// Reads what is new. Returns what the user should be warned of.
    pub fn poll(&mut self, now_ns: u64) -> Result<Vec<String>, Error> {
        let summary = self.follower.poll(now_ns, &mut requests::following(&mut self.counting, &mut self.requests))?;
        let Counting { metrics, processes, .. } = &self.counting;
        metrics.lost_events.inc_by(summary.lost.iter().map(|lost| lost.events).sum());
        let is_stalled = |&(_, process, heard_ns): &(&Path, &Process, u64)| {
            processes
                .get(&process.index)
                .is_some_and(|it| it.is_hanging || (it.has_steps && heard_ns + STOPPED_NS < now_ns))
        };
        metrics.stalled.set(self.follower.captures().filter(is_stalled).count() as i64);
        metrics.processes.set(self.follower.captures().count() as i64);
        Ok(summary.warnings)
    }

    /// The folders of the captures that have not grown since a time.
    pub fn silent_since(&self, since_ns: u64) -> Vec<PathBuf> {
        self.follower
            .captures()
            .filter(|&(.., heard_ns)| heard_ns < since_ns)
            .map(|(path, ..)| path.to_owned())
            .collect()
    }

    /// For a capture whose process has died.
    pub fn give_up(&mut self, path: &Path) {
        self.follower.give_up(path, &mut requests::following(&mut self.counting, &mut self.requests));
    }
}

impl Counting {
    fn of(&mut self, process: &Process) -> &mut OfProcess {
        self.processes.entry(process.index).or_default()
    }
}

impl OfProcess {
    fn settle(&mut self, now: u64, metrics: &Metrics) {
        self.causes.settle(now);
        for (cause, ns) in self.causes.lost.drain(..).filter(|&(_, ns)| ns > 0.0) {
            metrics.excess(cause).inc_by(ns / 1e9);
        }
    }
}

impl Sink for Counting {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        let (id, process) = (self.names.add(slice), self.processes.entry(slice.process.index).or_default());
        let (name, is_step) = (&self.names[id], slice.site.kind == SiteKind::Step);
        // The spans of a step that was kept for being slow are no fair sample.
        if slice.outcome == Outcome::Ended && !slice.is_derived() && (is_step || !slice.is_in_kept_step) {
            let make = || self.labels.histogram(&self.metrics, &slice.process.name, &name.text, is_step);
            entry(&mut process.histograms, id.index())
                .get_or_insert_with(make)
                .observe(slice.time.duration() as f64 / 1e9);
        }
        if name.nature == Nature::GarbageCollection {
            process.causes.add_collection(slice.time);
        }
        if let Some(step) = self.steps.add(slice, id, &self.names).filter(|step| step.is_whole) {
            process.has_steps = true;
            process.causes.add_step(step);
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.of(sample.process).causes.add_sample(sample);
    }

    fn request_began(&mut self, process: &Process, _: RequestKey) {
        self.of(process).causes.begin_request();
    }

    fn request(&mut self, request: &Served<'_>) {
        self.of(request.process).causes.end_request();
    }

    fn thread_state(&mut self, process: &Process, tid: u32, state: ThreadState, time: Interval) {
        self.of(process).causes.add_thread_state(tid, state, time);
    }

    fn stall(&mut self, process: &Process, stall: &Stall, time: Interval) {
        let process = self.of(process);
        process.causes.add_stall(stall, time);
        if stall.kind != StallKind::EventLoop {
            process.is_hanging = !stall.is_over;
        }
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        self.names.forget_process(process.index);
        if let Some(mut ended) = self.processes.remove(&process.index) {
            ended.settle(end.saturating_add(STOPPED_NS), &self.metrics);
        }
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        for process in self.processes.values_mut() {
            process.settle(now, &self.metrics);
        }
        Ok(())
    }
}

impl RequestSink for Counting {
    const NEEDS_CHUNKS: bool = true;

    fn row(&mut self, row: RequestRow) {
        let metrics = &self.metrics;
        let (Some(arrival), Some(ending)) = (row.arrival, row.ending) else { return };
        metrics.requests(ending).inc();
        if row.preempted_ns > 0 {
            metrics.excess(Cause::Preempted).inc_by(row.preempted_ns as f64 / 1e9);
        }
        if ending == Ending::Finished {
            metrics.prompt_tokens.inc_by(arrival.prompt_tokens);
            metrics.output_tokens.inc_by(row.output_tokens());
        }
        let Some(latencies) = row.latencies() else { return };
        let histograms = [
            (Metric::Ttft, &metrics.ttft),
            (Metric::Queue, &metrics.queue),
            (Metric::E2el, &metrics.e2el),
            (Metric::Itl, &metrics.itl),
        ];
        for (metric, histogram) in histograms {
            histogram.observe(metric.values(&row, latencies));
        }
    }
}
