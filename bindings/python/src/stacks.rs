//! Tells the stack sampler where the interpreter is, and what its threads are called.

use pyo3::ffi;
use pyo3::prelude::*;
use tickline::__private::bindings::{self, Interpreter};

use crate::value::Text;

/// `frame` is that of a generator which stays suspended for ever, in `function` and on `line`.
#[pyfunction]
pub(crate) fn describe_interpreter(frame: Bound<'_, PyAny>, function: String, line: u32) {
    let version = frame.py().version_info();
    // SAFETY: the thread has the GIL, and the name ends in NUL. Nothing is read through either result.
    let (state, runtime) =
        unsafe { (ffi::PyInterpreterState_Get(), libc::dlsym(libc::RTLD_DEFAULT, c"_PyRuntime".as_ptr())) };
    let interpreter = Interpreter {
        version: (version.major, version.minor),
        runtime: runtime as u64,
        state: state as u64,
        code_type: (&raw const ffi::PyCode_Type) as u64,
        function: ffi::PyEval_EvalCode as *const () as u64,
        known_frame: (frame.into_ptr() as u64, function, line),
    };
    interpreter.register();
}

#[pyfunction]
pub(crate) fn name_thread(ident: u64, native_id: u32, name: Text<'_>) {
    bindings::name_python_thread(ident, native_id, &name.get());
}

#[pyfunction]
pub(crate) fn name_own_thread(name: Text<'_>) {
    // SAFETY: the call has no condition.
    name_thread(unsafe { libc::pthread_self() } as u64, bindings::thread_id(), name);
}
