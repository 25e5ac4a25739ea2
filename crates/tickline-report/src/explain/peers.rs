//! Keeps, for each kind and size of step, the slowest and a fair sample of all, and finds those that stand out.

use std::collections::BTreeMap;

use super::measures::{MIN_EXCESS_NS, median, quantile};
use crate::names::NameId;
use crate::steps::{Step, tidy};

/// Steps of further kinds and sizes are not looked at.
const MAX_GROUPS: usize = 2048;
const SAMPLE: usize = 32;
const SLOWEST: usize = 8;
/// A step that is kept has only its longest parts.
const MAX_PARTS: usize = 32;
/// With fewer, nothing is typical.
const MIN_PEERS: usize = 5;
/// A step stands out if it exceeds the typical one by this share of that, and by so many times the spread of the middle half.
const MIN_SHARE: f64 = 0.5;
const MIN_SPREADS: f64 = 6.0;

const MAX_THROTTLINGS: usize = 100_000;

/// The process, the name, a class of prompt tokens that is 0 for none, and a class of batch sizes.
type Key = (usize, NameId, u32, u32);

#[derive(Default)]
struct Group {
    /// Of the steps that sampling left out and of those that it chose: how many there were, and some.
    samples: [(u64, Vec<Step>); 2],
    slowest: Vec<Step>,
    /// Once `slowest` is full, the least in it.
    bar: u64,
}

#[derive(Default)]
pub(crate) struct Peers {
    places: BTreeMap<Key, usize>,
    groups: Vec<Group>,
    last: Option<(Key, usize)>,
    /// By process and time, the nanoseconds that the cgroup was throttled since the sample before.
    throttlings: BTreeMap<(usize, u64), f64>,
}

/// A step that stands out.
pub(super) struct Slow<'a> {
    pub(super) step: &'a Step,
    pub(super) peers: Vec<&'a Step>,
    pub(super) typical_ns: f64,
    /// It takes in prompts, and is compared with steps that do not.
    pub(super) is_for_prefill: bool,
}

impl Slow<'_> {
    pub(super) fn excess_ns(&self) -> f64 {
        self.step.time.duration() as f64 - self.typical_ns
    }

    /// By how much a figure of the step is above that of its peers. `None` if either lacks it.
    pub(super) fn excess_of(&self, figure: impl Fn(&Step) -> Option<u64>) -> Option<f64> {
        Some(figure(self.step)? as f64 - median(self.peers.iter().filter_map(|peer| figure(peer)).map(|it| it as f64))?)
    }
}

/// Sizes within about an eighth of each other share a class.
fn class(size: u32) -> u32 {
    let shift = (size | 8).ilog2() - 3;
    (shift << 3) + (size >> shift)
}

#[cold]
fn kept(step: &Step) -> Step {
    let mut kept = Step { parts: step.parts.clone(), work: Vec::new(), ..*step };
    tidy(&mut kept.parts);
    kept.parts.sort_unstable_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    kept.parts.truncate(MAX_PARTS);
    kept.parts.shrink_to_fit();
    kept
}

