//! Devices: torch's CUDA streams, and timestamps that the program supplies.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use tickline::__private::bindings;
use tickline_device::ClockPair;

use crate::request::Count;
use crate::value::Text;
use crate::{gil, span};

/// Of a torch stream, or an integer that is one already.
pub(crate) fn handle_of(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    let handle = stream.getattr_opt(intern!(stream.py(), "cuda_stream"))?;
    Ok(handle.as_ref().unwrap_or(stream).extract::<Count>()?.0 as usize)
}

/// `None` unless torch is using CUDA.
pub(crate) fn current_stream(py: Python<'_>) -> Option<usize> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let ask = |py: Python<'_>| {
        gil::call(FIND.import(py, "tickline._torch", "current_stream")?, &PyTuple::empty(py))?.extract()
    };
    gil::attached(py, |py| ask(py).ok().flatten())
}

/// A device whose timestamps the program supplies, in nanoseconds of the device's own clock. Make each once.
#[pyclass(frozen, module = "tickline")]
pub(crate) struct Device(tickline_device::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(name: Text<'_>) -> Self {
        Self(tickline_device::Device::new(&name.get()))
    }

    /// Call it in `span`, before enqueueing work. Returns what `ran` takes, or `None` if the span is not being recorded.
    #[pyo3(signature = (span, stream = 0))]
    fn launch(&self, span: &Bound<'_, PyAny>, stream: usize) -> PyResult<Option<u64>> {
        let span = std::mem::ManuallyDrop::new(bindings::into_guard(span::id_of(span)?));
        Ok(self.0.launch(&span, stream).map(|launch| launch.0))
    }

    /// Says when the work ran.
    fn ran(&self, launch: Option<u64>, start_ns: Count, end_ns: Count) {
        launch.inspect(|&launch| self.0.ran(tickline_device::Launch(launch), start_ns.0, end_ns.0));
    }

    /// Gives a reading of the device's clock between two of `time.monotonic_ns()`.
    fn clock(&self, before_ns: Count, device_ns: Count, after_ns: Count) {
        self.0.clock(ClockPair { before_ns: before_ns.0, device_ns: device_ns.0, after_ns: after_ns.0 });
    }
}
