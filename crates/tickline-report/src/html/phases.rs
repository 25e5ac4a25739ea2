//! What the mean step of each kind is made of.

use serde::Serialize;
use tickline_timeline::{Slice, entry};

use super::chart::label;
use crate::by_name::ByName;
use crate::formatting::ms;
use crate::report::Report;
use crate::step_join::WaitingSpans;

const MAX_STEPS: usize = 8;
/// Of the spans with the most self time, so many are looked for in steps.
const MAX_SPANS: usize = 500;
/// As many as there are colours.
const MAX_PHASES: usize = 7;

#[derive(Default)]
struct Kind {
    count: u64,
    total_ns: u64,
    /// By the place in `Phases::spans`.
    phase_ns: Vec<u64>,
}

#[derive(Serialize)]
pub(super) struct Chart {
    names: Vec<String>,
    steps: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    name: String,
    count: u64,
    mean_ms: f64,
    /// By `names`: the mean self time in a step.
    phase_ms: Vec<f64>,
}

pub(super) struct Phases<'a> {
    steps: ByName<'a, Kind>,
    spans: ByName<'a, ()>,
    /// A span's place in `spans` and its self time wait for its step's place in `steps`.
    join: WaitingSpans<(usize, u64), Option<usize>>,
}

impl<'a> Phases<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let mut inside: Vec<_> = report.spans.iter().filter(|row| !row.is_step && !row.is_on_device).collect();
        inside.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
        Self {
            steps: ByName::new(&report.names, report.spans.iter().filter(|row| row.is_step).take(MAX_STEPS)),
            spans: ByName::new(&report.names, inside.into_iter().take(MAX_SPANS)),
            join: WaitingSpans::new(),
        }
    }

    pub(super) fn add(&mut self, slice: &Slice<'_>) {
        let step = slice.as_step().map(|(_, is_sampled)| self.steps.index(slice).filter(|_| is_sampled));
        if let Some(Some(index)) = step {
            let kind = &mut self.steps.items[index].1;
            kind.count += 1;
            kind.total_ns = kind.total_ns.saturating_add(slice.time.duration());
        }
        let count = |(phase, ns): (usize, u64), step: Option<&Option<usize>>| {
            if let Some(&Some(index)) = step {
                let sum = entry(&mut self.steps.items[index].1.phase_ns, phase);
                *sum = sum.saturating_add(ns);
            }
        };
        match step {
            Some(index) => self.join.add_step(slice, index, count),
            // Work on other threads runs beside the step, and is no part of its length.
            None if slice.is_away_from_step => {}
            None => {
                if let Some(phase) = self.spans.index(slice) {
                    self.join.add_span(slice, (phase, slice.self_ns), count);
                }
            }
        }
    }

    pub(super) fn finish(self) -> Chart {
        let in_kind = |kind: &Kind, phase: usize| kind.phase_ns.get(phase).copied().unwrap_or(0);
        let total = |phase| self.steps.items.iter().map(|(_, kind)| in_kind(kind, phase)).fold(0, u64::saturating_add);
        let mut phases: Vec<_> = (0..self.spans.items.len()).filter(|&phase| total(phase) > 0).collect();
        phases.sort_by_key(|&phase| std::cmp::Reverse(total(phase)));
        phases.truncate(MAX_PHASES);
        let names = phases.iter().map(|&phase| label(&self.spans.items[phase].0.name)).collect();
        let steps = self.steps.items.iter().filter(|(_, kind)| kind.count > 0).map(|(name, kind)| {
            let mean = |ns: u64| ms((ns / kind.count) as f64);
            let phase_ms = phases.iter().map(|&phase| mean(in_kind(kind, phase))).collect();
            Bar { name: label(&name.name), count: kind.count, mean_ms: mean(kind.total_ns), phase_ms }
        });
        Chart { steps: steps.collect(), names }
    }
}
