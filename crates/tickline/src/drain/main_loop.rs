//! The drain's loop: it wakes, follows the messages from the process, makes a round of the rings, and sleeps.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tickline_format::{IncidentKind, Reading};

use super::capture::Capture;
use super::commands::{Commands, Outcome};
use super::merge::Merger;
use super::settings_file::SettingsFile;
use super::stacks::SamplerThread;
use crate::control::commands::{Answer, Command};
use crate::control::config::Config;
use crate::control::settings::Source;
use crate::record::recorder::Recorder;
use crate::store::export_worker::ExportWorker;
use crate::store::neighbours;
use crate::store::output_dir::{CurrentDir, OutputDir};
use crate::sys::log::log;
use crate::sys::rate_limit::RateLimit;
use crate::sys::stacks::StackCopy;
use crate::sys::{clock, host};

/// How often the settings' file and the mailbox are looked at.
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// Every so many polls it looks into a mailbox that seems quiet, since a file server's clock may be off.
const FULL_POLL: u64 = 6;

/// After a burst of captures, switching off only pauses the capture, which ends if it stays off for `LINGER_NS`.
const CAPTURE_BURST: u64 = 8;
const CAPTURE_INTERVAL_NS: u64 = 2_000_000_000;
const LINGER_NS: u64 = 1_000_000_000;

/// From the host's threads to the drain.
pub(crate) enum Message {
    /// The settings changed at this time.
    Follow(Arc<Config>, Reading),
    /// Something worth an incident happened at this time, perhaps on a thread with this stack.
    Raise(IncidentKind, String, Reading, Option<Box<StackCopy>>),
    /// Write out what came before `at`, and then say whether all of it could be written.
    Flush { at: Reading, is_exit: bool, done: Sender<bool> },
}

/// A change of the settings, which may add to the lines for the log.
pub(crate) type Edit = Box<dyn FnOnce(&mut Config, &mut Vec<String>) + Send>;

/// What the drain needs of its process.
pub(crate) trait Host {
    fn recorder(&self) -> &Recorder;

    fn config(&self) -> Arc<Config>;

    /// The gates follow before it returns, and the drain gets its message.
    fn change(&'static self, edit: Edit);

    /// How long a record may wait in its ring.
    fn period(&self) -> Duration;
}

struct Drain<'a, H: 'static> {
    host: &'static H,
    inbox: &'a Receiver<Message>,
    /// The version of the settings that it last followed.
    version: u64,
    merger: Merger,
    capture: Option<Capture>,
    captures: RateLimit,
    dir: Rc<RefCell<CurrentDir>>,
    writer: ExportWorker,
    stack_sampler: Rc<SamplerThread>,
    settings_file: SettingsFile,
    commands: Commands,
    polls: u64,
    has_complained: bool,
    /// Another process is about to kill this one.
    must_finish: bool,
    /// Whom the process ran as at the last poll.
    user: u32,
}

/// Returns when the process is about to exit.
pub(crate) fn run<H: Host>(host: &'static H, inbox: &Receiver<Message>) {
    let mut drain = Drain {
        host,
        inbox,
        version: 0,
        merger: Merger::default(),
        capture: None,
        captures: RateLimit::default(),
        dir: Rc::default(),
        writer: ExportWorker::default(),
        stack_sampler: Rc::default(),
        settings_file: SettingsFile::default(),
        commands: Commands::default(),
        polls: 0,
        has_complained: false,
        must_finish: false,
        user: host::user(),
    };
    let mut next_poll = Instant::now();
    loop {
        let began = Instant::now();
        if !drain.catch_up() {
            return;
        }
        if began >= next_poll {
            next_poll = began + POLL_PERIOD;
            drain.poll();
        }
        if drain.must_finish {
            return drain.exit(clock::reading(), crossbeam_channel::bounded(1).0);
        }
        let pause = match drain.enforce_limits() {
            Some(left) => left.min(host.period().saturating_sub(began.elapsed())),
            None => next_poll.saturating_duration_since(Instant::now()),
        };
        std::thread::park_timeout(pause);
    }
}

impl<H: Host> Drain<'_, H> {
    /// Follows the messages that are waiting, and then drains the rings. Returns `false` once the process is exiting.
    fn catch_up(&mut self) -> bool {
        // A steady stream of messages must not keep the mailbox and the limits waiting.
        for _ in 0..=self.inbox.len() {
            // Both are read before the messages: a change that they reflect has sent its message by then.
            let (now, config) = (clock::reading(), self.host.config());
            self.follow_user(&config, now);
            match self.inbox.try_recv() {
                Ok(Message::Follow(config, at)) => self.follow(&config, at),
                Ok(Message::Raise(kind, text, at, stack)) => self.raise(kind, text, at, stack),
                Ok(Message::Flush { at, is_exit: false, done }) => self.flush(at, done),
                Ok(Message::Flush { at, is_exit: true, done }) => {
                    self.exit(at, done);
                    return false;
                }
                Err(_) => {
                    self.follow(&config, now);
                    self.round(now);
                    let has_lingered = |paused_at: Reading| now.monotonic_ns >= paused_at.monotonic_ns + LINGER_NS;
                    if self.capture.as_ref().and_then(|capture| capture.paused_at).is_some_and(has_lingered) {
                        self.end_capture(now);
                    }
                    self.answer_commands(&config);
                    break;
                }
            }
        }
        if let Some(capture) = &mut self.capture {
            capture.save_incidents(|_| false, &mut self.writer);
        }
        true
    }

