//! The records of one process to its slices: pairs each end with its begin, and each span with its parents.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tickline_format::fields::{self, Value};
use tickline_format::{LossCause, MAX_SITES, Record, Site, SiteKind, SpanRef, StepRef};

use crate::clock::Clock;
use crate::tracks::{Family, Place, Tracks};
use crate::{Interval, Lost, LostTo, Outcome, Process, Sample, Sink, Slice};

/// The sites of derived slices come before those of the recording.
const LOSS_SITE: usize = 0;
const DERIVED_SITES: usize = 1;

/// Names an open span, and no later one that takes its place in the table.
#[derive(Clone, Copy, PartialEq)]
struct Link {
    index: usize,
    serial: u64,
}

#[derive(Default)]
struct Open {
    /// 0 once it has ended.
    serial: u64,
    site: usize,
    fields: Vec<u8>,
    is_amended: bool,
    start: u64,
    /// `None` while it waits for its future's first poll.
    place: Option<Place>,
    is_future: bool,
    /// Its begin is before a gap in the recording.
    is_partial: bool,
    step: Option<StepRef>,
    is_away_from_step: bool,
    /// The future that was being polled when it began.
    task: Option<Link>,
    /// The spans whose self time it is not: the one around it on its thread, and its future.
    parents: [Option<Link>; 2],
    open_children: u32,
    covered_since: u64,
    covered: u64,
}

#[derive(Default)]
struct Thread {
    track: usize,
    stack: Vec<usize>,
    task: Option<Link>,
    step: Option<StepRef>,
}

pub(crate) struct Spans {
    pub(crate) process: Process,
    pub(crate) clock: Clock,
    /// Spans, events and samples that were met or reported as lost.
    pub(crate) events: u64,
    pub(crate) lost: Vec<Lost>,
    pub(crate) has_ended: bool,
    /// While restated spans are read: those that began before this time have been cut off once already.
    pub(crate) restating_after: Option<u64>,
    sites: Vec<Option<Site>>,
    tracks: Tracks,
    open: Vec<Open>,
    unused: Vec<usize>,
    last_serial: u64,
    /// The current thread is out of `threads`, so that reaching it costs nothing.
    current: Option<(u32, Thread)>,
    threads: HashMap<u32, Thread>,
    tasks: HashMap<u32, usize>,
}

impl Spans {
    pub(crate) fn new(process: Process, clock: Clock) -> Self {
        let keys = ["events", "details", "cause"].map(String::from).to_vec();
        let (name, domain) = (Some("lost".to_owned()), "tickline".to_owned());
        let loss_site = Site { kind: SiteKind::Span, name, domain, file: String::new(), line: 0, keys };
        Self {
            process,
            clock,
            events: 0,
            lost: Vec::new(),
            has_ended: false,
            restating_after: None,
            sites: vec![Some(loss_site)],
            tracks: Tracks::default(),
            open: Vec::new(),
            unused: Vec::new(),
            last_serial: 0,
            current: None,
            threads: HashMap::default(),
            tasks: HashMap::default(),
        }
    }

    /// Returns `None` for a record that makes no sense where it stands.
    #[inline(always)]
    pub(crate) fn apply(&mut self, ticks: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let at = self.clock.at(ticks);
        match record {
            Record::Begin { site, fields } => self.begin(site as usize + DERIVED_SITES, fields, at, sink),
            Record::End { depth } => {
                let span = self.take_from_thread(depth)?;
                self.end(span, at, Outcome::Ended, None, sink);
                Some(())
            }
            record => self.apply_rare(at, record, sink),
        }
    }

