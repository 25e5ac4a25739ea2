//! What programs call, and what the macros and the bindings call for them.

pub(crate) mod attribute;
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) mod bindings;
pub(crate) mod capture;
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) mod coroutine;
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) mod device;
pub(crate) mod event_loop;
pub(crate) mod field;
pub(crate) mod future;
pub(crate) mod gate;
#[cfg(feature = "tracing")]
pub(crate) mod layer;
pub(crate) mod macro_support;
mod macros;
pub(crate) mod request;
pub(crate) mod span;
pub(crate) mod step;
pub(crate) mod transfer;
