//! The table of the spans that are open.

use std::num::NonZero;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use tickline_format::{StepRef, Usage, fields};

use super::other_copies::Step;
use crate::limits::block_bytes;
use crate::tracks::{Drawn, Place};
use crate::{Batch, Interval, OnDevice, Outcome, table};

/// A slot keeps a buffer of up to this size for the fields of its next span.
const MAX_KEPT_BYTES: usize = 256;

/// A slot, its entry in the list of unused ones, and its entry in a list that ends them all.
const SLOT_BYTES: usize = table::item_bytes::<Open>() + table::item_bytes::<u32>() + size_of::<u32>();

/// Names an open span, and no later one that takes its place in the table.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SpanId {
    index: u32,
    serial: NonZero<u32>,
}

impl SpanId {
    #[inline]
    pub(super) fn index(self) -> usize {
        self.index as usize
    }
}

#[derive(Default)]
pub(super) struct Open {
    /// `None` once it has ended.
    pub(super) serial: Option<NonZero<u32>>,
    pub(super) site: usize,
    fields: Vec<u8>,
    pub(super) thread: u32,
    /// What `Enqueued::total_by` gave at its begin.
    pub(super) waited_before: u64,
    pub(super) is_amended: bool,
    pub(super) start: u64,
    /// `None` until its future is polled, or it is entered.
    pub(super) place: Option<Place>,
    pub(super) is_future: bool,
    pub(super) is_slow: bool,
    pub(super) is_kept: bool,
    /// Its begin is before a gap in the recording.
    pub(super) is_partial: bool,
    pub(super) step: Option<StepRef>,
    pub(super) is_in_kept_step: bool,
    /// A step of another copy of the library, where this copy has none.
    pub(super) other_copys_step: Option<Rc<Step>>,
    pub(super) is_away_from_step: bool,
    /// The future that was being polled when it began.
    pub(super) task: Option<SpanId>,
    /// The spans whose self time it is not: the one around it on its thread, and its future.
    pub(super) parents: [Option<SpanId>; 2],
    pub(super) open_children: u32,
    pub(super) covered_since: u64,
    pub(super) covered: u64,
    tracing: Option<Box<TracingSpan>>,
    details: Option<Box<Details>>,
}

/// What few spans have. It is apart so that the others stay small.
#[derive(Default)]
pub(super) struct Details {
    members: Vec<u8>,
    /// How many members that is. `batch` also counts those that found no room.
    pub(super) listed: u32,
    pub(super) batch: Batch,
    pub(super) usage: Option<Usage>,
    pub(super) launched: Option<Launched>,
    /// As in its slice.
    pub(super) device_wait: Option<(u64, Rc<str>)>,
}

/// The work that an open span has enqueued on a device.
pub(super) struct Launched {
    pub(super) stream: u32,
    pub(super) time: Interval,
    pub(super) outcome: Outcome,
    pub(super) facts: OnDevice,
    pub(super) place: Option<Place>,
}

/// What a span of `tracing` has besides.
#[derive(Default)]
pub(super) struct TracingSpan {
    /// How many threads are inside it.
    pub(super) inside_now: u32,
    pub(super) has_lane_for_good: bool,
    pub(super) busy: u64,
    pub(super) last_exit: u64,
    /// Where it was drawn when it was first entered, once it has been left.
    pub(super) on_thread: Option<Drawn>,
    /// It has one before it is known to need it if a future inside it does.
    pub(super) lane: Option<Place>,
    /// The future or span that it was first entered in.
    pub(super) parent: Option<SpanId>,
}

impl Open {
    #[inline]
    pub(super) fn fields(&self) -> &[u8] {
        &self.fields
    }

    #[inline]
    pub(super) fn details(&self) -> Option<&Details> {
        self.details.as_deref()
    }

    pub(super) fn tracing(&self) -> Option<&TracingSpan> {
        self.tracing.as_deref()
    }

    pub(super) fn tracing_mut(&mut self) -> Option<&mut TracingSpan> {
        self.tracing.as_deref_mut()
    }

    pub(super) fn launched(&self) -> Option<&Launched> {
        self.details()?.launched.as_ref()
    }

    pub(super) fn take_launched(&mut self) -> Option<Launched> {
        self.details.as_mut()?.launched.take()
    }

