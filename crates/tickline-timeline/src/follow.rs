//! Reads captures while they are being written.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use crate::limits::Limits;
use crate::mapping::Knot;
use crate::reader::Reader;
use crate::tracks::LaneIds;
use crate::{Capture, Error, Process, Sink, Summary};

/// Time 0 lies so long before the follower's start, which leaves room for captures that have been running for years.
const LEAD_NS: u64 = 100_000_000_000_000_000;
/// A process that records writes at least four times a second. One that has been silent for so long holds no other back.
const SILENT_NS: u64 = 1_000_000_000;
/// So much of one capture is read at a time, while its requests are in the CPU's cache.
const TURN_NS: u64 = 500_000_000;
/// Requests that never end must not take all memory.
const MAX_REQUESTS: usize = 50_000;

/// Hands a [`Sink`] what several captures gain. Their hosts are placed by wall time, and work on devices is left out, since that
/// is known only later.
pub struct Follower {
    /// The Unix time, in nanoseconds, of time 0.
    pub base_ns: u64,
    readers: Vec<Reader<'static>>,
    added: usize,
}

impl Follower {
    /// `now_ns` is the Unix time.
    pub fn new(now_ns: u64) -> Self {
        Self { base_ns: now_ns.saturating_sub(LEAD_NS), readers: Vec::new(), added: 0 }
    }

    /// It is read from its first segment on.
    pub fn add(&mut self, mut capture: Capture) {
        let (origin, header) = (capture.header.origin, &capture.header);
        let process = Process { index: self.added, run: 0, pid: header.pid, name: header.label.clone() };
        let knot = Knot { from: origin.monotonic_ns, to: origin.wall_ns.saturating_sub(self.base_ns), error: 0 };
        capture.placement.host = Arc::new([knot].into_iter().collect());
        let limits =
            Limits { launch_results: 0, requests: MAX_REQUESTS, remembered_requests: 1024, ..Limits::new(None) };
        self.readers.push(Reader::new(Cow::Owned(capture), process, LaneIds::new(0), limits));
        self.added += 1;
    }

    /// Reads all that is there by the Unix time `now_ns`, and lets go of the captures that have ended.
    pub fn poll(&mut self, now_ns: u64, sink: &mut impl Sink) -> Result<Summary, Error> {
        let (mut summary, now) = (Summary::default(), now_ns.saturating_sub(self.base_ns));
        let silent_before = now.saturating_sub(SILENT_NS);
        let mut unread: Vec<usize> = (0..self.readers.len()).collect();
        // The one that is furthest behind goes first.
        while let Some(turn) = (0..unread.len()).min_by_key(|&turn| self.readers[unread[turn]].now()) {
            let reader = &mut self.readers[unread[turn]];
            let at = reader.now();
            if at < now && reader.has_more(at < silent_before) {
                reader.advance(sink, &mut summary);
                while reader.now() < now.min(at + TURN_NS) && reader.has_more(false) {
                    reader.advance(sink, &mut summary);
                }
                sink.checkpoint(at.min(silent_before))?;
            } else {
                unread.swap_remove(turn);
            }
        }
        for reader in &mut self.readers {
            for lost in reader.state.lost.drain(..) {
                lost.add_to(&mut summary.lost);
            }
        }
        for reader in self.readers.extract_if(.., |reader| reader.state.has_ended) {
            reader.finish(sink, &mut summary);
        }
        sink.checkpoint(self.readers.iter().map(Reader::now).min().unwrap_or(now).max(silent_before))?;
        Ok(summary)
    }

    /// Each capture's folder and process, with the Unix time up to which it has been read.
    pub fn captures(&self) -> impl Iterator<Item = (&Path, &Process, u64)> {
        self.readers.iter().map(|reader| (&*reader.capture.path, reader.state.process(), self.base_ns + reader.now()))
    }

    /// For a capture whose process has died.
    pub fn give_up(&mut self, path: &Path, sink: &mut impl Sink) {
        for reader in self.readers.extract_if(.., |reader| reader.capture.path == path) {
            reader.finish(sink, &mut Summary::default());
        }
    }
}
