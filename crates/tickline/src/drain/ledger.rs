//! Turns the entries of rings into the records of a recording, and keeps the open spans, which each segment restates.

use foldhash::HashMap;
use tickline_format::fields::{self, Value};
use tickline_format::{
    ChunkHead, Context, Encoder, Ending, Loss, LossCause, MAX_SITES, MAX_TASKS, Record, RequestEvent, RequestKey,
    SiteKind, SpanRef, StepRef,
};

use crate::Level;
use crate::entry::{self, BARE_LEAF_BYTES, Entry, kind, take_words};
use crate::site::Site;

/// What an open span is charged besides its fields. It covers the trace writer's copy as well.
const OPEN_SPAN_BYTES: usize = 256;

/// The recording's number for the thread on which a segment restates the tasks.
const TASK_THREAD: u32 = 0;

struct Open {
    id: u64,
    ticks: u64,
    site: u32,
    step: Option<StepRef>,
    fields: Vec<u8>,
}

impl Open {
    fn charge(&self) -> usize {
        OPEN_SPAN_BYTES + 2 * self.fields.len()
    }
}

struct Task {
    number: u32,
    span: Open,
    origin: Origin,
    started: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Detached,
    Future,
    Tracing,
}

/// What the drain knows of a thread.
pub(super) struct Thread {
    number: u32,
    tid: u32,
    name: String,
    context: Context,
    /// In the order that they began, so their ids rise.
    stack: Vec<Open>,
    is_described: bool,
    /// The `tracing` spans that it has closed. A close has no time, so it waits until all that came before it is read.
    closed: Vec<u64>,
    /// How many of them were read in an earlier round.
    closed_earlier: usize,
}

impl Thread {
    pub(super) fn new(number: u32) -> Self {
        let (name, context, stack, closed) = Default::default();
        Self { number, tid: 0, name, context, stack, is_described: false, closed, closed_earlier: 0 }
    }

    /// Takes from an entry what outlasts a capture.
    pub(super) fn note(&mut self, entry: Entry<'_>) {
        match (entry.kind(), take_words(entry.payload)) {
            (kind::THREAD, _) => (self.tid, self.name) = (entry.small(), String::from_utf8_lossy(entry.payload).into()),
            (kind::CONTEXT, Some(([_, number], _))) => {
                let step = (entry.small() != 0).then(|| StepRef { site: entry.small(), number });
                self.context = Context { task: None, step };
            }
            _ => {}
        }
    }

    pub(super) fn leave_capture(&mut self) {
        self.stack = Vec::new();
        self.context.task = None;
        (self.closed, self.closed_earlier) = Default::default();
        self.is_described = false;
    }

    pub(super) fn has_closes_pending(&self) -> bool {
        !self.closed.is_empty()
    }

    /// How many open spans began after this one.
    #[inline]
    fn depth_of(&self, id: u64) -> Option<u32> {
        if self.stack.last()?.id == id {
            return Some(0);
        }
        let index = self.stack.binary_search_by_key(&id, |open| open.id).ok()?;
        Some((self.stack.len() - 1 - index) as u32)
    }

    #[inline(always)]
    fn take(&mut self, depth: u32) -> Option<Open> {
        if depth == 0 { self.stack.pop() } else { Some(self.stack.remove(self.index(depth))) }
    }

    fn index(&self, depth: u32) -> usize {
        self.stack.len() - 1 - depth as usize
    }
}

/// The chunk being built, and what the segment has been told so far.
struct Output {
    encoder: Encoder,
    /// Untouched pages take no memory.
    described_sites: Box<[bool; MAX_SITES]>,
    current_thread: Option<u32>,
}

impl Output {
    #[inline(always)]
    fn begin(&mut self, ticks: u64, site: u32, fields: &[u8]) {
        self.describe(site);
        self.encoder.push(ticks, &Record::Begin { site, fields });
    }

    #[inline(always)]
    fn describe(&mut self, site: u32) {
        #[cold]
        fn write(encoder: &mut Encoder, number: u32) {
            if let Some(site) = Site::numbered(number) {
                encoder.push_untimed(&Record::Site(number, Box::new(site.describe())));
            }
        }
        let is_described = &mut self.described_sites[site as usize % MAX_SITES];
        if !*is_described {
            *is_described = true;
            write(&mut self.encoder, site);
        }
    }

    #[inline(always)]
    fn select(&mut self, thread: &mut Thread) {
        if self.current_thread != Some(thread.number) {
            self.switch(thread);
        }
    }

    fn switch(&mut self, thread: &mut Thread) {
        self.current_thread = Some(thread.number);
        if std::mem::replace(&mut thread.is_described, true) {
            return self.encoder.push_untimed(&Record::Switch(thread.number));
        }
        self.encoder.push_untimed(&Record::Thread { number: thread.number, tid: thread.tid, name: &thread.name });
        self.context(thread.context);
    }

