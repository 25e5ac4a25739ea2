//! What the sampled stacks say of a slow step or a stall: which code took the excess, and what the other threads were doing.

mod call_path;
mod gather;
mod origin;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use call_path::CallPath;
use gather::StepSamples;
pub(crate) use gather::{Counts, Window};
pub(super) use gather::{Samples, Subject};
use tickline_format::{Frame, ThreadStack, ThreadState};
use tickline_timeline::Timeline;

/// With fewer samples, a path may be anything that happened to run.
const MIN_SAMPLES: u64 = 2;
/// A state or a path explains a step only if it has this share of the excess.
const MIN_SHARE: f64 = 0.4;
/// Several steps may have had different causes.
const MIN_COMMON_SHARE: f64 = 0.6;
/// Another thread's path is unusual if it has at most this share of the whole run.
const MAX_USUAL_SHARE: f64 = 0.3;
const MIN_LIFE_IN_STEPS: u64 = 5;
/// In square roots of the samples that the usual work has.
const CHANCE: f64 = 1.2;
const MAX_OTHER_THREADS: usize = 3;

pub(super) struct Diagnosis {
    pub(super) steps: usize,
    /// All that their threads had.
    pub(super) samples: u64,
    /// What it was doing for most of the excess, with the system call.
    pub(super) state: Option<(ThreadState, String)>,
    pub(super) path: Option<CallPath>,
    /// Set if the excess lies in a compiler, whatever the thread did there.
    pub(super) compiler: Option<&'static str>,
    /// The excess lies in running native code, which has no frames.
    pub(super) is_unseen: bool,
    /// The likeliest cause first. While the step waited for the GIL, that is its holder.
    pub(super) others: Vec<OtherThread>,
}

pub(super) struct OtherThread {
    pub(super) name: String,
    pub(super) path: CallPath,
    pub(super) state: ThreadState,
    pub(super) holds_gil: bool,
}

impl Diagnosis {
    /// Of one step, or of several of a process that were slow alike and are too short to tell anything alone. `None` if they
    /// have no samples.
    pub(super) fn new(subjects: &[&Subject], gathered: &Samples) -> Option<Self> {
        let (mut samples, mut typical_samples) = (StepSamples::default(), 0.0);
        for subject in subjects {
            let own = gathered.of(subject);
            typical_samples += own.own.total() as f64 * subject.usual_share;
            samples.add_all(&own);
        }
        let (first, total) = (subjects.first()?, Some(samples.own.total()).filter(|&total| total > 0)?);
        let mut diagnosis = Self {
            steps: subjects.iter().map(|subject| subject.windows.len()).sum(),
            samples: total,
            state: None,
            path: None,
            compiler: None,
            is_unseen: false,
            others: Vec::new(),
        };
        let share = if subjects.len() == 1 { MIN_SHARE } else { MIN_COMMON_SHARE };
        // The usual work's samples fall on one path or another by chance.
        let least = (share * (total as f64 - typical_samples)).max(CHANCE * typical_samples.sqrt());
        let peers = gathered.of_peers(first);
        // Without peers, nothing tells the excess from the step's usual work.
        if total < MIN_SAMPLES || (peers.total() == 0 && typical_samples > least) {
            return Some(diagnosis);
        }
        let scale = typical_samples / peers.total().max(1) as f64;

        let is_compiling = |stack: &ThreadStack| stack.state != ThreadState::Gil && origin::compiler(stack).is_some();
        let compiling = samples.own.filtered(is_compiling);
        let excess = compiling.total() as f64 - scale * peers.filtered(is_compiling).total() as f64;
        if compiling.total() >= MIN_SAMPLES && excess >= least {
            diagnosis.compiler = compiling.commonest().and_then(|stack| origin::compiler(stack));
        }

        let mut by_state = BTreeMap::<ThreadState, f64>::new();
        for (counts, weight) in [(&samples.own, 1.0), (&peers, -scale)] {
            for (stack, count) in counts.iter() {
                *by_state.entry(stack.state).or_default() += weight * count as f64;
            }
        }
        let state = by_state.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, excess)| excess >= least);
        // Where it ran and where it waited for a core are the same code.
        let is_in_state = |stack: &ThreadStack| {
            state.is_none_or(|(state, _)| stack.state == state || !(state.is_blocked() || stack.state.is_blocked()))
        };
        let own = samples.own.filtered(is_in_state);
        diagnosis.path = CallPath::find(&own, &peers.filtered(is_in_state), scale, least);
        diagnosis.is_unseen = diagnosis.path.is_none()
            && own.filtered(|stack| stack.frames.is_empty() && !stack.state.is_blocked()).total() as f64 >= least;
        diagnosis.state = state.filter(|_| own.total() >= MIN_SAMPLES).map(|(state, _)| {
            let usual_call = own.commonest().map(|stack| &*stack.call).unwrap_or_default();
            (state, diagnosis.path.as_ref().map_or(usual_call, |path| &path.example.call).to_owned())
        });
        diagnosis.others = other_threads(
            first.windows.first()?.process,
            &samples,
            gathered,
            diagnosis.waited() == Some(ThreadState::Gil),
            least,
        );
        Some(diagnosis)
    }

    pub(super) fn waited(&self) -> Option<ThreadState> {
        self.state.as_ref().map(|&(state, _)| state).filter(|&state| state != ThreadState::Running)
    }

    pub(super) fn gil_holder(&self) -> Option<&OtherThread> {
        self.others.first().filter(|other| other.holds_gil && self.waited() == Some(ThreadState::Gil))
    }
}

