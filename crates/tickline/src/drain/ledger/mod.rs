//! Turns the entries of rings into the records of a recording, and keeps the open spans, which each segment restates.

mod held;
mod output;
mod overdue;
mod restate;
mod strands;
mod tasks;
mod thread;

use foldhash::HashMap;
use held::Held;
pub(super) use held::Replay;
use output::Output;
use tasks::{Origin, Task};
pub(super) use thread::Thread;
use tickline_format::fields::{self, Value};
use tickline_format::{
    ChunkHead, Encoder, Ending, Loss, LossCause, MAX_SITES, MAX_TASKS, Record, RequestEvent, RequestKey, SpanRef,
    StepRef, Usage,
};

use super::incidents::Cause;
use super::slow::{Limits, NO_LIMIT};
use crate::entry::{self, BARE_LEAF_BYTES, Entry, kind, take_words};
use crate::os;
use crate::site::OWN_COUNTERS;

/// What an open span is charged besides its fields. It covers the trace writer's copy as well.
const OPEN_SPAN_BYTES: usize = 256;

struct Open {
    id: u64,
    ticks: u64,
    site: u32,
    step: Option<StepRef>,
    fields: Vec<u8>,
    /// The ticks after which it is slow.
    limit: u64,
    /// An incident has been raised for it while it is open.
    is_hanging: bool,
}

impl Open {
    #[inline(always)]
    fn charge(&self) -> usize {
        OPEN_SPAN_BYTES + 2 * self.fields.len()
    }
}

pub(super) struct Ledger {
    out: Output,
    /// By span id.
    tasks: HashMap<u64, Task>,
    unused_task_numbers: Vec<u32>,
    strands: strands::Strands,
    /// What more open spans and held entries may be charged.
    room: usize,
    refused: Option<Loss>,
    held: Held,
    pub(super) limits: Limits,
    /// The worst slow span and the worst hang since they were last taken.
    pub(super) causes: [Option<Cause>; 2],
    /// Which of a step's usage figures the system keeps.
    pub(super) offers: [bool; 5],
    /// Spans, events, counter samples and request events, kept or lost.
    pub(super) events: u64,
    pub(super) lost_events: u64,
}

