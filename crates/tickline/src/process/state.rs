//! All the state of a process. It hangs from one pointer, which the child of a `fork` abandons, locks and all.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use once_cell::race::OnceBox;
use parking_lot::Mutex;
use tickline_format::IncidentKind;

use super::{exit, hooks, nvml, supervisor};
use crate::control::config::Config;
use crate::control::environment::{Environment, Program};
use crate::control::settings::{Source, Stacks};
use crate::drain::main_loop::{self, Edit, Host, Message};
use crate::record::local::{self, local};
use crate::record::recorder::Recorder;
use crate::record::{nvtx, request_id_cache, site};
use crate::store::mailbox;
use crate::sys::log::{self, log};
use crate::sys::reentrancy::muted;
use crate::sys::stacks::{self, StackCopy};
use crate::sys::{clock, descriptors, fork, host, library};

/// The longest that `flush` and exit wait. It leaves a little of two seconds to the rest of the exit.
const PATIENCE: Duration = Duration::from_millis(1900);
/// A record must reach the kernel within 50 ms. Waking up is most of what a quiet capture costs.
const PERIOD: Duration = Duration::from_millis(44);
const SHORT_PERIOD: Duration = Duration::from_millis(10);
const MESSAGES: usize = 256;
/// The most messages that hold a copy of a stack.
const MAX_COPIES: usize = 8;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// In the child of a `fork`, the state that it abandoned. Nothing may wait for a lock of that.
static PARENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// The program that this process belongs to, if settings were given when Tickline was loaded.
pub(super) static PROGRAM_AT_LOAD: OnceBox<Program> = OnceBox::new();
/// What an interpreter is running, which says more than its own name does.
pub(super) static SCRIPT: OnceBox<String> = OnceBox::new();
/// The library is being unloaded, so nothing may be started that would outlast it. Its own thread set this.
pub(super) static IS_UNLOADING: AtomicBool = AtomicBool::new(false);
/// See `ticks_in_capture`. A gate's Acquire comes before any load that matters.
static CHANGED_AT: AtomicU64 = AtomicU64::new(0);

pub(super) struct Process {
    pub(super) recorder: Recorder,
    /// It is written for as long as it takes to swap a pointer, and never during a `fork`.
    config: RwLock<Arc<Config>>,
    /// Held for the whole of a change of settings. It has the drain's end of `messages` until the drain starts.
    changing: Mutex<Option<Receiver<Message>>>,
    messages: Sender<Message>,
    // These flags order nothing.
    has_drain: AtomicBool,
    samples_devices: AtomicBool,
    /// It only listens so far, and the program may still change its variables before its first use.
    is_unused: AtomicBool,
    pub(super) has_short_period: AtomicBool,
}

/// A time within the current capture, for entries that need no better one.
#[cfg(feature = "tracing")]
#[inline]
pub(crate) fn ticks_in_capture() -> u64 {
    CHANGED_AT.load(Relaxed)
}

pub(super) fn read_environment() -> Environment {
    Environment::read(PROGRAM_AT_LOAD.get())
}

/// The settings that this process would start with: those of the one that it was forked from, or else of its environment.
pub(super) fn first_config(complaints: &mut Vec<String>) -> Config {
    match Process::parent().and_then(|parent| parent.config.try_read().ok()) {
        Some(config) => Config::clone(&config),
        None => Config::new(read_environment(), SCRIPT.get().cloned().unwrap_or_else(host::program), complaints),
    }
}

