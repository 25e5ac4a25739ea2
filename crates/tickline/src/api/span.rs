//! The guards of spans.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::field::Field;
use super::request::{Member, record_members};
use crate::COMPILED_IN;
use crate::record::entry::Kind;
use crate::record::local::{Priority, end_span, left_thread, local};
use crate::sys::clock;

/// A span that ends when this guard is dropped. [`span!`](crate::span) makes one.
///
/// The guard belongs to its thread, so a future that holds it across `.await` is not `Send`. Use
/// [`in_span`](crate::Profiled::in_span) for futures, and [`detach`](Self::detach) to hand a span on.
#[must_use = "the span ends when this guard is dropped; keep it with `let _span = ..`"]
pub struct Span {
    /// 0 if it is not being recorded.
    id: u64,
    _thread: PhantomData<*const ()>,
}

impl Span {
    #[inline]
    pub(crate) fn with_id(id: u64) -> Self {
        Self { id, _thread: PhantomData }
    }

    #[inline]
    pub(crate) fn into_id(self) -> u64 {
        ManuallyDrop::new(self).id()
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        if COMPILED_IN { self.id } else { 0 }
    }

    /// Adds a field, or replaces the one with this key.
    ///
    /// ```
    /// let span = tickline::span!("sample");
    /// let produced = 3;
    /// span.record("tokens", produced);
    /// ```
    #[inline]
    pub fn record(&self, key: &str, value: impl Field) {
        if self.id() != 0 {
            local().field(Kind::Field, 0, self.id, key, value.value());
        }
    }

    /// Names the requests that this span works for. See [`Step::requests`](crate::Step::requests).
    #[inline]
    pub fn requests(&self, members: impl IntoIterator<Item = impl Into<Member>>) {
        record_members(Kind::Members, self.id(), members);
    }

    /// Frees the span from its thread. It goes on until the result is dropped, wherever that is, and is drawn on a lane
    /// of its own.
    ///
    /// ```
    /// let queued = tickline::span!("queued").detach();
    /// std::thread::spawn(move || drop(queued)).join().unwrap();
    /// ```
    #[inline]
    pub fn detach(self) -> DetachedSpan {
        DetachedSpan { id: self.into_task(false) }
    }

    /// Takes the span off its thread, and returns its id.
    #[inline]
    pub(crate) fn into_task(self, waits_for_poll: bool) -> u64 {
        let id = self.into_id();
        if id != 0 {
            local().words(Priority::Closing, Kind::Detach, waits_for_poll.into(), 0, [id]);
            left_thread(id);
        }
        id
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if self.id() != 0 {
            end_span(self.id);
        }
    }
}

/// A span that ends when this is dropped, on any thread. [`Span::detach`] makes one.
#[must_use = "the span ends when this is dropped"]
#[derive(Debug)]
pub struct DetachedSpan {
    id: u64,
}

impl DetachedSpan {
    /// Adds a field, or replaces the one with this key.
    #[inline]
    pub fn record(&self, key: &str, value: impl Field) {
        if COMPILED_IN && self.id != 0 {
            local().field(Kind::TaskField, clock::ticks(), self.id, key, value.value());
        }
    }

    /// Names the requests that this span works for. See [`Step::requests`](crate::Step::requests).
    #[inline]
    pub fn requests(&self, members: impl IntoIterator<Item = impl Into<Member>>) {
        record_members(Kind::TaskMembers, self.id, members);
    }
}

impl Drop for DetachedSpan {
    #[inline]
    fn drop(&mut self) {
        if COMPILED_IN && self.id != 0 {
            finish_task(self.id, clock::ticks(), 0, false);
        }
    }
}

#[inline]
pub(crate) fn finish_task(id: u64, ticks: u64, busy: u64, cancelled: bool) {
    local().words(Priority::Closing, Kind::Finish, cancelled.into(), ticks, [id, busy]);
}

impl fmt::Debug for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Span").field("id", &self.id).finish()
    }
}
