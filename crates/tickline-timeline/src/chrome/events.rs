//! Slices and samples as events. `ph` is the last key of each, so that no text of the user's follows it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use tickline_format::fields::Value;
use tickline_format::{Site, SiteKind};

use super::args::JsonArgs;
use super::parts::{LATE_BYTES, MIN_PART_BYTES, Parts};
use super::text::{self, ReservedNames};
use crate::{Anchor, Arrow, Error, Outcome, Process, Sample, Sink, Slice, Timeline, Track, Watcher, entry};

/// Only so many counters of a process are drawn on to its end.
const MAX_CONTINUED_COUNTERS: usize = 4096;

/// What was written.
#[derive(Debug)]
pub struct Written {
    /// In order of time.
    pub files: Vec<PathBuf>,
    /// The program's spans and steps.
    pub spans: u64,
}

/// The parts of a site's events that never change.
struct SiteText {
    /// Up to and with the key of `tid`. It starts after the name if that comes at run time.
    head: Vec<u8>,
    /// The first of the args, if the site has a location.
    location: Vec<u8>,
}

#[derive(Clone, Default)]
struct TrackText {
    serial: u64,
    /// The tid and the key of `ts`. It is not on the heap, since there may be a lane for each of a million requests.
    tid: [u8; 16],
    tid_length: u8,
    named_in_part: u32,
}

#[derive(Default)]
struct ProcessText {
    sites: Vec<Option<Box<SiteText>>>,
    tracks: Vec<TrackText>,
    named_in_part: u32,
    /// A part, and the serial of the first slice in it.
    first_slice: (u32, u64),
    /// The time and value of each counter's latest sample.
    counters: HashMap<String, (u64, f64)>,
}

/// A [`Sink`] that writes Chrome trace JSON.
pub struct Writer {
    buffer: Vec<u8>,
    /// The buffer is written out at this length, which is at most `buffer_bytes`.
    spill_at: usize,
    buffer_bytes: usize,
    /// `None` to count bytes only.
    parts: Option<Arc<Parts>>,
    /// Which of the writers of these parts it is.
    seat: usize,
    seats: usize,
    /// From 1.
    part: u32,
    /// Of the buffer.
    has_slice: bool,
    /// Events are left out until they add up to this many bytes.
    skip: u64,
    spilled: u64,
    spans: u64,
    arrows: u64,
    processes: Vec<ProcessText>,
    reserved: ReservedNames,
    failure: Option<Error>,
}

impl Writer {
    /// Writes to `path`, and beside it to further parts where one would pass `part_bytes`. A link, a device or a pipe is
    /// written through, in one part.
    pub fn new(timeline: &Timeline, path: &Path, part_bytes: u64) -> Self {
        Self::several(timeline, path, part_bytes, 1, None).remove(0)
    }

    /// As [`new`](Self::new), for `count` threads that write the same files, or for fewer if the parts are too small for so
    /// many. Each process must go to one writer only.
    pub fn several(
        timeline: &Timeline,
        path: &Path,
        part_bytes: u64,
        count: usize,
        watcher: Option<Watcher>,
    ) -> Vec<Self> {
        let part_bytes = part_bytes.max(MIN_PART_BYTES);
        let seats = count.clamp(1, 1 + (part_bytes / 4 / LATE_BYTES) as usize);
        let mut parts = Parts::export(path, timeline, part_bytes, seats);
        parts.watcher = watcher;
        let parts = Arc::new(parts);
        (0..seats).map(|seat| Self { parts: Some(parts.clone()), seat, seats, ..Self::counting(timeline) }).collect()
    }

    pub(super) fn skipping(timeline: &Timeline, parts: Parts, skip: u64) -> Self {
        Self { parts: Some(Arc::new(parts)), skip, ..Self::counting(timeline) }
    }

    pub(super) fn counting(timeline: &Timeline) -> Self {
        Self {
            buffer: Vec::new(),
            spill_at: timeline.limits.buffer_bytes,
            buffer_bytes: timeline.limits.buffer_bytes,
            parts: None,
            seat: 0,
            seats: 1,
            part: 1,
            has_slice: false,
            skip: 0,
            spilled: 0,
            spans: 0,
            arrows: 0,
            processes: Vec::new(),
            reserved: ReservedNames::new(),
            failure: None,
        }
    }