fn other_threads(
    process: usize,
    samples: &StepSamples,
    gathered: &Samples,
    wants_gil: bool,
    least: f64,
) -> Vec<OtherThread> {
    let rounds = gathered.rounds(process).max(1) as f64;
    let mut others = Vec::new();
    for (&tid, counts) in &samples.others {
        let holding = counts.filtered(|stack| stack.holds_gil);
        // Holding the GIL is to blame even if the thread does so all the time.
        let held = CallPath::find(&holding, &Counts::default(), 0.0, least).filter(|_| wants_gil);
        let is_holder = held.is_some();
        let unusual = || {
            // One that waits for the GIL is a victim too.
            let active = counts.filtered(|stack| stack.state != ThreadState::Gil);
            let usual = gathered.whole_run(process, tid)?;
            // A thread that lived for little more than this step has no habits, so it is held against its process's life.
            let has_habits = usual.total() > MIN_LIFE_IN_STEPS * samples.own.total();
            let life = if has_habits { usual.total() as f64 } else { rounds };
            let path = CallPath::find(&active, usual, samples.own.total() as f64 / life, least)?;
            (path.expected <= MAX_USUAL_SHARE * samples.own.total() as f64).then_some(path)
        };
        if let Some(path) = held.or_else(unusual) {
            let (name, state) = (path.example.thread_name.to_string(), path.example.state);
            others.push(OtherThread { name, path, state, holds_gil: is_holder });
        }
    }
    // One that waits for a lock is more likely behind the same holder than the holder itself.
    let rank = |other: &OtherThread| (other.holds_gil, other.state != ThreadState::Lock);
    others.sort_by(|a, b| rank(b).cmp(&rank(a)).then(b.path.excess().total_cmp(&a.path.excess())));
    others.truncate(MAX_OTHER_THREADS);
    others
}

/// The samples in some windows, by the function that a finding would name for each: its name, one of its frames, and the count.
pub(crate) fn samples_by_function(timeline: &Timeline, windows: Vec<Window>) -> BTreeMap<Arc<str>, (Arc<Frame>, u64)> {
    let subject = [Subject { windows: Vec::new(), usual_share: 1.0, peers: windows }];
    functions_of(Samples::new(timeline, &subject).of_peers(&subject[0]).iter().map(|(stack, count)| (&**stack, count)))
}

/// The same, of any samples.
pub(crate) fn functions_of<'a>(
    samples: impl Iterator<Item = (&'a ThreadStack, u64)>,
) -> BTreeMap<Arc<str>, (Arc<Frame>, u64)> {
    let mut stacks: Vec<_> = samples.filter(|(stack, _)| stack.state != ThreadState::Descheduled).collect();
    stacks.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let mut functions = BTreeMap::new();
    for (stack, count) in stacks {
        if let Some(frame) = stack.frames.iter().max_by_key(|frame| origin::interest(frame)) {
            functions.entry(Arc::clone(&frame.function)).or_insert((Arc::clone(frame), 0)).1 += count;
        }
    }
    functions
}
