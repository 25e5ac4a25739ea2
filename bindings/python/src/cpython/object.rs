//! An owned reference to an object of the program's.
//!
//! Unlike PyO3's references, it can be kept in an object of our own types, all that it calls is guarded, and an exception
//! stays where CPython has put it.

use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::guarded;

/// The thread has an exception set.
pub(crate) struct Raised;

/// It lives only in code that CPython has called with the GIL, and in Python objects.
#[repr(transparent)]
pub(crate) struct Object(NonNull<ffi::PyObject>);

// SAFETY: a Python object that holds one is used and freed only by the thread that has the GIL.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// # Safety
    ///
    /// It must be a new reference, or null with an exception set.
    #[inline]
    pub(crate) unsafe fn from_result(result: *mut ffi::PyObject) -> Result<Self, Raised> {
        NonNull::new(result).map(Self).ok_or(Raised)
    }

    /// # Safety
    ///
    /// It must be a live object, and the thread must have the GIL.
    pub(crate) unsafe fn from_borrowed(object: *mut ffi::PyObject) -> Self {
        // SAFETY: as the caller says.
        unsafe { Self(NonNull::new_unchecked(ffi::Py_NewRef(object))) }
    }

    pub(crate) fn new<T>(object: &Bound<'_, T>) -> Self {
        // SAFETY: a `Bound` is alive, and proof of the GIL.
        unsafe { Self::from_borrowed(object.as_ptr()) }
    }

    pub(crate) fn none(py: Python<'_>) -> Self {
        Self::new(&pyo3::types::PyNone::get(py))
    }

    pub(crate) fn dictionary(_: Python<'_>) -> Result<Self, Raised> {
        // SAFETY: the thread has the GIL, and the result is a new dictionary or null.
        unsafe { Self::from_result(ffi::PyDict_New()) }
    }

    #[inline]
    pub(crate) fn tuple(items: impl ExactSizeIterator<Item = Self>) -> Result<Self, Raised> {
        // SAFETY: the tuple is new, has room for each item, and takes over their references.
        unsafe {
            let tuple = Self::from_result(ffi::PyTuple_New(items.len() as _))?;
            for (index, item) in items.enumerate() {
                ffi::PyTuple_SET_ITEM(tuple.as_ptr(), index as _, item.into_ptr());
            }
            Ok(tuple)
        }
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut ffi::PyObject {
        self.0.as_ptr()
    }

    #[inline]
    pub(crate) fn into_ptr(self) -> *mut ffi::PyObject {
        ManuallyDrop::new(self).as_ptr()
    }

    #[inline]
    pub(crate) fn py(&self) -> Python<'_> {
        // SAFETY: it is reached only with the GIL.
        unsafe { Python::assume_attached() }
    }

    #[inline]
    pub(crate) fn bind(&self) -> Borrowed<'_, '_, PyAny> {
        // SAFETY: this reference keeps the object alive.
        unsafe { Borrowed::from_ptr(self.py(), self.as_ptr()) }
    }

    /// For PyO3's `PyVisit`.
    pub(crate) fn as_py(&self) -> &Py<PyAny> {
        // SAFETY: both types are transparent around a pointer that owns a reference.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    pub(crate) fn is_none(&self) -> bool {
        self.bind().is_none()
    }

    /// Whether nothing else refers to the object.
    pub(crate) fn is_unique(&self) -> bool {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_REFCNT(self.as_ptr()) == 1 }
    }

    /// The name of its real type, whatever `__class__` says. Only that of a native type includes the module.
    pub(crate) fn type_name(&self) -> &[u8] {
        // SAFETY: the object keeps its type alive, and every type has a name.
        unsafe { CStr::from_ptr((*ffi::Py_TYPE(self.as_ptr())).tp_name) }.to_bytes()
    }

    pub(crate) fn attribute(&self, name: &Bound<'_, PyString>) -> Result<Self, Raised> {
        // SAFETY: both objects are alive.
        unsafe { Self::from_result(guarded::get_attribute(self.as_ptr(), name.as_ptr())) }
    }

    pub(crate) fn set_attribute(&self, name: &Bound<'_, PyString>, value: &Self) -> Result<(), Raised> {
        // SAFETY: the objects are alive.
        let status = unsafe { guarded::set_attribute(self.as_ptr(), name.as_ptr(), value.as_ptr()) };
        if status == 0 { Ok(()) } else { Err(Raised) }
    }

    #[inline]
    pub(crate) fn vectorcall(&self) -> Option<ffi::vectorcallfunc> {
        // SAFETY: by this flag a type promises that its instances have a function pointer, or null, at that offset.
        unsafe {
            let kind = ffi::Py_TYPE(self.as_ptr());
            if ffi::PyType_HasFeature(kind, ffi::Py_TPFLAGS_HAVE_VECTORCALL) == 0 {
                return None;
            }
            *self.as_ptr().byte_offset((*kind).tp_vectorcall_offset).cast()
        }
    }

    /// The items of a tuple, and none of anything else.
    #[inline]
    pub(crate) fn items(&self) -> &[Self] {
        // SAFETY: it is used as a tuple only if it is one. A tuple owns its items and never changes, and this type is
        // transparent around a pointer.
        unsafe {
            if ffi::PyTuple_Check(self.as_ptr()) == 0 {
                return &[];
            }
            let first = &raw const (*self.as_ptr().cast::<ffi::PyTupleObject>()).ob_item;
            std::slice::from_raw_parts(first.cast(), ffi::PyTuple_GET_SIZE(self.as_ptr()) as usize)
        }
    }

    /// Resumes a generator. Returns what it yields or returns, and whether it has yielded.
    #[inline]
    pub(crate) fn send(&self, value: &Self) -> Result<(Self, bool), Raised> {
        let mut result = null_mut();
        // SAFETY: both objects are alive. The result is a new reference, or null with an exception.
        unsafe {
            let status = guarded::send(self.as_ptr(), value.as_ptr(), &mut result);
            Ok((Self::from_result(result)?, status == ffi::PySendResult::PYGEN_NEXT))
        }
    }

    #[inline]
    pub(crate) fn call<const N: usize>(&self, arguments: &[&Self; N]) -> Result<Self, Raised> {
        let Some(function) = self.vectorcall() else {
            return self.call_with(&Self::tuple(arguments.iter().map(|&argument| argument.clone()))?);
        };
        let all = arguments.map(Self::as_ptr);
        // SAFETY: the objects are alive, and a call returns a new reference or raises.
        unsafe { Self::from_result(guarded::vectorcall(function, self.as_ptr(), all.as_ptr(), N, null_mut())) }
    }

    /// `arguments` is a tuple.
    pub(crate) fn call_with(&self, arguments: &Self) -> Result<Self, Raised> {
        // SAFETY: both objects are alive, and the second is a tuple.
        unsafe { Self::from_result(guarded::call_packed(self.as_ptr(), arguments.as_ptr(), null_mut())) }
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        // SAFETY: the object is alive, and is reached only with the GIL.
        unsafe { Self::from_borrowed(self.as_ptr()) }
    }
}

impl Drop for Object {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this owns a reference, and is dropped only with the GIL. Only the last one can run any code.
        unsafe { if self.is_unique() { guarded::release(self.as_ptr()) } else { ffi::Py_DECREF(self.as_ptr()) } }
    }
}

/// A result as CPython takes it from a slot.
#[inline]
pub(crate) fn into_raw(result: Result<Object, Raised>) -> *mut ffi::PyObject {
    result.map_or(null_mut(), Object::into_ptr)
}

/// The body of a `tp_traverse`, for an instance of a heap type that holds these objects.
///
/// # Safety
///
/// All but `held` must be as the collector gave them.
pub(crate) unsafe fn traverse<'a>(
    this: *mut ffi::PyObject,
    held: impl IntoIterator<Item = &'a Object>,
    visit: ffi::visitproc,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: as the caller says, and each object is alive.
    unsafe {
        for object in held {
            let status = visit(object.as_ptr(), argument);
            if status != 0 {
                return status;
            }
        }
        visit(ffi::Py_TYPE(this).cast(), argument)
    }
}
