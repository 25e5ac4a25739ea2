//! The native part of the Python package. It translates calls; `python/tickline` has their signatures and docstrings.
//!
//! Spans and the functions that make them are written against CPython's own API. Through PyO3's classes, making and calling
//! the objects would cost several times what recording does.

mod activation;
mod batch;
mod calls;
mod coroutine;
mod cpython;
mod device;
mod handle;
mod process;
mod request;
mod sites;
mod span;
mod stacks;
mod steps;
mod stream;
mod transfer;
mod value;
mod wrapper;

use pyo3::prelude::*;

/// The caches rely on the GIL. Where that is off, the package refuses to load this module, which would turn it on.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;
    use tickline::__private::bindings;

    #[pymodule_export]
    use crate::batch::tokens;
    #[pymodule_export]
    use crate::calls::implement;
    #[pymodule_export]
    use crate::handle::StepHandle;
    #[pymodule_export]
    use crate::process::{
        _exit, drain_often, finish_before_kill, is_wanted, kill, listen_if_in_standby, name_program, on_collection,
        program_variable, raise_signal, stand_in_for, when_started, would_record,
    };
    #[pymodule_export]
    use crate::request::{Member, Request};
    #[pymodule_export]
    use crate::stacks::{describe_interpreter, name_own_thread, name_thread};
    use crate::value::Text;
    #[pymodule_export]
    use crate::wrapper::{evaluate, step_aside_for, wrap};
    #[pymodule_export]
    use crate::{device::Device, steps::Steps, transfer::Transfer};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        bindings::stay_loaded();
        crate::coroutine::find_schedulers(module.py());
        crate::wrapper::make_types(module.py())?;
        module.add("Call", crate::wrapper::make_call_type(module.py())?)?;
        module.add("Span", crate::span::make_type(module.py())?)
    }

    /// Begins a capture, if none is running.
    #[pyfunction]
    fn start(py: Python<'_>) {
        tickline::start();
        crate::process::tell_started(py);
    }

    /// Ends the capture. It does not wait for the trace to be written; `flush` does.
    #[pyfunction]
    fn stop() {
        tickline::stop();
    }

    /// Waits, for two seconds at most, until all that was recorded and asked for is written. Returns whether it is.
    #[pyfunction]
    fn flush(py: Python<'_>) -> bool {
        py.detach(tickline::try_flush)
    }

    /// Saves the seconds around this moment as an incident, with `why` marked on it.
    #[pyfunction]
    fn snapshot(why: Text<'_>) {
        tickline::snapshot(&why.get());
    }

    /// Names this process in the trace.
    #[pyfunction]
    fn set_label(label: Text<'_>) {
        tickline::set_label(&label.get());
    }

    /// Whether a capture is running.
    #[pyfunction]
    fn is_recording() -> bool {
        bindings::is_recording()
    }

    #[pyfunction]
    fn timer_was_late(seconds: f64) {
        bindings::timer_was_late(std::time::Duration::try_from_secs_f64(seconds).unwrap_or_default());
    }

    #[pyfunction]
    fn log(message: Text<'_>) {
        bindings::log(message.get());
    }

    /// Has the report of each capture from now on show the text and, if it `spoils_requests`, withhold the serving figures.
    #[pyfunction]
    fn warn(text: Text<'_>, spoils_requests: bool) {
        bindings::warn(&text.get(), spoils_requests);
    }
}
