//! Stands in for functions of the C library, so that a program can give itself a stalled disk, a stepping clock or a
//! sandbox. A definition in the executable comes before the library's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

pub(crate) static DISK_IS_STALLED: AtomicBool = AtomicBool::new(false);
pub(crate) static WALL_CLOCK_STEP_S: AtomicI64 = AtomicI64::new(0);
pub(crate) static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);
pub(crate) static ALLOCATOR_HAS_SPANS: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize {
    while descriptor > libc::STDERR_FILENO && DISK_IS_STALLED.load(Relaxed) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_write, descriptor, bytes, length) as isize }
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
