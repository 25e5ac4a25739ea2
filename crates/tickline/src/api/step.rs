//! Steps: the unit of sampling, and of `profiler_step_num`.

use std::marker::PhantomData;

use super::field::Field;
use super::request::Member;
use super::span::Span;
use crate::COMPILED_IN;
use crate::record::entry::Kind;
use crate::record::local::{Priority, left_thread, local};
use crate::record::recorder::Recorder;
use crate::record::step_context::{Inside, Scope};
use crate::record::thread_usage::Baseline;
use crate::sys::clock;

/// One turn of a server's loop, which ends when this guard is dropped. [`step!`](crate::step) makes one.
///
/// A step covers what its thread does until then. With `TICKLINE_EVERY_STEPS=N` every step is still recorded, but the
/// spans and events inside it only if its number is a multiple of N, or if `TICKLINE_SLOW` finds it slow.
#[must_use = "the step ends when this guard is dropped; keep it with `let _step = ..`"]
#[derive(Debug)]
pub struct Step {
    // Fields are dropped in order: the step has ended by the time that its count can end the capture.
    metered: MeteredSpan,
    entered: EnteredStep,
    count: StepCount,
}

#[derive(Debug)]
struct MeteredSpan {
    span: Span,
    /// Set if the span is being recorded.
    baseline: Option<Baseline>,
}

impl MeteredSpan {
    #[inline]
    fn take(&mut self) -> Span {
        std::mem::replace(&mut self.span, Span::with_id(0))
    }
}

impl Drop for MeteredSpan {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn end(id: u64, baseline: Option<&Baseline>) {
            let (local, ticks) = (local(), clock::ticks());
            match baseline.and_then(|baseline| local.meter.end(baseline, ticks)) {
                Some([a, b, c, d, e]) => local.words(Priority::Closing, Kind::StepEnd, 0, ticks, [id, a, b, c, d, e]),
                None => local.words(Priority::Closing, Kind::StepEnd, 0, ticks, [id]),
            };
            left_thread(id);
        }
        if let id @ 1.. = self.take().into_id() {
            end(id, self.baseline.as_ref());
        }
    }
}

impl Step {
    #[inline]
    pub(crate) fn none() -> Self {
        Self {
            metered: MeteredSpan { span: Span::with_id(0), baseline: None },
            entered: StepHandle(Scope::NONE).enter(),
            count: StepCount(0),
        }
    }

    /// Takes it off its thread, for a future to go on with. Returns its span's id too.
    #[inline]
    pub(super) fn into_task(mut self) -> (u64, Scope, StepCount) {
        (self.metered.take().into_task(true), self.entered.own, self.count)
    }

    pub(crate) fn end_leaving_scope(self) -> EnteredStep {
        drop((self.metered, self.count));
        self.entered
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.metered.span.id()
    }

    /// Always inlined, so that the step is built in place and not copied.
    #[inline(always)]
    pub(crate) fn begin(site: u32, number: StepNumber, begin_span: impl FnOnce() -> Span) -> Self {
        // For a thread that began to record before running stacks were asked for.
        crate::sys::stacks::offer_stack(false);
        let scope = Scope { number: number.number, site, inside: number.inside, guards: 1 };
        let (baseline, span, scope, count) =
            match Recorder::current().map_or(Some(0), |recorder| recorder.steps.admit()) {
                Some(serial) => (Some(local().meter.begin()), begin_span(), scope, StepCount(serial)),
                // The capture has had its steps and is about to end.
                None => (None, Span::with_id(0), Scope { site: 0, inside: Inside::LeftOut, ..scope }, StepCount(0)),
            };
        Self { metered: MeteredSpan { span, baseline }, entered: StepHandle(scope).enter(), count }
    }

    /// Adds a field, or replaces the one with this key.
    #[inline]
    pub fn record(&self, key: &str, value: impl Field) {
        self.metered.span.record(key, value);
    }

