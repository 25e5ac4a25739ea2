//! What `profile_span` is made of. The span of a generator or a coroutine is drawn on a lane, as a future's is.

use pyo3::exceptions::PyGeneratorExit;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};
use tickline::__private::bindings::{self, FutureSpan, SiteKind};

use crate::cpython::guarded;
use crate::value::Text;
use crate::{activation, coroutine, function, sites};

/// A decorated function.
#[pyclass(frozen, module = "tickline._native")]
pub(crate) struct Site(&'static tickline::__private::bindings::Site);

#[pymethods]
impl Site {
    #[new]
    fn new(name: Text<'_>, domain: Text<'_>, level: &str, file: Text<'_>, line: u32) -> PyResult<Self> {
        let level = sites::level(level)?;
        Ok(Self(bindings::site(SiteKind::Span, Some(&name.get()), &domain.get(), level, (&file.get(), line), &[])))
    }

    /// With a `driver`, that is called in the function's place and makes the span.
    #[pyo3(signature = (function, driver = None))]
    fn wrap<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        driver: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        function::make(function::profiled, driver.unwrap_or(function), function, driver.is_none().then_some(self.0))
    }

    fn lane(&self, py: Python<'_>) -> Lane {
        Lane(self.0.is_open().then(|| (activation::before_begin(py), bindings::begin_resumable(self.0)).1))
    }
}

/// One run of a generator or a coroutine, which ends with its `with`.
#[pyclass(module = "tickline._native")]
pub(crate) struct Lane(Option<FutureSpan>);

#[pymethods]
impl Lane {
    /// Something to await or to yield from in the place of `steps`.
    fn drive<'py>(this: Bound<'py, Self>, steps: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        if this.borrow().0.is_none() {
            return Ok(steps);
        }
        Ok(Bound::new(this.py(), Driven { lane: this.unbind(), steps: steps.unbind() })?.into_any())
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &mut self,
        kind: Option<&Bound<'_, PyType>>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let Some(span) = self.0.take() else { return Ok(()) };
        if let Some(kind) = kind {
            if kind.is_subclass_of::<PyGeneratorExit>()? || kind.name()? == "CancelledError" {
                return Ok(());
            }
            // SAFETY: the caller keeps it alive.
            span.record(crate::value::EXCEPTION, unsafe { crate::value::exception(kind.as_ptr()) });
        }
        span.complete();
        Ok(())
    }
}

/// Lends the thread to a lane for each resumption.
#[pyclass(frozen, module = "tickline._native")]
pub(crate) struct Driven {
    lane: Py<Lane>,
    steps: Py<PyAny>,
}

impl Driven {
    fn resume<'py>(
        &self,
        method: &Bound<'py, PyString>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, method) = (method.py(), self.steps.bind(method.py()).getattr(method)?);
        let Some(mut span) = self.lane.borrow_mut(py).0.take() else { return guarded::call(&method, arguments) };
        coroutine::update(py);
        let result = span.resume(|| guarded::call(&method, arguments));
        self.lane.borrow_mut(py).0 = Some(span);
        result
    }
}

#[pymethods]
impl Driven {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.send(&py.None().into_bound(py))
    }

    fn send<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.resume(intern!(value.py(), "send"), &PyTuple::new(value.py(), [value])?)
    }

    #[pyo3(signature = (*exception))]
    fn throw<'py>(&self, exception: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.resume(intern!(exception.py(), "throw"), exception)
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.resume(intern!(py, "close"), &PyTuple::empty(py))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.steps)
    }
}
