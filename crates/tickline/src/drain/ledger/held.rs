//! The inside of steps that sampling has left out, held back until it is known whether they are slow.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use tickline_format::{Context, SiteKind, StepRef};

use super::{Ledger, Open, Thread};
use crate::entry::{Entry, kind, take_words};
use crate::site::Site;

/// Detail that comes after its step has ended is written if the step is among so many of the last that were kept.
const KEPT_STEPS: usize = 64;
/// What each held span is charged besides its entries.
const SPAN_BYTES: usize = 96;

#[derive(Default)]
struct Undecided {
    /// Threads may count alike, so several steps can be open under one number.
    open: u32,
    /// Each is three words and then a ring's entry: its thread, its position, and the task that the thread was polling.
    entries: Vec<u8>,
    spans: Vec<u64>,
    threads: Vec<Rc<()>>,
}

impl Undecided {
    fn charge(&self) -> usize {
        2 * self.entries.len() + SPAN_BYTES * self.spans.len()
    }
}

pub(super) struct HeldSpan {
    pub(super) step: StepRef,
    /// `None` once it has left its thread.
    pub(super) thread: Option<u32>,
    pub(super) site: u32,
    /// Where its begin is in the step's entries.
    offset: usize,
    /// `None` while it waits for its first poll.
    pub(super) started: Option<u64>,
    pub(super) limit: u64,
}

#[derive(Default)]
pub(super) struct Held {
    steps: HashMap<StepRef, Undecided>,
    /// The open ones, by id.
    pub(super) spans: HashMap<u64, HeldSpan>,
    /// To be written before anything else is.
    due: VecDeque<(StepRef, Undecided)>,
    kept: VecDeque<StepRef>,
    /// Used again, since most steps are not slow.
    spare: Undecided,
    /// When the ledger has less room than this, a step is written rather than held longer.
    reserve: usize,
}

/// The entries of a step that has turned out slow.
pub(in crate::drain) struct Replay {
    step: StepRef,
    held: Undecided,
    at: usize,
}

impl Replay {
    /// The number of the thread that the next entry belongs to.
    pub(in crate::drain) fn next_thread(&self) -> Option<u32> {
        take_words(&self.held.entries[self.at..]).map(|([thread], _)| thread as u32)
    }
}

impl Held {
    pub(super) fn new(reserve: usize) -> Self {
        Self { reserve, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        !self.steps.is_empty() || !self.due.is_empty()
    }

    pub(super) fn holds_span(&self, id: u64) -> bool {
        self.spans.contains_key(&id)
    }

    /// The values that a held span began with.
    pub(super) fn fields_of(&self, span: &HeldSpan) -> &[u8] {
        let begin = self.steps.get(&span.step).and_then(|step| Entry::parse(step.entries.get(span.offset..)?));
        begin.and_then(|(entry, _)| entry.values()).unwrap_or_default()
    }

    /// Returns whether it was undecided.
    pub(super) fn keep(&mut self, step: StepRef) -> bool {
        let Some(held) = self.steps.remove(&step) else { return false };
        self.due.push_back((step, held));
        self.kept.truncate(KEPT_STEPS - 1);
        self.kept.push_front(step);
        true
    }

    pub(super) fn was_kept(&self, step: StepRef) -> bool {
        self.kept.contains(&step)
    }
}

/// If it is a step that sampling has left out: which.
pub(super) fn unsampled_step(site: u32, fields: &[u8]) -> Option<StepRef> {
    let (number, is_sampled) =
        Site::numbered(site).filter(|site| site.kind == SiteKind::Step)?.split_name(fields).1.step()?;
    (!is_sampled).then_some(StepRef { site, number })
}

impl Ledger {
    pub(super) fn step_began(&mut self, site: u32, fields: &[u8]) {
        if let Some(step) = unsampled_step(site, fields).filter(|_| self.limits.any()) {
            self.held.kept.retain(|&kept| kept != step);
            self.held.steps.entry(step).or_insert_with(|| std::mem::take(&mut self.held.spare)).open += 1;
        }
    }

    /// Throws away what a step still holds. Any other span changes nothing.
    pub(super) fn step_ended(&mut self, span: &Open) -> Option<()> {
        let step = unsampled_step(span.site, &span.fields)?;
        let held = self.held.steps.get_mut(&step)?;
        held.open -= 1;
        if held.open == 0 {
            let mut held = self.held.steps.remove(&step)?;
            self.release(&held);
            held.entries.clear();
            held.spans.clear();
            held.threads.clear();
            self.held.spare = held;
        }
        Some(())
    }

    fn release(&mut self, held: &Undecided) {
        self.room += held.charge();
        if !self.held.spans.is_empty() {
            held.spans.iter().for_each(|id| _ = self.held.spans.remove(id));
        }
    }

