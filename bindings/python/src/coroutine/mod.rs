//! Tells the recorder which coroutine the thread is running.

mod asyncio;
mod modules;

use pyo3::prelude::*;
use tickline::__private::bindings;

use crate::cpython::gil::attached;

/// Called before anything that depends on the current coroutine or its step.
#[inline]
pub(crate) fn update(py: Python<'_>) {
    if modules::have_changed(py) {
        find_schedulers(py);
    }
    bindings::enter_coroutine(asyncio::current_task(py));
}

#[cold]
fn find_schedulers(py: Python<'_>) {
    attached(py, |py| {
        // A module that is still being imported is found when the next one has been.
        let _ = asyncio::find(&modules::look(py));
    });
}
