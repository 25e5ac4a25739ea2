//! Reads the samples of the slow steps and of their peers. Which those are is known only after the report's walk.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use tickline_format::ThreadStack;
use tickline_timeline::{Interval, Timeline};

use crate::explain::peers::Slow;
use crate::steps::Step;

/// Only so many of the slowest steps are looked into.
const MAX_STEPS: usize = 512;
/// Past this many different stacks, the whole run's counts take no new ones.
const MAX_STACKS: usize = 50_000;

/// How many samples had each stack.
#[derive(Clone, Default)]
pub(crate) struct Counts(HashMap<Rc<ThreadStack>, u64>);

impl Counts {
    fn add(&mut self, stack: &Rc<ThreadStack>, count: u64) {
        *self.0.entry(Rc::clone(stack)).or_default() += count;
    }

    fn add_all(&mut self, other: &Self) {
        for (stack, &count) in &other.0 {
            self.add(stack, count);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Rc<ThreadStack>, u64)> {
        self.0.iter().map(|(stack, &count)| (stack, count))
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.values().sum()
    }

    pub(super) fn filtered(&self, picks: impl Fn(&ThreadStack) -> bool) -> Self {
        Self(self.iter().filter(|(stack, _)| picks(stack)).map(|(stack, count)| (Rc::clone(stack), count)).collect())
    }

    /// Of equals, always the same one.
    pub(super) fn commonest(&self) -> Option<&Rc<ThreadStack>> {
        let lines =
            |stack: &ThreadStack| stack.frames.iter().map(|frame| (frame.line, frame.address)).collect::<Vec<_>>();
        self.iter().max_by_key(|&(stack, count)| (count, stack.state, lines(stack))).map(|(stack, _)| stack)
    }
}

#[derive(Default)]
pub(super) struct StepSamples {
    pub(super) own: Counts,
    /// By thread. Only a slow step has them.
    pub(super) others: BTreeMap<u32, Counts>,
}

impl StepSamples {
    pub(super) fn add_all(&mut self, other: &Self) {
        self.own.add_all(&other.own);
        for (&tid, counts) in &other.others {
            self.others.entry(tid).or_default().add_all(counts);
        }
    }
}

/// The process, the start and the thread.
type StepKey = (usize, u64, u32);

fn key(step: &Step) -> StepKey {
    (step.process, step.time.start, step.thread)
}

struct Wanted {
    key: StepKey,
    time: Interval,
    /// The latest end of this one and of those before it in its process.
    reach: u64,
    is_slow: bool,
    samples: StepSamples,
}

#[derive(Default)]
pub(in crate::explain) struct Gathered {
    /// In order.
    steps: Vec<Wanted>,
    /// By process and thread.
    whole_run: BTreeMap<(usize, u32), Counts>,
}

impl Gathered {
    pub(in crate::explain) fn new(timeline: &Timeline, slow: &[Slow<'_>]) -> Self {
        let mut gathered = Self { steps: wanted_steps(slow), whole_run: BTreeMap::new() };
        let processes: HashSet<usize> = slow.iter().map(|slow| slow.step.process).collect();
        let mut stacks = HashSet::<Rc<ThreadStack>>::default();
        timeline.share(|process| processes.contains(&process.index)).walk_stacks(|samples| {
            let (process, tid, is_full) = (samples.process.index, samples.tid(), stacks.len() >= MAX_STACKS);
            let mut shared = |may_add: bool| {
                let stack = samples.stack()?;
                if may_add && !stacks.contains(&stack) {
                    stacks.insert(Rc::new(stack.clone()));
                }
                stacks.get(&stack).cloned()
            };
            if samples.is_summary {
                if let Some(stack) = shared(!is_full) {
                    gathered.whole_run.entry((process, tid)).or_default().add(&stack, samples.count);
                }
                return;
            }
            let end = gathered.steps.partition_point(|step| (step.key.0, step.key.1) <= (process, samples.time.end));
            let earlier = gathered.steps[..end].iter_mut().rev();
            for step in earlier.take_while(|step| step.key.0 == process && step.reach >= samples.time.start) {
                let is_own = step.key.2 == tid;
                if (is_own || step.is_slow)
                    && let count @ 1.. = samples.count_in(step.time)
                    && let Some(stack) = shared(true)
                {
                    let StepSamples { own, others } = &mut step.samples;
                    if is_own { own } else { others.entry(tid).or_default() }.add(&stack, count);
                }
            }
        });
        gathered
    }

    fn find(&self, step: &Step) -> Option<&Wanted> {
        self.steps.binary_search_by_key(&key(step), |wanted| wanted.key).ok().map(|index| &self.steps[index])
    }

    pub(super) fn of_slow(&self, step: &Step) -> Option<&StepSamples> {
        self.find(step).filter(|wanted| wanted.is_slow).map(|wanted| &wanted.samples)
    }

    /// All together.
    pub(super) fn of_peers(&self, slow: &Slow<'_>) -> Counts {
        let mut counts = Counts::default();
        for peer in typical_peers(slow).filter_map(|peer| self.find(peer)).filter(|peer| !peer.is_slow) {
            counts.add_all(&peer.samples.own);
        }
        counts
    }

    pub(super) fn whole_run(&self, process: usize, tid: u32) -> Option<&Counts> {
        self.whole_run.get(&(process, tid))
    }

    /// How often a process was sampled, which is how often its longest-lived thread was.
    pub(super) fn rounds(&self, process: usize) -> u64 {
        self.whole_run.range((process, 0)..=(process, u32::MAX)).map(|(_, counts)| counts.total()).max().unwrap_or(0)
    }

    /// The samples of the threads of all the slow steps, and of all their peers.
    pub(in crate::explain) fn slow_and_typical(&self) -> [Counts; 2] {
        let mut sums = [Counts::default(), Counts::default()];
        for step in &self.steps {
            sums[usize::from(!step.is_slow)].add_all(&step.samples.own);
        }
        sums
    }
}

/// A fair sample of steps has its share of slow ones.
fn typical_peers<'a>(slow: &'a Slow<'_>) -> impl Iterator<Item = &'a Step> {
    slow.peers.iter().copied().filter(|peer| (peer.time.duration() as f64) < slow.typical_ns + slow.excess_ns() / 3.0)
}

fn wanted_steps(slow: &[Slow<'_>]) -> Vec<Wanted> {
    let mut slowest: Vec<_> = slow.iter().collect();
    slowest.sort_by(|a, b| b.excess_ns().total_cmp(&a.excess_ns()));
    slowest.truncate(MAX_STEPS);
    let peers = slowest.iter().flat_map(|slow| typical_peers(slow)).map(|peer| (key(peer), (peer.time, false)));
    let steps: BTreeMap<_, _> =
        peers.chain(slowest.iter().map(|slow| (key(slow.step), (slow.step.time, true)))).collect();
    let mut wanted = Vec::<Wanted>::new();
    for (key, (time, is_slow)) in steps {
        let reach = wanted.last().filter(|last| last.key.0 == key.0).map_or(time.end, |last| last.reach.max(time.end));
        wanted.push(Wanted { key, time, reach, is_slow, samples: StepSamples::default() });
    }
    wanted
}