    /// Takes time out of its self time, unless a child is doing so already.
    pub(super) fn cover(&mut self, ns: u64) {
        if self.open_children == 0 {
            self.covered = self.covered.saturating_add(ns);
        }
    }

    fn heap_bytes(&self) -> usize {
        let tracing = self.tracing.as_ref().map_or(0, |_| block_bytes(size_of::<TracingSpan>()));
        let details =
            self.details().map_or(0, |it| block_bytes(size_of::<Details>()) + block_bytes(it.members.capacity()));
        block_bytes(self.fields.capacity()) + tracing + details
    }
}

impl Details {
    pub(super) fn members(&self) -> &[u8] {
        &self.members
    }
}

/// All that changes the memory of a span goes through this, so that it knows the total.
#[derive(Default)]
pub(super) struct OpenSpans {
    slots: Vec<Open>,
    unused: Vec<u32>,
    last_serial: u32,
    heap_bytes: usize,
}

impl OpenSpans {
    pub(super) fn bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES + self.heap_bytes
    }

    /// The index that `add` gives next.
    pub(super) fn next_index(&self) -> usize {
        self.unused.last().map_or(self.slots.len(), |&index| index as usize)
    }

    /// Takes a slot. Apart from its serial and its fields, it is as its last span left it.
    #[inline]
    pub(super) fn add(&mut self, fields: &[u8]) -> usize {
        let span = match self.unused.pop() {
            Some(span) => span as usize,
            None => self.add_slot(),
        };
        self.last_serial = self.last_serial.wrapping_add(1).max(1);
        let open = &mut self.slots[span];
        open.serial = NonZero::new(self.last_serial);
        open.fields.clear();
        if fields.len() > open.fields.capacity() {
            self.change(span, |open| open.fields.extend_from_slice(fields));
        } else if !fields.is_empty() {
            open.fields.extend_from_slice(fields);
        }
        span
    }

    #[cold]
    fn add_slot(&mut self) -> usize {
        table::push(&mut self.slots, Open::default());
        self.slots.len() - 1
    }

    #[inline]
    pub(super) fn remove(&mut self, span: usize) {
        let open = &mut self.slots[span];
        open.serial = None;
        if open.details.is_some() || open.fields.capacity() > MAX_KEPT_BYTES {
            self.change(span, |open| {
                open.details = None;
                open.fields.clear();
                open.fields.shrink_to(MAX_KEPT_BYTES);
            });
        }
        table::push(&mut self.unused, span as u32);
    }

    #[inline(never)]
    fn change<T>(&mut self, span: usize, change: impl FnOnce(&mut Open) -> T) -> T {
        let open = &mut self.slots[span];
        self.heap_bytes -= open.heap_bytes();
        let result = change(open);
        self.heap_bytes += open.heap_bytes();
        result
    }

    pub(super) fn amend(&mut self, span: usize, field: &[u8]) {
        self.slots[span].is_amended = true;
        self.change(span, |open| fields::update(&mut open.fields, field));
    }

    pub(super) fn details_mut(&mut self, span: usize) -> &mut Details {
        if self.slots[span].details.is_none() {
            self.heap_bytes += block_bytes(size_of::<Details>());
        }
        self.slots[span].details.get_or_insert_default()
    }

    pub(super) fn add_members(&mut self, span: usize, members: &[u8]) {
        self.change(span, |open| open.details.get_or_insert_default().members.extend_from_slice(members));
    }

    pub(super) fn make_tracing_span(&mut self, span: usize) {
        self.change(span, |open| open.tracing = Some(Box::default()));
    }

    pub(super) fn take_tracing_span(&mut self, span: usize) -> Option<Box<TracingSpan>> {
        self.slots[span].tracing.as_ref()?;
        self.change(span, |open| open.tracing.take())
    }

    #[inline]
    pub(super) fn id(&self, span: usize) -> Option<SpanId> {
        Some(SpanId { index: span as u32, serial: self.slots[span].serial? })
    }

    #[inline]
    pub(super) fn is_open(&self, id: SpanId) -> bool {
        self.slots[id.index()].serial == Some(id.serial)
    }
}

impl Index<usize> for OpenSpans {
    type Output = Open;

    #[inline]
    fn index(&self, span: usize) -> &Open {
        &self.slots[span]
    }
}

impl IndexMut<usize> for OpenSpans {
    #[inline]
    fn index_mut(&mut self, span: usize) -> &mut Open {
        &mut self.slots[span]
    }
}
