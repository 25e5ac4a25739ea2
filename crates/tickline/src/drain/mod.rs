//! The drain thread: it empties the rings into the capture, follows the settings, and does all the I/O.

mod budget;
mod capture;
mod home;
mod incidents;
mod ledger;
mod mail;
mod merge;
mod slow;
mod store;
mod trace;
mod usage;
mod watch;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capture::Capture;
use crossbeam_channel::{Receiver, Sender};
use home::HomeKeeper;
pub(crate) use home::{drop_inherited_lock, random_part};
use incidents::Cause;
pub(crate) use incidents::Kind;
use merge::Streams;
use tickline_format::Reading;
use trace::TraceWriter;
use watch::FileWatch;

use crate::clock;
use crate::pace::Pace;
use crate::process::Process;
use crate::settings::{Config, Source};

/// A record must reach the kernel within 50 ms. Waking up is most of what a quiet capture costs.
const RECORDING_PERIOD: Duration = Duration::from_millis(44);
/// How often the settings' file and the mailbox are looked at.
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// After a burst of captures, switching off only pauses the capture, which ends if it stays off for `LINGER_NS`.
const CAPTURE_BURST: u64 = 8;
const CAPTURE_INTERVAL_NS: u64 = 2_000_000_000;
const LINGER_NS: u64 = 1_000_000_000;

pub(crate) enum Command {
    /// The settings changed at this time.
    Follow(Arc<Config>, Reading),
    /// Something worth an incident happened at this time.
    Raise(Kind, String, Reading),
    /// Write out what came before `at`, and then drop `done`.
    Flush { at: Reading, exiting: bool, done: Sender<()> },
}

struct Drain<'a> {
    process: &'static Process,
    inbox: &'a Receiver<Command>,
    /// The version of the settings that it last followed.
    version: u64,
    streams: Streams,
    capture: Option<Capture>,
    captures: Pace,
    home: Rc<RefCell<HomeKeeper>>,
    traces: TraceWriter,
    watch: FileWatch,
    mail: mail::Mail,
    samples_devices: bool,
}

pub(crate) fn run(process: &'static Process, inbox: &Receiver<Command>) {
    let (streams, captures, home, traces, mail, samples_devices) = Default::default();
    let watch = FileWatch::new(process);
    let mut drain = Drain {
        process,
        inbox,
        version: 0,
        streams,
        capture: None,
        captures,
        home,
        traces,
        watch,
        mail,
        samples_devices,
    };
    let mut next_poll = Instant::now();
    loop {
        let began = Instant::now();
        if !drain.catch_up() {
            return;
        }
        if began >= next_poll {
            next_poll = began + POLL_PERIOD;
            drain.capture.iter_mut().for_each(|capture| capture.store.check_for_deletion());
            drain.watch.poll();
            drain.read_mail();
        }
        let until_poll = next_poll.saturating_duration_since(Instant::now());
        let pause = drain
            .enforce_limits()
            .map_or(until_poll, |left| left.min(RECORDING_PERIOD.saturating_sub(began.elapsed())));
        std::thread::park_timeout(pause);
    }
}

