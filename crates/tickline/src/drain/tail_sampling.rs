//! Holds back the inside of the steps that sampling has left out, until it is known whether they are slow.
//!
//! Every entry comes through here on its way to the translator. A slow step's entries are then replayed to that, and those of
//! any other are dropped.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use tickline_format::{Context, SiteKind, StepRef};

use super::fast_path::{PlainSites, RunReader, Unread};
use super::slow_limits::NO_LIMIT;
use super::thread::Thread;
use super::translate::Translator;
use crate::record::entry::{Entry, Kind, Order, take_words};
use crate::record::ring::{BLOCK_BYTES, WORD_BYTES};
use crate::record::site::Site;

/// Detail that comes after its step has ended is written if the step is among so many of the last that were kept.
const KEPT_STEPS: usize = 64;
/// What each held span that is open is charged besides its entries.
const SPAN_BYTES: usize = 96;

/// The inside of one step.
#[derive(Default)]
struct HeldStep {
    /// Threads may count alike, so several steps can be open under one number.
    open: u32,
    /// Groups of a ring's entries, each after four words: their thread, their position, the task that the thread worked for,
    /// and their bytes.
    entries: Vec<u8>,
    /// The ids of those in `TailSampler::spans`.
    spans: Vec<u64>,
    threads: Vec<Rc<()>>,
    /// What it has taken of the translator's room.
    charged: usize,
}

/// An open span whose begin is held.
pub(super) struct HeldSpan {
    step: StepRef,
    /// `None` once it has left its thread.
    pub(super) thread: Option<u32>,
    pub(super) site: u32,
    /// Where its begin is in the step's entries.
    offset: usize,
    /// `None` while it waits for its first poll.
    pub(super) started: Option<u64>,
    limit: u64,
}

/// The entries of a step that has turned out slow.
pub(super) struct Replay {
    step: StepRef,
    entries: Vec<u8>,
    /// Where the next group or entry starts.
    at: usize,
    /// The words of the current group, with the position and the bytes of what is left of it.
    group: [u64; 4],
    _threads: Vec<Rc<()>>,
}

pub(super) struct TailSampler {
    pub(super) translator: Translator,
    steps: HashMap<StepRef, HeldStep>,
    /// By id.
    spans: HashMap<u64, HeldSpan>,
    /// To be written before anything else is.
    due: VecDeque<(StepRef, HeldStep)>,
    /// Used again, since most steps are not slow.
    spare: HeldStep,
    /// When the translator has less room than this, a step is written rather than held longer.
    reserve: usize,
    plain_sites: PlainSites,
    runs: RunReader,
}

impl TailSampler {
    pub(super) fn new(translator: Translator) -> Self {
        Self {
            reserve: translator.room.bytes() / 2,
            translator,
            steps: HashMap::default(),
            spans: HashMap::default(),
            due: VecDeque::new(),
            spare: HeldStep::default(),
            plain_sites: PlainSites::default(),
            runs: RunReader::default(),
        }
    }

    /// Called when the limits may have changed.
    pub(super) fn follow_limits(&mut self) {
        let version = self.translator.watchdog.limits.version;
        self.plain_sites.follow_limits(version);
        self.translator.plain_sites.follow_limits(version);
    }

    /// Whether an entry names no task, or one that is open.
    #[inline]
    pub(super) fn knows_task_of(&self, entry: &Entry<'_>) -> bool {
        let is_known = |task| task == 0 || self.translator.tasks.get(task).is_some() || self.spans.contains_key(&task);
        entry.kind.order() != Order::AfterTask || is_known(entry.words::<1>().0[0])
    }

    /// Takes a run, if `unread` starts with one at `site`. Returns its bytes.
    #[inline]
    pub(super) fn take_run(&mut self, thread: &mut Thread, unread: Unread<'_>, site: u32) -> usize {
        match thread.tail_sampled_step() {
            _ if !self.due.is_empty() => 0,
            None if self.translator.plain_sites.contains(site) => self.translator.write_run(thread, unread),
            Some(step) if self.plain_sites.contains(site) => self.hold_run(step, thread, unread),
            _ => 0,
        }
    }

    #[inline(never)]
    fn hold_run(&mut self, step: StepRef, thread: &Thread, unread: Unread<'_>) -> usize {
        let room = self.translator.room.bytes().saturating_sub(self.reserve);
        let Some(held) = self.steps.get_mut(&step).filter(|_| room > 2 * BLOCK_BYTES) else { return 0 };
        let run = self.runs.read(unread, &self.plain_sites, room);
        let start = held.begin_group(thread, unread.position, run.bytes);
        held.entries.extend_from_slice(&unread.bytes[..run.bytes]);
        for begin in self.runs.open(&run, unread) {
            let offset = start + (begin.position - unread.position) as usize * WORD_BYTES;
            self.spans.insert(begin.position, HeldSpan::new(step, thread, &begin, offset, NO_LIMIT));
            held.spans.push(begin.position);
        }
        held.charge(&mut self.translator);
        run.bytes
    }

