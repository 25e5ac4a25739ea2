//! Makes one row of each request, as its client would count it. Every reader that counts requests gets them from here.

mod chunks;
mod gather;
mod join;
mod output;
mod row;
mod states;
mod walk;

pub use gather::Requests;
pub(crate) use output::ChunkStatistics;
pub use row::{Latencies, RequestRow};
pub(crate) use walk::{RequestSink, following, walk};
