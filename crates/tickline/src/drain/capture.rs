//! One capture from its start to its end: when chunks are written, when a segment begins, and what is saved on the way.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::Receiver;
use tickline_format::{ChunkHead, Encoder, Header, Incident, IncidentKind, Loss, LossCause, Reading, Record, Usage};

use super::chunk::ChunkBuilder;
use super::incident_queue::{AFTERMATH_NS, CaptureProgress, IncidentQueue, Pending};
use super::merge::{Merger, Output};
use super::open_spans::Origin;
use super::stacks::{SamplerThread, StackRecorder};
use super::stalls::Stalls;
use super::tail_sampling::TailSampler;
use super::thread::Thread;
use super::translate::Translator;
use super::usage::{UsageTracks, Waits};
use super::watchdog::Cause;
use super::{checkpoint, status};
use crate::control::commands::{CaptureStatus, StallStatus};
use crate::control::config::Config;
use crate::control::environment::RUN_VARIABLE;
use crate::control::settings::Settings;
use crate::record::recorder::{Recorder, Rings};
use crate::record::{request_id_cache, thread_usage};
use crate::store::export_worker::{ExportWorker, Losses, UnsavedIncidents};
use crate::store::incidents::{Place, Unsaved};
use crate::store::output_dir::CurrentDir;
use crate::store::segments::SegmentStore;
use crate::sys::stacks::StackCopy;
use crate::sys::{clock, host, thread};

/// A quiet capture still writes a chunk this often, so that a hang shows how long it lasted.
const HEARTBEAT_NS: u64 = 250_000_000;
const RATE_WINDOW_NS: u64 = 1_000_000_000;
/// How much an incident shows before its cause, if that fits.
const LEAD_UP_NS: u64 = 2_000_000_000;

/// Gives the path of an incident's trace, or why it is not saved.
pub(super) type Saving = Receiver<Result<PathBuf, String>>;

pub(super) struct Capture {
    pub(super) sampler: TailSampler,
    pub(super) store: SegmentStore,
    pub(super) usage: UsageTracks,
    waits: Waits,
    stacks: StackRecorder,
    stalls: Stalls,
    recorder: &'static Recorder,
    rings: &'static Rings,
    config: Arc<Config>,
    header: Header,
    incidents: IncidentQueue,
    unsaved_incidents: Arc<UnsavedIncidents>,
    /// The clocks of the current round.
    reading: Reading,
    written_at: Reading,
    /// What the time limit counts from.
    limit_since: Reading,
    /// Recording is off, and the capture waits to see whether it comes on again.
    pub(super) paused_at: Option<Reading>,
    /// The events, kept or lost, up to the end of the last chunk that was written.
    written_events: u64,
    /// Those that earlier failures have cost.
    unwritten_events: u64,
    /// Two earlier monotonic times, each with the count of events then.
    rate_marks: [(u64, u64); 2],
}

impl Output for Capture {
    fn sampler(&mut self) -> &mut TailSampler {
        &mut self.sampler
    }

    fn write_chunk(&mut self, threads: &mut [Thread]) {
        self.append();
        if self.store.wants_segment() {
            self.begin_segment(threads);
        }
    }
}

