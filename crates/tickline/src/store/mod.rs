//! The output directory: segments, incidents and traces, inside a disk budget that all its processes share.

pub(crate) mod budget;
mod eviction;
pub(crate) mod export_worker;
pub(crate) mod folder_names;
mod incident_admission;
pub(crate) mod incidents;
pub(crate) mod mailbox;
pub(crate) mod neighbours;
pub(crate) mod output_dir;
mod scan;
pub(crate) mod segments;
