//! Keeps Tickline's files apart from the host's.
//!
//! A daemon closes every descriptor and then opens files of its own, which get the same numbers. So the drain takes a table
//! of descriptors for itself, which the threads that it starts share. The host's descriptors mean nothing there, and whatever
//! needs them is handed to the supervisor, a thread that has kept the host's table.

use std::cell::Cell;
use std::fs::File;

use crossbeam_channel::Sender;
use tickline_files::Descriptor;

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Where a thread sends its jobs for the supervisor. `None` on a thread that has the host's table.
pub(crate) type Supervisor = Option<&'static Sender<Job>>;

thread_local! {
    static SUPERVISOR: Cell<Supervisor> = const { Cell::new(None) };
}

pub(crate) fn supervisor() -> Supervisor {
    SUPERVISOR.get()
}

pub(crate) fn set_supervisor(supervisor: Supervisor) {
    SUPERVISOR.set(supervisor);
}

/// Gives this thread an empty table, if the system allows it. Otherwise each `Descriptor` is left to check its own number.
pub(crate) fn leave_host_table(supervisor: &'static Sender<Job>) {
    set_supervisor(Some(supervisor));
    if unshare() {
        // What a library prints on this thread must not land in a recording.
        for _ in 0..=libc::STDERR_FILENO {
            std::mem::forget(File::open("/dev/null").or_else(|_| File::open("/")));
        }
    } else {
        Descriptor::share_table_with_host();
    }
}

/// Whether the host cannot reach, and its children do not inherit, what the drain and its threads open.
pub(crate) fn has_own_table() -> bool {
    !Descriptor::is_table_shared()
}

/// Linux 5.9 has the call. A seccomp filter that is older may end the process for it, and nothing tells whether it will.
#[cfg(target_os = "linux")]
fn unshare() -> bool {
    if tickline_files::ThreadRestrictions::own().is_none_or(|restrictions| restrictions.has_filter) {
        return false;
    }
    // SAFETY: with this flag the call closes descriptors only in a new table, in which nothing owns any yet.
    unsafe { libc::syscall(libc::SYS_close_range, 0_u32, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn unshare() -> bool {
    false
}

/// Runs `work` on a thread that has the host's descriptors, and waits for it. Returns `None` if it panics there.
pub(crate) fn with_host_table<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let Some(supervisor) = supervisor() else { return Some(work()) };
    let (done, result) = crossbeam_channel::bounded(1);
    supervisor.send(Box::new(move || drop(done.send(work())))).ok()?;
    result.recv().ok()
}

/// The device and the inode of what a number stands for. It may be called in the child of a `fork`.
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(crate) fn identity(descriptor: i32) -> Option<(u64, u64)> {
    // SAFETY: all zeros are a valid `stat`, the pointer is valid for the write, and any number may be asked about.
    unsafe {
        let mut found: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut found) == 0).then_some((found.st_dev as u64, found.st_ino as u64))
    }
}

/// In the child of a `fork`, closes the copy of one of Tickline's files, if the number stands for that file.
pub(crate) fn close_inherited(descriptor: i32, file: (u64, u64)) {
    if identity(descriptor) == Some(file) {
        // SAFETY: its owner belongs to a thread that the child does not have, so it is never used or closed again.
        unsafe { libc::close(descriptor) };
    }
}
