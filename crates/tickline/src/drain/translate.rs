//! Turns the entries of rings into the records of a recording.
//!
//! An entry names a span by its id, and a record by its depth on its thread or by its task's number. An entry that names an
//! unknown span, such as one from before the capture, says nothing.

use std::collections::VecDeque;

use tickline_format::{
    Ending, Loss, LossCause, Member, Reading, Record, RequestEvent, RequestKey, SiteKind, SpanRef, Stall, StallKind,
    StepRef, Usage,
};

use super::chunk::ChunkBuilder;
use super::coroutines::{self, Coroutines};
use super::fast_path::{self, PlainSites, RunReader, Unread};
use super::open_spans::{OpenSpan, Origin, Room, StepState, Tasks};
use super::slow_limits::NO_LIMIT;
use super::stacks::Windows;
use super::stalls::stall_in;
use super::thread::Thread;
use super::watchdog::Watchdog;
use crate::record::entry::{Entry, Kind, take_words};
use crate::record::local::OWN_STACK;
use crate::record::site::Site;

/// The most spans that leave a thread at once.
const MAX_SUSPENDED: usize = 4096;

pub(super) struct Translator {
    pub(super) chunk: ChunkBuilder,
    pub(super) tasks: Tasks,
    pub(super) room: Room,
    pub(super) watchdog: Watchdog,
    /// The latest steps whose inside tail sampling has kept, newest first. It adds to them.
    pub(super) kept_steps: VecDeque<StepRef>,
    /// The steps that tail sampling has yet to hear of: each with `true` if it began, and `false` if it ended.
    pub(super) step_news: Vec<(StepRef, bool)>,
    pub(super) stack_windows: Windows,
    pub(super) plain_sites: PlainSites,
    runs: RunReader,
    coroutines: Coroutines,
    /// What found no room.
    refused: Option<Loss>,
    /// Which of a step's usage figures the system keeps.
    usage_offered: [bool; 5],
}

impl Translator {
    pub(super) fn new(reading: Reading, room: usize, usage_offered: [bool; 5]) -> Self {
        Self {
            chunk: ChunkBuilder::new(reading),
            tasks: Tasks::default(),
            room: Room::new(room),
            watchdog: Watchdog::default(),
            kept_steps: VecDeque::new(),
            step_news: Vec::new(),
            stack_windows: Windows::default(),
            plain_sites: PlainSites::default(),
            runs: RunReader::default(),
            coroutines: Coroutines::default(),
            refused: None,
            usage_offered,
        }
    }

    /// Writes the run that `unread` starts with, and returns its bytes.
    #[inline(never)]
    pub(super) fn write_run(&mut self, thread: &mut Thread, unread: Unread<'_>) -> usize {
        self.chunk.select_in_context(thread);
        // Records are about as long as their entries at most.
        let bytes = &unread.bytes[..unread.bytes.len().min(self.chunk.encoder.room())];
        let run = self.runs.read(Unread { bytes, ..unread }, &self.plain_sites, self.room.bytes());
        fast_path::encode(&bytes[..run.bytes], &mut self.chunk.encoder);
        self.chunk.events += run.events;
        for begin in self.runs.open(&run, unread) {
            let span = open_span(thread, &begin, NO_LIMIT);
            self.room.take(span.charge());
            thread.push(span);
        }
        run.bytes
    }

