//! Pairs each end with its begin, and each span with its parents.

use std::rc::Rc;

use tickline_format::{SiteKind, StepRef, Usage};

use super::State;
use super::canvas::Canvas;
use super::devices::Launched;
use super::neighbours::Step;
use super::visits::Visited;
use crate::tracks::{Drawn, Place};
use crate::{Batch, Interval, Outcome, Sample, Sink, Slice};

/// Names an open span, and no later one that takes its place in the table.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Link {
    pub(super) index: usize,
    pub(super) serial: std::num::NonZero<u64>,
}

#[derive(Default)]
pub(super) struct Open {
    /// 0 once it has ended.
    pub(super) serial: u64,
    pub(super) site: usize,
    pub(super) fields: Vec<u8>,
    pub(super) members: Vec<u8>,
    thread: u32,
    pub(super) batch: Batch,
    pub(super) launched: Option<Box<Launched>>,
    /// What `Enqueued::total_by` gave at its begin.
    pub(super) waited_before: u64,
    /// As in its slice.
    pub(super) device_wait: Option<(u64, Rc<str>)>,
    pub(super) is_amended: bool,
    pub(super) start: u64,
    /// `None` until its future is polled, or it is entered.
    pub(super) place: Option<Place>,
    pub(super) is_future: bool,
    pub(super) is_slow: bool,
    pub(super) is_kept: bool,
    pub(super) has_usage: bool,
    pub(super) usage: Usage,
    /// Set for a span of `tracing`.
    pub(super) visited: Option<Box<Visited>>,
    /// Its begin is before a gap in the recording.
    is_partial: bool,
    pub(super) step: Option<StepRef>,
    is_in_kept_step: bool,
    /// A step of another copy of the library, where this copy has none.
    lent_step: Option<Rc<Step>>,
    pub(super) is_away_from_step: bool,
    /// The future that was being polled when it began.
    pub(super) task: Option<Link>,
    /// The spans whose self time it is not: the one around it on its thread, and its future.
    pub(super) parents: [Option<Link>; 2],
    open_children: u32,
    covered_since: u64,
    covered: u64,
}

impl Open {
    /// Takes time out of its self time, unless a child is doing so already.
    pub(super) fn cover(&mut self, ns: u64) {
        self.covered = self.covered.saturating_add(if self.open_children == 0 { ns } else { 0 });
    }
}

/// A slice as it is under a step of another copy, which may have left its inside out. Steps and transfers are always given.
#[cold]
fn under<'a>(step: &Step, slice: Slice<'a>) -> Option<Slice<'a>> {
    let (step_process, is_in_kept_step) = (step.process, !step.is_sampled);
    match slice.site.kind {
        SiteKind::Step | SiteKind::Transfer => Some(slice),
        _ => (!step.is_thinned()).then_some(Slice { step: Some(step.step), step_process, is_in_kept_step, ..slice }),
    }
}

/// What lies around something that begins on the current thread.
#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    pub(super) track: usize,
    pub(super) parents: [Option<Link>; 2],
    pub(super) task: Option<Link>,
    pub(super) step: Option<StepRef>,
    pub(super) is_away_from_step: bool,
}

impl State {
    #[inline(always)]
    pub(super) fn link(&self, index: usize) -> Option<Link> {
        Some(Link { index, serial: self.open[index].serial.try_into().ok()? })
    }

    #[inline(always)]
    pub(super) fn is_open(&self, link: Link) -> bool {
        self.open[link.index].serial == link.serial.get()
    }

    pub(super) fn task_link(&self, task: u32) -> Option<Link> {
        self.link(self.tasks.get(task)?)
    }

    #[inline(always)]
    pub(super) fn surroundings<S: Sink>(&self) -> Option<Surroundings> {
        let thread = &self.current.as_ref()?.1;
        let (task, step) = (thread.task, thread.step);
        let mut around =
            Surroundings { track: thread.track, parents: [None, task], task, step, is_away_from_step: step.is_some() };
        if let Some(&index) = thread.stack.last() {
            let outer = &self.open[index];
            around.parents = [self.link(index), task.filter(|_| outer.task != task)];
            if S::DRAWS {
                around.track = outer.place.map_or(thread.track, |place| place.track);
                around.is_away_from_step =
                    step.is_some_and(|step| outer.step != Some(step) && outer.site != Canvas::site_index(step.site));
            }
        }
        if let Some(visit) = thread.visits.last().filter(|visit| visit.spans_outside >= thread.stack.len()) {
            self.see_visit(visit, &mut around);
        }
        Some(around)
    }

