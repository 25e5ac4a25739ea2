//! What relies on holding the GIL.

use std::cell::UnsafeCell;

use pyo3::prelude::*;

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
    #[inline]
    pub(crate) unsafe fn get<'a>(&'a self, _: Python<'a>) -> &'a mut T {
        // SAFETY: the caller has the GIL, and keeps it.
        unsafe { &mut *self.0.get() }
    }
}

/// Tells PyO3 of the GIL that CPython has called with, for work that may drop its objects. `Python::attach` would panic while
/// the interpreter ends.
pub(crate) fn attached<T>(_: Python<'_>, work: impl for<'py> FnOnce(Python<'py>) -> T) -> T {
    // SAFETY: this thread has the GIL already.
    unsafe { Python::attach_unchecked(work) }
}