    pub(super) fn write(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let (ticks, small) = (entry.ticks, entry.small());
        match entry.kind {
            Kind::Begin | Kind::Step => self.begin(thread, entry),
            Kind::End => self.end(thread, entry.span(), ticks),
            Kind::Moment => {
                self.write_begin(thread, entry);
                self.plain_sites.add(small);
            }
            Kind::StepEnd => self.end_step(thread, entry),
            Kind::Field | Kind::TaskField => self.add_field(thread, entry),
            Kind::Members | Kind::TaskMembers => self.add_members(thread, entry),
            Kind::LoopBlocked => self.block_loop(thread, entry),
            Kind::Thread => thread.set_name(entry),
            Kind::Context => self.change_context(thread, entry),
            Kind::Detach => self.detach(thread, entry.span(), small != 0),
            Kind::BeginPolled => self.begin_polled(thread, entry),
            Kind::Start => self.start(thread, entry),
            Kind::Finish => {
                let ([id, busy], _) = entry.words();
                if let Some(task) = self.remove_task(id, Some(ticks)) {
                    self.chunk.push(ticks, &Record::Finish { task, busy, cancelled: small != 0 });
                }
            }
            Kind::Create => self.create(thread, entry),
            Kind::Enter => {
                if let Some(task) = self.tasks.get_mut(entry.span()) {
                    task.started.get_or_insert(ticks);
                    self.chunk.select_in_context(thread);
                    self.chunk.push(ticks, &Record::Enter(task.number));
                }
            }
            Kind::Exit => {
                if let Some(task) = self.tasks.get_mut(entry.span()) {
                    task.last_exit = ticks;
                    self.chunk.select(thread);
                    self.chunk.push(ticks, &Record::Exit(task.number));
                }
            }
            Kind::Close => thread.closed.extend(self.tasks.get(entry.span()).map(|task| task.span.id)),
            Kind::RequestName => {
                let ([key], id) = entry.words();
                self.chunk.push(ticks, &Record::Request(RequestKey(key), RequestEvent::Named(text(id))));
            }
            Kind::RequestState => self.request(entry, RequestEvent::State(text(entry.words::<1>().1))),
            Kind::RequestField => {
                let ([key], field) = entry.words();
                self.chunk.push(ticks, &Record::RequestField(RequestKey(key), field));
            }
            Kind::RequestArrived => self.arrive(entry),
            Kind::RequestTokens => self.request(entry, RequestEvent::Tokens(small.into())),
            Kind::RequestEnded => {
                let ending = [Ending::Finished, Ending::Cancelled, Ending::Failed][small as usize];
                self.request(entry, RequestEvent::Ended(ending));
            }
            Kind::Launch => {
                if let Some(depth) = thread.depth_of(entry.span()) {
                    self.chunk.select(thread);
                    self.chunk.describe(small);
                    let (span, ticket) = (SpanRef::Depth(depth), entry.span());
                    self.chunk.push(ticks, &Record::Launch { span, stream: small, ticket });
                }
            }
            Kind::Ran => {
                let ([ticket, start, end], _) = entry.words();
                self.chunk.push(ticks, &Record::Ran { ticket, time: (small != 0).then_some((start, end)) });
            }
            Kind::DeviceClock => {
                let ([device_ns, monotonic_ns, error_ns], _) = entry.words();
                self.chunk.describe(small);
                self.chunk.push(ticks, &Record::DeviceClock { stream: small, device_ns, monotonic_ns, error_ns });
            }
        }
    }

    #[inline]
    fn request(&mut self, entry: &Entry<'_>, event: RequestEvent<'_>) {
        let key = RequestKey(entry.words::<1>().0[0]);
        self.chunk.events += 1;
        self.chunk.push(entry.ticks, &Record::Request(key, event));
        if let Some(latency) = self.watchdog.progress.add(key, event, entry.ticks)
            && self.watchdog.judge_latency(&latency, entry.ticks, self.chunk.events)
        {
            self.stack_windows.add(latency.since..entry.ticks);
        }
    }

    fn add_members(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let ([id], members) = entry.words();
        let Some(reference) = self.refer_to(thread, id) else { return };
        self.chunk.push(entry.ticks, &Record::Members(reference, members));
        if let Some(step) = find_span(thread, &mut self.tasks, reference, id).and_then(|span| span.as_step.as_mut()) {
            for member in Member::list(members) {
                step.batch.add(member);
                let arrived = self.watchdog.progress.add_member(member, &mut step.served, entry.ticks);
                step.first_arrival = step.first_arrival.min(arrived);
            }
        }
    }

    #[cold]
    fn block_loop(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let ([since, task], _) = entry.words();
        // Each future around the one that blocked says so too, a moment later.
        if since < std::mem::replace(&mut thread.loop_blocked_until, entry.ticks) {
            return;
        }
        let stall = stall_in(StallKind::EventLoop, since, thread.tid, self.tasks.get(task).map(|task| &task.span));
        self.chunk.push(entry.ticks, &Record::Stall(Box::new(Stall { is_over: true, ..stall })));
        self.stack_windows.add(since..entry.ticks);
    }

