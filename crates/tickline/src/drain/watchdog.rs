//! Finds the spans that take too long.

use std::ops::Range;
use std::time::Duration;

use tickline_format::{IncidentKind, SiteKind};

use super::open_spans::OpenSpan;
use super::slow_limits::Limits;
use crate::record::site::Site;

/// An open span hangs once it is this many times over its limit, and this old.
const HANG_FACTOR: u64 = 5;
const MIN_HANG: Duration = Duration::from_millis(500);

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
    /// The events before its end, and before the steps that led up to it.
    pub(super) position: u64,
    pub(super) steps_position: u64,
    /// How many steps had ended by then.
    pub(super) steps: u64,
}

#[derive(Default)]
pub(super) struct Watchdog {
    pub(super) limits: Limits,
    /// How many steps have ended, and the events before the ends of the last few.
    pub(super) steps: u64,
    step_ends: [u64; STEPS_BESIDE as usize + 1],
    /// The worst of each since they were last taken.
    slow: Option<Cause>,
    hang: Option<Cause>,
}

impl Watchdog {
    /// Called as a span ends, after `position` events. Returns whether it was slow.
    pub(super) fn judge(&mut self, span: &OpenSpan, ticks: Range<u64>, position: u64) -> bool {
        let length = ticks.end.saturating_sub(ticks.start);
        let is_slow = length > span.limit;
        if is_slow {
            self.raise(IncidentKind::Slow, span, ticks, position);
        }
        if span.is_step {
            self.limits.learn(span.site, &span.fields, length);
            self.step_ends[self.steps as usize % self.step_ends.len()] = position;
            self.steps += 1;
        }
        is_slow
    }

    /// Looks at a span that is open. Returns whether it is slow already.
    pub(super) fn check(&mut self, span: &mut OpenSpan, ticks: Range<u64>, position: u64) -> bool {
        let length = ticks.end.saturating_sub(ticks.start);
        let hang = span.limit.saturating_mul(HANG_FACTOR).max(self.limits.ticks(MIN_HANG));
        if length > hang && !std::mem::replace(&mut span.is_hanging, true) {
            self.raise(IncidentKind::Hang, span, ticks, position);
        }
        length > span.limit
    }

    fn raise(&mut self, kind: IncidentKind, span: &OpenSpan, ticks: Range<u64>, position: u64) {
        let length = ticks.end - ticks.start;
        let severity = length as f64 / span.limit.max(1) as f64;
        let is_hang = kind == IncidentKind::Hang;
        if (if is_hang { &self.hang } else { &self.slow }).as_ref().is_some_and(|worst| worst.severity >= severity) {
            return;
        }
        let verb = if is_hang { "is still open after" } else { "took" };
        let (ms, limit_ms) = (self.limits.ms(length), self.limits.ms(span.limit));
        let text = format!("{} {verb} {ms:.3} ms (limit {limit_ms:.3} ms)", title(span.site, &span.fields));
        let cause =
            Cause { severity, ..self.cause(kind, name(span.site, &span.fields).to_owned(), text, ticks, position) };
        *(if is_hang { &mut self.hang } else { &mut self.slow }) = Some(cause);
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
        Cause { kind, subject, text, ticks, severity: 0.0, position, steps_position, steps: self.steps }
    }

    pub(super) fn take_causes(&mut self) -> impl Iterator<Item = Cause> + use<> {
        [self.slow.take(), self.hang.take()].into_iter().flatten()
    }
}

fn name(site: u32, fields: &[u8]) -> &str {
    let name = Site::numbered(site).map_or("", |site| site.split_name(fields).0);
    &name[..name.floor_char_boundary(200)]
}

/// A span's name, and a step's number.
pub(super) fn title(site: u32, fields: &[u8]) -> String {
    let step = Site::numbered(site).filter(|site| site.kind == SiteKind::Step);
    match step.and_then(|step| step.split_name(fields).1.step()) {
        Some((number, _)) => format!("{} {number}", name(site, fields)),
        None => name(site, fields).to_owned(),
    }
}