    /// As `take`.
    #[inline(never)]
    pub(super) fn take_or_hold(&mut self, thread: &mut Thread, entry: &Entry<'_>, position: u64) -> bool {
        if !self.held.due.is_empty() || self.keep_if_ending_slow(thread, entry) {
            return false;
        }
        let subject = entry.span(position);
        let is_detail = match entry.kind() {
            kind::BEGIN_POLLED | kind::CREATE => true,
            kind::BEGIN | kind::MOMENT => {
                Site::numbered(entry.small()).is_some_and(|site| matches!(site.kind, SiteKind::Span | SiteKind::Event))
            }
            _ => false,
        };
        let step = match is_detail {
            true => thread.context.step.filter(|_| thread.is_in_undecided_step()),
            false => subject.and_then(|id| self.held.spans.get(&id)).map(|span| span.step),
        };
        match step {
            Some(step) if self.held.steps.contains_key(&step) => return self.hold(step, thread, entry, position),
            // Its step has ended, and was not slow.
            Some(step) if !self.held.was_kept(step) => {}
            _ => _ = self.write(thread, entry, position),
        }
        true
    }

    /// A slow step's inside must be written before its end is.
    fn keep_if_ending_slow(&mut self, thread: &mut Thread, entry: &Entry<'_>) -> bool {
        let open = match (entry.kind(), entry.span(0)) {
            (kind::STEP_END, Some(id)) if !self.tasks.contains_key(&id) => {
                thread.depth_of(id).and_then(|depth| thread.at_depth(depth)).map(|span| (&*span, span.ticks))
            }
            (kind::FINISH | kind::STEP_END, Some(id)) => {
                self.tasks.get(&id).and_then(|task| Some((&task.span, task.started?)))
            }
            _ => None,
        };
        let slow = open.filter(|&(span, started)| entry.ticks.saturating_sub(started) > span.limit);
        slow.and_then(|(span, _)| unsampled_step(span.site, &span.fields)).is_some_and(|step| self.held.keep(step))
    }

    /// As `take`.
    fn hold(&mut self, step: StepRef, thread: &Thread, entry: &Entry<'_>, position: u64) -> bool {
        let Some(held) = self.held.steps.get_mut(&step) else { return true };
        if self.room < self.held.reserve {
            return !self.held.keep(step);
        }
        let before = held.charge();
        held.entries.extend([thread.number.into(), position, thread.task_id].map(u64::to_ne_bytes).as_flattened());
        let offset = held.entries.len();
        entry.append_to(&mut held.entries);
        if !held.threads.iter().rev().any(|token| Rc::ptr_eq(token, &thread.token)) {
            held.threads.push(Rc::clone(&thread.token));
        }

        let mut is_slow = false;
        if let (Some(id), Some(values)) = (entry.span(position), entry.values()) {
            let (site, is_on_thread) = (entry.small(), entry.kind() == kind::BEGIN);
            let (started, limit) =
                ((entry.kind() != kind::CREATE).then_some(entry.ticks), self.limits.of(site, values));
            self.held.spans.insert(
                id,
                HeldSpan { step, thread: is_on_thread.then_some(thread.number), site, offset, started, limit },
            );
            held.spans.push(id);
        } else if let Some((id, span)) = entry.span(position).and_then(|id| Some((id, self.held.spans.get_mut(&id)?))) {
            is_slow = span.started.is_some_and(|started| entry.ticks.saturating_sub(started) > span.limit);
            match entry.kind() {
                kind::DETACH => (span.thread, span.started) = (None, span.started.filter(|_| entry.small() == 0)),
                kind::START | kind::ENTER => _ = span.started.get_or_insert(entry.ticks),
                // Another thread's visits may be read after a close.
                kind::CLOSE => span.started = None,
                kind::END | kind::FINISH => _ = self.held.spans.remove(&id),
                _ => {}
            }
        }
        self.room = self.room.saturating_sub(held.charge() - before);
        if is_slow {
            self.held.keep(step);
        }
        true
    }

    /// For a panic, a snapshot or an exit: the step that it happened in is the one to see.
    pub(in crate::drain) fn keep_open_steps(&mut self) {
        let steps: Vec<_> = self.held.steps.keys().copied().collect();
        steps.into_iter().for_each(|step| _ = self.held.keep(step));
    }

    pub(in crate::drain) fn next_replay(&mut self) -> Option<Replay> {
        let (step, held) = self.held.due.pop_front()?;
        self.release(&held);
        Some(Replay { step, held, at: 0 })
    }

    /// Writes the next entry, in the context that `thread` had then.
    pub(in crate::drain) fn replay(&mut self, replay: &mut Replay, thread: &mut Thread) -> Option<()> {
        let entries = &replay.held.entries[std::mem::replace(&mut replay.at, replay.held.entries.len())..];
        let ([_, position, task], rest) = take_words(entries)?;
        let (ref entry, rest) = Entry::parse(rest)?;
        replay.at -= rest.len();
        let then =
            Context { task: self.tasks.get(&task).map(|task| task.number), step: Some(replay.step), is_kept: true };
        let now = Context { task: self.tasks.get(&thread.task_id).map(|task| task.number), ..thread.context };
        thread.is_context_written &= thread.context == then;
        thread.context = then;
        // The close of a `tracing` span has no time, and the order of the entries is all that places it.
        if entry.tells_time() {
            self.settle_closes(thread, true);
        }
        self.write(thread, entry, position);
        thread.is_context_written &= now == then;
        thread.context = Context { task: self.tasks.get(&thread.task_id).map(|task| task.number), ..now };
        Some(())
    }
}
