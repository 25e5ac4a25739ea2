//! The memory of a wrapper.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};

use super::mark::{Mark, Nature};
use crate::cpython::exception;
use crate::cpython::object::{self, Object, Raised};
use crate::cpython::types::Member;

#[repr(C)]
pub(super) struct Instance {
    base: ffi::PyObject,
    call: ffi::vectorcallfunc,
    /// The original's dictionary, if it has one, for native code that reads it directly.
    shared_attributes: Option<Object>,
    /// A dictionary of the few attributes that are not the original's. It is made when it is first asked for.
    own_attributes: Option<Object>,
    weak_references: *mut ffi::PyObject,
    wrapper: Wrapper,
}

/// The part of an instance that never changes.
pub(super) struct Wrapper {
    pub(super) original: Object,
    pub(super) mark: Mark,
    pub(super) nature: Nature,
}

pub(super) const OFFSETS: &[Member] = &[
    Member::Special(c"__vectorcalloffset__", offset_of!(Instance, call)),
    Member::Special(c"__dictoffset__", offset_of!(Instance, shared_attributes)),
    Member::Special(c"__weaklistoffset__", offset_of!(Instance, weak_references)),
];

impl Wrapper {
    /// # Safety
    ///
    /// `kind` must be a type of `Instance`s, and `call` a vectorcall that takes one.
    pub(super) unsafe fn into_object(
        self,
        kind: *mut ffi::PyTypeObject,
        call: ffi::vectorcallfunc,
    ) -> Result<Object, Raised> {
        let py = self.original.py();
        let attributes = exception::set_aside(py, || self.original.attribute(intern!(py, "__dict__"))).ok();
        let attributes = attributes.filter(|attributes| attributes.bind().is_exact_instance_of::<PyDict>());
        // SAFETY: the new object is a zeroed `Instance`, and no code sees it before its fields are written.
        unsafe {
            let object = Object::from_result(ffi::PyType_GenericAlloc(kind, 0))?;
            let this = object.as_ptr().cast::<Instance>();
            (&raw mut (*this).call).write(call);
            (&raw mut (*this).shared_attributes).write(attributes);
            (&raw mut (*this).wrapper).write(self);
            Ok(object)
        }
    }

    /// # Safety
    ///
    /// It must be an `Instance` that outlives the result.
    #[inline]
    pub(super) unsafe fn of<'a>(this: *mut ffi::PyObject) -> &'a Self {
        // SAFETY: as the caller says.
        unsafe { &(*this.cast::<Instance>()).wrapper }
    }
}

/// # Safety
///
/// It must be an `Instance`.
pub(super) unsafe fn own_attributes(this: *mut ffi::PyObject) -> Result<Object, Raised> {
    // SAFETY: as the caller says. No Python code runs while the field is borrowed.
    unsafe {
        let empty = Object::dictionary(Python::assume_attached())?;
        Ok((*this.cast::<Instance>()).own_attributes.get_or_insert(empty).clone())
    }
}

/// # Safety
///
/// It must be an `Instance`, and `name` a `str`.
pub(super) unsafe fn own_attribute(this: *mut ffi::PyObject, name: *mut ffi::PyObject) -> Option<Object> {
    // SAFETY: as the caller says. The item is null or borrowed from the dictionary.
    unsafe {
        let attributes = (*this.cast::<Instance>()).own_attributes.as_ref()?.as_ptr();
        let value = ffi::PyDict_GetItem(attributes, name);
        (!value.is_null()).then(|| Object::from_borrowed(value))
    }
}

/// There is no `tp_clear`: a cycle through a wrapper also runs through a dictionary or a function, which have one.
pub(super) unsafe extern "C" fn traverse(
    this: *mut ffi::PyObject,
    visit: ffi::visitproc,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the collector calls with an `Instance`, and runs no Python code meanwhile.
    unsafe {
        let Instance { shared_attributes, own_attributes, wrapper, .. } = &*this.cast();
        let held = [Some(&wrapper.original), wrapper.mark.held(), shared_attributes.as_ref(), own_attributes.as_ref()];
        object::traverse(this, held.into_iter().flatten(), visit, argument)
    }
}

pub(super) unsafe extern "C" fn free(this: *mut ffi::PyObject) {
    // SAFETY: CPython calls once, with the GIL, for an `Instance` that nothing refers to.
    unsafe {
        let kind = ffi::Py_TYPE(this);
        ffi::PyObject_GC_UnTrack(this.cast());
        ffi::PyObject_ClearWeakRefs(this);
        this.cast::<Instance>().drop_in_place();
        ffi::PyObject_GC_Del(this.cast());
        ffi::Py_DECREF(kind.cast());
    }
}
