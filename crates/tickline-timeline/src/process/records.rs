//! Takes each record of a capture, and ends what is left open.

use std::path::Path;

use tickline_format::fields::Value;
use tickline_format::{LossCause, Record, RequestEvent, RequestKey, SampleTimes, StackRecord, StallKind};

use super::omissions::Omitted;
use super::slice_builder::Derived;
use super::state::{State, Thread};
use crate::{Arrival, Interval, Lost, LostTo, Outcome, Sink, Summary, printable, stacks};

/// A reader's limit of memory does not count warnings, so they are kept small.
const MAX_WARNINGS: usize = 16;
const MAX_WARNING_BYTES: usize = 1024;

impl State {
    /// Returns `None` for a record that makes no sense where it stands.
    #[inline(always)]
    pub(crate) fn apply(&mut self, ticks: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        if let Record::Samples(stack, times) = record {
            self.add_samples(ticks, stack, times, sink);
            return Some(());
        }
        let at = self.clock.at(ticks);
        if self.is_plain { self.apply_plainly(at, record, sink) } else { self.apply_with_care(at, record, sink) }
    }

    #[inline(never)]
    fn add_samples<S: Sink>(&mut self, ticks: u64, stack: StackRecord, times: SampleTimes, sink: &mut S) {
        self.stacks.has_samples = true;
        if times.is_summary {
            return;
        }
        let time = stacks::interval(&self.clock, ticks, times);
        if S::DRAWS {
            self.stacks.draw(stack, times, time, &mut self.builder, sink);
        } else {
            let half = 500 * u64::from(times.period_us);
            let time = Interval { start: time.start.saturating_sub(half), end: time.end + half };
            sink.thread_state(&self.builder.process, stack.tid, stack.state, time);
        }
    }

    /// As `apply`, once damage has taken the begins of some spans. What speaks of those is passed over. A begin that makes no
    /// sense is not, since its end would then be taken for another span's.
    #[inline(never)]
    pub(crate) fn apply_after_damage(&mut self, ticks: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let is_needed = matches!(record, Record::Begin { .. } | Record::Switch(_));
        let is_applied = self.apply(ticks, record, sink).is_some();
        (is_applied || (!is_needed && self.exceeded_limit.is_none())).then_some(())
    }

    /// Also reckons with a limit of memory, and with what devices and other copies of the library do while a thread's spans
    /// are open.
    #[inline(never)]
    fn apply_with_care(&mut self, at: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        self.make_room_for(&record, at, sink)?;
        let (Record::Begin { .. } | Record::End { .. } | Record::Detach { .. } | Record::Suspend { .. }) = record
        else {
            return self.apply_rare(at, record, sink);
        };
        // The recorder's own counters belong to no thread.
        let Some((_, thread)) = &self.current else { return self.apply_plainly(at, record, sink) };
        let (tid, depth, waited) = (thread.tid, thread.stack.len(), thread.enqueued.total_by(at));
        if let Some(other_copies) = &mut self.other_copies {
            let (covered, step) = other_copies.reach(tid, at);
            if let Some(&innermost) = thread.stack.last() {
                self.open[innermost].cover(covered);
            }
            self.other_copys_step = step.filter(|_| thread.step.is_none());
        }
        if let Record::End { depth } = record {
            let span = *thread.stack.iter().nth_back(depth as usize)?;
            let ns = waited.saturating_sub(self.open[span].waited_before);
            if ns > 0
                && let Some(name) = thread.enqueued.longest_in(Interval { start: self.open[span].start, end: at })
            {
                self.open.details_mut(span).device_wait = Some((ns, name));
            }
        }
        self.apply_plainly(at, record, sink)?;
        self.other_copys_step = None;
        let stack = &self.current.as_ref()?.1.stack;
        if let Some(&begun) = stack.get(depth) {
            self.open[begun].waited_before = waited;
        }
        if let Some(other_copies) = &mut self.other_copies {
            other_copies.set_innermost(tid, stack.last().map(|&span| self.open[span].start));
        }
        Some(())
    }

