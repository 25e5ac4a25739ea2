//! Finds the spans that take too long, and says what is open.

use std::ops::Range;
use std::time::Duration;

use tickline_format::{Record, SiteKind, SpanRef};

use super::held::unsampled_step;
use super::{Ledger, Open, Thread};
use crate::control::{OpenSpan, ThreadStatus};
use crate::drain::incidents::{Cause, Kind};
use crate::drain::slow::Limits;
use crate::site::Site;

/// An open span hangs once it is this many times over its limit, and this old.
const HANG_FACTOR: u64 = 5;
const MIN_HANG: Duration = Duration::from_millis(500);

/// How many of a thread's open spans a status lists from each end.
const LISTED: usize = 20;
const MAX_THREADS: usize = 500;

impl Ledger {
    /// Called before the end of a step, or of a span with a limit, is written.
    #[inline(never)]
    pub(super) fn judge(&mut self, span: &Open, reference: SpanRef, ticks: Range<u64>) {
        let length = ticks.end.saturating_sub(ticks.start);
        let is_slow = length > span.limit;
        let is_kept = unsampled_step(span.site, &span.fields).is_some_and(|step| self.held.was_kept(step));
        if is_slow || is_kept {
            self.out.encoder.push_untimed(&Record::Verdict { span: reference, is_slow, is_kept });
        }
        if is_slow {
            raise(&mut self.causes, &self.limits, Kind::Slow, span, ticks);
        }
        self.limits.learn(span.site, &span.fields, length);
        self.step_ended(span);
    }

    /// Keeps the steps that are slow already, or have a slow span inside, and raises a cause for each span that hangs.
    pub(in crate::drain) fn check_open<'a>(&mut self, threads: impl Iterator<Item = &'a mut Thread>, now: u64) {
        if !self.limits.any() {
            return;
        }
        let is_late =
            |started: Option<u64>, limit: u64| started.is_some_and(|started| now.saturating_sub(started) > limit);
        let mut slow_steps: Vec<_> =
            self.held.spans.values().filter(|it| is_late(it.started, it.limit)).map(|it| it.step).collect();
        let mut check = |span: &mut Open, started: Option<u64>| {
            if is_late(started, span.limit) {
                slow_steps.extend(unsampled_step(span.site, &span.fields));
            }
            let hang = span.limit.saturating_mul(HANG_FACTOR).max(self.limits.ticks(MIN_HANG));
            if is_late(started, hang) && !std::mem::replace(&mut span.is_hanging, true) {
                raise(&mut self.causes, &self.limits, Kind::Hang, span, started.unwrap_or(now)..now);
            }
        };
        threads.flat_map(|thread| &mut thread.stack).for_each(|span| check(span, Some(span.ticks)));
        self.tasks.values_mut().for_each(|task| check(&mut task.span, task.started));
        slow_steps.into_iter().for_each(|step| _ = self.held.keep(step));
    }

    /// The threads that have something open, and then the futures and detached spans.
    pub(in crate::drain) fn open_spans<'a>(
        &self,
        threads: impl Iterator<Item = &'a Thread>,
        now: u64,
    ) -> Vec<ThreadStatus> {
        let status = |name: &str, thread: Option<&Thread>, spans: &mut dyn Iterator<Item = (u64, u32, &[u8])>| {
            let held = self.held.spans.values().filter(|span| span.thread == thread.map(|thread| thread.number));
            let mut spans: Vec<_> = spans.collect();
            spans.extend(held.filter_map(|span| Some((span.started?, span.site, self.held.fields_of(span)))));
            spans.sort_by_key(|&(started, ..)| started);
            let open_count = spans.len();
            spans.drain(LISTED.min(open_count)..open_count.saturating_sub(LISTED).max(LISTED.min(open_count)));
            let describe = |(started, site, fields): (u64, u32, &[u8])| {
                let (file, line) = Site::numbered(site).map_or(("", 0), |site| site.location);
                OpenSpan {
                    name: title(site, fields),
                    location: format!("{file}:{line}"),
                    age_ms: self.limits.ms(now.saturating_sub(started)),
                }
            };
            ThreadStatus {
                name: name.to_owned(),
                tid: thread.map(|thread| thread.tid),
                open: spans.into_iter().map(describe).collect(),
                open_count,
            }
        };
        let of_thread = |thread: &Thread| {
            status(&thread.name, Some(thread), &mut thread.stack.iter().map(|it| (it.ticks, it.site, &it.fields[..])))
        };
        let mut tasks =
            self.tasks.values().filter_map(|task| Some((task.started?, task.span.site, &task.span.fields[..])));
        let has_any = |status: &ThreadStatus| status.open_count > 0;
        let tasks = Some(status("futures, detached spans and tracing's spans", None, &mut tasks)).filter(has_any);
        threads.map(of_thread).filter(has_any).take(MAX_THREADS).chain(tasks).collect()
    }
}

/// A span's name, and a step's number.
fn title(site: u32, fields: &[u8]) -> String {
    let Some(site) = Site::numbered(site) else { return String::new() };
    let (name, values) = site.split_name(fields);
    let name = &name[..name.floor_char_boundary(200)];
    values
        .step()
        .filter(|_| site.kind == SiteKind::Step)
        .map_or_else(|| name.to_owned(), |(number, _)| format!("{name} {number}"))
}

fn raise(causes: &mut [Option<Cause>; 2], limits: &Limits, kind: Kind, span: &Open, ticks: Range<u64>) {
    let length = ticks.end - ticks.start;
    let (severity, worst) = (length as f64 / span.limit.max(1) as f64, &mut causes[kind as usize]);
    if worst.as_ref().is_none_or(|worst| worst.severity < severity) {
        let verb = if kind == Kind::Hang { "is still open after" } else { "took" };
        let text = format!(
            "{} {verb} {:.3} ms (limit {:.3} ms)",
            title(span.site, &span.fields),
            limits.ms(length),
            limits.ms(span.limit)
        );
        *worst = Some(Cause { kind, text, since: ticks.start, until: ticks.end, severity });
    }
}
