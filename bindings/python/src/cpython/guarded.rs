//! The calls into CPython that may run the program's code.
//!
//! Before 3.14, a daemon thread that wants the GIL while the interpreter ends is unwound by `pthread_exit`. That would run
//! our destructors without the GIL, or abort the process. So the thread waits here for the exit, as it does from 3.14 on.

use std::ffi::c_int;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

struct WaitForExit;

impl Drop for WaitForExit {
    fn drop(&mut self) {
        loop {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }
}

#[inline]
fn guard<T>(call: impl FnOnce() -> T) -> T {
    let waiter = WaitForExit;
    let result = call();
    std::mem::forget(waiter);
    result
}

/// Defines functions that call those of CPython under the guard.
macro_rules! guarded {
    ($($name:ident = $function:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        /// # Safety
        ///
        #[doc = concat!("As for `", stringify!($function), "`.")]
        pub(crate) unsafe fn $name($($argument: $kind),*) -> $result {
            type Declared = unsafe extern "C" fn($($kind),*) -> $result;
            type Unwinding = unsafe extern "C-unwind" fn($($kind),*) -> $result;
            // PyO3 declares that it never unwinds. If the compiler saw which function this is, it would remove the guard.
            let function = std::hint::black_box(ffi::$function as Declared);
            // SAFETY: the two ABIs differ only in unwinding, and the caller vouches for the arguments.
            guard(|| unsafe { std::mem::transmute::<Declared, Unwinding>(function)($($argument),*) })
        }
    )*};
}

guarded! {
    call_packed = PyObject_Call(callable: *mut PyObject, all: *mut PyObject, keywords: *mut PyObject) -> *mut PyObject;
    get_attribute = PyObject_GetAttr(object: *mut PyObject, name: *mut PyObject) -> *mut PyObject;
    set_attribute = PyObject_SetAttr(object: *mut PyObject, name: *mut PyObject, value: *mut PyObject) -> c_int;
    repr = PyObject_Repr(object: *mut PyObject) -> *mut PyObject;
    send = PyIter_Send(iterator: *mut PyObject, value: *mut PyObject, result: *mut *mut PyObject) -> ffi::PySendResult;
    finalize = PyObject_CallFinalizer(object: *mut PyObject) -> ();
    release = Py_DecRef(object: *mut PyObject) -> ();
}

/// # Safety
///
/// `function` must be the vectorcall of `callable`, and the rest what that takes.
#[inline]
pub(crate) unsafe fn vectorcall(
    function: ffi::vectorcallfunc,
    callable: *mut PyObject,
    all: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    type Unwinding =
        unsafe extern "C-unwind" fn(*mut PyObject, *const *mut PyObject, usize, *mut PyObject) -> *mut PyObject;
    // SAFETY: the two ABIs differ only in unwinding, and the caller vouches for the arguments.
    guard(|| unsafe { std::mem::transmute::<ffi::vectorcallfunc, Unwinding>(function)(callable, all, count, keywords) })
}

pub(crate) fn call<'py>(callable: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: both objects are alive, and the result is a new reference or null with an exception.
    unsafe {
        let result = call_packed(callable.as_ptr(), arguments.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(callable.py(), result)
    }
}
