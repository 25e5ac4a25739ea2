//! Spans around futures.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use tickline_format::fields::Value;

use super::event_loop;
use super::span::{Span, finish_task};
use super::step::{Step, StepCount, StepHandle};
use crate::COMPILED_IN;
use crate::record::entry::Kind;
use crate::record::local::{Priority, local};
use crate::record::step_context::Scope;
use crate::sys::clock;

/// In place of the busy ticks, before the first poll.
const NOT_POLLED: u64 = u64::MAX;
/// The same, added to the ticks at which a span began that is about to be polled.
const BEGUN: u64 = 1 << 63;

/// Adds [`in_span`](Self::in_span) to every future.
pub trait Profiled: Future + Sized {
    /// Makes a [`Span`] or a [`Step`](crate::Step) run from this future's first poll until it completes or is dropped,
    /// and records the time spent in its polls. With a [`StepHandle`](crate::StepHandle), the future joins that step.
    ///
    /// ```
    /// use tickline::{Profiled, span};
    ///
    /// # async fn fetch() {}
    /// # #[tokio::main] async fn main() {
    /// tokio::spawn(async { fetch().in_span(span!("fetch")).await }).await.unwrap();
    /// # }
    /// ```
    #[inline]
    fn in_span(self, span: impl Into<FutureSpan>) -> InSpan<Self> {
        InSpan { future: self, span: span.into() }
    }
}

impl<F: Future> Profiled for F {}

/// A future with a span around it. [`Profiled::in_span`] makes one.
#[must_use = "futures do nothing unless they are awaited"]
#[derive(Debug)]
pub struct InSpan<F> {
    // Dropped first, so that the spans inside a cancelled future end before its own.
    future: F,
    span: FutureSpan,
}

impl<F: Future> Future for InSpan<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: the future is pinned whenever this is. Nothing moves it, and this has no `Drop` or `Unpin` of its own.
        let (future, span) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.future), &mut this.span)
        };
        span.poll(future, context)
    }
}

/// What a future keeps of its span.
#[derive(Debug)]
pub struct FutureSpan {
    /// 0 if it is not being recorded, or has ended.
    id: u64,
    /// Ticks spent in polls.
    busy: u64,
    /// The future's own step. Without one it works for the step of whatever polls it.
    scope: Scope,
    count: StepCount,
}

impl FutureSpan {
    pub(super) const NONE: Self = Self { id: 0, busy: NOT_POLLED, scope: Scope::NONE, count: StepCount(0) };

    #[inline]
    fn new(id: u64, scope: Scope, count: StepCount) -> Self {
        Self { id, busy: NOT_POLLED, scope, count }
    }

    #[inline]
    pub(super) fn begun_at(id: u64, ticks: u64) -> Self {
        Self { id, busy: BEGUN | ticks, scope: Scope::NONE, count: StepCount(0) }
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        COMPILED_IN && (self.id != 0 || self.scope.is_some())
    }

    #[inline]
    pub(super) fn poll<F: Future>(&mut self, future: Pin<&mut F>, context: &mut Context<'_>) -> Poll<F::Output> {
        if !self.is_active() {
            return future.poll(context);
        }
        let polling = Polling::begin(self);
        let poll = future.poll(context);
        ManuallyDrop::new(polling).end(Resumed::by_runtime(&poll));
        poll
    }

    /// The first poll of a marked `async fn`. Only its body can evaluate the fields, so that begins the span and makes it the
    /// thread's task, and this takes it over from there.
    #[inline]
    pub(super) fn poll_first<F: Future>(&mut self, future: Pin<&mut F>, context: &mut Context<'_>) -> Poll<F::Output> {
        if !COMPILED_IN {
            return future.poll(context);
        }
        let outer_began_at = local().body_began_at.replace(0);
        let first = FirstPoll { polling: ManuallyDrop::new(Polling::begin(self)), outer_began_at };
        let poll = future.poll(context);
        ManuallyDrop::new(first).end(Resumed::by_runtime(&poll));
        poll
    }

    /// Runs one resumption of a generator or coroutine of another language.
    pub fn resume<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _polling = self.is_active().then(|| Polling::begin(self));
        work()
    }

    /// Adds a field.
    pub fn record(&self, key: &str, value: Value<'_>) {
        if COMPILED_IN && self.id != 0 {
            local().field(Kind::TaskField, clock::ticks(), self.id, key, value);
        }
    }

    /// Ends it as completed. One that is only dropped ends as cancelled.
    pub fn complete(mut self) {
        self.finish(false);
    }

    #[inline]
    fn finish(&mut self, cancelled: bool) {
        if COMPILED_IN && self.id != 0 {
            let busy = if self.busy >= BEGUN { 0 } else { self.busy };
            finish_task(std::mem::take(&mut self.id), clock::ticks(), busy, cancelled);
        }
    }
}

