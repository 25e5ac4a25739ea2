//! Steps: the unit of sampling, and of `profiler_step_num`.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::entry::kind;
use crate::future::FutureSpan;
use crate::local::{Stake, left_thread, local};
use crate::meter::Baseline;
use crate::process::Process;
use crate::settings::Settings;
use crate::{COMPILED_IN, Field, Member, Span, clock};

/// The step that covers a thread or a task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scope {
    pub(crate) number: u64,
    /// 0 outside any recorded step.
    pub(crate) site: u32,
    pub(crate) inside: Inside,
    /// How many guards are holding a scope here.
    pub(crate) guards: u16,
}

/// What becomes of the spans and events in a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inside {
    Recorded,
    Thinned,
    /// Sampling has left it out. It is recorded all the same, and the drain drops it unless the step is slow.
    Undecided,
}

impl Scope {
    pub(crate) const NONE: Self = Self { number: 0, site: 0, inside: Inside::Recorded, guards: 0 };

    #[inline(always)]
    pub(crate) fn is_same_step(self, other: Self) -> bool {
        (self.site, self.number, self.inside) == (other.site, other.number, other.inside)
    }

    #[inline(always)]
    pub(crate) fn is_some(self) -> bool {
        COMPILED_IN && self.guards != 0
    }
}

/// One turn of a server's loop, which ends when this guard is dropped. [`step!`](crate::step) makes one.
///
/// A step covers what its thread does until then. With `TICKLINE_EVERY_STEPS=N` every step is still recorded, but the
/// spans and events inside it only if its number is a multiple of N, or if `TICKLINE_SLOW` finds it slow.
#[must_use = "the step ends when this guard is dropped; keep it with `let _step = ..`"]
#[derive(Debug)]
pub struct Step {
    // Fields are dropped in order: the step has ended by the time that its ticket can end the capture.
    metered: MeteredSpan,
    entered: EnteredStep,
    ticket: Ticket,
}

#[derive(Debug)]
struct MeteredSpan {
    span: Span,
    /// Set if the span is being recorded.
    baseline: Option<Baseline>,
}

impl MeteredSpan {
    #[inline(always)]
    fn take(&mut self) -> Span {
        std::mem::replace(&mut self.span, Span::with_id(0))
    }
}

impl Drop for MeteredSpan {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn end(id: u64, baseline: Option<&Baseline>) {
            let (local, ticks) = (local(), clock::ticks());
            match baseline.and_then(|baseline| local.meter.end(baseline, ticks)) {
                Some([a, b, c, d, e]) => local.words(Stake::Closing, kind::STEP_END, 0, ticks, [id, a, b, c, d, e]),
                None => local.words(Stake::Closing, kind::STEP_END, 0, ticks, [id]),
            };
            left_thread(id);
        }
        if let id @ 1.. = self.take().into_id() {
            end(id, self.baseline.as_ref());
        }
    }
}

impl Step {
    #[inline(always)]
    pub(crate) fn none() -> Self {
        Self {
            metered: MeteredSpan { span: Span::with_id(0), baseline: None },
            entered: StepHandle(Scope::NONE).enter(),
            ticket: Ticket(0),
        }
    }

    pub(crate) fn end_leaving_scope(self) -> EnteredStep {
        drop((self.metered, self.ticket));
        self.entered
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> u64 {
        self.metered.span.id()
    }

    #[inline(always)]
    pub(crate) fn begin(site: u32, number: StepNumber, begin_span: impl FnOnce() -> Span) -> Self {
        let scope = Scope { number: number.number, site, inside: number.inside, guards: 1 };
        let (baseline, span, scope, ticket) =
            match Process::existing().map_or(Some(Ticket(0)), |process| process.steps.admit()) {
                Some(ticket) => (Some(local().meter.begin()), begin_span(), scope, ticket),
                // The capture has had its steps and is about to end.
                None => (None, Span::with_id(0), Scope { site: 0, inside: Inside::Thinned, ..scope }, Ticket(0)),
            };
        Self { metered: MeteredSpan { span, baseline }, entered: StepHandle(scope).enter(), ticket }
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

impl From<Step> for FutureSpan {
    #[inline]
    fn from(mut step: Step) -> Self {
        Self::new(step.metered.take().into_task(true), step.entered.own, step.ticket)
    }
}

/// Lets another thread join a step, or a future with [`in_span`](crate::Profiled::in_span). Its spans are then sampled
/// with the step, and belong to it.
#[derive(Clone, Copy, Debug)]
pub struct StepHandle(Scope);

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

impl From<StepHandle> for FutureSpan {
    #[inline]
    fn from(handle: StepHandle) -> Self {
        Self::new(0, handle.0, Ticket(0))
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
        // clears it, so a step that has ended cannot go on thinning its thread.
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
        let Some(rules) = Process::existing().map(|process| &process.steps) else {
            return Self { number, inside: Inside::Recorded };
        };
        // Relaxed: the gate's Acquire has ordered them.
        let inside = match rules.every.load(Relaxed) {
            every if every == 1 || number.is_multiple_of(every) => Inside::Recorded,
            _ if rules.keeps_slow.load(Relaxed) => Inside::Undecided,
            _ => Inside::Thinned,
        };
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

/// The settings that each step needs, and its count against `profiler_step_num`. Stores are ordered by the gates, which
/// open after them.
#[derive(Default)]
pub(crate) struct StepRules {
    every: AtomicU64,
    keeps_slow: AtomicBool,
    /// 0 for none.
    limit: AtomicU64,
    /// Tickets are never used again, so a step of an earlier capture cannot count in this one.
    last_ticket: AtomicU64,
    last_ticket_before: AtomicU64,
    ended: AtomicU64,
}

impl StepRules {
    pub(crate) fn follow(&self, settings: &Settings, is_fresh_start: bool) {
        self.keeps_slow.store(settings.slow.any(), Relaxed);
        self.every.store(if settings.verbose { 1 } else { settings.every_steps }, Relaxed);
        let limit = settings.steps.unwrap_or(0);
        if self.limit.swap(limit, Relaxed) != limit || is_fresh_start {
            self.last_ticket_before.store(self.last_ticket.load(Relaxed), Relaxed);
            self.ended.store(0, Relaxed);
        }
    }

    pub(crate) fn limit_is_reached(&self) -> bool {
        // Acquire pairs with the Release in `Ticket::redeem`: the last step's end is in its ring.
        (1..=self.ended.load(Acquire)).contains(&self.limit.load(Relaxed))
    }

    /// `None` past the limit.
    #[inline]
    fn admit(&self) -> Option<Ticket> {
        let limit = self.limit.load(Relaxed);
        if limit == 0 {
            return Some(Ticket(0));
        }
        let ticket = self.last_ticket.fetch_add(1, Relaxed) + 1;
        (ticket.saturating_sub(self.last_ticket_before.load(Relaxed)) <= limit).then(|| Ticket(ticket))
    }
}

/// Counts a step as ended when it is dropped. 0 counts nothing.
#[derive(Debug)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    #[cold]
    fn redeem(&self) {
        let Some(process @ Process { steps, .. }) = Process::existing() else { return };
        if (steps.last_ticket_before.load(Relaxed) + 1..=steps.last_ticket.load(Relaxed)).contains(&self.0) {
            steps.ended.fetch_add(1, Release);
            if steps.limit_is_reached() {
                process.wake_drain();
            }
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if COMPILED_IN && self.0 != 0 {
            self.redeem();
        }
    }
}