    fn arrive(&mut self, entry: &Entry<'_>) {
        let prompt_tokens = entry.small().into();
        let Some(([key, ago_ns], _)) = take_words(entry.payload) else {
            return self.request(entry, RequestEvent::Arrived(prompt_tokens));
        };
        self.chunk.events += 1;
        self.chunk.push(entry.ticks, &Record::ArrivedEarlier { key: RequestKey(key), prompt_tokens, ago_ns });
        let ago = self.watchdog.limits.ticks_of_ns(ago_ns as f64);
        self.watchdog.progress.arrive(RequestKey(key), entry.small(), entry.ticks, ago);
    }

    /// How a record names an open span. If it is on `thread`, that becomes the current one.
    fn refer_to(&mut self, thread: &mut Thread, id: u64) -> Option<SpanRef> {
        let Some(depth) = thread.depth_of(id) else { return self.tasks.number(id).map(SpanRef::Task) };
        self.chunk.select(thread);
        Some(SpanRef::Depth(depth))
    }

    /// Charges the span that an entry begins to the budget, or counts it as lost.
    #[inline]
    fn admit(&mut self, thread: &Thread, entry: &Entry<'_>) -> Option<OpenSpan> {
        let span = open_span(thread, entry, self.watchdog.limits.of(entry.small(), entry.values()));
        if !self.room.take(span.charge()) {
            self.refusal().events += 1;
            return None;
        }
        Some(span)
    }

    #[cold]
    fn refusal(&mut self) -> &mut Loss {
        let since = self.chunk.encoder.ticks();
        self.refused.get_or_insert(Loss { cause: LossCause::TooManyOpen, events: 0, details: 0, since })
    }

    pub(super) fn report_refused(&mut self, now: u64) {
        if let Some(loss) = self.refused.take() {
            self.chunk.lose(loss, now);
        }
    }

    fn write_begin(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        self.chunk.events += 1;
        self.chunk.select_in_context(thread);
        self.chunk.begin(entry.ticks, entry.small(), entry.payload);
    }

    fn begin(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let Some(mut span) = self.admit(thread, entry) else { return };
        self.write_begin(thread, entry);
        if entry.kind == Kind::Step {
            let unsampled = unsampled_step(span.site, &span.fields);
            let tail_sampled = unsampled.filter(|_| self.watchdog.limits.any());
            span.as_step = Some(Box::new(StepState::new(unsampled.is_none(), tail_sampled)));
            self.step_news.extend(tail_sampled.map(|step| (step, true)));
            thread.runs_steps = true;
            self.stack_windows.end_gap(&mut thread.gaps, entry.ticks);
        } else if self.watchdog.limits.spares(span.site) {
            self.plain_sites.add(span.site);
        }
        thread.push(span);
    }

    fn end(&mut self, thread: &mut Thread, id: u64, ticks: u64) {
        if let Some(depth) = thread.depth_of(id) {
            let span = thread.take(depth);
            self.chunk.select(thread);
            self.conclude(&span, SpanRef::Depth(depth), span.ticks, ticks);
            self.chunk.push(ticks, &Record::End { depth });
            return;
        }
        match self.tasks.get(id).map(|task| task.origin) {
            Some(Origin::Suspended(key)) => {
                self.coroutines.leave(key, id);
                self.finish_suspended(id, ticks);
                self.coroutines.find_task(thread, &self.tasks);
            }
            Some(Origin::Detached | Origin::Future | Origin::Tracing) => {}
            None => self.coroutines.add_stray_end(id, ticks),
        }
    }

    fn end_step(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let ([id], figures) = entry.words();
        if let (Some(depth), Some((figures, _))) = (thread.depth_of(id), take_words::<5>(figures)) {
            let usage = Usage(std::array::from_fn(|index| self.usage_offered[index].then_some(figures[index])));
            self.chunk.select(thread);
            self.chunk.push_untimed(&Record::Usage(SpanRef::Depth(depth), usage));
        }
        thread.gaps.begin(entry.ticks);
        self.end(thread, id, entry.ticks);
    }