impl Ledger {
    pub(super) fn new(head: ChunkHead, room: usize) -> Self {
        let room = room.min(MAX_TASKS * OPEN_SPAN_BYTES);
        Self {
            out: Output::new(head),
            tasks: HashMap::default(),
            unused_task_numbers: Vec::new(),
            strands: strands::Strands::default(),
            room,
            refused: None,
            held: Held::new(room / 2),
            limits: Limits::default(),
            causes: [None, None],
            offers: os::usage_offered(),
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

    /// Whether a span with nothing inside may skip the open ones, as it may unless slow spans are looked for.
    #[inline(always)]
    pub(super) fn takes_leaves(&self, thread: &Thread) -> bool {
        !self.limits.any() && !thread.is_in_undecided_step()
    }

    #[inline(always)]
    pub(super) fn leaf(&mut self, thread: &mut Thread, begin: &Entry<'_>, end_ticks: u64) {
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

    /// Whether a shared entry names no task, or one that is open.
    pub(super) fn knows_task_of(&self, entry: &Entry<'_>) -> bool {
        let is_known = |task| task == 0 || self.tasks.contains_key(&task) || self.held.holds_span(task);
        entry.kind() >= kind::FIRST_TASKLESS || take_words(entry.payload).is_none_or(|([task], _)| is_known(task))
    }

    /// Takes the entry at `position` of its ring. Returns `false` if held entries must be replayed before it.
    #[inline(always)]
    pub(super) fn take(&mut self, thread: &mut Thread, entry: &Entry<'_>, position: u64) -> bool {
        if thread.is_in_undecided_step() || self.held.is_active() {
            return self.take_or_hold(thread, entry, position);
        }
        self.write(thread, entry, position);
        true
    }

    /// An entry that names an unknown span, such as one from before the capture, says nothing.
    #[inline(always)]
    fn write(&mut self, thread: &mut Thread, entry: &Entry<'_>, position: u64) -> Option<()> {
        match entry.kind() {
            kind::BEGIN => self.begin(thread, entry, position),
            kind::END => self.end(thread, entry.ended_span(), entry.ticks, false),
            kind::MOMENT => {
                self.moment(thread, entry);
                Some(())
            }
            _ => self.write_rare(thread, entry, position),
        }
    }

    #[inline(always)]
    fn moment(&mut self, thread: &mut Thread, entry: &Entry<'_>) {
        self.events += 1;
        self.out.select_in_context(thread);
        self.out.begin(entry.ticks, entry.small(), entry.payload);
    }

    #[inline(always)]
    fn begin(&mut self, thread: &mut Thread, entry: &Entry<'_>, id: u64) -> Option<()> {
        let span = self.admit(thread, entry, id, entry.payload)?;
        self.moment(thread, entry);
        thread.highest_id = thread.highest_id.max(id);
        thread.stack.push(span);
        Some(())
    }

    #[inline(always)]
    fn end(&mut self, thread: &mut Thread, id: u64, ticks: u64, is_step: bool) -> Option<()> {
        let Some(depth) = thread.depth_of(id) else { return self.end_elsewhere(thread, id, ticks) };
        let span = thread.take(depth)?;
        self.out.select(thread);
        if is_step || span.limit != NO_LIMIT {
            self.judge(&span, SpanRef::Depth(depth), span.ticks..ticks);
        }
        self.out.encoder.push(ticks, &Record::End { depth });
        self.room += span.charge();
        Some(())
    }

    #[inline(never)]
    fn write_rare(&mut self, thread: &mut Thread, entry: &Entry<'_>, position: u64) -> Option<()> {
        let (ticks, site) = (entry.ticks, entry.small());
        match entry.kind() {
            kind::THREAD => thread.note(entry),
            kind::CONTEXT => {
                let ([_, _, strand], _) = take_words(entry.payload)?;
                if strand != thread.strand {
                    self.suspend_strand(thread);
                    if strand & crate::foreign::OWN_STACK != 0 {
                        self.suspend_thread(thread);
                    }
                }
                thread.note(entry);
                self.find_task(thread);
            }
            kind::STEP => {
                self.begin(thread, entry, position)?;
                self.step_began(site, entry.payload);
            }
            kind::BEGIN_POLLED => {
                // So that it nests under the spans that await it.
                self.suspend_strand(thread);
                let span = self.admit(thread, entry, position, entry.payload)?;
                let task = self.add_task(span, Origin::Future, Some(ticks));
                self.events += 1;
                self.out.select_in_context(thread);
                self.out.describe(site);
                self.out.encoder.push(ticks, &Record::BeginPolled { task, site, fields: entry.payload });
            }
            _ => {
                let ([subject], rest) = take_words(entry.payload)?;
                self.write_about(thread, entry, subject, rest)?;
            }
        }
        Some(())
    }

    /// For the entries whose payload starts with a span's `id`, or another word such as a request's key.
    #[inline(always)]
    fn write_about(&mut self, thread: &mut Thread, entry: &Entry<'_>, id: u64, rest: &[u8]) -> Option<()> {
        let ticks = entry.ticks;
        match entry.kind() {
            kind::STEP_END => {
                if let Some((depth, (figures, _))) = thread.depth_of(id).zip(take_words::<5>(rest)) {
                    self.out.select(thread);
                    let usage = Usage(std::array::from_fn(|index| self.offers[index].then_some(figures[index])));
                    self.out.encoder.push_untimed(&Record::Usage(SpanRef::Depth(depth), usage));
                }
                thread.runs_steps = true;
                self.end(thread, id, ticks, true)?;
            }
            kind::FIELD if thread.depth_of(id).is_some() => {
                let depth = thread.depth_of(id)?;
                self.out.select(thread);
                let added = add_field(&mut self.room, thread.at_depth(depth)?, rest);
                self.field(added, SpanRef::Depth(depth), rest);
            }
            kind::FIELD | kind::TASK_FIELD => {
                let task = self.tasks.get_mut(&id)?;
                let (added, task) = (add_field(&mut self.room, &mut task.span, rest), task.number);
                self.field(added, SpanRef::Task(task), rest);
            }
            kind::DETACH => {
                let (depth, waits) = (thread.depth_of(id)?, entry.small() != 0);
                let span = thread.take(depth)?;
                let (origin, started) =
                    if waits { (Origin::Future, None) } else { (Origin::Detached, Some(span.ticks)) };
                let task = self.add_task(span, origin, started);
                self.out.select(thread);
                self.out.encoder.push_untimed(&Record::Detach { depth, task, waits });
            }
            kind::START => {
                let ([parent], _) = take_words(rest)?;
                let parent = self.tasks.get(&parent).map(|parent| parent.number);
                let task = self.tasks.get_mut(&id)?;
                task.started = Some(ticks);
                // The reader looks at this thread for a `tracing` span to put the future under.
                self.out.select(thread);
                self.out.encoder.push(ticks, &Record::Start { task: task.number, parent });
            }
            kind::FINISH => {
                let (([busy], _), task) = (take_words(rest)?, self.remove_task(id, Some(ticks))?);
                self.out.encoder.push(ticks, &Record::Finish { task, busy, cancelled: entry.small() != 0 });
            }
            kind::CREATE => {
                self.close_task(id);
                let span = self.admit(thread, entry, id, rest)?;
                self.events += 1;
                self.out.select_in_context(thread);
                self.out.create(self.out.encoder.ticks(), self.next_task_number(), &span);
                self.add_task(span, Origin::Tracing, None);
            }
            kind::ENTER => {
                let task = self.tasks.get_mut(&id)?;
                task.started.get_or_insert(ticks);
                self.out.select_in_context(thread);
                self.out.encoder.push(ticks, &Record::Enter(task.number));
            }
            kind::EXIT => {
                let task = self.tasks.get_mut(&id)?;
                task.last_exit = ticks;
                self.out.select(thread);
                self.out.encoder.push(ticks, &Record::Exit(task.number));
            }
            kind::CLOSE => thread.closed.extend(self.tasks.contains_key(&id).then_some(id)),
            kind::LAUNCH => {
                let (span, stream) = (SpanRef::Depth(thread.depth_of(id)?), entry.small());
                self.out.select(thread);
                self.out.describe(stream);
                self.out.encoder.push(ticks, &Record::Launch { span, stream, ticket: id });
            }
            kind::RAN => {
                let time = take_words(rest).map(|([start, end], _)| (start, end)).filter(|_| entry.small() != 0);
                self.out.encoder.push(ticks, &Record::Ran { ticket: id, time });
            }
            kind::DEVICE_CLOCK => {
                let (([monotonic_ns, error_ns], _), stream) = (take_words(rest)?, entry.small());
                self.out.describe(stream);
                self.out.encoder.push(ticks, &Record::DeviceClock { stream, device_ns: id, monotonic_ns, error_ns });
            }
            kind::MEMBERS if thread.depth_of(id).is_some() => {
                let span = SpanRef::Depth(thread.depth_of(id)?);
                self.out.select(thread);
                self.out.encoder.push(ticks, &Record::Members(span, rest));
            }
            kind::MEMBERS | kind::TASK_MEMBERS => {
                self.out.encoder.push(ticks, &Record::Members(SpanRef::Task(self.tasks.get(&id)?.number), rest))
            }
            _ => {
                let event = request_event(entry, rest)?;
                self.events += u64::from(entry.kind() != kind::NAMED);
                self.out.encoder.push(ticks, &Record::Request(RequestKey(id), event));
            }
        }
        Some(())
    }

    /// Charges a span to the budget, or counts it as lost.
    #[inline(always)]
    fn admit(&mut self, thread: &Thread, entry: &Entry<'_>, id: u64, fields: &[u8]) -> Option<Open> {
        let (ticks, site, step) = (entry.ticks, entry.small(), thread.context.step);
        let limit = if self.limits.any() { self.limits.of(site, fields) } else { NO_LIMIT };
        let span = Open { id, ticks, site, step, fields: fields.to_vec(), limit, is_hanging: false };
        let Some(room) = self.room.checked_sub(span.charge()) else {
            self.refusal().events += 1;
            return None;
        };
        self.room = room;
        Some(span)
    }

    /// Records a counter of Tickline's own.
    pub(super) fn sample(&mut self, ticks: u64, name: &str, value: f64) {
        let mut values = Vec::new();
        [Value::Text(name), Value::F64(value)].into_iter().for_each(|value| fields::push(&mut values, value));
        if let site @ 1.. = OWN_COUNTERS.register() {
            self.events += 1;
            self.out.begin(ticks, site, &values);
        }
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

    pub(super) fn has_transfers(&self) -> bool {
        self.out.has_transfers
    }

    /// Records `losses`, and what the ledger itself has refused.
    pub(super) fn report_losses(&mut self, losses: &[Option<Loss>], now: u64) {
        for &loss in losses.iter().chain([&self.refused.take()]).flatten() {
            self.events += loss.events;
            self.lost_events += loss.events;
            self.out.encoder.push(now, &Record::Loss(loss));
        }
    }

    pub(super) fn thread_ended(&mut self, thread: &mut Thread, by: u64) {
        self.out.select(thread);
        self.out.encoder.push(by, &Record::ThreadExit);
        (self.out.current_thread, thread.is_described) = (None, false);
        for span in std::mem::take(&mut thread.stack) {
            self.room += span.charge();
            self.step_ended(&span);
        }
    }
}

fn add_field(room: &mut usize, span: &mut Open, field: &[u8]) -> bool {
    let before = span.charge();
    let added = 2 * field.len() <= *room && fields::update(&mut span.fields, field);
    *room = *room + before - span.charge();
    added
}

fn request_event<'a>(entry: &Entry<'_>, text: &'a [u8]) -> Option<RequestEvent<'a>> {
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
