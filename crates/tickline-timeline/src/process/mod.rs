//! The records of one process to its slices.

mod canvas;
mod devices;
mod launches;
mod neighbours;
mod requests;
mod spans;
mod tasks;
mod visits;

use canvas::{Canvas, Derived};
use foldhash::HashMap;
use neighbours::Neighbours;
pub(crate) use requests::Names;
use requests::Requests;
use spans::{Link, Open};
use tickline_format::fields::{self, Value};
use tickline_format::{LossCause, MAX_TASKS, Reading, Record, SpanRef, StepRef};
use visits::Visit;

use crate::clock::Clock;
use crate::{Capture, Interval, Lost, LostTo, Outcome, Process, Sink};

/// The most bytes of members that one span keeps, which is some 100,000 of them.
const MAX_MEMBER_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Thread {
    tid: u32,
    track: usize,
    /// Its open spans, outermost first.
    stack: Vec<usize>,
    /// The `tracing` spans that it is inside, outermost first.
    visits: Vec<Visit>,
    task: Option<Link>,
    step: Option<StepRef>,
    is_in_kept_step: bool,
    enqueued: devices::Enqueued,
}

/// The open span that has each task number.
#[derive(Default)]
struct Tasks(Vec<Option<std::num::NonZero<u32>>>);

impl Tasks {
    #[inline]
    fn get(&self, task: u32) -> Option<usize> {
        Some((*self.0.get(task as usize)?)?.get() as usize - 1)
    }

    /// Returns `None` if the number is taken or too high.
    #[inline]
    fn insert(&mut self, task: u32, span: usize) -> Option<()> {
        let slot = crate::entry(&mut self.0, Some(task as usize).filter(|&task| task < MAX_TASKS)?);
        slot.is_none().then(|| *slot = (span as u32 + 1).try_into().ok())
    }

    #[inline]
    fn remove(&mut self, task: u32) -> Option<usize> {
        self.get(task).inspect(|_| self.0[task as usize] = None)
    }
}

pub(crate) struct State {
    pub(crate) clock: Clock,
    /// What was met or reported as lost, counted as the recorder counts it.
    pub(crate) events: u64,
    pub(crate) lost: Vec<Lost>,
    pub(crate) has_ended: bool,
    /// While restated spans are read: those that began before this time have been cut off once already.
    pub(crate) restating_after: Option<u64>,
    canvas: Canvas,
    requests: Requests,
    open: Vec<Open>,
    unused: Vec<usize>,
    last_serial: u64,
    /// The current thread is out of `threads`, so that reaching it costs nothing.
    current: Option<(u32, Thread)>,
    threads: HashMap<u32, Thread>,
    tasks: Tasks,
    /// It has had no launch, and has no `neighbours`.
    is_plain: bool,
    launches: launches::Launches,
    /// By stream, when the last work that was given ends.
    stream_ends: HashMap<u32, u64>,
    /// Set if the process has other copies of the library.
    neighbours: Option<Box<Neighbours>>,
    /// The step of such a copy that covers what is beginning.
    lent_step: Option<std::rc::Rc<neighbours::Step>>,
}

impl State {
    pub(crate) fn new(process: Process, capture: &Capture) -> Self {
        let (clock, placement) = (capture.clock(), &capture.placement);
        let neighbours = placement.shared.is_some().then(|| Neighbours::new(&placement.neighbours, clock.clone()));
        Self {
            is_plain: neighbours.is_none(),
            launches: launches::Launches::new(&capture.segments),
            stream_ends: HashMap::default(),
            neighbours: neighbours.map(Box::new),
            lent_step: None,
            clock,
            events: 0,
            lost: Vec::new(),
            has_ended: false,
            restating_after: None,
            canvas: Canvas::new(process, placement.copy),
            requests: Requests::default(),
            open: Vec::new(),
            unused: Vec::new(),
            last_serial: 0,
            current: None,
            threads: HashMap::default(),
            tasks: Tasks::default(),
        }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.canvas.process
    }

    pub(crate) fn begin_chunk(&mut self, reading: Reading) {
        self.clock.learn(reading);
        self.neighbours.iter_mut().for_each(|neighbours| neighbours.read_ahead(self.clock.now()));
    }

    /// Returns `None` for a record that makes no sense where it stands.
    #[inline(always)]
    pub(crate) fn apply(&mut self, ticks: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let at = self.clock.at(ticks);
        if self.is_plain { self.apply_plainly(at, record, sink) } else { self.apply_beside_others(at, record, sink) }
    }

