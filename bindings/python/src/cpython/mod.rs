//! What the code that calls CPython directly has in common.

pub(crate) mod arguments;
pub(crate) mod gil;
pub(crate) mod guarded;
pub(crate) mod types;
