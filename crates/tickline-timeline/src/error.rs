//! The ways in which reading and writing fail.

use std::path::PathBuf;
use std::{fmt, io};

/// Why a recording could not be read, or a trace not written.
#[derive(Debug)]
pub enum Error {
    /// No segment of a capture could be read.
    Recording {
        /// The first of them.
        path: PathBuf,
        /// What is wrong with it.
        cause: tickline_format::Error,
    },
    /// The system refused.
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What it said.
        cause: io::Error,
    },
    /// A walk needs more than [`Timeline::limit_memory`](crate::Timeline::limit_memory) allows, even with no request.
    Memory {
        /// The capture.
        path: PathBuf,
        /// Its share of the limit, in bytes.
        limit: usize,
    },
    /// The caller has asked for the work to end.
    Stopped,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recording { path, cause } => write!(out, "{}: {cause}", path.display()),
            Self::Io { path, cause } => write!(out, "{}: {cause}", path.display()),
            Self::Memory { path, limit } => {
                let (path, kib) = (path.display(), limit >> 10);
                write!(out, "{path}: the spans and requests that are open at once do not fit into {kib} KiB of memory")
            }
            Self::Stopped => write!(out, "interrupted"),
        }
    }
}

impl std::error::Error for Error {}

impl From<tickline_files::Error> for Error {
    fn from(tickline_files::Error { path, cause }: tickline_files::Error) -> Self {
        Self::Io { path, cause }
    }
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
