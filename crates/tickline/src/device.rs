//! The records about devices. `tickline-device` has the timers.

use std::ffi::CStr;

use once_cell::race::OnceRef;
pub use tickline_format::LossCause;
use tickline_format::SiteKind;

use crate::entry::kind;
use crate::local::{self, Stake, local};
use crate::process::Process;
use crate::site::is_recording;
use crate::{Level, Span, clock, foreign, os};

static COLLECT: OnceRef<'static, fn()> = OnceRef::new();

/// Has `collect` called before a flush and before a capture ends, to record what the devices have finished.
pub fn before_the_end(collect: &'static fn()) {
    let _ = COLLECT.set(collect);
}

pub(crate) fn collect() {
    COLLECT.get().inspect(|collect| collect());
}

/// Changes in the child of a `fork`.
#[inline]
pub fn process() -> usize {
    Process::existing().map_or(0, |process| std::ptr::from_ref(process).addr())
}

/// Starts a thread that takes no signal and may record.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    os::spawn(name, || (local::set_muted(false), work()).1)
}

/// Runs `hook` on `exit`, before the hooks that were given earlier.
pub fn at_exit(hook: extern "C" fn()) {
    os::at_exit(hook);
}

/// `CLOCK_MONOTONIC`.
pub fn monotonic_ns() -> u64 {
    clock::system_ns(libc::CLOCK_MONOTONIC)
}

/// Gives a stream of a device its number, which is 0 if there are too many call sites.
pub fn stream(device: &str, name: &str) -> u32 {
    foreign::site(SiteKind::Stream, Some(name), device, Level::Core, ("", 0), &[]).register()
}

/// The ticket for work that `span` enqueues, if the span is being recorded.
#[inline]
pub fn ticket(span: &Span) -> Option<u64> {
    Some(span.id()).filter(|&id| id != 0)
}

/// Called before the work is enqueued. Returns `false` if there was no room.
#[inline]
pub fn launch(ticket: u64, stream: u32) -> bool {
    stream != 0 && local().words(Stake::Detail, kind::LAUNCH, stream, clock::ticks(), [ticket])
}

/// Without a `time`, it will never be known.
pub fn ran(ticket: u64, time: Option<(u64, u64)>) {
    let (start, end) = time.unwrap_or_default();
    if is_recording() {
        local().words(Stake::Closing, kind::RAN, time.is_some().into(), clock::ticks(), [ticket, start, end]);
    }
}

/// The device of `stream` read `device_ns` within `error_ns` of `monotonic_ns`.
pub fn clock_pair(stream: u32, device_ns: u64, monotonic_ns: u64, error_ns: u64) {
    if is_recording() && stream != 0 {
        local().words(Stake::Closing, kind::DEVICE_CLOCK, stream, clock::ticks(), [device_ns, monotonic_ns, error_ns]);
    }
}

/// Counts a span whose device time is missing.
#[cold]
pub fn lose(cause: LossCause) {
    Process::existing().and_then(Process::recorder).inspect(|recorder| recorder.losses[cause as usize].count(false));
}
