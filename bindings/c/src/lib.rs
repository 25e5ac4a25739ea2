//! Tickline for C and C++. It translates calls; `include/tickline.h` is generated from it, and `macros.h` ends that.
//!
//! Every pointer may be null, and one that is not must be valid: text ends in NUL, and an array has its count of items.

#![expect(clippy::missing_safety_doc, reason = "the one rule is above")]
#![expect(non_camel_case_types, reason = "they are C's names")]

mod devices;
mod guards;
mod requests;
mod spans;
mod transfers;

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use devices::*;
pub use requests::*;
pub use spans::*;
use tickline::__private::bindings;
pub use transfers::*;

/// No panic may unwind into C.
#[inline(always)]
fn guarded<T: Default>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_default()
}

/// Bytes that are not UTF-8 become U+FFFD.
unsafe fn text<'a>(start: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: it is not null, so it ends in NUL.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy())
}

unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: it is not null, so it has its count of items.
    unsafe { std::slice::from_raw_parts(start, count) }
}

/// Begins a capture, if none is running.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_start() {
    guarded(tickline::start);
}

/// Ends the capture. It does not wait for the trace to be written; `tickline_flush` does.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_stop() {
    guarded(tickline::stop);
}

/// Waits, for two seconds at most, until all that was recorded and asked for is written. `exit` does so by itself.
/// Returns false if the time runs out, or if the recording cannot be written.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_flush() -> bool {
    guarded(tickline::try_flush)
}

/// Whether a capture is running.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_is_recording() -> bool {
    guarded(bindings::is_recording)
}

/// Saves the seconds around this moment as an incident, with `why` marked on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_snapshot(why: *const c_char) {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| tickline::snapshot(&unsafe { text(why) }.unwrap_or_default()));
}

/// Names this process in the trace.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_set_label(label: *const c_char) {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| unsafe { text(label) }.map(|label| tickline::set_label(&label)));
}