    /// Takes every entry up to `until` out of the rings.
    fn round(&mut self, until: Reading) {
        if let Some(capture) = &mut self.capture {
            capture.round(&mut self.merger, until);
        } else if let Some(rings) = self.host.recorder().rings() {
            rings.take_losses(until.ticks);
            self.merger.discard(&rings.pool, until.ticks);
        }
    }

    /// Also writes the inside of the steps that are open at `until`, slow or not.
    fn round_keeping_steps(&mut self, until: Reading) {
        self.round(until);
        if let Some(capture) = &mut self.capture {
            capture.sampler.keep_open_steps();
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
        if let Some(capture) = &mut self.capture {
            // For as long as the toggling goes on, it is all one capture.
            if capture.paused_at.is_some() && settings.recording {
                self.captures.use_up(at.monotonic_ns, CAPTURE_INTERVAL_NS, CAPTURE_BURST);
            }
            capture.follow(Arc::clone(config), at, &mut self.merger);
        } else if settings.recording {
            self.captures.spend(at.monotonic_ns, CAPTURE_INTERVAL_NS);
            self.begin_capture(config, at);
        }
        if settings.recording {
            self.settings_file.capture_began();
        }
        if let Some(dir) = self.open_dir(config) {
            let has_limit = settings.recording && (settings.timelimit.is_some() || settings.steps.is_some());
            dir.set_limited_by(config.path.clone().filter(|_| has_limit && config.is_switched_by_file()));
        }
    }

    fn begin_capture(&mut self, config: &Arc<Config>, at: Reading) {
        let recorder = self.host.recorder();
        if let Some(rings) = recorder.rings() {
            let (config, dir) = (Arc::clone(config), Rc::clone(&self.dir));
            let (threads, stack_sampler) = (&mut self.merger.threads, Rc::clone(&self.stack_sampler));
            self.capture = Some(Capture::begin(config, (recorder, rings), at, threads, dir, stack_sampler));
        }
    }

    fn end_capture(&mut self, at: Reading) {
        if let Some(capture) = self.capture.take() {
            capture.end(at, &mut self.merger, &mut self.writer);
        }
    }

    /// A server that has dropped its privileges cannot add to the folders that it made before. If its new user can write to the
    /// directory, it goes on there in a new capture.
    fn follow_user(&mut self, config: &Arc<Config>, now: Reading) {
        if std::mem::replace(&mut self.user, host::user()) == self.user {
            return;
        }
        if self.dir.borrow_mut().reopen(&config.settings.dir).is_ok()
            && config.version == self.version
            && let Some(mut capture) = self.capture.take_if(|capture| capture.paused_at.is_none())
        {
            capture.round(&mut self.merger, now);
            capture.end(now, &mut self.merger, &mut self.writer);
            self.begin_capture(config, now);
        }
    }

    fn open_dir(&self, config: &Config) -> Option<Arc<OutputDir>> {
        self.dir.borrow().if_open(&config.settings.dir).cloned()
    }

    fn raise(&mut self, kind: IncidentKind, text: String, at: Reading, stack: Option<Box<StackCopy>>) {
        self.round_keeping_steps(at);
        if let Some(capture) = &mut self.capture {
            // One that is waiting for its aftermath goes first, so that none is passed over before the limit is reached.
            capture.save_incidents(|waiting| waiting == IncidentKind::Snapshot && waiting == kind, &mut self.writer);
            capture.raise(kind, text, at, stack, &mut self.merger.threads);
        }
    }

    fn flush(&mut self, at: Reading, done: Sender<bool>) {
        self.writer.hurry();
        self.round(at);
        // The closes of `tracing` spans are written a round after they are read.
        if self.merger.threads.iter().any(|thread| thread.has_closes_pending()) {
            self.round(clock::reading());
        }
        let mut is_written = true;
        if let Some(capture) = &mut self.capture {
            capture.write_stack_counts(&mut self.merger.threads);
            capture
                .save_incidents(|kind| matches!(kind, IncidentKind::Snapshot | IncidentKind::Panic), &mut self.writer);
            is_written = capture.store.failure.is_none();
        }
        self.writer.stop_hurrying(move || {
            let _ = done.send(is_written);
        });
    }

    fn exit(&mut self, at: Reading, done: Sender<bool>) {
        self.writer.hurry();
        self.round_keeping_steps(at);
        let config = self.host.config();
        if self.capture.is_some() && self.host.recorder().steps.limit_is_reached() {
            self.settings_file.limit_reached(&config);
        }
        self.set("enable", "0", Source::Api);
        self.end_capture(at);
        let dir = self.dir.borrow_mut().take();
        if let Some(dir) = &dir {
            dir.set_limited_by(None);
        }
        self.settings_file.switch_off(&config, dir.as_deref());
        self.writer.stop_hurrying(move || {
            if let Some(dir) = dir {
                dir.close();
            }
            let _ = done.send(true);
        });
    }

    fn set(&self, key: &'static str, text: &'static str, source: Source) {
        self.host.change(Box::new(move |config, complaints| config.set(key, text, source, complaints)));
    }

    /// Ends a capture that has had its time or its steps. Returns how long the drain may sleep, if there is a capture.
    fn enforce_limits(&mut self) -> Option<Duration> {
        let (capture, config) = (self.capture.as_ref()?, self.host.config());
        let left = capture.time_left().filter(|_| capture.paused_at.is_none()).unwrap_or(Duration::MAX);
        let is_current = capture.paused_at.is_none() && config.version == self.version;
        if is_current && (left.is_zero() || self.host.recorder().steps.limit_is_reached()) {
            let steps = &self.host.recorder().steps;
            if config.has_steps_by_command() && steps.limit_is_reached() && steps.has_counted() {
                neighbours::tell_steps_done(&config.settings.dir);
            }
            self.set("enable", "0", Source::Limit);
            if config.was_on_before_command {
                self.host.change(Box::new(Config::resume));
            } else {
                self.settings_file.limit_reached(&config);
            }
        }
        Some(left.min(capture.usage.next_in()))
    }

    fn poll(&mut self) {
        if let Some(capture) = &mut self.capture {
            capture.store.check_for_deletion();
        }
        let config = self.host.config();
        self.polls += 1;
        let is_quiet = self.open_dir(&config).is_some_and(|dir| dir.mailbox.is_quiet());
        if !is_quiet || self.polls.is_multiple_of(FULL_POLL) {
            self.obey_commands(&config);
        }
        let dir = self.open_dir(&config);
        if let Some(dir) = &dir {
            dir.keep_up();
        }
        if let Some(contents) = self.settings_file.poll(&config, dir.as_deref()) {
            self.host.change(Box::new(|config, complaints| config.follow_file(contents, complaints)));
        }
    }

    fn obey_commands(&mut self, config: &Config) {
        let dir = self.dir.borrow_mut().get(&config.settings.dir);
        match dir {
            Ok(dir) => {
                for (id, command) in self.commands.take(&dir) {
                    let wants_answer = command.wants_answer();
                    let outcome = self.obey(command);
                    if wants_answer {
                        self.commands.conclude(id, outcome);
                    }
                }
                if self.commands.is_answer_due() {
                    self.host.recorder().wake_drain();
                }
            }
            // A capture says so itself.
            Err(error) if self.host.recorder().rings().is_none() && !self.has_complained => {
                self.has_complained = true;
                log(format_args!("cannot listen for `tickline start` in {}: {error}", config.settings.dir.display()));
            }
            Err(_) => {}
        }
    }

    fn obey(&mut self, command: Command) -> Outcome {
        match command {
            Command::Status => Outcome::Obeyed,
            Command::Stacks => match self.stack_sampler.dump(&self.host.config().settings, None) {
                Ok(stacks) => Outcome::Stacks(stacks.into_iter().map(Arc::unwrap_or_clone).collect()),
                Err(why) => Outcome::Refused(why.to_owned()),
            },
            Command::Start(assignments) => {
                let (tell, result) = crossbeam_channel::bounded(1);
                self.host.change(Box::new(move |config, _| drop(tell.send(config.start(&assignments)))));
                result.try_recv().ok().and_then(Result::err).map_or(Outcome::Obeyed, Outcome::Refused)
            }
            Command::Stop => {
                self.set("enable", "0", Source::Command);
                Outcome::Obeyed
            }
            Command::StepsDone => {
                if self.host.config().has_steps_by_command() {
                    self.host.recorder().steps.reach_limit_if_unused();
                }
                Outcome::Obeyed
            }
            Command::Finish => {
                self.must_finish = true;
                Outcome::Obeyed
            }
            Command::Snapshot(why) => {
                self.raise(IncidentKind::Snapshot, format!("snapshot: {why}"), clock::reading(), None);
                let Some(capture) = &mut self.capture else {
                    return Outcome::Refused("it is not recording".to_owned());
                };
                match capture.save_incidents(|kind| kind == IncidentKind::Snapshot, &mut self.writer) {
                    Some(saving) => Outcome::Saving(saving),
                    None => {
                        Outcome::Refused("it has saved many snapshots, and saves this one within a minute".to_owned())
                    }
                }
            }
        }
    }

    fn answer_commands(&mut self, config: &Config) {
        let Some(dir) = self.open_dir(config).filter(|_| self.commands.is_answer_due()) else { return };
        let running = self.capture.as_ref().filter(|capture| capture.paused_at.is_none());
        self.commands.answer(&dir, || Answer {
            label: config.settings.label.clone(),
            host: host::name(),
            pid: std::process::id(),
            settings: config.status(),
            capture: running.map(|capture| capture.status(&self.merger.threads)),
            ..Answer::default()
        });
    }
}