    fn context(&mut self, context: Context) {
        context.step.inspect(|step| self.describe(step.site));
        self.encoder.push_untimed(&Record::Context(context));
    }

    fn create(&mut self, task: u32, span: &Open) {
        self.describe(span.site);
        self.encoder.push_untimed(&Record::Create { task, site: span.site, fields: &span.fields });
    }

    fn restate(&mut self, span: &Open) {
        self.context(Context { task: None, step: span.step });
        self.begin(span.ticks, span.site, &span.fields);
    }
}

pub(super) struct Ledger {
    out: Output,
    /// By span id.
    tasks: HashMap<u64, Task>,
    unused_task_numbers: Vec<u32>,
    /// What more open spans may be charged.
    room: usize,
    refused: Option<Loss>,
    /// Spans, events and counter samples, kept or lost.
    pub(super) events: u64,
    pub(super) lost_events: u64,
}

impl Ledger {
    pub(super) fn new(head: ChunkHead, room: usize) -> Self {
        let described_sites = vec![false; MAX_SITES].try_into().expect("the lengths agree");
        let out = Output { encoder: Encoder::new(head), described_sites, current_thread: None };
        let (tasks, unused_task_numbers) = Default::default();
        Self {
            out,
            tasks,
            unused_task_numbers,
            room: room.min(MAX_TASKS * OPEN_SPAN_BYTES),
            refused: None,
            events: 0,
            lost_events: 0,
        }
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.out.encoder.is_full()
    }

    pub(super) fn encoder(&mut self) -> &mut Encoder {
        &mut self.out.encoder
    }

    /// Begins a chunk, which names its first thread again.
    pub(super) fn restart(&mut self, head: ChunkHead) {
        self.out.encoder.restart(head);
        self.out.current_thread = None;
    }

    /// Takes a span with nothing inside. Most are such, and need no place among the open ones.
    #[inline(always)]
    pub(super) fn leaf(&mut self, thread: &mut Thread, begin: Entry<'_>, end_ticks: u64) {
        self.moment(thread, begin);
        self.out.encoder.push(end_ticks, &Record::End { depth: 0 });
    }