    #[inline(always)]
    fn apply_plainly(&mut self, at: u64, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        // No common record holds anything to drop, and the compiler does not see that by itself.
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
            Record::Request(key, event @ RequestEvent::Tokens(_)) => {
                std::mem::forget(record);
                self.apply_to_request(key, event, at, sink);
                Some(())
            }
            record => self.apply_rare(at, record, sink),
        }
    }

    #[inline(always)]
    fn apply_to_request(&mut self, key: RequestKey, event: RequestEvent<'_>, at: u64, sink: &mut impl Sink) {
        self.events += u64::from(!matches!(event, RequestEvent::Named(_)));
        self.requests.apply(key, event, at, &mut self.builder, sink);
    }

    #[inline(never)]
    fn apply_rare<S: Sink>(&mut self, at: u64, record: Record<'_>, sink: &mut S) -> Option<()> {
        match record {
            Record::Site(number, site) => self.builder.describe(number, site)?,
            Record::Thread { number, tid, name } => {
                self.put_thread_back();
                let thread = self.threads.remove(&number);
                let new_thread =
                    || Thread { tid, track: self.builder.tracks.add_thread(tid, name), ..Thread::default() };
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
                self.builder.tracks.remove_thread(track);
            }
            Record::Context(context) => {
                let task = context.task.and_then(|task| self.task_id(task));
                let thread = &mut self.current.as_mut()?.1;
                thread.task = task;
                thread.step = context.step;
                thread.is_in_kept_step = context.is_kept;
            }
            Record::Fields(span, field) => self.open.amend(self.find(span)?, field),
            Record::Members(span, members) => self.add_members::<S>(self.find(span)?, members, at),
            Record::Detach { depth, task, waits } => self.detach::<S>(depth, task, waits)?,
            Record::Suspend { depth, task } => self.suspend::<S>(depth, task)?,
            Record::BeginPolled { task, site, fields } => self.begin_polled::<S>(task, site, fields, at)?,
            Record::Start { task, parent } => {
                self.start::<S>(task, parent.and_then(|parent| self.task_id(parent)), at)?
            }
            Record::Finish { task, busy, cancelled } => {
                let span = self.tasks.remove(task)?;
                if self.open[span].tracing().is_some() {
                    self.close(span, Some(at), sink);
                    return Some(());
                }
                let busy = self.open[span].is_future.then(|| self.clock.length(busy));
                self.end(span, at, if cancelled { Outcome::Cancelled } else { Outcome::Ended }, busy, sink);
            }
            Record::Create { task, site, fields } => self.create(task, site, fields, at)?,
            Record::Enter(task) => self.enter::<S>(task, at)?,
            Record::Exit(task) => self.exit::<S>(task, at)?,
            Record::Close(task) => {
                let span = self.tasks.get(task).filter(|&span| self.open[span].tracing().is_some())?;
                self.close(span, None, sink);
                self.tasks.remove(task);
            }
            Record::Request(key, event) => self.apply_to_request(key, event, at, sink),
            Record::RequestField(key, field) => self.requests.add_field(key, field, at, &mut self.builder, sink),
            Record::ArrivedEarlier { key, prompt_tokens, ago_ns } => {
                self.events += 1;
                let arrival = Arrival { at: at.saturating_sub(ago_ns), prompt_tokens };
                self.requests.arrive(key, arrival, &mut self.builder, sink);
            }
            Record::Warning { text, spoils_requests } => {
                self.has_spoilt_requests |= spoils_requests;
                let text = &text[..text.floor_char_boundary(MAX_WARNING_BYTES)];
                if self.warnings.len() < MAX_WARNINGS && !self.warnings.iter().any(|known| known == text) {
                    self.warnings.push(text.to_owned());
                }
            }
            Record::Loss(loss) => {
                let time = self.until(loss.since, at);
                let to = match loss.cause {
                    LossCause::RingsFull => LostTo::RingsFull,
                    LossCause::TooManyOpen => LostTo::TooManyOpen,
                    LossCause::DeviceBehind => LostTo::DeviceBehind,
                    LossCause::DeviceCapturing => LostTo::DeviceCapturing,
                    LossCause::DeviceFailed => LostTo::DeviceFailed,
                    LossCause::WriteFailed => LostTo::WriteFailed,
                    LossCause::ChildCannotWrite => LostTo::ChildCannotWrite,
                };
                if matches!(to, LostTo::RingsFull | LostTo::WriteFailed) {
                    self.requests.spoil(time);
                }
                self.lose(Lost { to, events: loss.events, details: loss.details, since: time.start }, time, sink);
            }
            Record::Usage(span, usage) => self.open.details_mut(self.find(span)?).usage = Some(usage),
            Record::Verdict { span, is_slow, is_kept } => {
                let span = self.find(span)?;
                self.open[span].is_slow = is_slow;
                self.open[span].is_kept = is_kept;
            }
            Record::Incident { cause, since } => {
                self.builder.note(Derived::Incident, &[Value::Text(cause)], self.until(since, at), sink)
            }
            Record::Stall(stall) => {
                let time = self.until(stall.since, at);
                // The others are marked as incidents.
                if stall.kind == StallKind::EventLoop {
                    self.builder.note(Derived::BlockedLoop, &[Value::Unsigned(stall.tid.into())], time, sink);
                }
                sink.stall(&self.builder.process, &stall, time);
            }
            Record::Paused { since } => {
                self.requests.spoil(self.until(since, at));
                self.builder.note(Derived::Pause, &[], self.until(since, at), sink);
            }
            Record::CaptureEnd => self.has_ended = true,
            Record::Launch { span, stream, ticket } => self.launch::<S>(span, stream, ticket, at)?,
            Record::Ran { .. } | Record::DeviceClock { .. } | Record::HasTransfers => {}
            Record::Text(number, text) if S::DRAWS => self.stacks.add_text(number, text),
            Record::Frame(number, frame) if S::DRAWS => self.stacks.add_frame(number, frame),
            Record::Text(..) | Record::Frame(..) | Record::Samples(..) => {}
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

    /// Ends what a thread has open, innermost first.
    fn cut_thread_off<S: Sink>(&mut self, mut thread: Thread, at: u64, sink: &mut S) {
        loop {
            if let Some(entered) = thread.entered.pop_if(|entered| entered.spans_outside >= thread.stack.len()) {
                self.leave::<S>(entered, at);
            } else if let Some(span) = thread.stack.pop() {
                self.cut_off(span, at, sink);
            } else {
                return;
            }
        }
    }

    #[inline(never)]
    fn cut_off(&mut self, span: usize, at: u64, sink: &mut impl Sink) {
        if self.open[span].tracing().is_some() {
            self.close(span, Some(at), sink);
        } else {
            self.end(span, at, Outcome::Unfinished, None, sink);
        }
    }

    /// Ends all that is open as unfinished, at the latest time that the recording speaks of.
    pub(crate) fn cut_all_off(&mut self, sink: &mut impl Sink) {
        let now = self.clock.now();
        self.put_thread_back();
        let mut threads: Vec<_> = self.threads.drain().collect();
        threads.sort_unstable_by_key(|&(number, _)| number);
        for (number, thread) in threads {
            // It may go on after a gap.
            self.threads.insert(number, Thread { tid: thread.tid, track: thread.track, ..Thread::default() });
            self.cut_thread_off(thread, now, sink);
        }
        let mut tasks = self.tasks.clear();
        tasks.sort_unstable_by_key(|&span| (self.open[span as usize].start, self.open[span as usize].serial));
        for span in tasks.into_iter().rev() {
            self.cut_off(span as usize, now, sink);
        }
        self.requests.cut_all_off(now, &mut self.builder, sink);
        self.stacks.end_stale(u64::MAX, &mut self.builder, sink);
    }

    /// Says what there was no room for, on the timeline and in the summary. `path` is that of the capture.
    pub(crate) fn report_omissions(&mut self, path: &Path, sink: &mut impl Sink, summary: &mut Summary) {
        for omission in std::mem::take(&mut self.builder.omissions).0 {
            let cause = omission.describe(self.limits.requests);
            let values = [Value::Unsigned(omission.count), Value::Text(&cause)];
            self.builder.note(Derived::Omission, &values, omission.time, sink);
            summary.warnings.push(format!("{}: {cause}", path.display()));
            if omission.what == Omitted::Requests {
                summary.requests_cut_off += omission.count;
            }
        }
    }

    /// Passes on what the process said that it could not record. Several processes may have said the same.
    pub(crate) fn report_warnings(&mut self, summary: &mut Summary) {
        summary.has_spoilt_requests |= self.has_spoilt_requests;
        for warning in std::mem::take(&mut self.warnings) {
            summary.warn_once(printable(&warning).into_owned());
        }
    }

    pub(crate) fn lose(&mut self, lost: Lost, time: Interval, sink: &mut impl Sink) {
        if lost.to != LostTo::ChildCannotWrite {
            self.events = self.events.saturating_add(lost.events);
        }
        lost.add_to(&mut self.lost);
        let cause = lost.to.to_string();
        let values = [Value::Unsigned(lost.events), Value::Unsigned(lost.details), Value::Text(&cause)];
        self.builder.note(Derived::Loss, &values, time, sink);
    }
}
