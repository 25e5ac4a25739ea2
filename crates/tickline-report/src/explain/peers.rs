//! Keeps a fair sample of healthy steps, and says how a typical one spends its time.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::measures::{Reservoir, median};
use super::stacks::Window;
use crate::names::NameId;
use crate::steps::{Step, tidy};

/// The most groups of one kind of step. Further ones go with the nearest.
const MAX_GROUPS: usize = 64;
const SAMPLE: usize = 16;
/// A step that is kept has only its longest parts.
const MAX_PARTS: usize = 32;
const MIN_PEERS: usize = 5;

/// The powers of two in the prompt tokens and in the size of the batch.
type Key = (u32, u32);

#[derive(Default)]
struct Group {
    /// Of the steps that sampling left out, and of those that it chose.
    samples: [Reservoir<Step, SAMPLE>; 2],
    typical: OnceCell<Rc<Typical>>,
}

/// For the steps of one name in one process.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<Key, Group>);

/// The medians of some steps. Times are shares of a step's length, so that they fit steps with a little more or less work.
#[derive(Default)]
pub(super) struct Typical {
    /// `None` if none of them has its inside.
    pub(super) parts: Option<BTreeMap<NameId, f64>>,
    pub(super) device_wait: f64,
    pub(super) others_wait: f64,
    pub(super) cpu: Option<f64>,
    pub(super) voluntary_switches: f64,
    pub(super) involuntary_switches: f64,
    pub(super) major_faults: f64,
    pub(super) windows: Vec<Window>,
}

impl Typical {
    pub(super) fn of(steps: &[&Step]) -> Self {
        let share = |figure: &dyn Fn(&Step) -> Option<u64>| {
            median(steps.iter().filter_map(|step| Some(figure(step)? as f64 / step.time.duration().max(1) as f64)))
        };
        let inside = |figure: &dyn Fn(&Step) -> u64| share(&|step| step.has_inside.then(|| figure(step)));
        let count = |figure: fn(&Step) -> Option<u64>| {
            median(steps.iter().filter_map(|step| figure(step)).map(|count| count as f64)).unwrap_or(0.0)
        };
        let mut parts = BTreeMap::new();
        for &(name, _) in steps.iter().filter(|step| step.has_inside).flat_map(|step| &step.parts) {
            parts.entry(name).or_insert_with(|| inside(&|step| step.part(name)).unwrap_or(0.0));
        }
        Self {
            parts: (!parts.is_empty()).then_some(parts),
            device_wait: inside(&|step| step.device_wait_ns).unwrap_or(0.0),
            others_wait: inside(&|step| step.others_wait_ns).unwrap_or(0.0),
            cpu: share(&|step| step.usage.cpu_ns),
            voluntary_switches: count(|step| step.usage.voluntary_switches),
            involuntary_switches: count(|step| step.usage.involuntary_switches),
            major_faults: count(|step| step.usage.major_faults),
            windows: steps.iter().filter(|step| step.is_sampled).map(|step| Window::of(step)).collect(),
        }
    }

    /// The share of one span's self time.
    pub(super) fn part(&self, name: NameId) -> Option<f64> {
        Some(self.parts.as_ref()?.get(&name).copied().unwrap_or(0.0))
    }
}

/// A copy that takes little memory.
#[cold]
pub(super) fn kept(step: &Step) -> Step {
    let mut kept = Step { parts: step.parts.clone(), work: Vec::new(), ..*step };
    tidy(&mut kept.parts);
    kept.parts.sort_unstable_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    kept.parts.truncate(MAX_PARTS);
    kept.parts.shrink_to_fit();
    kept
}

fn key(step: &Step) -> Key {
    let bits = |count: u32| u32::BITS - count.leading_zeros();
    (bits(step.amount.prefill_tokens), bits(step.amount.batch_size))
}

impl Peers {
    #[inline]
    pub(super) fn add(&mut self, step: &Step) {
        let key = key(step);
        if self.0.len() < MAX_GROUPS || self.0.contains_key(&key) {
            let group = self.0.entry(key).or_default();
            if group.samples[usize::from(step.is_sampled)].offer(|| kept(step)) {
                group.typical.take();
            }
        }
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.0.values().flat_map(|group| &group.samples).flat_map(|sample| &sample.items)
    }

    /// Of the steps whose work is most like that of `step`.
    pub(super) fn typical(&self, step: &Step) -> Rc<Typical> {
        let own = key(step);
        let find = || {
            let mut groups: Vec<_> = self.0.iter().collect();
            groups.sort_by_key(|(key, _)| (key.0.abs_diff(own.0), key.1.abs_diff(own.1)));
            let mut peers = Vec::new();
            for (_, group) in groups {
                peers.extend(group.samples.iter().flat_map(|sample| &sample.items));
                if peers.iter().filter(|peer: &&&Step| peer.is_sampled).count() >= MIN_PEERS {
                    break;
                }
            }
            Rc::new(Typical::of(&peers))
        };
        self.0.get(&own).map_or_else(find, |group| Rc::clone(group.typical.get_or_init(find)))
    }
}