impl Peers {
    pub(crate) fn add(&mut self, step: &Step) {
        let prompts = if step.is_prefill { 1 + class(step.batch.prefill_tokens) / 4 } else { 0 };
        let key = (step.process, step.name, prompts, class(step.batch.size));
        let place = match self
            .last
            .filter(|&(last, _)| last == key)
            .map(|(_, place)| place)
            .or_else(|| self.places.get(&key).copied())
        {
            Some(place) => place,
            None if self.groups.len() >= MAX_GROUPS => return,
            None => {
                let is_first = self.of_kind(step.process, step.name).next().is_none();
                self.places.insert(key, self.groups.len());
                self.groups.push(Group::default());
                // The first step of a kind warms everything up.
                if is_first {
                    return;
                }
                self.groups.len() - 1
            }
        };
        self.last = Some((key, place));
        let group = &mut self.groups[place];
        let (seen, sample) = &mut group.samples[usize::from(step.is_sampled)];
        *seen += 1;
        // Each step is as likely to be in the sample as any other, and the same recording gives the same one.
        let lot = ((u128::from(seen.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(*seen)) >> 64) as usize;
        if sample.len() < SAMPLE {
            sample.push(kept(step));
        } else if lot < SAMPLE {
            sample[lot] = kept(step);
        }
        if step.time.duration() > group.bar.max(MIN_EXCESS_NS as u64) {
            group.slowest.push(kept(step));
            group.slowest.sort_by_key(|step| std::cmp::Reverse(step.time.duration()));
            group.slowest.truncate(SLOWEST);
            group.bar = group.slowest.get(SLOWEST - 1).map_or(0, |least| least.time.duration());
        }
    }

    /// `ns` is how long the cgroup was throttled since the sample before.
    pub(crate) fn add_throttling(&mut self, process: usize, at: u64, ns: f64) {
        if self.throttlings.len() < MAX_THROTTLINGS {
            self.throttlings.insert((process, at), ns);
        }
    }

    /// How long the cgroup was throttled in the periods of sampling that a step lies in.
    pub(super) fn throttled_ns(&self, step: &Step) -> f64 {
        // A value is sampled four times a second, and written only when it changes.
        let period = (step.process, step.time.start)..(step.process, step.time.end + 300_000_000);
        let held = self.throttlings.range((step.process, 0)..period.start).next_back().map_or(0.0, |(_, &ns)| ns);
        self.throttlings.range(period).map(|(_, &ns)| ns).reduce(|a, b| a + b).unwrap_or(held)
    }

    fn of_kind(&self, process: usize, name: NameId) -> impl Iterator<Item = (Key, &Group)> {
        self.places
            .range((process, name, 0, 0)..=(process, name, u32::MAX, u32::MAX))
            .map(|(&key, &place)| (key, &self.groups[place]))
    }

    /// Some steps that have their inside.
    pub(super) fn sample(&self) -> impl Iterator<Item = &Step> {
        self.groups.iter().flat_map(|group| &group.samples[1].1)
    }

    /// Where a class has too few steps, those with more work stand in, which can only hide an excess.
    fn peers(&self, (process, name, prompts, size): Key) -> Option<Vec<&Step>> {
        let is_no_smaller = |&((.., other_prompts, other_size), _): &(Key, _)| {
            (other_prompts == 0) == (prompts == 0) && other_prompts >= prompts && other_size + 1 >= size
        };
        let mut groups: Vec<_> = self.of_kind(process, name).filter(is_no_smaller).collect();
        groups.sort_by_key(|&((.., other_prompts, other_size), _)| (other_prompts, other_size.abs_diff(size)));
        let mut peers = Vec::new();
        for (_, group) in groups {
            peers.extend(group.samples.iter().flat_map(|(_, sample)| sample));
            if peers.len() >= MIN_PEERS {
                return Some(peers);
            }
        }
        None
    }

    pub(super) fn slow_steps(&self) -> Vec<Slow<'_>> {
        let mut slow = Vec::new();
        for (&key @ (process, name, prompts, size), &place) in &self.places {
            for step in &self.groups[place].slowest {
                let beside = |key, is_for_prefill| {
                    let peers = self.peers(key)?;
                    let [low, typical_ns, high] = [0.25, 0.5, 0.75]
                        .map(|share| quantile(peers.iter().map(|it| it.time.duration() as f64), share).unwrap_or(0.0));
                    let bar = MIN_EXCESS_NS.max(MIN_SHARE * typical_ns).max(MIN_SPREADS * (high - low));
                    Some(Slow { step, peers, typical_ns, is_for_prefill }).filter(|slow| slow.excess_ns() >= bar)
                };
                let stalls_decodes = prompts > 0 && step.batch.decoding > 0;
                let without_prompts = (process, name, 0, size.min(class(step.batch.decoding)));
                slow.extend(beside(key, false).or_else(|| beside(without_prompts, true).filter(|_| stalls_decodes)));
            }
        }
        slow
    }
}
