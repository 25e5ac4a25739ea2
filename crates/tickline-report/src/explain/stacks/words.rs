//! Puts a diagnosis into the words and the keys of a finding.

use tickline_format::{Frame, ThreadState};

use super::origin::Origin;
use super::{CallPath, Diagnosis, MIN_SAMPLES, OtherThread};
use crate::explain::finding::{Finding, FrameRow, ThreadRow};

/// The most frames of a path that a line of text shows.
const MAX_SHOWN: usize = 8;

fn place(frame: &Frame) -> String {
    crate::labels::place(&frame.function, &frame.location())
}

impl CallPath {
    /// From the frame that leads, inwards.
    fn words(&self) -> String {
        let frames = &self.frames()[self.lead()..];
        // The first call into a standard library says what was asked of it, and its insides add nothing.
        let is_inside =
            |index: usize| index > 0 && frames[index - 1..=index].iter().all(|it| Origin::of(it) == Origin::Runtime);
        let mut places: Vec<_> =
            (0..frames.len()).filter(|&index| !is_inside(index)).map(|index| place(&frames[index])).collect();
        if places.len() > MAX_SHOWN {
            places.splice(MAX_SHOWN / 2..places.len() - MAX_SHOWN / 2, ["…".to_owned()]);
        }
        places.join(" > ")
    }

    fn rows(&self) -> Vec<FrameRow> {
        self.frames().iter().rev().map(|frame| FrameRow::from(&**frame)).collect()
    }
}

impl Diagnosis {
    /// What its thread waited for, by its stack as well as by its state.
    pub(in crate::explain) fn wait(&self) -> Option<ThreadState> {
        let state = self.waited()?;
        let is_for_child =
            state != ThreadState::Gil && state.is_blocked() && self.path.as_ref().is_some_and(CallPath::runs_child);
        Some(if is_for_child { ThreadState::Child } else { state })
    }

    /// Whether its thread's event loop had nothing to do.
    pub(in crate::explain) fn is_idle_loop(&self) -> bool {
        self.waited() != Some(ThreadState::Gil) && self.path.as_ref().is_some_and(CallPath::is_in_selector)
    }

    /// The function to blame, which tells one kind of slow step from another.
    pub(in crate::explain) fn culprit(&self) -> Option<&Frame> {
        let path =
            if self.waited() == Some(ThreadState::Gil) { Some(&self.gil_holder()?.path) } else { self.path.as_ref() };
        path.map(CallPath::lead_frame)
    }

    /// What follows the cause in a finding's first sentence.
    pub(in crate::explain) fn place(&self) -> Option<String> {
        let at = place(self.culprit()?);
        Some(match self.gil_holder() {
            Some(holder) => format!(", which thread `{}` held in {at}", holder.name),
            None => format!(", in {at}"),
        })
    }

    /// A second sentence, for a step that waited for a lock.
    pub(in crate::explain) fn suspect(&self) -> Option<String> {
        let other = self.others.first().filter(|_| self.wait() == Some(ThreadState::Lock))?;
        Some(format!(
            " Meanwhile thread `{}` was in {}, which is unusual for it.",
            other.name,
            place(other.path.lead_frame())
        ))
    }

    fn evidence(&self) -> Vec<String> {
        let samples = self.samples;
        let call = self.state.as_ref().filter(|(_, call)| !call.is_empty());
        let call = call.map(|(_, call)| format!(", in the system call `{call}`")).unwrap_or_default();
        let plural = if samples == 1 { "" } else { "s" };
        let all = match self.steps {
            1 => format!("its {samples} stack sample{plural}"),
            steps => format!("the {samples} stack samples of {steps} such steps"),
        };
        let doing = self.state.as_ref().map(|(state, _)| format!("{} ", state.words())).unwrap_or_default();
        let own = match &self.path {
            Some(path @ CallPath { samples, expected, .. }) => {
                let typical =
                    if *expected >= 0.05 { format!("; {expected:.1} would be typical") } else { String::new() };
                format!("Of {all}, {samples} found it {doing}in {}{call}{typical}.", path.words())
            }
            None if self.is_unseen => format!("In {all} it ran native code, which TICKLINE_STACKS=all shows."),
            None if samples <= MIN_SAMPLES => format!("No code can be named from {all}."),
            None => format!("No code stands out in {all}{call}."),
        };
        let other = |other: &OtherThread| {
            let OtherThread { name, path, .. } = other;
            if other.holds_gil {
                format!("Thread `{name}` held the GIL in {} samples, in {}.", path.samples, path.words())
            } else {
                let (state, samples, expected) = (other.state.words(), path.samples, path.expected);
                format!(
                    "Thread `{name}` was {state} in {samples} samples, against {expected:.1} usually, in {}.",
                    path.words()
                )
            }
        };
        [own].into_iter().chain(self.others.iter().map(other)).collect()
    }

    /// Unless the code `is_to_blame`, its stack is no evidence, and only the JSON has it.
    pub(in crate::explain) fn add_to(&self, finding: &mut Finding, is_to_blame: bool) {
        if is_to_blame {
            finding.evidence.splice(0..0, self.evidence());
        }
        finding.samples = self.samples;
        finding.wait = self.wait();
        finding.stack = self.path.as_ref().map(CallPath::rows).unwrap_or_default();
        let row = |other: &OtherThread| ThreadRow { thread: other.name.clone(), stack: other.path.rows() };
        finding.other_threads = self.others.iter().map(row).collect();
    }
}
