//! Chooses the threads to read, and puts together what the kernel and their frames say of each.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickline_files::Descriptor;
use tickline_format::{Frame, ThreadStack, ThreadState};

use super::memory::Memory;
use super::native::{Native, Unwound};
use super::python::{Python, PythonThread};
use super::stack_copy::StackCopy;
use super::task::{self, Activity, Blocked};
use super::timers::Timers;
use super::{Log, syscalls};

/// A thread that has not run for so long is idle.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Beside the threads that run steps or hold the GIL, a round reads at least so many, and more for as long as it may.
const MIN_OTHERS: usize = 8;
const TIME_FOR_OTHERS: Duration = Duration::from_micros(100);
/// The most threads whose file in `/proc` stays open.
const MAX_OPEN_FILES: usize = 32;
/// Every so many rounds it looks for changes that leave no quick sign.
const THOROUGH_ROUND: u64 = 16;
/// A running thread's last copy of its stack stands for it until it has had so many of its timer's periods.
const COPY_PERIODS: u32 = 3;

/// A thread that is to be sampled whether or not it runs Python.
#[derive(Clone, Copy, PartialEq)]
pub struct Watched {
    /// The system's id.
    pub tid: u32,
    /// It is read in every round, however many threads there are.
    pub runs_steps: bool,
}

/// Reads stacks. It must stay on one thread.
pub struct Sampler {
    readers: Readers,
    threads: BTreeMap<u32, Thread>,
    watched: Vec<Watched>,
    has_new_watched: bool,
    /// The other threads take turns, and this is the id of the next.
    next_other: u32,
    rounds: u64,
    has_own_descriptors: bool,
    memory: Option<Memory>,
    log: Log,
    has_complained: bool,
}

struct Readers {
    native: Native,
    python: Python,
    /// With their period.
    timers: Option<(Timers, Duration)>,
}

struct Thread {
    tid: u32,
    runs_steps: bool,
    name: Arc<str>,
    python: Option<PythonThread>,
    syscall_file: Option<Descriptor>,
    keeps_file: bool,
    /// Its CPU time, and when that was read.
    cpu_ns: u64,
    read_at: Instant,
    ran_at: Instant,
    /// The frames of its last copy of its stack, and its CPU time then.
    copied: (Vec<Arc<Frame>>, u64),
    unwound: Unwound,
    last: Option<Arc<ThreadStack>>,
}

impl Sampler {
    /// Its caches stay within about `bytes`. Unless this thread `has_own_descriptors`, no file stays open between calls, since
    /// a forked child must not inherit a way into its parent's memory.
    pub fn new(bytes: usize, has_own_descriptors: bool, log: Log) -> io::Result<Self> {
        let memory = has_own_descriptors.then_some(Memory::open(has_own_descriptors)?);
        Ok(Self {
            readers: Readers { native: Native::new(bytes / 4 * 3), python: Python::new(bytes / 4, log), timers: None },
            threads: BTreeMap::new(),
            watched: Vec::new(),
            has_new_watched: false,
            next_other: 0,
            rounds: 0,
            has_own_descriptors,
            memory,
            log,
            has_complained: false,
        })
    }

    /// Replaces the threads that are sampled besides Python's.
    pub fn watch(&mut self, threads: Vec<Watched>) {
        (self.watched, self.has_new_watched) = (threads, true);
    }

    /// Has running threads copy their stacks after each `period` of their CPU time, or stop doing so. Unless it `is_forced`,
    /// it does not start where that might harm the process.
    pub fn use_timers(&mut self, period: Option<Duration>, is_forced: bool) {
        self.readers.timers = None;
        if let Some(period) = period {
            match Timers::start(period, is_forced, self.log) {
                Ok(timers) => self.readers.timers = Some((timers, period)),
                Err(cause) => self.give_up_timers(cause),
            }
        }
    }

    fn give_up_timers(&mut self, cause: &str) {
        self.readers.timers = None;
        (self.log)(&format!("running native code has no stacks: {cause}"));
    }

    /// Makes one round. `take` gets each thread's stack, and whether that thread is idle. A thread that had no turn is taken
    /// to be where it was.
    pub fn sample(&mut self, mut take: impl FnMut(&Arc<ThreadStack>, bool)) {
        let now = Instant::now();
        self.with_memory(|sampler, memory| {
            sampler.begin_round(memory, sampler.rounds.is_multiple_of(THOROUGH_ROUND), now);
            sampler.read_in_turns(memory, now);
        });
        for thread in self.threads.values() {
            if let Some(stack) = &thread.last {
                take(stack, !thread.runs_steps && now.duration_since(thread.ran_at) > IDLE_AFTER);
            }
        }
    }

