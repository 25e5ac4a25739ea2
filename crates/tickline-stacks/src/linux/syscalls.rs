//! What a thread is waiting for, by the system call that it is blocked in.

use tickline_format::ThreadState;

/// Returns the call's name too, if it is one that threads usually wait in.
pub(super) fn classify(number: libc::c_long, arguments: [u64; 6]) -> (ThreadState, &'static str) {
    use ThreadState::{Blocked, Child, Io, Lock, Sleep};
    // A wait for no descriptors is a way to sleep.
    let polling = |count: u64| if count as u32 == 0 { Sleep } else { Io };
    match number {
        libc::SYS_futex => (Lock, "futex"),
        libc::SYS_flock => (Lock, "flock"),
        libc::SYS_fcntl => (Lock, "fcntl"),
        libc::SYS_semop | libc::SYS_semtimedop => (Lock, "semop"),

        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => (Sleep, "nanosleep"),
        libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => (Sleep, "sigwait"),

        libc::SYS_wait4 | libc::SYS_waitid => (Child, "wait"),
        libc::SYS_clone | libc::SYS_clone3 => (Child, "clone"),

        libc::SYS_pselect6 => (polling(arguments[0]), "select"),
        libc::SYS_ppoll => (polling(arguments[1]), "poll"),
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => (Io, "epoll_wait"),
        libc::SYS_read | libc::SYS_readv | libc::SYS_pread64 | libc::SYS_preadv => (Io, "read"),
        libc::SYS_write | libc::SYS_writev | libc::SYS_pwrite64 | libc::SYS_pwritev => (Io, "write"),
        libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_recvmmsg => (Io, "recv"),
        libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => (Io, "send"),
        libc::SYS_accept | libc::SYS_accept4 => (Io, "accept"),
        libc::SYS_connect => (Io, "connect"),
        libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_sync | libc::SYS_syncfs | libc::SYS_msync => (Io, "sync"),
        libc::SYS_openat => (Io, "open"),
        libc::SYS_close => (Io, "close"),
        libc::SYS_statx | libc::SYS_newfstatat | libc::SYS_fstat => (Io, "stat"),
        libc::SYS_getdents64 => (Io, "getdents"),
        libc::SYS_unlinkat => (Io, "unlink"),
        libc::SYS_io_getevents | libc::SYS_io_uring_enter => (Io, "asynchronous I/O"),

        libc::SYS_ioctl => (Blocked, "ioctl"),
        libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise => (Blocked, "mmap"),

        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => (polling(arguments[0]), "select"),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => (polling(arguments[1]), "poll"),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => (Io, "epoll_wait"),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => (Sleep, "pause"),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_vfork => (Child, "vfork"),
        _ => (Blocked, ""),
    }
}
