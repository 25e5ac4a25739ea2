//! Reads running native code. A timer on a thread's CPU clock sends it a signal, whose handler copies its stack.
//!
//! The kernel sends such a signal only as the thread returns to its own code, so it interrupts no system call. The signal is
//! `SIGURG`, which is ignored by default: one that outlives the handler does nothing.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;
use std::{mem, ptr};

use tickline_files::ThreadRestrictions;

use super::Log;
use super::stack_copy::{Registers, StackCopy, own_stack};
use super::task;

const SIGNAL: c_int = libc::SIGURG;
/// The most threads that have a timer at once.
const SLOTS: usize = 64;
/// How many threads are asked for their signal masks in one thorough round. They take turns.
const MASKS_AT_ONCE: usize = 4;
/// In `Slot::tid`, while a thread fills the slot in.
const CLAIMED: u32 = u32::MAX;
/// Before this release, Linux could send the signal in the middle of a system call.
const FIRST_SAFE_KERNEL: (u32, u32) = if cfg!(target_arch = "x86_64") { (5, 10) } else { (5, 16) };

struct Slot {
    /// 0 if the slot is free. The thread's Release pairs with the sampler's Acquire, and the sampler's with the next thread's.
    tid: AtomicU32,
    /// These three are written and read by the thread itself. A later thread with its id has another `pthread`, or its stack.
    pthread: AtomicU64,
    stack_start: AtomicU64,
    stack_end: AtomicU64,
    /// Guards `copy`. Whoever finds it set goes without. Each Release pairs with the next Acquire.
    is_busy: AtomicBool,
    /// Set and cleared under `is_busy`.
    has_copy: AtomicBool,
    copy: UnsafeCell<StackCopy>,
}

// SAFETY: `copy` is touched only by whoever has set `is_busy`.
unsafe impl Sync for Slot {}

/// Pages that are never touched take no memory.
static ALL: [Slot; SLOTS] = [const {
    Slot {
        tid: AtomicU32::new(0),
        pthread: AtomicU64::new(0),
        stack_start: AtomicU64::new(0),
        stack_end: AtomicU64::new(0),
        is_busy: AtomicBool::new(false),
        has_copy: AtomicBool::new(false),
        copy: UnsafeCell::new(StackCopy::EMPTY),
    }
}; SLOTS];

/// It is only a hint, and orders nothing.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static HAS_OFFERED: Cell<bool> = const { Cell::new(false) };
}

/// Says whether [`offer_stack`] is to do anything.
pub fn want_stacks_offered(is_wanted: bool) {
    IS_WANTED.store(is_wanted, Relaxed);
}

/// Lets the calling thread have a timer. Only a thread itself can find out safely where its stack ends.
///
/// It acts once for each thread, unless `is_new` says that this is a new one, as in the child of a `fork`.
#[inline]
pub fn offer_stack(is_new: bool) {
    if IS_WANTED.load(Relaxed) && (!HAS_OFFERED.replace(true) || is_new) {
        claim_slot();
    }
}

#[cold]
fn claim_slot() {
    let tid = task::own_id();
    if ALL.iter().any(|slot| slot.tid.load(Relaxed) == tid) {
        return;
    }
    if let Some(slot) = ALL.iter().find(|slot| slot.tid.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok()) {
        let stack = own_stack();
        slot.pthread.store(own_pthread(), Relaxed);
        slot.stack_start.store(stack.start, Relaxed);
        slot.stack_end.store(stack.end, Relaxed);
        slot.tid.store(tid, Release);
    }
}

#[allow(clippy::unnecessary_cast, reason = "the type differs between C libraries")]
fn own_pthread() -> u64 {
    // SAFETY: it only reads a register.
    unsafe { libc::pthread_self() as u64 }
}

