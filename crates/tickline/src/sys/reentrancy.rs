//! Marks the times when a thread runs Tickline's own code, so that a span in an allocator does not call back into it.

use std::cell::Cell;

thread_local! {
    static IS_MUTED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_muted() -> bool {
    IS_MUTED.get()
}

pub(crate) fn set_muted(is_muted: bool) {
    IS_MUTED.set(is_muted);
}

/// Runs `work` with this thread's spans off. Returns `None` if they already are.
pub(crate) fn muted<T>(work: impl FnOnce() -> T) -> Option<T> {
    /// The host's code runs in here too, and may panic.
    struct Unmute;
    impl Drop for Unmute {
        fn drop(&mut self) {
            IS_MUTED.set(false);
        }
    }

    if IS_MUTED.replace(true) {
        return None;
    }
    let _unmute = Unmute;
    Some(work())
}
