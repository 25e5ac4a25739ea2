//! Spans that began on a thread and turn out not to belong to it: their coroutine waited in them, or another thread ended them.

use foldhash::HashMap;

use super::open_spans::Tasks;
use super::thread::Thread;

/// The most ends of unknown spans that one round looks into.
const MAX_STRAY_ENDS: usize = 65_536;

#[derive(Default)]
pub(super) struct Coroutines {
    /// By a coroutine's key, the ids of the spans that it waits in, outermost first.
    waiting: HashMap<u64, Vec<u64>>,
    /// By span id, the ticks of an end that came from a thread which does not have that span.
    pub(super) stray_ends: HashMap<u64, u64>,
}

/// The key of what a thread runs. Outside any coroutine that is the thread's own stack, which waits while greenlets run.
pub(super) fn key(thread: &Thread, coroutine: u64) -> u64 {
    if coroutine == 0 { u64::MAX - u64::from(thread.number) } else { coroutine }
}

impl Coroutines {
    pub(super) fn wait_in(&mut self, key: u64, span: u64) {
        self.waiting.entry(key).or_default().push(span);
    }

    pub(super) fn leave(&mut self, key: u64, span: u64) {
        if let Some(spans) = self.waiting.get_mut(&key) {
            if let Some(place) = spans.iter().rposition(|&other| other == span) {
                spans.remove(place);
            }
            if spans.is_empty() {
                self.waiting.remove(&key);
            }
        }
    }

    pub(super) fn add_stray_end(&mut self, span: u64, ticks: u64) {
        if self.stray_ends.len() < MAX_STRAY_ENDS {
            self.stray_ends.insert(span, ticks);
        }
    }

    /// A thread works for the future that it polls, or for the span that its coroutine last waited in if that is newer.
    #[inline]
    pub(super) fn find_task(&self, thread: &mut Thread, tasks: &Tasks) {
        let mut found = tasks.get(thread.polled_id);
        if let Some(waiting) = self.waiting.get(&key(thread, thread.coroutine)).and_then(|ids| tasks.get(*ids.last()?))
        {
            found = found.filter(|polled| polled.span.ticks > waiting.span.ticks).or(Some(waiting));
        }
        thread.task_id = found.map_or(thread.polled_id, |task| task.span.id);
        thread.context.task = found.map(|task| task.number);
    }
}
