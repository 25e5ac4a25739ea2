//! What the code that calls CPython directly has in common.

pub(crate) mod arguments;
pub(crate) mod exception;
pub(crate) mod frame;
pub(crate) mod gil;
pub(crate) mod guarded;
pub(crate) mod object;
pub(crate) mod types;
