//! Saves an incident: a folder with the segments around its cause, which read as any capture does.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use tickline_files::{AtomicFile, Descriptor, Folder};
use tickline_format::{ChunkHead, Encoder, INCIDENT_FILE, Incident, IncidentKind, Reading, Record, segment_name};

use super::budget::DiskRequest;
use super::folder_names::{INCIDENT_PREFIX, unique_name};
use super::output_dir::{Lease, OutputDir};
use super::segments::{Segment, SegmentStore, no_room};
use crate::control::settings::Settings;

/// The most segments that it takes on each side of the one with the cause.
const MAX_BESIDE: usize = 8;
/// More than its note and the chunk that ends its recording take.
const EXTRA_BYTES: u64 = 4096;
const MAX_TRACE_BYTES: u64 = 8 << 20;

/// Where a cause lies in its recording. A position is the number of events before it.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// Where it ended.
    pub(crate) position: u64,
    /// Where the few steps before it began.
    pub(crate) steps_position: u64,
    /// Where it is marked on the timeline, with the ticks of that mark.
    pub(crate) mark_position: u64,
    pub(crate) ticks: (u64, u64),
    /// The monotonic times that are worth showing too, if there is room.
    pub(crate) surroundings: (u64, u64),
}

/// An incident whose segments are held open, so that they can roll away before it is saved.
pub(crate) struct Unsaved {
    pub(crate) incident: Incident,
    pub(crate) name: String,
    dir: Arc<OutputDir>,
    place: Place,
    segments: Vec<(Segment, Descriptor)>,
    /// When the last of them ends, and the events before that.
    end: (Reading, u64),
    /// By their places in `segments`: the one with the cause, and the first with the steps before it.
    cause: usize,
    first_needed: usize,
}

/// An incident that has all but its trace.
pub(super) struct Saved {
    pub(super) folder: Arc<Folder>,
    pub(super) trace_bytes: u64,
    _lease: Lease,
}

impl Unsaved {
    /// `end` is the time and the position up to which `store` is written.
    pub(crate) fn take(
        incident: Incident,
        place: Place,
        store: &SegmentStore,
        end: (Reading, u64),
        settings: &Settings,
    ) -> io::Result<Self> {
        let (all, dir) = (&store.segments, store.output_dir(settings)?);
        let folder = store.folder.as_ref().filter(|_| store.failure.is_none());
        let folder = folder.ok_or_else(|| io::Error::other("nothing is being written"))?;
        let cause = all.iter().rposition(|segment| segment.events_before <= place.position);
        let cause = cause.ok_or_else(|| io::Error::other("its cause has rolled out of the recording"))?;
        let first_needed = all.iter().rposition(|segment| segment.events_before < place.steps_position).unwrap_or(0);
        let first_wanted = all.iter().rposition(|it| it.began.monotonic_ns < place.surroundings.0).unwrap_or(0);
        let last_wanted = all.iter().rposition(|it| it.began.monotonic_ns <= place.surroundings.1).unwrap_or(0);
        let first = first_needed.min(first_wanted).clamp(cause.saturating_sub(MAX_BESIDE), cause);
        let last = last_wanted.clamp(cause + 1, cause + MAX_BESIDE).min(all.len() - 1);
        let open = |segment: &Segment| Ok((*segment, folder.open_file(segment_name(segment.index))?));
        Ok(Self {
            name: format!("{INCIDENT_PREFIX}{}", unique_name(end.0.wall_ns)),
            incident,
            dir,
            place,
            segments: all.range(first..=last).map(open).collect::<io::Result<_>>()?,
            end: all.get(last + 1).map_or(end, |next| (next.began, next.events_before)),
            cause: cause - first,
            first_needed: first_needed.clamp(first, cause) - first,
        })
    }

    /// Returns `None` if those that the directory holds already make it not worth its room.
    pub(super) fn save(mut self, settings: &Settings) -> io::Result<Option<Saved>> {
        let (request, lease) =
            (DiskRequest::Incident { is_slow: self.incident.kind == IncidentKind::Slow }, Lease::default());
        if self.dir.sweep(&self.name, request, Some(&self.incident), settings)?.is_none() {
            return Ok(None);
        }
        let room = self.dir.claim_making_room(&self.name, request, &lease, settings)?.bytes.saturating_sub(EXTRA_BYTES);
        let chosen = self.choose(room).ok_or_else(no_room)?;
        let trace_bytes = MAX_TRACE_BYTES.min(room - self.bytes(chosen.clone()));

        let folder = Arc::new(self.dir.folder.make_child(&self.name)?);
        if let Err(error) = self.write(&folder, chosen) {
            // A part of one would pass for a saved incident, and raise the bar for its repeats.
            for name in folder.names().unwrap_or_default() {
                let _ = folder.remove_file(name);
            }
            let _ = self.dir.folder.remove_child(&self.name);
            return Err(error);
        }
        Ok(Some(Saved { folder, trace_bytes, _lease: lease }))
    }

    fn write(&mut self, folder: &Arc<Folder>, chosen: Range<usize>) -> io::Result<()> {
        let last_chunk = self.last_chunk(chosen.end);
        // First, so that its segments are never taken for a capture of their own.
        let mut note = AtomicFile::create_in(folder, INCIDENT_FILE)?;
        note.append(&serde_json::to_vec_pretty(&self.incident)?)?;
        note.publish()?;
        for place in chosen.clone() {
            let (segment, source) = &mut self.segments[place];
            let mut copy = io::BufWriter::with_capacity(64 << 10, folder.create_file(segment_name(segment.index))?);
            io::copy(&mut source.take(segment.bytes), &mut copy)?;
            if place + 1 == chosen.end {
                copy.write_all(&last_chunk)?;
            }
            copy.flush()?;
        }
        Ok(())
    }

    fn bytes(&self, places: Range<usize>) -> u64 {
        self.segments[places].iter().map(|(segment, _)| segment.bytes).sum()
    }

    /// The segment with the cause, then the steps on either side, and then as much of the rest as leaves room for a trace.
    fn choose(&self, room: u64) -> Option<Range<usize>> {
        let mut chosen = Some(self.cause..self.cause + 1).filter(|cause| self.bytes(cause.clone()) <= room)?;
        let needed = self.first_needed..self.segments.len().min(self.cause + 2);
        for (bounds, most) in [(needed, room - room / 8), (0..self.segments.len(), room / 4)] {
            loop {
                let earlier = (chosen.start > bounds.start).then(|| chosen.start - 1..chosen.end);
                let later = (chosen.end < bounds.end).then(|| chosen.start..chosen.end + 1);
                let is_earlier_due = self.cause - chosen.start < chosen.end - self.cause;
                let options = if is_earlier_due { [earlier, later] } else { [later, earlier] };
                match options.into_iter().flatten().find(|wider| self.bytes(wider.clone()) <= most) {
                    Some(wider) => chosen = wider,
                    None => break,
                }
            }
        }
        Some(chosen)
    }

    /// Ends a piece that stops before the segment at `next`, with the cause's mark if the piece lacks that.
    fn last_chunk(&self, next: usize) -> Vec<u8> {
        let following = self.segments.get(next).map(|(segment, _)| (segment.began, segment.events_before));
        let (reading, events_before) = following.unwrap_or(self.end);
        let mut encoder = Encoder::new(ChunkHead { reading, restated: false, events_before });
        if events_before < self.place.mark_position {
            let (since, until) = self.place.ticks;
            encoder.push(until, &Record::Incident { cause: &self.incident.cause, since });
        }
        encoder.push(reading.ticks, &Record::CaptureEnd);
        encoder.finish().to_vec()
    }
}
