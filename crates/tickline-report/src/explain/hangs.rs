//! Engines that had work and made no progress, and which of several processes stopped first.

use std::collections::BTreeMap;

use tickline_format::{SiteKind, Stall, StallKind, ThreadState};
use tickline_judge::{Judge, MIN_STALL_NS};
use tickline_timeline::{Interval, Slice};

use super::Known;
use super::finding::{Cause, Finding, count_of, merge, millis};
use super::measures::lies_in;
use super::stacks::{Diagnosis, Subject, Window};
use crate::labels::place;
use crate::names::{is_collective, location};
use crate::steps::Step;

const MAX_HANGS: usize = 4096;
/// A step in which a recording ends has hung at this multiple of its time, and after so long. The first steps may load a model.
const UNFINISHED_FACTOR: f64 = 10.0;
const MIN_UNFINISHED_NS: f64 = 500e6;
const MIN_FIRST_UNFINISHED_NS: f64 = 60e9;
/// Ranks that wait for each other stop within so long.
const TOGETHER_NS: u64 = 300_000_000;
/// A process with under this share of another's samples was not running. A summary spreads its samples over five seconds or more,
/// so a short stop leaves it most of them.
const FROZEN_SHARE: f64 = 0.75;

pub(super) struct Hang {
    pub(super) process: usize,
    pub(super) time: Interval,
    stall: Stall,
}

#[derive(Default)]
pub(super) struct Hangs {
    /// By process and start.
    all: BTreeMap<(usize, u64), Hang>,
    /// By process and thread, the first span that was given as unfinished, which is the innermost.
    innermost: BTreeMap<(usize, u32), (String, String, u32)>,
}

/// Of the stalls of processes that wait for each other, the place of the one that the others wait for, if that can be told. It
/// is in no collective, or is behind in its steps.
pub fn stopped_first(stalls: &[&Stall]) -> Option<usize> {
    let position = |stall: &Stall| (is_collective(&stall.span), stall.number, stall.kind == StallKind::InStep);
    let (first, least) =
        stalls.iter().map(|stall| position(stall)).enumerate().min_by_key(|&(_, position)| position)?;
    (stalls.iter().filter(|stall| position(stall) == least).count() == 1).then_some(first)
}

impl Hangs {
    pub(super) fn add(&mut self, process: usize, stall: &Stall, time: Interval) {
        if self.all.len() < MAX_HANGS || self.all.contains_key(&(process, stall.since)) {
            self.all.insert((process, stall.since), Hang { process, time, stall: stall.clone() });
        }
    }

    #[cold]
    pub(super) fn add_unfinished_span(&mut self, slice: &Slice<'_>) {
        if slice.site.kind == SiteKind::Span && self.innermost.len() < MAX_HANGS {
            let span = || (slice.name().to_owned(), slice.site.file.clone(), slice.site.line);
            self.innermost.entry((slice.process.index, slice.thread)).or_insert_with(span);
        }
    }

    /// A process may be killed before it has noticed its hang, and earlier releases noticed none.
    #[cold]
    pub(super) fn add_unfinished_step(&mut self, step: &Step, name: &str, judge: Option<&Judge>, may_be_idle: bool) {
        let (span, file, line) = self.innermost.remove(&(step.process, step.thread)).unwrap_or_default();
        let mut noticed = self.all.values_mut().filter(|hang| hang.process == step.process && !hang.stall.is_over);
        if let Some(hang) = noticed.find(|hang| hang.time.touches(step.time)) {
            hang.time.end = hang.time.end.max(step.time.end);
            return;
        }
        let limit = match judge.and_then(|judge| judge.limit_ns(step.amount)) {
            Some(ns) => MIN_UNFINISHED_NS.max(UNFINISHED_FACTOR * ns),
            None => MIN_FIRST_UNFINISHED_NS,
        };
        if step.time.duration() as f64 > limit && !may_be_idle {
            let (kind, since, tid, number) = (StallKind::InStep, step.time.start, step.thread, step.number);
            let requests = step.batch.size.into();
            let stall =
                Stall { kind, since, is_over: false, tid, step: name.to_owned(), number, requests, span, file, line };
            self.add(step.process, &stall, step.time);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Hang> {
        self.all.values()
    }

    /// The hangs of several processes at one time are one.
    pub(super) fn together(&self) -> Vec<Vec<&Hang>> {
        let mut hangs: Vec<_> = self.iter().collect();
        hangs.sort_by_key(|hang| hang.time.start);
        let mut groups = Vec::<Vec<&Hang>>::new();
        for hang in hangs {
            let is_beside = |first: &Hang| lies_in(hang.time, first.time) || lies_in(first.time, hang.time);
            match groups
                .last_mut()
                .filter(|group| is_beside(group[0]) && group.iter().all(|it| it.process != hang.process))
            {
                Some(group) => group.push(hang),
                None => groups.push(vec![hang]),
            }
        }
        groups
    }
}

impl Hang {
    fn window(&self) -> Window {
        Window { process: self.process, thread: self.stall.tid, time: self.time }
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::whole(self.window())
    }
}

/// The processes that ran steps until shortly before the others hung, ran none during that, and noticed nothing.
pub(super) fn silent_processes(group: &[&Hang], known: &Known<'_>) -> Vec<Window> {
    let time = group[0].time;
    let before = Interval { start: time.start.saturating_sub(MIN_STALL_NS as u64), end: time.start + TOGETHER_NS };
    let during = Interval { start: before.end, end: time.end.saturating_sub(TOGETHER_NS).max(before.end) };
    let engines = known.gathered.engines.iter().enumerate();
    engines
        .filter(|(_, engine)| engine.steps.within(before) > 0.0 && engine.steps.within(during) < 1.0)
        .filter(|(process, _)| group.iter().all(|hang| hang.process != *process))
        .map(|(process, engine)| Window { process, thread: engine.thread, time })
        .collect()
}

/// What the recording shows of a silent process, the surest sign of guilt first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Silence {
    /// Its recording ends.
    Gone,
    /// Its sampler stood still too.
    Frozen,
    /// It may be stuck between two steps, with no request to show that it has work.
    NoStep,
}

/// The silent process that the others waited for. The rest may only have been given no more work.
fn silent_process(group: &[&Hang], known: &Known<'_>) -> Option<(Window, Silence)> {
    let time = group[0].time;
    let around = Interval { start: time.start.saturating_sub(TOGETHER_NS), end: time.start + TOGETHER_NS };
    let usual_rounds = known.samples.rounds_in(&group[0].window()) as f64;
    let judge = |window: Window| {
        let (capture, _) = known.labels.timeline.captures().nth(window.process)?;
        let steps = known.gathered.engines[window.process].steps.within(around);
        let is_sampled = known.samples.rounds(window.process) > 0;
        let silence = if capture.time().end < time.start + 2 * TOGETHER_NS {
            Silence::Gone
        } else if is_sampled && (known.samples.rounds_in(&window) as f64) < FROZEN_SHARE * usual_rounds {
            Silence::Frozen
        } else {
            Silence::NoStep
        };
        // The others go on without a frozen one until the queue to it is full.
        (silence == Silence::Frozen || steps > 0.0).then_some((window, silence, steps))
    };
    let judged = silent_processes(group, known).into_iter().filter_map(judge);
    judged.min_by(|a, b| a.1.cmp(&b.1).then(a.2.total_cmp(&b.2))).map(|(window, silence, _)| (window, silence))
}

pub(super) fn findings(known: &Known<'_>) -> Vec<Finding> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for group in known.gathered.hangs.together() {
        let finding = explain(&group, known);
        alike.entry((finding.process.clone(), finding.span.clone(), group[0].stall.is_over)).or_default().push(finding);
    }
    alike.into_values().filter_map(|findings| merge(findings, "hangs were like this one")).collect()
}

