//! Extra C stack for a thread whose own is running out.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;

use corosensei::stack::{DefaultStack, Stack};
use pyo3::ffi;
use pyo3::prelude::*;

/// What native code may expect to find free, as on a main thread.
const USUAL_STACK_BYTES: usize = 8 << 20;

/// The addresses of the stack that a thread is running on. It grows from `high` to `low`.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) low: usize,
    pub(super) high: usize,
    /// Below this address the thread moves on to a new segment.
    pub(super) limit: usize,
}

thread_local! {
    static THREAD: Option<Bounds> = thread_bounds();
    static SEGMENT: Cell<Option<Bounds>> = const { Cell::new(None) };
    /// Kept so that calls which go back and forth across a limit do not map memory each time.
    static SPARE: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// `None` if the system does not say.
pub(super) fn current() -> Option<Bounds> {
    SEGMENT.get().or_else(|| THREAD.with(|bounds| *bounds))
}

pub(super) fn is_in_use() -> bool {
    SEGMENT.get().is_some()
}

/// Runs `work` on a new segment. Gives it back if there is no memory, or if the interpreter cannot be told of the segment.
pub(super) fn run<T, F: FnOnce() -> T>(py: Python<'_>, work: F) -> Result<T, F> {
    let Some(protection) = Protection::get(py) else { return Err(work) };
    // Half of a segment is left for the innermost call, which so has no less than the thread's whole stack.
    let half = THREAD.with(|thread| thread.map_or(0, |thread| thread.high - thread.low)).max(USUAL_STACK_BYTES);
    let spare = SPARE.try_with(Cell::take).ok().flatten();
    let Some(mut stack) = spare.or_else(|| DefaultStack::new(2 * half).ok()) else { return Err(work) };
    let high = stack.base().get();
    let bounds = Bounds { low: high - 2 * half, high, limit: high - half };

    let outer = SEGMENT.replace(Some(bounds));
    protection.set(py, Some(bounds));
    let result = corosensei::on_stack(&mut stack, work);
    protection.set(py, outer);
    SEGMENT.set(outer);
    let _ = SPARE.try_with(|spare| spare.set(Some(stack)));
    Ok(result)
}

/// From 3.14 on, CPython compares the stack pointer with the bounds that it knows.
#[derive(Clone, Copy)]
enum Protection {
    None,
    ByAddress { set: SetProtection, reset: ResetProtection },
}

type SetProtection = unsafe extern "C" fn(*mut ffi::PyThreadState, *mut c_void, usize) -> c_int;
type ResetProtection = unsafe extern "C" fn(*mut ffi::PyThreadState);

impl Protection {
    /// `None` for 3.14.0, which checks the bounds and has no way to set them.
    fn get(py: Python<'_>) -> Option<Self> {
        static BY_ADDRESS: LazyLock<Option<Protection>> = LazyLock::new(|| {
            let set = symbol(c"PyUnstable_ThreadState_SetStackProtection")?;
            let reset = symbol(c"PyUnstable_ThreadState_ResetStackProtection")?;
            // SAFETY: these are the signatures that CPython documents.
            Some(unsafe {
                Protection::ByAddress {
                    set: std::mem::transmute::<*mut c_void, SetProtection>(set),
                    reset: std::mem::transmute::<*mut c_void, ResetProtection>(reset),
                }
            })
        });
        if py.version_info() < (3, 14) { Some(Self::None) } else { *BY_ADDRESS }
    }

    /// Without a segment, the thread is back on its own stack.
    fn set(self, _: Python<'_>, segment: Option<Bounds>) {
        let Self::ByAddress { set, reset } = self else { return };
        // SAFETY: the thread has the GIL. Setting fails only for a stack that is far smaller than a segment.
        unsafe {
            let thread = ffi::PyThreadState_Get();
            if let Some(Bounds { low, high, .. }) = segment {
                set(thread, std::ptr::without_provenance_mut(low), high - low);
            } else {
                reset(thread);
            }
        }
    }
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is terminated.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address)
}

/// Marked calls get an eighth of the thread's stack. On one of the usual size, that outlasts the default recursion limit.
fn thread_bounds() -> Option<Bounds> {
    let (low, size) = thread_stack()?;
    Some(Bounds { low, high: low + size, limit: low + size - size / 8 })
}

/// Its lowest address and its size.
#[cfg(target_os = "linux")]
fn thread_stack() -> Option<(usize, usize)> {
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut low, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        let status = libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        (status == 0).then_some((low.addr(), size))
    }
}

#[cfg(target_os = "macos")]
fn thread_stack() -> Option<(usize, usize)> {
    // SAFETY: the current thread is alive.
    let (high, size) = unsafe {
        let thread = libc::pthread_self();
        (libc::pthread_get_stackaddr_np(thread), libc::pthread_get_stacksize_np(thread))
    };
    Some((high.addr() - size, size))
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn thread_stack() -> Option<(usize, usize)> {
    None
}
