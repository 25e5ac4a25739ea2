//! Reads Tickline recordings as one stream of slices, and writes it as Chrome trace JSON.
//!
//! [`Timeline::walk`] hands each slice to a [`Sink`] as it ends. It holds only the spans that are open, so its memory does
//! not grow with the recording.

#![forbid(unsafe_code)]

mod alignment;
mod args;
mod capture;
pub mod chrome;
mod clock;
mod cut;
mod draft;
mod mapping;
mod placement;
mod process;
mod reader;
mod scout;
mod sink;
mod slice;
mod split;
mod tracks;
mod transfers;
mod walk;
mod wall;

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

pub use alignment::{Basis, HostClock};
pub use args::Args;
pub use capture::Capture;
pub use cut::Cut;
pub use draft::{Draft, Watcher};
pub use sink::{Anchor, Arrow, Chunk, Link, Lost, LostTo, Process, Sample, Served, Sink};
pub use slice::{Batch, Interval, OnDevice, Outcome, Slice};
pub use tracks::Track;
pub use walk::{Summary, Timeline};

/// The usual name of a trace.
pub const TRACE_FILE: &str = "chrome_tracing.json";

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
}

impl Error {
    fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

/// Text with its control characters spelled out, so that it cannot steer a terminal or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |letter: char| letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let spell = |letter: char| if steers(letter) { letter.escape_default().to_string() } else { letter.to_string() };
    text.chars().map(spell).collect::<String>().into()
}

/// The item at `index` of a table that is looked up by small numbers, such as [`Process::index`]. It grows as needed.
#[inline(always)]
pub fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(table: &mut Vec<T>, length: usize) {
        table.resize_with(length, T::default);
    }
    if index >= table.len() {
        grow(table, index + 1);
    }
    &mut table[index]
}