impl Process {
    #[inline]
    pub(super) fn existing() -> Option<&'static Self> {
        // SAFETY: a process that was put there is never freed. Acquire pairs with the exchange in `create`.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    fn parent() -> Option<&'static Self> {
        // SAFETY: as in `existing`. The fork's handler stored it before this process had a second thread.
        unsafe { PARENT.load(Relaxed).as_ref() }
    }

    /// For any use of Tickline. The first reads the settings, which allocates, so spans must be muted.
    pub(super) fn get_while_muted() -> &'static Self {
        let process = Self::existing().unwrap_or_else(|| {
            let mut complaints = Vec::new();
            let is_unused = Self::parent().is_some_and(Self::is_unused);
            Self::create(first_config(&mut complaints), &complaints, is_unused)
        });
        // The thread that created it may not have come so far.
        Recorder::set_current(Some(&process.recorder));
        if process.is_unused() && process.is_unused.swap(false, Relaxed) {
            let environment = read_environment();
            if !environment.agrees_with(&process.config().environment) {
                process.change_here(|config, complaints| config.follow_environment(environment, complaints));
            }
        }
        process
    }

    /// Starts to listen before the first use, if the settings ask for that and not for a capture.
    pub(super) fn listen_if_in_standby() {
        let mut complaints = Vec::new();
        let config = first_config(&mut complaints);
        if config.needs_drain() {
            library::stay_loaded();
        }
        if Self::existing().is_none() && config.needs_drain() && !config.settings.recording {
            Self::create(config, &complaints, Self::parent().is_none_or(Self::is_unused));
        }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.is_unused.load(Relaxed)
    }

    /// Threads that race here each build a process, and all but one throw theirs away, so none waits for another.
    #[cold]
    fn create(config: Config, complaints: &[String], is_unused: bool) -> &'static Self {
        let parent = Self::parent();
        if parent.is_none() {
            fork::watch(abandon_parent);
            log::is_standard_error_in_place();
        }
        let (messages, inbox) = crossbeam_channel::bounded(MESSAGES);
        let process = Self {
            recorder: Recorder::new(parent.map(|parent| &parent.recorder), host::random()),
            config: RwLock::new(Arc::new(config.clone())),
            changing: Mutex::new(Some(inbox)),
            messages,
            has_drain: AtomicBool::new(false),
            samples_devices: AtomicBool::new(false),
            is_unused: AtomicBool::new(is_unused),
            has_short_period: AtomicBool::new(false),
        };
        let mut complaints = complaints.to_vec();
        process.publish(config, true, &mut complaints);

        let process = Box::into_raw(Box::new(process));
        // Release lets `existing` see the whole process, and Acquire lets a loser see the winner's.
        if let Err(winner) = CURRENT.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire) {
            // SAFETY: a loser was never shared, so its box can be taken back. The winner is never freed.
            unsafe {
                drop(Box::from_raw(process));
                return &*winner;
            }
        }
        // SAFETY: it has won, and is never freed.
        let process = unsafe { &*process };
        Recorder::set_current(Some(&process.recorder));
        for complaint in complaints {
            log(complaint);
        }
        process.start_threads_if_needed();
        process
    }

    pub(super) fn set(&'static self, key: &str, text: &str) {
        self.change_here(|config, complaints| config.set(key, text, Source::Api, complaints));
    }

    /// Changes the settings. The gates follow before it returns, and the drain takes the change as of now. The calling thread
    /// must have the host's descriptors.
    pub(super) fn change_here(&'static self, edit: impl FnOnce(&mut Config, &mut Vec<String>)) {
        let mut complaints = Vec::new();
        let changing = self.changing.lock();
        let mut config = Config::clone(&self.config());
        let (starts, was_recording) = (config.starts, config.settings.recording);
        edit(&mut config, &mut complaints);
        config.starts += u64::from(config.settings.recording && !was_recording);
        let is_fresh_start = config.starts != starts;
        if was_recording && !config.settings.recording {
            hooks::BEFORE_FLUSH.run();
        }
        self.publish(config, is_fresh_start, &mut complaints);
        site::reset_gates();
        drop(changing);
        self.start_threads_if_needed();
        self.recorder.wake_drain();
        for complaint in complaints {
            log(complaint);
        }
        fork::hold_off(|| hooks::AFTER_CHANGE.run());
    }

    fn publish(&self, mut config: Config, is_fresh_start: bool, complaints: &mut Vec<String>) {
        if IS_UNLOADING.load(Relaxed) && !self.has_drain.load(Relaxed) {
            config.shut_down();
        }
        if config.settings.recording && self.recorder.rings().is_none() {
            clock::use_counter(config.settings.cpu_counter && clock::kernel_trusts_counter());
            if let Err(error) = self.recorder.reserve(config.settings.max_memory as usize, local::on_thread_exit) {
                complaints.push(format!("cannot reserve memory for the rings, so nothing is recorded: {error}"));
                config.set("enable", "0", Source::Limit, complaints);
            }
        }
        config.version += 1;
        let settings = &config.settings;
        stacks::want_stacks_offered(settings.stacks >= Stacks::All);
        tickline_files::set_group_access(settings.group_access);
        nvtx::follow(settings.recording && settings.nvtx);
        let every = if settings.verbose { 1 } else { settings.every_steps };
        self.recorder.steps.follow(every, settings.slow.any(), settings.steps.unwrap_or(0), is_fresh_start);
        if is_fresh_start && settings.recording {
            request_id_cache::forget_all();
        }
        let (config, at) = (Arc::new(config), clock::reading());
        CHANGED_AT.store(at.ticks + 1, Relaxed);
        // Sent before any gate can open, so the drain hears of a capture before it meets its entries. If the channel is full,
        // the drain catches up from `self.config`.
        let _ = self.messages.try_send(Message::Follow(Arc::clone(&config), at));
        fork::hold_off(|| std::mem::replace(&mut *self.config.write().unwrap_or_else(PoisonError::into_inner), config));
    }

    fn start_threads_if_needed(&'static self) {
        let config = self.config();
        let inbox = self.changing.lock().take_if(|_| config.needs_drain());
        if let Some(inbox) = inbox {
            self.start_drain(inbox);
        }
        let wants_devices = config.settings.recording && config.settings.device_usage_period.is_some();
        if wants_devices && !self.samples_devices.swap(true, Relaxed) {
            let period = || Some(self.config()).filter(|it| it.settings.recording)?.settings.device_usage_period;
            nvml::start(period, config.environment.program.began_here());
        }
    }

    fn start_drain(&'static self, inbox: Receiver<Message>) {
        self.has_drain.store(true, Relaxed);
        let watch_for_panics = || exit::watch_for_panics(raise_panic, finish);
        let drain = move || {
            self.recorder.set_drain(std::thread::current());
            main_loop::run(self, &inbox);
        };
        // Here, unless this thread is panicking. Only then does the supervisor find it left to do.
        watch_for_panics();
        match supervisor::start(watch_for_panics, drain, |cause| self.shut_down(cause)) {
            Ok(()) => {
                exit::watch_for_exit(finish);
                hooks::AFTER_START.run();
            }
            Err(error) => self.shut_down(&format!("cannot start a thread ({error})")),
        }
    }

    fn shut_down(&'static self, cause: &str) {
        self.change_here(|config, complaints| {
            config.shut_down();
            complaints.push(format!("{cause}, so recording is off in this process"));
        });
    }

    /// Has an incident saved, if anything is being recorded.
    pub(super) fn raise(&self, kind: IncidentKind, cause: String) {
        // Half of the channel stays free for changes of the settings.
        let settings = &self.config().settings;
        if settings.recording && self.messages.len() < MESSAGES / 2 {
            // By the time that the sampler looks, a thread that panics has left the place.
            let is_needed =
                kind == IncidentKind::Panic && settings.stacks != Stacks::Off && self.messages.len() < MAX_COPIES;
            let _ = self.messages.try_send(Message::Raise(
                kind,
                cause,
                clock::reading(),
                is_needed.then(StackCopy::of_caller),
            ));
            self.recorder.wake_drain();
        }
    }

    pub(super) fn flush(&self, is_exit: bool) -> Flushed {
        if !self.has_drain.load(Relaxed) {
            return Flushed::All;
        }
        if self.config().is_shut_down {
            return Flushed::Failed;
        }
        let deadline = Instant::now() + PATIENCE;
        hooks::BEFORE_FLUSH.run();
        let (done, wait) = crossbeam_channel::bounded(1);
        if let Err(error) =
            self.messages.send_deadline(Message::Flush { at: clock::reading(), is_exit, done }, deadline)
        {
            return if error.is_timeout() { Flushed::TimedOut } else { Flushed::Failed };
        }
        self.recorder.wake_drain();
        match wait.recv_deadline(deadline) {
            Ok(true) => Flushed::All,
            Err(error) if error.is_timeout() => Flushed::TimedOut,
            Ok(false) | Err(_) => Flushed::Failed,
        }
    }
}

