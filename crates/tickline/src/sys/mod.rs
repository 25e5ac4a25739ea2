//! The calls into the system. Nothing here knows what a span is.

pub(crate) mod clock;
pub(crate) mod descriptors;
pub(crate) mod fork;
pub(crate) mod host;
pub(crate) mod library;
pub(crate) mod log;
pub(crate) mod memory;
pub(crate) mod rate_limit;
pub(crate) mod reentrancy;
pub(crate) mod scheduling;
pub(crate) mod thread;
