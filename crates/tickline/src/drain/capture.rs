//! One capture from its start to its end: when chunks are written, when a segment begins, and what is saved on the way.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tickline_format::{ChunkHead, Encoder, Header, Loss, Reading, Record, Usage};
use tickline_timeline::{Interval, TRACE_FILE};

use super::home::HomeKeeper;
use super::incidents::{Cause, Incidents, Kind, Pending};
use super::ledger::Ledger;
use super::merge::Streams;
use super::store::Store;
use super::trace::{Ended, Incident, TraceWriter};
use super::usage::{UsageTracks, Waits};
use crate::control::CaptureStatus;
use crate::process::Recorder;
use crate::settings::{Config, Settings};
use crate::{clock, meter, os};

/// A quiet capture still writes a chunk this often, so that a hang shows how long it lasted.
const HEARTBEAT_NS: u64 = 250_000_000;
const RATE_WINDOW_NS: u64 = 1_000_000_000;

pub(super) struct Capture {
    pub(super) ledger: Ledger,
    pub(super) usage: UsageTracks,
    waits: Waits,
    config: Arc<Config>,
    header: Header,
    pub(super) store: Store,
    incidents: Incidents,
    has_refused_incident: bool,
    /// The clocks of the current round.
    reading: Reading,
    written_at: Reading,
    /// What the time limit counts from.
    limit_since: Reading,
    /// Recording is off, and the capture waits to see whether it comes on again.
    pub(super) paused_at: Option<Reading>,
    /// The events that were encoded up to the end of the last chunk.
    events_in_chunks: u64,
    unwritten_events: u64,
    /// Two earlier monotonic times, each with `ledger.events` then.
    rate_marks: [(u64, u64); 2],
}

impl Capture {
    pub(super) fn begin(
        config: Arc<Config>,
        recorder: &Recorder,
        at: Reading,
        streams: &mut Streams,
        home: Rc<RefCell<HomeKeeper>>,
    ) -> Self {
        let (ledger, waits) =
            (Ledger::new(ChunkHead { reading: at, restated: false }, recorder.open_span_bytes), Waits::new());
        let lacking =
            Usage::NAMES.into_iter().zip(ledger.offers).filter(|(_, is_offered)| !is_offered).map(|(name, _)| name);
        let header = Header {
            host: os::host_name(),
            boot_id: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned(),
            pid: std::process::id(),
            instance: os::instance(),
            program: os::program(),
            label: config.settings.label.clone(),
            run: config.run.clone(),
            clock: clock::name().to_owned(),
            unavailable: lacking.chain(waits.unavailable()).map(String::from).collect(),
            origin: at,
            ..Header::default()
        };
        let mut capture = Self {
            ledger,
            usage: UsageTracks::default(),
            waits,
            store: Store::new(home, &config.settings, at.wall_ns),
            config,
            header,
            incidents: Incidents::default(),
            has_refused_incident: false,
            reading: at,
            written_at: at,
            limit_since: at,
            paused_at: None,
            events_in_chunks: 0,
            unwritten_events: 0,
            rate_marks: [(at.monotonic_ns, 0); 2],
        };
        capture.begin_segment(streams);
        capture
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.config.settings
    }

