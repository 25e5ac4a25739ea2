//! Stands in for functions of the C library, so that a program can give itself a stalled disk, a stepping clock or a
//! sandbox. A definition in the executable comes before the library's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

pub(crate) static DISK_IS_STALLED: AtomicBool = AtomicBool::new(false);
pub(crate) static WALL_CLOCK_STEP_S: AtomicI64 = AtomicI64::new(0);
pub(crate) static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);
pub(crate) static ALLOCATOR_HAS_SPANS: AtomicBool = AtomicBool::new(false);
pub(crate) static LOCKS_ARE_LOCAL: AtomicBool = AtomicBool::new(false);
pub(crate) static COUNTS_GETENV: AtomicBool = AtomicBool::new(false);
pub(crate) static GETENV_CALLS_OF_TICKLINE: AtomicU64 = AtomicU64::new(0);

/// Each process is a node of its own, which grants every lock.
#[unsafe(no_mangle)]
extern "C" fn flock(descriptor: c_int, operation: c_int) -> c_int {
    if LOCKS_ARE_LOCAL.load(Relaxed) {
        return 0;
    }
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_flock, descriptor, operation) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getenv(name: *const c_char) -> *mut c_char {
    if COUNTS_GETENV.load(Relaxed) && rustix::thread::name().unwrap().to_bytes().starts_with(b"tickline") {
        GETENV_CALLS_OF_TICKLINE.fetch_add(1, Relaxed);
    }
    // SAFETY: the library's function has this type, and the argument is the caller's.
    unsafe {
        let real: unsafe extern "C" fn(*const c_char) -> *mut c_char =
            std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"getenv".as_ptr()));
        real(name)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(descriptor: c_int, bytes: *const c_void, length: usize, offset: i64) -> isize {
    while DISK_IS_STALLED.load(Relaxed) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_pwrite64, descriptor, bytes, length, offset) as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: the arguments are the caller's, so `time` can be written.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time);
        (*time).tv_sec += if clock == libc::CLOCK_REALTIME { WALL_CLOCK_STEP_S.load(Relaxed) } else { 0 };
        result as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrusage(of: c_int, usage: *mut libc::rusage) -> c_int {
    // SAFETY: the arguments are the caller's, and all zeros are a valid `rusage`.
    unsafe {
        usage.write(std::mem::zeroed());
        if IS_SANDBOXED.load(Relaxed) { 0 } else { libc::syscall(libc::SYS_getrusage, of, usage) as c_int }
    }
}

struct Profiled;

// SAFETY: it hands everything on to the system's allocator.
unsafe impl GlobalAlloc for Profiled {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _span = ALLOCATOR_HAS_SPANS.load(Relaxed).then(|| tickline::span!("alloc", bytes = layout.size()));
        // SAFETY: the caller's promises hold.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let _span = ALLOCATOR_HAS_SPANS.load(Relaxed).then(|| tickline::span!("free"));
        // SAFETY: the caller's promises hold.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Profiled = Profiled;

/// From now on this thread, and those that it starts, get `action` for one system call.
pub(crate) fn forbid(call: libc::c_long, action: u32) {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, action, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter is valid for the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
    }
}
