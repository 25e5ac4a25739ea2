//! Which greenlet is running.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::cpython::exception;
use crate::cpython::gil::GilCell;
use crate::cpython::object::{Object, Raised};

/// `greenlet.getcurrent`, once the program has imported it.
static GET_CURRENT: GilCell<Option<Object>> = GilCell::new(None);

pub(super) fn find(modules: &Bound<'_, PyDict>) -> PyResult<()> {
    if !is_loaded(modules.py())
        && let Some(module) = modules.get_item("greenlet._greenlet")?
    {
        let function = Object::new(&module.getattr("getcurrent")?);
        // SAFETY: it is only stored to.
        unsafe { *GET_CURRENT.get(modules.py()) = Some(function) };
    }
    Ok(())
}

#[inline]
pub(super) fn is_loaded(py: Python<'_>) -> bool {
    // SAFETY: it is let go at once.
    unsafe { GET_CURRENT.get(py) }.is_some()
}

/// The greenlet's address, unless it is its thread's main one.
pub(super) fn current(py: Python<'_>) -> Option<u64> {
    // SAFETY: it is cloned at once.
    let get_current = unsafe { GET_CURRENT.get(py) }.clone()?;
    let ask = || -> Result<_, Raised> {
        let greenlet = get_current.call(&[])?;
        let is_main = greenlet.attribute(intern!(py, "parent"))?.is_none();
        Ok((!is_main).then_some(greenlet.as_ptr().addr() as u64))
    };
    // It fails while the thread or the interpreter ends.
    exception::set_aside(py, ask).unwrap_or(None)
}