    #[inline(always)]
    pub(super) fn begin<S: Sink>(&mut self, site: u32, fields: &[u8], at: u64, sink: &mut S) -> Option<()> {
        let site = Canvas::site_index(site);
        let kind = self.canvas.site(site)?.kind;
        if !kind.has_duration() {
            return self.moment(site, fields, at, sink);
        }
        let around = self.surroundings::<S>()?;
        let span = self.add(site, fields, at, around);
        // A step's own keys may be among the program's too.
        self.open[span].is_amended |= kind == SiteKind::Step
            && self.canvas.site(site)?.keys.iter().skip(2).any(|key| key == "step" || key == "sampled");
        // The inside of a slow step is written late, when its thread may have begun something else.
        let parents = around.parents.map(|parent| parent.filter(|parent| self.open[parent.index].start <= at));
        self.enter_parents(span, parents, at);
        self.place_on_thread::<S>(span, around.track);
        self.current.as_mut()?.1.stack.push(span);
        Some(())
    }

    /// Puts a span into the table, and nowhere else yet.
    #[inline(always)]
    pub(super) fn add(&mut self, site: usize, fields: &[u8], at: u64, around: Surroundings) -> usize {
        let span = self.unused.pop().unwrap_or_else(|| {
            self.open.push(Open::default());
            self.open.len() - 1
        });
        self.last_serial += 1;
        let open = &mut self.open[span];
        (open.thread, open.is_in_kept_step) =
            self.current.as_ref().map_or((0, false), |(_, it)| (it.tid, it.is_in_kept_step));
        if !self.is_plain {
            (open.lent_step, open.launched, open.device_wait) = (self.lent_step.clone(), None, None);
        }
        open.batch = Batch::default();
        open.fields.clear();
        open.members.clear();
        if !fields.is_empty() {
            open.fields.extend_from_slice(fields);
        }
        (open.serial, open.site, open.step, open.task) = (self.last_serial, site, around.step, around.task);
        (open.is_future, open.is_partial, open.is_away_from_step) = (false, false, around.is_away_from_step);
        (open.is_slow, open.is_kept, open.has_usage) = (false, false, false);
        (open.place, open.is_amended) = (None, self.restating_after.is_some());
        self.set_start(span, at);
        self.events += u64::from(!self.open[span].is_partial);
        span
    }

    #[inline(always)]
    pub(super) fn set_start(&mut self, span: usize, at: u64) {
        let open = &mut self.open[span];
        (open.start, open.open_children, open.covered) = (at, 0, 0);
        if let Some(cut_off) = self.restating_after {
            open.is_partial = at <= cut_off;
            open.start = at.max(cut_off);
            // What it did before this segment is unknown, so none of that counts as its own time.
            open.covered = self.clock.now().saturating_sub(open.start);
        }
    }

    #[inline(always)]
    pub(super) fn place_on_thread<S: Sink>(&mut self, span: usize, track: usize) {
        let start = self.open[span].start;
        self.open[span].place =
            Some(if S::DRAWS { self.canvas.tracks.open(track, span, start) } else { Place { track, start } });
    }

    #[inline(never)]
    fn moment<S: Sink>(&mut self, site_index: usize, fields: &[u8], at: u64, sink: &mut S) -> Option<()> {
        self.events += 1;
        let site = self.canvas.site(site_index)?;
        if site.kind == SiteKind::Counter {
            let (name, mut values) = site.split_name(fields);
            if let Some(value) = values.next()?.1.as_f64().filter(|value| value.is_finite()) {
                sink.sample(&Sample { process: &self.canvas.process, name, at, value });
                return Some(());
            }
        }
        let Surroundings { track, step, is_away_from_step, .. } = self.surroundings::<S>()?;
        let time = Interval { start: at, end: at };
        let drawn = if S::DRAWS { self.canvas.tracks.moment(track, at) } else { Drawn { track, time, depth: 0 } };
        let plain = self.canvas.slice(site_index, fields, time, drawn)?;
        let slice = Slice { outcome: Outcome::Moment, step, is_away_from_step, ..plain };
        self.lent_step.as_ref().map_or(Some(slice), |step| under(step, slice)).inspect(|slice| sink.slice(slice));
        Some(())
    }

