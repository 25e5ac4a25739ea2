//! What a pod does to a process, and exactly which events come through.

mod disks;
mod faults;
mod host;
mod months;
mod processes;
mod sampler;
mod soak;
#[allow(dead_code, reason = "it serves the other tests too")]
#[path = "../product/support/mod.rs"]
mod support;