impl Capture {
    pub(super) fn begin(
        config: Arc<Config>,
        (recorder, rings): (&'static Recorder, &'static Rings),
        at: Reading,
        threads: &mut [Thread],
        dir: Rc<RefCell<CurrentDir>>,
        stack_sampler: Rc<SamplerThread>,
    ) -> Self {
        let (offered, waits) = (thread::usage_offered(), Waits::new());
        let lacking = Usage::NAMES.into_iter().zip(offered).filter(|(_, is_offered)| !is_offered).map(|(name, _)| name);
        let header = Header {
            host: host::name(),
            boot_id: host::boot_id(),
            pid: std::process::id(),
            instance: host::instance(),
            program: host::program(),
            label: config.settings.label.clone(),
            run: config.environment.get(RUN_VARIABLE).unwrap_or_default().to_owned(),
            program_id: if config.starts == 0 { config.environment.program.id().to_owned() } else { String::new() },
            clock: clock::name().to_owned(),
            unavailable: lacking.chain(waits.unavailable()).map(String::from).collect(),
            origin: at,
            ..Header::default()
        };
        let mut capture = Self {
            sampler: TailSampler::new(Translator::new(at, rings.open_span_bytes, offered)),
            store: SegmentStore::new(dir, &config.settings, at.wall_ns),
            usage: UsageTracks::default(),
            waits,
            stacks: StackRecorder::new(stack_sampler),
            stalls: Stalls::default(),
            recorder,
            rings,
            config,
            header,
            incidents: IncidentQueue::default(),
            unsaved_incidents: Arc::default(),
            reading: at,
            written_at: at,
            limit_since: at,
            paused_at: None,
            written_events: 0,
            unwritten_events: 0,
            rate_marks: [(at.monotonic_ns, 0); 2],
        };
        capture.begin_segment(threads);
        capture
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.config.settings
    }

    fn chunk(&mut self) -> &mut ChunkBuilder {
        &mut self.sampler.translator.chunk
    }

    fn events(&self) -> u64 {
        self.sampler.translator.chunk.events
    }

