//! Finds the spans, steps and requests that take too long.

use std::ops::Range;
use std::time::Duration;

use tickline_format::{IncidentKind, SiteKind};
use tickline_judge::{Moment, Work};

use super::open_spans::OpenSpan;
use super::progress::{Latency, Progress};
use super::slow_limits::{Limits, NO_LIMIT};
use crate::control::settings::SlowRules;
use crate::record::site::Site;

/// An open span hangs once it is this many times over the limit in its rule, and this old.
const HANG_FACTOR: u64 = 5;
const MIN_HANG: Duration = Duration::from_millis(500);
/// A slowdown gets an incident once it has lasted so long.
const MIN_SLOWDOWN: Duration = Duration::from_secs(1);

/// A step that `auto` finds slow is mild below this multiple of its limit. A busy machine causes many.
const MILD_FACTOR: f64 = 2.0;

/// How many steps an incident shows on either side of its cause, at least.
pub(super) const STEPS_BESIDE: u64 = 3;

/// Something that may be worth an incident.
pub(super) struct Cause {
    pub(super) kind: IncidentKind,
    /// As in `Incident`.
    pub(super) subject: String,
    pub(super) text: String,
    pub(super) ticks: Range<u64>,
    /// Of two that wait for the same turn, the higher is saved, and of equals the first.
    pub(super) severity: f64,
    /// See `MILD_FACTOR`.
    pub(super) is_mild: bool,
    /// The events before its end, and before the steps that led up to it.
    pub(super) position: u64,
    pub(super) steps_position: u64,
    /// How many steps had ended by then.
    pub(super) steps: u64,
}

/// The step that ended last.
#[derive(Clone, Copy)]
pub(super) struct LastStep {
    /// Its place in `Limits::steps`.
    pub(super) kind: usize,
    pub(super) work: Work,
    pub(super) end: Moment,
}

#[derive(Default)]
pub(super) struct Watchdog {
    pub(super) limits: Limits,
    pub(super) progress: Progress,
    pub(super) last_step: Option<LastStep>,
    /// As `Limits::of_latencies` gave them.
    pub(super) latency_limits: Option<[u64; 2]>,
    /// How many steps have ended, and the events before the ends of the last few.
    pub(super) steps: u64,
    step_ends: [u64; STEPS_BESIDE as usize + 1],
    /// When the latest slowdown began that has had its incident.
    slowdown_began: u64,
    /// The worst of each since they were last taken.
    slow: Option<Cause>,
    hang: Option<Cause>,
}

impl Watchdog {
    /// Called as a span ends, after `position` events. Returns whether it was slow.
    pub(super) fn judge(&mut self, span: &OpenSpan, ticks: Range<u64>, position: u64) -> bool {
        let limit = self.limits.of_open(span);
        let is_slow = ticks.end.saturating_sub(ticks.start) > limit;
        if is_slow {
            self.raise_for_span(IncidentKind::Slow, span, ticks.clone(), limit, position);
        }
        if let Some(step) = &span.as_step {
            self.progress.end_step(step.served, ticks.end);
            self.learn(span, ticks, position);
            self.step_ends[self.steps as usize % self.step_ends.len()] = position;
            self.steps += 1;
        }
        is_slow
    }

    fn learn(&mut self, step: &OpenSpan, ticks: Range<u64>, position: u64) {
        let Some((kind, work)) = self.limits.kind_of(step) else { return };
        let number = step_number(step.site, &step.fields).unwrap_or(0);
        let [start, end] = [ticks.start, ticks.end].map(|at| Moment { number, at });
        let ns = ticks.end.saturating_sub(ticks.start) as f64 / self.limits.ticks_in_ns;
        self.last_step = Some(LastStep { kind, work, end });
        let judge = &mut self.limits.steps[kind].judge;
        judge.add(work, ns, [start, end]);

        if let Some(slowdown) = judge.slowdown()
            && self.limits.is_auto()
            && slowdown.first.at > self.slowdown_began
            && end.at > slowdown.first.at + self.limits.ticks(MIN_SLOWDOWN)
        {
            self.slowdown_began = slowdown.first.at;
            let (name, percent) = (&self.limits.steps[kind].name, 100.0 * (slowdown.worst_ratio - 1.0));
            let text = format!("{name} has been {percent:.0}% slower than usual since step {}", slowdown.first.number);
            let cause =
                self.cause(IncidentKind::Slow, format!("{name} slowdown"), text, slowdown.first.at..end.at, position);
            // As bad as one step with all its excess, so that the slow steps at its start do not displace it.
            self.offer(Cause { severity: slowdown.excess_ns / (slowdown.usual_ns / slowdown.steps as f64), ..cause });
        }
    }

