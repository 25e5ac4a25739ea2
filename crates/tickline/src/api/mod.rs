//! What programs call, and what the macros and the bindings call for them.

pub(crate) mod attribute;
pub(crate) mod capture;
pub(crate) mod enabled;
pub(crate) mod field;
pub(crate) mod future;
pub(crate) mod gate;
#[cfg(feature = "tracing")]
pub(crate) mod layer;
mod macros;
pub(crate) mod request;
pub(crate) mod span;
pub(crate) mod step;
pub(crate) mod transfer;

supported! {
    pub(crate) mod bindings;
    pub(crate) mod coroutine;
    pub(crate) mod device;
}