    /// Also reckons with what devices and other copies of the library do while a thread's spans are open.
    #[inline(never)]
    fn apply_beside_others(&mut self, at: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let (Record::Begin { .. } | Record::End { .. } | Record::Detach { .. } | Record::Suspend { .. }) = record
        else {
            return self.apply_rare(at, record, sink);
        };
        // The recorder's own counters belong to no thread.
        let Some((_, thread)) = &self.current else { return self.apply_plainly(at, record, sink) };
        let (tid, depth, waited) = (thread.tid, thread.stack.len(), thread.enqueued.total_by(at));
        if let Some(neighbours) = &mut self.neighbours {
            let (covered, step) = neighbours.reach(tid, at);
            thread.stack.last().inspect(|&&span| self.open[span].cover(covered));
            self.lent_step = step.filter(|_| thread.step.is_none());
        }
        if let Record::End { depth } = record {
            let open = &mut self.open[*thread.stack.iter().nth_back(depth as usize)?];
            let ns = waited.saturating_sub(open.waited_before);
            let longest = (ns > 0).then(|| thread.enqueued.longest_in(Interval { start: open.start, end: at }));
            open.device_wait = longest.flatten().map(|name| (ns, name));
        }
        self.apply_plainly(at, record, sink)?;
        self.lent_step = None;
        let stack = &self.current.as_ref()?.1.stack;
        stack.get(depth).inspect(|&&begun| self.open[begun].waited_before = waited);
        let innermost = stack.last().map(|&span| self.open[span].start);
        self.neighbours.iter_mut().for_each(|neighbours| neighbours.set_innermost(tid, innermost));
        Some(())
    }

    #[inline(always)]
    fn apply_plainly(&mut self, at: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        // Neither common record holds anything to drop, and the compiler does not see that by itself.
        match record {
            Record::Begin { site, fields } => {
                std::mem::forget(record);
                self.begin(site, fields, at, sink)
            }
            Record::End { depth } => {
                std::mem::forget(record);
                let span = self.take_from_thread(depth)?;
                self.end(span, at, Outcome::Ended, None, sink);
                Some(())
            }
            record => self.apply_rare(at, record, sink),
        }
    }

    #[inline(never)]
    fn apply_rare<S: Sink>(&mut self, at: u64, record: Record<'_>, sink: &mut S) -> Option<()> {
        match record {
            Record::Site(number, site) => self.canvas.describe(number, *site)?,
            Record::Thread { number, tid, name } => {
                self.put_thread_back();
                let thread = self.threads.remove(&number);
                let new_thread =
                    || Thread { tid, track: self.canvas.tracks.add_thread(tid, name), ..Thread::default() };
                self.current = Some((number, thread.unwrap_or_else(new_thread)));
            }
            Record::Switch(number) => {
                self.put_thread_back();
                self.current = Some(self.threads.remove_entry(&number)?);
            }
            Record::ThreadExit => {
                let (_, thread) = self.current.take()?;
                let track = thread.track;
                self.cut_thread_off(thread, at, sink);
                self.canvas.tracks.remove_thread(track);
            }
            Record::Context(context) => {
                let task = context.task.and_then(|task| self.task_link(task));
                let thread = &mut self.current.as_mut()?.1;
                (thread.task, thread.step, thread.is_in_kept_step) = (task, context.step, context.is_kept);
            }
            Record::Fields(span, field) => {
                let span = self.find(span)?;
                self.open[span].is_amended = true;
                fields::update(&mut self.open[span].fields, field);
            }
            Record::Members(span, members) => {
                let span = self.find(span)?;
                let open = &mut self.open[span];
                self.requests.named_in_batch::<S>(
                    members,
                    &mut open.batch,
                    self.canvas.is_step(open.site).then_some((open.start, at)),
                );
                if S::DRAWS && open.members.len() + members.len() <= MAX_MEMBER_BYTES {
                    open.members.extend_from_slice(members);
                }
            }
            Record::Detach { depth, task, waits } => self.detach::<S>(depth, task, waits)?,
            Record::Suspend { depth, task } => self.suspend::<S>(depth, task)?,
            Record::BeginPolled { task, site, fields } => self.begin_polled::<S>(task, site, fields, at)?,
            Record::Start { task, parent } => {
                self.start::<S>(task, parent.and_then(|parent| self.task_link(parent)), at)?
            }
            Record::Finish { task, busy, cancelled } => {
                let span = self.tasks.remove(task)?;
                if self.close(span, Some(at), sink).is_some() {
                    return Some(());
                }
                let busy = self.open[span].is_future.then(|| self.clock.length(busy));
                self.end(span, at, if cancelled { Outcome::Cancelled } else { Outcome::Ended }, busy, sink);
            }
            Record::Create { task, site, fields } => self.create(task, site, fields, at)?,
            Record::Enter(task) => self.enter::<S>(task, at)?,
            Record::Exit(task) => self.exit::<S>(task, at)?,
            Record::Close(task) => {
                self.close(self.tasks.get(task)?, None, sink)?;
                self.tasks.remove(task);
            }
            Record::Request(key, event) => self.events += self.requests.apply(key, event, at, &mut self.canvas, sink),
            Record::Loss(loss) => {
                let time = self.until(loss.since, at);
                let to = match loss.cause {
                    LossCause::RingsFull => LostTo::RingsFull,
                    LossCause::TooManyOpen => LostTo::TooManyOpen,
                    LossCause::DeviceBehind => LostTo::DeviceBehind,
                    LossCause::DeviceCapturing => LostTo::DeviceCapturing,
                    LossCause::DeviceFailed => LostTo::DeviceFailed,
                };
                if to == LostTo::RingsFull {
                    self.requests.spoil(time);
                }
                self.lose(Lost { to, events: loss.events, details: loss.details }, time, sink);
            }
            Record::Usage(span, usage) => {
                let span = self.find(span)?;
                (self.open[span].usage, self.open[span].has_usage) = (usage, true);
            }
            Record::Verdict { span, is_slow, is_kept } => {
                let span = self.find(span)?;
                (self.open[span].is_slow, self.open[span].is_kept) = (is_slow, is_kept);
            }
            Record::Incident { cause, since } => {
                self.canvas.note(Derived::Incident, &[Value::Text(cause)], self.until(since, at), sink)
            }
            Record::Paused { since } => {
                self.requests.spoil(self.until(since, at));
                self.canvas.note(Derived::Pause, &[], self.until(since, at), sink);
            }
            Record::CaptureEnd => self.has_ended = true,
            Record::Launch { span, stream, ticket } => self.launch::<S>(span, stream, ticket, at)?,
            Record::Ran { .. } | Record::DeviceClock { .. } | Record::HasTransfers => {}
            Record::Label(_) | Record::Begin { .. } | Record::End { .. } => {}
        }
        Some(())
    }

