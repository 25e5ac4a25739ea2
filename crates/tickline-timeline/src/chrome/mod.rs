//! Chrome trace JSON that Perfetto, `chrome://tracing`, DevTools, speedscope and MindStudio Insight all open.
//!
//! `docs/traces.md` lists the rules that it keeps, and why.

mod args;
mod events;
mod parts;
mod text;

use std::path::Path;

pub use args::JsonArgs;
pub use events::{Writer, Written};
pub use parts::{MIN_PART_BYTES, is_export, is_trace};
use parts::{Parts, Purpose};

use crate::{Capture, Cut, Error, Interval, Timeline};

/// What an incident shows before and after its cause, if that fits.
const BEFORE_NS: u64 = 2_000_000_000;
const AFTER_NS: u64 = 1_000_000_000;
/// More than a round of the drain takes.
const ROUND_NS: u64 = 100_000_000;
/// How many segments it reads on each side of the cause, and in all. Each makes more JSON than it has room for.
const SEGMENTS_BESIDE: usize = 2;
const MAX_SEGMENTS: usize = 12;

/// How much of a capture a trace holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Extent {
    /// All.
    Whole,
    /// The newest part.
    Cut,
}

/// Writes as much of the end of a capture as fits into one file of `most_bytes`. The time that it takes depends on that
/// size, not on the capture's.
pub fn write_newest(folder: &Path, path: &Path, most_bytes: u64) -> Result<Extent, Error> {
    let (capture, room) = (Capture::open(folder)?, most_bytes.saturating_sub(parts::FRAME_BYTES));
    let (all, mut count) = (capture.segments.len(), 1);
    loop {
        let timeline = Timeline::of_segments(&capture, all.saturating_sub(count)..all);
        let bytes = write(&timeline, None, Writer::counting(&timeline))?;
        if count >= all || bytes > room {
            write_end(&timeline, None, path, bytes.saturating_sub(room))?;
            return Ok(if bytes > room { Extent::Cut } else { Extent::Whole });
        }
        // Aims a little past the limit, at the rate seen so far.
        count = (count + 1).max((count as u64 * room / bytes.max(1)).min(8 * count as u64) as usize + 1);
    }
}

/// Writes the time of `cause`, in nanoseconds since the capture began, with as much around it as fits into `most_bytes`.
pub fn write_around(folder: &Path, path: &Path, cause: Interval, most_bytes: u64) -> Result<(), Error> {
    let (capture, room) = (Capture::open(folder)?, most_bytes.saturating_sub(parts::FRAME_BYTES));
    if capture.began(0).is_some_and(|began| began > cause.end + ROUND_NS) {
        return Err(Error::io(folder)(std::io::Error::other("its cause has rolled out of the recording")));
    }
    let first = capture
        .segment_at(cause.start.saturating_sub(BEFORE_NS))
        .max(capture.segment_at(cause.start).saturating_sub(SEGMENTS_BESIDE));
    let end = 1 + capture.segment_at(cause.end + AFTER_NS).min(capture.segment_at(cause.end) + SEGMENTS_BESIDE);
    let timeline = Timeline::of_segments(&capture, first.max(end.saturating_sub(MAX_SEGMENTS))..end);
    let origin = capture.header.origin.wall_ns - timeline.base_ns;
    let mut share = 1.0;
    loop {
        // The cause's times are good to some microseconds.
        let [before, after] = [BEFORE_NS, AFTER_NS].map(|ns| (ns as f64 * share) as u64 + 20_000);
        let cut = Cut::time(Interval {
            start: (origin + cause.start).saturating_sub(before),
            end: origin + cause.end + after,
        });
        let bytes = write(&timeline, Some(&cut), Writer::counting(&timeline))?;
        if bytes <= room || share < 1e-5 {
            return write_end(&timeline, Some(&cut), path, bytes.saturating_sub(room));
        }
        share *= (0.9 * room as f64 / bytes as f64).min(0.5);
    }
}

/// Leaves out the first `skip` bytes of events.
fn write_end(timeline: &Timeline, cut: Option<&Cut>, path: &Path, skip: u64) -> Result<(), Error> {
    let parts = Parts::new(path, timeline, Purpose::Own { is_cut: skip > 0 }, 1);
    write(timeline, cut, Writer::skipping(timeline, parts, skip)).map(drop)
}

/// Returns the bytes of the events.
fn write(timeline: &Timeline, cut: Option<&Cut>, mut writer: Writer) -> Result<u64, Error> {
    match cut {
        Some(cut) => timeline.walk(&mut cut.clone().apply(&mut writer), drop)?,
        None => timeline.walk(&mut writer, drop)?,
    };
    let bytes = writer.bytes();
    writer.finish().map(|_| bytes)
}
