//! The raw time of each segment of a hop, under BloomBee's names.

use std::collections::BTreeMap;

use serde::Serialize;
use tickline_format::Leg;

use super::hop::Hop;
use crate::formatting::ms;
use crate::labels::Labels;
use crate::steps::Step;

/// The most steps of all links together that get a row of their own.
const MAX_STEP_ROWS: usize = 10_000;

/// Over the transfers that have the figure.
#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: Option<u64>) {
        if let Some(value) = value {
            self.sum += value as f64;
            self.count += 1;
        }
    }

    fn get(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

#[derive(Default)]
struct Sums {
    /// By leg.
    stages: [Mean; Leg::ALL.len()],
    one_way: Mean,
    round_trip: Mean,
    push: Mean,
    processing: Mean,
    bytes: [Mean; 2],
}

/// Means for a transfer. What was not recorded is `None`.
#[derive(Serialize)]
pub(crate) struct Breakdown {
    pub(crate) transfers: u64,
    #[serde(rename = "T_GPU_Compute_ms")]
    pub(crate) compute_ms: Option<f64>,
    #[serde(rename = "T_GPU_to_CPU_ms")]
    pub(crate) to_host_ms: Option<f64>,
    #[serde(rename = "T_CPU_to_NIC_ms")]
    pub(crate) serialize_ms: Option<f64>,
    #[serde(rename = "T_NIC_to_NIC_ms")]
    pub(crate) wire_ms: f64,
    /// What `wire_ms` is: `round trip` or `one-way`.
    pub(crate) wire_time: &'static str,
    #[serde(rename = "T_NIC_to_CPU_ms")]
    pub(crate) deserialize_ms: Option<f64>,
    #[serde(rename = "T_CPU_to_GPU_ms")]
    pub(crate) to_device_ms: Option<f64>,
    pub(crate) one_way_ms: f64,
    pub(crate) recv_proc_ms: Option<f64>,
    pub(crate) push_e2e_ms: Option<f64>,
    #[serde(rename = "NetworkLatency_ms")]
    latency_ms: f64,
    pub(crate) total_comm_ms: f64,
    pub(crate) compute_percent: Option<f64>,
    #[serde(rename = "CommunicationVolume_KB")]
    pub(crate) volume_kb: f64,
    #[serde(rename = "NetworkBandwidth_MBps")]
    pub(crate) megabytes_a_second: Option<f64>,
    #[serde(rename = "NetworkBandwidth_Mbps")]
    megabits_a_second: Option<f64>,
    pub(crate) serialize_ratio: Option<f64>,
    serialize_savings: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct LinkRow {
    pub(crate) from: String,
    pub(crate) to: String,
    #[serde(flatten)]
    pub(crate) mean: Breakdown,
    /// The most that `one_way_ms` is off by. `None` where nothing bounds the two clocks.
    pub(crate) one_way_error_ms: Option<f64>,
    /// These two are of the sender's steps.
    #[serde(rename = "InferenceLatency_ms")]
    step_ms: Option<f64>,
    #[serde(rename = "Throughput_tok_s")]
    tokens_a_second: Option<f64>,
    steps: Vec<StepRow>,
}

#[derive(Serialize)]
struct StepRow {
    step: u64,
    #[serde(flatten)]
    mean: Breakdown,
}

impl Sums {
    fn add(&mut self, hop: &Hop, sender: usize) {
        for (stage, leg) in self.stages.iter_mut().zip(Leg::ALL) {
            let pieces = hop
                .legs
                .iter()
                .filter(|&&(other, process, _)| other == leg && (leg != Leg::Compute || process == sender));
            stage.add(pieces.map(|(.., time)| time.duration()).reduce(u64::saturating_add));
        }
        let length = |from, to| hop.between(from, to).map(|time| time.duration());
        let (push, until_reply) = (length(Leg::Send, Leg::Acknowledged), length(Leg::Receive, Leg::Reply));
        self.one_way.add(length(Leg::Send, Leg::Receive));
        self.round_trip.add(push.zip(until_reply).map(|(push, processing)| push.saturating_sub(processing)));
        self.push.add(push);
        self.processing.add(until_reply.or(hop.find(Leg::Receive).map(|(_, time)| time.duration())));
        for (mean, bytes) in self.bytes.iter_mut().zip(hop.bytes) {
            mean.add(Some(bytes));
        }
    }

    fn breakdown(&self) -> Breakdown {
        let stage = |leg: Leg| self.stages[leg as usize].get().map(ms);
        let (one_way_ms, round_trip_ms) = (ms(self.one_way.get().unwrap_or(0.0)), self.round_trip.get().map(ms));
        let (wire_ms, push_e2e_ms) = (round_trip_ms.unwrap_or(one_way_ms), self.push.get().map(ms));
        let total_comm_ms = stage(Leg::DeviceToHost).unwrap_or(0.0) + stage(Leg::Serialize).unwrap_or(0.0) + wire_ms;
        let [raw_bytes, wire_bytes] = self.bytes.map(|bytes| bytes.get().unwrap_or(0.0));
        let megabytes_a_second = (wire_ms > 0.0).then(|| wire_bytes / wire_ms / 1e3);
        let serialize_ratio = (raw_bytes > 0.0).then(|| wire_bytes / raw_bytes);
        Breakdown {
            transfers: self.one_way.count,
            compute_ms: stage(Leg::Compute),
            to_host_ms: stage(Leg::DeviceToHost),
            serialize_ms: stage(Leg::Serialize),
            wire_ms,
            wire_time: if round_trip_ms.is_some() { "round trip" } else { "one-way" },
            deserialize_ms: stage(Leg::Deserialize),
            to_device_ms: stage(Leg::HostToDevice),
            one_way_ms,
            recv_proc_ms: self.processing.get().map(ms),
            push_e2e_ms,
            latency_ms: push_e2e_ms.unwrap_or(wire_ms),
            total_comm_ms,
            compute_percent: stage(Leg::Compute).map(|compute| 100.0 * compute / (compute + total_comm_ms)),
            volume_kb: wire_bytes / 1024.0,
            megabytes_a_second,
            megabits_a_second: megabytes_a_second.map(|rate| 8.0 * rate),
            serialize_ratio,
            serialize_savings: serialize_ratio.map(|ratio| 1.0 - ratio),
        }
    }
}

#[derive(Default)]
pub(super) struct Links {
    /// By sender and receiver, and then by step.
    all: BTreeMap<(usize, usize), (Sums, BTreeMap<u64, Sums>)>,
    step_rows: usize,
    /// By process, the time and the tokens of its steps.
    steps: BTreeMap<usize, [Mean; 2]>,
    pub(super) unmatched: u64,
}

impl Links {
    pub(super) fn add(&mut self, hop: &Hop) {
        let ((sender, _), (receiver, _)) = match (hop.find(Leg::Send), hop.find(Leg::Receive)) {
            (Some(send), Some(receive)) => (send, receive),
            (None, None) => return,
            _ => {
                self.unmatched += 1;
                return;
            }
        };
        let (all, by_step) = self.all.entry((sender, receiver)).or_default();
        all.add(hop, sender);
        if let Some(step) = hop.step.filter(|step| self.step_rows < MAX_STEP_ROWS || by_step.contains_key(step)) {
            self.step_rows += usize::from(!by_step.contains_key(&step));
            by_step.entry(step).or_default().add(hop, sender);
        }
    }

    pub(super) fn add_step(&mut self, step: &Step) {
        let [time, tokens] = self.steps.entry(step.process).or_default();
        let scheduled = u64::from(step.batch.prefill_tokens) + u64::from(step.batch.decoding);
        time.add(Some(step.time.duration()));
        tokens.add(Some(scheduled.max(step.batch.size.into())));
    }

    pub(super) fn finish(self, labels: &Labels<'_>) -> Vec<LinkRow> {
        let row = |((from, to), (all, by_step)): ((usize, usize), (Sums, BTreeMap<u64, Sums>))| {
            let [time, tokens] = self.steps.get(&from).copied().unwrap_or_default();
            LinkRow {
                from: labels.process(from),
                to: labels.process(to),
                mean: all.breakdown(),
                one_way_error_ms: labels.timeline.error_between(from, to).map(|ns| ms(ns as f64)),
                step_ms: time.get().map(ms),
                tokens_a_second: (tokens.sum > 0.0).then(|| tokens.sum * 1e9 / time.sum),
                steps: by_step.into_iter().map(|(step, sums)| StepRow { step, mean: sums.breakdown() }).collect(),
            }
        };
        self.all.into_iter().map(row).collect()
    }
}
