//! The ways in which reading and writing fail.

use std::io;
use std::path::PathBuf;

/// Why a recording could not be read, or a trace not written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No segment of a capture could be read.
    #[error("{}: {cause}", path.display())]
    Recording {
        /// The first of them.
        path: PathBuf,
        /// What is wrong with it.
        cause: tickline_format::Error,
    },
    /// The system refused.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What it said.
        cause: io::Error,
    },
    /// A walk needs more than [`Timeline::limit_memory`](crate::Timeline::limit_memory) allows, even with no request.
    #[error("{}: the spans that are open at once do not fit into {} KiB of memory", path.display(), limit >> 10)]
    Memory {
        /// The capture.
        path: PathBuf,
        /// Its share of the limit, in bytes.
        limit: usize,
    },
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
