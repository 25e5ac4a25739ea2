//! The arguments of a vectorcall.

use pyo3::prelude::*;
use pyo3::{Borrowed, ffi};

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
    #[inline]
    pub(crate) unsafe fn new(all: *const *mut ffi::PyObject, count: usize, keywords: *mut ffi::PyObject) -> Self {
        // SAFETY: CPython calls with the GIL, a tuple or null, and as many arguments as it says.
        unsafe {
            let positional = ffi::PyVectorcall_NARGS(count) as usize;
            let count = positional + if keywords.is_null() { 0 } else { ffi::PyTuple_GET_SIZE(keywords) as usize };
            let all = if count == 0 { &[] } else { std::slice::from_raw_parts(all, count) };
            Self { py: Python::assume_attached(), all, positional, keywords }
        }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.all.len()
    }

    #[inline]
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
