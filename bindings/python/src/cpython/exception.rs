//! The thread's current exception.

#![allow(deprecated, reason = "what replaces `PyErr_Fetch` came with Python 3.12")]

use std::ffi::CStr;
use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::{PyTypeInfo, ffi};

use super::object::{Object, Raised};

/// An exception that has been taken from the thread.
pub(crate) struct Exception {
    pub(crate) value: Object,
    /// As it was when it was taken, so that a handler that sees the exception leaves no frames in it.
    traceback: Option<Object>,
}

impl Exception {
    pub(crate) fn take(py: Python<'_>, _: Raised) -> Self {
        let (mut kind, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the thread has the GIL, and each of the three is null or a new reference.
        unsafe {
            if ffi::PyErr_Occurred().is_null() {
                ffi::PyErr_SetString(ffi::PyExc_SystemError, c"a call failed without setting an exception".as_ptr());
            }
            ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
            ffi::PyErr_NormalizeException(&mut kind, &mut value, &mut traceback);
            ffi::Py_XDECREF(kind);
            if !traceback.is_null() {
                ffi::PyException_SetTraceback(value, traceback);
            }
            Self {
                value: Object::from_result(value).unwrap_or_else(|Raised| Object::none(py)),
                traceback: Object::from_result(traceback).ok(),
            }
        }
    }

    pub(crate) fn restore(self) -> Raised {
        // SAFETY: the call takes over one reference to each of the three.
        unsafe {
            let kind = ffi::Py_NewRef(ffi::Py_TYPE(self.value.as_ptr()).cast());
            ffi::PyErr_Restore(kind, self.value.into_ptr(), self.traceback.map_or(null_mut(), Object::into_ptr));
        }
        Raised
    }
}

pub(crate) fn raise<Kind: PyTypeInfo>(py: Python<'_>, message: &CStr) -> Raised {
    // SAFETY: the thread has the GIL, and the type is alive.
    unsafe { ffi::PyErr_SetString(Kind::type_object_raw(py).cast(), message.as_ptr()) };
    Raised
}

/// Clears the exception if it is a `Kind`, and otherwise passes it on.
pub(crate) fn catch<Kind: PyTypeInfo>(py: Python<'_>, raised: Raised) -> Result<(), Raised> {
    // SAFETY: the thread has the GIL, and the type is alive.
    unsafe {
        if ffi::PyErr_ExceptionMatches(Kind::type_object_raw(py).cast()) == 0 {
            return Err(raised);
        }
        ffi::PyErr_Clear();
    }
    Ok(())
}

/// Runs `work` with any current exception set aside, and discards one that `work` raises.
pub(crate) fn set_aside<T>(_: Python<'_>, work: impl FnOnce() -> T) -> T {
    let (mut kind, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the thread has the GIL.
    unsafe { ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback) };
    let result = work();
    // SAFETY: they are as they were fetched.
    unsafe { ffi::PyErr_Restore(kind, value, traceback) };
    result
}
