//! Chrome trace JSON that Perfetto, `chrome://tracing`, DevTools, speedscope and MindStudio Insight all open.
//!
//! `docs/traces.md` lists the rules that it keeps, and why.

mod args;
mod bounded;
mod events;
mod parts;
mod text;

pub use args::JsonArgs;
pub use bounded::{Bounds, Extent, Fitted, IsStopped, write_around, write_incident, write_newest};
pub use events::{Writer, Written};
pub use parts::{MIN_PART_BYTES, is_export, is_trace};