    /// `None` without a time limit.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let spent = Duration::from_nanos(self.reading.monotonic_ns.saturating_sub(self.limit_since.monotonic_ns));
        self.settings().timelimit.map(|limit| limit.saturating_sub(spent))
    }

    /// Called right after a round that reached `at`.
    pub(super) fn follow(&mut self, config: Arc<Config>, at: Reading, streams: &mut Streams) {
        let is_on = config.settings.recording;
        if config.starts != self.config.starts || config.settings.timelimit != self.settings().timelimit {
            self.limit_since = at;
        }
        if let Some(paused_at) = self.paused_at.take_if(|_| is_on) {
            self.ledger.encoder().push(at.ticks, &Record::Paused { since: paused_at.ticks });
            self.append();
        } else if !is_on && self.paused_at.is_none() {
            self.paused_at = Some(at);
            streams.settle_closes(self, true);
            for id in self.ledger.tracing_spans() {
                self.ledger.give_up_on(id, at.ticks);
                if self.ledger.is_full() {
                    self.write_chunk(streams);
                }
            }
            self.append();
        }
        self.config = config;
    }

    pub(super) fn begin_round(&mut self, reading: Reading, losses: &[Option<Loss>]) {
        self.reading = reading;
        self.ledger.restart(ChunkHead { reading, restated: false });
        if self.header.label != self.config.settings.label {
            self.header.label.clone_from(&self.config.settings.label);
            self.ledger.encoder().push_untimed(&Record::Label(&self.header.label));
        }
        if self.ledger.has_transfers() && !std::mem::replace(&mut self.header.has_transfers, true) {
            self.ledger.encoder().push_untimed(&Record::HasTransfers);
        }
        // Before the round's records, so that a reader knows which of them a loss may have spoilt.
        self.ledger.report_losses(losses, reading.ticks);

        // A command's reading can be as early as the origin, and gives no rate.
        let origin = self.header.origin;
        let now = if reading.monotonic_ns > origin.monotonic_ns + RATE_WINDOW_NS { reading } else { clock::reading() };
        let ticks_in_ns = now.ticks.saturating_sub(origin.ticks) as f64
            / now.monotonic_ns.saturating_sub(origin.monotonic_ns).max(1) as f64;
        meter::set_ticks_in_ns(ticks_in_ns);
        self.ledger.limits.ticks_in_ns = ticks_in_ns;
        self.ledger.limits.follow(&self.config.settings.slow);
        if reading.monotonic_ns >= self.rate_marks[1].0 + RATE_WINDOW_NS {
            self.rate_marks = [self.rate_marks[1], (reading.monotonic_ns, self.ledger.events)];
        }
    }

    pub(super) fn end_round(&mut self, streams: &mut Streams) {
        let reading = self.reading;
        self.ledger.report_losses(&[], reading.ticks);
        let mut record = |name: &str, value| self.ledger.sample(reading.ticks, name, value);
        if let Some(period) = self.config.settings.usage_period.filter(|_| self.paused_at.is_none()) {
            self.usage.sample(period, reading, &mut record);
        }
        self.waits.sample(reading, streams.all.iter().map(|stream| &stream.thread), &mut record);
        std::mem::take(&mut self.ledger.causes).into_iter().flatten().for_each(|cause| self.mark(&cause));
        if !self.ledger.encoder().is_empty() || reading.monotonic_ns >= self.written_at.monotonic_ns + HEARTBEAT_NS {
            self.write_chunk(streams);
        }
    }

    pub(super) fn write_chunk(&mut self, streams: &mut Streams) {
        self.append();
        if self.store.wants_segment() {
            self.begin_segment(streams);
        }
    }

    fn append(&mut self) {
        let encoded = self.ledger.events - self.ledger.lost_events;
        let events = encoded - std::mem::replace(&mut self.events_in_chunks, encoded);
        if !self.store.append(self.ledger.encoder().finish(), &self.config.settings) {
            self.unwritten_events += events;
        }
        self.written_at = self.reading;
        self.ledger.restart(ChunkHead { reading: self.reading, restated: false });
        self.ledger.encoder().limit_chunks(self.store.segment_bytes() as usize);
    }

    fn begin_segment(&mut self, streams: &mut Streams) {
        self.header.events_before = self.ledger.events;
        if !self.store.begin_segment(&mut self.header, &self.config.settings) {
            return;
        }
        crate::request::forget_names();
        let head = ChunkHead { reading: self.reading, restated: true };
        self.ledger.restart(head);
        self.ledger.restate(streams.all.iter_mut().map(|stream| &mut stream.thread), |encoder: &mut Encoder| {
            if encoder.is_full() {
                self.store.append(encoder.finish(), &self.config.settings);
                encoder.restart(head);
            }
        });
        self.append();
        self.store.mark_restated();
    }

    /// Nanoseconds since the capture began, for ticks that are not long past.
    fn since_origin(&self, ticks: u64) -> u64 {
        let ago_ns = self.ledger.limits.ms(self.reading.ticks.saturating_sub(ticks)) * 1e6;
        self.reading.monotonic_ns.saturating_sub(self.header.origin.monotonic_ns).saturating_sub(ago_ns as u64)
    }

    /// Marks a cause on the timeline, and has it saved unless a worse one is waiting.
    fn mark(&mut self, cause: &Cause) {
        let time = Interval { start: self.since_origin(cause.since), end: self.since_origin(cause.until) };
        // A slow span shows by itself, and there may be thousands.
        if self.incidents.offer(cause, time, self.reading.wall_ns, self.store.bytes_ever) || cause.kind != Kind::Slow {
            let text = &cause.text[..cause.text.floor_char_boundary(1024)];
            self.ledger.encoder().push(cause.until, &Record::Incident { cause: text, since: cause.since });
        }
    }

    /// Called right after a round that reached the cause.
    pub(super) fn raise(&mut self, cause: &Cause) {
        self.mark(cause);
        self.append();
    }

    /// Hands over the incidents whose turn has come. Returns where the last one goes, or why it cannot.
    pub(super) fn save_incidents(
        &mut self,
        is_urgent: impl Fn(Kind) -> bool,
        traces: &mut TraceWriter,
    ) -> Option<Result<PathBuf, String>> {
        let now = self.since_origin(self.reading.ticks);
        let mut last = None;
        while let Some(pending) =
            self.incidents.take_due(now, self.store.bytes_ever, self.store.grant.ceiling, &is_urgent)
        {
            last = Some(self.save(pending, traces));
        }
        last
    }

    fn save(
        &mut self,
        Pending { kind, name, text, time, .. }: Pending,
        traces: &mut TraceWriter,
    ) -> Result<PathBuf, String> {
        let capture = self.store.folder.clone().ok_or_else(|| std::io::Error::other("nothing could be recorded"));
        match capture
            .and_then(|capture| Ok((capture, self.store.room_for_trace(Some((&name, kind)), &self.config.settings)?)))
        {
            Ok((capture, room)) => {
                let path = room.folder.shown.join(TRACE_FILE);
                traces.save(Incident { capture, room, cause: text, time });
                Ok(path)
            }
            Err(error) => {
                if !std::mem::replace(&mut self.has_refused_incident, true) {
                    os::log(format_args!("incident: {text}; cannot save it or later ones for now: {error}"));
                }
                Err(error.to_string())
            }
        }
    }

    pub(super) fn status(&self, streams: &Streams) -> CaptureStatus {
        let (since_ns, events_then) = self.rate_marks[0];
        CaptureStatus {
            folder: self.store.path.to_string_lossy().into_owned(),
            seconds: self.since_origin(self.reading.ticks) as f64 / 1e9,
            events: self.ledger.events,
            events_per_second: (self.ledger.events - events_then) as f64 * 1e9
                / self.reading.monotonic_ns.saturating_sub(since_ns).max(1) as f64,
            lost_events: self.ledger.lost_events + self.unwritten_events,
            disk_bytes: self.store.bytes,
            disk_share_bytes: self.store.grant.ceiling,
            failure: self.store.failure.as_ref().map(|(_, cause)| cause.clone()),
            unavailable: self.header.unavailable.clone(),
            threads: self.ledger.open_spans(streams.all.iter().map(|stream| &stream.thread), self.reading.ticks),
        }
    }

    pub(super) fn end(mut self, at: Reading, streams: &mut Streams, traces: &mut TraceWriter) {
        self.begin_round(at, &[]);
        streams.settle_closes(&mut self, true);
        self.store.check_for_deletion();
        if self.store.failure.is_some() {
            self.append();
            self.begin_segment(streams);
        }
        self.ledger.encoder().push(at.ticks, &Record::CaptureEnd);
        self.append();
        streams.all.iter_mut().for_each(|stream| stream.thread.leave_capture());
        while let Some(pending) = self.incidents.take_any() {
            let _ = self.save(pending, traces);
        }
        let wants_trace = self.config.settings.json && self.store.folder.is_some();
        traces.conclude(Ended {
            room: wants_trace.then(|| self.store.room_for_trace(None, &self.config.settings)),
            lost_events: self.ledger.lost_events,
            unwritten_events: self.unwritten_events,
            has_rolled: self.store.has_rolled,
            unmatched: self.ledger.limits.unmatched(),
            folder: self.store.folder,
        });
    }
}
