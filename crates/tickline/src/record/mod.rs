//! What a serving thread does: it passes a site's gate, reads the clock, and stores an entry in its ring.

pub(crate) mod entry;
pub(crate) mod local;
pub(crate) mod nvtx;
pub(crate) mod recorder;
pub(crate) mod request_id_cache;
pub(crate) mod ring;
pub(crate) mod site;
pub(crate) mod step_context;
pub(crate) mod step_rules;
mod sync;
pub(crate) mod thread_usage;
pub(crate) mod warnings;
