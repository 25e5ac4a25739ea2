//! Lets marked code recurse as deeply as bare code does.
//!
//! From Python 3.11 on, a call from one Python function to another takes no C stack. One through a wrapper does, and it
//! also counts against limits that the bare call is free of.

use std::cell::Cell;
use std::mem::MaybeUninit;

use pyo3::exceptions::PyRecursionError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::segment::{self, Bounds};
use crate::coroutine;
use crate::cpython::exception;
use crate::cpython::gil::GilCell;
use crate::cpython::object::Raised;

/// Calls within so many bytes of stack below a thread's outermost marked call need no care.
const SHALLOW_BYTES: usize = 32 << 10;

/// Where a stack cannot grow, a quarter of it is kept free for the innermost call, up to so much.
const MAX_RESERVE_BYTES: usize = 256 << 10;

/// The lowest address and the size of the shallow stretch, for the thread that last made a call outside it. Reading this is
/// cheaper than reading a thread-local.
static SHALLOW: GilCell<(usize, usize)> = GilCell::new((0, 0));

thread_local! {
    /// The highest address at which the thread has made a marked call, on its own stack.
    static OUTERMOST: Cell<usize> = const { Cell::new(0) };
}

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

#[inline]
fn stack_address() -> usize {
    let marker = MaybeUninit::<u8>::uninit();
    marker.as_ptr().addr()
}

/// If so, a call may do without `descend`.
#[inline]
pub(super) fn is_shallow(py: Python<'_>) -> bool {
    // SAFETY: it is copied at once.
    let (low, size) = unsafe { *SHALLOW.get(py) };
    stack_address().wrapping_sub(low) < size
}

/// Runs `work`, which may call marked code again. Raises `RecursionError` if the stack is nearly full and cannot grow.
pub(super) fn descend<T>(
    py: Python<'_>,
    overhead: Overhead,
    work: impl FnOnce() -> Result<T, Raised>,
) -> Result<T, Raised> {
    if overhead.methods == 0 && is_shallow(py) { work() } else { descend_far(py, overhead, work) }
}

/// As `descend`, for work that cannot raise, and so runs even on a stack that is nearly full.
pub(super) fn descend_regardless(py: Python<'_>, work: impl FnOnce()) {
    let mut work = Some(work);
    let mut run = || {
        if let Some(work) = work.take() {
            work();
        }
    };
    exception::set_aside(py, || {
        let tried = descend(py, Overhead::default(), || {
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
    let here = stack_address();
    // An address outside the bounds is on a stack that another library has made.
    let Some(stack) = segment::current().filter(|stack| (stack.low..stack.high).contains(&here)) else { return work() };
    if here >= stack.limit {
        if !segment::is_in_use() {
            move_shallow_stretch(py, here, stack);
        }
        return work();
    }
    // A greenlet is switched by copying one range of the thread's stack, which a second segment would split.
    if !coroutine::has_greenlets(py) {
        match segment::run(py, work) {
            Ok(result) => return result,
            Err(not_run) => work = not_run,
        }
    }
    if here - stack.low < MAX_RESERVE_BYTES.min((stack.high - stack.low) / 4) {
        return Err(exception::raise::<PyRecursionError>(py, c"the thread's stack is too small for this recursion"));
    }
    work()
}

fn move_shallow_stretch(py: Python<'_>, here: usize, stack: Bounds) {
    /// More than our own frames take, between the caller's check and this one.
    const FRAMES_BYTES: usize = 2048;

    let high = OUTERMOST.get().max(here + FRAMES_BYTES).min(stack.high);
    OUTERMOST.set(high);
    let low = (high - SHALLOW_BYTES).max(stack.limit);
    // SAFETY: it is only stored to.
    unsafe { *SHALLOW.get(py) = (low, high - low) };
}