    /// `None` without a time limit.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let spent = Duration::from_nanos(self.reading.monotonic_ns.saturating_sub(self.limit_since.monotonic_ns));
        self.settings().timelimit.map(|limit| limit.saturating_sub(spent))
    }

    /// Called right after a round that reached `at`.
    pub(super) fn follow(&mut self, config: Arc<Config>, at: Reading, merger: &mut Merger) {
        let is_on = config.settings.recording;
        if config.starts != self.config.starts || config.settings.timelimit != self.settings().timelimit {
            self.limit_since = at;
        }
        if let Some(paused_at) = self.paused_at.take_if(|_| is_on) {
            self.chunk().push(at.ticks, &Record::Paused { since: paused_at.ticks });
            self.append();
        } else if !is_on && self.paused_at.is_none() {
            self.pause(at, merger);
        }
        self.config = config;
    }

    /// While recording is off the layer is silent, so the spans of `tracing` that are open now would never be closed.
    fn pause(&mut self, at: Reading, merger: &mut Merger) {
        self.paused_at = Some(at);
        self.sampler.translator.watchdog.progress.forget_requests();
        merger.write_closes(self, true);
        let tasks = self.sampler.translator.tasks.iter().filter(|task| task.origin == Origin::Tracing);
        let mut open: Vec<_> = tasks.map(|task| (task.started, task.span.id)).collect();
        open.sort_unstable();
        for (_, id) in open.into_iter().rev() {
            self.sampler.translator.give_up_on(id, at.ticks);
            if self.chunk().is_full() {
                self.write_chunk(&mut merger.threads);
            }
        }
        self.append();
    }

    /// Takes every entry up to `until` out of the rings, and writes it.
    pub(super) fn round(&mut self, merger: &mut Merger, until: Reading) {
        self.begin_round(until);
        // Before the round's records, so that a reader knows which of them a loss may have spoilt.
        let mut has_lost_events = false;
        for loss in self.rings.take_losses(until.ticks) {
            has_lost_events |= loss.events > 0;
            self.chunk().lose(loss, until.ticks);
        }
        merger.drain(&self.rings.pool, self, until.ticks);
        if has_lost_events {
            self.sampler.translator.watchdog.progress.forget_requests();
        }
        if self.paused_at.is_none() && self.stalls.check(&mut self.sampler.translator, &merger.threads, until.ticks) {
            // Its open spans say where it stands.
            self.sampler.keep_open_steps();
        }
        self.end_round(&mut merger.threads);
    }

    fn begin_round(&mut self, reading: Reading) {
        self.reading = reading;
        let chunk = &mut self.sampler.translator.chunk;
        chunk.begin_chunk(reading, false);
        if self.header.label != self.config.settings.label {
            self.header.label.clone_from(&self.config.settings.label);
            chunk.push_untimed(&Record::Label(&self.header.label));
        }
        chunk.add_new_warnings();
        if chunk.has_transfers && !std::mem::replace(&mut self.header.has_transfers, true) {
            chunk.push_untimed(&Record::HasTransfers);
        }
        if let Some(events @ 1..) = self.rings.childrens_losses.map(|count| count.swap(0, Relaxed)) {
            let loss = Loss { cause: LossCause::ChildCannotWrite, events, details: 0, since: self.written_at.ticks };
            chunk.push(reading.ticks, &Record::Loss(loss));
        }

        // A command's reading can be as early as the origin, and gives no rate.
        let origin = self.header.origin;
        let now = if reading.monotonic_ns > origin.monotonic_ns + RATE_WINDOW_NS { reading } else { clock::reading() };
        let ticks_in_ns = now.ticks.saturating_sub(origin.ticks) as f64
            / now.monotonic_ns.saturating_sub(origin.monotonic_ns).max(1) as f64;
        thread_usage::set_ticks_in_ns(ticks_in_ns);
        let limits = &mut self.sampler.translator.watchdog.limits;
        limits.ticks_in_ns = ticks_in_ns;
        limits.follow(&self.config.settings.slow);
        self.sampler.translator.watchdog.latency_limits = limits.any().then(|| limits.of_latencies());
        self.sampler.translator.stack_windows.set_rate(ticks_in_ns);
        self.sampler.follow_limits();
        if reading.monotonic_ns >= self.rate_marks[1].0 + RATE_WINDOW_NS {
            self.rate_marks = [self.rate_marks[1], (reading.monotonic_ns, self.events())];
        }
    }

    fn end_round(&mut self, threads: &mut [Thread]) {
        let (reading, translator) = (self.reading, &mut self.sampler.translator);
        translator.report_refused(reading.ticks);
        let mut record = |name: &str, value| translator.chunk.sample(reading.ticks, name, value);
        if let Some(period) = self.config.settings.usage_period.filter(|_| self.paused_at.is_none()) {
            self.usage.sample(period, reading, &mut record);
        }
        self.waits.sample(reading, threads, &mut record);
        self.stacks.take_samples(&self.config.settings, threads, &mut translator.stack_windows, reading);
        for cause in translator.watchdog.take_causes() {
            let is_hang = cause.kind == IncidentKind::Hang;
            if self.mark(cause) && is_hang {
                self.stacks.dump(&self.config.settings, None, reading.ticks);
            }
        }
        self.write_stacks(threads);
        if !self.chunk().encoder.is_empty() || reading.monotonic_ns >= self.written_at.monotonic_ns + HEARTBEAT_NS {
            self.write_chunk(threads);
        }
    }

    fn write_stacks(&mut self, threads: &mut [Thread]) {
        while self.stacks.write_next(&mut self.sampler.translator.chunk.encoder, self.reading.ticks) {
            if self.chunk().is_full() {
                self.write_chunk(threads);
            }
        }
    }

    /// They are otherwise written only every few seconds.
    pub(super) fn write_stack_counts(&mut self, threads: &mut [Thread]) {
        self.stacks.close_counts();
        self.write_stacks(threads);
        if !self.chunk().encoder.is_empty() {
            self.append();
        }
    }

    fn append(&mut self) {
        let chunk = &mut self.sampler.translator.chunk;
        if self.store.append(chunk.encoder.finish(), &self.config.settings) {
            (self.written_events, self.written_at) = (chunk.events, self.reading);
        } else {
            // Nothing of this segment will be needed again.
            chunk.encoder.begin_segment(ChunkHead::default());
            self.report_unwritten(false);
        }
        let chunk = &mut self.sampler.translator.chunk;
        chunk.begin_chunk(self.reading, false);
        chunk.encoder.limit_chunks(self.store.segment_bytes() as usize);
    }

    /// Says what a failure has cost so far, in case it lasts: at the end of the last segment, or else through the process that
    /// this one was forked from.
    fn report_unwritten(&mut self, is_end: bool) {
        let events = self.events() - self.written_events;
        if let (None, Some(parent)) = (&self.store.folder, self.recorder.parents_losses) {
            parent.fetch_add(events, Relaxed);
            self.unwritten_events += events;
            self.chunk().events = self.written_events;
            return;
        }
        let head = ChunkHead { reading: self.reading, restated: false, events_before: self.written_events };
        let mut encoder = Encoder::new(head);
        if events > 0 {
            let loss = Loss { cause: LossCause::WriteFailed, events, details: 0, since: self.written_at.ticks };
            encoder.push(self.reading.ticks, &Record::Loss(loss));
        }
        if is_end {
            encoder.push(self.reading.ticks, &Record::CaptureEnd);
        }
        self.store.write_loss_chunk(encoder.finish());
    }

    fn begin_segment(&mut self, threads: &mut [Thread]) {
        self.header.events_before = self.events();
        if !self.store.begin_segment(&mut self.header, self.reading, &self.config.settings) {
            return;
        }
        self.unwritten_events += self.events() - self.written_events;
        self.written_events = self.events();
        request_id_cache::forget_all();
        self.stacks.begin_segment();
        checkpoint::write(&mut self.sampler.translator, threads, self.reading, |chunk| {
            self.store.append(chunk, &self.config.settings);
        });
        self.store.mark_checkpoint();
        self.sampler.translator.chunk.encoder.limit_chunks(self.store.segment_bytes() as usize);
    }

    /// Nanoseconds since the capture began, for ticks that are not long past.
    fn since_origin(&self, ticks: u64) -> u64 {
        let ago_ns = self.sampler.translator.watchdog.limits.ms(self.reading.ticks.saturating_sub(ticks)) * 1e6;
        self.reading.monotonic_ns.saturating_sub(self.header.origin.monotonic_ns).saturating_sub(ago_ns as u64)
    }

    /// For a panic or a snapshot. It is called right after a round that reached `at`.
    pub(super) fn raise(
        &mut self,
        kind: IncidentKind,
        text: String,
        at: Reading,
        stack: Option<Box<StackCopy>>,
        threads: &mut [Thread],
    ) {
        let watchdog = &self.sampler.translator.watchdog;
        let mut cause = watchdog.cause(kind, text.clone(), text, at.ticks..at.ticks, self.events());
        if kind == IncidentKind::Snapshot {
            // Of several that wait for one turn, the last sees the most.
            cause.severity = at.monotonic_ns as f64;
        }
        if self.mark(cause) {
            self.stacks.dump(&self.config.settings, stack, at.ticks);
            self.write_stacks(threads);
        }
        self.append();
    }

    /// Marks a cause on the timeline, and has it saved unless a worse one is waiting. Returns whether it is to be saved.
    fn mark(
        &mut self,
        Cause { kind, subject, mut text, ticks, severity, is_mild, position, steps_position, steps }: Cause,
    ) -> bool {
        text.truncate(text.floor_char_boundary(1024));
        let (since_ns, until_ns) = (self.since_origin(ticks.start), self.since_origin(ticks.end));
        let origin_ns = self.header.origin.monotonic_ns;
        let place = Place {
            position,
            steps_position,
            mark_position: self.events(),
            ticks: (ticks.start, ticks.end),
            surroundings: ((origin_ns + since_ns).saturating_sub(LEAD_UP_NS), origin_ns + until_ns + AFTERMATH_NS),
        };
        let incident = Incident {
            kind,
            subject: subject[..subject.floor_char_boundary(256)].to_owned(),
            cause: text.clone(),
            severity: if kind == IncidentKind::Slow { severity } else { 0.0 },
            since_ns,
            until_ns,
        };
        let progress = CaptureProgress { ns: until_ns, bytes: self.store.bytes_ever, steps };
        let (is_next, leaves_one_out) = self.incidents.offer(Pending { incident, place, severity, is_mild, progress });
        self.unsaved_incidents.count.fetch_add(leaves_one_out.into(), Relaxed);
        // A slow span shows by itself, and there may be thousands.
        if is_next || kind != IncidentKind::Slow {
            self.chunk().push(ticks.end, &Record::Incident { cause: &text, since: ticks.start });
        }
        is_next
    }

    /// Hands over the incidents whose turn has come, and returns the last.
    pub(super) fn save_incidents(
        &mut self,
        is_urgent: impl Fn(IncidentKind) -> bool,
        writer: &mut ExportWorker,
    ) -> Option<Saving> {
        let (ns, steps) = (self.since_origin(self.reading.ticks), self.sampler.translator.watchdog.steps);
        let (now, kept_bytes) = (CaptureProgress { ns, bytes: self.store.bytes_ever, steps }, self.store.grant.ceiling);
        let mut last = None;
        while let Some(pending) = self.incidents.take_due(now, kept_bytes, &is_urgent) {
            last = Some(self.save(pending, writer));
        }
        while self.incidents.take_rolled(now.bytes, kept_bytes).is_some() {
            self.unsaved_incidents.count.fetch_add(1, Relaxed);
        }
        last
    }

    fn save(&mut self, Pending { incident, place, .. }: Pending, writer: &mut ExportWorker) -> Saving {
        let (cause, settings) = (incident.cause.clone(), self.settings());
        match Unsaved::take(incident, place, &self.store, (self.reading, self.events()), settings) {
            Ok(unsaved) => writer.save_incident(unsaved, Arc::clone(&self.unsaved_incidents), self.rings, settings),
            Err(error) => {
                self.unsaved_incidents.add(&cause, &error.to_string());
                let (tell, saving) = crossbeam_channel::bounded(1);
                let _ = tell.send(Err(error.to_string()));
                saving
            }
        }
    }

    fn unwritten_events(&self) -> u64 {
        self.unwritten_events + self.events() - self.written_events
    }

    pub(super) fn status(&self, threads: &[Thread]) -> CaptureStatus {
        let (since_ns, events_then) = self.rate_marks[0];
        let watchdog = &self.sampler.translator.watchdog;
        let seconds_since = |ticks| watchdog.limits.ms(self.reading.ticks.saturating_sub(ticks)) / 1e3;
        CaptureStatus {
            folder: self.store.path.to_string_lossy().into_owned(),
            seconds: self.since_origin(self.reading.ticks) as f64 / 1e9,
            events: self.events(),
            events_per_second: self.events().saturating_sub(events_then) as f64 * 1e9
                / self.reading.monotonic_ns.saturating_sub(since_ns).max(1) as f64,
            lost_events: self.sampler.translator.chunk.lost_events + self.unwritten_events(),
            disk_bytes: self.store.bytes,
            disk_share_bytes: self.store.grant.ceiling,
            failure: self.store.failure.clone(),
            incidents_not_saved: self.unsaved_incidents.count.load(Relaxed),
            unavailable: self.header.unavailable.clone(),
            stall: self
                .stalls
                .current()
                .map(|stall| StallStatus { seconds: seconds_since(stall.since), stall: stall.clone() }),
            last_step: watchdog.last_step.map(|last| last.end.number),
            threads: status::open_spans(&self.sampler, threads, self.reading.ticks),
        }
    }

    pub(super) fn end(mut self, at: Reading, merger: &mut Merger, writer: &mut ExportWorker) {
        self.begin_round(at);
        merger.write_closes(&mut self, true);
        self.write_stack_counts(&mut merger.threads);
        self.store.check_for_deletion();
        self.append();
        if self.store.failure.is_some() {
            self.begin_segment(&mut merger.threads);
        }
        while let Some(pending) = self.incidents.take_any() {
            self.save(pending, writer);
        }
        self.chunk().push(at.ticks, &Record::CaptureEnd);
        self.append();
        if self.store.failure.is_some() {
            self.report_unwritten(true);
        }
        for thread in &mut merger.threads {
            thread.leave_capture();
        }
        let losses = Losses {
            lost_events: self.sampler.translator.chunk.lost_events,
            unwritten_events: self.unwritten_events(),
            has_rolled: self.store.has_rolled,
            incidents: self.unsaved_incidents,
            unmatched: self.sampler.translator.watchdog.limits.unmatched(),
        };
        let settings = &self.config.settings;
        writer.end_capture(self.store.into_ended(settings), losses, self.rings, settings);
    }
}
