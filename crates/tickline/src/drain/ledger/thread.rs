//! What the drain knows of a thread.

use std::rc::Rc;

use tickline_format::{Context, StepRef};

use super::Open;
use crate::entry::{Entry, UNDECIDED_STEP, kind, take_words};

#[derive(Default)]
pub(in crate::drain) struct Thread {
    pub(in crate::drain) number: u32,
    pub(in crate::drain) tid: u32,
    pub(in crate::drain) name: String,
    /// It has ended a step.
    pub(in crate::drain) runs_steps: bool,
    pub(super) context: Context,
    pub(super) is_context_written: bool,
    /// The id of the task that `context` names.
    pub(super) task_id: u64,
    /// That of the future that it is polling.
    pub(super) polled_id: u64,
    /// The strand that it runs, or 0. Those of its spans whose ids are above `before_strand` belong to it.
    pub(super) strand: u64,
    pub(super) before_strand: u64,
    pub(super) stack: Vec<Open>,
    /// No span on the stack has a higher id.
    pub(super) highest_id: u64,
    pub(super) is_described: bool,
    /// The `tracing` spans that it has closed. A close has no time, so it waits until all that came before it is read.
    pub(super) closed: Vec<u64>,
    /// How many of them were read in an earlier round.
    pub(super) closed_earlier: usize,
    /// Each undecided step that holds entries of this thread has a copy.
    pub(super) token: Rc<()>,
}

impl Thread {
    pub(in crate::drain) fn new(number: u32) -> Self {
        Self { number, ..Self::default() }
    }

    /// Takes from an entry what outlasts a capture.
    pub(in crate::drain) fn note(&mut self, entry: &Entry<'_>) {
        match (entry.kind(), take_words(entry.payload)) {
            (kind::THREAD, _) => (self.tid, self.name) = (entry.small(), String::from_utf8_lossy(entry.payload).into()),
            (kind::CONTEXT, Some(([task, number, strand], _))) => {
                let site = entry.small() & !UNDECIDED_STEP;
                let is_kept = entry.small() & UNDECIDED_STEP != 0;
                self.context = Context { task: None, step: (site != 0).then_some(StepRef { site, number }), is_kept };
                (self.task_id, self.polled_id, self.is_context_written) = (task, task, false);
                if std::mem::replace(&mut self.strand, strand) != strand {
                    self.before_strand = self.highest_id;
                }
            }
            _ => {}
        }
    }

    pub(in crate::drain) fn leave_capture(&mut self) {
        (self.stack, self.closed, self.closed_earlier, self.context.task) = Default::default();
        self.is_described = false;
    }

    #[inline(always)]
    pub(in crate::drain) fn has_closes_pending(&self) -> bool {
        !self.closed.is_empty()
    }

    /// Sampling has left its step out, so what it begins is written only if that step is kept.
    #[inline(always)]
    pub(super) fn is_in_undecided_step(&self) -> bool {
        self.context.is_kept
    }

    /// Whether something of it may still be written, although its ring is read to the end.
    pub(in crate::drain) fn is_held(&self) -> bool {
        Rc::strong_count(&self.token) > 1
    }

    /// How many open spans lie above this one.
    #[inline]
    pub(super) fn depth_of(&self, id: u64) -> Option<u32> {
        if id > self.highest_id {
            return None;
        }
        self.stack.iter().rev().position(|open| open.id == id).map(|depth| depth as u32)
    }

    #[inline(always)]
    pub(super) fn at_depth(&mut self, depth: u32) -> Option<&mut Open> {
        self.stack.iter_mut().nth_back(depth as usize)
    }

    #[inline(always)]
    pub(super) fn take(&mut self, depth: u32) -> Option<Open> {
        if depth == 0 { self.stack.pop() } else { Some(self.stack.remove(self.stack.len() - 1 - depth as usize)) }
    }
}
