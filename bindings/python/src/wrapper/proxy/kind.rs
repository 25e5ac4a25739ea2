//! Which objects a proxy can stand for.

use pyo3::{ffi, intern};

use crate::cpython::object::Object;
use crate::cpython::{exception, frame};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Generator,
    Coroutine,
    AsyncGenerator,
    /// One resumption of an async generator, as from `asend`, or what a coroutine's `__await__` gives.
    Awaitable,
}

impl Kind {
    /// It knows CPython's objects, Cython's and proxies. Any other may have protocols that a proxy lacks.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        // SAFETY: the object keeps its type alive.
        let is_class = unsafe { ffi::PyType_HasFeature(ffi::Py_TYPE(object.as_ptr()), ffi::Py_TPFLAGS_BASETYPE) } != 0;
        if is_class {
            return None;
        }
        let mut name = object.type_name();
        if name.starts_with(b"tickline.") || is_cython(object) {
            name = name.rsplit(|&byte| byte == b'.').next()?;
        }
        match name {
            b"generator" => Some(Self::Generator),
            b"coroutine" => Some(Self::Coroutine),
            b"async_generator" => Some(Self::AsyncGenerator),
            b"async_generator_asend" | b"async_generator_athrow" | b"awaitable" => Some(Self::Awaitable),
            _ => None,
        }
    }

    pub(crate) fn is_awaitable(self, object: &Object) -> bool {
        let py = object.py();
        match self {
            Self::Coroutine | Self::Awaitable => true,
            Self::AsyncGenerator => false,
            Self::Generator => exception::set_aside(py, || {
                let code = object.attribute(intern!(py, "gi_code"));
                code.and_then(|code| frame::is_iterable_coroutine(&code)).unwrap_or(false)
            }),
        }
    }

    /// Whether the object has run to its end. `None` if it does not say.
    pub(super) fn has_finished(self, object: &Object) -> Option<bool> {
        let py = object.py();
        let frame = match self {
            _ if is_cython(object) => return None,
            Self::Awaitable => return None,
            Self::Generator => intern!(py, "gi_frame"),
            Self::Coroutine => intern!(py, "cr_frame"),
            Self::AsyncGenerator => intern!(py, "ag_frame"),
        };
        exception::set_aside(py, || Some(object.attribute(frame).ok()?.is_none()))
    }
}

fn is_cython(object: &Object) -> bool {
    object.type_name().starts_with(b"_cython_")
}

pub(super) fn is_proxy(object: &Object) -> bool {
    object.type_name().starts_with(b"tickline.")
}
