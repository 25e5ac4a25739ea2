//! The process as a whole: how Tickline starts in it, follows a `fork`, and ends with it. It wires the lower layers together.

pub(crate) mod cli_support;
mod control_api;
mod exit;
pub(crate) mod gates;
pub(crate) mod hooks;
pub(crate) mod interpreter;
mod load;
mod nvml;
mod state;
mod supervisor;

pub(crate) use control_api::{flush, set, snapshot};
#[cfg(feature = "tracing")]
pub(crate) use hooks::after_each_change;
#[cfg(feature = "tracing")]
pub(crate) use state::ticks_in_capture;
