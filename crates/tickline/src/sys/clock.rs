//! The CPU's counter where the kernel trusts it, and the monotonic clock elsewhere.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use tickline_format::Reading;

/// Set before the first gate opens, and the gate's Release and Acquire order it before every record.
static USE_COUNTER: AtomicBool = AtomicBool::new(false);

/// The counter's name in a recording, and the kernel's name for the clock source that reads it.
const COUNTER: Option<(&str, &str)> = if cfg!(target_arch = "x86_64") {
    Some(("tsc", "tsc"))
} else if cfg!(target_arch = "aarch64") {
    Some(("cntvct", "arch_sys_counter"))
} else {
    None
};

/// Whether the kernel keeps time by the counter. It does so only if the counter is steady and the same on all cores.
pub(crate) fn kernel_trusts_counter() -> bool {
    let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    COUNTER.zip(source.ok()).is_some_and(|((_, wanted), source)| source.trim() == wanted)
}

pub(crate) fn use_counter(wanted: bool) {
    USE_COUNTER.store(wanted, Relaxed);
}

pub(crate) fn name() -> &'static str {
    COUNTER.filter(|_| USE_COUNTER.load(Relaxed)).map_or("monotonic", |(name, _)| name)
}

#[inline]
pub(crate) fn ticks() -> u64 {
    if USE_COUNTER.load(Relaxed) { counter() } else { monotonic_ns() }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn counter() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets programs read the virtual counter, and the read touches no memory.
    unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use monotonic_ns as counter;

#[cold]
#[inline(never)]
pub(crate) fn monotonic_ns() -> u64 {
    system_ns(libc::CLOCK_MONOTONIC)
}

pub(crate) fn thread_cpu_ns() -> u64 {
    system_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub(crate) fn process_cpu_ns() -> u64 {
    system_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn system_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Reads the system's clocks between two reads of the ticks. The narrowest of three tries is the one that nothing
/// interrupted.
pub(crate) fn reading() -> Reading {
    let bracket = |_| {
        let before = ticks();
        let wall = SystemTime::now();
        let (middle, monotonic_ns, after) = (ticks(), monotonic_ns(), ticks());
        let wall_ns = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        (after.wrapping_sub(before), Reading { ticks: middle.midpoint(after), monotonic_ns, wall_ns })
    };
    (0..3).map(bracket).min_by_key(|(width, _)| *width).unwrap_or_default().1
}
