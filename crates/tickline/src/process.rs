//! All the state of a process. It hangs from one pointer, which the child of a `fork` abandons, locks and all.

use std::hash::{BuildHasher, RandomState};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::thread::Thread;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::{ArcSwap, Guard};
use crossbeam_channel::{Receiver, Sender};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use tickline_format::{Loss, LossCause};

use crate::drain::{self, Command, Kind};
use crate::local::{self, local};
use crate::os::{self, ThreadExitHook};
use crate::ring::{BLOCK_BYTES, Pool};
use crate::settings::{Config, Settings, Source};
use crate::step::StepRules;
use crate::{clock, device, nvtx, site};

/// The longest that `flush` and exit wait. It leaves a little of two seconds to the rest of the exit.
const PATIENCE: Duration = Duration::from_millis(1900);

const COMMANDS: usize = 256;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// In the child of a `fork`, the state that it abandoned. Only its parts that have no lock may be read.
static PARENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Process {
    pub(crate) steps: StepRules,
    /// That of a transfer. It starts at random.
    pub(crate) last_token: AtomicU64,
    config: ArcSwap<Config>,
    /// Held for the whole of a change of settings. It has the drain's end of `commands` until the drain starts.
    changing: Mutex<Option<Receiver<Command>>>,
    commands: Sender<Command>,
    /// Set when recording first starts. The span path only ever calls `get`, which does not wait.
    recorder: OnceCell<Recorder>,
    drain: OnceCell<Thread>,
    /// An inherited guard must not share its id with a span of this process.
    first_position: u64,
}

pub(crate) struct Recorder {
    pub(crate) pool: Pool,
    pub(crate) thread_exit: ThreadExitHook,
    /// By cause.
    pub(crate) losses: [Losses; LossCause::ALL.len()],
    /// The part of the memory budget that open spans may take.
    pub(crate) open_span_bytes: usize,
}

impl Recorder {
    /// The rings get three quarters of the budget, open spans three sixteenths, and buffers the rest.
    fn new(settings: &Settings, first_position: u64) -> std::io::Result<Self> {
        let budget = settings.max_memory as usize;
        Ok(Self {
            pool: Pool::new((budget / 4 * 3 / BLOCK_BYTES) as u32, first_position)?,
            thread_exit: ThreadExitHook::new(local::on_thread_exit)?,
            losses: Default::default(),
            open_span_bytes: budget / 16 * 3,
        })
    }
}

/// What was not recorded. The counts stand alone, so they are all Relaxed.
#[derive(Default)]
pub(crate) struct Losses {
    events: AtomicU64,
    details: AtomicU64,
    since: AtomicU64,
}

impl Losses {
    pub(crate) fn count(&self, is_event: bool) {
        if self.since.load(Relaxed) == 0 {
            self.since.store(clock::ticks(), Relaxed);
        }
        if is_event { &self.events } else { &self.details }.fetch_add(1, Relaxed);
    }

    /// What was lost since the last call. A drain that is behind leaves losses from after `now` to a later round,
    /// which may belong to another capture.
    pub(crate) fn take(&self, cause: LossCause, now: u64) -> Option<Loss> {
        if self.since.load(Relaxed) > now {
            return None;
        }
        let (events, details) = (self.events.swap(0, Relaxed), self.details.swap(0, Relaxed));
        let since = Some(self.since.swap(0, Relaxed)).filter(|&since| since != 0).unwrap_or(now);
        (events + details > 0).then_some(Loss { cause, events, details, since })
    }
}

