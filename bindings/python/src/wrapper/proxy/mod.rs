//! Proxies for generators, coroutines and async generators, which time their object and otherwise pass for it.
//!
//! A proxy is native so that it adds no frame, which would count against the recursion limit and show in tracebacks.

mod instance;
mod kind;
mod protocols;
mod resume;

use std::cell::Cell;

pub(super) use instance::Progress;
use instance::{Proxy, Role};
pub(super) use kind::Kind;
pub(super) use protocols::make_types;

use crate::cpython::object::{Object, Raised};

pub(super) fn make(real: Object, kind: Kind, progress: Progress) -> Result<Object, Raised> {
    protocols::into_object(Proxy { real, kind, role: Role::Timed(Cell::new(Some(progress))) })
}
