//! Tickline's recording: one encoder and one decoder.
//!
//! A capture is a folder of numbered segment files. Each reads alone:
//!
//! ```text
//! segment = "TICKLINE" version:u32 chunk(header as JSON) chunk(head record*)*
//! chunk   = length:u32 crc32:u32 payload
//! ```
//!
//! There is no footer, so a file that is cut anywhere keeps all its whole chunks. `docs/recording-format.md` describes
//! every byte. Raise [`VERSION`] with any change that a released decoder would misread.

#![forbid(unsafe_code)]

mod decode;
mod encode;
pub mod fields;
mod record;
mod requests;
mod transfers;

pub use decode::{Chunk, Error, Segment};
pub use encode::{Encoder, segment_start};
pub use record::*;
pub use requests::{Ending, Member, Phase, RequestEvent, RequestKey};
pub use transfers::{Leg, Passage};

/// The format version that [`segment_start`] writes.
pub const VERSION: u32 = 1;

/// Site numbers are below this.
pub const MAX_SITES: usize = 1 << 18;

/// Task numbers are below this.
pub const MAX_TASKS: usize = 1 << 22;

const MAGIC: &[u8; 8] = b"TICKLINE";
const FRAME_BYTES: usize = 8;
/// The decoder refuses longer chunks, so a damaged length cannot make it allocate.
const MAX_CHUNK_BYTES: usize = 1 << 20;

const OP_RECORD: u64 = 0;
const OP_REWIND: u64 = 1;
const OP_FIRST_BEGIN: u64 = 2;

const SEGMENT_SUFFIX: &str = ".tickline";

/// The file name of a capture's segment.
pub fn segment_name(index: u64) -> String {
    format!("{index:06}{SEGMENT_SUFFIX}")
}

/// The inverse of [`segment_name`].
pub fn segment_index(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok()
}
