//! Tickline's recording: one encoder and one decoder.
//!
//! A capture is a folder of numbered segment files, and a segment is a series of chunks with checksums. Each segment reads
//! alone. There is no footer, so a file that is cut anywhere keeps all its whole chunks. `docs/recording-format.md`
//! describes every byte. Raise [`VERSION`] with any change that a released decoder would misread; a new kind of record is
//! not one.

#![forbid(unsafe_code)]

mod buffer;
mod decode;
mod encode;
mod error;
pub mod fields;
mod incident;
mod layout;
mod record;
mod requests;
mod segment;
mod span_writer;
mod stacks;
mod stall;
mod transfers;
mod varint;
mod wire;

pub use decode::Chunk;
pub use encode::{Encoder, segment_start};
pub use error::Error;
pub use incident::{INCIDENT_FILE, Incident, IncidentKind};
pub use layout::{VERSION, frame};
pub use record::*;
pub use requests::{Ending, Member, Phase, RequestEvent, RequestKey};
pub use segment::Segment;
pub use span_writer::SpanWriter;
pub use stacks::*;
pub use stall::{Stall, StallKind};
pub use transfers::{Leg, Passage};

/// Site numbers are below this.
pub const MAX_SITES: usize = 1 << 18;

/// Task numbers are below this.
pub const MAX_TASKS: usize = 1 << 22;

const SEGMENT_SUFFIX: &str = ".tickline";

/// The file name of a capture's segment.
pub fn segment_name(index: u64) -> String {
    format!("{index:06}{SEGMENT_SUFFIX}")
}

/// The inverse of [`segment_name`].
pub fn segment_index(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok()
}
