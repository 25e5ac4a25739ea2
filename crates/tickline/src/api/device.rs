//! The records about devices. `tickline-device` has the timers.

use std::ffi::CStr;

pub use tickline_format::LossCause;
use tickline_format::SiteKind;

use super::bindings;
use super::gate::is_recording;
use super::span::Span;
use crate::control::Level;
use crate::record::entry::Kind;
use crate::record::local::{Priority, local};
use crate::record::recorder::Recorder;
use crate::sys::reentrancy::set_muted;
use crate::sys::{clock, library, thread};

/// Changes in the child of a `fork`.
#[inline]
pub fn process() -> usize {
    Recorder::current().map_or(0, |recorder| std::ptr::from_ref(recorder).addr())
}

/// Starts a thread that takes no signal and may record.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    library::stay_loaded();
    let unmuted = || {
        set_muted(false);
        work();
    };
    thread::spawn(name, unmuted).map(drop)
}

/// Runs `hook` on `exit`, before the hooks that were given earlier.
pub fn at_exit(hook: extern "C" fn()) {
    crate::sys::host::at_exit(hook);
}

/// `CLOCK_MONOTONIC`.
pub fn monotonic_ns() -> u64 {
    clock::monotonic_ns()
}

/// Gives a stream of a device its number, which is 0 if there are too many call sites.
pub fn stream(device: &str, name: &str) -> u32 {
    bindings::site(SiteKind::Stream, Some(name), device, Level::Core, ("", 0), &[]).register()
}

/// The ticket for work that `span` enqueues, if the span is being recorded.
#[inline]
pub fn ticket(span: &Span) -> Option<u64> {
    Some(span.id()).filter(|&id| id != 0)
}

/// Called before the work is enqueued. Returns `false` if there was no room.
#[inline]
pub fn launch(ticket: u64, stream: u32) -> bool {
    stream != 0 && local().words(Priority::Detail, Kind::Launch, stream, clock::ticks(), [ticket])
}

/// Without a `time`, it will never be known.
pub fn ran(ticket: u64, time: Option<(u64, u64)>) {
    let (start, end) = time.unwrap_or_default();
    if is_recording() {
        local().words(Priority::Closing, Kind::Ran, time.is_some().into(), clock::ticks(), [ticket, start, end]);
    }
}

/// The device of `stream` read `device_ns` within `error_ns` of `monotonic_ns`.
pub fn clock_pair(stream: u32, device_ns: u64, monotonic_ns: u64, error_ns: u64) {
    if is_recording() && stream != 0 {
        local().words(
            Priority::Closing,
            Kind::DeviceClock,
            stream,
            clock::ticks(),
            [device_ns, monotonic_ns, error_ns],
        );
    }
}

/// Counts a span whose device time is missing.
#[cold]
pub fn lose(cause: LossCause) {
    if let Some(rings) = Recorder::current().and_then(Recorder::rings) {
        rings.lose(cause, false);
    }
}
