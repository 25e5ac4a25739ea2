//! The slowest requests, and an even sample of all.

use std::cmp::Reverse;

use serde::Serialize;

use super::chart::{label, seconds};
use crate::formatting::ms;
use crate::requests::{Latencies, RequestRow};

const SLOWEST: usize = 100;
const MAX_SAMPLED: usize = 300;

#[derive(Clone, Serialize)]
struct Bar {
    #[serde(skip)]
    serial: u64,
    #[serde(skip)]
    e2el_ns: u64,
    id: String,
    arrival_s: f64,
    queue_ms: Option<f64>,
    ttft_ms: Option<f64>,
    tpot_ms: Option<f64>,
    e2el_ms: f64,
    prompt_tokens: u64,
    output_tokens: u64,
}

#[derive(Serialize)]
pub(super) struct Chart {
    requests: Vec<Bar>,
    of: u64,
}

#[derive(Default)]
pub(super) struct Waterfall {
    count: u64,
    slowest: Vec<Bar>,
    /// Those whose serial number has `halvings` zeros at its end.
    sampled: Vec<Bar>,
    halvings: u32,
}

impl Waterfall {
    pub(super) fn add(&mut self, row: &RequestRow, latencies: Latencies) {
        let Some(arrival) = row.arrival else { return };
        let to_ms = |ns| ms(ns as f64);
        let bar = Bar {
            serial: self.count,
            e2el_ns: latencies.e2el_ns,
            id: label(&row.id),
            arrival_s: seconds(arrival.at),
            queue_ms: latencies.queue_ns.map(to_ms),
            ttft_ms: latencies.ttft_ns.map(to_ms),
            tpot_ms: latencies.tpot_ns.map(to_ms),
            e2el_ms: to_ms(latencies.e2el_ns),
            prompt_tokens: arrival.prompt_tokens,
            output_tokens: row.output_tokens(),
        };
        self.count += 1;
        if bar.serial.trailing_zeros() >= self.halvings {
            self.sampled.push(bar.clone());
        }
        if self.sampled.len() > MAX_SAMPLED {
            self.halvings += 1;
            self.sampled.retain(|bar| bar.serial.trailing_zeros() >= self.halvings);
        }
        self.slowest.push(bar);
        if self.slowest.len() == 2 * SLOWEST {
            self.keep_slowest();
        }
    }

    fn keep_slowest(&mut self) {
        self.slowest.sort_by_key(|bar| Reverse(bar.e2el_ns));
        self.slowest.truncate(SLOWEST);
    }

    pub(super) fn finish(mut self) -> Chart {
        self.keep_slowest();
        let mut requests = [self.slowest, self.sampled].concat();
        requests.sort_by(|a, b| a.arrival_s.total_cmp(&b.arrival_s).then(a.serial.cmp(&b.serial)));
        requests.dedup_by_key(|bar| bar.serial);
        Chart { requests, of: self.count }
    }
}
