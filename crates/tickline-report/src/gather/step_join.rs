//! Brings spans together with their steps. Most end before their step does, and those of workers and devices after it.

use std::collections::{BTreeMap, VecDeque};

use tickline_timeline::Slice;

/// Past this many, the items that wait are given up on.
const MAX_WAITING: usize = 200_000;
/// How many ended steps are remembered.
const MAX_ENDED: usize = 64;

/// The process, the site and the number.
type StepKey = (usize, u32, u64);

/// An `Item` is what is kept of a span, and `Facts` what is kept of a step.
pub(crate) struct StepJoin<Item, Facts> {
    waiting: BTreeMap<StepKey, Vec<Item>>,
    count: usize,
    /// By process: each with its end, the latest first.
    ended: Vec<VecDeque<(StepKey, u64, Facts)>>,
}

impl<Item, Facts> StepJoin<Item, Facts> {
    pub(crate) fn new() -> Self {
        Self { waiting: BTreeMap::new(), count: 0, ended: Vec::new() }
    }

    /// Each item is delivered once, in this call or a later one, with the facts of its step if it has one.
    pub(crate) fn add_span(&mut self, span: &Slice<'_>, item: Item, mut deliver: impl FnMut(Item, Option<&Facts>)) {
        let Some(step) = span.step else { return deliver(item, None) };
        let key = (span.step_process, step.site, step.number);
        // A step with the same number that ended before the span began is another one, unless the span ran elsewhere.
        let is_own = |end: u64| span.time.start < end || span.is_away_from_step || span.is_derived();
        let ended = self.ended.get(key.0).into_iter().flatten().take_while(|(_, end, _)| is_own(*end));
        if let Some((.., facts)) = ended.into_iter().find(|(other, ..)| *other == key) {
            return deliver(item, Some(facts));
        }
        self.waiting.entry(key).or_default().push(item);
        self.count += 1;
        if self.count > MAX_WAITING {
            self.give_up(deliver);
        }
    }

    pub(crate) fn add_step(&mut self, step: &Slice<'_>, facts: Facts, mut deliver: impl FnMut(Item, Option<&Facts>)) {
        let Some((own, _)) = step.as_step() else { return };
        let key = (step.process.index, own.site, own.number);
        for item in self.waiting.remove(&key).into_iter().flatten() {
            self.count -= 1;
            deliver(item, Some(&facts));
        }
        let ended = tickline_timeline::entry(&mut self.ended, key.0);
        ended.truncate(MAX_ENDED - 1);
        ended.push_front((key, step.time.end, facts));
    }

    /// Delivers what still waits.
    pub(crate) fn give_up(&mut self, mut deliver: impl FnMut(Item, Option<&Facts>)) {
        self.count = 0;
        std::mem::take(&mut self.waiting).into_values().flatten().for_each(|item| deliver(item, None));
    }
}