    /// Takes one entry. Returns `false`, having done nothing with it, if a replay must come first.
    #[inline]
    pub(super) fn take(&mut self, thread: &mut Thread, entry: &Entry<'_>) -> bool {
        if !self.due.is_empty() || self.keeps_ending_step(thread, entry) {
            return false;
        }
        match self.step_of(thread, entry) {
            Some(step) if self.steps.contains_key(&step) => return self.hold(step, thread, entry),
            // Its step has ended, and was not slow.
            Some(step) if !self.translator.kept_steps.contains(&step) => {}
            _ => self.translator.write(thread, entry),
        }
        self.hear_step_news();
        true
    }

    /// The tail sampled step whose inside an entry belongs to.
    #[inline]
    fn step_of(&self, thread: &Thread, entry: &Entry<'_>) -> Option<StepRef> {
        use Kind::*;
        let is_detail = |site: &Site| matches!(site.kind, SiteKind::Span | SiteKind::Event);
        match entry.kind {
            BeginPolled | Create => thread.tail_sampled_step(),
            // Counters and transfers are recorded in every step.
            Begin | Moment => {
                thread.tail_sampled_step().filter(|_| Site::numbered(entry.small()).is_some_and(is_detail))
            }
            End | Field | Members | Detach | Start | Finish | TaskField | TaskMembers | Enter | Exit | Close
            | Launch => self.spans.get(&entry.span()).map(|span| span.step),
            Step | StepEnd | Thread | Context | Ran | DeviceClock | LoopBlocked => None,
            RequestName | RequestState | RequestField | RequestArrived | RequestTokens | RequestEnded => None,
        }
    }

    /// A slow step's inside must be written before its end is.
    #[inline]
    fn keeps_ending_step(&mut self, thread: &mut Thread, entry: &Entry<'_>) -> bool {
        if self.steps.is_empty() || !matches!(entry.kind, Kind::StepEnd | Kind::Finish) {
            return false;
        }
        let open = match thread.depth_of(entry.span()) {
            Some(depth) => Some(&*thread.at_depth(depth)).map(|span| (span, span.ticks)),
            None => self.translator.tasks.get(entry.span()).and_then(|task| Some((&task.span, task.started?))),
        };
        let limits = &mut self.translator.watchdog.limits;
        let slow = open.filter(|&(span, started)| entry.ticks.saturating_sub(started) > limits.of_open(span));
        slow.and_then(|(span, _)| span.as_unsampled_step()).is_some_and(|step| self.keep(step))
    }

    /// As `take`.
    fn hold(&mut self, step: StepRef, thread: &Thread, entry: &Entry<'_>) -> bool {
        if self.translator.room.bytes() < self.reserve {
            return !self.keep(step);
        }
        let Some(held) = self.steps.get_mut(&step) else { return true };
        let offset = held.begin_group(thread, entry.position, entry.bytes());
        entry.append_to(&mut held.entries);

        let (id, site) = (entry.span(), entry.small());
        let mut is_slow = false;
        if matches!(entry.kind, Kind::Begin | Kind::BeginPolled | Kind::Create) {
            let limits = &mut self.translator.watchdog.limits;
            self.spans.insert(id, HeldSpan::new(step, thread, entry, offset, limits.of(site, entry.values())));
            held.spans.push(id);
            if limits.spares(site) {
                self.plain_sites.add(site);
            }
        } else if entry.kind == Kind::Moment {
            self.plain_sites.add(site);
        } else if let Some(span) = self.spans.get_mut(&id) {
            is_slow = span.is_slow(entry.ticks);
            span.follow(entry);
            if matches!(entry.kind, Kind::End | Kind::Finish) {
                self.spans.remove(&id);
            }
        }
        held.charge(&mut self.translator);
        if is_slow {
            self.keep(step);
        }
        true
    }

    /// Begins to hold the steps that have begun, and drops the inside of those that have ended.
    #[inline]
    pub(super) fn hear_step_news(&mut self) {
        if !self.translator.step_news.is_empty() {
            self.follow_step_news();
        }
    }

    #[inline(never)]
    fn follow_step_news(&mut self) {
        let mut news = std::mem::take(&mut self.translator.step_news);
        for (step, has_begun) in news.drain(..) {
            if has_begun {
                self.translator.kept_steps.retain(|&kept| kept != step);
                self.steps.entry(step).or_insert_with(|| std::mem::take(&mut self.spare)).open += 1;
            } else if let Some(mut held) = self.steps.remove(&step) {
                held.open -= 1;
                if held.open > 0 {
                    self.steps.insert(step, held);
                } else {
                    self.release(&mut held);
                    held.entries.clear();
                    held.threads.clear();
                    self.spare = held;
                }
            }
        }
        self.translator.step_news = news;
    }

    fn release(&mut self, held: &mut HeldStep) {
        self.translator.room.give_back(std::mem::take(&mut held.charged));
        for id in held.spans.drain(..) {
            self.spans.remove(&id);
        }
    }

    /// Returns whether the step was being held.
    fn keep(&mut self, step: StepRef) -> bool {
        let Some(held) = self.steps.remove(&step) else { return false };
        self.due.push_back((step, held));
        self.translator.kept_steps.truncate(KEPT_STEPS - 1);
        self.translator.kept_steps.push_front(step);
        true
    }