    /// Every thread of the process now, apart from those whose name `is_left_out`. `copy` stands in for its thread.
    pub fn dump(&mut self, copy: Option<&StackCopy>, is_left_out: impl Fn(&str) -> bool) -> Vec<Arc<ThreadStack>> {
        let (now, mut stacks) = (Instant::now(), Vec::new());
        self.with_memory(|sampler, memory| {
            sampler.begin_round(memory, true, now);
            for tid in task::all_ids() {
                let mut other = None;
                let thread = sampler.threads.get_mut(&tid).unwrap_or_else(|| other.insert(Thread::new(tid, now)));
                if !is_left_out(&thread.name) && copy.is_none_or(|copy| copy.tid != tid) {
                    thread.read(memory, &mut sampler.readers, now);
                    stacks.extend(thread.last.clone());
                }
            }
            if let Some(copy) = copy {
                let frames = sampler.readers.native.unwind_copy(memory, copy, None);
                let thread_name = task::name(copy.tid).into();
                stacks.push(Arc::new(ThreadStack { tid: copy.tid, thread_name, frames, ..ThreadStack::default() }));
            }
        });
        stacks
    }

    fn with_memory(&mut self, work: impl FnOnce(&mut Self, &Memory)) {
        match self.memory.take().map_or_else(|| Memory::open(false), Ok) {
            Ok(memory) => {
                work(self, &memory);
                self.memory = self.has_own_descriptors.then_some(memory);
            }
            Err(error) => {
                for thread in self.threads.values_mut() {
                    thread.last = None;
                }
                if !std::mem::replace(&mut self.has_complained, true) {
                    (self.log)(&format!("stacks are unavailable: cannot read the process's memory ({error})"));
                }
            }
        }
    }

    fn begin_round(&mut self, memory: &Memory, is_thorough: bool, now: Instant) {
        self.rounds += 1;
        self.readers.native.begin_round();
        if let Some(Err(cause)) = self.readers.timers.as_mut().map(|(timers, _)| timers.follow_threads(is_thorough)) {
            self.give_up_timers(cause);
        }
        let has_changed = self.readers.python.begin_round(memory, is_thorough);
        if !std::mem::take(&mut self.has_new_watched) && !has_changed {
            return;
        }
        let mut earlier = std::mem::take(&mut self.threads);
        let mut find = |tid| earlier.remove(&tid).unwrap_or_else(|| Thread::new(tid, now));
        for found in self.readers.python.threads() {
            let mut thread = find(found.tid);
            thread.runs_steps = false;
            thread.python = thread.python.filter(|known| known.is(found)).or(Some(PythonThread::new(found)));
            if let Some(name) = found.name.as_ref().filter(|&name| *name != thread.name) {
                (thread.name, thread.last) = (Arc::clone(name), None);
            }
            self.threads.insert(found.tid, thread);
        }
        for &Watched { tid, runs_steps } in &self.watched {
            let thread = self.threads.entry(tid).or_insert_with(|| Thread { python: None, ..find(tid) });
            thread.runs_steps |= runs_steps;
        }
        for (index, thread) in self.threads.values_mut().enumerate() {
            thread.keeps_file = self.has_own_descriptors && index < MAX_OPEN_FILES;
            thread.syscall_file.take_if(|_| !thread.keeps_file);
        }
    }

    fn read_in_turns(&mut self, memory: &Memory, now: Instant) {
        let holder = self.readers.python.gil_holder();
        let comes_first = |thread: &Thread| {
            let held_gil = thread.last.as_ref().is_some_and(|last| last.holds_gil);
            thread.runs_steps || held_gil || thread.python.as_ref().is_some_and(|python| Some(python.state) == holder)
        };
        let mut others = Vec::new();
        for thread in self.threads.values_mut() {
            if comes_first(thread) {
                thread.read(memory, &mut self.readers, now);
            } else {
                others.push(thread);
            }
        }
        let first = others.partition_point(|thread| thread.tid < self.next_other);
        others.rotate_left(first);
        let began = Instant::now();
        for (count, thread) in others.into_iter().enumerate() {
            if count >= MIN_OTHERS && began.elapsed() > TIME_FOR_OTHERS {
                self.next_other = thread.tid;
                return;
            }
            thread.read(memory, &mut self.readers, now);
        }
    }
}

impl Thread {
    fn new(tid: u32, now: Instant) -> Self {
        Self {
            tid,
            runs_steps: false,
            name: task::name(tid).into(),
            python: None,
            syscall_file: None,
            keeps_file: false,
            cpu_ns: 0,
            read_at: now,
            ran_at: now,
            copied: (Vec::new(), 0),
            unwound: Unwound::default(),
            last: None,
        }
    }

