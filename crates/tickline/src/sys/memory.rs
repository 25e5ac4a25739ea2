//! Memory straight from the system.

use std::io;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// Zeroed memory that is only reserved: the system backs a page when it is first written.
pub(crate) struct Mapping {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it only owns the address range, and gives out nothing but a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        let start = map(bytes, MapFlags::PRIVATE)?;
        // SAFETY: the advice changes no contents. A huge page would make one span pay for zeroing 2 MiB.
        #[cfg(target_os = "linux")]
        let _ = unsafe { mm::madvise(start.cast(), bytes, Advice::LinuxNoHugepage) };
        Ok(Self { start, bytes })
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    /// Gives the pages of these bytes back to the system, if they are whole pages.
    ///
    /// # Safety
    ///
    /// They must lie inside the mapping, and nothing may be using them.
    pub(crate) unsafe fn release(&self, bytes: Range<usize>) {
        #[cfg(target_os = "linux")]
        let advice = Advice::LinuxDontNeed;
        #[cfg(not(target_os = "linux"))]
        let advice = Advice::DontNeed;
        if bytes.len().is_multiple_of(super::host::page_bytes() as usize) {
            // SAFETY: as the caller says.
            let _ = unsafe { mm::madvise(self.start.add(bytes.start).cast(), bytes.len(), advice) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and its owner is done with it.
        let _ = unsafe { mm::munmap(self.start.cast(), self.bytes) };
    }
}

/// A counter that this process shares with the children that it forks.
pub(crate) fn shared_counter() -> Option<&'static AtomicU64> {
    // SAFETY: a new mapping is zeroed and aligned, and this one is never unmapped.
    map(size_of::<AtomicU64>(), MapFlags::SHARED).ok().map(|start| unsafe { AtomicU64::from_ptr(start.cast()) })
}

fn map(bytes: usize, flags: MapFlags) -> io::Result<*mut u8> {
    // SAFETY: without an address, the system chooses a range that nothing uses.
    Ok(unsafe { mm::mmap_anonymous(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, flags) }?.cast())
}
