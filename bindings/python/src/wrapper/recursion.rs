//! Lets marked code recurse as deeply as bare code does.
//!
//! From Python 3.11 on, a call from one Python function to another takes no C stack. One through a wrapper does, and it
//! also counts against limits that the bare call is free of.

use pyo3::exceptions::PyRecursionError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::segment;
use crate::coroutine;
use crate::cpython::exception;
use crate::cpython::gil::GilCell;
use crate::cpython::object::Raised;

/// So many nested calls take a few kilobytes, which any stack can spare.
const UNCHECKED_DEPTH: usize = 16;

/// The marked calls that are under way in all threads together. That is cheaper to count than each thread's, and no fewer.
static DEPTH: GilCell<usize> = GilCell::new(0);

/// What CPython counts for a marked call, and would not for the bare one.
#[derive(Clone, Copy, Default)]
pub(super) struct Overhead {
    /// Calls of native methods.
    pub(super) methods: usize,
    /// It enters the interpreter's loop anew.
    pub(super) enters_interpreter: bool,
}

impl Overhead {
    /// In the units of `Py_EnterRecursiveCall`.
    fn units(self, py: Python<'_>) -> usize {
        static MINOR_VERSION: PyOnceLock<u8> = PyOnceLock::new();
        match MINOR_VERSION.get_or_init(py, || py.version_info().minor) {
            ..=11 => self.methods,
            12 | 13 => self.methods + 2 * usize::from(self.enters_interpreter),
            _ => 0,
        }
    }
}

/// Runs `work`, which may call marked code again. Raises `RecursionError` if the stack is nearly full and cannot grow.
#[inline]
pub(super) fn descend<T>(
    py: Python<'_>,
    overhead: impl FnOnce() -> Overhead,
    work: impl FnOnce() -> Result<T, Raised>,
) -> Result<T, Raised> {
    // SAFETY: it is let go at once.
    let depth = unsafe {
        *DEPTH.get(py) += 1;
        *DEPTH.get(py)
    };
    let result = if depth <= UNCHECKED_DEPTH { work() } else { descend_far(py, overhead(), work) };
    // SAFETY: it is let go at once.
    unsafe { *DEPTH.get(py) -= 1 };
    result
}

/// The same, for work that cannot raise, and so runs even on a stack that is nearly full.
pub(super) fn descend_regardless(py: Python<'_>, work: impl FnOnce()) {
    let mut work = Some(work);
    let mut run = || {
        if let Some(work) = work.take() {
            work();
        }
    };
    exception::set_aside(py, || {
        let tried = descend(py, Overhead::default, || {
            run();
            Ok(())
        });
        if tried.is_err() {
            exception::set_aside(py, run);
        }
    });
}

#[inline(never)]
fn descend_far<T>(py: Python<'_>, overhead: Overhead, work: impl FnOnce() -> Result<T, Raised>) -> Result<T, Raised> {
    let units = overhead.units(py);
    if units == 0 {
        return with_enough_stack(py, work);
    }
    for _ in 0..units {
        // SAFETY: the thread has the GIL, and takes the unit again below.
        unsafe { ffi::Py_LeaveRecursiveCall() };
    }
    let result = with_enough_stack(py, work);
    exception::set_aside(py, || {
        for _ in 0..units {
            // SAFETY: the thread has the GIL.
            unsafe { ffi::Py_EnterRecursiveCall(c"".as_ptr()) };
        }
    });
    result
}

fn with_enough_stack<T>(py: Python<'_>, mut work: impl FnOnce() -> Result<T, Raised>) -> Result<T, Raised> {
    let marker = 0_u8;
    let here = std::ptr::from_ref(&marker).addr();
    // An address outside the bounds is on a stack that another library has made.
    let Some(stack) = segment::current().filter(|stack| (stack.low..stack.limit).contains(&here)) else {
        return work();
    };
    // A greenlet is switched by copying one range of the thread's stack, which a second segment would split.
    if !coroutine::has_greenlets(py) {
        match segment::run(py, work) {
            Ok(result) => return result,
            Err(not_run) => work = not_run,
        }
    }
    if here - stack.low < (stack.high - stack.low) / 4 {
        return Err(exception::raise::<PyRecursionError>(py, c"the thread's stack is too small for this recursion"));
    }
    work()
}
