//! Tells the recorder which coroutine the thread is running: an asyncio task, a greenlet, or neither.

mod asyncio;
mod greenlet;
mod modules;

use pyo3::prelude::*;
use tickline::__private::bindings;

use crate::cpython::exception;
use crate::cpython::gil::attached;

/// Called before anything that depends on the current coroutine or its step. An exception may be set.
#[inline(always)]
pub(crate) fn update(py: Python<'_>) {
    let id = if has_greenlets(py) { greenlet_or_task(py) } else { asyncio::current_task(py) };
    bindings::enter_coroutine(id);
}

#[inline(never)]
fn greenlet_or_task(py: Python<'_>) -> u64 {
    let task = asyncio::current_task(py);
    match greenlet::current(py) {
        // An event loop may run inside a greenlet, and its tasks are still told apart.
        Some(greenlet) => (greenlet ^ task.rotate_left(24)) | bindings::OWN_STACK,
        None => task,
    }
}

/// Whether the program has imported `greenlet`, so that any call may switch to another stack.
#[inline]
pub(crate) fn has_greenlets(py: Python<'_>) -> bool {
    if modules::have_changed(py) {
        find_schedulers(py);
    }
    greenlet::is_loaded(py)
}

#[cold]
pub(crate) fn find_schedulers(py: Python<'_>) {
    exception::set_aside(py, || {
        attached(py, |py| {
            let modules = modules::look(py);
            // A module that is still being imported is found when the next one has been.
            let _ = asyncio::find(&modules);
            let _ = greenlet::find(&modules);
        });
    });
}
