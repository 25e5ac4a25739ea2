//! Chrome trace JSON that Perfetto, `chrome://tracing`, DevTools, speedscope and MindStudio Insight all open.
//!
//! `docs/traces.md` lists the rules that it keeps, and why.

mod args;
mod events;
mod parts;
mod text;

use std::path::{Path, PathBuf};

pub use events::Writer;
use parts::Parts;

use crate::{Capture, Error, Timeline};

/// The smallest part that [`Writer::new`] takes: it holds any one event.
pub const MIN_PART_BYTES: u64 = 1_000_000;

/// How much of a capture a trace holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Extent {
    /// All.
    Whole,
    /// The newest part.
    Cut,
}

/// What a [`Writer`] wrote.
#[derive(Debug)]
pub struct Written {
    /// In order of time.
    pub files: Vec<PathBuf>,
    /// The program's spans and steps.
    pub spans: u64,
}

/// Writes as much of the end of a capture as fits into one file of `most_bytes`. The time that it takes depends on that
/// size, not on the capture's.
pub fn write_newest(folder: &Path, path: &Path, most_bytes: u64) -> Result<Extent, Error> {
    let capture = Capture::open(folder)?;
    let room = most_bytes.saturating_sub(parts::FRAME_BYTES);
    let mut count = 1;
    let (timeline, bytes) = loop {
        let first = capture.segments.len().saturating_sub(count);
        let timeline = Timeline::new(vec![Capture { segments: capture.segments[first..].to_vec(), ..capture.clone() }]);
        let mut counter = Writer::with(None, 0);
        timeline.walk(&mut counter, drop)?;
        if first == 0 || counter.bytes() > room {
            break (timeline, counter.bytes());
        }
        // Aims a little past the limit, at the rate seen so far.
        count = (count + 1).max((count as u64 * room / counter.bytes().max(1)).min(8 * count as u64) as usize + 1);
    };
    let excess = bytes.saturating_sub(room);
    let extent = if excess == 0 { Extent::Whole } else { Extent::Cut };
    let mut writer = Writer::with(Some(Parts::new(path, timeline.base_ns, u64::MAX, extent == Extent::Cut)), excess);
    timeline.walk(&mut writer, drop)?;
    writer.finish().map(|_| extent)
}
