//! Reads the samples of slow steps and stalls, and of healthy steps beside them. Which those are is known only after the report's walk.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use tickline_format::ThreadStack;
use tickline_timeline::{Interval, Timeline};

use crate::steps::Step;

/// Past this many different stacks, the whole run's counts take no new ones.
const MAX_STACKS: usize = 50_000;

/// Some time of one thread.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) process: usize,
    pub(crate) thread: u32,
    pub(crate) time: Interval,
}

impl Window {
    pub(crate) fn of(step: &Step) -> Self {
        Self { process: step.process, thread: step.thread, time: step.time }
    }

    fn key(&self) -> Key {
        (self.process, self.time.start, self.thread, self.time.end)
    }
}

/// Time in which something took too long.
pub(in crate::explain) struct Subject {
    pub(in crate::explain) windows: Vec<Window>,
    /// The part of it that its work should have taken.
    pub(in crate::explain) usual_share: f64,
    /// Healthy steps with such work.
    pub(in crate::explain) peers: Vec<Window>,
}

impl Subject {
    /// For a stall, all of which is too much.
    pub(in crate::explain) fn whole(window: Window) -> Self {
        Self { windows: vec![window], usual_share: 0.0, peers: Vec::new() }
    }
}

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
    /// By thread. A healthy step has none.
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

/// The process, the start, the thread and the end.
type Key = (usize, u64, u32, u64);

struct Wanted {
    key: Key,
    time: Interval,
    /// The latest end of this one and of those before it in its process.
    reach: u64,
    is_slow: bool,
    samples: StepSamples,
    /// How often its thread was sampled, as the summaries have it. They include the samples that were not kept.
    rounds: u64,
}

#[derive(Default)]
pub(in crate::explain) struct Samples {
    /// In order.
    steps: Vec<Wanted>,
    /// By process and thread.
    whole_run: BTreeMap<(usize, u32), Counts>,
}

impl Samples {
    pub(in crate::explain) fn new(timeline: &Timeline, subjects: &[Subject]) -> Self {
        let mut gathered = Self { steps: wanted(subjects), whole_run: BTreeMap::new() };
        let processes: HashSet<usize> = gathered.steps.iter().map(|wanted| wanted.key.0).collect();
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
            if samples.is_summary
                && let Some(stack) = shared(!is_full)
            {
                gathered.whole_run.entry((process, tid)).or_default().add(&stack, samples.count);
            }
            let end = gathered.steps.partition_point(|step| (step.key.0, step.key.1) <= (process, samples.time.end));
            let earlier = gathered.steps[..end].iter_mut().rev();
            for step in earlier.take_while(|step| step.key.0 == process && step.reach >= samples.time.start) {
                let is_own = step.key.2 == tid;
                if samples.is_summary {
                    step.rounds += if is_own { samples.count_in(step.time) } else { 0 };
                } else if (is_own || step.is_slow)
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

    fn find(&self, window: &Window) -> Option<&Wanted> {
        self.steps.binary_search_by_key(&window.key(), |wanted| wanted.key).ok().map(|index| &self.steps[index])
    }

    pub(super) fn of(&self, subject: &Subject) -> StepSamples {
        let mut samples = StepSamples::default();
        for wanted in subject.windows.iter().filter_map(|window| self.find(window)) {
            samples.add_all(&wanted.samples);
        }
        samples
    }

    /// All together.
    pub(super) fn of_peers(&self, subject: &Subject) -> Counts {
        let mut counts = Counts::default();
        for peer in subject.peers.iter().filter_map(|peer| self.find(peer)).filter(|peer| !peer.is_slow) {
            counts.add_all(&peer.samples.own);
        }
        counts
    }

    pub(super) fn whole_run(&self, process: usize, tid: u32) -> Option<&Counts> {
        self.whole_run.get(&(process, tid))
    }

    /// How often a process was sampled, which is how often its longest-lived thread was.
    pub(in crate::explain) fn rounds(&self, process: usize) -> u64 {
        self.whole_run.range((process, 0)..=(process, u32::MAX)).map(|(_, counts)| counts.total()).max().unwrap_or(0)
    }

    pub(in crate::explain) fn rounds_in(&self, window: &Window) -> u64 {
        self.find(window).map_or(0, |wanted| wanted.rounds)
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

fn wanted(subjects: &[Subject]) -> Vec<Wanted> {
    let peers = subjects.iter().flat_map(|subject| &subject.peers).map(|peer| (peer.key(), (peer.time, false)));
    let slow = subjects.iter().flat_map(|subject| &subject.windows).map(|window| (window.key(), (window.time, true)));
    let steps: BTreeMap<_, _> = peers.chain(slow).collect();
    let mut wanted = Vec::<Wanted>::new();
    for (key, (time, is_slow)) in steps {
        let reach = wanted.last().filter(|last| last.key.0 == key.0).map_or(time.end, |last| last.reach.max(time.end));
        wanted.push(Wanted { key, time, reach, is_slow, samples: StepSamples::default(), rounds: 0 });
    }
    wanted
}
