//! The native part of the Python package. It translates calls; `python/tickline` has their signatures and docstrings.
//!
//! Spans and the functions that make them are written against CPython's own API. Through PyO3's classes, making and calling
//! the objects would cost several times what recording does.

mod activation;
mod calls;
mod coroutine;
mod cpython;
mod device;
mod handle;
mod request;
mod sites;
mod span;
mod stream;
mod transfer;
mod value;
mod wrapper;

use pyo3::prelude::*;

/// The caches rely on the GIL. Where that is off, the package refuses to load this module, which would turn it on.
#[pymodule(gil_used = true)]
mod _native {
    use std::cell::Cell;
    use std::ffi::OsString;
    use std::sync::LazyLock;

    use pyo3::prelude::*;
    use pyo3::types::PyDict;
    use tickline::__private::bindings::{self, Values};
    use tickline::__private::bindings::{Site as Place, SiteKind};
    use tickline::Level;

    #[pymodule_export]
    use crate::calls::implement;
    #[pymodule_export]
    use crate::handle::StepHandle;
    #[pymodule_export]
    use crate::request::{Member, Request};
    use crate::value::{Text, with_value};
    #[pymodule_export]
    use crate::wrapper::{step_aside_for, wrap};
    #[pymodule_export]
    use crate::{device::Device, transfer::Transfer};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        crate::coroutine::find_schedulers(module.py());
        crate::wrapper::make_types(module.py())?;
        module.add("Span", crate::span::make_type(module.py())?)
    }

    /// Begins a capture, if none is running.
    #[pyfunction]
    fn start() {
        tickline::start();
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
    fn would_record() -> bool {
        bindings::would_record()
    }

    #[pyfunction]
    fn log(message: Text<'_>) {
        bindings::log(message.get());
    }

    #[pyfunction]
    fn name_program(name: Text<'_>) {
        bindings::name_program(&name.get());
    }

    #[pyfunction]
    fn finish() {
        bindings::finish_and(|| {});
    }

    /// For `gc.callbacks`.
    #[pyfunction]
    fn on_collection(phase: &str, info: &Bound<'_, PyDict>) {
        static SITE: LazyLock<&Place> =
            LazyLock::new(|| bindings::site(SiteKind::Span, Some("gc"), "Python", Level::Normal, ("", 0), &[]));
        thread_local!(static OPEN: Cell<u64> = const { Cell::new(0) });

        // A collection must not be the first use: the program may yet set the variables.
        if phase == "start" && bindings::is_in_use() {
            return OPEN.set(crate::activation::begin(info.py(), &SITE, Values::NONE));
        }
        if let span @ 1.. = OPEN.take() {
            for key in ["generation", "collected"] {
                if let Ok(Some(count)) = info.get_item(key) {
                    with_value(&count, |count| bindings::record(span, key, count));
                }
            }
            bindings::end(span);
        }
    }

    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tickline_cli::run(arguments))
    }
}
