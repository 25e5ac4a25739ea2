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
#[cfg_attr(
    not(all(feature = "stacks", target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "no_stacks.rs"
)]
pub(crate) mod stacks;
pub(crate) mod thread;
