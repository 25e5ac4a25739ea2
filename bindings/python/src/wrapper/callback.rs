//! Calls the Python code of a hook.

use pyo3::exceptions::{PyException, PyRecursionError, PyTypeError};
use pyo3::prelude::*;

use crate::cpython::exception::{self, Exception};
use crate::cpython::gil::GilCell;
use crate::cpython::object::{Object, Raised};

/// The `set_eval_frame` of `torch.compile`, once the program has imported torch.
static SET_FRAME_COMPILER: GilCell<Option<Object>> = GilCell::new(None);

/// `None` if it returns `None`, or if the program is too near the recursion limit for it to run.
///
/// Callbacks report their own faults, so what else they raise is the program's, such as a `KeyboardInterrupt`.
#[inline]
pub(super) fn call<const N: usize>(callback: &Object, arguments: &[&Object; N]) -> Result<Option<Object>, Raised> {
    match callback.call(arguments) {
        Ok(result) => Ok((!result.is_none()).then_some(result)),
        Err(raised) => {
            exception::catch::<PyRecursionError>(callback.py(), raised)?;
            Ok(None)
        }
    }
}

/// Hands what a hook has raised to `fail`, unless it is meant for the program, as a `KeyboardInterrupt` is.
#[cold]
pub(super) fn report(fail: &Object, raised: Raised) -> Result<(), Raised> {
    let exception = Exception::take(fail.py(), raised);
    if !exception.value.bind().is_instance_of::<PyException>() {
        return Err(exception.restore());
    }
    call(fail, &[&exception.value]).map(drop)
}

/// For a mark that is not as `_wrapping.py` describes it.
#[cold]
pub(super) fn malformed(py: Python<'_>) -> Raised {
    exception::raise::<PyTypeError>(py, c"a mark has the wrong form")
}

/// Whether `torch.compile` would compile a callback, as it does every frame that begins inside a compiled function.
pub(super) fn would_be_compiled(py: Python<'_>) -> Result<bool, Raised> {
    // SAFETY: it is cloned at once.
    let Some(set_compiler) = unsafe { SET_FRAME_COMPILER.get(py) }.clone() else { return Ok(false) };
    let Some(compiler) = call(&set_compiler, &[&Object::none(py)])? else { return Ok(false) };
    set_compiler.call(&[&compiler])?;
    Ok(true)
}

/// Makes hooks that run Python code step aside while this function has a compiler set.
#[pyfunction]
pub(crate) fn step_aside_for(set_eval_frame: &Bound<'_, PyAny>) {
    // SAFETY: the earlier value is dropped only once the static has been let go.
    let earlier = unsafe { SET_FRAME_COMPILER.get(set_eval_frame.py()) }.replace(Object::new(set_eval_frame));
    drop(earlier);
}