    /// Completes the last file.
    pub fn finish(self) -> Result<Written, Error> {
        Self::finish_all(vec![self])
    }

    /// Completes the last file of all the writers that [`several`](Self::several) gave.
    pub fn finish_all(mut writers: Vec<Self>) -> Result<Written, Error> {
        for writer in &mut writers {
            writer.spill();
            writer.checkpoint(u64::MAX)?;
        }
        let parts = writers.iter().find_map(|writer| writer.parts.as_deref());
        let files = parts.map_or(Ok(Vec::new()), Parts::finish)?;
        Ok(Written { files, spans: writers.iter().map(|writer| writer.spans).sum() })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.spilled + self.buffer.len() as u64
    }

    /// Returns `false`, having taken it back, if the event that began at `start` is one to skip.
    #[inline]
    fn keeps(&mut self, start: usize) -> bool {
        if self.skip == 0 {
            return true;
        }
        self.skip = self.skip.saturating_sub((self.buffer.len() - start) as u64);
        self.buffer.truncate(start);
        false
    }

    #[inline]
    fn spill_if_due(&mut self) {
        if self.buffer.len() >= self.spill_at {
            self.spill();
        }
    }

    #[inline(never)]
    fn spill(&mut self) {
        self.spilled += self.buffer.len() as u64;
        if let Some(parts) = self.parts.as_ref().filter(|_| self.failure.is_none()) {
            match parts.write(self.seat, &self.buffer, std::mem::take(&mut self.has_slice)) {
                Ok((part, room)) => {
                    self.part = part;
                    self.spill_at = room.min(self.buffer_bytes as u64) as usize;
                }
                Err(failure) => self.failure = Some(failure),
            }
        }
        self.buffer.clear();
    }

    #[inline]
    fn name_process(&mut self, process: &Process) {
        if std::mem::replace(&mut self.processes[process.index].named_in_part, self.part) != self.part {
            metadata(&mut self.buffer, "process_name", process.pid, process.pid, &process.name);
        }
    }

    fn counter(&mut self, sample: &Sample<'_>) {
        let (start, out) = (self.buffer.len(), &mut self.buffer);
        out.extend_from_slice(b",\n{\"name\":");
        self.reserved.write_slice_name(out, sample.name);
        out.extend_from_slice(b",\"cat\":\"counter\"");
        text::place(out, sample.process.pid, sample.process.pid, sample.at);
        out.extend_from_slice(b",\"args\":{\"value\":");
        text::value(out, Value::F64(sample.value));
        out.extend_from_slice(b"},\"ph\":\"C\"}");
        if self.keeps(start) {
            self.name_process(sample.process);
            self.spill_if_due();
        }
    }
}

