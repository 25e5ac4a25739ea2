//! Reads one capture chunk by chunk, across its segments and the gaps between them.

use std::fs::File;
use std::path::PathBuf;

use tickline_format::{Error, Segment};

use crate::limits::Limits;
use crate::process::State;
use crate::tracks::LaneIds;
use crate::{Capture, Interval, Lost, LostTo, Process, Sink, Summary};

/// Something is missing before the current segment. How much is known once the segment has restated its open spans.
struct Gap {
    to: LostTo,
    since: u64,
    is_at_start: bool,
    events_before: u64,
}

pub(crate) struct Reader<'a> {
    capture: &'a Capture,
    unread: std::slice::Iter<'a, PathBuf>,
    segment: Option<(Segment<File>, &'a PathBuf)>,
    /// The index that follows on without a gap.
    next_index: u64,
    is_damaged: bool,
    gap: Option<Gap>,
    state: State,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(capture: &'a Capture, process: Process, lane_ids: LaneIds, limits: Limits) -> Self {
        let state = State::new(process, capture, lane_ids, limits);
        Self {
            capture,
            unread: capture.segments.iter(),
            segment: None,
            next_index: 0,
            is_damaged: false,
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
        let (path, result) = match self.segment.take() {
            Some((mut segment, path)) => {
                let before = segment.offset();
                let result = self.read_chunk(&mut segment, sink);
                summary.bytes_read += segment.offset() - before;
                self.segment = matches!(result, Ok(true)).then_some((segment, path));
                (path, result.map(drop))
            }
            None => match self.unread.next() {
                Some(path) => (path, self.open(path, sink)),
                None => return false,
            },
        };
        match result {
            // A running capture has rolled it away, which the next segment will show.
            Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => {
                self.is_damaged = true;
                summary.warnings.push(format!("{}: {error}; the rest of this file is left out", path.display()));
            }
            Ok(()) => {}
        }
        true
    }

    fn open(&mut self, path: &'a PathBuf, sink: &mut impl Sink) -> Result<(), Error> {
        let (segment, header) = Segment::open(File::open(path)?)?;
        if header.origin != self.capture.header.origin {
            return Err(std::io::Error::other("it belongs to another capture").into());
        }
        let to = if header.index != self.next_index && !self.is_damaged {
            Some(LostTo::Deleted)
        } else if header.follows_gap {
            Some(LostTo::WriteFailed)
        } else {
            // A file that was cut between two chunks shows only in the count.
            (self.is_damaged || header.events_before != self.state.events).then_some(LostTo::Damage)
        };
        if let Some(to) = to {
            self.state.cut_all_off(sink);
            let first = (self.now(), self.next_index == 0);
            let (since, is_at_start) = self.gap.take().map_or(first, |earlier| (earlier.since, earlier.is_at_start));
            self.gap = Some(Gap { to, since, is_at_start, events_before: header.events_before });
        }
        self.segment = Some((segment, path));
        self.next_index = header.index.saturating_add(1);
        self.is_damaged = false;
        Ok(())
    }

    /// Returns `false` at the end of the segment.
    #[inline(never)]
    fn read_chunk(&mut self, segment: &mut Segment<File>, sink: &mut impl Sink) -> Result<bool, Error> {
        let Some(chunk) = segment.next_chunk()? else { return Ok(false) };
        if !chunk.head.restated {
            self.close_gap(sink);
        } else if self.gap.is_none() {
            return Ok(true);
        }
        self.state.begin_chunk(chunk.head.reading);
        self.state.restating_after = self.gap.as_ref().map(|gap| gap.since);
        chunk.for_each(
            #[inline(always)]
            |ticks, record| self.state.apply(ticks, record, sink),
        )?;
        Ok(true)
    }

    fn close_gap(&mut self, sink: &mut impl Sink) {
        let Some(Gap { to, since, is_at_start, events_before }) = self.gap.take() else { return };
        let events = events_before.saturating_sub(self.state.events);
        let now = self.now();
        // Nothing is known of a capture's deleted start, and a slice over it would squeeze the rest into a corner.
        let start = if is_at_start { now } else { since };
        if events > 0 {
            self.state.lose(Lost { to, events, details: 0 }, Interval { start, end: now }, sink);
        }
        self.state.events = events_before;
    }

    pub(crate) fn finish(mut self, sink: &mut impl Sink, summary: &mut Summary) {
        self.close_gap(sink);
        self.state.cut_all_off(sink);
        self.state.report_omissions(&self.capture.path, sink, summary);
        sink.process_ended(self.state.process(), self.now());
        for lost in &self.state.lost {
            lost.add_to(&mut summary.lost);
        }
        if !self.state.has_ended && !self.is_damaged {
            let path = self.capture.path.display();
            summary
                .warnings
                .push(format!("{path}: the capture has no end: it is still running, was killed or is cut short"));
        }
    }
}
