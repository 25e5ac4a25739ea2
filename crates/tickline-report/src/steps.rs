//! Gathers what happened in each step, for the analyses that compare steps.

use foldhash::HashMap;
use tickline_format::{SiteKind, StepRef, Usage};
use tickline_timeline::{Batch, Interval, Outcome, Slice, entry};

use crate::names::{Names, Nature};

/// Past so many, what waits for its step's end came after that end.
const MAX_OPEN: usize = 4096;
/// The most pieces of device work in a step that are told apart.
const MAX_WORK: usize = 65_536;

/// The fields that stand in for members.
const SIZE_KEYS: [&str; 2] = ["batch_size", "batch"];
const TOKEN_KEYS: [&str; 5] = ["prefill_tokens", "prompt_tokens", "scheduled_tokens", "num_tokens", "tokens"];

#[derive(Clone, Default)]
pub(crate) struct Step {
    pub(crate) process: usize,
    pub(crate) thread: u32,
    pub(crate) run: usize,
    pub(crate) name: u32,
    pub(crate) number: u64,
    pub(crate) time: Interval,
    pub(crate) is_sampled: bool,
    /// Its spans were recorded.
    pub(crate) has_inside: bool,
    pub(crate) usage: Usage,
    pub(crate) batch: Batch,
    /// It takes in prompts, by its members or its name.
    pub(crate) is_prefill: bool,
    /// By name, the self time of its spans, and under its own name its own.
    pub(crate) parts: Vec<(u32, u64)>,
    pub(crate) device_wait_ns: u64,
    /// In the spans of collectives, or waiting for transfers.
    pub(crate) others_wait_ns: u64,
    /// What it launched, each with its launch delay.
    pub(crate) work: Vec<(Interval, u64)>,
}

/// The process of a step, and the step.
type Key = (usize, StepRef);

#[derive(Default)]
pub(crate) struct Steps {
    /// The step that was added to last is out of `open`, so that reaching it costs nothing.
    key: Option<Key>,
    current: Step,
    open: HashMap<Key, Step>,
    /// By name, where it was last in some step's `parts`.
    places: Vec<usize>,
    ended: Step,
}

impl Steps {
    /// Returns the step that the slice is, if it is a whole one.
    #[inline(always)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, name: u32, names: &Names) -> Option<&Step> {
        if let Some(step) = slice.step {
            self.add_inside((slice.step_process, step), slice, name, names);
        }
        if slice.site.kind == SiteKind::Step { self.end(slice, name, names) } else { None }
    }

    #[inline(always)]
    fn add_inside(&mut self, key: Key, slice: &Slice<'_>, name: u32, names: &Names) {
        if self.key != Some(key) {
            self.switch(key);
        }
        if let Some(on_device) = slice.on_device {
            let is_whole = slice.outcome == Outcome::Ended && self.current.work.len() < MAX_WORK;
            return self.current.work.extend(is_whole.then_some((slice.time, on_device.launch_delay_ns)));
        }
        let ns = if slice.site.kind == SiteKind::Step { slice.time.duration() } else { slice.self_ns };
        if names[name].nature == Nature::Communicating {
            self.current.others_wait_ns = self.current.others_wait_ns.saturating_add(ns);
        }
        self.add_part(name, ns);
    }

    #[inline(always)]
    fn add_part(&mut self, name: u32, ns: u64) {
        let (parts, place) = (&mut self.current.parts, entry(&mut self.places, name as usize));
        match parts.get_mut(*place) {
            Some((other, total)) if *other == name => *total = total.saturating_add(ns),
            // Steps that take turns may list a name twice, and `part` adds those up.
            _ => {
                *place = parts.len();
                parts.push((name, ns));
            }
        }
    }

    #[inline(never)]
    fn switch(&mut self, key: Key) {
        if let Some(earlier) = self.key.replace(key) {
            if self.open.len() >= MAX_OPEN {
                self.open.clear();
            }
            self.current.tidy();
            self.open.insert(earlier, std::mem::take(&mut self.current));
        }
        if !self.open.is_empty()
            && let Some(step) = self.open.remove(&key)
        {
            self.current = step;
        }
    }

    #[inline(never)]
    fn end(&mut self, slice: &Slice<'_>, name: u32, names: &Names) -> Option<&Step> {
        let (own, is_sampled) = slice.as_step()?;
        if self.key != Some((slice.process.index, own)) {
            self.switch((slice.process.index, own));
        }
        self.add_part(name, slice.self_ns);
        // The two take turns, so that their lists are used again.
        std::mem::swap(&mut self.current, &mut self.ended);
        let (next, step) = (&mut self.current, &mut self.ended);
        next.parts.clear();
        next.work.clear();
        (next.others_wait_ns, self.key) = (0, None);

        (step.process, step.run, step.name, step.number) = (slice.process.index, slice.process.run, name, own.number);
        (step.time, step.is_sampled, step.has_inside) = (slice.time, is_sampled, is_sampled || slice.is_kept);
        (step.usage, step.batch, step.thread) = (slice.usage.copied().unwrap_or_default(), slice.batch, slice.thread);
        step.device_wait_ns = slice.device_wait.map_or(0, |(ns, _)| ns);
        step.is_prefill = step.batch.prefill_tokens > 0 || names[name].is_prefill;
        if step.batch.size == 0 || (step.is_prefill && step.batch.prefill_tokens == 0) {
            for (key, value) in slice.fields().skip(2) {
                let count = value.as_f64().unwrap_or(0.0) as u32;
                if step.batch.size == 0 && SIZE_KEYS.contains(&key) {
                    step.batch.size = count;
                } else if step.is_prefill && step.batch.prefill_tokens == 0 && TOKEN_KEYS.contains(&key) {
                    step.batch.prefill_tokens = count;
                }
            }
        }
        (slice.outcome == Outcome::Ended).then_some(step)
    }
}

impl Step {
    pub(crate) fn part(&self, name: u32) -> u64 {
        self.parts.iter().filter(|part| part.0 == name).fold(0, |sum, part| sum.saturating_add(part.1))
    }

    /// Lists each name once.
    pub(crate) fn tidy(&mut self) {
        self.parts.sort_unstable();
        self.parts
            .dedup_by(|later, earlier| later.0 == earlier.0 && (earlier.1 = earlier.1.saturating_add(later.1), true).1);
    }

    /// What it did itself, and did not wait for other processes.
    pub(crate) fn own_ns(&self) -> u64 {
        self.time.duration().saturating_sub(self.others_wait_ns)
    }
}
