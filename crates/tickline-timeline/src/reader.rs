//! Reads one capture chunk by chunk, across its segments and the gaps between them.

use std::borrow::Cow;

use tickline_files::Descriptor;
use tickline_format::{Error, Segment, segment_name};

use crate::capture::SegmentFile;
use crate::limits::Limits;
use crate::process::State;
use crate::tracks::LaneIds;
use crate::{Capture, Interval, Lost, LostTo, Process, Sink, Summary};

/// Something is missing. How much is known at the next chunk that is no checkpoint.
struct Gap {
    to: LostTo,
    since: u64,
    is_at_start: bool,
    events_before: u64,
}

pub(crate) struct Reader<'a> {
    pub(crate) capture: Cow<'a, Capture>,
    /// How many of the capture's segments it has come to. The last of them is `segment`.
    opened: usize,
    segment: Option<Segment<Descriptor>>,
    /// How long that was when it last looked, if it is still being written.
    file_bytes: u64,
    /// The index that follows on without a gap.
    next_index: u64,
    /// The last thing that it tried to read was damaged.
    is_damaged: bool,
    /// It has gone on after damage without a checkpoint, and so does not know every open span.
    lacks_spans: bool,
    /// The chunks of the current segment that it has come to, and whether one of them has had a warning.
    chunks: u64,
    has_warned: bool,
    gap: Option<Gap>,
    pub(crate) state: State,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(capture: Cow<'a, Capture>, process: Process, lane_ids: LaneIds, limits: Limits) -> Self {
        let state = State::new(process, &capture, lane_ids, limits);
        Self {
            capture,
            opened: 0,
            file_bytes: 0,
            segment: None,
            next_index: 0,
            is_damaged: false,
            lacks_spans: false,
            chunks: 0,
            has_warned: false,
            gap: None,
            state,
        }
    }

    /// How far it has read, on the timeline.
    pub(crate) fn now(&self) -> u64 {
        self.state.clock.now()
    }

    /// Fails if it has stopped in the middle of a chunk for lack of memory.
    pub(crate) fn check_memory(&self) -> Result<(), crate::Error> {
        match self.state.exceeded_limit {
            Some(limit) => Err(crate::Error::Memory { path: self.capture.path.clone(), limit }),
            None => Ok(()),
        }
    }

    /// Reads a chunk or opens a segment. Returns `false` when there is no more.
    pub(crate) fn advance(&mut self, sink: &mut impl Sink, summary: &mut Summary) -> bool {
        let result = match self.segment.take() {
            Some(mut segment) => {
                let before = segment.offset();
                let result = self.read_chunk(&mut segment, sink);
                summary.bytes_read += segment.offset() - before;
                self.segment = (!matches!(result, Ok(false))).then_some(segment);
                result.map(drop)
            }
            None => {
                let Some(file) = self.capture.segments.get(self.opened).cloned() else { return false };
                self.opened += 1;
                self.open(&file, sink)
            }
        };
        match result {
            // A running capture has rolled it away, which the next segment will show.
            Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(_) if self.state.exceeded_limit.is_some() => {}
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let path = self.capture.segments[self.opened - 1].path.display();
                    summary.warnings.push(format!("{path}: {error}; what cannot be read is left out"));
                }
                self.is_damaged = true;
                // A segment's first chunk is a checkpoint, which only a reader that has a gap already would have needed.
                if self.chunks != 1 {
                    self.begin_gap(LostTo::Damage, 0, sink);
                }
            }
            Ok(()) => {}
        }
        true
    }

    /// For a capture that is still being written: whether `advance` has anything whole to read. Unless it `is_thorough`, it
    /// expects the next segment under the next number.
    pub(crate) fn has_more(&mut self, is_thorough: bool) -> bool {
        let is_next_whole =
            |segment: &mut Option<Segment<_>>, bytes| segment.as_mut().is_some_and(|it| it.is_next_whole(bytes));
        if self.opened < self.capture.segments.len() || is_next_whole(&mut self.segment, self.file_bytes) {
            return true;
        }
        let next = self.capture.last_index().map(|last| self.capture.path.join(segment_name(last + 1)));
        if (is_thorough || next.is_some_and(|next| next.exists())) && self.capture.to_mut().take_later_segments() {
            self.opened = 1;
            return true;
        }
        let file = self.segment.as_ref().and_then(|segment| segment.source().get().ok()?.metadata().ok());
        self.file_bytes = file.map_or(0, |file| file.len());
        is_next_whole(&mut self.segment, self.file_bytes)
    }

    fn open(&mut self, file: &SegmentFile, sink: &mut impl Sink) -> Result<(), Error> {
        (self.chunks, self.has_warned, self.file_bytes) = (0, false, 0);
        let (segment, header) = file.open()?;
        if header.origin != self.capture.header.origin {
            return Err(std::io::Error::other("it belongs to another capture").into());
        }
        if header.index != self.next_index && !self.is_damaged {
            self.begin_gap(LostTo::Deleted, header.events_before, sink);
        } else if header.follows_gap {
            self.begin_gap(LostTo::WriteFailed, header.events_before, sink);
        } else if self.is_damaged || header.events_before != self.state.events {
            // A file that was cut between two chunks shows only in the count.
            self.begin_gap(LostTo::Damage, header.events_before, sink);
        }
        self.state.begin_segment();
        self.segment = Some(segment);
        self.next_index = header.index.saturating_add(1);
        self.is_damaged = false;
        Ok(())
    }

    fn begin_gap(&mut self, to: LostTo, events_before: u64, sink: &mut impl Sink) {
        self.state.cut_all_off(sink);
        let first = Gap { to, since: self.now(), is_at_start: self.next_index == 0, events_before };
        let earlier = self.gap.take().unwrap_or(first);
        self.gap = Some(Gap { to, events_before: events_before.max(earlier.events_before), ..earlier });
    }

    /// Returns `false` at the end of the segment.
    #[inline(never)]
    fn read_chunk(&mut self, segment: &mut Segment<Descriptor>, sink: &mut impl Sink) -> Result<bool, Error> {
        self.chunks += 1;
        self.state.count_decoder(segment.request_bytes());
        let Some(chunk) = segment.next_chunk()? else { return Ok(false) };
        self.lacks_spans |= std::mem::take(&mut self.is_damaged) && self.gap.is_some();
        match &mut self.gap {
            Some(gap) if !chunk.head.restated => {
                gap.events_before = gap.events_before.max(chunk.head.events_before);
                // So that the loss is drawn up to here.
                if self.lacks_spans {
                    self.state.begin_chunk(chunk.head.reading);
                }
                self.close_gap(sink);
            }
            None if chunk.head.restated => return Ok(true),
            _ => {}
        }
        self.state.begin_chunk(chunk.head.reading);
        self.state.restating_after = self.gap.as_ref().map(|gap| gap.since);
        if self.lacks_spans {
            chunk.for_each(|ticks, record| self.state.apply_after_damage(ticks, record, sink))?;
        } else {
            chunk.for_each(
                #[inline(always)]
                |ticks, record| self.state.apply(ticks, record, sink),
            )?;
        }
        self.state.end_chunk(sink);
        Ok(true)
    }

    fn close_gap(&mut self, sink: &mut impl Sink) {
        let Some(Gap { to, since, is_at_start, events_before }) = self.gap.take() else { return };
        let events = events_before.saturating_sub(self.state.events);
        let now = self.now();
        // Nothing is known of a capture's deleted start, and a slice over it would squeeze the rest into a corner.
        let start = if is_at_start { now } else { since };
        if events > 0 && !(is_at_start && self.capture.is_excerpt) {
            self.state.lose(Lost { to, events, details: 0, since: start }, Interval { start, end: now }, sink);
        }
        self.state.events = events_before;
    }

    pub(crate) fn finish(mut self, sink: &mut impl Sink, summary: &mut Summary) {
        self.close_gap(sink);
        self.state.cut_all_off(sink);
        self.state.report_omissions(&self.capture.path, sink, summary);
        self.state.report_warnings(summary);
        summary.has_stacks |= self.state.has_stacks();
        sink.process_ended(self.state.process(), self.now());
        for lost in &self.state.lost {
            lost.add_to(&mut summary.lost);
        }
        if !self.state.has_ended && !self.is_damaged && !self.capture.stops_early {
            let path = self.capture.path.display();
            summary
                .warnings
                .push(format!("{path}: the capture has no end: it is still running, was killed or is cut short"));
        }
    }
}
