//! Reads the Python and native stacks of this process's own threads, without stopping them.
//!
//! Whatever belongs to another thread is copied by the kernel and then parsed in safe code, since it may change or vanish
//! at any moment. Reading needs no system call that the recorder does not make anyway, so no filter of calls can be
//! upset by it. Only the timers for running native code do, and they have to be asked for.
//!
//! It samples on Linux, on x86-64 and AArch64. Elsewhere the crate has only [`demangle`].

mod demangle;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux;

pub use demangle::demangle;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use linux::*;
