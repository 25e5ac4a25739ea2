//! What each thread knows: its ring, and the step and task that it is working for.
//!
//! The methods that write are always inlined, with their closures. Each caller's sizes are constants, and a span then takes
//! a few stores with no loop and no call.

use std::cell::Cell;
use std::ffi::c_void;

use tickline_format::LossCause;
use tickline_format::fields::{self, Value};

use super::entry::{self, HEAD_BYTES, Kind, TAIL_SAMPLED, put_words};
use super::nvtx;
use super::recorder::Recorder;
use super::ring::{Need, WORD_BYTES, Writer};
use super::step_context::{Inside, Scope};
use super::thread_usage::Meter;
use crate::sys::reentrancy::is_muted;
use crate::sys::{clock, stacks, thread};

/// In `Local::flags`: sampling has left out the inside of the current step.
pub(crate) const LEFT_OUT: u8 = 1;
/// In `Local::flags`: the ring has not been told of the current step, task or coroutine.
const STEP_CHANGED: u8 = 2;
const TASK_CHANGED: u8 = 4;
const COROUTINE_CHANGED: u8 = 8;
pub(crate) const CONTEXT_CHANGED: u8 = STEP_CHANGED | TASK_CHANGED | COROUTINE_CHANGED;

/// In the number of a coroutine that has a stack of its own, as a greenlet has. It is inside neither the spans nor the step
/// that its thread has open.
pub const OWN_STACK: u64 = 1;

/// What is missing if an entry finds no room.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    /// A whole span, event, counter sample or request event.
    Event,
    /// Something about a span.
    Detail,
    /// The end of a span, or what the drain needs to find its end.
    Closing,
}

pub(crate) struct Local {
    writer: Writer,
    /// Zero when a span can begin with no more thought.
    pub(crate) flags: Cell<u8>,
    pub(crate) meter: Meter,
    scope: Cell<Scope>,
    /// The span of the future that is being polled, or 0.
    task: Cell<u64>,
    /// See `api::coroutine`.
    coroutine: Cell<u64>,
    /// When the span of a marked `async fn` began, which its body tells the future around it.
    pub(crate) body_began_at: Cell<u64>,
    /// Cheaper to compare around each poll than the scope itself.
    pub(crate) scope_changes: Cell<u32>,
    /// The task, and the step's site and number, as the ring last heard them.
    told_task: Cell<u64>,
    told_step: Cell<(u32, u64)>,
    /// How many `tracing` spans it is inside whose entering found no room.
    #[cfg(feature = "tracing")]
    pub(crate) unheard_enters: Cell<u32>,
}

thread_local! {
    // Constant and without a destructor, so it works while a thread or the process ends.
    static LOCAL: Local = const {
        Local {
            writer: Writer::new(),
            flags: Cell::new(0),
            meter: Meter::new(),
            scope: Cell::new(Scope::NONE),
            task: Cell::new(0),
            coroutine: Cell::new(0),
            body_began_at: Cell::new(0),
            scope_changes: Cell::new(0),
            told_task: Cell::new(0),
            told_step: Cell::new((0, 0)),
            #[cfg(feature = "tracing")]
            unheard_enters: Cell::new(0),
        }
    };
}

#[inline]
pub(crate) fn local() -> &'static Local {
    // SAFETY: the value has no destructor, so it lasts as long as its thread. It is not `Sync`, so the reference cannot
    // reach another one.
    unsafe { &*LOCAL.with(std::ptr::from_ref) }
}

/// Out of line, as are the two below: a call costs less than the code would at each of thousands of sites.
#[inline(never)]
pub(crate) fn begin_bare(kind: Kind, site: u32) -> u64 {
    local().begin(kind, site, 0, &[]).0
}

#[inline(never)]
pub(crate) fn end_span(span: u64) {
    local().end(span);
}

#[inline(never)]
pub(crate) fn end_and_begin_bare(span: std::num::NonZero<u64>, site: u32) -> u64 {
    local().begin(Kind::Begin, site, span.get(), &[]).0
}

/// A span has ended or been detached.
#[inline]
pub(crate) fn left_thread(span: u64) {
    if nvtx::is_in_use() {
        nvtx::ended(span);
    }
}

pub(crate) extern "C" fn on_thread_exit(_: *mut c_void) {
    local().writer.close();
    local().forget_ring();
}

impl Local {
    /// For the child of a `fork`, whose ring belongs to its parent.
    pub(crate) fn forget_ring(&self) {
        self.writer.abandon();
        self.meter.reset();
        self.told_task.set(0);
        self.told_step.set((0, 0));
        self.set_task(self.task());
        self.set_scope(self.scope());
        if self.coroutine() != 0 {
            self.set_coroutine(self.coroutine());
        }
    }

