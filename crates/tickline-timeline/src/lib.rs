//! Reads Tickline recordings as one stream of slices, and writes it as Chrome trace JSON.
//!
//! [`Timeline::walk`] hands each slice to a [`Sink`] as it ends. It holds only the spans and requests that are open, so its
//! memory does not grow with the recording.

#![forbid(unsafe_code)]

mod alignment;
mod args;
mod capture;
pub mod chrome;
mod clock;
mod cut;
mod error;
mod follow;
mod interval;
mod limits;
mod lookahead;
mod mapping;
mod placement;
mod printable;
mod process;
mod reader;
mod recent;
mod sink;
mod slice;
mod split;
mod stacks;
mod state_kind;
mod summary;
mod table;
mod tracks;
mod transfers;
mod walk;
mod wall;

pub use alignment::{Basis, HostClock};
pub use args::Args;
pub use capture::Capture;
pub use cut::Cut;
pub use error::Error;
pub use follow::Follower;
pub use interval::Interval;
pub use placement::Process;
pub use printable::printable;
pub use recent::Recent;
pub use sink::{Arrival, Arrow, Link, Sample, Served, Sink, Tokens};
pub use slice::{Anchor, Batch, OnDevice, Outcome, Slice};
pub use stacks::{Resolver, StackSamples};
pub use state_kind::StateKind;
pub use summary::{Lost, LostTo, Summary};
pub use table::entry;
pub use tickline_files::{AtomicFile, Watcher};
pub use tracks::Track;
pub use walk::Timeline;

/// The usual name of a trace.
pub const TRACE_FILE: &str = "chrome_tracing.json";
