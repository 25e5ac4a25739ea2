//! Which asyncio task is running.

use std::ptr::{NonNull, null_mut};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PySet, PyTuple};
use tickline::__private::bindings;

use super::modules::dictionary_size;
use crate::cpython::gil::{GilCell, attached};
use crate::cpython::{exception, guarded};

/// All the objects are leaked.
#[derive(Clone, Copy)]
struct Asyncio {
    /// By loop, the task that it is running. From Python 3.14 on there is no such table.
    tasks: Option<NonNull<ffi::PyObject>>,
    running_loop: *mut ffi::PyObject,
    current_task: *mut ffi::PyObject,
}

static ASYNCIO: GilCell<Option<Asyncio>> = GilCell::new(None);
/// A thread, with the addresses of the loop and the task that it was last seen to run.
static LAST: GilCell<(usize, [*mut ffi::PyObject; 2])> = GilCell::new((0, [null_mut(); 2]));

fn get(py: Python<'_>) -> Option<Asyncio> {
    // SAFETY: it is copied at once.
    unsafe { *ASYNCIO.get(py) }
}

pub(super) fn find(modules: &Bound<'_, PyDict>) -> PyResult<()> {
    if get(modules.py()).is_some() {
        return Ok(());
    }
    let Some(module) = modules.get_item("_asyncio")? else { return Ok(()) };
    let tasks = module.getattr_opt("_current_tasks")?.filter(|tasks| tasks.is_instance_of::<PyDict>());
    let current_task = match &tasks {
        Some(tasks) => tasks.getattr("get")?,
        None => module.getattr("current_task")?,
    };
    let asyncio = Asyncio {
        running_loop: module.getattr("_get_running_loop")?.into_ptr(),
        current_task: current_task.into_ptr(),
        tasks: tasks.and_then(|tasks| NonNull::new(tasks.into_ptr())),
    };
    // SAFETY: it is only stored to.
    unsafe { *ASYNCIO.get(modules.py()) = Some(asyncio) };
    Ok(())
}

/// The task's address, or 0 outside any.
#[inline]
pub(super) fn current_task(py: Python<'_>) -> u64 {
    match get(py) {
        None => 0,
        Some(Asyncio { tasks: None, .. }) => ask_quietly(py),
        // SAFETY: the dictionary is never freed.
        Some(Asyncio { tasks: Some(tasks), .. }) if unsafe { dictionary_size(tasks.as_ptr()) } == 0 => 0,
        Some(Asyncio { tasks: Some(tasks), .. }) => running_task(py, tasks),
    }
}

#[inline(never)]
fn running_task(py: Python<'_>, tasks: NonNull<ffi::PyObject>) -> u64 {
    // SAFETY: it is copied at once.
    let (thread, last) = unsafe { *LAST.get(py) };
    // Asking for the running loop is a system call up to Python 3.11.
    if thread == bindings::thread() {
        let (mut position, mut running, mut task) = (0, null_mut(), null_mut());
        // SAFETY: it is a dictionary, nothing changes it meanwhile, and the borrowed items are only compared.
        while unsafe { ffi::PyDict_Next(tasks.as_ptr(), &mut position, &mut running, &mut task) } != 0 {
            if last == [running, task] {
                return task.addr() as u64;
            }
        }
    }
    ask_quietly(py)
}

#[inline(never)]
fn ask_quietly(py: Python<'_>) -> u64 {
    exception::set_aside(py, || attached(py, |py| ask(py).unwrap_or(0)))
}

fn ask(py: Python<'_>) -> PyResult<u64> {
    let Some(asyncio) = get(py) else { return Ok(0) };
    // SAFETY: both are never freed.
    let (running_loop, current_task) =
        unsafe { (Borrowed::from_ptr(py, asyncio.running_loop), Borrowed::from_ptr(py, asyncio.current_task)) };
    let running = running_loop.call0()?;
    if running.is_none() {
        return Ok(0);
    }
    // A loop that cannot be watched still has tasks to tell apart.
    let _ = watch(&running);
    let task = current_task.call1((&running,))?;
    if task.is_none() {
        return Ok(0);
    }
    // SAFETY: it is only stored to.
    unsafe { *LAST.get(py) = (bindings::thread(), [running.as_ptr(), task.as_ptr()]) };
    Ok(task.as_ptr().addr() as u64)
}

/// Gives a loop the timer that shows when it is blocked, unless it has one.
fn watch(running: &Bound<'_, PyAny>) -> PyResult<()> {
    static WATCHED: PyOnceLock<Py<PySet>> = PyOnceLock::new();
    static WATCH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    const MODULE: &str = "tickline._event_loop";
    let py = running.py();
    if bindings::is_recording() && !WATCHED.import(py, MODULE, "watched")?.contains(running.as_ptr().addr())? {
        guarded::call(WATCH.import(py, MODULE, "watch")?, &PyTuple::new(py, [running])?)?;
    }
    Ok(())
}
