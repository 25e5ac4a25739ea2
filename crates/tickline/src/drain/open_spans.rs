//! The spans that have begun and not ended, and the part of the memory budget that they take.

use foldhash::HashMap;
use tickline_format::{MAX_TASKS, StepRef, fields};
use tickline_timeline::Batch;

use super::progress::Served;

/// What an open span is charged besides its fields.
pub(super) const OPEN_SPAN_BYTES: usize = 256;

pub(super) struct OpenSpan {
    pub(super) id: u64,
    pub(super) ticks: u64,
    pub(super) site: u32,
    /// The step that covers it.
    pub(super) step: Option<StepRef>,
    pub(super) fields: Vec<u8>,
    /// The ticks after which a rule makes it slow.
    pub(super) limit: u64,
    /// An incident has been raised for it while it is open.
    pub(super) is_hanging: bool,
    /// Boxed, since a future's span is moved several times and is seldom a step.
    pub(super) as_step: Option<Box<StepState>>,
}

/// What an open step has besides its span.
pub(super) struct StepState {
    pub(super) batch: Batch,
    pub(super) served: Served,
    /// The ticks at which the earliest of its members arrived. `u64::MAX` while it has none.
    pub(super) first_arrival: u64,
    is_sampled: bool,
    /// If its inside is tail sampled: which step it is.
    tail_sampled: Option<StepRef>,
}

impl StepState {
    pub(super) fn new(is_sampled: bool, tail_sampled: Option<StepRef>) -> Self {
        Self { batch: Batch::default(), served: Served::default(), first_arrival: u64::MAX, is_sampled, tail_sampled }
    }
}

/// What more may be kept in memory, for open spans and for the inside of steps.
pub(super) struct Room(usize);

impl Room {
    pub(super) fn new(bytes: usize) -> Self {
        Self(bytes.min(MAX_TASKS * OPEN_SPAN_BYTES))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0
    }

    /// Returns `false`, and takes nothing, if there is not so much.
    pub(super) fn take(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.0;
        if fits {
            self.0 -= bytes;
        }
        fits
    }

    pub(super) fn give_back(&mut self, bytes: usize) {
        self.0 += bytes;
    }
}

impl OpenSpan {
    pub(super) fn is_step(&self) -> bool {
        self.as_step.is_some()
    }

    pub(super) fn is_sampled_step(&self) -> bool {
        self.as_step.as_ref().is_some_and(|step| step.is_sampled)
    }

    /// If it is a step whose inside is tail sampled: which.
    pub(super) fn as_unsampled_step(&self) -> Option<StepRef> {
        self.as_step.as_ref()?.tail_sampled
    }

    /// A vector may have room for twice its length.
    pub(super) fn charge(&self) -> usize {
        OPEN_SPAN_BYTES + 2 * self.fields.len()
    }

    /// Returns `false` if there is no room for it.
    pub(super) fn add_field(&mut self, field: &[u8], room: &mut Room) -> bool {
        if !room.take(2 * field.len()) {
            return false;
        }
        let charged = self.charge() + 2 * field.len();
        let is_added = fields::update(&mut self.fields, field);
        room.give_back(charged - self.charge());
        is_added
    }
}

/// An open span that belongs to no thread.
pub(super) struct Task {
    /// By which the recording knows it.
    pub(super) number: u32,
    pub(super) span: OpenSpan,
    pub(super) origin: Origin,
    pub(super) started: Option<u64>,
    /// Of a `tracing` span.
    pub(super) last_exit: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Detached,
    Future,
    Tracing,
    /// It was open while its coroutine waited. That one has this key in `Coroutines`.
    Suspended(u64),
}

/// The tasks by their spans' ids. A number is used again once its task has ended, so that numbers stay small.
#[derive(Default)]
pub(super) struct Tasks {
    by_id: HashMap<u64, Task>,
    unused_numbers: Vec<u32>,
}

impl Tasks {
    #[inline]
    pub(super) fn add(&mut self, span: OpenSpan, origin: Origin, started: Option<u64>) -> u32 {
        let number = self.unused_numbers.pop().unwrap_or(self.by_id.len() as u32);
        self.by_id.insert(span.id, Task { number, span, origin, started, last_exit: 0 });
        number
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<Task> {
        let task = self.by_id.remove(&id)?;
        self.unused_numbers.push(task.number);
        Some(task)
    }

    #[inline]
    pub(super) fn get(&self, id: u64) -> Option<&Task> {
        self.by_id.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut Task> {
        self.by_id.get_mut(&id)
    }

    #[inline]
    pub(super) fn number(&self, id: u64) -> Option<u32> {
        self.get(id).map(|task| task.number)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Task> {
        self.by_id.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.by_id.values_mut()
    }
}