    /// Brings `last` up to date. A thread can move while it is read, and is then read once more, or goes without a sample.
    fn read(&mut self, memory: &Memory, readers: &mut Readers, now: Instant) {
        for _ in 0..2 {
            let Some(cpu_ns) = task::cpu_ns(self.tid) else {
                if self.last.take().is_some() {
                    readers.python.thread_ended();
                }
                return;
            };
            if self.try_read(memory, readers, cpu_ns, now).is_some() {
                self.ran_at = if cpu_ns == self.cpu_ns { self.ran_at } else { now };
                (self.cpu_ns, self.read_at) = (cpu_ns, now);
                return;
            }
        }
        self.last = None;
    }

    fn try_read(&mut self, memory: &Memory, readers: &mut Readers, cpu_ns: u64, now: Instant) -> Option<()> {
        let was_blocked = self.last.as_ref().is_some_and(|last| last.state.is_blocked());
        let holds_gil = self.python.as_ref().is_some_and(|python| Some(python.state) == readers.python.gil_holder());
        let is_unmoved =
            was_blocked && cpu_ns == self.cpu_ns && self.last.as_ref().is_some_and(|last| last.holds_gil == holds_gil);
        // It may have been woken and be waiting for a core, which is worth a look only for a step.
        if is_unmoved && !self.runs_steps {
            return Some(());
        }
        let activity = task::activity(self.tid, &mut self.syscall_file);
        self.syscall_file.take_if(|_| !self.keeps_file);
        let activity = activity?;
        if is_unmoved && matches!(activity, Activity::Blocked(_)) {
            return Some(());
        }

        let (state, call) = match &activity {
            Activity::Runnable => {
                let had_little = Duration::from_nanos(cpu_ns.saturating_sub(self.cpu_ns)) < (now - self.read_at) / 4;
                let is_descheduled = is_unmoved || (had_little && !was_blocked);
                (if is_descheduled { ThreadState::Descheduled } else { ThreadState::Running }, "")
            }
            Activity::Blocked(None) => (ThreadState::Blocked, ""),
            Activity::Blocked(Some(Blocked { call: None, .. })) => (ThreadState::Blocked, "page fault"),
            Activity::Blocked(Some(Blocked { call: Some((number, arguments)), .. })) => {
                let is_for_gil = *number == libc::SYS_futex && readers.python.is_part_of_gil(arguments[0]);
                if is_for_gil { (ThreadState::Gil, "") } else { syscalls::classify(*number, *arguments) }
            }
        };
        let is_same_python = match &mut self.python {
            Some(python) => readers.python.read(memory, python)?,
            None => true,
        };
        let mut python_frames = self.python.iter().flat_map(PythonThread::frames).peekable();
        // Below Python's frames comes only the native code that the interpreter has called.
        let interpreter = readers.python.code_address().filter(|_| python_frames.peek().is_some());
        let native_frames = match (&activity, &readers.timers) {
            (Activity::Blocked(Some(blocked)), _) if state != ThreadState::Gil => {
                let has_changed = readers.native.unwind_blocked(memory, blocked, interpreter, &mut self.unwound);
                if (has_changed || !is_same_python) && task::cpu_ns(self.tid) != Some(cpu_ns) {
                    self.unwound = Unwound::default();
                    return None;
                }
                &self.unwound.frames[..]
            }
            (Activity::Runnable, Some((timers, period))) => {
                let unwind = |copy: &StackCopy| readers.native.unwind_copy(memory, copy, interpreter);
                if let Some(copied) = timers.take_copy(self.tid, unwind) {
                    self.copied = (copied, cpu_ns);
                }
                let is_recent = Duration::from_nanos(cpu_ns.saturating_sub(self.copied.1)) < COPY_PERIODS * *period;
                // The copy is from a moment ago, so it belongs below Python's frames only if those have not changed.
                if is_recent && is_same_python { &self.copied.0[..] } else { &[] }
            }
            _ => &[],
        };

        let frames = python_frames.chain(native_frames);
        let is_as_before = |last: &ThreadStack| {
            (last.state, &*last.call, last.holds_gil) == (state, call, holds_gil)
                && last.frames.iter().eq(frames.clone())
        };
        if !self.last.as_deref().is_some_and(is_as_before) {
            let (thread_name, frames) = (Arc::clone(&self.name), frames.cloned().collect());
            self.last =
                Some(Arc::new(ThreadStack { tid: self.tid, thread_name, state, call: call.into(), holds_gil, frames }));
        }
        Some(())
    }
}
