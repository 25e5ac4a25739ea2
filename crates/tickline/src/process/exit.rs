//! The hooks by which Tickline hears of an exit and of a panic. A forked child inherits them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::{descriptors, fork, host};

/// Each flag only has to be taken once, and orders nothing.
static HAS_EXIT_HOOK: AtomicBool = AtomicBool::new(false);
static HAS_PANIC_HOOK: AtomicBool = AtomicBool::new(false);

pub(super) fn watch_for_exit(finish: extern "C" fn()) {
    if !HAS_EXIT_HOOK.swap(true, Relaxed) {
        host::at_exit(finish);
    }
}

/// `panicked` gets the place. A thread that is panicking cannot set a hook, so this does nothing there. It waits for the hooks
/// that are running, so the caller must hold no lock that one of those could want.
pub(super) fn watch_for_panics(panicked: fn(String), finish: extern "C" fn()) {
    if std::thread::panicking() || HAS_PANIC_HOOK.swap(true, Relaxed) {
        return;
    }
    fork::hold_off(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // That is Tickline's own affair, and the host's hook would not find the host's descriptors there.
            if descriptors::supervisor().is_some() {
                return;
            }
            // The message may hold a user's text, so only the place is recorded.
            panicked(
                panic.location().map(|place| format!(" at {}:{}", place.file(), place.line())).unwrap_or_default(),
            );
            earlier(panic);
            // A panic that unwinds out of `main` reaches `exit`. One that aborts does not, and none of those can be caught.
            if cfg!(panic = "abort") {
                finish();
            }
        }));
    });
}