    /// For a panic, a snapshot or an exit: the step that it happened in is the one to see.
    pub(super) fn keep_open_steps(&mut self) {
        for step in self.steps.keys().copied().collect::<Vec<_>>() {
            self.keep(step);
        }
    }

    /// Has the watchdog look at all that is open, and keeps the steps that are slow already or have a slow span inside.
    pub(super) fn check_open_spans(&mut self, threads: &mut [Thread], now: u64) {
        let Translator { watchdog, tasks, chunk, stack_windows, .. } = &mut self.translator;
        if !watchdog.limits.any() {
            return;
        }
        let mut slow: Vec<_> = self.spans.values().filter(|span| span.is_slow(now)).map(|span| span.step).collect();
        let on_threads = threads.iter_mut().flat_map(|thread| &mut thread.stack).map(|span| (span.ticks, span));
        let started_tasks = tasks.iter_mut().filter_map(|task| Some((task.started?, &mut task.span)));
        for (started, span) in on_threads.chain(started_tasks) {
            if watchdog.check(span, started..now, chunk.events) {
                stack_windows.add(started..now);
                slow.extend(span.as_unsampled_step());
            }
        }
        for step in slow {
            self.keep(step);
        }
    }

    /// Each with the values that it began with.
    pub(super) fn held_spans(&self) -> impl Iterator<Item = (&HeldSpan, &[u8])> {
        self.spans.values().map(|span| {
            let begin = self.steps.get(&span.step).and_then(|step| Entry::parse(step.entries.get(span.offset..)?, 0));
            (span, begin.map(|(entry, _)| entry.values()).unwrap_or_default())
        })
    }

    pub(super) fn next_replay(&mut self) -> Option<Replay> {
        let (step, mut held) = self.due.pop_front()?;
        self.release(&mut held);
        Some(Replay { step, entries: held.entries, at: 0, group: [0; 4], _threads: held.threads })
    }

    /// Writes the next entry, in the context that `thread` had then.
    pub(super) fn replay(&mut self, replay: &mut Replay, thread: &mut Thread) {
        let [_, position, task, left] = &mut replay.group;
        let (entry, _) = Entry::parse(&replay.entries[replay.at..], *position).expect("a group holds whole entries");
        replay.at += entry.bytes();
        *left -= entry.bytes() as u64;
        *position += (entry.bytes() / WORD_BYTES) as u64;

        let (context, task_id) = (thread.context, thread.task_id);
        thread.context = Context { task: self.translator.tasks.number(*task), step: Some(replay.step), is_kept: true };
        thread.task_id = *task;
        // The close of a `tracing` span has no time, and the order of the entries is all that places it.
        if entry.tells_time() {
            self.translator.write_closes(thread, true);
        }
        self.translator.write(thread, &entry);
        thread.context = Context { task: self.translator.tasks.number(task_id), ..context };
        thread.task_id = task_id;
    }
}

impl Replay {
    /// The number of the thread that the next entry belongs to, or `None` at the end.
    pub(super) fn next_thread(&mut self) -> Option<u32> {
        while self.group[3] == 0 {
            (self.group, _) = take_words(&self.entries[self.at..])?;
            self.at += size_of_val(&self.group);
        }
        Some(self.group[0] as u32)
    }
}

impl HeldStep {
    /// Returns where the group's entries go.
    fn begin_group(&mut self, thread: &Thread, position: u64, bytes: usize) -> usize {
        let words = [thread.number.into(), position, thread.task_id, bytes as u64];
        self.entries.extend_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        if !self.threads.iter().rev().any(|held| Rc::ptr_eq(held, &thread.held_by)) {
            self.threads.push(Rc::clone(&thread.held_by));
        }
        self.entries.len()
    }

    /// A vector may have room for twice its length.
    fn charge(&mut self, translator: &mut Translator) {
        let more = 2 * self.entries.len() + SPAN_BYTES * self.spans.len() - self.charged;
        if translator.room.take(more) {
            self.charged += more;
        }
    }
}

impl HeldSpan {
    fn new(step: StepRef, thread: &Thread, begin: &Entry<'_>, offset: usize, limit: u64) -> Self {
        let thread = (begin.kind == Kind::Begin).then_some(thread.number);
        let started = (begin.kind != Kind::Create).then_some(begin.ticks);
        Self { step, thread, site: begin.small(), offset, started, limit }
    }

    fn is_slow(&self, now: u64) -> bool {
        self.started.is_some_and(|started| now.saturating_sub(started) > self.limit)
    }

    /// Keeps up with where the span is, and with when it counts from.
    fn follow(&mut self, entry: &Entry<'_>) {
        if entry.kind == Kind::Detach {
            let waits_for_poll = entry.small() != 0;
            (self.thread, self.started) = (None, self.started.filter(|_| !waits_for_poll));
        } else if matches!(entry.kind, Kind::Start | Kind::Enter) {
            self.started.get_or_insert(entry.ticks);
        } else if entry.kind == Kind::Close {
            // It stays known, since another thread's enters and exits may be read after its close.
            self.started = None;
        }
    }
}
