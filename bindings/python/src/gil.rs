//! What the code that calls CPython directly has in common.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PySystemError;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use pyo3::{Borrowed, ffi};

/// A static that only the holder of the GIL uses.
pub(crate) struct GilCell<T>(UnsafeCell<T>);

// SAFETY: `get` takes proof of the GIL, which the module has declared that it needs.
unsafe impl<T> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    ///
    /// No Python code may run while the reference lives, since that could let another thread in or come back here.
    #[inline(always)]
    pub(crate) unsafe fn get<'a>(&'a self, _: Python<'a>) -> &'a mut T {
        // SAFETY: the caller has the GIL, and keeps it.
        unsafe { &mut *self.0.get() }
    }
}

/// The arguments of a vectorcall.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a, 'py> {
    pub(crate) py: Python<'py>,
    /// The positional ones, and then those with a keyword.
    all: &'a [*mut ffi::PyObject],
    pub(crate) positional: usize,
    /// A tuple of text, or null.
    pub(crate) keywords: *mut ffi::PyObject,
}

impl<'a, 'py> Arguments<'a, 'py> {
    /// # Safety
    ///
    /// They must be as CPython gave them, and the result must not outlast the call.
    #[inline(always)]
    pub(crate) unsafe fn new(all: *const *mut ffi::PyObject, count: usize, keywords: *mut ffi::PyObject) -> Self {
        // SAFETY: CPython calls with the GIL, a tuple or null, and as many arguments as it says.
        unsafe {
            let positional = ffi::PyVectorcall_NARGS(count) as usize;
            let count = positional + if keywords.is_null() { 0 } else { ffi::PyTuple_GET_SIZE(keywords) as usize };
            let all = if count == 0 { &[] } else { std::slice::from_raw_parts(all, count) };
            Self { py: Python::assume_attached(), all, positional, keywords }
        }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub(crate) fn get(self, index: usize) -> Borrowed<'a, 'py, PyAny> {
        // SAFETY: the caller keeps each argument alive.
        unsafe { Borrowed::from_ptr(self.py, self.all[index]) }
    }

    /// The keyword of the argument at `index`.
    pub(crate) fn keyword(self, index: usize) -> Borrowed<'a, 'py, PyAny> {
        assert!((self.positional..self.all.len()).contains(&index));
        // SAFETY: the tuple has an item for each argument after the positional ones, and the caller keeps it alive.
        unsafe { Borrowed::from_ptr(self.py, ffi::PyTuple_GET_ITEM(self.keywords, (index - self.positional) as _)) }
    }
}

/// Runs the body of a function that CPython calls.
#[inline(always)]
pub(crate) fn answer<'py>(body: impl FnOnce() -> PyResult<Bound<'py, PyAny>>) -> *mut ffi::PyObject {
    #[cold]
    fn raise(error: Option<PyErr>) -> *mut ffi::PyObject {
        // SAFETY: CPython has called with the GIL.
        attached(unsafe { Python::assume_attached() }, |py| {
            error.unwrap_or_else(|| PySystemError::new_err("Tickline failed")).restore(py)
        });
        std::ptr::null_mut()
    }
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(result)) => result.into_ptr(),
        failure => raise(failure.ok().and_then(Result::err)),
    }
}

#[inline(always)]
pub(crate) fn none(py: Python<'_>) -> Bound<'_, PyAny> {
    pyo3::types::PyNone::get(py).to_owned().into_any()
}

/// Makes a type of which Python code cannot make instances. `offsets` are its special members, such as `__dictoffset__`.
///
/// # Safety
///
/// The slots and offsets must suit instances of `T`, which starts with a `PyObject`.
pub(crate) unsafe fn make_type<'py, T>(
    py: Python<'py>,
    name: &'static CStr,
    flags: std::ffi::c_ulong,
    offsets: &[(&'static CStr, usize)],
    slots: &[(c_int, *mut c_void)],
) -> PyResult<Bound<'py, PyType>> {
    let member = |&(name, offset): &(&CStr, usize)| ffi::PyMemberDef {
        name: name.as_ptr(),
        type_code: ffi::Py_T_PYSSIZET,
        offset: offset as _,
        flags: ffi::Py_READONLY,
        doc: std::ptr::null(),
    };
    let mut members: Vec<_> = offsets.iter().map(member).chain([ffi::PyMemberDef::default()]).collect();
    let slots =
        slots.iter().copied().chain([(ffi::Py_tp_members, members.as_mut_ptr().cast()), (0, std::ptr::null_mut())]);
    let mut slots: Vec<_> = slots.map(|(slot, pfunc)| ffi::PyType_Slot { slot, pfunc }).collect();
    let mut spec = ffi::PyType_Spec {
        name: name.as_ptr(),
        basicsize: size_of::<T>() as _,
        itemsize: 0,
        flags: (flags | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION | ffi::Py_TPFLAGS_IMMUTABLETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: both lists are terminated, CPython copies them, and the result is a new reference to a type.
    unsafe { Ok(Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec))?.cast_into_unchecked()) }
}

/// Tells PyO3 of the GIL that CPython has called with, for work that may drop its objects. `Python::attach` would panic while
/// the interpreter ends.
pub(crate) fn attached<T>(_: Python<'_>, work: impl for<'py> FnOnce(Python<'py>) -> T) -> T {
    // SAFETY: this thread has the GIL already.
    unsafe { Python::attach_unchecked(work) }
}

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
