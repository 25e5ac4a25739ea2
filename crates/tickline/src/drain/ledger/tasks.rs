//! The open spans that belong to no thread, and the numbers by which a recording knows them.

use tickline_format::{Record, SpanRef};

use super::{Ledger, Open, Thread};

pub(super) struct Task {
    pub(super) number: u32,
    pub(super) span: Open,
    pub(super) origin: Origin,
    pub(super) started: Option<u64>,
    pub(super) last_exit: u64,
    /// The strand that was waiting in it, or 0.
    pub(super) strand: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Detached,
    Future,
    Tracing,
}

impl Ledger {
    pub(super) fn next_task_number(&self) -> u32 {
        self.unused_task_numbers.last().copied().unwrap_or(self.tasks.len() as u32)
    }

    /// Returns its number.
    #[inline(always)]
    pub(super) fn add_task(&mut self, span: Open, origin: Origin, started: Option<u64>) -> u32 {
        let number = self.next_task_number();
        self.unused_task_numbers.pop();
        self.tasks.insert(span.id, Task { number, span, origin, started, last_exit: 0, strand: 0 });
        number
    }

    /// Returns its number. Without an `end`, it ended at its last exit.
    #[inline(always)]
    pub(super) fn remove_task(&mut self, id: u64, end: Option<u64>) -> Option<u32> {
        let task = self.tasks.remove(&id)?;
        if self.limits.any() || self.held.is_active() {
            let end = end.unwrap_or(task.last_exit);
            self.judge(&task.span, SpanRef::Task(task.number), task.started.unwrap_or(end)..end);
        }
        self.unused_task_numbers.push(task.number);
        self.room += task.span.charge();
        Some(task.number)
    }

    pub(super) fn close_task(&mut self, id: u64) {
        self.remove_task(id, None).inspect(|&task| self.out.encoder.push_untimed(&Record::Close(task)));
    }

    /// While recording is off the layer is silent, so the spans of `tracing` that are open now would never be closed.
    pub(in crate::drain) fn tracing_spans(&self) -> Vec<u64> {
        let mut spans: Vec<_> = self.tasks.values().filter(|task| task.origin == Origin::Tracing).collect();
        spans.sort_unstable_by_key(|task| std::cmp::Reverse(task.started));
        spans.iter().map(|task| task.span.id).collect()
    }

    pub(in crate::drain) fn give_up_on(&mut self, id: u64, ticks: u64) {
        self.remove_task(id, None)
            .inspect(|&task| self.out.encoder.push(ticks, &Record::Finish { task, busy: 0, cancelled: true }));
    }

    /// Takes the closes that an earlier round read or, with `all`, every one. Returns `false` if the chunk filled up first.
    pub(in crate::drain) fn settle_closes(&mut self, thread: &mut Thread, all: bool) -> bool {
        let due = if all { thread.closed.len() } else { thread.closed_earlier };
        let mut done = 0;
        while done < due && !self.is_full() {
            self.close_task(thread.closed[done]);
            done += 1;
        }
        thread.closed.drain(..done);
        thread.closed_earlier = if done == due { thread.closed.len() } else { due - done };
        done == due
    }
}
