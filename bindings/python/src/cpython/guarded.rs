//! Calls that may run the program's code.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// Calls what may run the program's code.
///
/// Before 3.14, a daemon thread that wants the GIL while the interpreter ends is unwound by `pthread_exit`, which aborts the
/// process when it meets a `catch_unwind`. So it waits here for the exit instead, as it does from 3.14 on.
pub(crate) fn call<'py>(callable: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C-unwind" {
        fn PyObject_Call(
            callable: *mut ffi::PyObject,
            all: *mut ffi::PyObject,
            _: *mut ffi::PyObject,
        ) -> *mut ffi::PyObject;
    }
    struct WaitForExit;
    impl Drop for WaitForExit {
        fn drop(&mut self) {
            loop {
                std::thread::sleep(std::time::Duration::MAX);
            }
        }
    }
    let waiter = WaitForExit;
    // SAFETY: both objects are alive, and the result is a new reference or null with an exception.
    unsafe {
        let result = PyObject_Call(callable.as_ptr(), arguments.as_ptr(), std::ptr::null_mut());
        std::mem::forget(waiter);
        Bound::from_owned_ptr_or_err(callable.py(), result)
    }
}
