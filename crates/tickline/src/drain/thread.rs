//! What the drain knows of a thread.

use std::rc::Rc;

use tickline_format::{Context, StepRef};

use super::open_spans::OpenSpan;
use super::stacks::Gaps;
use crate::record::entry::{Entry, TAIL_SAMPLED};

#[derive(Default)]
pub(super) struct Thread {
    /// By which the recording knows it.
    pub(super) number: u32,
    pub(super) tid: u32,
    pub(super) name: String,
    /// It has begun a step.
    pub(super) runs_steps: bool,
    pub(super) gaps: Gaps,
    /// The ticks at which its event loop was last said to have been blocked.
    pub(super) loop_blocked_until: u64,
    pub(super) context: Context,
    /// The id of the task that `context` names.
    pub(super) task_id: u64,
    /// That of the future that it is polling.
    pub(super) polled_id: u64,
    /// The coroutine that it runs, or 0. Those of its spans whose ids are above `before_coroutine` belong to that.
    pub(super) coroutine: u64,
    pub(super) before_coroutine: u64,
    /// Its open spans, outermost first.
    pub(super) stack: Vec<OpenSpan>,
    /// No span on the stack has a higher id.
    highest_id: u64,
    /// The `tracing` spans that it has closed. A close has no time, so it waits until all that came before it is read.
    pub(super) closed: Vec<u64>,
    /// How many of them were read in an earlier round.
    pub(super) closed_earlier: usize,
    /// Each step that holds entries of this thread back has a copy.
    pub(super) held_by: Rc<()>,
    /// The current segment describes it.
    pub(super) is_described: bool,
    /// The chunk that last gave its context, with `task_id` and `context` as they were then.
    pub(super) written_context: (u64, u64, Context),
}

impl Thread {
    pub(super) fn new(number: u32) -> Self {
        Self { number, ..Self::default() }
    }

    /// For a `Kind::Thread`.
    pub(super) fn set_name(&mut self, entry: &Entry<'_>) {
        (self.tid, self.name) = (entry.small(), String::from_utf8_lossy(entry.payload).into());
    }

    /// For a `Kind::Context`.
    pub(super) fn set_context(&mut self, entry: &Entry<'_>) {
        let ([task, number, coroutine], _) = entry.words();
        let (site, is_kept) = (entry.small() & !TAIL_SAMPLED, entry.small() & TAIL_SAMPLED != 0);
        self.context = Context { task: None, step: (site != 0).then_some(StepRef { site, number }), is_kept };
        (self.task_id, self.polled_id) = (task, task);
        if std::mem::replace(&mut self.coroutine, coroutine) != coroutine {
            self.before_coroutine = self.highest_id;
        }
    }

    pub(super) fn leave_capture(&mut self) {
        (self.stack, self.closed, self.closed_earlier, self.context.task) = Default::default();
        (self.is_described, self.gaps) = Default::default();
    }

    #[inline]
    pub(super) fn has_closes_pending(&self) -> bool {
        !self.closed.is_empty()
    }

    /// The step that it is in, if what it begins there is written only should that step be kept. So whatever does reach the
    /// recording from there is marked as kept.
    #[inline]
    pub(super) fn tail_sampled_step(&self) -> Option<StepRef> {
        self.context.step.filter(|_| self.context.is_kept)
    }

    /// Whether something of it may still be written, although its ring is read to the end.
    pub(super) fn is_held(&self) -> bool {
        Rc::strong_count(&self.held_by) > 1
    }

    #[inline]
    pub(super) fn push(&mut self, span: OpenSpan) {
        self.highest_id = self.highest_id.max(span.id);
        self.stack.push(span);
    }

    /// How many open spans lie above this one.
    #[inline]
    pub(super) fn depth_of(&self, id: u64) -> Option<u32> {
        if id > self.highest_id {
            return None;
        }
        self.stack.iter().rev().position(|open| open.id == id).map(|depth| depth as u32)
    }

    #[inline]
    pub(super) fn at_depth(&mut self, depth: u32) -> &mut OpenSpan {
        let place = self.stack.len() - 1 - depth as usize;
        &mut self.stack[place]
    }

    #[inline]
    pub(super) fn take(&mut self, depth: u32) -> OpenSpan {
        // `remove` calls `memmove` even for the last.
        self.stack.pop_if(|_| depth == 0).unwrap_or_else(|| self.stack.remove(self.stack.len() - 1 - depth as usize))
    }
}
