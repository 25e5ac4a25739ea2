//! Threads: what the system says of the calling one, and how Tickline starts its own.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use super::log::log;
use super::reentrancy::set_muted;
use super::{clock, descriptors, library, scheduling};

pub(crate) const NAME_BYTES: usize = 64;
/// Those of the threads that `spawn` starts.
pub(crate) const OWN_NAMES: [&str; 8] = [
    "tickline",
    "tickline-device",
    "tickline-disk",
    "tickline-drain",
    "tickline-json",
    "tickline-nvml",
    "tickline-stacks",
    "tickline-write",
];

/// The system's id for the calling thread.
pub fn id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    #[cfg(target_os = "linux")]
    let id = unsafe { libc::syscall(libc::SYS_gettid) };
    // SAFETY: the argument is the calling thread.
    #[cfg(target_os = "macos")]
    let id = unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) };
    id as u32
}

/// The system's name for this thread. `std::thread::current` would allocate, and it panics while a thread ends.
pub(crate) fn name(buffer: &mut [u8; NAME_BYTES]) -> &[u8] {
    // SAFETY: the buffer is valid for its length.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), buffer.as_mut_ptr().cast(), buffer.len()) };
    CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)
}

/// This thread's voluntary and involuntary context switches, then its minor and major page faults.
pub(crate) fn counts() -> [u64; 4] {
    #[cfg(target_os = "linux")]
    return counts_of(libc::RUSAGE_THREAD);
    #[cfg(not(target_os = "linux"))]
    [0; 4]
}

fn counts_of(who: c_int) -> [u64; 4] {
    // SAFETY: all zeros are a valid `rusage`, and the pointer is valid for the write.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    };
    [usage.ru_nvcsw, usage.ru_nivcsw, usage.ru_minflt, usage.ru_majflt].map(|count| count as u64)
}

/// Whether the system keeps a thread's CPU time, and each of its `counts`. Every real process has had a page fault. A sandbox
/// that shows none, as gVisor does, gives zeros for the other counts too or keeps them only in part.
pub(crate) fn usage_offered() -> [bool; 5] {
    let has_counts = cfg!(target_os = "linux") && counts_of(libc::RUSAGE_SELF)[2] > 0;
    [clock::thread_cpu_ns() > 0, has_counts, has_counts, has_counts, has_counts]
}

/// Runs a function as each thread ends that has asked for it, after the destructors of Rust's thread-locals.
pub(crate) struct ExitHook(libc::pthread_key_t);

impl ExitHook {
    pub(crate) fn new(hook: extern "C" fn(*mut c_void)) -> io::Result<Self> {
        library::stay_loaded();
        let mut key = 0;
        // SAFETY: `key` is valid for the write, and `hook` is safe to call with any pointer.
        check(unsafe { libc::pthread_key_create(&mut key, Some(hook)) })?;
        Ok(Self(key))
    }

    pub(crate) fn ask(&self) {
        // SAFETY: the key is alive. The value only has to be other than null, and is never followed.
        unsafe { libc::pthread_setspecific(self.0, ptr::dangling()) };
    }
}

impl Drop for ExitHook {
    fn drop(&mut self) {
        // SAFETY: the key is alive, and this is its last use.
        unsafe { libc::pthread_key_delete(self.0) };
    }
}

/// A thread of Tickline's own, which goes on if this is dropped.
pub(crate) struct Handle(libc::pthread_t);

impl Handle {
    pub(crate) fn join(self) {
        // SAFETY: the thread is neither detached nor joined, and is not used again.
        unsafe { libc::pthread_join(ManuallyDrop::new(self).0, ptr::null_mut()) };
    }

    /// Gives the handle back while the thread runs. Only Linux can tell that it has ended.
    pub(crate) fn try_join(self) -> Option<Self> {
        // SAFETY: the thread is neither detached nor joined, and is not used again if this joins it.
        #[cfg(target_os = "linux")]
        if unsafe { libc::pthread_tryjoin_np(self.0, ptr::null_mut()) } == 0 {
            std::mem::forget(self);
            return None;
        }
        Some(self)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the thread is neither detached nor joined, and is not used again.
        unsafe { libc::pthread_detach(self.0) };
    }
}

struct Start {
    name: &'static CStr,
    supervisor: descriptors::Supervisor,
    work: Box<dyn FnOnce() + Send>,
}

/// Starts a thread that takes no signal, records no span and is scheduled as an ordinary one. `std::thread::spawn` takes a
/// lock as each thread starts and ends, so it can hang in the child of a `fork`.
pub(crate) fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Handle> {
    debug_assert!(OWN_NAMES.iter().any(|own| own.as_bytes() == name.to_bytes()));
    let start = Box::into_raw(Box::new(Start { name, supervisor: descriptors::supervisor(), work: Box::new(work) }));
    let mut thread = MaybeUninit::uninit();
    // SAFETY: the thread is written before it is read, and owns `start` if it was created.
    unsafe {
        let create = || libc::pthread_create(thread.as_mut_ptr(), ptr::null(), run, start.cast());
        if let Err(error) = check(without_signals(create)) {
            drop(Box::from_raw(start));
            return Err(error);
        }
        scheduling::make_ordinary(thread.assume_init());
        Ok(Handle(thread.assume_init()))
    }
}

extern "C" fn run(start: *mut c_void) -> *mut c_void {
    set_muted(true);
    // SAFETY: `spawn` made the pointer from a box, and gave it to this thread alone.
    let Start { name, supervisor, work } = *unsafe { Box::from_raw(start.cast::<Start>()) };
    descriptors::set_supervisor(supervisor);
    scheduling::reset_priority();
    // SAFETY: the name ends in NUL, and the thread is the calling one.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::pthread_setname_np(libc::pthread_self(), name.as_ptr());
        #[cfg(target_os = "macos")]
        libc::pthread_setname_np(name.as_ptr());
    }
    if let Err(cause) = catch_panic(work) {
        log(format_args!("the thread {name:?} failed ({cause}); the program goes on without it"));
    }
    ptr::null_mut()
}

/// A panic becomes its message.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or("a panic").to_owned()
    })
}

/// Runs `work` with every signal blocked on this thread, and so on each thread that it starts.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written by one call before the next reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: the call above has written the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}
