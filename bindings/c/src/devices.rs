//! Device time, from CUDA, OpenCL or the program's own timestamps.

use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;

use ::tickline_device::{ClockPair, Device, Launch, cuda, opencl};
use tickline::__private::bindings::into_guard;

use crate::{guarded, guards, text, tickline_id};

/// A device whose timestamps the program supplies.
pub struct tickline_device(Device);

/// Times an open span of this thread on a CUDA stream too, from now on. End it with `tickline_device_span_end`. Returns `span`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_time_on_cuda(span: tickline_id, stream: *mut c_void) -> tickline_id {
    // SAFETY: the caller keeps the crate's rule, and null is the legacy stream.
    guarded(|| (span != 0).then(|| guards::keep(span, unsafe { cuda::time(into_guard(span), stream) }))).unwrap_or(0)
}

/// The same on an OpenCL queue, which must be in order and have profiling enabled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_time_on_opencl(span: tickline_id, queue: *mut c_void) -> tickline_id {
    // SAFETY: the caller keeps the crate's rule, and OpenCL refuses null.
    guarded(|| (span != 0).then(|| guards::keep(span, unsafe { opencl::time(into_guard(span), queue) }))).unwrap_or(0)
}

/// Ends a span that is timed on a device, on the thread that began it. Anything else is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_device_span_end(span: tickline_id) {
    guarded(|| guards::release(span));
}

/// Makes a device that lasts as long as the process. Its times are in nanoseconds of its own clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_device_new(name: *const c_char) -> *const tickline_device {
    let make = |name: &str| &*Box::leak(Box::new(tickline_device(Device::new(name))));
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| unsafe { text(name) }.map(|name| make(&name))).map_or(std::ptr::null(), std::ptr::from_ref)
}

/// Call it in an open span, before enqueueing work on `stream`, which is any number. Returns what `tickline_device_ran`
/// takes, or 0 if there is nothing to time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_device_launch(
    device: *const tickline_device,
    span: tickline_id,
    stream: usize,
) -> u64 {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| unsafe { device.as_ref() }?.0.launch(&ManuallyDrop::new(into_guard(span)), stream))
        .map_or(0, |launch| launch.0)
}

/// Says when the work ran, on any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_device_ran(device: *const tickline_device, launch: u64, start_ns: u64, end_ns: u64) {
    // SAFETY: the caller keeps the crate's rule.
    let device = unsafe { device.as_ref() }.filter(|_| launch != 0);
    guarded(|| device.map(|device| device.0.ran(Launch(launch), start_ns, end_ns)));
}

/// Gives a reading of the device's clock between two of CLOCK_MONOTONIC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_device_clock(
    device: *const tickline_device,
    before_ns: u64,
    device_ns: u64,
    after_ns: u64,
) {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| unsafe { device.as_ref() }.map(|device| device.0.clock(ClockPair { before_ns, device_ns, after_ns })));
}
