//! Has the judge look at every step, and keeps the slow ones and the slowdowns.

use std::collections::BTreeMap;

use tickline_judge::{Expected, Judge, Moment, Slowdown, Work};

use super::division::{Division, Likeness};
use super::engine::Engine;
use super::measures::{Reservoir, keep_longest};
use super::peers::{Peers, kept};
use super::stacks::Window;
use crate::names::NameId;
use crate::steps::Step;

/// Steps of further names and processes are not looked at.
const MAX_KINDS: usize = 4096;
pub(crate) const MAX_CLASSES: usize = 256;
/// So many of the slowest steps are kept whole. Each of the others is counted with one that was slow alike.
const MAX_SLOW: usize = 2048;
/// The most steps that wait until the judge knows their kind of work.
const MAX_UNJUDGED: usize = 2048;
const MAX_SLOWDOWNS: usize = 1024;

/// A prefill stalls the decodes beside it if it adds this multiple of their time, and so much.
pub(super) const PREFILL_MULTIPLE: f64 = 4.0;
pub(super) const MIN_PREFILL_NS: f64 = 30e6;

pub(super) type Windows = Reservoir<Window, 1024>;

pub(super) struct Slow {
    pub(super) step: Step,
    pub(super) expected: Expected,
    /// It takes in prompts, and `expected` is what its decodes would have taken alone.
    pub(super) is_for_prefill: bool,
    /// How many milder steps it stands for too, and their excess.
    pub(super) others: (u64, f64),
}

impl Slow {
    pub(super) fn excess_ns(&self) -> f64 {
        self.step.time.duration() as f64 - self.expected.ns
    }
}

/// Some of the steps of a stretch of time.
#[derive(Default)]
pub(super) struct Examples {
    pub(super) steps: Reservoir<Step, 32>,
    pub(super) windows: Windows,
}

/// The steps of one name in one process.
pub(super) struct Kind {
    pub(super) judge: Judge,
    pub(super) peers: Peers,
    /// Those of its sampled steps that were in no slowdown.
    pub(super) windows: Windows,
    pub(super) total_ns: f64,
    pub(super) slowdowns: Vec<(Slowdown, Examples)>,
    /// For the slowdown that is going on.
    examples: Examples,
}

#[derive(Default)]
pub(super) struct Judged {
    pub(super) kinds: BTreeMap<(usize, NameId), Kind>,
    pub(super) slow: Vec<Slow>,
    milder: BTreeMap<Likeness, Slow>,
    unjudged: Vec<Step>,
    /// Whether `TICKLINE_SLOW` has kept the inside of any step.
    pub(super) has_kept_steps: bool,
}

impl Kind {
    pub(super) fn new() -> Self {
        let (peers, windows, slowdowns, examples) = Default::default();
        Self { judge: Judge::new(MAX_CLASSES), peers, windows, total_ns: 0.0, slowdowns, examples }
    }

    /// Judges a step, and learns from it. Gives what was expected of it, and what is wrong with it.
    #[inline]
    pub(super) fn add(&mut self, step: &Step) -> (Option<Expected>, Option<Slow>) {
        let (ns, expected) = (step.time.duration() as f64, self.judge.expected(step.amount));
        let slow = expected.and_then(|_| self.find_fault(step, expected));
        self.total_ns += ns;
        let moments = [step.time.start, step.time.end].map(|at| Moment { number: step.number, at });
        if let Some(ended) = self.judge.add(step.amount, ns, moments) {
            self.end_slowdown(ended);
        }
        if self.judge.slowdown().is_some() {
            if step.is_sampled {
                self.examples.steps.offer(|| kept(step));
                self.examples.windows.offer(|| Window::of(step));
            }
        } else if expected.is_some_and(|expected| ns <= expected.limit_ns) {
            self.peers.add(step);
            if step.is_sampled {
                self.windows.offer(|| Window::of(step));
            }
        }
        (expected, slow)
    }

    /// `None` if nothing is wrong with the step.
    #[inline]
    fn find_fault(&self, step: &Step, expected: Option<Expected>) -> Option<Slow> {
        let ns = step.time.duration() as f64;
        let slow = |expected, is_for_prefill| Slow { step: kept(step), expected, is_for_prefill, others: (0, 0.0) };
        if let Some(expected) = expected.filter(|expected| ns > expected.limit_ns) {
            return Some(slow(expected, false));
        }
        if step.amount.prefill_tokens == 0 || step.batch.decoding == 0 || ns < MIN_PREFILL_NS {
            return None;
        }
        let decodes =
            self.judge.expected(Work { batch_size: step.batch.decoding, prefill_tokens: 0, ..step.amount })?;
        (ns - decodes.ns >= MIN_PREFILL_NS.max(PREFILL_MULTIPLE * decodes.ns)).then(|| slow(decodes, true))
    }

    fn end_slowdown(&mut self, slowdown: Slowdown) {
        self.slowdowns.push((slowdown, std::mem::take(&mut self.examples)));
        keep_longest(&mut self.slowdowns, MAX_SLOWDOWNS, |(slowdown, _)| slowdown.excess_ns);
    }
}

impl Judged {
    #[inline]
    pub(super) fn add(&mut self, step: &Step, engine: &mut Engine) {
        let key = (step.process, step.name);
        let Some(kind) = self.kinds.get_mut(&key) else {
            // The first step of a kind warms everything up.
            if self.kinds.len() < MAX_KINDS {
                self.kinds.insert(key, Kind::new());
            }
            return;
        };
        self.has_kept_steps |= step.has_inside && !step.is_sampled;
        let (expected, slow) = kind.add(step);
        if expected.is_none() {
            self.unjudged.push(kept(step));
            keep_longest(&mut self.unjudged, MAX_UNJUDGED, |step| step.time.duration() as f64);
        }
        if let Some(slow) = slow {
            engine.excess.add(step.time, slow.excess_ns());
            self.slow.push(slow);
        }
    }

    /// Keeps the list of slow steps short.
    #[inline]
    pub(super) fn count_milder(&mut self, engines: &[Engine]) {
        for slow in keep_longest(&mut self.slow, MAX_SLOW, Slow::excess_ns) {
            let typical = self.kind_of(&slow.step).peers.typical(&slow.step);
            let likeness = Division::new(&slow, &typical, &engines[slow.step.process], None, false).likeness(&slow);
            let excess_ns = slow.excess_ns();
            let count = |Slow { others, .. }: &mut Slow| *others = (others.0 + 1, others.1 + excess_ns);
            self.milder.entry(likeness).and_modify(count).or_insert(slow);
        }
    }

    /// Judges the steps that came before their kind of work was known.
    pub(super) fn finish(&mut self) {
        for step in std::mem::take(&mut self.unjudged) {
            let kind = self.kind_of(&step);
            // The first steps with some kind of work are often a little slow.
            let expected =
                kind.judge.expected(step.amount).map(|it| Expected { limit_ns: it.limit_ns.max(2.0 * it.ns), ..it });
            self.slow.extend(kind.find_fault(&step, expected));
        }
        self.slow.extend(std::mem::take(&mut self.milder).into_values());
        for kind in self.kinds.values_mut() {
            if let Some(slowdown) = kind.judge.slowdown() {
                kind.end_slowdown(slowdown);
            }
        }
    }

    pub(super) fn kind_of(&self, step: &Step) -> &Kind {
        &self.kinds[&(step.process, step.name)]
    }

    /// Some healthy steps that have their inside.
    pub(super) fn sample(&self) -> impl Iterator<Item = &Step> {
        self.kinds.values().flat_map(|kind| kind.peers.steps()).filter(|step| step.is_sampled)
    }
}