impl Drain<'_> {
    /// Obeys the commands that are waiting, and then drains the rings. Returns `false` once the process is exiting.
    fn catch_up(&mut self) -> bool {
        // A steady stream of commands must not keep the mailbox and the limits waiting.
        for _ in 0..=self.inbox.len() {
            // Both are read before the commands: a change that they reflect has sent its command by then.
            let (now, config) = (clock::reading(), Arc::clone(&self.process.config()));
            match self.inbox.try_recv() {
                Ok(Command::Follow(config, at)) => self.follow(&config, at),
                Ok(Command::Raise(kind, text, at)) => self.raise(kind, text, at),
                Ok(Command::Flush { at, exiting: false, done }) => self.flush(at, done),
                Ok(Command::Flush { at, exiting: true, done }) => return (self.exit(at, done), false).1,
                Err(_) => {
                    self.follow(&config, now);
                    self.round(now);
                    let has_lingered = |paused_at: Reading| now.monotonic_ns >= paused_at.monotonic_ns + LINGER_NS;
                    if self.capture.as_ref().and_then(|capture| capture.paused_at).is_some_and(has_lingered) {
                        self.end_capture(now);
                    }
                    self.answer_mail();
                    break;
                }
            }
        }
        self.capture.as_mut().map(|capture| capture.save_incidents(|_| false, &mut self.traces));
        true
    }

    /// Takes every record up to `until` out of the rings.
    fn round(&mut self, until: Reading) {
        if let Some(recorder) = self.process.recorder() {
            self.streams.drain(recorder, self.capture.as_mut(), until);
        }
    }

    /// Also writes the inside of the steps that are open at `until`, slow or not.
    fn round_keeping_steps(&mut self, until: Reading) {
        self.round(until);
        if let Some(capture) = &mut self.capture {
            capture.ledger.keep_open_steps();
            self.round(until);
        }
    }

    fn follow(&mut self, config: &Arc<Config>, at: Reading) {
        if config.version <= self.version {
            return;
        }
        self.version = config.version;
        self.round(at);
        let settings = &config.settings;
        let may_end = !settings.recording && self.captures.allows(at.monotonic_ns, CAPTURE_INTERVAL_NS, CAPTURE_BURST);
        let ends =
            |capture: &Capture| (may_end && capture.paused_at.is_none()) || capture.settings().dir != settings.dir;
        if self.capture.as_ref().is_some_and(ends) {
            self.end_capture(at);
        }
        match (&mut self.capture, self.process.recorder()) {
            (Some(capture), _) => {
                // For as long as the toggling goes on, it is all one capture.
                if capture.paused_at.is_some() && settings.recording {
                    self.captures.use_up(at.monotonic_ns, CAPTURE_INTERVAL_NS, CAPTURE_BURST);
                }
                capture.follow(Arc::clone(config), at, &mut self.streams);
            }
            (None, Some(recorder)) if settings.recording => {
                self.captures.spend(at.monotonic_ns, CAPTURE_INTERVAL_NS);
                self.capture =
                    Some(Capture::begin(Arc::clone(config), recorder, at, &mut self.streams, Rc::clone(&self.home)));
            }
            _ => {}
        }
        if settings.recording {
            self.watch.capture_began();
            if settings.device_usage_period.is_some() && !std::mem::replace(&mut self.samples_devices, true) {
                crate::nvml::start(self.process);
            }
        }
    }

    fn raise(&mut self, kind: Kind, text: String, at: Reading) {
        self.round_keeping_steps(at);
        // Of several snapshots that wait for one turn, the last sees the most.
        let severity = if kind == Kind::Snapshot { at.monotonic_ns as f64 } else { 0.0 };
        let cause = Cause { kind, text, since: at.ticks, until: at.ticks, severity };
        if let Some(capture) = &mut self.capture {
            // One that is waiting for its aftermath goes first, so that none is passed over before the limit is reached.
            capture.save_incidents(|waiting| waiting == Kind::Snapshot && kind == Kind::Snapshot, &mut self.traces);
            capture.raise(&cause);
        }
    }

    fn flush(&mut self, at: Reading, done: Sender<()>) {
        self.round(at);
        // The closes of `tracing` spans are written a round after they are read.
        if self.streams.all.iter().any(|stream| stream.thread.has_closes_pending()) {
            self.round(clock::reading());
        }
        let is_asked_for = |kind| matches!(kind, Kind::Snapshot | Kind::Panic);
        self.capture.as_mut().map(|capture| capture.save_incidents(is_asked_for, &mut self.traces));
        self.traces.drop_when_idle(done);
    }

    fn end_capture(&mut self, at: Reading) {
        if let Some(capture) = self.capture.take() {
            capture.end(at, &mut self.streams, &mut self.traces);
        }
    }

    /// Ends a capture that has had its time or its steps. Returns how long the drain may sleep, if there is a capture.
    fn enforce_limits(&mut self) -> Option<Duration> {
        let capture = self.capture.as_ref()?;
        let left = capture.time_left().filter(|_| capture.paused_at.is_none()).unwrap_or(Duration::MAX);
        let is_current = capture.paused_at.is_none() && self.process.config().version == self.version;
        if is_current && (left.is_zero() || self.process.steps.limit_is_reached()) {
            let goes_on = self.process.config().was_on_before_command;
            self.process.set("enable", "0", Source::Limit);
            if goes_on {
                self.process.change(|config, complaints| config.resume(complaints));
            } else {
                self.watch.limit_reached();
            }
        }
        Some(left.min(capture.usage.next_in()))
    }

    fn exit(&mut self, at: Reading, done: Sender<()>) {
        self.round_keeping_steps(at);
        if self.capture.is_some() && self.process.steps.limit_is_reached() {
            self.watch.limit_reached();
        }
        self.process.set("enable", "0", Source::Api);
        self.end_capture(at);
        self.watch.finish();
        // The home holds the claims of the traces that are being written.
        self.traces.drop_when_idle((self.home.borrow_mut().give_up(), done));
    }
}
