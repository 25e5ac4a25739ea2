//! Hands what a walk gives to each analysis.

use std::collections::VecDeque;

use serde::Serialize;
use tickline_timeline::{Error, Sample, Served, Sink, Slice, Timeline, Tokens};

use crate::bubbles::Bubbles;
use crate::devices::{Devices, Use};
use crate::explain::{Peers, Stalls};
use crate::hops::{Exposed, Hops};
use crate::names::{Names, Nature};
use crate::ranks::Ranks;
use crate::requests::{Requests, Tally, View};
use crate::serving::{Limits, Totals};
use crate::spans::Spans;
use crate::steps::{Step, Steps};
use crate::{Labels, ms};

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

/// What takes the view that counts of each request.
pub(crate) struct Outcomes {
    pub(crate) totals: Totals,
    pub(crate) stalls: Stalls,
}

impl Tally for Outcomes {
    const NEEDS_EACH_CHUNK: bool = true;

    fn add(&mut self, view: View) {
        self.stalls.add_request(&view);
        self.totals.add(view);
    }
}

pub(crate) struct Analysis<'a> {
    timeline: &'a Timeline,
    /// By run, the end of the warm-up.
    from: Vec<u64>,
    pub(crate) names: Names,
    pub(crate) spans: Spans,
    pub(crate) bubbles: Bubbles,
    pub(crate) requests: Requests<Outcomes>,
    steps: Steps,
    has_transfers: bool,
    waiting: VecDeque<Step>,
    pub(crate) of_steps: OfSteps,
}

/// What takes whole steps.
#[derive(Default)]
pub(crate) struct OfSteps {
    pub(crate) devices: Devices,
    pub(crate) hops: Hops,
    pub(crate) ranks: Ranks,
    pub(crate) peers: Peers,
    pub(crate) rows: Vec<StepRow>,
}

impl<'a> Analysis<'a> {
    pub(crate) fn new(timeline: &'a Timeline, limits: Limits, from: Vec<u64>) -> Self {
        let outcomes = Outcomes { totals: Totals::new(limits, from.clone()), stalls: Stalls::new(from.clone()) };
        let requests = Requests::new(timeline.process_count(), outcomes);
        let has_transfers = timeline.captures().any(|(capture, _)| capture.header.has_transfers);
        let (names, spans, bubbles, steps, waiting, of_steps) = Default::default();
        Self { timeline, from, names, spans, bubbles, requests, steps, has_transfers, waiting, of_steps }
    }
}

impl OfSteps {
    fn add(&mut self, step: &Step, split: Option<Exposed>, labels: &Labels<'_>) {
        let device = self.devices.add_step(step);
        // Without its inside, what a step waited for is unknown.
        if labels.timeline.process_count() > 1 && (step.is_sampled || split.is_some()) {
            self.ranks.add(step);
        }
        self.peers.add(step);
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
        if self.from.get(slice.process.run).is_some_and(|&from| slice.time.start < from) {
            return;
        }
        let name = self.spans.add(slice, &mut self.names);
        self.bubbles.add(slice);
        if self.names[name].nature == Nature::Collecting {
            self.requests.totals.stalls.add_collection(slice);
        }
        slice.on_device.inspect(|facts| self.of_steps.devices.add(slice, facts));
        slice.passage().inspect(|&passage| self.of_steps.hops.add(slice, passage));
        if let Some(step) = self.steps.add(slice, name, &self.names) {
            self.requests.totals.stalls.add_step(step);
            if self.has_transfers {
                self.waiting.push_back(step.clone());
            } else {
                self.of_steps.add(step, None, &Labels { timeline: self.timeline, names: &self.names });
            }
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.of_steps.peers.add_sample(sample);
    }

    #[inline]
    fn tokens(&mut self, chunk: &Tokens<'_>) {
        self.requests.add_chunk(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.requests.add(request);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.requests.settle(now);
        let is_due = |step: &Step| step.time.end.saturating_add(TRANSFER_PATIENCE_NS) <= now;
        while let Some(is_full) = Some(self.waiting.len() > MAX_WAITING)
            && let Some(mut step) = self.waiting.pop_front_if(|step| is_full || is_due(step))
        {
            let split = self.of_steps.hops.expose(&step);
            step.others_wait_ns = step.others_wait_ns.max(split.map_or(0, |split| split.waiting_ns()));
            self.of_steps.add(&step, split, &Labels { timeline: self.timeline, names: &self.names });
        }
        self.of_steps.hops.settle(now);
        self.of_steps.ranks.settle(now);
        Ok(())
    }
}
