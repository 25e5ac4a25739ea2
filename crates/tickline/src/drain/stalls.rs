//! Notices an engine that has work and makes no progress. It needs no setting.

use tickline_format::{IncidentKind, Record, Stall, StallKind};
use tickline_judge::{MIN_STALL_NS, Work};

use super::open_spans::OpenSpan;
use super::progress::Waiting;
use super::thread::Thread;
use super::translate::Translator;
use super::watchdog::{Cause, Watchdog, name, step_number};
use crate::record::site::Site;

/// How often a stall that goes on is written again.
const REPEAT_NS: f64 = 1e9;

#[derive(Default)]
pub(super) struct Stalls {
    /// With the ticks at which it was last written.
    current: Option<(Stall, u64)>,
}

struct OpenStep<'a> {
    span: &'a OpenSpan,
    started: u64,
    thread: Option<&'a Thread>,
}

impl Stalls {
    pub(super) fn current(&self) -> Option<&Stall> {
        self.current.as_ref().map(|(stall, _)| stall)
    }

    /// Called after each round. Returns whether a stall has just been found.
    pub(super) fn check(&mut self, translator: &mut Translator, threads: &[Thread], now: u64) -> bool {
        let found = find(translator, threads, self.current(), now);
        let Translator { watchdog, chunk, stack_windows, .. } = translator;
        let goes_on = |stall: &Stall| found.as_ref().is_some_and(|(found, _)| found.since == stall.since);
        if let Some((stall, written)) = self.current.take_if(|(stall, _)| !goes_on(stall)) {
            // It ended with the first step or output since the round before, which is known only to within a round.
            chunk.push(now.max(written), &Record::Stall(Box::new(Stall { is_over: true, ..stall })));
        }
        let Some((stall, has_incident)) = found else { return false };
        let is_new = self.current.is_none();
        if is_new {
            stack_windows.add(stall.since..now);
            if !has_incident {
                let words = stall.words(&format!("{:.1} s", watchdog.limits.ms(now - stall.since) / 1e3));
                let text = format!("the engine {}", words.replace('`', ""));
                let cause =
                    watchdog.cause(IncidentKind::Hang, stall.step.clone(), text, stall.since..now, chunk.events);
                watchdog.offer(Cause { severity: 1.0, ..cause });
            }
        }
        if self.current.as_ref().is_none_or(|&(_, written)| now > written + watchdog.limits.ticks_of_ns(REPEAT_NS)) {
            chunk.push(now, &Record::Stall(Box::new(stall.clone())));
            self.current = Some((stall, now));
        }
        is_new
    }
}

/// Also says whether its step has had an incident already, through a rule.
fn find(translator: &mut Translator, threads: &[Thread], current: Option<&Stall>, now: u64) -> Option<(Stall, bool)> {
    let Translator { watchdog, tasks, .. } = translator;
    // A process that has ended no step is no engine, or is still loading.
    let last = watchdog.last_step?;
    let long_ago = now.saturating_sub(watchdog.limits.ticks_of_ns(MIN_STALL_NS));
    let is_silent = watchdog.progress.at < long_ago;

    let on_threads = threads.iter().filter(|thread| thread.runs_steps).filter_map(|thread| {
        let span = thread.stack.iter().rfind(|span| span.is_step())?;
        Some(OpenStep { span, started: span.ticks, thread: Some(thread) })
    });
    // There may be very many tasks, so they are looked through only when something is amiss.
    let as_tasks = tasks.iter().take(if is_silent { usize::MAX } else { 0 }).filter(|task| task.span.is_step());
    let as_tasks =
        as_tasks.filter_map(|task| Some(OpenStep { span: &task.span, started: task.started?, thread: None }));
    let open_step = on_threads.chain(as_tasks).min_by_key(|step| step.started);
    let (is_in_step, old_step) = (open_step.is_some(), open_step.filter(|step| step.started < long_ago));
    if old_step.is_none() && !is_silent {
        return None;
    }

    let mut waiting = watchdog.progress.waiting();
    // A stall does not begin anew when its first clients give up and others take their place.
    if let Some(stall) = current.filter(|_| waiting.count > 0) {
        waiting.since = waiting.since.min(stall.since);
    }
    let stall = |kind, since, step: &str, number, thread: Option<&Thread>, span: Option<&OpenSpan>| {
        let innermost = thread.and_then(|thread| thread.stack.last()).or(span);
        let stall = stall_in(kind, since, thread.map_or(0, |thread| thread.tid), innermost);
        Stall { step: step.to_owned(), number, requests: waiting.count, ..stall }
    };
    if let Some(OpenStep { span, started, thread }) = old_step {
        let state = span.as_step.as_ref()?;
        // An engine may wait for work inside a step, and that wait is no stall once the work has come either.
        let since = match state.batch.size {
            0 if watchdog.progress.has_requests => started.max(waiting.since),
            0 => started,
            _ => started.max(state.first_arrival),
        };
        let (kind, work) = watchdog.limits.kind_of(span)?;
        // Members that have phases tell whether it takes in a prompt.
        let limit = limit(watchdog, kind, work, (state.batch.tokens == 0).then_some(&waiting));
        let (step, number) = (name(span.site, &span.fields), step_number(span.site, &span.fields).unwrap_or(0));
        return (now.saturating_sub(since) > limit)
            .then(|| (stall(StallKind::InStep, since, step, number, thread, Some(span)), span.is_hanging));
    }
    let (since, limit) =
        (watchdog.progress.at.max(waiting.since), limit(watchdog, last.kind, last.work, Some(&waiting)));
    let (kind, since) = if last.end.at.saturating_sub(since) > limit {
        (StallKind::NoProgress, since)
    } else if !is_in_step && now.saturating_sub(since.max(last.end.at)) > limit {
        (StallKind::BetweenSteps, since.max(last.end.at))
    } else {
        return None;
    };
    let thread = threads.iter().filter(|thread| thread.runs_steps).max_by_key(|thread| thread.gaps.began());
    Some((stall(kind, since, &watchdog.limits.steps[last.kind].name, last.end.number, thread, None), false))
}

/// In ticks. The longest prompt among `waiting` may be what the engine is busy with.
fn limit(watchdog: &Watchdog, kind: usize, work: Work, waiting: Option<&Waiting>) -> u64 {
    let judge = &watchdog.limits.steps[kind].judge;
    let prefill_tokens = work.prefill_tokens.max(waiting.map_or(0, |waiting| waiting.longest_prompt));
    watchdog.limits.ticks_of_ns(judge.stall_ns(work).max(judge.stall_ns(Work { prefill_tokens, ..work })))
}

/// One that has no step and no requests.
pub(super) fn stall_in(kind: StallKind, since: u64, tid: u32, span: Option<&OpenSpan>) -> Stall {
    let (file, line) = span.and_then(|span| Site::numbered(span.site)).map_or(("", 0), |site| site.location);
    Stall {
        kind,
        since,
        is_over: false,
        tid,
        step: String::new(),
        number: 0,
        requests: 0,
        span: span.map_or("", |span| name(span.site, &span.fields)).to_owned(),
        file: file.to_owned(),
        line,
    }
}
