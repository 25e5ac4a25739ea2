//! Which asyncio task is running.

use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tickline::__private::bindings;

use crate::gil::{GilCell, attached};

/// All the objects are leaked.
#[derive(Clone, Copy)]
struct Asyncio {
    /// By loop, the task that it is running. From Python 3.14 on there is no such table.
    tasks: Option<*mut ffi::PyObject>,
    running_loop: *mut ffi::PyObject,
    current_task: *mut ffi::PyObject,
}

#[derive(Clone, Copy)]
struct State {
    /// It is not imported for a program that has no use for it.
    asyncio: Option<Asyncio>,
    /// `sys.modules`, and its size when `asyncio` was last looked for.
    modules: (*mut ffi::PyObject, isize),
    /// A thread, with the addresses of the loop and the task that it was last seen to run.
    last: (usize, [*mut ffi::PyObject; 2]),
}

static STATE: GilCell<State> =
    GilCell::new(State { asyncio: None, modules: (null_mut(), 0), last: (0, [null_mut(); 2]) });

/// Called before anything that depends on the current task or its step.
#[inline(always)]
pub(crate) fn join(py: Python<'_>) {
    // SAFETY: nothing runs meanwhile, and both pointers are to dictionaries that are kept alive.
    let is_outside = unsafe {
        match STATE.get(py) {
            State { asyncio: Some(asyncio), .. } => asyncio.tasks.is_some_and(|tasks| size(tasks) == 0),
            State { modules: (modules, known), .. } => !modules.is_null() && size(*modules) == *known,
        }
    };
    bindings::enter_coroutine(if is_outside { 0 } else { current_task(py) });
}

/// # Safety
///
/// It must be a dictionary.
#[inline(always)]
unsafe fn size(dictionary: *mut ffi::PyObject) -> isize {
    // SAFETY: as the caller says.
    unsafe { ffi::PyDict_Size(dictionary) }
}

#[inline(never)]
fn current_task(py: Python<'_>) -> u64 {
    // SAFETY: it is copied at once.
    let mut state = unsafe { *STATE.get(py) };
    // Asking for the running loop is a system call up to Python 3.11.
    if let Some(tasks) = state.asyncio.and_then(|asyncio| asyncio.tasks).filter(|_| state.last.0 == bindings::thread())
    {
        let (mut position, mut running, mut task) = (0, null_mut(), null_mut());
        // SAFETY: it is a dictionary, nothing changes it meanwhile, and the borrowed items are only compared.
        while unsafe { ffi::PyDict_Next(tasks, &mut position, &mut running, &mut task) } != 0 {
            if state.last.1 == [running, task] {
                return task.addr() as u64;
            }
        }
    }
    let task = attached(py, |py| ask(py, &mut state).ok().flatten());
    // SAFETY: it is only stored to.
    unsafe { *STATE.get(py) = state };
    task.unwrap_or(0)
}

fn ask(py: Python<'_>, state: &mut State) -> PyResult<Option<u64>> {
    if state.asyncio.is_none() {
        // SAFETY: the interpreter has a dictionary of modules.
        let modules: Bound<'_, PyDict> =
            unsafe { Bound::from_borrowed_ptr(py, ffi::PyImport_GetModuleDict()) }.cast_into()?;
        state.modules = (modules.clone().into_ptr(), modules.len() as isize);
        let Some(module) = modules.get_item("_asyncio")? else { return Ok(None) };
        let tasks = module.getattr_opt("_current_tasks")?.filter(|tasks| tasks.is_instance_of::<PyDict>());
        state.asyncio = Some(Asyncio {
            running_loop: module.getattr("_get_running_loop")?.into_ptr(),
            current_task: tasks
                .as_ref()
                .map_or_else(|| module.getattr("current_task"), |it| it.getattr("get"))?
                .into_ptr(),
            tasks: tasks.map(Bound::into_ptr),
        });
    }
    let Some(asyncio) = state.asyncio else { return Ok(None) };
    // SAFETY: both were leaked above.
    let [running_loop, current_task] =
        [asyncio.running_loop, asyncio.current_task].map(|it| unsafe { Borrowed::from_ptr(py, it) });
    let running = running_loop.call0()?;
    if running.is_none() {
        return Ok(None);
    }
    let task = current_task.call1((&running,))?;
    state.last = (bindings::thread(), [running.as_ptr(), task.as_ptr()]);
    Ok((!task.is_none()).then(|| task.as_ptr().addr() as u64))
}