impl Process {
    #[inline]
    pub(crate) fn existing() -> Option<&'static Self> {
        // SAFETY: a process that was put there is never freed. Acquire pairs with the exchange in `create`.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// The first call reads the settings, which allocates, so spans must be muted.
    pub(crate) fn get_while_muted() -> &'static Self {
        Self::existing().unwrap_or_else(Self::create)
    }

    /// Threads that race here each build a process, and all but one throw theirs away, so none waits for another.
    #[cold]
    fn create() -> &'static Self {
        // SAFETY: as in `existing`. The fork's handler stored it before this process had a second thread.
        let parent = unsafe { PARENT.load(Relaxed).as_ref() };
        let mut complaints = Vec::new();
        let config = match parent {
            Some(parent) => Config::clone(&parent.config()),
            None => {
                os::in_forked_children(abandon_parent);
                Config::from_environment(&mut complaints)
            }
        };
        let (commands, inbox) = crossbeam_channel::bounded(COMMANDS);
        let process = Self {
            steps: StepRules::default(),
            last_token: AtomicU64::new(RandomState::new().hash_one((std::process::id(), SystemTime::now()))),
            config: ArcSwap::from_pointee(config.clone()),
            changing: Mutex::new(Some(inbox)),
            commands,
            recorder: OnceCell::new(),
            drain: OnceCell::new(),
            first_position: parent.map_or(0, |parent| {
                parent.recorder().map_or(parent.first_position, |recorder| recorder.pool.unused_position())
            }),
        };
        process.publish(config, true, &mut complaints);

        let process = Box::into_raw(Box::new(process));
        // Release lets `existing` see the whole process, and Acquire lets a loser see the winner's.
        let exchange = CURRENT.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire);
        // SAFETY: the winner is never freed. A loser was never shared, so its box can be taken back.
        let winner = unsafe { &*exchange.map_or_else(|winner| (drop(Box::from_raw(process)), winner).1, |_| process) };
        if exchange.is_ok() {
            complaints.iter().for_each(os::log);
            winner.start_drain_if_needed(&mut winner.changing.lock());
        }
        winner
    }

    pub(crate) fn config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    #[inline]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.recorder.get()
    }

    pub(crate) fn set(&'static self, key: &str, text: &str, source: Source) {
        self.change(|config, complaints| config.set(key, text, source, complaints));
    }

    /// Changes the settings. The gates follow before it returns, and the drain takes the change as of now.
    pub(crate) fn change(&'static self, edit: impl FnOnce(&mut Config, &mut Vec<String>)) {
        let mut complaints = Vec::new();
        let mut inbox = self.changing.lock();
        let mut config = Config::clone(&self.config());
        let (starts, was_recording) = (config.starts, config.settings.recording);
        edit(&mut config, &mut complaints);
        config.starts += u64::from(config.settings.recording && !was_recording);
        let is_fresh_start = config.starts != starts;
        if was_recording && !config.settings.recording {
            device::collect();
        }
        self.publish(config, is_fresh_start, &mut complaints);
        site::undecide_all();
        self.start_drain_if_needed(&mut inbox);
        drop(inbox);
        #[cfg(feature = "tracing")]
        crate::layer::settings_changed();
        self.wake_drain();
        complaints.iter().for_each(os::log);
    }

    fn publish(&self, mut config: Config, is_fresh_start: bool, complaints: &mut Vec<String>) {
        if config.settings.recording && self.recorder().is_none() {
            clock::use_counter(config.settings.cpu_counter && clock::kernel_trusts_counter());
            match Recorder::new(&config.settings, self.first_position) {
                Ok(recorder) => _ = self.recorder.set(recorder),
                Err(error) => {
                    complaints.push(format!("cannot reserve memory for the rings, so nothing is recorded: {error}"));
                    config.set("enable", "0", Source::Limit, complaints);
                }
            }
        }
        nvtx::follow(config.settings.recording && config.settings.nvtx);
        config.version += 1;
        self.steps.follow(&config.settings, is_fresh_start);
        if is_fresh_start && config.settings.recording {
            crate::request::forget_names();
        }
        let (config, at) = (Arc::new(config), clock::reading());
        #[cfg(feature = "tracing")]
        crate::layer::settings_change_at(at.ticks);
        // Sent before any gate can open, so the drain hears of a capture before it meets its records. If the channel is
        // full, the drain catches up from `self.config`.
        let _ = self.commands.try_send(Command::Follow(Arc::clone(&config), at));
        self.config.store(config);
    }

    fn start_drain_if_needed(&'static self, inbox: &mut Option<Receiver<Command>>) {
        let Some(inbox) = inbox.take_if(|_| self.config().needs_drain()) else { return };
        let started = os::spawn(c"tickline-drain", move || {
            let _ = self.drain.set(std::thread::current());
            drain::run(self, &inbox);
        });
        match started {
            Ok(()) => watch_for_the_end(),
            Err(error) => os::log(format_args!("cannot start a thread, so nothing is written: {error}")),
        }
    }

    pub(crate) fn wake_drain(&self) {
        if let Some(drain) = self.drain.get() {
            drain.unpark();
        }
    }

    /// Has an incident saved, if anything is being recorded.
    pub(crate) fn raise(&self, kind: Kind, cause: String) {
        // Half of the channel stays free for changes of the settings.
        if self.config().settings.recording && self.commands.len() < COMMANDS / 2 {
            let _ = self.commands.try_send(Command::Raise(kind, cause, clock::reading()));
            self.wake_drain();
        }
    }

    /// Returns `false` if the time ran out.
    pub(crate) fn flush(&self, exiting: bool) -> bool {
        if self.changing.lock().is_some() {
            return true;
        }
        let deadline = Instant::now() + PATIENCE;
        device::collect();
        // The drain says that it is done by dropping its end.
        let (done, wait) = crossbeam_channel::bounded(0);
        let sent = self.commands.send_deadline(Command::Flush { at: clock::reading(), exiting, done }, deadline);
        self.wake_drain();
        !sent.is_err_and(|error| error.is_timeout())
            && !wait.recv_deadline(deadline).is_err_and(|error| error.is_timeout())
    }
}

/// Runs in the child of a `fork`, where nothing may wait or allocate.
extern "C" fn abandon_parent() {
    // The child has one thread, so these order nothing.
    let parent = CURRENT.swap(ptr::null_mut(), Relaxed);
    if !parent.is_null() {
        PARENT.store(parent, Release);
    }
    local().forget_ring();
    drain::drop_inherited_lock();
    site::undecide_all();
}

/// Ends the capture for good, as the process is about to end.
pub(crate) extern "C" fn finish() {
    let finished =
        std::panic::catch_unwind(|| local::muted(|| Process::existing().is_none_or(|process| process.flush(true))));
    if matches!(finished, Ok(Some(false))) {
        os::log("exiting before the trace is written; `tickline export` makes it from what reached the disk");
    }
}

fn watch_for_the_end() {
    // A child inherits this flag together with the hooks.
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if HOOKED.swap(true, Relaxed) {
        return;
    }
    os::at_exit(finish);
    if std::thread::panicking() {
        return;
    }
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The message may hold a user's text, so only the place is recorded.
        let place = panic.location().map(|place| format!(" at {}:{}", place.file(), place.line()));
        local::muted(|| {
            Process::existing().map(|process| process.raise(Kind::Panic, format!("panic{}", place.unwrap_or_default())))
        });
        earlier(panic);
        // A panic that unwinds out of `main` reaches `exit`. One that aborts does not, and none of those can be caught.
        if cfg!(panic = "abort") {
            finish();
        }
    }));
}
