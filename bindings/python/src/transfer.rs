//! Messages between processes.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use tickline::__private::bindings::ANYTHING;
use tickline::Stage;

use crate::activation::{self, Leg, Role};
use crate::span;
use crate::value::Count;

/// One message from one process to another. The sender makes it without a token and puts its `token` into the message. The
/// receiver makes it from that.
#[pyclass(frozen, module = "tickline")]
pub(crate) struct Transfer(tickline::Transfer);

impl Transfer {
    fn leg<'py>(&self, py: Python<'py>, leg: Leg) -> PyResult<Bound<'py, PyAny>> {
        span::make(py, &ANYTHING, Role::Transfer(self.0, leg), |_| {})
    }
}

#[pymethods]
impl Transfer {
    #[new]
    #[pyo3(signature = (token = None, /))]
    fn new(token: Option<Count>) -> Self {
        Self(token.map_or_else(tickline::Transfer::new, |token| tickline::Transfer::from_token(token.0)))
    }

    /// An integer of 64 bits.
    #[getter]
    fn token(&self) -> u64 {
        self.0.token()
    }

    /// A span around `compute`, `device_to_host`, `serialize`, `deserialize` or `host_to_device`.
    fn stage<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let stage = match name {
            "compute" => Stage::Compute,
            "device_to_host" => Stage::DeviceToHost,
            "serialize" => Stage::Serialize,
            "deserialize" => Stage::Deserialize,
            "host_to_device" => Stage::HostToDevice,
            _ => {
                return Err(PyValueError::new_err(
                    "the stages are compute, device_to_host, serialize, deserialize and host_to_device",
                ));
            }
        };
        self.leg(py, Leg::Stage(stage))
    }

    /// A span around writing the message, with the size of the data and of what is written.
    fn send<'py>(&self, py: Python<'py>, raw_bytes: Count, wire_bytes: Count) -> PyResult<Bound<'py, PyAny>> {
        self.leg(py, Leg::Send(raw_bytes.0, wire_bytes.0))
    }

    /// A span to enter as soon as the message has been read.
    fn receive<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.leg(py, Leg::Receive)
    }

    /// The receiver is about to write an acknowledgement.
    fn reply(&self, py: Python<'_>) {
        activation::before_begin(py);
        self.0.reply();
    }

    /// The sender has read the acknowledgement.
    fn acknowledged(&self, py: Python<'_>) {
        activation::before_begin(py);
        self.0.acknowledged();
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (u64,)) {
        (py.get_type::<Self>(), (self.token(),))
    }
}
