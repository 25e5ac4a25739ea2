//! How a program steers its own capture.

use crate::{COMPILED_IN, process};

/// Begins a capture, if none is running. What begins after this call is in it.
pub fn start() {
    set("enable", "1");
}

/// Ends the capture. It does not wait for the trace to be written; [`flush`] does.
pub fn stop() {
    set("enable", "0");
}

/// Waits until the system has all that was recorded so far, and the traces of ended captures are written. It gives up after two
/// seconds. A program need not call it before it exits.
pub fn flush() {
    let _ = try_flush();
}

/// As [`flush`]. It returns `false` if the time has run out, or if the recording cannot be written.
#[must_use = "`flush` is the same without a result"]
pub fn try_flush() -> bool {
    !COMPILED_IN || process::flush()
}

/// Saves the seconds around this moment as an incident: a small recording and trace of its own, with `why` marked on it. It
/// returns at once, and the incident is saved a second later or at the next [`flush`].
pub fn snapshot(why: &str) {
    if COMPILED_IN {
        process::snapshot(&why[..why.floor_char_boundary(1000)]);
    }
}

/// Names this process in the trace.
pub fn set_label(label: &str) {
    set("label", label);
}

fn set(key: &str, text: &str) {
    if COMPILED_IN {
        process::set(key, text);
    }
}