    #[inline(never)]
    fn apply_rare(&mut self, at: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        match record {
            Record::Site(number, site) => {
                let index = Some(number as usize).filter(|&number| number < MAX_SITES)? + DERIVED_SITES;
                self.sites.resize_with(self.sites.len().max(index + 1), || None);
                self.sites[index].get_or_insert(*site);
            }
            Record::Thread { number, tid, name } => {
                self.put_thread_back();
                let thread = self.threads.remove(&number);
                let new_thread = || Thread { track: self.tracks.add_thread(tid, name), ..Thread::default() };
                self.current = Some((number, thread.unwrap_or_else(new_thread)));
            }
            Record::Switch(number) => {
                self.put_thread_back();
                self.current = Some(self.threads.remove_entry(&number)?);
            }
            Record::ThreadExit => {
                let (_, thread) = self.current.take()?;
                self.end_thread(thread, at, sink);
            }
            Record::Context(context) => {
                let task = context.task.and_then(|task| self.task_link(task));
                let thread = &mut self.current.as_mut()?.1;
                (thread.task, thread.step) = (task, context.step);
            }
            Record::Fields(span, field) => {
                let span = match span {
                    SpanRef::Depth(depth) => *self.current.as_ref()?.1.stack.iter().nth_back(depth as usize)?,
                    SpanRef::Task(task) => *self.tasks.get(&task)?,
                };
                self.open[span].is_amended = true;
                fields::update(&mut self.open[span].fields, field);
            }
            Record::Detach { depth, task, waits } => {
                let span = self.take_from_thread(depth).filter(|_| !self.tasks.contains_key(&task))?;
                self.tasks.insert(task, span);
                let Open { place, start, .. } = &mut self.open[span];
                let (place, start) = (place.take()?, *start);
                self.tracks.withdraw(span, place);
                self.leave_parents(span, start);
                (self.open[span].is_future, self.open[span].task) = (waits, None);
                if !waits {
                    self.place_task(span, None);
                }
            }
            Record::Start { task, parent } => {
                let span = self.tasks.get(&task).copied().filter(|&span| self.open[span].place.is_none())?;
                let parent = parent.and_then(|parent| self.task_link(parent));
                self.set_start(span, at);
                self.enter_parents(span, [None, parent]);
                self.place_task(span, parent);
            }
            Record::Finish { task, busy, cancelled } => {
                let span = self.tasks.remove(&task)?;
                let busy = self.open[span].is_future.then(|| self.clock.length(busy));
                self.end(span, at, if cancelled { Outcome::Cancelled } else { Outcome::Ended }, busy, sink);
            }
            Record::Loss(loss) => {
                let to = match loss.cause {
                    LossCause::RingsFull => LostTo::RingsFull,
                    LossCause::TooManyOpen => LostTo::TooManyOpen,
                };
                let time = Interval { start: self.clock.at(loss.since).min(at), end: at };
                self.lose(Lost { to, events: loss.events, details: loss.details }, time, sink);
            }
            Record::CaptureEnd => self.has_ended = true,
            Record::Label(_) | Record::Begin { .. } | Record::End { .. } => {}
        }
        Some(())
    }

    fn put_thread_back(&mut self) {
        self.threads.extend(self.current.take());
    }

    #[inline(always)]
    fn take_from_thread(&mut self, depth: u32) -> Option<usize> {
        let stack = &mut self.current.as_mut()?.1.stack;
        if depth == 0 { stack.pop() } else { Some(stack.remove(stack.len().checked_sub(depth as usize + 1)?)) }
    }

    #[inline(always)]
    fn link(&self, index: usize) -> Link {
        Link { index, serial: self.open[index].serial }
    }

    fn task_link(&self, task: u32) -> Option<Link> {
        self.tasks.get(&task).map(|&span| self.link(span))
    }