/// It calls nothing but `memcpy`, and touches no thread-local, whose first use can allocate.
extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both for a handler with `SA_SIGINFO`, and any bits are a valid `sigval`.
    let (index, machine) =
        unsafe { ((*info).si_value().sival_ptr as usize, &(*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    let Some(slot) = ALL.get(index).filter(|slot| slot.pthread.load(Relaxed) == own_pthread()) else { return };
    if slot.is_busy.swap(true, Acquire) {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    let [pc, sp, fp, lr] =
        [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP, libc::REG_RIP].map(|index| machine.gregs[index as usize] as u64);
    #[cfg(target_arch = "aarch64")]
    let [pc, sp, fp, lr] = [machine.pc, machine.sp, machine.regs[29], machine.regs[30]];
    let stack = slot.stack_start.load(Relaxed)..slot.stack_end.load(Relaxed);
    // SAFETY: `is_busy` gives this thread the copy. The stack and the registers are its own.
    unsafe { (*slot.copy.get()).take(Registers { pc, sp, fp, lr }, stack) };
    slot.has_copy.store(true, Relaxed);
    slot.is_busy.store(false, Release);
}

/// The handler, and a timer for each thread that has offered its stack.
pub(super) struct Timers {
    period: Duration,
    /// The user vouches for the kernel, and for any filter of system calls.
    is_forced: bool,
    /// By slot, the thread that was last seen in it, and its timer if it got one.
    timers: [(u32, Option<libc::timer_t>); SLOTS],
    turns: usize,
    log: Log,
    has_complained: bool,
}

const FILTERED: &str = "system calls are filtered, and the filter may end the process for `timer_create`; \
    if it allows that, as Docker's default does, set TICKLINE_STACKS=force";
const TAKEN: &str = "the program uses SIGURG itself";

impl Timers {
    /// On failure, says why not.
    pub(super) fn start(period: Duration, is_forced: bool, log: Log) -> Result<Self, &'static str> {
        if !is_forced && ThreadRestrictions::own().is_none_or(|restrictions| restrictions.has_filter) {
            return Err(FILTERED);
        }
        if !is_forced && kernel_release().is_none_or(|release| release < FIRST_SAFE_KERNEL) {
            return Err("on this old kernel a timer's signal can interrupt a system call; to accept that, \
                set TICKLINE_STACKS=force");
        }
        // A forked child has the handler, and none of the timers.
        if ![libc::SIG_DFL, own_handler()].contains(&current_handler()) {
            return Err(TAKEN);
        }
        set_handler(own_handler());
        Ok(Self { period, is_forced, timers: [(0, None); SLOTS], turns: 0, log, has_complained: false })
    }

    /// Gives new threads their timers, and frees the slots of those that have ended. On failure, says why it cannot go on.
    pub(super) fn follow_threads(&mut self, is_thorough: bool) -> Result<(), &'static str> {
        if current_handler() != own_handler() {
            return Err(TAKEN);
        }
        for (index, slot) in ALL.iter().enumerate() {
            let tid = slot.tid.load(Acquire);
            let is_new = tid != self.timers[index].0;
            if tid == 0 || tid == CLAIMED || !(is_new || is_thorough) {
                continue;
            }
            let has_ended = task::cpu_ns(tid).is_none();
            if (has_ended || is_new) && !self.may_call() {
                return Err(FILTERED);
            }
            if has_ended {
                self.delete(index);
                // A thread of the parent may have been in the handler at a fork.
                slot.is_busy.store(false, Relaxed);
                slot.has_copy.store(false, Relaxed);
                slot.pthread.store(0, Relaxed);
                slot.tid.store(0, Release);
            } else if is_new {
                self.timers[index] = (tid, None);
                self.follow_mask(index);
            }
        }
        let in_use = (0..SLOTS).filter(|&index| is_thorough && self.timers[index].0 != 0).collect::<Vec<_>>();
        for _ in 0..in_use.len().min(MASKS_AT_ONCE) {
            self.turns += 1;
            self.follow_mask(in_use[self.turns % in_use.len()]);
        }
        Ok(())
    }

    /// A program can add a filter at any time.
    fn may_call(&self) -> bool {
        self.is_forced || ThreadRestrictions::own().is_some_and(|restrictions| !restrictions.has_filter)
    }

    /// A thread has no timer while it blocks the signal, since it may be collecting its signals with `sigwait`.
    fn follow_mask(&mut self, index: usize) {
        let (tid, timer) = self.timers[index];
        let Some(restrictions) = ThreadRestrictions::of(tid) else { return };
        let is_wanted =
            restrictions.blocked_signals >> (SIGNAL - 1) & 1 == 0 && (self.is_forced || !restrictions.has_filter);
        if is_wanted != timer.is_some() && self.may_call() {
            self.delete(index);
            self.timers[index] = (tid, is_wanted.then(|| self.create(index, tid)).flatten());
        }
    }

    fn create(&mut self, index: usize, tid: u32) -> Option<libc::timer_t> {
        let period = libc::timespec { tv_sec: self.period.as_secs() as _, tv_nsec: self.period.subsec_nanos().into() };
        let mut timer = ptr::null_mut();
        // SAFETY: all zeros are a valid `sigevent`, each pointer is valid for its call, and the timer is used only if made.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = tid as c_int;
            event.sigev_signo = SIGNAL;
            event.sigev_value.sival_ptr = index as *mut c_void;
            if libc::timer_create(task::cpu_clock(tid), &mut event, &mut timer) == 0 {
                libc::timer_settime(
                    timer,
                    0,
                    &libc::itimerspec { it_interval: period, it_value: period },
                    ptr::null_mut(),
                );
                return Some(timer);
            }
        }
        let error = std::io::Error::last_os_error();
        if task::cpu_ns(tid).is_some() && !mem::replace(&mut self.has_complained, true) {
            (self.log)(&format!("running native code has no stacks: cannot create a timer ({error})"));
        }
        None
    }

    fn delete(&mut self, index: usize) {
        if let (_, Some(timer)) = mem::take(&mut self.timers[index]) {
            // SAFETY: the timer exists, and is not used again.
            unsafe { libc::timer_delete(timer) };
        }
    }

    /// Hands `read` the copy that a thread has made since the last call, if it has.
    pub(super) fn take_copy<T>(&self, tid: u32, read: impl FnOnce(&StackCopy) -> T) -> Option<T> {
        let slot = &ALL[self.timers.iter().position(|&(owner, timer)| owner == tid && timer.is_some())?];
        if slot.is_busy.swap(true, Acquire) {
            return None;
        }
        // SAFETY: `is_busy` keeps the handler away from the copy.
        let result = slot.has_copy.swap(false, Relaxed).then(|| read(unsafe { &*slot.copy.get() }));
        slot.is_busy.store(false, Release);
        result
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        if current_handler() == own_handler() {
            set_handler(libc::SIG_DFL);
        }
        if self.may_call() {
            for index in 0..SLOTS {
                self.delete(index);
            }
        }
    }
}

fn own_handler() -> libc::sighandler_t {
    on_signal as *const () as libc::sighandler_t
}

fn current_handler() -> libc::sighandler_t {
    // SAFETY: all zeros are a valid `sigaction`, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(SIGNAL, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn set_handler(handler: libc::sighandler_t) {
    // SAFETY: all zeros are a valid `sigaction`. The handler is the default or `on_signal`, which suits `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(SIGNAL, &action, ptr::null_mut());
    }
}

fn kernel_release() -> Option<(u32, u32)> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
