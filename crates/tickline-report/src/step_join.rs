//! Brings spans together with their steps. Most end before their step does, and those of workers and devices after it.

use std::collections::{BTreeMap, VecDeque};

use tickline_timeline::{Slice, entry};

/// Past so many, the steps that spans wait for have most likely ended long ago.
const MAX_OPEN_STEPS: usize = 16_384;
/// The most spans that wait one by one.
const MAX_WAITING_SPANS: usize = 200_000;
/// How many ended steps of a process are remembered for those.
const ENDED_STEPS: usize = 64;

/// The process, the site and the number.
type StepKey = (usize, u32, u64);

/// `Inside` gathers what ends before its step does. `Facts` is what is kept of a step for what ends later.
pub(crate) struct StepJoin<Inside, Facts> {
    /// The step that was reached last is out of `open`, so that reaching it again costs nothing.
    current_key: Option<StepKey>,
    current: Inside,
    open: BTreeMap<StepKey, Inside>,
    /// By process: each with its end, the latest first.
    ended: Vec<VecDeque<(StepKey, u64, Facts)>>,
    most_ended: usize,
}

/// Where a span's step is.
pub(crate) enum Found<'a, Inside, Facts> {
    Open(&'a mut Inside),
    Ended(&'a Facts),
}

impl<Inside: Default, Facts> StepJoin<Inside, Facts> {
    /// It remembers so many ended steps of each process.
    pub(crate) fn new(most_ended: usize) -> Self {
        Self { current_key: None, current: Inside::default(), open: BTreeMap::new(), ended: Vec::new(), most_ended }
    }

    /// `None` if the span has no step.
    #[inline(always)]
    pub(crate) fn step_of(&mut self, span: &Slice<'_>) -> Option<Found<'_, Inside, Facts>> {
        let step = span.step?;
        let key = (span.step_process, step.site, step.number);
        if self.current_key != Some(key) {
            // A step with the same number that ended before the span began is another one, unless the span ran elsewhere.
            let ran_elsewhere = span.is_away_from_step || span.is_derived();
            if let Some(place) = self.place_of_ended(key, if ran_elsewhere { 0 } else { span.time.start + 1 }) {
                return Some(Found::Ended(&self.ended[key.0][place].2));
            }
            self.switch(key);
        }
        Some(Found::Open(&mut self.current))
    }

    fn place_of_ended(&self, key: StepKey, least_end: u64) -> Option<usize> {
        self.ended.get(key.0)?.iter().take_while(|(_, end, _)| *end >= least_end).position(|(other, ..)| *other == key)
    }

    #[inline(never)]
    fn switch(&mut self, key: StepKey) {
        if let Some(earlier) = self.current_key.replace(key) {
            self.open.insert(earlier, std::mem::take(&mut self.current));
        }
        if let Some(inside) = self.open.remove(&key) {
            self.current = inside;
        }
    }

    /// Lets `take` empty what has been gathered for a step. Its lists are then used again.
    pub(crate) fn end(&mut self, step: &Slice<'_>, facts: Facts, take: impl FnOnce(&mut Inside, &Facts)) {
        let Some((own, _)) = step.as_step() else { return };
        let key = (step.process.index, own.site, own.number);
        if self.current_key != Some(key) {
            self.switch(key);
        }
        self.current_key = None;
        take(&mut self.current, &facts);
        if self.most_ended > 0 {
            let ended = entry(&mut self.ended, key.0);
            ended.truncate(self.most_ended - 1);
            ended.push_front((key, step.time.end, facts));
        }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.open.len() >= MAX_OPEN_STEPS
    }

    /// Takes what has been gathered for all the steps that have not ended.
    pub(crate) fn take_open(&mut self) -> impl Iterator<Item = Inside> + use<Inside, Facts> {
        self.current_key = None;
        std::mem::take(&mut self.open).into_values().chain([std::mem::take(&mut self.current)])
    }
}

/// A [`StepJoin`] in which each span waits by itself, as an `Item`. Each is delivered once, with the facts of its step if
/// it has one.
pub(crate) struct WaitingSpans<Item, Facts> {
    join: StepJoin<Vec<Item>, Facts>,
    count: usize,
}

impl<Item, Facts> WaitingSpans<Item, Facts> {
    pub(crate) fn new() -> Self {
        Self { join: StepJoin::new(ENDED_STEPS), count: 0 }
    }

    pub(crate) fn add_span(&mut self, span: &Slice<'_>, item: Item, mut deliver: impl FnMut(Item, Option<&Facts>)) {
        match self.join.step_of(span) {
            None => deliver(item, None),
            Some(Found::Ended(facts)) => deliver(item, Some(facts)),
            Some(Found::Open(items)) => {
                items.push(item);
                self.count += 1;
                if self.count > MAX_WAITING_SPANS || self.join.is_full() {
                    self.give_up(deliver);
                }
            }
        }
    }

    pub(crate) fn add_step(&mut self, step: &Slice<'_>, facts: Facts, mut deliver: impl FnMut(Item, Option<&Facts>)) {
        self.join.end(step, facts, |items, facts| {
            self.count -= items.len();
            for item in items.drain(..) {
                deliver(item, Some(facts));
            }
        });
    }

    /// Delivers what still waits.
    pub(crate) fn give_up(&mut self, mut deliver: impl FnMut(Item, Option<&Facts>)) {
        self.count = 0;
        for item in self.join.take_open().flatten() {
            deliver(item, None);
        }
    }
}
