//! What the system says of this process and its machine.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

pub(crate) fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(crate) fn page_bytes() -> u64 {
    // SAFETY: the call only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub(crate) fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The same for all processes under one kernel. Empty where the system has none.
pub(crate) fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// The process's pid namespace and the time at which it started. Empty without `/proc`.
pub(crate) fn instance() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}{}", namespace.display(), stat_column(22).unwrap_or_default())
}

pub(crate) fn program() -> String {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    path.file_name().unwrap_or("program".as_ref()).to_string_lossy().into_owned()
}

/// Six characters that tell apart names which are otherwise equal, such as those of two pods that are both pid 1.
pub(crate) fn random_part() -> String {
    format!("{:06x}", random() >> 40)
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one((std::process::id(), Instant::now()))
}

/// Sets an environment variable, unless another thread could be reading the environment.
pub(crate) fn set_variable_if_alone(name: &str, value: &OsStr) {
    if stat_column(20).as_deref() == Some("1") {
        // SAFETY: that column counts the process's threads, and this is the only one.
        unsafe { std::env::set_var(name, value) };
    }
}

/// Columns are numbered as in `proc_pid_stat(5)`. The second is a name, which may hold anything.
fn stat_column(number: usize) -> Option<String> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3).map(String::from)
}

pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: `hook` is a safe function, and the C library runs it before this code is unloaded.
    unsafe { libc::atexit(hook) };
}
