//! Where Tickline's threads run, and how urgently.
//!
//! A new thread takes after the one that starts it. The first to record is often an engine's, which may be pinned to one core
//! under a real-time policy, and would leave a thread like itself no time at all.

use std::mem::zeroed;

/// How much nicer than the rest of the process a thread is that writes a trace.
#[cfg(target_os = "linux")]
const LOW_PRIORITY: i32 = 10;

/// The cores and the niceness of the main thread when Tickline was loaded, before the program could pin that too.
#[cfg(target_os = "linux")]
static AT_LOAD: std::sync::OnceLock<(libc::cpu_set_t, i32)> = std::sync::OnceLock::new();

#[cfg(target_os = "linux")]
fn of_main_thread() -> (libc::cpu_set_t, i32) {
    let main = rustix::process::getpid();
    // SAFETY: all zeros are an empty set, and the pointer is valid for the size given.
    let cores = unsafe {
        let mut cores = zeroed();
        libc::sched_getaffinity(main.as_raw_pid(), size_of::<libc::cpu_set_t>(), &mut cores);
        cores
    };
    (cores, rustix::process::getpriority_process(Some(main)).unwrap_or(0))
}

pub(crate) fn remember_at_load() {
    #[cfg(target_os = "linux")]
    AT_LOAD.get_or_init(of_main_thread);
}

/// Gives a thread the process's cores and the ordinary policy. Its creator has to, since it may never get to run otherwise.
///
/// # Safety
///
/// The thread must be neither detached nor joined.
pub(crate) unsafe fn make_ordinary(thread: libc::pthread_t) {
    // SAFETY: the caller vouches for the thread, all zeros are a valid `sched_param`, and each index is within the sets.
    unsafe {
        let mut priority: libc::sched_param = zeroed();
        priority.sched_priority = libc::sched_get_priority_min(libc::SCHED_OTHER);
        libc::pthread_setschedparam(thread, libc::SCHED_OTHER, &priority);
        #[cfg(target_os = "linux")]
        {
            let (mut cores, _) = of_main_thread();
            if let Some((at_load, _)) = AT_LOAD.get() {
                for core in (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, at_load)) {
                    libc::CPU_SET(core, &mut cores);
                }
            }
            libc::pthread_setaffinity_np(thread, size_of_val(&cores), &cores);
        }
    }
}

/// Gives the calling thread the niceness that the process began with. Only Linux keeps one for each thread.
pub(crate) fn reset_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, AT_LOAD.get().map_or(0, |&(_, niceness)| niceness));
}

/// For the calling thread, which cannot take it back.
pub(crate) fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(LOW_PRIORITY);
}