    #[inline(always)]
    fn begin(&mut self, site_index: usize, fields: &[u8], at: u64, sink: &mut impl Sink) -> Option<()> {
        let kind = self.sites.get(site_index)?.as_ref()?.kind;
        let thread = &self.current.as_ref()?.1;
        let (task, step) = (thread.task, thread.step);
        let outer = thread.stack.last().map(|&outer| (self.link(outer), &self.open[outer]));
        let track = outer.and_then(|(_, outer)| outer.place).map_or(thread.track, |place| place.track);
        let is_inside =
            |outer: &Open| outer.step == step || step.is_some_and(|it| it.site as usize + DERIVED_SITES == outer.site);
        let is_away_from_step = step.is_some() && !outer.is_some_and(|(_, outer)| is_inside(outer));
        let parents = [outer.map(|(link, _)| link), task.filter(|_| outer.is_none_or(|(_, outer)| outer.task != task))];
        self.events += 1;
        if !kind.has_duration() {
            return self.moment(site_index, fields, at, track, is_away_from_step, sink);
        }

        let span = self.unused.pop().unwrap_or_else(|| {
            self.open.push(Open::default());
            self.open.len() - 1
        });
        self.last_serial += 1;
        let open = &mut self.open[span];
        open.fields.clear();
        if !fields.is_empty() {
            open.fields.extend_from_slice(fields);
        }
        (open.serial, open.site, open.step, open.task) = (self.last_serial, site_index, step, task);
        (open.is_future, open.is_partial, open.is_away_from_step) = (false, false, is_away_from_step);
        open.is_amended = kind == SiteKind::Step || self.restating_after.is_some();
        self.set_start(span, at);
        if self.open[span].is_partial {
            self.events -= 1;
        }
        self.enter_parents(span, parents);
        self.open[span].place = Some(self.tracks.open(track, span, self.open[span].start));
        self.current.as_mut()?.1.stack.push(span);
        Some(())
    }

    #[inline(always)]
    fn set_start(&mut self, span: usize, at: u64) {
        let open = &mut self.open[span];
        (open.start, open.open_children, open.covered) = (at, 0, 0);
        if let Some(cut_off) = self.restating_after {
            open.is_partial = at <= cut_off;
            open.start = if open.is_partial { cut_off } else { at };
            // What it did before this segment is unknown, so none of that counts as its own time.
            open.covered = self.clock.now().saturating_sub(open.start);
        }
    }

    fn moment(
        &mut self,
        site_index: usize,
        fields: &[u8],
        at: u64,
        track: usize,
        is_away_from_step: bool,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let site = self.sites[site_index].as_ref()?;
        if site.kind == SiteKind::Counter {
            let (name, mut values) = site.split_name(fields);
            if let Some(value) = values.next()?.1.as_f64().filter(|value| value.is_finite()) {
                sink.sample(&Sample { process: &self.process, name, at, value });
                return Some(());
            }
        }
        let drawn = self.tracks.moment(track, at);
        let plain = self.slice(site_index, fields, track, Interval { start: at, end: at }, drawn)?;
        sink.slice(&Slice {
            outcome: Outcome::Moment,
            step: self.current.as_ref()?.1.step,
            is_away_from_step,
            ..plain
        });
        Some(())
    }

