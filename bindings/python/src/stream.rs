//! Finds the CUDA stream that a device span is timed on.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::cpython::{gil, guarded};
use crate::value::Count;

/// Of a torch stream, or an integer that is one already.
pub(crate) fn handle_of(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    let handle = stream.getattr_opt(intern!(stream.py(), "cuda_stream"))?;
    Ok(handle.as_ref().unwrap_or(stream).extract::<Count>()?.0 as usize)
}

/// `None` unless torch is using CUDA.
pub(crate) fn current(py: Python<'_>) -> Option<usize> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let ask = |py: Python<'_>| {
        guarded::call(FIND.import(py, "tickline._torch", "current_stream")?, &PyTuple::empty(py))?.extract()
    };
    gil::attached(py, |py| ask(py).ok().flatten())
}