    #[inline]
    pub(crate) fn coroutine(&self) -> u64 {
        self.coroutine.get()
    }

    pub(crate) fn set_coroutine(&self, coroutine: u64) {
        self.coroutine.set(coroutine);
        self.flags.set(self.flags.get() | COROUTINE_CHANGED);
    }

    #[inline]
    pub(crate) fn scope(&self) -> Scope {
        self.scope.get()
    }

    #[inline]
    pub(crate) fn task(&self) -> u64 {
        self.task.get()
    }

    /// Neither of these writes: the ring hears of a change only if a span begins, so that polls are free of entries.
    #[inline]
    pub(crate) fn set_task(&self, task: u64) {
        self.task.set(task);
        self.flags.set(self.flags.get() & !TASK_CHANGED | (u8::from(task != self.told_task.get()) * TASK_CHANGED));
    }

    #[inline]
    pub(crate) fn set_scope(&self, scope: Scope) {
        self.scope.set(scope);
        self.scope_changes.set(self.scope_changes.get().wrapping_add(1));
        let changed = self.told_step.get() != (scope.site, scope.number);
        self.flags.set(
            self.flags.get() & (TASK_CHANGED | COROUTINE_CHANGED)
                | (u8::from(scope.inside == Inside::LeftOut) * LEFT_OUT)
                | (u8::from(changed) * STEP_CHANGED),
        );
    }

    /// Returns `false` if there was no room, and then what asked is counted as lost.
    pub(crate) fn tell_context(&self, priority: Priority) -> bool {
        let (task, scope) = (self.task(), self.scope());
        let told = self.words(
            priority,
            Kind::Context,
            scope.site | (u32::from(scope.inside == Inside::TailSampled) * TAIL_SAMPLED),
            clock::ticks(),
            [task, scope.number, self.coroutine()],
        );
        if told {
            self.told_task.set(task);
            self.told_step.set((scope.site, scope.number));
            self.flags.set(self.flags.get() & !CONTEXT_CHANGED);
        }
        told
    }

