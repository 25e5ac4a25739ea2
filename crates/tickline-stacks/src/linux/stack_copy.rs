//! A thread's copy of its own registers and stack, for the sampler to unwind later. It never leaves the process.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::memory::word_at;
use super::task;

/// A stack that is deeper than this loses its outermost frames.
const BYTES: usize = 64 << 10;
/// The kernel maps nothing else so close below the top of the main thread's stack.
const MAIN_STACK_BYTES: u64 = 64 << 20;

/// Those that unwinding starts from.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub(super) pc: u64,
    pub(super) sp: u64,
    pub(super) fp: u64,
    /// AArch64 has the return address in a register.
    #[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
    pub(super) lr: u64,
}

impl Registers {
    /// It is no valid address, so following it fails.
    pub(super) const UNKNOWN: u64 = u64::MAX;
}

/// What a thread was running at one moment.
pub struct StackCopy {
    pub(super) tid: u32,
    pub(super) registers: Registers,
    length: usize,
    bytes: [u8; BYTES],
}

impl StackCopy {
    pub(super) const EMPTY: Self =
        Self { tid: 0, registers: Registers { pc: 0, sp: 0, fp: 0, lr: 0 }, length: 0, bytes: [0; BYTES] };

    /// Of the calling thread.
    #[inline(never)]
    pub fn of_caller() -> Box<Self> {
        // SAFETY: all zeros are `EMPTY`, which is too large to pass through a small stack.
        let mut copy = unsafe { Box::<Self>::new_zeroed().assume_init() };
        let bounds = own_stack();
        let (pc, sp, fp): (u64, u64, u64);
        // SAFETY: the instructions only read registers, each before an output can have overwritten it.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov rax, rbp", "mov rcx, rsp", "lea rdx, [rip]", out("rax") fp, out("rcx") sp, out("rdx") pc);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("mov x0, x29", "mov x1, sp", "adr x2, .", out("x0") fp, out("x1") sp, out("x2") pc);
        }
        copy.tid = task::own_id();
        // SAFETY: the bounds and the registers are this thread's.
        unsafe { copy.take(Registers { pc, sp, fp, lr: Registers::UNKNOWN }, bounds) };
        copy
    }

    /// On any other stack, such as a coroutine's, it takes only the registers. It may be called in a signal handler.
    ///
    /// # Safety
    ///
    /// `bounds` must be those of the calling thread's stack, and `registers.sp` no lower than what it has in use.
    pub(super) unsafe fn take(&mut self, registers: Registers, bounds: Range<u64>) {
        self.registers = registers;
        self.length = if bounds.contains(&registers.sp) { BYTES.min((bounds.end - registers.sp) as usize) } else { 0 };
        if self.length > 0 {
            // SAFETY: the part of a thread's stack that is in use stays mapped while the thread runs.
            unsafe { libc::memcpy(self.bytes.as_mut_ptr().cast(), registers.sp as *const _, self.length) };
        }
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        word_at(&self.bytes[..self.length], address.checked_sub(self.registers.sp)? as usize)
    }
}

/// Empty if the C library cannot tell.
pub(super) fn own_stack() -> Range<u64> {
    let mut attributes = MaybeUninit::uninit();
    // SAFETY: the call has no condition. The kernel puts these random bytes above the main thread's frames.
    let main_top = unsafe { libc::getauxval(libc::AT_RANDOM) };
    let main_stack = main_top.saturating_sub(MAIN_STACK_BYTES)..main_top;
    // For the main thread the C library would read all the process's mappings.
    if main_stack.contains(&(attributes.as_ptr() as u64)) {
        return main_stack;
    }
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only if the first call has filled them in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    start as u64..start as u64 + size as u64
}
