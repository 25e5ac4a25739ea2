//! What the kernel says of one of this process's threads.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use tickline_files::Descriptor;

/// What a thread is doing.
pub(super) enum Activity {
    /// It has a core, or is waiting for one.
    Runnable,
    /// The kernel does not say where in a process that has changed its user.
    Blocked(Option<Blocked>),
}

pub(super) struct Blocked {
    /// The system call's number and arguments. `None` in a page fault.
    pub(super) call: Option<(libc::c_long, [u64; 6])>,
    pub(super) sp: u64,
    pub(super) pc: u64,
}

pub(super) fn own_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub(super) fn all_ids() -> Vec<u32> {
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
}

pub(super) fn name(tid: u32) -> String {
    let name = fs::read(format!("/proc/self/task/{tid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
}

/// As `pthread_getcpuclockid` gives it. That cannot be called for a thread which may have ended.
pub(super) fn cpu_clock(tid: u32) -> libc::clockid_t {
    const PER_THREAD_SCHEDULER_CLOCK: libc::clockid_t = 6;
    (!(tid as libc::clockid_t) << 3) | PER_THREAD_SCHEDULER_CLOCK
}

/// `None` if this process has no such thread.
pub(super) fn cpu_ns(tid: u32) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    let is_read = tid != 0 && unsafe { libc::clock_gettime(cpu_clock(tid), &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// `file` is opened if need be, and may be kept for the next call.
pub(super) fn activity(tid: u32, file: &mut Option<Descriptor>) -> Option<Activity> {
    if file.is_none() {
        *file = File::open(format!("/proc/self/task/{tid}/syscall")).and_then(Descriptor::new).ok();
    }
    let mut text = [0; 256];
    match file.as_ref().and_then(|file| file.get().ok()?.read_at(&mut text, 0).ok()) {
        Some(length) => parse_syscall(str::from_utf8(&text[..length]).ok()?),
        None => {
            let stat = fs::read(format!("/proc/self/task/{tid}/stat")).ok()?;
            let state = stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2)?;
            Some(if *state == b'R' { Activity::Runnable } else { Activity::Blocked(None) })
        }
    }
}

/// The text is `running`, or `-1 SP PC`, or the call's number, its six arguments, SP and PC.
fn parse_syscall(text: &str) -> Option<Activity> {
    let mut words = text.split_ascii_whitespace();
    let Ok(number) = words.next()?.parse::<libc::c_long>() else { return Some(Activity::Runnable) };
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let call = if number < 0 { None } else { Some((number, [next()?, next()?, next()?, next()?, next()?, next()?])) };
    Some(Activity::Blocked(Some(Blocked { call, sp: next()?, pc: next()? })))
}
