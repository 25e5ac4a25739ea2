//! Types that are defined through CPython's own API.

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PySystemError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::gil::attached;

/// Runs the body of a function that CPython calls.
#[inline]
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

#[inline]
pub(crate) fn none(py: Python<'_>) -> Bound<'_, PyAny> {
    pyo3::types::PyNone::get(py).to_owned().into_any()
}

/// A field of an instance, by its name and its offset.
#[derive(Clone, Copy)]
pub(crate) enum Member {
    /// One that CPython itself uses, such as `__dictoffset__`.
    Special(&'static CStr, usize),
    /// An object that Python code can read.
    Read(&'static CStr, usize),
    /// One that it can also set.
    Write(&'static CStr, usize),
}

impl Member {
    fn definition(self) -> ffi::PyMemberDef {
        let (name, offset, type_code, flags) = match self {
            Self::Special(name, offset) => (name, offset, ffi::Py_T_PYSSIZET, ffi::Py_READONLY),
            Self::Read(name, offset) => (name, offset, ffi::Py_T_OBJECT_EX, ffi::Py_READONLY),
            Self::Write(name, offset) => (name, offset, ffi::Py_T_OBJECT_EX, 0),
        };
        ffi::PyMemberDef { name: name.as_ptr(), type_code, offset: offset as _, flags, doc: std::ptr::null() }
    }
}

/// Makes a type of which Python code cannot make instances.
///
/// # Safety
///
/// The slots and members must suit instances of `T`, which starts with a `PyObject`.
pub(crate) unsafe fn make_type<'py, T>(
    py: Python<'py>,
    name: &'static CStr,
    flags: std::ffi::c_ulong,
    members: &[Member],
    slots: &[(c_int, *mut c_void)],
) -> PyResult<Bound<'py, PyType>> {
    let mut members: Vec<_> = members.iter().map(|it| it.definition()).chain([ffi::PyMemberDef::default()]).collect();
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

/// The value of a `Py_tp_methods` slot, which is leaked.
///
/// Each method takes a tuple, since that is the one kind of call which always counts once against the recursion limit.
pub(crate) fn method_table(methods: &[(&'static CStr, ffi::PyCFunction)]) -> *mut c_void {
    let definitions = methods.iter().map(|&(name, function)| ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunction: function },
        ml_flags: ffi::METH_VARARGS | ffi::METH_COEXIST,
        ml_doc: std::ptr::null(),
    });
    definitions.chain([ffi::PyMethodDef::zeroed()]).collect::<Vec<_>>().leak().as_mut_ptr().cast()
}

/// The value of a `Py_tp_getset` slot, which is leaked. Each getter is called with its name as its closure.
pub(crate) fn getter_table(getters: &[(&'static CStr, ffi::getter)]) -> *mut c_void {
    let definitions = getters.iter().map(|&(name, get)| ffi::PyGetSetDef {
        name: name.as_ptr(),
        get: Some(get),
        closure: name.as_ptr().cast_mut().cast(),
        ..Default::default()
    });
    definitions.chain([ffi::PyGetSetDef::default()]).collect::<Vec<_>>().leak().as_mut_ptr().cast()
}
