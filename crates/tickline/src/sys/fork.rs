//! A `fork` copies every lock as it stands, and only the thread that called it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Neither side waits longer for the other, which may be waiting for it in turn.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each side raises its own count and then reads the other's. With SeqCst, one of them at least sees both.
static FORKING: AtomicU32 = AtomicU32::new(0);
static HOLDING: AtomicU32 = AtomicU32::new(0);

/// Has `in_child` run in the child of each `fork`, where nothing may wait or allocate.
pub(crate) fn watch(in_child: extern "C" fn()) {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        wait_until(|| HOLDING.load(SeqCst) == 0);
    }
    extern "C" fn after_in_parent() {
        lower(&FORKING);
    }
    extern "C" fn after_in_child() {
        FORKING.store(0, SeqCst);
        HOLDING.store(0, SeqCst);
    }
    // SAFETY: all are safe functions, and the C library forgets them if this code is unloaded.
    unsafe {
        libc::pthread_atfork(Some(before), Some(after_in_parent), Some(after_in_child));
        libc::pthread_atfork(None, None, Some(in_child));
    }
}

/// Runs `work` while no thread forks. It is for locks that the child would need too, such as those of `tracing`.
pub(crate) fn hold_off<T>(work: impl FnOnce() -> T) -> T {
    struct Holding;
    impl Drop for Holding {
        fn drop(&mut self) {
            lower(&HOLDING);
        }
    }

    let mut holding = None;
    wait_until(|| {
        HOLDING.fetch_add(1, SeqCst);
        // The guard is made either way, and gives the count back if it is not kept.
        holding = (FORKING.load(SeqCst) == 0).then_some(Holding);
        holding.is_some()
    });
    work()
}

/// A fork in between may have cleared the count.
fn lower(count: &AtomicU32) {
    let _ = count.try_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let mut deadline = None;
    while !holds() && Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) {
        std::thread::sleep(Duration::from_micros(100));
    }
}