    /// Looks at a span that is open. Returns whether it is slow already.
    pub(super) fn check(&mut self, span: &mut OpenSpan, ticks: Range<u64>, position: u64) -> bool {
        let length = ticks.end.saturating_sub(ticks.start);
        let hang = span.limit.saturating_mul(HANG_FACTOR).max(self.limits.ticks(MIN_HANG));
        if length > hang && !std::mem::replace(&mut span.is_hanging, true) {
            self.raise_for_span(IncidentKind::Hang, span, ticks, span.limit, position);
        }
        length > self.limits.of_open(span)
    }

    /// Called for a chunk of output at `ticks`. Returns whether its request had waited too long.
    #[inline]
    pub(super) fn judge_latency(&mut self, latency: &Latency, ticks: u64, position: u64) -> bool {
        let index = usize::from(!latency.is_first);
        let limit = self.latency_limits.map_or(NO_LIMIT, |limits| limits[index]);
        let is_slow = ticks.saturating_sub(latency.since) > limit;
        if is_slow {
            let name = SlowRules::LATENCIES[index];
            let title = || format!("a request's {}", name.to_uppercase());
            if let Some(cause) = self.overrun(IncidentKind::Slow, name, title, latency.since..ticks, limit, position) {
                self.offer(cause);
            }
        }
        is_slow
    }

    fn raise_for_span(&mut self, kind: IncidentKind, span: &OpenSpan, ticks: Range<u64>, limit: u64, position: u64) {
        let title = || title(span.site, &span.fields);
        if let Some(cause) = self.overrun(kind, name(span.site, &span.fields), title, ticks, limit, position) {
            self.offer(Cause { is_mild: span.limit == NO_LIMIT && cause.severity < MILD_FACTOR, ..cause });
        }
    }

    /// The cause for something that has passed its limit, unless one as bad is waiting.
    #[cold]
    fn overrun(
        &mut self,
        kind: IncidentKind,
        subject: &str,
        title: impl FnOnce() -> String,
        ticks: Range<u64>,
        limit: u64,
        position: u64,
    ) -> Option<Cause> {
        let length = ticks.end - ticks.start;
        let severity = length as f64 / limit.max(1) as f64;
        if self.worst(kind).as_ref().is_some_and(|worst| worst.severity >= severity) {
            return None;
        }
        let verb = if kind == IncidentKind::Hang { "is still open after" } else { "took" };
        let (ms, limit_ms) = (self.limits.ms(length), self.limits.ms(limit));
        let text = format!("{} {verb} {ms:.3} ms (limit {limit_ms:.3} ms)", title());
        Some(Cause { severity, ..self.cause(kind, subject.to_owned(), text, ticks, position) })
    }

    fn worst(&mut self, kind: IncidentKind) -> &mut Option<Cause> {
        if kind == IncidentKind::Hang { &mut self.hang } else { &mut self.slow }
    }

    pub(super) fn offer(&mut self, cause: Cause) {
        let worst = self.worst(cause.kind);
        if worst.as_ref().is_none_or(|worst| worst.severity < cause.severity) {
            *worst = Some(cause);
        }
    }

    pub(super) fn cause(
        &self,
        kind: IncidentKind,
        subject: String,
        text: String,
        ticks: Range<u64>,
        position: u64,
    ) -> Cause {
        let steps_position = match self.steps {
            0 => position,
            steps => self.step_ends[steps as usize % self.step_ends.len()],
        };
        Cause { kind, subject, text, ticks, severity: 0.0, is_mild: false, position, steps_position, steps: self.steps }
    }

    pub(super) fn take_causes(&mut self) -> impl Iterator<Item = Cause> + use<> {
        [self.slow.take(), self.hang.take()].into_iter().flatten()
    }
}

pub(super) fn name(site: u32, fields: &[u8]) -> &str {
    let name = Site::numbered(site).map_or("", |site| site.split_name(fields).0);
    &name[..name.floor_char_boundary(200)]
}

#[inline]
pub(super) fn step_number(site: u32, fields: &[u8]) -> Option<u64> {
    let step = Site::numbered(site).filter(|site| site.kind == SiteKind::Step)?;
    Some(step.split_name(fields).1.step()?.0)
}

/// A span's name, and a step's number.
pub(super) fn title(site: u32, fields: &[u8]) -> String {
    match step_number(site, fields) {
        Some(number) => format!("{} {number}", name(site, fields)),
        None => name(site, fields).to_owned(),
    }
}
