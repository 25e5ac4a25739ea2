//! Pairs each end with its begin, and each span with its parents.

use tickline_format::{SiteKind, StepRef};

use super::devices::Launcher;
use super::omissions::Omitted;
use super::open::{Open, SpanId};
use super::other_copies::Step;
use super::slice_builder::SliceBuilder;
use super::state::State;
use crate::tracks::{Drawn, Place};
use crate::{Interval, Outcome, Sample, Sink, Slice};

/// A slice as it is under a step of another copy, which may have left its inside out. Steps and transfers are always given.
#[inline]
fn under<'a>(step: Option<&Step>, slice: Slice<'a>) -> Option<Slice<'a>> {
    match step {
        Some(step) if !matches!(slice.site.kind, SiteKind::Step | SiteKind::Transfer) => (!step.is_thinned())
            .then_some(Slice {
                step: Some(step.step),
                step_process: step.process,
                is_in_kept_step: !step.is_sampled,
                ..slice
            }),
        _ => Some(slice),
    }
}

/// What lies around something that begins on the current thread.
#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    pub(super) track: usize,
    pub(super) parents: [Option<SpanId>; 2],
    pub(super) task: Option<SpanId>,
    pub(super) step: Option<StepRef>,
    pub(super) is_away_from_step: bool,
}

/// How a span has ended.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) time: Interval,
    pub(super) drawn: Drawn,
    pub(super) outcome: Outcome,
    pub(super) busy_ns: Option<u64>,
}

impl State {
    #[inline(always)]
    pub(super) fn surroundings<S: Sink>(&self) -> Option<Surroundings> {
        let thread = &self.current.as_ref()?.1;
        let (task, step) = (thread.task, thread.step);
        let mut around =
            Surroundings { track: thread.track, parents: [None, task], task, step, is_away_from_step: step.is_some() };
        if let Some(&index) = thread.stack.last() {
            let outer = &self.open[index];
            around.parents = [self.open.id(index), task.filter(|_| outer.task != task)];
            if S::DRAWS {
                around.track = outer.place.map_or(thread.track, |place| place.track);
                around.is_away_from_step = step
                    .is_some_and(|step| outer.step != Some(step) && outer.site != SliceBuilder::site_index(step.site));
            }
        }
        if let Some(entered) = thread.entered.last().filter(|entered| entered.spans_outside >= thread.stack.len()) {
            self.surround_with(entered, &mut around);
        }
        Some(around)
    }

    #[inline(always)]
    pub(super) fn begin<S: Sink>(&mut self, site: u32, fields: &[u8], at: u64, sink: &mut S) -> Option<()> {
        let site = SliceBuilder::site_index(site);
        let kind = self.builder.site(site)?.kind;
        if !kind.has_duration() {
            return self.moment(site, fields, at, sink);
        }
        let around = self.surroundings::<S>()?;
        let span = self.add(site, fields, at, around);
        // A step's own keys may be among the program's too.
        self.open[span].is_amended |= kind == SiteKind::Step
            && self.builder.site(site)?.keys.iter().skip(2).any(|key| key == "step" || key == "sampled");
        // The inside of a slow step is written late, when its thread may have begun something else.
        let parents = around.parents.map(|parent| parent.filter(|parent| self.open[parent.index()].start <= at));
        self.enter_parents(span, parents, at);
        self.place_on_thread::<S>(span, around.track);
        self.current.as_mut()?.1.stack.push(span);
        Some(())
    }

    /// Puts a span into the table, and nowhere else yet.
    #[inline(always)]
    pub(super) fn add(&mut self, site: usize, fields: &[u8], at: u64, around: Surroundings) -> usize {
        let span = self.open.add(fields);
        let thread = self.current.as_ref().map(|(_, thread)| thread);
        let open = &mut self.open[span];
        open.site = site;
        open.thread = thread.map_or(0, |thread| thread.tid);
        open.step = around.step;
        open.task = around.task;
        open.place = None;
        open.is_in_kept_step = thread.is_some_and(|thread| thread.is_in_kept_step);
        open.is_away_from_step = around.is_away_from_step;
        open.is_amended = self.restating_after.is_some();
        open.is_future = false;
        open.is_partial = false;
        open.is_slow = false;
        open.is_kept = false;
        if !self.is_plain {
            open.other_copys_step = self.other_copys_step.clone();
        }
        self.set_start(span, at);
        self.events += u64::from(!self.open[span].is_partial);
        span
    }

    #[inline]
    pub(super) fn set_start(&mut self, span: usize, at: u64) {
        let open = &mut self.open[span];
        open.start = at;
        open.open_children = 0;
        open.covered = 0;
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
            Some(if S::DRAWS { self.builder.tracks.open(track, span, start) } else { Place { track, start } });
    }

