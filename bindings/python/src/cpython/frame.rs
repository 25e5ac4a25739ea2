//! Asks about the Python code that has called.

use pyo3::prelude::*;
use pyo3::{ffi, intern};

use super::object::{Object, Raised};

/// `None` on a thread that runs no Python code.
pub(crate) fn current(_: Python<'_>) -> Option<Object> {
    // SAFETY: the thread has the GIL, and the result is null or a borrowed frame.
    unsafe {
        let frame = ffi::PyEval_GetFrame();
        (!frame.is_null()).then(|| Object::from_borrowed(frame.cast()))
    }
}

/// Whether a code object is that of a generator which `types.coroutine` has made awaitable.
pub(crate) fn is_iterable_coroutine(code: &Object) -> Result<bool, Raised> {
    let flags = code.attribute(intern!(code.py(), "co_flags"))?;
    Ok(flags.bind().extract::<i32>().is_ok_and(|flags| flags & ffi::CO_ITERABLE_COROUTINE != 0))
}

/// The file and the line of the Python code that has called. `None` inside this package, which calls for others.
pub(crate) fn location(py: Python<'_>) -> Option<(String, u32)> {
    let frame = current(py)?;
    let frame = frame.bind();
    let module = frame.getattr(intern!(py, "f_globals")).and_then(|globals| globals.get_item(intern!(py, "__name__")));
    if module.and_then(|name| name.extract::<String>()).is_ok_and(|name| name.starts_with("tickline.")) {
        return None;
    }
    let file = frame.getattr(intern!(py, "f_code")).ok()?.getattr(intern!(py, "co_filename")).ok()?;
    Some((file.extract().ok()?, frame.getattr(intern!(py, "f_lineno")).ok()?.extract().ok()?))
}