impl Sink for Writer {
    #[inline]
    fn slice(&mut self, slice: &Slice<'_>) {
        let (start, out) = (self.buffer.len(), &mut self.buffer);
        let process = entry(&mut self.processes, slice.process.index);
        let site = entry(&mut process.sites, slice.site_index)
            .get_or_insert_with(|| Box::new(SiteText::new(slice.site, slice.process, &self.reserved)));
        let track = entry(&mut process.tracks, slice.track.index);
        if track.serial != slice.track.serial {
            *track = TrackText::new(slice.track);
        }

        if slice.site.name.is_none() {
            out.extend_from_slice(b",\n{\"name\":");
            self.reserved.write_slice_name(out, slice.name());
        }
        out.extend_from_slice(&site.head);
        text::prefix(out, &track.tid, track.tid_length.into());
        text::micros(out, slice.drawn.start);
        if slice.outcome != Outcome::Moment {
            out.extend_from_slice(b",\"dur\":");
            text::micros(out, slice.drawn.duration());
        }
        out.extend_from_slice(b",\"args\":{");
        out.extend_from_slice(&site.location);
        if slice.has_args() {
            slice.args(&mut JsonArgs(out));
        }
        out.extend_from_slice(match slice.outcome {
            Outcome::Moment => b"},\"s\":\"t\",\"ph\":\"I\"}",
            _ => b"},\"ph\":\"X\"}",
        });

        if self.skip == 0 && std::mem::replace(&mut track.named_in_part, self.part) != self.part {
            metadata(out, "thread_name", slice.process.pid, slice.track.tid, &slice.track.name);
            if process.first_slice.0 != self.part {
                process.first_slice = (self.part, slice.serial);
            }
            self.name_process(slice.process);
        }
        if self.keeps(start) {
            self.has_slice |= slice.outcome != Outcome::Moment;
            self.spans += u64::from(slice.outcome != Outcome::Moment && !slice.is_derived());
            self.spill_if_due();
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        sample.keep_if_latest(&mut entry(&mut self.processes, sample.process.index).counters, MAX_CONTINUED_COUNTERS);
        self.counter(sample);
    }

    /// Both ends lie exactly on their slices' starts, the only place that all viewers bind alike, and run forward in time.
    fn arrow(&mut self, arrow: &Arrow) {
        let is_in_part = |end: &Anchor| {
            let first = self.processes.get(end.process as usize).map(|process| process.first_slice);
            first.is_some_and(|(part, serial)| part == self.part && serial <= end.serial)
        };
        if !arrow.ends.iter().all(is_in_part) && self.skip == 0 {
            return;
        }
        let [category, name] = arrow.names().map(str::as_bytes);
        let (start, out) = (self.buffer.len(), &mut self.buffer);
        let id = self.arrows * self.seats as u64 + self.seat as u64 + 1;
        self.arrows += 1;
        for part in [b",\n{\"name\":\"", name, b"\",\"cat\":\"", category, b"\",\"id\":"] {
            out.extend_from_slice(part);
        }
        text::unsigned(out, id);
        let (head, [from, to]) = (start..out.len(), &arrow.ends);
        text::place(out, from.pid, from.tid, from.drawn.start);
        out.extend_from_slice(b",\"ph\":\"s\"}");
        out.extend_from_within(head);
        text::place(out, to.pid, to.tid, to.drawn.start);
        out.extend_from_slice(b",\"bp\":\"e\",\"ph\":\"f\"}");
        if self.keeps(start) {
            self.spill_if_due();
        }
    }

    /// `chrome://tracing` stops drawing a counter at its last sample, so each is repeated at the end.
    fn process_ended(&mut self, process: &Process, end: u64) {
        let text = entry(&mut self.processes, process.index);
        text.sites = Vec::new();
        text.tracks = Vec::new();
        let mut counters: Vec<_> = std::mem::take(&mut text.counters).into_iter().collect();
        counters.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (name, (at, value)) in counters {
            self.counter(&Sample { process, name: &name, at: end.max(at + 1), value });
        }
    }

    fn checkpoint(&mut self, _: u64) -> Result<(), Error> {
        // Another writer has filled the part, and what comes next belongs with the events of its own time.
        if self.parts.as_ref().is_some_and(|parts| parts.newest() != self.part) {
            self.spill();
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl SiteText {
    #[cold]
    fn new(site: &Site, process: &Process, reserved: &ReservedNames) -> Self {
        let (mut head, mut location) = (Vec::new(), Vec::new());
        if let Some(name) = &site.name {
            head.extend_from_slice(b",\n{\"name\":");
            reserved.write_slice_name(&mut head, name);
        }
        head.extend_from_slice(b",\"cat\":");
        let plain = if site.kind == SiteKind::Step { "step" } else { "span" };
        text::string(&mut head, if site.domain.is_empty() { plain } else { &site.domain });
        head.extend_from_slice(format!(",\"pid\":{},\"tid\":", process.pid).as_bytes());
        if !site.file.is_empty() {
            location.extend_from_slice(b"\"location\":");
            text::string(&mut location, &format!("{}:{}", site.file, site.line));
        }
        head.shrink_to_fit();
        location.shrink_to_fit();
        Self { head, location }
    }
}

impl TrackText {
    #[cold]
    fn new(track: &Track) -> Self {
        let text = format!("{},\"ts\":", track.tid);
        let mut tid = [0; 16];
        tid[..text.len()].copy_from_slice(text.as_bytes());
        Self { serial: track.serial, tid, tid_length: text.len() as u8, named_in_part: 0 }
    }
}

#[cold]
fn metadata(out: &mut Vec<u8>, kind: &str, pid: u32, tid: u32, name: &str) {
    let _ =
        write!(out, ",\n{{\"name\":\"{kind}\",\"cat\":\"__metadata\",\"pid\":{pid},\"tid\":{tid},\"args\":{{\"name\":");
    text::string(out, name);
    out.extend_from_slice(b"},\"ph\":\"M\"}");
}