    #[inline(never)]
    fn moment<S: Sink>(&mut self, site_index: usize, fields: &[u8], at: u64, sink: &mut S) -> Option<()> {
        self.events += 1;
        let time = Interval::moment(at);
        let site = self.builder.site(site_index)?;
        if site.kind == SiteKind::Counter {
            let (name, mut values) = site.split_name(fields);
            if let Some(value) = values.next()?.1.as_f64().filter(|value| value.is_finite()) {
                if self.limits.bytes.is_none() || self.tally.admits_counter(name, self.limits.counter_bytes) {
                    sink.sample(&Sample { process: &self.builder.process, name, at, value });
                } else {
                    self.builder.omissions.add(Omitted::CounterSamples, 1, time);
                }
                return Some(());
            }
        }
        let Surroundings { track, step, is_away_from_step, .. } = self.surroundings::<S>()?;
        let drawn = if S::DRAWS { self.builder.tracks.moment(track, at) } else { Drawn { track, time, depth: 0 } };
        let plain = self.builder.slice(site_index, fields, time, drawn)?;
        let thread = self.current.as_ref()?.1.tid;
        let slice = Slice { outcome: Outcome::Moment, thread, step, is_away_from_step, ..plain };
        if let Some(slice) = under(self.other_copys_step.as_deref(), slice) {
            sink.slice(&slice);
        }
        Some(())
    }

    pub(super) fn add_members<S: Sink>(&mut self, span: usize, members: &[u8], at: u64) {
        let Open { site, start, .. } = self.open[span];
        let details = self.open.details_mut(span);
        let is_whole_so_far = details.listed == details.batch.size;
        self.requests.add_members::<S>(members, &mut details.batch, self.builder.is_step(site).then_some((start, at)));
        if S::DRAWS && is_whole_so_far && details.members().len() + members.len() <= self.limits.member_bytes {
            details.listed = details.batch.size;
            self.open.add_members(span, members);
        }
    }

    #[inline(always)]
    pub(super) fn enter_parents(&mut self, span: usize, parents: [Option<SpanId>; 2], at: u64) {
        self.open[span].parents = parents;
        for id in parents {
            if let Some(id) = id
                && self.open.is_open(id)
            {
                let parent = &mut self.open[id.index()];
                parent.open_children += 1;
                if parent.open_children == 1 {
                    parent.covered_since = at.max(parent.start);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn leave_parents(&mut self, span: usize, at: u64) {
        for id in std::mem::take(&mut self.open[span].parents) {
            if let Some(id) = id
                && self.open.is_open(id)
                && let parent @ Open { open_children: 1.., .. } = &mut self.open[id.index()]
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
        self.leave_parents(span, time.end);
        // A future that was never polled has no place, and leaves no slice.
        if let Some(place) = self.open[span].place {
            let drawn = self.draw::<S>(span, place, time);
            self.give(span, End { time, drawn, outcome, busy_ns }, sink);
        }
        self.open.remove(span);
    }

    /// Two cores' counters may differ by a little, so an end can seem to come before its begin.
    #[inline]
    pub(super) fn time_until(&self, span: usize, at: u64) -> Interval {
        Interval { start: self.open[span].start, end: at.max(self.open[span].start) }
    }

    #[inline(always)]
    pub(super) fn draw<S: Sink>(&mut self, span: usize, place: Place, time: Interval) -> Drawn {
        if S::DRAWS { self.builder.tracks.close(span, place, time) } else { Drawn { track: 0, time, depth: 0 } }
    }

    /// Hands a span to the sink as a slice.
    #[inline(always)]
    pub(super) fn give<S: Sink>(&mut self, span: usize, end: End, sink: &mut S) {
        let open = &self.open[span];
        if open.details().is_some() || open.other_copys_step.is_some() {
            self.give_with_details(span, end, sink);
        } else if let Some(slice) = self.plain_slice(open, end) {
            sink.slice(&slice);
        }
    }

    #[inline(always)]
    fn plain_slice<'a>(&'a self, open: &'a Open, End { time, drawn, outcome, busy_ns }: End) -> Option<Slice<'a>> {
        let still_covered = if open.open_children > 0 { time.end.saturating_sub(open.covered_since) } else { 0 };
        Some(Slice {
            self_ns: time.duration().saturating_sub(open.covered).saturating_sub(still_covered),
            busy_ns: busy_ns.map(|busy| busy.min(time.duration())),
            outcome: if open.is_partial { Outcome::Unfinished } else { outcome },
            step: open.step,
            is_in_kept_step: open.is_in_kept_step,
            is_away_from_step: open.is_away_from_step,
            is_amended: open.is_amended,
            is_slow: open.is_slow,
            is_kept: open.is_kept,
            thread: open.thread,
            ..self.builder.slice(open.site, open.fields(), time, drawn)?
        })
    }

    #[inline(never)]
    fn give_with_details<S: Sink>(&mut self, span: usize, end: End, sink: &mut S) {
        let open = &self.open[span];
        let (change, is_abridged) = match open.details() {
            Some(details) if details.listed > 0 => {
                let may_abridge = !open.is_slow && details.listed == details.batch.size;
                self.batches.add((open.site, end.drawn.track), details.members(), may_abridge)
            }
            _ => Default::default(),
        };
        let Some(mut slice) = self.plain_slice(open, end) else { return };
        if let Some(details) = open.details() {
            slice.usage = details.usage.as_ref();
            slice.batch = details.batch;
            slice.device_wait = details.device_wait.as_ref().map(|(ns, name)| (*ns, &**name));
            slice.members = details.members();
            slice.batch_change = is_abridged.then_some(&change);
            slice.ids = Some(&self.requests);
        }
        let Some(slice) = under(open.other_copys_step.as_deref(), slice) else {
            self.give_launched(span, end.time.end, None, sink);
            return;
        };
        sink.slice(&slice);
        let launcher = Launcher::of(&slice);
        if let Some(details) = open.details() {
            self.requests.link(details.members(), &change.joined, launcher.anchor, sink);
        }
        self.give_launched(span, end.time.end, Some(launcher), sink);
    }
}