    /// After a leaf, takes the run of short leaves with no fields at the start of `bytes`, which is at `position`, and
    /// returns the rest. Only such a run can come faster than the general path takes it.
    #[inline(never)]
    pub(super) fn bare_leaves<'a>(&mut self, position: u64, bytes: &'a [u8], until: u64) -> &'a [u8] {
        let described = &*self.out.described_sites;
        let is_ready = |&(site, _, end): &(u32, u64, u64)| end <= until && described[site as usize % MAX_SITES];
        let count = self.out.encoder.push_bare_spans(entry::bare_leaves(bytes, position).take_while(is_ready));
        self.events += count as u64;
        &bytes[count * BARE_LEAF_BYTES..]
    }

    #[inline(always)]
    fn moment(&mut self, thread: &mut Thread, entry: Entry<'_>) {
        self.events += 1;
        self.out.select(thread);
        self.out.begin(entry.ticks, entry.small(), entry.payload);
    }

    #[inline]
    pub(super) fn begin(&mut self, thread: &mut Thread, entry: Entry<'_>, id: u64) {
        let (ticks, site, step) = (entry.ticks, entry.small(), thread.context.step);
        let span = Open { id, ticks, site, step, fields: entry.payload.to_vec() };
        let Some(span) = self.admit(span) else { return };
        self.moment(thread, entry);
        thread.stack.push(span);
    }

    pub(super) fn begin_polled(&mut self, thread: &mut Thread, entry: Entry<'_>, id: u64) {
        let (ticks, site, fields) = (entry.ticks, entry.small(), entry.payload);
        let Some(span) = self.admit(Open { id, ticks, site, step: thread.context.step, fields: fields.to_vec() })
        else {
            return;
        };
        let number = self.task_number();
        self.events += 1;
        self.out.select(thread);
        self.out.describe(site);
        self.out.encoder.push(ticks, &Record::BeginPolled { task: number, site, fields });
        self.tasks.insert(id, Task { number, span, origin: Origin::Future, started: Some(ticks) });
    }

    /// Whether a shared entry names no task, or one that is open.
    pub(super) fn knows_task_of(&self, entry: Entry<'_>) -> bool {
        entry.kind() >= kind::FIRST_TASKLESS
            || take_words(entry.payload).is_none_or(|([task], _)| task == 0 || self.tasks.contains_key(&task))
    }

    /// Takes any entry but a `BEGIN`. One that names an unknown span, such as one from before the capture, says nothing.
    #[inline]
    pub(super) fn apply(&mut self, thread: &mut Thread, entry: Entry<'_>) -> Option<()> {
        match entry.kind() {
            kind::END => {
                let depth = thread.depth_of(entry.ended_span())?;
                self.out.select(thread);
                self.out.encoder.push(entry.ticks, &Record::End { depth });
                self.room += thread.take(depth)?.charge();
            }
            kind::MOMENT => self.moment(thread, entry),
            _ => return self.apply_rare(thread, entry),
        }
        Some(())
    }

    #[inline(never)]
    fn apply_rare(&mut self, thread: &mut Thread, entry: Entry<'_>) -> Option<()> {
        if entry.kind() == kind::THREAD {
            thread.note(entry);
            return Some(());
        }
        let ([id], rest) = take_words(entry.payload)?;
        match entry.kind() {
            kind::CONTEXT => {
                self.out.select(thread);
                thread.note(entry);
                thread.context.task = self.tasks.get(&id).map(|task| task.number);
                self.out.context(thread.context);
            }
            kind::FIELD => {
                let depth = thread.depth_of(id)?;
                self.out.select(thread);
                let index = thread.index(depth);
                let added = Self::add_field(&mut self.room, &mut thread.stack[index], rest);
                self.field(added, SpanRef::Depth(depth), rest);
            }
            kind::TASK_FIELD => {
                let task = self.tasks.get_mut(&id)?;
                let (added, task) = (Self::add_field(&mut self.room, &mut task.span, rest), task.number);
                self.field(added, SpanRef::Task(task), rest);
            }
            kind::DETACH => {
                let (depth, waits) = (thread.depth_of(id)?, entry.small() != 0);
                let number = self.task_number();
                self.out.select(thread);
                self.out.encoder.push_untimed(&Record::Detach { depth, task: number, waits });
                let span = thread.take(depth)?;
                let origin = if waits { Origin::Future } else { Origin::Detached };
                self.tasks.insert(id, Task { number, span, origin, started: None });
            }
            kind::START => {
                let ([parent], _) = take_words(rest)?;
                let parent = self.tasks.get(&parent).map(|parent| parent.number);
                let task = self.tasks.get_mut(&id)?;
                task.started = Some(entry.ticks);
                // The reader looks at this thread for a `tracing` span to put the future under.
                self.out.select(thread);
                self.out.encoder.push(entry.ticks, &Record::Start { task: task.number, parent });
            }
            kind::FINISH => {
                let (([busy], _), task) = (take_words(rest)?, self.remove_task(id)?);
                let cancelled = entry.small() != 0;
                self.out.encoder.push(entry.ticks, &Record::Finish { task, busy, cancelled });
            }
            kind::CREATE => {
                self.close_task(id);
                let (site, fields) = (entry.small(), rest.to_vec());
                let span = self.admit(Open { id, ticks: entry.ticks, site, step: thread.context.step, fields })?;
                let number = self.task_number();
                self.events += 1;
                self.out.select(thread);
                self.out.create(number, &span);
                self.tasks.insert(id, Task { number, span, origin: Origin::Tracing, started: None });
            }
            kind::ENTER | kind::EXIT => {
                let task = self.tasks.get_mut(&id)?;
                task.started.get_or_insert(entry.ticks);
                let record = if entry.kind() == kind::ENTER { Record::Enter } else { Record::Exit };
                self.out.select(thread);
                self.out.encoder.push(entry.ticks, &record(task.number));
            }
            kind::CLOSE if self.tasks.contains_key(&id) => thread.closed.push(id),
            kind::MEMBERS => {
                let span = SpanRef::Depth(thread.depth_of(id)?);
                self.out.select(thread);
                self.out.encoder.push(entry.ticks, &Record::Members(span, rest));
            }
            kind::TASK_MEMBERS => {
                let span = SpanRef::Task(self.tasks.get(&id)?.number);
                self.out.encoder.push(entry.ticks, &Record::Members(span, rest));
            }
            _ => {
                let event = request_event(entry, rest)?;
                self.events += u64::from(entry.kind() != kind::NAMED);
                self.out.encoder.push(entry.ticks, &Record::Request(RequestKey(id), event));
            }
        }
        Some(())
    }

    /// Charges a span to the budget, or counts it as lost.
    #[inline]
    fn admit(&mut self, span: Open) -> Option<Open> {
        let Some(room) = self.room.checked_sub(span.charge()) else {
            self.refusal().events += 1;
            return None;
        };
        self.room = room;
        Some(span)
    }

    fn task_number(&mut self) -> u32 {
        self.unused_task_numbers.pop().unwrap_or(self.tasks.len() as u32)
    }

    /// Returns its number.
    fn remove_task(&mut self, id: u64) -> Option<u32> {
        let task = self.tasks.remove(&id)?;
        self.unused_task_numbers.push(task.number);
        self.room += task.span.charge();
        Some(task.number)
    }

    fn close_task(&mut self, id: u64) {
        self.remove_task(id).inspect(|&task| self.out.encoder.push_untimed(&Record::Close(task)));
    }

    /// Takes the closes that an earlier round read or, with `all`, every one. Returns `false` if the chunk filled up first.
    pub(super) fn settle_closes(&mut self, thread: &mut Thread, all: bool) -> bool {
        let due = if all { thread.closed.len() } else { thread.closed_earlier };
        let mut done = 0;
        while done < due && !self.is_full() {
            self.close_task(thread.closed[done]);
            done += 1;
        }
        thread.closed.drain(..done);
        thread.closed_earlier = if done == due { thread.closed.len() } else { due - done };
        done == due
    }

    /// Records a counter of Tickline's own.
    pub(super) fn sample(&mut self, ticks: u64, name: &str, value: f64) {
        static SITE: Site = Site::new(SiteKind::Counter, None, "tickline", Level::Core, ("", 0), &["value"]);
        let mut values = Vec::new();
        [Value::Text(name), Value::F64(value)].into_iter().for_each(|value| fields::push(&mut values, value));
        if let site @ 1.. = SITE.register() {
            self.events += 1;
            self.out.begin(ticks, site, &values);
        }
    }

    fn add_field(room: &mut usize, span: &mut Open, field: &[u8]) -> bool {
        let before = span.charge();
        let added = 2 * field.len() <= *room && fields::update(&mut span.fields, field);
        *room = *room + before - span.charge();
        added
    }

    fn field(&mut self, added: bool, span: SpanRef, field: &[u8]) {
        if added {
            self.out.encoder.push_untimed(&Record::Fields(span, field));
        } else {
            self.refusal().details += 1;
        }
    }

    #[cold]
    fn refusal(&mut self) -> &mut Loss {
        let since = self.out.encoder.ticks();
        self.refused.get_or_insert(Loss { cause: LossCause::TooManyOpen, events: 0, details: 0, since })
    }

    /// Records `loss`, and what the ledger itself has refused.
    pub(super) fn report_losses(&mut self, loss: Option<Loss>, now: u64) {
        for loss in [loss, self.refused.take()].into_iter().flatten() {
            self.events += loss.events;
            self.lost_events += loss.events;
            self.out.encoder.push(now, &Record::Loss(loss));
        }
    }

    pub(super) fn thread_ended(&mut self, thread: &mut Thread, by: u64) {
        if thread.is_described {
            self.out.select(thread);
            self.out.encoder.push(by, &Record::ThreadExit);
            self.out.current_thread = None;
        }
        self.room += thread.stack.iter().map(Open::charge).sum::<usize>();
        (thread.stack, thread.is_described) = (Vec::new(), false);
    }

    /// Tells a new segment of the open spans. `make_room` is called between them, to write out a full chunk.
    pub(super) fn restate<'a>(
        &mut self,
        threads: impl Iterator<Item = &'a mut Thread>,
        mut make_room: impl FnMut(&mut Encoder),
    ) {
        let out = &mut self.out;
        out.described_sites[..Site::count()].fill(false);
        let mut tasks: Vec<&Task> = self.tasks.values().collect();
        tasks.sort_unstable_by_key(|task| task.started.unwrap_or(task.span.ticks));
        out.switch(&mut Thread::new(TASK_THREAD));
        for task in tasks {
            if task.origin == Origin::Tracing {
                out.context(Context { task: None, step: task.span.step });
                out.encoder.push(task.span.ticks, &Record::Switch(TASK_THREAD));
                out.create(task.number, &task.span);
            } else {
                out.restate(&task.span);
                out.encoder.push_untimed(&Record::Detach {
                    depth: 0,
                    task: task.number,
                    waits: task.origin == Origin::Future,
                });
            }
            task.started.inspect(|&ticks| out.encoder.push(ticks, &Record::Start { task: task.number, parent: None }));
            make_room(&mut out.encoder);
        }
        for thread in threads {
            thread.is_described = false;
            if thread.stack.is_empty() {
                continue;
            }
            out.switch(thread);
            for span in &thread.stack {
                out.restate(span);
                make_room(&mut out.encoder);
            }
            out.context(thread.context);
        }
    }
}

fn request_event<'a>(entry: Entry<'_>, text: &'a [u8]) -> Option<RequestEvent<'a>> {
    Some(match entry.kind() {
        kind::NAMED => RequestEvent::Named(str::from_utf8(text).ok()?),
        kind::STATE => RequestEvent::State(str::from_utf8(text).ok()?),
        kind::ARRIVED => RequestEvent::Arrived(entry.small().into()),
        kind::TOKENS => RequestEvent::Tokens(entry.small().into()),
        kind::ENDED => {
            RequestEvent::Ended(*[Ending::Finished, Ending::Cancelled, Ending::Failed].get(entry.small() as usize)?)
        }
        _ => return None,
    })
}
