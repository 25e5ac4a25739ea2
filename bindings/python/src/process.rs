//! What `_process.py` needs. The stand-ins are native so that no Python code, and so no signal handler, runs inside them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{LazyLock, OnceLock};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tickline::__private::bindings::{self, Site, SiteKind, Values};
use tickline::Level;

use crate::value::{Text, with_value};

/// The signals that a server raises again, to end by them, once it has stopped gracefully.
const STOPPING: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

struct Originals {
    exit: Py<PyAny>,
    kill: Py<PyAny>,
    raise_signal: Py<PyAny>,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();
static WHEN_STARTED: OnceLock<Py<PyAny>> = OnceLock::new();

/// Has the main thread call `callback` soon after this process, or a child that it forks, begins to record or to listen.
#[pyfunction]
pub(crate) fn when_started(callback: Py<PyAny>) {
    extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
        // SAFETY: CPython makes its pending calls with the GIL.
        unsafe { Python::attach_unchecked(tell_started) };
        0
    }
    // The first span can be anywhere, such as inside a garbage collection, where Python code must not be run.
    fn ask_main_thread() {
        // SAFETY: neither call needs the GIL, and the second is made only while there is an interpreter.
        unsafe {
            if ffi::Py_IsInitialized() != 0 {
                ffi::Py_AddPendingCall(Some(on_main_thread), std::ptr::null_mut());
            }
        }
    }
    let _ = WHEN_STARTED.set(callback);
    bindings::after_drain_starts(&(ask_main_thread as fn()));
}

pub(crate) fn tell_started(py: Python<'_>) {
    let Some(Err(error)) = WHEN_STARTED.get().map(|callback| callback.call0(py)) else { return };
    if error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py) {
        // SAFETY: it only marks the signal as pending again, for the program's own code to meet.
        unsafe { ffi::PyErr_SetInterrupt() };
    } else {
        bindings::log(format_args!("could not attach to the process: {error}"));
    }
}

#[pyfunction]
pub(crate) fn stand_in_for(exit: Py<PyAny>, kill: Py<PyAny>, raise_signal: Py<PyAny>) {
    let _ = ORIGINALS.set(Originals { exit, kill, raise_signal });
}

fn originals() -> &'static Originals {
    ORIGINALS.get().expect("the package gives them before it hands out the stand-ins")
}

/// Exit to the system with specified status, without normal exit processing. Tickline first ends its capture.
#[pyfunction]
pub(crate) fn _exit(py: Python<'_>, status: c_int) -> PyResult<Py<PyAny>> {
    bindings::finish_and(|| originals().exit.call1(py, (status,)))
}

/// Send a signal to a process. If that stops this process, Tickline first ends its capture.
#[pyfunction]
#[pyo3(signature = (pid, signal, /))]
pub(crate) fn kill(pid: Bound<'_, PyAny>, signal: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    if pid.extract().is_ok_and(|pid: u32| pid == std::process::id()) {
        finish_if_stopped_by(&signal);
    }
    originals().kill.call1(pid.py(), (&pid, signal))
}

/// Send a signal to the executing process. If that stops it, Tickline first ends its capture.
#[pyfunction]
#[pyo3(signature = (signal, /))]
pub(crate) fn raise_signal(signal: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    finish_if_stopped_by(&signal);
    originals().raise_signal.call1(signal.py(), (&signal,))
}

fn finish_if_stopped_by(signal: &Bound<'_, PyAny>) {
    let Some(signal) = signal.extract().ok().filter(|signal| STOPPING.contains(signal)) else { return };
    // SAFETY: all zeros are valid for both types, and the calls only write to them.
    let is_fatal = unsafe {
        let (mut action, mut blocked): (libc::sigaction, libc::sigset_t) = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        action.sa_sigaction == libc::SIG_DFL && libc::sigismember(&blocked, signal) == 0
    };
    // The first process of a container survives a signal that it has no handler for.
    if is_fatal && std::process::id() != 1 {
        bindings::finish_and(|| {});
    }
}

/// Has these processes end their captures, and waits for that, since they are about to be killed.
#[pyfunction]
pub(crate) fn finish_before_kill(py: Python<'_>, pids: Vec<u32>) {
    py.detach(|| bindings::finish_before_kill(&pids));
}

#[pyfunction]
pub(crate) fn is_wanted() -> bool {
    bindings::is_wanted()
}

#[pyfunction]
pub(crate) fn would_record() -> bool {
    bindings::would_record()
}

#[pyfunction]
pub(crate) fn name_program(name: Text<'_>) {
    bindings::name_program(&name.get());
}

#[pyfunction]
pub(crate) fn program_variable() -> Option<(&'static str, String)> {
    bindings::program_variable()
}

#[pyfunction]
pub(crate) fn listen_if_in_standby() {
    bindings::listen_if_in_standby();
}

#[pyfunction]
pub(crate) fn drain_often() {
    bindings::drain_often();
}

/// For `gc.callbacks`.
#[pyfunction]
pub(crate) fn on_collection(phase: &str, info: &Bound<'_, PyDict>) {
    static SITE: LazyLock<&Site> =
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