    /// Writes a `Begin` or a `Moment`, and ends the span `ending` at the same time unless that is 0. Returns the new
    /// span's id, or 0 if there was no room, and its ticks.
    #[inline(always)]
    pub(crate) fn begin<const N: usize>(
        &self,
        kind: Kind,
        site: u32,
        ending: u64,
        values: &[Value<'_>; N],
    ) -> (u64, u64) {
        let text_limit = const { fields::text_limit(N) };
        let end_bytes = if ending == 0 { 0 } else { HEAD_BYTES };
        let mut room = end_bytes + HEAD_BYTES;
        for value in values {
            room += value.room(text_limit);
        }
        let mut ticks = 0;
        let position = self.write(
            Priority::Event,
            room,
            #[inline(always)]
            |out| {
                let (heads, payload) = out.split_at_mut(end_bytes + HEAD_BYTES);
                let mut length = 0;
                for value in values {
                    length += value.write(&mut payload[length..], text_limit);
                }
                ticks = clock::ticks();
                let rest = if ending == 0 { heads } else { put_words(heads, [entry::end_head(ending), ticks]) };
                put_words(rest, [entry::head(kind, length, site), ticks]);
                end_bytes + HEAD_BYTES + length
            },
        );
        let id = match position {
            Some(position) => position + (end_bytes / WORD_BYTES) as u64,
            None if ending == 0 => 0,
            None => {
                end_span(ending);
                0
            }
        };
        if nvtx::is_in_use() {
            nvtx::ended(ending);
            let name = if let Some(&Value::Text(name)) = values.first() { Some(name) } else { None };
            self.begin_range(id, kind, site, name);
        }
        (id, ticks)
    }

    #[inline(always)]
    pub(crate) fn end(&self, span: u64) {
        let ticks = clock::ticks();
        self.write(
            Priority::Closing,
            HEAD_BYTES,
            #[inline(always)]
            |out| {
                put_words(out, [entry::end_head(span), ticks]);
                HEAD_BYTES
            },
        );
        left_thread(span);
    }

    /// Writes an entry whose payload is words, and returns whether there was room.
    #[inline(always)]
    pub(crate) fn words<const N: usize>(
        &self,
        priority: Priority,
        kind: Kind,
        small: u32,
        ticks: u64,
        words: [u64; N],
    ) -> bool {
        self.record(
            priority,
            kind,
            small,
            ticks,
            N * WORD_BYTES,
            #[inline(always)]
            |payload| {
                put_words(payload, words);
                N * WORD_BYTES
            },
        )
    }

    /// Writes an entry whose payload is a word and then bytes, and returns whether there was room.
    #[inline(always)]
    pub(crate) fn bytes(
        &self,
        priority: Priority,
        kind: Kind,
        small: u32,
        ticks: u64,
        word: u64,
        bytes: &[u8],
    ) -> bool {
        self.record(
            priority,
            kind,
            small,
            ticks,
            WORD_BYTES + bytes.len(),
            #[inline(always)]
            |payload| {
                put_words(payload, [word]).copy_from_slice(bytes);
                WORD_BYTES + bytes.len()
            },
        )
    }

    /// As `begin`, with values that are encoded already.
    #[inline]
    pub(crate) fn begin_encoded(&self, kind: Kind, site: u32, values: &[u8]) -> (u64, u64) {
        let mut ticks = 0;
        let position = self.write(Priority::Event, HEAD_BYTES + values.len(), |out| {
            out[HEAD_BYTES..].copy_from_slice(values);
            ticks = clock::ticks();
            put_words(out, [entry::head(kind, values.len(), site), ticks]);
            HEAD_BYTES + values.len()
        });
        if nvtx::is_in_use() {
            self.begin_range(position.unwrap_or(0), kind, site, Some(fields::Values::after_name(None, values).0));
        }
        (position.unwrap_or(0), ticks)
    }

    /// The spans of coroutines do not nest on their thread, as NVTX's ranges must.
    #[cold]
    fn begin_range(&self, span: u64, kind: Kind, site: u32, name: Option<&str>) {
        if self.coroutine() == 0 {
            nvtx::began(span, kind, site, name);
        }
    }

    /// Writes a `Field`, a `TaskField` or a `RequestField`.
    pub(crate) fn field(&self, kind: Kind, ticks: u64, owner: u64, key: &str, value: Value<'_>) {
        let limit = fields::MAX_TEXT_BYTES;
        let room = WORD_BYTES + Value::Text(key).room(limit) + value.room(limit);
        self.record(Priority::Detail, kind, 0, ticks, room, |payload| {
            let rest = put_words(payload, [owner]);
            let key_length = fields::write_key(rest, key);
            WORD_BYTES + key_length + value.write(&mut rest[key_length..], limit)
        });
    }

    /// Writes an entry with a payload of up to `room` bytes, whose length `fill` returns.
    #[inline(always)]
    fn record(
        &self,
        priority: Priority,
        kind: Kind,
        small: u32,
        ticks: u64,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> bool {
        let written = self.write(
            priority,
            HEAD_BYTES + room,
            #[inline(always)]
            |out| {
                let (head, payload) = out.split_at_mut(HEAD_BYTES);
                let length = fill(payload).min(room);
                put_words(head, [entry::head(kind, length, small), ticks]);
                HEAD_BYTES + length
            },
        );
        written.is_some()
    }

    #[inline(always)]
    fn write(&self, priority: Priority, room: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> Option<u64> {
        let need = if priority == Priority::Closing { Need::Close } else { Need::Open };
        if !self.writer.has_room(need, room) && !self.make_room(priority, need, room) {
            return None;
        }
        // SAFETY: there is room. Each `fill` only encodes finished values, so it runs no code of the user's and cannot
        // reach the writer, and each keeps to its room.
        Some(unsafe { self.writer.write(room, fill) })
    }

    #[cold]
    #[inline(never)]
    fn make_room(&self, priority: Priority, need: Need, room: usize) -> bool {
        let Some(recorder) = Recorder::current().filter(|_| !is_muted()) else { return false };
        let Some(rings) = recorder.rings() else { return false };
        if let Some(growth) = self.writer.grow(&rings.pool, need) {
            if growth.is_new {
                rings.thread_exit.ask();
                self.introduce_thread();
                stacks::offer_stack(true);
            }
            if growth.wake_reader {
                recorder.wake_drain();
            }
        }
        let has_room = self.writer.has_room(need, room);
        if !has_room {
            rings.lose(LossCause::RingsFull, priority == Priority::Event);
        }
        has_room
    }

    fn introduce_thread(&self) {
        let (tid, mut buffer) = (thread::id(), [0; thread::NAME_BYTES]);
        // Before Python 3.14, the system calls every thread `python`.
        let name = match stacks::python_thread_name(tid, &mut buffer) {
            Some(name) => name,
            None => thread::name(&mut buffer),
        };
        self.record(Priority::Closing, Kind::Thread, tid, 0, name.len(), |payload| {
            payload.copy_from_slice(name);
            name.len()
        });
    }
}
