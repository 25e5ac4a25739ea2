//! Ends a call's span when the asyncio future or task that it has returned is done.

use foldhash::HashMap;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};

use super::timing::{self, Outcome, Timing};
use crate::cpython::exception;
use crate::cpython::gil::{GilCell, attached};
use crate::cpython::object::{Object, Raised};

/// A function may return one long-lived task again and again. Past so many, its spans count as cancelled.
const MAX_SPANS_PER_FUTURE: usize = 1024;

/// By a future's address, how many spans wait for it.
static WAITING: GilCell<Option<HashMap<usize, usize>>> = GilCell::new(None);

/// By the attribute that asyncio itself goes by.
pub(super) fn is_future(value: &Object) -> bool {
    let py = value.py();
    let kind = Object::new(&value.bind().get_type());
    exception::set_aside(py, || kind.attribute(intern!(py, "_asyncio_future_blocking")).is_ok())
}

pub(super) fn end_when_done(future: &Object, timing: Timing) -> Result<(), Raised> {
    let py = future.py();
    let timing = timing.detach();
    let watch = || {
        if ask(future, intern!(py, "done"))? {
            return timing.end(py, &outcome(future)?);
        }
        if let Some(callback) = DoneCallback::register(future, timing) {
            future.attribute(intern!(py, "add_done_callback"))?.call(&[&callback])?;
        }
        Ok(())
    };
    // Something that only resembles a future costs its span, and nothing else.
    watch().or_else(|raised| exception::catch::<PyException>(py, raised))
}

fn ask(future: &Object, method: &Bound<'_, pyo3::types::PyString>) -> Result<bool, Raised> {
    Ok(future.attribute(method)?.call(&[])?.bind().is_truthy().unwrap_or(false))
}

/// Calling `result` or `exception` would silence asyncio's warning that an exception was never retrieved.
fn outcome(future: &Object) -> Result<Outcome, Raised> {
    let py = future.py();
    if ask(future, intern!(py, "cancelled"))? {
        return timing::cancelled(py);
    }
    let exception = future.attribute(intern!(py, "_exception"))?;
    Ok(if exception.is_none() { Ok(future.attribute(intern!(py, "_result"))?) } else { Err(exception) })
}

#[pyclass(module = "tickline._native")]
struct DoneCallback {
    /// Its key in `WAITING`.
    future: usize,
    timing: Option<Timing>,
}

impl DoneCallback {
    /// `None` if too many spans wait for the future already.
    fn register(future: &Object, timing: Timing) -> Option<Object> {
        let address = future.as_ptr().addr();
        attached(future.py(), |py| {
            // SAFETY: no Python code runs while the count is changed.
            let waiting = unsafe { WAITING.get(py) }.get_or_insert_default().entry(address).or_default();
            if *waiting >= MAX_SPANS_PER_FUTURE {
                return None;
            }
            *waiting += 1;
            let callback = Bound::new(py, Self { future: address, timing: Some(timing) }).ok()?;
            Some(Object::new(&callback))
        })
    }
}

#[pymethods]
impl DoneCallback {
    fn __call__(this: &Bound<'_, Self>, future: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = this.py();
        let Some(timing) = this.borrow_mut().timing.take() else { return Ok(()) };
        outcome(&Object::new(future))
            .and_then(|outcome| timing.end(py, &outcome))
            .or_else(|raised| exception::catch::<PyException>(py, raised))
            .map_err(|Raised| PyErr::fetch(py))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for object in self.timing.iter().flat_map(Timing::held).flatten() {
            visit.call(object.as_py())?;
        }
        Ok(())
    }
}

impl Drop for DoneCallback {
    fn drop(&mut self) {
        // SAFETY: Python objects are freed with the GIL, and no Python code runs while the count is changed.
        let waiting = unsafe { WAITING.get(Python::assume_attached()) }.get_or_insert_default();
        match waiting.get_mut(&self.future) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                waiting.remove(&self.future);
            }
        }
    }
}
