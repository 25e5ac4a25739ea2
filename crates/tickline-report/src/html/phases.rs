//! What the mean step of each kind is made of.

use serde::Serialize;
use tickline_timeline::{Slice, entry};

use super::label;
use crate::gather::{ByName, StepJoin};
use crate::{Report, ms};

const MAX_STEPS: usize = 8;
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

pub(super) struct Phases {
    steps: ByName<Kind>,
    spans: ByName<()>,
    /// A span's place in `spans` and its self time wait for its step's place in `steps`.
    join: StepJoin<(usize, u64), Option<usize>>,
}

impl Phases {
    pub(super) fn new(report: &Report) -> Self {
        let inside = report.spans.iter().filter(|row| !row.is_step && row.share_of_steps.is_some());
        let mut inside: Vec<_> = inside.filter(|row| row.domain != "device").collect();
        inside.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
        Self {
            steps: ByName::new(report.spans.iter().filter(|row| row.is_step).take(MAX_STEPS), Kind::default),
            spans: ByName::new(inside.into_iter().take(MAX_PHASES), || ()),
            join: StepJoin::new(),
        }
    }

    pub(super) fn add(&mut self, slice: &Slice<'_>) {
        let step = slice.as_step().map(|(_, is_sampled)| self.steps.index(slice).filter(|_| is_sampled));
        if let Some(Some(index)) = step {
            let kind = &mut self.steps.items[index].1;
            (kind.count, kind.total_ns) = (kind.count + 1, kind.total_ns.saturating_add(slice.time.duration()));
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
                self.spans.index(slice).map_or((), |phase| self.join.add_span(slice, (phase, slice.self_ns), count))
            }
        }
    }

    pub(super) fn finish(self) -> Chart {
        let names: Vec<_> = self.spans.items.iter().map(|(name, ())| label(&name.name)).collect();
        let steps = self.steps.items.into_iter().filter(|(_, kind)| kind.count > 0).map(|(name, mut kind)| {
            kind.phase_ns.resize(names.len(), 0);
            let mean = |ns: u64| ms((ns / kind.count) as f64);
            let phase_ms = kind.phase_ns.iter().copied().map(mean).collect();
            Bar { name: label(&name.name), count: kind.count, mean_ms: mean(kind.total_ns), phase_ms }
        });
        Chart { steps: steps.collect(), names }
    }
}
