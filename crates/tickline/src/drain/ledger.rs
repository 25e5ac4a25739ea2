//! Turns the entries of rings into the records of a recording, and keeps the open spans, which each segment restates.

use foldhash::HashMap;
use tickline_format::{ChunkHead, Context, Encoder, Loss, LossCause, MAX_SITES, Record, SpanRef, StepRef, fields};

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
    waits: bool,
    started: Option<u64>,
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
}

impl Thread {
    pub(super) fn new(number: u32) -> Self {
        let (name, context, stack) = Default::default();
        Self { number, tid: 0, name, context, stack, is_described: false }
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
        self.is_described = false;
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
        Self { out, tasks, unused_task_numbers, room, refused: None, events: 0, lost_events: 0 }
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
        let Some(room) = self.room.checked_sub(span.charge()) else { return self.refusal(ticks).events += 1 };
        self.room = room;
        self.moment(thread, entry);
        thread.stack.push(span);
    }

    /// Whether a shared entry names no task, or one that is open.
    pub(super) fn knows_task_of(&self, entry: Entry<'_>) -> bool {
        take_words(entry.payload).is_none_or(|([task], _)| task == 0 || self.tasks.contains_key(&task))
    }

    /// Takes any entry but a `BEGIN`. One that names an unknown span, such as one from before the capture, says nothing.
    #[inline]
    pub(super) fn apply(&mut self, thread: &mut Thread, entry: Entry<'_>) -> Option<()> {
        match entry.kind() {
            kind::END => {
                let depth = thread.depth_of(entry.ended_span())?;
                self.out.select(thread);
                self.out.encoder.push(entry.ticks, &Record::End { depth });
                let span = if depth == 0 { thread.stack.pop()? } else { thread.stack.remove(thread.index(depth)) };
                self.room += span.charge();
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
                let number = self.unused_task_numbers.pop().unwrap_or(self.tasks.len() as u32);
                self.out.select(thread);
                self.out.encoder.push_untimed(&Record::Detach { depth, task: number, waits });
                let span = thread.stack.remove(thread.index(depth));
                self.tasks.insert(id, Task { number, span, waits, started: None });
            }
            kind::START => {
                let ([parent], _) = take_words(rest)?;
                let parent = self.tasks.get(&parent).map(|parent| parent.number);
                let task = self.tasks.get_mut(&id)?;
                task.started = Some(entry.ticks);
                self.out.encoder.push(entry.ticks, &Record::Start { task: task.number, parent });
            }
            kind::FINISH => {
                let (([busy], _), task) = (take_words(rest)?, self.tasks.remove(&id)?);
                let cancelled = entry.small() != 0;
                self.out.encoder.push(entry.ticks, &Record::Finish { task: task.number, busy, cancelled });
                self.unused_task_numbers.push(task.number);
                self.room += task.span.charge();
            }
            _ => {}
        }
        Some(())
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
            self.refusal(crate::clock::ticks()).details += 1;
        }
    }

    #[cold]
    fn refusal(&mut self, since: u64) -> &mut Loss {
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
        thread.leave_capture();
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
            out.restate(&task.span);
            out.encoder.push_untimed(&Record::Detach { depth: 0, task: task.number, waits: task.waits });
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