#[derive(PartialEq)]
pub(super) enum Flushed {
    All,
    Failed,
    TimedOut,
}

impl Host for Process {
    fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn change(&'static self, edit: Edit) {
        descriptors::with_host_table(|| self.change_here(edit));
    }

    fn period(&self) -> Duration {
        if self.has_short_period.load(Relaxed) { SHORT_PERIOD } else { PERIOD }
    }
}

/// Runs in the child of a `fork`, where nothing may wait or allocate.
extern "C" fn abandon_parent() {
    // The child has one thread, so these order nothing.
    let parent = CURRENT.swap(ptr::null_mut(), Relaxed);
    if !parent.is_null() {
        PARENT.store(parent, Relaxed);
    }
    Recorder::set_current(None);
    local().forget_ring();
    mailbox::drop_inherited_lock();
    site::reset_gates();
}

fn raise_panic(place: String) {
    if let Some(process) = Process::existing() {
        muted(|| process.raise(IncidentKind::Panic, format!("panic{place}")));
    }
}

/// Ends the capture for good, as the process is about to end.
pub(super) extern "C" fn finish() {
    let flushed = std::panic::catch_unwind(|| muted(|| Process::existing().map(|process| process.flush(true))));
    if matches!(flushed, Ok(Some(Some(Flushed::TimedOut)))) {
        log("exiting before the trace is written; `tickline export` makes it from what reached the disk");
    }
}
