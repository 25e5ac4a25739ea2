//! Devices whose timestamps the program supplies.

use pyo3::prelude::*;
use tickline::__private::bindings;
use tickline_device::ClockPair;

use crate::span;
use crate::value::{Count, Text};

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
        if let Some(launch) = launch {
            self.0.ran(tickline_device::Launch(launch), start_ns.0, end_ns.0);
        }
    }

    /// Gives a reading of the device's clock between two of `time.monotonic_ns()`.
    fn clock(&self, before_ns: Count, device_ns: Count, after_ns: Count) {
        self.0.clock(ClockPair { before_ns: before_ns.0, device_ns: device_ns.0, after_ns: after_ns.0 });
    }
}
