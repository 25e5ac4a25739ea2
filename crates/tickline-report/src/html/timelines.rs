//! The length of steps over the run, or without steps that of the longest spans.

use serde::Serialize;
use tickline_timeline::{Slice, entry};

use super::chart::{Bins, label, seconds};
use crate::by_name::ByName;
use crate::formatting::ms;
use crate::report::Report;

const MAX_CHARTS: usize = 4;

#[derive(Clone, Copy, Default)]
struct Bin {
    count: u64,
    sum_ns: u64,
    longest_ns: u64,
    /// Of the longest.
    start: u64,
    step: Option<u64>,
}

#[derive(Default, Serialize)]
pub(super) struct Chart {
    name: String,
    is_step: bool,
    seconds: Vec<f64>,
    mean_ms: Vec<f64>,
    max_ms: Vec<f64>,
    /// As text, since a double holds only 53 bits.
    steps: Vec<Option<String>>,
}

pub(super) struct Timelines<'a> {
    bins: Bins,
    spans: ByName<'a, Vec<Bin>>,
}

impl<'a> Timelines<'a> {
    pub(super) fn new(report: &'a Report, bins: Bins) -> Self {
        let has_steps = report.spans.iter().any(|row| row.is_step && row.count > 0);
        let rows = report.spans.iter().filter(|row| row.is_step == has_steps && row.count > 1);
        Self { bins, spans: ByName::new(&report.names, rows.take(MAX_CHARTS)) }
    }

    pub(super) fn add(&mut self, slice: &Slice<'_>) {
        let Some(index) = self.spans.index(slice) else { return };
        let (bin, ns) =
            (entry(&mut self.spans.items[index].1, self.bins.index(slice.time.start)), slice.time.duration());
        bin.count += 1;
        bin.sum_ns = bin.sum_ns.saturating_add(ns);
        if ns >= bin.longest_ns {
            bin.longest_ns = ns;
            bin.start = slice.time.start;
            bin.step = slice.as_step().map(|(step, _)| step.number);
        }
    }

    pub(super) fn finish(self) -> Vec<Chart> {
        let charts = self.spans.items.into_iter().map(|(name, bins)| {
            let mut chart = Chart { name: label(&name.name), is_step: name.is_step, ..Chart::default() };
            for bin in bins.iter().filter(|bin| bin.count > 0) {
                chart.seconds.push(seconds(bin.start));
                chart.mean_ms.push(ms((bin.sum_ns / bin.count) as f64));
                chart.max_ms.push(ms(bin.longest_ns as f64));
                chart.steps.push(bin.step.map(|number| number.to_string()));
            }
            chart
        });
        charts.collect()
    }
}
