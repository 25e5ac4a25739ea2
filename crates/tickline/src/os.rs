//! The calls into the C library.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use tickline_timeline::printable;

pub(crate) const THREAD_NAME_BYTES: usize = 64;

/// Writes one line to standard error. It takes no lock, which a `fork` could have caught held, and gives the line up if
/// standard error has no room for it.
pub(crate) fn log(message: impl Display) {
    let line = format!("tickline: {}\n", printable(&message.to_string()));
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: both calls get pointers that are valid for the lengths given.
    unsafe {
        if libc::poll(&mut stderr, 1, 0) == 1 && stderr.revents == libc::POLLOUT {
            libc::write(stderr.fd, line.as_ptr().cast(), line.len());
        }
    }
}

pub(crate) fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    #[cfg(target_os = "linux")]
    let id = unsafe { libc::syscall(libc::SYS_gettid) };
    // SAFETY: the argument is the calling thread.
    #[cfg(target_os = "macos")]
    let id = unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) };
    id as u32
}

/// The system's name for this thread. `std::thread::current` would allocate, and it panics while a thread ends.
pub(crate) fn thread_name(buffer: &mut [u8; THREAD_NAME_BYTES]) -> &[u8] {
    // SAFETY: the buffer is valid for its length.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), buffer.as_mut_ptr().cast(), buffer.len()) };
    until_nul(buffer)
}

pub(crate) fn user() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// Closes a descriptor whose owner a `fork` has left behind. Nothing happens for -1.
pub(crate) fn close_inherited(descriptor: c_int) {
    if descriptor >= 0 {
        // SAFETY: its owner belongs to a thread that the child does not have, so it is never used or closed again.
        unsafe { libc::close(descriptor) };
    }
}

/// Voluntary and involuntary context switches, then minor and major page faults.
fn counts(of: c_int) -> [u64; 4] {
    // SAFETY: all zeros are a valid `rusage`, and the pointer is valid for the write.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(of, &mut usage);
        usage
    };
    [usage.ru_nvcsw, usage.ru_nivcsw, usage.ru_minflt, usage.ru_majflt].map(|count| count as u64)
}

pub(crate) fn thread_counts() -> [u64; 4] {
    #[cfg(target_os = "linux")]
    return counts(libc::RUSAGE_THREAD);
    #[cfg(not(target_os = "linux"))]
    [0; 4]
}

/// Whether the system keeps a thread's CPU time, and each of `thread_counts`. Every real process has had a page fault. A
/// sandbox that shows none, as gVisor does, gives zeros for the other counts too or keeps them only in part.
pub(crate) fn usage_offered() -> [bool; 5] {
    let has_counts = cfg!(target_os = "linux") && counts(libc::RUSAGE_SELF)[2] > 0;
    [crate::clock::system_ns(libc::CLOCK_THREAD_CPUTIME_ID) > 0, has_counts, has_counts, has_counts, has_counts]
}

pub(crate) fn page_bytes() -> u64 {
    // SAFETY: the call only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub(crate) fn host_name() -> String {
    let mut buffer = [0; 256];
    // SAFETY: the buffer is valid for its length.
    unsafe { libc::gethostname(buffer.as_mut_ptr().cast(), buffer.len()) };
    String::from_utf8_lossy(until_nul(&buffer)).into_owned()
}

/// The process's pid namespace, and the 22nd column of its `stat`, which is when it started. Empty without `/proc`.
pub(crate) fn instance() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let started = stat.rsplit_once(") ").and_then(|(_, after_name)| after_name.split(' ').nth(19));
    format!("{}{}", namespace.display(), started.unwrap_or_default())
}

pub(crate) fn program() -> String {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    path.file_name().unwrap_or("program".as_ref()).to_string_lossy().into_owned()
}

fn until_nul(buffer: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)
}

/// Runs a function as each thread ends that has asked for it, after the destructors of Rust's thread-locals.
pub(crate) struct ThreadExitHook(libc::pthread_key_t);

impl ThreadExitHook {
    pub(crate) fn new(hook: extern "C" fn(*mut c_void)) -> io::Result<Self> {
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

impl Drop for ThreadExitHook {
    fn drop(&mut self) {
        // SAFETY: the key is alive, and this is its last use.
        unsafe { libc::pthread_key_delete(self.0) };
    }
}

pub(crate) fn in_forked_children(hook: extern "C" fn()) {
    // SAFETY: `hook` is a safe function that lives as long as this code.
    unsafe { libc::pthread_atfork(None, None, Some(hook)) };
}

pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: `hook` is a safe function that lives as long as this code.
    unsafe { libc::atexit(hook) };
}

/// Starts a thread of Tickline's own, which takes no signal and records no span. `std::thread::spawn` takes a lock as
/// each thread starts and ends, so it can hang in the child of a `fork`.
pub(crate) fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    type Job = (&'static CStr, Box<dyn FnOnce() + Send>);
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        crate::local::set_muted(true);
        // SAFETY: `spawn` made the pointer from a box, and gave it to this thread alone.
        let (name, work) = *unsafe { Box::from_raw(job.cast::<Job>()) };
        // SAFETY: the name ends in NUL, and the thread is the calling one.
        unsafe {
            #[cfg(target_os = "linux")]
            libc::pthread_setname_np(libc::pthread_self(), name.as_ptr());
            #[cfg(target_os = "macos")]
            libc::pthread_setname_np(name.as_ptr());
        }
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            log(format_args!("the thread {name:?} failed; the program goes on without it"));
        }
        ptr::null_mut()
    }

    let job = Box::into_raw(Box::<Job>::new((name, Box::new(work))));
    let (mut all, mut before, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set and the thread are written by one call before the next reads them. The new thread inherits the
    // mask, and owns `job` if it was created.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let created = check(libc::pthread_create(thread.as_mut_ptr(), ptr::null(), run, job.cast()));
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        match created {
            Ok(()) => _ = libc::pthread_detach(thread.assume_init()),
            Err(_) => drop(Box::from_raw(job)),
        }
        created
    }
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}