impl From<Span> for FutureSpan {
    #[inline]
    fn from(span: Span) -> Self {
        Self::new(span.into_task(true), Scope::NONE, StepCount(0))
    }
}

impl From<Step> for FutureSpan {
    #[inline]
    fn from(step: Step) -> Self {
        let (id, scope, count) = step.into_task();
        Self::new(id, scope, count)
    }
}

impl From<StepHandle> for FutureSpan {
    #[inline]
    fn from(handle: StepHandle) -> Self {
        Self::new(0, handle.0, StepCount(0))
    }
}

impl Drop for FutureSpan {
    #[inline]
    fn drop(&mut self) {
        self.finish(true);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Resumed {
    Ready,
    Pending,
    /// It is another language's, or it panicked.
    Otherwise,
}

impl Resumed {
    #[inline(always)]
    fn by_runtime<T>(poll: &Poll<T>) -> Self {
        if poll.is_ready() { Self::Ready } else { Self::Pending }
    }
}

/// Lends the thread to a future.
struct Polling<'a> {
    span: &'a mut FutureSpan,
    outer_task: u64,
    outer_scope: Scope,
    scope_changes: u32,
    since: u64,
}

/// Always inlined, which keeps it in registers and makes a poll a fifth cheaper.
impl<'a> Polling<'a> {
    #[inline(always)]
    fn begin(span: &'a mut FutureSpan) -> Self {
        let local = local();
        let (outer_task, outer_scope, scope_changes) = (local.task(), local.scope(), local.scope_changes.get());
        let mut since = 0;
        if span.id != 0 {
            since = if (BEGUN..NOT_POLLED).contains(&span.busy) { span.busy - BEGUN } else { clock::ticks() };
            if span.busy == NOT_POLLED {
                local.words(Priority::Closing, Kind::Start, 0, since, [span.id, outer_task]);
            }
            span.busy = if span.busy >= BEGUN { 0 } else { span.busy };
            local.set_task(span.id);
        }
        if span.scope.is_some() {
            local.set_scope(span.scope);
        }
        Self { span, outer_task, outer_scope, scope_changes, since }
    }

    #[inline(always)]
    fn end(&mut self, resumed: Resumed) {
        let (local, span) = (local(), &mut *self.span);
        if local.scope_changes.get() != self.scope_changes {
            // A step guard that is held across `.await` leaves the thread with its future, until it is dropped.
            let (inner, is_outer) = (local.scope(), local.scope().is_same_step(self.outer_scope));
            if !inner.is_same_step(span.scope) {
                span.scope = if is_outer { Scope::NONE } else { inner };
            }
            local.set_scope(self.outer_scope);
        }
        if span.id != 0 {
            local.set_task(self.outer_task);
            let now = clock::ticks();
            let length = now.saturating_sub(self.since);
            span.busy += length;
            if resumed != Resumed::Otherwise && length > event_loop::blocked_ticks() {
                event_loop::record_blocked(self.since, now, span.id);
            }
            if resumed == Resumed::Ready {
                finish_task(std::mem::take(&mut span.id), now, span.busy, false);
                span.count = StepCount(0);
            }
        }
    }
}

/// A poll of a Rust future reaches it only if that panics.
impl Drop for Polling<'_> {
    #[inline]
    fn drop(&mut self) {
        self.end(Resumed::Otherwise);
    }
}

struct FirstPoll<'a> {
    polling: ManuallyDrop<Polling<'a>>,
    outer_began_at: u64,
}

impl FirstPoll<'_> {
    #[inline(always)]
    fn end(&mut self, resumed: Resumed) {
        let (local, polling) = (local(), &mut *self.polling);
        polling.since = local.body_began_at.replace(self.outer_began_at);
        if polling.since != 0 {
            (polling.span.id, polling.span.busy) = (local.task(), 0);
        }
        polling.end(resumed);
    }
}

/// Reached only if the poll panics.
impl Drop for FirstPoll<'_> {
    fn drop(&mut self) {
        self.end(Resumed::Otherwise);
    }
}
