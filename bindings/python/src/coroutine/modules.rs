//! Finds the modules that the program has imported, without importing them.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::cpython::gil::GilCell;

/// `sys.modules`, which is leaked, and its size at the last look.
static SEEN: GilCell<Option<(*mut ffi::PyObject, isize)>> = GilCell::new(None);

/// Whether a module may have been imported since the last `look`.
#[inline]
pub(super) fn have_changed(py: Python<'_>) -> bool {
    // SAFETY: no Python code runs meanwhile, and the dictionary is never freed.
    unsafe { SEEN.get(py).is_none_or(|(modules, size)| dictionary_size(modules) != size) }
}

pub(super) fn look(py: Python<'_>) -> Bound<'_, PyDict> {
    // SAFETY: the interpreter's table of modules is a dictionary, and the static is let go at once.
    unsafe {
        let modules = match *SEEN.get(py) {
            Some((modules, _)) => modules,
            None => ffi::Py_NewRef(ffi::PyImport_GetModuleDict()),
        };
        *SEEN.get(py) = Some((modules, dictionary_size(modules)));
        Bound::from_borrowed_ptr(py, modules).cast_into_unchecked()
    }
}

/// # Safety
///
/// It must be a live dictionary.
#[inline]
pub(super) unsafe fn dictionary_size(dictionary: *mut ffi::PyObject) -> isize {
    // SAFETY: as the caller says.
    unsafe { (*dictionary.cast::<ffi::PyDictObject>()).ma_used }
}