    #[inline(always)]
    pub(super) fn enter_parents(&mut self, span: usize, parents: [Option<Link>; 2], at: u64) {
        self.open[span].parents = parents;
        for link in parents {
            if let Some(link) = link
                && self.is_open(link)
            {
                let parent = &mut self.open[link.index];
                parent.open_children += 1;
                if parent.open_children == 1 {
                    parent.covered_since = at.max(parent.start);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn leave_parents(&mut self, span: usize, at: u64) {
        for link in std::mem::take(&mut self.open[span].parents) {
            if let Some(link) = link
                && self.is_open(link)
                && let parent @ Open { open_children: 1.., .. } = &mut self.open[link.index]
            {
                parent.open_children -= 1;
                if parent.open_children == 0 {
                    parent.covered = parent.covered.saturating_add(at.saturating_sub(parent.covered_since));
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn end<S: Sink>(&mut self, span: usize, at: u64, outcome: Outcome, busy_ns: Option<u64>, sink: &mut S) {
        let time = self.time_until(span, at);
        let drawn = self.open[span].place.map(|place| self.draw::<S>(span, place, time));
        self.emit(span, time, drawn, outcome, busy_ns, sink);
    }

    /// Two cores' counters may differ by a little, so an end can seem to come before its begin.
    #[inline(always)]
    pub(super) fn time_until(&self, span: usize, at: u64) -> Interval {
        Interval { start: self.open[span].start, end: at.max(self.open[span].start) }
    }

    #[inline(always)]
    pub(super) fn draw<S: Sink>(&mut self, span: usize, place: Place, time: Interval) -> Drawn {
        if S::DRAWS { self.canvas.tracks.close(span, place, time) } else { Drawn { track: 0, time, depth: 0 } }
    }

    /// Takes a span out of the table. One that was never drawn, like a future that was never polled, leaves no slice.
    #[inline(always)]
    pub(super) fn emit<S: Sink>(
        &mut self,
        span: usize,
        time: Interval,
        drawn: Option<Drawn>,
        outcome: Outcome,
        busy_ns: Option<u64>,
        sink: &mut S,
    ) {
        self.leave_parents(span, time.end);
        self.open[span].serial = 0;
        self.unused.push(span);
        let open = &self.open[span];
        let Some(plain) = drawn.and_then(|drawn| self.canvas.slice(open.site, &open.fields, time, drawn)) else {
            return;
        };
        let still_covered = if open.open_children > 0 { time.end.saturating_sub(open.covered_since) } else { 0 };
        let slice = Slice {
            self_ns: time.duration().saturating_sub(open.covered).saturating_sub(still_covered),
            busy_ns: busy_ns.map(|busy| busy.min(time.duration())),
            outcome: if open.is_partial { Outcome::Unfinished } else { outcome },
            step: open.step,
            is_in_kept_step: open.is_in_kept_step,
            is_away_from_step: open.is_away_from_step,
            is_amended: open.is_amended,
            is_slow: open.is_slow,
            is_kept: open.is_kept,
            usage: open.has_usage.then_some(&open.usage),
            thread: open.thread,
            batch: open.batch,
            device_wait: open.device_wait.as_ref().map(|(ns, name)| (*ns, &**name)),
            members: &open.members,
            names: Some(&self.requests.names),
            ..plain
        };
        if self.is_plain {
            sink.slice(&slice);
            if S::DRAWS && !open.members.is_empty() {
                self.requests.served(&open.members, slice.anchor(), sink);
            }
            return;
        }
        let lent = open.lent_step.as_ref().map_or(Some(slice), |step| under(step, slice));
        let Some(slice) = lent else {
            // Its work has a place on a lane already.
            self.give_launched(span, (slice.anchor(), time.end), (None, 0, false), &mut Nowhere);
            return;
        };
        sink.slice(&slice);
        let (anchor, step) = (slice.anchor(), (slice.step, slice.step_process, slice.is_in_kept_step));
        self.requests.served(&self.open[span].members, anchor, sink);
        self.give_launched(span, (anchor, time.end), step, sink);
    }
}

struct Nowhere;

impl Sink for Nowhere {
    fn slice(&mut self, _: &Slice<'_>) {}
}