fn explain(group: &[&Hang], known @ Known { labels, .. }: &Known<'_>) -> Finding {
    let first = stopped_first(&Vec::from_iter(group.iter().map(|hang| &hang.stall)));
    // Of a scheduler and the worker that it waits for, the worker began its step later.
    let hang @ Hang { process, time, stall } = group[first.unwrap_or(group.len() - 1)];
    let silent = silent_process(group, known);
    let own = Diagnosis::new(&[&hang.subject()], known.samples);
    let doing = |diagnosis: Option<&Diagnosis>| {
        let diagnosis = diagnosis?;
        let state = match diagnosis.compiler {
            Some(compiler) => format!("compiling with {compiler}"),
            None => diagnosis.wait().unwrap_or(ThreadState::Running).words().to_owned(),
        };
        Some(format!("{state}{}.{}", diagnosis.place()?, diagnosis.suspect().unwrap_or_default()))
    };

    let who = if labels.timeline.process_count() > 1 { labels.process(*process) } else { "the engine".to_owned() };
    let span_location = location(&stall.file, stall.line);
    let span = Some(&stall.span).filter(|&span| !span.is_empty() && *span != stall.step);
    let mut text = format!(
        "At {}, {who} {}{}{}.",
        labels.clock(time.start),
        stall.words(&millis(time.duration() as f64)),
        span.map_or(String::new(), |span| format!(", in {}", place(span, &span_location))),
        if stall.is_over { String::new() } else { format!(", and had not recovered by {}", labels.clock(time.end)) },
    );
    let mut blamed = (*process, own);
    if let Some((window, silence)) = silent {
        let diagnosis = Diagnosis::new(&[&Subject::whole(window)], known.samples);
        let how = match (silence, doing(diagnosis.as_ref())) {
            (Silence::Gone, _) => "its recording ends there, so it was stopped or killed.".to_owned(),
            (Silence::Frozen, _) => "the whole process stood still, as under SIGSTOP or a debugger.".to_owned(),
            (Silence::NoStep, Some(doing)) => format!("it began no further step, and was {doing}"),
            (Silence::NoStep, None) => "it began no further step.".to_owned(),
        };
        text += &format!(" {} stopped first: {how}", labels.process(window.process));
        blamed = (window.process, diagnosis);
    } else {
        text.extend(doing(blamed.1.as_ref()).map(|doing| format!(" Its thread was {doing}")));
        text.extend(first.filter(|_| group.len() > 1).map(|_| " It stopped first, and the others waited for it."));
    }

    let whole = group.iter().fold(*time, |whole, hang| whole.and(hang.time));
    let command = known.command_for(*process, Interval { end: time.end.min(time.start + 5_000_000_000), ..*time });
    let mut finding = Finding::new(Cause::Hang, time.duration() as f64, text, command).at(blamed.0, whole, labels);
    finding.step = Some(stall.number);
    finding.span = span.cloned();
    finding.location = Some(span_location).filter(|location| !location.is_empty());
    if let Some(diagnosis) = &blamed.1 {
        diagnosis.add_to(&mut finding, true);
    }
    if group.len() > 1 {
        let others = group.iter().filter(|other| other.process != *process);
        let names: Vec<_> = others.map(|other| labels.process(other.process)).take(8).collect();
        finding.evidence.push(format!(
            "{} stood still too: {}.",
            count_of(group.len() as u64 - 1, "other rank"),
            names.join(", ")
        ));
    }
    finding
}
