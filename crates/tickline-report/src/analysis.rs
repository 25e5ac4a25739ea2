//! Hands what a walk gives to each analysis.

use std::collections::VecDeque;

use serde::Serialize;
use tickline_format::Stall;
use tickline_timeline::{Error, Interval, Process, Sample, Served, Sink, Slice, Timeline};

use crate::bubbles::Bubbles;
use crate::devices::{Devices, Use};
use crate::explain::Gathered;
use crate::formatting::ms;
use crate::hops::{Exposed, Hops};
use crate::labels::Labels;
use crate::names::Names;
use crate::ranks::Ranks;
use crate::requests::{RequestRow, RequestSink};
use crate::serving::{Limits, Totals};
use crate::spans::Spans;
use crate::steps::{Step, Steps};
use crate::warmup::Warmup;

/// How long a step waits for the other ends of its transfers, and the most steps that do.
const TRANSFER_PATIENCE_NS: u64 = 2_000_000_000;
const MAX_WAITING: usize = 20_000;
/// The most steps that get a row of their own.
const MAX_ROWS: usize = 10_000;

/// One step with work on a device, or with transfers.
#[derive(Serialize)]
pub(crate) struct StepRow {
    process: String,
    step: String,
    number: u64,
    ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<Use>,
    #[serde(flatten)]
    split: Option<Exposed>,
}

pub(crate) struct Analysis<'a> {
    timeline: &'a Timeline,
    warmup: &'a Warmup,
    pub(crate) names: Names,
    pub(crate) spans: Spans,
    pub(crate) bubbles: Bubbles,
    pub(crate) totals: Totals,
    steps: Steps,
    has_transfers: bool,
    waiting: VecDeque<Step>,
    pub(crate) of_steps: OfSteps,
}

/// What takes whole steps.
pub(crate) struct OfSteps {
    pub(crate) devices: Devices,
    pub(crate) hops: Hops,
    pub(crate) ranks: Ranks,
    pub(crate) explain: Gathered,
    pub(crate) rows: Vec<StepRow>,
}

impl<'a> Analysis<'a> {
    pub(crate) fn new(timeline: &'a Timeline, limits: Limits, warmup: &'a Warmup) -> Self {
        Self {
            timeline,
            warmup,
            names: Names::default(),
            spans: Spans::default(),
            bubbles: Bubbles::default(),
            totals: Totals::new(limits),
            steps: Steps::new(),
            has_transfers: timeline.captures().any(|(capture, _)| capture.header.has_transfers),
            waiting: VecDeque::new(),
            of_steps: OfSteps {
                devices: Devices::default(),
                hops: Hops::default(),
                ranks: Ranks::default(),
                explain: Gathered::new(timeline),
                rows: Vec::new(),
            },
        }
    }
}

impl OfSteps {
    fn add(&mut self, step: &Step, split: Option<Exposed>, labels: &Labels<'_>) {
        let device = self.devices.add_step(step);
        // Without its inside, what a step waited for is unknown.
        if labels.timeline.process_count() > 1 && (step.is_sampled || split.is_some()) {
            self.ranks.add(step);
        }
        self.explain.judge(step);
        if (device.is_some() || split.is_some()) && self.rows.len() < MAX_ROWS {
            let (process, name, ms) =
                (labels.process(step.process), labels.name(step.name), ms(step.time.duration() as f64));
            self.rows.push(StepRow { process, step: name, number: step.number, ms, device, split });
        }
    }
}

impl Sink for Analysis<'_> {
    const DRAWS: bool = false;

    #[inline(always)]
    fn slice(&mut self, slice: &Slice<'_>) {
        if !self.warmup.is_over(slice.process.run, slice.time.start) {
            return;
        }
        let name = self.names.add(slice);
        self.spans.add(slice, name);
        self.bubbles.add(slice, self.names[name].forward);
        self.of_steps.explain.add_slice(slice, &self.names[name]);
        if let Some(facts) = slice.on_device {
            self.of_steps.devices.add(slice, facts);
        }
        if let Some(passage) = slice.passage() {
            self.of_steps.hops.add(slice, passage);
        }
        if let Some(step) = self.steps.add(slice, name, &self.names) {
            self.of_steps.explain.add_step(step, &self.names[name]);
            if !step.is_whole {
                return;
            }
            if self.has_transfers {
                self.waiting.push_back(step.clone());
            } else {
                self.of_steps.add(step, None, &Labels { timeline: self.timeline, names: &self.names });
            }
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.of_steps.explain.add_sample(sample);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.of_steps.explain.add_served(request);
    }

    fn stall(&mut self, process: &Process, stall: &Stall, time: Interval) {
        if self.warmup.is_over(process.run, time.start) {
            self.of_steps.explain.add_stall(process.index, stall, time);
        }
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        let is_due = |step: &Step| step.time.end.saturating_add(TRANSFER_PATIENCE_NS) <= now;
        loop {
            let is_full = self.waiting.len() > MAX_WAITING;
            let Some(mut step) = self.waiting.pop_front_if(|step| is_full || is_due(step)) else { break };
            let split = self.of_steps.hops.expose(&step);
            step.others_wait_ns = step.others_wait_ns.max(split.map_or(0, |split| split.waiting_ns()));
            self.of_steps.add(&step, split, &Labels { timeline: self.timeline, names: &self.names });
        }
        self.of_steps.hops.settle(now);
        self.of_steps.ranks.settle(now);
        Ok(())
    }
}

impl RequestSink for Analysis<'_> {
    const NEEDS_CHUNKS: bool = true;

    fn row(&mut self, row: RequestRow) {
        if self.warmup.is_over(row.run, row.time.start) {
            self.of_steps.explain.add_request(&row);
            self.totals.add(&row);
        } else {
            self.totals.add_in_warmup(&row);
        }
    }
}