    /// Called before a span's end is written.
    #[inline]
    fn conclude(&mut self, span: &OpenSpan, reference: SpanRef, start: u64, end: u64) {
        if span.is_step() || span.limit != NO_LIMIT {
            let is_slow = self.watchdog.judge(span, start..end, self.chunk.events);
            let is_kept = span.as_unsampled_step().is_some_and(|step| self.kept_steps.contains(&step));
            if is_slow || is_kept || span.is_sampled_step() {
                self.stack_windows.add(start..end);
            }
            if is_slow || is_kept {
                self.chunk.push_untimed(&Record::Verdict { span: reference, is_slow, is_kept });
            }
        }
        self.forget(span);
    }

    #[inline]
    fn forget(&mut self, span: &OpenSpan) {
        if let Some(step) = span.as_unsampled_step() {
            self.step_news.push((step, false));
        }
        self.room.give_back(span.charge());
    }

    fn add_field(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let ([id], field) = entry.words();
        let Some(reference) = self.refer_to(thread, id) else { return };
        let span = find_span(thread, &mut self.tasks, reference, id);
        if span.is_some_and(|span| span.add_field(field, &mut self.room)) {
            self.chunk.push_untimed(&Record::Fields(reference, field));
        } else {
            self.refusal().details += 1;
        }
    }

    fn detach(&mut self, thread: &mut Thread, id: u64, waits: bool) {
        let Some(depth) = thread.depth_of(id) else { return };
        let span = thread.take(depth);
        let (origin, started) = if waits { (Origin::Future, None) } else { (Origin::Detached, Some(span.ticks)) };
        let task = self.tasks.add(span, origin, started);
        self.chunk.select(thread);
        self.chunk.push_untimed(&Record::Detach { depth, task, waits });
    }

    fn begin_polled(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        // So that it nests under the spans that await it.
        self.suspend_coroutine(thread);
        let Some(span) = self.admit(thread, entry) else { return };
        let site = span.site;
        let task = self.tasks.add(span, Origin::Future, Some(entry.ticks));
        self.chunk.events += 1;
        self.chunk.select_in_context(thread);
        self.chunk.describe(site);
        self.chunk.push(entry.ticks, &Record::BeginPolled { task, site, fields: entry.payload });
    }

    fn start(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let ([id, parent], _) = entry.words();
        let parent = self.tasks.number(parent);
        let Some(task) = self.tasks.get_mut(id) else { return };
        task.started = Some(entry.ticks);
        // The reader looks at this thread for a `tracing` span to put the future under.
        self.chunk.select(thread);
        self.chunk.push(entry.ticks, &Record::Start { task: task.number, parent });
    }

    /// Returns its number. Without an `end`, it ended at its last exit.
    #[inline]
    fn remove_task(&mut self, id: u64, end: Option<u64>) -> Option<u32> {
        let task = self.tasks.remove(id)?;
        let end = end.unwrap_or(task.last_exit);
        self.conclude(&task.span, SpanRef::Task(task.number), task.started.unwrap_or(end), end);
        Some(task.number)
    }

    fn create(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        // `tracing` uses an id again once its span is closed, and that close may still be waiting.
        self.close(entry.span());
        let Some(span) = self.admit(thread, entry) else { return };
        let site = span.site;
        let task = self.tasks.add(span, Origin::Tracing, None);
        self.chunk.events += 1;
        self.chunk.select_in_context(thread);
        self.chunk.describe(site);
        self.chunk.push_untimed(&Record::Create { task, site, fields: entry.values() });
    }

    fn close(&mut self, id: u64) {
        if let Some(task) = self.remove_task(id, None) {
            self.chunk.push_untimed(&Record::Close(task));
        }
    }

    /// Writes the closes that an earlier round read or, with `all`, every one. Returns `false` if the chunk filled up first.
    pub(super) fn write_closes(&mut self, thread: &mut Thread, all: bool) -> bool {
        let due = if all { thread.closed.len() } else { thread.closed_earlier };
        let mut done = 0;
        while done < due && !self.chunk.is_full() {
            self.close(thread.closed[done]);
            done += 1;
        }
        thread.closed.drain(..done);
        thread.closed_earlier = if done == due { thread.closed.len() } else { due - done };
        done == due
    }

