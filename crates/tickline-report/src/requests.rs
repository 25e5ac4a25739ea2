//! Gathers each request's output, and picks one process's view of a request that several saw.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tickline_format::{Ending, RequestKey};
use tickline_timeline::{Interval, Served, Tokens};

use crate::distribution::Distribution;
use crate::entry;

/// For the gaps of one request. Many may be live at once.
const MOST_EXACT: usize = 8192;
/// How long after a request's end another process may still speak of it.
const GRACE_NS: u64 = 2_000_000_000;
/// The most ended requests that wait for that.
const MAX_WAITING: usize = 50_000;

/// One request's chunks.
#[derive(Default)]
pub(crate) struct Output {
    /// The times of the first and the last.
    pub(crate) time: Option<Interval>,
    pub(crate) tokens: u64,
    pub(crate) chunk_tokens: Distribution,
    pub(crate) gaps: Distribution,
    /// How much each gap differs from the one before.
    pub(crate) jitter: Distribution,
    pub(crate) longest_gap: Interval,
    last_gap: Option<u64>,
}

/// What one process saw of a request.
pub(crate) struct View {
    pub(crate) id: String,
    pub(crate) key: RequestKey,
    pub(crate) process: usize,
    pub(crate) run: usize,
    pub(crate) time: Interval,
    pub(crate) arrival: Option<(u64, u64)>,
    pub(crate) scheduled: Option<u64>,
    pub(crate) preempted_ns: u64,
    pub(crate) ending: Option<Ending>,
    pub(crate) output: Output,
}

/// Takes the view that counts of each request.
pub(crate) trait Tally {
    /// Whether it needs an [`Output`]'s distributions, which are most of a view's memory.
    const NEEDS_EACH_CHUNK: bool;

    fn add(&mut self, view: View);
}

/// What the processes have said of one id.
#[derive(Default)]
struct Contest {
    /// The processes that are still putting it out.
    writers: u32,
    /// By when each first saw it.
    views: VecDeque<View>,
}

impl Contest {
    /// Takes the views of the oldest request with this id, if it ended by `due`, and returns the one that counts.
    fn decide(&mut self, due: u64) -> Option<View> {
        // A later run, or a process that comes a second time, is using the id for a new request.
        let is_repeat = |&index: &usize| {
            let later = &self.views[index];
            self.views.range(..index).any(|view| view.process == later.process || view.run != later.run)
        };
        let count = (0..self.views.len()).find(is_repeat).or((self.writers == 0).then_some(self.views.len()))?;
        if self.views.range(..count).any(|view| view.time.end > due) {
            return None;
        }
        // An engine in another process knows these two.
        let scheduled = self.views.range(..count).filter_map(|view| view.scheduled).min();
        let preempted_ns = self.views.range(..count).map(|view| view.preempted_ns).max()?;
        // The first to see it, among those that record its output.
        let view = self.views.drain(..count).min_by_key(|view| view.output.time.is_none())?;
        Some(View { scheduled: view.scheduled.or(scheduled), preempted_ns, ..view })
    }
}

pub(crate) struct Requests<T> {
    has_several_processes: bool,
    /// By process and slot.
    outputs: Vec<Vec<Output>>,
    contests: HashMap<RequestKey, Contest>,
    /// When each ended in some process.
    waiting: VecDeque<(u64, RequestKey)>,
    pub(crate) totals: T,
}

impl<T: Tally> Requests<T> {
    pub(crate) fn new(processes: usize, totals: T) -> Self {
        let (outputs, contests, waiting) = Default::default();
        Self { has_several_processes: processes > 1, outputs, contests, waiting, totals }
    }

    fn is_contested(&self, key: RequestKey) -> bool {
        self.has_several_processes && key.is_text()
    }

    pub(crate) fn add_chunk(&mut self, chunk: &Tokens<'_>) {
        let is_contested = self.is_contested(chunk.key);
        let output = entry(entry(&mut self.outputs, chunk.process.index), chunk.slot);
        output.tokens = output.tokens.saturating_add(chunk.count);
        if T::NEEDS_EACH_CHUNK {
            output.chunk_tokens.add(chunk.count, MOST_EXACT);
        }
        let Some(time) = &mut output.time else {
            output.time = Some(Interval { start: chunk.at, end: chunk.at });
            if is_contested {
                self.contests.entry(chunk.key).or_default().writers += 1;
            }
            return;
        };
        let gap = chunk.at - std::mem::replace(&mut time.end, chunk.at);
        if gap > output.longest_gap.duration() {
            output.longest_gap = Interval { start: chunk.at - gap, end: chunk.at };
        }
        if !T::NEEDS_EACH_CHUNK {
            return;
        }
        output.gaps.add(gap, MOST_EXACT);
        if let Some(last_gap) = output.last_gap.replace(gap) {
            output.jitter.add(gap.abs_diff(last_gap), MOST_EXACT);
        }
    }

    pub(crate) fn add(&mut self, served: &Served<'_>) {
        let Served { process, slot, key, id, time, arrival, scheduled, preempted_ns, ending, .. } = *served;
        let arrival = arrival.map(|arrival| (arrival.at, arrival.prompt_tokens));
        let output = std::mem::take(entry(entry(&mut self.outputs, process.index), slot));
        let (id, process, run) = (id.to_owned(), process.index, process.run);
        let view = View { id, key, process, run, time, arrival, scheduled, preempted_ns, ending, output };
        if !self.is_contested(key) {
            return self.totals.add(view);
        }
        let contest = self.contests.entry(key).or_default();
        contest.writers = contest.writers.saturating_sub(view.output.time.is_some().into());
        // Most have one view, and it would make room for four.
        contest.views.reserve_exact(1);
        contest.views.insert(contest.views.partition_point(|other| other.time.start <= time.start), view);
        self.waiting.push_back((time.end, key));
    }

    /// Counts the requests of which no process will say more.
    pub(crate) fn settle(&mut self, now: u64) {
        let due = now.saturating_sub(GRACE_NS);
        while let Some(&(end, key)) = self.waiting.front()
            && (end <= due || self.waiting.len() > MAX_WAITING)
        {
            self.waiting.pop_front();
            if let Entry::Occupied(mut contest) = self.contests.entry(key) {
                std::iter::from_fn(|| contest.get_mut().decide(due.max(end))).for_each(|view| self.totals.add(view));
                if contest.get().writers == 0 && contest.get().views.is_empty() {
                    contest.remove();
                }
            }
        }
    }

    pub(crate) fn finish(mut self) -> T {
        self.settle(u64::MAX);
        self.totals
    }
}