    fn until(&self, since_ticks: u64, end: u64) -> Interval {
        Interval { start: self.clock.at(since_ticks).min(end), end }
    }

    fn put_thread_back(&mut self) {
        if let Some((number, thread)) = self.current.take() {
            self.threads.insert(number, thread);
        }
    }

    fn find(&self, span: SpanRef) -> Option<usize> {
        match span {
            SpanRef::Depth(depth) => self.current.as_ref()?.1.stack.iter().nth_back(depth as usize).copied(),
            SpanRef::Task(task) => self.tasks.get(task),
        }
    }

    #[inline(always)]
    fn take_from_thread(&mut self, depth: u32) -> Option<usize> {
        let stack = &mut self.current.as_mut()?.1.stack;
        if depth == 0 { stack.pop() } else { Some(stack.remove(stack.len().checked_sub(depth as usize + 1)?)) }
    }

    /// Ends what a thread has open, innermost first.
    fn cut_thread_off<S: Sink>(&mut self, mut thread: Thread, at: u64, sink: &mut S) {
        loop {
            if let Some(visit) = thread.visits.pop_if(|visit| visit.spans_outside >= thread.stack.len()) {
                self.end_visit::<S>(visit, at);
            } else if let Some(span) = thread.stack.pop() {
                self.cut_off(span, at, sink);
            } else {
                return;
            }
        }
    }

    #[inline(never)]
    fn cut_off(&mut self, span: usize, at: u64, sink: &mut impl Sink) {
        if self.close(span, Some(at), sink).is_none() {
            self.end(span, at, Outcome::Unfinished, None, sink);
        }
    }

    /// Ends all that is open as unfinished, at the latest time that the recording speaks of.
    pub(crate) fn cut_all_off(&mut self, sink: &mut impl Sink) {
        let now = self.clock.now();
        self.put_thread_back();
        let mut threads: Vec<_> = self.threads.drain().collect();
        threads.sort_unstable_by_key(|&(number, _)| number);
        // Their tracks stay, as they may go on after a gap.
        threads.into_iter().for_each(|(_, thread)| self.cut_thread_off(thread, now, sink));
        let mut tasks: Vec<usize> = self.tasks.0.drain(..).flatten().map(|span| span.get() as usize - 1).collect();
        tasks.sort_unstable_by_key(|&span| (self.open[span].start, self.open[span].serial));
        tasks.into_iter().rev().for_each(|span| self.cut_off(span, now, sink));
        self.requests.cut_off(0, now, &mut self.canvas, sink);
    }

    pub(crate) fn lose(&mut self, lost: Lost, time: Interval, sink: &mut impl Sink) {
        self.events = self.events.saturating_add(lost.events);
        lost.add_to(&mut self.lost);
        let cause = lost.to.to_string();
        let values = [Value::Unsigned(lost.events), Value::Unsigned(lost.details), Value::Text(&cause)];
        self.canvas.note(Derived::Loss, &values, time, sink);
    }
}