    /// Ends a task whose end will never be heard of.
    pub(super) fn give_up_on(&mut self, id: u64, ticks: u64) {
        if let Some(task) = self.remove_task(id, None) {
            self.chunk.push(ticks, &Record::Finish { task, busy: 0, cancelled: true });
        }
    }

    fn change_context(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        let ([_, _, coroutine], _) = entry.words();
        if coroutine != thread.coroutine {
            self.suspend_coroutine(thread);
            if coroutine & OWN_STACK != 0 {
                self.suspend_all(thread, thread.stack.len(), 0);
            }
        }
        thread.set_context(entry);
        self.coroutines.find_task(thread, &self.tasks);
    }

    /// Makes tasks of the spans that the thread's coroutine has open on it.
    #[inline]
    fn suspend_coroutine(&mut self, thread: &mut Thread) {
        if thread.coroutine != 0 {
            let count = thread.stack.iter().rev().take_while(|span| span.id > thread.before_coroutine).count();
            self.suspend_all(thread, count, thread.coroutine);
            self.coroutines.find_task(thread, &self.tasks);
        }
    }

    /// For the innermost `count` spans, which `coroutine` waits in.
    fn suspend_all(&mut self, thread: &mut Thread, count: usize, coroutine: u64) {
        let key = coroutines::key(thread, coroutine);
        for depth in (0..count.min(MAX_SUSPENDED) as u32).rev() {
            let id = self.suspend(thread, depth, key);
            self.coroutines.wait_in(key, id);
        }
    }

    /// Returns the span's id.
    fn suspend(&mut self, thread: &mut Thread, depth: u32, key: u64) -> u64 {
        let span = thread.take(depth);
        let (id, began) = (span.id, span.ticks);
        let task = self.tasks.add(span, Origin::Suspended(key), Some(began));
        self.chunk.select(thread);
        self.chunk.push_untimed(&Record::Suspend { depth, task });
        id
    }

    fn finish_suspended(&mut self, id: u64, ticks: u64) {
        if let Some(task) = self.remove_task(id, Some(ticks)) {
            self.chunk.push(ticks, &Record::Finish { task, busy: 0, cancelled: false });
        }
    }

    /// Ends one span of `thread` that another thread has ended. Returns `false` if there is none.
    pub(super) fn end_stray(&mut self, thread: &mut Thread) -> bool {
        let ends = &mut self.coroutines.stray_ends;
        if ends.is_empty() {
            return false;
        }
        let found = thread.stack.iter().rev().zip(0..).find_map(|(span, depth)| Some((ends.remove(&span.id)?, depth)));
        let Some((ticks, depth)) = found else { return false };
        let id = self.suspend(thread, depth, 0);
        self.finish_suspended(id, ticks);
        true
    }

    /// Called once every thread has been looked at.
    pub(super) fn forget_stray_ends(&mut self) {
        self.coroutines.stray_ends.clear();
    }

    pub(super) fn end_thread(&mut self, thread: &mut Thread, ticks: u64) {
        self.chunk.end_thread(thread, ticks);
        for span in std::mem::take(&mut thread.stack) {
            self.forget(&span);
        }
    }
}

fn find_span<'a>(
    thread: &'a mut Thread,
    tasks: &'a mut Tasks,
    reference: SpanRef,
    id: u64,
) -> Option<&'a mut OpenSpan> {
    match reference {
        SpanRef::Depth(depth) => Some(thread.at_depth(depth)),
        SpanRef::Task(_) => tasks.get_mut(id).map(|task| &mut task.span),
    }
}

#[inline]
fn open_span(thread: &Thread, begin: &Entry<'_>, limit: u64) -> OpenSpan {
    OpenSpan {
        id: begin.span(),
        ticks: begin.ticks,
        site: begin.small(),
        step: thread.context.step,
        fields: begin.values().to_vec(),
        limit,
        is_hanging: false,
        as_step: None,
    }
}

/// If these are the values of a step that sampling has left out: which.
fn unsampled_step(site: u32, fields: &[u8]) -> Option<StepRef> {
    let step = Site::numbered(site).filter(|site| site.kind == SiteKind::Step)?;
    let (number, is_sampled) = step.split_name(fields).1.step()?;
    (!is_sampled).then_some(StepRef { site, number })
}

/// A serving thread cuts text between characters.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}
