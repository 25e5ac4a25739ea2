//! Finds the CUDA stream that a device span is timed on.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::cpython::{gil, guarded};
use crate::value::Count;

#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub(crate) handle: usize,
    /// Every device's default stream has the same handle.
    pub(crate) device: Option<i32>,
}

/// Of a torch stream, or an integer that is a handle.
pub(crate) fn of(stream: &Bound<'_, PyAny>) -> PyResult<Stream> {
    let handle = stream.getattr_opt(intern!(stream.py(), "cuda_stream"))?;
    let device = stream.getattr_opt(intern!(stream.py(), "device_index"))?.and_then(|index| index.extract().ok());
    Ok(Stream { handle: handle.as_ref().unwrap_or(stream).extract::<Count>()?.0 as usize, device })
}

/// `None` unless torch is using CUDA.
pub(crate) fn current(py: Python<'_>) -> Option<Stream> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let ask = |py: Python<'_>| -> PyResult<Option<(usize, i32)>> {
        guarded::call(FIND.import(py, "tickline._torch", "current_stream")?, &PyTuple::empty(py))?.extract()
    };
    let (handle, device) = gil::attached(py, |py| ask(py).ok().flatten())?;
    Some(Stream { handle, device: Some(device) })
}
