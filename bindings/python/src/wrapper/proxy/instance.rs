//! The memory of a proxy.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use pyo3::ffi;

use super::kind::Kind;
use crate::cpython::object::{self, Object, Raised};
use crate::cpython::types::Member;
use crate::wrapper::recursion;
use crate::wrapper::timing::{Plan, Timing, Track};

#[repr(C)]
pub(super) struct Instance {
    base: ffi::PyObject,
    weak_references: *mut ffi::PyObject,
    proxy: Proxy,
}

pub(super) const OFFSETS: &[Member] = &[Member::Special(c"__weaklistoffset__", offset_of!(Instance, weak_references))];

pub(super) struct Proxy {
    pub(super) real: Object,
    pub(super) kind: Kind,
    pub(super) role: Role,
}

pub(super) enum Role {
    /// It times its own object. The cell is empty once that has ended, and while it runs.
    Timed(Cell<Option<Progress>>),
    /// Its object resumes that of another proxy, the `owner`, which does the timing.
    Resumes { owner: Object, by: Method },
}

/// The owner's method that has made an awaitable.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// A coroutine's `__await__`.
    Await,
    /// An async generator's `__anext__` or `asend`.
    Send,
    /// Its `athrow` or `aclose`.
    Interrupt,
}

pub(crate) enum Progress {
    Planned(Plan, Track),
    Begun(Timing),
}

impl Proxy {
    /// # Safety
    ///
    /// `kind` must be a type of `Instance`s.
    pub(super) unsafe fn into_object(self, kind: *mut ffi::PyTypeObject) -> Result<Object, Raised> {
        // SAFETY: the new object is a zeroed `Instance`, and no code sees it before its fields are written.
        unsafe {
            let object = Object::from_result(ffi::PyType_GenericAlloc(kind, 0))?;
            (&raw mut (*object.as_ptr().cast::<Instance>()).proxy).write(self);
            Ok(object)
        }
    }

    /// # Safety
    ///
    /// It must be an `Instance` that outlives the result.
    pub(super) unsafe fn of<'a>(this: *mut ffi::PyObject) -> &'a Self {
        // SAFETY: as the caller says.
        unsafe { &(*this.cast::<Instance>()).proxy }
    }

    /// The proxy that does the timing, with its progress.
    pub(super) fn timed(&self) -> (&Self, &Cell<Option<Progress>>) {
        match &self.role {
            Role::Timed(progress) => (self, progress),
            // SAFETY: an owner is a proxy, and this one keeps it alive.
            Role::Resumes { owner, .. } => unsafe { Self::of(owner.as_ptr()) }.timed(),
        }
    }
}

/// There is no `tp_clear`: a cycle through a proxy also runs through something that has one, or through a generator's frame.
pub(super) unsafe extern "C" fn traverse(
    this: *mut ffi::PyObject,
    visit: ffi::visitproc,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the collector calls with an `Instance`, and runs no Python code meanwhile, so the cell does not change.
    unsafe {
        let proxy = Proxy::of(this);
        let held = match &proxy.role {
            Role::Resumes { owner, .. } => [Some(owner), None, None],
            Role::Timed(progress) => match &*progress.as_ptr() {
                Some(Progress::Planned(plan, _)) => plan.held(),
                Some(Progress::Begun(timing)) => timing.held(),
                None => [None; 3],
            },
        };
        object::traverse(this, held.into_iter().flatten().chain([&proxy.real]), visit, argument)
    }
}

pub(super) unsafe extern "C" fn free(this: *mut ffi::PyObject) {
    // SAFETY: CPython calls with the GIL, for an `Instance` that nothing refers to. Its finalizer may make a new reference.
    unsafe {
        if ffi::PyObject_CallFinalizerFromDealloc(this) != 0 {
            return;
        }
        let kind = ffi::Py_TYPE(this);
        ffi::PyObject_GC_UnTrack(this.cast());
        ffi::PyObject_ClearWeakRefs(this);
        let proxy = (&raw const (*this.cast::<Instance>()).proxy).read();
        ffi::PyObject_GC_Del(this.cast());
        ffi::Py_DECREF(kind.cast());
        // Each of a long chain of generators frees the next.
        recursion::descend_regardless(pyo3::Python::assume_attached(), || drop(proxy));
    }
}
