//! One capture from its start to its end: when chunks are written, and when a segment begins.

use std::sync::Arc;
use std::time::Duration;

use tickline_format::{ChunkHead, Encoder, Header, Loss, Reading, Record};

use super::ledger::Ledger;
use super::merge::Streams;
use super::store::Store;
use super::trace::Ended;
use super::usage::UsageTracks;
use crate::process::Recorder;
use crate::settings::{Config, Settings};
use crate::{clock, os};

/// A quiet capture still writes a chunk this often, so that a hang shows how long it lasted.
const HEARTBEAT_NS: u64 = 250_000_000;

pub(super) struct Capture {
    pub(super) ledger: Ledger,
    config: Arc<Config>,
    header: Header,
    store: Store,
    /// The clocks of the current round.
    reading: Reading,
    pub(super) usage: UsageTracks,
    written_at: Reading,
    /// `ledger.events` at the end of the last chunk.
    events_in_chunks: u64,
    unwritten_events: u64,
}

impl Capture {
    pub(super) fn begin(config: Arc<Config>, recorder: &Recorder, at: Reading, streams: &mut Streams) -> Self {
        let header = Header {
            host: os::host_name(),
            boot_id: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned(),
            pid: std::process::id(),
            label: config.settings.label.clone(),
            clock: clock::name().to_owned(),
            origin: at,
            index: 0,
            events_before: 0,
            follows_gap: false,
        };
        let mut capture = Self {
            ledger: Ledger::new(ChunkHead { reading: at, restated: false }, recorder.open_span_bytes),
            store: Store::new(&config.settings.dir, &header),
            config,
            header,
            reading: at,
            usage: UsageTracks::default(),
            written_at: at,
            events_in_chunks: 0,
            unwritten_events: 0,
        };
        capture.begin_segment(streams);
        capture
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.config.settings
    }

    pub(super) fn age(&self) -> Duration {
        Duration::from_nanos(self.reading.monotonic_ns.saturating_sub(self.header.origin.monotonic_ns))
    }

    pub(super) fn follow(&mut self, config: Arc<Config>) {
        self.config = config;
    }

    pub(super) fn begin_round(&mut self, reading: Reading, loss: Option<Loss>) {
        self.reading = reading;
        self.ledger.restart(ChunkHead { reading, restated: false });
        if self.header.label != self.config.settings.label {
            self.header.label.clone_from(&self.config.settings.label);
            self.ledger.encoder().push_untimed(&Record::Label(&self.header.label));
        }
        // Before the round's records, so that a reader knows which of them a loss may have spoilt.
        self.ledger.report_losses(loss, reading.ticks);
        if let Some(period) = self.config.settings.usage_period {
            self.usage.sample(period, reading, |name, value| self.ledger.sample(reading.ticks, name, value));
        }
    }

    pub(super) fn end_round(&mut self, streams: &mut Streams) {
        self.ledger.report_losses(None, self.reading.ticks);
        if !self.ledger.encoder().is_empty() || self.reading.monotonic_ns >= self.written_at.monotonic_ns + HEARTBEAT_NS
        {
            self.write_chunk(streams);
        }
    }

    pub(super) fn write_chunk(&mut self, streams: &mut Streams) {
        self.append();
        if self.store.wants_segment(&self.config.settings) {
            self.begin_segment(streams);
        }
    }

    fn append(&mut self) {
        let events = self.ledger.events - std::mem::replace(&mut self.events_in_chunks, self.ledger.events);
        if !self.store.append(self.ledger.encoder().finish()) {
            self.unwritten_events += events;
        }
        self.written_at = self.reading;
        self.ledger.restart(ChunkHead { reading: self.reading, restated: false });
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
                self.store.append(encoder.finish());
                encoder.restart(head);
            }
        });
        self.append();
        self.store.mark_restated();
    }

    pub(super) fn end(mut self, at: Reading, streams: &mut Streams) -> Ended {
        self.begin_round(at, None);
        streams.settle_closes(&mut self, true);
        if self.store.is_failing() {
            self.append();
            self.begin_segment(streams);
        }
        self.ledger.encoder().push(at.ticks, &Record::CaptureEnd);
        self.append();
        streams.all.iter_mut().for_each(|stream| stream.thread.leave_capture());
        Ended {
            json: self.config.settings.json,
            lost_events: self.ledger.lost_events,
            unwritten_events: self.unwritten_events,
            has_rolled: self.store.has_rolled(),
            folder: self.store.into_folder(),
        }
    }
}
