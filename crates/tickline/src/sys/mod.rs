//! The calls into the system. Nothing here knows what a span is.

pub(crate) mod muted;
pub(crate) mod rate_limit;

supported! {
    pub(crate) mod clock;
    pub(crate) mod descriptors;
    pub(crate) mod fork;
    pub(crate) mod host;
    pub(crate) mod library;
    pub(crate) mod log;
    pub(crate) mod memory;
    pub(crate) mod scheduling;
    pub(crate) mod thread;
}

unsupported! {
    mod unsupported;
    pub(crate) use unsupported::{clock, library, log, memory, thread};
}
