//! Writes a [`Timeline`](tickline_timeline::Timeline) as Chrome JSON, Perfetto's protobuf or Parquet tables, on several threads, and merges other tools'
//! traces into it. A server never links this crate.

#![forbid(unsafe_code)]

mod formats;
mod job;
mod merge;
mod page_cache;
mod perfetto;
mod profile;
mod protobuf;
mod shared;
mod tables;
mod threads;

pub use job::Job;
pub use merge::OtherTraces;
pub use perfetto::is_perfetto_export;
pub use profile::{Profile, is_folded_export, is_pprof_export};
