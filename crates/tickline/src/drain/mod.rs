//! The drain thread: it empties the rings into the capture, follows the settings, and does all the I/O.

mod capture;
mod ledger;
mod merge;
mod store;
mod trace;
mod usage;
mod watch;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use capture::Capture;
use crossbeam_channel::{Receiver, Sender};
use merge::Streams;
use tickline_format::Reading;
use trace::TraceWriter;
use watch::FileWatch;

use crate::clock;
use crate::process::Process;
use crate::settings::{Config, Source};

/// A record must reach the kernel within 50 ms. Waking up is most of what a quiet capture costs.
const RECORDING_PERIOD: Duration = Duration::from_millis(40);
const IDLE_PERIOD: Duration = Duration::from_millis(250);

pub(crate) enum Command {
    /// The settings changed at this time.
    Follow(Arc<Config>, Reading),
    /// Write out what came before `at`, and then drop `done`.
    Flush { at: Reading, exiting: bool, done: Sender<()> },
}

struct Drain {
    process: &'static Process,
    /// The version of the settings that it last followed.
    version: u64,
    streams: Streams,
    capture: Option<Capture>,
    traces: TraceWriter,
    watch: FileWatch,
}

pub(crate) fn run(process: &'static Process, inbox: &Receiver<Command>) {
    let (streams, traces, watch) = (Streams::default(), TraceWriter::default(), FileWatch::new(process));
    let mut drain = Drain { process, version: 0, streams, capture: None, traces, watch };
    loop {
        // Both are read before the commands: a change that they reflect has sent its command by then.
        let (now, config) = (clock::reading(), Arc::clone(&process.config()));
        match inbox.try_recv() {
            Ok(Command::Follow(config, at)) => drain.follow(&config, at),
            Ok(Command::Flush { at, exiting: false, done }) => {
                drain.round(at);
                // The closes of `tracing` spans are written a round after they are read.
                if drain.streams.all.iter().any(|stream| stream.thread.has_closes_pending()) {
                    drain.round(clock::reading());
                }
                drain.traces.when_idle(done);
            }
            Ok(Command::Flush { at, exiting: true, done }) => return drain.exit(at, done),
            Err(_) => {
                drain.follow(&config, now);
                drain.round(now);
                drain.watch.poll();
                let pause = drain.enforce_limits();
                let period = if drain.capture.is_some() { RECORDING_PERIOD } else { IDLE_PERIOD };
                let spent = clock::system_ns(libc::CLOCK_MONOTONIC).saturating_sub(now.monotonic_ns);
                std::thread::park_timeout(pause.min(period.saturating_sub(Duration::from_nanos(spent))));
            }
        }
    }
}

impl Drain {
    /// Takes every record up to `until` out of the rings.
    fn round(&mut self, until: Reading) {
        if let Some(recorder) = self.process.recorder() {
            self.streams.drain(recorder, self.capture.as_mut(), until);
        }
    }

    fn follow(&mut self, config: &Arc<Config>, at: Reading) {
        if config.version <= self.version {
            return;
        }
        self.version = config.version;
        self.round(at);
        let settings = &config.settings;
        if self.capture.as_ref().is_some_and(|capture| !settings.recording || capture.settings().dir != settings.dir) {
            self.end_capture(at);
        }
        match (&mut self.capture, self.process.recorder()) {
            (Some(capture), _) => capture.follow(Arc::clone(config)),
            (None, Some(recorder)) if settings.recording => {
                self.watch.capture_began();
                self.capture = Some(Capture::begin(Arc::clone(config), recorder, at, &mut self.streams));
            }
            _ => {}
        }
    }

    fn end_capture(&mut self, at: Reading) {
        if let Some(capture) = self.capture.take() {
            self.traces.write(capture.end(at, &mut self.streams));
        }
    }

    /// Ends a capture that has had its time or its steps. Returns how long the drain may sleep.
    fn enforce_limits(&mut self) -> Duration {
        let Some(capture) = &self.capture else { return IDLE_PERIOD };
        let left = capture.settings().timelimit.map_or(Duration::MAX, |limit| limit.saturating_sub(capture.age()));
        if (left.is_zero() || self.process.steps.limit_is_reached()) && self.process.config().version == self.version {
            self.process.set("enable", "0", Source::Limit);
            self.watch.limit_reached(Instant::now());
        }
        left.min(capture.usage.next_in())
    }

    fn exit(mut self, at: Reading, done: Sender<()>) {
        self.round(at);
        if self.capture.is_some() && self.process.steps.limit_is_reached() {
            self.watch.limit_reached(Instant::now());
        }
        self.process.set("enable", "0", Source::Api);
        self.end_capture(at);
        self.watch.finish();
        self.traces.when_idle(done);
    }
}

/// Six characters that tell apart names which are otherwise equal, such as those of two pods that are both pid 1.
pub(crate) fn random_part() -> String {
    let bits = RandomState::new().hash_one((std::process::id(), Instant::now()));
    format!("{:06x}", bits >> 40)
}
