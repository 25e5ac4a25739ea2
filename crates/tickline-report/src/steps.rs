//! Gathers what happened in each step, for the analyses that compare steps.

use tickline_format::SiteKind;
use tickline_judge::Work;
use tickline_timeline::{Batch, Interval, Outcome, Slice, entry};

use crate::names::{NameId, Names, Nature};
use crate::step_join::{Found, StepJoin};
use crate::usage::ThreadUsage;

/// The most pieces of device work in a step that are told apart.
const MAX_WORK: usize = 65_536;

#[derive(Clone, Default)]
pub(crate) struct Step {
    pub(crate) process: usize,
    pub(crate) thread: u32,
    pub(crate) run: usize,
    pub(crate) name: NameId,
    pub(crate) number: u64,
    /// Its field `replica`. Only the processes of one replica work on the same batch.
    pub(crate) replica: Option<u64>,
    pub(crate) time: Interval,
    pub(crate) is_sampled: bool,
    /// Its spans were recorded.
    pub(crate) has_inside: bool,
    pub(crate) usage: ThreadUsage,
    pub(crate) batch: Batch,
    /// What the judge goes by.
    pub(crate) amount: Work,
    /// Otherwise the recording holds only a part of it.
    pub(crate) is_whole: bool,
    /// It takes in prompts, by its members or its name.
    pub(crate) is_prefill: bool,
    /// By name, the self time of its spans, and under its own name its own.
    pub(crate) parts: Vec<(NameId, u64)>,
    pub(crate) device_wait_ns: u64,
    /// In the spans of collectives, or waiting for transfers.
    pub(crate) others_wait_ns: u64,
    /// What it launched, each with its launch delay.
    pub(crate) work: Vec<(Interval, u64)>,
}

/// As in `Step`, while it is open.
#[derive(Default)]
struct Inside {
    parts: Vec<(NameId, u64)>,
    others_wait_ns: u64,
    work: Vec<(Interval, u64)>,
}

impl Inside {
    /// `place` is where the name was last in some step's `parts`.
    #[inline]
    fn add_part(&mut self, name: NameId, ns: u64, place: &mut usize) {
        match self.parts.get_mut(*place) {
            Some((other, total)) if *other == name => *total = total.saturating_add(ns),
            _ => *place = self.add_new_part(name, ns),
        }
    }

    /// Steps that take turns may list a name twice, and `Step::part` adds those up.
    fn add_new_part(&mut self, name: NameId, ns: u64) -> usize {
        if self.parts.len() == self.parts.capacity() {
            tidy(&mut self.parts);
            self.parts.reserve(self.parts.len());
        }
        self.parts.push((name, ns));
        self.parts.len() - 1
    }
}

pub(crate) struct Steps {
    /// What ends after its step is no part of it, so no ended step is remembered.
    join: StepJoin<Inside, ()>,
    /// By name, for `Inside::add_part`.
    places: Vec<usize>,
    ended: Step,
}

impl Steps {
    pub(crate) fn new() -> Self {
        Self { join: StepJoin::new(0), places: Vec::new(), ended: Step::default() }
    }

    /// Returns the step that the slice is, if it is one.
    #[inline(always)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, name: NameId, names: &Names) -> Option<&Step> {
        if let Some(Found::Open(inside)) = self.join.step_of(slice) {
            if let Some(on_device) = slice.on_device {
                if slice.outcome == Outcome::Ended && inside.work.len() < MAX_WORK {
                    inside.work.push((slice.time, on_device.launch_delay_ns));
                }
            } else {
                let ns = if slice.site.kind == SiteKind::Step { slice.time.duration() } else { slice.self_ns };
                if names[name].nature == Nature::Communication {
                    inside.others_wait_ns = inside.others_wait_ns.saturating_add(ns);
                }
                inside.add_part(name, ns, entry(&mut self.places, name.index()));
            }
            if self.join.is_full() {
                drop(self.join.take_open());
            }
        }
        if slice.site.kind == SiteKind::Step { self.end(slice, name, names) } else { None }
    }

    #[inline(never)]
    fn end(&mut self, slice: &Slice<'_>, name: NameId, names: &Names) -> Option<&Step> {
        let (own, is_sampled) = slice.as_step()?;
        let step = &mut self.ended;
        step.parts.clear();
        step.work.clear();
        self.join.end(slice, (), |inside, ()| {
            inside.add_part(name, slice.self_ns, entry(&mut self.places, name.index()));
            std::mem::swap(&mut inside.parts, &mut step.parts);
            std::mem::swap(&mut inside.work, &mut step.work);
            step.others_wait_ns = std::mem::take(&mut inside.others_wait_ns);
        });
        step.process = slice.process.index;
        step.thread = slice.thread;
        step.run = slice.process.run;
        step.name = name;
        step.number = own.number;
        step.replica = slice.fields().find(|&(key, _)| key == "replica").and_then(|(_, it)| Some(it.as_f64()? as u64));
        step.time = slice.time;
        step.is_sampled = is_sampled;
        step.has_inside = is_sampled || slice.is_kept;
        step.usage = slice.usage.into();
        step.batch = slice.batch;
        step.device_wait_ns = slice.device_wait.map_or(0, |(ns, _)| ns);
        step.amount = Work::new(slice.batch, names[name].is_prefill, slice.fields().skip(2));
        step.batch.size = step.amount.batch_size;
        step.is_prefill = step.amount.prefill_tokens > 0 || names[name].is_prefill;
        step.is_whole = slice.outcome == Outcome::Ended;
        (slice.outcome != Outcome::Cancelled).then_some(step)
    }
}

impl Step {
    pub(crate) fn part(&self, name: NameId) -> u64 {
        self.parts.iter().filter(|part| part.0 == name).fold(0, |sum, part| sum.saturating_add(part.1))
    }

    /// What it did itself, and did not wait for other processes.
    pub(crate) fn own_ns(&self) -> u64 {
        self.time.duration().saturating_sub(self.others_wait_ns)
    }
}

/// Lists each name once.
pub(crate) fn tidy(parts: &mut Vec<(NameId, u64)>) {
    parts.sort_unstable();
    parts.dedup_by(|later, earlier| {
        let is_same = later.0 == earlier.0;
        if is_same {
            earlier.1 = earlier.1.saturating_add(later.1);
        }
        is_same
    });
}
