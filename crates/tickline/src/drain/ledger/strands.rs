//! Spans that began on a thread and turn out not to belong to it: their strand waited in them, or another thread ended them.

use foldhash::HashMap;
use tickline_format::Record;

use super::{Ledger, Origin, Thread};

/// The most ends of unknown spans that one round looks into.
const MAX_STRAYS: usize = 65_536;

/// The most spans that leave a thread at once. Their records fit the slack of a chunk.
const MAX_DEPTH: usize = 4096;

#[derive(Default)]
pub(super) struct Strands {
    /// By strand, the ids of the spans that it waits in, outermost first.
    waiting: HashMap<u64, Vec<u64>>,
    /// By span id, the ticks of an end that came from a thread which does not have that span.
    strays: HashMap<u64, u64>,
}

impl Ledger {
    /// Makes tasks of the spans that the thread's strand has open on it.
    #[inline]
    pub(super) fn suspend_strand(&mut self, thread: &mut Thread) {
        if thread.strand == 0 {
            return;
        }
        let count = thread.stack.iter().rev().take(MAX_DEPTH).take_while(|span| span.id > thread.before_strand).count();
        for depth in (0..count as u32).rev() {
            let strand = thread.strand;
            self.suspend(thread, depth, strand).inspect(|&id| self.strands.waiting.entry(strand).or_default().push(id));
        }
        self.find_task(thread);
    }

    /// The same, of the spans that belong to no strand.
    pub(super) fn suspend_thread(&mut self, thread: &mut Thread) {
        let key = u64::MAX - u64::from(thread.number);
        for depth in (0..thread.stack.len().min(MAX_DEPTH) as u32).rev() {
            self.suspend(thread, depth, key).inspect(|&id| self.strands.waiting.entry(key).or_default().push(id));
        }
    }

    /// Returns the span's id.
    fn suspend(&mut self, thread: &mut Thread, depth: u32, strand: u64) -> Option<u64> {
        let span = thread.take(depth)?;
        let (id, began) = (span.id, span.ticks);
        let task = self.add_task(span, Origin::Detached, Some(began));
        self.tasks.get_mut(&id)?.strand = strand;
        self.out.select(thread);
        self.out.encoder.push_untimed(&Record::Suspend { depth, task });
        Some(id)
    }

    /// A thread works for the future that it polls, or for the span that its strand last waited in if that is newer.
    pub(super) fn find_task(&self, thread: &mut Thread) {
        let mut found = self.tasks.get(&thread.polled_id);
        let key = if thread.strand == 0 { u64::MAX - u64::from(thread.number) } else { thread.strand };
        if let Some(waiting) = self.strands.waiting.get(&key).and_then(|ids| self.tasks.get(ids.last()?)) {
            found = found.filter(|polled| polled.span.ticks > waiting.span.ticks).or(Some(waiting));
        }
        thread.task_id = found.map_or(thread.polled_id, |task| task.span.id);
        let task = found.map(|task| task.number);
        thread.is_context_written &= std::mem::replace(&mut thread.context.task, task) == task;
    }

    /// For an end whose span is not on its thread.
    #[cold]
    pub(super) fn end_elsewhere(&mut self, thread: &mut Thread, id: u64, ticks: u64) -> Option<()> {
        let Some(strand) = self.tasks.get(&id).map(|task| task.strand) else {
            return (self.strands.strays.len() < MAX_STRAYS).then(|| _ = self.strands.strays.insert(id, ticks));
        };
        let ids = self.strands.waiting.get_mut(&strand)?;
        ids.remove(ids.iter().rposition(|&other| other == id)?);
        if ids.is_empty() {
            self.strands.waiting.remove(&strand);
        }
        self.finish_suspended(id, ticks);
        self.find_task(thread);
        Some(())
    }

    fn finish_suspended(&mut self, id: u64, ticks: u64) {
        self.remove_task(id, Some(ticks))
            .inspect(|&task| self.out.encoder.push(ticks, &Record::Finish { task, busy: 0, cancelled: false }));
    }

    /// Ends one span of `thread` that another thread has ended. Returns `None` if there is none.
    pub(in crate::drain) fn settle_stray(&mut self, thread: &mut Thread) -> Option<()> {
        if self.strands.strays.is_empty() {
            return None;
        }
        let mut spans = thread.stack.iter().rev().zip(0..);
        let (ticks, depth) = spans.find_map(|(span, depth)| Some((self.strands.strays.remove(&span.id)?, depth)))?;
        self.suspend(thread, depth, 0).map(|id| self.finish_suspended(id, ticks))
    }

    /// Called once every thread has been looked at.
    pub(in crate::drain) fn forget_strays(&mut self) {
        self.strands.strays.clear();
    }
}