    #[inline(always)]
    fn slice<'a>(
        &'a self,
        site_index: usize,
        fields: &'a [u8],
        track: usize,
        time: Interval,
        drawn: Interval,
    ) -> Option<Slice<'a>> {
        Some(Slice {
            process: &self.process,
            track: &self.tracks[track],
            site: self.sites[site_index].as_ref()?,
            site_index,
            time,
            drawn,
            self_ns: time.duration(),
            busy_ns: None,
            outcome: Outcome::Ended,
            step: None,
            is_away_from_step: false,
            is_derived: site_index < DERIVED_SITES,
            fields,
            is_amended: false,
        })
    }

    /// Under its parent if nothing else is, and otherwise on a lane of its own.
    fn place_task(&mut self, span: usize, parent: Option<Link>) {
        let Open { site, start, .. } = self.open[span];
        let parent = parent.and_then(|parent| Some((parent.index, self.open[parent.index].place?)));
        let under = parent.filter(|&(parent, place)| self.tracks.fits_under(parent, place, start));
        let place = match under {
            Some((_, place)) => self.tracks.open(place.track, span, start),
            None => {
                // Names that come at run time may be countless, so they share their lanes.
                let name = self.sites[site].as_ref().and_then(|site| site.name.as_deref()).unwrap_or("async");
                self.tracks.open_on_lane(Family::Named(FixedState::default().hash_one(name)), name, span, start)
            }
        };
        self.open[span].place = Some(place);
        self.open[span].is_away_from_step = self.open[span].step.is_some() && under.is_none();
    }

    #[inline(always)]
    fn enter_parents(&mut self, span: usize, parents: [Option<Link>; 2]) {
        self.open[span].parents = parents;
        let at = self.open[span].start;
        for link in parents.into_iter().flatten() {
            let parent = &mut self.open[link.index];
            if parent.serial == link.serial {
                parent.open_children += 1;
                if parent.open_children == 1 {
                    parent.covered_since = at;
                }
            }
        }
    }

    #[inline(always)]
    fn leave_parents(&mut self, span: usize, at: u64) {
        for link in std::mem::take(&mut self.open[span].parents).into_iter().flatten() {
            let parent = &mut self.open[link.index];
            if parent.serial == link.serial && parent.open_children > 0 {
                parent.open_children -= 1;
                if parent.open_children == 0 {
                    parent.covered = parent.covered.saturating_add(at.saturating_sub(parent.covered_since));
                }
            }
        }
    }

    /// A future that was never polled leaves no slice.
    #[inline(always)]
    fn end(&mut self, span: usize, at: u64, outcome: Outcome, busy_ns: Option<u64>, sink: &mut impl Sink) {
        // Two cores' counters may differ by a little.
        let time = Interval { start: self.open[span].start, end: at.max(self.open[span].start) };
        self.leave_parents(span, time.end);
        self.open[span].serial = 0;
        self.unused.push(span);
        let Some(place) = self.open[span].place else { return };
        let (track, drawn) = self.tracks.close(span, place, time);
        let open = &self.open[span];
        let still_covered = if open.open_children > 0 { time.end.saturating_sub(open.covered_since) } else { 0 };
        if let Some(plain) = self.slice(open.site, &open.fields, track, time, drawn) {
            sink.slice(&Slice {
                self_ns: time.duration().saturating_sub(open.covered).saturating_sub(still_covered),
                busy_ns: busy_ns.map(|busy| busy.min(time.duration())),
                outcome: if open.is_partial { Outcome::Unfinished } else { outcome },
                step: open.step,
                is_away_from_step: open.is_away_from_step,
                is_amended: open.is_amended,
                ..plain
            });
        }
    }

    #[inline(never)]
    fn cut_off(&mut self, span: usize, at: u64, sink: &mut impl Sink) {
        self.end(span, at, Outcome::Unfinished, None, sink);
    }

    fn end_thread(&mut self, thread: Thread, at: u64, sink: &mut impl Sink) {
        thread.stack.into_iter().rev().for_each(|span| self.cut_off(span, at, sink));
        self.tracks.remove_thread(thread.track);
    }

    /// Ends all that is open as unfinished, at the latest time that the recording speaks of.
    pub(crate) fn cut_all_off(&mut self, sink: &mut impl Sink) {
        let now = self.clock.now();
        self.put_thread_back();
        let mut threads: Vec<_> = self.threads.drain().collect();
        threads.sort_unstable_by_key(|&(number, _)| number);
        for (_, thread) in threads {
            // The track stays, as the thread may go on after a gap.
            thread.stack.into_iter().rev().for_each(|span| self.cut_off(span, now, sink));
        }
        let mut tasks: Vec<usize> = self.tasks.drain().map(|(_, span)| span).collect();
        tasks.sort_unstable_by_key(|&span| (self.open[span].place.map(|place| place.start), self.open[span].serial));
        tasks.into_iter().rev().for_each(|span| self.cut_off(span, now, sink));
    }

    pub(crate) fn lose(&mut self, lost: Lost, time: Interval, sink: &mut impl Sink) {
        self.events = self.events.saturating_add(lost.events);
        lost.add_to(&mut self.lost);
        let mut values = Vec::new();
        for value in [Value::Unsigned(lost.events), Value::Unsigned(lost.details), Value::Text(&lost.to.to_string())] {
            fields::push(&mut values, value);
        }
        let (track, drawn) = self.tracks.whole(Family::Losses, "lost events", time);
        self.slice(LOSS_SITE, &values, track, time, drawn).inspect(|slice| sink.slice(slice));
    }
}

impl Lost {
    /// Keeps one total for each cause.
    pub(crate) fn add_to(self, totals: &mut Vec<Self>) {
        match totals.iter_mut().find(|total| total.to == self.to) {
            Some(total) => {
                total.events = total.events.saturating_add(self.events);
                total.details = total.details.saturating_add(self.details);
            }
            None => totals.push(self),
        }
    }
}
