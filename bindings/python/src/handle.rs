//! How other threads and tasks join a step.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tickline::EnteredStep;

use crate::coroutine;

thread_local! {
    /// Each with the address of its handle. Any number of threads and tasks may be inside one handle.
    static JOINED: RefCell<Vec<(usize, EnteredStep)>> = const { RefCell::new(Vec::new()) };
}

/// Joins a step inside `with`.
#[pyclass(frozen, module = "tickline")]
pub(crate) struct StepHandle(pub(crate) Option<tickline::StepHandle>);

#[pymethods]
impl StepHandle {
    fn __enter__(&self, py: Python<'_>) {
        if let Some(step) = self.0 {
            coroutine::update(py);
            JOINED.with_borrow_mut(|joined| joined.push((std::ptr::from_ref(self).addr(), step.enter())));
        }
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        if self.0.is_some() {
            coroutine::update(py);
            let is_own = |(handle, _): &(usize, _)| *handle == std::ptr::from_ref(self).addr();
            JOINED.with_borrow_mut(|joined| {
                if let Some(index) = joined.iter().rposition(is_own) {
                    drop(joined.remove(index));
                }
            });
        }
    }
}
