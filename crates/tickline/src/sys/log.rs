//! Tickline's few lines on standard error.

use std::fmt::Display;

use libc::STDERR_FILENO;
use once_cell::race::OnceBox;
use tickline_timeline::printable;

use super::descriptors::{identity, with_host_table};

/// The file that standard error was when Tickline first looked, if it was any.
static STANDARD_ERROR: OnceBox<Option<(u64, u64)>> = OnceBox::new();

/// A host that has closed standard error gets its number for the next file that it opens, which is then no place for a log.
pub(crate) fn is_standard_error_in_place() -> bool {
    // SAFETY: the call only reads the flags, and any number may be asked about.
    let flags = unsafe { libc::fcntl(STDERR_FILENO, libc::F_GETFD) };
    // Neither an inherited descriptor nor one from `dup2` has this flag.
    let now = identity(STDERR_FILENO).filter(|_| flags & libc::FD_CLOEXEC == 0);
    *STANDARD_ERROR.get_or_init(|| Box::new(now)) == now && now.is_some()
}

/// Writes one line. It takes no lock, which a `fork` could have caught held, and gives the line up if standard error has no
/// room for it.
pub fn log(message: impl Display) {
    let line = format!("tickline: {}\n", printable(&message.to_string()));
    with_host_table(move || {
        let mut stderr = libc::pollfd { fd: STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
        // SAFETY: both calls get pointers that are valid for the lengths given.
        unsafe {
            if libc::poll(&mut stderr, 1, 0) == 1 && stderr.revents == libc::POLLOUT && is_standard_error_in_place() {
                libc::write(stderr.fd, line.as_ptr().cast(), line.len());
            }
        }
    });
}
