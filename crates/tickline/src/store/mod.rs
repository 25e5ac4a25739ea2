//! The output directory: segments, incidents and traces, inside a disk budget that all its processes share.

mod admission;
pub(crate) mod budget;
mod eviction;
pub(crate) mod incidents;
pub(crate) mod mailbox;
pub(crate) mod names;
pub(crate) mod output_dir;
pub(crate) mod segments;
mod survey;
pub(crate) mod writer;