    /// Names the requests in this step's batch, once for all its spans. While nothing is recorded, the iterator is not run.
    ///
    /// ```
    /// use tickline::{Request, step};
    ///
    /// let (new, running) = (Request::new("cmpl-7"), Request::new("cmpl-3"));
    /// step!("decode", 0).requests([running]);
    /// step!("mixed", 1).requests([new.in_prefill(512), running.in_decode(1)]);
    /// ```
    #[inline]
    pub fn requests(&self, members: impl IntoIterator<Item = impl Into<Member>>) {
        self.metered.span.requests(members);
    }

    /// Something to hand to the threads and tasks that work for this step.
    ///
    /// ```
    /// let step = tickline::step!("decode", 7);
    /// let handle = step.handle();
    /// std::thread::scope(|threads| {
    ///     threads.spawn(move || {
    ///         let _inside = handle.enter();
    ///         let _span = tickline::span!("attention");
    ///     });
    /// });
    /// ```
    #[inline]
    pub fn handle(&self) -> StepHandle {
        StepHandle(self.entered.own)
    }
}

/// Lets another thread join a step, or a future with [`in_span`](crate::Profiled::in_span). Its spans are then sampled
/// with the step, and belong to it.
#[derive(Clone, Copy, Debug)]
pub struct StepHandle(pub(super) Scope);

impl StepHandle {
    /// Joins the step until the result is dropped.
    #[inline]
    pub fn enter(self) -> EnteredStep {
        let mut outer = Scope::NONE;
        if self.0.is_some() {
            outer = local().scope();
            local().set_scope(Scope { guards: outer.guards.saturating_add(1), ..self.0 });
        }
        EnteredStep { own: self.0, outer, _thread: PhantomData }
    }
}

/// Keeps its thread inside a step. [`StepHandle::enter`] makes one.
#[must_use = "the thread leaves the step when this guard is dropped"]
#[derive(Debug)]
pub struct EnteredStep {
    own: Scope,
    outer: Scope,
    _thread: PhantomData<*const ()>,
}

impl Drop for EnteredStep {
    #[inline]
    fn drop(&mut self) {
        if !self.own.is_some() {
            return;
        }
        // Guards may be dropped in any order. One that is not the innermost leaves the scope alone, and the last one
        // clears it, so a step that has ended cannot go on leaving out its thread's spans.
        let current = local().scope();
        let is_innermost = current.is_same_step(self.own);
        let scope = match current.guards.saturating_sub(1) {
            0 => Scope::NONE,
            guards => Scope { guards, ..if is_innermost { self.outer } else { current } },
        };
        local().set_scope(scope);
    }
}

/// A step's number, and what sampling makes of it.
#[derive(Clone, Copy)]
pub struct StepNumber {
    number: u64,
    inside: Inside,
}

impl StepNumber {
    /// Asks the settings.
    #[inline]
    pub fn new(number: u64) -> Self {
        let inside = Recorder::current().map_or(Inside::Recorded, |recorder| recorder.steps.inside_of(number));
        Self { number, inside }
    }

    /// As the program gave it.
    #[inline]
    pub fn number(self) -> u64 {
        self.number
    }

    /// Whether sampling has chosen the step.
    #[inline]
    pub fn sampled(self) -> bool {
        self.inside == Inside::Recorded
    }
}

/// Counts a step as ended when it is dropped. 0 counts nothing.
#[derive(Debug)]
pub(crate) struct StepCount(pub(crate) u64);

impl StepCount {
    #[cold]
    fn count_end(&self) {
        if let Some(recorder) = Recorder::current() {
            recorder.steps.count_end(self.0);
            if recorder.steps.limit_is_reached() {
                recorder.wake_drain();
            }
        }
    }
}

impl Drop for StepCount {
    #[inline]
    fn drop(&mut self) {
        if COMPILED_IN && self.0 != 0 {
            self.count_end();
        }
    }
}
