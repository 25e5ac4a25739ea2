//! What can be wrong with a segment.

use std::{fmt, io};

use crate::layout::VERSION;

/// Why a segment, or a part of it, cannot be read.
#[derive(Debug)]
pub enum Error {
    /// The file does not start as a segment does.
    NotARecording,
    /// A later release wrote the file, in this version.
    NewerVersion(u32),
    /// The file ends inside a chunk after this many bytes, as it does when its writer is killed.
    Cut(u64),
    /// The chunk after this many bytes fails its checksum or makes no sense.
    Damaged(u64),
    /// The system could not read the file.
    Io(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotARecording => write!(out, "not a Tickline recording"),
            Self::NewerVersion(version) => write!(
                out,
                "recorded in format version {version}, and this Tickline reads up to version {VERSION}; upgrade it"
            ),
            Self::Cut(offset) => write!(out, "cut short after byte {offset}"),
            Self::Damaged(offset) => write!(out, "damaged after byte {offset}"),
            Self::Io(error) => error.fmt(out),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
